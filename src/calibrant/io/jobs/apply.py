"""A file of scores, through a calibrator, into a file of probabilities."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import polars as pl

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant._base.wording import listed, number, plural, printable, quoted
from calibrant.data.multilabel import MultiLabel, first_label
from calibrant.data.names import label_value
from calibrant.data.predictions import Predictions, fingerprint, row_keys
from calibrant.data.schema import Contents, ScoreColumns
from calibrant.data.scores import score_rows
from calibrant.io.jobs.copying import FileCopy, Replacements, widened
from calibrant.io.jobs.offsets import GroupReader
from calibrant.io.options import ReadOptions
from calibrant.io.read import all_rows, open_input, open_scores
from calibrant.io.tables.cells import as_numbers
from calibrant.io.tables.labels import among
from calibrant.io.tables.scores import ReadScores, read_score_columns
from calibrant.io.tables.source import Batch, Column, Source
from calibrant.io.tables.stream import streamed, summing_here
from calibrant.io.write import table_ending
from calibrant.output.result import jsonable
from calibrant.recalibration.calibrator import Calibrator, classes_of_columns, in_fitted_view
from calibrant.recalibration.prior import PriorEstimate, checked_prior

_T = TypeVar("_T")


@dataclass(frozen=True)
class Applied:
    """`source` is the kind of confidence that was fitted. `not_copied` and `n_escaped` are as in `Copied`."""

    output: str
    calibrator: str
    source: str | None
    n: int
    n_missing: int
    columns: list[str]
    not_copied: list[str]
    prior: dict[str, float] | None
    estimate: PriorEstimate | None
    n_escaped: int
    are_fitted_rows: bool
    n_new_group: int = 0

    def to_json(self) -> str:
        return json.dumps({"schema": "calibrant.applied/1", **jsonable(self)}, indent=2, allow_nan=False)

    def __str__(self) -> str:
        lines = [f"Wrote {self.output}: {plural(self.n, 'row')} recalibrated by {self.calibrator}."]
        if self.are_fitted_rows:
            lines.append("These are the rows that it was fitted on, so a report or a check of them would flatter it.")
        lines += [f"It was fitted on {self.source}."] * bool(self.source)
        lines += [f"The probabilities are in {listed(self.columns, 4)}."] * bool(self.columns)
        lines += [f"{plural(self.n_missing, 'row')} with a missing score stayed empty."] * bool(self.n_missing)
        if self.n_new_group:
            lines.append(f"{plural(self.n_new_group, 'row')} of a new or missing group got the overall map.")
        lines += copy_notes(self.not_copied, self.n_escaped)
        if self.estimate is not None:
            lines.append(self.estimate.describe(list(self.prior or ())))
        if self.prior is not None and (self.estimate is None or self.estimate.is_shifted):
            lines.append(f"Adjusted to the shares {', '.join(f'{k}: {number(v)}' for k, v in self.prior.items())}.")
        return "\n".join(map(printable, lines))


def copy_notes(not_copied: list[str], n_escaped: int) -> list[str]:
    lines = [f"Not copied, for want of a value per row: {listed(not_copied)}."] if not_copied else []
    if n_escaped:
        cells = plural(n_escaped, "cell")
        lines.append(f"An apostrophe keeps {cells} from running as a formula. Other formats need none.")
    return lines


def apply_to_file(calibrator: Calibrator, path: Path, out: Path, options: ReadOptions, prior: str | None) -> Applied:
    table_ending(out)
    refuse_idle_options(calibrator, options, prior)
    source, chosen = open_scores(path, options)
    copy = FileCopy(source, chosen, options, out, option("prior", "estimate") if prior == "estimate" else None)
    groups = None if calibrator.groups is None else GroupReader.of(calibrator.groups, source, options.by)
    work = Recalibrating(
        calibrator, chosen, options, copy.score_contents(), prior, source.is_array, copy.ending, groups
    )
    tallies, not_copied, n_escaped = copy.write(work)
    n, n_missing = sum(tally.n for tally in tallies), sum(tally.n_missing for tally in tallies)
    first = next(tally for tally in tallies if tally.n)
    shares = None if first.prior is None else checked_prior(first.prior, calibrator.n_classes, "prior").tolist()
    return Applied(
        output=str(out),
        calibrator=calibrator.describe(),
        source=calibrator.source,
        n=n,
        n_missing=n_missing,
        columns=first.columns,
        not_copied=not_copied,
        prior=None if shares is None else dict(zip(calibrator.class_names, shares, strict=True)),
        estimate=first.prior if isinstance(first.prior, PriorEstimate) else None,
        n_escaped=n_escaped,
        are_fitted_rows=_are_fitted_rows(calibrator, source, path, options, n),
        n_new_group=sum(tally.n_new_group for tally in tallies),
    )


def _are_fitted_rows(calibrator: Calibrator, source: Source, path: Path, options: ReadOptions, n: int) -> bool:
    """By the labels, if the file has any. They are read only where the count of rows allows it."""
    may_differ = options.drop_missing or {options.ignore_index, options.class_axis, options.outcome_option} != {None}
    if (n != calibrator.n and not may_differ) or not all(part.path.is_file() for part in source.parts or (source,)):
        return False
    fitted = next(iter(calibrator.labels.values()), calibrator)

    def key_sum(batches: Iterable[Any]) -> int:
        parts = (first_label(rows) for rows in batches if isinstance(rows, Predictions | MultiLabel))
        return sum(int(row_keys(in_fitted_view(fitted, rows)).sum()) for rows in parts)

    with suppress(InputError):
        opened = open_input(path, replace(options, multilabel=bool(calibrator.labels)))
        stream = streamed(opened, lambda _: None)
        total = key_sum([all_rows(opened)]) if stream is None else stream.total(key_sum, summing_here(stream))
        return fingerprint(np.array([total % 2**64], np.uint64)) == fitted.fingerprint
    return False


def refuse_idle_options(calibrator: Calibrator, options: ReadOptions, prior: str | None) -> None:
    if options.multilabel and not calibrator.labels:
        raise InputError(
            "the calibrator was fitted on one label per row", f"Leave out {option('multilabel', True)}, or fit with it."
        )
    if options.view not in (None, calibrator.view):
        raise InputError(f"the calibrator keeps its own view, {calibrator.view}", f"Leave out {option('view')}.")
    if options.mask is not None:
        raise InputError("every row is recalibrated", f"Leave out {option('mask')}.")
    for keyword in ("by", "cluster", "label_file"):
        if getattr(options, keyword) is not None and not (keyword == "by" and calibrator.groups):
            given = option("sites" if keyword == "by" and options.sites else keyword)
            raise InputError(f"every row is recalibrated in the same way, whatever {given} says", "Leave it out.")
    if options.weight is not None and prior != "estimate":
        raise InputError(f"weights count only towards {option('prior', 'estimate')}", f"Leave out {option('weight')}.")


class Recalibrated(NamedTuple):
    """What became of a batch."""

    n: int
    n_missing: int
    columns: list[str]
    prior: Array | PriorEstimate | None
    n_new_group: int = 0


@dataclass(frozen=True)
class ScoreReader(ABC, Generic[_T]):
    """Reads each batch's scores as a calibrator takes them, for a subclass to make new columns of."""

    calibrator: Calibrator
    chosen: ScoreColumns
    options: ReadOptions
    contents: Contents

    @abstractmethod
    def _changed(self, batch: Batch, scores: ReadScores, rows: Array) -> tuple[Replacements, _T]:
        """`rows` are those that are not dropped."""

    def __call__(self, batch: Batch) -> tuple[Replacements, _T]:
        rows = None
        try:
            scores = read_score_columns(self.chosen, batch, self.options, self.contents)
            scores = scores._replace(values=(values := np.asarray(widened(scores.values))))
            rows = np.arange(len(values))
            if self.options.drop_missing:
                rows = rows[~np.isnan(values).any(tuple(range(1, values.ndim)))]
            return self._changed(batch, scores, rows)
        except InputError as error:
            is_of_column = error.argument in batch.columns and error.argument not in self.chosen.names
            if error.row is not None and rows is not None and len(rows) < len(values) and not is_of_column:
                error.row = int(rows[error.row])
            named = [str(error.argument)] if error.argument in batch.columns else self.chosen.names
            raise batch.restated(error, [] if error.row is None else named) from None

    def _inputs(self, scores: ReadScores, rows: Array) -> dict[str, Any]:
        kept = slice(None) if len(rows) == len(scores.values) else rows
        return {scores.kind: score_rows(scores.as_scores(), kept), "classes": self._classes(scores)}

    def _classes(self, scores: ReadScores) -> Sequence[Hashable] | None:
        """What the file says of its columns' classes, for the calibrator to hold against its own."""
        if scores.classes is not None:
            return scores.classes
        if sorted(self.chosen.names) == sorted(self.calibrator.class_names):
            return self.chosen.names
        if as_fitted := classes_of_columns(self.calibrator, self.chosen.names):
            return as_fitted
        stated = self.options.pos_label or self.chosen.lone_class
        if stated is not None and self.calibrator.view == "positive-class" and scores.values.ndim == 1:
            _check_is_positive(stated, self.calibrator.classes or (0, 1))
        return None


