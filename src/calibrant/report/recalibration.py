"""Before and after a calibrator, on rows that it was not fitted on."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Unpack

import numpy as np

from calibrant.bins import Binning, BinOptions, Strategy
from calibrant.bins.binning import DEFAULT_BINS
from calibrant.inference.noise import Seed, generator
from calibrant.kernels.pool import blocks
from calibrant.measures.metrics import BinnedInputs
from calibrant.predictions import InputError, Predictions
from calibrant.predictions.errors import check_fraction, listed, plural
from calibrant.predictions.text import level, number, span
from calibrant.recalibrate.calibrator import Calibrator
from calibrant.recalibrate.fitting import Recipe, given_rows
from calibrant.recalibrate.folds import assign_folds, out_of_fold
from calibrant.recalibrate.forms import measured_scores, with_probabilities
from calibrant.recalibrate.identity import fingerprint, row_keys
from calibrant.recalibrate.leaks import check_held_out
from calibrant.recalibrate.progress import Progress
from calibrant.recalibrate.selection import Candidate
from calibrant.report.compare import Comparison, Difference, Differences, compared
from calibrant.report.report import Finding, Report
from calibrant.report.result import Result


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

    LAYOUT = "recalibration"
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


@dataclass(frozen=True, repr=False)
class MultiLabelRecalibration(Result):
    """A `Recalibration` of each label of a multi-label model."""

    LAYOUT = "recalibration_labels"
    SCHEMA = "calibrant.recalibration-labels/1"

    method: str
    labels: dict[str, Recalibration]


def evaluate_calibrator(
    calibrator: Calibrator,
    y: Any,
    probs: Any = None,
    *,
    cross_validate: bool = False,
    ignore_ids: bool = False,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    confidence_level: float = 0.95,
    rng: Seed = 0,
    progress: bool = True,
    **options: Unpack[BinnedInputs],
) -> Recalibration | MultiLabelRecalibration:
    """Measure test rows before and after a calibrator, and say whether it helped. The fitted rows are refused.

    Args:
        calibrator: From `fit_calibrator` or `load_calibrator`.
        y: Labels; whether each answer was right, with `confidence=`; a `Predictions` or a `MultiLabel`.
        probs: Probabilities. Or pass `logits=` or `confidence=`.
        cross_validate: These are the fitted rows: predict each fifth of them from the same fit to the rest.
        ignore_ids: Each set numbers its own rows, so a shared id is not a shared row.
        progress: Whether long cross-validation says on standard error where it has got to.
        n_bins, strategy, confidence_level, rng, **options: As in `evaluate`. `rng` also seeds the folds.
    """
    inputs: dict[str, Any] = dict(options)
    bin_options = {name: inputs.pop(name) for name in BinOptions.__optional_keys__ & inputs.keys()}
    check_fraction("confidence_level", confidence_level)
    binning = Binning(n_bins, strategy, **bin_options)
    rows, shown = given_rows(y, probs, inputs), Progress(progress)

    def judged(calibrator: Calibrator, before: Predictions) -> Recalibration:
        if cross_validate:
            (after, folds), overlaps = _cross_validated(calibrator, before, rng, shown), []
        else:
            after, folds, overlaps = calibrator.apply(before), None, check_held_out(calibrator, before, ignore_ids)
        comparison = compared({"before": before, "after": after}, binning, True, confidence_level, rng)
        return _judged(calibrator, comparison, folds, _count_changed(before, after), overlaps)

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
) -> tuple[Predictions, int | None]:
    if fingerprint(row_keys(rows)) != calibrator.fingerprint:
        raise InputError(
            "these are not the rows that the calibrator was fitted on", "For a test set, leave out cross_validate=."
        )
    # A choice among methods is made again inside each fold: the winner's own score is biased by having won.
    recipe = Recipe("auto" if calibrator.selection else calibrator.method, calibrator.n_bins, rng, progress)
    folds = assign_folds(rows, generator(rng))
    probabilities = out_of_fold(rows, folds, lambda training: recipe.fit_one(training)._map, progress)
    return with_probabilities(rows, probabilities), int(folds.max()) + 1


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
            *_what_remains(reports["after"]),
            *_changes(changed, reports["before"].view),
            *(Finding("fit", text) for text in calibrator.notes),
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
    if calibrator.method == "none":
        return Finding("unchanged", "The calibrator leaves the probabilities as they are.")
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


def _what_remains(after: Report) -> list[Finding]:
    return [Finding("after", f"Afterwards: {finding.text}") for finding in after.findings[:1]]


def _changes(changed: int, view: str) -> list[Finding]:
    if view == "confidence":
        return []
    what = "crossed 0.5" if view == "positive-class" else "changed class"
    return [Finding("changed", f"{plural(changed, 'prediction') if changed else 'No prediction'} {what}.")]
