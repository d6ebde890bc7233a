"""Temperature scaling against closed forms and SciPy's root of the NLL's derivative."""

import math
import tracemalloc
from functools import partial, reduce

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import brentq
from scipy.special import expit, softmax

import calibrant as cb
from calibrant.recalibration.fitting import FitWarning
from calibrant.recalibration.maps import logarithm
from calibrant.recalibration.solvers import Moments, solve_temperature
from calibrant.recalibration.temperature import batch_moments
from examples.shapes import generate

LABELS = [0] * 8 + [1, 2]
exact = partial(cb.fit_calibrator, method="temperature")


def sample(n, classes, sharpness=2.0, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, sharpness, (n, classes))
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), logits


def optimum(y, z, weights=None, near=1.0):
    z = np.asarray(z, float)

    def slope(log_t):
        expected = (softmax(z / math.exp(log_t), axis=1) * np.where(np.isfinite(z), z, 0)).sum(axis=1)
        return np.average(expected - z[np.arange(len(y)), y], weights=weights)

    return math.exp(brentq(slope, math.log(near) - 4, math.log(near) + 4, xtol=1e-14))


@pytest.mark.parametrize("margin", [1e-30, 1, math.log(8), 4, 40, 100, 1e30])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_closed_form_at_any_scale(margin, dtype):
    fitted = exact(LABELS, logits=np.tile([margin, 0, 0], (10, 1)).astype(dtype))
    assert fitted.method == "temperature"
    assert fitted.temperature / (margin / math.log(8)) == approx(1, rel=1e-12 if dtype is np.float64 else 1e-6)


@pytest.mark.parametrize("spoil", [np.float32, lambda p: p.round(5), np.float16])
def test_rounded_probabilities(spoil):
    probs = spoil(softmax(np.tile([4.0, 0, 0], (10, 1)), axis=1))
    assert exact(LABELS, probs).temperature == approx(1.9236, abs=1e-3)


def test_the_four_shapes():
    (y, z), (y_test, z_test) = generate()
    fitted = cb.fit_calibrator(y, logits=z)
    probs = fitted.predict_proba(logits=z_test)
    assert fitted.temperature == approx(2.881, abs=5e-4)
    assert (cb.ece(y_test, probs), cb.brier(y_test, probs), cb.nll(y_test, probs)) == approx(
        (0.0092, 0.3142, 0.5759), abs=5e-5
    )
    assert (probs.argmax(axis=1) == z_test.argmax(axis=1)).all()


@pytest.mark.parametrize(("n", "classes"), [(300, 2), (9_000, 10), (700, 41), (60, 1_100)])
@pytest.mark.parametrize(("sharpness", "scale"), [(0.7, 100), (2, 1), (8, 0.01)])
def test_the_optimum_is_exact(n, classes, sharpness, scale):
    y, z = sample(n, classes, sharpness)
    weights = np.random.default_rng(1).integers(0, 4, n)
    assert exact(y, logits=z * scale).temperature == approx(optimum(y, z) * scale, rel=1e-9)
    single = exact(y, logits=(z * scale).astype(np.float32), sample_weight=weights)
    assert single.temperature == approx(optimum(y, z, weights) * scale, rel=2e-5)


@pytest.mark.parametrize("mask", [-np.inf, -1e9, float(np.finfo(np.float32).min)])
@pytest.mark.parametrize("classes", [4, 50])
def test_masked_classes_are_left_out(mask, classes):
    y, z = sample(400, classes)
    padded = np.column_stack([z, np.full((400, 2), mask)]).astype(np.float32)
    assert exact(y, logits=padded).temperature == approx(optimum(y, z), rel=1e-5)


@pytest.mark.parametrize("mask", [-1e4, -1e9, float(np.finfo(np.float64).min)])
def test_one_outcome_that_was_masked_does_not_flatten_the_fit(mask):
    y, z = sample(2_000, 4)
    wanted, y[0] = optimum(y, z), 4
    with pytest.warns(FitWarning, match="probability 0 in 1 row"):
        fitted = exact(y, logits=np.column_stack([z, np.full(2_000, mask)]))
    assert fitted.temperature == approx(wanted, rel=0.05)


