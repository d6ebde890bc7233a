"""The gate does not pass by default what its user would call broken."""

import numpy as np
import polars as pl
import pytest
import reference
from pytest import approx
from scipy.special import expit

import calibrant as cb

RNG = np.random.default_rng(0)
LOG_ODDS = RNG.normal(-5.5, 1.4, 60_000)  # About one row in 100 is positive.
RISK = expit(LOG_ODDS)
EVENT = RNG.random(len(RISK)) < RISK

TASK = np.repeat([f"t{k}" for k in range(15)], [400] + [1_000] * 14)
CONFIDENCE = RNG.uniform(0.5, 0.7, len(TASK))
CORRECT = RNG.random(len(TASK)) < CONFIDENCE
WORSE = CONFIDENCE + 0.29 * (TASK == "t0")


def answers(confidence=CONFIDENCE, rows=slice(None), **options):
    return cb.Predictions(CORRECT[rows], confidence=confidence[rows], **options)


def flat(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize("is_flipped", [False, True], ids=["rare ones", "rare zeros"])
def test_a_limit_above_the_rarer_rate_is_half_that_rate(is_flipped):
    def checked(risk, limit=0.05):
        return cb.check(is_flipped ^ EVENT, 1 - risk if is_flipped else risk, max_ece=limit)

    good, dead, doubled = (checked(risk) for risk in (RISK, np.full(len(RISK), 1e-6), expit(LOG_ODDS + np.log(2))))
    assert (good.status, dead.status, doubled.status) == ("pass", "fail", "fail")
    assert (good.criteria[0].limit, good.criteria[0].lowered_from) == (approx(EVENT.mean() / 2), 0.05)
    assert "Half that rate is the limit" in flat(good)
    assert checked(RISK, 0.004).criteria[0].limit == 0.004


def test_a_group_is_held_to_its_own_rate():
    y, p = np.concatenate([EVENT[:20_000], CORRECT]), np.concatenate([np.full(20_000, 1e-6), CONFIDENCE])
    result = cb.check(y, p, max_ece=0.05, by=np.where(p < 0.5, "rare", "common"))
    assert [own.group for own in result.criteria if own.status != "pass"] == ["rare"]


def test_rows_with_no_event_cannot_pass():
    for limit in ("max_ece", "max_relative_ece"):
        results = [cb.check(np.zeros(500, int), np.full(500, p), **{limit: 0.2}) for p in (0.0, 0.001, 0.3)]
        assert [result.status for result in results] == ["inconclusive", "inconclusive", "fail"]
        assert all("Calibration check" in result.to_html() and result.to_json() for result in results[1:2])


def test_the_default_margin_is_at_most_a_quarter_of_the_rarer_rate():
    later = np.random.default_rng(1).random(len(RISK)) < expit(LOG_ODDS + np.log(1.8))
    drifted, baseline = cb.Predictions(later, RISK), cb.Predictions(EVENT, RISK)
    result = cb.check(drifted, baseline=baseline)
    assert (result.status, result.criteria[0].limit) == ("fail", approx(later.mean() / 4))
    assert cb.check(drifted, baseline=baseline, margin=0.02).status == "pass"


def test_the_relative_ece():
    high = expit(LOG_ODDS + np.log(1.5))
    result = cb.check(EVENT, high, max_relative_ece=0.2)
    assert result.criteria[0].value == approx(reference.ece(EVENT, high) / EVENT.mean())
    assert (result.status, cb.check(EVENT, RISK, max_relative_ece=0.2).status) == ("fail", "pass")
    by_task = cb.check(answers(WORSE, by=TASK), max_relative_ece=0.3)
    assert [own.group for own in by_task.criteria if own.status == "fail"] == ["t0"]


@pytest.mark.parametrize("cluster", [None, np.arange(len(TASK)) // 4], ids=["independent", "clustered"])
def test_accuracy_counts_every_scored_answer(cluster):
    rows = answers(cluster=cluster)
    assert cb.check(rows, min_accuracy=0.55).status == "pass"
    rows.design.unasked, rows.design.unasked_correct = 5_000, np.arange(5_000) % 10 == 0
    result = cb.check(rows, min_accuracy=0.55, max_left_out=1)
    assert (result.status, result.criteria[0].value) == ("fail", approx((CORRECT.sum() + 500) / (len(TASK) + 5_000)))


def test_rows_left_out_unasked_cannot_pass():
    rows = answers(rows=slice(950))
    rows.design.unasked = 50
    assert cb.check(rows, max_ece=0.1).status == "pass"
    rows.design.unasked = 100
    assert "Failed: 9.5% of the rows were left out" in flat(cb.check(rows, max_ece=0.1))
    assert cb.check(rows, max_ece=0.1, max_left_out=0.1).status == "pass"
    assert cb.check(answers(mask=TASK > "t5"), max_ece=0.1).status == "pass"
    with pytest.raises(cb.InputError, match="max_left_out"):
        cb.check(rows, max_ece=0.1, max_left_out=5)


def test_groups_apply_to_the_baseline():
    ids, order = np.arange(len(TASK)), np.random.default_rng(1).permutation(len(TASK))
    assert cb.check(answers(WORSE), baseline=answers()).status == "pass"
    for baseline in (answers(by=TASK), answers(), answers(rows=order, ids=order), answers(rows=order, by=TASK[order])):
        result = cb.check(answers(WORSE, by=TASK, ids=ids), baseline=baseline)
        (failed,) = (own for own in result.criteria if own.status == "fail")
        before, after = (reference.ece(CORRECT[:400], own[:400]) for own in (CONFIDENCE, WORSE))
        assert (failed.group, failed.baseline, failed.value) == ("t0", approx(before), approx(after - before))
    with pytest.raises(cb.InputError, match="no groups"):
        cb.check(answers(by=TASK), baseline=answers(rows=slice(900)))


def test_a_group_that_the_baseline_lacks_does_not_pass():
    result = cb.check(answers(by=TASK), baseline=answers(rows=TASK != "t0", by=TASK[TASK != "t0"]), margin=0.3)
    assert result.status == "inconclusive" and "The baseline has no rows in 1 group" in flat(result)


def test_groups_that_nobody_asked_for_can_only_fail():
    good, bad = answers(by=TASK), answers(WORSE, by=TASK)
    assert cb.check(good, max_ece=0.04).status == "inconclusive"
    good.design.by_is_asked = bad.design.by_is_asked = False
    assert (cb.check(good, max_ece=0.04).status, cb.check(bad, max_ece=0.04).status) == ("pass", "fail")


@pytest.mark.parametrize(
    "design", [{}, {"sample_weight": RISK[:60]}, {"cluster": np.arange(60) % 5}, {"by": np.arange(60) % 7}], ids=list
)
def test_a_model_passes_against_itself(design):
    model, copy = (cb.Predictions(CORRECT[:60], CONFIDENCE[:60].astype(kind), **design) for kind in ("f8", "f4"))
    assert cb.check(model, baseline=copy).status == "pass"


def test_a_copy_is_known_by_its_ids_and_not_by_its_ece():
    order = np.random.default_rng(1).permutation(100)
    model = answers(rows=slice(100), ids=np.arange(100))
    assert cb.check(model, baseline=answers(rows=order, ids=order)).status == "pass"
    assert cb.check(model, baseline=answers(rows=order, ids=np.arange(100))).status == "inconclusive"


def test_fitted_rows_can_fail_but_not_pass():
    rows = answers()
    rows.design.is_in_sample = True
    result = cb.check(rows, max_ece=0.05)
    assert (result.status, result.rows_needed) == ("inconclusive", None) and "fitted on these rows" in flat(result)
    assert cb.check(rows, min_accuracy=0.9).status == "fail"


def test_the_table_has_all_rows_and_the_baseline_and_says_what_it_omits():
    text = flat(cb.check(answers(WORSE, by=TASK), baseline=answers()))
    for name, confidence in (("ECE", WORSE), ("Baseline's ECE", CONFIDENCE)):
        assert f"{name} {reference.ece(CORRECT, confidence):.4f}" in text
    assert "Not shown: 5 more groups (5 pass)" in text


@pytest.mark.parametrize("direction", [1, -1])
def test_files_sorted_by_label_and_score_are_not_paired_by_row(direction):
    y = np.repeat([0, 1], 100)
    scores = expit(np.random.default_rng(1).normal(2 * y - 1, 1.4, (2, 200)))
    in_order = [cb.Predictions(y, p[np.lexsort((direction * p, y))]) for p in scores]
    assert cb.compare(*in_order).pairing == "none"
    assert cb.compare(*(cb.Predictions(y, p) for p in scores)).pairing == "row"
    order = np.argsort(scores[0])  # Here the labels' order shows that the rows are the same.
    assert cb.compare(*(cb.Predictions(y[order], scores[0][order] ** k) for k in (1, 2))).pairing == "row"


def test_command_line(run, run_json, tmp_path):
    for name, confidence in (("base", CONFIDENCE), ("worse", WORSE)):
        pl.DataFrame({"task": TASK, "correct": CORRECT, "confidence": confidence}).write_csv(tmp_path / f"{name}.csv")
    base, worse = tmp_path / "base.csv", tmp_path / "worse.csv"
    assert [run("check", worse, "--baseline", base, *by)[0] for by in ((), ("--by", "task"))] == [0, 1]
    result = run_json("check", base, "--max-relative-ece", 0.2, "--max-left-out", 0)
    assert [own["measure"] for own in result["criteria"]] == ["Relative ECE"]
