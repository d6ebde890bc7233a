"""Files that are too large to hold, as pieces that go through the same reader one at a time."""

import dataclasses
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from calibrant.kernels.pool import thread_count
from calibrant.predictions import InputError, Predictions
from calibrant.predictions.errors import NoRowsError
from calibrant.predictions.multilabel import single_label
from calibrant.readers.batches import Assembly
from calibrant.readers.columns import Plan
from calibrant.readers.examples import Kinds, Rows, Traits, concatenated, kept, length, taken
from calibrant.readers.files import Table
from calibrant.readers.formats import open_files
from calibrant.readers.options import ReadOptions
from calibrant.readers.slicing import Slicing, Span
from calibrant.readers.sources import Batch, Source, expand, own_name
from calibrant.report.accumulator import in_one_part

_R = TypeVar("_R")

MOST_IN_MEMORY = 600 << 20  # Bytes that the rows may be expected to take at once, beside the libraries' own.
PIECE_BYTES = 56 << 20  # Of the loaded columns, which are copied a few times on their way.
MOST_THREADS = 4
_WORKING_BYTES = 110  # What a report on rows in memory needs for each, beside its columns.
_MANY_COLUMNS = 200  # From here, setting up each column of a piece of text costs as much as parsing it.
_MOST_PIECE_ROWS = 1 << 22
_ROWS_IN_CACHE = 1 << 18
_EXAMPLE = "example"


class Piece(NamedTuple):
    """A span of one file, and the number of its first row among those of all the files."""

    file: int
    span: Span
    first: int


Summing = Callable[[Callable[[Piece], Any], Iterable[Piece]], Any]


class Pieces:
    """Some columns of files that can be read in spans. Pickled, it opens the files again where it arrives.

    `copies` says how many times its size the work on them takes.
    """

    def __init__(
        self, source: Source, options: ReadOptions, names: Sequence[str], numeric: Iterable[str], copies: int = 1
    ) -> None:
        self.options, self.names, self.numeric, self._copies = options, list(names), set(numeric), copies
        files = source.parts or (source,)
        self._paths = [file.path.absolute() for file in files]
        self._spelling = [{name: own_name(file, name, files[0]) for name in names} for file in files]
        self._opened = {k: file.slicing for k, file in enumerate(files)}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": {}}

    def slicing(self, file: int) -> Slicing:
        if (slicing := self._opened.get(file) or open_files([self._paths[file]], self.options).slicing) is None:
            raise InputError("it has changed while it was read", argument=str(self._paths[file]))
        return slicing

    @cached_property
    def n_rows(self) -> int:
        """Roughly, for text."""
        return sum(self.slicing(k).count() for k in range(len(self._paths)))

    @cached_property
    def row_bytes(self) -> float:
        """What a row takes once loaded, going by the first few."""
        first = next(self._cut(16), None)
        if first is None:
            return 0
        columns, line = self.load(first).columns.values(), self.slicing(first.file).line_bytes
        # An array is used where it lies. A table is decoded and then copied, and text is parsed in full.
        sizes = (c.nbytes if isinstance(c, np.ndarray) else 3 * c.estimated_size() for c in columns)
        return self._copies * sum(sizes) / first.span.rows + 5 * line

    @property
    def is_large(self) -> bool:
        # No format packs rows a thousandfold and keeps them wide, so a small file need not be tried.
        is_small = sum(path.stat().st_size for path in self._paths) * 1000 < MOST_IN_MEMORY
        return self.n_rows * (_WORKING_BYTES + (0 if is_small else self.row_bytes)) > MOST_IN_MEMORY

    def _cut(self, rows: int) -> Iterator[Piece]:
        first = 0
        for file in range(len(self._paths)):
            for span in self.slicing(file).spans(rows):
                yield Piece(file, span, first)
                first += span.rows

    def __iter__(self) -> Iterator[Piece]:
        # Pieces are large because each one of a Parquet file decodes the whole footer.
        is_wide_text = len(self.names) >= _MANY_COLUMNS and self.slicing(0).line_bytes > 0
        size = PIECE_BYTES * (2 if is_wide_text and self._copies == 1 else 1)
        return self._cut(min(max(int(size / max(self.row_bytes, 1)), 1), _MOST_PIECE_ROWS))

    def load(self, piece: Piece) -> Batch:
        spelt = self._spelling[piece.file]
        batch = self.slicing(piece.file).load(piece.span, list(spelt.values()), {spelt[n] for n in self.numeric})
        return Batch(batch.path, {name: batch.columns[spelt[name]] for name in self.names}, batch.place)


def can_be_sliced(source: Source) -> bool:
    return all(file.slicing is not None for file in source.parts or (source,))


