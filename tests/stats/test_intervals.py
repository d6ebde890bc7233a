"""Quick seeded versions of the simulations, and the null law against redrawn labels."""

import numpy as np
import pytest
import reference
from pytest import approx
from scipy.special import softmax
from scipy.stats import binom

import calibrant as cb
from simulations import coverage, false_alarms, shortcuts
from simulations.populations import WEIGHTINGS, Population


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize(
    ("law", "curve", "strategy", "n"),
    [
        ("uniform", "calibrated", "uniform", 200),
        ("beta", "over", "quantile", 3_000),
        ("beta", "s-shaped", "uniform", 500),
    ],
)
def test_intervals_cover(law, curve, strategy, n, weighting):
    # 92% is 2.7 standard errors under 95% at 400 replicates.
    assert coverage.coverage(Population(law, curve, weighting), strategy, n, 400).min() >= 0.92


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_top_label_false_alarms(weighting):
    assert (
        0.02 < false_alarms.top_label_alarms("beta", weighting, "uniform", 1_000, 600) < false_alarms.most_alarms(600)
    )


@pytest.mark.parametrize("weighting", ["none", "lognormal", "class thinned"])
def test_classwise_false_alarms(weighting):
    assert 0.02 < false_alarms.classwise_alarms(3, 1, weighting, 500, 600) < false_alarms.most_alarms(600)


def test_floors_and_p_values_match_redrawn_labels():
    y, logits = reference.classifier(400, 3, seed=3, temperature=1.1)
    probs, rng = softmax(logits, axis=1), np.random.default_rng(0)
    redrawn = [(logits + rng.gumbel(size=logits.shape)).argmax(axis=1) for _ in range(1_000)]
    report = cb.evaluate(y, logits=logits)
    measures = (
        lambda labels: reference.ece(*reference.top_label(labels, probs)),
        lambda labels: reference.classwise_ece(labels, probs),
    )
    for estimate, measure in zip((report.ece, report.classwise.ece), measures, strict=True):
        null = np.array([measure(labels) for labels in redrawn])
        assert estimate.noise_floor == approx(null.mean(), rel=0.03)
        assert estimate.p_value == approx(np.mean(null >= measure(y)), abs=0.06)


@pytest.mark.parametrize(("n", "p"), [(50, 0.8), (7, 0.1), (1_000_000, 0.999)])
def test_one_value_gives_the_exact_binomial_law(n, p):
    hits = int(binom.ppf(0.1, n, p))
    report = cb.evaluate(np.arange(n) < hits, np.full(n, p), confidence_level=0.9)
    counts = np.arange(n + 1)
    mass, distance = binom.pmf(counts, n, p), np.abs(counts - n * p)
    assert (report.bins[0].band_low, report.bins[0].band_high) == approx(binom.ppf([0.05, 0.95], n, p) / n)
    assert report.ece.noise_floor == approx(mass @ distance / n, rel=1e-6)
    assert report.ece.p_value == approx(mass[distance >= distance[hits] - 1e-6].sum(), abs=1e-3)


def test_no_errors_seen_is_not_no_error():
    report = cb.evaluate([1] * 100, confidence=[1.0] * 100)
    assert (report.ece.value, report.ece.low, report.ece.p_value) == (0, 0, 1)
    assert report.ece.high == approx(1.959964**2 / 100)


def test_the_seed_decides_the_p_value():
    y, logits = reference.classifier(500, 3)
    default, again, other = (
        cb.evaluate(y, logits=logits, **seed) for seed in ({}, {}, {"rng": np.random.default_rng(5)})
    )
    assert default == again
    assert default.classwise.ece.p_value != other.classwise.ece.p_value
    assert default.classwise.ece.p_value == approx(other.classwise.ece.p_value, abs=0.06)


def test_a_thinned_classwise_test_keeps_its_level():
    step, rate = shortcuts.thinned_classes(3, 1, "none", n=20_000, rounds=2)
    assert step > 1 and 0.03 < rate < 0.07


def test_intervals_do_not_mislead_where_the_heavy_outcome_is_rare():
    # Over a quarter of these samples hold no error, and their plain intervals miss the truth.
    is_given, is_covered = coverage.outcomes(Population("near one", "over", "zeros thinned"), "uniform", 50, 400)
    assert is_covered[:, 0].mean() < 0.8 and is_covered[is_given].mean(axis=0).min() > 0.94


def test_a_few_heavy_rows_raise_no_false_alarms():
    assert false_alarms.top_label_alarms("beta", "zeros thinned", "uniform", 200, 500) < 0.07


def test_weighted_rows_of_one_outcome_get_no_interval_or_test():
    rows = {"y": np.ones(200, int), "confidence": np.linspace(0.8, 1, 200)}
    assert cb.evaluate(**rows).ece.p_value < 0.001
    rows["sample_weight"], total = np.ones(200), cb.Accumulator()
    total.update(**rows)
    for report in (cb.evaluate(**rows), total.report(), cb.evaluate(**rows, by=np.arange(200) % 2).groups["1"]):
        assert (report.ece.high, report.ece.p_value, report.unbinned.tests.ks.p_value) == (None, None, None)
        assert report.findings[0].kind == "no-interval" and all(point.ece.high is None for point in report.sweep)
        assert "would weigh" in report.findings[0].text and "would weigh" in cb.methods_paragraph(report)
    assert cb.check(**rows, max_ece=0.5, min_accuracy=0.5).status == "inconclusive"
    assert cb.compare(cb.Predictions(**rows), cb.Predictions(**rows)).findings[0].kind == "no-interval"


def test_thousands_of_bins_give_the_p_value_of_redrawn_labels():
    rng = np.random.default_rng(0)
    p = (np.arange(2_000).repeat(10) + 0.5) / 2_000
    y, centres = rng.random(len(p)) < p, p[::10]
    redrawn = np.abs(rng.binomial(10, centres, (2_000, 2_000)) - 10 * centres).sum(axis=1) / len(p)
    found = cb.evaluate(y, p, n_bins=2_000).ece
    assert found.p_value == pytest.approx(np.mean(redrawn >= found.value), abs=0.04)
