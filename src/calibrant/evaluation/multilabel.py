"""Each label's calibration, and their mean. Labels are never pooled, because opposite errors would cancel."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from calibrant._base.errors import check_fraction, takes
from calibrant._base.types import Seed
from calibrant._base.wording import level, number, p_value, plural, shortened
from calibrant.data.arrays import numbered
from calibrant.data.levels import all_names
from calibrant.data.multilabel import MultiLabel, as_multilabel
from calibrant.evaluation import layout_multilabel
from calibrant.evaluation.builder import Context, Request
from calibrant.evaluation.findings import borderline, surest_first, why_no_interval
from calibrant.evaluation.parts import MOST_WITH_UNBINNED, Estimate, Finding, Settings
from calibrant.evaluation.phrases import notes_of
from calibrant.evaluation.report import Report
from calibrant.evaluation.rows import report_on
from calibrant.output.document import Chart, Document
from calibrant.output.result import Result
from calibrant.stats.binning import DEFAULT_BINS, BinnedInputs, Binning, Strategy, check_size
from calibrant.stats.contrasts import benjamini_hochberg

if TYPE_CHECKING:
    from calibrant.evaluation.ensemble import EnsemblePart

_MOST_NAMED = 5
_FEW_POSITIVES = 10


@dataclass(frozen=True)
class Macro:
    """Means over labels, each counting equally. The ECE's p-value tests that every label is calibrated."""

    n_labels: int
    ece: Estimate
    brier: float
    nll: float
    auroc: float


@dataclass(frozen=True, repr=False, kw_only=True)
class MultiLabelReport(Result):
    """A report for each label, and their macro mean: for all rows, and for each group of `by=`.

    `p_value` tests that every label is calibrated, from each label's own verdict.
    Beyond 100 labels, their reports have no sweep, and no unbinned part unless referral thresholds are given.
    """

    SCHEMA = "calibrant.multilabel/1"

    name: str | None
    columns: dict[str, str | list[str]]
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]
    p_value: float | None
    n: int
    macro: Macro
    adjusted_p_values: dict[str, float | None]
    labels: dict[str, Report]
    groups: dict[str, Macro]
    settings: Settings
    ensemble: "EnsemblePart | None" = None

    def _summary(self) -> Document:
        return layout_multilabel.multilabel_summary(self)

    def _page(self) -> Document:
        return layout_multilabel.multilabel_page(self)

    def _chart(self) -> Chart:
        return layout_multilabel.multilabel_chart(self)


@takes(BinnedInputs)
def evaluate_multilabel(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    sample_weight: Any = None,
    by: Any = None,
    cluster: Any = None,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    group_order: Sequence[object] | None = None,
    referral_thresholds: Sequence[float] | None = None,
    confidence_level: float = 0.95,
    rng: Seed = 0,
    **options: Unpack[BinnedInputs],
) -> MultiLabelReport:
    """Measure each label's calibration on the rows where it is known, and take the mean over labels.

    Args:
        y: 0 or 1 for each row and label, (n, L), with NaN or None where it is not known; or a `MultiLabel`.
        probs: Each label's probability, (n, L).
        logits: Each label's log-odds, in place of `probs`.
        **options: `classes`, `ignore_index`, `class_axis` and `mask`, as in `MultiLabel`; `edges`, `closed` and
            `ties`, as in `Binning`. The other arguments are as in `evaluate`.

    Returns:
        A `MultiLabelReport`, with a `Report` for each label and their `macro` mean.

    >>> report = evaluate_multilabel([[1, 0], [0, 0]] * 50, [[0.5, 0.2]] * 100)
    >>> round(report.macro.ece.value, 3)
    0.1
    """
    check_fraction("confidence_level", confidence_level)
    binning = Binning.popped(n_bins, strategy, options)
    rows = as_multilabel(y, probs, logits=logits, sample_weight=sample_weight, by=by, cluster=cluster, **options)
    return report_on_labels(
        rows,
        Request(
            binning, float(confidence_level), rng, group_order=group_order, referral_thresholds=referral_thresholds
        ),
    )


def report_on_labels(y: MultiLabel, request: Request) -> MultiLabelReport:
    binning = request.binning
    check_size(len(y.labels), "labels", binning)
    if (by := next(iter(y.labels.values())).by) is not None:
        check_size(len(y.labels) * len(numbered(by, "by")[0]), "groups over all labels", binning)
    makers = {name: partial(report_on, one) for name, one in y.labels.items()}
    return joined_report(makers, Context(y.name, notes=y.notes, columns=y.columns), len(y), request)


