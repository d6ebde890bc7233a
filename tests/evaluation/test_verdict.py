"""The verdict: its tests against references, the faults that the ECE alone misses, and its words."""

from itertools import permutations

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import minimize
from scipy.special import log_expit, logit
from scipy.stats import chi2

import calibrant as cb
from simulations import verdict as simulated
from tests.totals import accumulated


def kinds(report):
    return [finding.kind for finding in report.findings]


def exactly(*levels):
    """Labels and probabilities, from (probability, rows, positives)."""
    y = np.concatenate([np.arange(n) < positives for _, n, positives in levels])
    return y, np.repeat(*list(zip(*levels, strict=True))[:2])


def test_the_tests_and_their_joint_p_value():
    y, p = exactly((0.2, 100, 28), (0.5, 64, 33), (0.8, 100, 73))
    report = cb.evaluate(y, p)

    def deviance(line):
        return -2 * log_expit(np.where(y, 1, -1) * (line[0] + line[1] * logit(p))).sum()

    ratio = chi2.sf(deviance([0, 1]) - minimize(deviance, [0, 1]).fun, 2)
    # Each level holds a third of the variance, so the windows are each level, the upper two, and all three.
    seen, said, n = np.array([(28, 20, 100), (33, 32, 64), (73, 80, 100), (106, 112, 164), (134, 132, 264)]).T
    windows = chi2.sf(2 * (seen * np.log(seen / said) + (n - seen) * np.log((n - seen) / (n - said))), 1)
    scan = min(np.sort(windows) * 5 / np.arange(1, 6))
    assert report.p_values == approx({"likelihood_ratio": ratio, "scan": scan, "ece": report.ece.p_value}, rel=1e-6)
    assert report.p_value == approx(1 / (0.4 / ratio + 0.4 / scan + 0.2 / report.ece.p_value))
    assert report.to_dict()["p_value"] == report.p_value


def rare_and_too_extreme():
    """One bin holds every row, and the mean risk is right."""
    return exactly((0.002, 8_000, 48), (0.01, 8_000, 104), (0.04, 4_000, 104))


@pytest.mark.parametrize("design", ["plain", "weights", "clusters"])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_an_error_inside_one_bin_is_found(design, is_streamed):
    rng, rows = np.random.default_rng(0), dict(zip(("y", "probs"), rare_and_too_extreme(), strict=True))
    rows |= {"sample_weight": rng.uniform(0.5, 2, 20_000)} if design == "weights" else {}
    rows |= {"cluster": rng.integers(0, 500, 20_000)} if design == "clusters" else {}
    report = accumulated(rows, [7_000]).report() if is_streamed else cb.evaluate(**rows)
    assert report.p_value < 1e-4 < 0.05 < report.ece.p_value
    assert kinds(report)[:3] == ["overconfident", "where", "hidden-by-bins"]
    assert "too extreme" in report.findings[0].text


def test_a_label_or_a_group_with_such_an_error_is_found():
    y, p = rare_and_too_extreme()
    calibrated = exactly((0.002, 8_000, 16), (0.01, 8_000, 80), (0.04, 4_000, 160))[0]
    labels = cb.evaluate_multilabel(np.column_stack([calibrated, y]), np.column_stack([p, p]))
    assert labels.p_value < 1e-4 and "1 of 2 labels" in labels.findings[0].text
    groups = cb.evaluate(np.append(calibrated, y), np.tile(p, 2), by=np.repeat(["a", "b"], len(y)))
    assert groups.group_summary.worst == "b" and groups.groups["b"].p_value < 1e-4 < 0.9 < groups.groups["a"].p_value


def test_a_near_certain_model_is_told_where_it_errs():
    right, confidence = exactly((0.7, 1_000, 700), (0.9999, 5_000, 4_990))
    report = cb.evaluate(right, confidence=confidence)
    first = report.findings[0]
    assert kinds(report)[:2] == ["overconfident", "unseen-by-bins"]
    assert "says 99.990% and is right 99.800% of the time (20.00 times the errors expected)" in first.text


def test_sentences_tell_small_rates_apart():
    text = cb.evaluate(*exactly((0.0014, 400_000, 360))).findings[0].text
    assert "average 0.140%, and 0.090% of rows are positive (observed over expected 0.64)" in text


def test_groups_that_cancel_come_first():
    report = cb.evaluate(*exactly((0.5, 500, 200), (0.5, 500, 300), (0.5, 500, 250)), by=np.repeat(list("abc"), 500))
    assert report.ece.value == 0 and report.p_value < 0.001
    assert kinds(report)[:2] == ["groups-off", "worst-group"] and "2 of 3 groups" in report.findings[0].text


