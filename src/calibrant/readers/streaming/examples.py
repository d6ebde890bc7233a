"""Rows that show a piece of a file how the whole is to be read.

What a cell means can depend on the others in its column: which label is the positive class, whether "1.10" is
a number, how many choices there are. So each piece is read beside an example of each kind of cell that it lacks.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from calibrant.kernels.jit import Array
from calibrant.readers.cells import MISSING, as_plain
from calibrant.readers.columns import Plan
from calibrant.readers.options import ReadOptions
from calibrant.readers.sources import Batch, Column
from calibrant.readers.stacking import concatenated
from calibrant.report.group_names import MOST_GROUPS

Rows = tuple[Batch, ...]  # From the file of scores and, row for row, from any file of labels.
Kinds = list[pl.DataFrame | None]

_MOST_LABELS = 1000  # How labels are read turns on whether there are few.
_ANY_WORD = "\0word"  # One word among groups, or among the labels of named classes, settles how all are read.
_TEXT = pl.col("kind").str.strip_chars()
_IS_WORD = _TEXT.cast(pl.Float64, strict=False).is_null() & ~_TEXT.str.to_lowercase().is_in(MISSING)


def taken(rows: Rows, which: slice | Array) -> Rows:
    def of(batch: Batch) -> Batch:
        numbers = range(batch.n_rows)[which] if isinstance(which, slice) else which
        columns = {name: column[which] for name, column in batch.items()}
        return Batch(batch.path, columns, lambda row: batch.place(int(numbers[row])))

    return tuple(map(of, rows))


def kept(rows: Rows, which: Array, with_places: bool = True) -> Rows:
    """A few rows that hold on to nothing else, and can be pickled."""

    def of(batch: Batch) -> Batch:
        places = list(map(batch.place, range(len(which)))) if with_places else [str(batch.path)] * len(which)
        return Batch(batch.path, {name: _own(column) for name, column in batch.items()}, places.__getitem__)

    return tuple(map(of, taken(rows, which)))


def _own(column: Column) -> Column:
    """Gathered text still points into all of its column's bytes."""
    return (
        column
        if isinstance(column, np.ndarray)
        else pl.read_ipc(column.to_frame().write_ipc(None).getvalue()).to_series()
    )


def in_turn(parts: Sequence[Rows]) -> Rows:
    return tuple(map(concatenated, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Traits:
    """The columns whose cells bear on how others are read, as (which file, name, role)."""

    columns: tuple[tuple[int, str, str], ...]
    do_numbers_matter: bool
    are_classes_named: bool

    @classmethod
    def of(cls, plan: Plan, options: ReadOptions) -> "Traits":
        roles = {role: plan.roles[role] for role in plan.roles.keys() & {"label", "correct", "predicted", "by"}}
        columns = [(int(chosen.is_apart), name, str(role)) for role, chosen in roles.items() for name in chosen.names]
        names_a_class = options.pos_label is not None or len(plan.scores.classes or ()) == 1
        scores = plan.scores
        if len(scores.names) == 1:  # Several are one matrix of numbers by now.
            columns.append((0, scores.names[0], "scores"))
        are_named = len(scores.names) > 1 and (scores.classes is not None or not scores.names[0].isdecimal())
        return cls(tuple(sorted(columns)), names_a_class and not are_named, are_named)

    def kinds(self, rows: Rows) -> Kinds:
        """For each column, its kinds of cell and the first row of each."""
        return [self._kinds(rows[which].columns[name], role) for which, name, role in self.columns]

    def _kinds(self, column: Column, role: str) -> pl.DataFrame | None:
        column, is_label = as_plain(column), role not in ("scores", "by")
        is_flat = column.ndim == 1 if isinstance(column, np.ndarray) else not column.dtype.is_nested()
        is_text = isinstance(column, pl.Series) and column.dtype == pl.String
        if role == "scores":
            if not isinstance(column, pl.Series) or not (is_text or column.dtype == pl.List):
                return None
            cells = column.str.contains("%", literal=True) if is_text else column.list.len()
            is_telling = pl.col("kind") != "false"
        elif is_text or (is_label and self.do_numbers_matter and is_flat):
            cells = pl.Series(column)
            is_telling = _IS_WORD if is_label and not self.do_numbers_matter else pl.lit(True)
        else:
            return None
        firsts = cells.arg_unique()
        kinds = pl.DataFrame({"row": firsts, "kind": cells.gather(firsts).cast(pl.String)}).drop_nulls()
        if role == "by" or (is_label and self.are_classes_named):
            words = kinds.filter(_IS_WORD, ~pl.col("kind").str.contains(r"\d,\d"))
            if len(words):
                return words.head(1).with_columns(kind=pl.lit(_ANY_WORD))
        return kinds.filter(is_telling)

    def unlike(self, mine: Kinds, theirs: Kinds, limited: bool) -> Array:
        """My first row of each kind that they lack; if `limited`, only as many as they have room for."""
        rows = [np.empty(0, np.int64)]
        for (_, _, role), own, known in zip(self.columns, mine, theirs, strict=True):
            if own is not None and not (limited and known is not None and (known["kind"] == _ANY_WORD).any()):
                room = (MOST_GROUPS if role == "by" else _MOST_LABELS) - (0 if known is None else len(known))
                fresh = own if known is None else own.filter(~pl.col("kind").is_in(known["kind"].implode()))
                rows.append(fresh["row"].to_numpy()[: max(room, 0) if limited else None])
        return np.unique(np.concatenate(rows))

    def merged(self, first: Rows | None, second: Rows | None) -> Rows | None:
        if first is None or second is None:
            return first or second
        fresh = self.unlike(self.kinds(second), self.kinds(first), limited=True)
        both = in_turn([first, taken(second, fresh)])
        return kept(both, np.arange(both[0].n_rows)) if fresh.size else first
