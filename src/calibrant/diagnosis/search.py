"""The search itself: take the segment that stands out most, set its rows aside, and look again."""

import math
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from calibrant._base.errors import InputError, option
from calibrant._kernels.jit import blocks, map_spans
from calibrant.data.arrays import random_rows
from calibrant.data.names import is_index, is_usual
from calibrant.data.predictions import Predictions
from calibrant.diagnosis.candidates import N_UNITS, Block, Candidates, Choice, Sums
from calibrant.diagnosis.curve import N_KEYS, Curve, keys_of, shared_curve
from calibrant.diagnosis.features import AN_ID, LEAST_ROWS, Feature, feature_of, series_of
from calibrant.diagnosis.tails import selected_mean
from calibrant.stats.clusters import LEAST_CLUSTERS, are_enough, degrees_of_freedom, jackknifed
from calibrant.stats.intervals import student_quantile
from calibrant.streaming.state import cluster_keys

GIVES_AWAY = "gives the outcome away"
_BLOCK_ROWS = 1 << 16  # A block is summed in single precision.
_SAMPLE_ROWS, _FEW_ROWS = 1 << 15, 1 << 12  # To choose levels, and to see how segments lie along the curve.
_MOST_SPANS = 4  # Each has tables of its own.
_ROLES = dict.fromkeys(["label", "correct"], "outcome") | dict.fromkeys(["id", "cluster"], AN_ID)
_ROLES |= dict.fromkeys(["probs", "logits", "confidence"], "score") | {"weight": "weight"}
_USUAL = dict.fromkeys(["label", "correct", "true answer"], "named as an outcome") | {"id": AN_ID, "unit": AN_ID}

Passes = Callable[[Callable[[Iterable[Block]], Sums]], Sums]  # Adds up some work on all the rows.


@dataclass(frozen=True)
class Segment:
    """Rows in which the model is off, and not as it is in the others.

    Attributes:
        columns: The one or two columns that define it.
        text: Its conditions, in words.
        n: Its rows, less those of earlier segments. Every figure is of these rows.
        n_earlier: How many more meet its conditions, but belong to an earlier segment.
        share: Its share of all the rows' weight.
        predicted, observed: The mean probability, and how often the outcome came.
        direction: "too high" where the probabilities exceed the outcomes, or else "too low".
        effect: `observed - predicted`, shrunk for having been picked as the most striking of many.
        low, high: An interval for that gap, wide enough to hold for every segment that was tried at once.
        p_value: The chance that any segment would stand out as much, if none were off.
    """

    columns: tuple[str, ...]
    text: str
    n: int
    n_earlier: int
    share: float
    predicted: float
    observed: float
    direction: str
    effect: float
    low: float
    high: float
    p_value: float


class Found(NamedTuple):
    """`detectable` is the gap at which a segment of a tenth of the rows is found half the time."""

    p_value: float
    segments: list[Segment]
    n_tried: int
    n_pairs: int
    detectable: float
    census: Sums


def feature_columns(rows: Predictions, given: Mapping[str, pl.Series] | None) -> dict[str, pl.Series]:
    """Each column's measured rows: those given or else those that were read, and the groups."""
    design, columns = rows.design, {}
    for name, column in (design.features if given is None else given).items():
        column = series_of(column)
        if rows.cases is not None:
            column = column.gather(rows.cases.flatten(np.arange(len(column)), "features"))
        if design.skipped is not None and len(column) == len(design.skipped):
            column = column.filter(~design.skipped)
        if len(column) != len(rows):
            problem = f"there are {len(column):,} values for {len(rows.scores.values):,} rows of scores"
            raise InputError(problem, "Give one for each row.", argument="features")
        columns[name] = column
    if rows.by is not None and group_name(rows) not in columns:
        columns[group_name(rows)] = series_of(rows.by)
    return columns


def group_name(rows: Predictions) -> str:
    name = rows.columns.get("by", "group" if rows.design.by_is_asked else "task")
    return name if isinstance(name, str) else ", ".join(name)


