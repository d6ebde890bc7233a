"""An ensemble's members, or passes of Monte Carlo dropout, as the rows of their mean probability."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from calibrant._base.errors import InputError, by_route, option
from calibrant._base.types import Array
from calibrant._base.wording import quoted
from calibrant._kernels.jit import blocks
from calibrant.data.arrays import is_one_hot, missing
from calibrant.data.labels import to_labels
from calibrant.data.multilabel import MultiLabel
from calibrant.data.predictions import Predictions, measured_scores, with_probabilities
from calibrant.data.scores import Scores, declared_scores, to_scores

Rows = Predictions | MultiLabel
UNCERTAINTIES = "entropy", "aleatoric", "epistemic"
_SUMS_TO_ONE = 0.02


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The members behind some rows, and each measured row's uncertainty in nats.

    Attributes:
        members: Each one's `Predictions`.
        entropy: Of the mean probability. It is the sum of the other two.
        aleatoric: The mean of the members' own entropies.
        epistemic: The mutual information, which is 0 where the members agree.
    """

    members: tuple[Predictions, ...]
    entropy: Array
    aleatoric: Array
    epistemic: Array


def from_ensemble(
    y: Any,
    probs: Any = None,
    *,
    member_axis: int,
    logits: Any = None,
    confidence: Any = None,
    multilabel: bool | None = None,
    **inputs: Any,
) -> Rows:
    """`Predictions.from_ensemble` describes this."""
    kind, given = declared_scores(probs, logits, confidence)
    is_frames = isinstance(given, (list, tuple)) and member_axis == 0 and any(hasattr(one, "columns") for one in given)
    members = list(given) if is_frames else []  # Each frame's columns name its own classes.
    if not members:
        scores = to_scores(given, kind)
        members = [Scores(values, scores.precision) for values in along(scores.values, member_axis, len(to_labels(y)))]
    if multilabel is None:
        multilabel = kind != "confidence" and _has_several_labels(to_labels(y), to_scores(members[0], kind), kind)
    make = MultiLabel if multilabel else Predictions
    return ensemble_of(members, lambda member: make(y, **{kind: member}, **inputs))


def along(values: Array, member_axis: object, n_rows: int) -> list[Array]:
    """Each member's scores, with no copy. `n_rows` counts the labels, and shows a wrong axis."""
    shape, remedy = values.shape, "Count from 0, or from -1 for the last."
    remedy += by_route("", f" For a file for each member, pass {option('member_axis', 'files')}.")
    if (
        not isinstance(member_axis, (int, np.integer))
        or not -len(shape) <= int(member_axis) < len(shape)
        or not shape[1:]
    ):
        problem = f"{quoted(member_axis)} is not an axis of members in scores of shape {shape}"
        raise InputError(problem, remedy, argument="member_axis")
    members = np.moveaxis(values, int(member_axis), 0)
    if members.shape[1] != n_rows:
        problem = f"each member of scores of shape {shape} would have {members.shape[1]:,} rows, for {n_rows:,} labels"
        raise InputError(problem, f"Name the axis that holds the members. {remedy}", argument="member_axis")
    return list(members)


def _has_several_labels(labels: Array, scores: Scores, kind: str) -> bool:
    if labels.ndim != 2 or labels.shape != scores.values.shape or labels.shape[1] < 2:
        return False
    if missing(labels).any() or not is_one_hot(labels, 1):
        return True
    return kind == "probs" and bool(np.abs(scores.block().sum(axis=1) - 1).max() > _SUMS_TO_ONE)


def ensemble_of(sources: Sequence[Any], read: Callable[[Any], Rows]) -> Rows:
    """The mean of the members that `read` makes. With several labels, each label is an ensemble of its own."""
    if len(sources) < 2:
        raise InputError("there is only one member", "An ensemble needs two or more.", argument="member_axis")
    members = []
    for k, source in enumerate(sources):
        try:
            members.append(read(source))
        except InputError as error:
            if k or error.argument in ("probs", "logits", "confidence") or error.row is not None:
                error.problem = f"for member {k}, {error.problem}"
            raise
    if len({tuple(member.labels) if isinstance(member, MultiLabel) else () for member in members}) > 1:
        remedy = f"Give them the same labels. If a row can have several, pass {option('multilabel', True)}."
        raise InputError("the members differ in their labels", remedy)
    if isinstance(first := members[0], Predictions):
        return _mean(cast(list[Predictions], members))
    mean = copy.copy(first)
    mean.kind = "probs"
    mean.labels = {name: _mean([cast(MultiLabel, one).labels[name] for one in members]) for name in first.labels}
    return mean


def _mean(members: Sequence[Predictions]) -> Predictions:
    first = members[0]
    for k, member in enumerate(members):
        if member.design.outcome is not None:
            raise InputError("it does not go with votes or censored times", "Leave one out.", argument="member_axis")
        alike = [(getattr(member, name), getattr(first, name)) for name in ("class_numbers", "ids", "n_classes")]
        if member.classes != first.classes or not all(np.array_equal(*pair) for pair in alike):
            problem = f"member {k} has other rows, labels or classes than member 0"
            raise InputError(problem, "Give every member a score for the same rows and classes, in one order.")
    mean = np.zeros((len(first), *first.scores.values.shape[1:]))
    aleatoric, entropy = np.zeros((2, len(first)))
    for part in blocks(0, len(first), first.scores.width):
        for member in members:
            mean[part] += (own := _probabilities(member, part))
            aleatoric[part] += _entropy(own) / len(members)
        mean[part] /= len(members)
        entropy[part] = _entropy(mean[part])
    rows = with_probabilities(first, mean)
    rows.positive_column, rows.design.clusters_are_cases = first.positive_column, first.design.clusters_are_cases
    rows.ensemble = Ensemble(tuple(members), entropy, aleatoric, np.maximum(entropy - aleatoric, 0))
    rows.design.outcome = rows.ensemble
    return rows


def _probabilities(member: Predictions, part: slice) -> Array:
    """Probabilities are averaged, and never logits: only then is the entropy the sum of its two parts."""
    if member.scores.values.ndim == 1:
        return member.pairs.values[part].astype(np.float64)
    scores = measured_scores(member, part).astype(np.float64)
    if member.kind == "probs":
        return scores.clip(0, 1)
    np.exp(scores - scores.max(axis=1, keepdims=True), out=scores)
    return np.asarray(scores / scores.sum(axis=1, keepdims=True))


def _entropy(probabilities: Array) -> Array:
    if probabilities.ndim == 1:
        probabilities = np.column_stack([1 - probabilities, probabilities])
    return np.asarray(0.0 - (probabilities * np.log(np.where(probabilities > 0, probabilities, 1))).sum(axis=1))
