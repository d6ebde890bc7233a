"""Score columns as an array: one column per class, a column of lists, or one of class-to-score mappings."""

import ast
import json
import re
from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array, Kind
from calibrant._base.wording import listed, quoted
from calibrant.data.arrays import one_per_row
from calibrant.data.names import comma_list, folded, in_class_order, label_value, places_of
from calibrant.data.schema import Contents, ScoreColumns
from calibrant.data.scores import ABSENT, Scores, check_cells, padded, to_scores
from calibrant.io.options import ReadOptions
from calibrant.io.tables.cells import Words, as_fractions, as_numbers, as_plain, on_every_core, refuse_rows
from calibrant.io.tables.source import Batch, Column

_MATRIX = "\0scores"  # Where a batch keeps score columns that have been put together.

_WRAPPERS = (
    r"np\.float\d+\(|tensor\(|array\(|DenseVector\(|dtype=[\w.]+"  # What printing an array leaves around its numbers.
)
_SAMPLE = 100
_SPARK_VECTOR = ["type", "size", "indices", "values"]


class ReadScores(NamedTuple):
    """`values` is in the file's own dtype. `classes` names its columns; `choices` is as in `Scores`."""

    kind: Kind
    values: Array
    classes: list[Hashable] | None = None
    choices: Array | None = None

    def as_scores(self) -> Scores:
        return to_scores(self.values, self.kind)._replace(choices=self.choices)


def read_score_columns(chosen: ScoreColumns, batch: Batch, options: ReadOptions, contents: Contents) -> ReadScores:
    kind, name = chosen.kind, chosen.names[0]
    if options.percent and kind == "logits":
        raise InputError("logits are not percentages", f"Leave out {option('percent', True)}.")
    if len(chosen.names) > 1:
        values = np.asarray(with_matrix(chosen, batch, options).columns[_MATRIX])
        scores = ReadScores(kind, values, None if chosen.classes is None else list(map(label_value, chosen.classes)))
        if kind == "probs" and not options.multilabel:
            scores = _with_fewer_choices(scores)
    else:
        scores = _one_column(_unpacked(batch.columns[name]), name, kind, options, contents)
    if kind == "logits" and scores.values.ndim == 1 and re.search("log_?prob", folded(name)):
        scores = ReadScores("probs", np.exp(scores.values.astype(np.float64)))  # One log-probability is no log-odds.
    if options.renormalise:
        scores = _renormalised(scores, options)
    if options.classes is None or kind == "confidence":
        return scores
    return scores._replace(classes=[label_value(name) for name in comma_list(options.classes)])


def _renormalised(scores: ReadScores, options: ReadOptions) -> ReadScores:
    if scores.kind != "probs" or scores.values.ndim != 2 or options.multilabel:
        raise InputError(f"{option('renormalise', True)} needs a probability for each class", "Leave it out.")
    sums = scores.values.sum(axis=1, keepdims=True, dtype=np.float64)
    return scores._replace(values=scores.values / np.where(sums > 0, sums, 1))  # The checks refuse the other rows.


def _unpacked(column: Column) -> Column:
    """Spark's vectors as lists. A sparse one has a size, and the places of the values that are not 0."""
    if not (isinstance(column, pl.Series) and column.dtype == pl.Struct):
        return as_plain(column)
    fields = column.struct.unnest().to_dict()
    if not {"type", "values"} <= fields.keys() <= set(_SPARK_VECTOR):
        return column
    if "size" not in fields or not (rows := fields["size"].is_not_null().arg_true()).len():
        return fields["values"]
    check_cells(len(rows) * 8, int(fields["size"].drop_nulls().to_numpy().max()))
    lists = fields["values"].to_list()
    for row, size, places in zip(rows, fields["size"].gather(rows), fields["indices"].gather(rows).to_list()):  # noqa: B905
        given = dict(zip(places or (), lists[row] or (), strict=False))
        lists[row] = [given.get(place, 0.0) for place in range(int(size))]
    return pl.Series(lists, dtype=pl.List(pl.Float64))


