"""The ECE interval's width, and its coverage on shapes chosen to be hard for it. Fails under 94%.

Each bin holds one confidence, so that whole samples can be drawn as counts.
"""

import sys
from itertools import product

import numpy as np

from calibrant.stats.intervals import ece_interval
from calibrant.stats.null import CalibratedBins
from calibrant.stats.totals import BinTotals
from simulations.runner import print_table, seeded, settled

REPLICATES = 2_000
# The share of the rows in a bin, from its confidence.
SPREADS = {"even": np.ones_like, "piled up": lambda c: 1 / (1.02 - c) ** 2}
# A bin's gap, in its own standard errors.
SHAPES = {
    "one sign": lambda c: np.ones_like(c),
    "alternating": lambda c: (-1.0) ** np.arange(len(c)),
    "wave": lambda c: np.sin(2 * np.pi * c),
    "one bin": lambda c: np.where(np.arange(len(c)) == len(c) // 2, 4.0, 0),
}
SIZES = 0.3, 0.7, 1.5, 4


def draw(spread, shape, size, n_bins, n, replicates):
    """The totals of many samples, and the true ECE."""
    rng, c = seeded(spread, shape, size, n_bins, n, replicates), (np.arange(n_bins) + 0.5) / n_bins
    share = SPREADS[spread](c) / SPREADS[spread](c).sum()
    rate = (c - size * SHAPES[shape](c) * np.sqrt(c * (1 - c) / (n * share))).clip(0, 1)
    rows = rng.multinomial(n, share, replicates)
    hits = rng.binomial(rows, rate)
    misses = np.column_stack([c, 1 - c])[..., None] ** [0, 1, 2, 0]
    sums = np.stack([rows - hits, hits], axis=-1)[..., None] * misses
    return BinTotals(np.arange(n_bins + 1) / n_bins, sums), share @ np.abs(rate - c)


def coverage(*cell):
    totals, truth = draw(*cell)
    low, high = ece_interval(totals, 0.95)
    return np.mean((low <= truth) & (truth <= high))


def width_in_floors(n_bins, replicates):
    """For a calibrated model with 10,000 rows spread evenly."""
    totals, _ = draw("even", "one sign", 0, n_bins, 10_000, replicates)
    low, high = ece_interval(totals, 0.95)
    return np.mean(high - low) / CalibratedBins.matching(totals, 1.0).noise_floor().mean()


def main(replicates=REPLICATES):
    rows, worst = [], 1.0
    for n_bins in 2, 5, 15, 50:
        shapes = [("one sign", 0), *product(SHAPES, SIZES)]
        cells = [(spread, *shape, n_bins, n) for spread, shape, n in product(SPREADS, shapes, (100, 1_000, 100_000))]
        shares = [settled(coverage, cell, replicates) for cell in cells]
        figures = (f"{100 * share:.1f}" for share in (min(shares), np.median(shares)))
        rows.append([n_bins, len(cells), *figures, f"{width_in_floors(n_bins, replicates):.2f}"])
        worst = min(worst, *shares)
    print_table(["Bins", "Cells", "Worst %", "Median %", "Width when calibrated, in noise floors"], rows)
    return int(worst < 0.94)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
