"""A table that holds replies, which is read as the same records would be from JSON Lines."""

from contextlib import suppress
from typing import Any

import msgspec
import polars as pl

from calibrant._base.errors import InputError
from calibrant.data.names import MISSING, folded
from calibrant.data.predictions import Predictions
from calibrant.io.files import File
from calibrant.io.formats import LOGPROB_FIELDS, REPLY_FIELDS, SAMPLE_FIELDS
from calibrant.io.json_records import UNREADABLE, decode
from calibrant.io.log_options import is_for_logs
from calibrant.io.logs import plain
from calibrant.io.logs.reading import read_log
from calibrant.io.logs.statements import StatementReader
from calibrant.io.options import ReadOptions
from calibrant.io.tables.source import Source

_LOOKED_AT = 1000  # Rows.


def read_replies(source: Source, options: ReadOptions, name: str) -> dict[str, Predictions] | None:
    return None if (log := as_log(source, options)) is None else read_log(plain, [log], options, name, ())


def as_log(source: Source, options: ReadOptions) -> File | None:
    """None if it is no table of replies after all: a "response" is often an outcome."""
    named = {value for value in vars(options).values() if isinstance(value, str)}
    fields = {column: column if column in named else folded(column) for column in source.data_names}
    if not is_for_logs(options) and not _holds_replies(source, fields):
        return None
    lists = {*SAMPLE_FIELDS, *LOGPROB_FIELDS, options.samples, options.logprobs}
    columns = {
        fields[own]: _values(pl.Series(cells), fields[own] in lists) for own, cells in source.load(list(fields)).items()
    }
    records = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    lines = msgspec.json.Encoder(enc_hook=str).encode_lines(records)
    if not lines:
        raise InputError("it has no rows", place=str(source.path))
    return File(source.path, lines)


def _holds_replies(source: Source, fields: dict[str, str]) -> bool:
    """Whether a column states confidences, or holds lists of samples."""
    likely = [column for column, field in fields.items() if field in (*REPLY_FIELDS, *SAMPLE_FIELDS)]
    for column, cells in source.load(likely).items():
        values = _values(pl.Series(cells[:_LOOKED_AT]), fields[column] in SAMPLE_FIELDS)
        texts = [value for value in values if isinstance(value, str)]
        if fields[column] in SAMPLE_FIELDS and any(isinstance(value, list) for value in values):
            return True
        if any(stated is not None for stated in StatementReader("last").read(texts, False).confidences):
            return True
    return False


def _values(column: pl.Series, holds_lists: bool) -> list[Any]:
    """Missing cells are None. A text file writes a list as JSON."""
    if column.dtype != pl.String:
        return column.to_list()
    cells = column.set(column.str.strip_chars().str.to_lowercase().is_in(MISSING).fill_null(False), None).to_list()
    with suppress(*UNREADABLE):
        return [cell and decode(cell.encode()) for cell in cells] if holds_lists else cells
    return cells
