"""Cells that hold a list or a mapping: as such, as JSON, or as Python and NumPy print them."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

import polars as pl

from calibrant.predictions import InputError
from calibrant.predictions.errors import quoted
from calibrant.predictions.scores import check_cells
from calibrant.readers.cells import on_every_core, refuse_rows
from calibrant.readers.sources import Column

_WRAPPERS = r"np\.float\d+\(|tensor\(|array\(|dtype=[\w.]+"  # What printing an array leaves around its numbers.
_SAMPLE = 100


def _opening(column: Column) -> str:
    """The bracket that a column of text starts with, if any."""
    if not isinstance(column, pl.Series) or column.dtype != pl.String:
        return ""
    cells = column.drop_nulls().head(_SAMPLE).str.replace_all(_WRAPPERS, "").str.extract(r"^\s*(\[\s*\{|[\[({])")
    return str(cells.drop_nulls().first() or "")[-1:]


def as_lists(column: Column, name: str) -> Column:
    """Text such as [0.1, 0.9], or NumPy's [0.1 0.9], as lists of text. Any other column is left as it is."""
    if not isinstance(column, pl.Series) or _opening(column) not in ("[", "("):
        return column
    is_open = column.str.contains(r"^\s*(\w+\()?[\[(]") & ~column.str.contains(r"[\])]\s*$")
    refuse_rows(is_open, column, "the list {} is not closed", "Check that the file is whole.", name)
    return column.str.replace_all(_WRAPPERS, "").str.extract_all(r"""'[^']*'|"[^"]*"|[^\s,;\[\]()]+""")


def as_number_lists(column: Column, name: str) -> Column:
    """`as_lists`, but straight to numbers where every cell is written in the plainest way, which is far faster."""
    if isinstance(column, pl.Series) and _opening(column) == "[":
        separator = ", " if column.head(_SAMPLE).str.contains(", ", literal=True).any() else ","
        items = pl.first().str.slice(1).str.strip_suffix("]").str.split(separator)
        if (column.str.starts_with("[") & column.str.ends_with("]")).all():
            with suppress(pl.exceptions.PolarsError):
                return on_every_core(column, items.cast(pl.List(pl.Float64)))
    return as_lists(column, name)


def are_mappings(column: pl.Series) -> bool:
    is_pairs = isinstance(column.dtype, pl.List) and column.dtype.inner == pl.Struct
    return column.dtype in (pl.Struct, pl.Map) or is_pairs or _opening(column) == "{"


def as_fields(column: pl.Series, name: str) -> dict[str, pl.Series]:
    """A column for each key of the mappings, null where a row lacks it."""
    if column.dtype == pl.Struct and column.struct.fields:
        return column.struct.unnest().to_dict()
    if column.dtype == pl.String and (fields := _plain_fields(column, name)):
        return fields
    mappings = [_mapping(cell, name, row) for row, cell in enumerate(column.to_list())]
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    check_cells(len(mappings) * 8, len(keys))  # Python's lists take the room of eight arrays.
    return {key: pl.Series([mapping.get(key) for mapping in mappings], dtype=pl.String) for key in keys}


def _plain_fields(column: pl.Series, name: str) -> dict[str, pl.Series] | None:
    """By Polars, where every cell gives a plain number for each of the first cell's keys and holds nothing else."""
    keys = list(_mapping(column[0], name, 0))
    colons, brackets = (column.str.count_matches(pattern) for pattern in (":", r"[{\[]"))
    if not (keys and (colons == len(keys)).all() and (brackets == 1).all()):
        return None
    text = pl.first() if '"' in column[0] else pl.first().str.replace_all("'", '"', literal=True)
    with suppress(pl.exceptions.PolarsError):
        fields = on_every_core(column, text.str.json_decode(pl.Struct(dict.fromkeys(keys, pl.Float64)))).struct.unnest()
        return None if any(field.has_nulls() for field in fields) else fields.to_dict()
    return None


def _mapping(cell: Any, name: str, row: int) -> dict[str, str | None]:
    """One row's scores as text, from a mapping, its JSON or Python text, or a list of (class, score) records."""
    try:
        if isinstance(cell, str):
            text = re.sub(r"np\.\w+\(([^()]*)\)", r"\1", cell.strip())
            cell = None if not text else json.loads(text) if '"' in text[:4] else ast.literal_eval(text)
        if isinstance(cell, list):
            cell = dict(sorted(record.values(), key=lambda part: isinstance(part, float)) for record in cell)
        return {str(key): None if value is None else str(value) for key, value in (cell or {}).items()}
    except (ValueError, SyntaxError, TypeError, AttributeError, RecursionError, MemoryError):
        problem = f"{quoted(cell)} is not a mapping from class to score"
        raise InputError(problem, "Fix or empty such cells.", argument=name, row=row) from None
