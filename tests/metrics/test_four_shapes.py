"""The four-shape problem's table. The figures were computed independently, before this package was written."""

import numpy as np
import pytest
import reference
from pytest import approx

import calibrant as cb
from examples.shapes import generate


@pytest.fixture(scope="module")
def models():
    (val_labels, _), (y, z) = generate()
    base_rate = np.tile(np.bincount(val_labels) / len(val_labels), (len(y), 1))
    return {
        "as is": cb.Predictions(y, logits=z),
        "scaled": cb.Predictions(y, logits=z / 2.881),
        "base rate": cb.Predictions(y, base_rate),
    }


@pytest.mark.parametrize(
    ("model", "accuracy", "ece", "mass_ece", "mce", "mass_mce", "brier", "nll"),
    [
        ("as is", 0.772, 0.1463, 0.1463, 0.302, 0.296, 0.3640, 0.9277),
        ("scaled", 0.772, 0.0092, 0.0120, 0.037, 0.040, 0.3142, 0.5759),
        ("base rate", 0.252, 0.0092, 0.0092, 0.009, 0.009, 0.7508, 1.3879),
    ],
)
def test_table(models, model, accuracy, ece, mass_ece, mce, mass_mce, brier, nll):
    width, mass = cb.evaluate(models[model]), cb.evaluate(models[model], strategy="quantile")
    assert (width.ece.value, mass.ece.value, width.brier, width.nll) == approx((ece, mass_ece, brier, nll), abs=5e-5)
    # The table's scaled row used the unrounded temperature, which moves its MCE by under 0.001.
    assert (width.accuracy, width.mce, mass.mce) == approx(
        (accuracy, mce, mass_mce), abs=1e-3 if model == "scaled" else 5e-4
    )


def test_split_ties_reproduce_the_published_base_rate_row(models):
    assert cb.ece(models["base rate"], strategy="quantile", ties="split") == approx(0.0139, abs=5e-5)
    assert cb.mce(models["base rate"], strategy="quantile", ties="split") == approx(0.034, abs=5e-4)


def test_counts_and_sweep(models):
    report = cb.evaluate(models["as is"])
    assert [b.n for b in report.bins] == [1, 16, 63, 224, 300, 337, 347, 400, 486, 745, 7081]
    assert report.mean_confidence == approx(0.918, abs=5e-4)
    sweep = {point.n_bins: point.ece.value for point in report.sweep if point.strategy == "uniform"}
    assert [sweep[m] for m in (5, 15, 50, 100)] == approx([0.1463, 0.1463, 0.1469, 0.1472], abs=5e-5)


@pytest.mark.parametrize(
    ("model", "l2", "floor", "p", "verdict"),
    [
        ("as is", (0.15061, 0.16847), 0.0057, 0, "overconfident"),
        ("scaled", (0, 0.01764), 0.0094, 0.51, "classes-off"),  # Class 2 comes 11 standard errors too often.
        ("base rate", (0, 0.01719), 0.0035, 0.038, "overconfident"),
    ],
)
def test_intervals_floor_and_verdict(models, model, l2, floor, p, verdict):
    report = cb.evaluate(models[model])
    pairs = models[model].pairs
    expected = reference.ece_interval(pairs.values.astype(float), pairs.outcomes)
    assert (report.ece.low, report.ece.high) == approx(expected, abs=1e-5)
    assert (report.rms_error.low, report.rms_error.high) == approx(l2, abs=1e-5)
    assert report.ece.noise_floor == approx(floor, abs=5e-5)
    assert report.ece.p_value == approx(p, rel=0.06, abs=1e-5)
    assert report.findings[0].kind == verdict
    assert ("no-skill" in [finding.kind for finding in report.findings]) == (model == "base rate")


@pytest.mark.parametrize(
    ("n", "n_bins", "floor"), [(1000, 15, 0.029), (1000, 100, 0.076), (10000, 15, 0.009), (10000, 100, 0.023)]
)
def test_noise_floors(models, n, n_bins, floor):
    pairs = models["scaled"].pairs
    parts = zip(pairs.outcomes.reshape(-1, n), pairs.values.reshape(-1, n), strict=True)
    floors = [cb.evaluate(correct, confidence=c, n_bins=n_bins).ece.noise_floor for correct, c in parts]
    assert np.mean(floors) == approx(floor, abs=0.0015)
