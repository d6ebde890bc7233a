"""A table's predictions a piece at a time, each read as it would be beside all the others."""

import dataclasses
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from calibrant.predictions import InputError, Predictions
from calibrant.predictions.errors import NoRowsError
from calibrant.predictions.multilabel import MultiLabel, single_label
from calibrant.readers.assembly import Assembly
from calibrant.readers.columns import Plan
from calibrant.readers.files import Table
from calibrant.readers.formats import open_files
from calibrant.readers.ids import cluster_candidates, with_id_clusters
from calibrant.readers.options import ReadOptions
from calibrant.readers.paths import expand
from calibrant.readers.scores import with_matrix
from calibrant.readers.slicing import Span
from calibrant.readers.sources import Batch
from calibrant.readers.streaming.examples import Kinds, Rows, Traits, in_turn, kept, taken
from calibrant.readers.streaming.pieces import Piece, Pieces
from calibrant.readers.streaming.spool import Spool

_R = TypeVar("_R")

_ROWS_IN_CACHE = 1 << 18
_EXAMPLE = "example"

Summing = Callable[[Callable[[Piece], Any], Iterable[Piece]], Any]


class _BesideExamples(Assembly):
    def __init__(self, plan: Plan, options: ReadOptions, rows: Rows, examples: Rows | None) -> None:
        super().__init__(plan, options, *(rows if examples is None else in_turn([rows, examples])))
        if examples is not None:
            self._leave_out.append((_EXAMPLE, np.arange(self.batch.n_rows) >= rows[0].n_rows))


@dataclasses.dataclass
class _Found(Generic[_R]):
    """What some pieces added up to, and their examples of kinds of cell that were not known."""

    total: _R
    examples: Rows | None
    traits: Traits

    def __iadd__(self, other: "_Found[_R]") -> "_Found[_R]":
        self.total += other.total  # type: ignore[operator]
        self.examples = self.traits.merged(self.examples, other.examples)
        return self


