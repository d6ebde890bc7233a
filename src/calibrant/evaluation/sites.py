"""Groups that are a sample of places: how calibration varies between them, and what to expect at a new one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from calibrant._base.errors import InputError, option, spelled
from calibrant._base.types import Array
from calibrant._base.wording import level, plural, span
from calibrant.data.design import cluster_numbers
from calibrant.data.predictions import Predictions
from calibrant.data.rows import Pairs
from calibrant.data.votes import Votes
from calibrant.evaluation.builder import Request
from calibrant.evaluation.groups import Groups, many_numbers
from calibrant.evaluation.parts import Finding
from calibrant.evaluation.phrases import row_count
from calibrant.evaluation.report import Report
from calibrant.stats.random_effects import FEWEST_SITES, Likelihood, Pooled, linearised, pooled
from calibrant.stats.ranked import condensed
from calibrant.stats.residual_tests import log_odds_design
from calibrant.stats.risk import FEWEST_EVENTS, calibration_line, sigmoid
from calibrant.stats.totals import ratio

_NEGLIGIBLE = 0.01  # Of the rows. Leaving out more for their few events would leave the sites with many.
_ROUNDS = 30
_WIDEST_PRIOR = 2.0  # Under a wider one, sites with no events drift off, say less, and so widen it again.


@dataclass(frozen=True)
class SiteEstimate:
    """One site's figure, shrunken towards the mean, with its interval.

    `own` is from the site's rows alone, and is None with under 10 of either outcome.
    """

    value: float
    low: float
    high: float
    own: float | None


@dataclass(frozen=True)
class BetweenSites:
    """One figure across the sites.

    Attributes:
        mean: Over sites, with its confidence interval from `mean_low` to `mean_high`. It is not the pooled rows' value.
        tau2: The variance between sites; for O/E, of its logarithm.
        low, high: The range to expect at a new site, which is a prediction interval.
        n: How many sites these rest on.
    """

    mean: float
    tau2: float
    low: float
    high: float
    mean_low: float
    mean_high: float
    n: int
    estimates: dict[str, SiteEstimate]


@dataclass(frozen=True)
class Sites:
    """Random-effects summaries over `n` sites. A figure that too few sites have is None.

    Attributes:
        small: The sites with under 10 of either outcome. They are among the `n` only if they hold 1% of the rows.
        rows, events: Each site's counts.
    """

    n: int
    intercept: BetweenSites
    observed_over_expected: BetweenSites
    slope: BetweenSites | None
    small: tuple[str, ...]
    rows: dict[str, int]
    events: dict[str, int]


class _SiteRows:
    """The rows in order of site. Each site's weights are scaled to sum to its effective number of rows."""

    def __init__(self, rows: Predictions, groups: Groups) -> None:
        order, clusters = np.argsort(groups.numbers, kind="stable"), cluster_numbers(rows.cluster)[0]
        pairs, self.site, self.sizes = rows.pairs.take(order), groups.numbers[order], groups.sizes
        self.p, self.y, self.starts = (
            pairs.values.astype(np.float64),
            pairs.outcomes,
            np.cumsum(self.sizes) - self.sizes,
        )
        self.weights = np.ones(len(pairs))
        if pairs.weights is not None:
            self.weights = pairs.weights
            self.weights = self.weights * (self.sums(1.0) / self.sums(self.weights))[self.site]
        self.pairs = replace(pairs, weights=None if pairs.weights is None else self.weights)
        self.is_inside, self.log_odds = log_odds_design(self.p)
        self.units = None if pairs.weights is None else np.arange(len(pairs))
        if clusters is not None:
            self.units = np.unique(self.site.astype(np.int64) * len(pairs) + clusters[order], return_inverse=True)[1]
        counted = (self.is_inside * (self.y == outcome) for outcome in (0, 1))
        self.rarer = np.min([ratio(self.sums(own) ** 2, self.sums(own * self.weights)) for own in counted], axis=0)
        self.is_large = self.rarer > FEWEST_EVENTS - 1e-6

    def sums(self, terms: Array | float) -> Array:
        return np.add.reduceat(self.weights * terms, self.starts)

    def shifted(self, intercepts: Array) -> Array:
        return np.where(self.is_inside, sigmoid(self.log_odds + intercepts[self.site]), self.y)

    def design_effect(self, scores: Array, variances: Array) -> float:
        """How much more the rows' scores vary than independent ones would. Sites are too small to have one each."""
        if self.units is None:
            return 1.0
        site = np.empty(self.units.max() + 1, np.intp)
        site[self.units] = self.site
        parts = np.bincount(self.units, self.weights * variances)
        shares = ratio(parts, np.bincount(site, parts)[site])
        residuals = np.bincount(self.units, self.weights * scores) - shares * self.sums(scores)[site]
        expected = float(parts @ (1 - shares))  # A site that is one cluster shows nothing.
        return max(float(residuals @ residuals) / expected, 1e-9) if expected > 1e-9 * parts.sum() else 1.0


