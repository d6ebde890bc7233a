"""Dask arrays and data frames: each partition becomes an accumulator, and they are added in a tree."""

import copy
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeVar

import dask
import dask.array
import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.types import Array
from calibrant.data.arrays import check_one_shuffle, factor_values
from calibrant.data.design import UNNAMED, IdTally, id_clusters
from calibrant.data.scores import declared_scores
from calibrant.stats.binning import Binning
from calibrant.streaming.accumulator import Accumulator
from calibrant.streaming.state import cluster_keys

_R = TypeVar("_R")

_PER_ROW = "y", "probs", "logits", "confidence", "sample_weight", "mask", "by", "cluster"
_FAN_IN = 8
_FACTOR = "by "


class _UnalignedError(Exception):
    """Data frames whose partitions do not hold the same rows."""


def accumulate(binning: Binning, inputs: dict[str, Any], classwise: bool = True) -> Accumulator:
    """The totals of `evaluate`'s inputs, of which some are Dask collections. Rows are matched by position."""
    return added_up(Accumulator.on(binning, classwise), inputs)


def added_up(empty: _R, inputs: dict[str, Any]) -> _R:
    """The sum of a copy of `empty` for each partition, which is given to its `update`."""
    kind, scores = declared_scores(*(inputs.get(name) for name in ("probs", "logits", "confidence")))
    given = {name: value for name, value in inputs.items() if value is not None}
    if (ids := given.pop("ids", None)) is not None and "cluster" not in given:
        given |= _clusters_from(ids)
    factors = {} if factor_values(given.get("by")) is None else _settled_factors(given.pop("by"))
    columns = {kind: scores} | {name: given[name] for name in _PER_ROW if not isinstance(given.get(name, ""), str)}
    columns |= {f"{_FACTOR}{rule}": column for rule, column in factors.items()}
    add_up = partial(_add_up, empty, list(columns), {k: given[k] for k in given.keys() - columns})
    if all(_is_frame(column) and column.npartitions == scores.npartitions for column in columns.values()):
        try:
            return summed_in_a_tree(_of_frames(add_up, list(columns.values())), dask.compute)  # type: ignore[no-any-return]
        except _UnalignedError:
            pass
    return summed_in_a_tree(_of_arrays(add_up, columns), dask.compute)  # type: ignore[no-any-return]


def _is_frame(column: Any) -> bool:
    return dask.is_dask_collection(column) and hasattr(column, "map_partitions")


def _settled_factors(by: Any) -> dict[str, Any]:
    """Each column of groups, under a rule that needs no other partition. Finding that rule may take a pass."""
    from calibrant.data.grouping import Grouping, factors_of

    grouping, columns = factors_of(by)
    factors: dict[str, Any] = {}
    for factor, column in zip(grouping.factors, columns, strict=True):
        own, may_be_text = Grouping((factor,)), getattr(getattr(column, "dtype", None), "kind", "O") not in "Miuf"
        if factor.n_bands or (factor.period and may_be_text):
            parts = np.ravel(column.to_delayed()) if dask.is_dask_collection(column) else [column]
            own = own.settled(summed_in_a_tree([dask.delayed(own.survey)([part]) for part in parts], dask.compute))
        # A plain column's name is never shown, and must not be taken for a rule.
        factors[f"column {len(factors)}" if own.is_plain else str(own)] = column
    return factors


def _clusters_from(ids: Any) -> dict[str, Any]:
    """The keyword `cluster`, if the ids repeat in one partition or across several."""
    given, ids = ids, _with_known_rows(ids)
    if _is_frame(given):  # It stays a column of its frame, to be computed with the others.
        names = given.map_partitions(lambda part: type(part)(_names(part.to_numpy()), part.index), meta=(None, object))
    else:
        names = ids.map_blocks(_names, dtype=object)
    tallies = [dask.delayed(_tally)(block, len(ids)) for block in ids.to_delayed().ravel()]
    return {"cluster": names} if summed_in_a_tree(tallies, dask.compute).are_clusters else {}


def _names(ids: Array) -> Array:
    return id_clusters(ids).astype(object)


