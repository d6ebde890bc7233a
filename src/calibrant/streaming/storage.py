"""An accumulator as JSON or as one array, and whether totals from outside could have come from rows.

docs/scale.md specifies the JSON. The array holds the number of accumulators with rows, the counts of rows left out,
a description, and the tables. The description's bytes and their squares are summed, which shows whether parts agreed.
"""

import hashlib
import json
from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import msgspec
import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.saved import SavedFormat
from calibrant._base.types import Array, PathLike
from calibrant._base.wording import quoted
from calibrant._kernels.bins import MARK_SUMS
from calibrant._version import __version__
from calibrant.data.arrays import to_numbers
from calibrant.data.scores import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from calibrant.evaluation.builder import Context
from calibrant.stats.binning import Binning
from calibrant.stats.clusters import MOST_UNITS
from calibrant.streaming.state import RowType, State
from calibrant.streaming.totals import RunningTotals

if TYPE_CHECKING:
    from calibrant.streaming.labels import LabelTotals

_FORMAT = SavedFormat("accumulator", 3, "add up the rows again")

_REASONS = "masked", "ignored label", "missing value", "weight 0", "other"
_TEXT = 1024
_MOST_CLASSES = 1 << 19
_LARGEST = RowType("top-label", "probs", _MOST_CLASSES, None, True, False, "cases", 0)

_MOST_ROWS = 1e13
_LEAST_WEIGHT, _MOST_WEIGHT = 1e-70, 1e70
_SLACK = 1e-4  # Far more than sums in different orders can differ by.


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


class _Label(msgspec.Struct):
    context: Context
    totals: _Totals | None


class _Labels(msgspec.Struct):
    n: int
    each: dict[str, _Label]


class _Saved(msgspec.Struct, omit_defaults=True):
    schema: str
    version: str
    binning: Binning
    context: Context
    totals: _Totals | None
    labels: _Labels | None = None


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


def _totals_of(state: State | None) -> _Totals | None:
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
    return totals


def as_json(binning: Binning, state: State | None, context: Context, labels: "LabelTotals | None" = None) -> str:
    saved = _Saved(_FORMAT.schema, __version__, binning, context, _totals_of(state))
    if labels is not None:
        each = {name: _Label(own, _totals_of(labels.states.get(name))) for name, own in labels.contexts.items()}
        saved.labels = _Labels(labels.n, each)
    try:
        return msgspec.json.encode(saved, enc_hook=int).decode() + "\n"
    except UnicodeEncodeError as error:
        raise InputError(f"the name {quoted(error.object)} is not valid Unicode", "Rename it, or pickle.") from None


def from_json(path: PathLike) -> tuple[Binning, State | None, Context, "LabelTotals | None"]:
    def build(text: bytes) -> tuple[Binning, State | None, Context, "LabelTotals | None"]:
        try:
            saved = msgspec.json.decode(text, type=_Saved)
            return saved.binning, _state(saved), saved.context, _label_totals(saved)
        except InputError as error:  # Such as from bins that cannot be.
            raise _FORMAT.damaged(error) from None

    return _FORMAT.load(path, build)


def _label_totals(saved: _Saved) -> "LabelTotals | None":
    if saved.labels is None:
        return None
    from calibrant.streaming.labels import LabelTotals

    each, n = saved.labels.each, saved.labels.n
    found = {
        name: _state(msgspec.structs.replace(saved, context=o.context, totals=o.totals)) for name, o in each.items()
    }
    states = {name: state for name, state in found.items() if state is not None}
    require(saved.totals is None and bool(states), "labels")
    require([state.row_type.view == "positive-class" for state in states.values()], "labels")
    require([state.overall.bin_totals().rows.sum() <= n <= _MOST_ROWS for state in states.values()], "rows")
    return LabelTotals({name: own.context for name, own in each.items()}, states, n)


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
    if saved.schema.endswith("/1") and shapes and "by_class" in state.overall.tables:  # It had no such table.
        shapes[0]["by_class"] = state.overall.tables["by_class"].shape
    require(shapes == [part.layout.shapes() for part in state.parts()], "tables' shapes")
    for part, own in zip(state.parts(), entries, strict=True):
        for name, (at, values) in own.items():
            table = part.tables[name].reshape(-1)
            require(len(at) == len(values) and (at >= 0).all() and (at < table.size).all(), "tables' places")
            table[at] = values
    check_totals(state)
    return state


