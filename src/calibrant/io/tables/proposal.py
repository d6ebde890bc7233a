"""Options that would read a refused table, found from its columns' names and values, and tried on its first rows."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.types import Array
from calibrant._base.wording import listed
from calibrant.data.names import folded, in_class_order, is_usual
from calibrant.data.predictions import Predictions
from calibrant.data.schema import Contents, ScoreColumns
from calibrant.io.options import ReadOptions
from calibrant.io.tables.cells import Words, is_flat
from calibrant.io.tables.columns import batches, score_columns
from calibrant.io.tables.evidence import DoubtedLabelError, correlation
from calibrant.io.tables.labels import as_labels, distinct
from calibrant.io.tables.scores import read_score_columns
from calibrant.io.tables.source import Batch, Source
from calibrant.io.tables.wide import hint_at_models

Changes = dict[str, Any]
Attempt = Callable[[Source, Source | None, ReadOptions], object]

_MOST_COLUMNS, _MOST_TRIES, _MOST_STEPS = 2000, 40, 4
_CLOSE = 0.1  # In merit, which is about a correlation.
_FOLLOW_UP = re.compile(r"(^|_)(time|duration|futime|follow_?up)(_|$)")
_SCORE = re.compile(r"prob|score|risk|conf|pred|logit|likel|chance|forecast|(^|_)(p|pr|phat|pd)(\d|_|$)")
_ANSWER = re.compile(r"pred|guess|answer|output|choice|decision|hat$|^label$")
_TRUTH = re.compile(
    r"true|truth|actual|gold|real|(^|_)(gt|y|obs)(_|$)|label|target|class|outcome|result|event|observ|status|resol|won"
)
_GRADE = re.compile(r"correct|grade|right|hit|match|(^|_)acc")


def propose(error: InputError, source: Source, labels: Source | None, options: ReadOptions, attempt: Attempt) -> None:
    """Make the error's `retry` whole, so that one more run is enough. `attempt` reads a table or raises."""
    if len(source.names) > _MOST_COLUMNS or (error.row is not None and not error.retry):
        return
    try:
        # Rows that are matched with another file's cannot be cut short.
        rows = next(batches(source, source.names), None) if labels is None else source.load(source.names)
        truths = rows if labels is None else labels.load(labels.names)
    except InputError:
        return
    if rows is None or truths is None:
        return
    source, labels = _held(source, rows), labels and _held(labels, truths)

    def follow(changes: Changes) -> tuple[Changes, object] | None:
        for _ in range(_MOST_STEPS):
            try:
                return changes, attempt(source, labels, replace(options, **changes))
            except InputError as further:
                if further.retry.items() <= changes.items() or "label_file" in further.retry:
                    break
                changes = changes | further.retry
        return None

    if error.retry:
        error.retry = (follow(error.retry) or [error.retry])[0]
    elif error.argument is None or isinstance(error, DoubtedLabelError):
        readings = _Columns(source, rows, labels or source, truths, options).readings()
        tried = (follow(changes) for changes in itertools.islice(readings, _MOST_TRIES) if changes)
        _offer(error, [reading for reading in filter(None, tried) if _is_plausible(*reading)], options)
    hint_at_models(error, source, rows, options)


def _held(source: Source, rows: Batch) -> Source:
    return replace(source, loader=lambda names, _: rows.renamed({name: name for name in names}), parts=(), slicing=None)


def _is_plausible(changes: Changes, made: object) -> bool:
    """A model's own answers, taken for the truth, leave it never wrong. A feature does not track the outcome's rate."""
    if not isinstance(made, Predictions) or len(made) < 20:
        return True
    values, is_true = made.pairs.values, made.pairs.outcomes == 1
    is_truth_unnamed = "predicted" in changes and not _TRUTH.search(folded(changes.get("label", "label")))
    if is_truth_unnamed and is_true.mean() < 0.55:
        return False
    name = changes.get("probs") or changes.get("confidence")
    is_score_unnamed = name and made.positive_column is None and not _SCORE.search(folded(name))
    is_event_unnamed = "pos_label" in changes and not _TRUTH.search(folded(changes.get("label", "label")))
    if made.view != "top-label" and (is_score_unnamed or is_event_unnamed):
        is_related = correlation(values, is_true) > max(0.2, 2 / len(made) ** 0.5)
        if not is_related or abs(values.mean() - is_true.mean()) > 0.2:
            return False
    if made.view != "positive-class" or is_true.all() or not is_true.any():
        return bool(is_true.any() and not is_true.all())
    return bool(values[~is_true].max() > values[is_true].min())


