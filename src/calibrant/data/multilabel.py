"""Several yes-or-no labels per row, each with its own probability."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from calibrant._base.errors import InputError, NoRowsError, by_route, option
from calibrant._base.types import Array, ColumnRoles
from calibrant._base.wording import listed
from calibrant.data.arrays import check_row_order, computed_together, missing, to_array
from calibrant.data.cases import checked_axis
from calibrant.data.frames import in_order_of, label_places
from calibrant.data.labels import one_label, rows_labelled, text_columns, to_classes, to_labels
from calibrant.data.predictions import Predictions, as_predictions
from calibrant.data.scores import Scores, declared_scores, to_scores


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
        sample_weight, ids, by, cluster, name, columns, notes: As in `Predictions`.

    Attributes:
        labels: Each label's binary `Predictions`, of the rows where it is known.
        names: All the labels' names, in order.
        unmeasured: For a label that has no row to measure, how many were left out, by reason.

    >>> MultiLabel([[1, 0], [1, 1]], [[0.9, 0.2], [0.8, 0.6]], classes=["cough", "fever"])
    MultiLabel(2 rows of probs, 2 labels)
    """

    @computed_together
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
        sample_weight: Any = None,
        ids: Any = None,
        by: Any = None,
        cluster: Any = None,
        name: str | None = None,
        columns: ColumnRoles | None = None,
        notes: Sequence[str] = (),
        _leave_out: Sequence[tuple[str, Array]] = (),
    ) -> None:
        rows = {"sample_weight": sample_weight, "ids": ids, "by": by, "cluster": cluster}
        self.name, self.columns, self.notes = name, dict(columns or {}), tuple(notes)
        self.kind, given = declared_scores(probs, logits, None)
        check_row_order(y=y, **{self.kind: given}, mask=mask, **rows)
        given = in_order_of(classes, given)
        scores, truth = to_scores(given, self.kind), to_labels(y)
        axis = _label_axis(scores.values, truth, class_axis)
        mask = None if mask is None else to_array(mask, "mask")
        self.n = scores.values.size // scores.values.shape[axis]
        self.labels: dict[str, Predictions] = {}
        self.unmeasured: dict[str, Mapping[str, int]] = {}
        places = _names(given, y, classes, truth.shape[axis])
        self.names = [label for label, _ in places]
        for k, (label, place) in enumerate(places):
            column = _plane(truth, place, axis)
            is_known = ~missing(column)
            if ignore_index is not None:
                is_known &= ~rows_labelled(column.ravel(), one_label(ignore_index, "ignore_index")).reshape(
                    column.shape
                )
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
            except NoRowsError as error:
                self.unmeasured[label] = error.left_out
            except InputError as error:
                raise _for_label(error, k) from None
        if not self.labels:
            raise NoRowsError.after(self.unmeasured[self.names[0]], "y")
        self.notes += unknown_note(list(self.unmeasured))

    def __len__(self) -> int:
        return int(self.n)

    def __repr__(self) -> str:
        name = "" if self.name is None else f"{self.name!r}, "
        return f"MultiLabel({name}{self.n:,} rows of {self.kind}, {len(self.labels):,} labels)"


def unknown_note(labels: Sequence[str]) -> tuple[str, ...]:
    return (f"Left out, because no row gives them: the labels {listed(labels)}.",) if labels else ()


def _plane(array: Array, k: int, axis: int) -> Array:
    return np.ascontiguousarray(np.moveaxis(array, axis, 0)[k])


def _label_axis(scores: Array, truth: Array, class_axis: int | None) -> int:
    if scores.size == 0:
        raise NoRowsError.after({})
    if scores.ndim < 2:
        raise InputError("there is one score per row, not one for each of several labels", "Measure it as one label.")
    if scores.shape != truth.shape:
        problem = f"the shape is {truth.shape}, and the scores' is {scores.shape}"
        raise InputError(problem, "Give both one entry for each row and label.", argument="y")
    if class_axis is None and scores.ndim > 2:
        problem = f"the shape {scores.shape} does not show which axis holds the labels"
        raise InputError(problem, f"Name it with {option('class_axis')}.", argument="y")
    return checked_axis(1 if class_axis is None else class_axis, scores.ndim)


def _names(scores: Any, y: Any, classes: Any, count: int) -> list[tuple[str, int]]:
    """Each score column's name, and its column of `y`: the one of that name, if two frames share their names."""
    places = label_places(y, scores, None if classes is None else to_classes(classes, count)) or list(range(count))
    of_y = text_columns(y)
    names = (
        ([of_y[k] for k in places] if of_y else text_columns(scores) or range(count)) if classes is None else classes
    )
    return list(zip(map(str, to_classes(names, count)), places, strict=True))


def _for_label(error: InputError, column: int) -> InputError:
    if error.row is not None and error.argument in ("y", "probs", "logits"):
        error.column = column
        if error.argument == "y":
            error.remedy = f"Each label is 0 or 1. To mask another value, pass it as {option('ignore_index')}."
    return error


def first_label(rows: Predictions | MultiLabel) -> Predictions:
    """The rows themselves or, of several labels, the first one's, which shows what they all share."""
    return next(iter(rows.labels.values())) if isinstance(rows, MultiLabel) else rows


def single_label(predictions: Predictions | MultiLabel) -> Predictions:
    """The predictions, for work that is defined for one label per row. Others are refused."""
    if isinstance(predictions, Predictions):
        return predictions
    raise InputError(
        f"{predictions.name or 'the input'} has several labels per row, and this works on one",
        by_route(
            "Choose one from its .labels, or measure them all with cb.evaluate_multilabel.",
            f"Choose a label with {option('probs', 'COL')} {option('label', 'COL')}; a plain report shows them all.",
        ),
    )


def as_multilabel(y: Any, probs: Any = None, **inputs: Any) -> MultiLabel:
    """A public function's arguments as `MultiLabel`."""
    given = {name: value for name, value in {"probs": probs, **inputs}.items() if value is not None}
    if isinstance(y, MultiLabel) and given:
        raise InputError(
            "it cannot be given beside a MultiLabel", "Pass it when that is read.", argument=next(iter(given))
        )
    return y if isinstance(y, MultiLabel) else MultiLabel(y, **given)


def given_rows(y: Any, probs: Any, **inputs: Any) -> Predictions | MultiLabel:
    """A public function's arguments, where it takes a `MultiLabel` too."""
    return (as_multilabel if isinstance(y, MultiLabel) else as_predictions)(y, probs, **inputs)
