"""Rows that come in pieces into a file, in the format that its ending names."""

import io
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Lock
from typing import IO, Any

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from calibrant._base.errors import InputError
from calibrant._base.paths import replacing
from calibrant._base.types import Array
from calibrant._base.wording import quoted, reason_of
from calibrant.output.spreadsheet import defused

Content = pl.DataFrame | Array  # An array for .npy, and otherwise a table.
_Frames = Iterator[pl.DataFrame]

# Text that a workbook can hold as a number with nothing lost: not 007, nor an id of 16 digits.
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d+([eE][+-]?\d{1,2})?|[eE][+-]\d{1,2})?$"
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_575, 16_384, 32_767
# A row group is held whole until it is written, and its footer, which grows with the columns, until the end.
_GROUP_BYTES, _MOST_GROUP_ROWS = 48 << 20, 1 << 17
WRITTEN_AT_ONCE = ".json", ".xlsx", ".npz"


def _flat(column: pl.Series) -> pl.Series:
    """Lists and mappings as JSON, and categories and durations as text."""
    if isinstance(column.dtype, pl.Duration):
        return column.dt.to_string()
    if column.dtype.is_nested():
        text = column.alias("").to_frame().to_struct().struct.json_encode()
        return text.str.strip_prefix('{"":').str.strip_suffix("}").replace("null", None).alias(column.name)
    return column.cast(pl.String) if isinstance(column.dtype, (pl.Categorical, pl.Enum)) else column


def _inert(column: pl.Series) -> pl.Series:
    if not isinstance(column.dtype, pl.String):
        return column
    return column.to_frame().select(defused(pl.first())).to_series().alias(column.name)


def _delimited(frames: _Frames, file: IO[bytes], **layout: Any) -> None:
    for k, frame in enumerate(frames):
        frame = pl.DataFrame([_inert(_flat(column)) for column in frame])
        frame.columns = _inert(pl.Series(frame.columns)).to_list()
        frame.write_csv(file, include_header=k == 0, check_extension=False, **layout)


def _lines(frames: _Frames, file: IO[bytes]) -> None:
    for frame in frames:
        frame.write_ndjson(file)


def _sunk(frames: _Frames, file: IO[bytes], sink: Callable[[pl.LazyFrame, IO[bytes], int], object]) -> None:
    """For formats that Polars cannot append to: it pulls the pieces itself."""
    first, failures = next(frames), list[BaseException]()
    schema = first.schema
    rows = min(_GROUP_BYTES * len(first) // max(int(first.estimated_size()), 1) + 1, _MOST_GROUP_ROWS)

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
    import xlsxwriter  # type: ignore[import-untyped]

    def cells(column: pl.Series) -> pl.Series:
        if column.dtype.is_temporal() or (column.dtype.is_integer() and (column.cast(float).abs() >= 1e15).any()):
            return column.cast(pl.String)
        if column.dtype == pl.String and column.str.contains(_PLAIN_NUMBER).all():
            return column.cast(pl.Float64)
        if column.dtype == pl.String and (column.str.len_chars() > _CELL_CHARACTERS).any():
            raise InputError(f"a workbook's cell holds {_CELL_CHARACTERS:,} characters", "Write .csv or .parquet.")
        return column

    frame = pl.concat(frames)
    if frame.height > _SHEET_ROWS or frame.width > _SHEET_COLUMNS:
        problem = f"a workbook holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns"
        raise InputError(problem, "Write .csv or .parquet.")
    frame = pl.DataFrame([cells(_flat(column)) for column in frame])
    packed = io.BytesIO()  # An archive that a full disk leaves open would complain again as Python exits.
    with (
        TemporaryDirectory() as folder,
        xlsxwriter.Workbook(packed, {"constant_memory": True, "tmpdir": folder}) as workbook,
    ):
        sheet = workbook.add_worksheet()
        sheet.add_write_handler(str, lambda _, *cell: sheet.write_string(*cell))
        sheet.add_write_handler(float, lambda _, r, c, x, *__: None if x - x == 0 else sheet.write_string(r, c, str(x)))
        sheet.write_row(0, 0, frame.columns)
        for number, row in enumerate(frame.iter_rows(), start=1):
            sheet.write_row(number, 0, row)
    file.write(packed.getbuffer())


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
            if (array := column.to_numpy()).dtype == object or array.dtype.names:
                array = _flat(column).cast(pl.String).fill_null("").to_numpy().astype(str)
            with archive.open(f"{column.name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


_parquet = partial(_sunk, sink=lambda frame, file, rows: frame.sink_parquet(file, row_group_size=rows))
_arrow = partial(_sunk, sink=lambda frame, file, rows: frame.sink_ipc(file, record_batch_size=rows))
_WRITERS: dict[str, Callable[[Iterator[Any], IO[bytes]], object]] = {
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


def write_table(pieces: Iterable[Content], path: Path) -> None:
    """Write whole or not at all. No text becomes a formula when a spreadsheet opens it."""
    writer, rest = _WRITERS[table_ending(path)], iter(pieces)
    first = next(rest)
    for column in first if isinstance(first, pl.DataFrame) and writer not in (_parquet, _arrow) else ():
        if _holds_bytes(column.dtype):
            raise InputError(f"{quoted(column.name)} holds bytes", "Write .parquet or .arrow.", place=str(path))
    with replacing(path) as scratch, scratch.open("wb") as file:
        try:
            writer(chain([first], rest), file)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise InputError(f"it cannot be written ({reason_of(error)})", place=str(path)) from error
