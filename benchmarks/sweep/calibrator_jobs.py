"""Fitting, applying, saving and judging calibrators; priors; and the scikit-learn classifier."""

import tempfile
import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import calibration
import numpy as np
import torch
from abstention.label_shift import PriorShiftAdapterFunc
from betacal import BetaCalibration
from netcal.binning import HistogramBinning
from probmetrics.calibrators import get_calibrator
from probmetrics.distributions import CategoricalLogits, CategoricalProbs
from quapy.method.aggregative import EMQ
from scipy.special import logit
from sklearn.calibration import CalibratedClassifierCV, _SigmoidCalibration, _TemperatureScaling
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression
from venn_abers import VennAbers

import calibrant as cb
from benchmarks.calibrator_quality import Logits
from benchmarks.sweep.cases import SIZES, Case
from benchmarks.sweep.jobs import Job, Peer, always
from benchmarks.sweep.metric_jobs import at_most, is_matrix, pairs
from calibrant.integrations.sklearn import CalibratedClassifier

_FITTED_ROWS = 5_000  # Of a calibrator that is timed on other work than its fit.
_FOLDER = tempfile.TemporaryDirectory()


def is_vector(case):
    return case.columns == 1


def both_classes(p):
    return np.column_stack([1 - p, p]) if p.ndim == 1 else p


def as_given(case):
    y, scores = case._plain()
    if case.twist == "float16":  # scikit-learn would guess that such rounded probabilities are logits.
        scores = scores.astype(np.float32) if case.kind == "logits" else np.log(scores.astype(np.float32) + 1e-12)
    return y, scores


def log_odds(case):
    if is_vector(case) and case.kind == "logits":
        return as_given(case)
    y, p = pairs(case)
    return y, logit(p.clip(1e-7, 1 - 1e-7))


def columns(case):
    y, p = case.numpy()
    return y, both_classes(p)


def pairs_in_columns(case):
    y, p = pairs(case)
    return y, both_classes(p)


def distribution(case):
    y, scores = case.tensors()
    return y, (CategoricalLogits if case.kind == "logits" else CategoricalProbs)(
        scores.float() if scores.dtype == torch.float16 else scores
    )


@dataclass(frozen=True)
class Rival:
    """`fit(y, scores, weights)` gives a function of new scores. Both take what `view(case)` gives."""

    name: str
    view: object
    fit: object
    takes: object = always
    tolerance: float | None = None
    has_weights: bool = False

    def fitted(self, case):
        return self.fit(*self.view(case), case.weights)


def scikit_learn(model, view, takes=always, tolerance=None):
    def fit(y, scores, weights):
        return model().fit(scores, y, None if weights is None else weights.astype(scores.dtype)).predict

    return Rival("scikit-learn", view, fit, takes, tolerance, True)


def probmetrics(method, view=columns, takes=always, tolerance=None):
    def fit(y, scores, _):
        model = get_calibrator(method)
        if view is not distribution:
            return model.fit(scores, y).predict_proba
        model.fit_torch(scores, y)
        return lambda new: model.predict_proba_torch(new).get_probs().numpy()

    return Rival("probmetrics", view, fit, takes, tolerance)


def uncertainty_calibration(model):
    def fit(y, p, _):
        fitted = model(len(y), 15)
        fitted.train_calibration(p, y)
        return fitted.calibrate

    return Rival("uncertainty-calibration", pairs, fit, lambda case: 1e3 <= case.n <= 1e5)


def venn_abers(y, p, _):
    model = VennAbers().fit(p, y)
    return lambda new: model.predict_proba(new)[0][:, 1]


def has_rows(case):
    return case.n >= 1_000


def is_middling(case):
    return is_matrix(case) and case.cells <= 1e7


def is_narrow(case):
    return 1 < case.columns <= 1_000 and case.n <= 5e4


