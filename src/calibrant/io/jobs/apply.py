"""A file of scores, through a calibrator, into a file of probabilities."""

import json
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from calibrant._base.errors import InputError, NoRowsError, option
from calibrant._base.progress import Progress
from calibrant._base.types import Array
from calibrant._base.wording import listed, number, plural, printable, quoted
from calibrant.data.names import label_value
from calibrant.data.schema import Contents, ScoreColumns
from calibrant.data.scores import score_rows
from calibrant.io.options import ReadOptions
from calibrant.io.read import open_scores
from calibrant.io.tables.cells import as_numbers
from calibrant.io.tables.labels import among
from calibrant.io.tables.pieces import Piece, Pieces, can_be_sliced, in_order, note_loading
from calibrant.io.tables.scores import ReadScores, contents_of_scores, read_score_columns, with_parsed_scores
from calibrant.io.tables.source import Batch, Column, Source, own_name
from calibrant.io.write import WRITTEN_AT_ONCE, Content, table_ending, write_table
from calibrant.output.result import jsonable
from calibrant.recalibration.calibrator import Calibrator
from calibrant.recalibration.prior import checked_prior


@dataclass(frozen=True)
class Applied:
    """`source` is the kind of confidence that was fitted. `not_copied` names arrays with no value per row."""

    output: str
    calibrator: str
    source: str | None
    n: int
    n_missing: int
    columns: list[str]
    not_copied: list[str]
    prior: dict[str, float] | None

    def to_json(self) -> str:
        return json.dumps({"schema": "calibrant.applied/1", **jsonable(self)}, indent=2, allow_nan=False)

    def __str__(self) -> str:
        lines = [f"Wrote {self.output}: {plural(self.n, 'row')} recalibrated by {self.calibrator}."]
        lines += [f"It was fitted on {self.source}."] * bool(self.source)
        lines += [f"The probabilities are in {listed(self.columns, 4)}."] * bool(self.columns)
        lines += [f"{plural(self.n_missing, 'row')} with a missing score stayed empty."] * bool(self.n_missing)
        lines += [f"Not copied, for want of a value per row: {listed(self.not_copied)}."] * bool(self.not_copied)
        if self.prior is not None:
            lines.append(f"Adjusted to the shares {', '.join(f'{k}: {number(v)}' for k, v in self.prior.items())}.")
        return "\n".join(map(printable, lines))


def apply_to_file(calibrator: Calibrator, path: Path, out: Path, options: ReadOptions, prior: str | None) -> Applied:
    ending = table_ending(out)
    _refuse_idle_options(calibrator, options, prior)
    source, chosen = open_scores(path, options)
    for part in source.parts:  # The output has the first file's columns, so another's further ones would be lost.
        for name in part.data_names:
            own_name(source, name, part)
    work = Recalibrating(calibrator, chosen, options, prior, is_bare=source.is_array, ending=ending)
    summaries: list[Recalibrated] = []

    def contents(parts: Iterable[tuple[Content, Recalibrated]]) -> Iterator[Content]:
        for content, summary in parts:
            summaries.append(summary)
            if len(content):
                yield content
        if not any(summary.n for summary in summaries):
            raise NoRowsError.after(
                {"missing value": 1} if any(s.n_missing for s in summaries) else {}, place=str(path)
            )

    if (pieces := _pieces_if_large(source, chosen.names, options, ending, prior)) is None:
        write_table(contents([work(source.load(source.names, chosen.names))]), out)
    else:
        work = replace(work, contents=_score_contents(source, chosen, options))
        with (
            Progress("Reading").counting(pieces.n_rows) as done,
            closing(in_order(lambda piece: work(pieces.load(piece)), pieces, done)) as parts,
        ):
            write_table(contents(parts), out)
    n, n_missing = sum(summary.n for summary in summaries), sum(summary.n_missing for summary in summaries)
    first = next(summary for summary in summaries if summary.n)
    return Applied(
        str(out), calibrator.describe(), calibrator.source, n, n_missing, first.columns, first.not_copied, first.prior
    )


