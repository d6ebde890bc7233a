"""Cut files into pieces of a size that fits in memory, and work on them in order."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.progress import note
from calibrant._kernels.jit import thread_count
from calibrant.io.formats import open_table
from calibrant.io.options import ReadOptions
from calibrant.io.tables.source import Batch, Slicing, Source, Span, in_partition, own_name

_R = TypeVar("_R")

MOST_IN_MEMORY = 600 << 20  # Bytes that the rows may be expected to take at once, beside the libraries' own.
PIECE_BYTES = 56 << 20  # Of the loaded columns, which are copied a few times on their way.
MOST_THREADS = 4
_WORKING_BYTES = 110  # What a report on rows in memory needs for each, beside its columns.
_MANY_COLUMNS = 200  # From here, setting up each column of a piece costs as much as reading it.
_MOST_PIECE_ROWS = 1 << 22


class Piece(NamedTuple):
    """A span of one file, and the number of its first row among those of all the files."""

    file: int
    span: Span
    first: int


class Pieces:
    """Some columns of files that can be read in spans. Pickled, it opens the files again where it arrives.

    `copies` says how many further copies of the columns the work on them makes.
    """

    def __init__(
        self, source: Source, options: ReadOptions, names: Sequence[str], numeric: Iterable[str], copies: int = 0
    ) -> None:
        self.options, self.names, self.numeric, self._copies = options, list(names), set(numeric), copies
        files = source.parts or (source,)
        self._paths = [file.path.absolute() for file in files]
        self._partitions = [file.partition for file in files]
        self._spelling = [{name: own_name(file, name, files[0]) for name in names} for file in files]
        self._opened = {k: file.slicing for k, file in enumerate(files)}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": {}}

    def slicing(self, file: int) -> Slicing:
        if (slicing := self._opened.get(file)) is None:
            slicing = in_partition(open_table([self._paths[file]], self.options), self._partitions[file]).slicing
        if slicing is None:
            raise InputError("it has changed while it was read", place=str(self._paths[file]))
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
        sizes = [(c.nbytes, 1) if isinstance(c, np.ndarray) else (c.estimated_size(), 3) for c in columns]
        return sum(size * (times + self._copies) for size, times in sizes) / first.span.rows + 5 * line

    @property
    def is_large(self) -> bool:
        return self.share_of_memory > 1

    @property
    def share_of_memory(self) -> float:
        """What holding all the rows would take, out of the most that they may."""
        # No format packs rows a thousandfold and keeps them wide, so a small file need not be tried.
        is_small = sum(path.stat().st_size for path in self._paths) * 1000 < MOST_IN_MEMORY
        return self.n_rows * (_WORKING_BYTES + (0 if is_small else self.row_bytes)) / MOST_IN_MEMORY

    @property
    def is_text(self) -> bool:
        return any(self.slicing(k).cut is not None for k in range(len(self._paths)))

    @property
    def share_that_fits(self) -> float:
        """Of the rows, for work that holds the scores several times over, in float64."""
        return MOST_IN_MEMORY / 8 / (self.row_bytes + _WORKING_BYTES / 2) / self.n_rows

    def _cut(self, rows: int) -> Iterator[Piece]:
        first = 0
        for file in range(len(self._paths)):
            for span in self.slicing(file).spans(rows):
                yield Piece(file, span, first)
                first += span.rows

    def __iter__(self) -> Iterator[Piece]:
        # Pieces are large because each one of a Parquet file decodes the whole footer.
        size = PIECE_BYTES * (2 if len(self.names) >= _MANY_COLUMNS else 1)
        return self._cut(min(max(int(size / max(self.row_bytes, 1)), 1), _MOST_PIECE_ROWS))

    def load(self, piece: Piece) -> Batch:
        spelt = self._spelling[piece.file]
        numeric = {spelt[name] for name in self.numeric}
        return self.slicing(piece.file).load(piece.span, list(spelt.values()), numeric).renamed(spelt)


def can_be_sliced(source: Source) -> bool:
    return all(file.slicing is not None for file in source.parts or (source,))


def surely_fits(source: Source, options: ReadOptions) -> bool:
    """Whether the files are so small that they are loaded whole, whichever columns are read."""
    size = sum(file.path.stat().st_size for file in source.parts or (source,)) if can_be_sliced(source) else None
    return size is not None and size * 1000 < MOST_IN_MEMORY and not Pieces(source, options, (), ()).is_large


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
        raise error.in_one_part() from None
    finally:
        pool.shutdown(cancel_futures=True)


class Spool:
    """The folder is private to this process, which so unpickles only what it wrote."""

    def __init__(self, folder: Path) -> None:
        self._folder = TemporaryDirectory(".part", ".", folder)
        self._emptied: dict[Piece, Batch] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def get(self, piece: Piece, load: Callable[[Piece], Batch]) -> Batch:
        path = Path(self._folder.name, f"{piece.file}-{piece.first}")
        if piece in self._emptied:
            with path.open("rb") as file:
                return replace(self._emptied[piece], columns=pickle.load(file))
        batch = load(piece)
        with path.open("wb") as file:
            pickle.dump(batch.columns, file, pickle.HIGHEST_PROTOCOL)
        self._emptied[piece] = replace(batch, columns={})
        return batch


def note_loading(reason: str) -> None:
    note(f"Loading all the rows, because {reason} needs them at once. That may take over 1 GB.")
