"""A batch of columns into `Predictions`, by a schema that was made beforehand."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from calibrant._base.errors import FILL_OR_DROP, InputError, NoRowsError, option, spelled
from calibrant._base.types import Array, ColumnRoles
from calibrant._base.wording import listed, plural, quoted
from calibrant.data.arrays import missing, one_per_row
from calibrant.data.cases import as_rows
from calibrant.data.design import repeated_id_note
from calibrant.data.multilabel import MultiLabel
from calibrant.data.names import (
    EXPERIMENT_KEYS,
    YES_OR_NO,
    are_numbered,
    class_suffixes,
    cluster_candidates,
    comma_list,
    folded,
    is_fold,
    is_usual,
    label_value,
)
from calibrant.data.predictions import Predictions
from calibrant.data.schema import Role, Schema
from calibrant.data.scores import FLOAT64, Scores
from calibrant.data.waiting import NO_LABEL_YET, LeftOut, Waiting
from calibrant.io.log_options import GRADING_RULE
from calibrant.io.options import ReadOptions
from calibrant.io.tables import evidence
from calibrant.io.tables.cells import Words, as_groups, as_ids, as_numbers, as_plain, is_flat
from calibrant.io.tables.contents import clusters_of, id_contents, names_a_class, pairing_ids
from calibrant.io.tables.labels import (
    Labels,
    Outcome,
    agreement,
    as_labels,
    binary_outcome,
    binary_piece,
    class_outcome,
    distinct,
    from_lists,
    graded,
    is_bracketed,
    items_of,
    label_order,
    respelled,
    rows_ignored,
    unknown_truths,
    yes_or_no,
)
from calibrant.io.tables.scores import ReadScores, as_lists, read_score_columns, with_their_classes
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
    "counts": ("label",),
    "status": ("label",),
    "time": ("time",),
    "trials": ("trials",),
}


class Assembly:
    """One batch on its way in. `labels` holds the second file's columns, row for row, where there is one."""

    is_piece = False  # Of a table that is read in pieces.

    def __init__(self, schema: Schema, options: ReadOptions, batch: Batch, labels: Batch | None = None) -> None:
        self.schema, self.options, self.batch, self.labels = schema, options, batch, labels or batch
        axis = options.class_axis
        self.class_axis: Any = None if axis is None else label_value(str(axis).lower())
        self._leave_out: list[tuple[str, Array]] = []
        self._notes: list[str] = [schema.pointer] if schema.pointer else []
        self._outcome_role: Role = "label" if "label" in schema.roles else "correct"
        self._label_names = schema.roles[self._outcome_role].names
        self._waiting: Waiting | None = None
        self._as_written: tuple[Labels, ReadScores] | None = None

    def predictions(self, name: str, notes: Sequence[str] = (), mask: Any = None) -> Predictions | MultiLabel:
        try:
            return self._build(name, notes, mask)
        except InputError as error:
            if isinstance(error, NoRowsError):
                error.left_out = LeftOut(error.left_out, self._waiting)
            if not error.retry and self._as_written is not None:
                from calibrant.io.tables.remedies import cell_options

                error.retry = cell_options(*self._as_written, self.schema, self.options)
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
        schema = replace(self.schema, repeated_id=None if self._cluster is None else self._cluster[0])
        return {role: names for role, names in schema.by_role().items() if role not in bare}

    def _build(self, name: str, notes: Sequence[str], mask: Any) -> Predictions | MultiLabel:
        scores = self._read_scores()
        if not scores.values.size:
            raise NoRowsError.after({}, scores.kind)
        labels, scores = self._read_labels(scores)
        is_matrix = isinstance(labels, np.ndarray) and labels.shape == scores.values.shape and labels.ndim == 2
        is_multilabel = self.options.multilabel
        if is_matrix and not is_multilabel and scores.kind != "confidence" and self.class_axis != "none":
            labels, is_multilabel = self._classes_if_one_hot(labels, scores)
        is_table = scores.values.ndim <= 2 and self.class_axis is None and not is_multilabel
        is_table = is_table and (labels.codes if isinstance(labels, Words) else labels).shape == scores.values.shape[:1]
        if is_table:
            evidence.check_scores(scores, labels, self._predicted(), self.schema, self.options)
            self._as_written = labels, scores  # Only now, since no option for the cells mends a contradiction.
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
            labels, ignored = self._with_one_ignored(labels)
            y, keywords = yes_or_no(labels), keywords | {"classes": scores.classes, "ignore_index": ignored}
        else:
            outcome = self._outcome(labels, scores)
            y, keywords["classes"], keywords["pos_label"], note = outcome
            self._notes += [note] if note else []
            # Letters name the options of a question, not classes.
            is_choice = keywords["classes"] == ["A", "B"] and scores.classes is None and keywords["pos_label"] is None
            keywords["view"] = self.options.view or ("top-label" if is_choice and scores.values.ndim > 1 else None)
        asked = [rows for _, rows in self._leave_out]
        if self.options.awaits_labels and not is_multilabel and y.ndim == 1:
            self._leave_out.append((NO_LABEL_YET, missing(y)))
        if self.options.drop_missing:
            self._drop_missing(scores, y, is_multilabel)
        has_cases = (
            scores.values.ndim > 2 or self.class_axis is not None or (scores.kind == "confidence" and y.ndim > 1)
        )
        keywords |= {"mask": mask, **self._side_columns(has_cases), "_leave_out": self._leave_out}
        if is_table and "by" in self.schema.roles and len(self._leave_out) > len(asked) and missing(y).any():
            has_no_score = np.asarray(np.isnan(scores.values).reshape(len(y), -1).any(axis=1))
            self._waiting = Waiting(y, keywords, [*asked, has_no_score, keywords["by"].is_missing])
        made = (MultiLabel if is_multilabel else Predictions)(
            y, notes=[spelled(text, "command line") for text in (*notes, *self._notes)], **keywords
        )
        if isinstance(made, Predictions):
            made.design.waiting = self._waiting
        if isinstance(made, Predictions) and any(self.schema.features):
            self._keep_features(made)
        if is_table and isinstance(made, Predictions):
            self._as_written = None
            # Where a sorted table turns from one outcome to the other, its scores start again, and so seem reversed.
            if not (self.is_piece and np.count_nonzero(np.diff(made.pairs.outcomes)) == 1):
                evidence.check_outcomes(made, self.schema, self.options, is_order_assumed=outcome.note is not None)
        return made

    def _keep_features(self, made: Predictions) -> None:
        files = zip((self.batch, self.labels), self.schema.features, strict=True)
        columns = {name: file.columns[name] for file, names in files for name in names}
        made.design.features = {name: cells for name, cells in columns.items() if len(cells) == self.batch.n_rows}
        made.design.named_features = self.schema.named_features

    def _read_scores(self) -> ReadScores:
        schema, batch, name = self.schema, self.batch, self.schema.scores.names[0]
        if schema.witness and is_usual(schema.witness, "ranked classes"):
            mappings = with_their_classes(batch.columns[name], batch.columns[schema.witness])
            batch = batch if mappings is None else replace(batch, columns={name: mappings})
        return read_score_columns(schema.scores, batch, self.options, schema.contents)

    def _predicted(self) -> Labels | None:
        if "predicted" in self.schema.roles:
            return self._predicted_labels
        column = None if self.schema.witness is None else as_plain(self.batch.columns[self.schema.witness])
        return as_labels(column) if column is not None and is_flat(column) else None

    @cached_property
    def _predicted_labels(self) -> Labels:
        return as_labels(self._columns("predicted")[0], self.schema.contents.cells("predicted"))

    def _read_labels(self, scores: ReadScores) -> tuple[Labels, ReadScores]:
        """The labels; and the scores, which columns of labels may name."""
        columns = self._columns(self._outcome_role)
        if len(columns) > 1:
            return self._label_matrix(columns, scores)
        column = self._with_absent_label(as_plain(columns[0]))
        if scores.values.ndim == 2:
            column = as_lists(column, "y") if self.options.multilabel or is_bracketed(column, scores) else column
            if isinstance(column, pl.Series) and column.dtype == pl.List:
                return from_lists(column, scores), scores
        return as_labels(column, self.schema.contents.cells(self._outcome_role)), scores

    def _with_absent_label(self, column: Column) -> Column:
        label, join = self.options.absent_label, self.schema.join
        if join is None or not is_flat(column):
            if label is not None:
                problem = f"{option('absent_label')} needs a {option('label_file')} with one label for each id"
                raise InputError(problem, f"Name the ids with {option('id')}, or leave it out.")
            return column
        ids = self.labels.columns[join[1]]
        if not isinstance(ids, pl.Series) or not ids.has_nulls():
            return column
        if label is not None:
            self._notes.append(f"{plural(ids.null_count(), 'id')} with no label took the label {quoted(label)}.")
            return pl.Series(column).cast(pl.String).scatter(ids.is_null().arg_true(), str(label))
        if (only := _only_label(column)) is None:
            return column
        side = YES_OR_NO.get(folded(only))
        raise InputError(
            f"every label is {quoted(only)}, and {plural(ids.null_count(), 'id')} of the scores are not listed",
            f"Give the label of those with {option('absent_label')}.",
            argument="labels",
            retry={"absent_label": "other", "pos_label": only} if side is None else {"absent_label": str(1 - side)},
        )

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
        if (is_known := evidence.rows_of_one_label(labels, scores, self.options.drop_missing)) is None:
            return labels, True
        if scores.kind == "logits":  # Probabilities would show it by their sums.
            self._notes.append(
                f"Each row has one label, so logits were read as a softmax's; see {option('multilabel', True)}."
            )
        places = labels.argmax(axis=1)
        names = [str(name) for name in scores.classes or range(labels.shape[1])]
        return Words([*names, ""], np.where(is_known, places, len(names))), False

    def _with_one_ignored(self, labels: Labels) -> tuple[Labels, Any]:
        """The labels with all that are to be ignored written as the first of them, and that one."""
        if self.options.ignore_index is None:
            return labels, None
        first, *others = items_of(self.options.ignore_index, labels)
        return respelled(labels, dict.fromkeys(others, first)) if others else labels, label_value(first)

    def _in_one_spelling(self, labels: Labels) -> tuple[Labels, ReadOptions]:
        """The labels, and the options that name some, with one word for each class."""
        labels, ignored = self._with_one_ignored(labels)
        options, new = replace(self.options, ignore_index=ignored), dict[str, str]()
        if options.neg_label is not None:
            if options.pos_label is None:
                raise InputError(f"{option('neg_label')} goes with {option('pos_label')}", "Name both classes.")
            positive, negative = items_of(options.pos_label, labels), items_of(options.neg_label, labels)
            if both := {*map(folded, positive)} & {*map(folded, negative)}:
                raise InputError(f"{listed(both)} is named as both positive and negative", "Name it once.")
            new = dict.fromkeys(positive, positive[0]) | dict.fromkeys(negative, negative[0])
            options = replace(options, pos_label=positive[0])
        elif isinstance(labels, Words) and (classes := self.schema.scores.classes) and options.classes is None:
            # Class1 and .pred_class_1 are taken for class 1, though their labels are Class1 and class_1.
            ends = {f"_{folded(name)}": own for name, own in zip(self.schema.scores.names, classes, strict=True)}
            for word in set(labels.distinct) if all(own.isdecimal() for own in classes) else ():
                found = [own for name, own in ends.items() if name.endswith(f"_{folded(word)}")]
                new |= {word: found[0]} if len(found) == 1 and not word.isdecimal() and len(classes) > 1 else {}
            options = replace(options, pos_label=new.get(str(options.pos_label), options.pos_label))
        return respelled(labels, new) if new else labels, options

    def _known_truths(self, labels: Labels, ignored: Array | None) -> Labels:
        """The labels, with those missing that only mark the truth as not known."""
        markers = unknown_truths(labels, self._predicted_labels)
        rows = np.any([rows_ignored(labels, marker) for marker in markers], axis=0) if markers else np.False_
        if (bad := np.flatnonzero(rows if ignored is None else rows & ~ignored)).size and not self.options.drop_missing:
            raise InputError(
                f"the label {listed(markers)} is never predicted, and seems to say that the truth is not known",
                f"Pass {option('drop_missing', True)}; or if it is a class, list them all with {option('classes')}.",
                argument="y",
                row=int(bad[0]),
                count=bad.size,
                retry={"drop_missing": True},
            )
        return respelled(labels, dict.fromkeys(markers, "")) if bad.size else labels

    def _outcome(self, labels: Labels, scores: ReadScores) -> Outcome:
        (labels, options), ignored = self._in_one_spelling(labels), None
        known = self.schema.contents.cells(self._outcome_role)
        is_named = known and names_a_class(self.schema, options)
        whole = self._in_one_spelling(as_labels(pl.Series(known)))[0] if is_named else None
        if options.ignore_index is not None:
            ignored = rows_ignored(labels, options.ignore_index)
            self._leave_out.append(("ignored label", ignored))
        if "predicted" in self.schema.roles:
            if options.pos_label is not None:
                raise InputError(f"{option('pos_label')} does not go with {option('predicted')}", "Leave it out.")
            classes = None if options.classes is None else [label_value(name) for name in comma_list(options.classes)]
            labels = labels if classes else self._known_truths(labels, ignored)
            self._notes += [GRADING_RULE] * (isinstance(self._predicted_labels, Words) and classes is None)
            return Outcome(agreement(labels, self._predicted_labels, classes))
        if scores.kind == "confidence":
            if options.classes is not None:
                raise InputError(f"{option('classes')} does not go with {option('correct')}", "Leave it out.")
            return Outcome(graded(labels, options.pos_label, ignored, labels if whole is None else whole))
        if scores.classes is None and scores.values.size == len(scores.values):
            naming = options.pos_label, self._suffix(labels), options.ignore_index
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

    def _suffix(self, labels: Labels) -> str | None:
        """The class in a lone score column's name. Beside label_0, prob_0 is that label's probability of being 1."""
        suffix, name = self.schema.scores.lone_class, f"_{folded(self.schema.scores.names[0])}"
        if isinstance(labels, Words):  # The whole name may be a label's, or end in one that has a number.
            words = [str(word) for word in distinct(labels) if isinstance(word, str)]
            ending = (word for word in words if word[-1:].isdecimal() and name.endswith(f"_{folded(word)}"))
            suffix = next((word for word in words if name == f"_{folded(word)}"), next(ending, suffix))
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

    @cached_property
    def _cluster(self) -> tuple[str, Column] | None:
        """The ids that give the clusters unasked. A file of labels that has units is never read in pieces."""
        name = self.schema.repeated_id
        found = {} if name is None else {name: self.batch.columns[name]}
        if self.schema.units[1]:
            theirs = replace(self.schema, roles={}, usual_ids=[], units=(self.schema.units[1], ()), repeated_id=None)
            name = theirs.having_seen(id_contents(theirs, self.labels)).repeated_id
            found |= {} if name is None else {name: self.labels.columns[name]}
        return next(((name, found[name]) for name in cluster_candidates(found) if not is_fold(found[name][0])), None)

    def _side_columns(self, has_cases: bool) -> dict[str, Any]:
        roles, keywords = self.schema.roles, dict[str, Any]()
        if "weight" in roles:
            keywords["sample_weight"] = as_numbers(self._columns("weight")[0], "sample_weight", is_score=False)
            self._require(missing(keywords["sample_weight"]), "sample_weight")
        if "mask" in roles:
            keywords["mask"] = yes_or_no(as_labels(self._columns("mask")[0]))
        if (grouping := self.schema.grouping) is not None:
            from calibrant.io.tables.groups import groups_of

            batch = self.labels if roles["by"].is_apart else self.batch
            keywords["by"] = groups_of(grouping, batch.columns, self.schema.contents)
            self._require(keywords["by"].is_missing, "by")
            self._notes += grouping.notes(batch.columns)
        if "cluster" in roles:
            keywords["cluster"], absent = as_groups(self._columns("cluster")[0], "cluster", False)
            self._require(absent, "cluster")
        if self.options.by is not None and "by" not in roles:
            keywords["by"] = "case"
        if self.schema.is_independent:
            keywords["cluster"] = "none"
        repeated = None if self.schema.repeated_id is None else self.batch.columns[self.schema.repeated_id]
        if self._cluster is not None:
            keywords["cluster"] = clusters_of(self._cluster[1])
            self._notes.append(repeated_id_note(self._cluster[0]))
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


def _only_label(column: Column) -> str | None:
    return str(seen[0]) if is_flat(column) and len(seen := distinct(as_labels(column))) == 1 else None


def may_lack_ids(schema: Schema, options: ReadOptions, labels: Batch) -> bool:
    """Whether ids that a file of labels lacks are left to `Assembly`, as where it lists one class alone."""
    if options.drop_missing or options.awaits_labels or options.absent_label is not None:
        return True
    names = (schema.roles.get("label") or schema.roles["correct"]).names
    return len(names) == 1 and all(_only_label(labels.columns[names[0]][:rows]) for rows in (100, None))


class Table(NamedTuple):
    """Opened files and the choice of their columns, before any row is read."""

    name: str
    source: Source
    label_source: Source | None
    schema: Schema
    options: ReadOptions
    has_mask_file: bool

    def pooling_notes(self, cluster: Any) -> tuple[str, ...]:
        """What to say of a table that holds several runs. One that holds several models is refused."""
        usual = {name for names in EXPERIMENT_KEYS.values() for name in names}
        if usual.isdisjoint(map(folded, self.source.names)):
            return ()
        from calibrant.io.tables.long import pooling_notes

        return pooling_notes(self.source, self.schema, cluster)