def _slots(binning: Binning) -> tuple[Array, dict[str, Array]]:
    """An array of zeros, and its parts by name."""
    sizes = {"count": 1, "left_out": len(_REASONS), "text": _TEXT, "squares": _TEXT}
    sizes |= {name: table.size for name, table in State(binning, _LARGEST).overall.tables.items()}
    array = np.zeros(sum(sizes.values()))
    return array, dict(zip(sizes, np.split(array, np.cumsum(list(sizes.values()))), strict=False))


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def as_array(binning: Binning, state: State | None, context: Context) -> Array:
    array, slots = _slots(binning)
    for reason, count in context.left_out.items():
        slots["left_out"][_REASONS.index(reason) if reason in _REASONS else -1] += count
    if state is None:
        return array
    rows = state.row_type
    if rows.grouped or rows.clusters == "named" or rows.n_classes > _MOST_CLASSES:
        problem = f"groups, named clusters and over {_MOST_CLASSES:,} classes do not fit in an array of fixed length"
        raise InputError(problem, "Pickle or save the accumulators, and add them with +.")
    # A report without its classwise part names only the positive class.
    positive = str((rows.classes or (0, 1))[1])[:40]
    names = (f"not {positive}", positive) if rows.view == "positive-class" and positive != "1" else None
    agreed = _digest(binning), _digest(rows.classes if rows.view == "top-label" else None)
    text = json.dumps([*agreed, rows._replace(classes=names)], ensure_ascii=False).ljust(_TEXT).encode()[:_TEXT]
    slots["count"][0], slots["text"][:] = 1, np.frombuffer(text, np.uint8)
    slots["squares"][:] = slots["text"] ** 2
    for name in slots.keys() & (tables := state.overall.tables).keys():
        slots[name][: tables[name].size] = tables[name].reshape(-1)
    return array


def from_array(binning: Binning, given: Any) -> tuple[State | None, Context]:
    (array, slots), numbers = _slots(binning), to_numbers(given, "array")
    remedy = "Give a sum of to_array() from accumulators with the same settings and the same kind of rows."
    if numbers.shape != array.shape or numbers.dtype != np.float64:
        raise InputError(f"it is not {array.size:,} numbers in float64", remedy, argument="array")
    array[:] = numbers
    try:
        return _contents(binning, slots)
    except ValueError as error:
        raise InputError(str(error), remedy, argument="array") from None


def _contents(binning: Binning, slots: dict[str, Array]) -> tuple[State | None, Context]:
    count, left_out = slots["count"][0], slots["left_out"]
    require(0 <= count < 1e9 and np.isfinite(left_out).all() and np.abs(slots["text"]).max() <= 255 * count, "counts")
    context, rows = Context(left_out={why: int(n) for why, n in zip(_REASONS, left_out, strict=True) if n}), None
    if count:
        letters = np.rint(slots["text"] / count)
        is_shared = (slots["text"] == letters * count).all() and (slots["squares"] == letters**2 * count).all()
        text = letters.astype(np.uint8).tobytes()
        if not (is_shared and text.startswith(f'["{_digest(binning)}"'.encode())):
            raise ValueError("its parts differ in their settings or their kind of rows")
        rows = msgspec.json.decode(text, type=tuple[str, str, RowType])[2]
    check_description(rows, context, binning.strategy)
    if rows is None:
        return None, context
    require(rows.n_classes <= _MOST_CLASSES and rows.clusters != "named", "classes or clusters")
    state = State(binning, rows)
    for name in slots.keys() & (tables := state.overall.tables).keys():
        tables[name][...] = slots[name][: tables[name].size].reshape(tables[name].shape)
    check_totals(state)
    return state, context


def require(holds: object, what: str) -> None:
    if not np.all(holds):  # type: ignore[call-overload]
        raise ValueError(f"its {what} do not fit the rest")


def check_description(rows: RowType | None, context: Context, strategy: str) -> None:
    require([0 <= count <= _MOST_ROWS for count in context.left_out.values()], "rows left out")
    if rows is not None:
        require(rows.n_classes == 2 or (rows.n_classes > 2 and rows.view == "top-label"), "classes")
        require([0 <= k < rows.n_classes for k in context.skipped_classes], "classes")
        require(rows.classes is None or len(rows.classes) == rows.n_classes, "classes")
        require((rows.view == "confidence") == (rows.kind == "confidence"), "scores")
        require(rows.precision in (BFLOAT16, FLOAT16, FLOAT32, FLOAT64), "scores")
        require(rows.clusters is None or strategy == "uniform", "clusters")


