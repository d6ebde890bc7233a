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
SLOPES = {"calibrated": 1, "over": 0.7}
RISKS = {"even": (3, 3), "rare": (1.2, 11)}


def true_ece(risk, truth):
    return np.abs(np.bincount(np.ceil(15 * risk).astype(int), truth - risk)).sum() / len(risk)


def covers(interval, truth):
    """No interval makes no claim."""
    return interval is None or interval.low is None or interval.low <= truth + 1e-12 <= interval.high


def follow_up(truth, competing, censored, rng):
    """Status and time, with a horizon of 1. `censored` is the chance that follow-up stops before it."""
    draw, n = rng.random(len(truth)), len(truth)
    status = np.where(draw < truth, 1, np.where(draw < truth + competing * (1 - truth), 2, 0))
    time = np.where(status > 0, rng.beta(1 + 2 * (1 - truth), 1.5), np.inf)  # Those at more risk fail sooner.
    end = np.minimum(rng.exponential(-1 / np.log1p(-censored), n), 1.5)
    return np.where(time <= end, status, 0), np.minimum(time, end)


def censored_successes(risks, curve, competing, censored, n, replicates):
    """How often the verdict and the check on censoring are quiet, and the ECE's, O/E's and slope's intervals cover."""
    rng, outcomes = seeded(risks, curve, competing, censored, n, replicates), []
    pool = rng.beta(*RISKS[risks], POOL)
    truths = true_ece(pool, CURVES[curve](pool)), CURVES[curve](pool).mean() / pool.mean(), SLOPES[curve]
    request = REQUEST._replace(has_unbinned=True)
    while len(outcomes) < replicates:
        risk = rng.beta(*RISKS[risks], n)
        status, time = follow_up(CURVES[curve](risk), competing, censored, rng)
        if time.max() < 1:
            continue  # Such a horizon is refused.
        report = report_on(cb.Predictions.from_survival(status, risk, time=time, horizon=1, pos_label=1), request)
        found = report.ece, report.unbinned.risk.observed_over_expected, report.unbinned.risk.slope
        is_quiet = curve != "calibrated" or not report.rejects(report.p_value)
        outcomes.append((is_quiet, (report.survival.censoring_p_value or 1) > 0.01, *map(covers, found, truths)))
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
    """How often the verdict raises no false alarm, and the ECE's interval covers."""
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
        outcomes.append((is_quiet, covers(report.ece, ece)))
    return np.mean(outcomes, axis=0)


def main(replicates=REPLICATES):
    censored = list(product(RISKS, CURVES, (0, 0.3), (0.3, 0.7))), censored_successes
    voted = list(product((2, 4), CURVES, (3, 20), (0, 0.3, 1))), voted_successes
    studies = {"censored": (*censored, ["verdict", "censoring check", "ECE", "O/E", "slope"])}
    studies["voted"] = (*voted, ["verdict", "ECE"])
    rows, passed = [], True
    for (name, (shapes, function, columns)), n in product(studies.items(), (100, 1000)):
        shares = np.array(run_cells(settled, [(function, (*shape, n), replicates) for shape in shapes]))
        for column, least in zip(columns, shares.min(axis=0), strict=True):
            is_test = column in ("verdict", "censoring check")
            passed &= least >= (0.935 if is_test else 0.94)
            figure = f"{100 - 100 * least:.1f} false alarms" if is_test else f"{100 * least:.1f} coverage"
            rows.append([name, n, column, figure])
    print_table(["Outcome", "People or items", "Of", "Worst cell %"], rows)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
