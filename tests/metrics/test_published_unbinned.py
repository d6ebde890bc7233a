"""The unbinned measures against figures that others published."""

import pytest
from pytest import approx

import calibrant as cb

pytestmark = pytest.mark.real_data


def test_solar_flares(data):
    # Błasiok and Nakkiran print 0.067.
    assert cb.smooth_ece(cb.read(data / "solar_flares.csv", label="rlz.C1", probs="DAFFS")) == approx(0.067, abs=5e-4)


@pytest.mark.parametrize(
    ("column", "expected"),
    [("compaspredprobs.linear", (0.0186707, 0.0332947)), ("gbmpredprobs", (0.0059572, 0.050677))],
)
def test_recidivism(data, column, expected):
    parts = cb.brier_decomposition(cb.read(data / "recidivism.csv", label="two_year_recid", probs=column))
    assert (parts.mcb, parts.dsc, parts.unc) == approx((*expected, 0.249424), abs=1e-7)


@pytest.mark.parametrize(
    ("group", "z", "slope", "hosmer_lemeshow"),
    [("A", 0.3763269162, 0.99425, 3.6949476), ("B", 27.93575342, 0.50718, 2246.1714)],
)
def test_simulated_subgroups(data, group, z, slope, hosmer_lemeshow):
    # As calzone prints them.
    rows = cb.read(data / "simulated_subgroups.csv", label="label", probs="proba_1", by="subgroup_1")
    part = cb.evaluate(rows).groups[group].unbinned
    assert part.tests.spiegelhalter.statistic == approx(z, rel=3e-7)
    assert part.risk.slope.value == approx(slope, abs=5e-6)
    assert part.tests.hosmer_lemeshow.statistic == approx(hosmer_lemeshow, rel=1e-6)
    if group == "A":
        assert part.risk.intercept_with_slope.value == approx(-0.0449765, abs=1e-6)
        assert (part.risk.slope.low, part.risk.slope.high) == approx((0.9372903, 1.0512096), abs=1e-5)
        assert cb.ici(rows.labels, rows.pairs.values, sample_weight=rows.by == "A", span=0.5) == approx(
            0.0055886, abs=3e-5
        )
