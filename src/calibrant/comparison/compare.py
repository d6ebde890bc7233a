"""Two or more models on one binning, with intervals for their differences."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack, cast, overload

from calibrant._base.errors import InputError, by_route, check_choice, check_fraction, option, takes
from calibrant._base.types import Array, Seed
from calibrant._base.wording import joined, listed, number, plural, shortened, span
from calibrant.comparison import layout
from calibrant.comparison.pairing import Pairing, are_copies, matched
from calibrant.data.multilabel import MultiLabel
from calibrant.data.predictions import Predictions, as_confidence
from calibrant.evaluation.builder import Request
from calibrant.evaluation.parts import Finding
from calibrant.evaluation.report import Report
from calibrant.evaluation.rows import report_on
from calibrant.output.document import Chart, Document
from calibrant.output.result import Result
from calibrant.stats.binning import DEFAULT_BINS, Binning, BinOptions, Strategy, common_binning
from calibrant.stats.contrasts import ece_contrast, mean_interval
from calibrant.stats.paired import are_plainly_paired, paired_ece_difference, smooth_difference
from calibrant.stats.sample import RowSample, Sample
from calibrant.stats.scoring import Losses

if TYPE_CHECKING:
    from calibrant.comparison.compare_labels import MultiLabelComparison
    from calibrant.comparison.runs import RunComparison

Model = Predictions | MultiLabel  # What `read` gives.
_MOST_RISK_MODELS = 12  # More are checkpoints or a search, where each costs half a report and is not read.
_ROUNDING = 1e-12  # Such as from writing the same probabilities another way.


@dataclass(frozen=True)
class Difference:
    """A model's value minus the reference's. The limits are None where no interval can be given."""

    value: float
    low: float | None
    high: float | None

    @property
    def sign(self) -> int:
        """1 or -1 where the interval excludes 0, and otherwise 0."""
        return 0 if self.low is None or self.high is None else (self.low > _ROUNDING) - (self.high < -_ROUNDING)


@dataclass(frozen=True)
class Differences:
    ece: Difference
    brier: Difference
    nll: Difference
    accuracy: Difference


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """Each model's report, and each later model's differences from the first, which is the `reference`.

    `pairing` says how rows were matched. With several differences, each measure's intervals hold together.
    `smooth_squared_error` has the differences in a second measure of miscalibration, which tells similar models
    apart on fewer rows. It is empty unless the rows are all paired, independent and of equal weight.
    `best` and `worst` have the lowest and the highest ECE. `group_differences` are in ECE, by model and then group.
    `risk_differences` are in the figures of risk models, by model and then figure: for up to 12 models, or with
    thresholds or sites.
    """

    SCHEMA = "calibrant.comparison/1"

    reference: str
    findings: tuple[Finding, ...]
    pairing: Pairing
    paired: bool
    n_shared: int
    confidence_level: float
    differences: dict[str, Differences]
    smooth_squared_error: dict[str, Difference]
    reports: dict[str, Report]
    best: str | None = None
    worst: str | None = None
    group_differences: dict[str, dict[str, Difference]] = field(default_factory=dict)
    risk_differences: dict[str, dict[str, Difference]] = field(default_factory=dict)

    def _summary(self) -> Document:
        return layout.comparison_summary(self)

    def _page(self) -> Document:
        return layout.comparison_page(self)

    def _chart(self) -> Chart:
        return layout.comparison_chart(self)

    def _figures(self) -> dict[str, Callable[[], Chart]]:
        return layout.comparison_figures(self)


class _Keywords(BinOptions, total=False):
    reference: str | None
    paired: bool | None
    group_order: Sequence[object] | None
    referral_thresholds: Sequence[float] | None
    n_bins: int
    strategy: Strategy
    confidence_level: float
    rng: Seed


# What `read` gives may be either kind of model, and is taken to be the usual one.
@overload
def compare(  # type: ignore[overload-overlap]
    *models: MultiLabel | Mapping[str, MultiLabel], **keywords: Unpack[_Keywords]
) -> "MultiLabelComparison": ...
@overload
def compare(*models: Model | Mapping[str, Model], **keywords: Unpack[_Keywords]) -> Comparison: ...  # type: ignore[overload-overlap]
@overload
def compare(
    runs: Mapping[str, Model | Sequence[Model] | Mapping[Any, Model]], /, **keywords: Unpack[_Keywords]
) -> "RunComparison": ...
@takes(BinOptions)
def compare(
    *models: Model | Mapping[str, Model | Sequence[Model] | Mapping[Any, Model]],
    reference: str | None = None,
    paired: bool | None = None,
    group_order: Sequence[object] | None = None,
    referral_thresholds: Sequence[float] | None = None,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    confidence_level: float = 0.95,
    rng: Seed = 0,
    **options: Unpack[BinOptions],
) -> "Comparison | MultiLabelComparison | RunComparison":
    """Compare models' ECE, Brier score, NLL and accuracy with the first one's.

    Args:
        *models: Two or more `Predictions`, or one mapping from names to them. A model that was trained several
            times is a list of its runs, or a mapping of them by seed or fold.
        reference: The name of the model to compare with, if not the first.
        paired: By default rows are matched by their ids, or else by position if the models have the same
            labels in the same order. False treats the models' rows as unrelated; True insists on a match.
        referral_thresholds: The risks at which risk models' sensitivity, specificity and net benefit are compared.
        group_order, n_bins, strategy, confidence_level, rng, **options: As in `evaluate`. Equal-mass edges come from
            all the models' confidences together.

    Returns:
        A `Comparison`, with each model's report and its `differences` from the first. If there are runs, a
        `RunComparison`, with each model's mean and standard deviation. Of `MultiLabel`s, a `MultiLabelComparison`.

    >>> y = [1, 0] * 500
    >>> models = {"old": Predictions(y, [0.8] * 1000), "new": Predictions(y, [0.5] * 1000)}
    >>> round(compare(models).differences["new"].ece.value, 3)
    -0.3
    """
    check_fraction("confidence_level", confidence_level)
    from calibrant.comparison.overview import with_overview
    from calibrant.comparison.runs import compare_runs, has_runs

    binning = Binning(n_bins, strategy, **options)
    are_runs = len(models) == 1 and isinstance(models[0], Mapping) and has_runs(models[0])
    named = starting_with(reference, cast(Mapping[str, Any], models[0]) if are_runs else _named(models))
    if are_runs or any(isinstance(model, MultiLabel) for model in named.values()):
        from calibrant.comparison.compare_labels import compare_labels

        if referral_thresholds is not None:
            problem = f"{'runs' if are_runs else 'several labels'} are not compared at thresholds"
            raise InputError(problem, "Leave it out.", argument="referral_thresholds")
        request = Request(binning, float(confidence_level), rng, group_order=group_order)
        return compare_runs(named, request, paired) if are_runs else compare_labels(named, request, paired)
    # The results table gives a risk model's slope and O/E.
    has_unbinned = all(model.view == "positive-class" for model in named.values()) or referral_thresholds is not None
    result = compared(
        named,
        binning,
        paired,
        confidence_level,
        rng,
        has_unbinned,
        has_smooth=True,
        order=group_order,
        thresholds=referral_thresholds,
    )
    return with_overview(result, named, paired)


def starting_with(reference: str | None, models: Mapping[Any, Any]) -> dict[str, Any]:
    named = {str(name): model for name, model in models.items()}
    if reference is None:
        return named
    check_choice("reference", str(reference), named)
    return {str(reference): None} | named


def compared(
    models: dict[str, Predictions],
    binning: Binning,
    paired: bool | None,
    confidence_level: float,
    rng: Seed,
    has_unbinned: bool = False,
    made: Mapping[str, Report] | None = None,
    has_smooth: bool = False,
    order: Sequence[object] | None = None,
    thresholds: Sequence[float] | None = None,
) -> Comparison:
    """`made` has reports that the caller has already, which serve if they are on the same view and bins."""
    named = on_one_view(models)
    predictions = list(named.values())
    binning = common_binning([model.pairs for model in predictions], binning)
    pairing, n_shared, samples = matched(predictions, binning, paired)
    reference, *others = named
    differences = dict(zip(others, differences_from_first(predictions, samples, confidence_level), strict=True))
    smooth, alpha = {}, (1 - confidence_level) / len(others)
    if has_smooth and are_plainly_paired(samples):
        for name, sample in zip(others, samples[1:], strict=True):
            found = supported([sample], *smooth_difference(sample, samples[0], alpha))
            smooth[name] = unless_copies(found, named[name], named[reference])

    def report_of(name: str) -> Report:
        report, model = (made or {}).get(name), named[name]
        if report is not None and (report.view, report.settings.binning) == (model.view, binning):
            return report
        return report_on(
            model,
            Request(
                binning,
                float(confidence_level),
                rng,
                has_sweep=False,
                has_unbinned=has_unbinned,
                group_order=order,
                referral_thresholds=thresholds,
            ),
        )

    reports, risks = {name: report_of(name) for name in named}, {}
    is_asked = thresholds is not None or predictions[0].design.has_sites
    if has_unbinned and (is_asked or len(named) <= _MOST_RISK_MODELS):
        from calibrant.comparison.risk_models import risk_differences

        risks = risk_differences(reports, samples, alpha)
    return comparison_of(reports, differences, smooth, risks, pairing, n_shared, confidence_level)


def comparison_of(
    reports: dict[str, Report],
    differences: dict[str, Differences],
    smooth: dict[str, Difference],
    risks: Mapping[str, Mapping[str, tuple[float, float | None, float | None]]],
    pairing: Pairing,
    n_shared: int,
    confidence_level: float,
) -> Comparison:
    """The first of the `reports` is the reference."""
    reference, is_weighted = next(iter(reports)), any(report.settings.weighted for report in reports.values())
    findings = [
        finding
        for name, own in differences.items()
        for finding in difference_findings(name, reference, own, smooth.get(name), is_weighted)
    ]
    return Comparison(
        reference=reference,
        findings=(*findings, *pairing_findings(pairing, n_shared)),
        pairing=pairing,
        paired=pairing != "none",
        n_shared=n_shared,
        confidence_level=confidence_level,
        differences=differences,
        smooth_squared_error=smooth,
        reports=reports,
        risk_differences={name: {key: Difference(*each) for key, each in own.items()} for name, own in risks.items()},
    )


def differences_from_first(
    models: list[Predictions], samples: list[RowSample], confidence_level: float
) -> list[Differences]:
    """Their intervals hold jointly."""
    losses, alpha = [Losses.of(model) for model in models], (1 - confidence_level) / (len(models) - 1)
    return [_differences([samples[k], samples[0]], [losses[k], losses[0]], alpha) for k in range(1, len(models))]


def _named(models: Sequence[Any]) -> dict[str, Model]:
    given = list(models[0].values() if len(models) == 1 and isinstance(models[0], Mapping) else models)
    checked = [model for model in given if isinstance(model, Model)]
    if len(given) < 2 or len(checked) < len(given):
        remedy = "Pass each as cb.Predictions(y, probs) or cb.read(path)."
        in_files = (
            f"Give a file for each, or name them in one with {option('models', 'COLS')} or {option('model', 'COL')}."
        )
        raise InputError("two or more models are needed", by_route(remedy, in_files))
    if isinstance(models[0], Mapping):
        return dict(zip(map(str, models[0]), checked, strict=True))
    names = [model.name or f"model {k}" for k, model in enumerate(checked, 1)]
    return {name if names.count(name) == 1 else f"{name} ({k})": checked[k - 1] for k, name in enumerate(names, 1)}


def on_one_view(named: dict[str, Predictions]) -> dict[str, Predictions]:
    """Beside bare confidences, a matrix is scored on its top label too, so that Brier and NLL mean the same."""
    views = {model.view for model in named.values()}
    if "positive-class" in views:
        positives = {model.class_names[1] for model in named.values() if model.classes is not None}
        if positives == {"0"}:  # Scores that name no class are of class 1.
            positives = {model.class_names[1] for model in named.values()}
        if len(views) > 1 or len(positives) > 1:
            remedy = (
                f"Give every model the same positive class's probability, with {option('pos_label')} for two columns."
            )
            problem = (
                f"the models are judged on different things ({listed(sorted(views if len(views) > 1 else positives))})"
            )
            raise InputError(problem, remedy)
    return named if len(views) == 1 else {name: as_confidence(model) for name, model in named.items()}


def supported(samples: Sequence[Sample], value: float, low: float, high: float) -> Difference:
    is_supported = all(sample.can_be_compared for sample in samples)
    return Difference(value, low, high) if is_supported else Difference(value, None, None)


def ece_difference(samples: list[RowSample], alpha: float) -> Difference:
    """The first sample's ECE less the second's."""
    if are_plainly_paired(samples) and samples[0].binning.is_equal_width:
        return supported(samples, *paired_ece_difference(samples[0], samples[1], alpha))
    return supported(samples, *ece_contrast(samples, (1, -1), alpha))


def unless_copies(difference: Difference, first: Predictions, second: Predictions) -> Difference:
    """A model differs from itself by nothing, however few the rows and however its scores were rounded."""
    return Difference(0.0, 0.0, 0.0) if abs(difference.value) < 1e-6 and are_copies(first, second) else difference


def _differences(samples: list[RowSample], losses: list[Losses], alpha: float) -> Differences:
    def of_means(per_row: list[Array], step: float = 0.0) -> Difference:
        mine, theirs = (sample.pairs.mean(values) for sample, values in zip(samples, per_row, strict=True))
        if not math.isfinite(mine + theirs):
            return Difference(mine - theirs, None, None)
        return supported(samples, *mean_interval(samples, per_row, (1, -1), alpha, step))

    return Differences(
        ece=ece_difference(samples, alpha),
        brier=of_means([own.brier for own in losses]),
        nll=of_means([own.nll for own in losses]),
        accuracy=of_means([own.correct for own in losses], step=1),
    )


def difference_findings(
    name: str, reference: str, differences: Differences, smooth: Difference | None, is_weighted: bool
) -> list[Finding]:
    name, reference, ece = shortened(name, 40), shortened(reference, 40), differences.ece
    if ece.low is None or ece.high is None:
        text = f"There are too few independent rows or clusters to compare {name} with {reference}"
        return [Finding("no-interval", f"{text}{', or too few of one outcome' * is_weighted}.")]
    limits = span(-ece.high, -ece.low, 3) if ece.sign < 0 else span(ece.low, ece.high, 3)
    if ece.sign:
        kind, side = ("worse", "higher") if ece.sign > 0 else ("better", "lower")
        verdict = (
            f"{name} is {kind} calibrated than {reference}: its ECE is {number(abs(ece.value), 3)} {side} ({limits})."
        )
    else:
        kind, verdict = "undecided", f"{name} and {reference} cannot be told apart on ECE (difference {limits})."
    if smooth is not None and smooth.sign not in (0, ece.sign):
        verdict += (
            f" But by the smooth squared error, another measure of calibration, {name} is "
            f"{'worse' if smooth.sign > 0 else 'better'} beyond noise."
        )
    findings = [Finding(kind, verdict)]
    gains = {
        "Brier score": -differences.brier.sign,
        "NLL": -differences.nll.sign,
        "accuracy": differences.accuracy.sign,
    }
    better, worse = ([measure for measure, gain in gains.items() if gain == sign] for sign in (1, -1))
    clauses = [f"{word} {joined(measures)}" for word, measures in (("better", better), ("worse", worse)) if measures]
    if clauses:
        findings.append(Finding("scores", f"Beyond noise, {name} has the {', but the '.join(clauses)}."))
    return findings


def pairing_findings(pairing: Pairing, n_shared: int) -> list[Finding]:
    warning = "so a difference may come from the rows as much as from the models"
    if pairing == "some ids":
        text = f"The models all share only {plural(n_shared, 'id')}. All rows are used, {warning}."
        return [Finding("partly-paired", text)]
    return [Finding("unpaired", f"Unpaired: the models have different rows, {warning}.")] if pairing == "none" else []
