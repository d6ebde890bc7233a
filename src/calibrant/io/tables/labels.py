"""What written labels mean: which class each one is, and whether each answer was right."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np
import polars as pl

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant._base.wording import listed, quoted
from calibrant.data.arrays import missing, one_per_row, to_array
from calibrant.data.labels import rows_labelled, two_classes
from calibrant.data.names import (
    MISSING,
    SIDES,
    YES_OR_NO,
    class_suffixes,
    comma_list,
    credit_of,
    folded,
    is_marker,
    label_value,
    places_of,
)
from calibrant.io.tables.cells import Words, as_plain
from calibrant.io.tables.scores import ReadScores
from calibrant.io.tables.source import Column

Labels = Array | Words


class Outcome(NamedTuple):
    """Labels as `Predictions` takes them, with NaN or None where one is missing."""

    y: Array
    classes: Sequence[Hashable] | None = None
    pos_label: Hashable = None
    note: str | None = None


def as_labels(column: Column, others: Sequence[str] = ()) -> Labels:
    """Numbers where every label here and among `others` is one, with NaN where it is missing; otherwise words."""
    column = as_plain(column)
    if not isinstance(column, pl.Series):
        return column
    has_words = any(isinstance(_value(cell), str) for cell in others)
    if (column.dtype == pl.Boolean or column.dtype.is_numeric()) and not has_words:
        return column.cast(
            {pl.Boolean: pl.Int8, pl.Decimal: pl.Float64}.get(type(column.dtype), column.dtype)
        ).to_numpy()
    if column.dtype.is_nested():
        return to_array(column.to_list(), "y")
    words = Words.of(column, others)
    values = [_value(word) for word in words.distinct]
    return words if any(isinstance(value, str) for value in values) else words.spread(values)


def _value(word: str) -> Hashable:
    return None if word.lower() in MISSING else label_value(word)


def _key(value: Hashable) -> str:
    return folded(value) if isinstance(value, str) else str(value)


def among(classes: Sequence[Hashable]) -> Callable[[str], Hashable]:
    """A word as one of `classes`: as it stands, in another spelling, or by what yes and no mean. Else as it stands."""
    spelt: dict[str, list[Hashable]] = {}
    for name in classes:
        spelt.setdefault(_key(name), []).append(name)
    sides = {YES_OR_NO.get(_key(name)): name for name in classes}
    known, is_binary = set(classes), len(classes) == 2 and sides.keys() == {0, 1}

    def match(word: str) -> Hashable:
        value = label_value(word)
        if value in known:
            return value
        if len(found := spelt.get(_key(value), [])) == 1:
            return found[0]
        return sides[YES_OR_NO[_key(value)]] if is_binary and _key(value) in YES_OR_NO else _value(word)

    return match


def is_class_name(word: str | None) -> bool:
    """Whether a word names a class, as sick does, and not just a side or a place, as yes and 1 do."""
    return word is not None and isinstance(label_value(word), str) and folded(word) not in SIDES


def rows_ignored(labels: Labels, ignore_index: object) -> Array:
    value = label_value(str(ignore_index))
    if isinstance(labels, Words):
        return np.array([_key(label_value(word)) == _key(value) for word in labels.distinct], bool)[labels.codes]
    return rows_labelled(labels.ravel(), value).reshape(labels.shape)


def distinct(labels: Labels) -> list[Hashable]:
    """The labels that are not missing, each once."""
    if isinstance(labels, Words):
        return [value for value in dict.fromkeys(map(_value, labels.distinct)) if value is not None]
    values = np.unique(labels[~missing(labels)]).tolist() if labels.dtype.kind in "biuf" else []
    return [label_value(str(value + 0)) for value in values]


def items_of(spec: object, labels: Labels) -> list[str]:
    """The labels that an option names. A comma parts them, unless a label has it."""
    is_one = isinstance(spec, str) and isinstance(labels, Words) and spec in labels.distinct
    return [str(spec)] if is_one else comma_list(spec)


def respelled(labels: Labels, new: Mapping[str, str]) -> Labels:
    """The labels with some written another way. An empty word makes a label missing."""
    by_key = {_key(label_value(old)): word for old, word in new.items()}
    if not isinstance(labels, Words):
        numbers, codes = np.unique(labels, return_inverse=True)
        labels = Words([str(value + 0) for value in numbers.tolist()], codes.reshape(labels.shape))
    words = Words([by_key.get(_key(label_value(word)), word) for word in labels.distinct], labels.codes)
    values = list(map(_value, words.distinct))
    return words if any(isinstance(value, str) for value in values) else words.spread(values)


def unknown_truths(truth: Labels, predicted: Labels | None) -> list[str]:
    """True labels such as ? and -1, unless they are also predicted or are one of the two classes -1 and 1."""
    if not isinstance(truth, Words) and not (truth.dtype.kind in "if" and (truth < 0).any()):
        return []
    values = distinct(truth)
    markers = [] if set(values) == {-1, 1} else [value for value in values if is_marker(value)]
    said = set() if predicted is None or not markers else set(map(_key, distinct(predicted)))
    return [str(value) for value in markers if _key(value) not in said]


def _numbered(words: Words, classes: Sequence[Hashable], ignore_index: object) -> Array:
    """Words as `classes`; or, which is faster, as their places among classes that are all text."""
    match, place = among(classes), {name: k for k, name in enumerate(classes)}
    ignored = None if ignore_index is None else _key(label_value(str(ignore_index)))
    values = [None if _key(label_value(word)) == ignored else match(word) for word in words.distinct]
    if all(isinstance(name, str) for name in classes) and all(value is None or value in place for value in values):
        return words.spread([place.get(value) for value in values])
    return np.asarray(words.spread(values), object if all(isinstance(name, str) for name in classes) else None)


def class_outcome(
    labels: Labels, classes: Sequence[Hashable] | None, count: int, pos_label: object, ignore_index: object
) -> Outcome:
    """Labels for scores of `count` classes, which may have names."""
    note = None
    if isinstance(labels, Words):
        letters = list(ascii_uppercase[:count]) if count <= len(ascii_uppercase) else []
        if classes is None and any(word.upper() in letters[:2] for word in labels.distinct):
            classes, note = letters, "The labels A, B, ... were taken to name the scores in order."
        y = _numbered(labels, classes or range(count), ignore_index)
    else:
        y = labels
        if classes is not None and all(isinstance(name, str) for name in classes):
            if [YES_OR_NO.get(_key(name)) for name in classes] == [1, 0]:
                y = np.where((labels == 0) | (labels == 1), labels == 0, labels)
            elif [YES_OR_NO.get(_key(name)) for name in classes] != [0, 1]:
                note = f"The labels 0, 1, ... were taken to mean {listed(classes, 3)}, in the scores' order."
    return Outcome(y, classes, None if pos_label is None else among(classes or range(count))(str(pos_label)), note)


def binary_outcome(labels: Labels, pos_label: object, suffix: str | None, ignore_index: object) -> Outcome:
    """Labels for one score per row. `suffix` ends the score column's name, and may name its class."""
    if not isinstance(labels, Words):
        positive = None if pos_label is None else among((0, 1))(str(pos_label))
        if positive is None and suffix is not None:
            positive = SIDES.get(folded(suffix), label_value(suffix))
            positive = positive if positive == 0 or rows_ignored(labels, positive).any() else None
        is_plain = positive == 1 and bool(((labels == 0) | (labels == 1)).all())
        return Outcome(labels, None, None if is_plain else positive)
    ignored = None if ignore_index is None else _key(label_value(str(ignore_index)))
    spellings = {_key(value): value for value in map(_value, labels.distinct) if value is not None}
    spellings.pop(ignored or "", None)
    if pos_label is None and suffix is not None and _key(label_value(suffix)) in {*spellings, *SIDES}:
        pos_label = suffix
    key = None if pos_label is None else _key(label_value(str(pos_label)))
    if key is None or {key, *spellings} <= YES_OR_NO.keys():
        return Outcome(_numbered(labels, (0, 1), ignore_index), None, None if key is None else YES_OR_NO[key])
    positive = spellings.pop(key, None)
    if positive is None or len(spellings) != 1:  # Predictions says what is wrong, unless every row is positive.
        y = labels.spread([positive if _key(value) == key else value for value in map(_value, labels.distinct)])
        return Outcome(y, None, label_value(str(pos_label)) if positive is None else positive)
    classes = [*spellings.values(), positive]
    return Outcome(_numbered(labels, classes, ignore_index), classes)


