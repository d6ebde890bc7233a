"""What an accumulator holds, and how rows and other accumulators are added to it."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Literal, NamedTuple

import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.types import Array, Kind, View
from calibrant._base.wording import quoted
from calibrant.data.arrays import numbered
from calibrant.data.device import DeviceRows
from calibrant.data.predictions import Predictions
from calibrant.evaluation.builder import Context
from calibrant.evaluation.groups import check_group_count, group_names, positions_of
from calibrant.stats import scoring
from calibrant.stats.binning import Binning, check_size
from calibrant.stats.classwise import CHEAP_CLASSES, ClassProbabilities, class_totals
from calibrant.stats.clusters import MOST_UNITS
from calibrant.stats.totals import BinTotals, ratio
from calibrant.streaming.totals import Batch, Layout, RunningTotals

Name = str | int | float | bool
_WORDS = {
    "view": "what is measured",
    "kind": "their kind of score",
    "n_classes": "their number of classes",
    "classes": "their classes",
    "weighted": "having weights",
    "grouped": "having groups",
    "clusters": "their clusters",
}
_MOST_NOTES = 20


def _scrambled(bits: Array) -> Array:
    """SplitMix64's output function: a one-to-one map of 64 bits that leaves no pattern."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def cluster_keys(cluster: Array) -> Array:
    """A 64-bit hash of each row's cluster, the same in every process. 7, 7.0 and "7" are one cluster."""
    if cluster.dtype.kind in "iu":
        return _scrambled(cluster.astype(np.uint64))
    names, places = numbered(cluster, "cluster")
    text = np.array([str(int(n)) if isinstance(n, float) and n.is_integer() else str(n) for n in names.tolist()])
    keys = np.zeros(len(text), np.uint64)
    for letters in text.view(np.uint32).reshape(len(text), -1).T:
        keys = np.where(letters, _scrambled(keys ^ letters), keys)
    digits = np.strings.lstrip(text, "-")
    maybe = np.flatnonzero(np.strings.isdecimal(digits) & (np.strings.str_len(text) <= 20))
    for k, name in zip(maybe, text[maybe].tolist(), strict=True):
        if not name.startswith("--") and str(number := int(name)) == name:
            keys[k] = number % 2**64
    return np.asarray(_scrambled(keys)[places])


def united_keys(keys: Array | None, others: Array | None) -> Array | None:
    """The distinct keys in order, while each can have a unit of its own. After that, None."""
    if keys is None or others is None or len(np.unique(others[: 8 * MOST_UNITS])) > MOST_UNITS:
        return None
    if len(keys) and (keys.take(np.searchsorted(keys, others), mode="clip") == others).all():
        return keys
    both = np.union1d(keys, others)
    return both if len(both) <= MOST_UNITS else None


def units_of(keys: Array, known: Array | None) -> Array:
    return (keys % np.uint64(MOST_UNITS)).astype(np.int64) if known is None else np.searchsorted(known, keys)


def add_to_sketch(sketch: Array, keys: Array, groups: Array | None) -> None:
    """Keep the largest key, as a fraction, of those that are dealt to each unit."""
    places = units_of(keys, None) + (0 if groups is None else groups * MOST_UNITS)
    np.maximum.at(sketch.reshape(-1), places, keys * 2.0**-64)


def sketched_count(sketch: Array) -> int:
    """The likeliest number of distinct keys. Its standard error is 1 / sqrt(units), about 3%."""
    return round(float(ratio(np.array(MOST_UNITS * np.count_nonzero(sketch)), (1 - sketch).sum())))


