"""A table's predictions a piece at a time, each read by the schema of the whole."""

import operator
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np
import polars as pl

from calibrant._base.errors import InputError, NoRowsError, option
from calibrant._base.progress import Progress
from calibrant._base.types import Array, cached_property
from calibrant.data.multilabel import MultiLabel, single_label
from calibrant.data.predictions import Predictions
from calibrant.data.schema import Contents
from calibrant.io.formats import Log, open_table
from calibrant.io.tables.assembly import Assembly, Table
from calibrant.io.tables.contents import contents_of, id_contents
from calibrant.io.tables.pieces import MOST_THREADS, Piece, Pieces, Spool, can_be_sliced, in_order, note_loading
from calibrant.io.tables.scores import with_parsed_scores
from calibrant.io.tables.source import Batch, Column, Span, concatenated

if TYPE_CHECKING:
    from calibrant.data.grouping import Grouping, Survey

_R = TypeVar("_R")
_ROWS_IN_CACHE = 1 << 18
_MOST_LABELS = 200  # Each has totals of over a megabyte, in every piece that is in hand.

Rows = tuple[Batch, ...]  # From the file of scores and, row for row, from any file of labels.
Batches = Iterator[Predictions | dict[str, int]]  # One with no rows comes as its counts of rows left out.
Summing = Callable[[Callable[[Piece], Any], Iterable[Piece]], Any]  # Adds up some work on each piece, by `+=`.


@dataclass
class Found(Generic[_R]):
    """What some pieces added up to, and each table's contents. There is no total if one needed another schema."""

    total: _R | None
    contents: list[Contents]

    def __iadd__(self, other: "Found[_R]") -> "Found[_R]":
        if self.total is None or other.total is None:
            self.total = None
        else:
            self.total += other.total  # type: ignore[operator]
        self.contents = list(map(operator.add, self.contents, other.contents))
        return self


