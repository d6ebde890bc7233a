"""Which columns hold what: from the options, or else from their usual names and the layouts of common tools."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calibrant._base.errors import InputError, check_choice, option
from calibrant._base.types import Kind
from calibrant._base.wording import listed, quoted
from calibrant.data.names import (
    LAYOUTS,
    YES_OR_NO,
    Layout,
    class_suffixes,
    comma_list,
    folded,
    in_class_order,
    is_usual,
    places_of,
    split_of,
)
from calibrant.data.schema import Chosen, Role, Schema, ScoreColumns
from calibrant.io.options import WHERE_LOGS_ARE_READ, ReadOptions
from calibrant.io.tables.cells import as_ids, as_numbers, is_flat
from calibrant.io.tables.labels import as_labels, distinct
from calibrant.io.tables.source import Batch, Source

_KINDS: tuple[Kind, ...] = ("probs", "logits", "confidence")
_MOST_SHARED = 4
_LONGEST_FOLLOW_UP = 1e6  # In any unit. Larger numbers are timestamps.
_CELLS_AT_A_LOOK = 2_000_000
_FEWEST_TO_TELL = 10  # Rows. Fewer may look like a winner's scores by chance.
_LOG_FIELDS = {
    "filtered_resps",
    "choices",
    "response",
    "reply",
    "completion",
    "output",
    "samples",
    "judged_predictions",
}
_RIVAL = re.compile(r"prob|score|risk|conf|logit|^p(_|$)|^y_?(pred|hat)|^(pred|prediction|output)s?$")
_SIDE_ROLES: tuple[Role, ...] = ("weight", "mask", "id", "by", "cluster", "time", "trials")


def find_schema(source: Source, label_source: Source | None, options: ReadOptions, given_mask: bool = False) -> Schema:
    if label_source is not None and label_source.path == source.path and options.sheet is None:
        raise InputError(
            f"{option('label_file')} names the file of scores", "Leave it out.", retry={"label_file": None}
        )
    layout = _layout_of(source, options, label_source is not None)
    scores = score_columns(source, options, label_source is not None, layout)
    roles: dict[Role, Chosen] = {}
    is_independent, grouping = options.cluster == "none", None
    for role in _SIDE_ROLES:
        name = getattr(options, role)
        if (
            name is None
            or (role == "mask" and given_mask)
            or (role == "cluster" and is_independent)
            or (role == "by" and name == "case" and not source.find(name))
        ):
            continue
        if role == "by":
            from calibrant.io.tables.groups import find_grouping

            grouping, roles[role] = find_grouping(name, source, label_source)
            continue
        is_apart = role != "id" and label_source is not None and not source.find(name) and bool(label_source.find(name))
        roles[role] = Chosen([(label_source if label_source and is_apart else source).named(name, role)], is_apart)
    join = None if label_source is None else _join_columns(source, label_source, options)
    taken = {name for chosen in roles.values() if chosen.is_apart == bool(label_source) for name in chosen.names}
    taken |= {join[1]} if join else set() if label_source else set(scores.names)
    predicted = _predicted_column(source, label_source, scores, options, layout)
    if predicted is not None and predicted.is_apart == bool(label_source):
        taken |= set(predicted.names)
    roles |= _LabelFinder(label_source or source, label_source is not None, scores, taken, options, layout).find(
        predicted
    )
    _check_apart(scores, roles)
    _check_not_by_outcome(roles)
    used = {*scores.names, *(name for role in roles.keys() - set(_SIDE_ROLES) for name in roles[role].names)}
    shared = [] if label_source is None or join else _shared_columns(source, label_source, used)
    schema = Schema(scores, roles, join, [] if "id" in roles else _usual(source, "id"), shared, is_independent)
    for apart, file in ((False, source), (True, label_source)):
        if file is not None:
            check_distinct(file, [name for name in schema.columns(apart)[0] if name not in schema.usual_ids])
    if not is_independent and "cluster" not in roles:
        theirs = _usual(label_source, "unit") if label_source and (join or shared) else []
        schema = replace(schema, units=([name for name in _usual(source, "unit") if name not in used], theirs))
    spare = set(source.data_names).difference(schema.columns(apart=False)[0])
    pointer = follow_up_pointer(source, label_source, options, roles["label"].names if "label" in roles else [])
    pointer = pointer if scores.kind != "confidence" else None
    schema = replace(schema, has_spare_column=bool(spare), pointer=pointer, grouping=grouping)
    if len(scores.names) > 1 or scores.kind == "confidence":
        return schema
    witnesses = [*_usual(source, "ranked classes"), *(predicted.names if predicted and not predicted.is_apart else [])]
    witnesses += [name for name in _usual(source, "other predicted") if name in spare and name not in source.repeated]
    witnesses += [name for name in _usual(source, "correct") if name in spare and name not in source.repeated]
    own = {name for role, chosen in roles.items() if role != "by" and not chosen.is_apart for name in chosen.names}
    return replace(schema, witness=next((name for name in witnesses if name not in own), None))


def follow_up_pointer(
    source: Source, label_source: Source | None, options: ReadOptions, labels: Sequence[str] | None = None
) -> str | None:
    """What to say of a follow-up time beside an event. A vague name counts only where the labels are a status."""
    holder = label_source or source
    has_status = any(is_usual(name, "status") for name in labels or comma_list(options.label or holder.names))
    times = [] if options.outcome_option else _usual(holder, "follow-up") + _usual(holder, "time") * has_status
    try:
        first = next(batches(holder, times[:1]), None) if times else None
        if first is None or not np.nanmax(as_numbers(first.columns[times[0]], "time"), initial=0) < _LONGEST_FOLLOW_UP:
            return None
    except InputError:
        return None  # Such as dates.
    return (
        f"If {quoted(times[0])} is a follow-up time, pass {option('time', times[0])} and {option('horizon', 'N')}, "
        "the time that the risks are for. Otherwise censored rows count as having no event, and risks seem too high."
    )


def batches(source: Source, names: Sequence[str]) -> Iterator[Batch]:
    """Some columns, a part of the rows at a time where the format allows it."""
    for part in source.parts or (source,):
        own = {name: found for name in names if (found := part.find(name))}
        if part.slicing is None or len(own) < len(names):
            yield source.load(names)
            return
        for span in part.slicing.spans(max(_CELLS_AT_A_LOOK // max(len(part.names), 10), 100)):
            yield part.slicing.load(span, list(own.values()), ()).renamed(own)


def _named_like(source: Source, pattern: str) -> list[str]:
    return [name for name in source.names if pattern and re.fullmatch(pattern, name.strip())]


def _layout_of(source: Source, options: ReadOptions, labels_apart: bool) -> Layout | None:
    """The tool that wrote these columns. Where the user names the scores, they must be among that tool's."""
    spec = options.probs or options.logits or options.confidence
    given = None if spec is None else source.matching(spec, next(kind for kind in _KINDS if getattr(options, kind)))
    if given is None and (options.kind or any(_usual(source, kind) for kind in _KINDS)):
        return None
    for layout in LAYOUTS:
        scores, predicted = _named_like(source, layout.scores), _named_like(source, layout.predicted)
        if not scores or (layout.mark and not _named_like(source, layout.mark)) or set(given or ()) - set(scores):
            continue
        if len(scores) < layout.fewest:
            continue
        is_truth = options.label is not None and not labels_apart and source.find(str(options.label)) in predicted
        if not layout.is_in_doubt or (not is_truth and _are_winners(source, scores[0], predicted[0])):
            return layout
    return None


