"""Every segment that is tried, the tables from which their sums come, and how far each one stands out."""

import math
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations
from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant._kernels.segments import N_SUMS, add_to_cells, add_to_units
from calibrant.diagnosis.curve import Curve
from calibrant.diagnosis.features import EVERY_ROW, LEAST_ROWS, Condition, Feature
from calibrant.diagnosis.tails import Maximum, normal_score, passing_both
from calibrant.stats.totals import ratio

N_UNITS = 256  # Clusters are dealt into so many units, which are as independent as they are.
MOST_PAIRS, _MOST_CELLS = 600, 50_000
_AMPLE_SHARE, _PAIR_PENALTY = 0.05, 1
_BEYOND_DOUBT = 50
_LEADERS = 16  # Their variance is worked out in full. That of the others errs on the safe side.
_LEAST_VARIANCE = 5.0  # About so many rows of the rarer outcome must be expected.

Choice = tuple[tuple[int, Condition], ...]  # A segment, as a condition on each of one or two columns.


class Block(NamedTuple):
    """Some rows. `codes[column, row]` end in a column of zeros, and a row that is set aside has weight 0."""

    codes: Array
    keys: Array
    residuals: Array
    weights: Array
    clusters: Array | None  # Hashes.

    def within(self, choice: Choice) -> Array:
        inside = np.ones(len(self.keys), bool)
        for column, condition in choice:
            inside &= self.codes[column] - condition.levels.start < len(condition.levels)  # Bytes wrap around.
        return inside

    def without(self, choices: Sequence[Choice]) -> "Block":
        if not choices:
            return self
        return self._replace(weights=self.weights * ~np.logical_or.reduce(list(map(self.within, choices))))

    def take(self, rows: Array) -> "Block":
        return Block._make(None if part is None else part[..., rows] for part in self)

    @property
    def units(self) -> Array | None:
        return None if self.clusters is None else (self.clusters % np.uint64(N_UNITS)).astype(np.uint8)


@dataclass
class Sums:
    """Named arrays that add."""

    parts: dict[str, Array]

    def __iadd__(self, other: "Sums") -> "Sums":
        for name, part in other.parts.items():
            self.parts[name] = self.parts[name] + part if name in self.parts else part
        return self

    def __getitem__(self, name: str) -> Array:
        return self.parts[name]


class _Side(NamedTuple):
    """One column's conditions in a table: the levels of each, and the place of the next wider one."""

    column: int
    conditions: list[Condition]
    masks: Array
    wider: Array

    @classmethod
    def of(cls, column: int, feature: Feature, is_paired: bool) -> "_Side":
        conditions = [condition for condition in feature.conditions if condition.is_paired or not is_paired]
        starts, stops = np.array([(c.levels.start, c.levels.stop) for c in conditions]).T[:, :, None]
        levels, sizes = np.arange(feature.n_levels), stops - starts
        holds = (starts >= starts.T) & (stops <= stops.T) & (sizes < sizes.T)
        wider = np.where(holds, sizes.T, feature.n_levels + 1).argmin(axis=1)
        return cls(column, conditions, ((levels >= starts) & (levels < stops)).astype(np.float32), wider)


class Ranking(NamedTuple):
    """Each candidate's z, 0 where it is not tried; and the variance of its residuals' sum if the model is right.

    Small segments and pairs are so many that they would use up the test's level. A `penalty` on z^2 shares it out.
    """

    z: Array
    penalty: Array
    variance: Array
    is_tried: Array
    maximum: Maximum

    @property
    def evidence(self) -> Array:
        return np.asarray(self.z**2 - self.penalty)


