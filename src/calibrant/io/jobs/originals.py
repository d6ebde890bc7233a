"""What a file holds that reading it as typed columns would lose: each cell's own type, and the rows' keys."""

import json
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

import polars as pl

from calibrant.io.files import File, opened
from calibrant.io.json_records import line_blocks
from calibrant.io.options import ReadOptions
from calibrant.io.tables.json_tables import RowKeys, columns_of
from calibrant.io.tables.source import Batch, Source
from calibrant.io.tables.workbooks import cell_text
from calibrant.io.write import Records

_INDEX = "__index_level_0__"  # What pandas calls an index with no name.


def file_of(source: Source) -> File:
    return source.file or File(source.path, source.path if source.path.is_file() else b"")


def original_records(source: Source, batch: Batch, options: ReadOptions) -> Records | None:
    """The rows of JSON or of a workbook, in which one column can hold several types. None for other formats."""
    records: Records = []
    for part in source.parts or (source,):
        file = file_of(part)
        if file.ending in (".xlsx", ".xlsm", ".xls", ".ods"):
            own = _workbook_records(file, part.load(part.names) if source.parts else batch, options)
        elif file.ending in (".json", ".jsonl", ".ndjson") or (not file.ending and file.start.startswith((b"{", b"["))):
            own = _json_records(file, options)
        else:
            return None
        own = [{**row, **part.partition} for row in own] if part.partition else own
        spelt = {name: source.find(name) or name for name in part.names}
        is_respelt = any(old != new for old, new in spelt.items())
        records += [{spelt.get(key, key): cell for key, cell in row.items()} for row in own] if is_respelt else own
    if len(records) != batch.n_rows:
        return None
    held = set(chain.from_iterable(records))
    for name in (name for name in batch.columns if name not in held):  # Such as one from the name of a folder.
        for record, cell in zip(records, pl.Series(batch.columns[name]), strict=True):
            record[name] = cell
    return records


def _rows(columns: Mapping[str, list[Any]]) -> Records:
    """Of the columns that are as long as the longest. A list of class names, say, has no value per row."""
    longest = max(map(len, columns.values()))
    whole = {name: cells for name, cells in columns.items() if len(cells) == longest}
    return [dict(zip(whole, row, strict=True)) for row in zip(*whole.values(), strict=True)]


def _json_records(file: File, options: ReadOptions) -> Records:
    documents = [document for block in line_blocks(file) for document in block.decode(Any)]
    document = documents[0] if len(documents) == 1 else documents
    if isinstance(document, list) and all(isinstance(record, dict) for record in document):
        return document
    columns = columns_of(document, options)
    return _rows({name: cells for name, cells in columns.items() if not _only_counts(cells)})


def _only_counts(cells: list[Any]) -> bool:
    return isinstance(cells, RowKeys) and cells.are_counted


def _workbook_records(file: File, batch: Batch, options: ReadOptions) -> Records:
    """The reader has found the table, and gives its cells as text. Each is looked up under its header."""
    from python_calamine import CalamineWorkbook

    with opened(file.unpacked()) as stream, CalamineWorkbook.from_filelike(stream) as workbook:
        names = [options.sheet] if options.sheet in workbook.sheet_names else workbook.sheet_names
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in names]
    stored = [cells for sheet in sheets for cells in zip(*sheet, strict=True)]

    def typed(name: str, texts: list[str | None]) -> list[Any]:
        wanted = [text for text in texts if text]
        for cells in sorted(stored, key=lambda cells: name not in cells):
            filled = [cell for cell in cells if cell != ""]
            spelt = list(map(cell_text, filled))
            for start in range(len(spelt) - len(wanted), -1, -1):
                if spelt[start : start + 1] == wanted[:1] and spelt[start : start + len(wanted)] == wanted:
                    found = iter(filled[start:])
                    return [_whole(next(found)) if text else None for text in texts]
        return texts

    return _rows({name: typed(name, pl.Series(column).to_list()) for name, column in batch.items()})


def _whole(cell: Any) -> Any:
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


class PandasNotes:
    """What pandas notes in a Parquet file: its columns' types, and which are its index or how that counts."""

    def __init__(self, source: Source, replaced: list[str]) -> None:
        self._notes: dict[str, Any] = {}
        self._counted: tuple[str, int, int] | None = None
        if not (file := file_of((source.parts or (source,))[0])).start.startswith(b"PAR1"):
            return
        with suppress(LookupError, ValueError, TypeError), opened(file.unpacked()) as stream:
            notes = json.loads(pl.read_parquet_metadata(stream)["pandas"])
            notes["columns"] = [column for column in notes["columns"] if column["field_name"] not in replaced]
            ranges = [index for index in notes["index_columns"] if isinstance(index, dict)]
            notes["index_columns"] = [index for index in notes["index_columns"] if isinstance(index, str)]
            for index in ranges:  # A range is in no column, and so becomes one unless it only numbers the rows.
                if not source.parts and (index["name"], index["start"], index["step"]) != (None, 0, 1):
                    field = _INDEX if index["name"] in (None, *source.names) else str(index["name"])
                    self._counted = field, int(index["start"]), int(index["step"])
                    notes["index_columns"].append(field)
                    types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
                    notes["columns"].append({"name": index["name"], "field_name": field, **types})
            self._notes = notes

    @property
    def metadata(self) -> dict[str, str]:
        return {"pandas": json.dumps(self._notes)} if self._notes else {}

    def with_index(self, frame: pl.DataFrame, first_row: int) -> pl.DataFrame:
        if self._counted is None:
            return frame
        name, start, step = self._counted
        return frame.with_columns((start + step * pl.int_range(first_row, first_row + len(frame))).alias(name))
