"""Wrong verdicts of the gate and of the group findings. Fails beyond Monte Carlo error above 5%."""

import sys

import numpy as np

import calibrant as cb
from simulations.clusters import draw_clusters, shared_normal
from simulations.false_alarms import most_alarms
from simulations.populations import Population
from simulations.runner import print_table, run_cells, seeded

REPLICATES = 1_000
CALIBRATED, OVERCONFIDENT = Population("beta", "calibrated"), Population("beta", "over")


def naive_gate_fails_a_calibrated_model(rng):
    y, confidence, _ = Population("uniform", "calibrated").sample(200, rng)
    return cb.ece(y, confidence=confidence) > 0.05


def gate_fails_a_calibrated_model(rng):
    y, confidence, _ = Population("uniform", "calibrated").sample(200, rng)
    return cb.check(y, confidence=confidence, max_ece=0.05).status == "fail"


def _decides_at_the_limit(y, confidence, cluster, limit):
    """With the limit at the truth, any verdict is wrong."""
    accuracy, brier = OVERCONFIDENT.true_scores()
    limits = {"max_ece": OVERCONFIDENT.true_errors(np.arange(16) / 15)[0], "min_accuracy": accuracy, "max_brier": brier}
    return cb.check(y, confidence=confidence, cluster=cluster, **{limit: limits[limit]}).status != "inconclusive"


def gate_decides_at_the_limit(rng, limit, n):
    return _decides_at_the_limit(*OVERCONFIDENT.sample(n, rng), limit)


def gate_decides_at_the_limit_with_20_clusters(rng, limit):
    clusters = draw_clusters("unequal", 20, 30, rng)
    rows = OVERCONFIDENT.from_normals(shared_normal(clusters, 0.3, rng), shared_normal(clusters, 0.3, rng))
    return _decides_at_the_limit(*rows, clusters, limit)


def gate_decides_at_the_relative_limit(rng, events):
    """The model says 1.5 times the true risk, whose mean is 1%."""
    risk = rng.uniform(0, 0.02, 100 * events)
    return cb.check(rng.random(len(risk)) < risk, 1.5 * risk, max_relative_ece=0.5).status != "inconclusive"


def gate_decides_at_the_margin(rng, n):
    y, confidence, _ = CALIBRATED.sample(n, rng)
    baseline, margin = cb.Predictions(y, confidence=confidence), 0.05 * CALIBRATED.true_scores()[0]
    return cb.check(y, confidence=0.95 * confidence, baseline=baseline, margin=margin).status != "inconclusive"


def gate_fails_one_of_10_groups_that_are_no_worse(rng):
    rows = (OVERCONFIDENT.sample(3_000, rng) for _ in range(2))
    model, baseline = (cb.Predictions(y, confidence=c, by=np.arange(3_000) % 10) for y, c, _ in rows)
    return cb.check(model, baseline=baseline, margin=0).status == "fail"


def a_calibrated_group_is_named_worst(rng, n_groups):
    by = np.repeat(np.arange(n_groups), rng.lognormal(5, 1, n_groups).astype(int) + 1)
    y, confidence, _ = CALIBRATED.sample(len(by), rng)
    return cb.evaluate(y, confidence=confidence, by=by).group_summary.worst is not None


def growing_groups_of_one_population_show_a_trend(rng, curve):
    by = np.repeat(np.arange(5), [100, 300, 1_000, 2_000, 5_000])
    y, confidence, _ = Population("beta", curve).sample(len(by), rng)
    trend = cb.evaluate(y, confidence=confidence, by=by).group_summary.trend
    return not trend.low <= 0 <= trend.high


def groups_sharing_30_clusters_show_a_trend(rng):
    clusters = np.repeat(np.arange(30), 60)
    y, confidence = OVERCONFIDENT.from_normals(shared_normal(clusters, 0.3, rng), shared_normal(clusters, 0.3, rng))
    trend = cb.evaluate(y, confidence=confidence, by=np.arange(len(y)) % 3, cluster=clusters).group_summary.trend
    return not trend.low <= 0 <= trend.high


_LIMITS = "max_ece", "min_accuracy", "max_brier"
MISTAKES = [
    (gate_fails_a_calibrated_model, ()),
    *((gate_decides_at_the_limit, (limit, n)) for limit in _LIMITS for n in (50, 5_000)),
    *((gate_decides_at_the_limit_with_20_clusters, (limit,)) for limit in _LIMITS),
    *((gate_decides_at_the_relative_limit, (events,)) for events in (20, 200)),
    (gate_decides_at_the_margin, (2_000,)),
    (gate_fails_one_of_10_groups_that_are_no_worse, ()),
    *((a_calibrated_group_is_named_worst, (n_groups,)) for n_groups in (5, 50)),
    *((growing_groups_of_one_population_show_a_trend, (curve,)) for curve in ("calibrated", "over")),
    (groups_sharing_30_clusters_show_a_trend, ()),
]


def rate(event, arguments, replicates):
    rng = seeded(event.__name__, arguments)
    return np.mean([event(rng, *arguments) for _ in range(replicates)])


def main(replicates=REPLICATES):
    cells = [(naive_gate_fails_a_calibrated_model, ()), *MISTAKES]
    rates = run_cells(rate, [(*cell, replicates) for cell in cells])
    names = [
        f"{event.__name__.replace('_', ' ')} {', '.join(map(str, arguments))}".strip() for event, arguments in cells
    ]
    print_table(["Mistake", "How often %"], [(name, f"{100 * r:.1f}") for name, r in zip(names, rates, strict=True)])
    return int(max(rates[1:]) > most_alarms(replicates))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