def with_their_classes(scores: Column, classes: Column) -> pl.Series | None:
    """Lists of scores as mappings, if each row has as long a list of different classes."""
    lists = []
    for column in (scores, classes):
        column = pl.Series(column) if isinstance(column, np.ndarray) and column.ndim == 2 else as_lists(column, "probs")
        if not (isinstance(column, pl.Series) and isinstance(column.dtype, pl.List | pl.Array)):
            return None
        lists.append(column.arr.to_list() if isinstance(column.dtype, pl.Array) else column)
    values, names = lists
    lengths = values.list.len()
    if len(values) != len(names) or not (lengths.equals(names.list.len()) and lengths.equals(names.list.n_unique())):
        return None
    words = Words.of(names.explode(empty_as_null=False, keep_nulls=False).cast(pl.String).str.strip_chars("'\""))
    check_cells(len(values), len(words.distinct))
    matrix = np.full((len(values), len(words.distinct)), np.nan)
    rows = np.repeat(np.arange(len(values)), lengths.fill_null(0).to_numpy())
    matrix[rows, words.codes] = as_numbers(values.explode(empty_as_null=False, keep_nulls=False), "probs")
    return pl.DataFrame(dict(zip(words.distinct, matrix.T, strict=True))).fill_nan(None).to_struct()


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


def with_parsed_scores(chosen: ScoreColumns, batch: Batch, options: ReadOptions, keep: Collection[str] = ()) -> Batch:
    """`with_matrix`; or the batch with its one column's lists or mappings parsed, so that this is done once."""
    name = chosen.names[0]
    if len(chosen.names) > 1 or name in keep or not isinstance(column := _unpacked(batch.columns[name]), pl.Series):
        return with_matrix(chosen, batch, options, keep)
    if not are_mappings(column):
        column = as_number_lists(column, name)
    elif fields := as_fields(column, name):
        column = pl.DataFrame(fields).to_struct(name)
    return replace(batch, columns={**batch.columns, name: column})


def contents_of_scores(chosen: ScoreColumns, batch: Batch) -> Contents:
    """What `with_parsed_scores` shows of how other pieces' scores are to be read."""
    column = batch.columns[chosen.names[0]] if len(chosen.names) == 1 else None
    if not isinstance(column, pl.Series) or column.is_empty():
        return Contents()
    if column.dtype == pl.Struct:
        return Contents(keys=tuple(column.struct.fields))
    if column.dtype == pl.List:
        lengths = column.list.len().fill_null(0).to_numpy()
        return Contents(lengths=(int(lengths.min()), int(lengths.max())))
    return Contents(has_percent=column.dtype == pl.String and bool(column.str.contains("%", literal=True).any()))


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


def _one_column(column: Column, name: str, kind: Kind, options: ReadOptions, contents: Contents) -> ReadScores:
    if isinstance(column, pl.Series) and are_mappings(column):
        return _from_mappings(column, name, kind, options, contents)
    column = as_number_lists(column, name)
    if not (isinstance(column, pl.Series) and isinstance(column.dtype, pl.List) and len(column)):
        return ReadScores(kind, as_numbers(column, name, options.percent, has_signs=contents.has_percent))
    if column.dtype.inner.is_nested():
        return ReadScores(kind, as_numbers(np.asarray(to_scores(column.to_list(), name).values), name, options.percent))
    lengths = column.list.len().fill_null(0).to_numpy().astype(np.int64)
    try:
        flat = as_numbers(column.explode(empty_as_null=False, keep_nulls=False), name, options.percent)
    except InputError as error:
        error.row = None if error.row is None else int(np.searchsorted(lengths.cumsum(), error.row, side="right"))
        raise
    extremes = np.array([lengths.min(), lengths.max(), *contents.lengths])
    if extremes.min() == extremes.max() > 0:
        return ReadScores(kind, flat.reshape(len(lengths), -1))
    if (kind == "confidence" or options.multilabel) and np.unique(
        np.r_[lengths[lengths > 0], extremes[extremes > 0]]
    ).size > 1:
        raise InputError("its lists differ in length", "Give lists of one length.", argument=name)
    scores = padded(flat, lengths, "logits" if kind == "logits" else "probs", max(int(extremes.max()), 1))
    return ReadScores(kind, scores.values, choices=scores.choices)