def with_sites(report: Report, rows: Predictions, request: Request) -> Report:
    if rows.view != "positive-class" or rows.by is None:
        remedy = f"Give one probability per row, or use {option('by')} for each site's own report."
        raise InputError("they are pooled for the probability of one class", remedy, argument="sites")
    sites = sites_of(rows, Groups.of(rows.by, request.group_order, request.binning, 0), request.confidence_level)
    if report.survival:
        sites = replace(sites, rows={name: row_count(group) for name, group in report.groups.items()})
    shift = sites.intercept
    text = (
        f"At a new site, expect an intercept of {span(round(shift.low, 2), round(shift.high, 2), 2)}, and "
        f"{span(sites.observed_over_expected.low, sites.observed_over_expected.high, 2)} times the predicted events "
        f"({level(request.confidence_level)} range, from {plural(sites.n, 'site')})."
    )
    of_numbers = {spelled(note, route) for note in many_numbers(list(report.groups)) for route in ("files", "arrays")}
    notes = tuple(note for note in report.notes if note not in of_numbers)  # Sites' numbers are codes.
    return replace(report, sites=sites, notes=notes, findings=(*report.findings, Finding("new-site", text)))


def sites_of(predictions: Predictions, groups: Groups, confidence_level: float) -> Sites:
    rows, alpha = _SiteRows(predictions, groups), 1 - confidence_level
    is_known = rows.sums(rows.is_inside) > 0
    if np.count_nonzero(is_known) < FEWEST_SITES or np.bincount(rows.y, rows.is_inside, 2).min() < FEWEST_EVENTS:
        problem = f"it takes {FEWEST_SITES} sites, and {FEWEST_EVENTS} of each outcome in all, to say how sites vary"
        raise InputError(problem, f"Use {option('by')} for each site's own report.", argument="sites")
    is_minor = rows.sizes[~rows.is_large].sum() < _NEGLIGIBLE * len(rows.y) and rows.is_large.sum() >= FEWEST_SITES
    counted = rows.is_large if is_minor else is_known

    def intercept(at: Array) -> tuple[Array, Array, Array]:
        fitted = rows.shifted(at)
        information = rows.sums(fitted * (1 - fitted))
        return rows.sums(rows.y - fitted), information, information * effect

    effect = 1.0
    fit, shifts = _fit(intercept, rows.is_large, counted)
    fitted = rows.shifted(fit.shrunken(shifts, alpha)[0])
    if (effect := rows.design_effect(rows.y - fitted, fitted * (1 - fitted))) != 1:
        fit, shifts = _fit(intercept, rows.is_large, counted)

    observed, expected = rows.sums(rows.y), rows.sums(rows.p)
    noise = effect * ratio(rows.sums(fitted * (1 - fitted)), rows.sums(fitted))  # Per event.

    def log_ratio(at: Array) -> tuple[Array, Array, Array]:
        events = expected * np.exp(at)
        return observed - events, events, events * np.where(noise > 0, noise, 1)

    def summary(fit: Pooled, found: Array, back: Callable[[Array], Array] = np.asarray) -> BetweenSites:
        return _summary(fit, found, groups.names, rows.is_large, alpha, back)

    # Only votes' weights are counts.
    counts = predictions.weights if isinstance(predictions.design.outcome, Votes) else None
    tally = np.bincount(2 * groups.numbers.astype(np.intp) + predictions.pairs.outcomes, counts, 2 * len(groups.names))
    non_events, events = tally.round().astype(int).reshape(-1, 2).T
    slopes = _slopes(rows)
    has_slope = np.isfinite(slopes[1])
    return Sites(
        n=fit.n,
        intercept=summary(fit, shifts),
        observed_over_expected=summary(*_fit(log_ratio, rows.is_large, counted), np.exp),
        slope=summary(pooled(*slopes[:, has_slope]), slopes) if has_slope.sum() >= FEWEST_SITES else None,
        small=tuple(name for name, is_large in zip(groups.names, rows.is_large, strict=True) if not is_large),
        rows=dict(zip(groups.names, (non_events + events).tolist(), strict=True)),
        events=dict(zip(groups.names, events.tolist(), strict=True)),
    )


