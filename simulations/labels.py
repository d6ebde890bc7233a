"""Several labels: coverage of a comparison's differences, and how often the gate fails a model that is at its limit."""

import sys
from itertools import product

import numpy as np

import calibrant as cb
from simulations.false_alarms import most_alarms
from simulations.populations import Population
from simulations.runner import print_table, run_cells, seeded

REPLICATES = 200


def rates(curve, correlation, n_labels, n, replicates):
    """Coverage of the mean's difference, and of all the labels' at once; and the gate's false failures.

    The second model is the first with every probability squared. Its true ECE is taken from 500 times as many rows.
    """
    rng, population = seeded(curve, correlation, n_labels, n), Population("uniform", curve)
    ece = population.true_errors(np.arange(16) / 15)[0]
    y, p = population.from_normals(*rng.standard_normal((2, 500 * n)))
    truth = cb.ece(y, p**2) - ece
    counts = np.zeros(3)
    for _ in range(replicates):
        normals = np.sqrt(correlation) * rng.standard_normal((2, n, 1))
        normals = normals + np.sqrt(1 - correlation) * rng.standard_normal((2, n, n_labels))
        y, p = (part.reshape(n, -1) for part in population.from_normals(*normals.reshape(2, -1)))
        result = cb.compare({"a": (first := cb.MultiLabel(y, p)), "b": cb.MultiLabel(y, p**2)})
        differences = [result.differences["b"].ece, *result.label_differences["b"].values()]
        are_covered = [own.low <= truth <= own.high for own in differences]
        criteria = cb.check(first, max_ece=float(ece)).criteria
        counts += (
            are_covered[0],
            all(are_covered[1:]),
            any(c.status == "fail" for c in criteria if c.measure.endswith("ECE")),
        )
    return counts / replicates


def main(replicates=REPLICATES):
    cells = [(*cell, replicates) for cell in product(("slight", "over"), (0, 0.9), (6,), (300, 3_000))]
    found = np.array(run_cells(rates, cells))
    rows = [[*cell[:4], *(f"{100 * rate:.1f}" for rate in own)] for cell, own in zip(cells, found, strict=True)]
    print_table(["Curve", "Correlation", "Labels", "Rows", "Mean covered %", "All covered %", "Failed %"], rows)
    return int(max(1 - found[:, :2].min(), found[:, 2].max()) > most_alarms(replicates))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
