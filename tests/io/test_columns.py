"""Which column is what: the layouts of tools, readings that a file contradicts, and remedies that work."""

import json
import shlex

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import calibrant as cb

# Ten rows at 0.1 with 2 events, and ten at 0.7 with 6. Every right reading has a Brier score of 0.21.
P = np.tile(np.repeat([0.1, 0.7], 10), 10)
Y = np.tile([1] * 2 + [0] * 8 + [1] * 6 + [0] * 4, 10)
SAID, TOP = (P > 0.5).astype(int), np.maximum(P, 1 - P)
BRIER = np.mean((P - Y) ** 2)
PETS, SEX = np.array(["cat", "dog"]), np.arange(200) // 3 % 2
BOTH = np.column_stack([1 - P, P])
RANKS = np.argsort(-BOTH)


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(columns, name="in.csv"):
        frame = pd.DataFrame(columns)
        frame.to_json(name, orient="records", lines=True) if name.endswith("l") else frame.to_csv(name, index=False)
        return name

    return write


@pytest.fixture
def followed(run, run_json):
    """The report that the command in a refusal gives, pasted as it stands."""

    def follow(*arguments):
        code, _, err = run("report", *arguments)
        assert code == 2
        program, *pasted = shlex.split(err.splitlines()[-1])
        assert program == "calibrant", err
        return run_json(*pasted)

    return follow


LAYOUTS = {
    "tidymodels": {".pred_class": PETS[SAID], ".pred_dog": P, ".pred_cat": 1 - P, "sex": SEX, "pet": PETS[Y]},
    "tidymodels, numbered": {"truth": Y, ".pred_0": 1 - P, ".pred_1": P, ".pred_class": SAID},
    "tidymodels, class_1": {"truth": [f"class_{y + 1}" for y in Y], ".pred_class_1": 1 - P, ".pred_class_2": P},
    "H2O": {"predict": SAID, "p0": 1 - P, "p1": P, "cal_p0": 0.5, "cal_p1": 0.5, "actual": Y},
    "H2O, words": {"predict": PETS[SAID], "cat": 1 - P, "dog": P, "label": PETS[Y]},
    "MLJAR": {"prediction_cat": 1 - P, "prediction_dog": P, "label": PETS[SAID], "target": PETS[Y]},
    "MLJAR, out of folds": {"target": Y, "prediction_0_for_cat_1_for_dog": P},
    "PyCaret": {"sex": SEX, "pet": PETS[Y], "prediction_label": PETS[SAID], "prediction_score": TOP},
    "PyCaret, raw": {"churn": Y, "prediction_label": SAID, "prediction_score_0": 1 - P, "prediction_score_1": P},
    "PyCaret 2": {"Churn": Y, "Label": SAID, "Score": TOP},
    "AutoGluon": {"0": 1 - P, "1": P, "label": Y},
    "yardstick": {"truth": [f"Class{2 - y}" for y in Y], "Class1": P, "Class2": 1 - P},
    "numbered": {"fold": SEX, "label": Y, "pred": SAID, "p0": 1 - P, "p1": P},
    "a probability of something": {"true_label": Y, "churn_pred": SAID, "churn_prob": P},
    "p of a class": {"label": PETS[Y], "p_cat": 1 - P},
    "SAS, score": {"F_bad": Y, "I_bad": SAID, "P_0": 1 - P, "P_1": P},
    "SAS, output": {"_FROM_": PETS[Y], "_INTO_": PETS[SAID], "IP_dog": P, "IP_cat": 1 - P},
    "Weka": {"inst#": range(200), "actual": PETS[Y], "predicted": PETS[SAID], "error": "", "prediction": TOP},
    "Hugging Face": {"label": [f"LABEL_{k}" for k in SAID], "score": TOP, "gold": Y},
    "Hugging Face, zero-shot": {
        "sequence": "text",
        "labels": PETS[RANKS].tolist(),
        "scores": np.sort(BOTH)[:, ::-1].tolist(),
        "gold": PETS[Y],
    },
}


@pytest.mark.parametrize("columns", LAYOUTS.values(), ids=LAYOUTS)
def test_a_tools_layout_needs_no_option(save, columns):
    assert cb.brier(cb.read(save(columns))) == approx(BRIER)