class Stream:
    """A table's predictions, a piece at a time. `obstacle` says when a table cannot be read so.

    What a cell means can depend on the others in its column. The schema starts from the first rows, and the first pass
    adds every piece's contents to it. If that changes it, the pass is made again.
    """

    def __init__(self, table: Table) -> None:
        self.name, self.options, self.schema = table.name, table.options, table.schema
        self.pieces = Pieces(table.source, table.options, *self.schema.columns(apart=False))
        self._table: Table | None = table  # Its opened files stay behind when the stream is pickled.
        self._is_settled = False
        self._label_pieces: Pieces | None = None
        self._spool: Spool | None = None
        self._has_label_file, self._has_mask_file = table.label_source is not None, table.has_mask_file
        if (labels := table.label_source) is not None and labels.slicing is not None and labels.slicing.cut is None:
            self._label_pieces = Pieces(labels, self.options, *self.schema.columns(apart=True))

    def obstacle(self, takes_labels: bool = False) -> str | None:
        """What needs all the rows at once, if anything does."""
        if self.options.outcome_option:
            return option(self.options.outcome_option)
        if self.schema.join or self.schema.shared or self._has_mask_file:
            return "matching a second file of ids or masks"
        if self._has_label_file and self.pieces.is_text:
            return f"{option('label_file')} beside a text file"
        if self.options.by is not None and "by" not in self.schema.roles:
            return option("by", "case")
        if not isinstance(self.first, MultiLabel):
            return None
        if not takes_labels:
            return "multi-label input"
        self.options = replace(self.options, multilabel=True)  # A piece may have one label in each row by chance.
        return f"input with over {_MOST_LABELS} labels" if len(self.first.names) > _MOST_LABELS else None

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name not in ("_all_labels", "first")}
        return kept | {"_table": None}

    @cached_property
    def _all_labels(self) -> Batch:
        opened = None if self._table is None else self._table.label_source
        source = opened or open_table(str(self.options.label_file), self.options)
        return source.load(*self.schema.columns(apart=True))

    @contextmanager
    def spooled(self, folder: Path) -> Iterator[None]:
        """For several passes: text is parsed once and kept in this folder, if it has room to spare."""
        room = shutil.disk_usage(folder).free if os.access(folder, os.W_OK) else 0
        if not self.pieces.is_text or room < self.pieces.n_rows * self.pieces.row_bytes:
            yield
            return
        try:
            with Spool(folder) as self._spool:
                yield
        finally:
            self._spool = None

    def _load_scores(self, piece: Piece) -> Batch:
        batch, others = self.pieces.load(piece), [name for role in self.schema.roles.values() for name in role.names]
        try:
            return with_parsed_scores(self.schema.scores, batch, self.options, keep=others)
        except InputError as error:
            raise batch.restated(error, [str(error.argument)]) from None

    def load(self, piece: Piece) -> Rows:
        batch = self._load_scores(piece) if self._spool is None else self._spool.get(piece, self._load_scores)
        if not self._has_label_file:
            return (batch,)
        count = self._all_labels.n_rows if self._label_pieces is None else self._label_pieces.n_rows
        if count != self.pieces.n_rows:
            problem = f"there are {count:,} values for {self.pieces.n_rows:,} rows of scores"
            raise InputError(problem, "Give one for each row.", place=str(self.options.label_file))
        if self._label_pieces is None:
            return batch, *taken((self._all_labels,), slice(piece.first, piece.first + piece.span.rows))
        return batch, self._label_pieces.load(Piece(0, Span(piece.first, piece.span.rows), piece.first))

    def _assembled(self, rows: Rows) -> Predictions | MultiLabel:
        assembly = Assembly(self.schema, self.options, *rows)
        assembly.is_piece = True
        return assembly.predictions(self.name)

    def read(self, rows: Rows) -> Predictions | dict[str, int]:
        try:
            read = self._assembled(rows)
            return cast(Predictions, read) if self.options.multilabel else single_label(read)
        except NoRowsError as error:
            return cast(dict[str, int], error.left_out)

    def _contents(self, rows: Rows, n_rows: int) -> Contents:
        return contents_of(self.schema, self.options, rows) + id_contents(self.schema, rows[0], n_rows)

    def contents_in(self, rows: Rows) -> Contents:
        return Contents() if self._is_settled else self._contents(rows, self.pieces.n_rows)

    def is_news(self, contents: Contents) -> bool:
        """Whether a piece with these contents may be read otherwise, so that its total would not add to the others'."""
        return self.schema.contents + contents != self.schema.contents

    def _visit(self, work: Callable[[Batches], _R] | None, piece: Piece) -> Found[Any]:
        contents = self.contents_in(whole := self.load(piece))
        batches = map(self.read, in_batches(whole))
        return Found(None if work is None or self.is_news(contents) else work(batches), [contents])

    def _settle(self, contents: Contents) -> bool:
        """Take in the contents of every piece, and say whether that changed how rows are read."""
        was_settled = self._is_settled
        before, self.schema, self._is_settled = self.schema, self.schema.having_seen(contents), True
        if self.schema.repeated_id is not None and self._table is not None and not was_settled:
            self._table.pooling_notes(self.schema.repeated_id)
        return self.schema != before

    @cached_property
    def first(self) -> Any:
        """What the reader makes of the first few rows; None if it needs others to tell."""
        if (piece := next(iter(self.pieces), None)) is None:
            raise NoRowsError.after({}, place=self.name)
        whole = self.load(piece)
        self.schema = self.schema.having_seen(self._contents(whole, 0))
        with suppress(InputError):
            return self._assembled(taken(whole, slice(_ROWS_IN_CACHE)))
        return None

    def _survey(self, grouping: "Grouping", piece: Piece) -> "Survey":
        from calibrant.io.tables.groups import factor_columns

        chosen = self.schema.roles["by"]
        batch = self.load(piece)[chosen.is_apart]
        try:
            return grouping.survey(factor_columns(grouping, batch.columns, self.schema.contents))
        except InputError as error:
            raise batch.restated(error, chosen.names) from None

    def settle_groups(self, summing: Summing) -> None:
        """Bands of equal mass, and dates with the year last, take a pass of their own."""
        if (grouping := self.schema.grouping) is None or grouping.is_plain:
            return
        if (survey := partial(self._survey, grouping))(next(iter(self.pieces))).tallies:
            self.schema = replace(self.schema, grouping=grouping.settled(summing(survey, self.pieces)))

    def total(self, work: Callable[[Batches], _R], summing: Summing) -> _R:
        """The sum of `work` on each piece's batches."""
        return settled_total([self], self._visit, self.pieces, work, summing)

    def sample(self, seed: int, summing: Summing) -> Predictions:
        """A random sample of the rows, as large as memory allows. Call it after `total` has checked them."""
        share = self.pieces.share_that_fits

        def drawn(piece: Piece) -> list[Rows]:
            rows = self.load(piece)
            chosen = np.flatnonzero(np.random.default_rng([seed, piece.first]).random(rows[0].n_rows) < share)
            return [tuple(map(_detached, taken(rows, chosen)))]

        rows = tuple(map(concatenated, zip(*summing(drawn, self.pieces), strict=True)))
        if isinstance(predictions := self.read(rows), dict):
            raise NoRowsError.after(predictions, place=f"a sample of {self.name}")
        return predictions


