"""From graded replies to a rule, and from new ones to decisions; and which kind of confidence to use."""

import json

import numpy as np
import polars as pl
import pytest
from log_files import STAMP, batch_line, chat, choice_record, token, write_lines
from scipy.special import expit

import calibrant as cb
from simulations.referral import source_false_alarms


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def graded(path, record, n=300):
    """Answers are right where `record` is given True, and then alone are they sure."""
    return write_lines(path, [{"id": k, "expected": "B", **record(k % 3 > 0)} for k in range(n)])


def rule_for(run_json, log, *options):
    run_json("threshold", log, "--max-risk", 0.1, "-o", "rule.json", *options)
    return cb.load("rule.json")


@pytest.mark.parametrize("name", ["new.jsonl", "new.csv"])
def test_new_replies_are_read_on_the_fitted_scale_and_keep_their_fields(name, run_json, tmp_path):
    def record(is_right):
        return {"reply": "Answer: B\nConfidence: 9" if is_right else "Answer: C\nConfidence: 4"}

    run_json(
        "fit", graded(tmp_path / "fit.jsonl", record, 240), "--scale", 10, "--method", "isotonic", "-o", "cal.json"
    )
    rule = rule_for(run_json, graded(tmp_path / "choose.jsonl", record), "--calibrator", "cal.json")
    texts = ["Answer: A\nConfidence: 9", "Answer: A\nConfidence: 1", "No idea", "Answer: A\nAnswer: C\nConfidence: 9"]
    new = pl.DataFrame({"user": ["u1", "u2", "u3", "u4"], "reply": texts})
    new.write_csv(name) if name.endswith("csv") else new.write_ndjson(name)
    assert run_json("apply", "rule.json", name, "-o", "out.parquet")["n_missing"] == 2
    out = pl.read_parquet("out.parquet")
    assert out.select("user", "reply").equals(new) and out["raw_confidence"].to_list() == [0.9, 0.1, None, None]
    assert out["accept"].to_list() == [True, False, False, False] and out["confidence"][0] > 0.99
    singly = [cb.decide(rule, text) for text in texts]
    assert [(d.confidence, d.accept) for d in singly] == out.select("confidence", "accept").rows()
    assert "conflicting" in singly[3].reason and list(map(bool, singly)) == out["accept"].to_list()


def test_among_percentages_a_bare_1_is_not_certainty(run_json, tmp_path):
    log = graded(tmp_path / "a.jsonl", lambda ok: {"reply": f"Answer: {'CB'[ok]}\nConfidence: {40 + 50 * ok}"})
    assert cb.decide(rule_for(run_json, log), "Answer: B\nConfidence: 1").raw_confidence == 0.01


def test_token_probability_is_taken_over_the_fitted_options(run_json, tmp_path):
    def response(is_sure):
        return chat([token("B", 0.72, B=0.72, C=0.08) if is_sure else token("C", 0.4, C=0.4, B=0.4)])

    rule = rule_for(run_json, graded(tmp_path / "a.jsonl", response), "--id", "id")
    assert cb.decide(rule, response(True)) == cb.Decision("B", pytest.approx(0.9), pytest.approx(0.9), True, None)
    assert "not the token probability over" in cb.decide(rule, chat([token("B", 0.99)])).reason
    assert cb.decide(rule, "B").reason == "no token log-probabilities"
    lines = [batch_line("a", response(False)), batch_line("b", {}, 500), batch_line("c", response(True))]
    applied = run_json("apply", "rule.json", write_lines(tmp_path / "batch.jsonl", lines), "-o", "out.csv")
    assert pl.read_csv("out.csv").select("id", "answer", "accept").rows() == [("a", "C", False), ("c", "B", True)]
    assert applied["notes"] == ["Not written (request failed: 1)."]


