"""Whether an estimated prior's interval holds the truth, and how often a shift is made where there is none.

Each class's features are normal about its own mean. The calibrator is fitted afresh in every replicate.
"""

import numpy as np

import calibrant as cb
from simulations.runner import print_table, run_cells, seeded

# The source's shares, the new ones, how far apart the classes are, and the rows fitted and estimated from.
CASES = {
    "8%, weak model": ((0.92, 0.08), (0.92, 0.08), 0.8, 1_250, 5_000),
    "8% to 20%, weak model": ((0.92, 0.08), (0.8, 0.2), 0.8, 1_250, 5_000),
    "8% to 2%, strong model": ((0.92, 0.08), (0.98, 0.02), 2.0, 1_250, 5_000),
    "2% to 8%": ((0.98, 0.02), (0.92, 0.08), 1.2, 5_000, 5_000),
    "50% to 10%, few new rows": ((0.5, 0.5), (0.9, 0.1), 1.5, 5_000, 200),
    "3 classes": ((0.5, 0.3, 0.2), (0.5, 0.3, 0.2), 1.5, 500, 2_000),
    "3 classes, shifted": ((0.5, 0.3, 0.2), (0.2, 0.2, 0.6), 1.5, 500, 2_000),
}


def draw(shares, distance, n, rng):
    """Labels, and logits that lean towards the later classes."""
    y, scale = rng.choice(len(shares), n, p=shares), distance / np.sqrt(2)
    x = rng.normal(size=(n, len(shares))) + scale * np.eye(len(shares))[y]
    return y, 1.5 * scale * x + 0.3 * np.arange(len(shares))


def rates(case, replicates):
    """How often the last class's interval holds its share, and how often a shift is made."""
    source, target, distance, n_fitted, n_new = CASES[case]
    rng, outcomes = seeded(case), []
    for _ in range(replicates):
        y, z = draw(source, distance, n_fitted, rng)
        calibrator = cb.fit_calibrator(y, logits=z, method=None if len(source) == 2 else "vector")
        estimate = calibrator.estimate_prior(logits=draw(target, distance, n_new, rng)[1])
        outcomes.append((estimate.low[-1] <= target[-1] <= estimate.high[-1], estimate.is_shifted))
    return np.mean(outcomes, axis=0)


def main(replicates=1_000):
    results = run_cells(rates, [(case, replicates) for case in CASES])
    rows = [(case, *(f"{100 * rate:.1f}" for rate in result)) for case, result in zip(CASES, results, strict=True)]
    print_table(("Shares", "Coverage", "Shift made"), rows)
    return int(min(result[0] for result in results) < 0.93)


if __name__ == "__main__":
    raise SystemExit(main())
