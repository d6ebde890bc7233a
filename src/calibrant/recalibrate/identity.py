"""Tell rows apart by their content."""

from typing import NamedTuple

import numpy as np

from calibrant.kernels.jit import Array, read_only
from calibrant.kernels.keys import hash_rows
from calibrant.kernels.pool import map_spans
from calibrant.predictions import Predictions
from calibrant.predictions.scores import Scores


class FittedRows(NamedTuple):
    """What tells the rows of a fit from those of a test. It stays in memory, and is never saved."""

    keys: Array
    ids: Array | None
    cluster: Array | None


def row_keys(predictions: Predictions) -> Array:
    """A hash of each row's label and, at single precision, its label's score and its first."""
    scores, labels, kept = predictions.scores, read_only(predictions.labels), predictions.kept
    values, columns, keys = scores.values, labels, np.empty(len(labels), np.uint64)
    if values.ndim == 2 and not (scores.is_ready and isinstance(kept, slice)):  # Convert only those two.
        both = np.column_stack([values[kept, 0], values[np.arange(len(values))[kept], labels]])
        block, columns = Scores(both, scores.precision).block(), read_only(np.ones_like(labels))
    else:
        block = scores.block(kept).reshape(len(labels), -1)
    map_spans(lambda a, b: hash_rows(block[a:b], labels[a:b], columns[a:b], keys[a:b]), len(keys), 2)
    return keys


def fingerprint(keys: Array) -> str:
    """The same for the same rows in any order."""
    return f"{int(keys.sum()):016x}"
