"""Open files by their ending; or by their first bytes, where the ending says nothing."""

import dataclasses
import gzip
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from calibrant.predictions import InputError
from calibrant.predictions.files import reason_of
from calibrant.readers.formats import arrays, columnar, json_tables, text, workbooks
from calibrant.readers.formats.data import Data, first_bytes, opened, stream_contents
from calibrant.readers.formats.limits import check_columns, check_unpacked
from calibrant.readers.names import is_wanted
from calibrant.readers.options import ReadOptions
from calibrant.readers.paths import table_files
from calibrant.readers.sources import Source
from calibrant.readers.stacking import stacked

_Opener = Callable[[Path, Data, ReadOptions], Source]
_WORKBOOKS = ".xlsx .xlsm .xls .ods"


# Each format's opener, endings and first bytes.
_FORMATS: list[tuple[_Opener, str, tuple[bytes, ...]]] = [
    (text.open_text, ".csv .tsv", ()),
    (columnar.open_parquet, ".parquet .pq", (b"PAR1",)),
    (columnar.open_arrow, ".arrow .feather .ipc", (b"ARROW1", b"\xff\xff\xff\xff")),
    (json_tables.open_json, ".json .jsonl .ndjson", (b"{", b"[")),
    (workbooks.open_workbook, _WORKBOOKS, ()),
    (arrays.open_npy, ".npy", (b"\x93NUMPY",)),
    (arrays.open_npz, ".npz", (b"PK\x03\x04",)),
    (arrays.open_safetensors, ".safetensors", ()),
    (arrays.open_torch, ".pt .pth", ()),
    (arrays.refuse_pickle, ".pkl .pickle .p .joblib", (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")),
]


def _ending(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_sheet(paths: Sequence[Path], options: ReadOptions) -> None:
    if options.sheet is not None and not any(_ending(path) in _WORKBOOKS.split() for path in paths):
        raise InputError("--sheet is for workbooks, and this is not one", "Leave it out.", argument=str(paths[0]))


def _opener(path: Path, data: Data) -> _Opener:
    ending, start = _ending(path), first_bytes(data)
    by_ending = (opener for opener, endings, _ in _FORMATS if ending in endings.split())
    by_content = (opener for opener, _, starts in _FORMATS if start.startswith(starts))
    return next(by_ending, None) or next(by_content, text.open_text)


def _unpacked(data: Data) -> Data:
    if isinstance(data, Path) and not data.exists():
        raise InputError("there is no such file")
    if first_bytes(data).startswith(b"\x1f\x8b"):
        pieces, size = [], 0
        with opened(data) as packed, gzip.open(packed) as file:
            while piece := file.read(1 << 24):
                check_unpacked(size := size + len(piece), data)
                pieces.append(piece)
        data = b"".join(pieces)
    if not first_bytes(data):
        raise InputError("it is empty")
    return data


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong. Each format's library has errors of its own for a damaged file."""
    try:
        yield
    except InputError as error:
        raise (error if error.argument else InputError(error.problem, error.remedy, argument=str(path))) from None
    except MemoryError:
        remedy = "Check that it is whole. Parquet, Arrow, NPY and CSV files need not fit in memory."
        raise InputError("there is not enough memory to read it", remedy, argument=str(path)) from None
    except (Exception, pl.exceptions.PanicException) as error:
        reason = reason_of(error) if isinstance(error, Exception) else "it is damaged"
        remedy = "Check that it is whole, and in the format that its ending names."
        raise InputError(f"it cannot be read ({reason})", remedy, argument=str(path)) from error


def _open(path: Path, data: Data, options: ReadOptions) -> Source:
    with _blaming(path):
        data = _unpacked(data)
        source = _opener(path, data)(path, data, options)
        check_columns(len(source.names))

    blamed, slicing = _blaming(path), source.slicing if isinstance(data, Path) else None
    slicing = slicing and dataclasses.replace(slicing, count=blamed(slicing.count), load=blamed(slicing.load))
    return dataclasses.replace(source, loader=blamed(source.load), slicing=slicing)


def open_files(paths: Sequence[Path], options: ReadOptions, streams: Mapping[Path, bytes] | None = None) -> Source:
    """One file, or several as one. `streams` are their `stream_contents`, if those have been read."""
    streams = stream_contents(paths) if streams is None else streams
    sources = [_open(file, streams.get(file, file), options) for file in table_files(paths)]
    return stacked(sources, lambda name: is_wanted(name, options))


def open_source(path: Path) -> Source:
    """A file that goes with the predictions, such as a mask or an answer key."""
    return open_files([path], ReadOptions())
