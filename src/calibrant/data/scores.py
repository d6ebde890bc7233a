"""Probabilities or logits, in the precision and layout that the user holds them in, and which are accepted."""

from typing import Any, NamedTuple

import numpy as np

from calibrant._base.errors import FILL_OR_DROP, InputError, NoRowsError, by_route, option
from calibrant._base.types import Array, Kind, read_only
from calibrant._kernels.jit import blocks
from calibrant._kernels.lanes import LANES
from calibrant._kernels.simd import READS_FLOAT16, widen
from calibrant.data.arrays import is_tensor, to_array, to_numbers

# A precision is the number of bits in a float's significand.
BFLOAT16, FLOAT16, FLOAT32, FLOAT64 = 8, 11, 24, 53
_PRECISION_OF_DTYPE = {"e": FLOAT16, "f": FLOAT32}
_READ_AS = {
    BFLOAT16: np.uint16,
    FLOAT16: np.float16 if READS_FLOAT16 else np.float32,
    FLOAT32: np.float32,
    FLOAT64: np.float64,
}

ABSENT = {"probs": 0.0, "logits": -np.inf}  # The score of a choice that a row does not have.
MOST_PADDED_CELLS = 1 << 30
AS_MULTILABEL = by_route("use cb.evaluate_multilabel", f"pass {option('multilabel', True)}")
_AS_LOGITS = by_route(
    f"pass them as {option('logits')}",
    f"name them with {option('logits')} in place of {option('probs')}, or pass {option('kind', 'logits')}",
)
_FEW_COLUMNS = 8  # Up to here, copying column by column beats NumPy's transposing copy.


def dtype_of(precision: int) -> type[np.floating[Any]]:
    """What the kernels compute in."""
    return np.float64 if precision == FLOAT64 else np.float32


class Scores(NamedTuple):
    """Scores as the user holds them, in any layout and dtype. bfloat16 is held as its bits."""

    values: Array
    precision: int
    choices: Array | None = None  # How many of each row's scores are real, where short rows were padded.

    @property
    def dtype(self) -> type[np.floating[Any]]:
        return dtype_of(self.precision)

    @property
    def width(self) -> int:
        return int(self.values.shape[1]) if self.values.ndim == 2 else 1

    @property
    def is_readable(self) -> bool:
        """Whether `in_any_layout` is a view, at no cost in memory."""
        values = self.values
        is_packed = isinstance(values, np.ndarray) and (values.flags.forc or self.is_by_column)
        return is_packed and values.dtype == _READ_AS[self.precision]

    @property
    def is_ready(self) -> bool:
        """Whether `block` is."""
        return self.is_readable and self.precision >= FLOAT32 and self.values.flags.c_contiguous

    @property
    def is_by_column(self) -> bool:
        """Whether each class's scores lie together, as in a data frame or a stack of images."""
        strides = getattr(self.values, "strides", (0, 0))
        return self.values.ndim == 2 and 0 < strides[0] < strides[1] and len(self.values) >= LANES

    def in_any_layout(self, rows: slice | Array) -> Array:
        """Some rows, read-only, as float32, float64 or the bits of 16-bit floats."""
        part = self.values[rows].astype(_READ_AS[self.precision], copy=False)
        return read_only(part.view(np.int16) if part.dtype.char == "e" else part)

    def by_row(self, rows: slice | Array) -> Array:
        """The same, C-contiguous."""
        part = self.in_any_layout(rows)
        if part.flags.c_contiguous and part.flags.aligned:
            return part
        out = np.empty(part.shape, part.dtype)
        for columns in range(part.shape[1]) if part.ndim == 2 and part.shape[1] <= _FEW_COLUMNS else [slice(None)]:
            out[..., columns] = part[..., columns]
        return read_only(out)

    def block(self, rows: slice | Array = slice(None)) -> Array:
        """The same, as float32 or float64."""
        part = self.by_row(rows)
        if part.itemsize > 2:
            return part
        wide = np.empty(part.shape, np.float32)
        widen(part.reshape(-1), wide.reshape(-1))
        return read_only(wide)


def rounded(values: float | Array, precision: int) -> Array:
    """The nearest numbers that a float of this precision can hold."""
    fraction, exponent = np.frexp(values)
    return np.asarray(np.ldexp(np.rint(np.ldexp(fraction, precision)), exponent - precision))


def to_scores(data: Any, argument: str) -> Scores:
    if isinstance(data, Scores):
        return data
    if is_tensor(data) and str(data.dtype) == "torch.bfloat16":
        import torch

        return Scores(data.detach().cpu().view(torch.uint16).numpy(), BFLOAT16)
    try:
        array = to_array(data, argument)
        if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
            return Scores(array.view(np.uint16), BFLOAT16)
        values = to_numbers(array, argument)
    except InputError:
        if argument not in ABSENT or (lengths := _uneven_lengths(data)) is None:
            raise
        flat = to_scores(np.concatenate([to_array(row, argument) for row in data]), argument)
        return padded(flat.block(), lengths, argument)._replace(precision=max(flat.precision, FLOAT32))
    return Scores(values, _PRECISION_OF_DTYPE.get(values.dtype.char, FLOAT64))


