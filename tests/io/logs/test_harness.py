"""Sample logs of lm-evaluation-harness."""

import json
import math

import numpy as np
import pytest
from log_files import STAMP, choice_record, generation_record, rows, write_lines
from pytest import approx

import calibrant as cb

QUIZ = [
    choice_record(0, [0.4, 0.1], "0", acc=1.0),
    choice_record(1, [0.1, 0.3, 0.1], "2", acc=0.0),
    choice_record(2, [0.05, 0.1, 0.35], "2", acc=1.0),
]
QUIZ_ROWS = {0: (0.8, 1), 1: (0.6, 0), 2: (0.7, 1)}


@pytest.fixture
def log(tmp_path):
    return lambda records, task="quiz", run="run": write_lines(
        tmp_path / run / f"samples_{task}_{STAMP}.jsonl", records
    )


def test_choices_of_varying_number(log):
    predictions = cb.read(log(QUIZ))
    assert rows(predictions) == QUIZ_ROWS
    assert cb.nll(predictions) == approx(-math.log(0.8 * 0.2 * 0.7) / 3)
    assert cb.brier(predictions) == approx((0.08 + (0.04 + 0.36 + 0.64) + (0.01 + 0.04 + 0.09)) / 3)
    assert predictions.source == "token probability over the answer options"
    assert "50.0% of the probability lay outside" in " ".join(predictions.notes)


@pytest.mark.parametrize("as_list", [False, True])
def test_the_older_layout(tmp_path, as_list):
    records = []
    for record in QUIZ:
        pairs = [[float(value), False] for value, _ in record["filtered_resps"]]
        arguments = [list(request.values()) for request in record["arguments"].values()]
        records.append(
            {"doc_id": record["doc_id"], "target": int(record["target"]), "arguments": arguments}
            | {"filtered_resps": pairs, "acc": record["acc"], "acc_norm": record["acc"]}
        )
    path = write_lines(tmp_path / "quiz.jsonl", records)
    if as_list:
        path.write_text(json.dumps(records, indent=2))
    assert rows(cb.read(path)) == rows(cb.read(path, metric="acc_norm")) == QUIZ_ROWS
    assert cb.read(path).labels.tolist() == [0, 2, 2]


def test_a_digit_target_is_read_as_the_logged_accuracy_demands(log):
    def labels(acc):
        return cb.read(log([choice_record(0, [0.5, 0.2, 0.1], "1", ["1", "0", "2"], acc=acc)])).labels.tolist()

    assert (labels(1.0), labels(0.0)) == ([0], [1])


@pytest.mark.parametrize(("target", "texts"), [("[1, 2]", None), ("so it is", ["so it is"] * 3), ("1", "201")])
def test_no_true_choice_is_invented(log, target, texts):
    predictions = cb.read(log([choice_record(0, [0.6, 0.3, 0.1], target, texts, acc=0.0)]))
    assert (predictions.view, rows(predictions)) == ("confidence", {0: (0.6, 0)})


def test_acc_norm_divides_by_characters_without_the_delimiter(log):
    texts = ["ab", "abcdé", *"cdefghijkl"]
    record = choice_record(0, np.exp([-2, -2.5] + [-30] * 10), "1", texts, acc=0.0, acc_norm=1.0, acc_bytes=1.0)
    record["arguments"] = dict(sorted(record["arguments"].items()))
    path = log([record])
    assert cb.read(path, metric="acc_norm").pairs.values == approx([1 / (1 + math.exp(-1 + 2.5 / 5))])
    assert cb.read(path, metric="acc_bytes").pairs.values == approx([1 / (1 + math.exp(-1 + 2.5 / 6))])
    with pytest.raises(cb.InputError, match="does not follow"):
        cb.read(log([record | {"acc_norm": 0.0}]), metric="acc_norm")
    with pytest.raises(cb.InputError, match="'acc', 'acc_norm'"):
        cb.read(path, metric="f1")


