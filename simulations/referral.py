"""The referral guarantee, and the interval of the gap between two kinds of confidence.

Fails if a rule's true sensitivity is under its limit, or an interval misses, significantly more often than it may.
"""

import sys

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import binom

import calibrant as cb
from calibrant.recalibration.sources import recalibrated_gap
from calibrant.selective.referral import Cases, held_out, highest_threshold
from simulations.runner import print_table, seeded

REPLICATES = 1_000
LEAST, DELTA = 0.9, 0.05
# Events or clusters; the dependence within a cluster, or None for independent events; tied levels, or 0.
CELLS = [(n, None, levels) for n in (29, 60, 300, 3_000) for levels in (0, 25)]
CELLS += [(n, dependence, 0) for n in (60, 300, 1_000) for dependence in (0.1, 0.9)]


def events(n, dependence, levels, rng):
    """Each event's risk is uniform, or one of `levels` equally likely values, so the true share missed is known."""
    clusters = None if dependence is None else np.repeat(np.arange(n), 1 + rng.geometric(0.3, n))
    z = rng.normal(size=n)
    if clusters is not None:
        z = np.sqrt(dependence) * z[clusters] + np.sqrt(1 - dependence) * rng.normal(size=len(clusters))
    risks = np.floor(ndtr(z) * levels) / levels if levels else ndtr(z)
    return Cases(risks, np.ones(len(risks), bool), clusters)


def referral_cell(n, dependence, levels, replicates=REPLICATES):
    """The shares of rules under the limit, also with clusters ignored; of intervals that miss; and the sensitivity."""
    rng, found = seeded("referral", n, dependence, levels), []

    def sensitivity(cases):
        threshold = highest_threshold(cases, LEAST, DELTA, is_score=True) or 0.0
        return 1 - (np.ceil(threshold * levels - 1e-9) / levels if levels else threshold)

    for _ in range(replicates):
        cases = events(n, dependence, levels, rng)
        true, test = sensitivity(cases), held_out(cases, None, 0.08, LEAST, DELTA)
        ignored = true if dependence is None else sensitivity(Cases(cases.risks, cases.is_event, None))
        found.append((true < LEAST, ignored < LEAST, not test.low <= 0.92 <= test.high, true))
    return np.mean(found, axis=0)


def source_false_alarms(n, replicates=REPLICATES):
    """How often two equally good kinds of confidence, one of them distorted, are told apart."""
    rng, alarms = seeded("sources", n), 0
    for _ in range(replicates):
        z = rng.normal(size=n)
        correct = ndtri(rng.random(n)) < z + 0.5
        first, second = (1 / (1 + np.exp(-scale * (z + rng.normal(size=n)))) for scale in (1, 3))
        parts = {
            name: cb.Predictions(correct, confidence=c, ids=np.arange(n)) for name, c in (("a", first), ("b", second))
        }
        alarms += recalibrated_gap(parts, 0.95, rng).low > 0
    return alarms / replicates


def main():
    rates = [referral_cell(*cell, REPLICATES if cell[1] is None else REPLICATES // 2) for cell in CELLS]
    header = (
        "Units",
        "Dependence",
        "Levels",
        "Under limit %",
        "Clusters ignored %",
        "Interval misses %",
        "Sensitivity %",
    )
    print_table(header, [(*cell, *(f"{100 * x:.1f}" for x in own)) for cell, own in zip(CELLS, rates, strict=True)])
    alarms = {n: source_false_alarms(n, REPLICATES // 2) for n in (40, 200, 1_000)}
    print_table(("Questions", "Equal sources told apart %"), [(n, f"{100 * x:.1f}") for n, x in alarms.items()])
    worst = max(*(max(own[0], own[2]) for own in rates), *alarms.values())
    return int(worst > binom.ppf(0.999, REPLICATES, DELTA) / REPLICATES)


if __name__ == "__main__":
    sys.exit(main())
