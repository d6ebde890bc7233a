"""JSON and JSON Lines: records, columns, or a bare list."""

import dataclasses
import io
import json
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from calibrant._base.errors import InputError
from calibrant._base.wording import listed
from calibrant._kernels.text import json_shape
from calibrant.io.files import MOST_NESTING, Data, File, check_records, too_deep, whole
from calibrant.io.json_records import line_blocks
from calibrant.io.options import ReadOptions
from calibrant.io.tables.columnar import from_frame
from calibrant.io.tables.source import BARE, ROW_KEYS, Source, from_columns, is_wanted

_MOST_FIELDS = 2_000  # Mappings with more keys among them stay text, since a struct gives each row every key.


def open_json(path: Path, data: Data, options: ReadOptions) -> Source:
    content = whole(data)
    if (frame := _records_by_polars(content)) is not None:
        return from_frame(path, frame.lazy())
    documents = [document for block in line_blocks(File(path, content)) for document in block.decode(Any)]
    try:
        columns = columns_of(documents[0] if len(documents) == 1 else documents, options)
    except RecursionError:
        raise too_deep() from None
    source = from_columns(path, list(columns), lambda name: json_series(columns[name]))
    keys = columns.get(ROW_KEYS)
    has_keys = isinstance(keys, RowKeys) and not keys.are_counted
    return dataclasses.replace(source, is_array=list(columns) == [BARE], has_keys=has_keys)


class RowKeys(list[Any]):
    """The row labels that pandas writes beside the columns."""

    @property
    def are_counted(self) -> bool:
        return all(str(key) == str(row) for row, key in enumerate(self))


def _keyed(keys: Iterable[Any], columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
    return {ROW_KEYS if ROW_KEYS not in columns else "__index_level_0__": RowKeys(keys), **columns}


def _records_by_polars(content: bytes) -> pl.DataFrame | None:
    """None unless there is a record on each line, and the records share enough keys to be held as columns."""
    lines = [line.strip() for line in io.BytesIO(content).readlines(1 << 16)]
    if len(lines) < 2 or not all(line[:1] + line[-1:] == b"{}" for line in lines):
        return None
    is_key = np.zeros(1 << 18, bool)
    count, depth, filled = json_shape(np.frombuffer(content, np.uint8), is_key)
    # Polars would run out of stack; or of time and memory, as it gives every record every key.
    if depth > MOST_NESTING or np.count_nonzero(is_key) * count > len(content):
        return None
    # Types from the first lines are three times as fast. A late type is then an error, but a late key is just left out.
    for inferred in (len(lines), None):
        with suppress(pl.exceptions.PolarsError):  # Such as for NaN, which Python writes and JSON lacks.
            frame = pl.read_ndjson(content, infer_schema_length=inferred)
            if inferred is None or _filled(frame) == filled:
                return frame
    return None


def _filled(frame: pl.DataFrame) -> int:
    """How many keys have a value, those of mappings included."""
    inner = (column.struct.unnest() for column in frame if isinstance(column.dtype, pl.Struct))
    return sum(column.count() for column in frame) + sum(map(_filled, inner))


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def columns_of(document: Any, options: ReadOptions) -> dict[str, list[Any]]:
    if _is_records(document):
        keys = dict.fromkeys(key for record in document for key in record)
        check_records(len(document), len(keys))
        return {key: [record.get(key) for record in document] for key in keys}
    if not isinstance(document, dict):
        return {BARE: document if isinstance(document, list) else [document]}
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):  # pandas' "split".
        columns = dict(zip(map(str, document["columns"]), map(list, zip(*document["data"], strict=True)), strict=True))
        return _keyed(document["index"], columns) if isinstance(document.get("index"), list) else columns
    wanted = [value for key, value in document.items() if is_wanted(key, options)]
    tables = [key for key, value in document.items() if _is_records(value)]
    if not any(isinstance(value, list) and not _is_records(value) for value in wanted) and tables:
        if len(tables) > 1:
            raise InputError(f"{listed(tables)} could each hold the rows", "Save one of them as a file of its own.")
        return columns_of(document[tables[0]], options)
    if _is_records(list(document.values())):
        if not wanted and any(is_wanted(key, options) for key in next(iter(document.values()))):
            return {"id": list(document), **columns_of(list(document.values()), options)}
        rows = dict.fromkeys(row for column in document.values() for row in column)  # pandas' default.
        check_records(len(rows), len(document))
        return _keyed(rows, {key: [column.get(row) for row in rows] for key, column in document.items()})
    if sum(isinstance(value, list) for value in wanted or document.values()) < min(len(wanted), 2):
        return columns_of([document], options)
    return {key: value for key, value in document.items() if isinstance(value, list)} or columns_of([document], options)


def json_series(values: list[Any]) -> pl.Series:
    """Values of one type as that type. Anything else is text, which is parsed where it is used."""
    types = set(map(type, values)) - {type(None)}
    if types in ({str}, {bool}, {float}, {int}):
        return pl.Series(values, strict=False)
    if types == {int, float}:
        return pl.Series(values, dtype=pl.Float64, strict=False)
    if types & {list, dict} and _is_deeper(values, MOST_NESTING):
        raise too_deep()
    texts = [value if value is None or isinstance(value, str) else json.dumps(value) for value in values]
    if types == {list} or (types == {dict} and len({key for value in values for key in value or ()}) <= _MOST_FIELDS):
        with suppress(pl.exceptions.PolarsError):
            lines = "\n".join(f'{{"":{text or "null"}}}' for text in texts)
            return pl.read_ndjson(lines.encode(), infer_schema_length=None).to_series()
    return pl.Series(texts, dtype=pl.String)


def _is_deeper(items: Iterable[Any], levels: int) -> bool:
    nested = [item.values() if isinstance(item, dict) else item for item in items if isinstance(item, (list, dict))]
    return bool(nested) and (not levels or _is_deeper(chain.from_iterable(nested), levels - 1))
