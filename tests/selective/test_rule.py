"""Rules that are saved and applied, and the referral rule."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, softmax
from scipy.stats import beta, binomtest

import calibrant as cb
from simulations.referral import referral_cell

FIXTURES = Path(__file__).parents[1] / "fixtures" / "rules"


def answers(seed, n=3_000):
    rng = np.random.default_rng(seed)
    confidence = rng.uniform(0.5, 1, n)
    return rng.random(n) < confidence**2, confidence


def risks(seed, n=3_000):
    rng = np.random.default_rng(seed)
    risk = rng.beta(1, 12, n)
    return rng.random(n) < risk, risk


def classifier(seed, scale=3.0, n=3_000):
    rng = np.random.default_rng(seed)
    logits = 3 * rng.normal(size=(n, 3))
    return (logits + rng.gumbel(size=(n, 3))).argmax(axis=1), (scale * logits).astype(np.float32)


def test_a_saved_rule_takes_raw_scores_and_thresholds_the_calibrated_ones(tmp_path):
    (y, z), (fit_y, fit_z) = classifier(0), classifier(1)
    calibrator = cb.fit_calibrator(fit_y, logits=fit_z)
    rule = cb.select_threshold(y, logits=z, calibrator=calibrator, max_risk=0.1)
    rule.save(tmp_path / "rule.json")
    loaded = cb.load(tmp_path / "rule.json")
    expected = softmax(z.astype(float) / calibrator.temperature, axis=1).max(axis=1) >= rule.threshold
    assert 0 < rule.accepted == expected.sum() < (softmax(z, axis=1).max(axis=1) >= rule.threshold).sum()
    assert (loaded.accept(logits=z) == expected).all() and (rule.accept(logits=z) == expected).all()
    assert [loaded.accept(logits=row) for row in z[:20]] == expected[:20].tolist()
    with pytest.raises(cb.InputError, match="fitted on logits, not probabilities"):
        loaded.accept(calibrator.predict_proba(logits=z))


@pytest.mark.parametrize("form", ["saturated", "one risk", "two columns", "log-odds", "single precision"])
def test_a_rule_accepts_the_rows_that_it_counted(form):
    y, z = classifier(0, scale=40.0)
    event = np.random.default_rng(1).random(len(y)) < (p := expit(odds := z[:, 0] / 40))
    y, scores = {
        "saturated": (y, {"logits": z}),
        "one risk": (event, {"probs": p}),
        "two columns": (event, {"probs": np.column_stack([1 - p, p])}),
        "log-odds": (event, {"logits": odds}),
        "single precision": (answers(0)[0], {"confidence": answers(0)[1].round(2).astype(np.float32)}),
    }[form]
    rule = cb.select_threshold(y, **scores, max_risk=0.1)
    assert 0 < rule.accepted == rule.accept(**scores).sum() < len(y)
    assert (rule.threshold > 1) == (form == "saturated")


def test_rows_that_fitted_the_calibrator_neither_choose_nor_test_a_rule(tmp_path):
    (y, c), (other_y, other_c) = answers(0), answers(1)
    (calibrator := cb.fit_calibrator(y, confidence=c)).save(tmp_path / "cal.json")
    mixed = np.r_[y[:500], other_y], np.r_[c[:500], other_c]
    for fitted, (right, confidence) in ((cb.load(tmp_path / "cal.json"), (y[::-1], c[::-1])), (calibrator, mixed)):
        with pytest.raises(cb.InputError, match="fitted on these rows"):
            cb.select_threshold(right, confidence=confidence, calibrator=fitted, max_risk=0.2)
    seen = cb.Predictions(y, confidence=c)
    with pytest.raises(cb.InputError, match="fitted on these rows"):
        cb.select_threshold(other_y, confidence=other_c, calibrator=calibrator, max_risk=0.2, test=seen)
    assert "guarantee may not hold" in cb.select_threshold(calibrator.apply(seen), max_risk=0.2).curve.notes[0]


def test_a_rule_that_certified_nothing_trusts_the_model_with_nothing():
    assert not cb.select_threshold([1, 0, 1], confidence=[0.9, 0.2, 1], max_risk=0.05).accept(confidence=1.0)
    rule = cb.select_threshold([1] * 58 + [0], np.linspace(0.1, 0.9, 59), min_sensitivity=0.95)
    assert (rule.threshold, rule.events_needed, rule.refer(0.0)) == (None, 59, True)
    assert "59 events, and there are 58" in str(rule)


def test_a_risk_models_abstention_rule_first_says_that_it_misses_the_events():
    y, p = risks(0)
    rule = cb.select_threshold(y, p, max_risk=0.1)
    assert rule.events_missed == (y & (p <= 1 - rule.threshold)).sum() > 0.9 * rule.events
    assert f"* This rule misses {rule.events_missed} of the {y.sum()} events" in str(rule).split("\n\n")[1][:60]


@pytest.mark.parametrize("least", [0.8, 0.95])
def test_the_referral_threshold_is_the_order_statistic_that_the_beta_law_allows(least):
    (y, p), (test_y, test_p) = risks(0), risks(1)
    rule, m = cb.select_threshold(y, p, min_sensitivity=least, test=cb.Predictions(test_y, test_p)), y.sum()
    j = max(j for j in range(1, m) if beta.cdf(1 - least, j, m + 1 - j) >= 0.95)
    assert (rule.refer(p) == (p >= np.sort(p[y])[j - 1])).all() and rule.events_missed == j - 1
    assert rule.specificity == pytest.approx((p[~y] < rule.threshold).mean())
    exact = binomtest(int((test_p[test_y] >= rule.threshold).sum()), int(test_y.sum())).proportion_ci()
    assert (rule.test.low, rule.test.high) == pytest.approx(tuple(exact))
    as_score = cb.select_threshold(y, score=100 * np.log(p), min_sensitivity=least)
    assert (as_score.refer(score=100 * np.log(p)) == rule.refer(p)).all()


def test_referral_follows_the_positive_class_through_a_calibrator():
    y, p = risks(0)
    named = {"classes": ["sick", "well"], "pos_label": "sick"}
    rows, fit_rows = (
        cb.Predictions(np.where(a, "sick", "well"), np.c_[b, 1 - b], **named) for a, b in (risks(0), risks(1))
    )
    expected = cb.select_threshold(y, p, min_sensitivity=0.9).refer(p)
    for calibrator in (None, cb.fit_calibrator(fit_rows)):
        rule = cb.select_threshold(rows, min_sensitivity=0.9, calibrator=calibrator)
        assert (rule.refer(np.c_[p, 1 - p]) == expected).all()
        assert (rule.refer(np.c_[1 - p, p], classes=["well", "sick"]) == expected).all()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_risk": 0.1}, "one limit"),
        ({"sample_weight": [1, 2, 1]}, "weighted rows"),
        ({"by": ["a", "b", "a"]}, "within a group"),
        ({"y": [0, 0, 0]}, "no row has the event"),
        ({"probs": None, "confidence": [0.9, 0.2, 0.6]}, "risk of one event"),
        ({"probs": None, "uncertainty": [9, 2, 6]}, "no risk"),
    ],
)
def test_referral_refuses_what_it_cannot_guarantee(keywords, message):
    with pytest.raises(cb.InputError, match=message):
        cb.select_threshold(**{"y": [1, 0, 1], "probs": [0.9, 0.2, 0.6], "min_sensitivity": 0.9} | keywords)


def test_the_sensitivity_holds_for_independent_events_and_for_clusters():
    assert 0.01 < referral_cell(29, None, 0, 400)[0] < 0.075
    under, if_ignored, misses, sensitivity = referral_cell(150, 0.9, 0, 80)
    assert max(under, misses) <= 0.05 < if_ignored and sensitivity < 0.98


def test_commands_go_from_a_table_to_decisions(run, run_json, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["fit", "choose"]):
        pl.DataFrame(dict(zip(["label", "prob"], risks(seed), strict=True))).write_csv(f"{name}.csv")
    Path("new.csv").write_text("id,prob\n007,0.001\n008,\n009,0.4\n")
    run_json("fit", "fit.csv", "-o", "cal.json")
    limit = "--calibrator", "cal.json", "--min-sensitivity", 0.9, "-o"
    assert "fitted on these rows" in run("threshold", "fit.csv", *limit, "rule.json")[2]
    assert "also an input" in run("threshold", "choose.csv", *limit, "cal.json")[2]
    assert run_json("threshold", "choose.csv", *limit, "rule.json")["sensitivity"] > 0.9
    assert run_json("apply", "rule.json", "new.csv", "-o", "out.csv", "--drop-missing")["counts"]["refer"] == 2
    out = pl.read_csv("out.csv", schema_overrides={"id": pl.String})
    assert out.select("id", "prob", "refer").rows() == [("007", 0.001, False), ("008", None, True), ("009", 0.4, True)]
    assert out["risk"][2] == cb.load("cal.json").predict_proba([0.4])[0]


def test_a_table_keeps_its_raw_confidence_and_is_not_calibrated_twice(run, run_json, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calibrator = cb.fit_calibrator(answers(1)[0], confidence=answers(1)[1])
    cb.select_threshold(answers(0)[0], confidence=answers(0)[1], calibrator=calibrator, max_risk=0.2).save("rule.json")
    Path("new.csv").write_text("confidence\n0.6\n0.99\n")
    run_json("apply", "rule.json", "new.csv", "-o", "out.csv")
    low, high = calibrator.predict_proba(confidence=[0.6, 0.99])
    assert pl.read_csv("out.csv").rows() == [(0.6, low, False), (0.99, high, True)]
    assert "--confidence raw_confidence" in run("apply", "rule.json", "out.csv", "-o", "again.csv")[2]


def test_sets_for_each_group_are_applied_by_each_rows_group(run, run_json, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (y, z), site = classifier(0, n=400), np.resize(["a", "b"], 400)
    (sets := cb.fit_sets(y, logits=z, by=site, per_group=True, coverage=0.9)).save("sets.json")
    pl.DataFrame({"site": site, "logits": z}).write_parquet("new.parquet")
    assert "--by" in run("apply", "sets.json", "new.parquet", "-o", "out.parquet")[2]
    run_json("apply", "sets.json", "new.parquet", "-o", "out.parquet", "--by", "site")
    assert pl.read_parquet("out.parquet")["set_size"].to_list() == sets.predict(logits=z, by=site).sum(axis=1).tolist()


def test_stored_files_decide_as_the_format_says():
    rule, saved = cb.load(FIXTURES / "uncertainty_v1.json"), json.loads((FIXTURES / "uncertainty_v1.json").read_text())
    line, entropy = saved["calibrator"], np.linspace(-5, 20, 60)
    x, own = expit(np.interp(-entropy, line["knots"], line["log_odds"])), line["calibrator"]["parameters"]
    expected = expit(own["a"] * np.log(x) - own["b"] * np.log1p(-x) + own["c"])
    assert cb.load(FIXTURES / "score_calibrator_v1.json").predict_proba(uncertainty=entropy) == pytest.approx(expected)
    assert 0 < (accepted := rule.accept(uncertainty=entropy)).sum() < 60
    assert (accepted == (expected >= saved["threshold"])).all()
    assert cb.load(FIXTURES / "referral_v1.json").refer([0.001, 0.5]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"schema": "calibrant.rule/2"}, "newer"),
        ({"threshold": "high"}, "damaged"),
        ({"threshold": float("nan")}, "damaged"),
        ({"score_kind": "score"}, "does not agree"),
        ({"calibrator": None}, "not a calibrator"),
        ({"schema": "calibrant.report/1"}, "none of the things that are saved"),
    ],
)
def test_a_damaged_rule_is_refused(change, message, tmp_path):
    (path := tmp_path / "rule.json").write_text(
        json.dumps(json.loads((FIXTURES / "uncertainty_v1.json").read_text()) | change)
    )
    with pytest.raises(cb.InputError, match=message):
        cb.load(path)
