"""Rows whose labels have not come yet, counted by group."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from calibrant._base.types import Array
from calibrant.data.arrays import missing, numbered
from calibrant.data.levels import name_of

NO_LABEL_YET = "no label yet"


def count_by_group(groups: Array) -> dict[str, int]:
    if not len(groups):
        return {}
    values, numbers = numbered(groups, "by")
    return dict(zip(map(name_of, values), np.bincount(numbers).tolist(), strict=True))


def waiting_by_group(y: Array, grouped: Any, mask: Any, ignored: Sequence[Array]) -> dict[str, int]:
    """Of a table's rows, those that would be measured if they had a label."""
    is_waiting = missing(y) & ~grouped.is_missing
    for rows in (*ignored, *([] if mask is None else [np.ravel(mask) == 0])):
        is_waiting = is_waiting & ~rows if rows.shape == y.shape else is_waiting
    return count_by_group(grouped.names[is_waiting]) if is_waiting.any() else {}


class LeftOut(dict[str, int]):
    """The counts, by reason, of a batch that has no row to measure. `waiting` counts its unlabelled rows by group."""

    def __init__(self, counts: Mapping[str, int], waiting: Mapping[str, int]) -> None:
        super().__init__(counts)
        self.waiting = waiting
