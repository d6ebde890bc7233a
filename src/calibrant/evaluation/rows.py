"""Rows in memory as the evidence for a report."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from calibrant._base.types import Array, Seed, cached_property
from calibrant.data.design import cluster_numbers
from calibrant.data.predictions import Predictions, as_confidence
from calibrant.data.rows import Pairs
from calibrant.evaluation.builder import Context, Request, Strata, Stratum, Subject, build_report, isotonic_of
from calibrant.evaluation.groups import Groups
from calibrant.evaluation.parts import MOST_WITH_UNBINNED, SWEEP, Classwise, Estimate, class_errors, untested_estimates
from calibrant.evaluation.report import Report
from calibrant.evaluation.scales import FineTotals
from calibrant.evaluation.unbinned import unbinned_part
from calibrant.stats import ranked
from calibrant.stats.binning import Binning, check_size, common_binning
from calibrant.stats.classwise import (
    CHEAP_CLASSES,
    TACE_THRESHOLD,
    ClassProbabilities,
    WholeVector,
    class_totals,
    classwise_null,
    whole_vector,
)
from calibrant.stats.clusters import MOST_UNITS, ClusterSums, Units, jackknifed, residuals_by_unit
from calibrant.stats.performance import RowLosses
from calibrant.stats.sample import RowSample, Sample, sample_of, stacked_totals
from calibrant.stats.scoring import Losses, LossSums
from calibrant.stats.totals import count_binnings, count_groups, totals_of
from calibrant.stats.verdict import Cells

# The classwise part sorts every class's column, and draws a thousand labels for each of many rows,
# so by default it is made only up to this size.
_CHEAP_SCORES = 10_000_000
_SAMPLED_SCORES = 1 << 22


def report_on(predictions: Predictions, request: Request) -> Report:
    report = build_report(RowEvidence(predictions, request))
    if predictions.design.outcome is not None:
        from calibrant.evaluation import ensemble, survival, votes  # noqa: F401  # They register their parts.
        from calibrant.evaluation.outcomes import with_outcome

        report = with_outcome(predictions.design.outcome, predictions, request, report)
    if predictions.design.has_sites and request.has_unbinned:
        from calibrant.evaluation.sites import with_sites

        report = with_sites(report, predictions, request)
    return report


class RowEvidence:
    """`Evidence` from `Predictions`."""

    def __init__(self, predictions: Predictions, request: Request) -> None:
        self._rows, self.request = predictions, request
        self.context = Context.of(predictions)
        self.subject = Subject(predictions.view, predictions.kind, predictions.n_classes, predictions.class_names[1])
        self._clusters, self._n_clusters = cluster_numbers(predictions.cluster)
        self._n_units = 0 if self._clusters is None else min(self._n_clusters or 0, MOST_UNITS)
        self._has_classwise, n_classes = request.classwise, predictions.n_classes
        if self._has_classwise is None:
            cells = max(len(predictions), self._n_units * request.binning.n_bins) * n_classes
            is_cheap = n_classes <= CHEAP_CLASSES and cells <= _CHEAP_SCORES
            self._has_classwise = predictions.view == "top-label" and is_cheap
        if self._has_classwise:
            check_size(n_classes, "classes", request.binning, n_classes * self._n_units)

    @cached_property
    def _losses(self) -> Losses:
        return Losses.of(self._rows)

    @cached_property
    def _sample(self) -> RowSample:
        return sample_of(self._rows.pairs, self.request.binning, self._clusters, self._n_clusters)

    def _stratum(
        self,
        sample: RowSample,
        pairs: Pairs,
        rows: Losses,
        losses: LossSums,
        clusters: tuple[Array | None, int | None],
        is_one_of_few: bool,
    ) -> Stratum:
        unbinned = None
        if is_one_of_few and self.request.has_unbinned:
            unbinned = unbinned_part(
                pairs,
                is_risk_model=self._rows.view == "positive-class",
                clusters=clusters[0],
                confidence_level=self.request.confidence_level,
                referral_thresholds=self.request.referral_thresholds,
            )
        ranking = ranked.auroc(pairs.ranking), isotonic_of(pairs.levels, unbinned)
        cells = Cells.of(pairs, sample.units) if is_one_of_few else None
        fine = FineTotals.of_rows(pairs, sample) if is_one_of_few else None
        is_saturated = pairs.log_odds is not None and pairs.ranking is not pairs.levels
        own = RowLosses(rows, clusters[0]) if unbinned and (self._rows.view == "top-label" or is_saturated) else None
        weights = np.bincount(rows.labels, pairs.weights)
        return Stratum(sample, losses, weights, *ranking, unbinned, clusters[1], cells, {}, fine, own)

    def overall(self) -> Stratum:
        (sums,) = self._losses.sums([0], stacked_totals([self._sample]))
        clusters = self._clusters, self._n_clusters
        return self._stratum(self._sample, self._rows.pairs, self._losses, sums, clusters, is_one_of_few=True)

    def strata(self) -> Strata | None:
        if self._rows.by is None:
            return None
        groups = Groups.of(self._rows.by, self.request.group_order, self.request.binning, self._n_units)
        binning = common_binning([self._rows.pairs], self.request.binning)
        totals = count_groups(self._rows.pairs, binning, groups.numbers, len(groups.names))
        order = np.argsort(groups.numbers.astype(np.int16), kind="stable")
        bounds = [0, *np.cumsum(groups.sizes).tolist()]
        losses, clusters = self._losses.take(order), None if self._clusters is None else self._clusters[order]
        strata, are_few = {}, len(groups.names) <= MOST_WITH_UNBINNED
        for k, (span, sums) in enumerate(zip(pairwise(bounds), losses.sums(bounds[:-1], totals), strict=True)):
            rows = slice(*span)
            own = None if clusters is None else clusters[rows]
            # Units keep their places among all the rows', so that groups which share them stay dependent.
            units = None if own is None else Units.of(own, self._n_clusters or 0)
            sample = RowSample.of(losses.pairs.take(rows), binning, units, totals[k])
            pairs = losses.pairs.take(rows)  # The sample outlives the sort, which this copy keeps.
            strata[groups.names[k]] = self._stratum(
                sample, pairs, losses.take(rows), sums, cluster_numbers(own), are_few
            )
        is_unordered = self._rows.design.has_sites and self.request.group_order is None  # Sites' numbers are names.
        return Strata(
            strata, totals, None if is_unordered else groups.positions, are_cases=self._rows.cases is not None
        )

    def sweep(self) -> tuple[list[Estimate], None]:
        sample = self._sample
        totals = count_binnings(sample.pairs, SWEEP)
        clusters = (
            None if sample.units is None else ClusterSums.count_binnings(sample.pairs, sample.units, SWEEP, totals)
        )
        return untested_estimates(Sample(sample.binning, totals, clusters), self.request.confidence_level), None

    def class_shares(self) -> Array:
        matrix, n = ClassProbabilities(self._rows), len(self._rows)
        rows = np.arange(0, n, max(n * matrix.n_classes // _SAMPLED_SCORES, 1))
        return np.asarray(matrix.block(rows).mean(axis=0))

    def top_label_ece(self) -> float | None:
        top = self._rows.top_label()
        return None if top is self._rows else float(totals_of(top, self.request.binning).ece())

    def classwise(self, rng: np.random.Generator) -> Classwise | None:
        return (
            classwise_part(self._rows, self._sample, self.request.confidence_level, rng)
            if self._has_classwise
            else None
        )

    def whole_vector(self, rng: np.random.Generator) -> WholeVector | None:
        if not (self._has_classwise and self._rows.view == "top-label"):
            return None
        return whole_vector(ClassProbabilities(self._rows), self._clusters, rng, bool(self._sample.has_interval))


def classwise_part(
    predictions: Predictions, sample: RowSample, confidence_level: float, rng: np.random.Generator
) -> Classwise:
    matrix, binning, units = ClassProbabilities(predictions), sample.binning, sample.units
    equal_mass = Binning(binning.n_bins, "quantile", closed=binning.closed, ties=binning.ties)
    fixed = binning.as_fixed()
    totals, clusters = class_totals(matrix, fixed), None
    if units is not None and sample.clusters is not None:
        parts = matrix.map_classes(lambda pairs: jackknifed(*residuals_by_unit(pairs, units, fixed, totals.edges)))
        clusters = ClusterSums(totals, np.array(parts).swapaxes(0, 1), sample.clusters.shares)
    each_class, errors = Sample(fixed, totals, clusters), totals.ece()
    floor, p_value = (
        classwise_null(matrix, fixed, totals, rng, clusters) if np.all(each_class.has_interval) else (None, None)
    )
    return Classwise(
        ece=Estimate(float(errors.mean()), None, None, floor, p_value),
        ace=float(class_totals(matrix, equal_mass).ece().mean()),
        tace=float(class_totals(matrix, equal_mass, TACE_THRESHOLD).ece().mean()),
        binning=fixed,
        classes=class_errors(predictions.class_names, each_class, confidence_level),
        _calibrated=each_class.if_calibrated(),
    )


def with_sources(
    report: Report, sources: Mapping[str, Predictions], rng: Seed
) -> tuple[Report, dict[str, Predictions]]:
    """The report, with one for each of a log's kinds of confidence on the questions that have them all; and their rows.

    Each is scored on its own answer's correctness, so that Brier and NLL mean the same for all.
    """
    if len(sources) < 2:
        return report, {}
    rows = _shared_rows(sources)
    if not all(kept.any() for kept in rows.values()):
        return report, {}
    parts = {name: as_confidence(source, rows[name]) for name, source in sources.items()}
    binning = common_binning([part.pairs for part in parts.values()], report.settings.binning)
    request = Request(binning, report.settings.confidence_level, rng, has_sweep=False, has_unbinned=False)
    return replace(report, sources={name: report_on(part, request) for name, part in parts.items()}), parts


def _shared_rows(sources: Mapping[str, Predictions]) -> dict[str, Array]:
    """Agreement has a row per question, where the other kinds may have one per sample: "q", "q#2" and so on."""
    ids: dict[str, list[object]] = {
        name: [] if source.ids is None else source.ids.tolist() for name, source in sources.items()
    }
    shared = set.intersection(*(set(own) for name, own in ids.items() if name != "agreement"))
    questions = shared
    if "agreement" in ids:
        voted = set(ids["agreement"])
        question_of = {key: key if key in voted else str(key).rpartition("#")[0] for key in shared}
        shared = {key for key in shared if question_of[key] in voted}
        questions = {question_of[key] for key in shared}
    return {
        name: np.array([key in (questions if name == "agreement" else shared) for key in own], bool)
        for name, own in ids.items()
    }
