"""The options under which some refused labels and scores would be read, going by their values."""

from collections.abc import Hashable
from difflib import SequenceMatcher
from typing import Any

import numpy as np

from calibrant._base.types import Array
from calibrant.data.arrays import missing
from calibrant.data.names import YES_OR_NO, comma_list, credit_of, folded, is_marker
from calibrant.data.schema import Schema
from calibrant.io.options import ReadOptions
from calibrant.io.tables.evidence import as_kind, correlation
from calibrant.io.tables.labels import Labels, among, distinct, rows_ignored, yes_or_no
from calibrant.io.tables.scores import ReadScores

_MOST_SPELLINGS = 12
_RARE = 0.15  # The share of the rows that odd labels, such as draws, may have.


def cell_options(labels: Labels, scores: ReadScores, schema: Schema, options: ReadOptions) -> dict[str, Any]:
    """All that are needed at once, without those that were given."""
    values = scores.values.astype(np.float64)
    if len(schema.scores.names) > 1 and _are_models(labels, values):
        return {scores.kind: schema.scores.names[0]}
    found = _for_scores(values, scores, schema, options)
    if np.isnan(values).any() or missing(yes_or_no(labels)).any():
        found["drop_missing"] = True
    ignored = [] if options.ignore_index is None else comma_list(options.ignore_index)
    seen = [value for value in distinct(labels) if folded(str(value)) not in map(folded, ignored)]
    if "correct" in schema.roles:
        found |= _for_grades(seen)
    elif scores.kind != "confidence" and values.ndim == 2:
        found |= _for_classes(labels, seen, values, scores, schema)
    elif scores.kind != "confidence" and schema.witness and _are_many_classes(labels, seen):
        found |= as_kind("confidence", schema, options) | {"predicted": schema.witness}
    elif scores.kind != "confidence" and 1 < len(seen) <= _MOST_SPELLINGS:
        found |= _for_two_classes(labels, seen, values, options.pos_label)
    if "ignore_index" in found:
        found["ignore_index"] = ",".join([*ignored, found["ignore_index"]])
    return {name: value for name, value in found.items() if str(getattr(options, name)) != str(value)}


def _are_models(labels: Labels, values: Array) -> bool:
    """Whether all the columns rise with one of two classes, as those of several models do."""
    if len(seen := distinct(labels)) != 2:
        return False
    trends = [correlation(column, rows_ignored(labels, seen[0])) for column in values.T]
    return min(trends) > 0.05 or max(trends) < -0.05


def _joined(values: list[Hashable]) -> str:
    return ",".join(map(str, values))


def _for_scores(values: Array, scores: ReadScores, schema: Schema, options: ReadOptions) -> dict[str, Any]:
    known = values[~np.isnan(values)]
    if scores.kind == "logits" or not known.size:
        return {}
    if known.min() >= 0 and known.max() <= 100 and np.mean(known > 1) > 0.2:
        is_whole = values.ndim == 1 or np.nanmedian(np.abs(values.sum(axis=1) - 100)) < 2
        return {"percent": True} if is_whole else {}
    if scores.kind == "probs" and np.mean(known < 0) > 0.2 and len(np.unique(known[known < 0])) > 1:
        return as_kind("logits", schema, options) if values.ndim == 2 else {}
    if values.ndim == 2 and known.min() >= 0 and not options.multilabel:
        sums = np.nansum(values, axis=1)[~np.isnan(values).any(axis=1)]
        if sums.size and sums.max() < 1.25 and np.mean(np.abs(sums - 1) > 0.02) > 0.1:
            return {"renormalise": True}
    return {}


def _for_grades(seen: list[Hashable]) -> dict[str, Any]:
    """An answer that is not graded right counts as wrong, unless it has not been graded."""
    right = [value for value in seen if credit_of(str(value)) == 1]
    odd = [value for value in seen if credit_of(str(value)) not in (0, 1)]
    markers = [value for value in odd if is_marker(value)]
    found = {"ignore_index": _joined(markers)} if markers else {}
    is_worded = len(right) == 1 and isinstance(right[0], str) and len(odd) > len(markers)
    return found | ({"pos_label": str(right[0])} if is_worded else {})