def in_order(
    work: Callable[[Piece], _R], pieces: Iterable[Piece], done: Callable[[int], object], most: int = MOST_THREADS
) -> Generator[_R, None, None]:
    """Each piece's result, worked out a few pieces ahead. `done` is told how many rows each one had."""
    threads = min(thread_count(), most)
    pool, ahead = ThreadPoolExecutor(threads), deque[tuple[Piece, Future[_R]]]()

    def oldest() -> _R:
        piece, future = ahead.popleft()
        result = future.result()
        done(piece.span.rows)
        return result

    try:
        for piece in pieces:
            ahead.append((piece, pool.submit(work, piece)))
            if len(ahead) > threads:
                yield oldest()
        while ahead:
            yield oldest()
    except InputError as error:
        raise in_one_part(error) from None
    finally:
        pool.shutdown(cancel_futures=True)


class _BesideExamples(Assembly):
    def __init__(self, plan: Plan, options: ReadOptions, rows: Rows, examples: Rows | None) -> None:
        super().__init__(plan, options, *(rows if examples is None else concatenated([rows, examples])))
        if examples is not None:
            self._leave_out.append((_EXAMPLE, np.arange(length(rows) + length(examples)) >= length(rows)))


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
        self._traits = Traits.of(self.plan, self.options)
        self._examples: Rows | None = None
        self._known: Kinds = [None] * len(self._traits.columns)
        self._label_pieces: Pieces | None = None
        self._has_label_file = table.label_source is not None
        if (labels := table.label_source) is not None and labels.slicing is not None and labels.slicing.cut is None:
            self._label_pieces = Pieces(labels, self.options, *self.plan.columns(apart=True))

    @staticmethod
    def obstacle(table: Table) -> str | None:
        if table.plan.join is not None or table.has_mask_file:
            return "matching a second file of ids or masks"
        is_text = any(file.slicing and file.slicing.cut for file in table.source.parts or (table.source,))
        if table.label_source is not None and is_text:
            return "--label-file beside a text file"
        if table.options.by is not None and "by" not in table.plan.roles:
            return "--by case"
        return None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_all_labels"}

    @cached_property
    def _all_labels(self) -> Batch:
        return open_files(expand(Path(str(self.options.label_file))), self.options).load(*self.plan.columns(apart=True))

    def _load(self, piece: Piece) -> Rows:
        batch = self.pieces.load(piece)
        if not self._has_label_file:
            return (batch,)
        count = length((self._all_labels,)) if self._label_pieces is None else self._label_pieces.n_rows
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

    def _learn(self, found: Rows | None) -> bool:
        """Whether there was anything new."""
        before, self._examples = self._examples, self._traits.merged(self._examples, found)
        if self._examples is not None:
            self._known = self._traits.kinds(self._examples)
        return self._examples is not before

    def _visit(self, work: Callable[[Iterator[Predictions | dict[str, int]]], _R] | None, piece: Piece) -> _Found[Any]:
        found, whole = _Found[Any](0, None, self._traits), self._load(piece)

        def parts() -> Iterator[tuple[Rows, Kinds]]:
            for start in range(0, length(whole), _ROWS_IN_CACHE):
                rows = taken(whole, slice(start, start + _ROWS_IN_CACHE))
                kinds = self._traits.kinds(rows)
                if (fresh := self._traits.unlike(kinds, self._known, limited=True)).size:
                    found.examples = self._traits.merged(found.examples, kept(rows, fresh))
                yield rows, kinds

        found.total = sum(1 for _ in parts()) if work is None else work(self._read(*part) for part in parts())
        return found

    @cached_property
    def first(self) -> Any:
        """What the reader makes of the first few rows; None if it needs others to tell."""
        piece = next(iter(self.pieces), None)
        if piece is None:
            raise NoRowsError.after({}, self.name)
        self._learn(self._visit(None, piece).examples)
        with suppress(InputError):
            rows = taken(self._load(piece), slice(_ROWS_IN_CACHE))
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
        # Judging a calibrator holds the scores several times over, in float64.
        share = MOST_IN_MEMORY / 8 / (self.pieces.row_bytes + _WORKING_BYTES / 2) / self.pieces.n_rows

        def drawn(piece: Piece) -> list[Rows]:
            rows = self._load(piece)
            chosen = np.flatnonzero(np.random.default_rng([seed, piece.first]).random(length(rows)) < share)
            return [kept(rows, chosen, with_places=False)]

        rows = concatenated(summing(drawn, self.pieces))
        if isinstance(predictions := self._read(rows, self._traits.kinds(rows)), dict):
            raise NoRowsError.after(predictions, f"a sample of {self.name}")
        return predictions
