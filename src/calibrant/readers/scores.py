"""Score columns as an array: one column per class, a column of lists, or one of class-to-score mappings."""

import ast
import json
import re
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from calibrant.kernels.jit import Array
from calibrant.predictions import InputError, Kind
from calibrant.predictions.arrays import one_per_row
from calibrant.predictions.errors import listed, quoted
from calibrant.predictions.scores import ABSENT, Scores, check_cells, padded, to_scores
from calibrant.readers.cells import as_fractions, as_numbers, as_series
from calibrant.readers.columns import ScoreColumns
from calibrant.readers.names import folded, in_class_order, label_value, parts, places_of
from calibrant.readers.options import ReadOptions
from calibrant.readers.sources import Batch, Column

_MATRIX = "\0scores"  # Where a batch keeps score columns that have been put together.
_WRAPPERS = r"np\.float\d+\(|tensor\(|array\(|dtype=[\w.]+"  # What printing an array leaves around its numbers.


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
        scores = _one_column(as_series(batch.columns[name]), name, kind, options)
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


def as_lists(column: Column) -> Column:
    """Text such as [0.1, 0.9], or NumPy's [0.1 0.9], as lists of text. Any other column is left as it is."""
    if not isinstance(column, pl.Series) or _opening(column) not in ("[", "("):
        return column
    return column.str.replace_all(_WRAPPERS, "").str.extract_all(r"""'[^']*'|"[^"]*"|[^\s,;\[\]()]+""")


def _opening(column: pl.Series) -> str:
    """The bracket that a column of text starts with, if any."""
    if column.dtype != pl.String:
        return ""
    cells = column.drop_nulls().head(100).str.replace_all(_WRAPPERS, "").str.extract(r"^\s*(\[\s*\{|[\[({])")
    return str(cells.drop_nulls().first() or "")[-1:]


def _one_column(column: Column, name: str, kind: Kind, options: ReadOptions) -> ReadScores:
    if isinstance(column, pl.Series):
        is_pairs = isinstance(column.dtype, pl.List) and column.dtype.inner == pl.Struct
        if column.dtype in (pl.Struct, pl.Map) or is_pairs or _opening(column) == "{":
            return _from_mappings(column, name, kind, options)
    column = as_lists(column)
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
    if column.dtype == pl.Struct and column.struct.fields:
        fields = column.struct.unnest().to_dict()
    else:
        mappings = [_mapping(cell, name, row) for row, cell in enumerate(column.to_list())]
        keys = dict.fromkeys(key for mapping in mappings for key in mapping)
        check_cells(len(mappings) * 8, len(keys))  # Python's lists take the room of eight arrays.
        fields = {key: pl.Series([mapping.get(key) for mapping in mappings], dtype=pl.String) for key in keys}
    if len(fields) < 2:
        raise InputError("its mappings name fewer than two classes", "Give every class's score.", argument=name)
    names = in_class_order(list(fields))
    if options.classes is not None:
        if (order := places_of(parts(options.classes), names)) is None:
            raise InputError(f"its keys are {listed(names)}", "List those with --classes.", argument=name)
        names = [names[k] for k in order]
    values = _stacked([as_numbers(fields[key], name, options.percent) for key in names], kind)
    is_absent = np.column_stack([fields[key].is_null().to_numpy() for key in names])
    if is_absent.any() and not options.multilabel:
        values = np.where(is_absent & ~is_absent.all(axis=1, keepdims=True), ABSENT[kind], values)
    return ReadScores(kind, values, list(map(label_value, names)))


def _mapping(cell: Any, name: str, row: int) -> dict[str, str | None]:
    """One row's scores as text, from a mapping, its JSON or Python text, or a list of (class, score) records."""
    try:
        if isinstance(cell, str):
            text = re.sub(r"np\.\w+\(([^()]*)\)", r"\1", cell.strip())
            cell = None if not text else json.loads(text) if '"' in text[:4] else ast.literal_eval(text)
        if isinstance(cell, list):
            cell = dict(sorted(record.values(), key=lambda part: isinstance(part, float)) for record in cell)
        return {str(key): None if value is None else str(value) for key, value in (cell or {}).items()}
    except (ValueError, SyntaxError, TypeError, AttributeError, RecursionError, MemoryError):
        problem = f"{quoted(cell)} is not a mapping from class to score"
        raise InputError(problem, "Fix or empty such cells.", argument=name, row=row) from None