@dataclass(frozen=True)
class Recalibrating(ScoreReader[Recalibrated]):
    """`is_bare` says that the input is an array with no name, and `ending` is the output's."""

    prior: str | None
    is_bare: bool
    ending: str
    groups: GroupReader | None = None

    def _changed(self, batch: Batch, scores: ReadScores, rows: Array) -> tuple[Replacements, Recalibrated]:
        by, n_new = None, 0
        if self.groups is not None and self.calibrator.groups is not None:
            found = self.groups(batch)
            by = found._replace(names=found.names[rows], is_missing=found.is_missing[rows])
            n_new = int(np.isnan(self.calibrator.groups.of(by)).sum())
        probabilities, prior = self._probabilities(scores, rows, batch, by)
        names = [] if self.ending == ".npy" else self._names(scores, self._classes(scores), set(batch.columns))
        new = self._replacements(batch.columns, scores, probabilities, names) if names else probabilities
        return new, Recalibrated(len(rows), len(probabilities) - len(rows), names, prior, n_new)

    def _probabilities(
        self, scores: ReadScores, rows: Array, batch: Batch, by: Any
    ) -> tuple[Array, Array | PriorEstimate | None]:
        """With NaN in a row that is dropped; and the class shares that were adjusted to."""
        values, axis = scores.values, self.options.class_axis
        if not rows.size:
            return np.full(values.shape, np.nan), None
        inputs = self._inputs(scores, rows)
        inputs.update(class_axis=None if axis is None else label_value(axis.lower()), by=by)
        weights = self._weights(batch)
        shares = self._shares(inputs, None if weights is None else weights[rows])
        found = self.calibrator.predict_proba(**inputs, prior=shares)
        if len(rows) < len(values):
            recalibrated, found = found, np.full(values.shape, np.nan)
            found[rows] = recalibrated
        return found, shares

    def _weights(self, batch: Batch) -> Array | None:
        if (name := self.options.weight) is None:
            return None
        if name not in batch.columns:
            raise InputError(f"there is no column {quoted(name)}", f"Check {option('weight')}.")
        return as_numbers(batch.columns[name], name, is_score=False)

    def _shares(self, inputs: dict[str, Any], weights: Array | None) -> Array | PriorEstimate | None:
        if self.prior is None:
            return None
        if self.prior == "estimate":
            return self.calibrator.estimate_prior(**inputs, sample_weight=weights)
        return checked_prior(list(map(label_value, self.prior.split(","))), self.calibrator.n_classes, "prior")

    def _names(self, scores: ReadScores, classes: Sequence[Hashable] | None, present: set[str]) -> list[str]:
        """Probabilities keep their columns' names. Other scores give way to names that say what the new ones are."""
        old, fitted = self.chosen.names, self.calibrator
        is_one_column = scores.values.ndim != 2 or (not self.is_bare and len(old) == 1 and not classes)
        are_logs = scores.kind == "logits" or any(re.search("log.?prob", name, re.IGNORECASE) for name in old)
        if not (self.is_bare or are_logs or self.options.percent) and (is_one_column or len(old) > 1):
            return old
        if scores.kind == "confidence":
            names = ["confidence"]
        elif scores.values.ndim == 1:
            names = [f"prob_{fitted.class_names[1]}" if fitted.classes else "prob"]
        elif is_one_column:
            names = ["probs"]
        else:
            as_fitted = fitted.class_names[:: -1 if fitted.positive_column == 0 else 1]
            names = [f"prob_{name}" for name in classes or as_fitted]
        while (present - set(old)) & set(names):
            names = [f"calibrated-{name}" for name in names]
        return names

    def _replacements(
        self, columns: Mapping[str, Column], scores: ReadScores, probabilities: Array, names: list[str]
    ) -> Replacements:
        old, has_gaps = self.chosen.names, self.options.drop_missing
        parts = [probabilities] if len(names) == 1 else np.ascontiguousarray(probabilities.T)
        new = [pl.Series(name, part, nan_to_null=has_gaps) for name, part in zip(names, parts, strict=True)]
        given = columns[old[0]]
        is_listed = isinstance(given, pl.Series) and given.dtype in (pl.List, pl.String)
        if is_listed and len(new) == 1 and probabilities.ndim == 2 and self.ending != ".npz":
            lists = new[0].arr.to_list()
            new = [lists if scores.choices is None else lists.list.head(pl.lit(pl.Series(scores.choices)))]
        return dict(zip(old, [new] if len(old) == 1 else [[column] for column in new], strict=True))


def _check_is_positive(stated: str, classes: Sequence[Hashable]) -> None:
    """A map for one class's score is wrong for the other's. A name that the calibrator lacks could be either."""
    found = among(classes)(stated)
    is_place = found == 1 and all(isinstance(name, str) for name in classes)
    if found != classes[1] and not is_place:
        positive = quoted(str(classes[1]))
        problem = f"the calibrator is for the score of class {positive}, not {quoted(stated)}"
        raise InputError(problem, f"If these are that class's scores, pass {option('pos_label', str(classes[1]))}.")
