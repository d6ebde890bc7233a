"""Scores on any scale: their ranking, thresholds and calibrators."""

from itertools import permutations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

import calibrant as cb


def sample(seed, n=3_000):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=n)
    return rng.random(n) < expit(1 + 2 * z), z


def area(ordered):
    return np.mean(np.cumsum(ordered) / np.arange(1, len(ordered) + 1))


def test_prr_is_the_mean_over_every_order_of_the_ties():
    correct, score = np.array([1, 0, 1, 1, 0, 0]), np.array([5, 5, 5, -2, -2, -9])
    orders = [list(order) for order in permutations(range(6)) if (np.diff(score[list(order)]) <= 0).all()]
    expected = (np.mean([area(correct[order]) for order in orders]) - 0.5) / (area(np.sort(correct)[::-1]) - 0.5)
    assert cb.risk_coverage(correct, score=score).prr == pytest.approx(expected)
    assert cb.risk_coverage(correct[::-1], uncertainty=-score[::-1]).prr == pytest.approx(expected)
    assert cb.risk_coverage(correct, score=np.ones(6)).prr == pytest.approx(0, abs=1e-12)
    assert cb.risk_coverage(correct, confidence=correct).prr == pytest.approx(1)
    assert [cb.risk_coverage([y] * 3, score=[1, 2, 3]).to_dict()["prr"] for y in (0, 1)] == [None, None]


@pytest.mark.real_data
@pytest.mark.parametrize(("column", "prr"), [("semantic_entropy", 0.337331), ("spectral", 0.392876)])
def test_prr_on_natural_questions(column, prr, data, run_json):
    curve = run_json("threshold", data / "nq_open_llama2chat_uncertainty.csv", "--uncertainty", column)
    assert curve["prr"] == pytest.approx(prr, abs=1e-6)


def test_a_threshold_depends_on_the_order_alone_and_is_on_the_scores_own_scale():
    (y, z), (test_y, test_z) = sample(0), sample(1)
    plain = cb.select_threshold(y, confidence=expit(z), max_risk=0.1)
    test = cb.read(pl.DataFrame({"correct": test_y, "entropy": 7 - 100 * test_z}), uncertainty="entropy")
    rule = cb.select_threshold(y, uncertainty=(entropy := 7 - 100 * z), max_risk=0.1, test=test)
    assert (
        rule.accepted == plain.accepted == (entropy <= rule.threshold).sum() == rule.accept(uncertainty=entropy).sum()
    )
    assert rule.test.accepted == (7 - 100 * test_z <= rule.threshold).sum()
    assert (rule.curve.thresholds == np.sort(entropy)).all() and "uncertainty is at most" in str(rule)
    with pytest.raises(cb.InputError, match="made for an uncertainty, not a score"):
        rule.accept(score=entropy)
    with pytest.raises(cb.InputError, match="Fit a calibrator on other rows"):
        cb.select_threshold(y, score=z, cluster=np.arange(len(y)) // 2, max_risk=0.1)


def test_a_score_can_rank_a_models_own_answers():
    y, z = sample(0)
    rows = cb.Predictions(y, logits=z)
    assert cb.risk_coverage(rows, uncertainty=-np.abs(z)).prr == pytest.approx(cb.risk_coverage(rows).prr)
    with pytest.raises(cb.InputError, match="no risk of an event"):
        cb.select_threshold(rows, score=z, min_sensitivity=0.9)


def test_named_maps_agree_with_scikit_learn():
    y, z = sample(0)
    score = 1e4 + 50 * z
    logistic = LogisticRegression(C=1e9).fit(z[:, None], y).predict_proba(z[:, None])[:, 1]
    assert cb.fit_calibrator(y, score=score, method="platt").predict_proba(score=score) == pytest.approx(
        logistic, abs=3e-3
    )
    isotonic = cb.fit_calibrator(y, uncertainty=-score, method="isotonic").predict_proba(uncertainty=-score)
    assert np.mean(np.abs(isotonic - IsotonicRegression().fit_transform(score, y))) < 2e-3


@pytest.mark.parametrize(
    "distort", [lambda z: z, lambda z: -np.exp(-4 * z), lambda z: z**5], ids=["plain", "skewed", "tails"]
)
def test_the_default_map_finds_the_true_probability_on_any_scale(distort):
    (y, z), new = sample(0), sample(1)[1]
    found = cb.fit_calibrator(y, score=distort(z)).predict_proba(score=distort(new))
    assert np.mean(np.abs(found - expit(1 + 2 * new))) < 0.02


def test_commands_fit_show_and_apply_a_judges_marks(run, run_json, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y, z = sample(0, 600)
    mark = np.clip(np.round(5 + 2 * z), 1, 10)
    rows = pl.DataFrame({"mark": [*mark, None], "correct": [*y.tolist(), True]})
    rows.write_csv("graded.csv")
    Path("new.csv").write_text("mark\n2\n9\n")
    assert "row 602" in run("fit", "graded.csv", "--score", "mark", "-o", "cal.json")[2]
    fit = run_json("fit", "graded.csv", "--score", "mark", "--drop-missing", "-o", "cal.json", "--html", "fit.html")
    assert [(p["score"], p["observed"]) for p in fit["map"]] == [(k, y[mark == k].mean()) for k in range(1, 11)]
    assert fit["after"]["left_out"] == {"missing value": 1} and fit["auroc"] == pytest.approx(cb.auroc(y, mark / 10))
    run_json("apply", "cal.json", "new.csv", "-o", "out.csv")
    assert pl.read_csv("out.csv").rows() == [(k, fit["map"][k - 1]["probability"]) for k in (2, 9)]
    assert "made for a score" in run("apply", "cal.json", "new.csv", "-o", "out.csv", "--uncertainty", "mark")[2]
    backwards = run_json("fit", "graded.csv", "--uncertainty", "mark", "--drop-missing", "-o", "cal.json")
    assert backwards["findings"][0]["kind"] == "reversed"
    for command in (["report"], ["check", "--max-ece", 0.1], ["compare", "new.csv"]):
        assert "no ECE until it is calibrated" in run(*command, "graded.csv", "--score", "mark")[2]
    for measure in (cb.ece, cb.evaluate):
        with pytest.raises(cb.InputError, match="no ECE until it is calibrated"):
            measure(cb.read(rows, score="mark", drop_missing=True))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"score": [1, np.nan, 3]}, "row 1 .* missing"),
        ({"score": [1, np.inf, 3]}, "too large"),
        ({"score": [1, 2, 3], "confidence": [1, 1, 1]}, "more than one kind"),
        ({"score": [[1, 2], [3, 4], [5, 6]]}, "score"),
        ({"score": [1, 2, 3], "method": "temperature"}, "adjusts a probability"),
    ],
)
def test_bad_scores_are_refused(keywords, message):
    with pytest.raises(cb.InputError, match=message):
        cb.fit_calibrator([1, 0, 1], **keywords)
