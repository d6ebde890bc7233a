"""Each period's totals, which add across pieces, and the order of periods."""

import copy
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from calibrant._base.errors import InputError, NoRowsError, by_route, option
from calibrant._base.types import Array, read_only
from calibrant._base.wording import listed, natural
from calibrant._kernels.prints import add_prints
from calibrant.data.arrays import missing, numbered, rows_of_each
from calibrant.data.labels import to_labels
from calibrant.data.levels import as_bands, as_numbers, as_times
from calibrant.data.multilabel import MultiLabel, given_rows, single_label
from calibrant.data.predictions import Predictions
from calibrant.data.rows import Pairs
from calibrant.data.waiting import NO_LABEL_YET, Waiting
from calibrant.evaluation.builder import Context
from calibrant.evaluation.groups import check_group_count, group_names, many_numbers
from calibrant.stats.binning import Binning, check_size
from calibrant.stats.clusters import MOST_UNITS, Units, residuals_by_unit
from calibrant.stats.totals import count_groups
from calibrant.streaming.state import RowType, cluster_keys, joined_context, units_of

SKETCHED = 48
_MOST_UNIT_BYTES = 512 << 20
HOW_TO_NAME = by_route('by={"time:day": time}', "by='time:day'", "--by time:day")
# Names that sort as text does, with 10 after 9: "week 3"; or a year and then smaller numbers, as Hive's folders give.
_NUMBERED = re.compile(r"\D*\d+\D*|\D*(19|2\d)\d\d(\D+\d{1,3})*\D*")


def in_order(names: Collection[str]) -> list[str]:
    """Periods from first to last. Their names must show that."""
    names = list(names)
    if (scale := as_numbers(names) or as_times(names) or as_bands(names)) is not None:
        return [names[k] for k in np.argsort(scale, kind="stable")]
    if len({re.sub(r"\d+", "0", name) for name in names}) > 1 or not all(map(_NUMBERED.fullmatch, names)):
        remedy = f"Give numbers, or times in periods, as in {HOW_TO_NAME}. Monitor each site or model apart."
        raise InputError(f"the groups {listed(names, 3)} have no order in time", remedy, argument="by")
    return sorted(names, key=natural)


class Print(NamedTuple):
    """What tells rows that come again from new ones.

    Attributes:
        labelled: The sum of the hashes of the labelled rows.
        scores, awaited: That of the scores alone: of all the rows, and of those with no label yet.
        sketch: The least hashes of all the rows' scores, and how often each comes.
    """

    labelled: int = 0
    scores: int = 0
    awaited: int = 0
    sketch: Mapping[int, int] = {}

    @classmethod
    def of_each(cls, pairs: Pairs, groups: Array, n_groups: int, is_waiting: bool) -> list["Print"]:
        least, counts = np.full((n_groups, SKETCHED), 2**64 - 1, np.uint64), np.zeros((n_groups, SKETCHED), np.int64)
        sums, weights = np.zeros((n_groups, 2), np.uint64), None if pairs.weights is None else read_only(pairs.weights)
        add_prints(read_only(pairs.values), read_only(pairs.outcomes), weights, groups, sums, least, counts)
        prints = []
        for (rows, scores), keys, times in zip(sums.tolist(), least, counts, strict=True):
            sketch = dict(zip(keys[times > 0].tolist(), times[times > 0].tolist(), strict=True))
            prints.append(cls(0, scores, scores, sketch) if is_waiting else cls(rows, scores, 0, sketch))
        return prints

    def joined(self, other: "Print") -> "Print":
        counts = Counter(self.sketch) + Counter(other.sketch)
        labelled, scores, awaited = ((mine + theirs) % 2**64 for mine, theirs in zip(self[:3], other[:3], strict=True))
        return Print(labelled, scores, awaited, dict(sorted(counts.items())[:SKETCHED]))


class UnitSums(NamedTuple):
    """For each cluster, its bins' residuals and then the weights of its 0s and its 1s. Very many are pooled."""

    keys: Array
    sums: Array
    is_pooled: bool

    @classmethod
    def of(cls, pairs: Pairs, keys: Array, binning: Binning) -> "UnitSums":
        is_pooled = len(np.unique(keys[: 8 * MOST_UNITS])) > MOST_UNITS  # Which saves sorting them all.
        distinct, numbers = numbered(units_of(keys, None), "cluster") if is_pooled else _numbered(keys)
        units = Units(np.ascontiguousarray(numbers, np.intp), distinct, len(distinct))
        residuals = residuals_by_unit(pairs, units, binning, binning.fixed_edges)[0]
        weights = np.bincount(2 * units.numbers + pairs.outcomes, pairs.weights, 2 * len(distinct)).reshape(-1, 2)
        return cls(distinct.astype(np.uint64), np.hstack([residuals, weights]), is_pooled).joined()

    def joined(self, *others: "UnitSums") -> "UnitSums":
        keys, sums, pooled = zip(self, *others, strict=True)
        distinct, numbers = _numbered(np.concatenate(keys))
        if is_pooled := any(pooled) or len(distinct) > MOST_UNITS:
            distinct, numbers = _numbered(units_of(np.concatenate(keys), None))
        added = np.column_stack([np.bincount(numbers, column) for column in np.concatenate(sums).T])
        return UnitSums(distinct.astype(np.uint64), added, is_pooled)


def _numbered(keys: Array) -> tuple[Array, Array]:
    distinct = np.unique(keys)
    return distinct, np.searchsorted(distinct, keys)


