"""How much noise weighted rows carry. Without weights, every row weight here is 1."""

import numpy as np

from calibrant.bins.totals import BinTotals, ratio
from calibrant.kernels.jit import Array

_CLEAR_DEPENDENCE = 3.0  # In standard errors.
_FEW_ROWS = 15  # Of the rarer outcome. So few may not show that weights follow it.


def row_weight(totals: BinTotals) -> Array:
    """The weight that one independent row carries in each bin.

    Where weights are set before the outcome, it follows from the rows as they are. Where they follow
    the outcome, as when classes are balanced, a row with the other outcome would have had another weight.
    """
    rows, weight, squared = totals.by_outcome()
    if np.array_equal(rows, weight) and np.array_equal(rows, squared):
        return np.ones(totals.weight.shape)
    fixed = ratio(totals.fixed_weight_variance, totals.bernoulli_variance)
    fixed = np.where(fixed > 0, fixed, ratio(totals.squared_weight, totals.weight))
    by_outcome, is_in_doubt = _by_outcome(totals), rows.sum(axis=-2).min(axis=-1, keepdims=True) <= _FEW_ROWS
    return np.where(_follow_outcome(totals)[..., None], by_outcome, np.maximum(fixed, by_outcome * is_in_doubt))


def lacks_an_outcome(totals: BinTotals) -> Array:
    """Weighted rows then say nothing of what a row with the other outcome would weigh, so no variance is known."""
    return np.asarray(~totals.by_outcome()[0].any(axis=-2).all(axis=-1))


def null_variance(totals: BinTotals) -> Array:
    """W: the variance of each bin's residual if the model is calibrated."""
    return np.asarray(row_weight(totals) * totals.bernoulli_variance)


def unseen_row_weight(totals: BinTotals) -> Array:
    """The weight of one more row, for the terms that allow for errors not yet seen."""
    squared = np.maximum(totals.squared_weight.sum(axis=-1), (row_weight(totals) * totals.weight).sum(axis=-1))
    return ratio(squared, totals.total)


def _follow_outcome(totals: BinTotals) -> Array:
    """Whether, within bins, the 1s weigh clearly more or less than shuffling the outcomes would leave them."""
    rows, weight, _ = totals.by_outcome()
    mean = ratio(totals.weight, totals.rows)
    variance = np.maximum(ratio(totals.squared_weight, totals.rows) - mean**2, 0)
    excess = (weight[..., 1] - rows[..., 1] * mean).sum(axis=-1)
    spread = (ratio(rows[..., 0] * rows[..., 1], totals.rows - 1) * variance).sum(axis=-1)
    return np.asarray(excess**2 > _CLEAR_DEPENDENCE**2 * spread + (1e-9 * totals.total) ** 2)


def _by_outcome(totals: BinTotals) -> Array:
    """Each outcome's size-biased mean weight, mixed by its part of the variance.

    One row typical of the outcome over all bins is added, to stand in where a bin has none.
    """
    rows, weight, squared = totals.by_outcome()
    padded = [sums + ratio(sums.sum(-2, keepdims=True), rows.sum(-2, keepdims=True)) for sums in (squared, weight)]
    typical = ratio(*padded)
    return np.asarray(typical[..., 1] + (typical[..., 0] - typical[..., 1]) * totals.confidence)
