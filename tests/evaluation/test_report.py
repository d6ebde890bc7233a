"""The report's parts and its findings."""

import dataclasses
import json
import pickle

import numpy as np
import pytest
import reference
from pytest import approx
from scipy.special import expit, logit, softmax

import calibrant as cb


def kinds(report):
    return [finding.kind for finding in report.findings]


def test_json_is_strict_and_has_the_promised_keys():
    data = cb.evaluate([1, 1], [0.0, 0.5]).to_dict()
    assert json.loads(json.dumps(data, allow_nan=False)) == data
    assert data.keys() >= {
        "schema",
        "n",
        "accuracy",
        "mean_confidence",
        "auroc",
        "brier",
        "nll",
        "certain_errors",
        "mce",
        "settings",
    }
    assert data["ece"].keys() == {"value", "low", "high", "noise_floor", "p_value"}
    assert data["bins"][0].keys() >= {"low", "high", "n", "confidence", "accuracy"}
    assert data["decomposition"].keys() == {"mcb", "dsc", "unc"}


def test_a_report_is_frozen_and_pickles():
    y, logits = reference.classifier(100, 3)
    report = cb.evaluate(y, logits=logits)
    assert pickle.loads(pickle.dumps(report)) == report
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.n = 0


@pytest.mark.parametrize("dtype", [np.float64, np.float16])
def test_the_sweep_matches_the_reference(dtype):
    rng = np.random.default_rng(0)
    p = rng.beta(3, 0.5, 900).round(2).astype(dtype)
    y = rng.random(900) < p
    sweep = cb.evaluate(y, p).sweep
    assert len(sweep) == 14
    assert [point.ece.value for point in sweep] == approx(
        [reference.ece(y, p, s.n_bins, s.strategy) for s in sweep], abs=1e-12
    )


def test_each_class_has_its_share():
    y, logits = reference.classifier(800, 3, temperature=2)
    probs = softmax(logits, axis=1)
    classwise = cb.evaluate(y, probs, classes=["a", "b", "c"]).classwise
    errors = np.array([reference.ece(y == k, probs[:, k]) for k in range(3)])
    assert [(c.name, c.n) for c in classwise.classes] == list(zip("abc", np.bincount(y), strict=True))
    assert [c.share for c in classwise.classes] == approx(errors / errors.sum())
    assert classwise.ece.value == approx(errors.mean())
    assert classwise.ace == approx(reference.classwise_ece(y, probs, strategy="quantile"))
    assert classwise.tace == approx(reference.classwise_ece(y, probs, strategy="quantile", above=0.01))
    assert (classwise.ece.low, classwise.ece.high) == (None, None)


def test_classwise_is_on_by_default_only_where_it_is_cheap():
    y, logits = reference.classifier(200, 100)
    assert cb.evaluate(y, logits=logits).classwise is None
    assert len(cb.evaluate(y, logits=logits, classwise=True).classwise.classes) == 100


def test_rows_left_out_are_counted():
    report = cb.evaluate([0, 9, 1, 1], [0.1, 0.2, 0.3, 0.4], ignore_index=9, sample_weight=[1, 1, 0, 3])
    assert (report.n, report.left_out) == (2, {"ignored label": 1, "weight 0": 1})
    assert report.effective_n == approx(1.6)
    assert "1 (ignored label)" in str(report)


@pytest.mark.parametrize(
    ("view", "distort", "verdict"),
    [
        ("confidence", lambda p: p**0.6, "overconfident"),
        ("confidence", lambda p: p**1.6, "underconfident"),
        ("confidence", lambda p: expit(2 * logit(p)), "mixed"),
        ("probs", lambda p: p**0.6, "too-high"),
        ("probs", lambda p: p**1.6, "too-low"),
        ("probs", lambda p: expit(2 * logit(p)), "overconfident"),
        ("probs", lambda p: expit(logit(p) / 2), "underconfident"),
        ("probs", lambda p: p, "not-distinguishable"),
    ],
)
def test_verdicts(view, distort, verdict):
    rng = np.random.default_rng(0)
    p = rng.random(5_000)
    report = cb.evaluate(rng.random(5_000) < p, **{view: distort(p)})
    assert kinds(report)[0] == verdict
    assert "well calibrated" not in str(report).lower()


def test_a_small_sample_is_not_taken_as_proof():
    (verdict, *_) = cb.evaluate([1, 0, 1, 1], [0.8, 0.3, 0.7, 0.9]).findings
    assert "at most" in verdict.text and "too few rows" in verdict.text


def test_gaps_that_cancel_inside_a_bin_are_flagged():
    rng = np.random.default_rng(0)
    y = np.arange(2_000) < 900
    report = cb.evaluate(y, np.where(y, 0.47, 0.41) + 0.02 * rng.random(2_000), n_bins=10)
    assert report.ece.value < 0.005
    assert "hidden-by-bins" in kinds(report)


def test_errors_below_the_top_label_are_flagged():
    y = np.repeat([0, 1, 2], [600, 100, 300])
    report = cb.evaluate(y, np.tile([0.6, 0.3, 0.1], (1_000, 1)))
    assert kinds(report)[:2] == ["classes-off", "classwise"]


def test_only_movement_beyond_noise_is_flagged():
    calibrated = (reference.classifier(300, 4, seed=seed) for seed in range(40))
    assert sum("moves-with-bins" in kinds(cb.evaluate(y, logits=z, classwise=False)) for y, z in calibrated) <= 2
    # Gaps of 0.1 that change sign every 0.1: five bins see none of them, and ten see all.
    p = np.random.default_rng(0).uniform(0.2, 0.8, 5_000)
    y = np.random.default_rng(1).random(len(p)) < p + np.where(np.floor(10 * p) % 2, 0.1, -0.1)
    assert "moves-with-bins" in kinds(cb.evaluate(y, p, n_bins=10))


@pytest.mark.parametrize(("stray_rows", "is_flagged"), [(2, True), (200, False)])
def test_an_mce_set_by_a_handful_of_rows_is_flagged(stray_rows, is_flagged):
    y, p = np.r_[np.arange(1_000) < 900, [1] * stray_rows], np.repeat([0.9, 0.2], [1_000, stray_rows])
    assert ("thin-mce" in kinds(cb.evaluate(y, p))) == is_flagged


@pytest.mark.parametrize(
    "scores", [{"probs": [1.0]}, {"probs": [0.0]}, {"confidence": [0.5]}, {"logits": [[0, 0]]}, {"probs": [1e-300]}]
)
def test_one_row_is_enough_to_print(scores):
    report = cb.evaluate([1], **scores)
    assert 0 <= report.ece.low <= report.ece.value <= report.ece.high <= 1
    assert "1 row;" in str(report) and "1 row;" in report.to_html()


def test_the_other_class_s_probability_is_flagged():
    rng = np.random.default_rng(0)
    p = rng.random(1_000)
    y = rng.random(1_000) < p
    assert ["inverted" in kinds(cb.evaluate(y, scores)) for scores in (p, 1 - p)] == [False, True]