def test_unconditional_requests_are_no_choices(log):
    path = log([choice_record(0, [0.3, 0.1, 0.9, 0.1], "1", "ABAB", acc=0.0, acc_mutual_info=1.0)])
    assert rows(cb.read(path)) == {0: (0.75, 0)}
    assert rows(cb.read(path, metric="acc_mutual_info")) == {0: (0.75, 1)}


def test_a_nan_likelihood_is_counted(log):
    predictions = cb.read(log([*QUIZ, choice_record(3, [math.nan, 0.5], "0", acc=1.0)]))
    assert (rows(predictions), predictions.left_out) == (QUIZ_ROWS, {"log-likelihood missing or NaN": 1})


def test_partial_credit_is_refused_by_name(log):
    log(QUIZ)
    folder = log([choice_record(0, [0.6, 0.2], "0", acc=0.25)], "truthfulqa_mc2").parent
    with pytest.raises(cb.InputError, match=r"acc of truthfulqa_mc2 gives partial credit \(0.25"):
        cb.read(folder)
    assert rows(cb.read(folder, task="q*")) == QUIZ_ROWS
    assert rows(cb.read(folder, task="truthfulqa_mc2", pass_mark=0.5)) == {0: (0.75, 0)}


def test_a_folder_has_tasks_as_groups_and_counts_what_it_cannot_use(log, run_json):
    log(QUIZ, "mmlu_high_school")
    log(QUIZ[:1], "arc_easy")
    log([choice_record(0, [0.5], "word", acc=1.0)], "lambada")
    folder = log([generation_record(n, ["4"], "4", "4") for n in range(2)], "gsm8k").parent
    predictions = cb.read(folder.parent)
    assert predictions.left_out == {"task lambada scores only the true answer": 1, "no token log-probabilities": 2}
    assert predictions.ids.tolist() == ["arc_easy/0", *(f"mmlu_high_school/{n}" for n in range(3))]
    groups = run_json("report", folder)["groups"]
    assert {name: group["n"] for name, group in groups.items()} == {"arc_easy": 1, "mmlu_high_school": 3}


def test_two_runs_are_never_pooled(log, tmp_path):
    log(QUIZ, "quiz", "before")
    log(QUIZ, "other", "after")
    with pytest.raises(cb.InputError, match="more than one run"):
        cb.read(tmp_path)


def test_runs_pair_on_the_same_question_whatever_the_file_is_called(log, tmp_path):
    hashed = [record | {"doc_hash": f"{n}abcdef012345"} for n, record in enumerate(QUIZ)]
    renamed = write_lines(tmp_path / "baseline.jsonl", [hashed[2], hashed[1], hashed[0] | {"doc_hash": "edited"}])
    assert len(set(cb.read(log(hashed)).ids) & set(cb.read(renamed).ids)) == 2


def test_fields_of_the_data_set_give_groups_clusters_and_weights(log):
    predictions = cb.read(log(QUIZ), by="subject", cluster="doc.subject", weight="doc_id")
    assert predictions.by.tolist() == predictions.cluster.tolist() == ["odd", "even"]
    assert predictions.weights.tolist() == [1, 2]
    with pytest.raises(cb.InputError, match="'topic' is missing from 3 of 3"):
        cb.read(log(QUIZ), by="topic")


def test_one_filter_is_read(log):
    replies = ["It is 4. Confidence: 90%", "It is 5. Confidence: 60%", "It is 4."]
    strict = [generation_record(n, [text], "[invalid]", "4", "strict") for n, text in enumerate(replies)]
    flexible = [generation_record(n, [text], text[6], "4", "flexible") for n, text in enumerate(replies)]
    path = log(strict + flexible)
    assert rows(cb.read(path)) == {0: (0.9, 0), 1: (0.6, 0)}
    assert "--filter can choose 'flexible'" in " ".join(cb.read(path).notes)
    predictions = cb.read(path, filter="flexible")
    assert (rows(predictions), predictions.left_out) == ({0: (0.9, 1), 1: (0.6, 0)}, {"no confidence stated": 1})
    assert "66.67%" in " ".join(predictions.notes)
    with pytest.raises(cb.InputError, match="'strict', 'flexible'"):
        cb.read(path, filter="loose")


