"""The calibration slope's interval where the line is the wrong model, against the textbook sandwich."""

import numpy as np
from pytest import approx
from scipy import stats
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import calibrant as cb
from calibrant.stats.residual_tests import PooledRows
from calibrant.stats.risk import slope_and_intercepts


def test_each_residual_is_taken_from_the_fit_without_its_row():
    rng = np.random.default_rng(0)
    p = rng.beta(5, 0.4, 200)
    y, design = rng.random(200) < 0.9 * p**1.3, np.column_stack([np.ones(200), logit(p)])
    line = LogisticRegression(C=np.inf, fit_intercept=False, solver="newton-cg", tol=1e-12).fit(design, y).coef_[0]
    fitted = expit(design @ line)
    weighted = design * (fitted * (1 - fitted))[:, None]
    inverse = np.linalg.inv(weighted.T @ design)
    effects = (design @ inverse[1] * (y - fitted) / (1 - np.diag(weighted @ inverse @ design.T))) ** 2
    margin = stats.t.isf(0.025, 2 * effects.sum() ** 2 / (effects**2).sum()) * np.sqrt(effects.sum())
    pairs = cb.Predictions(y, p).pairs
    slope = slope_and_intercepts(pairs, PooledRows.of(pairs), 0.95)[0]
    assert (slope.low, slope.high) == approx((line[1] - margin, line[1] + margin), abs=1e-6)
