"""A copy of a file of any size in which some columns are replaced, and nothing else changes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import polars as pl

from calibrant._base.errors import InputError, NoRowsError
from calibrant._base.progress import Progress
from calibrant._base.types import Array
from calibrant.data.schema import Contents, ScoreColumns
from calibrant.io.jobs.originals import PandasNotes, file_of, original_records
from calibrant.io.options import ReadOptions
from calibrant.io.tables.pieces import Piece, Pieces, can_be_sliced, in_order, note_loading
from calibrant.io.tables.scores import contents_of_scores, with_parsed_scores
from calibrant.io.tables.source import Batch, Column, Source, own_name
from calibrant.io.write import WRITTEN_AT_ONCE, Content, Records, table_ending, write_table


class Tally(Protocol):
    """What became of a batch: at least, how many rows had scores and how many lacked them."""

    @property
    def n(self) -> int: ...

    @property
    def n_missing(self) -> int: ...


_T = TypeVar("_T", bound=Tally)

# The columns that take each named column's place, which may include that column; or a bare array, for .npy.
Replacements = Mapping[str, Sequence[pl.Series]] | Array


class Copied(NamedTuple, Generic[_T]):
    """`not_copied` names arrays with no value per row. `n_escaped` counts the cells that would have been formulas."""

    tallies: list[_T]
    not_copied: list[str]
    n_escaped: int


class FileCopy:
    """It knows formats and sizes, and nothing of what is applied. `obstacle` names what needs all the rows at once."""

    def __init__(
        self, source: Source, scores: ScoreColumns, options: ReadOptions, out: Path, obstacle: str | None = None
    ) -> None:
        self.source, self.scores, self.options, self.out, self.ending = source, scores, options, out, table_ending(out)
        for part in source.parts:  # The output has the first file's columns, so another's further ones would be lost.
            for name in part.data_names:
                own_name(source, name, part)
        self._pieces: Pieces | None = None
        if can_be_sliced(source) and (pieces := Pieces(source, options, source.names, scores.names, copies=2)).is_large:
            if reason := obstacle or (self.ending in WRITTEN_AT_ONCE and f"writing {self.ending}"):
                note_loading(reason)
            else:
                self._pieces = pieces

    def score_contents(self) -> Contents:
        """What a lone column of lists, mappings or percentages holds in all its pieces, by which each must be read."""
        chosen, options = self.scores, self.options
        if self._pieces is None or len(chosen.names) > 1:
            return Contents()
        pieces = Pieces(self.source, options, chosen.names, chosen.names)

        def of(piece: Piece) -> Contents:
            batch = pieces.load(piece)
            try:
                return contents_of_scores(chosen, with_parsed_scores(chosen, batch, options))
            except InputError as error:
                raise batch.restated(error, chosen.names) from None

        if all(of(piece) == Contents() for piece in islice(pieces, 1)):  # Plain numbers.
            return Contents()
        with Progress("Reading").counting(pieces.n_rows) as done:
            return sum(in_order(of, pieces, done), Contents())

    def write(self, change: Callable[[Batch], tuple[Replacements, _T]]) -> Copied[_T]:
        """`change` is given each batch, with all its columns, and may be called from several threads."""
        tallies: list[_T] = []
        not_copied: dict[str, None] = {}
        notes = PandasNotes(self.source, self.scores.names)

        def work(batch: Batch) -> tuple[Content, _T]:
            replacements, tally = change(batch)
            n = tally.n + tally.n_missing
            kept = {name: column for name, column in batch.items() if len(column) == n}
            not_copied.update(dict.fromkeys(name for name in batch.columns if name not in kept))
            return self._content(Batch(batch.path, kept, batch.place), replacements), tally

        def contents(parts: Iterable[tuple[Content, _T]]) -> Iterator[Content]:
            row = 0
            for content, tally in parts:
                tallies.append(tally)
                if len(content):
                    yield notes.with_index(content, row) if isinstance(content, pl.DataFrame) else content
                row += len(content)
            if not any(tally.n for tally in tallies):
                left_out = {"missing value": 1} if any(tally.n_missing for tally in tallies) else {}
                raise NoRowsError.after(left_out, place=str(self.source.path))

        if (pieces := self._pieces) is None:
            whole = work(self.source.load(self.source.names, self.scores.names))
            n_escaped = write_table(contents([whole]), self.out, notes.metadata)
        else:
            with (
                Progress("Reading").counting(pieces.n_rows) as done,
                closing(in_order(lambda piece: work(pieces.load(piece)), pieces, done)) as parts,
            ):
                n_escaped = write_table(contents(parts), self.out, notes.metadata)
        return Copied(tallies, list(not_copied), n_escaped)

    def _content(self, batch: Batch, replacements: Replacements) -> Content:
        if isinstance(replacements, np.ndarray):
            if len(batch.columns) > len(self.scores.names):
                problem = "a bare array would lose the other columns"
                raise InputError(problem, "Write a table or .npz.", argument="output")
            return replacements
        is_whole = self._pieces is None and not self.source.is_array
        if is_whole and (records := original_records(self.source, batch, self.options)) is not None:
            return _with_cells(records, replacements)
        is_text = file_of(self.source).ending in (".csv", ".tsv", ".txt")
        copied = _numbers_if_exact if is_text and self.ending == ".xlsx" else lambda column: column
        groups = (replacements.get(name) or [copied(pl.Series(name, widened(old)))] for name, old in batch.items())
        return pl.DataFrame([column for group in groups for column in group])


def _with_cells(records: Records, replacements: Mapping[str, Sequence[pl.Series]]) -> Records:
    """A record that lacks a key still lacks it."""
    new = {old: [(column.name, column.to_list()) for column in columns] for old, columns in replacements.items()}
    copies = []
    for row, record in enumerate(records):
        copy = {}
        for key, cell in record.items():
            if key not in new:
                copy[key] = cell
            for name, cells in new.get(key, ()):
                copy[name] = cells[row]
        copies.append(copy)
    return copies


def _numbers_if_exact(texts: pl.Series) -> pl.Series:
    """Delimited text has no types. A column is numbers if each spells itself back: not 007, 1.10 or a long id."""
    numbers = texts.cast(pl.Float64, strict=False)
    pairs = zip(texts, numbers, strict=True)
    is_exact = all(
        text is None or (x is not None and abs(x) < 1e15 and text in (repr(x), repr(x).removesuffix(".0")))
        for text, x in pairs
    )
    return numbers if is_exact else texts


def widened(column: Column) -> Column:
    """Polars has no bfloat16."""
    return column.astype(np.float32) if isinstance(column, np.ndarray) and column.dtype.kind == "V" else column
