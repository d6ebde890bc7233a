"""The one place where a report is built, from the evidence that rows or running totals supply."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array, Kind, Seed, View
from calibrant.data.predictions import Predictions
from calibrant.data.rows import Levels
from calibrant.evaluation.findings import with_findings
from calibrant.evaluation.groups import group_summary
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
from calibrant.evaluation.unbinned import Unbinned
from calibrant.stats import binned, ranked, scoring
from calibrant.stats.binning import Binning
from calibrant.stats.null import generator
from calibrant.stats.sample import Sample, stacked_totals, uncertainty_of
from calibrant.stats.scoring import LossSums
from calibrant.stats.totals import BinTotals


@dataclass
class Context:
    """What a report repeats about where its rows came from."""

    name: str | None = None
    source: str | None = None
    notes: tuple[str, ...] = ()
    left_out: dict[str, int] = field(default_factory=dict)
    columns: dict[str, str | list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Predictions) -> Self:
        return cls(rows.name, rows.source, rows.notes, rows.left_out, rows.columns)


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
        approximate: A bound on the error of each field that is not exact.
    """

    sample: Sample
    losses: LossSums
    class_weights: Array
    auroc: float
    fit: ranked.IsotonicFit
    unbinned: Unbinned | None
    n_clusters: int | None
    approximate: dict[str, float | None]


class Strata(NamedTuple):
    """The groups in order, and their totals stacked. `positions` place them on a scale, for a trend."""

    groups: dict[str, Stratum]
    totals: BinTotals
    positions: Array | None
    is_exact: bool = True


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

    def top_label_ece(self) -> float | None:
        """Of two columns that are viewed as the positive class."""


def isotonic_of(levels: Levels, unbinned: Unbinned | None) -> ranked.IsotonicFit:
    """The unbinned part has made the fit already, if there is one."""
    return ranked.isotonic_fit(levels) if unbinned is None else unbinned.isotonic_curve()


def build_report(evidence: Evidence) -> Report:
    request, context, rng = evidence.request, evidence.context, generator(evidence.request.rng)
    strata = evidence.strata()  # First, because it refuses groups that are too many.
    _check_order(request.group_order, strata is not None)
    overall = evidence.overall()
    (report,) = _reports(evidence, {context.name: overall}, stacked_totals([overall.sample]), rng)
    parts: dict[str, Any] = {"approximate": dict(report.approximate), "classwise": evidence.classwise(rng)}
    if request.has_sweep:
        parts["top_label_ece"] = evidence.top_label_ece()
        estimates, bound = evidence.sweep()
        parts["sweep"] = tuple(SweepPoint(b.n_bins, b.strategy, e) for b, e in zip(SWEEP, estimates, strict=True))
        if bound is not None:
            parts["approximate"]["sweep.quantile"] = bound
    if strata is not None:
        reports = map(with_findings, _reports(evidence, strata.groups, strata.totals, rng))
        groups = dict(zip(strata.groups, reports, strict=True))
        samples = [group.sample for group in strata.groups.values()]
        summary = group_summary(groups, samples, strata.totals, strata.positions, request.confidence_level)
        parts |= {"groups": groups, "group_summary": summary}
        if not strata.is_exact:
            parts["approximate"]["group_summary"] = None
    return with_findings(
        replace(report, notes=context.notes, left_out=dict(context.left_out), columns=context.columns, **parts)
    )


def _reports(
    evidence: Evidence, strata: Mapping[Any, Stratum], totals: BinTotals, rng: np.random.Generator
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
    on_bins = binned_fields(samples, totals, request.confidence_level, rng)
    for (name, stratum), binned_part in zip(strata.items(), on_bins, strict=True):
        yield Report(
            name=name,
            source=evidence.context.source,
            n_clusters=stratum.n_clusters,
            n_classes=None if view == "confidence" else n_classes,
            positive_class=positive_class if view == "positive-class" else None,
            **binned_part,
            **stratum.losses.means(),
            auroc=stratum.auroc,
            base_rate=scoring.base_rate(stratum.class_weights, view),
            decomposition=stratum.fit.decomposition(stratum.losses.squared_error / stratum.losses.weight),
            unbinned=stratum.unbinned,
            approximate=stratum.approximate,
            settings=settings,
        )


def binned_fields(
    samples: Sequence[Sample], totals: BinTotals, confidence_level: float, rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    """For each sample, the fields of `Report` that its totals decide. `totals` are the samples', stacked."""
    noise = uncertainty_of(samples, totals, confidence_level, rng)
    ece = binned.ece(totals), noise.low, noise.high, noise.noise_floor, noise.p_value
    columns = {
        "n": totals.rows.sum(axis=-1).astype(np.int64).tolist(),
        "effective_n": totals.effective_rows.tolist(),
        "mean_confidence": (totals.expected_hits.sum(axis=-1) / totals.total).tolist(),
        "observed_rate": (totals.hits.sum(axis=-1) / totals.total).tolist(),
        "signed_gap": binned.signed_gap(totals).tolist(),
        "ece": map(Estimate, *with_nones(np.array(ece))),
        "rms_error": map(
            RmsError,
            noise.rms.tolist(),
            with_nones(noise.rms_low),
            with_nones(noise.rms_high),
            binned.rms_error(totals).tolist(),
        ),
        "mce": binned.mce(totals).tolist(),
        "overconfidence_error": binned.overconfidence_error(totals).tolist(),
        "bins": reliability_tables(totals, noise.band_low, noise.band_high),
    }
    return (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))


def _check_order(order: Sequence[object] | None, has_groups: bool) -> None:
    if order is not None and not has_groups:
        raise InputError("there are no groups to order", f"Pass {option('by')}.", argument="group_order")