def _merit(changes: Changes, made: object) -> float:
    """How far the truth's name, and its agreement with the scores, speak for a reading."""
    grade, score = changes.get("correct"), folded(changes.get("confidence") or "conf")
    is_named = bool(_TRUTH.search(folded(changes.get("label", "label"))))
    is_named = is_named if grade is None else is_usual(grade, "correct") or "conf" in score
    names = [changes.get(role) for role in ("probs", "confidence", "label", "predicted")]
    words = [set(folded(name).split("_")) - {"pred", "predicted"} for name in names if name]
    is_of_one_task = len(words) > 1 and bool(set.intersection(*words))  # As are true_sex and sex_prob.
    if not isinstance(made, Predictions):
        return is_named
    values, outcomes = made.pairs.values, made.pairs.outcomes
    fit = correlation(values, outcomes) if made.view == "positive-class" or grade else float(outcomes.mean()) - 0.5
    gap = abs(float(values.mean() - outcomes.mean()))
    return is_named + 0.5 * is_of_one_task + fit - gap / 2 - 0.2 * ("ignore_index" in changes)


def _offer(error: InputError, readings: list[tuple[Changes, object]], options: ReadOptions) -> None:
    """Take the likeliest scores with the labels that suit them best. Among close rivals, the user chooses."""
    if not readings:
        return
    scores = [changes.get("probs") or changes.get("logits") or changes.get("confidence") for changes, _ in readings]
    same = [(_merit(*reading), reading[0]) for reading, own in zip(readings, scores, strict=True) if own == scores[0]]
    same.sort(key=lambda pair: -pair[0])
    most, best = same[0]
    error.retry = {name: value for name, value in best.items() if value != getattr(options, name)}
    if others := [name for name in dict.fromkeys(scores) if name != scores[0] and None not in (name, scores[0])]:
        error.remedy += f" The scores could also be {listed(others, 5)}."
    close = {merit: changes for merit, changes in reversed(same) if merit > most - _CLOSE}  # Copies have one merit.
    rivals = dict.fromkeys(changes["label"] for changes in reversed(close.values()) if "label" in changes)
    if len(rivals) > 1 and "label" in best:
        error.remedy += f" {listed(rivals, 5)} could each be the labels: put yours in place of COL."
        error.retry["label"] = "COL"