def binary_piece(labels: Labels, whole: Labels, pos_label: object, suffix: str | None, ignore_index: object) -> Outcome:
    """`binary_outcome` for a piece of a table, which may lack a class. `whole` has each of the table's labels once."""
    y, classes, positive, _ = binary_outcome(whole, pos_label, suffix, ignore_index)
    if classes is None and positive is not None:
        ignored = None if ignore_index is None else rows_ignored(whole, ignore_index)
        classes = two_classes(y, positive, ignored, is_batch=False)
    return Outcome(_numbered(labels, classes or (0, 1), ignore_index) if isinstance(labels, Words) else labels, classes)


def yes_or_no(labels: Labels) -> Array:
    return _numbered(labels, (0, 1), None) if isinstance(labels, Words) else labels


def graded(labels: Labels, pos_label: object, ignored: Array | None, whole: Labels) -> Array:
    """Whether each answer was right. With `pos_label`, which must be in `whole`, every other grade counts as wrong."""
    if pos_label is not None:
        good = among((0, 1))(str(pos_label)) if isinstance(labels, np.ndarray) else pos_label
        if not rows_ignored(whole, good).any():
            raise InputError(f"no grade is {quoted(pos_label)}", f"Check {option('pos_label')}.", argument="y")
        return np.where(missing(yes_or_no(labels)), np.nan, rows_ignored(labels, good))
    if not isinstance(labels, Words):
        return labels
    values = list(map(credit_of, labels.distinct))
    if set(values) <= {0, 1, None}:
        return labels.spread(values)
    unknown = np.array([value not in (0, 1, None) for value in values])[labels.codes]
    if (rows := np.flatnonzero(unknown if ignored is None else unknown & ~ignored)).size:
        word = labels.distinct[labels.codes[rows[0]]]
        good = next((word for word, value in zip(labels.distinct, values, strict=True) if value == 1), "WORD")
        remedy = (
            f"Pass {option('pos_label', good)} to count all else as wrong, "
            f"or {option('ignore_index', word)} to leave such rows out."
        )
        raise InputError(
            f"{quoted(word)} says neither right nor wrong", remedy, argument="y", row=int(rows[0]), count=rows.size
        )
    return labels.spread([value if value in (0, 1) else None for value in values])


