"""Lists, frames and tensors as NumPy arrays, without a copy where the source allows."""

import struct
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, wraps
from itertools import starmap
from typing import Any, TypeVar, cast

import numpy as np

from calibrant._base.errors import InputError, by_route
from calibrant._base.types import Array, read_only
from calibrant._base.wording import natural, quoted
from calibrant._kernels.hashing import number_rows

_F = TypeVar("_F", bound=Callable[..., Any])
_TEXT_DTYPES = "StringDtype", "CategoricalDtype", "String", "Categorical", "Enum"

_SHUFFLE_TASKS = "zpartd-", "hash-join-transfer-", "shuffle-transfer-"  # Their rows arrive in no fixed order.

_MOST_COUNTED = 1 << 22
_FEW_ROWS = 200
_MOST_DISTINCT = (1 << 20) - 1


def is_tensor(data: object) -> bool:
    return isinstance(data, getattr(sys.modules.get("torch"), "Tensor", ()))


def computed_together(function: _F) -> _F:
    """Compute a call's Dask arguments in one go. Apart, a merge or a shuffle may give each its own order of rows."""

    @wraps(function)
    def call(*values: Any, **keywords: Any) -> Any:
        factors = (factor_values(keywords.get("by")) or []) if "dask" in sys.modules else []
        if "dask" in sys.modules and (lazy := list(filter(is_lazy, (*values, *keywords.values(), *factors)))):
            if not all(hasattr(column, "map_partitions") for column in lazy):
                check_one_shuffle(lazy)
            done = iter(sys.modules["dask"].compute(*values, *keywords.values(), *factors, traverse=False))
            values, keywords = tuple(next(done) for _ in values), {name: next(done) for name in keywords}
            if factors:
                by = keywords["by"]
                keywords["by"] = dict(zip(by, done, strict=True)) if isinstance(by, Mapping) else list(done)
        return function(*values, **keywords)

    return cast(_F, call)


def is_frame(data: object) -> bool:
    """Its type is asked first, since a lazy frame would work its columns out."""
    return hasattr(type(data), "columns") or hasattr(data, "columns")


def is_lazy(data: object) -> bool:
    return hasattr(type(data), "__dask_graph__")


def factor_values(by: Any) -> list[Any] | None:
    """The columns of a `by` that is a mapping, a frame of several, or a list of series. None for one plain column."""
    if isinstance(by, Mapping):
        return list(by.values())
    if len(names := getattr(by, "columns", ())) > 1:
        return [by[name] for name in names]
    is_list = isinstance(by, (list, tuple)) and len(by) > 0
    return list(by) if is_list and all(hasattr(one, "name") and hasattr(one, "shape") for one in by) else None


def check_one_shuffle(columns: Iterable[Any]) -> None:
    """An array that is made from a Dask frame has a plan of its own, and so repeats the frame's shuffles by itself."""
    names = ((key[0] if isinstance(key, tuple) else key for key in column.__dask_graph__()) for column in columns)
    shuffles = {frozenset(name for name in own if str(name).startswith(_SHUFFLE_TASKS)) for own in names}
    if len(shuffles - {frozenset()}) > 1:
        problem = "these Dask columns would each be merged or shuffled apart, into an order of their own"
        raise InputError(problem, "Give every one as a column of one frame, or call .persist() on that frame first.")


