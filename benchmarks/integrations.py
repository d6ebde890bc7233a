"""The torchmetrics adapter beside the calibration error of torchmetrics."""

import sys

import torch
from torchmetrics.classification import MulticlassCalibrationError

from benchmarks.harness import Race, classifier, run_races
from calibrant.integrations.torchmetrics import CalibrationMetric


def epoch(metric, step, batches):
    """`step` is "update", or "forward", which also gives each batch's value."""
    metric.reset()
    for logits, labels in batches:
        getattr(metric, step)(logits, labels)
    return metric.compute().item()


def race(work, n, n_classes, batch_size, floor, step="update", dtype=torch.float32, tolerance=1e-4):
    labels, logits = map(torch.from_numpy, classifier(n, n_classes))
    logits = logits.to(dtype)
    batches = list(zip(logits.split(batch_size), labels.split(batch_size), strict=True))
    ours, theirs = CalibrationMetric("logits"), MulticlassCalibrationError(n_classes)
    return Race(
        work,
        lambda: epoch(ours, step, batches),
        "torchmetrics",
        lambda: epoch(theirs, step, batches),
        floor,
        tolerance=tolerance,
        read=lambda: [part.view(torch.int32).max() for part, _ in batches],
    )


def races():
    yield race("An epoch of 50 batches of 1,024 x 1,000 logits", 51_200, 1_000, 1_024, 3)
    yield race("The same, with each batch's value", 51_200, 1_000, 1_024, 2, "forward")
    # torchmetrics sums in float32, and here also rounds each confidence to bfloat16.
    yield race("4,096 x 50,000 bfloat16 logits", 4_096, 50_000, 4_096, 5, dtype=torch.bfloat16, tolerance=2e-3)


def main():
    return run_races(races())


if __name__ == "__main__":
    sys.exit(main())