RIVALS = {
    "temperature": [
        scikit_learn(_TemperatureScaling, as_given, lambda case: is_middling(case) and has_rows(case), 0.02),
        # On few rows, each is right, and no temperature is best.
        scikit_learn(_TemperatureScaling, as_given, lambda case: is_middling(case) and not has_rows(case)),
        probmetrics("temp-scaling", distribution, is_middling),
    ],
    "ensemble-temperature": [],
    "vector": [probmetrics("svs", takes=is_narrow)],
    "matrix": [probmetrics("sms", takes=lambda case: is_narrow(case) and case.cells * case.columns <= 1e8)],
    "platt": [
        scikit_learn(_SigmoidCalibration, log_odds, has_rows, 2e-3),
        probmetrics("affine-scaling", pairs_in_columns, has_rows),
    ],
    "beta": [Rival("betacal", pairs, lambda y, p, w: BetaCalibration().fit(p, y, w).predict, has_rows, None, True)],
    "isotonic": [scikit_learn(lambda: IsotonicRegression(out_of_bounds="clip"), pairs)],
    "histogram": [
        Rival("netcal", pairs, lambda y, p, _: HistogramBinning(15).fit(p, y).transform, has_rows),
        uncertainty_calibration(calibration.HistogramCalibrator),
    ],
    "scaling-binning": [uncertainty_calibration(calibration.PlattBinnerCalibrator)],
    "venn-abers": [Rival("venn-abers", pairs_in_columns, venn_abers, lambda case: 1e3 <= case.n <= 5e3)],
    "auto": [],
}
_TAKES = {"matrix": lambda case: case.cells * case.columns <= 1e9, "auto": at_most(5e5)}


def fit(case, method, **more):
    return cb.fit_calibrator(case.y, **case.inputs, method=method, progress=False, **more)


def scores_of(case):
    return {name: value for name, value in case.inputs.items() if name != "sample_weight"}


def fewer(case):
    return replace(case, n=min(case.n, _FITTED_ROWS))


def fitting(method):
    peers = tuple(Peer(rival.name, rival.fitted, rival.takes, None, rival.has_weights) for rival in RIVALS[method])
    return Job(f"fit_calibrator {method}", lambda case: fit(case, method), peers, _TAKES.get(method, always))


def predicting(method):
    reads_matrix = method in ("temperature", "vector", "matrix")
    takes = _TAKES.get(method, always)

    def suits(rival, case):  # The rivals of the other methods do not share out what the top class leaves.
        return (reads_matrix or is_vector(case)) and rival.takes(fewer(case))

    def prepare(case):
        sample = fewer(case)
        rivals = {rival.name: rival.fitted(sample) for rival in RIVALS[method] if suits(rival, case)}
        time.sleep(0.05 * bool(rivals))  # Their threads spin for a while after a fit.
        return case, fit(sample, method), rivals

    def peer(rival):
        def call(given):
            case, _, fitted = given
            return fitted[rival.name](rival.view(case)[1])

        return Peer(rival.name, call, lambda case: suits(rival, case), rival.tolerance)

    return Job(
        f"predict_proba {method}",
        lambda given: given[1].predict_proba(**scores_of(given[0])),
        tuple(map(peer, RIVALS[method])),
        lambda case: takes(fewer(case)) and not case.is_weighted,
        prepare,
    )


def saving(method, takes):
    path = Path(_FOLDER.name) / "calibrator.json"

    def saved(case):
        fit(case, method).save(path)

    def is_plain(case):
        return takes(case) and not case.twist and (case.kind == "logits") == is_matrix(case)

    return [
        Job(f"save {method}", lambda fitted: fitted.save(path), (), is_plain, lambda case: fit(case, method)),
        Job(f"load_calibrator {method}", lambda _: cb.load_calibrator(path), (), is_plain, saved),
    ]


def clusters(case):
    return np.arange(case.n) // 10


