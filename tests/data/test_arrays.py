"""Whatever is passed in place of the arrays, the answer is a number or an InputError."""

import datetime
import decimal
import itertools
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest

import calibrant as cb

ODD = [
    *(None, 1, 0.5, "ab", b"ab", {0: 1, 1: 0}, {0, 1}, range(2), object(), [], [[]], [[], []], [[[]]]),
    *([0, 1], [0.2, 0.9], [True, False], (1, 0), ["a", "b"], ["a", 1], [1, "a"], [b"a", b"b"], [0.5, None], [1, None]),
    *([1, 10**30], [0.5, 10**400], [0.5, 1j], [decimal.Decimal("0.5"), 1], [datetime.date(2000, 1, 1)] * 2),
    *([[0.2, 0.8], [0.6, 0.4]], [[0.2, 0.8], [1.0]], [[0.2, 0.8], None], [[0.2, 0.8], "ab"], [[0.2, [0.8]], [1.0, 0]]),
    *([[0.2, 0.8], 0.5], [0.5, [0.2, 0.8]], ["a", ["b"]], [{"a": 1.0}, {"a": 1.0}], [[0.2, 0.8], {0: 0.5, 1: 0.5}]),
    *([[1.0], []], [["a"], ["b", "c"]], [[math.inf, 0.0], [-math.inf] * 2]),
    *(
        np.zeros(2, dtype)
        for dtype in ("f2", "g", "c8", "u8", "i1", ">i8", ">f4", "M8[s]", "m8[s]", "S1", "U1", "i4,i4")
    ),
    *(np.array(0.5), np.eye(2, dtype=bool), np.ones((2, 0)), np.broadcast_to(0.5, (2, 2)), np.full((2, 2, 2), 0.5)),
    *(np.ma.masked_equal([0, 1], 1), np.array([None, None]), np.frombuffer(bytes(17), "f8", offset=1)),
    *(pd.Series([0, None], dtype=dtype) for dtype in ("Int64", "Float64", "boolean", "string", "category")),
    *(pd.Series([0, 1], dtype=dtype) for dtype in ("Int64", "category", "Sparse[int]")),
    *(pd.Index([0, 1]), pd.Categorical(["a", "b"]), pd.DataFrame({"a": [0.5, 1], "b": ["x", "y"]}), pd.DataFrame()),
    *(pd.Series([[0.2, 0.8], [1.0]]), pd.Series([[0.2, 0.8], None]), pd.Series([], dtype="string")),
    *(pl.Series([0, None]), pl.Series([None, None]), pl.Series(["a", None]), pl.Series([], dtype=pl.String)),
    *(pl.Series([[0.2, 0.8], [1.0]]), pl.Series([[0.2, 0.8], None]), pl.Series([{"a": 0.5, "b": 0.5}] * 2)),
    *(pl.DataFrame({"a": [0.5, 1], "b": ["x", "y"]}), pl.DataFrame(), pl.LazyFrame({"a": [0, 1]})),
]


def outcome(metric, y, **inputs):
    try:
        return metric(y, **inputs) >= 0
    except cb.InputError:
        return True
    except Exception as error:
        return repr(error)


@pytest.mark.parametrize("kind", ["probs", "logits", "confidence"])
def test_any_labels_with_any_scores(kind):
    pairs = itertools.product(ODD, ODD)
    assert [(y, s, got) for y, s in pairs if (got := outcome(cb.brier, y, **{kind: s})) is not True][:5] == []


@pytest.mark.parametrize("scores", [[0.2, 0.9], [[0.2, 0.8], [0.6, 0.4]]])
@pytest.mark.parametrize(
    "keyword", ["sample_weight", "classes", "pos_label", "ignore_index", "class_axis", "mask", "n_bins", "edges"]
)
def test_any_value_of_a_keyword(keyword, scores):
    assert [(v, got) for v in ODD if (got := outcome(cb.ece, [0, 1], probs=scores, **{keyword: v})) is not True] == []
