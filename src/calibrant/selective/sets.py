"""Conformal prediction sets: fitting them, using them and saving them."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, Unpack, get_args

import msgspec
import numpy as np

from calibrant._base.errors import InputError, check_choice, check_count, check_fraction, option, takes
from calibrant._base.paths import write_text
from calibrant._base.saved import SavedFormat
from calibrant._base.types import Array, PathLike, Seed
from calibrant._base.wording import level, quoted
from calibrant.data.arrays import one_per_row, rows_of_each, to_array
from calibrant.data.design import cluster_numbers
from calibrant.data.multilabel import MultiLabel, single_label
from calibrant.data.predictions import Inputs, Predictions, as_predictions, fingerprint, row_keys
from calibrant.output.document import Chart, Document
from calibrant.output.result import Result
from calibrant.recalibration.calibrator import Calibrator, reader_of
from calibrant.recalibration.storage import as_text
from calibrant.selective import layout_sets
from calibrant.selective.conformal import ConformalScore, Method, conformal_threshold, units_needed
from calibrant.selective.rule import check_unseen
from calibrant.selective.set_coverage import SetCoverage, observed_coverage
from calibrant.selective.set_rule import Per, SetRows, SetRule
from calibrant.stats.null import generator

SETS_FORMAT = SavedFormat("sets", 1, "fit the sets again")


@dataclass(frozen=True, repr=False)
class PredictionSets(Result):
    """A rule that gives each row a set of classes, which holds the true one with probability at least `coverage`.

    Attributes:
        coverage: What is guaranteed, on average over new rows and over the rows that chose the thresholds.
        score: The conformal score: its method, and what else that needs.
        per: "class" or "group", where each of those has the guarantee and a threshold of its own.
        threshold: A set holds the classes whose score is at most this. It is infinite, so that a set holds every
            class, where the rows are too few; and None with `per`.
        thresholds: With `per`, each one's threshold by name. None is infinite.
        needed: How many rows, or clusters, a finite threshold takes.
        fitted: How the sets did on the rows that chose them.
        test: How they did on other rows.
        reader: The calibrator that scores pass through first. Its method is "none" if none was given.
    """

    SCHEMA = SETS_FORMAT.schema

    coverage: float
    score: ConformalScore
    per: Per
    threshold: float | None
    thresholds: dict[str, float | None]
    needed: int
    fitted: SetCoverage
    test: SetCoverage | None
    columns: dict[str, str | list[str]]
    notes: tuple[str, ...]
    _reader: Calibrator = field(kw_only=True)

    @property
    def reader(self) -> Calibrator:
        return self._reader

    @property
    def classes(self) -> list[Any]:
        """The class of each column of `predict`, for scores whose columns are in the fitted order."""
        return list(self.reader.classes or range(self.reader.n_classes))

    def predict(self, probs: Any = None, *, logits: Any = None, classes: Any = None, by: Any = None) -> Array:
        """Each row's set, as (n, K) booleans in the scores' column order; for one score, (negative, positive).

        The arguments are those of `Calibrator.predict_proba`. `by` is each row's group, if each has its own threshold.
        """
        sets, places = self._sets(probs, logits, classes, by)
        return sets if places is None else sets[:, np.argsort(places)]

    def _sets(self, probs: Any, logits: Any, classes: Any, by: Any) -> tuple[Array, list[int] | None]:
        scores, places, _ = self.reader._read(probs, logits, None, classes, None)
        by = None if by is None else one_per_row(to_array(by, "by"), len(scores.values), "by")
        out = np.empty((len(scores.values), self.reader.n_classes), bool)
        rule = SetRule(self.score, self.per, self.thresholds if self.per else {"": self.threshold})
        rule.each_block(SetRows.of(self.reader, scores, places, by), lambda *_: None, out)
        return out, places

    @property
    def when_missing(self) -> Mapping[str, Any]:
        return {}

    def describe(self) -> str:
        """What the sets promise, in a sentence."""
        each = "" if self.per is None else f" in each {self.per}"
        return f"A set holds the true class at least {level(self.coverage)} of the time{each}."

    def decide(self, probs: Any = None, *, logits: Any = None, classes: Any = None, by: Any = None) -> dict[str, Any]:
        """Each row's `set`, as a list of classes, and its `set_size`: the columns that `calibrant apply` adds."""
        import polars as pl

        sets = self._sets(probs, logits, classes, by)[0]
        rows, members = np.nonzero(sets)
        names = pl.Series(self.classes, strict=False).gather(members)
        lists = pl.DataFrame({"row": rows, "set": names}).group_by("row", maintain_order=True).agg("set")["set"]
        sizes = np.bincount(rows, minlength=len(sets))
        lists = pl.concat([pl.Series("set", [[]], lists.dtype), lists])
        return {"set": lists.gather(np.cumsum(sizes > 0) * (sizes > 0)), "set_size": sizes}

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes, as plain data. An infinite threshold is None."""
        return super().to_dict() | {"calibrator": self.reader.to_dict()}

    def save(self, path: PathLike) -> None:
        """Write versioned JSON, with the calibrator inside. `load` gives exactly the same sets."""
        write_text(path, as_text(self.to_dict()) + "\n")

    def _summary(self) -> Document:
        return layout_sets.summary(self)

    def _page(self) -> Document:
        return layout_sets.page(self)

    def _chart(self) -> Chart:
        return layout_sets.chart(self)


def load_sets(path: PathLike) -> PredictionSets:
    return SETS_FORMAT.load(path, lambda text: _from_dict(json.loads(text)))


def _from_dict(data: dict[str, Any]) -> PredictionSets:
    public = [(entry.name, entry.type) for entry in fields(PredictionSets) if entry.name != "_reader"]
    saved = msgspec.structs.asdict(msgspec.convert(data, msgspec.defstruct("Sets", public)))
    if saved["per"] is None and saved["threshold"] is None:
        saved["threshold"] = math.inf
    sets = PredictionSets(**saved, _reader=Calibrator.from_dict(data.get("calibrator")))
    limits = [limit for limit in (sets.threshold, *sets.thresholds.values()) if limit is not None]
    is_whole = sets.per != "class" or list(sets.thresholds) == sets.reader.class_names
    is_score = (
        0 <= sets.score.penalty < math.inf and 0 <= sets.score.seed < 2**53 and 0 <= sets.score.free_ranks < 2**31
    )
    if not (is_whole and is_score and all(limit >= 0 for limit in limits) and 0 < sets.coverage < 1):
        raise ValueError("its thresholds or its score are not valid")
    return sets


@takes(Inputs)
def fit_sets(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    by: Any = None,
    cluster: Any = None,
    coverage: float = 0.9,
    method: Method = "lac",
    per_class: bool = False,
    per_group: bool = False,
    calibrator: Calibrator | None = None,
    test: Predictions | MultiLabel | None = None,
    penalty: float | None = None,
    free_ranks: int | None = None,
    rng: Seed = 0,
    **inputs: Unpack[Inputs],
) -> PredictionSets:
    """Find sets of classes that hold the true one with probability `coverage`, by split conformal prediction.

    Args:
        y: Labels, or a `Predictions`, of rows that neither the model nor the calibrator was fitted on.
        probs: Probabilities, (n, K), or (n,) for the positive class. Or pass `logits=`.
        confidence, sample_weight: These are refused. A set needs every class's score, and the guarantee equal weights.
        by: Each row's group. Coverage is shown for each.
        cluster: What makes rows dependent. The guarantee is then for a random row of a new cluster.
        coverage: The least chance that a set holds the true class.
        method: "lac" gives the smallest sets. "aps" gives hard rows larger ones, and "raps" keeps those in bounds.
        per_class, per_group: Give the guarantee to each true class, or to each group of `by`.
        calibrator: A calibrator for the scores to pass through first. The sets carry it.
        test: Other rows, on which to measure the sets.
        penalty, free_ranks: For "raps", what each rank beyond the free ones adds to a score; 0.01 and 5 by default.
        rng: Seeds the random part of "aps" and "raps".
        **inputs: As in `Predictions`.

    Returns:
        `PredictionSets`, with `predict` and `save`.

    >>> sets = fit_sets([0] * 8 + [1] * 2, [[0.6, 0.3, 0.1]] * 10, coverage=0.9)
    >>> sets.threshold, sets.predict([[0.5, 0.4, 0.1]]).tolist()
    (0.7, [[True, True, False]])
    """
    check_fraction("coverage", coverage)
    score, coverage = _score(method, penalty, free_ranks, rng), float(coverage)
    given = as_predictions(
        y, probs, logits=logits, confidence=confidence, sample_weight=sample_weight, by=by, cluster=cluster, **inputs
    )
    per = _per(per_class, per_group, _checked(given))
    reader = _reader(calibrator, given)
    rows, labels = SetRows.labelled(reader, given)
    clusters = cluster_numbers(given.cluster)[0]

    def rule_for(scores: Array) -> SetRule:
        return SetRule(score, per, _thresholds(rows, labels, clusters, scores, per, coverage))

    if method == "lac" and calibrator is None and given.kind == "logits" and rows.scores.choices is None:
        # Checking the logits gave each score to six digits. Only those near a threshold need the rest.
        scores = -np.expm1(-given.log_losses())
        near = np.flatnonzero(np.isclose(scores, rule_for(scores).label_limits(rows, labels), 1e-4, 1e-14))
        scores[near] = rows.take(near).label_scores(score, labels[near])
    else:
        scores = rows.label_scores(score, labels)
    rule = rule_for(scores)
    threshold = rule.thresholds.get("")
    return PredictionSets(
        coverage=coverage,
        score=score,
        per=per,
        threshold=None if per else math.inf if threshold is None else threshold,
        thresholds=dict(rule.thresholds) if per else {},
        needed=units_needed(coverage),
        fitted=observed_coverage(rule, rows, labels, given, clusters, scores),
        test=None if test is None else _tested(rule, reader, test, given),
        columns=given.columns,
        notes=given.notes,
        _reader=reader,
    )


def _score(method: Method, penalty: float | None, free_ranks: int | None, rng: Seed) -> ConformalScore:
    check_choice("method", method, get_args(Method))
    seed = 0 if method == "lac" else int(generator(rng).integers(2**53))
    if method != "raps":
        if (penalty, free_ranks) != (None, None):
            raise InputError("only RAPS has a penalty on ranks", f"Pass {option('method', 'raps')}, or leave it out.")
        return ConformalScore(method, seed=seed)
    penalty, free_ranks = 0.01 if penalty is None else penalty, 5 if free_ranks is None else free_ranks
    if not (isinstance(penalty, Real) and 0 <= penalty < math.inf):
        raise InputError(f"{quoted(penalty)} is not a number from 0 up", argument="penalty")
    if free_ranks != 0:
        check_count("free_ranks", free_ranks, 10**9)
    return ConformalScore(method, float(penalty), int(free_ranks), seed)


def _checked(given: Predictions) -> Predictions:
    if given.kind == "confidence":
        raise InputError("a set needs a score for every class, and these are confidences in one answer")
    if given.design.has_unequal_weights:
        problem = "no coverage can be guaranteed from weighted rows, since an unseen row may outweigh them all"
        raise InputError(problem, "Give a sample that needs no weights, with one label for each row.")
    if given.design.is_in_sample:
        raise InputError("these rows fitted their calibrator, so no guarantee can rest on them", "Give other rows.")
    return given


def _reader(calibrator: Calibrator | None, given: Predictions) -> Calibrator:
    if calibrator is not None and (not isinstance(calibrator, Calibrator) or calibrator.labels):
        raise InputError("it must be a calibrator of one label per row", argument="calibrator")
    if calibrator and calibrator.groups is not None:
        raise calibrator.groups.not_carried()
    check_unseen(calibrator, given)
    return calibrator or reader_of(given)


def _per(per_class: bool, per_group: bool, given: Predictions) -> Per:
    if per_class and per_group:
        raise InputError("the guarantee is for each class or for each group, not both", "Choose one.")
    if per_group and given.by is None:
        raise InputError("there are no groups", f"Name them with {option('by')}.", argument="per_group")
    return "class" if per_class else "group" if per_group else None


def _thresholds(
    rows: SetRows, labels: Array, clusters: Array | None, scores: Array, per: Per, coverage: float
) -> dict[str, float | None]:
    names, parts = (rows.groups, rows.group_numbers) if per == "group" else (rows.reader.class_names, labels)
    if per is None or parts is None:
        members: dict[str, Any] = {"": slice(None)}
    else:
        members = dict(zip(names, rows_of_each(parts, len(names)), strict=True))
    found = {
        name: conformal_threshold(scores[own], None if clusters is None else clusters[own], coverage)
        for name, own in members.items()
    }
    return {name: None if math.isinf(value) else value for name, value in found.items()}


def _tested(rule: SetRule, reader: Calibrator, test: Predictions | MultiLabel, given: Predictions) -> SetCoverage:
    if not isinstance(test, Predictions | MultiLabel):
        raise InputError("it must be a Predictions", "Build one with Predictions(...) or read(...).", argument="test")
    test = _checked(single_label(test))
    if len(test) == len(given) and fingerprint(row_keys(test)) == fingerprint(row_keys(given)):
        raise InputError("the rows that choose the sets cannot test them", "Give other rows.", argument="test")
    check_unseen(reader, test)
    ours, theirs = given.design.grouping, test.design.grouping
    if rule.per == "group" and ours and theirs and [f.cuts for f in ours.factors] != [f.cuts for f in theirs.factors]:
        remedy = f"Group it as the other rows were: {quoted(str(ours))}."
        raise InputError("its bands are cut elsewhere, so they have no thresholds", remedy, argument="test")
    return observed_coverage(rule, *SetRows.labelled(reader, test), test, cluster_numbers(test.cluster)[0])