def test_agreement_needs_as_many_samples_as_were_fitted(run, run_json, tmp_path):
    rule = rule_for(run_json, graded(tmp_path / "a.jsonl", lambda ok: {"samples": list("BBBB" if ok else "CCAB")}))
    assert cb.decide(rule, list("DDDD")) == cb.Decision("D", 1.0, 1.0, True, None)
    assert cb.decide(rule, list("ADDB")) == cb.Decision("D", 0.5, 0.5, False, None)
    assert "across 4 samples" in cb.decide(rule, list("DD")).reason
    each = [{"id": name, "reply": answer} for name, own in (("q", "AAAA"), ("r", "ABBC")) for answer in own]
    run_json("apply", "rule.json", write_lines(tmp_path / "each.jsonl", each), "-o", "out.csv")
    assert pl.read_csv("out.csv").select("id", "answer", "accept").rows() == [("q", "A", True), ("r", "B", False)]
    few = write_lines(tmp_path / "few.jsonl", [{"samples": ["A", "A"]}])
    assert "not the agreement across 4 samples" in run("apply", "rule.json", few, "-o", "out.csv")[2]


def test_a_calibrator_and_sets_apply_to_a_multiple_choice_log(run_json, tmp_path):
    rng = np.random.default_rng(0)
    p, y = rng.dirichlet([1, 1, 1], 60), rng.integers(0, 3, 60).tolist()
    records = [choice_record(k, p[k], y[k], acc=float(p[k].argmax() == y[k])) for k in range(60)]
    log = write_lines(tmp_path / f"samples_t_{STAMP}.jsonl", records)
    (calibrator := cb.fit_calibrator(p.argmax(axis=1) * (np.arange(60) % 4 > 0), logits=np.log(p))).save("cal.json")
    run_json("apply", "cal.json", log, "-o", "out.csv")
    tempered = p ** (1 / calibrator.temperature)
    assert pl.read_csv("out.csv")["confidence"].to_numpy() == pytest.approx(tempered.max(1) / tempered.sum(1))
    (sets := cb.fit_sets(y, logits=np.log(p), coverage=0.7)).save("sets.json")
    run_json("apply", "sets.json", log, "-o", "out.parquet")
    assert pl.read_parquet("out.parquet")["set_size"].to_list() == sets.predict(logits=np.log(p)).sum(axis=1).tolist()


@pytest.mark.parametrize("logged", [{"bypass": 999}, {"acc": 0.0}])
def test_a_run_of_the_harness_needs_no_true_choices(logged, run_json, tmp_path):
    cb.select_threshold([0] * 198, logits=np.log([[0.9, 0.05, 0.05]] * 99 + [[0.2, 0.5, 0.3]] * 99), max_risk=0.1).save(
        "rule.json"
    )
    records = [choice_record(k, p, -1, **logged) for k, p in enumerate([[0.01, 0.01, 0.98], [0.3, 0.4, 0.3]])]
    run_json("apply", "rule.json", write_lines(tmp_path / f"samples_t_{STAMP}.jsonl", records), "-o", "out.csv")
    assert pl.read_csv("out.csv").select("answer", "accept").rows() == [(2, True), (1, False)]


def test_a_rule_from_inspect_takes_a_reply_from_the_api(run_json, tmp_path):
    def response(is_sure):
        return chat([token("B", 0.72, B=0.72, C=0.08) if is_sure else token("C", 0.4, C=0.4, B=0.4)])

    samples = [
        {"id": k, "choices": list("xyz"), "output": response(k % 2), "scores": {"choice": {"value": "IC"[k % 2]}}}
        for k in range(200)
    ]
    (tmp_path / "run.json").write_text(json.dumps({"status": "success", "eval": {"task": "t"}, "samples": samples}))
    decision = cb.decide(rule_for(run_json, "run.json"), response(True))
    assert decision.accept and decision.raw_confidence == pytest.approx(0.9)


def test_a_confidence_with_no_answer_is_not_accepted():
    rule = cb.select_threshold([1] * 99 + [0] * 99, confidence=[0.9] * 99 + [0.5] * 99, max_risk=0.1)
    assert cb.decide(rule, "Confidence: 100%") == cb.Decision(None, None, None, False, "no answer given")


def test_a_fit_names_the_kinds_of_confidence_that_it_passed_over(run, tmp_path):
    log = graded(tmp_path / "a.jsonl", lambda ok: {"reply": f"{'CB'[ok]}\nConfidence: 70%", "samples": list("BBC")})
    assert "also has --source agreement" in run("fit", log, "-o", "cal.json")[1]
    assert "also has" not in run("fit", log, "--source", "verbalised", "-o", "other.json")[1]


