"""Rows of text cells, from a CSV file or a sheet: where the header is, and which rows hold data."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import multimode

import polars as pl

from calibrant.predictions import InputError
from calibrant.readers.formats.limits import check_columns
from calibrant.readers.names import is_wanted
from calibrant.readers.options import ReadOptions
from calibrant.readers.sources import Batch

SAMPLE_ROWS = 100
_NUMBER = re.compile(r"\s*[+-]?((\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*%?|inf|nan)\s*")
_FRACTION = re.compile(r"\s*[+-]?\d*[.,]\d+([eE][+-]?\d+)?\s*")


@dataclass(frozen=True)
class Grid:
    """`start` is the number of rows above the data. `first` counts those of the data that an earlier span held."""

    path: Path
    names: list[str]
    repeated: set[str]
    start: int
    has_header: bool
    first: int = 0

    def row_name(self, row: int) -> str:
        header = f" (the header is row {self.start})" if self.has_header else ""
        return f"{self.path}, row {self.start + self.first + row + 1}{header}"

    def frame(self, rows: Iterable[list[str]]) -> pl.DataFrame:
        """The data among all of a file's rows. A row that is too long has had its cells shifted."""
        width, fitted = len(self.names), []
        for number, row in enumerate(islice(rows, self.start, None)):
            if len(row) > width and (count := _extent(row)) > width:
                remedy = "Put quotes around cells that hold the separator, and give every column a name."
                raise InputError(f"it has {count} cells, not {width}", remedy, argument=self.row_name(number))
            fitted.append([cell or None for cell in row[:width]] + [None] * (width - len(row)))
        return pl.DataFrame(fitted, schema=dict.fromkeys(self.names, pl.String), orient="row")

    def batch(self, frame: pl.DataFrame, names: Sequence[str]) -> Batch:
        """Some columns, without empty rows, or the headers that joining files with `cat` leaves behind."""
        columns = frame.to_dict()
        if frame.width == 1:  # An empty row is a missing value here, and keeps its place beside the other file's.
            only = frame.to_series()
            filled = (only.str.strip_chars() != "" if only.dtype == pl.String else only.is_not_null()).arg_true()
            return Batch(self.path, frame.head(filled[-1] + 1 if len(filled) else 0).to_dict(), self.row_name)
        rows = None
        for name in dict.fromkeys([*sorted(names, key=lambda name: columns[name].dtype == pl.String), *self.names]):
            column = columns[name] if rows is None else columns[name].gather(rows)
            is_filler = column.is_null()
            if column.dtype == pl.String:
                is_filler |= column.str.strip_chars(" \t\xa0\ufeff\x1a").is_in(["", name if self.has_header else ""])
            rows = is_filler.arg_true() if rows is None else rows.filter(is_filler)
            if rows.is_empty():
                return Batch(self.path, {name: columns[name] for name in names}, self.row_name)
        assert rows is not None
        kept = pl.repeat(True, frame.height, eager=True).scatter(rows, False).arg_true()
        return Batch(
            self.path, {name: columns[name].gather(kept) for name in names}, lambda row: self.row_name(kept[row])
        )


def _extent(row: list[str]) -> int:
    return next((k + 1 for k in reversed(range(len(row))) if row[k].strip()), 0)


def _is_numbers(row: list[str]) -> bool:
    return all(_NUMBER.fullmatch(cell) for cell in row if cell.strip())


def wanted_names(row: list[str], options: ReadOptions) -> int:
    return sum(is_wanted(cell, options) for cell in row[:50] if not _NUMBER.fullmatch(cell))


def find_grid(path: Path, sample: Sequence[list[str]], options: ReadOptions, numbers_can_name: bool = True) -> Grid:
    """The header is the row with the most names that we look for, or else the first of full width."""
    filled = [k for k, row in enumerate(sample) if _extent(row)]
    if not filled:
        raise InputError("it is empty")
    width = max(multimode(_extent(sample[k]) for k in filled))
    wide = [k for k in filled if _extent(sample[k]) >= min(width, 2)]
    first_numbers = next((k for k in wide if _is_numbers(sample[k])), len(sample))
    full = [k for k in wide if k < first_numbers]
    named = {k: count for k in full if (count := wanted_names(sample[k], options)) and not _has_fraction(sample[k])}
    if named:
        top = max(named, key=named.__getitem__)
    else:
        top = next((k for k in full if _extent(sample[k]) >= width), min(first_numbers, filled[-1]))
    if any(_is_numbers(sample[k]) for k in filled if k < top) and not named:
        top = filled[0]  # With no header to mark the start, a short row of numbers is data.
    row, below = sample[top], [sample[k] for k in filled if k > top]
    has_header = bool(named) or _is_header(row, below, numbers_can_name)
    check_columns(len(row))
    names = [cell.strip() for cell in row] if has_header else [str(k) for k in range(max(width, _extent(row)))]
    names[0] = names[0].removeprefix("# ")  # As NumPy writes a header.
    return Grid(path, *_distinct_names(names), top + has_header, has_header)


def _distinct_names(names: Sequence[str]) -> tuple[list[str], set[str]]:
    """Names with repeats numbered, and those that were repeated."""
    seen: Counter[str] = Counter()
    distinct: list[str] = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})" if name else f"Unnamed: {len(distinct)}")
    return distinct, {name for name, count in seen.items() if count > 1}


def _has_fraction(row: list[str]) -> bool:
    return any(_FRACTION.fullmatch(cell) for cell in row)


def _is_header(row: list[str], below: list[list[str]], numbers_can_name: bool) -> bool:
    if not _is_numbers(row):
        return not _has_fraction(row) and not (len(row) == 1 and row in below)
    # pandas numbers its columns from 0. One or two such cells could as well be data, unless fractions follow.
    cells = row if row[0] else row[1:]
    is_counting = numbers_can_name and cells == [str(k) for k in range(len(cells))]
    return is_counting and (len(row) > 2 or not row[0] or all(_has_fraction(other[:1]) for other in below))
