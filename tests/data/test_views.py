"""Two columns mean the positive class, so that a binary model gives one answer however it was saved."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

import calibrant as cb

# One bin each: 0.1 is said where 0.3 happens, and 0.9 where 1.0 does.
Y = np.array([1] * 3 + [0] * 7 + [1] * 10)
P = np.repeat([0.1, 0.9], 10)
BOTH = np.column_stack([1 - P, P])
POSITIVE, TOP_LABEL = 0.15, 0.05  # The top label says 0.9 throughout, and is right 17 times in 20.


def test_two_columns_are_the_positive_class_unless_the_view_says_otherwise():
    for scores in ({"probs": P}, {"probs": BOTH}, {"logits": np.log(BOTH)}):
        assert cb.ece(Y, **scores) == approx(POSITIVE)
        assert cb.ece(Y, **scores, view="top-label") == approx(TOP_LABEL)
    report = cb.evaluate(Y, BOTH)
    assert (report.view, report.top_label_ece) == ("positive-class", approx(TOP_LABEL))
    assert "Top-label ECE  0.0500" in str(report)


@pytest.mark.parametrize("names", [("0", "1"), ("no", "yes")])
@pytest.mark.parametrize("order", [1, -1])
def test_a_file_gives_one_answer_in_either_order_and_says_what_was_read(names, order, tmp_path, run, run_json):
    columns = [(f"prob_{name}", column) for name, column in zip(names, BOTH.T, strict=True)][::order]
    pl.DataFrame({"y": np.array(names)[Y], **dict(columns)}).write_csv(path := tmp_path / "a.csv")
    report = run_json("report", path)
    assert (report["ece"]["value"], report["top_label_ece"]) == (approx(POSITIVE), approx(TOP_LABEL))
    assert (report["positive_class"], report["observed_rate"]) == (names[1], approx(0.65))
    assert (report["columns"]["label"], set(report["columns"]["probs"])) == ("y", {name for name, _ in columns})
    assert run_json("report", path, "--view", "top-label")["ece"]["value"] == approx(TOP_LABEL)
    assert run("report", path)[1].splitlines()[2].endswith("; label 'y'")


def test_totals_keep_the_view_that_they_were_saved_with(tmp_path):
    total = cb.Accumulator()
    total.update(Y, BOTH, view="top-label")
    total.save(tmp_path / "total.json")
    total = cb.Accumulator.load(tmp_path / "total.json")
    for _ in range(3):
        total.update(Y, BOTH)
    assert (total.n, total.report().ece.value) == (80, approx(TOP_LABEL))


def test_a_view_that_the_scores_lack_is_refused():
    with pytest.raises(cb.InputError, match="3 classes have no positive-class view"):
        cb.ece([0], [[0.5, 0.3, 0.2]], view="positive-class")
