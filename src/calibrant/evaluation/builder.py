"""The one place where a report is built, from the evidence that rows or running totals supply."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from calibrant._base.errors import InputError, option, spelled
from calibrant._base.types import Array, Kind, Seed, View
from calibrant.data.arrays import missing
from calibrant.data.predictions import Predictions
from calibrant.data.rows import Levels
from calibrant.evaluation.findings import with_findings
from calibrant.evaluation.groups import group_summary, many_numbers
from calibrant.evaluation.parts import (
    SWEEP,
    Classwise,
    Estimate,
    RmsError,
    Settings,
    SweepPoint,
    reliability_tables,
    with_nones,
)
from calibrant.evaluation.report import Report
from calibrant.evaluation.scales import FineTotals
from calibrant.evaluation.unbinned import Unbinned
from calibrant.stats import ranked, scoring
from calibrant.stats.binning import Binning
from calibrant.stats.classwise import CHEAP_CLASSES, WholeVector
from calibrant.stats.null import generator
from calibrant.stats.performance import Intervals, RowLosses, score_intervals
from calibrant.stats.sample import Sample, stacked_totals, uncertainty_of
from calibrant.stats.scoring import LossSums
from calibrant.stats.totals import BinTotals
from calibrant.stats.verdict import Cells, curve_tests, joint_p_value, own_p_value

# A class that the model all but never predicts, such as padding, can be left out with no harm.
_LEAST_EXPECTED_ROWS, _LEAST_EXPECTED_SHARE = 5, 1e-4
_SAMPLED_LABELS = 1 << 14


@dataclass
class Context:
    """What a report repeats about where its rows came from."""

    name: str | None = None
    source: str | None = None
    notes: tuple[str, ...] = ()
    left_out: dict[str, int] = field(default_factory=dict)
    columns: dict[str, str | list[str]] = field(default_factory=dict)
    skipped_classes: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Predictions) -> Self:
        return cls(rows.name, rows.source, rows.notes, rows.left_out, rows.columns, _skipped_classes(rows))


def _skipped_classes(rows: Predictions) -> dict[int, str]:
    """The number and name of each class that many masked or ignored rows have, unless those classes are many."""
    if rows.design.skipped is None or not rows.left_out.keys() & {"masked", "ignored label"}:
        return {}
    step = max(len(rows.design.skipped) // _SAMPLED_LABELS, 1) | 1  # Odd, so as not to follow an image's columns.
    skipped = rows._y[::step][rows.design.skipped[::step]]
    is_blank = missing(skipped)
    labels = set(skipped[~is_blank].tolist())
    if len(labels) > CHEAP_CLASSES:
        return {}
    # A reader blanks the words that it ignores, so any class may be theirs.
    is_unknown = is_blank.any() and "ignored label" in rows.left_out
    are_numbers = rows.classes is None or all(isinstance(name, str) for name in rows.classes)
    return {
        k: str(name)
        for k, name in enumerate(rows.classes or range(rows.n_classes))
        if is_unknown or name in labels or (are_numbers and k in labels)
    }


class Subject(NamedTuple):
    """What is measured."""

    view: View
    kind: Kind
    n_classes: int
    positive_class: str
    is_accumulated: bool = False


class Request(NamedTuple):
    """What a report is asked for. Results that hold many reports leave out the parts that they do not show."""

    binning: Binning
    confidence_level: float = 0.95
    rng: Seed = 0
    classwise: bool | None = False
    has_sweep: bool = True
    has_unbinned: bool = True
    group_order: Sequence[object] | None = None
    referral_thresholds: Sequence[float] | None = None


class Stratum(NamedTuple):
    """The evidence on all the rows, or on one group's.

    Attributes:
        fit: The isotonic fit. With `auroc` it is all that is kept of the rows' order.
        cells: For the tests that see inside the bins. Very many groups go without.
        approximate: A bound on the error of each field that is not exact.
        row_losses: Where the values that are binned do not tell them.
    """

    sample: Sample
    losses: LossSums
    class_weights: Array
    auroc: float
    fit: ranked.IsotonicFit
    unbinned: Unbinned | None
    n_clusters: int | None
    cells: Cells | None
    approximate: dict[str, float | None]
    fine: FineTotals | None = None
    row_losses: RowLosses | None = None


class Strata(NamedTuple):
    """The groups in order, and their totals stacked. `positions` place them on a scale, for a trend."""

    groups: dict[str, Stratum]
    totals: BinTotals
    positions: Array | None
    is_exact: bool = True
    are_cases: bool = False


class Evidence(Protocol):
    """What rows in memory and running totals both supply, for one `Request`."""

    request: Request
    context: Context
    subject: Subject

    def overall(self) -> Stratum: ...

    def strata(self) -> Strata | None: ...

    def sweep(self) -> tuple[list[Estimate], float | None]:
        """The ECE on each binning of `SWEEP`, and a bound on the equal-mass ones' error if they are not exact."""

    def classwise(self, rng: np.random.Generator) -> Classwise | None: ...

    def whole_vector(self, rng: np.random.Generator) -> WholeVector | None: ...

    def class_shares(self) -> Array | None:
        """Each class's mean probability in a matrix, if that is known."""

    def top_label_ece(self) -> float | None:
        """Of two columns that are viewed as the positive class."""


