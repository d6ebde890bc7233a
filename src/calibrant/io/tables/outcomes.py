"""Tables of censored times, of votes or of an ensemble's members, into `Predictions`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from calibrant._base.errors import InputError, NoRowsError, check_choice, option, spelled
from calibrant._base.types import Array, ColumnRoles
from calibrant._base.wording import quoted
from calibrant.data.arrays import missing, one_per_row
from calibrant.data.ensemble import UNCERTAINTIES, Rows, along, ensemble_of
from calibrant.data.labels import class_numbers, two_classes
from calibrant.data.multilabel import single_label
from calibrant.data.names import class_suffixes, folded, label_value
from calibrant.data.predictions import Predictions
from calibrant.data.schema import Role, ScoreColumns
from calibrant.data.scored import Scored
from calibrant.data.survival import from_survival
from calibrant.data.votes import from_votes
from calibrant.io.options import ReadOptions
from calibrant.io.tables.assembly import Assembly
from calibrant.io.tables.cells import Words, as_ids, as_numbers, as_plain, is_flat, refuse_rows
from calibrant.io.tables.labels import as_labels, distinct, rows_ignored
from calibrant.io.tables.scores import ReadScores, as_lists, as_number_lists
from calibrant.io.tables.source import Column, Source

_NEEDS = {"time": "horizon", "horizon": "time"}
_NOT_WITH = {
    "time": ("confidence", "correct", "predicted", "multilabel"),
    "votes": ("label", "correct", "predicted", "multilabel", "class_axis", "neg_label", "absent_label"),
    "raters": ("label", "correct", "predicted", "multilabel", "class_axis", "absent_label"),
    "trials": ("predicted", "multilabel", "class_axis", "pos_label", "neg_label", "ignore_index", "view"),
    "member_axis": (),
}
_MARKS_CENSORING = re.compile(r"(is_)?(cnsr|cens|censor|censored|censoring)")


def checked_options(source: Source, label_source: Source | None, options: ReadOptions) -> ReadOptions:
    """Refuse options that do not go together. Beside a time, the labels may have a status's usual name."""
    given = [name for name, value in vars(options).items() if value is not None and value is not False]
    for name, needed in _NEEDS.items():
        if name in given and needed not in given:
            raise InputError(f"{option(name)} goes with {option(needed)}", "Pass both.")
    kind, *others = (name for name in _NOT_WITH if name in given)
    if clash := next((name for name in (*others, *_NOT_WITH[kind]) if name in given), None):
        raise InputError(f"{option(clash)} does not go with {option(kind)}", "Leave one of them out.")
    holder = label_source or source
    if kind == "votes" and label_source is None and str(options.votes).endswith((".npy", ".csv")):
        remedy = f"For a file of votes, pass {option('label_file', str(options.votes))} {option('votes', '*')}."
        raise InputError(f"{option('votes')} names columns", remedy)
    if kind == "time" and options.label is None:
        found = [name for name in holder.names if folded(name) in ("status", "event")]
        return replace(options, label=found[0]) if len(found) == 1 else options
    return options


def assembly_for(options: ReadOptions) -> type[Assembly]:
    return _Members if options.member_axis is not None else _Votes if options.time is None else _FollowUp


def ranked_ensemble(options: ReadOptions, read: Callable[[ReadOptions], Rows]) -> Scored:
    """An ensemble's answers, ranked by the part of its uncertainty that the options name."""
    if options.score or options.member_axis is None:
        kind = "score" if options.score else "uncertainty"
        raise InputError(f"{option(kind)} does not go with {option(str(options.outcome_option))}", "Leave one out.")
    check_choice("uncertainty", options.uncertainty, UNCERTAINTIES)
    rows, name = single_label(read(replace(options, uncertainty=None))), str(options.uncertainty)
    rows.columns = {**rows.columns, "uncertainty": [name]}
    return Scored.beside(rows, "uncertainty", getattr(rows.ensemble, name))


class _OneRowEach(Assembly):
    """A table with a row for each person or item, from which a constructor makes the rows that are measured."""

    def _keywords(self, scores: ReadScores, name: str, notes: Sequence[str], mask: Any) -> dict[str, Any]:
        if self.options.drop_missing:
            self._leave_out.append(("missing value", _rows_with_gaps(scores.values)))
        keywords = {"mask": mask, **self._side_columns(has_cases=False), "_leave_out": self._leave_out}
        notes = [spelled(text, "command line") for text in (*notes, *self._notes)]
        return keywords | {"name": name, "notes": notes, "columns": self._named_columns()}

    def _scores(self) -> ReadScores:
        if not (scores := self._read_scores()).values.size:
            raise NoRowsError.after({}, scores.kind)
        return scores

    def _numbers(self, role: Role, argument: str, n_rows: int) -> Array:
        numbers = one_per_row(as_numbers(self._columns(role)[0], argument, is_score=False), n_rows, argument)
        self._require(missing(numbers), argument)
        return numbers