def test_one_score_is_two_classes():
    y, z = sample(500, 2)
    odds, wanted = z[:, 1] - z[:, 0], optimum(y, z)
    for scores in ({"logits": odds}, {"probs": expit(odds)}, {"confidence": expit(odds)}):
        fitted = exact(y, **scores)
        assert fitted.predict_proba(**scores) == approx(expit(odds / wanted), abs=1e-9)


@pytest.mark.parametrize("classes", [3, 41])
def test_ignored_rows_may_hold_anything(classes):
    y, z = sample(9_000, classes)
    wanted = optimum(y[1::2], z[1::2])
    y[::2], z[::2] = -100, np.nan
    assert exact(y, logits=z, ignore_index=-100).temperature == approx(wanted)


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf])
@pytest.mark.parametrize(("n", "classes"), [(20, 3), (20, 50), (9_000, 3)])
def test_a_bad_logit_is_refused_by_its_row(bad, n, classes):
    y, z = sample(n, classes)
    z[7, (y[7] + 1) % classes] = bad
    with pytest.raises(cb.InputError, match="row 7 "):
        exact(y, logits=z)


@pytest.mark.parametrize("mask", [-np.inf, -1e9])
def test_separable_rows_get_a_finite_answer(mask):
    z = np.column_stack([sample(200, 3)[1], np.full(200, mask)])
    with pytest.warns(FitWarning, match="Every row is right"):
        fitted = exact(z.argmax(axis=1), logits=z)
    assert 0.9 < fitted.predict_proba(logits=z).max(axis=1).mean() < 0.9999


@pytest.mark.parametrize("n", [200, 9_000])
def test_worse_than_chance_keeps_the_predictions(n):
    y, z = sample(n, 3)
    with pytest.warns(FitWarning, match="no better than chance"):
        fitted = exact(y, logits=-z)
    probs = fitted.predict_proba(logits=-z)
    assert 0 < fitted.temperature < math.inf and np.abs(probs - 1 / 3).max() < 1e-3
    assert (probs.argmax(axis=1) == z.argmin(axis=1)).all()


def test_a_huge_temperature_ties_no_classes():
    fitted = exact(LABELS, logits=np.tile([1e30, 0, 0], (10, 1)))
    assert fitted.predict_proba(logits=[[1, 2, 3], [1, 3, 2]]).argmax(axis=1).tolist() == [2, 1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_logarithm_is_numpys(dtype):
    values = np.r_[np.geomspace(np.finfo(dtype).smallest_subnormal, 1, 5_000), np.linspace(0.5, 1, 1_000)].astype(dtype)
    assert logarithm(values, dtype) == approx(
        np.log(values.astype(float)), rel=4 * float(np.finfo(dtype).eps), abs=1e-300
    )
    assert logarithm(np.array([0, -1e-9, 1], dtype), dtype).tolist() == [-np.inf, -np.inf, 0]


def test_constant_logits():
    with pytest.warns(FitWarning, match="changes nothing"):
        assert exact([0, 1, 2], logits=np.ones((3, 3))).temperature == 1


def test_an_outcome_of_probability_zero_becomes_possible():
    y, z = sample(500, 4)
    probs = softmax(3 * z, axis=1).round(2)
    with pytest.warns(FitWarning, match="had probability 0"):
        fitted = exact(y, probs)
    assert cb.nll(y, fitted.predict_proba(probs)) < 1.1 * cb.nll(y, logits=z)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_batches_can_feed_the_solver(scale):
    y, z = sample(900, 5)

    def one_pass(beta):
        parts = (batch_moments(z[k : k + 250] * scale, y[k : k + 250], None, beta) for k in range(0, 900, 250))
        return reduce(Moments.merge, parts)

    assert solve_temperature(one_pass) == (approx(optimum(y, z) * scale, rel=1e-9), None)


def test_the_matrix_is_not_copied():
    y, z = sample(30_000, 100)
    exact(y, logits=z)
    tracemalloc.start()
    exact(y, logits=z)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < z.nbytes / 8