def _refuse_idle_options(calibrator: Calibrator, options: ReadOptions, prior: str | None) -> None:
    if options.multilabel and not calibrator.labels:
        raise InputError(
            "the calibrator was fitted on one label per row", f"Leave out {option('multilabel', True)}, or fit with it."
        )
    if options.mask is not None:
        raise InputError("every row is recalibrated", f"Leave out {option('mask')}.")
    for keyword in ("by", "cluster", "label_file"):
        if getattr(options, keyword) is not None:
            raise InputError(
                f"every row is recalibrated in the same way, whatever {option(keyword)} says", "Leave it out."
            )
    if options.weight is not None and prior != "estimate":
        raise InputError(f"weights count only towards {option('prior', 'estimate')}", f"Leave out {option('weight')}.")


def _pieces_if_large(
    source: Source, scores: list[str], options: ReadOptions, ending: str, prior: str | None
) -> Pieces | None:
    if not (can_be_sliced(source) and (pieces := Pieces(source, options, source.names, scores, copies=2)).is_large):
        return None
    if prior != "estimate" and ending not in WRITTEN_AT_ONCE:
        return pieces
    note_loading(option("prior", "estimate") if prior == "estimate" else f"writing {ending}")
    return None


def _score_contents(source: Source, chosen: ScoreColumns, options: ReadOptions) -> Contents:
    """What a lone column of lists, mappings or percentages holds in all its pieces, which decides what is written."""
    if len(chosen.names) > 1:
        return Contents()
    pieces = Pieces(source, options, chosen.names, chosen.names)

    def of(piece: Piece) -> Contents:
        batch = pieces.load(piece)
        try:
            return contents_of_scores(chosen, with_parsed_scores(chosen, batch, options))
        except InputError as error:
            raise batch.restated(error, chosen.names) from None

    if all(of(piece) == Contents() for piece in islice(pieces, 1)):  # Plain numbers.
        return Contents()
    with Progress("Reading").counting(pieces.n_rows) as done:
        return sum(in_order(of, pieces, done), Contents())


class Recalibrated(NamedTuple):
    """What became of a batch."""

    n: int
    n_missing: int
    columns: list[str]
    not_copied: list[str]
    prior: dict[str, float] | None


