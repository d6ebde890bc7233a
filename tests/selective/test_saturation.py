"""Logits whose confidences round to 1 keep their order."""

import numpy as np
import pytest
from pytest import approx
from scipy.stats import mannwhitneyu

import calibrant as cb


@pytest.mark.parametrize("classes", [2, 3, 60])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_leads_of_40_to_80_rank_as_a_tenth_of_them_do(classes, dtype):
    rng = np.random.default_rng(0)
    lead = rng.uniform(40, 80, 3_000).astype(dtype)
    right, top = rng.random(3_000) < np.interp(lead, [40, 65], [0.5, 0.995]), rng.integers(0, classes, 3_000)
    y, z = np.where(right, top, (top + 1) % classes), lead[:, None] * np.eye(classes, dtype=dtype)[top]
    wanted = mannwhitneyu(lead[right], lead[~right]).statistic / right.sum() / (~right).sum()
    assert cb.auroc(y, logits=z, view="top-label") == approx(wanted)
    rule, tenth = (cb.select_threshold(y, logits=scores, max_risk=0.05) for scores in (z, z / 10))
    assert rule.accepted == tenth.accepted == np.count_nonzero(lead - np.log(classes - 1.0) >= rule.threshold) > 1_000
    assert rule.curve.aurc == approx(tenth.curve.aurc) and "in log-odds" in str(rule).replace("\n  ", " ")


def test_a_row_with_one_possible_class_is_the_surest():
    z = [[0, -np.inf, -np.inf], [50, 0, 0], [60, 0, 0], [1, 0, 0], [np.nan] * 3]
    assert cb.auroc([0, 1, 0, 1, -1], logits=z, ignore_index=-1) == 1
