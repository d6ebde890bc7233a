"""An accumulator as one array of fixed length that adds elementwise.

It holds the number of accumulators with rows, the counts of rows left out, a description, and the tables.
The description is text. Its bytes and their squares are summed, which shows whether all parts agreed.
"""

import hashlib
import json
from typing import Any

import msgspec
import numpy as np

from calibrant.bins import Binning
from calibrant.kernels.jit import Array
from calibrant.predictions import InputError
from calibrant.predictions.arrays import to_numbers
from calibrant.report.accumulator.consistency import check_description, check_totals, require
from calibrant.report.accumulator.state import Context, RowType, State

_REASONS = "masked", "ignored label", "missing value", "weight 0", "other"
_TEXT = 1024
_MOST_CLASSES = 1 << 19
_LARGEST = RowType("top-label", "probs", _MOST_CLASSES, None, True, False, "cases", 0)


def _slots(binning: Binning) -> tuple[Array, dict[str, Array]]:
    """An array of zeros, and its parts by name."""
    sizes = {"count": 1, "left_out": len(_REASONS), "text": _TEXT, "squares": _TEXT}
    sizes |= {name: table.size for name, table in State(binning, _LARGEST).overall.tables.items()}
    array = np.zeros(sum(sizes.values()))
    return array, dict(zip(sizes, np.split(array, np.cumsum(list(sizes.values()))), strict=False))


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def flattened(binning: Binning, state: State | None, context: Context) -> Array:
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
    for name, table in state.overall.tables.items():
        slots[name][: table.size] = table.reshape(-1)
    return array


def rebuilt(binning: Binning, given: Any) -> tuple[State | None, Context]:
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
    for name, table in state.overall.tables.items():
        table[...] = slots[name][: table.size].reshape(table.shape)
    check_totals(state)
    return state, context
