"""Labels as class numbers."""

from collections.abc import Hashable, Sequence, Sized
from itertools import repeat
from typing import Any

import numpy as np

from calibrant._base.errors import FILL_OR_DROP, InputError, by_route, option
from calibrant._base.types import Array
from calibrant._base.wording import listed, quoted
from calibrant.data.arrays import missing, to_array, without_repeats

SKIPPED = -1  # The class number of a row that is not measured.
_UNKNOWN = -2

# What to say of a label that names no class.
_LABEL_REMEDIES = {
    "top-label": f"Pass {option('classes')} with each column's label, in order, "
    f"or {option('ignore_index')} to leave such rows out.",
    "positive-class": f"One score per row needs two classes: name the positive one with {option('pos_label')}, "
    f"or pass {option('ignore_index')} to leave such rows out.",
    "confidence": by_route(
        "With confidence=, the first argument says whether each answer was right: pass labels == predicted.",
        f"It must say whether the answer was right. For classes, pass {option('label')} with {option('predicted')}.",
    ),
}


def to_classes(classes: Any, count: int) -> tuple[Hashable, ...]:
    """Check the user's class names against the number of classes."""
    if isinstance(classes, (str, set, frozenset, dict)) or not (np.iterable(classes) and isinstance(classes, Sized)):
        raise InputError("the classes have no order", "Give a list, in column order.", argument="classes")
    given = classes.tolist() if isinstance(classes, np.ndarray) else classes
    names = tuple(name if type(name) is str else one_label(name, "classes") for name in given)
    if len(names) != count or len(set(names)) != count:
        problem = f"{listed(names)} are not {count:,} different names"
        raise InputError(problem, "Name each class once, in column order.", argument="classes")
    return names


def one_label(value: Any, argument: str) -> Hashable:
    """A label that the user names, as a Python value."""
    label = plain(value) if getattr(value, "shape", None) in ((), (1,)) else value
    if not isinstance(label, Hashable) or hasattr(label, "__array__") or missing(np.fromiter([label], object))[0]:
        raise InputError(f"{quoted(value)} is not one label", "Give a number or a name.", argument=argument)
    return label


def plain(value: Any) -> Hashable:
    """A NumPy or PyTorch scalar as a Python one."""
    return value.item() if hasattr(value, "item") else value  # type: ignore[no-any-return]


def to_labels(y: Any) -> Array:
    # NumPy turns a list's numbers, NaN included, into text as soon as one item is text.
    is_list = isinstance(y, (list, tuple))
    if is_list and y and isinstance(y[0], str):
        return np.fromiter(y, object, len(y))
    labels = to_array(y, "y")
    return np.array(y, dtype=object) if is_list and labels.dtype.kind == "U" else labels


def text_columns(frame: Any) -> list[str] | None:
    """A data frame's column names, if they are text and so can name classes."""
    columns = list(getattr(frame, "columns", []))
    return columns if columns and all(isinstance(column, str) for column in columns) else None


def rows_labelled(labels: Array, label: object) -> Array:
    if labels.dtype.kind in "iuf" and isinstance(plain(label), (int, float)):
        return np.asarray(labels == plain(label))
    return np.equal(_positions(labels, [plain(label)]), 0)


def class_numbers(
    labels: Array, count: int, classes: Sequence[Hashable] | None, skipped: Array | None, view: str
) -> Array:
    """Each label's place in `classes`, or the label itself where classes only name numbers; in any signed type."""
    is_numeric = labels.dtype.kind in "biuf"
    if is_numeric and classes is not None and tuple(classes) == tuple(range(count)):
        classes = None
    if classes is None or (is_numeric and all(isinstance(name, str) for name in classes)):
        if skipped is None and labels.dtype == np.int64 and labels.view(np.uint64).max() < count:
            return np.ascontiguousarray(labels)
        if labels.dtype.kind in "biu" and (narrow := _narrowed(labels, count, skipped)) is not None:
            return narrow
        known: Sequence[Hashable] = range(count)
    else:
        known = classes
    numbers = _positions(labels, known)
    if skipped is not None:
        numbers[skipped] = SKIPPED
    if numbers.min() == _UNKNOWN:
        raise _unknown_label(labels, numbers == _UNKNOWN, known, _LABEL_REMEDIES[view])
    return numbers