def _are_winners(source: Source, scores: str, classes: str) -> bool:
    """Whether each score may be that of the class beside it: none is below an even share among the classes."""
    seen, least, count = set[Any](), 1.0, 0
    for batch in batches(source, [scores, classes]):
        try:
            values = as_numbers(batch.columns[scores], scores)
        except InputError:
            return False
        if not is_flat(batch.columns[classes]) or values.ndim > 1 or (values > 1).any():
            return False
        seen.update(distinct(as_labels(batch.columns[classes])))
        least, count = min(least, np.nanmin(values, initial=1)), count + len(values)
        if least < (0.5 if len(seen) <= 2 else 0.5 / len(seen)):
            return False
    return count >= _FEWEST_TO_TELL


def _predicted_column(
    source: Source, label_source: Source | None, scores: ScoreColumns, options: ReadOptions, layout: Layout | None
) -> Chosen | None:
    """The model's own answers. They stand beside its scores, unless only the file of labels has them."""
    if options.predicted is not None:
        if label_source is not None and not source.find(options.predicted) and label_source.find(options.predicted):
            return Chosen([label_source.named(options.predicted, "predicted")], True)
        return Chosen([source.named(options.predicted, "predicted")])
    others = [options.correct, options.weight, options.mask] + [options.label] * (label_source is None)
    taken = {*scores.names, *(source.find(str(name)) for name in others if name is not None)}
    names = [name for name in _named_like(source, layout.predicted if layout else "") if name not in taken]
    truths = [name for role in ("label", "other label") for name in _usual(source, role)]
    if names == truths == ["label"] and layout and not layout.is_in_doubt and label_source is None:
        names = []  # Many people call the truth so. `evidence` refuses labels that are the model's answers.
    if names := names or _of_split([name for name in _usual(source, "predicted") if name not in taken], scores):
        return Chosen(names)
    names = [name for name in _usual(label_source, "predicted") if name != options.label] if label_source else []
    return Chosen(names, True) if names else None


