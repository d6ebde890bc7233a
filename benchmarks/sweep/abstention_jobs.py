"""Certified thresholds and the risk-coverage curve."""

import numpy as np
from mapie.risk_control import BinaryClassificationController
from sklearn.metrics import precision_recall_curve

import calibrant as cb
from benchmarks.sweep.calibrator_jobs import both_classes, clusters, on_few_cases, on_main_cases
from benchmarks.sweep.jobs import Job, Peer
from benchmarks.sweep.metric_jobs import pairs

MAX_RISK = 0.1


def answers(case):
    """Whether each was right, and the confidence in it."""
    y, p = pairs(case)
    return (y, p) if case.columns > 1 else ((y == (p > 0.5)).astype(np.int64), np.maximum(p, 1 - p))


def mapie(case):
    """It tests a grid of 100 thresholds, where we test every confidence."""
    correct, confidence = answers(case)
    controller = BinaryClassificationController(both_classes, "precision", 1 - MAX_RISK, 0.95)
    return controller.calibrate(confidence, correct).best_predict_param


def scikit_learn(case):
    """The precision in picking out right answers is one less the risk."""
    return 1 - precision_recall_curve(*answers(case), sample_weight=case.weights)[0][0]


def is_unweighted(case):
    return not case.is_weighted


def curve(case, **more):
    return cb.risk_coverage(case.y, **case.inputs, **more)


def threshold(case, **more):
    return cb.select_threshold(case.y, **case.inputs, max_risk=MAX_RISK, **more)


_MAPIE = Peer("MAPIE", mapie, lambda case: case.n <= 1e5, None)
_SCIKIT_LEARN = Peer("scikit-learn", scikit_learn, has_weights=True)
JOBS = [
    on_main_cases(Job("select_threshold", threshold, (_MAPIE,), is_unweighted)),
    on_few_cases(Job("select_threshold, clusters", lambda c: threshold(c, cluster=clusters(c)), (), is_unweighted)),
    on_few_cases(Job("risk_coverage", lambda case: curve(case).error_rate, (_SCIKIT_LEARN,))),
    on_few_cases(Job("risk_coverage, clusters", lambda case: curve(case, cluster=clusters(case)))),
]
