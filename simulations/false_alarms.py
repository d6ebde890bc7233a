"""How often the tests reject a calibrated model at the 5% level. Fails beyond Monte Carlo error above it."""

import math
import sys
from dataclasses import replace
from itertools import product

import numpy as np

from calibrant import Binning, Predictions
from calibrant.stats.classwise import ClassProbabilities, class_totals, classwise_null
from calibrant.stats.null import CalibratedBins
from calibrant.stats.sample import RowSample, stacked_totals
from simulations.populations import LAWS, WEIGHTINGS, Population
from simulations.runner import print_table, run_cells, seeded

REPLICATES = 1_000
LEVEL = 0.05


def most_alarms(replicates):
    """The level plus 3.3 standard errors: one cell in 2,000 would pass it by chance."""
    return LEVEL + 3.3 * math.sqrt(LEVEL * (1 - LEVEL) / replicates)


def top_label_alarms(law, weighting, strategy, n, replicates):
    rng, population = seeded(law, weighting, strategy, n), Population(law, "calibrated", weighting)
    samples = []
    for _ in range(replicates):
        outcome, confidence, weight = population.sample(n, rng)
        sample = RowSample.of(Predictions(outcome, confidence, sample_weight=weight).pairs, Binning(15, strategy), None)
        samples += [replace(sample, pairs=None)] * bool(sample.has_interval)
    if not samples:
        return 0.0
    return np.sum(CalibratedBins.matching(stacked_totals(samples)).band_and_test(1 - LEVEL)[2] <= LEVEL) / replicates


def top_label_grid(weighting):
    return product(LAWS, [weighting], ("uniform", "quantile"), (200, 1_000, 10_000))


def calibrated_classifier(n_classes, sharpness, weighting, n, rng):
    """Labels drawn from the probabilities. "class thinned" keeps one row in five of class 0, at weight 5."""
    size = 5 * n if weighting == "class thinned" else n
    logits = rng.normal(0, sharpness, (size, n_classes))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    if weighting != "class thinned":
        return Predictions(labels, logits=logits, sample_weight=None if weighting == "none" else rng.lognormal(0, 1, n))
    weight = np.where(labels == 0, 5.0, 1.0)
    kept = np.flatnonzero(rng.random(size) < 1 / weight)[:n]
    return Predictions(labels[kept], logits=logits[kept], sample_weight=weight[kept])


def classwise_alarms(n_classes, sharpness, weighting, n, replicates):
    rng, binning = seeded(n_classes, sharpness, weighting, n), Binning()
    alarms = 0
    for _ in range(replicates):
        matrix = ClassProbabilities(calibrated_classifier(n_classes, sharpness, weighting, n, rng))
        totals = class_totals(matrix, binning)
        alarms += classwise_null(matrix, binning, totals, rng)[1] <= LEVEL
    return alarms / replicates


def main(replicates=REPLICATES):
    grids = [("top-label", weighting, top_label_alarms, top_label_grid(weighting)) for weighting in WEIGHTINGS] + [
        ("classwise", weighting, classwise_alarms, product((2, 3, 10), (1, 6), [weighting], (200, 2_000)))
        for weighting in ("none", "lognormal", "class thinned")
    ]
    rows, worst = [], 0.0
    for test, weighting, function, grid in grids:
        cells = [(*cell, replicates) for cell in grid]
        rates = np.array(run_cells(function, cells))
        for cell, rate in zip(cells, rates, strict=True):
            if rate > most_alarms(replicates):
                print("too many alarms:", test, *cell, rate, file=sys.stderr)
        rows.append([test, weighting, len(cells), *(f"{100 * x:.1f}" for x in np.quantile(rates, [0, 0.5, 1]))])
        worst = max(worst, rates.max())
    print_table(["Test", "Weights", "Cells", "Least %", "Median %", "Most %"], rows)
    return int(worst > most_alarms(replicates))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