class RowType(NamedTuple):
    """What all the rows of one report must share. Mixed precisions count as the least."""

    view: View
    kind: Kind
    n_classes: int
    classes: tuple[Name, ...] | None
    weighted: bool
    grouped: bool
    clusters: Literal["named", "cases"] | None
    precision: int

    @classmethod
    def of(cls, rows: Predictions) -> "RowType":
        clusters = None if rows.cluster is None else "cases" if rows.design.clusters_are_cases else "named"
        classes = None if rows.classes is None else _storable(rows.classes)
        has_weights, has_groups, precision = rows.weights is not None, rows.by is not None, rows.pairs.precision
        return cls._make((rows.view, rows.kind, rows.n_classes, classes, has_weights, has_groups, clusters, precision))

    def joined(self, other: "RowType") -> "RowType":
        if self == other:
            return self
        shared = {"precision": min(self.precision, other.precision)}
        mine, theirs = self._replace(**shared), other._replace(**shared)  # type: ignore[arg-type]
        if mine.classes and theirs.classes and mine.classes[1] == theirs.classes[1]:
            unnamed = f"not {mine.classes[1]}"  # A batch of positives does not show the other class's name.
            if mine.classes[0] == unnamed:
                mine = mine._replace(classes=theirs.classes)
            elif theirs.classes[0] == unnamed:
                theirs = theirs._replace(classes=mine.classes)
        for name, first, second in zip(self._fields, mine, theirs, strict=True):
            if first != second:
                problem = f"the rows differ in {_WORDS[name]}: {quoted(first)}, then {quoted(second)}"
                raise InputError(problem, "Give every batch and every part in the same way.")
        return mine


def _storable(classes: tuple[Hashable, ...]) -> tuple[Name, ...] | None:
    names = tuple(name if isinstance(name, (str, int, float)) else str(name) for name in classes)
    return None if names == (0, 1) and str(names[1]) == "1" else names


def joined_context(first: Context, second: Context) -> Context:
    if first.source and second.source and first.source != second.source:
        problem = f"the confidences come from {quoted(first.source)}, then from {quoted(second.source)}"
        raise InputError(problem, "Keep one accumulator for each.")
    notes = tuple(dict.fromkeys(first.notes + second.notes))[:_MOST_NOTES]
    left_out = dict(Counter(first.left_out) + Counter(second.left_out)) if second.left_out else first.left_out
    columns, skipped = first.columns or second.columns, first.skipped_classes | second.skipped_classes
    return Context(first.name or second.name, first.source or second.source, notes, left_out, columns, skipped)