def _for_classes(
    labels: Labels, seen: list[Hashable], values: Array, scores: ReadScores, schema: Schema
) -> dict[str, Any]:
    count, names = values.shape[1], schema.scores.names
    classes = scores.classes or list(range(count))
    odd = [value for value in seen if among(classes)(str(value)) not in classes]
    markers = [value for value in odd if is_marker(value)]
    found = {"ignore_index": _joined(markers)} if markers else {}
    if len(odd) == len(markers):
        return found
    seen = [value for value in seen if value not in markers]
    if count == len(names) == 2 and {YES_OR_NO.get(folded(str(value))) for value in seen} == {0, 1}:
        happened = np.asarray(yes_or_no(labels) == 1)  # The labels say whether one of the two came about.
        return found | {scores.kind: names[int(correlation(values[:, 1] - values[:, 0], happened) > 0)]}
    if len(seen) != count or count > 100:
        return found
    # Each column's class is the label whose rows it scores highest, if that gives every label a column.
    means = np.array([np.nanmean(values[rows_ignored(labels, value)], axis=0) for value in seen])
    order = means.argmax(axis=0).tolist()
    return found | ({"classes": _joined([seen[k] for k in order])} if len(set(order)) == count else {})


def _are_many_classes(labels: Labels, seen: list[Hashable]) -> bool:
    return len(seen) > _MOST_SPELLINGS or (len(seen) > 2 and not _two_sides(labels, seen))


def _two_sides(labels: Labels, seen: list[Hashable]) -> list[list[Hashable]]:
    """The spellings of each of two classes, the commonest first. Nothing, if much of the labels is of neither."""
    shares = {value: float(rows_ignored(labels, value).mean()) for value in seen}
    plain = [[value for value in seen if YES_OR_NO.get(folded(str(value))) == side] for side in (0, 1)]
    groups: list[list[Hashable]] = []
    for value in sorted(seen, key=lambda value: -shares[value]):
        if len(seen) > 2 and is_marker(value) and set(seen) != {-1, 1}:
            continue
        like = [group for group in groups if len(seen) > 2 and _are_alike(value, group[0])]
        like[0].append(value) if like else groups.append([value])
    sides = plain if all(plain) else sorted(groups, key=lambda group: -sum(map(shares.__getitem__, group)))[:2]
    rest = [value for value in seen if not any(value in side for side in sides) and not is_marker(value)]
    is_third_class = any(isinstance(value, int) for value in rest)
    return sides if len(sides) == 2 and not is_third_class and sum(map(shares.__getitem__, rest)) <= _RARE else []


def _are_alike(first: Hashable, second: Hashable) -> bool:
    words = str(first).lower(), str(second).lower()
    return all(map(str.isalpha, words)) and words[0][0] == words[1][0] and SequenceMatcher(None, *words).ratio() > 0.6


def _for_two_classes(labels: Labels, seen: list[Hashable], values: Array, pos_label: object) -> dict[str, Any]:
    """The positive class is the one that was named, or else the one with the higher scores."""
    if not (sides := _two_sides(labels, seen)):
        return {}
    odd = [value for value in seen if value not in sides[0] + sides[1]]
    found = {"ignore_index": _joined(odd)} if odd else {}
    if all(folded(str(value)) in YES_OR_NO for value in sides[0] + sides[1]):
        return found
    if pos_label is None:
        sides.sort(key=lambda side: np.nanmean(values[np.any([rows_ignored(labels, v) for v in side], axis=0)]))
    else:
        sides.sort(key=lambda side: any(folded(str(v)) in map(folded, comma_list(pos_label)) for v in side))
    spellings = {"neg_label": _joined(sides[0])} if len(sides[0] + sides[1]) > 2 else {}
    return found | {"pos_label": _joined(sides[1])} | spellings
