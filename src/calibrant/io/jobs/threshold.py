"""Files of predictions into a risk-coverage curve or a rule, whatever their size."""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from calibrant._base.errors import NoRowsError
from calibrant._base.types import Array
from calibrant.data.predictions import Predictions, fingerprint, row_keys
from calibrant.io.jobs.saved import read_for
from calibrant.io.options import ReadOptions
from calibrant.io.read import check_one_scale, may_be_large, open_input, were_fractions
from calibrant.io.tables.pieces import note_loading
from calibrant.io.tables.stream import Stream, streamed_together, summing_here
from calibrant.output.result import Result
from calibrant.recalibration.calibrator import Calibrator, in_fitted_view
from calibrant.recalibration.scores import ScoreCalibrator
from calibrant.selective import threshold
from calibrant.selective.certify import Answers, answer_confidences
from calibrant.selective.counts import Counted, grid_counts
from calibrant.selective.rule import DecisionRule, check_fingerprint
from calibrant.stats.scoring import class_weights, correct

_UNEQUAL = "a threshold on clusters or unequal weights"
_NOTE = "Scores were rounded down to four digits, and more near 0 and 1. Counts at a threshold are exact."


def threshold_on_files(
    inputs: Sequence[tuple[Path, ReadOptions]], calibrator: Calibrator | None, limits: dict[str, Any] | None
) -> Any:
    """The rule from the first file, tested on any second. With no `limits`, its risk-coverage curve."""
    if streams := _streams(inputs, calibrator):
        if (result := _in_pieces(streams, calibrator, limits)) is not None:
            return result
        note_loading(_UNEQUAL)
    rows, *tests = sets = [read_for(calibrator, *own) for own in inputs]
    if tests:
        check_one_scale(sets, inputs[0][1])  # type: ignore[arg-type]
    if limits is None:
        return threshold.risk_coverage(rows, calibrator=calibrator)
    return threshold.select_threshold(rows, calibrator=calibrator, test=tests[0] if tests else None, **limits)


def _streams(inputs: Sequence[tuple[Path, ReadOptions]], calibrator: Calibrator | None) -> list[Stream]:
    options = inputs[0][1]
    if not may_be_large([path for path, _ in inputs]):
        return []
    is_for_replies = calibrator is not None and calibrator.source is not None
    if options.score_kind or isinstance(calibrator, ScoreCalibrator) or is_for_replies:
        return []

    def obstacle(firsts: list[Any]) -> str | None:
        if options.percent and len({rows is None or were_fractions(rows) for rows in firsts}) > 1:
            return "comparing unlike scores"
        return _UNEQUAL if any(rows is not None and rows.cluster is not None for rows in firsts) else None

    return streamed_together([open_input(*own) for own in inputs], obstacle)


@dataclass
class _Tally:
    """`weights` has the least and the greatest of each batch, and `keys` add up to the rows' fingerprint."""

    table: Array | int = 0
    first: Predictions | None = None
    left_out: Counter[str] = field(default_factory=Counter)
    class_weights: Array | float = 0.0
    keys: list[int] = field(default_factory=list)
    weights: set[float] = field(default_factory=set)
    has_clusters: bool = False

    def __iadd__(self, other: "_Tally") -> "_Tally":
        self.table += other.table
        self.left_out += other.left_out
        self.first = other.first if self.first is None else self.first
        self.class_weights += other.class_weights
        self.keys = [sum(self.keys + other.keys) % 2**64]
        self.weights |= other.weights
        self.has_clusters |= other.has_clusters
        return self

    @property
    def fingerprint(self) -> str:
        return fingerprint(np.array(self.keys, np.uint64))


def _tally(calibrator: Calibrator | None, is_referral: bool, has_keys: bool, batches: Iterable[Any]) -> _Tally:
    total = _Tally()
    for given in batches:
        if isinstance(given, dict):
            total.left_out.update(given)
            continue
        rows: Any = threshold.calibrated(given, calibrator)
        outcomes = rows.pairs.outcomes
        if is_referral:
            table = grid_counts(rows.pairs.values, 2 * outcomes)
        else:
            table = grid_counts(answer_confidences(rows), correct(rows) + 2 * outcomes)
        keys = [int(row_keys(in_fitted_view(calibrator, given) if calibrator else given).sum())] if has_keys else []
        weights = set() if given.weights is None else {given.weights.min(), given.weights.max()}
        total += _Tally(
            table, given, Counter(given.left_out), class_weights(given), keys, weights, given.cluster is not None
        )
    return total


def _in_pieces(streams: list[Stream], calibrator: Calibrator | None, limits: dict[str, Any] | None) -> Result | None:
    """None if the rows turn out to need more than counts."""
    is_referral, has_keys = bool(limits and limits["max_risk"] is None), calibrator is not None or len(streams) > 1
    tallies, firsts, counted = [], [], []
    for stream in streams:
        tally = stream.total(partial(_tally, calibrator, is_referral, has_keys), summing_here(stream))
        if tally.first is None:
            raise NoRowsError.after(tally.left_out, place=stream.name)
        if tally.has_clusters or len(tally.weights) > 1:
            return None
        graded: Any = copy.copy(threshold.calibrated(tally.first, calibrator))
        graded.design, graded.notes = copy.copy(graded.design), (*graded.notes, _NOTE)
        graded.design.left_out = dict(tally.left_out)
        tallies.append(tally)
        firsts.append(tally.first)
        counted.append(Counted(graded, np.asarray(tally.table)))
    if limits is None:
        return threshold.curve_of(counted[0], Answers.of(counted[0]), calibrator)
    for tally, stream in zip(tallies, streams, strict=True):
        check_fingerprint(calibrator, tally.fingerprint, stream.name)
    if len(streams) > 1:
        threshold.check_alike(firsts[1], firsts[0], are_same=tallies[0].fingerprint == tallies[1].fingerprint)
    limit, weights = threshold.checked_limit(**limits), tallies[0].class_weights
    rule = DecisionRule.on(
        firsts[0], calibrator, "refer" if is_referral else "accept", None, limit, float(limits["delta"])
    )
    if calibrator is None:
        shares = tuple(np.divide(weights, np.sum(weights)).tolist())
        rule = replace(rule, reader=replace(rule.reader, n=int(counted[0].table.sum()), class_shares=shares))
    return threshold.certified(rule, counted[0], counted[1] if len(counted) > 1 else None)