def _fit(likelihood: Likelihood, is_large: Array, counted: Array) -> tuple[Pooled, Array]:
    """The fit over the `counted` sites, and every site's estimate and variance.

    A small site's own estimate is biased or infinite, so its likelihood is taken about its shrunken estimate. Where
    small sites count, so is every site's: otherwise the choice of the large ones, by their events, would bias the fit.
    """
    is_own = is_large & np.array_equal(is_large, counted)
    mean, tau2, at = 0.0, 1.0, np.zeros(len(counted))
    for _ in range(_ROUNDS):
        found = linearised(likelihood, at, mean, ~is_own / tau2)
        fit = pooled(*found[:, counted])
        prior = min(fit.cautious_tau2, _WIDEST_PRIOR)
        if abs(fit.mean - mean) + abs(prior / tau2 - 1) < 1e-3:
            break
        mean, tau2, at = fit.mean, prior, fit.shrunken(found, 0.05)[0]
    return fit, found


def _slopes(rows: _SiteRows) -> Array:
    """`[estimate or variance, site]`. A site that is small, or has no finite slope, has infinite variance."""
    lines, has_line = np.zeros((len(rows.sizes), 2)), np.zeros(len(rows.sizes), bool)
    for k, ends in enumerate(pairwise([*rows.starts, len(rows.y)])):
        own: Pairs = rows.pairs.take(slice(*ends))
        if rows.is_large[k] and (line := calibration_line(condensed(own.levels))) is not None:
            lines[k], has_line[k] = line, True
    fitted = sigmoid(lines[rows.site, 0] + lines[rows.site, 1] * rows.log_odds)
    counts = rows.is_inside * has_line[rows.site]
    rate = counts * fitted * (1 - fitted)
    centred = rows.log_odds - ratio(rows.sums(rate * rows.log_odds), rows.sums(rate))[rows.site]
    effect = rows.design_effect(counts * (rows.y - fitted) * centred, rate * centred**2)
    return np.array([lines[:, 1], np.where(has_line, effect / rows.sums(rate * centred**2).clip(min=1e-30), np.inf)])


def _summary(
    fit: Pooled, found: Array, names: list[str], is_large: Array, alpha: float, back: Callable[[Array], Array]
) -> BetweenSites:
    """`back` undoes the scale that the figure was pooled on."""
    mean, low, high = back(fit.shrunken(np.array([[0], [np.inf]]), alpha)[:, 0]).tolist()
    limits = back(fit.mean + np.array([-1, 1]) * fit.quantile(alpha) * np.sqrt(fit.variance)).tolist()
    has_own = is_large & np.isfinite(found[1])
    own = np.where(has_own, back(np.where(has_own, found[0], 0)), np.array(None)).tolist()
    estimates = map(SiteEstimate, *back(fit.shrunken(found, alpha)).tolist(), own)
    return BetweenSites(
        mean, fit.tau2, low, high, limits[0], limits[1], fit.n, dict(zip(names, estimates, strict=True))
    )
