"""The intervals for independent rows of equal weight are narrow, and still cover."""

import numpy as np
import pytest
import reference
from pytest import approx

import calibrant as cb
from simulations import comparisons, sharpness

Y, LOGITS = reference.classifier(5_000, 4)


def test_a_calibrated_models_interval_is_near_its_noise_floor():
    assert sharpness.width_in_floors(15, 300) < 1.4


@pytest.mark.parametrize("shape", sharpness.SHAPES)
@pytest.mark.parametrize("size", sharpness.SIZES)
def test_hard_shapes_are_covered(shape, size):
    assert sharpness.coverage("piled up", shape, size, 15, 1_000, 1_000) >= 0.94


def test_equal_weights_are_no_weights():
    plain, weighted = (cb.evaluate(Y, logits=LOGITS, sample_weight=w).ece for w in (None, np.full(len(Y), 0.3)))
    assert (weighted.low, weighted.high) == approx((plain.low, plain.high))


@pytest.mark.parametrize("scenario", ["distinct, both T = 0.5", "2% errors, T = 1 and 0.6"])
def test_paired_differences_are_covered(scenario):
    assert comparisons.paired_coverage(scenario, 500, 200).min() >= 0.91


def test_the_smooth_squared_error_is_the_mean_over_pairs_of_rows():
    def expected(correct, confidence):
        total = 0.0
        for knot in np.linspace(0, 1, 6):
            hat = np.maximum(1 - 5 * np.abs(confidence - knot), 0)
            pairs = np.outer(hat, hat) * (1 - np.eye(len(hat)))
            total += hat.mean() * np.average(np.outer(*[correct - confidence] * 2), weights=pairs)
        return total

    rng = np.random.default_rng(0)
    p = rng.random(300)
    y = rng.random(300) < p
    comparison = cb.compare({"old": cb.Predictions(y, p), "new": cb.Predictions(y, p**2)})
    assert comparison.smooth_squared_error["new"].value == approx(expected(y, p**2) - expected(y, p))


def test_the_smooth_squared_error_tells_similar_models_apart():
    models = {name: cb.Predictions(Y, logits=LOGITS * scale) for name, scale in (("old", 1.3), ("new", 1.31))}
    comparison = cb.compare(models)
    assert (comparison.differences["new"].ece.sign, comparison.smooth_squared_error["new"].sign) == (0, 1)
    assert "new is worse beyond noise" in comparison.findings[0].text and "Smooth squared error" in str(comparison)
    assert cb.compare(models, paired=False).smooth_squared_error == {}
