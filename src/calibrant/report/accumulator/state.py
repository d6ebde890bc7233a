"""What an accumulator holds, and how rows and other accumulators are added to it."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Literal, NamedTuple

import numpy as np

from calibrant.bins import Binning
from calibrant.bins.numbering import numbered
from calibrant.bins.running import Batch, Layout, RunningTotals
from calibrant.inference.clusters import MOST_UNITS
from calibrant.kernels.jit import Array
from calibrant.measures import scoring
from calibrant.predictions import InputError, Kind, Predictions, View
from calibrant.predictions.errors import quoted
from calibrant.report.accumulator import cluster_keys
from calibrant.report.group_names import check_group_count, group_names, positions_of
from calibrant.report.samples import check_size

Name = str | int | float | bool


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
        clusters = None if rows.cluster is None else "cases" if rows.clusters_are_cases else "named"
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


_WORDS = {
    "view": "what is measured",
    "kind": "their kind of score",
    "n_classes": "their number of classes",
    "classes": "their classes",
    "weighted": "having weights",
    "grouped": "having groups",
    "clusters": "their clusters",
}


def _storable(classes: tuple[Hashable, ...]) -> tuple[Name, ...] | None:
    names = tuple(name if isinstance(name, (str, int, float)) else str(name) for name in classes)
    return None if names == (0, 1) and str(names[1]) == "1" else names


@dataclasses.dataclass
class Context:
    """What a report repeats about where its rows came from."""

    name: str | None = None
    source: str | None = None
    notes: tuple[str, ...] = ()
    left_out: dict[str, int] = dataclasses.field(default_factory=dict)

    def add(self, other: "Context | Predictions") -> None:
        if self.source and other.source and self.source != other.source:
            problem = f"the confidences come from {quoted(self.source)}, then from {quoted(other.source)}"
            raise InputError(problem, "Keep one accumulator for each.")
        self.name, self.source = self.name or other.name, self.source or other.source
        if other.notes:
            self.notes = tuple(dict.fromkeys(self.notes + other.notes))[:_MOST_NOTES]
        if other.left_out:
            self.left_out = dict(Counter(self.left_out) + Counter(other.left_out))


_MOST_NOTES = 20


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
        self.overall = RunningTotals(
            Layout(fixed, row_type.weighted, row_type.n_classes, MOST_UNITS if row_type.clusters else 0)
        )
        self.by_group: RunningTotals | None = None
        self.groups: dict[str, int] = {}
        self.positions: list[float | None] = []
        self.keys: Array | None = np.empty(0, np.uint64) if row_type.clusters == "named" else None

    @property
    def n_cases(self) -> int:
        return int(self.overall.tables["cases"][0, 0])

    def add_rows(self, rows: Predictions, row_type: RowType) -> None:
        """Whatever can be refused is refused before any total changes."""
        pairs, losses = rows.pairs, (scoring.correct(rows).view(np.uint8), rows.brier_losses(), rows.log_losses())
        labels = rows.labels if rows.view == "top-label" else pairs.outcomes
        batch = Batch(pairs.values, pairs.outcomes, labels, *losses, pairs.weights)
        if not (row_type.grouped or row_type.clusters):
            self.row_type = row_type
            self.overall.add_batch(batch, pairs.precision)
            return
        keys = cluster_keys.keys_of(rows.cluster) if rows.cluster is not None and row_type.clusters == "named" else None
        groups = None if rows.by is None else self._group_numbers(rows.by)
        self.row_type, units = row_type, None
        if keys is not None:
            self._admit_clusters(keys)
            units = cluster_keys.units_of(keys, self.keys)
        elif rows.cluster is not None:
            cases = numbered(rows.cluster, "cluster")[1].astype(np.int64)
            units = (cases + self.n_cases) % MOST_UNITS
        for totals, numbers in ((self.overall, None), (self.by_group, groups)):
            if totals is None:
                continue
            totals.add_batch(batch._replace(groups=numbers, units=units), pairs.precision)
            if keys is not None:
                cluster_keys.add_to_sketch(totals.tables["sketch"], keys, numbers)
            elif units is not None and numbers is None:
                totals.tables["cases"] += cases.max() + 1
            elif units is not None and numbers is not None:
                np.add.at(totals.tables["cases"], np.unique(cases * len(self.groups) + numbers) % len(self.groups), 1)

    def add(self, other: "State", row_type: RowType) -> None:
        self.admit_groups(dict(zip(other.groups, other.positions, strict=True)))
        self.row_type, units = row_type, None
        if row_type.clusters == "named":
            self._admit_clusters(other.keys)
            units = None if other.keys is None else cluster_keys.units_of(other.keys, self.keys)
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
        layout = dataclasses.replace(self.overall.layout, n_groups=count)
        if self.by_group is not None and layout.shapes() == self.by_group.layout.shapes():
            self.by_group.layout = layout
        else:
            before, self.by_group = self.by_group, RunningTotals(layout)
            if before is not None:
                self.by_group.add(before, slice(len(self.groups)))
        self.groups |= {name: place for place, name in enumerate(new, len(self.groups))}
        self.positions += [positions[name] for name in new]

    def _admit_clusters(self, keys: Array | None) -> None:
        before, self.keys = self.keys, cluster_keys.united(self.keys, keys)
        if before is not None and (self.keys is None or len(self.keys) > len(before)):
            for totals in self.parts():
                totals.move_units(cluster_keys.units_of(before, self.keys))

    def parts(self) -> Iterable[RunningTotals]:
        return (self.overall,) if self.by_group is None else (self.overall, self.by_group)


def _position(value: Array) -> float | None:
    positions = positions_of(value)
    return None if positions is None else float(positions[0])
