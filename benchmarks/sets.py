"""Conformal sets on 10,000 + 10,000 rows of 1,000 classes, beside MAPIE and TorchCP."""

import sys
from unittest.mock import MagicMock

import numpy as np
import torch
from mapie.classification import SplitConformalClassifier
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

import calibrant as cb
from benchmarks.harness import Race, read, run_races

ROWS, CLASSES, COVERAGE = 10_000, 1_000, 0.9


class Given(ClassifierMixin, BaseEstimator):
    """A model whose input is its own probabilities."""

    classes_ = np.arange(CLASSES)

    def fit(self, *_):
        return self

    def predict_proba(self, probabilities):
        return probabilities

    def predict(self, probabilities):
        return probabilities.argmax(axis=1)


def with_mapie(method, y, first, second):
    sets = SplitConformalClassifier(Given(), COVERAGE, method, prefit=True, random_state=0).conformalize(first, y)
    more = {"include_last_label": "randomized"} if method == "aps" else None
    return sets.predict_set(second, conformity_score_params=more)[1][..., 0]


def with_torchcp(method, y, first, second):
    # TorchCP imports these for other tasks, and they need a compiler or another build of PyTorch.
    sys.modules.update({name: MagicMock() for name in ("torchsort", "torchcp.graph", "torchcp.llm")})
    from torchcp.classification import predictor, score

    sets = predictor.SplitPredictor(getattr(score, method.upper())(), alpha=1 - COVERAGE)
    sets.calculate_threshold(torch.from_numpy(first), torch.from_numpy(y), 1 - COVERAGE)
    return sets.predict_with_logits(torch.from_numpy(second)).numpy()


def with_calibrant(kind, method, y, first, second):
    return cb.fit_sets(y, **{kind: first}, coverage=COVERAGE, method=method).predict(**{kind: second})


def races():
    rng = np.random.default_rng(0)
    y, rows = rng.integers(CLASSES, size=2 * ROWS), np.arange(ROWS)
    logits = 2 * rng.standard_normal((2 * ROWS, CLASSES), np.float32)
    logits[np.arange(2 * ROWS), y] += rng.normal(10, 3, 2 * ROWS)
    peers = ("TorchCP", with_torchcp, "logits", logits), ("MAPIE", with_mapie, "probs", softmax(logits, axis=1))
    for method, floor, aim, tolerance in (("lac", 3, None, 1e-3), ("aps", 10, 30, 0.02)):
        for name, peer, kind, scores in peers:
            given = method, y[:ROWS], scores[:ROWS], scores[ROWS:]
            yield Race(
                f"{method.upper()} sets from {kind}",
                lambda kind=kind, given=given: with_calibrant(kind, *given)[rows, y[ROWS:]].mean(),
                name,
                lambda peer=peer, given=given: peer(*given)[rows, y[ROWS:]].mean(),
                floor,
                aim,
                tolerance,
                read(scores),
            )


def main():
    return run_races(races())


if __name__ == "__main__":
    sys.exit(main())
