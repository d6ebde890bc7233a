"""Delimited text, and the header and data rows in any grid of text cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from statistics import multimode
from typing import Any

import numpy as np
import polars as pl

from calibrant._base.errors import InputError
from calibrant.io.files import Data, check_columns, last_bytes, opened, whole
from calibrant.io.options import ReadOptions
from calibrant.io.tables.source import Batch, Slicing, Source, Span, is_wanted

SAMPLE_ROWS = 100
_NUMBER = re.compile(r"\s*[+-]?((\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*%?|inf|nan)\s*")
_FRACTION = re.compile(r"\s*[+-]?\d*[.,]\d+([eE][+-]?\d+)?\s*")

_SEPARATORS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_SAMPLE_BYTES, _DIALECT_CHARACTERS = 1 << 16, 1 << 13
_LEAST_LINES = 8
_EXACT_NUMBER = re.compile(r" ?-?(\d{1,15}(\.\d*)?([eE][+-]?\d+)?|inf)|")  # Longer whole numbers do not fit a float.

_LONGEST_RECORD = 1 << 27  # Bytes.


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
                raise InputError(f"it has {count} cells, not {width}", remedy, place=self.row_name(number))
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
    return Grid(path, *distinct_names(names), top + has_header, has_header)


def distinct_names(names: Sequence[str]) -> tuple[list[str], set[str]]:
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


def decoded(data: Data) -> str:
    """Text in any of the usual encodings, with every line ending in a line feed."""
    from charset_normalizer import from_bytes

    match = from_bytes(whole(data), cp_isolation=_ENCODINGS, threshold=1.0).best()
    if match is None:
        raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252", "Save it as UTF-8, or check its ending.")
    return io.StringIO(str(match), newline=None).read()


def _first_lines(data: Data) -> list[bytes]:
    with opened(data) as file:
        lines = file.readlines(_SAMPLE_BYTES)
        lines += [line for _ in range(_LEAST_LINES - len(lines)) if (line := file.readline())]
    return lines[:SAMPLE_ROWS]


def _is_plain(lines: list[bytes]) -> bool:
    """Whether Polars can read the file where it lies."""
    head = b"".join(lines)
    is_utf8 = head.decode(errors="ignore").encode() == head
    return is_utf8 and b"\0" not in head and head.count(b"\r") == head.count(b"\r\n")


def _separator(lines: list[str]) -> str:
    """Empty where there is none."""
    count = max(_DIALECT_CHARACTERS // max(map(len, lines)), _LEAST_LINES)
    sample = "".join(lines[:count])
    present = [separator for separator in _SEPARATORS if separator in sample]
    if len(present) <= 1:
        return "".join(present)
    from clevercsv import Detector

    dialect = Detector().detect(sample, delimiters=present)
    return present[0] if dialect is None else dialect.delimiter or ""


def _records(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 30))
    return csv.reader(lines, delimiter=separator, strict=strict, skipinitialspace=True)


def open_text(path: Path, data: Data, options: ReadOptions) -> Source:
    if not _is_plain(_first_lines(data)):
        data = decoded(data).encode()
    lines = [line.decode("utf-8-sig") for line in _first_lines(data)] or [""]
    separator = _separator(lines)
    if is_spaced := not separator and _are_spaced(lines, options):
        data = _tabbed(whole(data))
    raw, separator = _first_lines(data), separator or "\t"
    reader = _records([line.decode("utf-8-sig") for line in raw] or [""], separator)
    sample, line_numbers = zip(*((row, reader.line_num) for row in reader), strict=True)
    grid = find_grid(path, sample, options, numbers_can_name=not is_spaced)
    skipped = line_numbers[grid.start - 1] if grid.start else 0
    head, line_bytes = b"".join(raw[:skipped]), sum(map(len, raw[skipped:])) / max(len(raw) - skipped, 1) or 1
    _check_last_row(data, separator, sample[grid.start :], line_bytes)
    full_rows = [row for row in sample[grid.start :] if len(row) == len(grid.names)]

    @cache
    def has_plain_numbers(place: int) -> bool:
        return all(_EXACT_NUMBER.fullmatch(row[place]) for row in full_rows)

    def load(data: Data, grid: Grid, names: Sequence[str], numeric: Collection[str]) -> Batch:
        # Types are never guessed. Numbers are parsed strictly, or else every cell is read as text.
        numeric = set(numeric)
        parsed = {name for k, name in enumerate(grid.names) if name in numeric and has_plain_numbers(k)}
        for numbers in (parsed, set()) if parsed else (parsed,):
            schema = {name: pl.Float64 if name in numbers else pl.String for name in grid.names}
            with suppress(pl.exceptions.PolarsError):
                # Unused columns are parsed too: Polars notices a shifted or merged row only if it reads all of it.
                scan = pl.scan_csv(
                    data, separator=separator, has_header=False, skip_lines=skipped, schema=schema, glob=False
                )
                return grid.batch(scan.collect(), names)
        return grid.batch(_irregular(grid, data, separator), names)

    def load_span(span: Span, names: Sequence[str], numeric: Collection[str]) -> Batch:
        with opened(data) as file:
            file.seek(span.start)
            return load(head + file.read(span.stop - span.start), replace(grid, first=span.first), names, numeric)

    slicing = Slicing(
        lambda: round(path.stat().st_size / line_bytes),
        load_span,
        lambda rows: text_spans(path, len(head), round(rows * line_bytes), separator),
        line_bytes,
    )
    return Source(path, grid.names, partial(load, data, grid), grid.repeated, slicing=slicing)


def _are_spaced(lines: list[str], options: ReadOptions) -> bool:
    has_one_name = " " not in lines[0].strip() and is_wanted(lines[0], options)
    return not has_one_name and any(re.search(r"\S +[-+]?\.?\d|\d +\S", line) for line in lines[-2:])


def _check_last_row(data: Data, separator: str, rows: Sequence[list[str]], line_bytes: float) -> None:
    """A last line with no end and too few cells was cut, and so its last number may have lost digits."""
    _, ending, last = last_bytes(data, _SAMPLE_BYTES + int(4 * line_bytes)).rpartition(b"\n")
    is_whole_record = last.count(b'"') % 2 == 0  # And not the end of a cell with line breaks.
    if ending and is_whole_record and last.strip(b" \t\r\x1a" + separator.encode()):
        count = len(next(_records([last.decode(errors="replace").replace("\r", "")], separator)))
        least = min((len(row) for row in rows[:-1] if "".join(row).strip()), default=0)
        if count < least:
            remedy = "Check that the file is whole. If it is, end it with a line break."
            raise InputError(f"its last row stops after {count:,} of {least:,} cells", remedy)


def _tabbed(text: bytes) -> bytes:
    """Columns that spaces set apart, as tab-separated ones."""
    lines = pl.Series([text.decode("utf-8-sig")]).str.split("\n").explode().str.strip_chars().str.strip_prefix("# ")
    return str(lines.str.replace_all(" +", "\t").str.join("\n").item()).encode()


def _irregular(grid: Grid, data: Data, separator: str) -> pl.DataFrame:
    """Row by row: for stray quotes, trailing separators and late changes of encoding, or to name a bad row."""
    reader = _records(io.StringIO(decoded(data)), separator, strict=True)
    try:
        return grid.frame(reader)
    except csv.Error:
        remedy = 'Close the quote, and write a quote within a quoted cell as "".'
        raise InputError(f"a quoted cell is not closed properly, at or before line {reader.line_num}", remedy) from None


def text_spans(path: Path, start: int, size: int, separator: str) -> Iterator[Span]:
    """Whole records from byte `start` on, about `size` bytes at a time."""
    first, wanted = 0, size
    with path.open("rb") as file:
        while file.seek(start) >= 0 and (block := file.read(wanted)):
            letters = np.frombuffer(block, np.uint8)
            if b'"' in block:
                from calibrant._kernels.text import whole_records

                rows, end = whole_records(letters, ord(separator))
            else:
                rows, end = int(np.count_nonzero(letters == ord("\n"))), block.rfind(b"\n") + 1
            if len(block) < wanted:
                rows, end = rows + (end < len(block)), len(block)
            if rows:
                yield Span(first, rows, start, start + end)
                first, start, wanted = first + rows, start + end, size
            elif (wanted := 2 * wanted) > max(_LONGEST_RECORD, 2 * size):
                problem = f"data row {first + 1:,} runs on for over {_LONGEST_RECORD >> 20} MB"
                raise InputError(problem, "Check that its quotes are closed.", place=str(path))
