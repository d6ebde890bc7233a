"""Replies may stand in a table, and tables and logs grade by one rule."""

import json

import polars as pl
import pytest
from log_files import rows, write_lines

import calibrant as cb

REPLIES = pl.DataFrame(
    {
        "ID": ["a", "b", "c", "d"],
        "Model Response": ["Answer: dog\nConfidence: 0.9", "cat, I am 60% sure", "dog", "dog\nConfidence: 50%"],
        "target": ["dog", "dog", "dog", None],
    }
)


@pytest.mark.parametrize("ending", ["csv", "parquet", "excel"])
def test_replies_in_a_table(tmp_path, ending):
    path = tmp_path / f"replies.{ending.replace('excel', 'xlsx')}"
    getattr(REPLIES, f"write_{ending}")(path)
    predictions = cb.read(path)
    assert rows(predictions) == {"a": (0.9, 1), "b": (0.6, 0)}
    assert predictions.left_out == {"no confidence stated": 1, "not scored": 1}


def test_replies_in_a_frame_and_samples_in_a_text_file(tmp_path):
    assert rows(cb.read(REPLIES.rename({"Model Response": "Said"}), reply="Said")) == {"a": (0.9, 1), "b": (0.6, 0)}
    pl.DataFrame({"samples": [json.dumps(["4", "4.0", "5", "6"])], "target": [4]}).write_csv(tmp_path / "votes.csv")
    assert rows(cb.read(tmp_path / "votes.csv")) == {0: (0.5, 1)}


def test_a_response_that_is_an_outcome_is_no_reply(tmp_path):
    (tmp_path / "trial.csv").write_text("response,risk\nyes,0.9\nno,0.2\n")
    with pytest.raises(cb.InputError, match=r"label=|probs="):
        cb.read(tmp_path / "trial.csv")
    assert len(cb.read(tmp_path / "trial.csv", label="response", probs="risk")) == 2


@pytest.mark.parametrize(
    "graded",
    [
        [("paris.", "Paris", 1), ("**The Nile**", "Nile", 1), ("Lyon", "Paris", 0), ("1,000", "1000", 1)],
        [("not-spam", "not_spam", 1), ("1-5", "1.5", 0), ("spam", "not_spam", 0)],
        [("B) Paris", "B", 1), ("A, C", "A", 0), ("(c)", "C", 1)],
        [("Yes", "true", 1), ("no", "true", 0), ("No.", "false", 1)],
    ],
)
def test_tables_and_logs_grade_alike_and_say_how(tmp_path, graded):
    answers, truths, expected = zip(*graded, strict=True)
    pl.DataFrame({"prediction": answers, "label": truths, "confidence": 0.9}).write_csv(tmp_path / "table.csv")
    lines = [{"response": f"Answer: {answer}\nConfidence: 90%", "target": truth} for answer, truth, _ in graded]
    for predictions in (cb.read(tmp_path / "table.csv"), cb.read(write_lines(tmp_path / "log.jsonl", lines))):
        assert predictions.pairs.outcomes.tolist() == list(expected)
        assert any("after normalising" in note for note in predictions.notes)


@pytest.mark.parametrize("grades", ["yn", "tf", "CI"])
def test_tables_and_logs_take_the_same_grades(tmp_path, grades):
    pl.DataFrame({"correct": [*grades], "confidence": 0.9}).write_csv(tmp_path / "table.csv")
    log = write_lines(tmp_path / "log.jsonl", [{"response": "Confidence: 90%", "correct": grade} for grade in grades])
    assert cb.read(tmp_path / "table.csv").pairs.outcomes.tolist() == cb.read(log).pairs.outcomes.tolist() == [1, 0]
