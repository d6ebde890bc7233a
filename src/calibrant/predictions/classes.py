"""Every class's probability, a block at a time, so that no n x K array is made."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from calibrant.kernels.jit import Array, read_only
from calibrant.kernels.pool import blocks, map_spans
from calibrant.kernels.softmax import softmax
from calibrant.predictions.errors import InputError
from calibrant.predictions.pairs import Pairs
from calibrant.predictions.predictions import Predictions
from calibrant.predictions.scores import FLOAT32

_R = TypeVar("_R")

_CELLS_PER_BAND = 1 << 24


class ClassProbabilities:
    """The measured rows as an (n, K) matrix of probabilities. One score per row counts as two classes."""

    def __init__(self, predictions: Predictions) -> None:
        if predictions.kind == "confidence":
            raise InputError("classwise measures need every class's score", "Give probabilities or logits.")
        self.predictions = predictions
        self.pairs = predictions.pairs
        self.labels = predictions.labels
        self.n_classes = predictions.n_classes
        self._is_matrix = predictions.view == "top-label"
        self.dtype = predictions.scores.dtype if self._is_matrix else self.pairs.values.dtype
        is_computed = self._is_matrix and predictions.kind == "logits"
        self.precision = max(predictions.scores.precision, FLOAT32) if is_computed else self.pairs.precision

    def block(self, rows: slice | Array) -> Array:
        """Some rows, C-contiguous and within [0, 1]."""
        if not self._is_matrix:
            positive = self.pairs.values[rows]
            return read_only(np.stack([1 - positive, positive], axis=1))
        kept = self.predictions.kept
        scores = self.predictions.scores.block(rows if isinstance(kept, slice) else kept[rows])
        if self.predictions.kind == "probs":
            return read_only(scores.clip(0, 1)) if self.predictions.needs_clipping else scores
        out = np.empty_like(scores)
        softmax(scores, out)
        return read_only(out)

    def map_classes(self, work: Callable[[Pairs], _R]) -> list[_R]:
        """Call `work` on each class against the rest. Columns are gathered a bounded band at a time."""
        width = max(_CELLS_PER_BAND // len(self.labels), 1)
        bands = (range(k, min(k + width, self.n_classes)) for k in range(0, self.n_classes, width))
        return [result for band in bands for result in self._map_band(work, band)]

    def _map_band(self, work: Callable[[Pairs], _R], band: range) -> list[_R]:
        n = len(self.labels)
        columns = np.empty((len(band), n), self.dtype)

        def gather(start: int, stop: int) -> None:
            for part in blocks(start, stop, self.n_classes):
                columns[:, part] = self.block(part)[:, band.start : band.stop].T

        def against_the_rest(j: int) -> Pairs:
            return Pairs(columns[j], (self.labels == band[j]).view(np.uint8), self.pairs.weights, self.precision)

        map_spans(gather, n, self.n_classes)
        spans = map_spans(lambda start, stop: [work(against_the_rest(j)) for j in range(start, stop)], len(band), n)
        return [result for span in spans for result in span]
