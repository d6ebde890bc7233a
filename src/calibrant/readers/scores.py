"""Score columns as an array: one column per class, a column of lists, or one of class-to-score mappings."""

import re
from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np
import polars as pl

from calibrant.kernels.jit import Array
from calibrant.predictions import InputError, Kind
from calibrant.predictions.arrays import one_per_row
from calibrant.predictions.errors import listed
from calibrant.predictions.scores import ABSENT, Scores, padded, to_scores
from calibrant.readers.cells import as_fractions, as_numbers, as_plain
from calibrant.readers.columns import ScoreColumns
from calibrant.readers.names import folded, in_class_order, label_value, parts, places_of
from calibrant.readers.nested import are_mappings, as_fields, as_number_lists
from calibrant.readers.options import ReadOptions
from calibrant.readers.sources import Batch, Column

_MATRIX = "\0scores"  # Where a batch keeps score columns that have been put together.


class ReadScores(NamedTuple):
    """`values` is in the file's own dtype. `classes` names its columns; `choices` is as in `Scores`."""

    kind: Kind
    values: Array
    classes: list[Hashable] | None = None
    choices: Array | None = None

    def as_scores(self) -> Scores:
        return to_scores(self.values, self.kind)._replace(choices=self.choices)


def read_score_columns(chosen: ScoreColumns, batch: Batch, options: ReadOptions) -> ReadScores:
    kind, name = chosen.kind, chosen.names[0]
    if options.percent and kind == "logits":
        raise InputError("logits are not percentages", "Leave out --percent.")
    if len(chosen.names) > 1:
        values = np.asarray(with_matrix(chosen, batch, options).columns[_MATRIX])
        scores = ReadScores(kind, values, None if chosen.classes is None else list(map(label_value, chosen.classes)))
        if kind == "probs" and not options.multilabel:
            scores = _with_fewer_choices(scores)
    else:
        scores = _one_column(as_plain(batch.columns[name]), name, kind, options)
    if kind == "logits" and scores.values.ndim == 1 and re.search("log_?prob", folded(name)):
        scores = ReadScores("probs", np.exp(scores.values.astype(np.float64)))  # One log-probability is no log-odds.
    if options.classes is None or kind == "confidence":
        return scores
    return scores._replace(classes=[label_value(name) for name in parts(options.classes)])


def with_matrix(chosen: ScoreColumns, batch: Batch, options: ReadOptions, keep: Collection[str] = ()) -> Batch:
    """The batch with several score columns as one, which costs nothing per class to slice or to join."""
    if len(chosen.names) == 1 or _MATRIX in batch.columns:
        return batch
    others = dict(batch.columns)
    columns = {name: others[name] if name in keep else others.pop(name) for name in chosen.names}
    if all(isinstance(column, pl.Series) and column.dtype.is_float() for column in columns.values()):
        matrix = pl.DataFrame(columns).to_numpy(order="c")
        matrix = as_fractions(matrix) if options.percent else matrix
    else:
        matrix = _stacked([as_numbers(column, name, options.percent) for name, column in columns.items()], chosen.kind)
    return Batch(batch.path, {_MATRIX: matrix, **others}, batch.place)


def _stacked(columns: list[Array], argument: str) -> Array:
    columns = [one_per_row(column, len(columns[0]), argument) for column in columns]
    return pl.DataFrame({str(k): column for k, column in enumerate(columns)}).to_numpy(order="c")


def _with_fewer_choices(scores: ReadScores) -> ReadScores:
    """A row whose last cells are empty, and whose others sum to 1, has fewer choices."""
    rows = np.flatnonzero(np.isnan(scores.values[:, -1]))
    part = scores.values[rows]
    is_given = ~np.isnan(part)
    counts = is_given.sum(axis=1)
    is_short = (counts > 1) & (is_given.argmin(axis=1) == counts) & (np.abs(np.nansum(part, axis=1) - 1) < 1e-3)
    if not is_short.any():
        return scores
    values, choices = scores.values.copy(), np.full(len(scores.values), scores.values.shape[1])
    values[rows[is_short]], choices[rows[is_short]] = np.nan_to_num(part[is_short]), counts[is_short]
    return scores._replace(values=values, choices=choices)


def _one_column(column: Column, name: str, kind: Kind, options: ReadOptions) -> ReadScores:
    if isinstance(column, pl.Series) and are_mappings(column):
        return _from_mappings(column, name, kind, options)
    column = as_number_lists(column, name)
    if not (isinstance(column, pl.Series) and isinstance(column.dtype, pl.List) and len(column)):
        return ReadScores(kind, as_numbers(column, name, options.percent))
    if column.dtype.inner.is_nested():
        return ReadScores(kind, as_numbers(np.asarray(to_scores(column.to_list(), name).values), name, options.percent))
    lengths = column.list.len().fill_null(0).to_numpy().astype(np.int64)
    try:
        flat = as_numbers(column.explode(empty_as_null=False, keep_nulls=False), name, options.percent)
    except InputError as error:
        error.row = None if error.row is None else int(np.searchsorted(lengths.cumsum(), error.row, side="right"))
        raise
    if lengths.min() == lengths.max() > 0:
        return ReadScores(kind, flat.reshape(len(lengths), -1))
    if (kind == "confidence" or options.multilabel) and np.unique(lengths[lengths > 0]).size > 1:
        raise InputError("its lists differ in length", "Give lists of one length.", argument=name)
    scores = padded(flat, lengths, "logits" if kind == "logits" else "probs")
    return ReadScores(kind, scores.values, choices=scores.choices)


def _from_mappings(column: pl.Series, name: str, kind: Kind, options: ReadOptions) -> ReadScores:
    if kind == "confidence":
        raise InputError("it holds a mapping per row", "Pass it as --probs.", argument=name)
    fields = as_fields(column, name)
    if len(fields) < 2:
        raise InputError("its mappings name fewer than two classes", "Give every class's score.", argument=name)
    names = in_class_order(list(fields))
    if options.classes is not None:
        if (order := places_of(parts(options.classes), names)) is None:
            raise InputError(f"its keys are {listed(names)}", "List those with --classes.", argument=name)
        names = [names[k] for k in order]
    values = _stacked([as_numbers(fields[key], name, options.percent) for key in names], kind)
    if any(field.has_nulls() for field in fields.values()) and not options.multilabel:
        is_absent = np.column_stack([fields[key].is_null().to_numpy() for key in names])
        values = np.where(is_absent & ~is_absent.all(axis=1, keepdims=True), ABSENT[kind], values)
    return ReadScores(kind, values, list(map(label_value, names)))