class Search:
    """The columns' levels, chosen on a `sample` of `n_rows`. The columns in `keep` are searched whatever they seem."""

    def __init__(self, sample: Predictions, columns: Mapping[str, pl.Series], n_rows: int, keep: Collection[str]):
        size = len(sample)
        some = random_rows(size, _SAMPLE_ROWS) if size > _SAMPLE_ROWS else None
        roles = {
            name: _ROLES[role]
            for role, names in sample.columns.items()
            for name in ([names] if isinstance(names, str) else names)
            if role in _ROLES
        }
        self.features: list[Feature] = []
        self.skipped: dict[str, str] = {}
        for name, column in columns.items():
            reason = roles.get(name) or (None if name in keep else _by_name(name))
            made = reason or feature_of(name, column if some is None else column.gather(some), n_rows, name in keep)
            if isinstance(made, str):
                self.skipped[name] = made
            else:
                self.features.append(made)
        self.unit = 1.0 if sample.weights is None else float(sample.weights.max())
        self.held = self.blocks(sample, columns)
        picked = random_rows(size, _FEW_ROWS if sample.weights is None else _SAMPLE_ROWS)
        few = [block.take(picked[picked // _BLOCK_ROWS == k] % _BLOCK_ROWS) for k, block in enumerate(self.held)]
        self.sample = Block._make(
            None if parts[0] is None else np.concatenate(parts, axis=-1) for parts in zip(*few, strict=True)
        )
        self.telling = self._telling() if self.features else {}
        self.skipped |= {name: GIVES_AWAY for name in self.telling if name not in keep}
        self.searched = [k for k, feature in enumerate(self.features) if feature.name not in self.skipped]

    def blocks(self, rows: Predictions, columns: Mapping[str, pl.Series]) -> list[Block]:
        pairs, clusters = rows.pairs, None if rows.cluster is None else cluster_keys(rows.cluster)

        def block(part: slice) -> Block:
            values, outcomes = pairs.values[part], pairs.outcomes[part]
            codes = np.zeros((len(self.features) + 1, len(values)), np.uint8)
            for own, feature in zip(codes, self.features, strict=False):
                own[:] = feature.codes(columns[feature.name][part])
            weights = np.ones(len(values)) if pairs.weights is None else pairs.weights[part] / self.unit
            return Block(
                codes,
                keys_of(values, outcomes),
                np.subtract(outcomes, values, dtype=np.float64),
                weights.clip(min=1e-30).astype(np.float32),
                None if clusters is None else clusters[part],
            )

        parts = list(blocks(0, len(rows), 1, _BLOCK_ROWS))
        spans = map_spans(lambda start, stop: list(map(block, parts[start:stop])), len(parts), 4 * _BLOCK_ROWS)
        return [made for span in spans for made in span]

    def over_held(self, work: Callable[[Iterable[Block]], Sums]) -> Sums:
        """The `Passes` of rows that are all in memory."""
        spans = map_spans(lambda a, b: work(self.held[a:b]), len(self.held), 4 * _BLOCK_ROWS, _MOST_SPANS)
        return reduce(operator.iadd, spans)

    def _telling(self) -> dict[str, str]:
        singles = Candidates(self.features, range(len(self.features)), most_pairs=0)

        def plain(rows: Iterable[Block]) -> Iterator[Block]:
            return (block._replace(weights=np.ones_like(block.weights), clusters=None) for block in rows)

        terms = _curve(self.over_held(lambda rows: _census([], plain(rows)))).terms
        terms[:, 2] = np.arange(N_KEYS) % 2
        cells = self.over_held(lambda rows: singles.tally(terms, plain(rows)))["cells"]
        return {self.features[k].name: sign for k, sign in singles.telling(cells).items()}

    def run(self, passes: Passes, alpha: float, most: int) -> Found:
        candidates, chosen, segments = Candidates(self.features, self.searched), list[Choice](), list[Segment]()
        # A second condition must earn its place among all those that could have been added (Foster and George).
        price = 2 * math.log(np.count_nonzero(~candidates.is_pair))
        census = whole = passes(partial(_census, chosen))
        if "units" in whole.parts and not are_enough(whole["units"]):
            problem = f"the rows are in under {LEAST_CLUSTERS} clusters, or mostly in one, which is too few to search"
            raise InputError(problem, f"If the rows are independent, pass {option('cluster', 'none')}.")
        first, needed = None, 16.0
        while len(segments) < most and census["rows"].sum() >= 2 * LEAST_ROWS:
            curve = _curve(census)
            tables = passes(partial(_on_the_rest, partial(candidates.tally, curve.terms), chosen))
            ranking = candidates.ranking(tables, curve, self.sample.without(chosen))
            if not ranking.is_tried.any():
                break
            evidence, needed, first = ranking.evidence, ranking.maximum.critical(alpha, needed), first or ranking
            if evidence.max() < needed:
                break
            best = int(np.where(evidence >= needed, ranking.z**2 - price * candidates.is_pair, -np.inf).argmax())
            chosen.append(candidates[best])
            census = passes(partial(_census, chosen))
            critical = math.sqrt(needed + ranking.penalty[best])
            figures = _figures(census, float(ranking.variance[best]), float(ranking.z[best]), critical)
            segments.append(
                Segment(
                    columns=tuple(self.features[column].name for column, _ in chosen[-1]),
                    text=" and ".join(condition.text for _, condition in chosen[-1]),
                    n=int(census["segment"][0]),
                    n_earlier=int(census["segment"][1] - census["segment"][0]),
                    share=float(census["moments"][0] / whole["weight"].sum()),
                    direction="too low" if figures["effect"] > 0 else "too high",
                    p_value=ranking.maximum.p_value(float(evidence[best])),
                    **figures,
                )
            )
        if first is None:
            problem = f"no segment has {LEAST_ROWS} rows, as many outside it, and about 5 of each outcome expected"
            raise InputError(problem, "Give more rows, or other columns.")
        noise = math.sqrt(first.variance[0] / (0.1 * 0.9)) / whole["weight"].sum()  # The first is of all the rows.
        p_value = first.maximum.p_value(float(first.evidence.max()))
        n_tried = int(np.count_nonzero(first.is_tried))
        return Found(p_value, segments, n_tried, candidates.n_pairs, needed**0.5 * noise, whole)


def _by_name(name: str) -> str | None:
    leaf = name.rpartition(".")[2] if name.startswith(("doc.", "metadata.")) else name
    return AN_ID if is_index(name) else next((why for role, why in _USUAL.items() if is_usual(leaf, role)), None)


def _curve(census: Sums) -> Curve:
    return shared_curve(census["rows"], census["weight"], census["predicted"])


def _on_the_rest(work: Callable[[Iterable[Block]], Sums], chosen: Sequence[Choice], rows: Iterable[Block]) -> Sums:
    return work(block.without(chosen) for block in rows)


def _census(chosen: Sequence[Choice], rows: Iterable[Block]) -> Sums:
    """Totals by key of the rows outside the chosen segments, and totals of the last of those segments."""
    total = Sums({})
    for block in rows:
        rest, keys, units = block.without(chosen).weights.astype(np.float64), block.keys.astype(np.intp), block.units
        terms = {"rows": rest > 0, "weight": rest, "residual": rest * block.residuals}
        parts = {name: np.bincount(keys, term, N_KEYS) for name, term in terms.items()}
        parts["predicted"] = parts["weight"] * (np.arange(N_KEYS) % 2) - parts["residual"]
        if units is not None:
            parts["units"] = np.bincount(units, rest, N_UNITS)
        if chosen:
            inside = np.flatnonzero(block.within(chosen[-1]))
            w, r = block.without(chosen[:-1]).weights[inside].astype(np.float64), block.residuals[inside]
            parts["segment"] = np.array([np.count_nonzero(w), len(w)])
            parts["moments"] = np.array([w.sum(), w @ (keys[inside] % 2), w @ r, w @ w, w**2 @ r, w**2 @ r**2])
            if units is not None:
                parts["by unit"] = np.stack([np.bincount(units[inside], term, N_UNITS) for term in (w, w * r)])
        total += Sums(parts)
    return total


def _figures(census: Sums, null_variance: float, z: float, critical: float) -> dict[str, float]:
    """The last segment's rates, its shrunken gap, and a score interval at the search's own critical value."""
    weight, events, residual, squares, products, squared_residuals = census["moments"].tolist()
    observed, gap, reach = events / weight, residual / weight, critical
    variance = max(squared_residuals - 2 * gap * products + gap**2 * squares, 0) / weight**2
    if "by unit" in census.parts:
        shares, sums = census["by unit"] / weight
        variance = max(variance, float(np.sum(jackknifed(sums, shares) ** 2)))
        reach = student_quantile(math.erfc(critical / math.sqrt(2)) / 2, degrees_of_freedom(shares))
    # The variance runs from the observed one at this gap to the model's own at no gap, which the test ruled out.
    lean = critical**2 * (null_variance / weight**2 - variance) / abs(gap) / 2
    root, predicted = math.sqrt(lean**2 + critical**2 * variance), observed - gap
    ends = max(abs(gap) - lean - root, 0), abs(gap) + max(root - lean, reach * math.sqrt(variance))
    low, high = sorted(np.clip(np.copysign(1, gap) * np.array(ends), -predicted, 1 - predicted).tolist())
    # Luck is a few standard errors. It is no part of an error that all rows share, which may be most of the gap.
    luck = (z - selected_mean(z, critical)) * min(abs(gap) / z, math.sqrt(max(null_variance / weight**2, variance)))
    effect = min(max(gap - math.copysign(luck, gap), low), high)
    return {"predicted": predicted, "observed": observed, "effect": effect, "low": low, "high": high}
