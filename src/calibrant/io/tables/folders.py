"""A folder that holds one table in parts, as Spark, Dask, Polars and pandas write it."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from calibrant._base.errors import InputError
from calibrant._base.wording import listed, natural
from calibrant.data.names import are_numbered, comma_list, folded
from calibrant.io.files import File
from calibrant.io.options import ReadOptions
from calibrant.io.tables.source import Source, is_wanted

_PARQUET = ".parquet", ".pq", ".parq"
_KINDS = _PARQUET, (".arrow", ".feather", ".ipc"), (".csv", ".tsv"), (".jsonl", ".ndjson"), (".json",), (".npz",)
# These keep removed rows' files beside the live ones, and only their own record tells which is which.
_VERSIONED = {
    "_delta_log": ("a Delta", "polars.scan_delta({!r}).sink_parquet('predictions.parquet')"),
    "metadata/*.metadata.json": ("an Iceberg", "polars.scan_iceberg(table).sink_parquet('predictions.parquet')"),
    ".hoodie": ("a Hudi", "spark.read.format('hudi').load({!r}).write.parquet('predictions')"),
}
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _refuse_unread(error: OSError) -> None:
    raise InputError(f"it cannot be read ({error.strerror})", place=error.filename)


def _files_in(folder: Path) -> Iterator[Path]:
    for place, inner, names in os.walk(folder, onerror=_refuse_unread, followlinks=True):
        for pattern, (kind, export) in _VERSIONED.items():
            if any(Path(place).glob(pattern)):
                problem = f"it is {kind} table, whose files include rows that were removed"
                raise InputError(problem, f"Export its live rows in Python: {export.format(place)}", place=place)
        inner[:] = [name for name in inner if not _is_hidden(name)]
        yield from (Path(place, name) for name in names if not _is_hidden(name))


def _ending(file: File) -> str:
    return ".parquet" if not file.ending and file.start.startswith(b"PAR1") else file.ending


def parts_of(folder: Path, options: ReadOptions, open_file: Callable[[File], Source]) -> list[File]:
    """The table's files, at any depth. Files of labels, masks and settings may lie beside them."""
    others = {Path(path).expanduser().resolve() for path in (options.label_file, options.mask) if path is not None}
    paths = sorted((path for path in _files_in(folder) if path.resolve() not in others), key=lambda p: natural(str(p)))
    files = [File(path, path) for path in paths]
    kinds = [found for endings in _KINDS if (found := [file for file in files if _ending(file) in endings])]
    pattern = folder / f"*{kinds[0][0].ending if kinds else '.csv'}"
    remedy = f"Name the files to read, as in {str(pattern)!r}."
    if not kinds:
        raise InputError("the folder holds no log and no table", remedy, place=str(folder))
    parts, *rest = kinds
    if _ending(parts[0]) not in _PARQUET:
        names = [file.path.name for file in parts]
        if not (are_numbered(names) or all(name.startswith("part") for name in names)):
            raise InputError(f"{listed(names, 3)} are not named as the parts of one table", remedy, place=str(folder))
        parts = [file for file in parts if file.start or not file.is_stored] or parts  # Spark writes empty parts.
    wanted = [name for name in open_file(parts[0]).names if is_wanted(name, options)] if rest else []
    for file in (file for kind in rest for file in kind) if wanted else ():
        if _has_columns(file, wanted, open_file):
            problem = f"{file.path.name} has the columns of {parts[0].path.name}, and may hold a copy or further rows"
            raise InputError(problem, remedy, place=str(folder))
    return parts


def _has_columns(file: File, names: Sequence[str], open_file: Callable[[File], Source]) -> bool:
    with suppress(InputError):
        return None not in map(open_file(file).find, names)
    return False


def partitions_of(files: Sequence[File], named: Sequence[File], by: Any = None) -> list[dict[str, str | None]]:
    """The cells that folders such as site=north give to each file's rows, below the folder that holds all of them.

    A folder above counts only if `by` names it, as when one day's partition is read alone.
    """
    asked = {folded(item.partition(":")[0]) for item in comma_list(by or [])}
    folders = [os.path.abspath(file.path if file.path.is_dir() else file.path.parent) for file in named]
    depth = len(Path(os.path.commonpath(folders)).parts)
    found = []
    for file in files:
        every = (re.fullmatch(r"([^=]+)=(.*)", name) for name in Path(os.path.abspath(file.path)).parts[:-1])
        pairs = (pair for k, pair in enumerate(every) if pair and (k >= depth or folded(unquote(pair[1])) in asked))
        found.append({unquote(pair[1]): unquote(pair[2]) for pair in pairs if pair and pair[2] != _NO_VALUE})
    keys = dict.fromkeys(key for cells in found for key in cells)
    return [{key: cells.get(key) for key in keys} for cells in found]
