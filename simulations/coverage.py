"""Coverage of the 95% ECE and RMS intervals. Fails if any cell is under 94%."""

import sys
from itertools import product

import numpy as np

from calibrant import Binning, Predictions
from calibrant.stats.intervals import ece_interval, rms_interval
from calibrant.stats.sample import RowSample
from calibrant.stats.totals import BinTotals
from simulations.populations import CURVES, WEIGHTINGS, Population
from simulations.runner import print_table, run_cells, seeded, settled

REPLICATES = 1_000
TARGET = 0.94


def outcomes(population, strategy, n, replicates):
    """For each sample: whether it gets intervals, and whether each holds the population's error on its edges."""
    rng, binning = seeded(population, strategy, n, replicates), Binning(15, strategy)
    samples = []
    for _ in range(replicates):
        outcome, confidence, weight = population.sample(n, rng)
        sample = RowSample.of(Predictions(outcome, confidence, sample_weight=weight).pairs, binning, None)
        samples.append((sample.has_interval, sample.totals.sums, population.true_errors(sample.totals.edges)))
    is_given, sums, truths = map(np.array, zip(*samples, strict=True))
    totals = BinTotals(sample.totals.edges, sums)
    low, high = np.transpose([ece_interval(totals, 0.95), rms_interval(totals, 0.95)], (1, 2, 0))
    return is_given, (low - 1e-12 <= truths) & (truths <= high)


def coverage(population, strategy, n, replicates):
    """How often each interval is right, among the samples that get one."""
    is_given, is_covered = outcomes(population, strategy, n, replicates)
    return is_covered[is_given].mean(axis=0) if is_given.any() else np.ones(2)


def grid(laws, weighting, sizes, shows_its_weights=True):
    cells = product(laws, CURVES, ("uniform", "quantile"), sizes)
    cells = [(Population(law, curve, weighting), strategy, n) for law, curve, strategy, n in cells]
    return [cell for cell in cells if cell[0].shows_its_weights(cell[-1]) == shows_its_weights]


def rare_heavy_rows(families, replicates):
    """Where under five rows of the thinned outcome are expected. Gives the worst rate of not misleading."""
    cells = [
        cell for laws, sizes in families for weighting in WEIGHTINGS for cell in grid(laws, weighting, sizes, False)
    ]
    results = run_cells(outcomes, [(*cell, replicates) for cell in cells])
    withheld = [1 - is_given.mean() for is_given, _ in results]
    wrong = np.array([(is_given[:, None] & ~is_covered).mean(axis=0) for is_given, is_covered in results])
    among = np.min(
        [is_covered[is_given].mean(axis=0) for is_given, is_covered in results if is_given.mean() >= 0.25], 0
    )
    header = ["Cells", "No interval, median %", "Wrong ECE interval, most %", "Wrong RMS, most %"]
    figures = np.median(withheld), *wrong.max(axis=0), *among
    print_table([*header, "ECE worst %", "RMS worst %"], [[len(cells), *(f"{100 * figure:.1f}" for figure in figures)]])
    return 1 - wrong.max()


def main(replicates=REPLICATES):
    rows, worst = [], 1.0
    families = {
        "main": (("uniform", "beta"), (200, 1_000, 10_000)),
        "hard": (("near one", "rare", "constant"), (50, 1_000)),
    }
    for (family, (laws, sizes)), weighting in product(families.items(), WEIGHTINGS):
        cells = grid(laws, weighting, sizes)
        shares = np.array(run_cells(settled, [(coverage, cell, replicates) for cell in cells]))
        for cell, share in zip(cells, shares, strict=True):
            if share.min() < TARGET:
                print("under target:", *cell, share, file=sys.stderr)
        figures = [shares[:, 0].min(), np.median(shares[:, 0]), shares[:, 1].min(), np.median(shares[:, 1])]
        rows.append([family, weighting, len(cells), *(f"{100 * figure:.1f}" for figure in figures)])
        worst = min(worst, shares.min())
    print_table(["Grid", "Weights", "Cells", "ECE worst %", "ECE median %", "RMS worst %", "RMS median %"], rows)
    return int(min(worst, rare_heavy_rows(families.values(), replicates)) < TARGET)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
