"""Before and after a calibrator, on rows that it was not fitted on."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from calibrant._base.errors import InputError, by_route, check_fraction, option, takes
from calibrant._base.progress import Progress
from calibrant._base.types import Array, Seed
from calibrant._base.wording import level, listed, number, plural, span
from calibrant._kernels.jit import blocks
from calibrant.comparison.compare import Comparison, Difference, Differences, compared
from calibrant.data.arrays import factor_values
from calibrant.data.multilabel import given_rows
from calibrant.data.predictions import Predictions, fingerprint, measured_scores, row_keys, with_probabilities
from calibrant.data.scored import given_score
from calibrant.evaluation.builder import Request
from calibrant.evaluation.findings import with_findings
from calibrant.evaluation.parts import Finding
from calibrant.evaluation.report import Report
from calibrant.evaluation.rows import report_on
from calibrant.output.document import Chart, Document
from calibrant.output.result import Result
from calibrant.recalibration import layout
from calibrant.recalibration.calibrator import Calibrator, in_fitted_view, repeated_rows
from calibrant.recalibration.fitting import Recipe
from calibrant.recalibration.methods import METHODS, Candidate, assign_folds, out_of_fold
from calibrant.recalibration.offsets import out_of_fold_by_group
from calibrant.stats.binning import DEFAULT_BINS, BinnedInputs, Binning, Strategy, common_binning
from calibrant.stats.null import generator

if TYPE_CHECKING:
    from calibrant.recalibration.score_assessment import ScoreCalibration

TRY_AUTO = f"Next, try {option('method', 'auto')}, which also tries maps of other shapes."
_TESTS = "p_value", "p_values", "_curve", "classwise", "whole_vector", "group_summary"  # What makes a verdict.


@dataclass(frozen=True, repr=False)
class Recalibration(Result):
    """What a calibrator does to rows that it has not seen.

    Attributes:
        calibrator: The method and its main parameters, in words.
        temperature: Where the method has one.
        judged_on: "test", or "cross-validation" in `folds` folds of the fitted rows.
        n_fitted: How many rows the calibrator was fitted on.
        changed: How many rows' predicted class changed; for one probability, at 0.5.
        differences: After minus before, with paired intervals.
        selection: After "auto", every candidate with its cross-validated NLL on the fitted rows.
    """

    SCHEMA = "calibrant.recalibration/1"

    method: str
    calibrator: str
    temperature: float | None
    judged_on: Literal["test", "cross-validation"]
    folds: int | None
    n_fitted: int
    findings: tuple[Finding, ...]
    changed: int
    differences: Differences
    selection: tuple[Candidate, ...]
    before: Report
    after: Report

    def _summary(self) -> Document:
        return layout.recalibration_summary(self)

    def _page(self) -> Document:
        return layout.recalibration_page(self)

    def _chart(self) -> Chart:
        return layout.recalibration_chart(self)


@dataclass(frozen=True, repr=False)
class MultiLabelRecalibration(Result):
    """A `Recalibration` of each label of a multi-label model."""

    SCHEMA = "calibrant.recalibration-labels/1"

    method: str
    labels: dict[str, Recalibration]

    def _summary(self) -> Document:
        return layout.labels_summary(self)

    def _page(self) -> Document:
        return layout.labels_page(self)

    def _chart(self) -> Chart:
        return layout.labels_chart(self)


@takes(BinnedInputs)
def evaluate_calibrator(
    calibrator: Calibrator,
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    score: Any = None,
    uncertainty: Any = None,
    sample_weight: Any = None,
    by: Any = None,
    cluster: Any = None,
    cross_validate: bool = False,
    ignore_ids: bool = False,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    confidence_level: float = 0.95,
    rng: Seed = 0,
    progress: bool = True,
    **options: Unpack[BinnedInputs],
) -> "Recalibration | MultiLabelRecalibration | ScoreCalibration":
    """Measure test rows before and after a calibrator, and say whether it helped. The fitted rows are refused.

    Args:
        calibrator: From `fit_calibrator` or `load_calibrator`.
        y: Labels; whether each answer was right, with `confidence=`; a `Predictions` or a `MultiLabel`.
        probs, logits, confidence, sample_weight, by, cluster: As in `evaluate`.
        score, uncertainty: For a calibrator of one. The result is then a `ScoreCalibration`, with its `map`.
        cross_validate: These are the fitted rows: predict each fifth of them from the same fit to the rest.
        ignore_ids: Each set numbers its own rows, so a shared id is not a shared row.
        progress: Whether long cross-validation says on standard error where it has got to.
        n_bins, strategy, confidence_level, rng, **options: As in `evaluate`. `rng` also seeds the folds.

    Returns:
        A `Recalibration`, with the reports `before` and `after`; or, for a `MultiLabel`, one for each label.

    >>> from calibrant import fit_calibrator
    >>> calibrator = fit_calibrator([1, 0] * 500, [0.8] * 1000, method="isotonic")
    >>> evaluate_calibrator(calibrator, [1, 0] * 200, [0.8] * 400).findings[0].kind
    'helped'
    """
    check_fraction("confidence_level", confidence_level)
    binning = Binning.popped(n_bins, strategy, options)
    keywords = {"probs": probs, "logits": logits, "confidence": confidence, "sample_weight": sample_weight, **options}
    shown = Progress("Fitting" if progress else None)
    if scored := given_score(y, score, uncertainty, by=by, cluster=cluster, **keywords):
        from calibrant.recalibration.score_assessment import evaluate_score

        return evaluate_score(calibrator, scored, binning, cross_validate, ignore_ids, confidence_level, rng, shown)
    if calibrator.groups is not None and factor_values(by) is not None:  # Bands are cut where the fit cut them.
        by = calibrator.groups.grouped(by)
    rows = given_rows(y, by=by, cluster=cluster, **keywords)

    def judged(calibrator: Calibrator, before: Predictions) -> Recalibration:
        before = in_fitted_view(calibrator, before)
        if cross_validate:
            (after, alone, folds), overlaps = _cross_validated(calibrator, before, rng, shown), []
        else:
            after, folds, overlaps = calibrator.apply(before), None, check_held_out(calibrator, before, ignore_ids)
            alone = None if calibrator.groups is None else replace(calibrator, groups=None).apply(before)
        has_slope = before.view == "positive-class" and isinstance(rows, Predictions)
        # A temperature can mend the top label and leave the classes off, so what remains is sought in them too.
        shared = common_binning([before.pairs, after.pairs], binning)
        request = Request(shared, float(confidence_level), rng, None, has_sweep=False, has_unbinned=has_slope)
        report = report_on(after, request)
        if cross_validate and _claims_error(report):
            report = corroborated(report, report_on(calibrator.apply(before), request._replace(has_unbinned=False)))
        models = {"before": before, "after": after}
        comparison = compared(models, shared, True, confidence_level, rng, has_slope, made={"after": report})
        result = _judged(calibrator, comparison, folds, _count_changed(before, after), overlaps)
        if calibrator.groups is None or alone is None:
            return result
        text = f"The overall map alone gives an NLL of {number(alone.pairs.mean(alone.log_losses()))}."
        groups = Finding("groups", f"{text} {calibrator.groups.sentence()}")
        return replace(result, findings=(result.findings[0], groups, *result.findings[1:]))

    names = [] if isinstance(rows, Predictions) else list(rows.labels)
    if bool(names) != bool(calibrator.labels) or not set(names) <= set(calibrator.labels):
        fitted, given = (f"the labels {listed(x)}" if x else "one label per row" for x in (calibrator.labels, names))
        raise InputError(f"the calibrator is for {fitted}, not {given}", "Give the same model's scores.")
    if isinstance(rows, Predictions):
        return judged(calibrator, rows)
    results = {}
    for name, predictions in rows.labels.items():
        with shown.stage(f"label {name}"):
            results[name] = judged(calibrator.labels[name], predictions)
    return MultiLabelRecalibration(calibrator.method, results)


def _cross_validated(
    calibrator: Calibrator, rows: Predictions, rng: Seed, progress: Progress
) -> tuple[Predictions, Predictions | None, int | None]:
    """The rows after it; the same without the offsets, if it has any; and the number of folds."""
    check_fitted_rows(calibrator, rows)
    # A choice among methods is made again inside each fold: the winner's own score is biased by having won.
    method = None if calibrator.is_default else "auto" if calibrator.selection else calibrator.method
    recipe = Recipe(method, calibrator.n_bins, rng, progress)
    folds = assign_folds(rows, generator(rng))
    work = rows, folds, lambda training: recipe.fit_one(training)._map, progress
    if calibrator.groups is None:
        return with_probabilities(rows, out_of_fold(*work)), None, int(folds.max()) + 1
    after, alone = (with_probabilities(rows, each) for each in out_of_fold_by_group(calibrator.groups, *work))
    return after, alone, int(folds.max()) + 1


def corroborated(folded: Report, fitted: Report) -> Report:
    """The cross-validated report, which claims an error only if the saved map shows one on its own rows too.

    A fold with more events gets a map fitted to fewer. Bins sort the folds apart, and take that for miscalibration.
    """
    groups = {name: corroborated(group, fitted.groups[name]) for name, group in folded.groups.items()}
    if fitted.rejects(fitted.p_value) or not _claims_error(folded):
        return replace(folded, groups=groups)
    tests = {name: getattr(fitted, name) for name in _TESTS}
    ece, rms_error = replace(folded.ece, low=0.0, p_value=fitted.ece.p_value), replace(folded.rms_error, low=0.0)
    return with_findings(replace(folded, groups=groups, ece=ece, rms_error=rms_error, **tests))


def _claims_error(report: Report) -> bool:
    is_off = any(map(report.rejects, [report.p_value, *report.p_values.values()]))
    return is_off or any(map(_claims_error, report.groups.values()))


def _judged(
    calibrator: Calibrator, comparison: Comparison, folds: int | None, changed: int, overlaps: list[str]
) -> Recalibration:
    differences, reports = comparison.differences["after"], comparison.reports
    if folds is not None:
        differences = Differences(*(_across_folds(difference, folds) for difference in vars(differences).values()))
    return Recalibration(
        method=calibrator.method,
        calibrator=calibrator.describe(),
        temperature=calibrator.parameters.get("temperature"),
        judged_on="test" if folds is None else "cross-validation",
        folds=folds,
        n_fitted=calibrator.n,
        findings=(
            _verdict(calibrator, differences, reports["before"], reports["after"]),
            *(Finding("overlap", text) for text in overlaps),
            *_what_remains(calibrator, reports["after"]),
            *_changes(changed, reports["before"].view),
            *(Finding("fit", text) for text in calibrator.notes if calibrator.method != "none"),
        ),
        changed=changed,
        differences=differences,
        selection=calibrator.selection,
        before=reports["before"],
        after=reports["after"],
    )


def _across_folds(difference: Difference, folds: int) -> Difference:
    """The folds' fits share rows, so their errors add up: Nadeau and Bengio's correction of the variance."""
    value, stretch = difference.value, math.sqrt(1 + folds / (folds - 1))
    low, high = (None if end is None else value + (end - value) * stretch for end in (difference.low, difference.high))
    return Difference(value, low, high)


def _count_changed(before: Predictions, after: Predictions) -> int:
    if before.view != "top-label":
        crossed = (before.pairs.values > 0.5) != (after.pairs.values > 0.5)
        return int(np.count_nonzero(crossed)) if before.view == "positive-class" else 0
    changed = 0
    for part in blocks(0, len(before), before.n_classes):
        old, new = (measured_scores(rows, part).argmax(axis=1) for rows in (before, after))
        changed += int(np.count_nonzero(old != new))
    return changed


def _verdict(calibrator: Calibrator, differences: Differences, before: Report, after: Report) -> Finding:
    """One measure decides, so the error rate is the interval's. It is a proper score: a constant has a low ECE too."""
    if calibrator.method == "none" and calibrator.groups is None:
        return Finding(
            "unchanged", " ".join(["The calibrator leaves the probabilities as they are.", *calibrator.notes])
        )
    name, change, old, new = "NLL", differences.nll, before.nll, after.nll
    if before.certain_errors:
        name, change, old, new = "the Brier score", differences.brier, before.brier, after.brier
    moved = f"{name} went from {number(old)} to {number(new)}"
    if change.low is not None and change.high is not None:
        moved += f" ({level(before.settings.confidence_level)} CI of the change {span(change.low, change.high)})"
    ece = f"ECE from {number(before.ece.value, 3)} to {number(after.ece.value, 3)}"
    kind, opening = {
        -1: ("helped", "It helped"),
        0: ("undecided", "These rows cannot tell whether it helped"),
        1: ("harmed", "It made the probabilities worse"),
    }[change.sign]
    return Finding(kind, f"{opening}: {moved}, and {ece}.")