def isotonic_of(levels: Levels, unbinned: Unbinned | None) -> ranked.IsotonicFit:
    """The unbinned part has made the fit already, if there is one."""
    return ranked.isotonic_fit(levels) if unbinned is None else unbinned.isotonic_curve()


def build_report(evidence: Evidence) -> Report:
    request, context, rng = evidence.request, evidence.context, generator(evidence.request.rng)
    strata = evidence.strata()  # First, because it refuses groups that are too many.
    _check_order(request.group_order, strata is not None)
    if strata is not None and not strata.are_cases:
        notes = (spelled(note, "files" if context.columns else "arrays") for note in many_numbers(list(strata.groups)))
        context = replace(context, notes=(*context.notes, *notes))
    overall = evidence.overall()
    left_out_class = _left_out_class(evidence, overall)
    (report,) = _reports(evidence, {context.name: overall}, stacked_totals([overall.sample]), rng, left_out_class)
    parts: dict[str, Any] = {"approximate": dict(report.approximate)}
    if left_out_class is None:
        parts |= {"classwise": evidence.classwise(rng), "whole_vector": evidence.whole_vector(rng)}
    if request.has_sweep and left_out_class is None:
        parts["top_label_ece"] = evidence.top_label_ece()
        estimates, bound = evidence.sweep()
        parts["sweep"] = tuple(SweepPoint(b.n_bins, b.strategy, e) for b, e in zip(SWEEP, estimates, strict=True))
        if bound is not None:
            parts["approximate"]["sweep.quantile"] = bound
    if strata is not None:
        reports = map(with_findings, _reports(evidence, strata.groups, strata.totals, rng, left_out_class))
        groups = dict(zip(strata.groups, reports, strict=True))
        samples = [group.sample for group in strata.groups.values()]
        summary = group_summary(groups, samples, strata.totals, strata.positions, request.confidence_level)
        parts |= {"groups": groups, "group_summary": summary}
        if not strata.is_exact:
            parts["approximate"]["group_summary"] = None
    report = replace(report, notes=context.notes, left_out=dict(context.left_out), columns=context.columns, **parts)
    return with_findings(_with_every_test(report))


def _left_out_class(evidence: Evidence, overall: Stratum) -> str | None:
    """A class that the model expects, and that only rows which were left out have."""
    totals, present = overall.sample.totals, np.flatnonzero(overall.class_weights)
    if not (absent := {k: name for k, name in evidence.context.skipped_classes.items() if k not in present}):
        return None
    mean = float(totals.expected_hits.sum() / totals.total)
    shares = evidence.class_shares() if evidence.subject.view == "top-label" else np.array([1 - mean, mean])
    least = max(_LEAST_EXPECTED_ROWS / totals.rows.sum(), _LEAST_EXPECTED_SHARE)
    return None if shares is None else next((name for k, name in absent.items() if shares[k] >= least), None)


def _with_every_test(report: Report) -> Report:
    """Join the tests of the report's parts to its own. No group is named on evidence that the verdict finds weak."""
    if report.p_value is None:
        return report
    summary = report.group_summary
    of_groups = [p for v in summary.verdicts.values() if (p := v.adjusted_p_value) is not None] if summary else []
    others = {
        "whole_vector": report.whole_vector.p_value if report.whole_vector else None,
        "classwise": report.classwise.ece.p_value if report.classwise else None,
        "groups": min(of_groups, default=None),
    }
    p_values = report.p_values | {name: p for name, p in others.items() if p is not None}
    p_value = joint_p_value(p_values)
    if summary and not report.rejects(p_value):
        summary = replace(summary, worst=None)
    return replace(report, p_value=p_value, p_values=p_values, group_summary=summary)


