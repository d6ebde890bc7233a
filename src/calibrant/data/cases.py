"""Images and sequences: scores with more axes than rows and classes, seen as one row per pixel or token."""

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from calibrant._base.errors import InputError, by_route, option
from calibrant._base.types import Array, ClassAxis
from calibrant._base.wording import quoted
from calibrant.data.arrays import is_one_hot
from calibrant.data.device import DeviceTensor
from calibrant.data.scores import AS_MULTILABEL, Scores

_SHORT_RUN = 64  # Below this, gathering rows by index beats a loop over runs.


class StridedRows:
    """An array of shape (..., K) that no reshape can flatten, indexed as (rows, K). Only rows asked for are copied."""

    ndim = 2

    def __init__(self, runs: Array) -> None:
        self._runs, self.dtype, self.size = runs, runs.dtype, runs.size
        self.shape, self.strides = (runs.size // runs.shape[-1], runs.shape[-1]), runs.strides[-2:]

    def __len__(self) -> int:
        return int(self.shape[0])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> Array:
        if isinstance(key, tuple):
            rows, columns = key
            if isinstance(rows, slice):
                return np.asarray(self._runs[..., columns].reshape(len(self), *np.shape(self[0][columns]))[rows])
            return np.asarray(self._runs[*np.unravel_index(rows, self._runs.shape[:-1]), columns])
        if isinstance(key, slice):
            start, stop, step = key.indices(len(self))
            if step == 1 and self._runs.shape[-2] >= _SHORT_RUN:
                return self._consecutive(start, max(start, stop))
            key = np.arange(start, stop, step)
        rows = np.flatnonzero(key) if np.asarray(key).dtype == bool else key
        return np.asarray(self._runs[np.unravel_index(rows, self._runs.shape[:-1])])

    def _consecutive(self, start: int, stop: int) -> Array:
        *leading, length, classes = self._runs.shape
        pieces = [
            self._runs[np.unravel_index(run, leading)][max(start - run * length, 0) : stop - run * length]
            for run in range(start // length, -(-stop // length))
        ]
        if len(pieces) == 1:
            return np.asarray(pieces[0])
        out = np.empty((stop - start, classes), self.dtype, "F" if self.strides[0] < self.strides[1] else "C")
        return np.concatenate(pieces, out=out) if pieces else out


def _as_rows(values: Array) -> Array:
    """(..., K) as (rows, K), without a copy."""
    values = values.reshape([size for size in values.shape[:-1] if size > 1] + [values.shape[-1]])
    while values.ndim > 2 and values.strides[-3] == values.strides[-2] * values.shape[-2]:
        values = values.reshape(*values.shape[:-3], -1, values.shape[-1])
    return np.atleast_2d(values) if values.ndim <= 2 else cast(Array, StridedRows(values))


@dataclass(frozen=True)
class Cases:
    """The shape of the labels: one entry of the first axis per image or sequence."""

    shape: tuple[int, ...]

    def flatten(self, values: Array, argument: str) -> Array:
        """One value per row, from one per case, one per position, or one for each of both."""
        if values.shape == self.shape[:1]:
            return np.repeat(values, math.prod(self.shape[1:]))
        if values.ndim == len(self.shape) + 1 and 1 in values.shape:
            values = values.squeeze(values.shape.index(1))
        is_spread = values.ndim == len(self.shape) and all(
            size in (1, full) for size, full in zip(values.shape, self.shape, strict=True)
        )
        if is_spread or values.shape in (self.shape[1:], (math.prod(self.shape),)):
            return values if values.shape == (math.prod(self.shape),) else np.broadcast_to(values, self.shape).ravel()
        remedy = f"Give one value per label, {self.shape}, or per case, {self.shape[:1]}."
        raise InputError(f"the shape is {values.shape}", remedy, argument=argument)

    def numbers(self) -> Array:
        """Each case's number, in the narrowest type."""
        return np.arange(self.shape[0], dtype=np.min_scalar_type(self.shape[0]))


def as_rows(scores: Scores, y: Array, class_axis: ClassAxis, argument: str) -> tuple[Scores, Array, Cases | None]:
    """Scores and labels with a row for each position, and the cases that the rows came from."""
    values = scores.values
    axis = _class_axis(values.shape, y, class_axis, argument)
    if axis is None:
        return Scores(np.ravel(values), scores.precision), y.reshape(-1), Cases(y.shape) if y.ndim > 1 else None
    shape = _without(values.shape, axis)
    if y.shape == values.shape and y.shape[axis] > 1:
        if not is_one_hot(y, axis):
            remedy = f"Give each position one class. For independent labels, {AS_MULTILABEL}."
            raise InputError("the labels have a class axis too, but are not one-hot", remedy, argument="y")
        y = y.argmax(axis)
    elif _without(y.shape, axis) != shape and y.shape != shape:
        raise InputError(
            f"the shape is {y.shape}, where the scores need {shape}", "Check the class axis.", argument="y"
        )
    rows = values.rows(axis) if isinstance(values, DeviceTensor) else _as_rows(np.moveaxis(values, axis, -1))
    return Scores(rows, scores.precision), y.reshape(-1), Cases(shape) if len(shape) > 1 else None


def _without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[:axis] + shape[axis + 1 :]


def checked_axis(class_axis: object, ndim: int) -> int:
    if not isinstance(class_axis, (int, np.integer)) or ndim < 2 or not -ndim <= int(class_axis) < ndim:
        problem = f"{quoted(class_axis)} is not an axis of scores with {ndim} dimensions"
        raise InputError(problem, "Count from 0, or from -1 for the last.", argument="class_axis")
    return int(class_axis) % ndim


def _class_axis(shape: tuple[int, ...], y: Array, given: ClassAxis, argument: str) -> int | None:
    """The axis that was named, or the only one that the labels lack. None where each score stands alone."""
    if given is not None and not (isinstance(given, str) and given == "none"):
        return checked_axis(given, len(shape))
    axes = range(1, len(shape))
    fitting = [k for k in axes if y.shape in (_without(shape, k), (*shape[:k], 1, *shape[k + 1 :]))]
    is_unique = len(fitting) == 1 or all(shape[k] == 1 for k in fitting)
    # Where the shapes are equal, an axis of length 1 must follow the cases to be the classes'.
    if given is None and fitting and is_unique and (y.shape != shape or fitting[0] == 1):
        return fitting[0]
    # A stack of 2-D masks is plain enough. With more axes one may hold labels, which must not be pooled unasked.
    is_plain = argument == "confidence" or (
        len(shape) == 3 and not any(is_one_hot(y, k) for k in axes if y.shape == shape)
    )
    if y.shape == shape and (given == "none" or is_plain):
        return None
    problem = f"scores of shape {shape} and labels of shape {y.shape}"
    if y.shape != shape and (given == "none" or not fitting):
        members = by_route("use Predictions.from_ensemble", f"pass {option('member_axis', 'N')}")
        remedy = f"Labels have the scores' shape, less the class axis. For an ensemble, {members}."
        raise InputError(f"{problem} do not match", remedy, argument="y")
    named, none = option("class_axis", "N"), option("class_axis", "none")
    remedy = f"Name it with {named}; or, if each score is the positive class's at one position, pass {none}."
    raise InputError(f"{problem} do not show which axis holds the classes", remedy, argument=argument)