def judging(name, cross_validate, is_clustered=False):
    def prepare(case):
        rows = case if cross_validate else Case(min(case.n, _FITTED_ROWS) + 1, case.columns, case.kind)
        return fit(rows, None), case, clusters(case) if is_clustered else None

    def call(given):
        fitted, case, cluster = given
        options = {"cross_validate": cross_validate, "cluster": cluster, "progress": False}
        return cb.evaluate_calibrator(fitted, case.y, **case.inputs, **options)

    return Job(f"evaluate_calibrator {name}", call, (), lambda case: case.n > 10 or not is_clustered, prepare)


@cache
def shares(columns, tilt=0.0):
    weights = np.exp(tilt * np.linspace(-1, 1, max(columns, 2)))
    return weights / weights.sum()


def abstention_prior(case):
    out = PriorShiftAdapterFunc(shares(case.columns, 1) / shares(case.columns))(columns(case)[1])
    return out[:, 1] if is_vector(case) else out


def quapy_prior(case):
    return EMQ.EM(shares(case.columns, 0.2), columns(case)[1])[0]


def estimated_prior(case):
    return cb.estimate_prior(
        **{case.kind: case.scores}, source=shares(case.columns, 0.2), sample_weight=case.weights
    ).prior


def classifying(model):
    """Calibrate a frozen model that costs nothing, and predict."""

    def call(case):
        y, scores = np.asarray(case.y), np.asarray(case.scores).reshape(case.n, -1)
        frozen = FrozenEstimator(Logits().fit(None, np.arange(max(case.columns, 2))))
        return model(frozen, method="temperature").fit(scores, y).predict_proba(scores)

    return call


def on_main_cases(job):
    """Every shape at every size, and every twist at the usual size."""
    return replace(job, takes=lambda case: job.takes(case) and (not case.twist or case.n == SIZES[case.columns][1]))


def on_few_cases(job):
    """For a job that reads its input as a main one does: each shape of one kind, and the twists that alter its work."""

    def takes(case):
        size = SIZES[case.columns].index(case.n)
        if case.twist:
            return size == 1 and case.twist in ("ties", "sorted", "weights") and (is_vector(case) or case.is_weighted)
        return (case.kind == "probs") == (case.columns in (1, 3)) and (size == 1 or case.columns in (1, 10))

    return replace(job, takes=lambda case: job.takes(case) and takes(case))


_ALL = [
    *map(fitting, RIVALS),
    Job(
        "fit_calibrator auto, clusters",
        lambda case: fit(case, "auto", cluster=clusters(case)),
        takes=lambda case: case.n <= 1e5 and case.columns <= 3 and not case.twist,
    ),
    *(predicting(method) for method in RIVALS if method != "auto"),
    *saving("temperature", is_matrix),
    *saving("matrix", lambda case: is_matrix(case) and _TAKES["matrix"](case)),
    *saving("venn-abers", is_vector),
    judging("test", False),
    judging("test, clusters", False, True),
    judging("cross-validated", True),
    Job(
        "adjust_prior",
        lambda case: cb.adjust_prior(
            **{case.kind: case.scores}, source=shares(case.columns), target=shares(case.columns, 1)
        ),
        (Peer("abstention", abstention_prior, at_most(1e7)),),
        lambda case: not case.is_weighted,
    ),
    Job(
        "estimate_prior",
        estimated_prior,
        # It stops once the mean change of a share is under 1e-4, which with 100,000 classes is at once.
        (Peer("QuaPy", quapy_prior, lambda case: case.cells <= 1e7 and case.columns <= 1_000, 5e-3),),
        at_most(5e7),
    ),
    Job(
        "CalibratedClassifier",
        classifying(CalibratedClassifier),
        (Peer("scikit-learn", classifying(CalibratedClassifierCV), lambda case: case.cells <= 5e6, 0.02),),
        lambda case: (
            case.kind == "logits" and case.columns != 2 and case.n >= 20 * case.columns and case.twist != "float16"
        ),
    ),
]
_MAIN = "fit_calibrator temperature", "predict_proba temperature", "fit_calibrator beta"
JOBS = [on_main_cases(job) if job.name in _MAIN else on_few_cases(job) for job in _ALL]