def test_sparks_vectors(tmp_path):
    dense = [{"type": 1, "size": None, "indices": None, "values": row} for row in BOTH.tolist()]
    sparse = {"type": 0, "size": 2, "indices": [1], "values": [1.0]}
    pl.DataFrame({"label": [*Y, 0], "probability": [*dense, sparse]}).write_parquet(tmp_path / "in.parquet")
    assert cb.brier(cb.read(tmp_path / "in.parquet")) == approx((200 * BRIER + 1) / 201)


def padded(column, *more):
    return [*column, *more]


ONE_HOT = {"prob_cat": padded(1 - P, 0.5), "prob_dog": padded(P, 0.5), "label_cat": padded(1 - Y, 0)}
SPELT = np.where(Y, np.where(SEX, "Win", "Won"), np.where(SEX, "Lose", "Loss"))
REFUSED = {
    "the winner's score": ({"label": Y, "prediction": SAID, "probability": TOP},),
    "the winner's score, named": (LAYOUTS["PyCaret 2"], "--probs", "Score"),
    "the winner's score, with a class": ({"y": PETS[Y], "pred": PETS[SAID], "prob": TOP}, "--pos-label=dog"),
    "one class's score as a confidence": ({"label": Y, "pred": SAID, "confidence": P},),
    "probabilities as logits": ({"label": Y, "logit_0": 1 - P, "logit_1": P},),
    "one probability as a logit": ({"label": Y, "z": P}, "--logits", "z"),
    "the winner's score, beside another name": ({"y": Y, "model_prediction": SAID, "prob": TOP},),
    "the winner's score, beside a model's name": ({"y": Y, "bert_pred": SAID, "prob": TOP},),
    "the winner's score, beside grades": ({"y": Y, "correct": SAID == Y, "prob": TOP},),
    "a probability beside another score": ({"y": Y, "model_prob": P, "risk_score": P / 2},),
    "two tasks": (
        {"true_pet": Y, "pred_pet": SAID, "pet_confidence": TOP}
        | {"true_sex": SEX, "pred_sex": SEX ^ (np.arange(200) % 9 == 0), "sex_confidence": 0.9},
    ),
    "reversed": ({"label": Y, "prob": 1 - P},),
    "reversed by the columns' order": ({"prob_away": P, "prob_home": 1 - P, "y": Y},),
    "the model's label as the truth": ({"prob_0": 1 - P, "prob_1": P, "label": SAID, "sex": SEX, "died": Y},),
    "a row with no label": (ONE_HOT | {"label_dog": padded(Y, 0)},),
    "several models": ({"prob_forest": P, "prob_tree": P / 2, "prob_svm": P / 3, "sick": Y},),
    "the labels twice": ({"risk": P, "label": Y, "true_label": Y},),
    "two teams": ({"prob1": P, "prob2": 1 - P, "won1": Y},),
    "shares of little": ({"label": Y, "prob_0": (1 - P) / 500, "prob_1": P / 500},),
    "two labels to ignore": ({"probability": padded(P, 0.5, 0.5), "end": padded(np.where(Y, "YES", "NO"), "A", "B")},),
    "draws": ({"prob": padded(P, 0.5), "label": padded(Y, 0.5)},),
    "four spellings": ({"prob": P, "label": SPELT},),
    "every role at once": ({"sex": SEX, "risk_pct": padded(100 * P[:-1], 70), "pet": PETS[Y]},),
    "scores, labels and gaps": ({"chance": padded(P, None), "status": padded(Y + 1, 1)},),
    "columns that sum to 1": ({"a": 1 - P, "b": P, "kind": PETS[Y]},),
    **{
        f"a truth of {marker}": (
            {"label": padded(Y, marker), "predicted": padded(SAID, 1), "confidence": padded(TOP, 0.9)},
        )
        for marker in ("?", ".", -1, "1:?", "n.a.", "--", "not labelled")
    },
}


@pytest.mark.parametrize("case", REFUSED.values(), ids=REFUSED)
def test_the_proposed_command_gives_the_right_number(save, followed, case):
    report = followed(save(case[0], "my file.csv"), *case[1:])
    assert (report["n"], report["brier"]) == (200, approx(BRIER))


