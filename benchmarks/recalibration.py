"""Fitting and applying calibrators. The CIFAR-100 races need the real predictions in $CALIBRANT_DATA."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from probmetrics.calibrators import get_calibrator
from probmetrics.distributions import CategoricalLogits, CategoricalProbs
from scipy.special import expit, softmax
from sklearn.calibration import _SigmoidCalibration, _TemperatureScaling
from sklearn.isotonic import IsotonicRegression

import calibrant as cb
from benchmarks.harness import Race, classifier, duration, read, run_races, seconds, times

MOST_FOR_AUTO = 2.5


def temperature_races(n, n_classes, floor, aim=None):
    y, z = classifier(n, n_classes)

    def probmetrics():
        calibrator = get_calibrator("temp-scaling")
        calibrator.fit_torch(CategoricalLogits(torch.from_numpy(z)), torch.from_numpy(y))
        return 1 / calibrator.invtemp_

    peers = {"scikit-learn": lambda: 1 / float(_TemperatureScaling().fit(z, y).beta_), "probmetrics": probmetrics}
    for name, peer in peers.items():
        yield Race(
            f"Temperature, {n:,} x {n_classes:,} float32 logits",
            lambda: cb.fit_calibrator(y, logits=z).temperature,
            name,
            peer,
            floor,
            aim,
            tolerance=2e-3,
            read=read(z),
        )


def predicting_race(n, n_classes, kind):
    """Ours are checked and in float64, and the peer's in float32."""
    y, z = classifier(n, n_classes)
    scores, form = (z, CategoricalLogits) if kind == "logits" else (softmax(z, axis=1), CategoricalProbs)
    ours, theirs = cb.fit_calibrator(y[:5_000], **{kind: scores[:5_000]}), get_calibrator("temp-scaling")
    theirs.fit_torch(CategoricalLogits(torch.from_numpy(z[:5_000])), torch.from_numpy(y[:5_000]))
    return Race(
        f"Temperature's `predict_proba`, {n:,} x {n_classes:,} float32 {kind}",
        lambda: ours.predict_proba(**{kind: scores})[0],
        "probmetrics",
        lambda: theirs.predict_proba_torch(form(torch.from_numpy(scores))).get_probs().numpy()[0],
        floor=2,
        tolerance=2e-3,
        read=read(scores),
    )


def one_score_races(n=1_000_000):
    rng = np.random.default_rng(0)
    z = rng.normal(-1, 4, n)
    y, p, grid = (rng.random(n) < expit(z / 2 + 0.3)).astype(np.int64), expit(z), np.linspace(0.05, 0.95, 19)
    yield Race(
        f"Platt, {n:,} rows",
        lambda: cb.fit_calibrator(y, logits=z, method="platt").parameters["slope"],
        "scikit-learn",
        lambda: -_SigmoidCalibration().fit(z, y).a_,
        floor=5,
        tolerance=1e-4,
    )
    yield Race(
        f"Isotonic, {n:,} rows",
        lambda: cb.fit_calibrator(y, p, method="isotonic").predict_proba(grid),
        "scikit-learn",
        lambda: IsotonicRegression().fit(p, y).predict(grid),
        floor=3,
    )


def cifar_races(folder):
    """Both sides return the test NLL, which must agree within 0.5%."""
    val, test = (dict(np.load(folder / f"cifar100_resnet50_{part}.npz")) for part in ("val", "test"))
    p_val, p_test = (softmax(part["logits"], axis=1) for part in (val, test))

    def ours(method):
        calibrator = cb.fit_calibrator(val["labels"], p_val, method=method)
        return cb.nll(test["labels"], calibrator.predict_proba(p_test))

    def peer(name):
        return cb.nll(test["labels"], get_calibrator(name).fit(p_val, val["labels"]).predict_proba(p_test))

    for method, name in (("vector", "svs"), ("matrix", "sms")):
        work = f"{method.capitalize()} scaling of CIFAR-100: fit 5,000 x 100, apply to 10,000"
        yield Race(work, lambda m=method: ours(m), "probmetrics", lambda n=name: peer(n), floor=2, tolerance=0.0049)


def races():
    yield from one_score_races()
    if "CALIBRANT_DATA" in os.environ:
        yield from cifar_races(Path(os.environ["CALIBRANT_DATA"]))
    yield from temperature_races(1_000_000, 10, floor=10)
    yield from temperature_races(50_000, 1_000, floor=60, aim=150)
    for shape in (1_000_000, 10), (50_000, 1_000):
        yield from (predicting_race(*shape, kind) for kind in ("logits", "probs"))


def is_auto_in_time(n=200_000, n_classes=10):
    """As commands, which also cross-validate the fit."""
    y, z = classifier(n, n_classes)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "scores.npz"), labels=y, logits=z)
        command = [sys.executable, "-m", "calibrant", "fit", "scores.npz", "-o", "calibrator.json"]
        default, auto = (
            seconds(partial(subprocess.run, [*command, *more], cwd=folder, check=True, capture_output=True), 4)[0]
            for more in ([], ["--method", "auto"])
        )
    ratio = f"{times(auto / default)} the default's {duration(default)}; the limit is {MOST_FOR_AUTO}x"
    print(f"`fit --method auto` on {n:,} x {n_classes}: {duration(auto)}, {ratio}.\n")
    return auto <= MOST_FOR_AUTO * default


def main():
    return max(int(not is_auto_in_time()), run_races(races()))


if __name__ == "__main__":
    sys.exit(main())
