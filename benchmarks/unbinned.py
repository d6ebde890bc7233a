"""The measures that need no bins, and equal-mass ECE, on a million rows."""

import sys

import numpy as np
import relplot
from model_diagnostics.scoring import SquaredError, decompose
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score

import calibrant as cb
from benchmarks.harness import Race, duration, run_races, seconds
from calibrant.evaluation.unbinned import unbinned_part


def risks(n, power=1.3):
    rng = np.random.default_rng(2)
    p = rng.beta(1.2, 2, n)
    return (rng.random(n) < p**power).astype(np.int64), p


def races():
    y, p = risks(1_000_000)
    # relplot's coarser grid and ten bisections cost it the third decimal.
    yield Race(
        "SmoothECE, 1e6 rows",
        lambda: cb.smooth_ece(y, p),
        "relplot",
        lambda: relplot.smECE(p, y),
        10,
        tolerance=1e-3,
        read=lambda: (p.max(), y.max()),
    )
    yield Race(
        "CORP decomposition, 1e6 rows",
        lambda: cb.brier_decomposition(y, p).mcb,
        "model-diagnostics",
        lambda: decompose(y, p, scoring_function=SquaredError())["miscalibration"][0],
        3,
        tolerance=1e-9,
    )
    yield Race(
        "Equal-mass ECE, 1e6 rows",
        lambda: cb.ece(y, p, strategy="quantile"),
        "scikit-learn's curve",
        lambda: np.abs(np.subtract(*calibration_curve(y, p, n_bins=15, strategy="quantile"))).mean(),
        3,
    )
    yield Race(
        "Average precision, 1e6 rows",
        lambda: cb.average_precision(y, p),
        "scikit-learn",
        lambda: average_precision_score(y, p),
        2,
        tolerance=1e-9,
    )


def print_cost_in_a_report():
    """What the part adds to a report, which has already sorted the rows."""
    print("| Rows | Any report | Risk model | With 100 clusters |\n" + "| --- " * 4 + "|")
    for n in (1_000, 50_000, 1_000_000):
        pairs = cb.Predictions(*risks(n)).pairs
        cases = (False, None), (True, None), (True, np.arange(n) % 100)
        times = [
            seconds(
                lambda p=pairs, r=risk, c=clusters: unbinned_part(
                    p, is_risk_model=r, clusters=c, confidence_level=0.95
                ),
                0.4,
            )[0]
            for risk, clusters in cases
        ]
        print(f"| {n:,} | {' | '.join(map(duration, times))} |")
    print()


def main():
    print_cost_in_a_report()
    return run_races(races())


if __name__ == "__main__":
    sys.exit(main())