def _of_split(names: list[str], scores: ScoreColumns) -> list[str]:
    """For test_logits, test_labels and not val_labels."""
    split = split_of(scores.names[0])
    return [name for name in names if split_of(name) == split] or [name for name in names if not split_of(name)]


def _check_apart(scores: ScoreColumns, roles: dict[Role, Chosen]) -> None:
    role_of: dict[tuple[str, bool], str] = {(name, False): "a score" for name in scores.names}
    for role in ("label", "correct", "predicted"):
        for name in roles[role].names if role in roles else ():
            if other := role_of.get(key := (name, roles[role].is_apart)):
                raise InputError(f"{quoted(name)} is named as both the {role} and {other}", f"Check {option(role)}.")
            role_of[key] = f"the {role}"


def _check_not_by_outcome(roles: dict[Role, Chosen]) -> None:
    outcome = roles.get("label") or roles["correct"]
    for role in ("by", "weight", "mask"):
        chosen = roles.get(role)
        if chosen and chosen.is_apart == outcome.is_apart and {*outcome.names} <= {*chosen.names}:
            problem = "holds the outcomes, and even a calibrated model looks wrong on rows that they choose"
            has_classes = role == "by" and not roles.keys() & {"correct", "predicted"}
            remedy = (
                "Name another column."
                + f" For each class's calibration, pass {option('classwise', True)}." * has_classes
            )
            raise InputError(f"{quoted(outcome.names[0])} {problem}", remedy, argument=role)


def _shared_columns(source: Source, label_source: Source, used: set[str]) -> list[tuple[str, str]]:
    if source.is_nameless or label_source.is_nameless:
        return []
    pairs = [(name, other) for name in source.names if (other := label_source.find(name)) is not None]
    pairs += itertools.product(_usual(source, "id"), _usual(label_source, "id"))
    used = used.union(source.repeated, label_source.repeated, *(_usual(source, kind) for kind in _KINDS))
    return [pair for pair in pairs if not used.intersection(pair)][:_MOST_SHARED]


def check_distinct(source: Source, names: list[str]) -> None:
    if repeated := [name for name in names if name in source.repeated]:
        raise source.unclear(f"several columns are named {quoted(repeated[0])}", "Rename all but one.")


def _usual(source: Source, role: str) -> list[str]:
    return [name for name in source.names if is_usual(name, role)]


def _join_columns(source: Source, label_source: Source, options: ReadOptions) -> tuple[str, str] | None:
    if options.id is not None:
        if label_source.is_nameless:
            return None
        return source.named(options.id, "id"), label_source.named(options.id, "id")
    shared = [(name, other) for name in _usual(source, "id") if (other := label_source.find(name))]
    if len(shared) > 1:
        raise source.unclear(
            f"{listed([name for name, _ in shared])} could each match the labels' rows", f"Pass {option('id')}."
        )
    return shared[0] if shared else None


