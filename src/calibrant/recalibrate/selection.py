"""Choose a method by its cross-validated NLL."""

from dataclasses import dataclass

import numpy as np

from calibrant.predictions import Predictions
from calibrant.recalibrate.applying import recalibrated
from calibrant.recalibrate.folds import assign_folds, splits
from calibrant.recalibrate.forms import bare, in_one_column, in_two_columns
from calibrant.recalibrate.maps import Job, effective_rows
from calibrant.recalibrate.methods import METHODS
from calibrant.recalibrate.progress import Progress

_ROWS_NEEDED = {"isotonic": 100, "histogram": 150, "scaling-binning": 150}
_ROWS_PER_CLASS = {"vector": 2, "matrix": 10}
_MOST_MATRIX_WORK = 2e9  # Rows times classes squared.
_MOST_VECTOR_WORK = 2e8  # Rows times classes.


@dataclass(frozen=True)
class Candidate:
    """A method's cross-validated NLL, or why it was `skipped`."""

    method: str
    nll: float | None
    skipped: str | None = None


def _why_skipped(method: str, predictions: Predictions) -> str | None:
    n, classes = len(predictions), predictions.n_classes
    if method in _ROWS_PER_CLASS and predictions.view != "top-label":
        return "needs a column per class"
    needed = _ROWS_NEEDED.get(method, _ROWS_PER_CLASS.get(method, 0) * classes)
    if effective_rows(predictions.weights, n) < needed:
        return f"needs {needed:,} rows"
    if (method == "matrix" and n * classes**2 > _MOST_MATRIX_WORK) or (
        method in _ROWS_PER_CLASS and n * classes > _MOST_VECTOR_WORK
    ):
        return "too slow at this size; name it to fit it"
    return None


def select(predictions: Predictions, rng: np.random.Generator, progress: Progress) -> tuple[str, tuple[Candidate, ...]]:
    """The method of least NLL (the simplest, in a tie), and every candidate. "none" leaves the scores alone."""
    skipped = {method: _why_skipped(method, predictions) for method in METHODS}
    losses = {method: np.empty(len(predictions)) for method in METHODS if not skipped[method] and method != "none"}
    for training, rows, scores in splits(predictions, assign_folds(predictions, rng), progress):
        # The methods that read the same form share its checks and its sort.
        forms, labels = {True: in_two_columns(training), False: in_one_column(training)}, predictions.labels[rows]
        for method, loss in losses.items():
            with progress.stage(method):
                fitted = METHODS[method].fit(forms[METHODS[method].READS_MATRIX], Job(progress=progress))
            loss[rows] = bare(labels, "probs", recalibrated(fitted, scores, predictions.kind)).log_losses()
    nll = {
        method: predictions.pairs.mean(loss) for method, loss in {"none": predictions.log_losses(), **losses}.items()
    }
    best = next(method for method, value in nll.items() if value <= min(nll.values()) + 1e-9)
    return best, tuple(Candidate(method, nll.get(method), skipped[method]) for method in METHODS)
