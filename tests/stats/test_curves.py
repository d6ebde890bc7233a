"""The unbinned measures against plain references written from their definitions."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize, special, stats
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import average_precision_score, confusion_matrix

import calibrant as cb
from calibrant.evaluation.unbinned import unbinned_part
from calibrant.output.result import jsonable
from calibrant.stats.residual_tests import chi_square_tail


def part(y, p, weights=None, clusters=None, is_risk_model=True, **options):
    pairs = cb.Predictions(y, p, sample_weight=weights).pairs
    return unbinned_part(pairs, is_risk_model=is_risk_model, clusters=clusters, confidence_level=0.95, **options)


def rows(n, power=1.3, decimals=None, seed=0):
    rng = np.random.default_rng(seed)
    p = rng.beta(0.8, 1.5, n)
    p = p if decimals is None else p.round(decimals)
    return (rng.random(n) < p**power).astype(int), p


def plain_smooth_ece(y, p):
    at = (np.arange(1_500) + 0.5) / 1_500

    def error(width):
        kernel = sum(stats.norm.pdf(at[:, None], image, width) for image in (p, -p, 2 - p, p - 2, p + 2))
        return np.abs(kernel @ (y - p)).mean() / len(p)

    return optimize.brentq(lambda width: error(width) - width, 0.002, 0.6, xtol=1e-7)


def plain_lowess(y, p, span):
    fitted = []
    for x in p:
        distance = np.abs(p - x)
        near = (1 - np.minimum(distance / np.sort(distance)[int(np.ceil(span * len(p))) - 1], 1) ** 3) ** 3
        fitted.append(np.polyfit(p - x, y, 1, w=np.sqrt(near))[1])
    return np.array(fitted)


def plain_logistic(y, design, offset=0.0):
    """The coefficients and the larger of their model-based and sandwich errors."""
    b = optimize.root(lambda b: design @ (y - special.expit(b @ design + offset)), np.zeros(len(design)), tol=1e-12).x
    q = special.expit(b @ design + offset)
    inverse = np.linalg.inv((design * q * (1 - q)) @ design.T)
    return b, np.sqrt(np.maximum(np.diag(inverse), (inverse @ design) ** 2 @ (y - q) ** 2))


def test_smooth_ece_at_the_boundary():
    assert cb.smooth_ece([1, 0] * 50, [1.0] * 50 + [0.5] * 50) == approx(0.25, abs=1e-9)


@pytest.mark.parametrize(("y", "p", "expected"), [([1], [0.0], 1), ([1, 0], [1.0, 0.0], 0), ([1, 0], [0.5, 0.5], 0)])
def test_smooth_ece_reaches_both_ends(y, p, expected):
    assert cb.smooth_ece(y, p) == approx(expected, abs=1e-12)


@pytest.mark.parametrize(("n", "power"), [(30, 1), (200, 1), (200, 2)])
def test_smooth_ece_by_direct_summation(n, power):
    y, p = rows(n, power)
    assert [cb.smooth_ece(y, p), part(y, p).smooth_ece] == approx([plain_smooth_ece(y, p)] * 2, abs=3e-6)


def test_smooth_ece_at_a_narrow_bandwidth():
    p = np.repeat([0.5, 0.502], 100_000)
    y = np.concatenate([np.arange(100_000) < 52_000, np.arange(100_000) < 48_200])
    # Residuals of +-0.01 that lie 0.002 apart leave 0.02 (2 Phi(0.001 / width) - 1).
    expected = optimize.brentq(lambda width: 0.02 * (2 * stats.norm.cdf(0.001 / width) - 1) - width, 1e-4, 1)
    assert cb.smooth_ece(y, p) == approx(expected, rel=1e-3)


def test_the_smooth_curve_has_the_error_as_its_mean_gap():
    result = part(*rows(5_000))
    curve = result.smooth_curve()
    gap = np.nan_to_num(np.abs(curve.happens - curve.says))
    assert np.trapezoid(gap * curve.density, curve.at) == approx(result.smooth_ece, rel=2e-3)


@pytest.mark.parametrize("decimals", [None, 1])
@pytest.mark.parametrize("bandwidth", [0.4, 0.001])
def test_kernel_error_by_the_double_sum(decimals, bandwidth):
    y, p = rows(1_500, decimals=decimals)
    w = np.random.default_rng(1).lognormal(size=len(y))
    terms = np.outer(w * (y - p), w * (y - p)) * np.exp(-np.abs(p[:, None] - p) / bandwidth)
    options = {"bandwidth": bandwidth, "sample_weight": w}
    assert cb.kernel_calibration_error(y, p, **options) == approx(np.sqrt(terms.sum()) / w.sum(), rel=1e-10)
    unbiased = (terms.sum() - np.trace(terms)) / (w.sum() ** 2 - w @ w)
    assert cb.kernel_calibration_error(y, p, debiased=True, **options) == approx(np.sqrt(max(unbiased, 0)), rel=1e-9)


@pytest.mark.parametrize(("n", "decimals"), [(7, None), (3_000, 2), (20_000, None)])
def test_ranked_measures_against_scikit_learn(n, decimals):
    y, p = rows(n, decimals=decimals, seed=3)
    w = np.random.default_rng(1).lognormal(size=n)
    assert cb.average_precision(y, p, sample_weight=w) == approx(average_precision_score(y, p, sample_weight=w))
    fitted = IsotonicRegression().fit_transform(p, y, sample_weight=w)
    given, best, flat = (np.average((y - q) ** 2, weights=w) for q in (p, fitted, np.average(y, weights=w)))
    ours = cb.brier_decomposition(y, p, sample_weight=w)
    assert (ours.mcb, ours.dsc, ours.unc) == approx((given - best, flat - best, flat), abs=1e-12)
    fit = part(y, p, w).isotonic_curve()
    assert fit.frequency[np.searchsorted(fit.high, p)] == approx(fitted, abs=1e-12)


@pytest.mark.parametrize(("n", "span"), [(40, 2 / 3), (1_500, 2 / 3), (1_500, 0.3)])
def test_ici_against_a_line_at_every_row(n, span):
    y, p = rows(n)
    distance = np.abs(plain_lowess(y, p, span) - p)
    assert cb.ici(y, p, span=span) == approx(distance.mean(), abs=5e-5)
    if span == 2 / 3:
        ici = part(y, p).risk.ici
        expected = np.quantile(distance, [0.5, 0.9, 1], method="inverted_cdf")
        assert (ici.e50, ici.e90, ici.emax) == approx(expected, abs=1e-3)


def test_spiegelhalter_is_two_sided():
    test = part([1] * 50 + [0] * 50, [0.6] * 50 + [0.4] * 50).tests.spiegelhalter
    assert test.statistic == approx(-8 / np.sqrt(0.96))
    assert test.p_value == approx(3.215e-16, rel=1e-3, abs=0)


@pytest.mark.parametrize("n", [400, 20_000])
def test_the_tests_from_their_definitions(n):
    y, p = rows(n, power=1.03)
    tests, r, v = part(y, p).tests, y - p, p * (1 - p)
    walk, k = np.append(0, np.cumsum(r[np.argsort(p)])), np.arange(100)
    ks, kuiper = np.abs(walk).max(), np.ptp(walk)
    assert (tests.ks.statistic, tests.kuiper.statistic) == approx((ks / n, kuiper / n))
    # Feller's series for the lower tails, which share no term with those for the upper tails.
    odd, x = (2 * k + 1) * np.pi, ks / np.sqrt(v.sum())
    assert tests.ks.p_value == approx(1 - np.sum(4 * (-1.0) ** k / odd * np.exp(-(odd**2) / (8 * x**2))))
    x = kuiper / np.sqrt(v.sum())
    assert tests.kuiper.p_value == approx(1 - np.sum((8 / x**2 + 8 / odd**2) * np.exp(-(odd**2) / (2 * x**2))))
    assert tests.spiegelhalter.statistic == approx(r @ (1 - 2 * p) / np.sqrt((1 - 2 * p) ** 2 @ v), rel=1e-6)
    design = np.array([np.ones(n), special.logit(p)])
    score = design @ r @ np.linalg.solve((design * v) @ design.T, design @ r)
    assert (tests.cox.statistic, tests.cox.p_value) == approx((score, stats.chi2.sf(score, 2)), rel=1e-4)
    groups = np.argsort(p).reshape(10, -1)
    statistic = np.sum(r[groups].sum(1) ** 2 / (p[groups].sum(1) * (1 - p[groups].mean(1))))
    assert tests.hosmer_lemeshow.statistic == approx(statistic)
    assert tests.hosmer_lemeshow.p_value == approx(stats.chi2.sf(statistic, 10), abs=10 / n)


@pytest.mark.parametrize("df", [1, 2, 5, 10])
def test_chi_square_tail(df):
    points = [0, 0.01, 3, 40, 900, np.inf]
    assert [chi_square_tail(x, df) for x in points] == approx(stats.chi2.sf(points, df), rel=1e-11, abs=0)


def test_few_expected_errors_give_a_bound():
    # One error where 0.01 are expected has a chance of 1%. A normal law would say 1e-22.
    tests = part([0] + [1] * 99, [0.9999] * 100).tests
    assert all(test.is_bound and 0.00995 <= test.p_value < 0.05 for test in vars(tests).values())


@pytest.mark.parametrize("n", [300, 30_000])
@pytest.mark.parametrize(
    "distort", [lambda x: x, lambda x: 2.2 * x - 1, lambda x: x / 1000 + 2, lambda x: -x, lambda x: 20 * x - 200]
)
def test_slope_and_intercepts_against_a_plain_fit(n, distort):
    y, p = rows(n)
    p = special.expit(distort(special.logit(p)))
    risk, x = part(y, p).risk, special.logit(p)
    (intercept, slope), (_, error) = plain_logistic(y, np.array([np.ones(n), (x - x.mean()) / x.std()]))
    slope, error = slope / x.std(), error / x.std()
    assert risk.slope.value == approx(slope, rel=2e-5)
    assert risk.intercept_with_slope.value == approx(intercept - slope * x.mean(), rel=2e-5, abs=1e-5)
    assert 0.999 < (risk.slope.high - risk.slope.low) / (2 * 1.959964 * error) < 1 + 30 / n
    shift = optimize.brentq(lambda a: np.sum(y - special.expit(a + x)), -500, 500)
    assert risk.intercept_in_the_large.value == approx(shift, rel=1e-4, abs=1e-5)
    assert risk.observed_over_expected.value == approx(y.sum() / p.sum())


def test_one_overlapping_pair_is_not_separation():
    p = np.linspace(0.1, 0.9, 5_000)
    y = (p > 0.41).astype(int)
    assert part(y, p).risk.slope is None
    y[np.argmax(y) + np.array([-1, 0])] = 1, 0
    risk = part(y, p).risk
    fitted = special.expit(risk.intercept_with_slope.value + risk.slope.value * special.logit(p))
    assert (fitted.sum(), fitted @ p) == approx((y.sum(), y @ p), abs=1e-6)


def test_certain_rows_are_counted_and_leave_the_slope_alone():
    y, p = rows(2_000)
    plain, extended = part(y, p).risk, part([*y, 0, 1, 0], [*p, 0, 1, 1]).risk
    assert (plain.certain_rows, extended.certain_rows) == (0, 3)
    assert extended.slope.value == approx(plain.slope.value, rel=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_referral_includes_a_risk_equal_to_the_threshold(dtype):
    y, p = rows(1_000, decimals=1)
    for row in part(y, p.astype(dtype), referral_thresholds=[0.7, 0.1, 0.123]).risk.referral:
        t = row.threshold
        tn, fp, fn, tp = confusion_matrix(y, p >= t).ravel() / len(y)
        ratios = tp / (tp + fn), tn / (tn + fp), tp / (tp + fp), tn / (tn + fn)
        benefits = tp - fp * t / (1 - t), y.mean() - (1 - y.mean()) * t / (1 - t)
        assert list(vars(row).values())[:-1] == approx([t, tp + fp, *ratios, *benefits])


@pytest.mark.parametrize("thresholds", [[], [5], [0.1, 0], [np.nan], ["high"]])
def test_bad_thresholds_are_refused(thresholds):
    with pytest.raises(cb.InputError, match="referral_thresholds"):
        part([0, 1], [0.2, 0.8], referral_thresholds=thresholds)


def test_bad_settings_are_refused():
    with pytest.raises(cb.InputError, match="pos_label"):
        part([0, 1], [0.2, 0.8], is_risk_model=False, referral_thresholds=[0.1])
    with pytest.raises(cb.InputError, match="bandwidth"):
        cb.kernel_calibration_error([0, 1], [0.2, 0.8], bandwidth=0)
    with pytest.raises(cb.InputError, match="span"):
        cb.ici([0, 1], [0.2, 0.8], span=75)


@pytest.mark.parametrize("metric", [cb.smooth_ece, cb.kernel_calibration_error, cb.ici, cb.average_precision])
def test_weights_are_repeats_and_order_is_nothing(metric):
    y, p = rows(2_000, decimals=3)
    w = np.random.default_rng(1).integers(1, 4, len(y))
    assert metric(y, p, sample_weight=w) == approx(metric(y.repeat(w)[::-1], p.repeat(w)[::-1]), rel=1e-7)
    assert metric(y, logits=special.logit(p)) == approx(metric(y, confidence=p), rel=1e-6)


def numbers_in(data):
    if isinstance(data, (dict, list)):
        return [x for item in (data.values() if isinstance(data, dict) else data) for x in numbers_in(item)]
    return [data] if isinstance(data, float) else []


@pytest.mark.parametrize("scale", [1e-60, 7.0, 1e60])
@pytest.mark.parametrize("clustered", [False, True])
def test_the_scale_of_the_weights_changes_nothing(scale, clustered):
    y, p = rows(2_000, power=1.05)
    clusters = np.arange(2_000) % 40 if clustered else None
    scaled = part(y, p, np.full(2_000, scale), clusters)
    assert numbers_in(jsonable(scaled)) == approx(numbers_in(jsonable(part(y, p, None, clusters))), rel=1e-5)


def test_copies_within_a_cluster_add_no_evidence():
    y, p = rows(300, power=1.1)
    once, copied = part(y, p), part(y.repeat(10), p.repeat(10), clusters=np.arange(300).repeat(10))
    assert copied.risk.slope.high - copied.risk.slope.low == approx(once.risk.slope.high - once.risk.slope.low, rel=0.2)
    assert copied.tests.spiegelhalter.statistic == approx(once.tests.spiegelhalter.statistic, rel=0.1)
    assert copied.tests.kuiper.p_value is copied.tests.ks.p_value is copied.tests.hosmer_lemeshow.p_value is None
    assert copied.smooth_band() is copied.isotonic_band() is copied.squared_kernel_error is None


def test_too_few_clusters_give_no_test_or_interval():
    few, enough = (part(*rows(2_000), clusters=np.arange(2_000) % size) for size in (19, 20))
    assert all(test.p_value is None for test in vars(few.tests).values())
    lopsided = part(*rows(2_000), clusters=np.arange(2_000).clip(max=900))
    assert lopsided.tests.cox.p_value is lopsided.risk.slope.low is None
    assert few.risk.slope.low is few.risk.observed_over_expected.low is None
    assert enough.tests.cox.p_value < 0.01 and enough.risk.observed_over_expected.high < 1


def test_degenerate_rows_have_stated_results():
    constant = part([1, 0, 0, 0] * 25, [0.5] * 100)
    assert constant.risk.slope is constant.tests.spiegelhalter.statistic is None
    assert constant.risk.intercept_in_the_large.value == approx(-np.log(3))
    assert (constant.tests.cox.statistic, constant.tests.cox.p_value) == approx((25, stats.chi2.sf(25, 1)))
    assert (constant.risk.ici.value, constant.smooth_ece, constant.risk.average_precision) == approx((0.25,) * 3)
    none = part([0, 0], [0.2, 0.3]).risk
    assert none.slope is none.intercept_in_the_large is none.average_precision is none.referral[0].sensitivity is None
    assert none.observed_over_expected.value == 0
    refuted = part([1, 1], [0.0, 1.0]).tests
    assert refuted.kuiper.p_value == refuted.spiegelhalter.p_value == refuted.hosmer_lemeshow.p_value == 0
    assert part([1], [0.7]).squared_kernel_error is None


AWKWARD = st.sampled_from([0.0, 1.0, 0.5, 5e-324, 1e-300, 1e-17, 1 - 2**-53, 0.3, 0.3 + 2**-54]) | st.floats(0, 1)


@given(
    st.lists(st.tuples(st.booleans(), AWKWARD, st.sampled_from([1e-6, 1, 3, 1e6])), min_size=1, max_size=8),
    st.sampled_from([1, 30]),
    st.booleans(),
    st.booleans(),
)
def test_any_rows_give_a_result_that_survives_copying(entries, repeats, weighted, clustered):
    y, p, w = (np.repeat(column, repeats) for column in zip(*entries, strict=True))
    result = part(y, p, w if weighted else None, np.arange(len(y)) % 25 if clustered else None)
    assert pickle.loads(pickle.dumps(result)) == result
    json.dumps(jsonable(result), allow_nan=False)
    assert all(test.p_value is None or 0 <= test.p_value <= 1 for test in vars(result.tests).values())
    gap = abs(np.average(y - p, weights=w if weighted else None))
    assert gap - 1e-9 <= result.smooth_ece <= 1 + 1e-9