@dataclass(frozen=True)
class _LabelFinder:
    source: Source
    is_apart: bool
    scores: ScoreColumns
    taken: set[str]
    options: ReadOptions
    layout: Layout | None

    def find(self, predicted: Chosen | None) -> dict[Role, Chosen]:
        options = self.options
        if spec := options.votes or options.raters:
            return {"label": Chosen(self.source.matching(spec, str(options.outcome_option)), self.is_apart)}
        if self.scores.kind != "confidence":
            if options.correct or options.predicted:
                raise InputError(
                    f"{option('correct')} and {option('predicted')} go with {option('confidence')}",
                    f"Pass {option('label')} with these scores.",
                )
            return {"label": Chosen(self._labels(), self.is_apart)}
        if options.multilabel:
            raise InputError(
                f"{option('multilabel', True)} needs a score for each label",
                f"Pass {option('probs')} or {option('logits')}.",
            )
        by_class = options.label is not None or options.predicted is not None
        if options.correct and by_class:
            raise InputError(
                f"{option('correct')} cannot be given with {option('label')} or {option('predicted')}",
                "Pass one or the other.",
            )
        is_graded = len(self._rest()) == 1 and (predicted is None or self._holds_grades(self._rest()[0]))
        if not by_class and (correct := self._one("correct") or (self._rest() if is_graded else [])):
            return {"correct": Chosen(correct, self.is_apart)}
        if predicted is not None and len(predicted.names) > 1:
            problem = f"{listed(predicted.names)} could each be the predicted column"
            raise self.source.unclear(problem, f"Choose one with {option('predicted')}.")
        if predicted is not None and (label := self._truth() or (self._rest() if len(self._rest()) == 1 else [])):
            return {"label": Chosen(label, self.is_apart), "predicted": predicted}
        remedy = (
            f"Pass {option('correct', 'COL')}, or {option('label', 'COL')} with {option('predicted', 'COL')}; "
            f"for a positive class's probability, {option('probs', 'COL')}."
        )
        raise self.source.unclear("no column says whether each answer was right", remedy)

    def _holds_grades(self, name: str) -> bool:
        """Beside predicted classes, a column of 0 and 1 may hold true classes or grades. Only words tell."""
        values = {folded(str(value)) for value in self._values([name])[name]}
        if values <= {"0", "1", "true", "false", "yes", "no"}:
            remedy = f"Pass {option('label', name)} or {option('correct', name)}."
            raise self.source.unclear(f"{quoted(name)} may hold the true classes, or which answers were right", remedy)
        return bool(values & {"correct", "right", "wrong", "incorrect"})

    def _values(self, names: list[str]) -> dict[str, list[Any]]:
        batch = next(batches(self.source, names), None) if names else None
        flat = {name: column for name, column in batch.items() if is_flat(column)} if batch else {}
        return {name: distinct(as_labels(flat[name])) if name in flat else [] for name in names}

    def _truth(self) -> list[str]:
        """By name. A tool keeps the user's own name, and then it is the one column that can hold its classes."""
        layout, is_own = self.layout, self.options.label is None and not self.is_apart
        if layout is None or not is_own:
            return self._one("label")
        if found := _named_like(self.source, layout.label)[:1] or self._one("label"):
            return found
        predicted = _named_like(self.source, layout.predicted)[:1]
        others = [name for name in self.source.data_names if name not in self.taken and not is_usual(name, "id")]
        values = self._values(others + predicted)
        classes = {folded(str(name)) for name in self.scores.classes or (values[predicted[0]] if predicted else ())}
        is_telling = not all(name in YES_OR_NO or name.isdecimal() for name in classes)
        found = [name for name in others if len(classes & {folded(str(value)) for value in values[name]}) > 1]
        if not is_telling and len(found) == len(others) == 1:
            is_telling = not layout.is_in_doubt or self._agree(found[0], predicted[0])
        return found if is_telling and len(found) == 1 else []

    def _agree(self, first: str, second: str) -> bool:
        """Whether two columns of classes agree more than by chance, with a Cohen's kappa above 0.15."""
        batch = next(batches(self.source, [first, second]))
        one, other = (as_ids(batch.columns[name], name).str.to_lowercase() for name in (first, second))
        counts = Counter(other)
        chance = sum(counts[cell] for cell in one) / len(one)
        return bool(int((one == other).sum()) - chance > 0.15 * (len(one) - chance))

    def _rest(self) -> list[str]:
        """The columns of a file of labels that have no other use. Labels are not taken for right and wrong."""
        roles = ["id", "predicted", "unit", *(["label", "other label"] if self.scores.kind == "confidence" else [])]
        names = self.source.data_names if self.is_apart else []
        return [name for name in names if name not in self.taken and not any(is_usual(name, role) for role in roles)]

    def _one(self, role: Role) -> list[str]:
        """The column named by the option, or the only one with a usual name: for test_logits, test_labels."""
        if (given := getattr(self.options, role)) is not None:
            return [self.source.named(given, role)]
        usual = _usual(self.source, role)
        further = _usual(self.source, "other label") if role == "label" else []
        free, further = ([name for name in names if name not in self.taken] for names in (usual, further))
        if [folded(name) for name in free] == ["label"]:  # Beside the truth, it may be the model's label.
            free += [name for name in further if folded(name) in ("truth", "gold", "gt")]
        grouped = [name for name in usual if name in map(self.source.find, _side_names(self.options))]
        found = _of_split(free or further or grouped, self.scores)
        if len(found) > 1:
            raise self.source.unclear(
                f"{listed(found)} could each be the {role} column", f"Choose one with {option(role)}."
            )
        return found

    def _labels(self) -> list[str]:
        if self.options.label is not None:
            return self.source.matching(self.options.label, "label")
        if label := self._truth():
            return label
        matrix = _usual(self.source, "label matrix")
        if len(matrix) > 1 and len(self.scores.names) in (1, len(matrix)):
            return in_class_order(matrix)
        if rest := self._rest():
            return rest
        remedy = (
            f"Pass {option('label', 'COL')} or {option('label_file', 'FILE')}; for the confidence in answers, "
            f"{option('confidence', 'COL')} {option('correct', 'COL')}."
        )
        if any(re.search("vote|rater|annotator|reader", folded(name)) for name in self.source.names):
            remedy += f" For several raters, pass {option('votes', 'COLS')} or {option('raters', 'COLS')}."
        raise self.source.unclear("no column has a usual name for labels", remedy)


