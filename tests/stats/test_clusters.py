"""Clustered rows reach every interval and test."""

import tracemalloc

import numpy as np
import pytest
import reference
from pytest import approx

import calibrant as cb
from simulations import clusters, shortcuts
from simulations.populations import Population

Y, LOGITS = reference.classifier(400, 3, temperature=1.5)


@pytest.mark.parametrize("sizes", ["equal", "unequal"])
@pytest.mark.parametrize("curve", ["calibrated", "over"])
def test_coverage_and_size_at_20_clusters(curve, sizes):
    # 91.5% is 2.8 standard errors under 95% at 300 replicates; ignoring the clusters gives about 50%.
    assert clusters.successes(Population("beta", curve), 0.3, sizes, 20, 100, 300).min() >= 0.915


@pytest.mark.parametrize("n", [400, 3_000])
def test_copies_of_a_row_are_worth_one_row(n):
    y, logits = reference.classifier(n, 3, temperature=1.5)
    copies = np.repeat(y, 10), np.repeat(logits, 10, axis=0)
    single, naive = cb.evaluate(y, logits=logits), cb.evaluate(copies[0], logits=copies[1])
    clustered = cb.evaluate(copies[0], logits=copies[1], cluster=np.repeat(np.arange(n), 10))
    assert clustered.n_clusters == n and clustered.ece.value == approx(single.ece.value)

    def estimates(report):
        return [report.ece, report.rms_error, report.sweep[0].ece, report.classwise.classes[0].ece]

    for ours, right, wrong in zip(*map(estimates, (clustered, single, naive)), strict=True):
        assert wrong.high < right.high < ours.high + 0.003
        assert ours.high - ours.low == approx(right.high - right.low, rel=0.5)
    assert clustered.ece.noise_floor == approx(single.ece.noise_floor, rel=0.2)
    assert clustered.classwise.ece.noise_floor == approx(single.classwise.ece.noise_floor, rel=0.2)
    assert clustered.bins[-1].band_low == approx(single.bins[-1].band_low, abs=0.02)


def test_classwise_false_alarms_with_clusters():
    rng, alarms = np.random.default_rng(0), []
    for _ in range(100):
        patient = clusters.draw_clusters("equal", 20, 20, rng)
        logits = rng.normal(0, 1, (len(patient), 3))
        y = (logits + rng.gumbel(size=(20, 3))[patient]).argmax(axis=1)
        alarms.append([cb.evaluate(y, logits=logits, cluster=c).classwise.ece.p_value <= 0.05 for c in (patient, None)])
    handled, ignored = np.mean(alarms, axis=0)
    assert handled <= 0.1 and ignored > 0.4


@pytest.mark.parametrize("cluster", [np.arange(400) % 19, np.arange(400).clip(max=150)], ids=["19", "one dominates"])
def test_too_few_clusters_give_no_interval(cluster):
    report = cb.evaluate(Y, logits=LOGITS, cluster=cluster)
    assert report.findings[0].kind == "no-interval"
    for estimate in (report.ece, report.classwise.ece, report.sweep[0].ece, report.classwise.classes[0].ece):
        assert (estimate.low, estimate.high, estimate.noise_floor, estimate.p_value) == (None,) * 4
    assert (report.rms_error.low, report.bins[0].band_low) == (None, None)
    assert "20 clusters" in str(report) and "20 clusters" in report.to_html()


def test_clusters_of_one_row_are_independent_rows():
    assert cb.evaluate(Y, logits=LOGITS, cluster=np.arange(400)).ece == cb.evaluate(Y, logits=LOGITS).ece


def test_row_order_changes_nothing():
    (y, logits), order = reference.classifier(400, 3), np.random.default_rng(0).permutation(400)
    names = np.array([f"p{k % 40}" for k in range(400)])
    first, second = (
        cb.evaluate(y, logits=logits, cluster=names),
        cb.evaluate(y[order], logits=logits[order], cluster=names[order]),
    )
    assert vars(first.ece) == approx(vars(second.ece), abs=1e-12)


@pytest.mark.parametrize("argument", ["cluster", "by"])
@pytest.mark.parametrize("values", [["a", None, "b"], [1.0, np.nan, 2.0]])
def test_a_missing_name_is_refused(argument, values):
    with pytest.raises(cb.InputError, match=f"{argument}, row 1 .*missing"):
        cb.evaluate([0, 1, 1], [0.2, 0.5, 0.9], **{argument: values})


def test_clusters_dealt_by_their_hashes_cover():
    assert shortcuts.hashed_clusters("over", "unequal", 1_100, 150)[:2].min() >= 0.9


def test_sign_flips_are_cautious_beyond_their_last_draw():
    assert 0 < shortcuts.far_tail("uniform", "unequal", 50, level=2e-4, rounds=150) < 1.2


def test_one_bad_group_is_found_among_many_that_share_clusters():
    rng, by = np.random.default_rng(0), np.arange(40_000) // 200
    p = rng.uniform(0.5, 1, len(by))
    report = cb.evaluate(rng.random(len(by)) < p - 0.45 * (by == 7), p, by=by, cluster=np.arange(len(by)) % 100)
    rejected = [name for name, verdict in report.group_summary.verdicts.items() if verdict.adjusted_p_value <= 0.05]
    assert rejected == ["7"]


@pytest.mark.parametrize("options", [{}, {"strategy": "quantile"}, {"strategy": "quantile", "ties": "split"}])
def test_the_sweep_of_clustered_rows_agrees_with_separate_reports(options):
    rows = {"y": Y == 0, "probs": (np.abs(LOGITS[:, 0]) / 4).round(1).clip(max=1), "cluster": np.arange(400) % 40}
    for point in cb.evaluate(**rows, **options).sweep[::4]:
        alone = cb.evaluate(**rows, n_bins=point.n_bins, strategy=point.strategy).ece
        assert vars(point.ece) == approx(vars(alone) | {"p_value": None})


@pytest.mark.parametrize(
    ("call", "what"),
    [
        (lambda y, p, k: cb.evaluate(y, p, by=k, n_bins=10_000), "5,000 groups on 10,000 bins"),
        (lambda y, p, k: cb.evaluate(y, p, by=k % 100, cluster=k // 2, n_bins=10_000), "with these clusters"),
        (lambda y, p, k: cb.evaluate(y[:9], logits=np.zeros((9, 5_000)), classwise=True, n_bins=999), "5,000 classes"),
        (lambda y, p, k: cb.evaluate_multilabel(y.reshape(-1, 250), p.reshape(-1, 250), n_bins=10_000), "250 labels"),
        (lambda y, p, k: cb.Accumulator(1_000).update(y, p, by=k), "5,000 groups"),
        (lambda y, p, k: cb.Accumulator().update(y, p, by=k, cluster=k), "256 MB"),
    ],
)
def test_too_many_bins_times_groups_are_refused_before_they_take_memory(call, what):
    rows = np.arange(20_000) % 2, np.full(20_000, 0.5), np.arange(20_000) % 5_000
    cb.evaluate(*rows[:2])
    tracemalloc.start()
    try:
        with pytest.raises(cb.InputError, match=what):
            call(*rows)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", [int, "q{}".format])
def test_ids_that_repeat_are_clusters(name):
    rng = np.random.default_rng(0)
    question = np.repeat(np.arange(100), 10)
    confidence = rng.random(100)[question]
    correct = rng.random(100)[question] < confidence
    for numbers, n_clusters in ((question, 100), (np.arange(1_000), None)):
        predictions = cb.Predictions(correct, confidence=confidence, ids=list(map(name, numbers)))
        assert cb.evaluate(predictions).n_clusters == n_clusters
