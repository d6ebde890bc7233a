"""The types that users' own checkers see. mypy reads this file, and nothing runs it."""

from typing import Any, assert_type

import numpy as np
import numpy.typing as npt

import calibrant as cb


def calls(one: cb.Predictions, several: cb.MultiLabel, y: npt.NDArray[Any], untyped: Any) -> None:
    a, b = cb.read("a.csv"), cb.read("b.csv")

    assert_type(cb.evaluate(y, np.ones(3), n_bins=10), cb.Report)
    assert_type(cb.evaluate(y, logits=y), cb.Report)
    assert_type(cb.evaluate(untyped, untyped), cb.Report)
    assert_type(cb.evaluate(untyped, confidence=untyped), cb.Report)
    assert_type(cb.evaluate(a), cb.Report)
    assert_type(cb.evaluate(several), cb.MultiLabelReport)

    assert_type(cb.check(a, baseline=b, margin=0.01), cb.Check)
    assert_type(cb.check(several, max_ece=0.05), cb.MultiLabelCheck)

    assert_type(cb.compare(a, b), cb.Comparison)
    assert_type(cb.compare({"old": a, "new": b}, reference="new"), cb.Comparison)
    assert_type(cb.compare(one, one), cb.Comparison)
    assert_type(cb.compare(several, several), cb.MultiLabelComparison)
    assert_type(cb.compare({"old": [a, b], "new": [one, one]}), cb.RunComparison)

    assert_type(cb.Predictions.from_ensemble(y, y, member_axis=0, multilabel=False), cb.Predictions)
    assert_type(cb.Predictions.from_ensemble(y, logits=y, member_axis=0, multilabel=True), cb.MultiLabel)
