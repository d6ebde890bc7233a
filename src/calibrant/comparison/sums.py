"""What gates and comparisons keep of models' rows that come in batches."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant.comparison.pairing import are_in_blocks, group_rows, is_sorted, label_runs, turns_of
from calibrant.data.predictions import Predictions
from calibrant.data.rows import Pairs
from calibrant.data.scores import rounded
from calibrant.evaluation.builder import Request, build_report
from calibrant.evaluation.report import Report
from calibrant.stats.binning import Binning
from calibrant.stats.clusters import MOST_UNITS
from calibrant.stats.influence import merged_rows, range_cuts, range_sums
from calibrant.stats.joint import JointSums
from calibrant.stats.paired import hat_products
from calibrant.stats.residual_tests import Clusters
from calibrant.stats.risk import sigmoid
from calibrant.stats.scoring import PER_ROW
from calibrant.streaming.accumulator import Accumulator
from calibrant.streaming.evidence import TotalsEvidence
from calibrant.streaming.state import cluster_keys, united_keys, units_of

_RANGES = sigmoid(np.r_[-12:-6, np.arange(-6, 6, 0.375), 6:13])

Key = tuple[tuple[int, ...], str | None]  # The numbers of the models (none for `Plan.means`), and a group or None.


class Plan(NamedTuple):
    """What to add up beside each model's report.

    Attributes:
        means: The measures of `PER_ROW` whose intervals are needed for the first model alone.
        is_apart: Whether that model is to be set against one that has other rows.
        thresholds: Those at which risk models are compared, if they are.
    """

    binning: Binning
    means: tuple[str, ...] = ()
    is_apart: bool = False
    has_smooth: bool = False
    thresholds: Array | None = None


class _Totals(Accumulator):
    def report_for(self, request: Request) -> Report:
        return build_report(_WithoutClasswise(self._filled(), self._context, request))


class _WithoutClasswise(TotalsEvidence):
    def classwise(self, rng: np.random.Generator) -> None:
        """The classes' totals are kept only to find one that was left out."""


