"""Several raters' votes on each item, as rows that are clustered by item."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant._base.errors import FILL_OR_DROP, InputError, by_route, option
from calibrant._base.types import Array
from calibrant._base.wording import listed
from calibrant.data.arrays import check_row_order, to_numbers
from calibrant.data.frames import as_class, frame_classes, label_places
from calibrant.data.labels import check_choices, to_classes
from calibrant.data.predictions import Predictions
from calibrant.data.scores import declared_scores, shaped_scores

# A row for each vote lets the intervals see how far raters agree. Beyond this many scores, a row holds several votes.
MOST_SCORES = 1 << 23
MOST_ROWS = 1 << 20
_NUMBERS = np.zeros(1)  # Labels that count the classes.


@dataclass(frozen=True, eq=False)
class Votes:
    """Each row's `item`, from 0, and how many `votes` it stands for; and each item's sampling weight."""

    item: Array
    votes: Array
    item_weights: Array | None


def from_votes(
    counts: Any, probs: Any = None, *, logits: Any = None, confidence: Any = None, **inputs: Any
) -> Predictions:
    """`Predictions.from_votes` describes this."""
    if inputs.get("ignore_index") is not None:
        raise InputError("counts have no label to ignore", "Leave it out.", argument="ignore_index")
    kind, given = declared_scores(probs, logits, confidence)
    check_row_order(counts=counts, **{kind: given}, **inputs)
    shape, votes = shaped_scores(given, kind).values.shape, to_numbers(counts, "counts")
    if votes.shape != (needed := (shape[0], shape[1] if shape[1:] else 2)):
        remedy = "Give a count for each item and class; beside one score per item, the negative and the positive votes."
        raise InputError(f"the shape is {votes.shape}, where the scores need {needed}", remedy, argument="counts")
    classes, order, notes = _classes_and_columns(counts, given, needed[1], len(shape) == 1, inputs)
    if kind != "confidence" and (classes or inputs.get("pos_label") is not None):
        classes = inputs["classes"] = classes or (0, 1)
        inputs["pos_label"] = as_class(inputs.get("pos_label"), classes, _NUMBERS)
    inputs["notes"] = [*inputs.get("notes", ()), *notes]
    inputs["_leave_out"] = [*inputs.get("_leave_out", ()), ("no votes", (votes == 0).all(axis=1))]
    # Any one class will do as the label, for the scores and the design to be checked as all others are.
    stand_in = np.full(len(votes), (inputs.get("classes") or [0])[0], object if inputs.get("classes") else np.int8)
    items = Predictions(stand_in, probs, logits=logits, confidence=confidence, **inputs)
    _check_counts(votes, items)
    named = list(classes or range(needed[1]))
    columns = [order[named.index(name)] for name in items.classes or named]
    votes = votes[:, columns].astype(np.float64)
    if items.scores.choices is not None:
        check_choices(((votes > 0) * np.arange(needed[1])).max(axis=1), items.scores.choices)
    cluster = inputs.get("cluster")
    return _as_rows(items, votes[items.design.measured], isinstance(cluster, str))


def _classes_and_columns(
    counts: Any, scores: Any, count: int, is_one_score: bool, inputs: dict[str, Any]
) -> tuple[Sequence[Hashable] | None, list[int], list[str]]:
    """The classes, if anything names them; each one's column of counts; and a note if that rests on their order."""
    classes = frame_classes(scores, _NUMBERS) if inputs.get("classes") is None else to_classes(inputs["classes"], count)
    own, in_order = frame_classes(counts, _NUMBERS), list(range(count))
    if own is None:
        return classes, in_order, []
    if classes is None and is_one_score:
        if set(own) != {0, 1} and inputs.get("pos_label") is None:
            problem = f"the votes are for {listed(own)}, and the score could be of either"
            raise InputError(problem, f"Name its class with {option('pos_label')}.", argument="counts")
        return ((0, 1), [own.index(0), own.index(1)], []) if set(own) == {0, 1} else (own, in_order, [])
    if order := label_places(counts, None, classes or in_order):
        return classes, order, []
    note = f"The votes in {listed(list(counts.columns), 3)} were taken to be for the scores' classes, in order."
    return classes or own, in_order, [note]


def _check_counts(votes: Array, items: Predictions) -> None:
    bad = ~(np.isfinite(votes) & (votes >= 0))
    if items.design.skipped is not None:
        bad[items.design.skipped] = False
    if (rows := np.flatnonzero(bad.any(axis=1))).size:
        column = int(bad[rows[0]].argmax())
        problem, remedy = f"{votes[rows[0], column]:g} is not a count", "A count is 0 or more."
        if np.isnan(votes[rows[0], column]):
            problem, remedy = "the count is missing", by_route("Write 0 for no votes.", FILL_OR_DROP)
        raise InputError(problem, remedy, argument="counts", row=int(rows[0]), column=column, count=rows.size)


def _as_rows(items: Predictions, votes: Array, are_independent: bool) -> Predictions:
    item, label = np.nonzero(votes)
    per_row = max(votes.sum() / min(MOST_SCORES / items.scores.width, MOST_ROWS), 1)
    repeats = np.maximum(votes[item, label] // per_row, 1).astype(np.intp)
    item, label, held = (np.repeat(column, repeats) for column in (item, label, votes[item, label] / repeats))
    rows = items.resampled(item, label, held / votes.sum(axis=1)[item])  # An item's weight is shared by its votes.
    design = rows.design
    if design.weights is not None and np.ptp(design.weights) <= 1e-12 * design.weights.max():
        design.weights = None
    design.outcome = Votes(item, held, items.weights)
    if design.cluster is None and not are_independent:
        design.clusters_are_cases = design.ids is None
        design.cluster = item if design.ids is None else design.ids
    if design.cluster is None and len(item) > len(votes):
        design.ids = None  # Ids that repeat would make clusters of the rows, when two models are paired.
    return rows
