"""Rows that come in pieces into a file, in the format that its ending names."""

import base64
import io
import json
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Lock
from typing import IO, Any

import msgspec
import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from calibrant._base.errors import InputError
from calibrant._base.paths import replacing
from calibrant._base.types import Array
from calibrant._base.wording import quoted, reason_of
from calibrant.io.tables.json_tables import json_series
from calibrant.output.spreadsheet import defused

Records = list[dict[str, Any]]  # Rows whose cells each have a type of their own. They come all at once.
Content = pl.DataFrame | Records | Array  # An array for .npy, and otherwise a table.
_Frames = Iterator[pl.DataFrame]

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_575, 16_384, 32_767
# A row group is held whole until it is written, and its footer, which grows with the columns, until the end.
# Polars holds 4 KB for each column of each row group until the file ends, so a wide file needs few, large groups.
_GROUP_BYTES, _MOST_GROUP_ROWS = 80 << 20, 1 << 17
_TIME_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss"}
WRITTEN_AT_ONCE = ".json", ".xlsx", ".npz"


def _flat(column: pl.Series) -> pl.Series:
    """Lists and mappings as JSON, and categories and durations as text."""
    if isinstance(column.dtype, pl.Duration):
        return column.dt.to_string()
    if column.dtype.is_nested():
        text = column.alias("").to_frame().to_struct().struct.json_encode()
        return text.str.strip_prefix('{"":').str.strip_suffix("}").replace("null", None).alias(column.name)
    return column.cast(pl.String) if isinstance(column.dtype, (pl.Categorical, pl.Enum)) else column


def _delimited(frames: _Frames, file: IO[bytes], **layout: Any) -> int:
    n_escaped = 0

    def inert(column: pl.Series) -> pl.Series:
        nonlocal n_escaped
        if not isinstance(column.dtype, pl.String):
            return column
        escaped = column.to_frame().select(defused(pl.first())).to_series().alias(column.name)
        n_escaped += int((escaped.str.len_bytes() != column.str.len_bytes()).sum())
        return escaped

    for k, frame in enumerate(frames):
        frame = pl.DataFrame([inert(_flat(column)) for column in frame])
        if k == 0:
            frame.columns = inert(pl.Series(frame.columns)).to_list()
        frame.write_csv(file, include_header=k == 0, check_extension=False, **layout)
    return n_escaped


def _lines(frames: _Frames, file: IO[bytes]) -> None:
    for frame in frames:
        frame.write_ndjson(file)


def _json(value: Any) -> bytes:
    """msgspec is the faster, but writes NaN as null and refuses half a surrogate pair."""
    with suppress(UnicodeError):
        if b"null" not in (text := msgspec.json.encode(value)) or msgspec.json.decode(text) == value:
            return text
    return json.dumps(value, separators=(",", ":"), default=str).encode()


def _column(name: str, cells: list[Any], may_nest: bool) -> pl.Series:
    """Typed if that keeps every value, and otherwise text, with what is not text as JSON."""
    types = set(map(type, cells)) - {type(None)}
    if types == {int, float} and all(abs(cell) <= 2**53 for cell in cells if isinstance(cell, int)):
        return pl.Series(name, cells, pl.Float64, strict=False)
    with suppress(pl.exceptions.PolarsError, TypeError, ValueError, OverflowError):
        if types == {int}:
            return pl.Series(name, cells, pl.UInt64 if max(filter(None, cells), default=0) >= 2**63 else pl.Int64)
        if len(types) <= 1 and not types & {list, dict}:
            return pl.Series(name, cells)
        if len(types) == 1 and may_nest and (column := json_series(cells)).to_list() == cells:
            return column.alias(name)
    as_text = (str, date, time, timedelta)
    texts = [
        None if cell is None else str(cell) if isinstance(cell, as_text) else _json(cell).decode() for cell in cells
    ]
    return pl.Series(name, texts, pl.String)


def _write_records(records: Records, file: IO[bytes], ending: str) -> None:
    if ending == ".xlsx":
        names = list(dict.fromkeys(chain.from_iterable(records)))
        _sheet(names, ([record.get(name) for name in names] for record in records), len(records), file)
    elif ending == ".json":
        file.write(b"[" + b",".join(map(_json, records)) + b"]")
    else:
        file.writelines(_json(record) + b"\n" for record in records)


