"""Sums per bin, from which every binned measure, interval and noise floor follows."""

from dataclasses import dataclass

import numpy as np

from calibrant.kernels.jit import Array
from calibrant.predictions import InputError
from calibrant.predictions.cached import cached_property

# The sums, over rows of weight w that miss their outcome by a = |outcome - value|. Summing the miss
# rather than the value keeps full precision where confidences are close to 0 or 1.
_W, _WA, _WAA, _ROWS, _WW, _WWA, _WWAA = range(7)


def ratio(numerator: Array, denominator: Array) -> Array:
    """A quotient that is 0 where the denominator is not positive, as for an empty bin."""
    is_defined = denominator > 0
    return np.where(is_defined, numerator / np.where(is_defined, denominator, 1), 0.0)


@dataclass(frozen=True, eq=False)
class BinTotals:
    """`sums[..., bin, outcome, sum]`. Leading axes, such as classes or groups, carry through every measure.

    A cell holds the tally kernel's sums: eight with weights, or else four, since w^2 is then w.
    """

    edges: Array
    sums: Array

    def __add__(self, other: "BinTotals") -> "BinTotals":
        if self.sums.shape != other.sums.shape or not np.array_equal(self.edges, other.edges):
            raise InputError("totals on different bins cannot be added", "Use the same bins for every part.")
        return BinTotals(self.edges, self.sums + other.sums)

    def __getitem__(self, index: int) -> "BinTotals":
        """One class or group."""
        return BinTotals(self.edges if self.edges.ndim == 1 else self.edges[index], self.sums[index])

    def _each(self, which: int) -> Array:
        """`[..., bin, outcome]`."""
        return self.sums[..., which % self.sums.shape[-1]]

    def _both(self, which: int) -> Array:
        sums = self._each(which)
        return np.asarray(sums[..., 0] + sums[..., 1])

    @property
    def rows(self) -> Array:
        return self._both(_ROWS)

    @cached_property
    def weight(self) -> Array:
        """N: the rows in each bin, or their weight."""
        return self._both(_W)

    @cached_property
    def total(self) -> Array:
        """n: the weight of all bins."""
        return np.asarray(np.add.reduce(self.sums[..., _W], (-2, -1)))

    @property
    def hits(self) -> Array:
        """The weight of the rows whose outcome is 1."""
        return self.sums[..., 1, _W]

    @cached_property
    def residual(self) -> Array:
        """D: the sum of outcome minus value. It is negative where the model says too much."""
        return np.asarray(self.sums[..., 1, _WA] - self.sums[..., 0, _WA])

    @cached_property
    def expected_hits(self) -> Array:
        """S: the sum of the values."""
        return np.asarray((self.hits - self.sums[..., 1, _WA]) + self.sums[..., 0, _WA])

    @cached_property
    def expected_misses(self) -> Array:
        """N - S, without the cancellation."""
        return np.asarray((self.sums[..., 0, _W] - self.sums[..., 0, _WA]) + self.sums[..., 1, _WA])

    @property
    def confidence(self) -> Array:
        return ratio(self.expected_hits, self.weight)

    @property
    def frequency(self) -> Array:
        return ratio(self.hits, self.weight)

    @property
    def squared_error(self) -> Array:
        """The weighted sum of (outcome - value)^2."""
        return self._both(_WAA)

    @cached_property
    def squared_weight(self) -> Array:
        return self._both(_WW)

    @property
    def effective_rows(self) -> Array:
        """Kish's effective sample size: the number of rows, when weights are equal."""
        return ratio(self.total**2, self.squared_weight.sum(axis=-1))

    @cached_property
    def squared_residual(self) -> Array:
        """Q: the sum of squared weighted residuals, which estimates the variance of D."""
        return self._both(_WWAA)

    @property
    def twice_weighted_residual(self) -> Array:
        return np.asarray(self._each(_WWA)[..., 1] - self._each(_WWA)[..., 0])

    @property
    def centred_squared_residual(self) -> Array:
        """Q about the bin's own mean residual."""
        gap = ratio(self.residual, self.weight)
        return np.asarray(self.squared_residual - 2 * gap * self.twice_weighted_residual + gap**2 * self.squared_weight)

    @cached_property
    def bernoulli_variance(self) -> Array:
        """The weighted sum of value * (1 - value)."""
        return (self._both(_WA) - self.squared_error).clip(min=0)

    @property
    def fixed_weight_variance(self) -> Array:
        """The variance of D if outcomes are redrawn and each row keeps its weight."""
        return (self._both(_WWA) - self._both(_WWAA)).clip(min=0)

    def by_outcome(self) -> tuple[Array, Array, Array]:
        """The rows, their weight and their squared weight, each as `[..., bin, outcome]`."""
        return self._each(_ROWS), self._each(_W), self._each(_WW)

    def miss_moments(self, of_squared_weights: bool = False) -> tuple[Array, Array, Array]:
        """The weighted sums of the miss to the powers 0, 1 and 2, each as `[..., bin, outcome]`."""
        first = _WW if of_squared_weights else _W
        return self._each(first), self._each(first + 1), self._each(first + 2)
