"""Differences between risk models in c-statistic, intercept, slope, O/E, sensitivity, specificity and net benefit."""

from collections.abc import Mapping, Sequence

import numpy as np

from calibrant._base.types import Array
from calibrant.data.scores import rounded
from calibrant.evaluation.report import Report
from calibrant.evaluation.risk_figures import AT_A_THRESHOLD, figures_of, risk_of, threshold_key
from calibrant.stats.clusters import MOST_UNITS
from calibrant.stats.influence import MOST_ROWS, Variances, by_outcome, compacted, jackknife_divisors
from calibrant.stats.intervals import wilson_reach
from calibrant.stats.performance import auroc_effects, threshold_effects, unseen_pulls
from calibrant.stats.residual_tests import Clusters, log_odds_design
from calibrant.stats.risk import sigmoid
from calibrant.stats.sample import RowSample

Limits = tuple[float, float | None, float | None]


def risk_differences(
    reports: Mapping[str, Report], samples: Sequence[RowSample], alpha: float
) -> dict[str, dict[str, Limits]]:
    """Each later model's figures less the first's. `samples` say which rows the models share.

    A figure that either model lacks is left out, and one has an interval only if it has one in both.
    """
    (first, *others), units = reports.items(), _units(samples)
    n_units, are_clusters = max(int(own.max()) for own in units) + 1, samples[0].units is not None
    theirs, their_pulls = figures_of(first[1]), _pulls(first[1], samples[0], units[0], n_units)
    differences: dict[str, dict[str, Limits]] = {}
    for (name, report), sample, own_units in zip(others, samples[1:], units[1:], strict=True):
        mine, pulls, found = figures_of(report), _pulls(report, sample, own_units, n_units), dict[str, Limits]()
        unseen = _unseen(report), _unseen(first[1])
        for key in (key for key in mine if key != "brier"):
            if (value := mine[key].value) is None or (other := theirs[key].value) is None:
                continue
            found[key] = (value := value - other), None, None
            if None not in (mine[key].low, theirs[key].low) and sample.can_be_compared and samples[0].can_be_compared:
                spread = Variances.of_pulls((pulls[key] - their_pulls[key])[:, None], are_clusters)
                extreme = max(own.get(key, 0.0) for own in unseen)
                reach = float(wilson_reach(spread.quantiles(alpha)[0], spread.variance[0], extreme))
                found[key] = value, value - reach, value + reach
        differences[name] = found
    return differences


def _units(samples: Sequence[RowSample]) -> list[Array]:
    """Each row's independent unit, numbered across the models. Very many rows are dealt into fewer units."""
    units, unshared = [], 0
    for sample in samples:
        if sample.units is not None:
            units.append(sample.units.places[sample.units.numbers])
        elif isinstance(sample.places, np.ndarray):
            units.append(sample.places)
        else:
            units.append(np.arange(unshared, unshared + len(sample.pairs)))
            unshared += len(sample.pairs) * (sample.places is None)
    if max(map(len, units)) <= MOST_ROWS:
        return [own.astype(np.intp, copy=False) for own in units]
    # Unrelated models' units may be merged too: unions of independent units are independent.
    # They are dealt at random, since in turn every unit of a sorted file would be alike.
    deal = np.random.default_rng(0).permutation(max(int(own.max()) for own in units) + 1) % MOST_UNITS
    return [deal[own] for own in units]


def _threshold_keys(report: Report) -> list[str]:
    return [threshold_key(key, at.threshold) for key in AT_A_THRESHOLD for at in risk_of(report).referral]


def _unseen(report: Report) -> dict[str, float]:
    """Two models may yet disagree on a row, though they have not here."""
    risk = risk_of(report)
    pulls = unseen_pulls(risk._pooled, np.array([at.threshold for at in risk.referral]))
    return dict(zip(_threshold_keys(report), pulls.tolist(), strict=True))


def _pulls(report: Report, sample: RowSample, units: Array, n_units: int) -> dict[str, Array]:
    """How far each unit moves each of the figures that have an interval."""
    risk, pairs = risk_of(report), sample.pairs
    assert report.unbinned is not None
    levels, weights = report.unbinned._points, by_outcome(risk._pooled.points)
    cuts = rounded(np.array([at.threshold for at in risk.referral]), pairs.precision).astype(np.float64)
    rows = Clusters(pairs.values.astype(np.float64, copy=False), pairs.outcomes, pairs.weights, units, n_units, True)
    rows = compacted(rows, levels, cuts)
    p, y, mass = rows.values, rows.outcomes, 1.0 if rows.weights is None else rows.weights
    effects = dict(zip(_threshold_keys(report), threshold_effects(risk.referral, cuts, weights, p, y), strict=True))
    if weights.all():
        effects["auroc"] = auroc_effects(levels, p, y)
    if (ratio := risk.observed_over_expected) and ratio.low is not None:
        effects["observed_over_expected"] = (y - ratio.value * p) / np.sum(mass * p)
    design = log_odds_design(p)

    def of_line(k: int, intercept: float, slope: float) -> Array:
        """On the last of the first `k` coefficients of a logistic fit."""
        fitted = sigmoid(intercept + slope * design[1])
        information = (design[:k] * (mass * fitted * (1 - fitted))) @ design[:k].T
        return np.asarray(np.linalg.pinv(information)[-1] @ design[:k] * (y - fitted))

    if risk.intercept_in_the_large:
        effects["intercept"] = of_line(1, risk.intercept_in_the_large.value, 1)
    if risk.slope and risk.intercept_with_slope:
        effects["slope"] = of_line(2, risk.intercept_with_slope.value, risk.slope.value)
    scale = mass / jackknife_divisors(rows)[rows.numbers]
    return {key: np.bincount(rows.numbers, own * scale, n_units) for key, own in effects.items()}