def _group_rows(frame: pl.DataFrame) -> int:
    return min(_GROUP_BYTES * len(frame) // max(int(frame.estimated_size()), 1) + 1, _MOST_GROUP_ROWS)


def _sunk(frames: _Frames, file: IO[bytes], sink: Callable[[pl.LazyFrame, IO[bytes], int], object]) -> None:
    """For formats that Polars cannot append to: it pulls the pieces itself."""
    first, failures = next(frames), list[BaseException]()
    schema = first.schema
    rows = _group_rows(first)
    waiting, pulling, stop = chain([first], frames), Lock(), Event()

    def next_frame() -> pl.DataFrame | None:
        with pulling:
            return None if stop.is_set() else next(waiting, None)

    def pulled(*_: object) -> _Frames:
        try:
            while (frame := next_frame()) is not None:
                # Polars queues a fixed number of whatever it is given, and each keeps its piece alive.
                yield from _conformed(frame, schema).iter_slices(rows // 4 + 1)
        except (Exception, KeyboardInterrupt) as failure:  # Polars would raise an error of its own in their place.
            failures.append(failure)

    with ThreadPoolExecutor(1) as pool:  # Python hears no signal while its main thread is inside Polars.
        try:
            pool.submit(sink, register_io_source(pulled, schema=schema), file, rows).result()
        finally:
            stop.set()
            with pulling:  # After Ctrl-C, Polars' thread may still be at work on a piece.
                pass
    if failures:
        raise failures[0]


def _conformed(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    if frame.dtypes == schema.dtypes():
        return frame
    widened = pl.concat([schema.to_frame(), frame], how="vertical_relaxed")
    if other := next((name for name, dtype in widened.schema.items() if dtype != schema[name]), None):
        raise InputError(f"the files differ in the type of {quoted(other)}", "Give one file at a time.")
    return widened


def _workbook(frames: _Frames, file: IO[bytes]) -> None:
    frame = pl.concat(frames)
    _sheet(frame.columns, frame.iter_rows(), frame.height, file)


class _EveryDigit(float):
    """XlsxWriter formats a number to 16 digits, and a float can need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self)).removesuffix(".0")


def _sheet(names: list[str], rows: Iterable[Iterable[Any]], n_rows: int, file: IO[bytes]) -> None:
    """A value that a cell cannot hold exactly, such as a long id or a time with a zone, is written as text."""
    import xlsxwriter  # type: ignore[import-untyped]

    def write(row: int, column: int, cell: Any) -> None:
        if isinstance(cell, bool):
            sheet.write_boolean(row, column, cell)
        elif (isinstance(cell, float) and cell - cell == 0) or (isinstance(cell, int) and abs(cell) < 1e15):
            sheet.write_number(row, column, _EveryDigit(cell))
        elif type(cell) in formats and _fits_a_cell(cell):
            sheet.write_datetime(row, column, cell, formats[type(cell)])
        elif len(text := _json(cell).decode() if isinstance(cell, (list, dict)) else str(cell)) <= _CELL_CHARACTERS:
            sheet.write_string(row, column, text)
        else:
            raise InputError(f"a workbook's cell holds {_CELL_CHARACTERS:,} characters", "Write .csv or .parquet.")

    if n_rows > _SHEET_ROWS or len(names) > _SHEET_COLUMNS:
        problem = f"a workbook holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns"
        raise InputError(problem, "Write .csv or .parquet.")
    packed = io.BytesIO()  # An archive that a full disk leaves open would complain again as Python exits.
    with (
        TemporaryDirectory() as folder,
        xlsxwriter.Workbook(packed, {"constant_memory": True, "tmpdir": folder}) as workbook,
    ):
        sheet = workbook.add_worksheet()
        formats = {kind: workbook.add_format({"num_format": pattern}) for kind, pattern in _TIME_FORMATS.items()}
        for number, cells in enumerate(chain([names], rows)):
            for place, cell in enumerate(cells):
                if cell is not None:
                    write(number, place, cell)
    file.write(packed.getbuffer())


def _fits_a_cell(moment: Any) -> bool:
    """A workbook has no zones, nothing finer than a millisecond, and no sound date before 1901."""
    is_plain = getattr(moment, "tzinfo", None) is None and not getattr(moment, "microsecond", 0) % 1000
    return is_plain and getattr(moment, "year", 1901) > 1900


def _npy(arrays: Iterator[Array], file: IO[bytes]) -> None:
    """The header has room for any number of rows, so it is written again as they are counted."""
    header: dict[str, Any] = {"descr": np.dtype(np.float64).str, "fortran_order": False, "shape": (0,)}
    for array in arrays:
        header["shape"] = header["shape"][0] + len(array), *array.shape[1:]
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header)
        file.seek(0, os.SEEK_END)
        file.write(np.ascontiguousarray(array, np.float64).data)


def _npz(frames: _Frames, file: IO[bytes]) -> None:
    """Not by `np.savez`, which takes a column named file for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for column in pl.concat(frames):
            # With a gap, whole numbers become floats, which would round a long id.
            is_rounded = column.dtype.is_integer() and column.has_nulls() and (column.cast(float).abs() >= 2**53).any()
            if (array := column.to_numpy()).dtype == object or array.dtype.names or is_rounded:
                array = _flat(column).cast(pl.String).fill_null("").to_numpy().astype(str)
            with archive.open(f"{column.name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _parquet(frames: _Frames, file: IO[bytes], metadata: Mapping[str, str] | None = None) -> None:
    def sink(frame: pl.LazyFrame, file: IO[bytes], rows: int) -> None:
        notes = dict(metadata or {})
        if notes and find_spec("pyarrow"):  # pandas looks in the Arrow schema, which Polars cannot add to.
            schema = frame.collect_schema().to_frame().to_arrow().schema.with_metadata(notes)
            notes["ARROW:schema"] = base64.b64encode(schema.serialize()).decode()
        frame.sink_parquet(file, row_group_size=rows, metadata=notes or None)

    _sunk(frames, file, sink)


_arrow = partial(_sunk, sink=lambda frame, file, rows: frame.sink_ipc(file, record_batch_size=rows))
_WRITERS: dict[str, Callable[[Iterator[Any], IO[bytes]], int | None]] = {
    ".csv": _delimited,
    ".tsv": partial(_delimited, separator="\t"),
    ".csv.gz": partial(_delimited, compression="gzip"),
    ".tsv.gz": partial(_delimited, separator="\t", compression="gzip"),
    ".parquet": _parquet,
    ".pq": _parquet,
    ".arrow": _arrow,
    ".feather": _arrow,
    ".json": lambda frames, file: pl.concat(frames).write_json(file),
    ".jsonl": _lines,
    ".xlsx": _workbook,
    ".npy": _npy,
    ".npz": _npz,
}


def _holds_bytes(dtype: Any) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_holds_bytes(field.dtype) for field in dtype.fields)
    return _holds_bytes(dtype.inner) if isinstance(dtype, (pl.List, pl.Array)) else isinstance(dtype, pl.Binary)


def table_ending(path: Path) -> str:
    """The ending that names the format. Call it before any long work, to refuse an unknown one early."""
    for ending in _WRITERS:
        if path.name.lower().endswith(ending):
            return ending
    raise InputError("its ending names no table format", f"Use one of {', '.join(_WRITERS)}.", place=str(path))


def write_table(pieces: Iterable[Content], path: Path, metadata: Mapping[str, str] | None = None) -> int:
    """Write whole or not at all, with `metadata` if it is Parquet.

    No text becomes a formula when a spreadsheet opens it. Returns how many cells had to be escaped for that.
    """
    ending, rest = table_ending(path), iter(pieces)
    writer, first = _WRITERS[ending], next(rest)
    if isinstance(first, list) and ending not in (".json", ".jsonl", ".xlsx"):
        names, may_nest = dict.fromkeys(chain.from_iterable(first)), writer in (_parquet, _arrow, _npz)
        first = pl.DataFrame([_column(name, [record.get(name) for record in first], may_nest) for name in names])
    for column in first if isinstance(first, pl.DataFrame) and writer not in (_parquet, _arrow) else ():
        if _holds_bytes(column.dtype):
            raise InputError(f"{quoted(column.name)} holds bytes", "Write .parquet or .arrow.", place=str(path))
    with replacing(path) as scratch, scratch.open("wb") as file:
        try:
            if isinstance(first, list):
                _write_records(first, file, ending)
                return 0
            noting: Any = partial(_parquet, metadata=metadata) if writer is _parquet else writer
            return noting(chain([first], rest), file) or 0
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise InputError(f"it cannot be written ({reason_of(error)})", place=str(path)) from error
