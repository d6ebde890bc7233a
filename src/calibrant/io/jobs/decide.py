"""A file of scores, copied with more columns: what a saved rule, or the like, decides for each row."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import polars as pl

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant._base.wording import listed, percent, plural, printable
from calibrant.data.grouping import Grouping
from calibrant.io.jobs.apply import ScoreReader, copy_notes, refuse_idle_options
from calibrant.io.jobs.copying import FileCopy, Replacements, widened
from calibrant.io.log_options import names_scores
from calibrant.io.options import ReadOptions
from calibrant.io.read import open_scores
from calibrant.io.scored import as_confidence_column
from calibrant.io.tables.groups import find_grouping, groups_of
from calibrant.io.tables.scores import ReadScores
from calibrant.io.tables.source import Batch, Source
from calibrant.output.result import jsonable
from calibrant.recalibration.calibrator import Calibrator

RAW = "raw_confidence"  # Where the model's own confidence goes, once a calibrated one has its name.


@runtime_checkable
class Decider(Protocol):
    """A saved object that adds columns to a file. Whatever `load` gives that has these members can be applied."""

    @property
    def reader(self) -> Calibrator:
        """What its scores must be like: its calibrator, or else one of the method "none" on the rows that made it."""

    @property
    def when_missing(self) -> Mapping[str, Any]:
        """The cells of a row that has no score. Any others are empty."""

    def describe(self) -> str:
        """What it decides, in a sentence."""

    def decide(self, *, classes: Any = None, **scores: Any) -> Mapping[str, Array | list[Any]]:
        """Each new column, by name. The scores come as they do to `Calibrator.predict_proba`."""


@dataclass(frozen=True)
class _Calibrating:
    """A calibrator as a `Decider`, where its output is one more column and not the scores' replacement."""

    reader: Calibrator

    @property
    def when_missing(self) -> Mapping[str, Any]:
        return {}

    def describe(self) -> str:
        return f"The confidence is calibrated by {self.reader.describe()}."

    def decide(self, *, classes: Any = None, **scores: Any) -> Mapping[str, Array]:
        found = self.reader.predict_proba(classes=classes, **scores)
        return {"confidence": found if found.ndim == 1 else found.max(axis=1)}


def is_per_group(decider: Decider) -> bool:
    """Whether its `decide` needs each row's group as `by`."""
    return getattr(decider, "per", None) == "group"


def as_decider(saved: Calibrator | Decider) -> Decider:
    return saved if isinstance(saved, Decider) else _Calibrating(saved)


@dataclass(frozen=True)
class Decided:
    """`counts` has, for each new column of true and false, how many rows are true.

    `not_copied` and `n_escaped` are as in `Copied`. `notes` say which of a log's replies had no confidence.
    """

    output: str
    rule: str
    n: int
    n_missing: int
    columns: list[str]
    counts: dict[str, int]
    not_copied: list[str]
    n_escaped: int
    notes: tuple[str, ...] = ()

    def to_json(self) -> str:
        return json.dumps({"schema": "calibrant.decided/1", **jsonable(self)}, indent=2, allow_nan=False)

    def __str__(self) -> str:
        total = self.n + self.n_missing
        lines = [f"Wrote {self.output}: {plural(total, 'row')}, with {listed(self.columns)}.", self.rule]
        lines += [f"{name} is true in {plural(k, 'row')} ({percent(k / total)})." for name, k in self.counts.items()]
        lines += [f"{plural(self.n_missing, 'row')} had no usable score."] * bool(self.n_missing)
        return "\n".join(map(printable, [*lines, *self.notes, *copy_notes(self.not_copied, self.n_escaped)]))


class Tally(NamedTuple):
    """What became of a batch."""

    n: int
    n_missing: int
    columns: list[str]
    counts: dict[str, int]

    @classmethod
    def of(cls, columns: list[pl.Series], n: int) -> "Tally":
        counts = {column.name: int(column.sum()) for column in columns if column.dtype == pl.Boolean}
        return cls(n, len(columns[0]) - n, [column.name for column in columns], counts)


def decided(decider: Decider, out: Path, tallies: list[Tally], not_copied: list[str], n_escaped: int) -> Decided:
    n, n_missing = sum(tally.n for tally in tallies), sum(tally.n_missing for tally in tallies)
    counts = {name: sum(tally.counts[name] for tally in tallies) for name in tallies[0].counts}
    return Decided(str(out), decider.describe(), n, n_missing, tallies[0].columns, counts, not_copied, n_escaped)