def test_python_is_given_keywords(save):
    path = save(REFUSED["every role at once"][0])
    with pytest.raises(cb.InputError, match="for scores, and none for labels") as refusal:
        cb.read(path)
    call = str(refusal.value).partition("try: ")[2].replace("...", repr(path))
    assert cb.brier(eval(call)) == approx(BRIER)


def test_labels_that_suit_alike_are_left_to_the_user(save):
    with pytest.raises(cb.InputError, match="could each be the labels") as refusal:
        cb.read(save({"prob": P, "died": Y, "relapsed": padded(Y[:-1], 1)}))
    assert refusal.value.retry == {"label": "COL"}


def test_a_file_of_the_events_alone(save, followed):
    files = save({"id": range(200), "prob": P}), "--label-file", save({"id": np.flatnonzero(Y), "y": 1}, "events.csv")
    for more in ([], ["--drop-missing"]):
        assert followed(*files, *more)["brier"] == approx(BRIER)


def test_the_truth_is_never_compared_with_itself(save):
    scores = save({"id": range(200), "label": PETS[SAID], "score": TOP})
    gold = save({"id": range(200), "label": PETS[Y]}, "gold.csv")
    for options in ({}, {"confidence": "score", "predicted": "label"}):
        assert cb.brier(cb.read(scores, label_file=gold, **options)) == approx(BRIER)
    for options in ({}, {"label": "label"}, {"label_file": scores}):
        with pytest.raises(cb.InputError):
            cb.read(scores, confidence="score", predicted="label", **options)
    with pytest.raises(cb.InputError, match="compared with themselves"):
        cb.read(save({"id": range(200), "label": PETS[Y], "score": TOP}), label_file=gold)
    answers = save({"id": range(200), "prediction": PETS[SAID], "confidence": TOP})
    assert cb.brier(cb.read(answers, label_file=gold)) == approx(BRIER)


@pytest.mark.parametrize("step", [1, -1])
def test_scores_sorted_by_rank_are_refused(save, step):
    probs = np.random.default_rng(0).dirichlet(np.ones(3) / 3, 200)
    with pytest.raises(cb.InputError, match="sorted by rank"):
        cb.read(save({"label": probs.argmax(axis=1), "probs": np.sort(probs)[:, ::step].tolist()}, "in.jsonl"))


def test_small_risks_are_not_logits(save, followed):
    rare = Y * (np.arange(200) < 20)
    assert followed(save({"label": rare, "logit": P / 10}))["brier"] == approx(np.mean((P / 10 - rare) ** 2))


def test_labels_that_win_every_close_call_are_the_models(save):
    probs = np.linspace(0.01, 0.99, 200)
    with pytest.raises(cb.InputError, match="compared with themselves"):
        cb.read(save({"label": probs > 0.5, "prob": probs}))


def test_an_unrelated_column_is_not_taken_for_the_truth(save):
    with pytest.raises(cb.InputError) as refusal:
        cb.read(save({"label": SAID, "score": TOP, "sex": np.arange(200) % 2}))
    assert "sex" not in refusal.value.retry.values()


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"label": Y + 1, "pred": SAID, "confidence": TOP}, "true classes are counted from 1"),
        ({"label": Y, "pred": SAID + 1, "confidence": TOP}, "true classes are counted from 0"),
        ({"label": Y, "prob": TOP}, "probability of the predicted class"),
        ({"label": np.arange(200) % 3, "prob_1": 0.7 + P / 9, "prob_2": 0.2 - P / 9, "prob_3": 0.1}, "sorted by rank"),
        ({"prob": P, "prediction": SAID, "moved": 1 + (np.arange(200) % 7 > 0)}, "usual name for labels"),
    ],
)
def test_where_no_option_leads_to_the_right_number_none_is_offered(save, columns, cause):
    with pytest.raises(cb.InputError, match=cause) as refusal:
        cb.read(save(columns))
    assert not refusal.value.retry