def _from_mappings(column: pl.Series, name: str, kind: Kind, options: ReadOptions, contents: Contents) -> ReadScores:
    if kind == "confidence":
        raise InputError("it holds a mapping per row", f"Pass it as {option('probs')}.", argument=name)
    absent = pl.repeat(None, len(column), dtype=pl.Float64, eager=True)
    fields = dict.fromkeys(contents.keys, absent) | as_fields(column, name)
    if len(fields) < 2:
        raise InputError("its mappings name fewer than two classes", "Give every class's score.", argument=name)
    names = in_class_order(list(fields))
    if options.classes is not None:
        if (order := places_of(comma_list(options.classes), names)) is None:
            raise InputError(f"its keys are {listed(names)}", f"List those with {option('classes')}.", argument=name)
        names = [names[k] for k in order]
    values = _stacked([as_numbers(fields[key], name, options.percent) for key in names], kind)
    if any(field.has_nulls() for field in fields.values()) and not options.multilabel:
        is_absent = np.column_stack([fields[key].is_null().to_numpy() for key in names])
        values = np.where(is_absent & ~is_absent.all(axis=1, keepdims=True), ABSENT[kind], values)
    return ReadScores(kind, values, list(map(label_value, names)))


def _opening(column: Column) -> str:
    """The bracket that a column of text starts with, if any."""
    if not isinstance(column, pl.Series) or column.dtype != pl.String:
        return ""
    cells = column.drop_nulls().head(_SAMPLE).str.replace_all(_WRAPPERS, "").str.extract(r"^\s*(\[\s*\{|[\[({])")
    return str(cells.drop_nulls().first() or "")[-1:]


def as_lists(column: Column, name: str) -> Column:
    """Text such as [0.1, 0.9], or NumPy's [0.1 0.9], as lists of text. Any other column is left as it is."""
    if not isinstance(column, pl.Series) or _opening(column) not in ("[", "("):
        return column
    is_open = column.str.contains(r"^\s*(\w+\()?[\[(]") & ~column.str.contains(r"[\])]\s*$")
    refuse_rows(is_open, column, "the list {} is not closed", "Check that the file is whole.", name)
    return column.str.replace_all(_WRAPPERS, "").str.extract_all(r"""'[^']*'|"[^"]*"|[^\s,;\[\]()]+""")


def as_number_lists(column: Column, name: str) -> Column:
    """`as_lists`, but straight to numbers where every cell is written in the plainest way, which is far faster."""
    if isinstance(column, pl.Series) and _opening(column) == "[":
        separator = ", " if column.head(_SAMPLE).str.contains(", ", literal=True).any() else ","
        items = pl.first().str.slice(1).str.strip_suffix("]").str.split(separator)
        if (column.str.starts_with("[") & column.str.ends_with("]")).all():
            with suppress(pl.exceptions.PolarsError):
                return on_every_core(column, items.cast(pl.List(pl.Float64)))
    if isinstance(column, pl.Series) and _opening(column) == "(":
        is_lone = column.str.contains(r"^\s*\([\d.]+\)\s*$")
        refuse_rows(is_lone, column, "{} may be a negative number", "Write it with a minus sign, or bare.", name)
    return as_lists(column, name)


def are_mappings(column: pl.Series) -> bool:
    is_pairs = isinstance(column.dtype, pl.List) and column.dtype.inner == pl.Struct
    return column.dtype in (pl.Struct, pl.Map) or is_pairs or _opening(column) == "{"


def as_fields(column: pl.Series, name: str) -> dict[str, pl.Series]:
    """A column for each key of the mappings, null where a row lacks it."""
    if column.dtype == pl.Struct and column.struct.fields:
        return column.struct.unnest().to_dict()
    if column.dtype == pl.String and (fields := _plain_fields(column, name)):
        return fields
    mappings = [_mapping(cell, name, row) for row, cell in enumerate(column.to_list())]
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    check_cells(len(mappings) * 8, len(keys))  # Python's lists take the room of eight arrays.
    return {key: pl.Series([mapping.get(key) for mapping in mappings], dtype=pl.String) for key in keys}


def _plain_fields(column: pl.Series, name: str) -> dict[str, pl.Series] | None:
    """By Polars, where every cell gives a plain number for each of the first cell's keys and holds nothing else."""
    keys = list(_mapping(column[0], name, 0))
    colons, brackets = (column.str.count_matches(pattern) for pattern in (":", r"[{\[]"))
    if not (keys and (colons == len(keys)).all() and (brackets == 1).all()):
        return None
    text = pl.first() if '"' in column[0] else pl.first().str.replace_all("'", '"', literal=True)
    with suppress(pl.exceptions.PolarsError):
        fields = on_every_core(column, text.str.json_decode(pl.Struct(dict.fromkeys(keys, pl.Float64)))).struct.unnest()
        return None if any(field.has_nulls() for field in fields) else fields.to_dict()
    return None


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
