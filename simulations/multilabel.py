"""Coverage of the macro ECE's 95% interval, and false alarms of its test, for independent and dependent labels."""

import sys
from itertools import product

import numpy as np

from calibrant import Binning, Predictions
from calibrant.evaluation.builder import binned_fields
from calibrant.evaluation.multilabel import mean_estimate
from calibrant.stats.sample import RowSample, stacked_totals
from simulations.false_alarms import most_alarms
from simulations.populations import Population
from simulations.runner import print_table, run_cells, seeded

REPLICATES = 300


def rates(curve, correlation, n_labels, n, replicates):
    """How often the interval covers the true macro ECE, and how often the test rejects."""
    rng, binning = seeded(curve, correlation, n_labels, n), Binning()
    curves = ["over"] + ["calibrated"] * (n_labels - 1) if curve == "one over" else [curve] * n_labels
    populations = [Population(("uniform", "rare")[k % 2], own) for k, own in enumerate(curves)]
    truth = np.mean([population.true_errors(np.arange(16) / 15)[0] for population in populations])
    covered = rejected = 0
    for _ in range(replicates):
        shared, estimates = np.sqrt(correlation) * rng.standard_normal((2, n)), []
        for population in populations:
            normals = shared + np.sqrt(1 - correlation) * rng.standard_normal((2, n))
            sample = RowSample.of(Predictions(*population.from_normals(*normals)).pairs, binning, None)
            estimates.append(next(binned_fields([sample], stacked_totals([sample]), 0.95, rng))["ece"])
        macro = mean_estimate(estimates, 0.95)
        covered += macro.low <= truth <= macro.high
        rejected += macro.p_value <= 0.05
    return covered / replicates, rejected / replicates


def main(replicates=REPLICATES):
    rows, fails = [], False
    for curve in ("calibrated", "slight", "one over", "over"):
        cells = [(curve, *cell, replicates) for cell in product((0, 0.7, 1), (2, 6), (300, 3_000))]
        coverage, alarms = np.array(run_cells(rates, cells)).T
        fails |= 1 - coverage.min() > most_alarms(replicates)
        fails |= curve == "calibrated" and alarms.max() > most_alarms(replicates)
        rows.append(
            [curve, len(cells), f"{100 * coverage.min():.1f}", f"{100 * alarms.min():.1f} to {100 * alarms.max():.1f}"]
        )
    print_table(["Labels", "Cells", "Least coverage %", "Rejected %"], rows)
    return int(fails)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
