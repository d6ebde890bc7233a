"""Crossed groups: how often the trends within all the levels cover their true changes at once."""

import sys
from itertools import product

import numpy as np

import calibrant as cb
from simulations.false_alarms import most_alarms
from simulations.runner import print_table, run_cells, seeded

REPLICATES = 200
_GAPS = {"calibrated": (0, 0, 0, 0), "flat": (0.1, 0.1, 0.1, 0.1), "rising": (0, 0.05, 0.1, 0.15)}


def coverage(shape, n_levels, n, replicates):
    """In each band every probability is too high by one gap, which is so its true ECE. Bands differ in size."""
    rng, gaps, covered = seeded(shape, n_levels, n), np.array(_GAPS[shape]), 0
    for _ in range(replicates):
        size = n * n_levels
        p, level, band = (
            rng.uniform(0.2, 1, size),
            rng.integers(n_levels, size=size),
            rng.choice(4, size, p=[0.4, 0.3, 0.2, 0.1]),
        )
        report = cb.evaluate(rng.random(size) < p - gaps[band], p, by={"level": level, "x:1/2/3": band})
        covered += all(own.low <= gaps[-1] - gaps[0] <= own.high for own in report.group_summary.trends.values())
    return covered / replicates


def main(replicates=REPLICATES):
    cells = [(*cell, replicates) for cell in product(_GAPS, (2, 10), (800, 8_000))]
    found = run_cells(coverage, cells)
    rows = [[*cell[:3], f"{100 * rate:.1f}"] for cell, rate in zip(cells, found, strict=True)]
    print_table(["ECE", "Levels", "Rows in each", "All covered %"], rows)
    return int(1 - min(found) > most_alarms(replicates))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