def _narrowed(labels: Array, count: int, skipped: Array | None) -> Array | None:
    """Whole labels in the smallest signed type, if all that are measured are classes."""
    is_class = (labels >= 0) & (labels < count)
    if not (is_class if skipped is None else is_class | skipped).all():
        return None
    numbers = labels.astype(np.min_scalar_type(-count))
    return numbers if skipped is None else numbers | -skipped.view(np.int8)  # All bits set is SKIPPED.


def check_choices(numbers: Array, choices: Array) -> None:
    rows = np.flatnonzero((numbers >= choices) & (choices > 0))
    if rows.size:
        problem = f"the label is choice {numbers[rows[0]]}, counting from 0, and the row has {choices[rows[0]]}"
        raise InputError(problem, "Give a score for every choice.", argument="y", row=int(rows[0]), count=rows.size)


def two_classes(labels: Array, pos_label: object, skipped: Array | None, is_batch: bool) -> tuple[Hashable, Hashable]:
    """(negative, positive), where only the positive class was named. One batch of many may lack it."""
    positive = plain(pos_label)
    others = ~rows_labelled(labels, positive)
    present = not others.all()
    if skipped is not None:
        others &= ~skipped
    candidates = labels[others]
    if candidates.size and missing(candidates[:1])[0]:
        candidates = candidates[~missing(candidates)]
    negative = plain(candidates[0]) if candidates.size else f"not {positive}"
    # Where no row is positive, pos_label may be misspelt; only 0 and 1 are safe to take as they stand.
    if not (present or is_batch) and {positive, negative} != {0, 1}:
        problem = f"no label equals {quoted(positive)} (the first is {quoted(negative)})"
        remedy = f"Check its spelling, or name both classes with {option('classes')}, the negative one first."
        raise InputError(problem, remedy, argument="pos_label")
    return _whole(negative), _whole(positive)


def _whole(label: Hashable) -> Hashable:
    """Classes are matched by name, and 1.0 is class 1."""
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _positions(labels: Array, known: Sequence[Hashable]) -> Array:
    if labels.dtype.kind in "biuf" and isinstance(known, range):
        with np.errstate(invalid="ignore"):
            numbers = labels.astype(np.int64)
        numbers[(numbers != labels) | (numbers.view(np.uint64) >= len(known))] = _UNKNOWN
        return numbers
    fewer, repeats = without_repeats(labels)
    return np.asarray(_places(fewer, known)[repeats])


def _places(labels: Array, known: Sequence[Hashable]) -> Array:
    if labels.dtype.kind in "biuf" and all(isinstance(name, (int, float)) for name in known):
        names = np.array(known)
        order = np.argsort(names)
        numbers = np.asarray(order[np.searchsorted(names[order], labels).clip(max=len(names) - 1)], np.int64)
        numbers[names[numbers] != labels] = _UNKNOWN
        return numbers
    place = {name: number for number, name in enumerate(known)}
    try:
        return np.fromiter(map(place.get, labels.tolist(), repeat(_UNKNOWN)), np.int64, len(labels))
    except TypeError:
        raise InputError("a label is a list or a mapping", "Give one label per row.", argument="y") from None


def _unknown_label(labels: Array, unknown: Array, known: Sequence[Hashable], remedy: str) -> InputError:
    rows = np.flatnonzero(unknown)
    label = plain(labels[rows[0]])
    expected = f"a class from 0 to {len(known) - 1}" if isinstance(known, range) else f"one of {listed(known)}"
    problem = f"the label {quoted(label)} is not {'0 or 1' if known == range(2) else expected}"
    if missing(labels[rows[:1]])[0]:
        rows = rows[missing(labels[rows])]
        problem = "the label is missing"
        remedy = by_route("Remove such rows, or give them the label in ignore_index.", FILL_OR_DROP)
    elif isinstance(label, float) and not label.is_integer():
        swapped = by_route("Labels come first and scores second: are they", "Are the label and score columns")
        remedy = f"{swapped} swapped? Soft labels are not supported."
    elif isinstance(label, (int, float)) and label < 0 and len(known) > 2:
        remedy = f"To leave such rows out, pass {option('ignore_index', _whole(label))}."
    return InputError(problem, remedy, argument="y", row=int(rows[0]), count=rows.size)
