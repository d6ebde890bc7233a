"""Censored and voted rows. Fails under 94% coverage or over 6.5% false alarms."""

import sys
from itertools import product

import numpy as np
from scipy.special import expit, logit

import calibrant as cb
from calibrant.evaluation.builder import Request
from calibrant.evaluation.rows import report_on
from simulations.runner import print_table, run_cells, seeded, settled

REPLICATES = 300
POOL = 400_000  # Risks from which the population's ECE is worked out.
REQUEST = Request(cb.Binning(), has_sweep=False, has_unbinned=False, classwise=None)
CURVES = {"calibrated": lambda p: p, "over": lambda p: expit(0.7 * logit(p) - 0.2)}
RISKS = {"even": (3, 3), "rare": (1.2, 11)}


def true_ece(risk, truth):
    return np.abs(np.bincount(np.ceil(15 * risk).astype(int), truth - risk)).sum() / len(risk)


def follow_up(truth, competing, censored, rng):
    """Status and time, with a horizon of 1. `censored` is the chance that follow-up stops before it."""
    draw, n = rng.random(len(truth)), len(truth)
    status = np.where(draw < truth, 1, np.where(draw < truth + competing * (1 - truth), 2, 0))
    time = np.where(status > 0, rng.beta(1 + 2 * (1 - truth), 1.5), np.inf)  # Those at more risk fail sooner.
    end = np.minimum(rng.exponential(-1 / np.log1p(-censored), n), 1.5)
    return np.where(time <= end, status, 0), np.minimum(time, end)


def censored_successes(risks, curve, competing, censored, n, replicates):
    """How often the ECE interval covers, and the verdict and the check on censoring raise no false alarm."""
    rng, outcomes = seeded(risks, curve, competing, censored, n, replicates), []
    pool = rng.beta(*RISKS[risks], POOL)
    ece = true_ece(pool, CURVES[curve](pool))
    for _ in range(replicates):
        risk = rng.beta(*RISKS[risks], n)
        status, time = follow_up(CURVES[curve](risk), competing, censored, rng)
        report = report_on(cb.Predictions.from_survival(status, risk, time=time, horizon=1, pos_label=1), REQUEST)
        covers = report.ece.low is None or report.ece.low <= ece <= report.ece.high
        is_quiet = curve != "calibrated" or not report.rejects(report.p_value)
        outcomes.append((covers, is_quiet, (report.survival.censoring_p_value or 1) > 0.01))
    return np.mean(outcomes, axis=0)


def draw_votes(truth, raters, correlation, rng):
    """Each item's own shares scatter around `truth`, so that two of its votes have this correlation."""
    counts = rng.integers(1, 2 * raters, len(truth))
    if correlation == 1:
        return rng.multinomial(1, truth) * counts[:, None]
    if correlation:
        truth = rng.gamma(truth * (1 / correlation - 1)) + 1e-300
    return rng.multinomial(counts, truth / truth.sum(axis=1, keepdims=True))


def voted_successes(classes, curve, raters, correlation, n, replicates):
    """How often the ECE interval covers, and the verdict raises no false alarm."""
    rng, outcomes = seeded(classes, curve, raters, correlation, n, replicates), []

    def draw(size):
        probs = rng.dirichlet(np.full(classes, 0.6), size)
        truth = probs if curve == "calibrated" else probs**0.7
        return probs, truth / truth.sum(axis=1, keepdims=True)

    probs, truth = draw(POOL)
    column = probs.argmax(axis=1) if classes > 2 else 1
    ece = true_ece(probs[np.arange(POOL), column], truth[np.arange(POOL), column])
    for _ in range(replicates):
        probs, truth = draw(n)
        report = report_on(cb.Predictions.from_votes(draw_votes(truth, raters, correlation, rng), probs), REQUEST)
        is_quiet = curve != "calibrated" or not report.rejects(report.p_value)
        outcomes.append((report.ece.low <= ece + 1e-12 <= report.ece.high, is_quiet))
    return np.mean(outcomes, axis=0)


def main(replicates=REPLICATES):
    grids = {
        "censored": (censored_successes, list(product(RISKS, CURVES, (0, 0.3), (0.3, 0.7)))),
        "voted": (voted_successes, list(product((2, 4), CURVES, (3, 20), (0, 0.3, 1)))),
    }
    rows, passed = [], True
    for (name, (function, shapes)), n in product(grids.items(), (100, 1000)):
        shares = np.array(run_cells(settled, [(function, (*shape, n), replicates) for shape in shapes]))
        for shape, share in zip(shapes, shares, strict=True):
            if share[0] < 0.94 or share[1:].min() < 0.935:
                passed = False
                print("under target:", name, *shape, n, share, file=sys.stderr)
        figures = shares[:, 0].min(), np.median(shares[:, 0]), 1 - shares[:, 1].min()
        rows.append([name, n, *(f"{100 * figure:.1f}" for figure in figures)])
    print_table(["Outcome", "People or items", "ECE worst %", "ECE median %", "Most false alarms %"], rows)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
