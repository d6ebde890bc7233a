"""What is refused, with the row and the remedy, and what is forgiven."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import calibrant as cb

NAN, INF = np.nan, np.inf
THREE = [[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.2, 0.3, 0.5]]

REFUSED = {
    "NaN": ([0, 1, 1], {"probs": [0.1, NAN, NAN]}, r"probs, row 1 .*NaN \(2 such rows\)\. Fix"),
    "shuffled index": (pd.Series([0, 1], index=[1, 0]), {"probs": pd.Series([0.1, 0.9])}, "another order"),
    "None": ([0, 1], {"probs": [0.1, None]}, "row 1 .*missing"),
    "pandas NA": ([0, 1], {"probs": pd.Series([0.1, pd.NA], dtype=object)}, "row 1 .*missing"),
    "Polars null": ([0, 1], {"probs": pl.Series([0.1, None])}, "row 1 .*missing"),
    "masked": ([0, 1], {"probs": np.ma.array([0.1, 0.2], mask=[0, 1])}, "row 1 .*missing"),
    "percentages": ([0, 1], {"confidence": [0.5, 85]}, "row 1 .*85 is not a probability.*divide by 100"),
    "logits as probabilities": ([0], {"probs": [[2.0, -1.0]]}, "row 0 .*logits="),
    "sentinel": ([0, 1], {"probs": [0.3, -0.01]}, "row 1 .*-0.01 is not a probability"),
    "labels from 1": ([1, 2, 3], {"probs": THREE}, r"y, row 2 .*label 3 .*classes="),
    "swapped vectors": ([0.2, 0.9], {"probs": [0, 1]}, "row 0 .*swapped"),
    "swapped matrix": (THREE, {"probs": [0, 1, 2]}, "swap"),
    "not normalised": ([0, 1], {"probs": [[0.4, 0.1], [0.1, 0.4]]}, r"row 0 .*sum to 0.5.*\(2 such rows\)"),
    "a row of zeros": ([0], {"probs": np.zeros((1, 1000))}, "sum to 0"),
    "lengths": ([0, 1], {"probs": THREE}, "2 values for 3 rows"),
    "no rows": ([], {"probs": []}, "no rows"),
    "no scores": ([0], {}, "exactly one"),
    "two kinds": ([0], {"probs": [0.1], "logits": [0.1]}, "exactly one"),
    "text score": ([0, 1], {"probs": ["0.1", "high"]}, "not a number"),
    "complex score": ([0], {"probs": [0.5j]}, "not a number"),
    "scalar": (1, {"probs": 0.5}, "shape"),
    "confidence matrix": ([0, 1, 1], {"confidence": THREE}, "shape"),
    "classes as correctness": ([0, 1, 2], {"confidence": [0.5] * 3}, "row 2 .*whether each answer was right"),
    "text labels": (["a", "b", "c"], {"probs": THREE}, "row 0 .*classes="),
    "text labels, one score": (["a", "b"], {"probs": [0.1, 0.2]}, "pos_label="),
    "minus one": ([1, -1], {"probs": [0.1, 0.2]}, "row 1 .*pos_label="),
    "large label": ([1, 2**32], {"probs": [0.1, 0.2]}, "row 1"),
    "third label": (["a", "b", "c"], {"probs": [0.1] * 3, "pos_label": "a"}, "row 2 .*'c'"),
    "misspelt pos_label": (["no", "no"], {"probs": [0.1] * 2, "pos_label": "Yes"}, "no label equals 'Yes'"),
    "missing label": ([0, NAN, 1], {"probs": THREE}, "row 1 .*missing"),
    "missing text label": (["a", NAN], {"probs": [0.1] * 2, "pos_label": "a"}, "row 1 .*missing"),
    "padding label": ([0, -100, 1], {"probs": THREE}, "row 1 .*ignore_index=-100"),
    "all ignored": ([9], {"probs": [0.1], "ignore_index": 9}, "every row is left out"),
    "repeated class": ([0, 1, 2], {"probs": THREE, "classes": ["a", "a", "b"]}, "3 different names"),
    "negative weight": ([0, 1], {"probs": [0.1] * 2, "sample_weight": [1, -1]}, "sample_weight, row 1"),
    "NaN weight": ([0, 1], {"probs": [0.1] * 2, "sample_weight": [1, NAN]}, "sample_weight, row 1"),
    "no weight": ([0, 1], {"probs": [0.1] * 2, "sample_weight": [0, 0]}, "every row is left out"),
    "bad second column": ([0], {"probs": [[0.9, 0.9]], "pos_label": 1}, "sum to 1.8"),
}


@pytest.mark.parametrize("function", [cb.ece, cb.nll, cb.evaluate, cb.Predictions])
@pytest.mark.parametrize(("y", "inputs", "message"), REFUSED.values(), ids=REFUSED)
def test_refused(function, y, inputs, message):
    with pytest.raises(cb.InputError, match=message):
        function(y, **inputs)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("n_classes", [2, 7, 70, 1500])
@pytest.mark.parametrize("kind", ["probs", "logits"])
def test_a_bad_score_is_found_wherever_it_stands(kind, n_classes, dtype):
    for bad in (NAN, -NAN, INF, *([-INF, -0.2] if kind == "probs" else [])):
        for row, column in ((0, 0), (299, n_classes - 1), (257, n_classes // 2)):
            scores = np.full((300, n_classes), 1 / n_classes, dtype)
            scores[row, column] = bad
            with pytest.raises(cb.InputError) as refusal:
                cb.ece(np.zeros(300, int), **{kind: scores})
            assert (refusal.value.row, refusal.value.column, refusal.value.count) == (row, column, 1)


@pytest.mark.parametrize("n_classes", [2, 70])
def test_a_row_needs_one_possible_class(n_classes):
    with pytest.raises(cb.InputError, match=r"row 1 .*every logit is -inf"):
        cb.ece([0, 0], logits=[[0] * n_classes, [-INF] * n_classes])


def test_a_row_is_named_by_its_place_in_the_input():
    with pytest.raises(cb.InputError, match="row 2 "):
        cb.ece([9, 0, 1], [NAN, 0.5, 7], ignore_index=9)


@pytest.mark.parametrize(
    "options",
    [
        *({"n_bins": n_bins} for n_bins in (0, -1, 2.5, True, "10", None, 10**9)),
        *({"edges": edges} for edges in ([0.5], [0, 0.5], [0, 0.6, 0.4, 1], [0, NAN, 1], 5)),
        {"strategy": "mass"},
        {"ties": "split"},
        {"edges": [0, 1], "strategy": "quantile"},
        {"confidence_level": 95},
        {"rng": -1},
    ],
    ids=str,
)
def test_bad_settings(options):
    with pytest.raises(cb.InputError, match=f"^{next(iter(options))}: "):
        cb.evaluate([0, 1], [0.1, 0.9], **options)


def test_misspelt_and_conflicting_keywords():
    with pytest.raises(TypeError, match="bins"):
        cb.ece([0, 1], [0.1, 0.9], bins=5)
    with pytest.raises(cb.InputError, match="sample_weight"):
        cb.ece(cb.Predictions([0, 1], [0.1, 0.9]), sample_weight=[1, 2])
    with pytest.raises(cb.InputError, match="every class"):
        cb.classwise_ece([0, 1], confidence=[0.1, 0.9])


def test_rounding_is_forgiven():
    assert cb.ece([1, 0], [1.0000001, -1e-9]) == 0
    assert cb.ece([0], [[1.0000001, -0.0]]) == 0
    assert cb.ece([0], [[0.33, 0.33, 0.33]]) == approx(0.67)
    probs = np.random.default_rng(0).dirichlet(np.full(100, 0.1), 200)
    for stored in (probs.round(2), probs.round(3).astype(np.float32), probs.astype(np.float16)):
        assert cb.ece(stored.argmax(axis=1), stored, n_bins=1) == approx(1 - probs.max(axis=1).mean(), abs=1e-3)


def test_an_error_survives_a_trip_between_processes():
    error = cb.InputError("it is wrong", "Fix it.", argument="y", row=3, count=2)
    assert isinstance(error, ValueError)
    assert str(pickle.loads(pickle.dumps(error))) == "y, row 3 (counting from 0): it is wrong (2 such rows). Fix it."
