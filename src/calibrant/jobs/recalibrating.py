"""A batch of a file's rows, with recalibrated probabilities in place of its scores."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from calibrant.jobs.writing import Content
from calibrant.kernels.jit import Array
from calibrant.predictions import InputError
from calibrant.predictions.errors import quoted
from calibrant.readers.cells import as_numbers
from calibrant.readers.columns import ScoreColumns
from calibrant.readers.labels import among
from calibrant.readers.names import label_value
from calibrant.readers.options import ReadOptions
from calibrant.readers.scores import ReadScores, read_score_columns
from calibrant.readers.sources import Batch, Column
from calibrant.recalibrate import Calibrator
from calibrant.recalibrate.forms import taken
from calibrant.recalibrate.prior import checked_prior


class Recalibrated(NamedTuple):
    """What became of a batch."""

    n: int
    n_missing: int
    columns: list[str]
    not_copied: list[str]
    prior: dict[str, float] | None


@dataclass(frozen=True)
class Recalibrating:
    """`is_bare` says that the input is an array with no name, and `ending` is the output's."""

    calibrator: Calibrator
    chosen: ScoreColumns
    options: ReadOptions
    prior: str | None
    is_bare: bool
    ending: str

    def __call__(self, batch: Batch) -> tuple[Content, Recalibrated]:
        try:
            scores = read_score_columns(self.chosen, batch, self.options)
            scores = scores._replace(values=np.asarray(_widened(scores.values)))
            classes = self._classes(scores)
            probabilities, n, prior = self._probabilities(scores, classes, batch)
        except InputError as error:
            if error.argument == "--prior":
                raise
            named = [str(error.argument)] if error.argument in batch.columns else self.chosen.names
            raise batch.restated(error, [] if error.row is None else named) from None
        not_copied = [name for name, column in batch.items() if len(column) != len(probabilities)]
        kept = {name: column for name, column in batch.items() if name not in not_copied}
        if self.ending == ".npy" and len(kept) > len(self.chosen.names):
            raise InputError("a bare array would lose the other columns", "Write a table or .npz.", argument="-o")
        names = [] if self.ending == ".npy" else self._names(scores, classes, set(kept))
        content = self._frame(kept, scores, probabilities, names) if names else probabilities
        return content, Recalibrated(n, len(probabilities) - n, names, not_copied, prior)

    def _probabilities(
        self, scores: ReadScores, classes: Sequence[Hashable] | None, batch: Batch
    ) -> tuple[Array, int, dict[str, float] | None]:
        """With NaN in a row that is dropped; the count of the others; and the class shares that were adjusted to."""
        values, axis = scores.values, self.options.class_axis
        rows: slice | Array = slice(None)
        if self.options.drop_missing and (is_missing := np.isnan(values).any(tuple(range(1, values.ndim)))).any():
            rows = np.flatnonzero(~is_missing)
        n = len(values) if isinstance(rows, slice) else len(rows)
        if not n:
            return np.full(values.shape, np.nan), 0, None
        inputs: dict[str, Any] = {
            scores.kind: taken(scores.as_scores(), rows),
            "classes": classes,
            "class_axis": None if axis is None else label_value(axis.lower()),
        }
        weights = self._weights(batch)
        try:
            shares = self._shares(inputs, None if weights is None else weights[rows])
            found = self.calibrator.predict_proba(**inputs, prior=shares)
        except InputError as error:
            error.row = error.row if error.row is None or isinstance(rows, slice) else int(rows[error.row])
            raise
        if n < len(values):
            recalibrated, found = found, np.full(values.shape, np.nan)
            found[rows] = recalibrated
        prior = None if shares is None else dict(zip(self.calibrator.class_names, shares.tolist(), strict=True))
        return found, n, prior

    def _weights(self, batch: Batch) -> Array | None:
        if (name := self.options.weight) is None:
            return None
        if name not in batch.columns:
            raise InputError(f"there is no column {quoted(name)}", "Check --weight.")
        return as_numbers(batch.columns[name], name, is_score=False)

    def _shares(self, inputs: dict[str, Any], weights: Array | None) -> Array | None:
        if self.prior is None:
            return None
        if self.prior == "estimate":
            return np.array(self.calibrator.estimate_prior(**inputs, sample_weight=weights).prior)
        return checked_prior(list(map(label_value, self.prior.split(","))), self.calibrator.n_classes, "--prior")

    def _classes(self, scores: ReadScores) -> Sequence[Hashable] | None:
        """What the file says of its columns' classes, for the calibrator to hold against its own."""
        if scores.classes is not None:
            return scores.classes
        if sorted(self.chosen.names) == sorted(self.calibrator.class_names):
            return self.chosen.names
        stated = self.options.pos_label or self.chosen.lone_class
        if stated is not None and self.calibrator.view == "positive-class" and scores.values.ndim == 1:
            _check_is_positive(stated, self.calibrator.classes or (0, 1))
        return None

    def _names(self, scores: ReadScores, classes: Sequence[Hashable] | None, present: set[str]) -> list[str]:
        """Probabilities keep their columns' names. Other scores give way to names that say what the new ones are."""
        old, fitted = self.chosen.names, self.calibrator
        is_one_column = scores.values.ndim != 2 or (not self.is_bare and len(old) == 1 and not classes)
        are_logs = scores.kind == "logits" or any(re.search("log.?prob", name, re.IGNORECASE) for name in old)
        if not (self.is_bare or are_logs or self.options.percent) and (is_one_column or len(old) > 1):
            return old
        if scores.kind == "confidence":
            names = ["confidence"]
        elif scores.values.ndim == 1:
            names = [f"prob_{fitted.class_names[1]}" if fitted.classes else "prob"]
        elif is_one_column:
            names = ["probs"]
        else:
            as_fitted = fitted.class_names[:: -1 if fitted.positive_column == 0 else 1]
            names = [f"prob_{name}" for name in classes or as_fitted]
        while (present - set(old)) & set(names):
            names = [f"calibrated-{name}" for name in names]
        return names

    def _frame(
        self, columns: Mapping[str, Column], scores: ReadScores, probabilities: Array, names: list[str]
    ) -> pl.DataFrame:
        old, has_gaps = self.chosen.names, self.options.drop_missing
        parts = [probabilities] if len(names) == 1 else np.ascontiguousarray(probabilities.T)
        new = [pl.Series(name, part, nan_to_null=has_gaps) for name, part in zip(names, parts, strict=True)]
        given = columns[old[0]]
        is_listed = isinstance(given, pl.Series) and given.dtype in (pl.List, pl.String)
        if is_listed and len(new) == 1 and probabilities.ndim == 2 and self.ending != ".npz":
            lists = new[0].arr.to_list()
            new = [lists if scores.choices is None else lists.list.head(pl.lit(pl.Series(scores.choices)))]
        replaced = dict(zip(old, [new] if len(old) == 1 else [[column] for column in new], strict=True))
        groups = (replaced.get(name) or [pl.Series(name, _widened(column))] for name, column in columns.items())
        return pl.DataFrame([column for group in groups for column in group])


def _check_is_positive(stated: str, classes: Sequence[Hashable]) -> None:
    """A map for one class's score is wrong for the other's. A name that the calibrator lacks could be either."""
    found = among(classes)(stated)
    is_place = found == 1 and all(isinstance(name, str) for name in classes)
    if found != classes[1] and not is_place:
        positive = quoted(str(classes[1]))
        problem = f"the calibrator is for the score of class {positive}, not {quoted(stated)}"
        raise InputError(problem, f"If these are that class's scores, pass --pos-label {positive}.")


def _widened(column: Column) -> Column:
    """Polars has no bfloat16."""
    return column.astype(np.float32) if isinstance(column, np.ndarray) and column.dtype.kind == "V" else column