@dataclass(frozen=True)
class _Columns:
    source: Source
    rows: Batch
    label_source: Source
    truths: Batch
    options: ReadOptions

    def readings(self) -> Iterator[Changes]:
        """The likeliest first. What the user has named stands."""
        options = self.options
        truths = _ranked(self._classes(self.label_source, self.truths), _TRUTH)
        truths = [name for name in truths if not re.search("pred|guess", folded(name))]
        if any(_FOLLOW_UP.search(folded(name)) for name in self.label_source.names):  # Then 0 may mean censored.
            truths = [name for name in truths if folded(name) not in ("status", "event")]
        answers = [name for name in self._classes(self.source, self.rows) if _ANSWER.search(folded(name))]
        labels = [{}] if options.label else [{"label": name} for name in truths[:8]]
        grades = [] if options.label else [{"correct": name} for name in truths if _GRADE.search(folded(name))]
        pairs = [
            label | {"predicted": name}
            for label in labels[:4]
            for name in ([options.predicted] if options.predicted else answers[:3])
            if name != label.get("label") or self.label_source is not self.source
        ]
        answered = [{}] if options.correct else pairs if options.predicted else grades + pairs
        if self.source.is_nameless and not (options.kind or options.probs or options.logits or options.confidence):
            own = [{}] if self.label_source is not self.source else labels
            yield from ({"kind": self._bare_kind()} | label for label in own)
        for chosen, is_named in self._scores():
            spec: Changes = {} if is_named else {chosen.kind: _spec(chosen.names, self.source)}
            if chosen.kind != "confidence" and not (options.correct or options.predicted):
                yield from (spec | label for label in labels if not _GRADE.search(folded(label.get("label", ""))))
            if len(chosen.names) == 1 and chosen.kind != "logits":
                spec = {"probs": None, "confidence": chosen.names[0]} if chosen.kind == "probs" else spec
                yield from (spec | outcome for outcome in answered)
            if chosen.kind == "confidence" and not (options.correct or options.predicted or answered):
                yield from ({"confidence": None, "probs": chosen.names[0]} | label for label in labels)

    def _bare_kind(self) -> str:
        numbers = (self._numbers(name) for name in self.source.data_names)
        return "logits" if any(values is not None and (values < -0.01).any() for values in numbers) else "probs"

    def _classes(self, source: Source, rows: Batch) -> list[str]:
        """The columns that could hold classes: few values, each in several rows."""
        found = []
        for name in source.data_names:
            if is_flat(column := rows.columns[name]) and not (is_usual(name, "id") or is_usual(name, "unit")):
                labels = as_labels(column)
                values = distinct(labels)
                are_whole = isinstance(labels, Words) or sum(isinstance(value, float) for value in values) <= 1
                if are_whole and 1 < len(values) <= max(rows.n_rows / 2, 3):
                    found.append((len(values), name))
        return [name for _, name in sorted(found, key=lambda pair: pair[0])]

    def _scores(self) -> Iterator[tuple[ScoreColumns, bool]]:
        """Columns that could be the scores, and whether they are read without a further option."""
        options = self.options
        try:
            yield score_columns(self.source, options, self.label_source is not self.source), True
            return
        except InputError:
            if options.probs or options.logits or options.confidence or self.source.is_nameless:
                return
        numbers = {name: values for name in self.source.data_names if (values := self._numbers(name)) is not None}
        shares = [name for name, values in numbers.items() if np.mean((values < 0) | (values > 1.001)) < 0.05]
        flat = [name for name in shares if numbers[name].ndim == 1]
        runs = list(_summing_to_one(flat, numbers))
        families: dict[str, list[str]] = {}
        for name in numbers:
            if "logit" in folded(name) and name not in shares:
                families.setdefault(re.sub(r"_?[^_]*\d$|(?<=logit)s?_.*", "", folded(name)), []).append(name)
        lists = [name for name in numbers if numbers[name].ndim == 2 and _SCORE.search(folded(name))]
        percentages = [
            name
            for name, values in numbers.items()
            if re.search("prob|conf|risk|pct|percent|%", folded(name)) and 1 < np.nanmax(values) <= 100
        ]
        for names in runs:
            yield ScoreColumns("probs", names, None), False
        for name in lists:
            yield ScoreColumns("probs" if name in shares else "logits", [name], None), False
        named = [name for name in flat if _SCORE.search(folded(name))]
        lone = [name for name in [*named, *percentages] or flat if not any(name in names for names in runs)]
        for name in _ranked(lone, re.compile("prob|conf")):
            yield ScoreColumns("confidence" if "conf" in folded(name) else "probs", [name], None), False
        for names in families.values():
            yield ScoreColumns("logits", in_class_order(names), None), False

    def _numbers(self, name: str) -> Array | None:
        """A column's numbers, unless they are whole, as labels and counts are."""
        try:
            values = read_score_columns(
                ScoreColumns("probs", [name], None), self.rows, ReadOptions(), Contents()
            ).values
        except InputError:
            return None
        known = values[np.isfinite(values)] if values.dtype.kind in "fiu" and values.ndim <= 2 else np.empty(0)
        is_score = (known != np.rint(known)).mean() > 0.2 if known.size else False
        return values if is_score or (known.size and known.max() > 10 and _SCORE.search(folded(name))) else None


def _ranked(names: list[str], pattern: re.Pattern[str]) -> list[str]:
    return sorted(dict.fromkeys(names), key=lambda name: not pattern.search(folded(name)))


def _summing_to_one(names: list[str], numbers: dict[str, Array]) -> Iterator[list[str]]:
    """Runs of neighbouring columns whose values sum to 1 in nearly every row."""
    start = 0
    while start < len(names):
        total = numbers[names[start]][:200].astype(np.float64)
        for stop in range(start + 1, len(names)):
            total = total + numbers[names[stop]][:200]
            if np.mean(np.abs(total - 1) < 0.011) > 0.95:
                yield names[start : stop + 1]
                start = stop
                break
            if np.mean(total > 1.02) > 0.05:
                break
        start += 1


def _spec(names: list[str], source: Source) -> str:
    """A pattern, if one matches just these columns."""
    head = "".join(
        chars[0] for chars in itertools.takewhile(lambda chars: len(set(chars)) == 1, zip(*names, strict=False))
    )
    matching = [name for name in source.names if folded(name).startswith(folded(head))]
    return f"{head}*" if len(names) > 3 and head and set(matching) == set(names) else ",".join(names)