def test_a_group_that_is_off_only_when_tested_alone_is_borderline():
    report = cb.evaluate(*exactly((0.5, 500, 223), (0.5, 500, 277)), by=np.repeat(["a", "b"], 500))
    assert report.p_values["groups"] < 0.05 < report.p_value
    assert report.findings[0].text.startswith("Borderline: the test of the groups")
    assert report.group_summary.worst is None and not {"worst-group", "no-worst-group"} & set(kinds(report))


def test_the_worst_group_does_not_follow_the_base_rate():
    report = cb.evaluate(*exactly((0.016, 6_000, 222), (0.4, 6_000, 2_064)), by=np.repeat(["F", "M"], 6_000))
    assert report.groups["M"].ece.value > 2 * report.groups["F"].ece.value
    assert report.group_summary.worst == "F"
    assert "observed over expected 2.31" in report.findings[kinds(report).index("worst-group")].text


def test_only_the_whole_vector_shows_some_errors():
    """Even orderings give the runner-up too little and odd ones too much, so each class alone is calibrated."""
    probs, y = [], []
    for order, counts in zip(
        permutations(range(3)),
        [(60, 40, 0), (60, 20, 20), (60, 20, 20)] + [(60, 40, 0)] * 2 + [(60, 20, 20)],
        strict=True,
    ):
        probs += [np.array([0.6, 0.3, 0.1])[np.argsort(order)]] * 100
        y += np.repeat(order, counts).tolist()
    report = cb.evaluate(y, probs)
    assert (report.ece.value, report.classwise.ece.value) == approx((0, 0), abs=1e-12)
    assert report.p_value < 0.01 and kinds(report)[:2] == ["classes-off", "whole-vector"]


def calibrated_classes(n, seed=0):
    rng = np.random.default_rng(seed)
    probs = rng.dirichlet(np.ones(3), n)
    return (np.log(probs) + rng.gumbel(size=probs.shape)).argmax(axis=1), probs


@pytest.mark.parametrize("way", ["ignored", "masked", "streamed", "file", "two classes"])
def test_rows_chosen_by_their_outcome_get_no_verdict(way, tmp_path):
    y, probs = calibrated_classes(600)
    if way == "file":
        lines = [f"{'xyz'[label]},{a},{b},{c}" for label, (a, b, c) in zip(y, probs, strict=True)]
        (tmp_path / "a.csv").write_text("\n".join(["label,prob_x,prob_y,prob_z", *lines]))
        report = cb.evaluate(cb.read(tmp_path / "a.csv", ignore_index="x"))
    elif way == "streamed":
        report = accumulated({"y": y, "probs": probs, "ignore_index": 0}, [200]).report()
    elif way == "two classes":
        report = cb.evaluate(y > 0, 1 - probs[:, 0], mask=y > 0)
    else:
        report = cb.evaluate(y, probs, **{"ignore_index": 0} if way == "ignored" else {"mask": y > 0})
    assert kinds(report) == ["chosen-by-outcome"] and report.left_out_class == "x0"[way != "file"]
    assert (report.p_value, report.ece.p_value, report.ece.high) == (None, None, None)
    assert "chosen by their outcome" in str(report)


def test_other_ways_of_leaving_rows_out_keep_the_verdict():
    y, probs = calibrated_classes(600)
    padded = np.column_stack([np.full(600, 1e-9), probs])
    is_padding = np.arange(600) % 3 == 0
    reports = [
        cb.evaluate(np.where(is_padding, 0, y + 1), padded, ignore_index=0),
        cb.evaluate(y, probs, mask=probs[:, 0] < 0.5),
    ]
    assert [kinds(report)[0] for report in reports] == ["not-distinguishable"] * 2
    # A class that never occurs, in any row, is the model's fault.
    assert cb.evaluate(np.where(y == 0, -100, y), probs, ignore_index=-100).p_value < 0.01


@pytest.mark.parametrize(
    ("draw", "cell"),
    [
        (simulated.independent, ("rare", "none", 1_000)),
        (simulated.independent, ("beta", "lognormal", 300)),
        (simulated.clustered, ("uniform", 0.3, "unequal", 30, False)),
        (simulated.of_vectors, (3, 1, "lognormal", 100)),
        (simulated.of_clustered_vectors, (3, 1, 20)),
    ],
)
def test_false_alarms_are_rare(draw, cell):
    assert simulated.alarms(draw, cell, 120) <= 0.1


def test_the_verdict_has_more_power_than_the_ece():
    of_ece, of_verdict = simulated.power_when_rare(40)
    assert of_ece < 0.3 and of_verdict >= 0.95
    of_ece, of_verdict = simulated.power_against("accurate", "local, 10%", 80)
    assert of_verdict > of_ece + 0.05