@pytest.mark.parametrize("name", ["max_prob", "true_class_prob", "no_churn_prob", "class_0_prob", "p_value"])
def test_other_probabilities_are_not_taken_for_the_events(save, name):
    with pytest.raises(cb.InputError, match="usual name for scores"):
        cb.read(save({"label": Y, name: P}))


def test_features_are_not_proposed_as_scores(save):
    with pytest.raises(cb.InputError, match="usual name for scores") as refusal:
        cb.read(save({"ratio": np.random.default_rng(0).random(200), "density": P / 10, "label": Y}))
    assert not refusal.value.retry


@pytest.mark.parametrize(
    ("columns", "options", "brier"),
    [
        ({"label": Y, "prob": 1 - P}, {"pos_label": 1}, np.mean((1 - P - Y) ** 2)),
        ({"label": Y, "score": P}, {"probs": "score"}, BRIER),
        ({"label": Y, "pred": SAID, "prob": 0.5 + P / 2}, {}, np.mean((0.5 + P / 2 - Y) ** 2)),
        ({"label": SAID, "prob": P}, {"label": "label"}, np.mean((P - SAID) ** 2)),
        ({"label": 2 * Y - 1, "pred": 1, "confidence": 0.5}, {}, 0.25),
        ({"label": np.where(Y, "?", "."), "pred": np.where(SAID, "?", "."), "confidence": TOP}, {}, BRIER),
        ({"label": Y * SEX, "probs": [[0.8, 0.2]] * 200}, {}, np.mean((0.2 - Y * SEX) ** 2)),
        ({"id": range(200), "label": Y, "prob": 0.2 + 0.6 * Y}, {}, 0.04),
        ({"label": Y | SEX, "logit": P}, {}, np.mean((1 / (1 + np.exp(-P)) - (Y | SEX)) ** 2)),
        ({"label": np.where(Y, "mild", "none"), "pred": "mild", "confidence": P}, {}, BRIER),
        ({"truth": Y, ".pred_0": 1 - P}, {"probs": ".pred_0"}, BRIER),
    ],
)
def test_what_only_resembles_a_slip_is_read(save, columns, options, brier):
    assert cb.brier(cb.read(save(columns), **options)) == approx(brier)


@pytest.mark.parametrize(
    "name", ["patient_id", "Subject ID", "userId", "user", "StudyInstanceUID", "case_id", "scan_id", "prompt_id", "qid"]
)
def test_a_unit_that_repeats_gives_the_clusters(save, name):
    rows, unit = {"image_id": range(200), "prob": P}, {name: np.arange(200) // 4}
    apart = save({"image_id": range(200), "label": Y} | unit, "labels.csv")
    path, scores = save(rows | unit | {"label": Y}), save(rows, "scores.csv")
    found = [cb.read(path), cb.read(path, id="image_id")] + [cb.read(scores, label_file=apart)] * (name != "qid")
    for predictions in found[:1] if name == "qid" else found:
        assert len(set(predictions.cluster)) == 50 and name in predictions.notes[0]
        assert predictions.columns["cluster"] == name
    assert cb.read(path, cluster="none").cluster is None


def test_a_log_is_clustered_as_a_table_is(tmp_path):
    records = [{"id": k, "user_id": k // 4, "response": "A. Confidence: 80%", "correct": k % 3 > 0} for k in range(40)]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    rows = cb.read(tmp_path / "log.jsonl")
    assert len(set(rows.cluster)) == 10
    assert cb.evaluate(rows).columns == {"id": "id", "reply": "response", "correct": "correct", "cluster": "user_id"}


def test_folds_are_not_clusters(save):
    folds = {"id": [f"Fold{k % 5 + 1}" for k in range(200)], ".pred_1": P, "truth": Y}
    assert cb.read(save(folds | {".row": range(200)})).cluster is None
    assert len(set(cb.read(save(folds | {".row": np.arange(200) // 2})).cluster)) == 100


@pytest.mark.parametrize(("sites", "count"), [(["1", "1.0"], 1), (["North", "north"], 1), (["1.1", "1.10"], 2)])
def test_one_group_in_two_spellings(save, sites, count):
    assert len(set(cb.read(save({"label": Y, "prob": P, "site": sites * 100}), by="site").by)) == count
