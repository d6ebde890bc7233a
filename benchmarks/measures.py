"""ECE and the full report."""

import sys

import calibration
import numpy as np
import torch
from netcal.metrics import ECE
from torchmetrics.functional.classification import binary_calibration_error, multiclass_calibration_error

import calibrant as cb
from benchmarks.harness import Race, classifier, duration, read, run_races, seconds


def torchmetrics_ece(labels, logits):
    tensors = torch.from_numpy(logits), torch.from_numpy(labels)
    return lambda: float(multiclass_calibration_error(*tensors, logits.shape[1]))


def races():
    y, z = classifier(50_000, 1_000)
    # torchmetrics sums in float32, which costs it the fifth decimal here and the fourth on 1e7 rows.
    peer = {"peer_name": "torchmetrics", "peer": torchmetrics_ece(y, z), "tolerance": 1e-4, "read": read(z)}
    yield Race("ECE, 50,000 x 1,000 float32 logits", lambda: cb.ece(y, logits=z), floor=12, aim=30, **peer)
    yield Race(
        "`evaluate` on the same, against a bare ECE", lambda: cb.evaluate(y, logits=z).ece.value, floor=10, **peer
    )

    p = torch.from_numpy(z).softmax(1).numpy()
    yield Race(
        "ECE, the same as probabilities",
        lambda: cb.ece(y, p),
        "netcal",
        lambda: ECE(15).measure(p, y),
        6,
        12,
        read=read(p),
    )

    rng = np.random.default_rng(1)
    risk = rng.random(10_000_000, dtype=np.float32)
    event = (rng.random(len(risk)) < risk**1.3).astype(np.int64)
    yield Race(
        "ECE, 1e7 binary rows",
        lambda: cb.ece(event, risk),
        "torchmetrics",
        lambda: float(binary_calibration_error(torch.from_numpy(risk), torch.from_numpy(event))),
        25,
        50,
        tolerance=1e-3,
        read=read(risk, event),
    )

    few_y, few_p = y[:10_000], p[:10_000]
    yield Race(
        "Classwise ECE, 10,000 x 1,000",
        lambda: cb.classwise_ece(few_y, few_p),
        "uncertainty-calibration",
        lambda: calibration.get_ece(few_p, few_y, num_bins=15, mode="marginal"),
        200,
        500,
        tolerance=1e-7,
        read=read(few_p),
    )

    yield images()


def print_many_classes():
    """No peer takes so many. The aim is a second."""
    y, z = classifier(1_000, 100_000)
    ace, tace = (duration(seconds(lambda f=measure: f(y, logits=z), 1)[0]) for measure in (cb.ace, cb.tace))
    print(f"On 1,000 x 100,000 logits, ACE takes {ace} and TACE {tace}.\n")


def images():
    labels, logits = classifier(32 * 256 * 256, 8)
    y, z = labels.reshape(32, 256, 256), np.ascontiguousarray(np.moveaxis(logits.reshape(32, 256, 256, 8), -1, 1))
    return Race(
        "ECE of (32, 8, 256, 256) logits",
        lambda: cb.ece(y, logits=z),
        "torchmetrics",
        lambda: float(multiclass_calibration_error(torch.from_numpy(z), torch.from_numpy(y), 8, validate_args=False)),
        floor=2,
        tolerance=1e-2,  # torchmetrics sums two million rows in float32.
        read=read(z, y),
    )


def main():
    print_many_classes()
    return run_races(races())


if __name__ == "__main__":
    sys.exit(main())