def to_array(data: Any, argument: str) -> Array:
    """Any array-like, in its own dtype. Masked entries become missing values."""
    if type(data) is np.ndarray:
        return data
    if is_tensor(data):
        is_exotic = data.is_floating_point() and data.element_size() < 4 and str(data.dtype) != "torch.float16"
        return np.asarray((data.float() if is_exotic else data).detach().cpu().to_dense().numpy())
    if type(data).__module__.startswith(("pandas", "polars")) and hasattr(data, "to_numpy"):
        return _from_frame(data)
    if type(data).__module__.startswith("scipy.sparse"):
        return np.asarray(data.toarray())
    if isinstance(data, np.ndarray) and hasattr(data, "mask") and np.any(data.mask):
        return np.where(data.mask, np.nan if data.dtype.kind in "biuf" else None, np.asarray(data))  # type: ignore[arg-type]
    if isinstance(data, (list, tuple)) and data:
        if (packed := _packed(data)) is not None:
            return packed
        if is_tensor(data[0]):
            data = [to_array(item, argument) for item in data]
    try:
        array = np.asarray(data)
    except ValueError:
        raise _uneven_rows(data, argument) from None
    if array.ndim == 0 and array.dtype.kind == "O" and data is not None:
        remedy = "Give a list, an array, a tensor or a data frame's columns."
        raise InputError(f"values cannot be read from this {type(data).__name__}", remedy, argument=argument)
    return array


def _packed(items: Any) -> Array | None:
    """A list of plain numbers, or of equal rows of floats, three times as fast as NumPy reads it."""
    first = items[0]
    with suppress(struct.error, TypeError):
        if code := {float: "d", int: "q"}.get(type(first)):
            return np.frombuffer(struct.Struct(f"{len(items)}{code}").pack(*items), type(first))
        if type(first) in (list, tuple) and first and type(first[0]) is float:
            rows = starmap(struct.Struct(f"{len(first)}d").pack, items)
            return np.fromiter(rows, f"S{8 * len(first)}", len(items)).view(np.float64).reshape(len(items), -1)
    return None


def _from_frame(data: Any) -> Array:
    """pandas or Polars. A column of text makes one object for each name, and not one for each row."""
    if len(data.shape) > 1 or type(data.dtype).__name__ not in _TEXT_DTYPES or not len(data):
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
    try:
        return np.where(is_number, cells, np.nan).astype(np.float64)
    except OverflowError:
        raise InputError("a number is too large for a float", argument=argument) from None


def missing(array: Array) -> Array:
    """Where an array holds None, NaN or pandas' NA."""
    if array.dtype.kind != "O":
        return np.asarray(array != array)
    if set(map(type, array.flat)) <= {str, int, bool}:
        return np.zeros(array.shape, bool)
    is_missing = np.frompyfunc(
        lambda x: x is None or (not hasattr(x, "__len__") and str(x != x) in ("True", "<NA>")), 1, 1
    )
    return np.asarray(is_missing(array), bool)


def is_one_hot(y: Array, axis: int) -> bool:
    is_binary = y.dtype.kind in "biuf" and y.shape[axis] > 1 and y.min() == 0 and y.max() == 1
    return bool(is_binary and (np.count_nonzero(y, axis) == 1).all() and (y.sum(axis) == 1).all())


def check_row_order(**arguments: Any) -> None:
    """Rows are matched by position. pandas indexes that are shuffles of each other leave that in doubt."""
    if (pandas := sys.modules.get("pandas")) is None:
        return
    first_name, first, frames = None, None, (pandas.Series, pandas.DataFrame)
    factors = [("by", column) for column in factor_values(arguments.get("by")) or ()]
    for name, data in [*arguments.items(), *factors]:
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
                "Labels come first, one per row: swap the arguments, "
                "or use cb.evaluate_multilabel or cb.MultiLabel if a row can have several."
            )
        if argument == "by":
            remedy += ' To cross columns or to band one, give a mapping, as in {"site": site, "age:4": age}.'
        problem = f"the shape is {array.shape}"
        raise InputError(problem, by_route(remedy, "Give one value per row."), argument=argument)
    if len(array) != rows:
        problem = f"there are {len(array):,} values for {rows:,} rows of scores"
        raise InputError(problem, "Give one for each row, in the same order.", argument=argument)
    return array


