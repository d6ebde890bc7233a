"""Every method's held-out NLL, Brier score and ECE on the real predictions in $CALIBRANT_DATA, beside the peers'."""

import os
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from probmetrics.calibrators import get_calibrator
from scipy.special import logit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

import calibrant as cb
from calibrant.recalibration.methods import METHODS
from simulations.runner import print_table


def data_sets(folder):
    """Each as (kind, validation labels, validation scores, test labels, test scores)."""
    keys = "val_labels", "val_logits", "test_labels", "test_logits"
    for name, file in (("Four shapes", "four_shapes.npz"), ("CIFAR-10", "cifar10_resnet50_flsd53.npz")):
        yield name, ("logits", *(np.load(folder / file)[key] for key in keys))
    parts = (np.load(folder / f"cifar100_resnet50_{part}.npz") for part in ("val", "test"))
    yield "CIFAR-100", ("logits", *(part[key] for part in parts for key in ("labels", "logits")))
    frame = pl.read_csv(folder / "imagenet_resnext101.csv")
    correct, said = (frame["true_label"] == frame["pred_label"]).to_numpy().astype(int), frame["confidence"].to_numpy()
    yield "ImageNet confidences", ("confidence", correct[::2], said[::2], correct[1::2], said[1::2])


def ours(method, kind, y, scores, new):
    if kind == "confidence" and method in ("vector", "matrix"):
        return None
    return cb.fit_calibrator(y, method=method, progress=False, **{kind: scores}).predict_proba(**{kind: new})


class Logits(ClassifierMixin, BaseEstimator):
    """A model whose input is its own output."""

    def fit(self, scores, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, scores):
        return scores if scores.shape[1] > 1 else scores[:, 0]

    def predict(self, scores):
        return scores.argmax(axis=1)


def scikit_learn(method, kind, y, scores, new):
    if kind == "confidence":
        scores, new = (logit(c.clip(1e-7, 1 - 1e-7))[:, None] for c in (scores, new))
    model = CalibratedClassifierCV(FrozenEstimator(Logits().fit(scores, y)), method=method)
    probs = model.fit(scores, y).predict_proba(new)
    return probs[:, 1] if kind == "confidence" else probs


def probmetrics(method, kind, y, scores, new):
    is_one = kind == "confidence"
    if is_one == (method in ("svs", "sms")) and method != "temp-scaling":
        return None
    scores, new = (np.column_stack([1 - s, s]) if is_one else softmax(s.astype(float), axis=1) for s in (scores, new))
    probs = get_calibrator(method).fit(scores, y).predict_proba(new)
    return probs[:, 1] if is_one else probs


def cell(fit, kind, y, scores, y_test, new):
    probs = fit(kind, y, scores, new)
    if probs is None:
        return ""
    return " / ".join(f"{measure(y_test, probs):.4f}".removeprefix("0") for measure in (cb.nll, cb.brier, cb.ece))


def main():
    if "CALIBRANT_DATA" not in os.environ:
        print("The held-out table needs $CALIBRANT_DATA.", file=sys.stderr)
        return 0
    sets = dict(data_sets(Path(os.environ["CALIBRANT_DATA"])))
    fits = {f"`{method}`": partial(ours, method) for method in [*METHODS, "auto"]}
    fits |= {
        f"scikit-learn {method}": partial(scikit_learn, method) for method in ("temperature", "sigmoid", "isotonic")
    }
    theirs = "temp-scaling", "svs", "sms", "affine-scaling", "quadratic-scaling"
    fits |= {f"probmetrics {method}": partial(probmetrics, method) for method in theirs}
    with warnings.catch_warnings(action="ignore"):
        print_table(
            ["Method", *sets], [[name, *(cell(fit, *rows) for rows in sets.values())] for name, fit in fits.items()]
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
