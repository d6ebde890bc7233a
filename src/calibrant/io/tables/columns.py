"""Which columns hold what: from the options, or else from their usual names. No value is looked at here."""

import fnmatch
import itertools
from dataclasses import dataclass
from typing import Any

from calibrant._base.errors import InputError, check_choice, option
from calibrant._base.types import Kind
from calibrant._base.wording import listed, quoted
from calibrant.data.names import class_suffixes, comma_list, folded, in_class_order, is_usual, places_of, split_of
from calibrant.data.schema import Chosen, Role, Schema, ScoreColumns
from calibrant.io.options import WHERE_LOGS_ARE_READ, ReadOptions
from calibrant.io.tables.source import Source

_KINDS: tuple[Kind, ...] = ("probs", "logits", "confidence")
_MOST_SHARED = 4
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
_SIDE_ROLES: tuple[Role, ...] = ("weight", "mask", "id", "by", "cluster")


def find_schema(source: Source, label_source: Source | None, options: ReadOptions, given_mask: bool = False) -> Schema:
    scores = score_columns(source, options, labels_apart=label_source is not None)
    roles: dict[Role, Chosen] = {}
    is_independent = options.cluster == "none"
    for role in _SIDE_ROLES:
        name = getattr(options, role)
        if (
            name is None
            or (role == "mask" and given_mask)
            or (role == "cluster" and is_independent)
            or (role == "by" and name == "case" and not source.find(name))
        ):
            continue
        is_apart = role != "id" and label_source is not None and not source.find(name) and bool(label_source.find(name))
        roles[role] = Chosen([_named(label_source if label_source and is_apart else source, name, role)], is_apart)
    join = None if label_source is None else _join_columns(source, label_source, options)
    taken = {name for chosen in roles.values() if chosen.is_apart == bool(label_source) for name in chosen.names}
    taken |= {join[1]} if join else set() if label_source else set(scores.names)
    finder = _LabelFinder(label_source or source, label_source is not None, scores, taken, options)
    roles |= {role: Chosen(names, label_source is not None) for role, names in finder.find().items()}
    _check_not_by_outcome(roles)
    used = {*scores.names, *(name for role in roles.keys() - set(_SIDE_ROLES) for name in roles[role].names)}
    shared = [] if label_source is None or join else _shared_columns(source, label_source, used)
    schema = Schema(scores, roles, join, [] if "id" in roles else _usual(source, "id"), shared, is_independent)
    for apart, file in ((False, source), (True, label_source)):
        if file is not None:
            check_distinct(file, [name for name in schema.columns(apart)[0] if name not in schema.usual_ids])
    return schema


def _check_not_by_outcome(roles: dict[Role, Chosen]) -> None:
    outcome = roles.get("label") or roles["correct"]
    for role in ("by", "weight", "mask"):
        if roles.get(role) == outcome:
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


def _named(source: Source, name: Any, flag: str) -> str:
    if (found := source.find(str(name))) is None:
        raise source.unclear(f"there is no column {quoted(name)}", f"Check {option(flag)}.")
    return found


def _join_columns(source: Source, label_source: Source, options: ReadOptions) -> tuple[str, str] | None:
    if options.id is not None:
        if label_source.is_nameless:
            return None
        return _named(source, options.id, "id"), _named(label_source, options.id, "id")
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

    def find(self) -> dict[Role, list[str]]:
        options = self.options
        if self.scores.kind != "confidence":
            if options.correct or options.predicted:
                raise InputError(
                    f"{option('correct')} and {option('predicted')} go with {option('confidence')}",
                    f"Pass {option('label')} with these scores.",
                )
            return {"label": self._labels()}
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
        if not by_class and (correct := self._one("correct") or (self._rest() if len(self._rest()) == 1 else [])):
            return {"correct": correct}
        if (label := self._one("label")) and (predicted := self._one("predicted")):
            return {"label": label, "predicted": predicted}
        remedy = (
            f"Pass {option('correct', 'COL')}, or {option('label', 'COL')} with {option('predicted', 'COL')}; "
            f"for a positive class's probability, {option('probs', 'COL')}."
        )
        raise self.source.unclear("no column says whether each answer was right", remedy)

    def _rest(self) -> list[str]:
        """The columns of a file of labels that have no other use. Labels are not taken for right and wrong."""
        roles = ["id", "predicted", *(["label"] if self.scores.kind == "confidence" else [])]
        names = self.source.data_names if self.is_apart else []
        return [name for name in names if name not in self.taken and not any(is_usual(name, role) for role in roles)]

    def _one(self, role: Role) -> list[str]:
        """The column named by the option, or the only one with a usual name: for test_logits, test_labels."""
        if (given := getattr(self.options, role)) is not None:
            return [_named(self.source, given, role)]
        usual, split = _usual(self.source, role), split_of(self.scores.names[0])
        usual = [name for name in usual if name not in self.taken] or usual
        found = [name for name in usual if split_of(name) == split] or [name for name in usual if not split_of(name)]
        if len(found) > 1:
            raise self.source.unclear(
                f"{listed(found)} could each be the {role} column", f"Choose one with {option(role)}."
            )
        return found

    def _labels(self) -> list[str]:
        if self.options.label is not None:
            names = _matching(self.source, self.options.label, "label")
            if both := [name for name in names if name in self.scores.names and not self.is_apart]:
                raise InputError(
                    f"{quoted(both[0])} is named as both the label and a score", f"Check {option('label')}."
                )
            return names
        if label := self._one("label"):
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
        raise self.source.unclear("no column has a usual name for labels", remedy)