class Stream:
    """A table's predictions, a piece at a time. `obstacle` says when a table cannot be read so."""

    def __init__(self, table: Table, *, with_ids: bool = False) -> None:
        self.name, self.options = table.name, table.options
        self.plan = table.plan if with_ids else dataclasses.replace(table.plan, usual_ids=[])
        self.pieces = Pieces(table.source, table.options, *self.plan.columns(apart=False))
        self._table: Table | None = table  # Its opened files stay behind when the stream is pickled.
        self._traits = Traits.of(self.plan, self.options)
        self._examples: Rows | None = None
        self._known: Kinds = [None] * len(self._traits.columns)
        self._label_pieces: Pieces | None = None
        self._spool: Spool | None = None
        self._has_label_file, self._has_mask_file = table.label_source is not None, table.has_mask_file
        if (labels := table.label_source) is not None and labels.slicing is not None and labels.slicing.cut is None:
            self._label_pieces = Pieces(labels, self.options, *self.plan.columns(apart=True))

    def obstacle(self) -> str | None:
        """What needs all the rows at once, if anything does."""
        if self.plan.join or self.plan.shared or self._has_mask_file:
            return "matching a second file of ids or masks"
        if self._has_label_file and self.pieces.is_text:
            return "--label-file beside a text file"
        if self.options.by is not None and "by" not in self.plan.roles:
            return "--by case"
        return "multi-label input" if isinstance(self.first, MultiLabel) else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_all_labels"} | {"_table": None}

    @cached_property
    def _all_labels(self) -> Batch:
        opened = None if self._table is None else self._table.label_source
        source = opened or open_files(expand(Path(str(self.options.label_file))), self.options)
        return source.load(*self.plan.columns(apart=True))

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
        batch, others = self.pieces.load(piece), [name for role in self.plan.roles.values() for name in role.names]
        try:
            return with_matrix(self.plan.scores, batch, self.options, keep=others)
        except InputError as error:
            raise batch.restated(error, [str(error.argument)]) from None

    def _load(self, piece: Piece) -> Rows:
        batch = self._load_scores(piece) if self._spool is None else self._spool.get(piece, self._load_scores)
        if not self._has_label_file:
            return (batch,)
        count = self._all_labels.n_rows if self._label_pieces is None else self._label_pieces.n_rows
        if count != self.pieces.n_rows:
            problem = f"there are {count:,} values for {self.pieces.n_rows:,} rows of scores"
            raise InputError(problem, "Give one for each row.", argument=str(self.options.label_file))
        if self._label_pieces is None:
            return batch, *taken((self._all_labels,), slice(piece.first, piece.first + piece.span.rows))
        return batch, self._label_pieces.load(Piece(0, Span(piece.first, piece.span.rows), piece.first))

    def _read(self, rows: Rows, kinds: Kinds) -> Predictions | dict[str, int]:
        """The predictions; or, where there are none, the counts of the rows left out."""
        examples = None
        if self._examples is not None and (lacking := self._traits.unlike(self._known, kinds, limited=False)).size:
            examples = taken(self._examples, lacking)
        try:
            predictions = single_label(_BesideExamples(self.plan, self.options, rows, examples).predictions(self.name))
        except NoRowsError as error:
            return {reason: count for reason, count in error.left_out.items() if reason != _EXAMPLE}
        predictions.left_out.pop(_EXAMPLE, None)
        return predictions

    def _unknown(self, rows: Rows, kinds: Kinds) -> Rows | None:
        """An example of each kind of cell that is new."""
        fresh = self._traits.unlike(kinds, self._known, limited=True)
        return kept(rows, fresh) if fresh.size else None

    def _learn(self, found: Rows | None) -> bool:
        """Whether there was anything new."""
        before, self._examples = self._examples, self._traits.merged(self._examples, found)
        if self._examples is not None:
            self._known = self._traits.kinds(self._examples)
        return self._examples is not before

    def _visit(self, work: Callable[[Iterator[Predictions | dict[str, int]]], _R] | None, piece: Piece) -> _Found[Any]:
        found, whole = _Found[Any](0, None, self._traits), self._load(piece)

        def parts() -> Iterator[tuple[Rows, Kinds]]:
            for start in range(0, whole[0].n_rows, _ROWS_IN_CACHE):
                rows = taken(whole, slice(start, start + _ROWS_IN_CACHE))
                kinds = self._traits.kinds(rows)
                found.examples = self._traits.merged(found.examples, self._unknown(rows, kinds))
                yield rows, kinds

        found.total = sum(1 for _ in parts()) if work is None else work(self._read(*part) for part in parts())
        return found

    def _find_id_clusters(self) -> None:
        """By the first piece of the ids alone, since every piece must be read in one way."""
        if (table := self._table) is None or not (names := cluster_candidates(table.plan)):
            return
        ids = Pieces(table.source, self.options, names, ())
        if (piece := next(iter(ids), None)) and (name := with_id_clusters(table.plan, ids.load(piece)).repeated_id):
            self.plan = dataclasses.replace(self.plan, repeated_id=name)
            self.pieces = Pieces(table.source, self.options, *self.plan.columns(apart=False))

    @cached_property
    def first(self) -> Any:
        """What the reader makes of the first few rows; None if it needs others to tell."""
        self._find_id_clusters()
        piece = next(iter(self.pieces), None)
        if piece is None:
            raise NoRowsError.after({}, self.name)
        rows = taken(self._load(piece), slice(_ROWS_IN_CACHE))
        self._learn(self._unknown(rows, self._traits.kinds(rows)))
        with suppress(InputError):
            return Assembly(self.plan, self.options, *rows).predictions(self.name)
        return None

    def total(self, work: Callable[[Iterator[Predictions | dict[str, int]]], _R], summing: Summing) -> _R:
        """The sum by `+=` of `work` on each piece's batches. If a new kind of cell turns up, it starts again."""
        self.first  # noqa: B018 - finds the first examples
        try:
            found = summing(partial(self._visit, work), self.pieces)
            if not self._learn(found.examples):
                return found.total  # type: ignore[no-any-return]
        except InputError:
            if self._examples is None or not self._learn(summing(partial(self._visit, None), self.pieces).examples):
                raise
        return summing(partial(self._visit, work), self.pieces).total  # type: ignore[no-any-return]

    def sample(self, seed: int, summing: Summing) -> Predictions:
        """A random sample of the rows, as large as memory allows. Call it after `total` has checked them."""
        share = self.pieces.share_that_fits

        def drawn(piece: Piece) -> list[Rows]:
            rows = self._load(piece)
            chosen = np.flatnonzero(np.random.default_rng([seed, piece.first]).random(rows[0].n_rows) < share)
            return [kept(rows, chosen, with_places=False)]

        rows = in_turn(summing(drawn, self.pieces))
        if isinstance(predictions := self._read(rows, self._traits.kinds(rows)), dict):
            raise NoRowsError.after(predictions, f"a sample of {self.name}")
        return predictions