def without_repeats(values: Array) -> tuple[Array, slice | Array]:
    """Fewer values, not always all different, and the index that gives the whole array back from them."""
    if values.dtype.kind not in "OU" or len(values) <= _FEW_ROWS or not values.itemsize:
        return values, slice(None)
    # An object array's bytes are addresses: the same object is found, and a mere equal counts as another.
    raw = np.frombuffer(values.tobytes(), np.int32) if values.dtype.kind == "O" else np.ascontiguousarray(values)
    words = read_only(raw.view(np.int32).reshape(len(values), -1))
    firsts, numbers = np.empty(min(len(values) // 2, _MOST_DISTINCT), np.int64), np.empty(len(values), np.int64)
    slots = np.full(2 << len(firsts).bit_length(), -1, np.int32)
    count = number_rows(words, _factors(words.shape[1]), slots, firsts, numbers)
    return (values, slice(None)) if count < 0 else (values[firsts[:count]], numbers)


def has_repeats(values: Array) -> bool:
    if values.dtype.kind in "biuf":
        ordered = np.sort(values)
        return bool((ordered[1:] == ordered[:-1]).any())
    return len(set(map(str, values.tolist()))) < len(values)


@lru_cache(maxsize=16)
def _factors(count: int) -> Array:
    return np.full(count, 0x5BD1E995, np.int32).cumprod(dtype=np.int32)


def numbered(values: Array, argument: str) -> tuple[Array, Array]:
    """The distinct values in natural order (2 before 10), and each row's place among them."""
    if (
        values.dtype.kind in "biu"
        and int(values.max()) - (least := int(values.min())) < _MOST_COUNTED
        and least < 2**62
    ):
        offsets = values if least == 0 and values.dtype.kind == "i" else values.astype(np.int64) - least
        present = np.zeros(int(values.max()) - least + 1, bool)
        present[offsets] = True
        places = offsets if present.all() else (np.cumsum(present, dtype=np.int32) - 1)[offsets]
        return (np.flatnonzero(present) + least).astype(values.dtype), places
    if values.dtype.kind in "OUST":
        fewer, repeats = without_repeats(values)
        distinct, places = _numbered_names(fewer.tolist(), argument)
        places = places[repeats]
    else:
        distinct, places = np.unique(values, return_inverse=True)
    if missing(distinct).any():
        rows = np.flatnonzero(missing(values))
        remedy = "Fill it in, or remove such rows."
        raise InputError("the value is missing", remedy, argument=argument, row=int(rows[0]), count=rows.size)
    return distinct, places


def random_rows(n: int, most: int) -> Array:
    """The numbers of at most so many of `n` rows, in order. They are the same at every call."""
    return np.sort(np.random.default_rng(0).choice(n, most, replace=False)) if n > most else np.arange(n)


def rows_of_each(numbers: Array, count: int = 0) -> list[Array]:
    """The rows that have each number from 0, in order; for at least `count` numbers."""
    sizes = np.bincount(numbers, minlength=count)
    order = np.argsort(numbers.astype(np.min_scalar_type(len(sizes)), copy=False), kind="stable")  # A radix sort.
    return np.split(order, np.cumsum(sizes)[:-1])


def _numbered_names(names: list[Any], argument: str) -> tuple[Array, Array]:
    first_row: dict[Any, int] = {}
    try:
        first_rows = np.fromiter(map(first_row.setdefault, names, range(len(names))), np.int64, len(names))
    except TypeError:
        raise InputError("a value is a list or a mapping", "Give one name per row.", argument=argument) from None
    ordered = sorted(first_row, key=_natural if argument == "by" else str)
    place = np.empty(len(names), np.int32)
    place[list(map(first_row.__getitem__, ordered))] = np.arange(len(ordered))
    return np.fromiter(ordered, object, len(ordered)), place[first_rows]


def _natural(value: Any) -> list[Any]:
    if isinstance(value, (int, float)):
        return ["", value]
    return [*natural(str(value)), -1, str(value)]