def _own_tests(ece: Estimate, cells: Cells | None, confidence_level: float) -> dict[str, Any]:
    """The fields of `Report` that follow from the tests on what is binned."""
    if ece.p_value is None:
        return {}
    curve, p_values = cells and curve_tests(cells), {"ece": ece.p_value}
    if curve:
        p_values |= {"likelihood_ratio": curve.likelihood_ratio, "scan": curve.scan}
    p_value = own_p_value(p_values)
    if ece.low and p_value > 1 - confidence_level:  # The interval must not rule out what the verdict allows.
        ece = replace(ece, low=0.0)
    return {"ece": ece, "p_value": p_value, "p_values": p_values, "_curve": curve}


def _intervals(stratum: Stratum, view: View, confidence_level: float) -> Intervals | None:
    if (part := stratum.unbinned) is None:
        return None
    figures = stratum.losses.means() | {"auroc": stratum.auroc}
    return score_intervals(part._pooled, part._points, figures, view, confidence_level, stratum.row_losses)


def _reports(
    evidence: Evidence,
    strata: Mapping[Any, Stratum],
    totals: BinTotals,
    rng: np.random.Generator,
    left_out_class: str | None,
) -> Iterator[Report]:
    """A report with no findings yet for each of some strata, whose bins are worked on together."""
    request, (view, kind, n_classes, positive_class, is_accumulated) = evidence.request, evidence.subject
    samples = [stratum.sample for stratum in strata.values()]
    settings = Settings.of(
        samples[0].binning,
        view=view,
        kind=kind,
        confidence_level=request.confidence_level,
        weighted=totals.is_weighted,
        rng=request.rng if isinstance(request.rng, int) else None,
        accumulated=is_accumulated,
    )
    if left_out_class is not None:
        samples = [replace(sample, is_representative=False) for sample in samples]
    on_bins = binned_fields(samples, totals, request.confidence_level, rng)
    for (name, stratum), binned_part in zip(strata.items(), on_bins, strict=True):
        yield Report(
            name=name,
            source=evidence.context.source,
            n_clusters=stratum.n_clusters,
            left_out_class=left_out_class,
            n_classes=None if view == "confidence" else n_classes,
            positive_class=positive_class if view == "positive-class" else None,
            **binned_part | _own_tests(binned_part["ece"], stratum.cells, request.confidence_level),
            **stratum.losses.means(),
            auroc=stratum.auroc,
            intervals=_intervals(stratum, view, request.confidence_level),
            base_rate=scoring.base_rate(stratum.class_weights, view),
            decomposition=stratum.fit.decomposition(stratum.losses.squared_error / stratum.losses.weight),
            unbinned=stratum.unbinned,
            approximate=stratum.approximate,
            settings=settings,
            _fine=stratum.fine,
        )


def binned_fields(
    samples: Sequence[Sample], totals: BinTotals, confidence_level: float, rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    """For each sample, the fields of `Report` that its totals decide. `totals` are the samples', stacked."""
    noise = uncertainty_of(samples, totals, confidence_level, rng)
    ece = totals.ece(), noise.low, noise.high, noise.noise_floor, noise.p_value
    columns = {
        "n": totals.rows.sum(axis=-1).astype(np.int64).tolist(),
        "effective_n": totals.effective_rows.tolist(),
        "mean_confidence": (totals.expected_hits.sum(axis=-1) / totals.total).tolist(),
        "observed_rate": (totals.hits.sum(axis=-1) / totals.total).tolist(),
        "signed_gap": totals.signed_gap().tolist(),
        "ece": map(Estimate, *with_nones(np.array(ece))),
        "rms_error": map(
            RmsError,
            noise.rms.tolist(),
            with_nones(noise.rms_low),
            with_nones(noise.rms_high),
            totals.rms_error().tolist(),
        ),
        "mce": totals.mce().tolist(),
        "overconfidence_error": totals.overconfidence_error().tolist(),
        "bins": reliability_tables(totals, noise.band_low, noise.band_high),
    }
    return (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))


def _check_order(order: Sequence[object] | None, has_groups: bool) -> None:
    if order is not None and not has_groups:
        raise InputError("there are no groups to order", f"Pass {option('by')}.", argument="group_order")