@dataclass
class ModelSums:
    """The sums of one model's rows, or of several models' same rows with the same weights, groups and clusters.

    Attributes:
        keys: As in an accumulator, the hashes of the clusters while each has a unit of its own.
        unlike: The pairs of models that say different things of some row.
        order: Counts that tell whether rows are sorted: of labels that differ between models, the first model's
            `label_runs`, and each one's `turns_of`.
        hats: For each model after the first, its `hat_products` with the first.
        ranges: For each model, its `range_sums`, with the rows dealt into units.
    """

    plan: Plan
    totals: list[_Totals]
    n: int = 0
    joint: dict[Key, JointSums] = field(default_factory=dict)
    keys: Array | None = field(default_factory=lambda: np.empty(0, np.uint64))
    unlike: set[Key] = field(default_factory=set)
    order: list[Array] = field(default_factory=list)
    hats: list[Array] = field(default_factory=list)
    ranges: list[Array] = field(default_factory=list)
    cuts: list[Array] = field(default_factory=list)

    @classmethod
    def empty(cls, plan: Plan, n_models: int) -> "ModelSums":
        return cls(plan, [_Totals.on(plan.binning) for _ in range(n_models)])  # type: ignore[misc]

    def update(self, models: Sequence[Predictions]) -> None:
        plan, first, units = self.plan, models[0], None
        for total, rows in zip(self.totals, models, strict=True):
            total.update(rows)
        if len(models) == 1 and not (plan.means or plan.is_apart):  # The report is all that is needed.
            self.n += len(first)
            return
        part = ModelSums(plan, [], len(first))
        if first.cluster is not None:
            part.keys = united_keys(part.keys, keys := cluster_keys(first.cluster))
            units = units_of(keys, part.keys)
        part._add_joint(models, None, slice(None), units)
        if len(models) > 1 or plan.is_apart or "outcome" in plan.means:
            for group, numbers in group_rows(first.by).items():
                part._add_joint(models, group, numbers, units)
        if len(models) > 1:
            differ = sum(np.count_nonzero(own.labels != first.labels) for own in models[1:])
            runs = differ, *label_runs(first.labels, first.n_classes)
            part.order = [*map(np.asarray, runs), *map(turns_of, models)]
        if plan.has_smooth:
            pairs = [own.pairs for own in models]
            residuals = [np.subtract(own.outcomes, own.values, dtype=np.float64) for own in pairs]
            part.hats = [
                hat_products([pairs[k].values, pairs[0].values], [residuals[k], residuals[0]])
                for k in range(1, len(models))
            ]
        self._add(part)
        if plan.thresholds is not None:
            self._add_ranges([own.pairs for own in models], plan.thresholds)

    def _add_joint(
        self, models: Sequence[Predictions], group: str | None, rows: Array | slice, units: Array | None
    ) -> None:
        plan, pairs, units = self.plan, [own.pairs.take(rows) for own in models], None if units is None else units[rows]

        def values(k: int, measure: str) -> Array:
            return np.asarray(PER_ROW[measure](models[k])[rows], np.float64)

        losses = ("brier", "nll", "accuracy") if group is None else ()
        with np.errstate(invalid="ignore"):  # An NLL may be infinite.
            if means := [name for name in plan.means if group is None or name == "outcome"]:
                self.joint[(), group] = JointSums.of(pairs[:1], Binning(), {m: values(0, m) for m in means}, units)
            if plan.is_apart:
                self.joint[(0,), group] = JointSums.of(pairs, plan.binning, {m: values(0, m) for m in losses}, units)
            for theirs, mine in combinations(range(len(models)), 2):
                both = pairs[mine], pairs[theirs]
                changes = {name: values(mine, name) - values(theirs, name) for name in losses}
                self.joint[(mine, theirs), group] = JointSums.of(both, plan.binning, changes, units)
                if not _are_alike(*both):
                    self.unlike.add(((mine, theirs), group))

    def _add_ranges(self, models: list[Pairs], thresholds: Array) -> None:
        # At random, or every unit of a sorted file would be alike. A batch seeds its own deal, wherever it is read.
        seed = self.n, int(models[0].values.sum(dtype=np.float64).view(np.uint64))
        units = np.random.default_rng(seed).integers(MOST_UNITS, size=len(models[0]))
        self.cuts = self.cuts or [
            range_cuts(rounded(thresholds, own.precision).astype(float), _RANGES) for own in models
        ]
        rows = (
            Clusters(own.values.astype(np.float64, copy=False), own.outcomes, own.weights, units, 0, True)
            for own in models
        )
        self.ranges = _added(self.ranges, [range_sums(*own, MOST_UNITS) for own in zip(rows, self.cuts, strict=True)])

    def __iadd__(self, other: "ModelSums") -> "ModelSums":
        self.totals = list(map(operator.iadd, self.totals, other.totals))
        self.cuts = self.cuts or other.cuts
        self.ranges = _added(self.ranges, other.ranges)
        self._add(other)
        return self

    def _add(self, other: "ModelSums") -> None:
        keys = united_keys(self.keys, other.keys)

        def in_place(sums: JointSums, before: Array | None) -> JointSums:
            is_moved = before is not None and (keys is None or len(keys) > len(before))
            return sums.with_units(units_of(before, keys)) if before is not None and is_moved else sums

        self.joint = {key: in_place(own, self.keys) for key, own in self.joint.items()}
        for key, own in other.joint.items():
            moved = in_place(own, other.keys)
            self.joint[key] = self.joint[key] + moved if key in self.joint else moved
        self.n, self.keys, self.unlike = self.n + other.n, keys, self.unlike | other.unlike
        self.order, self.hats = _added(self.order, other.order), _added(self.hats, other.hats)

    def may_be_sorted(self) -> bool:
        """Whether the rows may agree only because each model's were sorted, as `matched` decides it."""
        differ, counts, changes, *turns = self.order
        if not differ and not are_in_blocks(counts, int(changes)):
            return False
        ordered = [k for k, own in enumerate(turns) if is_sorted(own)]
        return any(((k, ordered[0]), None) in self.unlike for k in ordered[1:])

    def merged(self, k: int) -> tuple[Pairs, Array]:
        """Few rows that stand in for a model's in the variance of a risk figure, and their units."""
        values, outcomes, weights, units = merged_rows(self.ranges[k], self.cuts[k])
        return Pairs(values, outcomes, weights, self.totals[k]._filled().row_type.precision), units


def _added(mine: list[Array], theirs: list[Array]) -> list[Array]:
    return [a + b for a, b in zip(mine, theirs, strict=True)] if mine and theirs else mine or theirs


def _are_alike(first: Pairs, second: Pairs) -> bool:
    """As `are_copies`. A few rows usually settle it."""
    parts = ((first.take(rows), second.take(rows)) for rows in (slice(16), slice(None)))
    return all(np.array_equal(a.outcomes, b.outcomes) and np.allclose(a.values, b.values, 1e-6, 0) for a, b in parts)
