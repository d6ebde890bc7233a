"""Other people's evaluation logs, against their published or independently recomputed figures."""

import json
import math

import pytest
from pytest import approx

import calibrant as cb

pytestmark = pytest.mark.real_data


def test_multiple_choice(data, run_json):
    report = run_json("report", *data.glob("samples_negotiationtom_belief_*"))
    assert (report["n"], report["accuracy"]) == (20, approx(0.45))
    assert [report["ece"]["value"], report["brier"], report["nll"]] == approx(
        [0.5332714, 1.0659894, 3.2420981], abs=1e-7
    )


def test_generation_without_confidence(data):
    with pytest.raises(cb.InputError, match=r"no usable confidence.*multiple_choice"):
        cb.read(*data.glob("samples_negotiationtom_intention_*"))


def test_the_older_layout(data, run_json):
    report = run_json("report", data / "lm_eval_2023_mathqa.jsonl")
    assert [report["n"], report["accuracy"], report["ece"]["value"]] == approx([16, 0.125, 0.5151056], abs=1e-7)


def test_inspect_scores_the_sampled_token(data):
    predictions = cb.read(data / "inspect_logprobs.eval")
    assert (len(predictions), cb.evaluate(predictions).accuracy) == (8, 0.375)
    assert predictions.pairs.values.min() == approx(math.exp(-1.138134))


def test_the_last_exam(data):
    stated, judged = (cb.read(data / "hle_judged.json", source=kind) for kind in (None, "judge"))
    assert (len(judged), judged.left_out) == (1106, {"request failed": 2158 - 1106})
    assert cb.ece(judged) == approx(0.7912025, abs=1e-7)
    # 333 replies never mention confidence, and 4 mention it without a number.
    assert stated.left_out["no confidence stated"] == 333 + 4
    recorded = dict(zip(judged.ids, judged.pairs.values, strict=True))
    assert stated.pairs.values == approx([recorded[question] for question in stated.ids])


def test_a_batch_and_its_failures(data, tmp_path):
    output, errors = data / "openai_batch_output.jsonl", data / "openai_batch_error.jsonl"
    with pytest.raises(cb.InputError, match=r"12 answers.*label_file="):
        cb.read(output)
    key = tmp_path / "key.json"
    key.write_text(json.dumps({json.loads(line)["custom_id"]: "3" for line in output.read_text().splitlines()}))
    predictions = cb.read([output, errors], label_file=key)
    assert (len(predictions), predictions.left_out) == (12, {"request failed": 12})
    assert predictions.pairs.values[0] == approx(math.exp(-0.10781263560056686))


def test_before_and_after_quantising(data, run_json):
    files = data / "arc_qwen_bf16.parquet", data / "arc_qwen_2bit.parquet"
    comparison = cb.compare(*(cb.read(file, logits="logprobs", label="answer_idx", id="item_id") for file in files))
    reports = list(comparison.reports.values())
    assert [report.accuracy for report in reports] == approx([0.765, 0.244])
    assert [report.ece.value for report in reports] == approx([0.1369998, 0.4982414], abs=1e-7)