def _tally(ids: Array, n_rows: int) -> IdTally:
    names = id_clusters(ids)
    names = names[names != UNNAMED] if names.dtype == object else names
    return IdTally.of(cluster_keys(names), n_rows) if len(names) else IdTally()


def _add_up(empty: Any, names: list[str], options: dict[str, Any], *parts: Any) -> Any:
    total = copy.copy(empty)
    columns = dict(zip(names, parts, strict=True))
    if factors := {name.removeprefix(_FACTOR): columns.pop(name) for name in names if name.startswith(_FACTOR)}:
        columns["by"] = factors
    total.update(**columns, **options)
    return total


def _of_frames(add_up: Callable[..., Accumulator], frames: list[Any]) -> list[Any]:
    """One graph for all the columns, so that their source is read once and is never counted first."""
    import dask.dataframe
    import pandas  # type: ignore[import-untyped]

    def of_partition(*parts: Any, partition_info: Any = None) -> Any:
        if len(set(map(len, parts))) > 1:
            raise _UnalignedError
        try:
            return pandas.Series([add_up(*parts)], dtype=object)
        except InputError as error:
            error.argument = f"{error.argument or 'the rows'} in partition {partition_info['number']}"
            raise error.in_one_part() from None

    totals = dask.dataframe.map_partitions(of_partition, *frames, meta=(None, object), enforce_metadata=False)
    return [dask.delayed(operator.methodcaller("item"))(part) for part in totals.to_delayed()]


def _of_arrays(add_up: Callable[..., Accumulator], columns: dict[str, Any]) -> list[Any]:
    arrays = {name: _with_known_rows(column) for name, column in columns.items()}
    check_one_shuffle(arrays.values())
    kind, scores = next(iter(arrays.items()))
    for name, array in arrays.items():
        if array.shape[:1] != scores.shape[:1] or not array.ndim:
            problem = f"its shape is {array.shape}, and that of the scores is {scores.shape}"
            raise InputError(problem, "Give one for each row, in the same order.", argument=name)
    if _is_frame(columns[kind]):  # Its partitions keep their column names, which may name the classes.
        rows, parts = scores.chunks[0], {kind: columns[kind].to_delayed()}
    else:
        is_whole = dask.is_dask_collection(columns[kind]) and scores.npartitions == scores.numblocks[0]
        rows, parts = (scores if is_whole else _by_rows(scores, "auto" if scores.dtype != object else -1)).chunks[0], {}
    # Optimising each column apart would compute what they share once for each.
    blocks = (
        parts.get(name) or _by_rows(a, rows).to_delayed(optimize_graph=False).ravel() for name, a in arrays.items()
    )

    def of_block(first_row: int, *parts: Any) -> Accumulator:
        try:
            return add_up(*parts)
        except InputError as error:
            error.row = None if error.row is None else first_row + error.row
            raise error.in_one_part() from None

    return [dask.delayed(of_block)(*row) for row in zip(np.cumsum([0, *rows[:-1]]).tolist(), *blocks, strict=True)]


def _with_known_rows(column: Any) -> Any:
    if _is_frame(column):
        is_plain = column.ndim == 2 or isinstance(column.dtype, np.dtype)
        return (column if is_plain else column.astype(object)).to_dask_array(lengths=True)
    if not dask.is_dask_collection(column):
        return dask.array.from_array(np.asarray(column), chunks=-1, name=False)
    return column.copy().compute_chunk_sizes() if np.isnan(column.size) else column


def _by_rows(array: Any, rows: Any) -> Any:
    return array.rechunk((rows, *[-1] * (array.ndim - 1)))


def _added(first: _R, *others: _R) -> _R:
    """A task must leave its inputs as they are, because it is run again if its worker dies."""
    return reduce(operator.iadd, others, copy.deepcopy(first))


def summed_in_a_tree(tasks: list[Any], compute: Callable[[Any], Any]) -> Any:
    while len(tasks) > 1:
        tasks = [dask.delayed(_added)(*tasks[k : k + _FAN_IN]) for k in range(0, len(tasks), _FAN_IN)]
    return compute(tasks[0])[0]
