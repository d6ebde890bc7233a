"""What the intervals of AUROC, Brier, sensitivity and the rest add to a report's time. It should be under a tenth."""

import sys
from unittest.mock import patch

import numpy as np

import calibrant as cb
from benchmarks.harness import duration, seconds
from calibrant.evaluation import builder, unbinned

MOST_ADDED = 0.1


def inputs():
    rng = np.random.default_rng(0)
    labels, logits = rng.integers(0, 1_000, 50_000), rng.standard_normal((50_000, 1_000), np.float32)
    logits[np.arange(50_000), labels] += 4
    yield "50,000 x 1,000 logits", {"y": labels, "logits": logits}
    risk = rng.beta(1.2, 2, 5_000_000)
    yield "5e6 risks", {"y": rng.random(len(risk)) < risk, "probs": risk}


def main():
    added = []
    for name, arrays in inputs():
        whole, _ = seconds(lambda arrays=arrays: cb.evaluate(**arrays))
        with (
            patch.object(builder, "score_intervals"),
            patch.object(unbinned, "bounded_referrals"),
            patch.object(unbinned, "loess_distance"),
        ):
            bare, _ = seconds(lambda arrays=arrays: cb.evaluate(**arrays))
        added.append(whole / bare - 1)
        print(f"{name}: {duration(whole)} with the intervals and the loess ICI, {duration(bare)} without")
    return int(max(added) > MOST_ADDED)


if __name__ == "__main__":
    sys.exit(main())
