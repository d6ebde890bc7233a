"""An axis of probabilities on a linear, log or logit scale: its ends, its ticks, and places along it."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from calibrant._base.types import Array
from calibrant._base.wording import probability
from calibrant.output.document import Scale

_NEAREST = 1e-12  # To 0 or 1, where these scales have no end.


@dataclass(frozen=True)
class Axis:
    scale: Scale = "linear"
    low: float = 0.0
    high: float = 1.0

    @classmethod
    def showing(cls, values: Any, scale: Scale, limits: tuple[float, float] | None) -> Self:
        """Between the limits, or else just around the values. An end that the scale lacks comes from the values too."""
        if scale == "linear":
            return cls(scale, *limits or (0.0, 1.0))
        values = np.asarray(values, float)
        inside = values[(values > 0) & (values < 1)].clip(_NEAREST, 1 - _NEAREST)
        ends = np.array([inside.min(), inside.max()] if inside.size else [0.01, 0.99])
        low, high = (_unstretched(_stretched(ends, scale) + np.array([-0.7, 0.7]), scale)).tolist()
        high = 1.0 if scale == "log" and (high > 1 or (values == 1).any()) else high
        if limits is not None:
            high = limits[1] if limits[1] < 1 or scale == "log" else max(high, (1 + limits[0]) / 2)
            low = limits[0] or min(low, high / 10)
        return cls(scale, low, high)

    def clip(self, values: Any) -> Array:
        return np.asarray(np.clip(values, self.low, self.high))

    def place(self, values: Any) -> Array:
        """How far along the axis values lie, from 0 to 1."""
        start, stop = _stretched(np.array([self.low, self.high]), self.scale)
        return np.asarray((_stretched(self.clip(values), self.scale) - start) / (stop - start))

    def at(self, places: Any) -> Array:
        """The values at those places, which may lie beyond the ends."""
        start, stop = _stretched(np.array([self.low, self.high]), self.scale)
        return _unstretched(start + np.asarray(places) * (stop - start), self.scale)

    def ticks(self, characters: int = 43) -> tuple[list[float], list[str]]:
        """The finest round numbers whose labels fit side by side, on an axis that many characters long."""
        for candidates in self._round_numbers():
            ticks = [tick for tick in candidates if self.low <= tick <= self.high]
            labels = [probability(tick) for tick in ticks]
            widths = np.array([len(label) + 1 for label in labels]) / characters
            if 1 < len(ticks) < 10 and (np.diff(self.place(ticks)) >= (widths[1:] + widths[:-1]) / 2).all():
                return ticks, labels
        return [self.low, self.high], [probability(self.low), probability(self.high)]

    def _round_numbers(self) -> list[list[float]]:
        unit = 10.0 ** math.floor(math.log10((self.high - self.low) / 5) + 1e-9)
        even = [
            [round((math.floor(self.low / step) + k) * step, 14) for k in range(52)]
            for step in (unit, 2 * unit, 5 * unit, 10 * unit, 20 * unit)
        ]
        if self.scale == "linear":
            return [[0, 0.2, 0.4, 0.6, 0.8, 1]] if (self.low, self.high) == (0, 1) else even
        choices = []
        for digits, stride in (((1, 2, 5), 1), ((1, 3), 1), ((1,), 1), ((1,), 2), ((1,), 3), ((1,), 5)):
            small = [round(digit * 10.0**-power, 14) for power in range(0, 13, stride) for digit in digits]
            mirrored = [0.5, *(side for tick in small if tick < 0.3 for side in (tick, 1 - tick))]
            choices.append(sorted(small if self.scale == "log" else mirrored))
        return choices + even


def _stretched(values: Array, scale: Scale) -> Array:
    if scale == "linear":
        return values
    return np.asarray(np.log(values if scale == "log" else values / (1 - values)))


def _unstretched(places: Array, scale: Scale) -> Array:
    if scale == "linear":
        return np.asarray(places)
    return np.asarray(np.exp(places) if scale == "log" else 1 / (1 + np.exp(-places)))