def check_totals(state: State) -> None:
    """Raises ValueError."""
    with np.errstate(all="ignore"):  # What overflows fails a comparison.
        overall, *of_groups = (_checked_sums(part) for part in state.parts())
        for own in of_groups:
            require(_agree(own.sum(axis=0), overall[0]), "groups")
    positions = [abs(position) for position in state.positions if position is not None]
    require(state.row_type.grouped == bool(state.groups) and np.isfinite(positions).all(), "groups")
    if state.row_type.clusters == "cases":
        require([part.tables["cases"][: part.layout.n_groups].min() >= 1 for part in state.parts()], "clusters")
    if (keys := state.keys) is not None:
        require(state.row_type.clusters == "named" and (keys[1:] > keys[:-1]).all(), "clusters")
        require(np.array_equal(np.flatnonzero(state.overall.tables["units"][0, :, -1]), range(len(keys))), "clusters")
        require([not part.tables["units"][:, len(keys) :].any() for part in state.parts()], "clusters")


def _checked_sums(part: RunningTotals) -> Array:
    """Each group's `[outcome, sum]`."""
    count, n_bins = part.layout.n_groups or 1, part.layout.binning.n_bins
    require([np.isfinite(table).all() and not table[count:].any() for table in part.tables.values()], "tables")
    tables = {name: table[:count] for name, table in part.tables.items()}
    bins, grid, scores, units = (tables[name] for name in ("bins", "grid", "scores", "units"))
    cells, marks = grid[..., :-MARK_SUMS].reshape(count, -1, *bins.shape[2:]), grid[..., -MARK_SUMS:]
    require(_are_of_rows(bins) and _are_of_rows(cells), "sums")
    sums = bins[:, :n_bins].sum(axis=1)
    weight, rows = sums[..., 0].sum(axis=1), sums[..., 3].sum(axis=1)
    require((rows >= 1) & (rows <= _MOST_ROWS), "groups")
    require(_agree(bins[:, n_bins:].sum(axis=1), sums) and _agree(cells.sum(axis=1), sums), "bins")
    require(marks[..., [0, -1]] == cells[..., 3].sum(axis=-1, keepdims=True), "cells")
    require((marks >= 0) & (marks <= marks[..., :1] * 2**22), "cells")
    most = np.column_stack([weight, 2.1 * weight, np.full(count, np.inf), weight, rows])
    require((scores >= -0.1 * weight[:, None]) & (scores <= most * (1 + _SLACK)), "losses")
    require(tables["classes"].min() >= 0 and _agree(tables["classes"].sum(axis=1), weight), "classes")
    require((tables["cases"] >= 0) & (tables["cases"] <= rows[:, None]), "clusters")
    if "by_class" in tables:
        counted = tables["by_class"][..., 3].sum(axis=(2, 3))
        require(_are_of_rows(tables["by_class"]) and counted.min() == counted.max() <= rows[0], "classes")
    if units.shape[1] == MOST_UNITS:
        require(_agree(units[..., -1].sum(axis=1), weight), "clusters")
        require(np.abs(units[..., :-1]).max(axis=-1) <= units[..., -1] * (1 + _SLACK), "clusters")
        gaps = units[..., :-1].sum(axis=1) - (bins[..., 1, 1] - bins[..., 0, 1])
        require(np.abs(gaps) <= _SLACK * bins[..., 0].sum(axis=-1), "clusters")
        require((tables["sketch"] >= 0) & (tables["sketch"] <= 1), "clusters")
    return np.asarray(sums)


def _agree(first: Array, second: Array) -> bool:
    return bool(np.allclose(first, second, _SLACK, 1e-300))


def _are_of_rows(sums: Array) -> bool:
    """Whether each set of sums is that of a whole number of rows with allowed weights, and misses from 0 to 1."""
    is_filled = sums[..., 3] > 0
    filled = sums[is_filled]
    weight, miss, square, rows = filled[:, :4].T
    chains = [(0, square, miss, weight), (miss * (miss / weight), square + 1e-200)]
    if sums.shape[-1] == 4:
        chains.append((rows, weight, rows))
    else:
        chains += [(0, *filled[:, 6:3:-1].T, weight**2), (weight**2 / rows, filled[:, 4])]
        chains.append((_LEAST_WEIGHT, weight / rows, _MOST_WEIGHT))
    is_rising = all(np.all(low <= high * (1 + _SLACK)) for chain in chains for low, high in pairwise(chain))
    return bool(is_rising and (rows == rows.round()).all() and np.count_nonzero(sums) == np.count_nonzero(filled))
