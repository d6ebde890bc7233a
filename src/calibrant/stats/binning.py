"""Where the bins' edges lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, TypedDict

import numpy as np

from calibrant._base.errors import InputError, check_choice, check_count
from calibrant._base.types import Array, Seed, read_only
from calibrant._base.wording import plural
from calibrant.data.arrays import to_numbers
from calibrant.data.predictions import Inputs
from calibrant.data.rows import Pairs
from calibrant.data.scores import rounded

Strategy = Literal["uniform", "quantile"]

DEFAULT_BINS = 15
MOST_BINS = 10_000
# Cumulative weights carry rounding, which must not move an edge that falls exactly between two rows.
MASS_SLACK = 1e-11

# Either takes about a gigabyte.
_MOST_CELLS, _MOST_UNIT_CELLS = 1 << 21, 1 << 26


class BinOptions(TypedDict, total=False):
    """The keywords for matching published numbers. `Binning` describes them."""

    edges: Any
    closed: Literal["right", "left"]
    ties: Literal["together", "split"]


class BinnedInputs(Inputs, BinOptions, total=False):
    """The less common keywords of `Predictions` and of `Binning`."""


class ReportInputs(BinnedInputs, total=False):
    """With the keywords that `evaluate` and `check` spell out, for the types of their overloads."""

    sample_weight: Any
    by: Any
    cluster: Any
    n_bins: int
    strategy: Strategy
    confidence_level: float
    rng: Seed


@dataclass(frozen=True)
class Binning:
    """How rows are put into bins.

    Attributes:
        n_bins: How many bins.
        strategy: "uniform" for equal width, "quantile" for equal mass.
        edges: Rising edges from 0 to 1, in place of the two above.
        closed: The side of a bin that includes its edge. 0 is always in the first bin and 1 in the last.
        ties: For equal mass: keep equal values "together", or "split" them by row order.
    """

    n_bins: int = DEFAULT_BINS
    strategy: Strategy = "uniform"
    edges: tuple[float, ...] | None = None
    closed: Literal["right", "left"] = "right"
    ties: Literal["together", "split"] = "together"

    def __post_init__(self) -> None:
        check_count("n_bins", self.n_bins, MOST_BINS)
        check_choice("strategy", self.strategy, ("uniform", "quantile"))
        check_choice("closed", self.closed, ("right", "left"))
        check_choice("ties", self.ties, ("together", "split"))
        if self.ties == "split" and self.strategy != "quantile":
            raise InputError("only equal-mass bins can split ties", "Use the quantile strategy.", argument="ties")
        if self.edges is not None:
            edges = _checked_edges(self.edges)
            if self.strategy != "uniform" or self.n_bins not in (DEFAULT_BINS, len(edges) - 1):
                raise InputError(
                    "they fix the bins", "Leave out the number of bins and the strategy.", argument="edges"
                )
            object.__setattr__(self, "edges", edges)
            object.__setattr__(self, "n_bins", len(edges) - 1)

    @classmethod
    def popped(cls, n_bins: int, strategy: Strategy, options: Any) -> "Binning":
        """The binning that a public function was asked for. Its keywords are taken out of `options`."""
        given = {name: options.pop(name) for name in BinOptions.__optional_keys__ & options.keys()}
        return cls(n_bins, strategy, **given)

    @property
    def is_equal_width(self) -> bool:
        return self.strategy == "uniform" and self.edges is None

    @property
    def fixed_edges(self) -> Array:
        """Those of the uniform strategy, which do not depend on the rows."""
        return equal_width_edges(self.n_bins) if self.edges is None else np.array(self.edges)

    def as_fixed(self) -> "Binning":
        """These bins if their edges are fixed, and otherwise as many of equal width."""
        return self if self.strategy == "uniform" else Binning(self.n_bins, closed=self.closed)

    def edges_for(self, pairs: Pairs) -> Array:
        """The n_bins + 1 edges, from 0 to 1. Equal-mass edges repeat where values are tied."""
        if self.strategy == "uniform":
            return self.fixed_edges
        ranked, steps = pairs.ranked, np.arange(1, self.n_bins)
        if ranked.weights is None:
            ranks = self.edge_ranks(len(ranked))
        else:
            reached = ranked.weight_reached
            ranks = np.searchsorted(reached, steps * (reached[-1] / self.n_bins * (1 - MASS_SLACK)))
        return np.concatenate([[0.0], ranked.values[ranks], [1.0]])

    def edge_ranks(self, n: int | Array) -> Array:
        """The places of the inner equal-mass edges among n sorted rows of equal weight."""
        return np.asarray((np.arange(1, self.n_bins) * n - 1) // self.n_bins)

    def thresholds(self, edges: Array, precision: int, dtype: Any) -> Array:
        """What a value must exceed to leave each bin: the inner edges, rounded as the values were."""
        if self.is_equal_width:
            return _equal_width_thresholds(self.n_bins, self.closed, precision, dtype)
        return _thresholds(edges, self.closed, precision, dtype)

    def __str__(self) -> str:
        scheme = "given" if self.edges else "equal-width" if self.strategy == "uniform" else "equal-mass"
        notes = ", closed on the left" * (self.closed == "left") + ", ties split" * (self.ties == "split")
        return plural(self.n_bins, f"{scheme} bin") + notes


@lru_cache(maxsize=64)
def equal_width_edges(n_bins: int) -> Array:
    return read_only(np.arange(n_bins + 1) / n_bins)


@lru_cache(maxsize=64)
def _equal_width_thresholds(n_bins: int, closed: str, precision: int, dtype: Any) -> Array:
    return _thresholds(equal_width_edges(n_bins), closed, precision, dtype)


def _thresholds(edges: Array, closed: str, precision: int, dtype: Any) -> Array:
    inner = rounded(edges[..., 1:-1], precision).astype(dtype)
    return read_only(inner if closed == "right" else np.nextafter(inner, -1))


def _checked_edges(given: Any) -> tuple[float, ...]:
    edges = to_numbers(given, "edges").astype(np.float64)
    is_list = edges.ndim == 1 and 2 <= edges.size <= MOST_BINS + 1
    if not (is_list and edges[0] == 0 and edges[-1] == 1 and (np.diff(edges) > 0).all()):
        remedy = f"Give 2 to {MOST_BINS + 1:,} numbers, such as 0, 0.5, 0.9, 1."
        raise InputError("they must rise from 0 to 1", remedy, argument="edges")
    return tuple(edges.tolist())


def check_size(count: int, what: str, binning: Binning, n_units: int = 0) -> None:
    """Refuse, before any work, to measure `count` groups, classes or labels that have `n_units` units in all."""
    cells, most = (n_units, _MOST_UNIT_CELLS) if count * binning.n_bins <= _MOST_CELLS else (count, _MOST_CELLS)
    if cells * binning.n_bins > most:
        problem = f"{count:,} {what} on {binning.n_bins:,} bins are too many{' with these clusters' * (cells > count)}"
        raise InputError(problem, f"Use at most {plural(max(most // cells, 1), 'bin')}, or fewer {what}.")


def common_binning(parts: Sequence[Pairs], binning: Binning) -> Binning:
    """One set of edges for several models or groups: equal-mass edges come from all their rows together."""
    if binning.strategy == "uniform":
        return binning
    values = np.concatenate([part.values for part in parts])
    is_weighted = any(part.weights is not None for part in parts)
    weights = (
        np.concatenate([np.ones(len(p)) if p.weights is None else p.weights for p in parts]) if is_weighted else None
    )
    pooled = (
        parts[0] if len(parts) == 1 else Pairs(values, np.zeros(len(values), np.uint8), weights, parts[0].precision)
    )
    return Binning(edges=tuple(np.unique(binning.edges_for(pooled))), closed=binning.closed)
