"""Coverage of the range at a new site, of the mean over sites, and of the sites' shrunken estimates.

Fails where a cell covers under 94%, beyond Monte Carlo error.
"""

import math
import sys
from itertools import product

import numpy as np
from scipy.special import expit, ndtr

import calibrant as cb
from calibrant.evaluation.groups import Groups
from calibrant.evaluation.sites import sites_of
from calibrant.stats.binning import Binning
from simulations.runner import print_table, run_cells, seeded

REPLICATES = 500
# The number of sites, and their median number of rows.
DESIGNS = {
    "5 sites": (5, 300),
    "15 sites": (15, 200),
    "60 small sites": (60, 25),
    "weighted": (10, 300),
    "clustered": (10, 300),
}
SPREADS = 0.05, 0.2, 0.5
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(30)


def _ratios(intercepts):
    """The O/E of sites with these intercepts."""
    return expit(np.add.outer(intercepts, _NODES - 1)) @ _WEIGHTS / (expit(_NODES - 1) @ _WEIGHTS)


def coverage(design, tau, replicates):
    """At a new site for the intercept, O/E and slope; then of the mean intercept, and of each site's own.

    For the slope, the same rows get other outcomes, under slopes that vary half as much as the intercepts.
    """
    rng, (count, size), found = seeded(design, tau, replicates), DESIGNS[design], []
    for _ in range(replicates):
        site = np.repeat(np.arange(count), np.ceil(size * rng.lognormal(0, 0.7, count)).astype(int))
        shifts, slopes, new = rng.normal(-0.3, tau, count), rng.normal(0.9, tau / 2, count), rng.normal(size=200)
        log_odds, luck = rng.normal(-1, 1, len(site)), rng.normal(size=len(site))
        keywords = {"sample_weight": rng.lognormal(0, 0.5, len(site))} if design == "weighted" else {}
        if design == "clustered":
            keywords["cluster"] = cluster = np.arange(len(site)) // 3 * count + site
            luck = math.sqrt(0.5) * (luck + rng.normal(size=cluster.max() + 1)[cluster])

        def fitted(truth, luck=luck, log_odds=log_odds, site=site, keywords=keywords):
            rows = cb.Predictions(ndtr(luck) < expit(truth), expit(log_odds), **keywords)
            return sites_of(rows, Groups.of(site, None, Binning(), 0), 0.95)

        def holds(limits, truths):
            return np.nan if limits is None else np.mean((limits.low <= truths) & (truths <= limits.high))

        sites, slope = fitted(log_odds + shifts[site]), fitted(slopes[site] * log_odds).slope
        shift = sites.intercept
        found.append(
            [
                holds(shift, -0.3 + tau * new),
                holds(sites.observed_over_expected, _ratios(-0.3 + tau * new)),
                holds(slope, 0.9 + tau / 2 * new),
                shift.mean_low <= -0.3 <= shift.mean_high,
                np.mean([holds(own, truth) for own, truth in zip(shift.estimates.values(), shifts, strict=True)]),
            ]
        )
    return np.nanmean(found, axis=0)


def main(replicates=REPLICATES):
    rates = np.reshape(
        run_cells(coverage, list(product(DESIGNS, SPREADS, [replicates]))), (len(DESIGNS), len(SPREADS), -1)
    )
    rows = [
        [design, *(" / ".join(f"{100 * rate:.1f}" for rate in own) for own in cell.T)]
        for design, cell in zip(DESIGNS, rates, strict=True)
    ]
    title = f"Coverage % at tau = {' / '.join(map(str, SPREADS))}"
    print_table([title, "New intercept", "New O/E", "New slope", "Mean intercept", "Shrunken intercepts"], rows)
    return int(rates.min() < 0.94 - 3 * math.sqrt(0.06 * 0.94 / replicates))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
