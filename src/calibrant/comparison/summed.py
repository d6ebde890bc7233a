"""Gates and comparisons of models whose rows were added up in batches."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from calibrant._base.types import Array, Seed
from calibrant.comparison.compare import Comparison, Difference, Differences, comparison_of, supported
from calibrant.comparison.contrasts import Contrasts
from calibrant.comparison.criteria import Figure, Rise, within_range
from calibrant.comparison.overview import overview
from calibrant.comparison.pairing import Pairing
from calibrant.comparison.summaries import ModelSummary, summary_of
from calibrant.comparison.sums import ModelSums
from calibrant.data.design import Design
from calibrant.evaluation.builder import Request
from calibrant.evaluation.report import Report
from calibrant.stats.clusters import MOST_UNITS
from calibrant.stats.contrasts import ece_contrast
from calibrant.stats.intervals import have_equal_weights
from calibrant.stats.joint import JointSums, summed_mean_interval
from calibrant.stats.paired import Cells, ece_difference_of, smooth_difference_of
from calibrant.stats.sample import RowSample, Sample

_NONE = Difference(0.0, 0.0, 0.0)


class SummedModels:
    """Named models, from one `ModelSums` of their same rows or, if they are unpaired, from one for each.

    To a gate it is `Gated`, with the first as the model and any second as the baseline.
    """

    design = Design(0)  # A table leaves out no row unasked.

    def __init__(self, names: Sequence[str], sums: Sequence[ModelSums], pairing: Pairing, ids_repeat: bool) -> None:
        self.names, self._sums, self.pairing, self._ids_repeat = list(names), sums, pairing, ids_repeat
        self._is_joint = len(sums) == 1

    def _place(self, name: str) -> tuple[ModelSums, int]:
        k = self.names.index(name)
        return (self._sums[0], k) if self._is_joint else (self._sums[k], 0)

    def report(self, request: Request, name: str | None = None) -> Report:
        sums, k = self._place(name or self.names[0])
        return sums.totals[k].report_for(request)

    def _parts(self, name: str, reference: str, group: str | None) -> tuple[list[JointSums], list[int]]:
        """Sums, and the sign with which each counts in the first model's value less the second's."""
        mine, theirs = map(self.names.index, (name, reference))
        if not self._is_joint:
            return [self._sums[k].joint[(0,), group] for k in (mine, theirs)], [1, -1]
        return [self._sums[0].joint[(max(mine, theirs), min(mine, theirs)), group]], [1 if mine > theirs else -1]

    def _samples(self, name: str, reference: str, group: str | None = None) -> list[Sample]:
        parts, signs = self._parts(name, reference, group)
        return [sample for part in parts for sample in part.samples()][:: signs[0]]

    def are_copies(self, name: str, reference: str, group: str | None = None) -> bool:
        places = tuple(sorted(map(self.names.index, (name, reference)), reverse=True))
        return self._is_joint and (places, group) not in self._sums[0].unlike

    def difference(self, name: str, reference: str, alpha: float, measure: str, group: str | None = None) -> Difference:
        (parts, signs), samples = self._parts(name, reference, group), self._samples(name, reference, group)
        if measure != "ece":
            found = summed_mean_interval(parts, signs, measure, alpha, step=measure == "accuracy")
            return supported(samples, *found) if math.isfinite(found[0]) else Difference(found[0], None, None)
        if (crossed := _plainly_crossed(parts[0])) is None or not parts[0].binning.is_equal_width:
            return supported(samples, *ece_contrast(samples, (1, -1), alpha))
        crossed = crossed if signs[0] > 0 else crossed.T
        first, second = np.nonzero(crossed)
        cells = Cells(first, second, crossed[first, second])
        return supported(samples, *ece_difference_of(samples[0].totals, samples[1].totals, cells, alpha))

    def unless_copies(self, found: Difference, name: str, reference: str, group: str | None = None) -> Difference:
        return _NONE if abs(found.value) < 1e-6 and self.are_copies(name, reference, group) else found

    def compared(self, reports: dict[str, Report], confidence_level: float) -> Comparison:
        """The first of the `reports` is the reference."""
        reference, *others = reports
        alpha, smooth, sums = (1 - confidence_level) / len(others), {}, self._sums[0]
        differences = {
            name: Differences(
                *(self.difference(name, reference, alpha, m) for m in ("ece", "brier", "nll", "accuracy"))
            )
            for name in others
        }
        for name, products in zip(others, sums.hats, strict=False):
            if _plainly_crossed(self._parts(name, reference, None)[0][0]) is not None:
                found = supported(self._samples(name, reference)[:1], *smooth_difference_of(products, alpha))
                smooth[name] = self.unless_copies(found, name, reference)
        risks = {}
        if sums.ranges:
            from calibrant.comparison.risk_models import risk_differences

            risks = risk_differences(reports, [self._merged(name) for name in reports], alpha)
        for name, own in risks.items():
            value, low, high = own.get("auroc", (0.0, None, None))
            if low is not None and high is not None:  # Or the grid alone could tell a model from its recalibrated self.
                slack = sum(reports[each].approximate.get("auroc") or 0.0 for each in (name, reference))
                own["auroc"] = value, low - slack, high + slack
        first = reports[reference]
        n_shared = 0 if self.pairing == "none" else (self._ids_repeat and first.n_clusters) or first.n
        return comparison_of(reports, differences, smooth, risks, self.pairing, n_shared, confidence_level)

    def _merged(self, name: str) -> RowSample:
        """Its units are dealt row by row, so clustered rows get no interval from them."""
        (sums, k), other = self._place(name), next(own for own in self.names if own != name)
        sample, (pairs, units) = self._samples(name, other)[0], sums.merged(k)
        is_sound = sample.clusters is None
        return RowSample(sample.binning, sample.totals, None, units, MOST_UNITS, is_sound, pairs=pairs)

    def compare(self, request: Request) -> Comparison:
        """As `compare`."""
        reports = {name: replace(self.report(request, name), name=name) for name in self.names}
        result = self.compared(reports, request.confidence_level)
        contrasts = _Contrasts(self, {name: summary_of([report]) for name, report in reports.items()})
        return replace(result, **overview(contrasts, result.reference, result.findings, 1 - request.confidence_level))

    def mean(self, measure: str, group: str | None, most: float, alpha: float) -> Figure:
        sums = self._sums[0].joint[(), group]
        return within_range(summed_mean_interval([sums], [1], measure, alpha, most), most, sums.samples()[0])

    def against_baseline(self, report: Report, rng: Seed) -> tuple[Comparison, dict[str | None, Rise]]:
        (model, baseline), level = self.names, report.settings.confidence_level
        before = self.report(
            Request(report.settings.binning, level, rng, has_sweep=False, has_unbinned=False), baseline
        )
        comparison = self.compared({baseline: before, model: report}, level)
        overall = self.unless_copies(comparison.differences[model].ece, model, baseline)
        rises: dict[str | None, Rise] = {None: Rise(overall, before.ece.value)}
        for group in (group for group in report.groups if group in before.groups):
            rise = self.difference(model, baseline, (1 - level) / len(report.groups), "ece", group)
            base = float(self._samples(model, baseline, group)[1].totals.ece())
            rises[group] = Rise(self.unless_copies(rise, model, baseline, group), base)
        return comparison, rises


def _plainly_crossed(sums: JointSums) -> Array | None:
    """The products of two models' residuals, if their rows are as `are_plainly_paired` asks."""
    return sums.crossed if have_equal_weights(sums.totals[0]) else None


class _Contrasts(Contrasts):
    def __init__(self, sums: SummedModels, summaries: Mapping[str, ModelSummary], group: str | None = None) -> None:
        self._sums, self._group = sums, group
        self.summaries, self.models = summaries, dict.fromkeys(summaries, ())

    def difference(self, name: str, reference: str, alpha: float, measure: str = "ece") -> Difference:
        found = self._sums.difference(name, reference, alpha, measure, self._group)
        return found if found.low is None else self._sums.unless_copies(found, name, reference, self._group)

    def _within(self, group: str, rows: object) -> Contrasts:
        summaries = {name: model.groups[group] for name, model in self.summaries.items() if group in model.groups}
        return _Contrasts(self._sums, summaries, group)