class State:
    """The totals of one or more rows.

    Attributes:
        groups: Each group's name, and its place in the tables.
        positions: Where each group stands on a scale.
        keys: The hashes of the named clusters, which are the units in order; None once they outnumber the units.
    """

    def __init__(self, binning: Binning, row_type: RowType) -> None:
        self.row_type = row_type
        fixed = binning if binning.strategy == "uniform" else Binning(1)
        has_classes = row_type.view == "top-label" and row_type.n_classes <= CHEAP_CLASSES
        n_units, class_binning = MOST_UNITS if row_type.clusters else 0, binning.as_fixed() if has_classes else None
        self.overall = RunningTotals(Layout(fixed, row_type.weighted, row_type.n_classes, n_units, None, class_binning))
        self.by_group: RunningTotals | None = None
        self.groups: dict[str, int] = {}
        self.positions: list[float | None] = []
        self.keys: Array | None = np.empty(0, np.uint64) if row_type.clusters == "named" else None

    @property
    def n_cases(self) -> int:
        return int(self.overall.tables["cases"][0, 0])

    def class_totals(self) -> BinTotals | None:
        """Each class against the rest, unless some rows were added without their classes' probabilities."""
        if (binning := self.overall.layout.class_binning) is None:
            return None
        totals = BinTotals(binning.fixed_edges, self.overall.tables["by_class"][0].copy())
        return totals if totals.rows[0].sum() == self.overall.bin_totals().rows.sum() else None

    def add_rows(self, rows: Predictions, row_type: RowType, classwise: bool) -> None:
        """Whatever can be refused is refused before any total changes."""
        self._add_pairs(rows, row_type)
        binning = self.overall.layout.class_binning
        if classwise and binning and not isinstance(rows.scores.values, DeviceRows):
            self.overall.tables["by_class"][0] += class_totals(ClassProbabilities(rows), binning).sums

    def _add_pairs(self, rows: Predictions, row_type: RowType) -> None:
        pairs, losses = rows.pairs, (scoring.correct(rows).view(np.uint8), rows.brier_losses(), rows.log_losses())
        labels = rows.labels if rows.view == "top-label" else pairs.outcomes
        batch = Batch(pairs.values, pairs.outcomes, labels, *losses, pairs.weights)
        if not (row_type.grouped or row_type.clusters):
            self.row_type = row_type
            self.overall.add_batch(batch, pairs.precision)
            return
        keys = cluster_keys(rows.cluster) if rows.cluster is not None and row_type.clusters == "named" else None
        groups = None if rows.by is None else self._group_numbers(rows.by)
        self.row_type, units = row_type, None
        if keys is not None:
            self._admit_clusters(keys)
            units = units_of(keys, self.keys)
        elif rows.cluster is not None:
            cases = numbered(rows.cluster, "cluster")[1].astype(np.int64)
            units = (cases + self.n_cases) % MOST_UNITS
        for totals, numbers in ((self.overall, None), (self.by_group, groups)):
            if totals is None:
                continue
            totals.add_batch(batch._replace(groups=numbers, units=units), pairs.precision)
            if keys is not None:
                add_to_sketch(totals.tables["sketch"], keys, numbers)
            elif units is not None and numbers is None:
                totals.tables["cases"] += cases.max() + 1
            elif units is not None and numbers is not None:
                np.add.at(totals.tables["cases"], np.unique(cases * len(self.groups) + numbers) % len(self.groups), 1)

    def add(self, other: "State", row_type: RowType) -> None:
        self.admit_groups(dict(zip(other.groups, other.positions, strict=True)))
        self.row_type, units = row_type, None
        if row_type.clusters == "named":
            self._admit_clusters(other.keys)
            units = None if other.keys is None else units_of(other.keys, self.keys)
        elif row_type.clusters == "cases":
            units = (np.arange(MOST_UNITS) + self.n_cases) % MOST_UNITS
        self.overall.add(other.overall, units=units)
        if self.by_group is not None and other.by_group is not None:
            self.by_group.add(other.by_group, self._places(other.groups), units)

    def _group_numbers(self, by: Array) -> Array:
        values, numbers = numbered(by, "by")
        names = group_names(values)
        self.admit_groups(
            {name: _position(values[k : k + 1]) for k, name in enumerate(names) if name not in self.groups}
        )
        return np.asarray(self._places(names)[numbers])

    def _places(self, names: Iterable[str]) -> Array:
        return np.array([self.groups[name] for name in names], np.int64)

    def admit_groups(self, positions: dict[str, float | None]) -> None:
        """Make room for those of these groups that are new."""
        if not (new := [name for name in positions if name not in self.groups]):
            return
        count = len(self.groups) + len(new)
        check_group_count(count)
        check_size(count, "groups", self.overall.layout.binning)
        layout = dataclasses.replace(self.overall.layout, n_groups=count, class_binning=None)
        if self.by_group is not None and layout.shapes() == self.by_group.layout.shapes():
            self.by_group.layout = layout
        else:
            before, self.by_group = self.by_group, RunningTotals(layout)
            if before is not None:
                self.by_group.add(before, slice(len(self.groups)))
        self.groups |= {name: place for place, name in enumerate(new, len(self.groups))}
        self.positions += [positions[name] for name in new]

    def _admit_clusters(self, keys: Array | None) -> None:
        before, self.keys = self.keys, united_keys(self.keys, keys)
        if before is not None and (self.keys is None or len(self.keys) > len(before)):
            for totals in self.parts():
                totals.move_units(units_of(before, self.keys))

    def parts(self) -> Iterable[RunningTotals]:
        return (self.overall,) if self.by_group is None else (self.overall, self.by_group)


def _position(value: Array) -> float | None:
    positions = positions_of(value)
    return None if positions is None else float(positions[0])
