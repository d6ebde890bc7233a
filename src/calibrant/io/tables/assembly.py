"""A batch of columns into `Predictions`, by a schema that was made beforehand."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from calibrant._base.errors import FILL_OR_DROP, InputError, NoRowsError, option, spelled
from calibrant._base.types import Array, ColumnRoles
from calibrant._base.wording import listed
from calibrant.data.arrays import is_one_hot, missing, one_per_row
from calibrant.data.cases import as_rows
from calibrant.data.design import repeated_id_note
from calibrant.data.multilabel import MultiLabel
from calibrant.data.names import are_numbered, class_suffixes, comma_list, folded, label_value
from calibrant.data.predictions import Predictions
from calibrant.data.schema import Role, Schema
from calibrant.data.scores import FLOAT64, Scores
from calibrant.io.options import ReadOptions
from calibrant.io.tables.cells import Words, as_groups, as_ids, as_numbers, as_plain
from calibrant.io.tables.contents import clusters_of, names_a_class, pairing_ids
from calibrant.io.tables.labels import (
    Labels,
    Outcome,
    agreement,
    as_labels,
    binary_outcome,
    binary_piece,
    class_outcome,
    from_lists,
    graded,
    is_bracketed,
    label_order,
    rows_ignored,
    yes_or_no,
)
from calibrant.io.tables.scores import ReadScores, as_lists, read_score_columns
from calibrant.io.tables.source import BARE, Batch, Column, Source

_MOST_CLASSES_TO_LIST = 20  # Beyond this, a wrong order cannot go unseen: it leaves almost no answer right.
_ROLES_OF: dict[str, tuple[Role, ...]] = {
    "y": ("label", "correct", "predicted"),
    "predicted": ("predicted",),
    "sample_weight": ("weight",),
    "ids": ("id",),
    "mask": ("mask",),
    "by": ("by",),
    "cluster": ("cluster",),
}


class Assembly:
    """One batch on its way in. `labels` holds the second file's columns, row for row, where there is one."""

    def __init__(self, schema: Schema, options: ReadOptions, batch: Batch, labels: Batch | None = None) -> None:
        self.schema, self.options, self.batch, self.labels = schema, options, batch, labels or batch
        axis = options.class_axis
        self.class_axis: Any = None if axis is None else label_value(str(axis).lower())
        self._leave_out: list[tuple[str, Array]] = []
        self._notes: list[str] = []
        self._outcome_role: Role = "label" if "label" in schema.roles else "correct"
        self._label_names = schema.roles[self._outcome_role].names

    def predictions(self, name: str, notes: Sequence[str] = (), mask: Any = None) -> Predictions | MultiLabel:
        try:
            return self._build(name, notes, mask)
        except InputError as error:
            raise self._restated(error) from None

    def _columns(self, role: Role) -> list[Column]:
        chosen = self.schema.roles[role]
        return [(self.labels if chosen.is_apart else self.batch).columns[name] for name in chosen.names]

    def _named_columns(self) -> ColumnRoles:
        """A bare array has no columns to name."""
        bare: list[str] = [self.schema.scores.kind] if list(self.batch.columns) == [BARE] else []
        bare += [
            role
            for role, chosen in self.schema.roles.items()
            if chosen.is_apart and list(self.labels.columns) == [BARE]
        ]
        return {role: names for role, names in self.schema.by_role().items() if role not in bare}

    def _build(self, name: str, notes: Sequence[str], mask: Any) -> Predictions | MultiLabel:
        scores = read_score_columns(self.schema.scores, self.batch, self.options, self.schema.contents)
        if not scores.values.size:
            raise NoRowsError.after({}, scores.kind)
        labels, scores = self._read_labels(scores)
        is_matrix = isinstance(labels, np.ndarray) and labels.shape == scores.values.shape and labels.ndim == 2
        is_multilabel = self.options.multilabel
        if is_matrix and not is_multilabel and scores.kind != "confidence" and self.class_axis != "none":
            labels, is_multilabel = self._classes_if_one_hot(labels, scores)
        keywords: dict[str, Any] = {
            scores.kind: scores.as_scores(),
            "name": name,
            "columns": self._named_columns(),
            "class_axis": self.class_axis,
        }
        if is_multilabel:
            if self.options.pos_label is not None:
                raise InputError(
                    f"{option('pos_label')} does not go with several labels", "Write each label as 0 or 1."
                )
            ignored = None if self.options.ignore_index is None else label_value(str(self.options.ignore_index))
            y, keywords = yes_or_no(labels), keywords | {"classes": scores.classes, "ignore_index": ignored}
        else:
            y, keywords["classes"], keywords["pos_label"], note = self._outcome(labels, scores)
            self._notes += [note] if note else []
            # Letters name the options of a question, not classes.
            is_choice = keywords["classes"] == ["A", "B"] and scores.classes is None and keywords["pos_label"] is None
            keywords["view"] = self.options.view or ("top-label" if is_choice and scores.values.ndim > 1 else None)
        if self.options.drop_missing:
            self._drop_missing(scores, y, is_multilabel)
        has_cases = (
            scores.values.ndim > 2 or self.class_axis is not None or (scores.kind == "confidence" and y.ndim > 1)
        )
        keywords |= {"mask": mask, **self._side_columns(has_cases), "_leave_out": self._leave_out}
        return (MultiLabel if is_multilabel else Predictions)(
            y, notes=[spelled(text, "command line") for text in (*notes, *self._notes)], **keywords
        )

    def _read_labels(self, scores: ReadScores) -> tuple[Labels, ReadScores]:
        """The labels; and the scores, which columns of labels may name."""
        columns = self._columns(self._outcome_role)
        if len(columns) > 1:
            return self._label_matrix(columns, scores)
        column = as_plain(columns[0])
        if scores.values.ndim == 2:
            column = as_lists(column, "y") if self.options.multilabel or is_bracketed(column, scores) else column
            if isinstance(column, pl.Series) and column.dtype == pl.List:
                return from_lists(column, scores), scores
        return as_labels(column, self.schema.contents.cells(self._outcome_role)), scores

    def _label_matrix(self, columns: list[Column], scores: ReadScores) -> tuple[Array, ReadScores]:
        names, count = self._label_names, scores.values.shape[1] if scores.values.ndim == 2 else 1
        if len(names) != count:
            raise InputError(
                f"{listed(names)} could each be the label column", f"Choose with {option('label')}.", argument="labels"
            )
        named = scores.classes or [name for name in self.schema.scores.names if len(self.schema.scores.names) > 1]
        is_unnamed = not scores.classes and all(str(name).isdecimal() for name in named)
        order = label_order(names, [] if is_unnamed else named, by_hand=self.options.label is not None)
        self._label_names = names = [names[k] for k in order]
        values = [yes_or_no(as_labels(columns[k])) for k in order]
        matrix = np.stack([one_per_row(value, len(scores.values), "y") for value in values]).T
        classes = scores.classes or [label_value(name) for name in class_suffixes(names) or names]
        return matrix, scores._replace(classes=classes)

    def _classes_if_one_hot(self, labels: Any, scores: ReadScores) -> tuple[Any, bool]:
        """The labels, and whether a row can have several."""
        is_known = ~missing(labels).all(axis=1)
        if not (is_known.any() and is_one_hot(labels[is_known], 1)):
            return labels, True
        if scores.kind == "logits":  # Probabilities would show it by their sums.
            self._notes.append(
                f"Each row has one label, so logits were read as a softmax's; see {option('multilabel', True)}."
            )
        places = labels.argmax(axis=1)
        names = [str(name) for name in scores.classes or range(labels.shape[1])]
        return Words([*names, ""], np.where(is_known, places, len(names))), False

    def _outcome(self, labels: Labels, scores: ReadScores) -> Outcome:
        options, ignored, known = self.options, None, self.schema.contents.cells(self._outcome_role)
        whole = as_labels(pl.Series(known)) if known and names_a_class(self.schema, options) else None
        if options.ignore_index is not None:
            ignored = rows_ignored(labels, options.ignore_index)
            self._leave_out.append(("ignored label", ignored))
        if "predicted" in self.schema.roles:
            if options.pos_label is not None:
                raise InputError(f"{option('pos_label')} does not go with {option('predicted')}", "Leave it out.")
            classes = None if options.classes is None else [label_value(name) for name in comma_list(options.classes)]
            predicted = as_labels(self._columns("predicted")[0], self.schema.contents.cells("predicted"))
            return Outcome(agreement(labels, predicted, classes))
        if scores.kind == "confidence":
            if options.classes is not None:
                raise InputError(f"{option('classes')} does not go with {option('correct')}", "Leave it out.")
            return Outcome(graded(labels, options.pos_label, ignored, labels if whole is None else whole))
        if scores.classes is None and scores.values.size == len(scores.values):
            naming = options.pos_label, self._suffix(), options.ignore_index
            return binary_outcome(labels, *naming) if whole is None else binary_piece(labels, whole, *naming)
        classes = scores.classes
        if classes is None and isinstance(labels, Words) and len(self.schema.scores.names) > 1:
            classes = (
                None if self.schema.scores.names[0].isdecimal() else list(map(label_value, self.schema.scores.names))
            )
        count = max(scores.values.shape[1] if scores.values.ndim == 2 else 2, 2)
        outcome = class_outcome(labels, classes, count, options.pos_label, options.ignore_index)
        if options.classes is not None:
            return outcome._replace(note=None)
        if outcome.note and classes:
            self._check_order(list(map(str, classes)))
        return outcome

    def _check_order(self, classes: list[str]) -> None:
        """Labels that are numbers count classes that are words. Encoders count in alphabetical order."""
        if are_numbered(classes):
            return
        if len(self.schema.scores.names) == 1:
            problem = "the labels are numbers, and the mappings' keys have no order"
            raise InputError(problem, f"List the keys in the labels' order with {option('classes')}.", argument="y")
        is_listed = "," in str(self.options.probs or self.options.logits)
        is_sorted = classes in (sorted(classes), sorted(classes, key=folded))
        if not (is_listed or is_sorted or len(classes) > _MOST_CLASSES_TO_LIST):
            problem = "the labels are numbers, which could count the classes in the columns' order or the alphabet's"
            remedy = f"List the classes in the labels' order, as in {option('classes', ','.join(classes))}."
            raise InputError(problem, remedy, argument="y")

    def _suffix(self) -> str | None:
        """The class in a lone score column's name. Beside label_0, prob_0 is that label's probability of being 1."""
        suffix = self.schema.scores.lone_class
        return None if suffix is None or f"_{folded(self._label_names[0])}".endswith(f"_{folded(suffix)}") else suffix

    def _drop_missing(self, scores: ReadScores, y: Array, is_multilabel: bool) -> None:
        absent: Any = np.isnan(scores.values)
        if is_multilabel:
            absent = (absent & ~missing(y)).any(axis=self.class_axis or 1) if absent.shape == y.shape else None
        elif absent.ndim > 2 or self.class_axis is not None or (scores.kind == "confidence" and y.ndim > 1):
            absent = np.asarray(as_rows(Scores(absent, FLOAT64), y, self.class_axis, scores.kind)[0].values)
        if absent is not None:
            self._leave_out.append(
                ("missing value", absent if is_multilabel else absent.reshape(len(absent), -1).any(1))
            )
        if not is_multilabel and (unlabelled := missing(y)).any():
            self._leave_out.append(("missing value", unlabelled))

    def _side_columns(self, has_cases: bool) -> dict[str, Any]:
        roles, keywords = self.schema.roles, dict[str, Any]()
        if "weight" in roles:
            keywords["sample_weight"] = as_numbers(self._columns("weight")[0], "sample_weight", is_score=False)
            self._require(missing(keywords["sample_weight"]), "sample_weight")
        if "mask" in roles:
            keywords["mask"] = yes_or_no(as_labels(self._columns("mask")[0]))
        for role in ("by", "cluster"):
            if role in roles:
                keywords[role], absent = as_groups(
                    self._columns(role)[0], role, role == "by", self.schema.contents.cells(role)
                )
                self._require(absent, role)
        if self.options.by is not None and "by" not in roles:
            keywords["by"] = "case"
        if self.schema.is_independent:
            keywords["cluster"] = "none"
        repeated = None if self.schema.repeated_id is None else self.batch.columns[self.schema.repeated_id]
        if repeated is not None:
            keywords["cluster"] = clusters_of(repeated)
            self._notes.append(repeated_id_note(self.schema.repeated_id))
        ids = [self.batch.columns[name] for name in self.schema.id_columns]
        if "id" in roles:
            self._require(as_ids(ids[0], "ids").is_null().to_numpy(), "ids")
        if "id" in roles and (has_cases or len(ids[0]) != self.batch.n_rows):
            keywords["ids"] = as_ids(ids[0], "ids").to_numpy()
        elif ids:
            keywords["ids"] = partial(
                pairing_ids,
                ids,
                ids[0] if "id" in roles and "cluster" in roles else repeated,
                may_have_gaps="id" in roles,
            )
        return keywords

    def _require(self, absent: Array, argument: str) -> None:
        if self.options.drop_missing:
            self._leave_out.append(("missing value", absent))
            return
        for _, rows in self._leave_out:
            absent = absent & ~rows if rows.shape == absent.shape else absent
        if absent.any():
            rows = np.flatnonzero(absent.reshape(len(absent), -1).any(axis=1))
            raise InputError("the value is missing", FILL_OR_DROP, argument=argument, row=int(rows[0]), count=rows.size)

    def _restated(self, error: InputError) -> InputError:
        """The error in the file's terms: its name, its columns, its rows and the flags."""
        batch, names = self.batch, [error.argument] if error.argument in self.schema.scores.names else []
        if not names and error.argument in ("probs", "logits", "confidence"):
            names = self.schema.scores.names
        for role in _ROLES_OF.get(error.argument or "", ()) if not names else ():
            if chosen := self.schema.roles.get(role):
                batch = self.labels if chosen.is_apart else self.batch
                names += self._label_names if role == "label" else chosen.names
        return (self.labels if error.argument == "labels" else batch).restated(error, names)


class Table(NamedTuple):
    """Opened files and the choice of their columns, before any row is read."""

    name: str
    source: Source
    label_source: Source | None
    schema: Schema
    options: ReadOptions
    has_mask_file: bool