def _uneven_lengths(data: Any) -> Array | None:
    """The rows' lengths, if these are flat lists of several lengths."""
    try:
        lengths = np.fromiter(map(len, data), np.int64)
    except TypeError:
        return None
    is_uneven = lengths.size and lengths.min() < lengths.max()
    return lengths if is_uneven and all(np.ndim(row) == 1 for row in data) else None


def padded(flat: Array, lengths: Array, kind: str, width: int = 1) -> Scores:
    """Rows of several lengths as one matrix, in which a choice that a row lacks is impossible."""
    check_cells(len(lengths), width := max(int(lengths.max()), width))
    values = np.full((len(lengths), width), ABSENT[kind], flat.dtype if flat.dtype.kind == "f" else np.float64)
    values[np.arange(width) < lengths[:, None]] = flat
    values[lengths == 0] = np.nan
    return to_scores(values, kind)._replace(choices=lengths)


def check_cells(rows: int, classes: int) -> None:
    if rows * classes > MOST_PADDED_CELLS:
        problem = f"{rows:,} rows of up to {classes:,} classes are more than {MOST_PADDED_CELLS:,} scores"
        raise InputError(problem, "Give each answer's confidence, and whether it was right, instead.")


def declared_scores(probs: Any, logits: Any, confidence: Any) -> tuple[Kind, Any]:
    """The one kind of score that was given."""
    if (probs is None) + (logits is None) + (confidence is None) != 2:
        raise InputError("exactly one kind of score is needed", "Pass probabilities, logits= or confidence=.")
    if probs is not None:
        return "probs", probs
    return ("logits", logits) if logits is not None else ("confidence", confidence)


def shaped_scores(given: Any, kind: Kind) -> Scores:
    """Scores as (n,) or (n, K), with at least one row."""
    scores = to_scores(given, kind)
    values = scores.values
    if values.size == 0:
        raise NoRowsError.after({}, kind)
    if values.ndim == 2 and values.shape[1] == 1:
        return Scores(values[:, 0], scores.precision)
    if values.ndim != 1 and (values.ndim != 2 or kind == "confidence"):
        remedy = "Give one value per row" + ("." if kind == "confidence" else ", or one per row and class.")
        raise InputError(f"the shape is {values.shape}", remedy, argument=kind)
    return scores


def one_class(scores: Scores, kind: Kind, positive: int) -> Scores:
    """Two columns as the probability, or the log-odds, of one."""
    if kind == "probs":
        return Scores(scores.values[:, positive], scores.precision)
    both = scores.block()
    with np.errstate(invalid="ignore"):  # Rows that are left out may hold anything.
        return Scores(np.subtract(both[:, positive], both[:, 1 - positive], dtype=np.float64), FLOAT64)


def score_rows(scores: Scores, rows: slice | Array) -> Scores:
    return Scores(scores.values[rows], scores.precision, None if scores.choices is None else scores.choices[rows])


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
        as_shares = by_route("divide each row by its sum", f"pass {option('renormalise', True)}")
        remedy = (
            f"If these are the probabilities of the only choices that count, {as_shares}. "
            f"If they are logits, {_AS_LOGITS}; if independent labels, {AS_MULTILABEL}."
        )
        raise InputError(
            f"the probabilities sum to {scores.block(rows[:1]).sum():.4g}, not 1",
            remedy,
            argument=argument,
            row=int(rows[0]),
            count=rows.size,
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
    remedy = f"If these are logits or log-probabilities, {_AS_LOGITS}. Otherwise fix or remove such rows."
    if argument == "confidence":
        remedy = f"A confidence runs from 0 to 1; any other scale is a {option('score')} or an {option('uncertainty')}."
    if np.nanmin(sample) >= 0 and np.nanmax(sample) <= 100:
        as_percent = by_route("divide by 100", f"pass {option('percent', True)}")
        remedy = f"If these are percentages, {as_percent}. {remedy}"
    return InputError(
        f"{value:.6g} is not a probability",
        remedy,
        argument=argument,
        row=int(rows[0]),
        column=column if scores.values.ndim == 2 else None,
        count=rows.size,
    )


def not_a_number(scores: Scores, rows: Array, argument: str) -> InputError:
    """The error for rows that define no probabilities: a NaN, a logit of +inf, or none above -inf."""
    first = scores.block(rows[:1]).reshape(-1)
    column: int | None = int(np.argmax(np.isnan(first)))
    problem, remedy = "the score is missing or NaN", by_route("Fix or remove such rows.", FILL_OR_DROP)
    if not np.isnan(first).any():
        column = int(np.argmax(first)) if first.max() > 0 else None
        problem = "every logit is -inf" if column is None else "a logit is +inf"
        remedy = "Fix or remove such rows."
    return InputError(
        problem,
        remedy,
        argument=argument,
        row=int(rows[0]),
        column=column if scores.values.ndim == 2 else None,
        count=rows.size,
    )


def two_columns(scores: Array, kind: Kind) -> Array:
    """The positive class's probability, or log-odds, as a column for each class."""
    out = np.empty((len(scores), 2))
    if kind == "logits":
        np.minimum(-scores, 0, out=out[:, 0])
        np.minimum(scores, 0, out=out[:, 1])
    else:
        np.subtract(1, np.clip(scores, 0, 1, out=out[:, 1]), out=out[:, 0])
    return out
