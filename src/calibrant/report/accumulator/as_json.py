"""An accumulator as JSON and back. docs/scale.md is the specification."""

import hashlib
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from calibrant._version import __version__
from calibrant.bins import Binning
from calibrant.bins.running import RunningTotals
from calibrant.predictions import InputError
from calibrant.predictions.errors import quoted
from calibrant.predictions.files import PathLike
from calibrant.report.accumulator.state import Context, RowType, State

SCHEMA = "calibrant.accumulator/1"


class _Table(msgspec.Struct):
    """The entries that are not 0: their places in the flattened table, and their values."""

    shape: tuple[int, ...]
    at: list[Annotated[int, msgspec.Meta(ge=0)]]
    values: list[float]


class _Totals(msgspec.Struct):
    rows: dict[str, Any]
    cluster_keys: list[Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{16}$")]] | None
    groups: list[tuple[str, float | None]]
    tables: list[dict[str, _Table]]
    sha256: str


class _Saved(msgspec.Struct):
    schema: str
    version: str
    binning: Binning
    context: Context
    totals: _Totals | None


def _sparse(totals: RunningTotals) -> dict[str, _Table]:
    places = {name: np.flatnonzero(table) for name, table in totals.tables.items()}
    return {
        name: _Table(table.shape, places[name].tolist(), table.reshape(-1)[places[name]].tolist())
        for name, table in totals.tables.items()
    }


def _checksum(parts: list[dict[str, _Table]]) -> str:
    digest = hashlib.sha256()
    for tables in parts:
        for name in sorted(tables):
            digest.update(np.array(tables[name].at, "<i8").tobytes() + np.array(tables[name].values, "<f8").tobytes())
    return digest.hexdigest()


def as_json(binning: Binning, state: State | None, context: Context) -> str:
    totals = None
    if state is not None:
        keys = None if state.keys is None else [f"{key:016x}" for key in state.keys.tolist()]
        tables = [_sparse(part) for part in state.parts()]
        totals = _Totals(state.row_type._asdict(), keys, list(state.groups.items()), tables, _checksum(tables))
    saved = _Saved(SCHEMA, __version__, binning, context, totals)
    return msgspec.json.encode(saved, enc_hook=int).decode() + "\n"


def from_file(path: PathLike) -> tuple[Binning, State | None, Context]:
    try:
        data = msgspec.json.decode(Path(path).expanduser().read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        problem = f"it cannot be read ({getattr(error, 'strerror', None) or error})"
        raise InputError(problem, "Give a whole file that Accumulator.save wrote.", argument=str(path)) from None
    schema = data.get("schema") if isinstance(data, dict) else None
    if not (isinstance(schema, str) and schema.startswith("calibrant.accumulator/")):
        raise InputError("it is not an accumulator", "Give a file that Accumulator.save wrote.", argument=str(path))
    if schema != SCHEMA:
        problem = f"its format, {quoted(schema)}, is newer than this release reads ({SCHEMA})"
        raise InputError(problem, "Upgrade Calibrant.", argument=str(path))
    try:
        saved = msgspec.convert(data, _Saved)
        return saved.binning, None if saved.totals is None else _state(saved.binning, saved.totals), saved.context
    except (ValueError, IndexError, OverflowError) as error:
        problem = f"the accumulator is damaged ({getattr(error, 'problem', error)})"
        raise InputError(problem, "Restore the file, or add up the rows again.", argument=str(path)) from None


def _state(binning: Binning, saved: _Totals) -> State:
    if _checksum(saved.tables) != saved.sha256:
        raise ValueError("its tables do not match their checksum")
    rows = msgspec.convert([saved.rows.get(name, ()) for name in RowType._fields], RowType)
    state = State(binning, rows)
    state.admit_groups(dict(saved.groups))
    state.keys = None if saved.cluster_keys is None else np.array([int(k, 16) for k in saved.cluster_keys], np.uint64)
    shapes = [{name: table.shape for name, table in tables.items()} for tables in saved.tables]
    is_named = rows.classes is None or len(rows.classes) == rows.n_classes
    if shapes != [part.layout.shapes() for part in state.parts()] or rows.grouped != bool(saved.groups) or not is_named:
        raise ValueError("its tables do not match its settings")
    for part, tables in zip(state.parts(), saved.tables, strict=True):
        for name, table in tables.items():
            part.tables[name].reshape(-1)[table.at] = table.values
    counts = [part.bin_totals(slice(part.layout.n_groups)).rows.sum(axis=-1) for part in state.parts()]
    if not counts[-1].all() or counts[0].sum() != counts[-1].sum():
        raise ValueError("its groups do not match its tables")
    if state.keys is not None and len(state.keys) != np.count_nonzero(state.overall.tables["units"][0, :, -1]):
        raise ValueError("its clusters do not match its tables")
    return state
