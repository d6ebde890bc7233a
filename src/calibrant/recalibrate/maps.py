"""What every fitted map is, and what every fit shares."""

import dataclasses
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from calibrant.kernels.jit import Array
from calibrant.predictions import Kind, Predictions
from calibrant.predictions.errors import plural
from calibrant.predictions.rows import Rows
from calibrant.recalibrate.forms import as_probabilities
from calibrant.recalibrate.progress import Progress

UNDERFLOW = 746.0  # exp(-746) is 0.
ENDLESS = 1e100  # A wider gap in logits counts as infinite, so that no sum of gaps overflows.


@dataclass
class Job:
    """What one fit is told besides its rows, and what it has to say."""

    n_bins: int | None = None
    progress: Progress = field(default_factory=Progress)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Map(ABC):
    """A method's parameters, which are its fields: floats, None or float64 arrays."""

    READS_MATRIX: ClassVar[bool]  # Or else one score per row.
    IS_THREADED: ClassVar[bool] = False  # Whether one call uses every core by itself.

    @classmethod
    @abstractmethod
    def fit(cls, predictions: Predictions, job: Job) -> Self: ...

    @abstractmethod
    def __call__(self, scores: Array, kind: Kind, out: Array) -> object:
        """Fill `out` with the new probabilities of a block of checked scores. Both are C-contiguous."""

    @abstractmethod
    def is_valid(self, n_classes: int) -> bool:
        """Whether finite parameters read from a file have the shapes and ranges that a fit gives."""

    def parameters(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in dataclasses.fields(self)}


@dataclass(frozen=True, eq=False)
class Unchanged(Map):
    """The model's own probabilities."""

    READS_MATRIX = True

    @classmethod
    def fit(cls, predictions: Predictions, job: Job) -> Self:
        predictions.pairs  # noqa: B018 - checks the scores
        return cls()

    def __call__(self, scores: Array, kind: Kind, out: Array) -> object:
        return as_probabilities(scores, kind, out)

    def is_valid(self, n_classes: int) -> bool:
        return True


def effective_rows(weights: Array | None, n: int) -> float:
    """How many unweighted rows these are worth (Kish). Smoothing and penalties count in these."""
    return n if weights is None else float(weights.sum() ** 2 / np.square(weights).sum())


def least_mask(typical_gap: float) -> float:
    """The gap in logits from which a score is a mask such as -1e9, which stands for a probability of 0."""
    return min(max(UNDERFLOW, 100 * typical_gap), ENDLESS)


def certain_errors(predictions: Predictions, mask: float = math.inf) -> tuple[int, float]:
    """How many outcomes had probability 0, and the largest loss of the others. Bad scores are refused."""

    def of(rows: Rows, _: slice) -> tuple[int, float]:
        if (largest := float(rows.nll.max())) < mask:
            return 0, largest
        possible = rows.nll < mask
        return int(np.count_nonzero(~possible)), float(rows.nll.max(where=possible, initial=0))

    counts, losses = zip(*predictions.map_rows(of, with_losses=True), strict=True)
    return sum(counts), max(losses)


def limit_on_gaps(n_errors: int, largest_loss: float, n_classes: int, job: Job) -> float | None:
    """Where an outcome had probability 0, the gap in logits to read such a 0 as: no scaling could mend it otherwise.

    It makes that outcome half as likely as the least likely of the others, and at most 0.01 / K.
    """
    if not n_errors:
        return None
    limit = max(largest_loss + math.log(2), math.log(100 * n_classes))
    job.notes.append(
        f"The outcome had probability 0 in {plural(n_errors, 'row')}, "
        f"so odds longer than exp({limit:.3g}) to 1 are read as those odds."
    )
    return limit


def are_numbers(*values: object) -> bool:
    return all(isinstance(value, float) for value in values)


def has_shape(value: object, *shape: int) -> bool:
    return isinstance(value, np.ndarray) and value.shape == shape
