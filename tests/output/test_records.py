"""Flat metrics and frames, by one rule for every result."""

import math
import re

import numpy as np
import pytest
from pytest import approx

import calibrant as cb
from tests import reference

_RNG = np.random.default_rng(0)
P = _RNG.random(600)
Y = _RNG.random(600) < P**2
BY = np.array(["<50", ">50", "a/b", "a b"])[np.arange(600) % 4]
ROWS = cb.Predictions(Y, P, by=BY)


def test_metrics_have_plain_names_and_lose_no_group():
    found = cb.evaluate(ROWS).metrics("val/")
    assert (found["val/ece"], found["val/brier"]) == approx((reference.ece(Y, P), np.mean((P - Y) ** 2)))
    assert found["val/ece_low"] < found["val/ece"] < found["val/ece_high"]
    assert found["val/groups_lt50_ece"] == approx(reference.ece(Y[::4], P[::4]))
    assert found["val/groups_a_b_ece"] != found["val/groups_a_b_ece_2"]


def test_what_is_not_finite_is_left_out_of_metrics_and_kept_in_frames():
    report = cb.evaluate([1, 0, 1], [0.0, 0.2, 0.7])
    assert "nll" not in report.metrics() and report.to_frame("summary")["nll"].to_list() == [math.inf]


def test_tables_by_their_fields_names():
    report = cb.evaluate(ROWS)
    assert report.to_frame()["n"].to_list() == np.histogram(P, 15, (0, 1))[0].tolist()
    assert dict(report.to_frame("groups").select("name", "n").rows()) == dict.fromkeys(BY, 150)
    assert report.to_frame("groups.bins").filter(name="a/b")["n"].sum() == 150
    with pytest.raises(cb.InputError, match="'bins'"):
        report.to_frame("bin")


@pytest.mark.parametrize(
    ("make", "column"),
    [
        (lambda: cb.compare(ROWS, cb.Predictions(Y, P**2, by=BY)), "ece_low"),
        (lambda: cb.compare({"a": [ROWS, cb.Predictions(Y, P**2)]}), "ece_sd"),
        (lambda: cb.check(ROWS, max_ece=0.1), "status"),
        (lambda: cb.results_table(cb.evaluate(ROWS)), "ece"),
        (lambda: cb.risk_coverage(Y, P), "coverage"),
        (lambda: cb.evaluate_multilabel(np.c_[Y, Y], np.c_[P, P**2]), "ece"),
    ],
)
def test_every_result_has_them(make, column):
    result = make()
    assert column in result.to_frame().columns
    for name, value in result.metrics().items():
        assert re.fullmatch(r"[\w.-]+", name) and type(value) is float and math.isfinite(value)
