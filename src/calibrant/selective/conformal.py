"""Conformal scores of classes, and the threshold on them that a coverage needs."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from calibrant._base.types import Array, read_only
from calibrant._kernels.sets import adaptive_scores, adaptive_sets

Method = Literal["lac", "aps", "raps"]

_ROUNDING = 1 - 1e-14  # So that 10 x 0.9 is 9, and not just over.


@dataclass(frozen=True)
class ConformalScore:
    """How badly a class fits a row. A set holds the classes whose score is at most a threshold.

    "lac" is 1 - p. "aps" is the mass of the likelier classes, plus a random part of the class's own.
    "raps" adds `penalty` for each rank beyond `free_ranks`. The random part is a hash of the row and of `seed`,
    so that a row has one set, alone or in any batch.
    """

    method: Method
    penalty: float = 0.0
    free_ranks: int = 0
    seed: int = 0

    def of_labels(self, probabilities: Array, labels: Array) -> Array:
        if self.method == "lac":
            return np.asarray(1 - probabilities[np.arange(len(labels)), labels])
        out = np.empty(len(labels))
        adaptive_scores(read_only(probabilities), read_only(labels), self.seed, self.penalty, self.free_ranks, out)
        return out

    def within(self, probabilities: Array, limits: Array, out: Array) -> None:
        """Whether each class's score is at most its limit. `limits` is broadcast over rows and classes."""
        if self.method == "lac":
            np.greater_equal(probabilities, 1 - limits, out=out)
        else:
            extremes = np.broadcast_to(np.column_stack([limits.min(axis=1), limits.max(axis=1)]), (len(out), 2))
            limits = np.broadcast_to(limits, out.shape)
            adaptive_sets(read_only(probabilities), limits, extremes, self.seed, self.penalty, self.free_ranks, out)


def loosened(thresholds: Array) -> Array:
    """By enough that a score which ties with its threshold stays in, though it was stored at another precision."""
    return np.asarray(thresholds + np.minimum(4e-6 * np.minimum(thresholds, np.abs(1 - thresholds)), 1e-7) + 1e-15)


def rank_needed(n: int, coverage: float) -> int:
    """Which of n scores, from the least, is the threshold. Beyond n, it is infinite."""
    return math.ceil((n + 1) * coverage * _ROUNDING)


def units_needed(coverage: float) -> int:
    """The fewest rows, or clusters, that give a finite threshold."""
    return math.ceil(1 / (1 - coverage) * (1 - 1e-9)) - 1


def conformal_threshold(scores: Array, clusters: Array | None, coverage: float) -> float:
    """Each row, or each cluster, has a weight of 1, and so has the unseen one, whose score may be infinite."""
    if clusters is None:
        rank = rank_needed(len(scores), coverage)
        return float(np.partition(scores, rank - 1)[rank - 1]) if rank <= len(scores) else math.inf
    _, numbers, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    if rank_needed(len(sizes), coverage) > len(sizes):
        return math.inf
    order = np.argsort(scores)
    reached = np.cumsum(1 / sizes[numbers[order]], dtype=np.longdouble)
    return float(scores[order[np.searchsorted(reached[:-1], (len(sizes) + 1) * coverage * _ROUNDING)]])
