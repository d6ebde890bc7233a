"""Delimited text."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import polars as pl

from calibrant.predictions import InputError
from calibrant.readers.formats.data import Data, last_bytes, opened, whole
from calibrant.readers.formats.grids import SAMPLE_ROWS, Grid, find_grid
from calibrant.readers.names import is_wanted
from calibrant.readers.options import ReadOptions
from calibrant.readers.slicing import Slicing, Span, text_spans
from calibrant.readers.sources import Batch, Source

_SEPARATORS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_SAMPLE_BYTES, _DIALECT_CHARACTERS = 1 << 16, 1 << 13
_LEAST_LINES = 8
_EXACT_NUMBER = re.compile(r" ?-?(\d{1,15}(\.\d*)?([eE][+-]?\d+)?|inf)|")  # Longer whole numbers do not fit a float.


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
