"""Refuse a reading that the file itself contradicts, and give the options of the reading that it supports."""

import math
from typing import Any

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant._base.wording import natural, percent, quoted
from calibrant.data.arrays import missing
from calibrant.data.names import YES_OR_NO, are_numbered, folded, is_usual
from calibrant.data.predictions import Predictions
from calibrant.data.schema import Role, Schema
from calibrant.io.options import ReadOptions
from calibrant.io.tables.cells import Words
from calibrant.io.tables.labels import Labels, distinct, rows_ignored, yes_or_no
from calibrant.io.tables.scores import ReadScores

_FEWEST = 10  # Rows. A pattern in fewer may be chance.
_GLANCE = 4096  # Numbers. Most files clear themselves in so many, and only the others are read through.
_AT_LOGIT_1 = 0.73106
_CLOSE_CALL = 0.45  # The chance of an error.
_SURE = 3.5  # Standard errors.
_MOST_EXPECTED_ERRORS = 20  # A calibrated model makes none of these with a chance of 2e-9.


def as_kind(kind: str, schema: Schema, options: ReadOptions) -> dict[str, Any]:
    """The options that read the same columns as another kind of score."""
    if options.kind is not None and getattr(options, schema.scores.kind) is None:
        return {"kind": kind}
    spec = getattr(options, schema.scores.kind)
    return ({} if spec is None else {schema.scores.kind: None}) | {kind: spec or ",".join(schema.scores.names)}


