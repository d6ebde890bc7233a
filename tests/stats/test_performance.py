"""Intervals for a risk model's figures and for their differences, and its flexible curves, against plain references."""

import numpy as np
import pytest
from pytest import approx
from scipy.interpolate import CubicSpline
from scipy.special import expit, logit
from scipy.stats._binomtest import _binom_wilson_conf_int
from sklearn.linear_model import LogisticRegression

import calibrant as cb
from calibrant.stats import influence
from simulations import risk_models

Z = 1.959964


def rows(n, seed=0):
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(-1, 1.2, n)
    return rng.logistic(size=n) < 0.8 * log_odds, expit(log_odds), expit(log_odds + rng.normal(0, 0.6, n))


def placements(y, p):
    wins = (p[y][:, None] > p[~y]) + 0.5 * (p[y][:, None] == p[~y])
    return wins.mean(axis=1), wins.mean(axis=0)


def half_width(limits):
    return (limits.high - limits.low) / 2


def test_independent_rows_get_wilson_s_interval_with_its_correction():
    y, p, _ = rows(300)
    report = cb.evaluate(y, p, referral_thresholds=[0.02, 0.3])
    shares = [(report.intervals.accuracy, (p > 0.5) == y)]
    for at in report.unbinned.risk.referral:
        shares += [(at.intervals.sensitivity, p[y] >= at.threshold), (at.intervals.specificity, p[~y] < at.threshold)]
    for limits, hits in shares:
        expected = _binom_wilson_conf_int(hits.sum(), len(hits), 0.95, "two-sided", correction=True)
        assert (limits.low, limits.high) == approx(expected)


def test_the_c_statistic_and_its_difference_have_delong_s_variance():
    y, p, q = rows(2_000)
    p = p.round(2).clip(0.01, 0.99)
    result = cb.compare({"old": cb.Predictions(y, p), "new": cb.Predictions(y, q)})
    own = placements(y, p)
    gaps = [new - old for new, old in zip(placements(y, q), own, strict=True)]
    for limits, parts in (
        (result.reports["old"].intervals.auroc, own),
        (result.risk_differences["new"]["auroc"], gaps),
    ):
        assert half_width(limits) == approx(Z * np.sqrt(sum(each.var(ddof=1) / len(each) for each in parts)), rel=0.02)
    assert result.risk_differences["new"]["auroc"].value == approx(gaps[0].mean())


def test_a_matrix_gets_intervals_from_its_rows_losses():
    rng = np.random.default_rng(0)
    probs, y = rng.dirichlet(np.ones(4), 3_000), rng.integers(0, 4, 3_000)
    intervals = cb.evaluate(y, probs).to_dict()["intervals"]
    for name, losses in {"brier": ((probs - np.eye(4)[y]) ** 2).sum(1), "nll": -np.log(probs[range(3_000), y])}.items():
        reach = Z * losses.std() / np.sqrt(3_000)
        assert list(intervals[name].values()) == approx([losses.mean() - reach, losses.mean() + reach], abs=reach / 20)


def widths(y, p, q, **design):
    result = cb.compare(*(cb.Predictions(y, risk, **design) for risk in (p, q)), referral_thresholds=[0.3])
    report, (differences,) = result.reports["model 1"], result.risk_differences.values()
    risk = report.unbinned.risk
    limits = *vars(report.intervals).values(), *vars(risk.referral[0].intervals).values(), *differences.values()
    return [*map(half_width, limits), np.median(half_width(risk.calibration_curve()))]


def test_copies_within_a_cluster_add_no_evidence():
    y, p, q = rows(1_200)
    copied = widths(y.repeat(5), p.repeat(5), q.repeat(5), cluster=np.arange(1_200).repeat(5))
    assert copied == approx(widths(y, p, q), rel=0.15)


def test_many_trials_of_each_item_narrow_the_intervals():
    _, p, _ = rows(100)
    events = np.random.default_rng(0).binomial(400, p)
    report = cb.evaluate(cb.Predictions.from_votes(np.c_[400 - events, events], p))
    binomial = Z / np.sqrt(400 * p @ (1 - p))
    assert binomial * 0.8 < half_width(report.unbinned.risk.intercept_in_the_large) < binomial * 2


