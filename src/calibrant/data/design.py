"""How rows were sampled: their weights, ids, groups and clusters, and which of them are left out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from calibrant._base.errors import InputError, NoRowsError, option
from calibrant._base.types import Array, cached_property
from calibrant._base.wording import quoted
from calibrant.data.arrays import factor_values, has_repeats, missing, numbered, one_per_row, to_array, to_numbers
from calibrant.data.cases import Cases
from calibrant.data.names import MISSING

if TYPE_CHECKING:
    from calibrant.data.grouping import Grouping
    from calibrant.data.waiting import Waiting

_R = TypeVar("_R")
_WEIGHT_RANGE = 1e-70, 1e70  # Products of four weights stay finite.
NO_ID = (*MISSING, *map(str.upper, MISSING), "NaN")
UNNAMED = "(no id)"  # The cluster of the rows that have none.
MOST_TALLIED = 1 << 22  # Of more ids than this, a random part is searched for repeats.


@dataclass(frozen=True, eq=False)
class IdTally:
    """Whether ids repeat, from their 64-bit hashes. Tallies of pieces add.

    This is the one rule for ids. Rows that share an id, such as several answers to one question, are not independent,
    so the ids are then the clusters. One id throughout identifies nothing. A row with no id is not tallied.
    """

    sampled: tuple[Array, ...] = ()
    has_repeat: bool = False
    extremes: frozenset[int] = frozenset()

    @classmethod
    def of(cls, hashes: Array, n_rows: int = 0) -> "IdTally":
        """`n_rows` counts those of all the pieces. Equal ids have equal hashes, and so are sampled together."""
        if not len(hashes):
            return cls()
        extremes = frozenset([int(hashes.min()), int(hashes.max())])
        if n_rows > MOST_TALLIED:
            hashes = hashes[hashes < np.uint64(2**64 * MOST_TALLIED // n_rows)]
        return cls((), True, extremes) if has_repeats(hashes) else cls((hashes,), False, extremes)

    def __add__(self, other: "IdTally") -> "IdTally":
        has_repeat, ends = self.has_repeat or other.has_repeat, sorted(self.extremes | other.extremes)
        return IdTally(() if has_repeat else self.sampled + other.sampled, has_repeat, frozenset(ends[:1] + ends[-1:]))

    @cached_property
    def repeats(self) -> bool:
        return self.has_repeat or (len(self.sampled) > 1 and has_repeats(np.concatenate(self.sampled)))

    @property
    def are_clusters(self) -> bool:
        return len(self.extremes) > 1 and self.repeats


def id_clusters(ids: Array) -> Array:
    """Ids as the names of clusters. 7, 7.0 and "7" are one, and the rows with no id are one."""
    if ids.dtype.kind in "biu":
        return ids
    if ids.dtype.kind == "f" and (np.abs(ids) < 2**53).all() and (ids == np.floor(ids)).all():
        return ids.astype(np.int64)
    names = ids.tolist()
    if set(map(type, names)) != {str}:
        cells = np.where(missing(ids), "", ids.astype(object)).tolist()
        names = [str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell) for cell in cells]
    absent = dict.fromkeys(NO_ID, UNNAMED)
    return np.fromiter(map(absent.get, names, names), object, len(names))


def tally_of(names: Array) -> IdTally:
    """The tally of `id_clusters` that are all in this process."""
    if names.dtype != object:
        return IdTally.of(names)
    return IdTally.of(np.fromiter(map(hash, names[names != UNNAMED].tolist()), np.int64))


def repeated_id_note(column: str | None) -> str:
    return (
        f"Values of {quoted(column)} repeat, so rows that share one were taken as a cluster; see {option('cluster')}."
    )


class Design:
    """The weight, id, group and cluster of each measured row, and the rows that are left out.

    Its arguments are those of `Predictions`, for `n` rows. `leave_out` gives rows to leave out, with the reasons.
    A reader, which has settled the clusters, gives `ids` as a function: only pairing with another model needs them.

    Attributes:
        skipped: True for each row that is left out; None if there are none.
        measured: An index of the other rows.
        left_out: How many rows were left out, by reason.
        clusters_are_cases: Whether each image or sequence is a cluster, numbered by its place in this batch.
    """

    skipped: Array | None = None
    measured: slice | Array = slice(None)
    weights: Array | None = None
    by: Array | None = None
    grouping: "Grouping | None" = None  # The rule that made the groups from named columns, and would for new rows.
    by_is_asked = True  # False for groups that came with the rows, such as a log's tasks.
    has_sites = False  # Whether the groups are a sample of places.
    unasked = 0  # How many of the rows left out the user did not ask to leave out, such as replies with no confidence.
    unasked_correct: Array = np.empty(0, bool)  # Whether each of those was right, where it was scored.
    is_in_sample = False  # Whether these are the rows that their calibrator was fitted on.
    worth: float | None = None  # Where a few weighted rows stand in for many, the effective number of those.
    outcome: object = None  # The record of a kind of outcome that was made into these rows, such as votes.
    features: Mapping[str, Any] = {}  # Other columns that a reader kept, for `scan`. They have every row.
    named_features: Sequence[str] = ()  # Those of them that the user asked for by name.
    waiting: "Waiting | None" = None  # The rows of groups that a reader left out for want of a label.
    _find_ids: Callable[[], Array | None] | None = None

    def __init__(
        self,
        n: int,
        cases: Cases | None = None,
        *,
        left_out: Mapping[str, int] | None = None,
        mask: Any = None,
        leave_out: Sequence[tuple[str, Array]] = (),
        sample_weight: Any = None,
        ids: Any = None,
        by: Any = None,
        cluster: Any = None,
    ) -> None:
        self._n, self._cases, self.left_out = n, cases, dict(left_out or {})
        self.clusters_are_cases = cluster is None and cases is not None
        if mask is not None:
            self._skip("masked", self._per_row(_checked_mask(mask) == 0, "mask"))
        for reason, rows in leave_out:
            self._skip(reason, self._per_row(rows, "y"))
        if sample_weight is not None:
            self._weigh(sample_weight)
        if callable(ids):
            self._find_ids, ids = ids, None
        if by is not None:
            self._group(by, ids)
        if isinstance(cluster, str) and cluster == "none":
            self.cluster = None
        elif cluster is not None:
            self.cluster = self._column(cluster, "cluster")[self.measured]
        if ids is not None:
            self._identify(self._column(ids, "ids"), may_cluster=cluster is None and cases is None)

    def _per_row(self, values: Array, argument: str) -> Array:
        return one_per_row(values if self._cases is None else self._cases.flatten(values, argument), self._n, argument)

    def _column(self, values: Any, argument: str) -> Array:
        return self._per_row(to_array(values, argument), argument)

    def _skip(self, reason: str, rows: Array) -> None:
        if self.skipped is not None:
            rows = rows & ~self.skipped
        if count := int(np.count_nonzero(rows)):
            self.left_out[reason] = self.left_out.get(reason, 0) + count
            self.skipped = rows if self.skipped is None else rows | self.skipped
            self.measured = ~self.skipped  # As a mask, which is an eighth of the size of `kept`.
            if self.skipped.all():
                raise NoRowsError.after(self.left_out)

    def _weigh(self, sample_weight: Any) -> None:
        weights = self._per_row(to_numbers(sample_weight, "sample_weight"), "sample_weight")
        weights = np.ascontiguousarray(weights, np.float64)
        placing(self._cases, _check_weights, weights, self.skipped)
        self._skip("weight 0", weights == 0)
        self.weights = weights[self.measured]

    def _group(self, by: Any, ids: Any) -> None:
        if isinstance(by, str) and by == "case":
            if self._cases is None:
                raise InputError("only images and sequences have cases", "Give each row's group.", argument="by")
            by = self._cases.numbers() if ids is None else ids
        if factor_values(by) is not None:
            from calibrant.data.grouping import factors_of

            grouping, columns = factors_of(by)
            by = grouping.groups(columns if self._cases is None else [self._column(c, "by") for c in columns])
        if isinstance(by, tuple) and hasattr(by, "grouping"):
            by, _, self.grouping = by
        is_flat = self.grouping is not None and len(by) == self._n
        self.by = (by if is_flat else self._column(by, "by"))[self.measured]

    def _identify(self, ids: Array, may_cluster: bool) -> None:
        self.ids = ids[self.measured]
        if self._cases is not None:
            return
        names = id_clusters(ids)
        tally = tally_of(names)
        if may_cluster and tally.are_clusters:
            self.cluster = names[self.measured]
        has_gaps = names.dtype == object and (names[self.measured] == UNNAMED).any()
        if has_gaps or (tally.repeats and not (tally.are_clusters and self.cluster is not None)):
            self.ids = None

    @cached_property
    def ids(self) -> Array | None:
        """What pairs rows with another model's. None unless every row has an id, which is its own or its cluster's."""
        ids = None if self._find_ids is None or self._cases is not None else self._find_ids()
        return None if ids is None else ids[self.measured]

    @cached_property
    def cluster(self) -> Array | None:
        return None if self._cases is None else self._per_row(self._cases.numbers(), "cluster")[self.measured]

    @cached_property
    def kept(self) -> slice | Array:
        """The numbers of the measured rows."""
        return slice(None) if self.skipped is None else np.flatnonzero(~self.skipped)

    @property
    def by_option(self) -> str:
        """The option that gave the groups."""
        return "sites" if self.has_sites else "by"

    @property
    def has_unequal_weights(self) -> bool:
        return self.weights is not None and bool(self.weights.min() < self.weights.max())

    def __len__(self) -> int:
        return self._n - (0 if self.skipped is None else int(np.count_nonzero(self.skipped)))

    def take(self, rows: Array | None = None) -> "Design":
        """The design of the measured rows on their own; with `rows`, of those alone and with no groups."""
        chosen = slice(None) if rows is None else rows
        part = Design(len(self) if rows is None else len(np.empty(len(self), bool)[rows]))
        for name in ("weights", "ids", "cluster"):
            setattr(part, name, None if (column := getattr(self, name)) is None else column[chosen])
        if rows is None:
            part.grouping, part.has_sites = self.grouping, self.has_sites
            for name in ("by", "by_is_asked", "left_out", "unasked", "unasked_correct", "is_in_sample", "outcome"):
                setattr(part, name, getattr(self, name))
        return part


def _checked_mask(given: Any) -> Array:
    mask = to_array(given, "mask")
    if mask.dtype != bool and not (mask.dtype.kind in "iuf" and ((mask == 0) | (mask == 1)).all()):
        raise InputError("it holds more than true and false", "Give 1 where to measure, else 0.", argument="mask")
    return mask


def _check_weights(weights: Array, skipped: Array | None) -> None:
    least, most = _WEIGHT_RANGE
    if weights.min() >= least and weights.max() <= most:
        return
    bad = ~((weights == 0) | ((weights >= least) & (weights <= most)))
    rows = np.flatnonzero(bad if skipped is None else bad & ~skipped)
    if rows.size:
        remedy = f"A weight is 0, or from {least:g} to {most:g}."
        problem = f"the weight is {weights[rows[0]]:g}"
        raise InputError(problem, remedy, argument="sample_weight", row=int(rows[0]), count=rows.size)


def cluster_numbers(cluster: Array | None) -> tuple[Array | None, int | None]:
    """Each row's cluster from 0, and their number. Clusters of one row each are independent rows."""
    if cluster is None:
        return None, None
    # A group may have a few of very many clusters, and sorting them is then faster than counting.
    is_sparse = cluster.dtype.kind == "i" and int(cluster.max()) - int(cluster.min()) > 8 * len(cluster)
    names, numbers = np.unique(cluster, return_inverse=True) if is_sparse else numbered(cluster, "cluster")
    return None if len(names) == len(numbers) else numbers, len(names)


def placing(cases: Cases | None, work: Callable[..., _R], *arguments: Any) -> _R:
    """Call `work`, so that an error names the case and position and not the flattened row."""
    try:
        return work(*arguments)
    except InputError as error:
        if cases is not None and error.row is not None:
            error.row, *position = (int(index) for index in np.unravel_index(error.row, cases.shape))
            error.problem = f"at position {', '.join(map(str, position))}, {error.problem}"
        raise
