"""Several yes-or-no labels per row, each with its own probability."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from calibrant.kernels.jit import Array
from calibrant.predictions.arrays import check_row_order, missing, to_array
from calibrant.predictions.cases import checked_axis
from calibrant.predictions.errors import InputError, listed, quoted
from calibrant.predictions.labels import one_label, rows_labelled, text_columns, to_classes, to_labels
from calibrant.predictions.predictions import Predictions
from calibrant.predictions.scores import Scores, declared_scores, to_scores


class MultiLabel:
    """Checked scores for labels that do not exclude one another.

    Args:
        y: 0 or 1 for each row and label, (n, L). NaN or None marks a label that is not known.
        probs: Each label's probability, in the same shape.
        logits: Each label's log-odds, in place of `probs`.
        classes: The labels' names. By default a data frame's column names, or else numbers from 0.
        ignore_index: A further value of `y` that marks a label as not known, such as -1.
        class_axis: The axis of the labels, where the arrays have more than two, as in (n, L, H, W).
        mask: True for the rows to measure; or, in the shape of `y`, for the entries.
        **rows: `sample_weight`, `ids`, `by` and `cluster`, as in `Predictions`.

    Attributes:
        labels: Each label's binary `Predictions`, of the rows where it is known.
    """

    def __init__(
        self,
        y: Any,
        probs: Any = None,
        *,
        logits: Any = None,
        classes: Any = None,
        ignore_index: Any = None,
        class_axis: int | None = None,
        mask: Any = None,
        name: str | None = None,
        notes: Sequence[str] = (),
        _leave_out: Sequence[tuple[str, Array]] = (),
        **rows: Any,
    ) -> None:
        self.name, self.notes = name, tuple(notes)
        self.kind, given = declared_scores(probs, logits, None)
        check_row_order(y=y, **{self.kind: given}, mask=mask, **rows)
        scores, truth = to_scores(given, self.kind), to_labels(y)
        axis = _label_axis(scores.values, truth, class_axis)
        mask = None if mask is None else to_array(mask, "mask")
        self.n = scores.values.size // scores.values.shape[axis]
        self.labels: dict[str, Predictions] = {}
        unknown = []
        for k, (label, place) in enumerate(_names(given, y, classes, truth.shape[axis])):
            column = _plane(truth, place, axis)
            is_known = ~missing(column)
            if ignore_index is not None:
                is_known &= ~rows_labelled(column.ravel(), one_label(ignore_index, "ignore_index")).reshape(
                    column.shape
                )
            if not is_known.any():
                unknown.append(label)
                continue
            keywords: dict[str, Any] = {self.kind: Scores(_plane(scores.values, k, axis), scores.precision), **rows}
            try:
                self.labels[label] = Predictions(
                    column,
                    class_axis="none" if column.ndim > 1 else None,
                    mask=_plane(mask, place, axis) if mask is not None and mask.shape == truth.shape else mask,
                    name=label,
                    _leave_out=[*_leave_out, ("missing label", ~is_known)],
                    **keywords,
                )
            except InputError as error:
                raise _for_label(error, k) from None
        if not self.labels:
            raise InputError("every label is missing", "Give rows to measure.", argument="y")
        if unknown:
            self.notes += (f"Left out, because no row gives them: the labels {listed(unknown)}.",)

    def __len__(self) -> int:
        return int(self.n)

    def __repr__(self) -> str:
        name = "" if self.name is None else f"{self.name!r}, "
        return f"MultiLabel({name}{self.n:,} rows of {self.kind}, {len(self.labels):,} labels)"


def _plane(array: Array, k: int, axis: int) -> Array:
    return np.ascontiguousarray(np.moveaxis(array, axis, 0)[k])


def _label_axis(scores: Array, truth: Array, class_axis: int | None) -> int:
    if scores.size == 0:
        raise InputError("there are no rows", "Give at least one prediction.")
    if scores.ndim < 2:
        raise InputError("there is one score per row, not one for each of several labels", "Measure it as one label.")
    if scores.shape != truth.shape:
        problem = f"the shape is {truth.shape}, and the scores' is {scores.shape}"
        raise InputError(problem, "Give both one entry for each row and label.", argument="y")
    if class_axis is None and scores.ndim > 2:
        problem = f"the shape {scores.shape} does not show which axis holds the labels"
        raise InputError(problem, "Name it with class_axis=.", argument="y", file_remedy="Name it with --class-axis.")
    return checked_axis(1 if class_axis is None else class_axis, scores.ndim)


def _names(scores: Any, y: Any, classes: Any, count: int) -> list[tuple[str, int]]:
    """Each score column's name, and its column of `y`: the one of that name, if two frames share their names."""
    of_scores, of_y = text_columns(scores), text_columns(y)
    places = list(range(count))
    if of_scores and of_y and set(of_scores) & set(of_y):
        if stray := [name for name in of_scores if name not in of_y]:
            raise InputError(f"no column is named {quoted(stray[0])}, as one of the scores' is", argument="y")
        places = [of_y.index(name) for name in of_scores]
    names = ([of_y[k] for k in places] if of_y else of_scores or places) if classes is None else classes
    return list(zip(map(str, to_classes(names, count)), places, strict=True))


def _for_label(error: InputError, column: int) -> InputError:
    if error.row is not None and error.argument in ("y", "probs", "logits"):
        error.column = column
        if error.argument == "y":
            error.remedy = "Each label is 0 or 1. To mask another value, pass it as ignore_index=."
            error.file_remedy = "Each label is 0 or 1. To mask another value, pass it as --ignore-index."
    return error


def single_label(predictions: Predictions | MultiLabel) -> Predictions:
    """For work that is defined for one label per row."""
    if isinstance(predictions, Predictions):
        return predictions
    raise InputError(
        f"{predictions.name or 'the input'} has several labels per row, and this works on one",
        "Choose a label, with --probs COL --label COL or .labels[NAME]; a plain `calibrant report` shows them all.",
    )
