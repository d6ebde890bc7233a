"""Labels with a value for each class: lists of 0 and 1, lists of the labels that apply, or a column each."""

from collections.abc import Hashable, Sequence

import numpy as np
import polars as pl

from calibrant.kernels.jit import Array
from calibrant.predictions import InputError
from calibrant.predictions.errors import listed, quoted
from calibrant.readers.cells import Words
from calibrant.readers.labels import among, as_labels, yes_or_no
from calibrant.readers.names import class_suffixes, folded, places_of
from calibrant.readers.scores import ReadScores
from calibrant.readers.sources import Column


def is_bracketed(column: Column, scores: ReadScores) -> bool:
    """Whether the cells are lists. A class's name may have brackets too, as [PAD] does."""
    if not (isinstance(column, pl.Series) and column.dtype == pl.String):
        return False
    first = str(column.drop_nulls().first())
    return first.startswith("[") and folded(first) not in {folded(str(name)) for name in scores.classes or ()}


def from_lists(column: pl.Series, scores: ReadScores) -> Array:
    """Lists of 0 and 1 as wide as the scores; or else lists of the labels that apply."""
    count = scores.values.shape[1]
    if (column.list.len() == count).all():
        flat = yes_or_no(as_labels(column.explode(keep_nulls=False)))
        if flat.dtype != object and flat.size == len(column) * count:
            return flat.reshape(-1, count)
        if flat.dtype != object:
            matrix = np.full((len(column), count), np.nan)
            matrix[column.is_not_null().to_numpy()] = flat.reshape(-1, count)
            return matrix
    return _label_sets(column, scores.classes or range(count))


def _label_sets(column: pl.Series, classes: Sequence[Hashable]) -> Array:
    """A list of the labels that apply to each row, as a matrix of 0 and 1."""
    lengths = column.list.len().fill_null(0).to_numpy()
    items = column.explode(empty_as_null=False, keep_nulls=False).cast(pl.String).str.strip_chars("'\"")
    words, match, place = Words.of(items), among(classes), {name: k for k, name in enumerate(classes)}
    values = [match(word) for word in words.distinct]
    by_place = {k: k for k in range(len(classes))} if all(isinstance(name, str) for name in classes) else {}
    places = np.array([(by_place | place).get(value, -1) for value in values], np.int64)[words.codes]
    rows = np.repeat(np.arange(len(column)), lengths)
    if (bad := np.flatnonzero(places < 0)).size:
        problem = f"the label {quoted(items[int(bad[0])])} is not one of {listed(classes)}"
        remedy = "Pass --classes with each score's label, in order."
        raise InputError(problem, remedy, argument="y", row=int(rows[bad[0]]), count=np.unique(rows[bad]).size)
    matrix = np.zeros((len(column), len(classes)), np.float32)
    matrix[rows, places] = 1
    matrix[column.is_null().to_numpy()] = np.nan
    return matrix


def label_order(names: list[str], classes: Sequence[Hashable], by_hand: bool) -> Sequence[int]:
    """Each score's column of labels: the one of its name; or the one in its place, where no names match."""
    spellings = names, class_suffixes(names) or []
    for spelt in spellings:
        if order := places_of(classes, spelt):
            return order
    is_related = {folded(str(name)) for name in classes} & {folded(name) for spelt in spellings for name in spelt}
    if is_related or (classes and not by_hand):
        problem = f"the labels {listed(names)} do not match the scores' {listed(classes)}"
        raise InputError(problem, "Name the scores' labels, in order, with --classes.", argument="labels")
    return range(len(names))