def _side_names(options: ReadOptions) -> list[str]:
    return [str(name) for role in _SIDE_ROLES if (name := getattr(options, role)) is not None]


def score_columns(
    source: Source, options: ReadOptions, labels_apart: bool, layout: Layout | None = None
) -> ScoreColumns:
    """Where --classes lists the classes that the columns name, its order stands."""
    found = _score_columns(source, options, labels_apart, layout)
    if (
        found.classes
        and options.classes is not None
        and (order := places_of(comma_list(options.classes), found.classes))
    ):
        return ScoreColumns(found.kind, [found.names[k] for k in order], [found.classes[k] for k in order])
    return found


def _score_columns(source: Source, options: ReadOptions, labels_apart: bool, layout: Layout | None) -> ScoreColumns:
    if options.kind is not None:
        check_choice("kind", options.kind, _KINDS)
    given = {kind: spec for kind in _KINDS if (spec := getattr(options, kind)) is not None}
    if len(given) > 1 or (given and options.kind not in (None, *given)):
        raise InputError(
            "more than one kind of score was named",
            f"Pass one of {option('probs')}, {option('logits')} and {option('confidence')}.",
        )
    if given:
        ((kind, spec),) = given.items()
        return _arranged(source, kind, source.matching(spec, kind))
    others: list[Any] = _side_names(options)
    others += [] if labels_apart else [options.label, options.correct, options.predicted]
    taken = {source.find(str(name)) for name in others if name is not None}
    found = {kind: names for kind in _KINDS if (names := [name for name in _usual(source, kind) if name not in taken])}
    if options.kind in found:
        found = {options.kind: found[options.kind]}
    if not found and (layout := layout or _layout_of(source, options, labels_apart)):
        return _arranged(source, layout.kind, in_class_order(_named_like(source, layout.scores)))
    if not found and not options.kind and (names := _named_as_classes(source, options)):
        return ScoreColumns("probs", names, names)
    if not found and not options.kind and (names := _lone_probability(source, taken)):
        return _arranged(source, "probs", names)
    if not found:
        return _unnamed_scores(source, options, [name for name in source.data_names if name not in taken])
    if len(found) > 1:
        raise source.unclear(
            f"it holds both {' and '.join(found)}",
            f"Pass {option('probs', 'COLS')}, {option('logits', 'COLS')} or {option('confidence', 'COL')}.",
        )
    ((kind, names),) = found.items()
    if len(splits := {split_of(name) for name in names}) > 1 and None not in splits:
        error = source.unclear(f"{listed(names)} are of different splits", f"Choose with {option(kind)}.")
        tested = [name for name in names if split_of(name) == "test_"]
        error.retry = {options.kind or kind: ",".join(tested)} if tested else {}
        raise error
    columns = _arranged(source, options.kind or kind, in_class_order(names))
    check_distinct(source, names)
    is_one_family = columns.classes is not None and len({name.isdecimal() for name in columns.classes}) == 1
    if len(names) > 1 and not is_one_family:
        raise source.unclear(f"{listed(names)} could each be the scores", f"Choose with {option(columns.kind)}.")
    return columns


