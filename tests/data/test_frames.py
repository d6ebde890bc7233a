"""A frame's columns name classes as a file's do. Every case has 20 rows and, by hand, an ECE of 0.1."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import calibrant as cb
from calibrant.data.frames import column_classes

Y = np.array([1] * 7 + [0] * 3 + [1] * 3 + [0] * 7)
P = np.array([0.8] * 10 + [0.2] * 10)
REVERSED = np.column_stack([P, 1 - P])
TENTH = pytest.approx(0.1)


@pytest.mark.parametrize(
    ("columns", "labels", "options"),
    [
        (["prob_1", "prob_0"], Y, {}),
        (["prob_1", "prob_0"], Y.astype(str), {}),
        (["prob_1", "prob_0"], Y, {"classes": [0, 1]}),
        (["prob_1", "prob_0"], Y, {"pos_label": 1}),
        (["1", "0"], Y, {}),
        ([1, 0], Y.astype(float), {}),
        ([True, False], Y == 1, {}),
        (["True", "False"], Y == 1, {}),
        (["p_yes", "p_no"], Y, {}),
        (["prob_1", "prob_0"], np.where(Y, "Yes", "No"), {}),
        (["prob_dog", "prob_cat"], np.where(Y, "Dog", "Cat"), {}),
        (["prob_dog", "prob_cat"], Y, {"classes": ["cat", "dog"]}),
        (["class_b", "class_a"], np.where(Y, "class_b", "class_a"), {"pos_label": "class_b"}),
        (["dog", "cat"], 1 - Y, {"pos_label": 0}),
        (["prob_1", "prob_0"], np.eye(2)[1 - Y], {}),
        (["prob_dog", "prob_cat"], pd.get_dummies(np.where(Y, "dog", "cat")), {}),
        (["prob_1", "prob_0"], pd.get_dummies(Y, prefix="label"), {}),
        (["prob_1", "prob_0"], pd.get_dummies(Y), {}),
    ],
)
def test_columns_name_their_classes(columns, labels, options):
    frames = [pd.DataFrame(REVERSED, columns=columns), pl.DataFrame(REVERSED, schema=list(map(str, columns)))]
    for frame in frames:
        assert cb.ece(labels, frame, **options) == TENTH
        total = cb.Accumulator()
        total.update(labels, frame, **options)
        assert total.report().ece.value == TENTH


def test_numbered_columns_need_not_be_in_order_or_consecutive():
    frame = pd.DataFrame({"prob_0": 0.0, "prob_10": P, "prob_2": 1 - P})
    assert cb.ece(np.where(Y, 10, 2), frame) == TENTH
    with pytest.raises(cb.InputError, match="the label 1 is not one of 0, 10"):
        cb.ece(Y, frame)


def test_default_column_names_name_nothing():
    for frame in (pd.DataFrame(REVERSED), pl.DataFrame(REVERSED)):
        assert cb.ece(Y, frame, classes=[1, 0]) == TENTH


def test_columns_are_matched_to_known_classes():
    frame = pd.DataFrame(columns=["prob_emu", "prob_Cat", "prob_dog"])
    assert column_classes(frame, ["cat", "dog", "emu"]) == ["emu", "cat", "dog"]
    assert column_classes(frame, ["cat", "dog", "yak"]) == ["emu", "Cat", "dog"]
    assert column_classes(frame, range(3)) is None


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.coo_array, np.ndarray.tolist])
def test_one_hot_labels(store):
    assert cb.ece(store(np.eye(2)[1 - Y]), REVERSED) == TENTH
    assert cb.ece(store(np.eye(2)[1 - Y]), REVERSED, classes=[7, 3], pos_label=7) == TENTH
    several = cb.MultiLabel(store(np.column_stack([Y, Y])), np.column_stack([P, P]))
    assert [cb.ece(rows) for rows in several.labels.values()] == [TENTH, TENTH]


@pytest.mark.parametrize("options", [{}, {"classes": ["a", "b"]}])
def test_several_labels_are_matched_by_name(options):
    truth, scores = pd.DataFrame({"label_a": Y, "label_b": 1 - Y}), pd.DataFrame({"prob_b": 1 - P, "prob_a": P})
    assert [cb.ece(rows) for rows in cb.MultiLabel(truth, scores, **options).labels.values()] == [TENTH, TENTH]


def test_batches_may_have_their_columns_in_any_order():
    frame, labels = pd.DataFrame({"emu": 0.0, "dog": P, "cat": 1 - P}), np.where(Y, "dog", "cat")
    total = cb.Accumulator()
    total.update(labels[:10], frame[:10])
    total.update(labels[10:], frame[10:][["cat", "emu", "dog"]])
    assert total.report().ece.value == TENTH
