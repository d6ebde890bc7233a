"""Conformal sets: their mean coverage of new rows, and how often the interval on test rows holds it.

Fails if a guarantee is short by three standard errors, or an interval covers under 94%.
"""

import sys
from itertools import product

import numpy as np

import calibrant as cb
from simulations.runner import print_table, run_cells, seeded

REPLICATES, COVERAGE, CLASSES = 1_000, 0.9, 4
DESIGNS = "plain", "ties", "two classes", "per class", "per group", "clusters"


def draw(design, units, rng):
    """A miscalibrated model, which is worse on the last class, in one group, and in large clusters."""
    sizes = rng.choice([1, 2, 12], units) if design == "clusters" else np.ones(units, int)
    unit, classes = np.repeat(np.arange(units), sizes), 2 if design == "two classes" else CLASSES
    y, group = rng.integers(classes, size=units)[unit], rng.integers(2, size=units)[unit]
    skill = (rng.normal(2.5, 1.5, units) - 0.15 * sizes)[unit] - 1.5 * group - 1.5 * (y == classes - 1)
    logits = rng.normal(size=(len(y), classes)) + skill[:, None] * np.eye(classes)[y]
    logits = (logits > 1).astype(float) if design == "ties" else 2 * logits
    return {"y": y, "logits": logits, "by": group, "cluster": unit}


def fitted(design, method, n, rng, /, **more):
    options = {"per_class": design == "per class", "per_group": design == "per group"}
    options |= {"penalty": 0.1, "free_ranks": 1} if method == "raps" else {}
    return cb.fit_sets(**draw(design, n, rng), coverage=COVERAGE, method=method, **options, **more)


def covered(sets, new):
    """Whether each row's set holds its class, and its weight: each cluster counts equally."""
    hits = sets.predict(logits=new["logits"], by=new["by"])[np.arange(len(new["y"])), new["y"]]
    return hits, 1 / np.bincount(new["cluster"])[new["cluster"]]


def least_coverage(design, method, n, replicates=REPLICATES):
    """The mean coverage of the worst part that has a guarantee, and its standard error."""
    rng, found = seeded(design, method, n), []
    for _ in range(replicates):
        sets, new = fitted(design, method, n, rng, rng=rng), draw(design, 400, rng)
        hits, weights = covered(sets, new)
        parts = {"per class": new["y"], "per group": new["by"]}.get(design, np.zeros(len(hits), int))
        found.append(np.bincount(parts, hits * weights) / np.bincount(parts, weights))
    worst = np.array(found)[:, np.mean(found, axis=0).argmin()]
    return worst.mean(), worst.std() / np.sqrt(replicates)


def interval_coverage(design, n, replicates=REPLICATES):
    rng = seeded(design, n)
    state = rng.bit_generator.state
    hits, weights = covered(fitted(design, "lac", 200, rng), draw(design, 200_000, rng))
    truth, held = np.average(hits, weights=weights), 0
    for k in range(replicates):
        rng.bit_generator.state = state
        test = fitted(design, "lac", 200, rng, test=cb.Predictions(**draw(design, n, seeded(design, n, k)))).test
        held += test.low <= truth <= test.high
    return held / replicates


def main():
    cells = list(product(DESIGNS, ("lac", "aps", "raps"), (9, 25, 200)))
    found = run_cells(least_coverage, cells)
    rows = [(*cell, f"{mean:.1%}", f"{error:.1%}") for cell, (mean, error) in zip(cells, found, strict=True)]
    print_table(["Design", "Score", "Rows or clusters", "Coverage", "Standard error"], rows)
    tests = list(product(("plain", "clusters"), (20, 200)))
    held = run_cells(interval_coverage, tests)
    print_table(
        ["Design", "Test rows or clusters", "Interval covers"],
        [(*t, f"{h:.1%}") for t, h in zip(tests, held, strict=True)],
    )
    return int(any(mean + 3 * error < COVERAGE for mean, error in found) or min(held) < 0.94)


if __name__ == "__main__":
    sys.exit(main())