@dataclass(frozen=True, eq=False)
class PeriodTotals:
    """Some rows of one period. `sums` are those of `BinTotals`, and None until a row has a label."""

    waiting: int = 0
    sums: Array | None = None
    heaviest: float = 0.0
    units: UnitSums | None = None
    print: Print = field(default_factory=Print)

    def __add__(self, other: "PeriodTotals") -> "PeriodTotals":
        waiting, both = self.waiting + other.waiting, self.print.joined(other.print)
        if self.sums is None or other.sums is None:
            return replace(other if self.sums is None else self, waiting=waiting, print=both)
        units = None if self.units is None or other.units is None else self.units.joined(other.units)
        heaviest = max(self.heaviest, other.heaviest)
        return PeriodTotals(waiting, self.sums + other.sums, heaviest, units, both)


class Tally:
    """The totals of each period in some rows. `is_kept` says that they are for a state, and so need a `Print`."""

    def __init__(self, binning: Binning, is_kept: bool) -> None:
        self.binning, self.is_kept = binning, is_kept
        self.periods: dict[str, PeriodTotals] = {}
        self.row_type: RowType | None = None
        self.context = Context()
        self.spans: list[str] | None = None  # Such as "day", where periods were cut from times.

    def __copy__(self) -> "Tally":
        return copy.deepcopy(self)

    def update(self, y: Any, probs: Any = None, **inputs: Any) -> None:
        """Add rows, given as to `evaluate`. Those whose label is missing are counted as waiting."""
        if isinstance(y, (Predictions, MultiLabel)) or hasattr(type(y), "sureness"):
            self.add(single_label(given_rows(y, probs, **inputs)))
            return
        labels, waiting = to_labels(y), None
        if labels.ndim == 1 and (is_waiting := missing(labels)).any() and inputs.get("by") is not None:
            waiting, inputs["_leave_out"] = Waiting(labels, {"probs": probs, **inputs}), [(NO_LABEL_YET, is_waiting)]
        try:
            self.add(Predictions(y, probs, **inputs, _is_batch=True))
        except NoRowsError as error:
            self.add(error.left_out)
        self._wait(waiting)

    def add(self, rows: Predictions | Mapping[str, int]) -> None:
        """Add checked rows, or the counts of a batch in which all were left out."""
        if not isinstance(rows, Predictions):
            self.context = joined_context(self.context, Context(left_out=dict(rows)))
            self._wait(getattr(rows, "waiting", None))
            return
        if rows.design.outcome is not None:
            problem = "a monitor needs one plain label per row, not votes, times, members, scans or detections"
            raise InputError(problem, f"Report on each period with {option('by')}.")
        if rows.by is None or not rows.design.by_is_asked:
            raise InputError("the rows have no periods", f"Name them, as in {HOW_TO_NAME}.")
        if rows.design.has_sites:
            raise InputError("sites are not periods", f"Use {option('by')}.", argument="sites")
        grouping = rows.design.grouping
        spans = [factor.period for factor in grouping.factors if factor.period] if grouping else []
        self._join(_totals_of(rows, self.binning, self.is_kept), RowType.of(rows), Context.of(rows), spans)
        self._wait(rows.design.waiting)

    def __iadd__(self, other: "Tally") -> "Tally":
        self._join(other.periods, other.row_type, other.context, other.spans)
        if sum(own.units.sums.nbytes for own in self.periods.values() if own.units) > _MOST_UNIT_BYTES:
            problem = f"the clusters of {len(self.periods):,} periods would take over {_MOST_UNIT_BYTES >> 20} MB"
            raise InputError(problem, f"Give fewer periods at a time, with {option('state', 'FILE')}.")
        return self

    def _wait(self, waiting: Waiting | None) -> None:
        if waiting is not None and (rows := waiting.rows()) is not None:
            self._join(_totals_of(rows, self.binning, self.is_kept, is_waiting=True), None, Context(), None)

    def _join(
        self, periods: Mapping[str, PeriodTotals], row_type: RowType | None, context: Context, spans: list[str] | None
    ) -> None:
        if row_type is not None:
            self.row_type, self.spans = (self.row_type or row_type).joined(row_type), spans
        self.context = joined_context(self.context, context)
        for name, own in periods.items():
            self.periods[name] = self.periods[name] + own if name in self.periods else own
        check_group_count(len(self.periods))


def _totals_of(rows: Predictions, binning: Binning, is_kept: bool, is_waiting: bool = False) -> dict[str, PeriodTotals]:
    values, numbers = numbered(np.asarray(rows.by), "by")
    names, pairs, numbers = group_names(values), rows.pairs, read_only(np.ascontiguousarray(numbers, np.int32))
    many_numbers(names)
    check_size(count := len(names), "periods", binning)
    prints = Print.of_each(pairs, numbers, count, is_waiting) if is_kept else [Print()] * count
    if is_waiting:
        sizes = np.bincount(numbers).tolist()
        return {name: PeriodTotals(sizes[k], print=prints[k]) for k, name in enumerate(names)}
    sums, heaviest = count_groups(pairs, binning, numbers, count).sums, np.ones(count)
    if pairs.weights is not None:
        np.maximum.at(heaviest := np.zeros(count), numbers, pairs.weights)
    units: list[UnitSums | None] = [None] * count
    if rows.cluster is not None:
        keys = cluster_keys(rows.cluster)
        units = [UnitSums.of(pairs.take(own), keys[own], binning) for own in rows_of_each(numbers)]
    return {name: PeriodTotals(0, sums[k], float(heaviest[k]), units[k], prints[k]) for k, name in enumerate(names)}
