"""Whether the before-and-after figures can be believed, on a test set and cross-validated.

The truth is that of the calibrator fitted on all the validation rows, worked out on the known population.
"""

import warnings

import numpy as np
from scipy.special import expit, logit

import calibrant as cb
from simulations.runner import print_table, run_cells, seeded

_SUPPORT = (np.arange(20_000) + 0.5) / 20_000
CURVES = {"calibrated": _SUPPORT, "overconfident": expit(0.6 * logit(_SUPPORT))}


def draw(rates, n, rng):
    picks = rng.integers(0, len(rates), n)
    return rng.random(n) < rates[picks], _SUPPORT[picks]


def true_nll(rates, said):
    return -np.mean(rates * np.log(said) + (1 - rates) * np.log1p(-said))


def true_ece(rates, said):
    return np.abs(np.bincount(np.ceil(said * 15).astype(int), rates - said)).sum() / len(rates)


def shares(curve, method, n, cross_validate, replicates):
    """How often the ECE's interval and the NLL change's hold the truth, and how often "it helped" is false."""
    rng, rates, outcomes = seeded(curve, method, n, cross_validate), CURVES[curve], []
    for _ in range(replicates):
        validation = draw(rates, n, rng)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            calibrator = cb.fit_calibrator(*validation, method=method)
        rows = validation if cross_validate else draw(rates, n, rng)
        result = cb.evaluate_calibrator(calibrator, *rows, cross_validate=cross_validate)
        said, ece, nll = calibrator.predict_proba(_SUPPORT), result.after.ece, result.differences.nll
        change = true_nll(rates, said) - true_nll(rates, _SUPPORT)
        is_false = result.findings[0].kind == "helped" and change >= 0
        outcomes.append((ece.low <= true_ece(rates, said) <= ece.high, nll.low <= change <= nll.high, is_false))
    return np.mean(outcomes, axis=0)


def invented_errors(risks, n, replicates):
    """How often cross-validating the default fit calls a calibrated model, of these few scores, miscalibrated."""
    rng, alarms = seeded(risks, n), 0
    for _ in range(replicates):
        said = rng.choice(risks, n)
        y = rng.random(n) < said
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            calibrator = cb.fit_calibrator(y, said)
        alarms += cb.evaluate_calibrator(calibrator, y, said, cross_validate=True).after.p_value <= 0.05
    return alarms / replicates


def main(replicates=200):
    cases = [
        (curve, method, n) for curve in CURVES for method in ("temperature", "beta", "isotonic") for n in (200, 2_000)
    ]
    results = run_cells(shares, [(*case, mode, replicates) for case in cases for mode in (False, True)])
    cells = [" / ".join(f"{100 * share:.1f}" for share in result) for result in results]
    header = "Model", "Method", "Rows", "Test set", "Cross-validated"
    print_table(header, [(*case, *cells[2 * k : 2 * k + 2]) for k, case in enumerate(cases)])
    few = [(risks, n) for risks in ((0.2, 0.6), (0.1, 0.4, 0.8), (0.31, 0.33, 0.35)) for n in (100, 1_000)]
    alarms = run_cells(invented_errors, [(*case, replicates) for case in few])
    print_table(("Scores", "Rows", "False alarms"), [(*case, f"{a:.1%}") for case, a in zip(few, alarms, strict=True)])


if __name__ == "__main__":
    main()
