"""Files of predictions into a calibrator and a verdict on it, whatever their size."""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from calibrant._base.errors import NoRowsError, option
from calibrant.data.multilabel import MultiLabel
from calibrant.data.predictions import Predictions, fingerprint
from calibrant.evaluation.parts import Finding
from calibrant.io.options import ReadOptions
from calibrant.io.read import check_one_scale, default_rows, open_input, read_scored, with_groups_of
from calibrant.io.tables.assembly import Table
from calibrant.io.tables.labels import is_class_name
from calibrant.io.tables.pieces import note_loading
from calibrant.io.tables.stream import streamed, summing_here
from calibrant.output.result import Result
from calibrant.recalibration.assessment import (
    MultiLabelRecalibration,
    Recalibration,
    check_other_rows,
    evaluate_calibrator,
)
from calibrant.recalibration.calibrator import Calibrator
from calibrant.recalibration.condensed import Condensed
from calibrant.recalibration.default import fit_default
from calibrant.recalibration.fitting import Recipe
from calibrant.recalibration.maps import (
    UNDERFLOW,
    FitContext,
    Map,
    Unchanged,
    certain_errors,
    in_one_column,
    in_two_columns,
)
from calibrant.recalibration.methods import METHODS, default_method, fit_map, methods_that
from calibrant.recalibration.temperature import Census, OverBatches, fit_in_passes, masked_outcomes


class Input(NamedTuple):
    """`scores` names a test file's score columns, which are of the fitted file's kind."""

    path: Path
    options: ReadOptions
    scores: str | None = None


@dataclasses.dataclass(frozen=True)
class _Held:
    """All of a file's rows. Or, of too many: a sample, a census of all, and a way to pass over them.

    `score_class` is the class in the name of a lone score column, such as sick in prob_sick.
    """

    rows: Predictions | MultiLabel
    score_class: str | None
    census: Census | None = None
    over_batches: OverBatches | None = None
    condensed: Condensed | None = None


@dataclasses.dataclass
class _Survey:
    """What the first pass finds. The rows are `condensed` for a map of one score each, which then needs no other."""

    census: Census = dataclasses.field(default_factory=Census)
    condensed: Condensed | None = None

    @classmethod
    def of(cls, recipe: Recipe | None, batches: Iterable[Any]) -> "_Survey":
        """There is no `recipe` for rows that are only judged."""
        total = cls()
        for rows in (batch for batch in batches if isinstance(batch, Predictions)):
            if recipe is None:
                total += cls(Census.of(rows, (0, 0.0)))
            elif METHODS[recipe.method or default_method(rows.view)].READS_MATRIX:
                total += cls(Census.of(rows, masked_outcomes(in_two_columns(rows))))
            else:
                single = in_one_column(rows)
                total += cls(Census.of(rows, certain_errors(single, UNDERFLOW)), Condensed.of(single))
        return total

    def __iadd__(self, other: "_Survey") -> "_Survey":
        self.census += other.census
        if self.condensed is None:
            self.condensed = other.condensed
        elif other.condensed is not None:
            self.condensed += other.condensed
        return self


def fit_on_files(
    recipe: Recipe, fitted: Input, test: Input | None, scratch: Path, **settings: Any
) -> tuple[Calibrator, Result]:
    """`scratch` is a folder in which a large file's parsed rows may wait. `settings` go to `evaluate_calibrator`."""
    if kind := fitted.options.score_kind:
        calibrator = recipe.fit(rows := read_scored(fitted.path, fitted.options))
        if test is not None:
            renamed: dict[str, Any] = {kind: test.scores} if test.scores else {}
            rows = read_scored(test.path, dataclasses.replace(test.options, **renamed))
        return calibrator, evaluate_calibrator(calibrator, rows, cross_validate=test is None, **settings)
    with ExitStack() as stack:
        hold = partial(_held, seed=settings["rng"], scratch=scratch)
        first = stack.enter_context(hold(fitted.path, fitted.options, recipe=recipe))
        second = test and stack.enter_context(hold(test.path, _for_scores_like(first, test), like=first.rows))
        if second and isinstance(first.rows, Predictions) and isinstance(second.rows, Predictions):
            check_one_scale([first.rows, second.rows], fitted.options)
        calibrator, result = _fit_and_judge(recipe, first, second, **settings)
    return _named(calibrator, first.score_class), result


def _for_scores_like(first: _Held, test: Input) -> ReadOptions:
    options = with_groups_of(first.rows, test.options) if isinstance(first.rows, Predictions) else test.options
    if test.scores is None:
        return options
    named: dict[str, Any] = {"logits" if test.options.logits else first.rows.kind: test.scores}
    return dataclasses.replace(options, **named)


def _named(calibrator: Calibrator, score_class: str | None) -> Calibrator:
    """Labels of 0 and 1 name no class. One from the column's name lets `apply` tell prob_sick from prob_well."""
    if calibrator.classes or calibrator.view != "positive-class" or not is_class_name(score_class):
        return calibrator
    return dataclasses.replace(calibrator, classes=(f"not {score_class}", score_class))


