"""Lists, frames and tensors as NumPy arrays, without a copy where the source allows."""

import struct
import sys
from contextlib import suppress
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from calibrant.kernels.halves import widen_bfloat16, widen_float16
from calibrant.kernels.jit import Array, read_only
from calibrant.kernels.lanes import LANES
from calibrant.predictions.errors import InputError, quoted

# A precision is the number of bits in a float's significand.
BFLOAT16, FLOAT16, FLOAT32, FLOAT64 = 8, 11, 24, 53
_PRECISION_OF_DTYPE = {"e": FLOAT16, "f": FLOAT32}

ABSENT = {"probs": 0.0, "logits": -np.inf}  # The score of a choice that a row does not have.
MOST_PADDED_CELLS = 1 << 30
_TEXT_DTYPES = "StringDtype", "CategoricalDtype", "String", "Categorical", "Enum"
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
        """Whether kernels can read the values where they lie, in some layout."""
        values = self.values
        return (
            isinstance(values, np.ndarray) and values.dtype == self.dtype and (values.flags.forc or self.is_by_column)
        )

    @property
    def is_ready(self) -> bool:
        """Whether a block is a view, at no cost in memory."""
        return self.is_readable and self.values.flags.c_contiguous and self.values.flags.aligned

    @property
    def is_by_column(self) -> bool:
        """Whether each class's scores lie together, as in a data frame or a stack of images."""
        strides = getattr(self.values, "strides", (0, 0))
        return self.values.ndim == 2 and 0 < strides[0] < strides[1] and len(self.values) >= LANES

    def in_any_layout(self, rows: slice | Array) -> Array:
        """Some rows, read-only, as float32 or float64."""
        part = self.values[rows]
        if self.precision >= FLOAT32:
            return read_only(part.astype(self.dtype, copy=False))
        if part.ndim == 2 and part.strides[0] < part.strides[1]:
            return _widened(part.T, self.precision).T
        return _widened(part, self.precision)

    def block(self, rows: slice | Array = slice(None)) -> Array:
        """The same, C-contiguous."""
        part = self.in_any_layout(rows)
        if part.flags.c_contiguous and part.flags.aligned:
            return part
        out = np.empty(part.shape, part.dtype)
        for columns in range(part.shape[1]) if part.ndim == 2 and part.shape[1] <= _FEW_COLUMNS else [slice(None)]:
            out[..., columns] = part[..., columns]
        return read_only(out)


def _widened(halves: Array, precision: int) -> Array:
    bits = np.require(halves, halves.dtype.newbyteorder("="), ["C", "A"]).view(np.uint16)
    wide = np.empty(bits.shape, np.float32)
    widen = widen_float16 if precision == FLOAT16 else widen_bfloat16
    widen(read_only(bits.reshape(-1)), wide.reshape(-1))
    return read_only(wide)


def rounded(values: float | Array, precision: int) -> Array:
    """The nearest numbers that a float of this precision can hold."""
    fraction, exponent = np.frexp(values)
    return np.asarray(np.ldexp(np.rint(np.ldexp(fraction, precision)), exponent - precision))


def _is_tensor(data: object) -> bool:
    return isinstance(data, getattr(sys.modules.get("torch"), "Tensor", ()))


def to_array(data: Any, argument: str) -> Array:
    """Any array-like, in its own dtype. Masked entries become missing values."""
    if type(data) is np.ndarray:
        return data
    if _is_tensor(data):
        is_exotic = data.is_floating_point() and data.element_size() < 4 and str(data.dtype) != "torch.float16"
        return np.asarray((data.float() if is_exotic else data).detach().cpu().numpy())
    if type(data).__module__.startswith(("pandas", "polars")) and hasattr(data, "to_numpy"):
        return _from_frame(data)
    if isinstance(data, np.ndarray) and hasattr(data, "mask") and np.any(data.mask):
        return np.where(data.mask, np.nan if data.dtype.kind in "biuf" else None, np.asarray(data))  # type: ignore[arg-type]
    if isinstance(data, (list, tuple)) and data:
        if (packed := _packed(data)) is not None:
            return packed
        if _is_tensor(data[0]):
            data = [to_array(item, argument) for item in data]
    try:
        return np.asarray(data)
    except ValueError:
        raise _uneven_rows(data, argument) from None


def _packed(items: Any) -> Array | None:
    """A list of plain numbers, or of equal rows of floats, three times as fast as NumPy reads it."""
    first = items[0]
    with suppress(struct.error, TypeError):
        if code := {float: "d", int: "q"}.get(type(first)):
            return np.frombuffer(struct.Struct(f"{len(items)}{code}").pack(*items), type(first))
        if type(first) in (list, tuple) and first and type(first[0]) is float:
            rows = starmap(struct.Struct(f"{len(first)}d").pack, items)
            return np.frombuffer(b"".join(rows)).reshape(len(items), -1)
    return None


def _from_frame(data: Any) -> Array:
    """pandas or Polars. A column of text makes one object for each name, and not one for each row."""
    if type(getattr(type(data), "dtype", None) and data.dtype).__name__ not in _TEXT_DTYPES:
        return np.asarray(data.to_numpy())
    if hasattr(data, "factorize"):
        numbers, names = data.factorize(use_na_sentinel=False)
        return np.asarray(np.asarray(names)[numbers])
    names = data.unique()
    return np.asarray(names.to_numpy()[data.replace_strict(names, range(len(names))).to_numpy()])


