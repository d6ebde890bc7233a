"""Predict each row from a fit that never saw it."""

from collections.abc import Callable, Iterator

import numpy as np

from calibrant.bins.numbering import numbered
from calibrant.kernels.jit import Array
from calibrant.predictions import InputError, Predictions
from calibrant.predictions.scores import Scores
from calibrant.recalibrate.applying import recalibrated
from calibrant.recalibrate.forms import bare, taken
from calibrant.recalibrate.identity import row_keys
from calibrant.recalibrate.maps import Map
from calibrant.recalibrate.progress import Progress

FOLDS = 5


def _units(predictions: Predictions) -> tuple[Array, int]:
    """Each row's independent unit, numbered in a way that row order cannot change, and how many there are."""
    if predictions.cluster is not None:
        names, numbers = numbered(predictions.cluster, "cluster")
        return numbers, len(names)
    keys, weights = row_keys(predictions), predictions.weights
    numbers = np.empty(len(keys), np.int64)
    numbers[np.argsort(keys) if weights is None else np.lexsort((weights, keys))] = np.arange(len(keys))
    return numbers, len(keys)


def assign_folds(predictions: Predictions, rng: np.random.Generator) -> Array:
    """Each row's fold. There are no strata: folds made alike would flatter a map that learnt their noise."""
    numbers, count = _units(predictions)
    if count < 2:
        unit = "rows" if predictions.cluster is None else "clusters"
        raise InputError(f"cross-validation needs at least 2 {unit}", "Name a method, and judge it on a test set.")
    return np.asarray(rng.permutation(count)[numbers] % FOLDS)


def _scores(predictions: Predictions, rows: Array) -> Scores:
    return taken(predictions.scores, rows if isinstance(predictions.kept, slice) else predictions.kept[rows])


def splits(predictions: Predictions, folds: Array, progress: Progress) -> Iterator[tuple[Predictions, Array, Scores]]:
    """For each fold: the other rows, to fit on, and its own rows' places and scores."""
    predictions.pairs  # noqa: B018 - checks the scores, while their rows have the numbers that were given
    count = int(folds.max()) + 1
    for fold in range(count):
        others, own = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        training = bare(
            predictions.labels[others],
            predictions.kind,
            _scores(predictions, others),
            sample_weight=None if predictions.weights is None else predictions.weights[others],
            cluster=None if predictions.cluster is None else predictions.cluster[others],
            _check_scores=False,
        )
        with progress.stage(f"fold {fold + 1} of {count}"):
            yield training, own, _scores(predictions, own)


def out_of_fold(predictions: Predictions, folds: Array, fit: Callable[[Predictions], Map], progress: Progress) -> Array:
    out = np.empty((len(predictions), *predictions.scores.values.shape[1:]))
    for training, rows, scores in splits(predictions, folds, progress):
        out[rows] = recalibrated(fit(training), scores, predictions.kind)
    return out