@contextmanager
def _held(
    path: Path,
    options: ReadOptions,
    seed: int,
    scratch: Path,
    recipe: Recipe | None = None,
    like: Predictions | MultiLabel | None = None,
) -> Iterator[_Held]:
    """Columns that have the names of those of `like` are read in its order, which numbered labels refer to."""
    opened, obstacle = open_input(path, options), partial(_beyond_passes, recipe)
    if isinstance(opened, Table) and isinstance(like, Predictions):
        scores = opened.schema.scores
        fitted = list(like.columns.get(scores.kind, ()))
        if scores.names != fitted and sorted(scores.names) == sorted(fitted):
            in_order: dict[str, Any] = {"probs": None, "logits": None, scores.kind: fitted}
            opened = open_input(path, dataclasses.replace(options, **in_order))
    score_class = opened.schema.scores.lone_class if isinstance(opened, Table) else None
    if (stream := streamed(opened, obstacle)) is not None:
        with stream.spooled(scratch):
            summing = summing_here(stream)
            over_batches = partial(stream.total, summing=summing)
            if not (survey := over_batches(partial(_Survey.of, recipe))).census.n:
                raise NoRowsError.after({}, place=str(path))
            sample = stream.sample(seed, summing)
            if (reason := obstacle(sample)) is None:  # The first rows alone may not have shown it.
                yield _Held(sample, score_class, survey.census, over_batches, survey.condensed)
                return
        note_loading(reason)
    yield _Held(default_rows(opened), score_class)


def _beyond_passes(recipe: Recipe | None, first: Predictions | None) -> str | None:
    if recipe is None:
        return None
    if recipe.per_group:
        return option("per_group", True)
    method = recipe.method or default_method("top-label" if first is None else first.view)
    if method in methods_that(lambda family: family.FITS_IN_PASSES):
        return None
    return f"{method}, unlike the default method,"


def _without_harm(calibrator: Calibrator, result: Recalibration | MultiLabelRecalibration) -> Calibrator:
    """A default map that its own check shows to be worse gives way to one that changes nothing."""
    if isinstance(result, MultiLabelRecalibration):
        parts = {name: _without_harm(calibrator.labels[name], part) for name, part in result.labels.items()}
        return dataclasses.replace(calibrator, labels={**calibrator.labels, **parts})
    if not calibrator.is_default or (verdict := result.findings[0]).kind != "harmed":
        return calibrator
    note = f"The default, {calibrator.describe()}, was not saved. {verdict.text}"
    return dataclasses.replace(
        calibrator, method="none", _map=Unchanged(), groups=None, is_default=False, notes=(note,)
    )


def _map_of_all(fitted: _Held, census: Census, of_sample: Calibrator, job: FitContext) -> Map:
    if fitted.condensed is None:
        assert fitted.over_batches is not None
        job.limit = of_sample.parameters["limit"] if of_sample.is_default else None
        return fit_in_passes(fitted.over_batches, census, of_sample.temperature, job)
    rows, job.n_errors = fitted.condensed.rows(census.worth), census.certain_errors
    return fit_default(rows, job) if of_sample.is_default else fit_map(of_sample.method, rows, job)


def _fit_and_judge(
    recipe: Recipe, fitted: _Held, test: _Held | None, **settings: Any
) -> tuple[Calibrator, Recalibration | MultiLabelRecalibration]:
    calibrator = of_sample = recipe.fit(fitted.rows)
    if (census := fitted.census) is not None:
        job = FitContext(None, recipe.progress)
        calibrator = dataclasses.replace(
            of_sample,
            _map=_map_of_all(fitted, census, of_sample, job),
            n=census.n,
            effective_n=of_sample.effective_n and census.worth,
            class_shares=tuple(np.divide(census.class_weights, np.sum(census.class_weights)).tolist()),
            fingerprint=fingerprint(census.keys),
            notes=tuple(job.notes),
        )
    if test is not None and test.census is not None:
        check_other_rows(calibrator, test.census.keys)
    # Cross-validation takes only the method from the calibrator, and insists on the rows that it was fitted on.
    judged = test or fitted

    def judge(saved: Calibrator) -> Recalibration | MultiLabelRecalibration:
        shown = saved if test else dataclasses.replace(saved, fingerprint=of_sample.fingerprint)
        result = evaluate_calibrator(shown, judged.rows, cross_validate=test is None, **settings)
        assert isinstance(result, (Recalibration, MultiLabelRecalibration))
        return result

    result = judge(calibrator)
    if (harmless := _without_harm(calibrator, result)) != calibrator:
        calibrator, result = harmless, judge(harmless)
    if isinstance(result, Recalibration) and (fitted.census or judged.census):
        text = f"The calibrator is fitted on all {calibrator.n:,} rows."
        if judged.census is not None:
            text += f" These figures are of a random {len(judged.rows):,} of the {judged.census.n:,} rows judged."
        text += " Only samples were searched for shared ids and rows." * (test is not None)
        result = dataclasses.replace(result, findings=(*result.findings, Finding("sampled", text)))
    return calibrator, result