class _FollowUp(_OneRowEach):
    def _build(self, name: str, notes: Sequence[str], mask: Any) -> Predictions:
        options, scores = self.options, self._scores()
        if len(self._label_names) > 1:
            raise InputError("there is more than one column of statuses", f"Choose one with {option('label')}.")
        if _MARKS_CENSORING.fullmatch(folded(self._label_names[0])) and None in (options.pos_label, options.neg_label):
            remedy = f"If so, pass {option('pos_label', 0)} {option('neg_label', 1)}; if not, swap those two."
            raise InputError("by its name, 1 may mean censored and 0 the event", remedy, argument="y")
        status = as_labels(self._with_absent_label(as_plain(self._columns("label")[0])))
        for label in [] if options.ignore_index is None else str(options.ignore_index).split(","):
            self._leave_out.append(("ignored label", rows_ignored(status, label)))
        if isinstance(status, Words):
            status = status.spread(
                [next(iter(distinct(Words([word], status.codes))), None) for word in status.distinct]
            )
        self._require(missing(status), "y")
        (time,) = self._columns("time")
        if not (isinstance(time, np.ndarray) and time.dtype.kind in "mM"):  # Those are refused, and not converted.
            time = self._numbers("time", "time", len(scores.values))
        scored: dict[str, Any] = {"logits" if scores.kind == "logits" else "risk": scores.values}
        if scores.kind == "confidence":
            raise InputError(f"{option('time')} needs a risk", f"Name its column with {option('probs')}.")
        return from_survival(
            status,
            time=time,
            horizon=options.horizon,  # type: ignore[arg-type]
            pos_label=options.pos_label,
            neg_label=options.neg_label,
            **{name: getattr(options, name) for name in ("classes", "view", "class_axis")},
            **scored | self._keywords(scores, name, notes, mask),
        )


class _Votes(_OneRowEach):
    def _named_columns(self) -> ColumnRoles:
        label = "label" if self.options.trials else str(self.options.outcome_option)
        return {label if role == "label" else role: names for role, names in super()._named_columns().items()}

    def _build(self, name: str, notes: Sequence[str], mask: Any) -> Predictions:
        options, scores = self.options, self._scores()
        count = self._from_trials if options.trials else self._from_raters if options.raters else self._from_counts
        counts, naming = count(scores)
        keywords = {scores.kind: scores.as_scores(), "view": options.view, **naming}
        keywords |= self._keywords(scores, name, notes, mask)
        if options.trials:  # Trials count equally, where raters share their item's weight.
            weights = one_per_row(keywords.get("sample_weight", np.ones(len(counts))), len(counts), "sample_weight")
            keywords["sample_weight"] = weights * counts.sum(axis=1)
        return from_votes(counts, **keywords)

    def _from_trials(self, scores: ReadScores) -> tuple[Any, dict[str, Any]]:
        n = len(scores.values)
        if scores.values.size > n or len(self._label_names) > 1:
            remedy = (
                f"Name the event's probability with {option('probs', 'COL')}, and its count with {option('label')}."
            )
            raise InputError(f"{option('trials')} needs one score and one count of events per row", remedy)
        events, trials = self._numbers(self._outcome_role, "y", n), self._numbers("trials", "trials", n)
        remedy = "Give the number of events, from 0 to the number of trials, and not their share."
        is_bad = (events < 0) | (events > trials) | ((events % 1 > 0) & (trials % 1 == 0))
        refuse_rows(pl.Series(is_bad), pl.Series(events), "{} is not a count of the row's trials", remedy, "y")
        return np.column_stack([trials - events.astype(np.float64), events]), {}

    def _from_counts(self, scores: ReadScores) -> tuple[Any, dict[str, Any]]:
        columns, options = dict(zip(self._label_names, self._columns("label"), strict=True)), self.options
        if len(columns) == 1:
            counts: Any = _matrix(columns[self._label_names[0]], "y")
        else:
            counts = pl.DataFrame({name: as_numbers(column, name, is_score=False) for name, column in columns.items()})
        if options.drop_missing and len(counts) == len(scores.values):
            self._leave_out.append(("missing value", _rows_with_gaps(np.asarray(counts))))
        naming = {"classes": scores.classes, "ignore_index": options.ignore_index}
        positive = options.pos_label
        if positive is None and (own := self.schema.scores.lone_class) is not None and len(columns) == 2:
            positive = own if folded(own) in map(folded, class_suffixes(list(columns)) or columns) else None
        return counts, naming | {"pos_label": None if positive is None else label_value(str(positive))}

    def _from_raters(self, scores: ReadScores) -> tuple[Any, dict[str, Any]]:
        """All the raters' cells are read as one column of labels, so that they are spelt by one rule."""
        n, count = len(scores.values), max(scores.as_scores().width, 2)
        raters = [own for column in self._columns("label") for own in _each_rater(column)]
        for rater in raters:
            one_per_row(np.empty(len(rater), bool), n, "y")
        try:
            y, classes, positive, note = self._outcome(
                as_labels(pl.concat([as_ids(one, "y") for one in raters])), scores
            )
            unrated = np.any([missing(y), *(rows for _, rows in self._leave_out)], axis=0)
            self._leave_out.clear()  # An ignored label loses a vote, and not its item.
            if classes is None and positive is not None and scores.values.size == n:
                classes = two_classes(y, positive, unrated, is_batch=False)
            view = "confidence" if scores.kind == "confidence" else "top-label" if count > 2 else "positive-class"
            numbers = class_numbers(y, count, classes, unrated, view)
        except InputError as error:
            if error.row is not None:
                error.column, error.row = divmod(error.row, n)
            raise
        self._notes += [note] if note else []
        cells = (np.tile(np.arange(n) * count, len(raters)) + numbers)[~unrated]
        return np.bincount(cells, minlength=n * count).reshape(n, count), {"classes": classes, "pos_label": positive}