def agreement(truth: Labels, predicted: Labels, classes: Sequence[Hashable] | None) -> Array:
    """Whether each predicted label is the true one. `classes`, if given, says which spellings are classes apart."""
    if not isinstance(truth, Words) and not isinstance(predicted, Words):
        if truth.shape != predicted.shape:
            one_per_row(predicted, len(truth), "predicted")
        is_missing = missing(truth) | missing(predicted)
        return np.where(is_missing, np.nan, truth == predicted) if is_missing.any() else np.asarray(truth == predicted)
    from calibrant.llm.replies import answer_spelling

    both = [labels if isinstance(labels, Words) else Words.of(pl.Series(labels)) for labels in (truth, predicted)]
    values = [list(map(_value if classes is None else among(classes), words.distinct)) for words in both]
    shared = set(values[0]) & set(values[1]) - {None}
    if classes is None and len(set(map(_key, shared))) < len(shared):
        first = {_key(value): value for value in sorted(shared, key=str, reverse=True)}
        other = next(value for value in sorted(shared, key=str) if first[_key(value)] != value)
        problem = f"{quoted(first[_key(other)])} and {quoted(other)} may be one class or two"
        raise InputError(problem, f"List the classes with {option('classes')}.", argument="y")
    spelling = answer_spelling(values[0])
    written = [zip(words.distinct, column, strict=True) for words, column in zip(both, values, strict=True)]
    keys = [[None if v is None else v if classes else spelling(word) for word, v in column] for column in written]
    if all(key is None or key in YES_OR_NO for column in keys for key in column) and len({*keys[0]} - {None}) <= 2:
        keys = [[None if key is None else YES_OR_NO[str(key)] for key in column] for column in keys]
    if not set(keys[0]) & set(keys[1]) - {None}:  # A Hugging Face model with no class names says LABEL_1 for 1.
        keys[1] = [key.removeprefix("label_") if isinstance(key, str) else key for key in keys[1]]
    if not set(keys[0]) & set(keys[1]) - {None} and min(len(set(column)) for column in keys) > 1:
        problem = (
            f"no predicted label ({listed(both[1].distinct, 3)}) is ever a true one ({listed(both[0].distinct, 3)})"
        )
        raise InputError(problem, "Write both columns in the same way.", argument="y")
    numbers: dict[Hashable, int | None] = {None: None}
    first_codes, second_codes = (
        words.spread([numbers.setdefault(key, len(numbers)) for key in column])
        for words, column in zip(both, keys, strict=True)
    )
    return agreement(first_codes, second_codes, None)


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
        remedy = f"Pass {option('classes')} with each score's label, in order."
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
        raise InputError(problem, f"Name the scores' labels, in order, with {option('classes')}.", argument="labels")
    return range(len(names))
