"""How often a calibrated model's bin on a log or logit scale lies in its 95% band. Fails under 94%."""

import sys
from itertools import product

import numpy as np

from calibrant import Binning
from calibrant.data.rows import Pairs
from calibrant.data.scores import FLOAT64
from calibrant.evaluation.scales import FineTotals
from calibrant.stats.sample import sample_of
from simulations.runner import seeded

REPLICATES, ROWS, CLUSTER_ROWS = 300, 10_000, 10
LOG_ODDS = {"rare": (-5.5, 1.5), "near-certain": (5.0, 2.5)}  # Their mean and standard deviation.
DESIGNS = "independent", "weighted", "clustered"


def coverage(model, design, replicates):
    """In a cluster, rows share their score, and half of them on average share one outcome too."""
    rng, inside = seeded(model, design), []
    size = CLUSTER_ROWS if design == "clustered" else 1
    clusters = np.arange(ROWS) // size
    for _ in range(replicates):
        p = 1 / (1 + np.exp(-rng.normal(*LOG_ODDS[model], ROWS // size)))[clusters]
        luck = np.where(rng.random(ROWS) < 0.5, rng.random(ROWS // size)[clusters], rng.random(ROWS))
        weights = rng.lognormal(0, 0.7, ROWS) if design == "weighted" else None
        pairs = Pairs(p, (luck < p).astype(np.uint8), weights, FLOAT64)
        fine = FineTotals.of_rows(pairs, sample_of(pairs, Binning(), clusters if size > 1 else None, ROWS // size))
        bins = fine.table(fine.suited_scale(), None, 15, 0.95)
        inside += [b.band_low - 1e-12 <= b.accuracy <= b.band_high + 1e-12 for b in bins]
    return float(np.mean(inside))


def main():
    cells = {cell: coverage(*cell, REPLICATES) for cell in product(LOG_ODDS, DESIGNS)}
    for (model, design), covered in cells.items():
        print(f"{model}, {design}: {covered:.1%}")
    return int(min(cells.values()) < 0.94)


if __name__ == "__main__":
    sys.exit(main())