def _rows_with_gaps(values: Array) -> Array:
    return np.asarray(missing(values).reshape(len(values), -1).any(axis=1))


def _matrix(column: Column, name: str) -> Array:
    """A column of lists, or an array, with its own axes."""
    column = as_number_lists(column, name)
    if isinstance(column, np.ndarray) or is_flat(column):
        return as_numbers(column, name)
    if column.dtype not in (pl.List, pl.Array):
        raise InputError("it holds mappings", "Give lists of numbers, or a column for each class.", argument=name)
    lengths = (column.arr if column.dtype == pl.Array else column.list).len().fill_null(0)
    problem = "the list {} is not as long as the others"
    refuse_rows(lengths != lengths.max(), column, problem, "Give lists of one length.", name)
    inner = _matrix(column.explode(empty_as_null=False, keep_nulls=False), name)
    return inner.reshape(len(column), -1 if len(inner) else 0, *inner.shape[1:])


def _each_rater(column: Column) -> list[Column]:
    """One rater's column; or an array, or a column of lists, with an entry for each rater."""
    if isinstance(column, np.ndarray):
        return list(column.T) if column.ndim == 2 else [column]
    if isinstance(lists := as_lists(column, "y"), pl.Series) and column.dtype == pl.String != lists.dtype:
        column = lists.list.eval(pl.element().str.strip_chars("'\""))
    if column.dtype not in (pl.List, pl.Array):
        return [column]
    lists = column.arr.to_list() if column.dtype == pl.Array else column
    return [lists.list.get(k, null_on_oob=True) for k in range(int(lists.list.len().to_numpy().max(initial=1)))]


class _Members(Assembly):
    """Each member is read as a table of its own would be."""

    def _build(self, name: str, notes: Sequence[str], mask: Any) -> Rows:
        chosen, key = self.schema.scores, self.schema.scores.names[0]
        axis = label_value(str(self.options.member_axis))
        columns: Sequence[Column] = [self.batch.columns[own] for own in chosen.names]
        if len(columns) == 1:
            column = columns[0] if isinstance(columns[0], np.ndarray) else _matrix(columns[0], key)
            columns = along(column, axis, len(self._columns(self._outcome_role)[0]))
        elif axis not in (1, -1):
            problem = f"in a table, each of the score columns is a member, so their axis is 1 and not {quoted(axis)}"
            raise InputError(problem, argument="member_axis")
        if self.options.drop_missing:  # What one member lacks is left out for all.
            values = [_matrix(column, key) for column in columns]
            if len({own.shape for own in values}) == 1 and (gaps := np.any(list(map(missing, values)), axis=0)).any():
                columns = [np.where(gaps, np.nan, own) for own in values]
        # Numbers in the names of members' columns are not classes.
        schema = replace(self.schema, scores=ScoreColumns(chosen.kind, [key], None), witness=None)
        schema = schema if len(chosen.names) > 1 else self.schema

        def read(k: int) -> Rows:
            batch = replace(self.batch, columns={**self.batch.columns, key: columns[k]})
            labels = None if self.labels is self.batch else self.labels
            try:
                return Assembly(schema, self.options, batch, labels)._build(name, notes, mask)
            except InputError as error:
                if len(chosen.names) > 1 and error.argument in (key, chosen.kind):
                    error.argument = chosen.names[k]
                raise

        rows = ensemble_of(range(len(columns)), read)
        rows.columns = dict(self._named_columns())
        return rows