def test_merging_very_many_rows_keeps_the_intervals(monkeypatch):
    y, p, q = rows(6_000)
    design = {"cluster": np.arange(6_000) % 100, "sample_weight": np.random.default_rng(0).lognormal(size=6_000)}
    whole = widths(y, p.round(2), q, **design)
    monkeypatch.setattr(influence, "MOST_ROWS", 100)
    merged = widths(y, p.round(2), q, **design)
    assert merged == approx(whole, rel=0.03) and merged != whole


def test_unrelated_rows_variances_add():
    (y, p, _), (other_y, other_p, _) = rows(3_000), rows(2_000, seed=1)
    result = cb.compare(cb.Predictions(y, p), cb.Predictions(other_y, other_p))
    each = [half_width(report.unbinned.risk.slope) for report in result.reports.values()]
    assert half_width(result.risk_differences["model 2"]["slope"]) == approx(np.hypot(*each), rel=0.05)


def test_too_few_events_or_clusters_give_no_interval():
    y, p, _ = rows(300)
    assert cb.evaluate(y, p, cluster=np.arange(300) % 5).intervals.accuracy.low is None
    few = cb.evaluate(y[:20], p[:20])
    assert few.intervals.auroc.low is few.unbinned.risk.calibration_curve().low is None
    assert few.intervals.accuracy.low < few.accuracy


def test_a_perfect_ranking_is_not_certain():
    limits = cb.evaluate(np.arange(60) >= 40, np.linspace(0.01, 0.99, 60)).intervals.auroc
    assert 0.75 < limits.low < 0.95 and limits.high == 1


def test_the_curve_is_a_logistic_regression_on_a_natural_spline():
    y, p, _ = rows(500)
    curve = cb.evaluate(y, p).unbinned.risk.calibration_curve()
    line = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(logit(p)[:, None], y)
    information = line.predict_proba(logit(p)[:, None]).prod(axis=1)
    knots = np.quantile(logit(p), [0.05, 0.35, 0.65, 0.95], weights=information, method="inverted_cdf")
    spline = CubicSpline(knots, np.eye(4), bc_type="natural")

    def terms(risks):
        inside = logit(risks).clip(knots[0], knots[-1])
        return spline(inside) + spline(inside, 1) * (logit(risks) - inside)[:, None]

    fit = LogisticRegression(C=np.inf, fit_intercept=False, solver="newton-cholesky", tol=1e-10).fit(terms(p), y)
    assert curve.knots == 4 and curve.observed == approx(fit.predict_proba(terms(curve.predicted))[:, 1], abs=1e-5)
    covariance = np.linalg.inv(terms(p).T * fit.predict_proba(terms(p)).prod(axis=1) @ terms(p))
    usual = Z * np.sqrt(np.einsum("ij,jk,ik->i", terms(curve.predicted), covariance, terms(curve.predicted)))
    ratios = (logit(curve.high) - logit(curve.observed)) / usual
    assert ratios.min() > 0.999 and np.median(ratios) < 1.1


@pytest.mark.parametrize(
    ("n", "expected"), [(50, 0.093478334), (201, 0.080979371), (1000, 0.064043962), (8000, 0.02674513)]
)
def test_the_loess_ici_is_that_of_the_netlib_code_that_r_runs(n, expected):
    # Expected: scikit-misc 0.5.3's loess(p, y), at its defaults, which are R's.
    y, p, _ = rows(n)
    assert cb.ici(y, p, smoother="loess") == approx(expected, abs=1e-7 if n < 2_000 else 5e-5)
    assert cb.evaluate(y, p).unbinned.risk.ici_loess.value == approx(cb.ici(y, p, smoother="loess"))


@pytest.mark.parametrize("design", ["censored", "20 clusters"])
def test_the_intervals_cover(design):
    rates = risk_models.coverage("common", design, 1, 30)
    assert min(rates) >= 0.8 and np.mean(rates) >= 0.94
