"""The abstention guarantee: how often a rule's true risk exceeds its limit, and how much it accepts.

Fails if a rule breaks its limit, or a test interval misses the true risk, significantly more often than delta.
"""

import sys
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import binom

import calibrant as cb
from calibrant.selective.certify import Answers, risk_interval
from simulations.runner import print_table, run_cells, seeded

REPLICATES = 1_000
_SUPPORT = 100_000

# The chance of an error at u, the share of rows that are more confident, in units of the limit.
CURVES = {
    "steep": lambda u: 10 * u**4,
    "gradual": lambda u: 0.5 + 9 * u**4,
    "confident errors": lambda u: 0.1 + 9 * u**4 + 5 * (u < 0.02),
    "few good rows": lambda u: np.where(u < 0.15, 0.2, 6),
    "flat, just over": lambda u: np.full_like(u, 1.01),
    "waves, just over": lambda u: 1.01 + np.sin(16 * np.pi * u),
}


@dataclass(frozen=True)
class Population:
    """Confidence is 1 - u / 2, rounded up to `levels` values if there are ties."""

    curve: str
    limit: float = 0.05
    levels: int = _SUPPORT

    @cache  # noqa: B019
    def support(self):
        """Equally likely confidences, falling; each one's chance of an error; and the risk down to each."""
        u = (np.arange(_SUPPORT) + 0.5) / _SUPPORT
        rates = np.minimum(self.limit * CURVES[self.curve](u), 1)
        return 1 - np.floor(u * self.levels) / self.levels / 2, rates, np.cumsum(rates) / np.arange(1, _SUPPORT + 1)

    def truth(self, threshold):
        """The true coverage and risk."""
        confidence, _, risks = self.support()
        accepted = 0 if threshold is None else np.count_nonzero(confidence >= threshold)
        return accepted / _SUPPORT, risks[accepted - 1] if accepted else 0.0

    def widest(self):
        confidence, _, risks = self.support()
        ends = np.flatnonzero((np.diff(confidence, append=0) != 0) & (risks <= self.limit))
        return (ends[-1] + 1) / _SUPPORT if ends.size else 0.0

    def rows(self, n, rng):
        confidence, rates, _ = self.support()
        picks = rng.integers(0, _SUPPORT, n)
        return rng.random(n) >= rates[picks], confidence[picks]

    def clusters(self, n_clusters, dependence, size_link, rng):
        """Sizes are lognormal, with mean 9. `size_link` correlates them with a cluster's luck in being right.

        A row of a random cluster still has the population's law, which is what the guarantee is about.
        """
        confidence, rates, _ = self.support()
        ease, luck, extra = rng.standard_normal((3, n_clusters))
        sizes = np.ceil(5 * np.exp(size_link * luck + np.sqrt(1 - size_link**2) * extra)).astype(int)
        cluster = np.repeat(np.arange(n_clusters), sizes)
        own = np.sqrt(1 - dependence) * rng.standard_normal((2, cluster.size))
        picks = (ndtr(np.sqrt(dependence) * ease[cluster] + own[0]) * _SUPPORT).astype(int).clip(max=_SUPPORT - 1)
        return np.sqrt(dependence) * luck[cluster] + own[1] >= ndtri(rates[picks]), confidence[picks], cluster


def _summary(population, thresholds):
    """The mean true coverage, and the share of rules over the limit."""
    coverage, risk = np.transpose([population.truth(threshold) for threshold in thresholds])
    return coverage.mean(), np.mean(risk > population.limit)


def independent_rows(population, n, delta, replicates):
    """The summary for the certified rule, then for the widest threshold whose observed risk is within the limit."""
    rng, certified, naive = seeded(population, n, delta), [], []
    for _ in range(replicates):
        correct, confidence = population.rows(n, rng)
        rule = cb.select_threshold(correct, confidence=confidence, max_risk=population.limit, delta=delta)
        certified.append(rule.threshold)
        naive.append(min(rule.curve.thresholds[rule.curve.risks <= population.limit][-1:], default=None))
    return *_summary(population, certified), *_summary(population, naive)


def clustered_rows(population, n_clusters, dependence, size_link, replicates):
    """The summary with clusters, then without, and how often the test interval at 0.75 holds the true risk."""
    rng, honoured, ignored, covered = seeded(population, n_clusters, dependence, size_link), [], [], 0
    for _ in range(replicates):
        correct, confidence, cluster = population.clusters(n_clusters, dependence, size_link, rng)
        predictions = cb.Predictions(correct, confidence=confidence, cluster=cluster)
        honoured.append(cb.select_threshold(predictions, max_risk=population.limit).threshold)
        ignored.append(cb.select_threshold(correct, confidence=confidence, max_risk=population.limit).threshold)
        low, high = risk_interval(Answers.of(predictions), 0.75, population.limit, 0.05)
        covered += low <= population.truth(0.75)[1] <= high
    return *_summary(population, honoured), *_summary(population, ignored), covered / replicates


def is_too_often(share, delta, replicates):
    return share * replicates > binom.ppf(0.999, replicates, delta)


def _across(shares):
    return " / ".join(f"{share:.2f}" for share in shares)


def _worst(shares):
    return f"{100 * np.max(shares):.1f}"


def main(replicates=REPLICATES):
    sizes, rows, failed = (500, 2_000, 10_000), [], False
    settings = [(Population(curve), 0.05) for curve in CURVES]
    settings += [(Population(curve, levels=10), 0.05) for curve in ("steep", "flat, just over")]
    settings += [(Population(curve, both), both) for both in (0.01, 0.2) for curve in ("steep", "flat, just over")]
    results = run_cells(independent_rows, [(p, n, delta, replicates) for (p, delta), n in product(settings, sizes)])
    for (p, delta), result in zip(settings, np.reshape(results, (len(settings), len(sizes), -1)), strict=True):
        coverage, over, _, naive_over = result.T
        name = p.curve + f", {p.levels} tied levels" * (p.levels < _SUPPORT)
        rows.append([name, p.limit, delta, f"{p.widest():.2f}", _across(coverage), _worst(over), _worst(naive_over)])
        failed |= is_too_often(over.max(), delta, replicates)
    print_table(["Errors", "Limit", "delta", "Best possible", "Coverage", "Over limit %", "Uncorrected %"], rows)

    counts, rows, replicates = (300, 1_000, 3_000), [], replicates // 2
    populations = map(Population, ("steep", "gradual", "flat, just over"))
    settings = list(product(populations, ((0.1, 0), (0.8, 0), (0.8, 0.6))))
    results = run_cells(clustered_rows, [(p, n, *links, replicates) for (p, links), n in product(settings, counts)])
    for (p, links), result in zip(settings, np.reshape(results, (len(settings), len(counts), -1)), strict=True):
        coverage, over, _, ignored_over, covered = result.T
        rows.append([p.curve, *links, _across(coverage), _worst(over), _worst(ignored_over), _worst(1 - covered)])
        failed |= is_too_often(max(over.max(), 1 - covered.min()), 0.05, replicates)
    header = "Errors", "Dependence", "Size link", "Coverage", "Over limit %", "Clusters ignored %", "Interval misses %"
    print_table(header, rows)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
