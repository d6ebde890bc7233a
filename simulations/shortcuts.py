"""The three shortcuts that large samples take, each against the truth. Fails where one is too bold."""

import sys
from bisect import bisect_left
from itertools import product

import numpy as np

from calibrant import Accumulator, Binning
from calibrant.evaluation.builder import Context, Request
from calibrant.stats.classwise import ClassProbabilities, class_totals, simulated_errors, thinning
from calibrant.stats.clusters import FLIPS, extended_p_value, random_signs
from calibrant.stats.sample import stacked_totals, uncertainty_of
from calibrant.streaming.evidence import TotalsEvidence
from simulations.clusters import SIZES, draw_clusters, shared_normal
from simulations.false_alarms import calibrated_classifier
from simulations.populations import Population
from simulations.runner import print_table, run_cells, seeded

REPLICATES = 1_000


def clustered_rows(population, sizes, count, mean, rng):
    clusters = draw_clusters(sizes, count, mean, rng)
    return population.from_normals(shared_normal(clusters, 0.3, rng), shared_normal(clusters, 0.6, rng)), clusters


def hashed_clusters(curve, sizes, count, replicates):
    """An accumulator's clusters, dealt by their hashes: how often each interval covers, and the test rejects."""
    rng, population, samples = seeded(curve, sizes, count), Population("beta", curve), []
    for _ in range(replicates):
        (outcome, confidence), clusters = clustered_rows(population, sizes, count, 4, rng)
        total, names = Accumulator(), clusters + rng.integers(10**9)
        for half in (slice(0, None, 2), slice(1, None, 2)):
            total.update(outcome[half], confidence[half], cluster=names[half])
        samples.append(
            TotalsEvidence(total._state, Context(), Request(total.binning, has_unbinned=False)).overall().sample
        )
    found = uncertainty_of(samples, stacked_totals(samples), 0.95, rng)
    ece, rms = population.true_errors(total.binning.fixed_edges)
    covered = (found.low <= ece) & (ece <= found.high), (found.rms_low <= rms) & (rms <= found.rms_high)
    return np.mean([*covered, found.p_value <= 0.05], axis=1)


def far_tail(law, sizes, count, level=5e-5, rounds=500):
    """How often the sign-flip test rejects at a level beyond its draws, over that level."""
    rng = seeded(law, sizes, count)
    rows, clusters = clustered_rows(Population(law, "calibrated"), sizes, count, 30, rng)
    residuals = np.zeros((count, 15))
    np.add.at(residuals, (clusters, (15 * rows[1]).astype(int).clip(max=14)), rows[0] - rows[1])
    draws = np.array([np.abs(random_signs(rng, count) @ residuals).sum(axis=1) for _ in range(rounds)])
    every = np.sort(draws, axis=None)  # Each is as likely an observation as any other.
    first_rejected = [
        bisect_left(every, True, key=lambda observed, own=own: extended_p_value(observed, own) <= level)
        for own in draws[:100]
    ]
    return (1 - np.mean(first_rejected) / (rounds * FLIPS)) / level


def thinned_classes(n_classes, sharpness, weighting, n=50_000, rounds=4):
    """The step, and how often the thinned classwise test rejects labels that were drawn for every row."""
    rng, binning = seeded(n_classes, sharpness, weighting), Binning()
    matrix = ClassProbabilities(calibrated_classifier(n_classes, sharpness, weighting, n, rng))
    totals = class_totals(matrix, binning)
    whole, thinned = (
        np.concatenate([simulated_errors(matrix, binning, totals, rng, step=step) for _ in range(rounds)])
        for step in (1, thinning(totals))
    )
    return thinning(totals), np.mean(whole > np.quantile(thinned, 0.95))


def main(replicates=REPLICATES):
    cells = list(product(("calibrated", "over"), SIZES, (1_100, 5_000)))
    rates = 100 * np.array(run_cells(hashed_clusters, [(*cell, replicates) for cell in cells]))
    alarms = rates[: len(cells) // 2, 2]
    tails = run_cells(far_tail, list(product(("uniform", "beta", "rare"), SIZES, (20, 100))))
    thinned = run_cells(thinned_classes, list(product((2, 3, 10), (1, 6), ("none", "lognormal", "class thinned"))))
    thinned = 100 * np.array([rate for step, rate in thinned if step > 1])
    checks = {
        "Hashed clusters: ECE coverage %": rates[:, 0],
        "Hashed clusters: RMS coverage %": rates[:, 1],
        "Hashed clusters: false alarms %": alarms,
        "Sign flips: false alarms at 0.00005, over that level": tails,
        "Thinned classwise test: false alarms %": thinned,
    }
    rows = [[name, len(own), *(f"{x:.1f}" for x in np.quantile(own, [0, 0.5, 1]))] for name, own in checks.items()]
    print_table(["Shortcut", "Cells", "Least", "Median", "Most"], rows)
    return int(rates[:, :2].min() < 93 or max(*alarms, *thinned) > 7.3 or max(tails) > 1.5)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
