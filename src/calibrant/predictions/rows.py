"""The one pass over the scores: it checks them, and leaves a few numbers per row."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from calibrant.kernels import rows as kernels
from calibrant.kernels.jit import Array, read_only
from calibrant.kernels.lanes import LANES
from calibrant.kernels.pool import blocks, map_spans
from calibrant.predictions.checks import check_probabilities, not_a_number, sum_slack
from calibrant.predictions.device import DeviceRows
from calibrant.predictions.scores import FLOAT64, Scores

_R = TypeVar("_R")

FEW_CLASSES = 48  # Up to here, a row is too short to vectorise along.
_ROWS_PER_BLOCK = 1 << 16  # What is made for each of them stays in cache.
_CELLS_PER_BLOCK = 1 << 18
_MOST_SPANS = 16  # Each has its cost in Python, and more threads than this only wait for memory.
_WORK_PER_ROW = 4  # Beside its scores, and counted as so many more of them.


class Rows(NamedTuple):
    """Per row: what is binned, and the losses, unless they were left for later."""

    values: Array
    outcomes: Array
    brier: Any = None
    nll: Any = None

    def take(self, rows: slice | Array) -> "Rows":
        return Rows._make([array if array is None else array[rows] for array in self])

    def with_losses(self) -> "Rows":
        if self.brier is not None:
            return self
        rows = Rows(read_only(self.values), read_only(self.outcomes), np.empty(len(self[0])), np.empty(len(self[0])))
        map_spans(lambda start, stop: kernels.probability_losses(*rows.take(slice(start, stop))), len(self[0]), 4)
        return rows


class DoubtError(Exception):
    """Some row needs the closer look that only `checked_rows` gives."""


def precision_of(scores: Scores, kind: str) -> int:
    """That of the values that are binned."""
    return FLOAT64 if kind == "logits" else scores.precision


def checked_rows(scores: Scores, kind: str, labels: Array, measured: slice | Array) -> tuple[Rows, bool]:
    """The measured rows, and whether some probabilities lie just outside [0, 1]."""
    if kind != "logits" and scores.values.ndim == 1:
        return _probability_vector(scores, kind, labels, measured)
    rows = _empty_rows(scores, kind, len(labels), with_losses=True)
    if isinstance(scores.values, DeviceRows):
        moments = scores.values.moments(labels, kind)
        clean = kernels.reduce_moments(moments, scores.width, _wide(labels), _slack(scores, kind), *rows)
    else:
        clean = sum(_map_blocks(scores, lambda part: _reduce(scores, kind, labels, part, rows.take(part))))
    rows = rows if isinstance(measured, slice) else rows.take(measured)
    if has_doubts := clean < len(rows.values):
        doubtful = np.arange(len(labels))[measured][rows.outcomes >= kernels.DOUBTFUL]
        if kind == "logits":
            raise not_a_number(scores, doubtful, kind)
        check_probabilities(scores, doubtful, kind)
        rows.outcomes[:] &= 1
    return rows, has_doubts


def map_rows(
    work: Callable[[Rows, slice], _R], scores: Scores, kind: str, labels: Array, with_losses: bool
) -> list[_R]:
    """Call `work` on each block of rows, keeping nothing per row. The labels may be unchecked.

    Without losses, one probability per row is handed on as it is, for `work` to check as it reads.
    """

    def of_block(part: slice) -> _R:
        if kind == "logits" or scores.values.ndim == 2:
            rows = _empty_rows(scores, kind, part.stop - part.start, with_losses)
            if _reduce(scores, kind, labels, part, rows) < len(rows.values):
                raise DoubtError
            return work(rows, part)
        values, outcomes = scores.block(part), labels[part]
        if not with_losses:
            return work(Rows(values, outcomes), part)
        if not (_are_probabilities(values) and np.maximum.reduce(outcomes.view(f"u{outcomes.itemsize}")) <= 1):
            raise DoubtError
        return work(Rows(values, outcomes.astype(np.uint8)).with_losses(), part)

    makes_nothing = scores.values.ndim == 1 and kind != "logits" and not with_losses
    return _map_blocks(scores, of_block, _ROWS_PER_BLOCK * (4 if makes_nothing else 1))


def _map_blocks(scores: Scores, work: Callable[[slice], _R], most_rows: int = 1 << 18) -> list[_R]:
    """On every core. Scores that must be converted come in blocks that stay in cache."""
    n, width = len(scores.values), scores.width
    if n <= most_rows and n * width <= _CELLS_PER_BLOCK:
        return [work(slice(0, n))]
    least_rows = LANES if scores.is_by_column else 1
    rows = most_rows if scores.is_readable else min(most_rows, max(_CELLS_PER_BLOCK // width, least_rows))

    def span(start: int, stop: int) -> list[_R]:
        return [work(part) for part in blocks(start, stop, 1, rows)]

    spans = map_spans(span, n, width + _WORK_PER_ROW, min(_MOST_SPANS, n // least_rows))
    return [result for span in spans for result in span]


def _empty_rows(scores: Scores, kind: str, n: int, with_losses: bool) -> Rows:
    values, outcomes = np.empty(n, np.float64 if kind == "logits" else scores.dtype), np.empty(n, np.uint8)
    return Rows(values, outcomes, np.empty(n), np.empty(n)) if with_losses else Rows(values, outcomes)


def _reduce(scores: Scores, kind: str, labels: Array, part: slice, out: Rows) -> int:
    if scores.values.ndim == 1:
        return kernels.reduce_log_odds(scores.block(part), _wide(labels[part]), *out)
    labels, slack = _wide(labels[part]), _slack(scores, kind)
    if scores.width <= FEW_CLASSES or scores.is_by_column:
        columns = scores.in_any_layout(part).T
        return kernels.reduce_columns(columns, np.empty((len(columns), LANES), scores.dtype), labels, slack, *out)
    moments = np.zeros((kernels.MOMENTS, len(labels)))
    find = kernels.logit_moments if kind == "logits" else kernels.probability_moments
    find(scores.by_row(part), labels, moments, None if out.brier is None else moments[-1])
    return kernels.reduce_moments(moments, scores.width, labels, slack, *out)


def _slack(scores: Scores, kind: str) -> float | None:
    return None if kind == "logits" else sum_slack(scores.precision)


def _wide(labels: Array) -> Array:
    """The one type that kernels are compiled for."""
    return read_only(np.ascontiguousarray(labels, np.int64))


def _are_probabilities(values: Array) -> bool:
    return bool(np.minimum.reduce(values) >= 0 and np.maximum.reduce(values) <= 1)


def _probability_vector(scores: Scores, kind: str, labels: Array, measured: slice | Array) -> tuple[Rows, bool]:
    values = scores.block()[measured]
    if has_doubts := not _are_probabilities(values):
        check_probabilities(scores, np.arange(len(labels))[measured][~((values >= 0) & (values <= 1))], kind)
        values = values.clip(0, 1)
    return Rows(values, labels[measured].astype(np.uint8)), has_doubts
