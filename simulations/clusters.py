"""Coverage and false alarms with clustered rows. Fails under 94% coverage or over 6.5% false alarms."""

import sys
from itertools import product

import numpy as np

from calibrant import Binning, Predictions
from calibrant.stats.clusters import Units
from calibrant.stats.sample import RowSample, stacked_totals, uncertainty_of
from simulations.populations import Population
from simulations.runner import print_table, run_cells, seeded, settled

REPLICATES = 400
SIZES = {
    "equal": lambda rng, count, mean: np.full(count, mean),
    "unequal": lambda rng, count, mean: np.ceil(rng.lognormal(np.log(mean) - 0.5, 1, count)).astype(int),
}


def draw_clusters(sizes, count, mean, rng):
    return np.repeat(np.arange(count), SIZES[sizes](rng, count, mean))


def shared_normal(clusters, correlation, rng):
    """Standard normal draws with this correlation inside a cluster."""
    effect = rng.standard_normal(clusters[-1] + 1)[clusters]
    return np.sqrt(correlation) * effect + np.sqrt(1 - correlation) * rng.standard_normal(len(clusters))


def successes(population, correlation, sizes, count, mean, replicates):
    """How often the ECE interval covers, the RMS interval covers, and the test does not raise a false alarm."""
    rng, outcomes = seeded(population, correlation, sizes, count, mean, replicates), []
    while len(outcomes) < replicates:
        clusters = draw_clusters(sizes, count, mean, rng)
        rows = population.from_normals(shared_normal(clusters, 0.3, rng), shared_normal(clusters, correlation, rng))
        sample = RowSample.of(Predictions(*rows).pairs, Binning(), Units.of(clusters, count))
        if sample.has_interval:
            found = uncertainty_of([sample], stacked_totals([sample]), 0.95, rng, 399)
            ece, rms = population.true_errors(sample.totals.edges)
            is_quiet = found.p_value > 0.05 or population.curve != "calibrated"
            outcomes.append((found.low <= ece <= found.high, found.rms_low <= rms <= found.rms_high, is_quiet))
    return np.mean([np.hstack(outcome) for outcome in outcomes], axis=0)


def main(replicates=REPLICATES):
    rows, passed = [], True
    for count, sizes in product((20, 50, 200), SIZES):
        shapes = product(("uniform", "beta"), ("calibrated", "over", "s-shaped"), (0.1, 0.3, 0.6), (5, 100))
        cells = [(Population(law, curve), rho, sizes, count, mean) for law, curve, rho, mean in shapes]
        shares = np.array(run_cells(settled, [(successes, cell, replicates) for cell in cells]))
        for cell, share in zip(cells, shares, strict=True):
            if (share < (0.94, 0.94, 0.935)).any():
                passed = False
                print("under target:", *cell, share, file=sys.stderr)
        ece, rms, quiet = 100 * shares.min(axis=0)
        rows.append(
            [count, sizes, f"{ece:.1f}", f"{100 * np.median(shares[:, 0]):.1f}", f"{rms:.1f}", f"{100 - quiet:.1f}"]
        )
    print_table(["Clusters", "Sizes", "ECE worst %", "ECE median %", "RMS worst %", "Most false alarms %"], rows)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
