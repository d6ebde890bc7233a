"""The methods by name, and the choice among them by cross-validation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.progress import Progress
from calibrant._base.types import Array
from calibrant.data.arrays import numbered
from calibrant.data.predictions import Predictions, predictions_of, row_keys
from calibrant.data.scores import Scores, score_rows
from calibrant.recalibration.logistic import Beta, Intercept, Platt
from calibrant.recalibration.maps import (
    FitContext,
    Map,
    Unchanged,
    effective_rows,
    in_one_column,
    in_two_columns,
    recalibrated,
)
from calibrant.recalibration.stepwise import CentredIsotonic, Histogram, Isotonic, ScalingBinning, VennAbers
from calibrant.recalibration.structured import Matrix, Vector
from calibrant.recalibration.temperature import EnsembleTemperature, Temperature

METHODS: dict[str, type[Map]] = {
    "none": Unchanged,
    "temperature": Temperature,
    "ensemble-temperature": EnsembleTemperature,
    "vector": Vector,
    "matrix": Matrix,
    "intercept": Intercept,
    "platt": Platt,
    "beta": Beta,
    "isotonic": Isotonic,
    "centred-isotonic": CentredIsotonic,
    "histogram": Histogram,
    "scaling-binning": ScalingBinning,
    "venn-abers": VennAbers,
}


def default_method(view: str) -> str:
    return "temperature" if view == "top-label" else "beta"


def methods_that(has_trait: Callable[[type[Map]], object]) -> list[str]:
    return [name for name, family in METHODS.items() if has_trait(family)]


FOLDS = 5
# Held-out rows, and their total NLL, that settle a choice: a wrong one then costs about 1e-4 of the NLL at most.
_AMPLE_UNITS, _AMPLE_LOSS = 25_000, 2_000.0


def fit_map(method: str, predictions: Predictions, job: FitContext) -> Map:
    family = METHODS[method]
    return family.fit((in_two_columns if family.READS_MATRIX else in_one_column)(predictions), job)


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
    return score_rows(predictions.scores, rows if isinstance(predictions.kept, slice) else predictions.kept[rows])


def some_rows(predictions: Predictions, rows: Array) -> Predictions:
    """What a fit needs of some of the measured rows, whose scores have been checked."""
    return predictions_of(
        predictions.labels[rows],
        predictions.kind,
        _scores(predictions, rows),
        sample_weight=None if predictions.weights is None else predictions.weights[rows],
        cluster=None if predictions.cluster is None else predictions.cluster[rows],
        _check_scores=False,
    )


def splits(predictions: Predictions, folds: Array, progress: Progress) -> Iterator[tuple[Predictions, Array, Scores]]:
    """For each fold: the other rows, to fit on, and its own rows' places and scores."""
    predictions.check_scores()  # While their rows have the numbers that were given
    count = int(folds.max()) + 1
    for fold in range(count):
        others, own = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        with progress.stage(f"fold {fold + 1} of {count}"):
            yield some_rows(predictions, others), own, _scores(predictions, own)


def out_of_fold(predictions: Predictions, folds: Array, fit: Callable[[Predictions], Map], progress: Progress) -> Array:
    out = np.empty((len(predictions), *predictions.scores.values.shape[1:]))
    for training, rows, scores in splits(predictions, folds, progress):
        out[rows] = recalibrated(fit(training), scores, predictions.kind)
    return out


@dataclass(frozen=True)
class Candidate:
    """A method's cross-validated NLL, or why it was `skipped`."""

    method: str
    nll: float | None
    skipped: str | None = None


def _why_skipped(family: type[Map], predictions: Predictions) -> str | None:
    n, classes = len(predictions), predictions.n_classes
    if family.ROWS_PER_CLASS and predictions.view != "top-label":
        return "needs a column per class"
    if effective_rows(predictions.weights, n) < (needed := max(family.LEAST_ROWS, family.ROWS_PER_CLASS * classes)):
        return f"needs {needed:,} rows"
    return "too slow at this size; name it to fit it" if family.is_slow(n, classes) else None


def _effective_units(predictions: Predictions) -> float:
    """How many independent rows of equal weight these are worth, at least."""
    if predictions.cluster is None:
        return effective_rows(predictions.weights, len(predictions))
    numbers, count = _units(predictions)
    return effective_rows(np.bincount(numbers, predictions.weights), count)


def select_method(
    predictions: Predictions, rng: np.random.Generator, progress: Progress
) -> tuple[str, tuple[Candidate, ...]]:
    """The method of least NLL (the simplest, in a tie), and every candidate. "none" leaves the scores alone.

    Once ample rows have been held out, only the default method goes on to the other folds. Each other method's NLL
    is then the default's, plus their difference on the rows that both predicted.
    """
    skipped = {method: _why_skipped(family, predictions) for method, family in METHODS.items()}
    losses = {method: np.zeros(len(predictions)) for method in METHODS if not skipped[method] and method != "none"}
    default, mean, units = default_method(predictions.view), predictions.pairs.mean, _effective_units(predictions)
    is_compared, is_settled = np.zeros(len(predictions), bool), False
    for training, rows, scores in splits(predictions, assign_folds(predictions, rng), progress):
        methods, labels = [default] if is_settled else list(losses), predictions.labels[rows]
        # The methods that read the same form share its checks and its sort.
        forms = {
            form: (in_two_columns if form else in_one_column)(training)
            for form in {METHODS[method].READS_MATRIX for method in methods}
        }
        for method in methods:
            with progress.stage(method):
                fitted = METHODS[method].fit(forms[METHODS[method].READS_MATRIX], FitContext(progress=progress))
            probabilities = recalibrated(fitted, scores, predictions.kind)
            losses[method][rows] = predictions_of(labels, "probs", probabilities).log_losses()
        if not is_settled:
            is_compared[rows] = True
            least_loss = min(map(mean, losses.values()))
            is_settled = units * mean(is_compared) >= _AMPLE_UNITS and units * least_loss >= _AMPLE_LOSS
    share = mean(is_compared)
    shift = mean(losses[default]) - mean(losses[default] * is_compared) / share
    nll = {"none": mean(predictions.log_losses())}
    nll |= {method: mean(loss * is_compared) / share + shift for method, loss in losses.items()}
    best = next(method for method, value in nll.items() if value <= min(nll.values()) + 1e-9)
    return best, tuple(Candidate(method, nll.get(method), skipped[method]) for method in METHODS)
