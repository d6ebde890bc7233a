import math

import pytest
from pytest import approx
from scipy import stats

from calibrant.stats.intervals import student_quantile


@pytest.mark.parametrize("tail", [0.5, 0.499, 0.25, 0.025, 1e-4, 1e-12])
def test_student_quantiles_are_scipys(tail):
    degrees = [0.5, 1, 2, 2.7, 9, 30.5, 1e3, 1e6, 9e7, 1e12, math.inf]
    assert [student_quantile(tail, own) for own in degrees] == approx(stats.t.isf(tail, degrees), rel=1e-6, abs=1e-6)
