"""The calibration curve that all the rows share. A segment is judged by how far it departs from that."""

from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant.stats.totals import ratio

_STEPS, _OCTAVES = 64, 30  # Bins in each halving of a probability's distance from 0 or 1.
_HALF = _STEPS * _OCTAVES + 1
N_KEYS = 4 * _HALF
_RIDGE = 0.01
_LEAST_LEFT = 0.25  # Below this, a segment is mostly a range of the scores, and the curve's own misfit would count.
_LEAST = 2.0 ** -(_OCTAVES + 2)


def keys_of(values: Array, outcomes: Array) -> Array:
    """Twice each row's bin, plus its outcome. A float's leading bits are its logarithm, near enough for bins."""
    near = np.minimum(values, 1 - values).astype(np.float32)
    steps = ((near.view(np.int32) >> 17) - (126 - _OCTAVES) * _STEPS).clip(0, _HALF - 1).astype(np.uint16)
    return np.asarray(np.where(values > 0.5, 2 * _HALF - 1 - steps, steps) * 2 + outcomes, np.uint16)


def _logistic(log_odds: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-log_odds.clip(-30, 30))))


def _hats(log_odds: Array, rows: Array) -> Array:
    """A basis of broken lines, with more knots for more rows. Exact zeros and ones are free of their neighbours."""
    n = rows.sum()
    shares = np.linspace(0, 1, int(np.clip(n ** (1 / 3) / 2, 6, 64)))
    places = np.searchsorted(rows.cumsum(), shares * n).clip(max=len(rows) - 1)
    inside = log_odds[np.abs(log_odds) < _OCTAVES * np.log(2)]
    knots = np.unique(np.concatenate([log_odds[places], inside[:1], inside[-1:]]))
    return np.stack([np.interp(log_odds, knots, unit) for unit in np.eye(len(knots))], axis=1)


def _fitted(hats: Array, offset: Array, counts: Array) -> Array:
    """Logistic regression of `counts[bin, outcome]`, by Newton's method from the model's own log-odds."""
    total, ridge, beta = counts.sum(axis=1), _RIDGE * np.eye(hats.shape[1]), np.zeros(hats.shape[1])

    def loss(beta: Array) -> float:
        log_odds = offset + hats @ beta
        return float(
            total @ np.log1p(np.exp(log_odds.clip(max=700))) - counts[:, 1] @ log_odds + beta @ ridge @ beta / 2
        )

    reached = loss(beta)
    for _ in range(100):
        mean = _logistic(offset + hats @ beta)
        slope = hats.T @ (counts[:, 1] - total * mean) - ridge @ beta
        step = np.linalg.solve((hats.T * (total * mean * (1 - mean))) @ hats + ridge, slope)
        if step @ slope < max(1e-3, 1e-14 * reached):
            break
        while (lower := loss(beta + step)) > reached and np.abs(step).max() > 1e-9:
            step /= 2
        beta, reached = beta + step, lower
    return _logistic(offset + hats @ beta)


class Curve(NamedTuple):
    """The curve's basis, `hats[bin, knot]`, and what a row of weight 1 adds to a segment's sums, `terms[key, term]`.

    The terms are its residual from the curve, its part in the curve's level, the residual's variance, a variance that
    also holds if the model is right, and the residual's third and fourth cumulants.
    """

    hats: Array
    terms: Array

    def unabsorbed(self, inside: Array, keys: Array, weights: Array) -> Array:
        """The share of each segment's variance that the curve's shape does not absorb, from `inside[segment, row]`.

        The curve bends towards a segment that fills a range of the scores, which hides its noise with its error.
        """
        hats, inside = self.hats[keys // 2], inside.astype(np.float32)
        level, variance = weights * self.terms[keys, 1], weights**2 * self.terms[keys, 2]
        pulls, noises = hats * level[:, None], hats * variance[:, None]
        bends = (inside @ pulls) @ np.linalg.pinv((hats.T @ pulls).astype(np.float64), 1e-6, hermitian=True)
        own, share = inside @ variance, inside @ level / level.sum()
        left = own + ((bends @ (hats.T @ noises) - 2 * inside @ noises) * bends).sum(axis=1)
        centred = own * (1 - share) ** 2 + (variance.sum() - own) * share**2
        return np.where(centred > 0, ratio(left, centred), 1).clip(min=_LEAST_LEFT)


def shared_curve(rows: Array, weight: Array, predicted: Array) -> Curve:
    """From these totals of each key."""
    filled = rows[::2] + rows[1::2] > 0
    rows, weight, predicted = (totals.reshape(-1, 2)[filled] for totals in (rows, weight, predicted))
    p = ratio(predicted.sum(axis=1), weight.sum(axis=1)).clip(_LEAST, 1 - _LEAST)
    offset = np.log(p / (1 - p))
    hats = _hats(offset, rows.sum(axis=1))
    curve = chance = steady = _fitted(hats, offset, rows)[:, None]
    if not np.array_equal(rows, weight):
        # Weights may depend on the outcome, as when negatives are thinned, so a row's own chance is not the curve's.
        # Noise is judged by the unweighted curve, moved as a whole, since a few heavy rows can bend the weighted one.
        weight = weight * (rows.sum() / weight.sum())
        curve = _fitted(hats, offset, weight)[:, None]
        steady = _fitted(np.ones_like(chance), np.log(chance / (1 - chance))[:, 0], weight)[:, None]
    residual, level, spread = [0, 1] - curve, curve * (1 - curve), chance * (1 - chance)
    step = ([0, 1] - steady) / ([0, 1] - chance)
    variance = step**2 * spread
    either = variance * np.maximum((p * (1 - p))[:, None] / (steady * (1 - steady)), 1)
    cumulants = variance * step * (1 - 2 * chance), variance * step**2 * (1 - 6 * spread)
    terms = np.zeros((len(filled), 2, 6), np.float32)
    terms[filled] = np.stack(np.broadcast_arrays(residual, level, variance, either, *cumulants), axis=-1)
    basis = np.zeros((len(filled), hats.shape[1]), np.float32)
    basis[filled] = hats
    return Curve(basis, terms.reshape(N_KEYS, -1))