def test_agreement_is_scored_on_the_majority_not_the_first_sample(log):
    replies = ["So =5 apples", "So =4 apples", "Then =4 pears", "No idea"]
    path = log([generation_record(0, replies, "5", "4", "first")])
    steps = [{"function": "regex", "regex_pattern": r"=(\d+)"}, {"function": "take_first"}]
    results = {"results": {}, "configs": {"quiz": {"filter_list": [{"name": "first", "filter": steps}]}}}
    path.with_name(f"results_{STAMP}.json").write_text(json.dumps(results))
    predictions = cb.read(path.parent)
    assert (rows(predictions), predictions.source) == ({0: (0.5, 1)}, "agreement across 4 samples")
    path.unlink()
    with pytest.raises(cb.InputError, match="--log_samples"):
        cb.read(path.parent)


def test_a_vote_over_the_first_samples_only(log):
    replies = [f"The answer is {answer}.\nConfidence: 90%" for answer in "454555"]
    path = log([generation_record(0, replies, "4", "4", "maj@3")])
    assert rows(cb.read(path)) == {0: (0.666666667, 1)}


def test_a_log_without_confidence_says_what_to_switch_on(log, run):
    code, _, error = run("report", log([generation_record(0, ["4"], "4", "4")]))
    assert code == 2
    assert all(hint in " ".join(error.split()) for hint in ("multiple_choice", "Confidence: N%", "repeats"))


@pytest.mark.parametrize(
    "option", [{"probs": "p"}, {"choices": "A,B"}, {"tokens": "whole"}, {"source": "logits"}, {"percent": True}]
)
def test_an_option_that_cannot_apply_is_refused(log, option):
    with pytest.raises(cb.InputError, match=next(iter(option))):
        cb.read(log(QUIZ), **option)


def test_saved_forms_and_a_cut_line(log):
    assert rows(cb.read(log([record | {"acc": str(record["acc"])} for record in QUIZ]))) == QUIZ_ROWS
    path = log(QUIZ)
    whole = path.read_bytes()
    path.write_bytes(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n\r\n"))
    assert rows(cb.read(path)) == QUIZ_ROWS
    path.write_bytes(whole[:-40])
    with pytest.raises(cb.InputError, match="line 3"):
        cb.read(path)


def test_every_command_takes_a_log(log, run, run_json, tmp_path):
    rng = np.random.default_rng(0)
    true = rng.dirichlet([0.3] * 4, 1500)
    labels = [rng.choice(4, p=p) for p in true]

    def run_of(name, power):
        odds = (true + 1e-9) ** power
        records = [
            choice_record(n, p / p.sum(), str(label), acc=float(p.argmax() == label))
            for n, (p, label) in enumerate(zip(odds, labels, strict=True))
        ]
        return log(records[:: -1 if power > 1 else 1], run=name).parent

    before, after = run_of("before", 1), run_of("after", 3)
    assert run_json("report", before)["accuracy"] == approx(np.mean(true.argmax(axis=1) == labels))
    assert run("compare", before, after)[0] == 0
    assert run("check", before, "--max-ece", 0.1)[0] == 0
    assert run("check", after, "--max-ece", 0.1)[0] == 1
    assert run("threshold", before, "--max-risk", 0.2)[0] == 0
    assert run("fit", after, "-o", tmp_path / "cal.json", "--method", "temperature")[0] == 0
    assert cb.load_calibrator(tmp_path / "cal.json").temperature == approx(3, rel=0.1)
