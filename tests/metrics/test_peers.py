"""Agreement with scikit-learn and uncertainty-calibration wherever the definitions are the same."""

import calibration
import numpy as np
import pytest
import reference
from pytest import approx
from scipy.special import softmax
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.isotonic import IsotonicRegression

import calibrant as cb

Y, LOGITS = reference.classifier(3_000, 5, temperature=1.6)
PROBS = softmax(LOGITS, axis=1)
EVENT, RISK = (Y == 0).astype(int), PROBS[:, 0].round(3).clip(0.001, 0.999)
each_weighting = pytest.mark.parametrize(
    "w", [None, np.random.default_rng(0).lognormal(size=len(Y))], ids=["plain", "weighted"]
)


@each_weighting
def test_scores_match_scikit_learn(w):
    report = cb.evaluate(Y, logits=LOGITS, sample_weight=w)
    frequencies = np.tile(np.bincount(Y, w) / np.bincount(Y, w).sum(), (len(Y), 1))
    for ours, probs in ((report, PROBS), (report.base_rate, frequencies)):
        assert ours.brier == approx(metrics.brier_score_loss(Y, probs, sample_weight=w), abs=1e-12)
        assert ours.nll == approx(metrics.log_loss(Y, probs, sample_weight=w), abs=1e-12)
        assert ours.accuracy == approx(metrics.accuracy_score(Y, probs.argmax(axis=1), sample_weight=w), abs=1e-12)
    assert report.auroc == approx(metrics.roc_auc_score(*reference.top_label(Y, PROBS), sample_weight=w), abs=1e-12)


@each_weighting
def test_binary_scores_match_scikit_learn(w):
    report = cb.evaluate(EVENT, RISK, sample_weight=w)
    assert report.auroc == approx(metrics.roc_auc_score(EVENT, RISK, sample_weight=w), abs=1e-12)
    assert report.nll == approx(metrics.log_loss(EVENT, RISK, sample_weight=w), abs=1e-12)
    assert report.accuracy == approx(metrics.accuracy_score(EVENT, RISK > 0.5, sample_weight=w), abs=1e-12)
    forecasts = (
        RISK,
        IsotonicRegression().fit_transform(RISK, EVENT, sample_weight=w),
        np.full(len(Y), np.average(EVENT, weights=w)),
    )
    raw, isotonic, base = (metrics.brier_score_loss(EVENT, p, sample_weight=w) for p in forecasts)
    assert (report.brier, report.base_rate.brier) == approx((raw, base), abs=1e-12)
    assert list(vars(report.decomposition).values()) == approx([raw - isotonic, base - isotonic, base], abs=1e-12)


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_reliability_table_matches_scikit_learn(strategy):
    happens, says = calibration_curve(EVENT, PROBS[:, 0], n_bins=15, strategy=strategy)
    bins = cb.evaluate(EVENT, PROBS[:, 0], strategy=strategy).bins
    assert [b.accuracy for b in bins] == approx(happens, abs=1e-12)
    assert [b.confidence for b in bins] == approx(says, abs=1e-12)


def test_ece_matches_uncertainty_calibration():
    assert cb.ece(Y, PROBS) == approx(calibration.get_ece(PROBS, Y), abs=1e-12)
    assert cb.ece(Y, PROBS, strategy="quantile") == approx(calibration.get_ece_em(PROBS, Y), abs=1e-12)
    assert cb.classwise_ece(Y, PROBS) == approx(calibration.get_ece(PROBS, Y, mode="marginal"), abs=1e-12)
    assert cb.ace(Y, PROBS) == approx(calibration.get_ece_em(PROBS, Y, mode="marginal"), abs=1e-12)


@pytest.mark.parametrize("debiased", [False, True])
def test_rms_error_matches_uncertainty_calibration(debiased):
    # The debiased estimators are the same where the values in a bin are equal.
    steps = (np.floor(RISK * 10) + 0.5) / 10
    expected = calibration.get_binning_ce(steps, EVENT, p=2, debias=debiased)
    assert cb.rms_error(EVENT, steps, n_bins=10, debiased=debiased) == approx(expected, abs=1e-12)