def decide_on_table(decider: Decider, path: Path, out: Path, options: ReadOptions) -> Decided:
    refuse_idle_options(decider.reader, replace(options, by=None) if is_per_group(decider) else options, None)
    kind, is_named = None, names_scores(options)
    if options.score_kind:
        kind, options = as_confidence_column(options)
    try:
        source, chosen = open_scores(path, options)
    except InputError as error:
        error.remedy = error.remedy.replace(option("confidence"), option(kind or "confidence"))
        raise
    if not is_named and chosen.kind == "confidence" and RAW in source.names:
        remedy = f"Pass {option('confidence', RAW)} for the model's own."
        raise InputError("its confidences seem to have been calibrated already", remedy, place=str(path))
    copy = FileCopy(source, chosen, options, out)
    if copy.ending == ".npy" or options.class_axis is not None:
        raise InputError("decisions are columns of a table", "Give a row for each case, and write a table or .npz.")
    grouping = _grouping(source, options) if is_per_group(decider) else None
    work = _Deciding(decider.reader, chosen, options, copy.score_contents(), decider, kind, grouping)
    return decided(decider, out, *copy.write(work))


def _grouping(source: Source, options: ReadOptions) -> Grouping:
    if options.by is None:
        raise InputError("each group has its own rule", f"Name each row's group with {option('by')}, as in the fit.")
    grouping = find_grouping(options.by, source)[0]
    if any(factor.n_bands for factor in grouping.factors):
        problem = "bands of equal size would be cut anew for these rows"
        raise InputError(problem, "Give the cut points of the fit, as in age:50/65.", argument="by")
    return grouping


def new_columns(
    decider: Decider, inputs: dict[str, Any], rows: Array, size: int, taken: Collection[str]
) -> list[pl.Series]:
    """The decisions on the scores of some `rows`, spread over `size` rows, under names that are not `taken`."""
    places = np.full(size, np.nan)
    places[rows] = np.arange(len(rows))
    sources, columns = pl.Series(places, nan_to_null=True).cast(pl.Int64), []
    for name, cells in decider.decide(**inputs).items():
        column = pl.Series(cells).gather(sources)
        if name in decider.when_missing:
            column = column.fill_null(decider.when_missing[name])
        columns.append(
            column.alias(free_name(name, taken, column.dtype.is_float() and decider.reader.method != "none"))
        )
    return columns


def free_name(name: str, taken: Collection[str], is_calibrated: bool = False) -> str:
    while name in taken:
        name = f"{'calibrated' if is_calibrated else 'new'}-{name}"
    return name


@dataclass(frozen=True)
class _Deciding(ScoreReader[Tally]):
    decider: Decider
    score_kind: str | None  # A score on any scale is read where a confidence would be.
    grouping: Grouping | None

    def _changed(self, batch: Batch, scores: ReadScores, rows: Array) -> tuple[Replacements, Tally]:
        if not rows.size:  # Even scores that are all missing get their columns, whose types any row shows.
            values = np.full((1, *scores.values.shape[1:]), 1 / np.prod(scores.values.shape[1:]))
            inputs = self._inputs(scores._replace(values=values, choices=None), np.arange(1))
        else:
            inputs = self._inputs(scores, rows)
        if self.score_kind is not None:
            inputs = {self.score_kind: inputs["confidence"]}
        if self.grouping is not None:
            groups = groups_of(self.grouping, batch.columns)
            if (absent := np.flatnonzero(groups.is_missing[rows])).size:
                raise InputError(
                    "the group is missing",
                    "Fill it in.",
                    argument=self.grouping.columns[0],
                    row=int(rows[absent[0]]),
                    count=absent.size,
                )
            inputs["by"] = groups.names[rows] if rows.size else groups.names[:1]
        last = self.chosen.names[-1]
        gives_way = {last} & {"confidence"} if "confidence" in inputs else set()
        new = new_columns(self.decider, inputs, rows, len(scores.values), set(batch.columns) - gives_way)
        is_renamed = any(column.name == last for column in new)
        kept = [pl.Series(free_name(RAW, batch.columns) if is_renamed else last, widened(batch.columns[last]))]
        return {last: kept + new}, Tally.of(new, len(rows))