def joined_report(
    makers: Mapping[str, Callable[[Request], Report]], context: Context, n: int, request: Request
) -> MultiLabelReport:
    """`makers` give each label's report, from rows or from running totals."""
    is_few = len(makers) <= MOST_WITH_UNBINNED
    has_unbinned = is_few or request.referral_thresholds is not None
    request = request._replace(classwise=False, has_sweep=is_few, has_unbinned=has_unbinned)
    labels = {name: make(request) for name, make in makers.items()}
    reports = list(labels.values())
    adjusted = dict(zip(labels, benjamini_hochberg([r.p_value for r in reports]), strict=True))
    macro = macro_of(reports)
    joint = min((p for p in adjusted.values() if p is not None), default=None)
    groups = all_names(report.groups for report in reports)
    return MultiLabelReport(
        name=context.name,
        columns=context.columns,
        notes=notes_of(reports, context.notes),
        findings=tuple(_findings(labels, adjusted, joint, macro, request.confidence_level)),
        p_value=joint,
        n=n,
        macro=macro,
        adjusted_p_values=adjusted,
        labels=labels,
        groups={name: macro_of([r.groups[name] for r in reports if name in r.groups]) for name in groups},
        settings=reports[0].settings,
        ensemble=parts[0].over_labels(parts) if (parts := [r.ensemble for r in reports if r.ensemble]) else None,
    )


def macro_of(reports: Sequence[Report]) -> Macro:
    ranked = [report.auroc for report in reports if not np.isnan(report.auroc)]
    brier, nll = np.mean([(report.brier, report.nll) for report in reports], axis=0).tolist()
    auroc = float(np.mean(ranked)) if ranked else np.nan
    ece = mean_estimate([report.ece for report in reports], reports[0].settings.confidence_level)
    return Macro(len(reports), ece, brier, nll, auroc)


def mean_estimate(estimates: Sequence[Estimate], confidence_level: float) -> Estimate:
    """The mean of the limits, since a mean's standard error is at most the mean of its terms'."""
    rows = np.array([(e.value, e.low, e.high, e.noise_floor) for e in estimates], float)
    adjusted = benjamini_hochberg([e.p_value for e in estimates])
    # Lower limits stop at 0, so among many calibrated labels their chance excesses would add up and never cancel.
    rows[:, 1] *= [p is not None and p <= 1 - confidence_level for p in adjusted]
    value, *others = rows.mean(axis=0).tolist()
    low, high, floor = (None if np.isnan(mean) else mean for mean in others)
    return Estimate(value, low, high, floor, min((p for p in adjusted if p is not None), default=None))


def _named(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(shortened(name, 30) for name in names[:_MOST_NAMED]) + rest


def _findings(
    labels: dict[str, Report],
    adjusted: dict[str, float | None],
    joint: float | None,
    macro: Macro,
    confidence_level: float,
) -> Iterator[Finding]:
    ece = macro.ece
    off = [name for name in surest_first(labels) if (p := adjusted[name]) is not None and p <= 1 - confidence_level]
    if off and joint is not None:
        count = f"{len(off):,} of {plural(len(labels), 'label')}"
        yield Finding("miscalibrated", f"Miscalibrated beyond noise in {count} ({p_value(joint)}): {_named(off)}.")
        worst = labels[off[0]]
        text = f"{shortened(off[0], 30)} is surest to be off, with an ECE of {number(worst.ece.value, 3)}."
        yield Finding("worst-label", f"{text} {worst.findings[0]}")
    elif joint is None or ece.high is None:
        name = next(name for name, report in labels.items() if report.ece.high is None)
        text = f"The mean ECE has no interval, because {shortened(name, 30)} has no interval or test"
        yield Finding("no-interval", f"{text}: {why_no_interval(labels[name])}.")
    else:
        opening = f"No label is distinguishable from calibrated ({p_value(joint)}): the"
        if ece.p_value is not None and ece.p_value <= 1 - confidence_level:
            opening = f"{borderline('ece', ece.p_value, joint)} The"
        yield Finding(
            "not-distinguishable",
            f"{opening} mean binned ECE is at most {number(ece.high, 3)}, with {level(confidence_level)} confidence.",
        )
    high, low = ([name for name in off if labels[name].findings[0].kind == kind] for kind in ("too-high", "too-low"))
    if high and low:
        text = f"Probabilities are too high for {_named(high)} and too low for {_named(low)}; pooling would hide both."
        yield Finding("opposite-errors", text)
    if rare := [name for name, report in labels.items() if report.observed_rate * report.effective_n < _FEW_POSITIVES]:
        text = f"Fewer than {_FEW_POSITIVES} rows have {_named(rare)}, so a small ECE says little of them."
        yield Finding("rare-labels", text)
