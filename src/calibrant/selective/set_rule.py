"""Which classes go into each row's conformal set."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant.data.arrays import numbered
from calibrant.data.predictions import Predictions
from calibrant.data.scores import Scores, score_rows, two_columns
from calibrant.evaluation.groups import group_names
from calibrant.recalibration.calibrator import Calibrator, as_fitted
from calibrant.recalibration.maps import each_block, unlabelled
from calibrant.selective.conformal import ConformalScore, loosened

Per = Literal["class", "group"] | None


class SetRows(NamedTuple):
    """Scores as a calibrator reads them, with the column of each of its classes, and each row's group."""

    reader: Calibrator
    scores: Scores
    places: list[int] | None
    groups: list[str]
    group_numbers: Array | None

    @classmethod
    def of(cls, reader: Calibrator, scores: Scores, places: list[int] | None, by: Array | None) -> "SetRows":
        names, numbers = (np.empty(0), None) if by is None else numbered(by, "by")
        return cls(reader, scores, places, group_names(names), numbers)

    @classmethod
    def labelled(cls, reader: Calibrator, predictions: Predictions) -> tuple["SetRows", Array]:
        """With each row's class, numbered as the calibrator numbers them."""
        _, rows, scores, places = as_fitted(reader, predictions)
        labels = rows.labels if places is None else np.argsort(places)[rows.labels]
        return cls.of(reader, scores, places, predictions.by), labels

    def take(self, rows: slice | Array) -> "SetRows":
        numbers = None if self.group_numbers is None else self.group_numbers[rows]
        return self._replace(scores=score_rows(self.scores, rows), group_numbers=numbers)

    def each_block(self, work: Callable[[Array, slice], object]) -> None:
        """Call `work(probabilities, rows)` on blocks that stay in cache, with a column for each fitted class."""

        def on_block(rows: slice) -> None:
            found = self.reader._recalibrated(score_rows(self.scores, rows), self.places)
            if self.reader.view == "positive-class":  # One column or two, a row has one set.
                found = two_columns(found if found.ndim == 1 else found[:, 1], "probs")
            work(found, rows)

        try:
            each_block(on_block, len(self.scores.values), self.scores.width)
        except InputError:
            unlabelled(self.scores, self.reader.kind)  # This counts rows from the first, not from the block's.
            raise

    def label_scores(self, score: ConformalScore, labels: Array) -> Array:
        out = np.empty(len(labels))
        if len(labels):
            self.each_block(lambda p, rows: np.copyto(out[rows], score.of_labels(p, labels[rows])))
        return out


@dataclass(frozen=True)
class SetRule:
    """A score with its thresholds: one, or one for each class or group, by name. None is infinite."""

    score: ConformalScore
    per: Per
    thresholds: Mapping[str, float | None]

    def limits(self, rows: SetRows) -> Array:
        """An array that broadcasts over rows and classes. A group that was not seen gets every class."""
        if self.per == "group" and rows.group_numbers is None:
            raise InputError("each group has its own threshold", f"Give each row's group with {option('by')}.")
        names = rows.groups if self.per == "group" else self.thresholds
        found = loosened(np.array([math.inf if (t := self.thresholds.get(name)) is None else t for name in names]))
        return found[rows.group_numbers, None] if self.per == "group" else found[None, :]

    def label_limits(self, rows: SetRows, labels: Array) -> Array:
        """The limit on the score of each row's own label."""
        n = len(labels)
        return np.asarray(np.broadcast_to(self.limits(rows), (n, rows.reader.n_classes))[np.arange(n), labels])

    def each_block(self, rows: SetRows, work: Callable[[Array, slice], object], out: Array | None = None) -> None:
        """Call `work(sets, rows)`. The sets are written into `out`, if it is given."""
        limits, choices = self.limits(rows), rows.scores.choices

        def on_block(probabilities: Array, part: slice) -> None:
            sets = np.empty(probabilities.shape, bool) if out is None else out[part]
            self.score.within(probabilities, limits if len(limits) == 1 else limits[part], sets)
            if choices is not None:
                sets &= np.arange(sets.shape[1]) < choices[part, None]
            work(sets, part)

        rows.each_block(on_block)
