"""Predictions in, a calibrator out."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Unpack

from calibrant._base.errors import InputError, check_choice, check_count, option, takes
from calibrant._base.progress import Progress
from calibrant._base.types import Seed
from calibrant._base.wording import joined
from calibrant.data.multilabel import MultiLabel, given_rows
from calibrant.data.predictions import Inputs, Predictions, fingerprint, row_keys
from calibrant.data.scored import Scored, given_score
from calibrant.recalibration.calibrator import Calibrator, FittedRows, reader_of
from calibrant.recalibration.default import HELD_BACK, fit_default
from calibrant.recalibration.maps import FitContext, effective_rows
from calibrant.recalibration.methods import METHODS, Candidate, default_method, fit_map, methods_that, select_method
from calibrant.recalibration.offsets import fit_offsets
from calibrant.recalibration.scores import fit_score
from calibrant.stats.binning import MOST_BINS
from calibrant.stats.null import generator


class FitWarning(UserWarning):
    """The rows gave no ordinary optimum. The calibrator's `notes` say the same."""


@takes(Inputs)
def fit_calibrator(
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
    method: str | None = None,
    per_group: bool = False,
    n_bins: int | None = None,
    rng: Seed = 0,
    progress: bool = True,
    **inputs: Unpack[Inputs],
) -> Calibrator:
    """Fit a map from scores to calibrated probabilities, on rows that the model was not trained on.

    Args:
        y: Labels; whether each answer was right, with `confidence=`; a `Predictions`; or a `MultiLabel`,
            whose labels each get their own map.
        probs, logits, confidence, sample_weight: As in `evaluate`.
        score, uncertainty: In place of a confidence, a ranking on any scale. A higher score is surer.
        by: Each row's group, for `per_group`.
        cluster: What makes rows dependent. A cluster's rows share a fold.
        method: For a matrix: "temperature" (the default), "ensemble-temperature", "vector" or "matrix". For one
            score per row, or a matrix's top label: "beta" (the default for two classes), "platt", "intercept",
            "isotonic", "centred-isotonic", "histogram", "scaling-binning" or "venn-abers".
            "auto" chooses by cross-validated NLL, and may
            choose "none", which leaves the probabilities alone. A named method is fitted exactly; the default is
            held back where the rows have few errors, and fits what an exact 0 is worth.
        per_group: Add an offset in log-odds for each group of `by`. A small group's is shrunk towards the overall map.
        n_bins: The equal-mass bins of "histogram" and "scaling-binning"; 15 by default.
        rng: Seeds the folds of "auto".
        progress: Whether a fit that takes over a few seconds says on standard error where it has got to.
        **inputs: `classes`, `pos_label`, `ignore_index`, `class_axis`, `mask` and `ids`, as in `Predictions`.

    Returns:
        A `Calibrator`, with `predict_proba` and `save`.

    >>> calibrator = fit_calibrator([1, 0] * 500, [0.8] * 1000, method="isotonic")
    >>> calibrator.predict_proba([0.8]).tolist()
    [0.5]
    """
    given = {"probs": probs, "logits": logits, "confidence": confidence, "sample_weight": sample_weight, **inputs}
    scored = given_score(y, score, uncertainty, by=by, cluster=cluster, **given)
    rows = scored.graded if scored else given_rows(y, by=by, cluster=cluster, **given)
    parts = [rows] if isinstance(rows, Predictions) else rows.labels.values()
    if not per_group and any(part.by is not None for part in parts):
        remedy = (
            f"For an offset for each group, pass {option('per_group', True)}. To see each, test it with {option('by')}."
        )
        raise InputError("a fit does not use groups", remedy, argument="by")
    calibrator = Recipe(method, n_bins, rng, Progress("Fitting" if progress else None), per_group).fit(scored or rows)
    for note in calibrator.notes:
        if not note.endswith(HELD_BACK):  # That is the default at work, and no trouble.
            warnings.warn(note, FitWarning, stacklevel=3)
    return calibrator


@dataclass(frozen=True)
class Recipe:
    """How to fit, so that cross-validation can do to each fold what was done to the whole."""

    method: str | None
    n_bins: int | None
    rng: Seed
    progress: Progress
    per_group: bool = False

    def __post_init__(self) -> None:
        if self.method is not None:
            check_choice("method", self.method, [*METHODS, "auto"])
        if self.n_bins is not None:
            check_count("n_bins", self.n_bins, MOST_BINS)
            if self.method not in (binned_methods := methods_that(lambda family: family.TAKES_BINS)):
                raise InputError(f"only {joined(binned_methods)} are fitted on bins", "Leave their number out.")

    def fit(self, rows: Predictions | MultiLabel | Scored) -> Calibrator:
        if self.per_group and not isinstance(rows, Predictions):
            problem = "offsets need the probabilities, logits or confidences of one label"
            raise InputError(problem, "Fit each label on its own, or a score's calibrator first.", argument="per_group")
        if isinstance(rows, Scored):
            return fit_score(self, rows)
        if isinstance(rows, Predictions):
            return self.fit_one(rows)
        labels = {}
        for name, predictions in rows.labels.items():
            with self.progress.stage(f"label {name}"):
                labels[name] = self.fit_one(predictions)
        return Calibrator(
            method=self.method or default_method("positive-class"),
            kind=rows.kind,
            view="multi-label",
            n_classes=len(labels),
            classes=tuple(labels),
            n=len(rows),
            notes=tuple(f"Label {name}: {note}" for name, part in labels.items() for note in part.notes),
            labels=labels,
        )

    def fit_one(self, predictions: Predictions) -> Calibrator:
        method = self.method or default_method(predictions.view)
        if method != "auto" and METHODS[method].ROWS_PER_CLASS and predictions.view == "confidence":
            raise InputError(f"{method} scaling needs every class's score", "For confidences, use beta or auto.")
        selection: tuple[Candidate, ...] = ()
        if method == "auto":
            with self.progress.stage("choosing"):
                method, selection = select_method(predictions, generator(self.rng), self.progress)
        job = FitContext(self.n_bins, self.progress)
        with self.progress.stage(method):
            fitted = fit_map(method, predictions, job) if self.method else fit_default(predictions, job)
        keys = row_keys(predictions)
        return replace(
            reader_of(predictions),
            method=method,
            effective_n=None if predictions.weights is None else effective_rows(predictions.weights, len(predictions)),
            fingerprint=fingerprint(keys),
            n_bins=None if self.n_bins is None else int(self.n_bins),
            notes=tuple(job.notes),
            selection=selection,
            is_default=self.method is None,
            groups=fit_offsets(fitted, predictions) if self.per_group else None,
            _map=fitted,
            _rows=FittedRows(keys, predictions.ids, predictions.cluster),
        )