def check_scores(
    scores: ReadScores, labels: Labels, predicted: Labels | None, schema: Schema, options: ReadOptions
) -> None:
    """`predicted` is the file's column of the model's answers, whether or not it has a role."""
    values = scores.values
    if values.dtype.kind != "f":
        return
    glance = values[:: max(values.size // _GLANCE, 1)]
    if scores.kind == "logits" and values.ndim == 2 and _are_probabilities(glance) and _are_probabilities(values):
        raise _not_logits("and sum to 1 in every row", schema, options)
    for step in (1, -1) if values.ndim == 2 else ():
        if _is_sorted(glance[:, ::step]) and _is_sorted(values[:, ::step]):
            _check_not_ranked(scores, labels, schema, step)
    if values.ndim == 1 and predicted is not None and len(values) >= _FEWEST:
        if scores.kind == "probs" and not (glance < 0.5).any() and not (values < 0.5).any():
            _check_not_winners(values, labels, predicted, schema, options)
        elif scores.kind == "confidence" and (glance < 0.5).any():
            _check_not_one_class(values, labels, predicted, schema, options)
        if "predicted" in schema.roles and options.classes is None:
            _check_counted_alike(labels, predicted)


def _are_probabilities(values: Array) -> bool:
    values = values[~np.isnan(values).reshape(len(values), -1).any(axis=1)]
    if len(values) < 3 or values.min() < 0 or values.max() > 1 or (values == np.rint(values)).all():
        return False
    return bool((np.abs(values.sum(axis=1) - 1) < 0.02).all())


def _not_logits(sign: str, schema: Schema, options: ReadOptions) -> InputError:
    problem, retry = f"these logits lie between 0 and 1 {sign}", as_kind("probs", schema, options)
    return InputError(problem, "They are probabilities.", argument="logits", retry=retry)


def _check_log_odds(values: Array, outcomes: Array, schema: Schema, options: ReadOptions) -> None:
    """A weak model's log-odds can lie between 0 and 1 too, so the Brier scores of the two readings decide."""
    written = np.log(values / (1 - values))
    gain = np.mean((values - outcomes) ** 2 - (written - outcomes) ** 2)
    if gain > (0 if np.ptp(written) > 0.5 else 0.1):
        raise _not_logits("and fit the labels better as they stand", schema, options)


def _is_sorted(values: Array) -> bool:
    return values.shape[1] > 1 and not (values[:, 1:] > values[:, :-1]).any()


def _check_not_ranked(scores: ReadScores, labels: Labels, schema: Schema, step: int) -> None:
    """A model of a rare class also has sorted rows, but its top class is then the true one about as often as said.

    `step` is 1 if the scores fall, and -1 if they rise.
    """
    classes, values = scores.classes, scores.values[:, ::step]
    if step < 0 and (values.shape[1] == 2 or len(schema.scores.names) > 1 or (values[:, 0] == values[:, -1]).all()):
        return
    if len(values) < _FEWEST or (
        classes and not are_numbered(list(map(str, classes))) and len(schema.scores.names) > 1
    ):
        return
    if len(schema.scores.names) > 1 and (values.shape[1] == 2 or (classes and classes[0] == 0)):
        return
    if len(seen := distinct(labels)) < 2:
        return
    ordered = sorted(seen, key=lambda label: natural(str(label)))
    first = classes[::step][0] if classes and classes[::step][0] in seen else ordered[::step][0]
    share = float(rows_ignored(labels, first).mean())
    with np.errstate(invalid="ignore"):
        top = values[:, 0] if scores.kind == "probs" else 1 / np.exp(values - values[:, :1]).sum(axis=1)
    if np.nanmean(top) - share > max(0.2, 1.5 / math.sqrt(len(values))):
        start, end = ("first", "last")[::step]
        problem = f"every row's scores fall from {start} to {end}, though the {start} class is "
        problem += f"{percent(share, 0)} of the labels"
        remedy = (
            "They seem to be sorted by rank. Give each score's class in a column of lists named 'labels', or write "
            f"a column for each class, such as prob_0; or pass {option('confidence')} with {option('predicted')}."
        )
        raise InputError(problem, remedy, argument=scores.kind)


def _check_counted_alike(labels: Labels, predicted: Labels) -> None:
    """One column may count the classes from 0 and the other from 1."""
    if isinstance(labels, Words) or isinstance(predicted, Words) or labels.shape != predicted.shape:
        return
    step = max(len(labels) // _GLANCE, 1) | 1
    if not {labels.dtype.kind, predicted.dtype.kind} <= {*"iuf"} or np.mean(labels[::step] == predicted[::step]) > 0.5:
        return
    both = np.array([labels, predicted], np.float64)
    both = both[:, np.isfinite(both).all(axis=0)]
    if not both.size or sorted(least := both.min(axis=1)) != [0, 1] or np.ptp(both[0]) != np.ptp(both[1]):
        return
    gaps = both[0] - both[1]
    if np.mean(gaps == least[0] - least[1]) - np.mean(gaps == 0) > max(0.1, _SURE / math.sqrt(len(gaps))):
        problem = f"the true classes are counted from {least[0]:.0f}, and the predicted ones from {least[1]:.0f}"
        remedy = f"Write both columns in the same way; or if they are, list the classes with {option('classes')}."
        raise InputError(problem, remedy, argument="y")


def _check_not_winners(values: Array, labels: Labels, predicted: Labels, schema: Schema, options: ReadOptions) -> None:
    """No score is below 0.5. One class's probability can be so, but only above all those of the rows it loses."""
    outcome = {"predicted": schema.witness, "label": schema.roles["label"].names[0]}
    if is_usual(str(schema.witness), "correct"):  # Of two classes, a grade tells which was predicted.
        truths, grades = yes_or_no(labels), yes_or_no(predicted)
        if not np.isin([truths, grades], (0, 1)).all():
            return
        predicted, outcome = (truths == grades).astype(np.int8), {"correct": schema.witness, "label": None}
    said = distinct(predicted)
    if not said or any(isinstance(value, float) for value in said) or np.nanmax(values) > 1:
        return
    named = options.pos_label if options.pos_label is not None else schema.scores.lone_class
    side = YES_OR_NO.get(folded(str(named)), -1) if named is not None else 1
    positive = [v for v in said if folded(str(v)) == folded(str(named)) or YES_OR_NO.get(folded(str(v))) == side]
    if len(said) == 1 and named is None and folded(str(said[0])) not in YES_OR_NO:
        return
    wins = rows_ignored(predicted, positive[0]) if positive else np.zeros(len(values), bool)
    if len(positive) == len(said) or (wins.any() and np.nanmax(values[~wins]) <= np.nanmin(values[wins])):
        return
    problem = f"no score is below 0.5, even where {quoted(schema.witness)} points to another class"
    retry = as_kind("confidence", schema, options) | outcome
    retry |= {name: None for name in ("pos_label", "neg_label", "classes") if getattr(options, name) is not None}
    remedy = "It is the probability of the predicted class, and not of one class throughout."
    raise InputError(problem, remedy, argument="probs", retry=retry)


def _check_not_one_class(
    values: Array, labels: Labels, predicted: Labels, schema: Schema, options: ReadOptions
) -> None:
    """Of two classes, the one that is chosen has at least half."""
    if len(said := distinct(predicted)) != 2 or len(distinct(labels)) > 2:
        return
    first = rows_ignored(predicted, said[0])
    for name, rows in ((said[0], first), (said[1], ~first)):
        if rows.any() and (~rows).sum() >= 3 and np.nanmax(values[~rows]) <= min(np.nanmin(values[rows]), 0.5):
            problem = f"it is at most 0.5 wherever the predicted class is not {quoted(name)}"
            retry = as_kind("probs", schema, options) | {"pos_label": str(name)}
            retry |= {} if options.predicted is None else {"predicted": None}
            remedy = f"It is the probability of {quoted(name)}, and not of the predicted class."
            raise InputError(problem, remedy, argument="confidence", retry=retry)


def check_outcomes(made: Predictions, schema: Schema, options: ReadOptions, is_order_assumed: bool) -> None:
    """Faults that only the labels show. An option that says the same as the reading is taken at its word."""
    if "label" not in schema.roles or len(made) < _FEWEST:
        return
    values, outcomes = made.pairs.values, made.pairs.outcomes
    step = max(len(values) // _GLANCE, 1) | 1
    is_binary = made.view == "positive-class"
    if made.kind == "logits" and is_binary and len(made) >= 2 * _FEWEST:
        is_lone = len(schema.scores.names) == 1 and made.positive_column is None
        if is_lone and all(part.min() >= 0.5 and part.max() <= _AT_LOGIT_1 for part in (values[::step], values)):
            _check_log_odds(values, outcomes, schema, options)
    if _are_all_right(values[::step], outcomes[::step], is_binary) and _are_all_right(values, outcomes, is_binary):
        is_varied = "predicted" in schema.roles or np.ptp(made.labels) > 0
        _check_not_own_answers(
            (np.minimum(values, 1 - values) if is_binary else 1 - values) * is_varied, schema, options
        )
    is_assumed = len(schema.scores.names) == 1 or is_order_assumed
    is_assumed = is_assumed and is_binary and options.pos_label is None and options.classes is None
    if is_assumed and correlation(values[::step], outcomes[::step]) < 0:
        _check_not_reversed(made, correlation(values, outcomes))


def _are_all_right(values: Array, outcomes: Array, is_binary: bool) -> bool:
    return bool((outcomes == (values > 0.5 if is_binary else 1)).all())


def _check_not_own_answers(doubts: Array, schema: Schema, options: ReadOptions) -> None:
    """A column that is only called label may be the truth or the model's answer.

    A very good model can be too modest. So another column must be there to hold the truth, or close calls be right too.
    """
    role: Role = "predicted" if "predicted" in schema.roles else "label"
    name, expected = schema.roles[role].names[0], float(doubts.sum(dtype=np.float64))
    is_assumed = getattr(options, role) is None and not schema.roles[role].is_apart and folded(name) == "label"
    has_reason = role == "predicted" or schema.has_spare_column or (doubts > _CLOSE_CALL).sum() >= _FEWEST
    if is_assumed and has_reason and expected > _MOST_EXPECTED_ERRORS:
        problem = f"every answer is right, where the scores expect {expected:,.0f} errors"
        remedy = (
            f"The labels seem to be compared with themselves. Name the true ones with {option('label', 'COL')}; "
            f"or if the model is that good, pass {option(role, name)}."
        )
        raise DoubtedLabelError(problem, remedy, argument="y")


class DoubtedLabelError(InputError):
    """The column that was taken for the truth seems to be the model's answers."""


def correlation(first: Array, second: Array) -> float:
    """Over the rows where both are known; 0 if either is constant."""
    both = np.array([first, second], np.float64)
    both = both[:, np.isfinite(both).all(axis=0)]
    return float(np.asarray(np.corrcoef(both))[0, 1]) if both.size and np.ptp(both, axis=1).all() else 0.0


def _check_not_reversed(made: Predictions, r: float) -> None:
    count = len(made) if made.cluster is None else len(set(made.cluster.tolist()))
    if r < -0.15 and -r * math.sqrt(count) > _SURE:
        negative, positive = made.class_names
        problem = f"the higher the score, the rarer the class {quoted(positive)} (a correlation of {r:.2f})"
        if made.positive_column is not None:
            remedy = f"The labels seem to count the classes the other way. Give their order with {option('classes')}."
            raise InputError(problem, remedy, argument=made.kind, retry={"classes": f"{positive},{negative}"})
        if made.kind == "probs" and made.pairs.values.min() >= 0.5:
            remedy = (
                f"None is below 0.5, so it seems to be the probability of the predicted class. Pass "
                f"{option('confidence')} with {option('predicted')}; or name its class with {option('pos_label')}."
            )
            raise InputError(problem, remedy, argument=made.kind)
        remedy = (
            f"It seems to be the score of {quoted(negative)}. "
            f"If it is that of {quoted(positive)}, and the model is so wrong, pass {option('pos_label', positive)}."
        )
        raise InputError(problem, remedy, argument=made.kind, retry={"pos_label": negative})


def rows_of_one_label(labels: Array | Words, scores: ReadScores, drop_missing: bool) -> Array | None:
    """Where columns of 0 and 1 give each row one class, the rows that have one. None if the task is multi-label."""
    if isinstance(labels, Words) or labels.dtype.kind not in "biuf" or labels.shape[1] < 2:
        return None
    is_given, counts = ~missing(labels).all(axis=1), (labels == 1).sum(axis=1)
    if not ((labels == 0) | (labels == 1))[is_given].all() or not is_given.any():
        return None
    if not (odd := np.flatnonzero(is_given & (counts != 1))).size:
        return np.asarray(is_given)
    if scores.kind == "probs":
        is_single = odd.size <= len(labels) / 2 and not (np.abs(scores.values.sum(axis=1) - 1) > 0.02).any()
    else:
        is_single = odd.size <= len(labels) / 20 and counts.max() == 1
    if is_single and not drop_missing:
        raise InputError(
            f"the row has {counts[odd[0]]} labels, where the others have one",
            f"To leave such rows out, pass {option('drop_missing', True)}; "
            f"if labels are independent, {option('multilabel', True)}.",
            argument="y",
            row=int(odd[0]),
            count=odd.size,
            retry={"drop_missing": True},
        )
    return np.asarray(counts == 1) if is_single else None
