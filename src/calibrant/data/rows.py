"""The one pass over the scores, which checks them and leaves a probability, an outcome and two losses per row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from calibrant._base.types import Array, cached_property, read_only
from calibrant._kernels.jit import blocks, map_spans
from calibrant._kernels.lanes import LANES
from calibrant._kernels.ranks import pool_ties
from calibrant._kernels.rows import (
    DOUBTFUL,
    MOMENTS,
    logit_moments,
    probability_losses,
    probability_moments,
    reduce_columns,
    reduce_log_odds,
    reduce_moments,
)
from calibrant.data.device import DeviceRows
from calibrant.data.scores import FLOAT64, Scores, check_probabilities, not_a_number, sum_slack

_R = TypeVar("_R")

FEW_CLASSES = 48  # Up to here, a row is too short to vectorise along.
_ROWS_PER_BLOCK = 1 << 16  # What is made for each of them stays in cache.
_CELLS_PER_BLOCK = 1 << 18
_MOST_SPANS = 16  # Each has its cost in Python, and more threads than this only wait for memory.
SATURATED = 1 - 1e-10  # Above this, a float64 probability no longer tells close logits apart.
_WORK_PER_ROW = 4  # Beside its scores, and counted as so many more of them.


class Levels(NamedTuple):
    """The distinct values in rising order, and the weight of each outcome at each."""

    values: Array
    zeros: Array
    ones: Array


@dataclass(frozen=True, eq=False)
class Pairs:
    """`values` in [0, 1] (float32 or float64), 0/1 `outcomes`, and positive float64 `weights` or None.

    `precision` is that of the source of the values, and decides on which side of a bin edge they fall.
    `log_odds` are those of values that came from logits; for a top label, only if some value is all but 1.
    """

    values: Array
    outcomes: Array
    weights: Array | None
    precision: int
    log_odds: Array | None = None

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: slice | Array) -> "Pairs":
        weights, log_odds = (None if each is None else each[rows] for each in (self.weights, self.log_odds))
        return Pairs(self.values[rows], self.outcomes[rows], weights, self.precision, log_odds)

    def mean(self, per_row: Array) -> float:
        """The weighted mean of one value per row, summed in float64."""
        if self.weights is None:
            return float(per_row.sum(dtype=np.float64)) / len(per_row)
        return float((per_row * self.weights).sum() / self.weights.sum())

    @cached_property
    def ranked(self) -> "Pairs":
        """The rows in order of value. This is the only sort, and everything that needs ranks shares it."""
        if self.weights is not None:
            return replace(self, log_odds=None).take(np.argsort(self.values))
        # A probability's bits sort as it does, and leave room to carry the outcome through the sort.
        keys = self.values.view(f"u{self.values.itemsize}") << 1
        np.bitwise_or(keys, self.outcomes, out=keys, casting="unsafe")
        keys.sort()
        outcomes = keys.astype(np.uint8) & 1
        keys >>= 1
        return Pairs(keys.view(self.values.dtype), outcomes, None, self.precision)

    @cached_property
    def weight_reached(self) -> Array:
        """The running sum of the weights, of rows that have them."""
        return np.cumsum(cast(Array, self.weights))

    @cached_property
    def levels(self) -> Levels:
        ranked = self.ranked
        out = np.empty((3, len(self)))
        weights = None if ranked.weights is None else read_only(ranked.weights)
        count = pool_ties(read_only(ranked.values), read_only(ranked.outcomes), weights, out)
        return Levels(out[0, :count], out[1, :count], out[2, :count])

    @cached_property
    def ranking(self) -> Levels:
        """`levels`, for measures of order alone: large log-odds stay apart, though their probabilities round to 1."""
        values, zeros, ones = levels = self.levels
        low, high = np.searchsorted(values, [1e-300, SATURATED])
        if self.log_odds is None or not (ones[:low].any() or zeros[high:].any()):
            return levels  # Order does not matter among rows that are all right.
        tail = 0.5 / (1 + np.abs(self.log_odds, dtype=np.float64))
        return Pairs(np.where(self.log_odds > 0, 1 - tail, tail), self.outcomes, self.weights, self.precision).levels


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
        map_spans(lambda start, stop: probability_losses(*rows.take(slice(start, stop))), len(self[0]), 4)
        return rows


class DoubtError(Exception):
    """Some row needs the closer look that only `checked_rows` gives."""


def precision_of(scores: Scores, kind: str) -> int:
    """That of the values that are binned."""
    return FLOAT64 if kind == "logits" else scores.precision


def log_odds_of(scores: Scores, kind: str, measured: slice | Array, values: Array) -> Array | None:
    """The `log_odds` of the `Pairs` that have these values."""
    if kind != "logits" or (scores.values.ndim == 2 and values.max() < SATURATED):
        return None
    if scores.values.ndim == 1:
        return scores.block()[measured]
    places = np.flatnonzero(values >= SATURATED)
    rows = np.arange(len(scores.values))[measured][places]

    def span(start: int, stop: int) -> None:
        for part in blocks(start, stop, scores.width, _CELLS_PER_BLOCK):
            log_odds[places[part]] = _top_log_odds(scores.block(rows[part]).copy())

    with np.errstate(divide="ignore"):
        log_odds = np.log(values / (1 - values))
    map_spans(span, len(rows), scores.width)
    return np.asarray(log_odds)


def _top_log_odds(logits: Array) -> Array:
    """The top logit less the log-sum-exp of the others. Changes its argument."""
    tops = np.arange(len(logits)), logits.argmax(axis=1)
    top = logits[tops].astype(np.float64)
    logits[tops] = -np.inf
    second = np.maximum(logits.max(axis=1), np.finfo(logits.dtype).min)
    with np.errstate(divide="ignore", over="ignore"):  # A row with one possible class has infinite log-odds.
        logits -= second[:, None]
        return np.asarray(top - second - np.log(np.exp(logits, out=logits).sum(axis=1)))


def checked_rows(scores: Scores, kind: str, labels: Array, measured: slice | Array) -> tuple[Rows, bool]:
    """The measured rows, and whether some probabilities lie just outside [0, 1]."""
    if kind != "logits" and scores.values.ndim == 1:
        return _probability_vector(scores, kind, labels, measured)
    rows = _empty_rows(scores, kind, len(labels), with_losses=True)
    if isinstance(scores.values, DeviceRows):
        moments = scores.values.moments(labels, kind)
        clean = reduce_moments(moments, scores.width, _wide(labels), _slack(scores, kind), *rows)
    else:
        clean = sum(_map_blocks(scores, lambda part: _reduce(scores, kind, labels, part, rows.take(part))))
    rows = rows if isinstance(measured, slice) else rows.take(measured)
    if has_doubts := clean < len(rows.values):
        doubtful = np.arange(len(labels))[measured][rows.outcomes >= DOUBTFUL]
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
        if not (_are_probabilities(values) and outcomes.view(f"u{outcomes.itemsize}").max() <= 1):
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
        return reduce_log_odds(scores.block(part), _wide(labels[part]), *out)
    labels, slack = _wide(labels[part]), _slack(scores, kind)
    if scores.width <= FEW_CLASSES or scores.is_by_column:
        columns = scores.in_any_layout(part).T
        return reduce_columns(columns, np.empty((len(columns), LANES), scores.dtype), labels, slack, *out)
    moments = np.zeros((MOMENTS, len(labels)))
    find = logit_moments if kind == "logits" else probability_moments
    find(scores.by_row(part), labels, moments, None if out.brier is None else moments[-1])
    return reduce_moments(moments, scores.width, labels, slack, *out)


def _slack(scores: Scores, kind: str) -> float | None:
    return None if kind == "logits" else sum_slack(scores.precision)


def _wide(labels: Array) -> Array:
    """The one type that kernels are compiled for."""
    return read_only(np.ascontiguousarray(labels, np.int64))


def _are_probabilities(values: Array) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


def _probability_vector(scores: Scores, kind: str, labels: Array, measured: slice | Array) -> tuple[Rows, bool]:
    values = scores.block()[measured]
    if has_doubts := not _are_probabilities(values):
        check_probabilities(scores, np.arange(len(labels))[measured][~((values >= 0) & (values <= 1))], kind)
        values = values.clip(0, 1)
    return Rows(values, labels[measured].astype(np.uint8)), has_doubts
