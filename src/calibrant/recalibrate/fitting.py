"""Predictions in, a calibrator out."""

import warnings
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from calibrant.bins.binning import MOST_BINS
from calibrant.inference.noise import Seed, generator
from calibrant.measures.scoring import class_weights
from calibrant.predictions import InputError, Inputs, Predictions, as_predictions
from calibrant.predictions.errors import check_choice, check_count
from calibrant.predictions.multilabel import MultiLabel
from calibrant.recalibrate.calibrator import Calibrator
from calibrant.recalibrate.identity import FittedRows, fingerprint, row_keys
from calibrant.recalibrate.maps import Job
from calibrant.recalibrate.methods import METHODS, fit_map
from calibrant.recalibrate.progress import Progress
from calibrant.recalibrate.selection import Candidate, select


class FitWarning(UserWarning):
    """The rows gave no ordinary optimum. The calibrator's `notes` say the same."""


def fit_calibrator(
    y: Any,
    probs: Any = None,
    *,
    method: str | None = None,
    n_bins: int | None = None,
    rng: Seed = 0,
    progress: bool = True,
    **inputs: Unpack[Inputs],
) -> Calibrator:
    """Fit a map from scores to calibrated probabilities, on rows that the model was not trained on.

    Args:
        y: Labels; whether each answer was right, with `confidence=`; a `Predictions`; or a `MultiLabel`,
            whose labels each get their own map.
        probs: Probabilities, (n, K) or (n,). Or pass `logits=` or `confidence=`.
        method: For a matrix: "temperature" (the default), "ensemble-temperature", "vector" or "matrix". For one
            score per row, or a matrix's top label: "beta" (the default for one score), "platt", "isotonic",
            "histogram", "scaling-binning" or "venn-abers". "auto" chooses by cross-validated NLL, and may
            choose "none", which leaves the probabilities alone.
        n_bins: The equal-mass bins of "histogram" and "scaling-binning"; 15 by default.
        rng: Seeds the folds of "auto".
        progress: Whether a fit that takes over a few seconds says on standard error where it has got to.
        **inputs: `sample_weight`, `classes`, `pos_label`, `ignore_index` and `cluster`, as in `Predictions`.
    """
    rows = given_rows(y, probs, inputs)
    if any(part.by is not None for part in ([rows] if isinstance(rows, Predictions) else rows.labels.values())):
        remedy = "For one calibrator per group, fit on each group's rows. To see each group, give by= to the test rows."
        raise InputError("a fit does not use groups", remedy, argument="by")
    calibrator = Recipe(method, n_bins, rng, Progress(progress)).fit(rows)
    for note in calibrator.notes:
        warnings.warn(note, FitWarning, stacklevel=2)
    return calibrator


def given_rows(y: Any, probs: Any, inputs: Any) -> Predictions | MultiLabel:
    if not isinstance(y, MultiLabel):
        return as_predictions(y, probs, **inputs)
    if probs is not None or any(value is not None for value in inputs.values()):
        raise InputError("no other input can be given beside a MultiLabel", "Pass it when that is built or read.")
    return y


@dataclass(frozen=True)
class Recipe:
    """How to fit, so that cross-validation can do to each fold what was done to the whole."""

    method: str | None
    n_bins: int | None
    rng: Seed
    progress: Progress

    def __post_init__(self) -> None:
        if self.method is not None:
            check_choice("method", self.method, [*METHODS, "auto"])
        if self.n_bins is not None:
            check_count("n_bins", self.n_bins, MOST_BINS)
            if self.method not in ("histogram", "scaling-binning"):
                raise InputError("only histogram and scaling-binning are fitted on bins", "Leave their number out.")

    def fit(self, rows: Predictions | MultiLabel) -> Calibrator:
        if isinstance(rows, Predictions):
            return self.fit_one(rows)
        labels = {}
        for name, predictions in rows.labels.items():
            with self.progress.stage(f"label {name}"):
                labels[name] = self.fit_one(predictions)
        return Calibrator(
            method=self.method or "beta",
            kind=rows.kind,
            view="multi-label",
            n_classes=len(labels),
            classes=tuple(labels),
            n=len(rows),
            notes=tuple(f"Label {name}: {note}" for name, part in labels.items() for note in part.notes),
            labels=labels,
        )

    def fit_one(self, predictions: Predictions) -> Calibrator:
        method = self.method or ("temperature" if predictions.view == "top-label" else "beta")
        if method in ("vector", "matrix") and predictions.view == "confidence":
            raise InputError(f"{method} scaling needs every class's score", "For confidences, use beta or auto.")
        selection: tuple[Candidate, ...] = ()
        if method == "auto":
            with self.progress.stage("choosing"):
                method, selection = select(predictions, generator(self.rng), self.progress)
        job = Job(self.n_bins, self.progress)
        with self.progress.stage(method):
            fitted = fit_map(method, predictions, job)
        keys, weights = row_keys(predictions), class_weights(predictions)
        return Calibrator(
            method=method,
            kind=predictions.kind,
            view=predictions.view,
            n_classes=predictions.n_classes,
            classes=predictions.classes,
            positive_column=predictions.positive_column,
            source=predictions.source,
            n=len(predictions),
            class_shares=tuple(np.divide(weights, weights.sum()).tolist()),
            fingerprint=fingerprint(keys),
            n_bins=None if self.n_bins is None else int(self.n_bins),
            notes=tuple(job.notes),
            selection=selection,
            _map=fitted,
            _rows=FittedRows(keys, predictions.ids, predictions.cluster),
        )
