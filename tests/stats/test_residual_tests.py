"""Quick seeded cells of simulations/unbinned.py."""

import pytest
from pytest import approx

from simulations.populations import Population
from simulations.unbinned import alarms, allowance, band_coverage, coverage

REPLICATES = 300


@pytest.mark.parametrize(
    ("law", "weighting", "design"),
    [
        ("beta", "none", 200),
        ("near one", "none", 200),
        ("uniform", "lognormal", 500),
        ("beta", "ones thinned", 500),
        ("beta", "none", ("lognormal", 20)),
    ],
)
def test_a_calibrated_model_is_seldom_rejected(law, weighting, design):
    assert alarms(Population(law, "calibrated", weighting), design, REPLICATES).max() <= 0.05 + allowance(REPLICATES)


def test_a_miscalibrated_model_is_rejected():
    assert alarms(Population("beta", "over"), 500, 40).min() > 0.9
    *_, spiegelhalter, cox, _ = alarms(Population("uniform", "s-shaped"), ("equal", 100), 40)
    assert min(spiegelhalter, cox) > 0.8


@pytest.mark.parametrize(
    ("law", "weighting", "design"),
    [("beta", "none", 300), ("uniform", "zeros thinned", 500), ("uniform", "none", ("one large", 20))],
)
def test_the_intervals_cover(law, weighting, design):
    given, missed = coverage(Population(law, "over", weighting), design, REPLICATES)
    assert given.min() > 0.95
    assert 0 < missed.max() <= 0.05 + allowance(REPLICATES)


def test_the_bands_and_floors_are_those_of_a_calibrated_model():
    *inside, smooth_ratio, mcb_ratio = band_coverage(Population("uniform", "calibrated"), 200, 20)
    assert min(inside) > 0.88 and max(inside) < 0.995
    assert (smooth_ratio, mcb_ratio) == approx((1, 1), abs=0.25)