def settled_total(
    streams: Sequence[Stream],
    visit: Callable[[Any, Piece], Found[Any]],
    pieces: Iterable[Piece],
    work: Callable[[Any], _R],
    summing: Summing,
) -> _R:
    """The sum of `visit(work, piece)`. The pass is made again if it changes how any stream's rows are read."""

    def changes(found: Found[Any]) -> bool:
        return any(list(map(Stream._settle, streams, found.contents)))

    for stream in streams:
        _ = stream.first  # It starts the schema.
        stream.settle_groups(summing)
    try:
        if not changes(found := summing(partial(visit, work), pieces)) and found.total is not None:
            return found.total  # type: ignore[no-any-return]
    except InputError:  # The schema may be at fault, if anything was in doubt.
        if all(stream._is_settled or stream.schema.contents == Contents() for stream in streams):
            raise
        if not changes(summing(partial(visit, None), pieces)):
            raise
    return summing(partial(visit, work), pieces).total  # type: ignore[no-any-return]


def in_batches(rows: Rows) -> Iterator[Rows]:
    return (taken(rows, slice(start, start + _ROWS_IN_CACHE)) for start in range(0, rows[0].n_rows, _ROWS_IN_CACHE))


def taken(rows: Rows, which: slice | Array) -> Rows:
    def of(batch: Batch) -> Batch:
        numbers = range(batch.n_rows)[which] if isinstance(which, slice) else which
        columns = {name: column[which] for name, column in batch.items()}
        return Batch(batch.path, columns, lambda row: batch.place(int(numbers[row])))

    return tuple(map(of, rows))


def _detached(batch: Batch) -> Batch:
    """A copy that holds on to nothing else. Gathered text still points into all of its column's bytes."""

    def copied(column: Column) -> Column:
        return (
            column
            if isinstance(column, np.ndarray)
            else pl.read_ipc(column.to_frame().write_ipc(None).getvalue()).to_series()
        )

    place = str(batch.path)
    return Batch(batch.path, {name: copied(column) for name, column in batch.items()}, lambda _: place)


def streamed(
    table: Table | Log, obstacle: Callable[[Any], str | None], is_shared: bool = False, takes_labels: bool = False
) -> Stream | None:
    """A stream, if the rows are too many to hold or `is_shared` among the workers of a cluster.

    `obstacle` is given the first rows, and names whatever needs all of them at once. They are then loaded, with a note.
    `takes_labels` says that the work can be given each piece as a `MultiLabel`.
    """
    streams = streamed_together([table], lambda firsts: obstacle(firsts[0]), is_shared, takes_labels)
    return streams[0] if streams else None


def streamed_together(
    tables: Sequence[Table | Log],
    obstacle: Callable[[list[Any]], str | None],
    is_shared: bool = False,
    takes_labels: bool = False,
) -> list[Stream]:
    """As `streamed`, for tables that would be held at once: a stream for each, or for none."""
    streams = [Stream(table) for table in tables if isinstance(table, Table) and can_be_sliced(table.source)]
    if is_shared and len(streams) < len(tables):
        problem = "only plain Parquet, Arrow, NPY and UTF-8 CSV files can be shared among workers"
        raise InputError(problem, "Convert the files, or leave it out.", argument="scheduler")
    if not (is_shared or sum(stream.pieces.share_of_memory for stream in streams) > 1):
        return []
    reasons = ["the other file's format"] if len(streams) < len(tables) else (s.obstacle(takes_labels) for s in streams)
    if (reason := next(filter(None, reasons), None) or obstacle([stream.first for stream in streams])) is None:
        return streams
    give_way(reason, is_shared)
    return []


def give_way(reason: str, is_shared: bool) -> None:
    """Say that all the rows will be loaded; or refuse, if they were to be shared among workers."""
    if is_shared:
        raise InputError(f"{reason} needs all the rows at once", "Leave one of them out.", argument="scheduler")
    note_loading(reason)


def summing_here(stream: Stream) -> Summing:
    def summing(work: Callable[[Piece], Any], pieces: Iterable[Piece]) -> Any:
        with Progress("Reading").counting(stream.pieces.n_rows) as done:
            # Each piece in hand has totals of its own, which are large if there are many groups.
            n_threads = 2 if stream.options.by or stream.options.multilabel else MOST_THREADS
            return reduce(operator.iadd, in_order(work, pieces, done, n_threads))

    return summing
