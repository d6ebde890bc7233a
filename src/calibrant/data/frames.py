"""A data frame's column names, which name classes as a file's do."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.types import Array
from calibrant._base.wording import listed
from calibrant.data.arrays import without_repeats
from calibrant.data.labels import plain, to_classes, to_labels
from calibrant.data.names import YES_OR_NO, class_suffixes, folded, label_value, places_of


def _spellings(frame: Any) -> list[list[Hashable]]:
    """What the columns may stand for, the likelier first: cat and dog, or prob_cat and prob_dog themselves."""
    names = [plain(name) for name in getattr(frame, "columns", ())]
    counted = list(map(str, range(len(names))))
    is_nameless = [str(name).removeprefix("column_") for name in names] == counted  # As pandas and Polars make them.
    if is_nameless or len(names) < 2 or not all(isinstance(name, (str, int, float)) for name in names):
        return []
    if not all(isinstance(name, str) for name in names):
        return [names]
    found = [
        list(map(label_value, spelt)) for spelt in (class_suffixes(list(map(str, names))), map(str, names)) if spelt
    ]
    return [spelt for spelt in found if len(set(spelt)) == len(names)] or [names]


def _key(name: Hashable) -> str:
    return folded(str(label_value(str(name))))


def _sides(names: Sequence[Hashable]) -> list[Hashable] | None:
    """1 and 0 for yes and no, or for True and False."""
    sides: list[Hashable] = [YES_OR_NO.get(_key(name)) for name in names]
    return sides if sides in ([0, 1], [1, 0]) else None


def column_places(frame: Any, classes: Sequence[Hashable]) -> list[int] | None:
    """The column of each of these classes, if a frame's columns name them all, in any order and spelling."""
    for spelt in reversed(_spellings(frame)):
        if order := places_of(classes, spelt) or places_of(_sides(classes) or (), _sides(spelt) or spelt):
            return order
    return None


def column_classes(frame: Any, classes: Sequence[Hashable]) -> list[Hashable] | None:
    """Which of these classes each of a frame's columns holds. None if it names none, or is no frame.

    Where it names only some, these are its own names, which the caller is to refuse.
    """
    if order := column_places(frame, classes):
        return [classes[k] for k in np.argsort(order)]
    known = set(map(_key, classes))
    related = (spelt for spelt in _spellings(frame) if len(spelt) == len(classes) and known & set(map(_key, spelt)))
    return next(related, None)


def frame_classes(frame: Any, labels: Array) -> list[Hashable] | None:
    """The class of each column, in the terms of these labels."""
    if not (spellings := _spellings(frame)):
        return None
    if labels.dtype.kind in "biuf":
        return _sides(spellings[0]) or spellings[0]
    written = set(map(_key, set(map(str, without_repeats(labels)[0].tolist()))))
    return max(spellings, key=lambda spelt: len(written.intersection(map(_key, spelt))))


def respelt(labels: Array, classes: Sequence[Hashable]) -> Array:
    """Labels that are written as text, as the classes that they name: "1" is 1, and "Cat" is cat."""
    if labels.dtype.kind not in "OUT":
        return labels
    fewer, repeats = without_repeats(labels)
    cells, known, by_key = fewer.tolist(), set(classes), {_key(name): name for name in classes}
    if sides := _sides(classes):
        by_key = {word: classes[sides.index(side)] for word, side in YES_OR_NO.items()}
    words = {cell for cell in cells if isinstance(cell, str)} - known
    if not words or len(by_key) < len(classes):
        return labels
    meant = {word: by_key.get(_key(word), word) for word in words}
    return np.fromiter((meant.get(cell, cell) if isinstance(cell, str) else cell for cell in cells), object)[repeats]


def label_places(y: Any, scores: Any, classes: Sequence[Hashable] | None = None) -> list[int] | None:
    """For each column of scores, the column of `y` that has its name. None where they share no names."""
    spellings = _spellings(scores)[::-1] or ([list(classes)] if classes else [])
    counted = range(len(getattr(y, "columns", ())))
    if not _spellings(y):  # Columns 0, 1, ... beside scores that name those classes.
        return next(filter(None, (places_of(spelt, counted) for spelt in _spellings(scores))), None)
    for spelt in spellings:
        if order := column_places(y, spelt):
            return order
    for spelt in spellings:
        if stray := column_classes(y, spelt):
            problem = f"its columns name {listed(stray)}, and the scores' name {listed(spelt)}"
            raise InputError(problem, "Give both the same names.", argument="y")
    return None


def in_order_of(classes: Any, scores: Any) -> Any:
    """The scores; a pandas or Polars frame whose columns name these classes is put in their order."""
    if classes is None or not hasattr(scores, "columns"):
        return scores
    places = column_places(scores, to_classes(classes, len(scores.columns))) if len(scores.columns) > 1 else None
    return scores if places is None or places == sorted(places) else getattr(scores, "iloc", scores)[:, places]


def from_one_hot(labels: Array, y: Any, scores: Any, classes: Any) -> Array:
    """One label for each row of 0s and one 1. `labels` are the values of `y`."""
    named = frame_classes(scores, labels) if classes is None else to_classes(classes, labels.shape[1])
    places = labels.argmax(axis=1)
    if order := label_places(y, scores, named or range(labels.shape[1])):
        places = np.argsort(order)[places]
    is_counted = named is None or all(isinstance(name, str) for name in named)
    return np.asarray(places if is_counted else to_labels(list(named or ()))[places])


def as_class(label: Any, classes: Sequence[Hashable], labels: Array) -> Any:
    """A label that the user names, in the terms of a frame's classes."""
    if isinstance(label, str):
        return respelt(np.array([label], object), classes)[0]
    is_counted = labels.dtype.kind in "biuf" and all(isinstance(name, str) for name in classes)
    return classes[int(label)] if is_counted and np.ndim(label) == 0 and label in range(len(classes)) else label
