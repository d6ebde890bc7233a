"""An accumulator as JSON and back. docs/scale.md is the specification."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from calibrant._version import __version__
from calibrant.bins import Binning
from calibrant.kernels.jit import Array
from calibrant.predictions import InputError
from calibrant.predictions.errors import quoted
from calibrant.predictions.files import PathLike
from calibrant.predictions.text import shortened
from calibrant.report.accumulator.consistency import check_description, check_totals, require
from calibrant.report.accumulator.state import Context, RowType, State

SCHEMA = "calibrant.accumulator/1"


class _Table(msgspec.Struct):
    """The entries that are not 0: their places in the flattened table, and their values."""

    shape: tuple[int, ...]
    at: list[int]
    values: list[float]


class _Totals(msgspec.Struct):
    rows: dict[str, Any]
    cluster_keys: list[Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]] | None
    groups: list[tuple[str, float | None]]
    tables: list[dict[str, _Table]]
    sha256: str


class _Heading(msgspec.Struct):
    schema: Any = None


class _Saved(msgspec.Struct):
    schema: str
    version: str
    binning: Binning
    context: Context
    totals: _Totals | None


class _Entries(NamedTuple):
    at: Array
    values: Array


def _entries_of(table: Array) -> _Entries:
    at = np.flatnonzero(table != 0)
    return _Entries(at.astype("<i8", copy=False), table.reshape(-1)[at].astype("<f8", copy=False))


def _checksum(parts: Iterable[dict[str, _Entries]]) -> str:
    digest = hashlib.sha256()
    for tables in parts:
        for name in sorted(tables):
            digest.update(tables[name].at.data)
            digest.update(tables[name].values.data)
    return digest.hexdigest()


def as_json(binning: Binning, state: State | None, context: Context) -> str:
    totals = None
    if state is not None:
        keys = None if state.keys is None else [f"{key:016x}" for key in state.keys.tolist()]
        entries = [{name: _entries_of(table) for name, table in part.tables.items()} for part in state.parts()]
        tables = [
            {name: _Table(part.tables[name].shape, at.tolist(), values.tolist()) for name, (at, values) in own.items()}
            for part, own in zip(state.parts(), entries, strict=True)
        ]
        groups = list(zip(state.groups, state.positions, strict=True))
        totals = _Totals(state.row_type._asdict(), keys, groups, tables, _checksum(entries))
    saved = _Saved(SCHEMA, __version__, binning, context, totals)
    try:
        return msgspec.json.encode(saved, enc_hook=int).decode() + "\n"
    except UnicodeEncodeError as error:
        raise InputError(f"the name {quoted(error.object)} is not valid Unicode", "Rename it, or pickle.") from None


def from_file(path: PathLike) -> tuple[Binning, State | None, Context]:
    try:
        with Path(path).expanduser().open("rb") as file:  # Another kind of file is not read to its end.
            text = file.read() if file.peek(1).lstrip().startswith(b"{") else b"{}"
        schema = msgspec.json.decode(text, type=_Heading).schema
    except (OSError, ValueError, RecursionError) as error:
        problem = f"it cannot be read ({getattr(error, 'strerror', None) or error})"
        raise InputError(problem, "Give a whole file that Accumulator.save wrote.", argument=str(path)) from None
    if not (isinstance(schema, str) and schema.startswith("calibrant.accumulator/")):
        raise InputError("it is not an accumulator", "Give a file that Accumulator.save wrote.", argument=str(path))
    if schema != SCHEMA:
        problem = f"its format, {quoted(schema)}, is newer than this release reads ({SCHEMA})"
        raise InputError(problem, "Upgrade Calibrant.", argument=str(path))
    try:
        saved = msgspec.json.decode(text, type=_Saved)
        return saved.binning, _state(saved), saved.context
    except (ValueError, OverflowError, RecursionError) as error:
        problem = f"the accumulator is damaged ({shortened(str(getattr(error, 'problem', error)), 200)})"
        raise InputError(problem, "Restore the file, or add up the rows again.", argument=str(path)) from None


def _state(saved: _Saved) -> State | None:
    rows = None
    if (totals := saved.totals) is not None:
        rows = msgspec.convert([totals.rows.get(name, ()) for name in RowType._fields], RowType)
    check_description(rows, saved.context, saved.binning.strategy)
    if totals is None or rows is None:
        return None
    entries = [
        {name: _Entries(np.fromiter(t.at, "<i8"), np.fromiter(t.values, "<f8")) for name, t in tables.items()}
        for tables in totals.tables
    ]
    if _checksum(entries) != totals.sha256:
        raise ValueError("its tables do not match their checksum")
    state = State(saved.binning, rows)
    state.admit_groups(dict(totals.groups))
    state.keys = None if totals.cluster_keys is None else np.array([int(k, 16) for k in totals.cluster_keys], np.uint64)
    shapes = [{name: table.shape for name, table in tables.items()} for tables in totals.tables]
    require(shapes == [part.layout.shapes() for part in state.parts()], "tables' shapes")
    for part, own in zip(state.parts(), entries, strict=True):
        for name, (at, values) in own.items():
            table = part.tables[name].reshape(-1)
            require(len(at) == len(values) and (at >= 0).all() and (at < table.size).all(), "tables' places")
            table[at] = values
    check_totals(state)
    return state
