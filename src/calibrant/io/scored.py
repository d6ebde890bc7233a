"""A table with a score on any scale, read by the rules for a table of confidences."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant.data.predictions import Predictions
from calibrant.data.scored import Scored, ScoreKind, declared_score, score_values
from calibrant.io.options import ReadOptions
from calibrant.io.tables.cells import as_numbers
from calibrant.io.tables.source import Batch, Source

_NOT_WITH = "kind percent renormalise multilabel class_axis view time votes raters trials"


def as_confidence_column(options: ReadOptions) -> tuple[ScoreKind, ReadOptions]:
    """The kind of score that the options name, and those that read its column where a confidence would be."""
    declared = declared_score(options.score, options.uncertainty, options.probs, options.logits, options.confidence)
    assert declared is not None
    kind, column = declared
    for name in _NOT_WITH.split():
        if getattr(options, name):
            raise InputError(f"{option(name)} does not go with {option(kind)}", "Leave it out.")
    return kind, replace(options, score=None, uncertainty=None, confidence=column)


def scored_rows(source: Source, options: ReadOptions, read: Callable[[Source, ReadOptions], Any]) -> Scored:
    """`read` gives a table's `Predictions`. It sees a placeholder for each score, missing where the score is."""
    kind, options = as_confidence_column(options)
    column = source.named(options.confidence, kind)
    if options.label and not (options.correct or options.predicted):  # A label with no prediction is the outcome.
        options = replace(options, correct=options.label, label=None)
    batch = source.load([column], [column])
    try:
        values = score_values(as_numbers(batch.columns[column], column), kind)
    except InputError as error:
        raise batch.restated(error, [column]) from None
    placeholders: Array = np.where(np.isnan(values) & options.drop_missing, np.nan, 0.5)

    def load(names: Sequence[str], numeric: Collection[str]) -> Batch:
        whole = source.load(names, numeric)
        return replace(whole, columns={name: placeholders if name == column else own for name, own in whole.items()})

    graded: Predictions = read(replace(source, loader=load, slicing=None, parts=()), options)
    graded.columns = {kind if role == "confidence" else role: names for role, names in graded.columns.items()}
    try:
        return Scored.of(kind, values, graded)
    except InputError as error:
        raise batch.restated(error, [column]) from None
