"""Rows whose labels have not come yet."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from calibrant._base.errors import NoRowsError
from calibrant._base.types import Array
from calibrant.data.arrays import missing
from calibrant.data.predictions import Predictions

NO_LABEL_YET = "no label yet"
_NEEDED = "probs", "logits", "confidence", "classes", "pos_label", "view", "by", "mask"


class Waiting(NamedTuple):
    """Labels of which some may be missing, the other keywords of `Predictions`, and rows to leave out all the same."""

    y: Array
    inputs: Mapping[str, Any]
    unwanted: Sequence[Array] = ()

    def rows(self) -> Predictions | None:
        """Those that lack only a label, with one that stands in for it; None if there are none."""
        if not (is_waiting := missing(self.y)).any():
            return None
        inputs: dict[str, Any] = {name: self.inputs.get(name) for name in _NEEDED}
        stand_ins = self.y[~is_waiting], [inputs["pos_label"]], inputs["classes"], [0]
        label = next(label for labels in stand_ins if labels is not None for label in labels if label is not None)
        leave_out = [("", rows) for rows in (~is_waiting, *self.unwanted)]
        try:
            return Predictions(np.full(len(self.y), label), **inputs, _leave_out=leave_out, _is_batch=True)
        except NoRowsError:
            return None


class LeftOut(dict[str, int]):
    """The counts, by reason, of a batch that has no row to measure; and any rows that wait for a label."""

    def __init__(self, counts: Mapping[str, int], waiting: Waiting | None) -> None:
        super().__init__(counts)
        self.waiting = waiting