def _uneven_rows(rows: Any, argument: str) -> InputError:
    lengths = np.array([len(row) if hasattr(row, "__len__") else 1 for row in rows])
    odd = np.flatnonzero(lengths != lengths[0])
    if not odd.size:
        return InputError("the values are nested unevenly", "Give one list of numbers per row.", argument=argument)
    problem = f"the row has {lengths[odd[0]]} values where the first has {lengths[0]}"
    remedy = "Give rows of one length."
    return InputError(problem, remedy, argument=argument, row=int(odd[0]), count=odd.size)


def to_numbers(data: Any, argument: str) -> Array:
    """An array of real numbers. A missing value becomes NaN, for the checks that follow to refuse."""
    array = to_array(data, argument)
    if array.dtype.kind == "O" and array.ndim == 1 and array.size and np.ndim(array[0]):
        array = to_array(list(array), argument)  # A column of lists.
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "V" and "float" in array.dtype.name:  # JAX's small floats.
        return array.astype(np.float32)
    cells = np.atleast_1d(array).astype(object)
    is_number = np.frompyfunc(lambda cell: hasattr(cell, "__float__") and not np.ndim(cell), 1, 1)(cells).astype(bool)
    unusable = ~is_number & ~missing(cells)
    if unusable.any():
        rows = np.flatnonzero(unusable.reshape(len(cells), -1).any(axis=1))
        problem = f"{quoted(cells[unusable][0])} is not a number"
        raise InputError(problem, "Give numbers only.", argument=argument, row=int(rows[0]), count=rows.size)
    return np.where(is_number, cells, np.nan).astype(np.float64)


def missing(array: Array) -> Array:
    """Where an array holds None, NaN or pandas' NA."""
    if array.dtype.kind != "O":
        return np.asarray(array != array)
    if set(map(type, array.flat)) <= {str, int, bool}:
        return np.zeros(array.shape, bool)
    is_missing = np.frompyfunc(lambda cell: cell is None or str(cell != cell) in ("True", "<NA>"), 1, 1)
    return np.asarray(is_missing(array), bool)


def to_scores(data: Any, argument: str) -> Scores:
    if isinstance(data, Scores):
        return data
    if type(data) is np.ndarray and data.dtype.kind == "f":
        return Scores(data, _PRECISION_OF_DTYPE.get(data.dtype.char, FLOAT64))
    if _is_tensor(data) and str(data.dtype) == "torch.bfloat16":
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


def padded(flat: Array, lengths: Array, kind: str) -> Scores:
    """Rows of several lengths as one matrix, in which a choice that a row lacks is impossible."""
    check_cells(len(lengths), width := max(int(lengths.max()), 1))
    values = np.full((len(lengths), width), ABSENT[kind], flat.dtype if flat.dtype.kind == "f" else np.float64)
    values[np.arange(width) < lengths[:, None]] = flat
    values[lengths == 0] = np.nan
    return to_scores(values, kind)._replace(choices=lengths)


def check_cells(rows: int, classes: int) -> None:
    if rows * classes > MOST_PADDED_CELLS:
        problem = f"{rows:,} rows of up to {classes:,} classes are more than {MOST_PADDED_CELLS:,} scores"
        raise InputError(problem, "Give each answer's confidence, and whether it was right, instead.")


def is_one_hot(y: Array, axis: int) -> bool:
    is_binary = y.dtype.kind in "biuf" and y.shape[axis] > 1 and y.min() == 0 and y.max() == 1
    return bool(is_binary and (np.count_nonzero(y, axis) == 1).all() and (y.sum(axis) == 1).all())


def check_row_order(**arguments: Any) -> None:
    """Rows are matched by position. pandas indexes that are shuffles of each other leave that in doubt."""
    if (pandas := sys.modules.get("pandas")) is None:
        return
    first_name, first, frames = None, None, (pandas.Series, pandas.DataFrame)
    for name, data in arguments.items():
        if not isinstance(data, frames):
            continue
        if first is None:
            first_name, first = name, data.index
            continue
        index = data.index
        if len(index) == len(first) and not index.equals(first) and index.isin(first).all() and first.isin(index).all():
            problem = f"its pandas index holds the rows of {first_name} in another order"
            remedy = "To match by index, reindex it first. To match by position, pass .to_numpy()."
            raise InputError(problem, remedy, argument=name)


def one_per_row(array: Array, rows: int, argument: str) -> Array:
    """Check that an array holds one value for each row of scores."""
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        remedy = "Give one value per row."
        if argument == "y" and array.ndim == 2:
            remedy = (
                "Labels come first, one per row: swap the arguments, use y.argmax(1) if they are one-hot, "
                "or call cb.evaluate_multilabel if a row can have several."
            )
        problem = f"the shape is {array.shape}"
        raise InputError(problem, remedy, argument=argument, file_remedy="Give one value per row.")
    if len(array) != rows:
        problem = f"there are {len(array):,} values for {rows:,} rows of scores"
        raise InputError(problem, "Give one for each row, in the same order.", argument=argument)
    return array
