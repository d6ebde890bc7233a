"""Match a second file's labels to the rows of a table or a log."""

import numpy as np
import polars as pl

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant._base.wording import plural, quoted
from calibrant.data.names import is_index
from calibrant.io.tables.cells import as_ids
from calibrant.io.tables.source import Batch, Column


class IdIndex:
    """The row of each id in a file of labels, for tables and logs alike. Ids are those of `as_ids`."""

    def __init__(self, ids: pl.Series) -> None:
        self.ids, rows = ids, ids.is_not_null().arg_true().to_numpy()
        hashes = ids.hash().to_numpy()[rows]  # Far faster to sort than the text, which then has the last word.
        order = np.argsort(hashes)
        self._rows, self._hashes = rows[order].astype(np.int64), hashes[order]
        self._is_used = np.zeros(len(ids), bool)

    def twins(self) -> tuple[Array, Array]:
        """The rows whose id is that of an earlier row, in order, and such an earlier row for each."""
        at = np.flatnonzero(self._hashes[1:] == self._hashes[:-1])
        earlier, later = np.sort([self._rows[at], self._rows[at + 1]], axis=0)
        order = np.argsort(later)
        return later[order], earlier[order]

    def find(self, ids: pl.Series) -> Array:
        """Each id's row, or -1 if it has none."""
        rows = np.full(len(ids), -1)
        if len(self._rows):
            hashes = ids.hash().to_numpy()
            order = np.argsort(hashes)  # A search for sorted values stays in cache.
            rows[order] = self._rows.take(np.searchsorted(self._hashes, hashes[order]), mode="clip")
            rows[~(self.ids.gather(rows) == ids).fill_null(False).to_numpy()] = -1
        self._is_used[rows[rows >= 0]] = True
        return rows

    @property
    def n_used(self) -> int:
        return int(np.count_nonzero(self._is_used))

    @property
    def n_unused(self) -> int:
        """How many of the ids `find` was never asked for."""
        return len(self._rows) - len(self.twins()[0]) - self.n_used


def joined_labels(
    batch: Batch, labels: Batch, names: tuple[str, str], drop_missing: bool, may_lack_all: bool = False
) -> tuple[Batch, list[str]]:
    """The labels in the order of the scores' ids, and notes. With `drop_missing`, a row may lack a label."""
    ours, theirs = as_ids(batch.columns[names[0]], names[0]), as_ids(labels.columns[names[1]], names[1])
    if ours.equals(theirs):
        return labels, []
    index = IdIndex(theirs)
    if repeats := index.twins()[0].tolist():
        problem, remedy = (
            f"the id {quoted(theirs[repeats[0]])} is there already",
            f"Give each id one label, or check {option('id')}.",
        )
        raise InputError(problem, remedy, place=labels.place(repeats[0]), row=repeats[0], count=len(repeats))
    rows = pl.Series(index.find(ours)).replace(-1, None)
    absent, unused = rows.is_null().arg_true(), index.n_unused
    if len(absent) and (not drop_missing or (len(absent) == len(rows) and not may_lack_all)):
        problem = f"the id {quoted(ours[absent[0]])} is not in the file of labels"
        example = f" Its first is {quoted(theirs[0])}." if len(theirs) else ""
        remedy = (
            f"Check {option('id')}, and how the ids are written."
            if len(absent) == len(rows)
            else f"Add it, or pass {option('drop_missing', True)}."
        )
        raise InputError(problem, remedy + example, place=batch.place(absent[0]), row=absent[0], count=len(absent))

    def gathered(column: Column) -> Column:
        if isinstance(column, pl.Series) or column.ndim == 1:
            return pl.Series(column).gather(rows)
        picked: Array = column[rows.fill_null(0).to_numpy()].astype(np.float32 if len(absent) else column.dtype)
        if len(absent):
            picked[absent.to_numpy()] = np.nan
        return picked

    notes = (
        [f"Labels were matched by {quoted(names[0])}; {plural(unused, 'label')} had no prediction."] if unused else []
    )
    columns = {name: gathered(column) for name, column in labels.columns.items()}
    return Batch(
        labels.path, columns, lambda row: batch.place(row) if rows[row] is None else labels.place(rows[row])
    ), notes


def check_in_step(batch: Batch, labels: Batch, names: tuple[str, str]) -> None:
    """Refuse to match row for row where a column of both files shows that their rows differ."""
    try:
        ours, theirs = as_ids(batch.columns[names[0]], names[0]), as_ids(labels.columns[names[1]], names[1])
    except InputError:  # Several values per row.
        return
    if ours.equals(theirs):
        return
    is_unique = theirs.is_unique().all()
    if not _are_out_of_step(ours, theirs, is_index(names[0]) or names[0] != names[1], is_unique):
        return
    problem = f"its column {quoted(names[1])} shows other rows, or another order, than those of {batch.path}"
    if is_unique and names[0] == names[1] and names[0]:
        remedy = f"To match rows by it, pass {option('id', names[0])}. If it means something else here, rename it."
    else:
        remedy = f"Pass {option('id')} with a column that identifies each row, under one name in both; or remove that."
    raise InputError(problem, remedy, place=str(labels.path))


def _are_out_of_step(ours: pl.Series, theirs: pl.Series, may_count_rows: bool, is_unique: bool) -> bool:
    if len(ours) != len(theirs):
        return is_unique and not may_count_rows and ours.is_in(theirs.implode()).any()
    if may_count_rows and any(
        (ids.cast(pl.Int64, strict=False).diff().slice(1) == 1).all(ignore_nulls=False) for ids in (ours, theirs)
    ):
        return ours.sort().equals(theirs.sort())  # One file's rows were numbered afresh.
    # A value that is merely spelt otherwise, such as 0.10 for 0.1, is nowhere in the other file.
    if ours.filter(ours.ne_missing(theirs)).is_in(theirs.implode()).any():
        return True
    are_keys = is_unique and not may_count_rows and ours.is_unique().all()
    are_names = are_keys and all(ids.cast(pl.Float64, strict=False).count() == 0 for ids in (ours, theirs))
    return are_names and not ours.arg_sort().equals(theirs.arg_sort())  # Such as b and a beside a.png and b.png.
