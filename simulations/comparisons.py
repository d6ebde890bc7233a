"""Coverage of the intervals for differences between two models. Fails under 94%.

A row's margin is Normal(skill, 1). The answer is right if it is positive, and the confidence is
sigmoid(2 skill |margin| / T), which is calibrated at T = 1.
"""

import sys
from functools import cache
from itertools import product

import numpy as np
from scipy.special import expit, ndtri

from calibrant import Binning, Predictions
from calibrant.comparison.compare import differences_from_first
from calibrant.comparison.pairing import matched
from calibrant.stats.paired import paired_ece_difference, smooth_difference
from simulations.clusters import draw_clusters, shared_normal
from simulations.runner import print_table, run_cells, seeded, settled

REPLICATES = 400
# Each is (skill, T) for two models, and the correlation of their margins.
SCENARIOS = {
    "both calibrated, different accuracy": ((1, 1), (1.6, 1), 0.7),
    "T = 1 and 1.05": ((1, 1), (1, 1.05), 1),
    "T = 1 and 0.7": ((1, 1), (1, 0.7), 1),
    "T = 0.5 and 0.55": ((1, 0.5), (1, 0.55), 1),
    "distinct, both T = 0.5": ((1, 0.5), (1, 0.5), 0.7),
    "T = 0.8 and 1.25": ((1, 0.8), (1, 1.25), 1),
    "distinct, T = 0.3 and 3": ((1, 0.3), (1.3, 3), 0.7),
}
# Harder for the methods that are only for paired rows: models that are much alike, or that seldom err.
PAIRS = SCENARIOS | {
    "T = 1 and 1.005": ((1, 1), (1, 1.005), 1),
    "T = 0.8 and 0.85": ((1, 0.8), (1, 0.85), 1),
    "nearly the same rows, T = 0.8": ((1, 0.8), (1, 0.8), 0.999),
    "2% errors, T = 1 and 0.6": ((2, 1), (2, 0.6), 1),
    "2% errors, distinct, T = 1 and 1.5": ((2, 1), (2, 1.5), 0.7),
}
DESIGNS = [
    *(("paired", n) for n in (50, 200, 1_000, 10_000)),
    *((design, 1_000) for design in ("weighted", "unpaired")),
    *((design, count) for design in ("equal", "unequal") for count in (20, 50)),
]


def answers(noise, skill, temperature):
    margin = noise + skill
    return margin > 0, expit(2 * skill * np.abs(margin) / temperature), 2 * skill * margin / temperature


@cache
def truth(skill, temperature):
    """A model's ECE, Brier score, NLL, accuracy and smooth squared error, by quadrature."""
    correct, confidence, log_odds = answers(ndtri((np.arange(2_000_000) + 0.5) / 2_000_000), skill, temperature)
    residuals = np.bincount(np.ceil(confidence * 15).astype(int), correct - confidence) / len(correct)
    brier, nll = np.mean((correct - confidence) ** 2), np.logaddexp(0, -log_odds).mean()
    hats = (np.interp(confidence, np.linspace(0, 1, 6), peak) for peak in np.eye(6))
    smooth = sum(np.mean(hat * (correct - confidence)) ** 2 / hat.mean() for hat in hats if hat.any())
    return np.array([np.abs(residuals).sum(), brier, nll, correct.mean(), smooth])


def draw_models(scenario, design, size, rng):
    first, second, correlation = PAIRS[scenario]
    clusters = draw_clusters(design, size, 2_000 // size, rng) if "equal" in design else None
    noise, other = (
        rng.standard_normal(size) if clusters is None else shared_normal(clusters, 0.3, rng) for _ in range(2)
    )
    correlation *= design != "unpaired"
    weights = rng.lognormal(0, 1, size) if design == "weighted" else None
    rows = answers(noise, *first), answers(correlation * noise + np.sqrt(1 - correlation**2) * other, *second)
    # Capped, so that rounding never makes a wrong answer certain.
    return [
        Predictions(y, confidence=c.clip(max=1 - 1e-15), sample_weight=weights, cluster=clusters) for y, c, _ in rows
    ]


def coverage(scenario, design, size, replicates):
    """For the ECE, Brier score, NLL and accuracy."""
    rng, outcomes = seeded(scenario, design, size, replicates), []
    expected = truth(*SCENARIOS[scenario][1]) - truth(*SCENARIOS[scenario][0])
    while len(outcomes) < replicates:
        models = draw_models(scenario, design, size, rng)
        samples = matched(models, Binning(), False if design == "unpaired" else None)[2]
        (found,) = differences_from_first(models, samples, 0.95)
        if found.ece.low is not None:
            outcomes.append(
                [d.low <= true <= d.high for d, true in zip(vars(found).values(), expected[:4], strict=True)]
            )
    return np.mean(outcomes, axis=0)


def paired_intervals(scenario, n, replicates):
    """`[sample, ECE or smooth squared error, low or high]`, and the two true differences."""
    rng, ends = seeded(scenario, n, replicates), []
    for _ in range(replicates):
        old, new = matched(draw_models(scenario, "paired", n, rng), Binning(), True)[2]
        ends.append([method(new, old, 0.05)[1:] for method in (paired_ece_difference, smooth_difference)])
    return np.array(ends), (truth(*PAIRS[scenario][1]) - truth(*PAIRS[scenario][0]))[[0, 4]]


def paired_coverage(scenario, n, replicates):
    ends, expected = paired_intervals(scenario, n, replicates)
    return np.mean((ends[..., 0] <= expected + 1e-12) & (expected - 1e-12 <= ends[..., 1]), axis=0)


def told_apart(scenario, n, replicates):
    ends, _ = paired_intervals(scenario, n, replicates)
    return np.mean((ends[..., 0] > 0) | (ends[..., 1] < 0), axis=0)


def paired_methods(replicates):
    """Print their coverage and power, and give the worst coverage."""
    sizes, rows = (50, 200, 1_000, 5_000), []
    cells = [(paired_coverage, (scenario, n), replicates) for n, scenario in product(sizes, PAIRS)]
    shares = np.reshape(run_cells(settled, cells), (len(sizes), -1, 2))
    for n, part in zip(sizes, shares, strict=True):
        figures = *part.min(axis=0), *told_apart("T = 0.8 and 0.85", n, replicates)
        rows.append([f"{n:,}", *(f"{100 * figure:.1f}" for figure in figures)])
    print_table(["Rows", "ECE worst %", "Smooth worst %", "Told apart by ECE %", "By smooth %"], rows)
    return shares.min()


def main(replicates=REPLICATES):
    cells = [(scenario, *design) for design, scenario in product(DESIGNS, SCENARIOS)]
    shares = np.array(run_cells(settled, [(coverage, cell, replicates) for cell in cells]))
    rows = []
    for (design, size), part in zip(DESIGNS, shares.reshape(len(DESIGNS), -1, 4), strict=True):
        name = f"{size} {design} clusters" if "equal" in design else f"{size:,} rows, {design}"
        rows.append([name, *(f"{100 * share:.1f}" for share in (*part.min(axis=0), 1 - part[0, 0]))])
    print_table(["Design", "ECE worst %", "Brier", "NLL", "Accuracy", "Calibrated models told apart %"], rows)
    return int(min(shares.min(), paired_methods(replicates)) < 0.94)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
