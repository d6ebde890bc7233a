"""Logs that are one document: Inspect's, and judged runs of Humanity's Last Exam."""

import json
import math
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st
from log_files import chat, rows, token

import calibrant as cb
from calibrant.io import files as log_file
from calibrant.io import json_records as nesting
from calibrant.io.logs.inspect_ai import zipfile

HEADER = {"version": 2, "status": "success", "eval": {"task": "quiz", "model": "m", "config": {"epochs": 1}}}


def sample(name, text, value, epoch=1, **more):
    scores = {"match": {"value": value}}
    return {"id": name, "epoch": epoch, "output": {"completion": text}, "scores": scores, "events": ["]}"]} | more


@pytest.fixture(params=["zstd", "deflate", "json"])
def inspect_log(request, tmp_path):
    def write(samples, **header):
        if request.param == "json":
            path = tmp_path / "log.json"
            path.write_text(json.dumps(HEADER | header | {"samples": samples, "reductions": [{"samples": [{}]}]}))
            return path
        method = zipfile.ZIP_ZSTANDARD if request.param == "zstd" else zipfile.ZIP_DEFLATED
        with zipfile.ZipFile(tmp_path / "log.eval", "w", method) as archive, warnings.catch_warnings(action="ignore"):
            for each in [*(first | {"scores": None} for first in samples[:1]), *samples]:  # The first was retried.
                archive.writestr(f"samples/{each['id']}_epoch_{each['epoch']}.json", json.dumps(each))
            archive.writestr("header.json", json.dumps(HEADER | header))
        return tmp_path / "log.eval"

    return write


def test_scores_as_inspect_writes_them(inspect_log):
    values = ["C", "I", "N", "yes", "False", True, 0, "1.0", math.nan]
    samples = [sample(n, "Confidence: 80%", value) for n, value in enumerate(values)]
    failed = sample(9, "", None, scores=None, error={"message": "timeout"})
    predictions = cb.read(inspect_log([*samples, failed], status="cancelled"))
    assert predictions.pairs.outcomes.tolist() == [1, 0, 0, 1, 0, 1, 0, 1]
    assert predictions.left_out == {"sample failed": 1, "not scored": 1}
    assert "did not finish" in " ".join(predictions.notes)


def test_partial_and_unknown_scores_are_refused(inspect_log):
    path = inspect_log([sample("a/b", "Confidence: 80%", "P")])
    with pytest.raises(cb.InputError, match=r"'match' of quiz gives partial credit \('P' for question 'a/b'"):
        cb.read(path)
    assert (rows(cb.read(path, pass_mark=1)), rows(cb.read(path, pass_mark=0.5))) == (
        {"a/b": (0.8, 0)},
        {"a/b": (0.8, 1)},
    )
    for value in ("maybe", [1, 0]):
        with pytest.raises(cb.InputError, match="match"):
            cb.read(inspect_log([sample(1, "Confidence: 80%", value)]))


def test_a_dictionary_of_scores(inspect_log):
    path = inspect_log([sample(1, "Confidence: 80%", {"right": "C", "polite": "I"})])
    assert (rows(cb.read(path)), rows(cb.read(path, metric="polite"))) == ({1: (0.8, 1)}, {1: (0.8, 0)})


def test_epochs_are_clusters_and_votes(inspect_log):
    said = [(3, "4"), (1, "5"), (2, "4.")]
    path = inspect_log([sample("q", f"{text}\nConfidence: {epoch}0%", text != "5", epoch) for epoch, text in said])
    assert rows(cb.read(path)) == {"q": (0.1, 0), "q#2": (0.2, 1), "q#3": (0.3, 1)}
    assert cb.read(path).cluster.tolist() == ["q"] * 3
    assert rows(cb.read(path, source="agreement")) == {"q": (0.666666667, 1)}


def test_the_kinds_stand_side_by_side_on_the_same_questions(inspect_log, run_json):
    said = {1: ["4\nConfidence: 90%", "5\nConfidence: 70%"], 2: ["4", "4\nConfidence: 50%"], 3: ["4", "4"]}
    samples = [sample(q, text, text[0] == "4", n) for q, texts in said.items() for n, text in enumerate(texts, 1)]
    sources = run_json("report", inspect_log(samples))["sources"]
    assert {name: (own["n"], round(own["mean_confidence"], 9)) for name, own in sources.items()} == {
        "verbalised": (3, 0.7),
        "agreement": (2, 0.75),
    }


def test_the_token_that_the_scorer_judged_is_measured(inspect_log):
    letter = token(" B", 0.2, _A=0.6, _B=0.2)
    letter["top_logprobs"].append({"token": " C", "logprob": -math.inf})
    output = chat([token("Not A. I pick", 0.01), letter, token(" here.", 0.5)])
    scores = {"choice": {"value": "C", "answer": "B"}}
    path = inspect_log([sample(1, "", None, output=output, scores=scores, choices=["x", "y", "z"])])
    assert (rows(cb.read(path)), rows(cb.read(path, tokens="whole"))) == ({1: (0.25, 1)}, {1: (0.2, 1)})


def test_what_is_missing_is_named(inspect_log):
    with pytest.raises(cb.InputError, match="--logprobs"):
        cb.read(inspect_log([sample(1, "4", "C")]))
    with pytest.raises(cb.InputError, match="no samples"):
        cb.read(inspect_log([]))
    path = inspect_log([sample(1, "Confidence: 80%", "C")])
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(cb.InputError, match="whole"):
        cb.read(path)


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_judges_default_of_100_is_not_believed(tmp_path, wrapped):
    questions = {
        "a": {"response": "Answer: 4\nConfidence: 70%", "judge_response": {"correct": "yes", "confidence": 70}},
        "b": {"response": "Answer: 5", "judge_response": {"correct": "no", "confidence": 100}},
        "c": {"response": "", "error": "Connection error."},
        'd"': {"response": "Confidence: 5", "judge_response": {"correct": "no", "confidence": 5}},
        "e": {"response": "Confidence: 0.9", "judge_response": {"correct": "no", "confidence": 90}},
    }
    path = tmp_path / "judged.json"
    path.write_text(json.dumps({"about": {"a": {}}, "judged_predictions": questions} if wrapped else questions))
    stated, judged = cb.read(path), cb.read(path, source="judge")
    assert rows(stated) == {"a": (0.7, 1), 'd"': (0.05, 0), "e": (0.9, 0)}
    assert stated.left_out == {"request failed": 1, "no confidence stated": 1}
    assert "1 of 5 is 20.00%" in " ".join(stated.notes)
    assert rows(judged) == rows(stated) | {"b": (1, 0)}
    assert "100% for 1 of the 1 replies" in " ".join(judged.notes)


TEXT = st.text('a"\\[]{}:,é\n', max_size=5)
VALUES = st.recursive(TEXT | st.floats(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=6)


@given(st.dictionaries(TEXT, VALUES, max_size=3), st.lists(st.lists(VALUES, max_size=2), max_size=3), st.integers(1, 9))
def test_a_document_is_cut_alike_wherever_chunks_end(tmp_path_factory, others, samples, chunk):
    path = tmp_path_factory.getbasetemp() / "document.json"
    path.write_text(json.dumps({"samples": samples} | others))
    file = log_file.File(path, path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_file, "CHUNK_BYTES", chunk)
        inner = [json.loads(text) for _, text in nesting.members(file, b'"samples"')]
        outer = {json.loads(key): json.loads(text) for key, text in nesting.members(file)}
    assert json.dumps([inner, outer]) == json.dumps([samples, {"samples": samples} | others])
