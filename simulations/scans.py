"""Coverage of the ECE's interval in a scan's region, with cases that are large, unequal and each off in its own way."""

import sys
from itertools import product

import numpy as np
from scipy.special import expit

from calibrant import Binning, Predictions
from calibrant.evaluation.cases import REGION_CUT, CaseTotals, pooled_region
from simulations.runner import print_table, run_cells, seeded, settled

REPLICATES = 200
_LOG_ODDS = -3, 3  # The mean and the standard deviation of the model's.


def true_ece(slope, spread, n_bins=15):
    """By quadrature over the model's log-odds and the cases' shifts."""
    log_odds = np.linspace(np.log(REGION_CUT / (1 - REGION_CUT)), 20, 100_001)
    density = np.exp(-0.5 * ((log_odds - _LOG_ODDS[0]) / _LOG_ODDS[1]) ** 2)
    shifts, weights = np.polynomial.hermite_e.hermegauss(21)
    rates, p = expit(slope * log_odds[:, None] + spread * shifts) @ weights / weights.sum(), expit(log_odds)
    return np.abs(np.bincount(np.ceil(p * n_bins).astype(int), density * (rates - p))).sum() / density.sum()


def coverage(n_cases, slope, spread, replicates):
    rng, truth, binning, covered = seeded(n_cases, slope, spread, replicates), true_ece(slope, spread), Binning(), []
    while len(covered) < replicates:
        cases = []
        for size in np.ceil(rng.lognormal(6.5, 1, n_cases)).astype(int):
            log_odds = rng.normal(*_LOG_ODDS, size)
            y, p = rng.random(size) < expit(slope * log_odds + rng.normal(0, spread)), expit(log_odds)
            cases.append(CaseTotals.of(Predictions(y, p).pairs, p, y, binning))
        ece = pooled_region(cases, binning, 0.95).ece
        if ece.low is not None:
            covered.append(ece.low <= truth <= ece.high)
    return np.mean(covered)


def main(replicates=REPLICATES):
    cells = list(product((20, 60), (1, 0.6), (0, 0.5, 1.5)))
    shares = run_cells(settled, [(coverage, cell, replicates) for cell in cells])
    rows = [[*cell, f"{100 * share:.1f}"] for cell, share in zip(cells, shares, strict=True)]
    print_table(["Cases", "True slope", "SD of the cases' shifts", "Coverage %"], rows)
    return int(min(shares) < 0.94)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