def score_columns(source: Source, options: ReadOptions, labels_apart: bool) -> ScoreColumns:
    """Where --classes lists the classes that the columns name, its order stands."""
    found = _score_columns(source, options, labels_apart)
    if (
        found.classes
        and options.classes is not None
        and (order := places_of(comma_list(options.classes), found.classes))
    ):
        return ScoreColumns(found.kind, [found.names[k] for k in order], [found.classes[k] for k in order])
    return found


def _score_columns(source: Source, options: ReadOptions, labels_apart: bool) -> ScoreColumns:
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
        return _arranged(source, kind, _matching(source, spec, kind))
    others = [getattr(options, role) for role in _SIDE_ROLES]
    others += [] if labels_apart else [options.label, options.correct, options.predicted]
    taken = {source.find(str(name)) for name in others if name is not None}
    found = {kind: names for kind in _KINDS if (names := [name for name in _usual(source, kind) if name not in taken])}
    if options.kind in found:
        found = {options.kind: found[options.kind]}
    if not found:
        return _unnamed_scores(source, options, [name for name in source.data_names if name not in taken])
    if len(found) > 1:
        raise source.unclear(
            f"it holds both {' and '.join(found)}",
            f"Pass {option('probs', 'COLS')}, {option('logits', 'COLS')} or {option('confidence', 'COL')}.",
        )
    ((kind, names),) = found.items()
    columns = _arranged(source, options.kind or kind, in_class_order(names))
    check_distinct(source, names)
    is_one_family = columns.classes is not None and len({name.isdecimal() for name in columns.classes}) == 1
    if len(names) > 1 and not is_one_family:
        raise source.unclear(f"{listed(names)} could each be the scores", f"Choose with {option(columns.kind)}.")
    return columns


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
    raise source.unclear("no column has a usual name for scores", remedy)


def _matching(source: Source, spec: Any, flag: str) -> list[str]:
    """The columns of a name, a comma list or a pattern. Within a pattern, p9 comes before p10."""
    if isinstance(spec, (str, int)) and (name := source.find(str(spec))):
        return [name]
    names = []
    for part in comma_list(str(spec) if isinstance(spec, int) else spec):
        matches = [] if source.find(part) else _matches(source.data_names, part)
        names += in_class_order(matches) or [_named(source, part, flag)]
    if len(set(names)) < len(names):
        raise InputError(f"{option(flag)} names a column twice", "Name each once.")
    return names


def _matches(names: list[str], pattern: str) -> list[str]:
    spelling = str.casefold if "[" in pattern else folded  # Folding would spoil a range such as [0-9].
    return [name for name in names if fnmatch.fnmatchcase(spelling(name), spelling(pattern))]


def _arranged(source: Source, kind: Kind, names: list[str]) -> ScoreColumns:
    if kind == "confidence" and len(names) > 1:
        raise source.unclear(
            f"{listed(names)} could each be the confidence", f"Choose one with {option('confidence')}."
        )
    return ScoreColumns(kind, names, None if source.is_nameless or kind == "confidence" else class_suffixes(names))
