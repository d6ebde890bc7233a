"""Which scores and weights are accepted, and what is said of those that are not."""

import numpy as np

from calibrant.kernels.jit import Array
from calibrant.kernels.pool import blocks
from calibrant.predictions.errors import InputError
from calibrant.predictions.scores import Scores

_WEIGHT_RANGE = 1e-70, 1e70  # Products of four weights stay finite.


def range_slack(precision: int) -> float:
    """How far rounding may take a probability outside [0, 1]."""
    return max(1e-4, 2.0 ** (1 - precision))


def sum_slack(precision: int) -> float:
    """How far rounding in binary may take the sum of a row from 1."""
    return max(5e-3, 2.0 ** (2 - precision))


def check_probabilities(scores: Scores, rows: Array, argument: str) -> None:
    """Refuse those of the doubtful `rows` that are further from probabilities than rounding explains."""
    slack = range_slack(scores.precision)
    outside, unnormalised = np.zeros((2, rows.size), bool)
    for part in blocks(0, rows.size, scores.values[0].size):
        block = scores.block(rows[part])
        outside[part] = ~((block >= -slack) & (block <= 1 + slack)).reshape(len(block), -1).all(axis=1)
        if block.ndim == 2 and not outside[part].any():
            unnormalised[part] = ~_sums_to_one(block, scores.precision)
    if outside.any():
        raise _out_of_range(scores, rows[outside], argument)
    if unnormalised.any():
        rows = rows[unnormalised]
        remedy = "Give every class's probability. If these are logits, {}; if independent labels, {}."
        raise InputError(
            f"the probabilities sum to {scores.block(rows[:1]).sum():.4g}, not 1",
            remedy.format("pass them as logits=", "use cb.evaluate_multilabel"),
            argument=argument,
            row=int(rows[0]),
            count=rows.size,
            file_remedy=remedy.format("pass --kind logits", "pass --multilabel"),
        )


def _sums_to_one(block: Array, precision: int) -> Array:
    excess = block.sum(axis=1, dtype=np.float64) - 1
    fits = np.abs(excess) <= sum_slack(precision)
    for decimals in (2, 3, 4):
        steps = block * 10.0**decimals
        is_rounded = (np.abs(steps - np.rint(steps)) < 0.01).all(axis=1)
        # Each value may have lost half a step, and each one above 0 may have gained it.
        movable = np.where(excess > 0, np.count_nonzero(block, axis=1), block.shape[1])
        fits |= is_rounded & (np.abs(excess) <= np.minimum(movable * 0.5 / 10**decimals, 0.4) + 1e-6)
    return np.asarray(fits)


def _out_of_range(scores: Scores, rows: Array, argument: str) -> InputError:
    first = scores.block(rows[:1]).reshape(-1)
    slack = range_slack(scores.precision)
    column = int(np.argmin((first >= -slack) & (first <= 1 + slack)))
    value = first[column]
    if np.isnan(value):
        return not_a_number(scores, rows, argument)
    sample = scores.block(rows[:1000])
    remedy = "If these are logits or log-probabilities, pass them as logits=. Otherwise fix or remove such rows."
    file_remedy = "If these are logits or log-probabilities, pass --kind logits. Otherwise fix or remove such rows."
    if argument == "confidence":
        remedy = file_remedy = "A confidence runs from 0 to 1. Fix or remove such rows."
    if np.nanmin(sample) >= 0 and np.nanmax(sample) <= 100:
        remedy = f"If these are percentages, divide by 100. {remedy}"
        file_remedy = f"If these are percentages, pass --percent. {file_remedy}"
    return InputError(
        f"{value:.6g} is not a probability",
        remedy,
        argument=argument,
        row=int(rows[0]),
        column=column if scores.values.ndim == 2 else None,
        count=rows.size,
        file_remedy=file_remedy,
    )


def not_a_number(scores: Scores, rows: Array, argument: str) -> InputError:
    """The error for rows that define no probabilities: a NaN, a logit of +inf, or none above -inf."""
    first = scores.block(rows[:1]).reshape(-1)
    column: int | None = int(np.argmax(np.isnan(first)))
    problem, file_remedy = "the score is missing or NaN", "Fill it in, or pass --drop-missing."
    if not np.isnan(first).any():
        column = int(np.argmax(first)) if first.max() > 0 else None
        problem = "every logit is -inf" if column is None else "a logit is +inf"
        file_remedy = "Fix or remove such rows."
    return InputError(
        problem,
        "Fix or remove such rows.",
        argument=argument,
        row=int(rows[0]),
        column=column if scores.values.ndim == 2 else None,
        count=rows.size,
        file_remedy=file_remedy,
    )


def check_weights(weights: Array, skipped: Array | None) -> None:
    least, most = _WEIGHT_RANGE
    if weights.min() >= least and weights.max() <= most:
        return
    bad = ~((weights == 0) | ((weights >= least) & (weights <= most)))
    rows = np.flatnonzero(bad if skipped is None else bad & ~skipped)
    if rows.size:
        remedy = f"A weight is 0, or from {least:g} to {most:g}."
        problem = f"the weight is {weights[rows[0]]:g}"
        raise InputError(problem, remedy, argument="sample_weight", row=int(rows[0]), count=rows.size)
