"""What a sample of training runs, such as seeds or folds, adds to an interval that allows for the test rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calibrant.stats.intervals import student_quantile


class Scatter(NamedTuple):
    """The variance among runs, its degrees of freedom, and how many runs a mean is of."""

    variance: float
    degrees: int
    runs: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Scatter":
        """NaN where there is one run, or a value is not finite."""
        is_known = len(values) > 1 and bool(np.isfinite(values).all())
        return cls(float(np.var(values, ddof=1)) if is_known else math.nan, len(values) - 1, len(values))


def run_reach(scatters: Sequence[Scatter], alpha: float) -> float:
    """Half the width of Welch's interval for a sum or difference of independent means over runs.

    A few runs may happen to agree. So the degrees of freedom stop at twice the fewest, and the interval is never
    narrower than Student's pooled one, which is exact for one recipe against itself.
    """
    terms = [own.variance / own.runs for own in scatters]
    if not sum(terms) > 0:
        return 0.0
    degrees = 1 / sum((term / sum(terms)) ** 2 / own.degrees for term, own in zip(terms, scatters, strict=True))
    welch = student_quantile(alpha / 2, min(degrees, 2 * min(own.degrees for own in scatters))) * math.sqrt(sum(terms))
    total = sum(own.degrees for own in scatters)
    pooled = sum(own.variance * own.degrees for own in scatters) / total * sum(1 / own.runs for own in scatters)
    return max(welch, student_quantile(alpha / 2, total) * math.sqrt(pooled))


def widened(
    limits: Sequence[float], centres: Sequence[float], reach: float, stretch: float = 1.0
) -> tuple[float, float]:
    """Limits from the rows alone, with the runs' reach added in quadrature.

    The `centres` are the limits with no allowance for chance. What lies between them is bias, which nothing averages
    out. `stretch` multiplies the rows' own reach.
    """
    below, above = (math.hypot(stretch * (end - centre), reach) for end, centre in zip(limits, centres, strict=True))
    return centres[0] - below, centres[1] + above
