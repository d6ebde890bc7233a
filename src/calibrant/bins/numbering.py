"""Groups, clusters and ids as numbers from 0, in an order that does not depend on the rows'."""

from typing import Any

import numpy as np

from calibrant.kernels.jit import Array
from calibrant.predictions import InputError
from calibrant.predictions.arrays import missing
from calibrant.predictions.repeats import without_repeats
from calibrant.predictions.text import natural

_MOST_COUNTED = 1 << 22


def numbered(values: Array, argument: str) -> tuple[Array, Array]:
    """The distinct values in natural order (2 before 10), and each row's place among them."""
    if (
        values.dtype.kind in "biu"
        and int(values.max()) - (least := int(values.min())) < _MOST_COUNTED
        and least < 2**62
    ):
        offsets = values if least == 0 and values.dtype.kind == "i" else values.astype(np.int64) - least
        present = np.zeros(int(values.max()) - least + 1, bool)
        present[offsets] = True
        places = offsets if present.all() else (np.cumsum(present, dtype=np.int32) - 1)[offsets]
        return (np.flatnonzero(present) + least).astype(values.dtype), places
    if values.dtype.kind in "OUST":
        fewer, repeats = without_repeats(values)
        distinct, places = _numbered_names(fewer.tolist(), argument)
        places = places[repeats]
    else:
        distinct, places = np.unique(values, return_inverse=True)
    if missing(distinct).any():
        rows = np.flatnonzero(missing(values))
        remedy = "Fill it in, or remove such rows."
        raise InputError("the value is missing", remedy, argument=argument, row=int(rows[0]), count=rows.size)
    return distinct, places


def _numbered_names(names: list[Any], argument: str) -> tuple[Array, Array]:
    first_row: dict[Any, int] = {}
    try:
        first_rows = np.fromiter(map(first_row.setdefault, names, range(len(names))), np.int64, len(names))
    except TypeError:
        raise InputError("a value is a list or a mapping", "Give one name per row.", argument=argument) from None
    ordered = sorted(first_row, key=_natural if argument == "by" else str)
    place = np.empty(len(names), np.int32)
    place[list(map(first_row.__getitem__, ordered))] = np.arange(len(ordered))
    return np.fromiter(ordered, object, len(ordered)), place[first_rows]


def _natural(value: Any) -> list[Any]:
    if isinstance(value, (int, float)):
        return ["", value]
    return [*natural(str(value)), -1, str(value)]