def test_a_score_that_runs_the_other_way_is_pointed_out():
    correct, entropy = [1] * 50 + [0] * 50, np.arange(100.0)
    assert "worse than chance" in str(cb.select_threshold(correct, score=entropy, max_risk=0.1))
    assert "worse than chance" not in str(cb.risk_coverage(correct, uncertainty=entropy))


def test_a_score_in_round_brackets_is_not_taken_for_a_positive_one(run, tmp_path):
    (tmp_path / "a.csv").write_text("correct,logit\n1,2.5\n0,(1.5)\n")
    assert "may be a negative number" in run("report", "a.csv", "--label", "correct")[2]


def test_a_large_log_is_still_read_as_the_fitted_one_was(run_json, tmp_path, monkeypatch):
    def record(is_right):
        return {"reply": f"Answer: {'CB'[is_right]}\nConfidence: {4 + 5 * is_right}"}

    run_json("fit", graded(tmp_path / "fit.jsonl", record, 240), "--scale", 10, "-o", "cal.json")
    monkeypatch.setattr("calibrant.io.tables.pieces.MOST_IN_MEMORY", 100)
    assert rule_for(run_json, graded(tmp_path / "b.jsonl", record), "--calibrator", "cal.json").threshold > 0.5


def test_an_unscored_log_of_inspect_is_decided(run_json, tmp_path):
    cb.select_threshold([1] * 99 + [0] * 99, confidence=[0.9] * 99 + [0.5] * 99, max_risk=0.1).save("rule.json")
    samples = [{"id": k, "output": {"completion": f"ANSWER: B\nConfidence: {k}%"}} for k in (95, 50)]
    (tmp_path / "run.json").write_text(json.dumps({"status": "success", "eval": {"task": "t"}, "samples": samples}))
    run_json("apply", "rule.json", "run.json", "-o", "out.csv")
    assert pl.read_csv("out.csv").select("id", "accept").rows() == [(95, True), (50, False)]


@pytest.mark.real_data
def test_a_real_eval_file_gets_the_confidences_that_a_report_reads(data, run_json):
    log = data / "inspect_logprobs.eval"
    run_json("fit", log, "--method", "platt", "-o", "cal.json")
    run_json("apply", "cal.json", log, "-o", "out.csv")
    assert pl.read_csv("out.csv")["raw_confidence"].to_numpy() == pytest.approx(cb.read(log).pairs.values)


def test_the_source_to_use_is_the_one_that_ranks_and_not_the_one_of_least_ece(run_json, tmp_path):
    rng = np.random.default_rng(0)
    truth = expit(2 * (z := rng.normal(size=1_000)))
    records = [
        {"reply": "yes\nConfidence: 50%", "token_logprobs": [float(np.log(expit(4 + own)))], "correct": bool(is_right)}
        for own, is_right in zip(z, rng.random(1_000) < truth, strict=True)
    ]
    report = run_json("report", write_lines(tmp_path / "a.jsonl", records))
    sharp, flat = report["sources"]["token"], report["sources"]["verbalised"]
    assert report["best_source"] == "token" and flat["ece"]["value"] < sharp["ece"]["value"]
    assert sharp["recalibrated_brier"] == pytest.approx(np.mean(truth * (1 - truth)), abs=0.015)
    assert flat["recalibrated_brier"] == pytest.approx(0.25, abs=0.003)
    assert report["findings"][-1]["text"].startswith("Use --source token")
    assert run_json("report", write_lines(tmp_path / "b.jsonl", records[:20]))["best_source"] is None


def test_sources_are_compared_by_question_where_each_sample_is_a_record(run_json, tmp_path):
    votes = ["BBBB", "BBCA", "CCAB"]
    records = [
        {"id": k, "expected": "B", "reply": f"Answer: {a}\nConfidence: 80%"} for k in range(90) for a in votes[k % 3]
    ]
    report = run_json("report", write_lines(tmp_path / "a.jsonl", records))
    briers = {name: own["recalibrated_brier"] for name, own in report["sources"].items()}
    assert briers == pytest.approx({"verbalised": 7 / 12 * 5 / 12, "agreement": 2 / 3 * 0.25}, abs=0.02)
    assert report["best_source"] == "agreement" and "different answers" in report["findings"][-1]["text"]


def test_equally_good_sources_are_seldom_told_apart():
    assert source_false_alarms(100, 30) <= 0.1
