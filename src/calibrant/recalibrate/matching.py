"""Hold new scores against what a calibrator was fitted on: their kind, source, shape and classes."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant.kernels.jit import Array
from calibrant.predictions import InputError, Kind
from calibrant.predictions.cases import ClassAxis, checked_axis
from calibrant.predictions.errors import listed, plural, quoted
from calibrant.predictions.labels import text_columns, to_classes
from calibrant.predictions.scores import Scores, shaped_scores

if TYPE_CHECKING:
    from calibrant.recalibrate.calibrator import Calibrator

KIND_WORDS = {"probs": "probabilities", "logits": "logits", "confidence": "confidences"}


def check_kind(fitted: "Calibrator", kind: Kind) -> None:
    if kind != fitted.kind:
        problem = f"the calibrator was fitted on {KIND_WORDS[fitted.kind]}, not {KIND_WORDS[kind]}"
        remedy = "Pass the same kind of score with {}, or fit again on this kind."
        raise InputError(problem, remedy.format(f"{fitted.kind}="), file_remedy=remedy.format(f"--{fitted.kind}"))


def are_other_sources(first: str | None, second: str | None) -> bool:
    """A run may lose a few of its samples, so "across 4 to 5 samples" is the same as "across 5 samples"."""
    return bool(first and second and re.sub(r"\b\d+ to ", "", first) != re.sub(r"\b\d+ to ", "", second))


def check_source(fitted: "Calibrator", source: str | None) -> None:
    if are_other_sources(fitted.source, source):
        problem = f"the calibrator was fitted on {quoted(fitted.source)}, and these rows hold {quoted(source)}"
        remedy = "Choose the same kind of confidence with {}, or fit again on this kind."
        raise InputError(problem, remedy.format("source="), file_remedy=remedy.format("--source"))


def as_rows(scores: Scores, class_axis: ClassAxis, kind: Kind) -> tuple[Scores, Callable[[Array], Array]]:
    """Scores as (n,) or (n, K), and how to give such rows the shape that the scores came in."""
    values = scores.values
    if class_axis is None and values.ndim > 2:
        problem, remedy = f"the shape {values.shape} does not show which axis holds the classes", "Name it with {}."
        raise InputError(
            problem, remedy.format("class_axis="), argument=kind, file_remedy=remedy.format("--class-axis")
        )
    if class_axis is None or class_axis == "none" or not values.size:
        flat = scores if class_axis is None else Scores(values.reshape(-1), scores.precision)
        return shaped_scores(flat, kind), lambda out: out.reshape(values.shape)
    axis = checked_axis(class_axis, values.ndim)
    moved = np.moveaxis(values, axis, -1)
    rows = shaped_scores(Scores(moved.reshape(-1, moved.shape[-1]), scores.precision), kind)
    return rows, lambda out: np.moveaxis(out.reshape(moved.shape), -1, axis)


def frame_classes(fitted: "Calibrator", given: Any) -> list[str] | None:
    """A data frame's columns, if any is one of the classes: the others must then be too."""
    columns = text_columns(given) if fitted.classes else None
    is_whole = columns and len(columns) == fitted.n_classes and not set(columns).isdisjoint(fitted.class_names)
    return columns if is_whole else None


def places_of_classes(fitted: "Calibrator", scores: Scores, classes: Any) -> list[int] | None:
    """The column of each fitted class; None if they are in order, or if one side has no names to tell by."""
    _check_width(fitted, scores)
    is_one_score = scores.values.ndim == 1
    as_fitted = [1, 0] if fitted.positive_column == 0 and not is_one_score else None
    if classes is None or fitted.view == "confidence":
        return as_fitted
    mine, theirs = fitted.class_names, [str(name) for name in to_classes(classes, fitted.n_classes)]
    if mine == theirs:
        return None
    if set(theirs) == set(mine) and not is_one_score:
        place = {name: k for k, name in enumerate(theirs)}
        return [place[name] for name in mine]
    one_is_unnamed = set(theirs) != set(mine) and [str(k) for k in range(len(mine))] in (mine, theirs)
    if one_is_unnamed or (is_one_score and theirs[-1] == mine[-1]):
        return as_fitted
    if is_one_score:
        problem = f"the calibrator is for the score of class {quoted(mine[-1])}, not {quoted(theirs[-1])}"
    else:
        problem = f"the calibrator's classes are {listed(mine)}, not {listed(theirs)}"
    raise InputError(problem, "Give the scores of the classes that it was fitted for.")


def _check_width(fitted: "Calibrator", scores: Scores) -> None:
    wanted = fitted.n_classes if fitted.view in ("top-label", "multi-label") else 1
    given = scores.width
    if given != wanted and not (given == 2 and fitted.positive_column is not None):
        problem = f"the calibrator was fitted on {plural(wanted, 'score')} per row, not {given:,}"
        remedy = "Give the scores of the model that it was fitted for, in the same layout."
        raise InputError(problem, remedy, argument=fitted.kind)
