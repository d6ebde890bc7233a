"""How often the default fit more than doubles the NLL of new rows, and what the exact optimum does on the same rows.

Each population is a table of scores with their true probabilities, so the NLL of new rows is known without noise.
"""

import warnings

import numpy as np
from scipy.special import softmax

import calibrant as cb
from simulations.runner import print_table, run_cells, seeded

_SUPPORT = 2_000
_FLOOR = 1e-15  # An exact 0 costs this much, and not infinity, which nothing could double.
MOST_HARM = 0.005


def _logits(classes, spread, factor, rng):
    z = rng.normal(0, spread, (_SUPPORT, classes))
    return softmax(z, axis=1), softmax(factor * z, axis=1)


def _votes(classes, spread, voters, rng):
    truth, _ = _logits(classes, spread, 1, rng)
    return truth, rng.multinomial(voters, truth) / voters


def _rounded(spread, rng):
    truth, _ = _logits(2, spread, 1, rng)
    return truth, truth.round(1)


def _risks(risks, shares):
    risk = np.repeat(risks, np.rint(np.multiply(shares, _SUPPORT)).astype(int))
    return (np.column_stack([1 - risk, risk]),) * 2


MODELS = {
    "3 classes, 80% right": lambda rng: _logits(3, 2.5, 1, rng),
    "3 classes, 95% right": lambda rng: _logits(3, 10, 1, rng),
    "10 classes, 98% right": lambda rng: _logits(10, 50, 1, rng),
    "10 classes, overconfident": lambda rng: _logits(10, 8, 2.5, rng),
    "3 classes, underconfident": lambda rng: _logits(3, 10, 0.4, rng),
    "5 classes, 5 votes": lambda rng: _votes(5, 3, 5, rng),
    "2 classes, 90% right": lambda rng: _logits(2, 3.5, 1, rng),
    "2 classes, 98% right": lambda rng: _logits(2, 20, 1, rng),
    "2 classes, 5 votes": lambda rng: _votes(2, 3, 5, rng),
    "2 classes, rounded to 0.1": lambda rng: _rounded(8, rng),
    "two risks": lambda rng: _risks([0.2, 0.6], [0.5, 0.5]),
    "three rare risks": lambda rng: _risks([0.002, 0.02, 0.2], [0.8, 0.17, 0.03]),
}


def ratios(model, n, method, replicates):
    """For each fit, the NLL of new rows afterwards over that before."""
    rng = seeded(model, n)
    truth, said = MODELS[model](rng)

    def nll(probabilities):
        return -np.mean(np.sum(truth * np.log(np.maximum(probabilities, _FLOOR)), axis=1))

    method = method and ("beta" if truth.shape[1] == 2 else "temperature")
    after = []
    for _ in range(replicates):
        picks = rng.integers(0, len(truth), n)
        y = rng.multinomial(1, truth[picks]).argmax(axis=1)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            after.append(nll(cb.fit_calibrator(y, said[picks], method=method).predict_proba(said)))
    return np.array(after) / nll(said)


def main(replicates=1_000):
    cases = [(model, n) for model in MODELS for n in (50, 200)]
    results = run_cells(ratios, [(*case, method, replicates) for case in cases for method in (None, "named")])
    cells = [f"{100 * np.mean(result > 2):.1f} / {np.median(result):.2f}" for result in results]
    rows = [(*case, *cells[2 * k : 2 * k + 2]) for k, case in enumerate(cases)]
    print_table(("Model", "Rows", "Default", "Named"), rows)
    return int(max(np.mean(result > 2) for result in results[::2]) >= MOST_HARM)


if __name__ == "__main__":
    raise SystemExit(main())