def _lone_probability(source: Source, taken: set[str | None]) -> list[str]:
    """A column such as churn_prob declares its kind. Beside other scores it may be one of the model's inputs."""
    names = [name for name in source.names if name not in taken]
    own = [name for name in names if is_usual(name, "other probs")]
    return own if len(own) == 1 and not any(_RIVAL.search(folded(name)) for name in {*names} - {*own}) else []


def _named_as_classes(source: Source, options: ReadOptions) -> list[str]:
    """The columns that are named as the labels are, as AutoGluon, H2O and caret write probabilities."""
    usual = _usual(source, "label") or _usual(source, "other label")
    label = source.find(str(options.label)) if options.label is not None else next(iter(usual), None)
    if label is None or source.is_nameless or (batch := next(batches(source, [label]), None)) is None:
        return []
    values = distinct(as_labels(batch.columns[label])) if is_flat(batch.columns[label]) else []
    found = {source.find(str(value)) for value in values} - {None, label}
    names = [name for name in source.names if name in found]
    if len(names) < 2 or (batch := next(batches(source, names), None)) is None:
        return []
    sums = sum(as_numbers(column, name) for name, column in batch.items())
    return in_class_order(names) if np.mean(np.abs(sums - 1) < 0.02) > 0.9 else []


def _unnamed_scores(source: Source, options: ReadOptions, names: list[str]) -> ScoreColumns:
    """With --kind: the only column that has no other use, or columns that are numbered."""
    names = [
        name for name in names if not any(is_usual(name, role) for role in ("id", "label", "correct", "predicted"))
    ]
    if options.kind is not None and names and (len(names) == 1 or all(name.isdecimal() for name in names)):
        return _arranged(source, options.kind, in_class_order(names))
    if source.is_nameless:
        remedy = (
            f"Pass {option('kind', 'probs')}, "
            f"{option('kind', 'logits')} (also for log-probabilities) or {option('kind', 'confidence')}."
        )
        raise source.unclear("it does not say what its scores are", remedy)
    hint = f" {WHERE_LOGS_ARE_READ}" * bool(_LOG_FIELDS.intersection(source.names))
    remedy = f"Pass {option('probs', 'COLS')}, {option('logits', 'COLS')} or {option('confidence', 'COL')}.{hint}"
    if _usual(source, "correct"):
        remedy += f" A ranking on another scale is a {option('score')} or an {option('uncertainty')}."
    truths = [name for role in ("label", "other label", "correct") for name in _usual(source, role)]
    if not (truths or options.label or options.correct or options.label_file):
        remedy += f" Name the true labels with {option('label', 'COL')}."
        raise source.unclear("no column has a usual name for scores, and none for labels", remedy)
    raise source.unclear("no column has a usual name for scores", remedy)


def _arranged(source: Source, kind: Kind, names: list[str]) -> ScoreColumns:
    if kind == "confidence" and len(names) > 1:
        raise source.unclear(
            f"{listed(names)} could each be the confidence", f"Choose one with {option('confidence')}."
        )
    return ScoreColumns(kind, names, None if source.is_nameless or kind == "confidence" else class_suffixes(names))