def _what_remains(calibrator: Calibrator, after: Report) -> list[Finding]:
    findings = [Finding("after", f"Afterwards: {finding.text}") for finding in after.findings[:1]]
    if not after.rejects(after.p_value):
        return findings
    if calibrator.selection:
        advice = "No other method did better here. Fit on more rows, and on rows like those that it will be used on."
    elif after.view == "top-label" and not METHODS[calibrator.method].SHIFTS_CLASSES:
        advice = (
            f"Next, try {option('method', 'vector')}, which can mend a leaning to some classes, "
            f"or {option('method', 'auto')}."
        )
    else:
        advice = TRY_AUTO
    return [*findings, Finding("next", advice)]


def _changes(changed: int, view: str) -> list[Finding]:
    if view == "confidence":
        return []
    what = "crossed 0.5" if view == "positive-class" else "changed class"
    return [Finding("changed", f"{plural(changed, 'prediction') if changed else 'No prediction'} {what}.")]


def _shared(fitted: Array | None, tested: Array | None) -> list[str]:
    if fitted is None or tested is None:
        return []
    if fitted.dtype.kind in "iu" and tested.dtype.kind in "iu":
        tested = fitted = tested[np.isin(tested, fitted)]  # Only these need to become text.
    return sorted(set(map(str, fitted.tolist())).intersection(map(str, tested.tolist())))


