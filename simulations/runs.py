"""Differences between recipes that were each run several times. Fails if one recipe is told from itself over 6% of
the time, or if an interval covers under 94%.

As in comparisons.py, a row's margin is Normal(skill, 1). Each run draws its own temperature and skill, and its margins
are correlated with every other run's on the same rows.
"""

import sys
from functools import cache

import numpy as np
from scipy.special import expit, ndtri

import calibrant as cb
from simulations.comparisons import answers
from simulations.runner import print_table, run_cells, seeded, settled

REPLICATES = 200
MEASURES = "ece", "brier", "nll", "accuracy"
# Each recipe's temperature; the SD over runs of its logarithm and of the skill; and the margins' correlation.
SCENARIOS = {
    "one recipe, runs differ much": ((0.5, 0.5), 0.2, 0.1, 0.9),
    "one recipe, nearly calibrated": ((1, 1), 0.15, 0.05, 0.99),
    "two recipes": ((0.5, 0.8), 0.05, 0.02, 0.9),
}
# How the runs share rows, the two recipes' numbers of runs, and the rows of each.
DESIGNS = (("seeds", (3, 3), 2_000), ("seeds", (3, 6), 500), ("folds", (3, 3), 500), ("clusters", (1, 3), 1_000))


@cache
def truth(temperature, temperature_sd, skill_sd):
    """The four measures' means over all runs and rows, by quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    noise, total = ndtri((np.arange(50_000) + 0.5) / 50_000), np.zeros(4)
    for a, b in np.ndindex(9, 9):
        correct, confidence, log_odds = answers(
            noise, 1 + skill_sd * nodes[a], temperature * np.exp(temperature_sd * nodes[b])
        )
        ece = np.abs(np.bincount(np.ceil(confidence * 15).astype(int), correct - confidence)).sum() / len(noise)
        measures = ece, np.mean((correct - confidence) ** 2), -np.log(expit(log_odds)).mean(), correct.mean()
        total += weights[a] * weights[b] * np.array(measures)
    return total / weights.sum() ** 2


def draw_recipes(scenario, design, counts, n, rng):
    temperatures, temperature_sd, skill_sd, correlation = SCENARIOS[scenario]
    shared, cluster = rng.standard_normal((max(counts), n)), np.arange(n) // 20 if design == "clusters" else None
    if cluster is not None:
        shared = np.sqrt(0.7) * shared + np.sqrt(0.3) * rng.standard_normal(n)[cluster]

    def run(temperature, k):
        k *= design == "folds"
        noise = np.sqrt(correlation) * shared[k] + np.sqrt(1 - correlation) * rng.standard_normal(n)
        y, confidence, _ = answers(noise, rng.normal(1, skill_sd), temperature * rng.lognormal(0, temperature_sd))
        ids = k * n + np.arange(n) if design == "folds" else None
        return cb.Predictions(y, confidence=confidence.clip(max=1 - 1e-15), ids=ids, cluster=cluster)

    return {name: [run(t, k) for k in range(count)] for name, t, count in zip("ab", temperatures, counts, strict=True)}


def coverage(scenario, design, counts, n, replicates):
    """Of the four differences, and then of the second recipe's mean ECE."""
    rng, outcomes = seeded(scenario, design, counts, n, replicates), []
    first, second = (truth(temperature, *SCENARIOS[scenario][1:3]) for temperature in SCENARIOS[scenario][0])
    for _ in range(replicates):
        result = cb.compare(draw_recipes(scenario, design, counts, n, rng))
        intervals = *(getattr(result.differences["b"], measure) for measure in MEASURES), result.models["b"].ece
        expected = *(second - first), second[0]
        outcomes.append([own.low <= true <= own.high for own, true in zip(intervals, expected, strict=True)])
    return np.mean(outcomes, axis=0)


def main(replicates=REPLICATES):
    cells = [(coverage, (scenario, *design), replicates) for design in DESIGNS for scenario in SCENARIOS]
    shares, rows = np.reshape(run_cells(settled, cells), (len(DESIGNS), len(SCENARIOS), -1)), []
    for (design, counts, n), part in zip(DESIGNS, shares, strict=True):
        figures = 1 - part[:-1, 0].min(), *part.min(axis=0)
        rows.append([f"{counts[0]} and {counts[1]} runs of {n:,} rows, {design}", *(f"{100 * f:.1f}" for f in figures)])
    print_table(["Design", "Told from itself, most %", "ECE worst %", "Brier", "NLL", "Accuracy", "Mean ECE"], rows)
    return int(shares.min() < 0.94)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
