"""Small batches that are plainly valid wait to be read together: reading each would take longer than its rows."""

from typing import Any

import numpy as np

from calibrant.kernels.jit import Array
from calibrant.predictions import Predictions

_SMALL, _MOST_WAITING, _LEAST_COST = 1 << 14, 1 << 17, 1 << 10  # In scores.
_SUM_SLACK = 1e-4  # Well within what is forgiven.
_least, _most = np.minimum.reduce, np.maximum.reduce

Form = tuple[str, Any, Any, tuple[int, ...]]


def form_of(y: Any, kind: str, scores: Any) -> Form | None:
    """What batches must share to be joined; None for those that are not small, plain arrays."""
    if type(y) is not np.ndarray or type(scores) is not np.ndarray or y.shape != scores.shape[:1]:
        return None
    is_plain = y.dtype.char in "?Bilq" and scores.dtype.char in "fd" and y.dtype.isnative and 1 <= scores.ndim <= 2
    return (kind, y.dtype, scores.dtype, scores.shape[1:]) if is_plain and 0 < scores.size <= _SMALL else None


class SmallBatches:
    """`form` is that of a batch which was read in full and added, so that only the values of its like can be wrong."""

    def __init__(self) -> None:
        self.form: Form | None = None
        self.waiting: list[tuple[Array, Array]] = []
        self._size = 0

    def take(self, form: Form, y: Array, scores: Array) -> bool:
        """Keep a copy, unless there is no room or the batch needs a closer look."""
        if form != self.form or self._size >= _MOST_WAITING:
            return False
        y, scores, n_classes = y.copy(), scores.copy(), max(scores.size // len(y), 2)
        low, high = float(_least(scores, None)), float(_most(scores, None))
        if form[0] == "logits":
            is_valid = low > -np.inf and high < np.inf
        else:
            is_valid = low >= 0 and high <= 1 and (scores.ndim == 1 or _most(abs(scores.sum(1) - 1)) <= _SUM_SLACK)
        if not (is_valid and int(_most(y.view(f"u{y.itemsize}"))) < n_classes):  # Unsigned, a negative label is large.
            return False
        self.waiting.append((y, scores))
        self._size += max(scores.size, _LEAST_COST)
        return True

    def joined(self) -> Predictions:
        """The rows that were waiting."""
        y, scores = map(np.concatenate, zip(*self.waiting, strict=True))
        self.waiting, self._size = [], 0
        inputs: Any = {self.form and self.form[0]: scores}
        return Predictions(y, **inputs)