@dataclass(frozen=True)
class Recalibrating:
    """`is_bare` says that the input is an array with no name, and `ending` is the output's."""

    calibrator: Calibrator
    chosen: ScoreColumns
    options: ReadOptions
    prior: str | None
    is_bare: bool
    ending: str
    contents: Contents = field(default_factory=Contents)

    def __call__(self, batch: Batch) -> tuple[Content, Recalibrated]:
        try:
            scores = read_score_columns(self.chosen, batch, self.options, self.contents)
            scores = scores._replace(values=np.asarray(_widened(scores.values)))
            classes = self._classes(scores)
            probabilities, n, prior = self._probabilities(scores, classes, batch)
        except InputError as error:
            named = [str(error.argument)] if error.argument in batch.columns else self.chosen.names
            raise batch.restated(error, [] if error.row is None else named) from None
        not_copied = [name for name, column in batch.items() if len(column) != len(probabilities)]
        kept = {name: column for name, column in batch.items() if name not in not_copied}
        if self.ending == ".npy" and len(kept) > len(self.chosen.names):
            raise InputError("a bare array would lose the other columns", "Write a table or .npz.", argument="output")
        names = [] if self.ending == ".npy" else self._names(scores, classes, set(kept))
        content = self._frame(kept, scores, probabilities, names) if names else probabilities
        return content, Recalibrated(n, len(probabilities) - n, names, not_copied, prior)

    def _probabilities(
        self, scores: ReadScores, classes: Sequence[Hashable] | None, batch: Batch
    ) -> tuple[Array, int, dict[str, float] | None]:
        """With NaN in a row that is dropped; the count of the others; and the class shares that were adjusted to."""
        values, axis = scores.values, self.options.class_axis
        rows: slice | Array = slice(None)
        if self.options.drop_missing and (is_missing := np.isnan(values).any(tuple(range(1, values.ndim)))).any():
            rows = np.flatnonzero(~is_missing)
        n = len(values) if isinstance(rows, slice) else len(rows)
        if not n:
            return np.full(values.shape, np.nan), 0, None
        inputs: dict[str, Any] = {
            scores.kind: score_rows(scores.as_scores(), rows),
            "classes": classes,
            "class_axis": None if axis is None else label_value(axis.lower()),
        }
        weights = self._weights(batch)
        try:
            shares = self._shares(inputs, None if weights is None else weights[rows])
            found = self.calibrator.predict_proba(**inputs, prior=shares)
        except InputError as error:
            error.row = error.row if error.row is None or isinstance(rows, slice) else int(rows[error.row])
            raise
        if n < len(values):
            recalibrated, found = found, np.full(values.shape, np.nan)
            found[rows] = recalibrated
        prior = None if shares is None else dict(zip(self.calibrator.class_names, shares.tolist(), strict=True))
        return found, n, prior

    def _weights(self, batch: Batch) -> Array | None:
        if (name := self.options.weight) is None:
            return None
        if name not in batch.columns:
            raise InputError(f"there is no column {quoted(name)}", f"Check {option('weight')}.")
        return as_numbers(batch.columns[name], name, is_score=False)

    def _shares(self, inputs: dict[str, Any], weights: Array | None) -> Array | None:
        if self.prior is None:
            return None
        if self.prior == "estimate":
            return np.array(self.calibrator.estimate_prior(**inputs, sample_weight=weights).prior)
        return checked_prior(list(map(label_value, self.prior.split(","))), self.calibrator.n_classes, "prior")

    def _classes(self, scores: ReadScores) -> Sequence[Hashable] | None:
        """What the file says of its columns' classes, for the calibrator to hold against its own."""
        if scores.classes is not None:
            return scores.classes
        if sorted(self.chosen.names) == sorted(self.calibrator.class_names):
            return self.chosen.names
        stated = self.options.pos_label or self.chosen.lone_class
        if stated is not None and self.calibrator.view == "positive-class" and scores.values.ndim == 1:
            _check_is_positive(stated, self.calibrator.classes or (0, 1))
        return None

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

    def _frame(
        self, columns: Mapping[str, Column], scores: ReadScores, probabilities: Array, names: list[str]
    ) -> pl.DataFrame:
        old, has_gaps = self.chosen.names, self.options.drop_missing
        parts = [probabilities] if len(names) == 1 else np.ascontiguousarray(probabilities.T)
        new = [pl.Series(name, part, nan_to_null=has_gaps) for name, part in zip(names, parts, strict=True)]
        given = columns[old[0]]
        is_listed = isinstance(given, pl.Series) and given.dtype in (pl.List, pl.String)
        if is_listed and len(new) == 1 and probabilities.ndim == 2 and self.ending != ".npz":
            lists = new[0].arr.to_list()
            new = [lists if scores.choices is None else lists.list.head(pl.lit(pl.Series(scores.choices)))]
        replaced = dict(zip(old, [new] if len(old) == 1 else [[column] for column in new], strict=True))
        groups = (replaced.get(name) or [pl.Series(name, _widened(column))] for name, column in columns.items())
        return pl.DataFrame([column for group in groups for column in group])


def _check_is_positive(stated: str, classes: Sequence[Hashable]) -> None:
    """A map for one class's score is wrong for the other's. A name that the calibrator lacks could be either."""
    found = among(classes)(stated)
    is_place = found == 1 and all(isinstance(name, str) for name in classes)
    if found != classes[1] and not is_place:
        positive = quoted(str(classes[1]))
        problem = f"the calibrator is for the score of class {positive}, not {quoted(stated)}"
        raise InputError(problem, f"If these are that class's scores, pass {option('pos_label', str(classes[1]))}.")


def _widened(column: Column) -> Column:
    """Polars has no bfloat16."""
    return column.astype(np.float32) if isinstance(column, np.ndarray) and column.dtype.kind == "V" else column