def check_fitted_rows(calibrator: Calibrator, rows: Predictions) -> None:
    if fingerprint(row_keys(rows)) != calibrator.fingerprint:
        remedy = f"For a test set, leave out {option('cross_validate')}."
        raise InputError("these are not the rows that the calibrator was fitted on", remedy)


def check_other_rows(calibrator: Calibrator, keys: Array) -> None:
    if fingerprint(keys) == calibrator.fingerprint:
        in_python = f"pass {option('cross_validate', True)}"
        instead = by_route(in_python, in_python, f"leave out {option('test')} to cross-validate")
        problem = "the test rows are the rows that the calibrator was fitted on"
        raise InputError(problem, f"Figures on them would flatter it. Give other rows, or {instead}.")


def check_held_out(calibrator: Calibrator, test: Predictions, ignore_ids: bool) -> list[str]:
    """Refuse a test set that the fit has seen. Returns a sentence for each sign of overlap."""
    keys, fitted = row_keys(test), calibrator._rows
    check_other_rows(calibrator, keys)
    if fitted is None:
        return []
    if not ignore_ids and (ids := _shared(fitted.ids, test.ids)):
        remedy = f"Remove those rows from one set. If each set numbers its own rows, pass {option('ignore_ids', True)}."
        raise InputError(
            f"the test rows share {plural(len(ids), 'id')} with the fitted rows ({listed(ids, 3)})", remedy
        )
    signs = []
    # Every stack of images numbers its cases from 0.
    if not test.design.clusters_are_cases and (clusters := _shared(fitted.cluster, test.cluster)):
        signs.append(f"The two sets share {plural(len(clusters), 'cluster')}")
    if copies := repeated_rows(fitted.keys, keys):
        signs.append(f"{copies:,} test rows repeat the label and scores of a fitted row, far more than chance explains")
    return [f"{sign}, so these figures may flatter the calibrator." for sign in signs]