class Candidates:
    """Each condition on one of `columns` and, as far as there is room, on each pair of them."""

    def __init__(self, features: Sequence[Feature], columns: Sequence[int], most_pairs: int = MOST_PAIRS) -> None:
        def cells(pair: tuple[int, int]) -> int:
            return features[pair[0]].n_levels * features[pair[1]].n_levels

        # Of very many columns, the first are paired with each other.
        pairs = sorted(combinations(columns[: math.isqrt(2 * most_pairs) + 1], 2), key=cells)[:most_pairs]
        pairs = [pair for pair, size in zip(pairs, accumulate(map(cells, pairs)), strict=True) if size <= _MOST_CELLS]
        self.n_pairs = len(pairs)
        paired = {k: _Side.of(k, features[k], True) for k in {k for pair in pairs for k in pair}}
        everyone = _Side.of(len(features), EVERY_ROW, False)
        self.sides = [(_Side.of(k, features[k], False), everyone) for k in columns]
        self.sides += [(paired[a], paired[b]) for a, b in pairs]
        self._cells = np.cumsum([0, *(a.masks.shape[1] * b.masks.shape[1] for a, b in self.sides)])
        self._starts = [0, *accumulate(len(a.masks) * len(b.masks) for a, b in self.sides)]
        places = zip(self.sides, self._cells, strict=False)
        self._tables = np.array([(a.column, b.column, b.masks.shape[1], cell) for (a, b), cell in places])
        self._wider, is_new = np.empty((2, self._starts[-1]), np.int64), []
        for (a, b), start, stop in zip(self.sides, self._starts, self._starts[1:], strict=False):
            grid = np.arange(start, stop).reshape(len(a.masks), -1)
            self._wider[:, start:stop] = grid[a.wider].ravel(), grid[:, b.wider].ravel()
            is_new.append(grid[1:, 0 if b is everyone else 1 :].ravel())
        self._is_new = np.zeros(self._starts[-1], bool)  # The others are every row, or repeat one condition.
        self._is_new[np.concatenate(is_new)] = True
        self.is_pair = np.arange(self._starts[-1]) >= self._starts[len(columns)]

    def __getitem__(self, place: int) -> Choice:
        table = bisect(self._starts, place) - 1
        sides = self.sides[table]
        own = divmod(place - self._starts[table], len(sides[1].masks))
        return tuple((side.column, side.conditions[k]) for side, k in zip(sides, own, strict=True) if k)

    def tally(self, terms: Array, blocks: Iterable[Block]) -> Sums:
        """The tables of these rows, given a curve's `terms`."""
        cells, by_unit = np.zeros((self._cells[-1], N_SUMS)), None
        for block in blocks:
            part = np.zeros(cells.shape, np.float32)
            add_to_cells(block.codes, self._tables, block.keys, terms, block.weights, block.residuals, part)
            cells += part
            if block.clusters is not None and (units := block.units) is not None:
                by_unit = np.zeros((len(cells), N_UNITS, 2), np.float32) if by_unit is None else by_unit
                # With a random sign for each cluster, a unit's square is on average the sum of its clusters' squares.
                signs = np.where(block.clusters >> np.uint64(63), np.float32(1), np.float32(-1))
                both = np.column_stack([terms[block.keys, 0], np.sqrt(terms[block.keys, 2]) * signs])
                add_to_units(block.codes, self._tables, units, both * block.weights[:, None], by_unit)
        return Sums({"cells": cells} | ({} if by_unit is None else {"units": by_unit}))

    def each_table(self, cells: Array) -> Iterator[Array]:
        """Sums of cells as sums of candidates, a table at a time."""
        for (a, b), start, stop in zip(self.sides, self._cells, self._cells[1:], strict=False):
            rows = a.masks @ cells[start:stop].reshape(a.masks.shape[1], -1)
            yield (b.masks @ rows.reshape(len(rows), b.masks.shape[1], -1)).reshape(-1, *cells.shape[1:])

    def ranking(self, tables: Sums, curve: Curve, sample: Block) -> Ranking:
        """How far each stands out: the lesser of its z against the shared curve and its z against the model."""
        sums = np.concatenate(list(self.each_table(tables["cells"])))
        rows, raw, residual, level, variance, either, third, fourth = sums.T
        share = ratio(level, level[:1]).clip(0, 1)

        def centred(cumulant: Array, power: int) -> Array:
            """The curve was fitted to these rows too, which takes each segment's share of the whole sum from it."""
            inside, outside = cumulant, cumulant[0] - cumulant
            for _ in range(power):
                inside, outside = inside * (1 - share), outside * -share
            return np.asarray(inside + outside)

        spread = centred(variance, 2)
        is_tried = self._is_new & (np.minimum(rows, rows[0] - rows) >= LEAST_ROWS) & (spread > 1e-30)
        is_tried &= ratio(level**2, variance) >= _LEAST_VARIANCE
        inflation = np.ones((2, len(rows)))
        if "units" in tables.parts:
            inflation = self._design_effects(tables["units"], share, np.stack([spread, variance]))
        apart = normal_score(*(x[is_tried] for x in (residual, spread, centred(third, 3), centred(fourth, 4))))
        off = normal_score(*(x[is_tried] for x in (raw, either, third, fourth)))
        z, (apart, off) = np.zeros(len(rows)), np.stack([apart, off]) / np.sqrt(inflation[:, is_tried])
        apart, off = np.abs(apart), off * np.sign(apart)
        penalty = np.floor(3 * np.log(_AMPLE_SHARE / share.clip(1e-12, _AMPLE_SHARE))) + _PAIR_PENALTY * self.is_pair
        evidence = np.minimum(apart, off).clip(min=0) ** 2 - penalty[is_tried]
        if sample.clusters is None and len(apart) and evidence.max() < _BEYOND_DOUBT:
            leading = np.argsort(evidence)[-_LEADERS:]
            inside = np.array([sample.within(self[place]) for place in np.flatnonzero(is_tried)[leading].tolist()])
            left = curve.unabsorbed(inside, sample.keys, sample.weights)
            apart *= min(left.max() ** -0.5, 1)  # Heavy rows can add to a variance. No other is to overtake these.
            apart[leading] *= max(left.max(), 1) ** 0.5 / np.sqrt(left)
        z[is_tried] = np.minimum(apart, off).clip(min=0)
        wider = np.where(is_tried[self._wider] | ~self._is_new[self._wider], share[self._wider], 1)
        wider[1, ~self.is_pair] = 1  # One condition has one neighbour.
        overlap = np.sqrt(ratio(share * (1 - wider), wider * (1 - share)).clip(0, 1))
        maximum = Maximum.of(overlap[:, is_tried], penalty[is_tried], passing_both(share[is_tried]))
        return Ranking(z, penalty, either * inflation[1], is_tried, maximum)

    def _design_effects(self, by_unit: Array, share: Array, independent: Array) -> Array:
        """How many times clusters raise the variance of each centred sum, and of each plain one.

        The units' own squares decide. A segment that happens to lack bad clusters looks steady, so what the
        correlation within all clusters implies is a floor.
        """
        whole = by_unit[: self._cells[1]].sum(axis=0)
        moments = [
            (np.einsum("cut,cut->ct", sums, sums), np.einsum("cut,ut->ct", sums, whole))
            for sums in self.each_table(by_unit)
        ]
        squares, products = (np.concatenate(part, dtype=np.float64) for part in zip(*moments, strict=True))
        centred = squares - 2 * share[:, None] * products + share[:, None] ** 2 * squares[0]
        seen, if_alike = np.moveaxis(np.stack([centred, squares]), -1, 0)
        correlation = ratio(squares[0, :1] - independent[1, 0], squares[0, 1:] - independent[1, 0]).clip(0, 1)
        implied = independent + correlation * (if_alike - independent)
        return np.asarray(np.maximum(ratio(np.maximum(seen, implied), independent), 1))

    def telling(self, cells: Array) -> dict[int, str]:
        """The columns that give the outcome away, and how it shows. `cells` count events in place of variance."""
        found = {}
        for (side, _), sums, start in zip(self.sides, self.each_table(cells), self._cells, strict=False):
            rows, _, residual, level, events = sums.T[:5]
            seen, expected = np.stack([events, rows - events]), np.stack([events - residual, rows - events + residual])
            is_common = (expected >= rows / 20) | (rows >= rows[0] / 2)
            is_common &= (rows - seen) >= (rows[0] - seen[:, :1]) / 20  # A few such rows are more likely a fault.
            surprise = np.where((expected >= 15) & (seen <= expected / 20) & is_common, expected, 0).max(axis=0)[1:]
            levels = cells[start : start + 2 * side.masks.shape[1]]
            explained = (ratio(levels[:, 2] ** 2 - levels[:, 3], levels[:, 0])).sum()
            if surprise.any():
                place = int(surprise.argmax()) + 1
                same = max(events[place], rows[place] - events[place])
                where = side.conditions[place].text
                found[side.column] = f"where {where}, {same:,.0f} of {rows[place]:,.0f} outcomes are the same"
            elif explained > level[0] / 2 > 5:
                found[side.column] = "it accounts for most of what the scores leave open"
        return found
