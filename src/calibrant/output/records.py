"""Any result as flat numbers for a tracker, or as the rows of a table, going by the shape of its fields."""

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant._base.errors import check_choice

if TYPE_CHECKING:
    import polars as pl

Row = dict[str, Any]
_NOT_MEASURED = {"settings", "binning", "columns", "findings", "confidence_level"}
_OF_IDS = "cases", "each"  # Named as the files are, which is often after patients.
_BOOKKEEPING = "p_values", "left_out", "adjusted_p_values"
_SIGNS = str.maketrans({"<": "lt", ">": "gt", "≤": "le", "≥": "ge", "+": "plus"})


def _fields(value: Any) -> Row | None:
    """The public fields of a record; None for anything else."""
    if not dataclasses.is_dataclass(value):
        return None
    names = (field.name for field in dataclasses.fields(value))
    return {name: getattr(value, name) for name in names if not name.startswith("_") and name not in _NOT_MEASURED}


def _is_cell(value: Any) -> bool:
    return value is None or isinstance(value, (str, int, float, np.generic))


def _cells(value: Any, path: tuple[str, ...], into_mappings: bool) -> Iterator[tuple[str, Any]]:
    """Each single value within, under its path. An estimate's `value` goes by the estimate's own name."""
    if _is_cell(value):
        yield "_".join(path), value.item() if isinstance(value, np.generic) else value
    elif (fields := _fields(value)) is not None:
        for name, item in fields.items():
            yield from _cells(item, path if name == "value" and path else (*path, name), into_mappings)
    elif into_mappings and isinstance(value, Mapping) and path[-2:] != _OF_IDS:
        for key, item in value.items():
            yield from _cells(item, (*path, str(key)), into_mappings)


def flattened(record: Any) -> Row:
    """A record as one row, without the tables within it."""
    return dict(_cells(record, () if dataclasses.is_dataclass(record) else ("value",), into_mappings=False))


def metrics_of(result: Any, prefix: str) -> dict[str, float]:
    """Names keep to the characters that MLflow allows. Two that would then read the same are numbered."""
    found: dict[str, float] = {}
    for path, value in _cells(result, (), into_mappings=True):
        if isinstance(value, (int, float)) and math.isfinite(value):
            name = plain = prefix + re.sub(r"[^\w.-]+|\.{2,}", "_", path.translate(_SIGNS))
            count = 1
            while name in found:
                name = f"{plain}_{(count := count + 1)}"
            found[name] = float(value)
    return found


def frame_of(result: Any, table: str | None) -> "pl.DataFrame":
    """A result that has no table is one row."""
    import polars as pl

    tables = dict.fromkeys(_tables(result, ()))
    if table is None:
        table = next((name for name in tables if name not in _BOOKKEEPING), "summary")
    check_choice("table", table, [*tables, "summary"])
    rows = _rows(result, table.split(".") if table in tables else [], 0)
    return pl.DataFrame(list(rows), infer_schema_length=None, strict=False)


def _items(value: Any) -> list[Any] | None:
    """What a table holds: the values of a mapping, or a list's records."""
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, (list, tuple)) and value and _fields(value[0]) else None


def _tables(value: Any, path: tuple[str, ...]) -> Iterator[str]:
    """The dotted path of each table that has rows, such as `bins`, and `groups.bins` for those of all the groups."""
    if items := _items(value):
        yield ".".join(path)
        for item in items:
            yield from _tables(item, path)
    for name, item in (_fields(value) or {}).items():
        if not _is_cell(item):
            yield from _tables(item, (*path, name))


def _rows(value: Any, steps: list[str], depth: int) -> Iterator[Row]:
    """The keys of mappings become the columns `name`, `name_2` and so on."""
    if isinstance(value, Mapping):
        key = "name" if depth == 0 else f"name_{depth + 1}"
        for name, item in value.items():
            yield from ({key: None} | row | {key: str(name)} for row in _rows(item, steps, depth + 1))
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _rows(item, steps, depth)
    elif not steps:
        yield flattened(value)
    elif (inner := (_fields(value) or {}).get(steps[0])) is not None:
        yield from _rows(inner, steps[1:], depth)
