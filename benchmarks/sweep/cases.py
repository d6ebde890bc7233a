"""The inputs: every shape at three sizes, and then one twist at a time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from benchmarks.harness import classifier, read, seconds

# Rows for each number of columns: small, usual, and ten times that. One column is the positive class's score.
SIZES = {
    1: (1_000, 100_000, 1_000_000),
    2: (1_000, 50_000, 500_000),
    3: (1_000, 50_000, 500_000),
    10: (1_000, 50_000, 500_000),
    1_000: (1_000, 5_000, 50_000),
    100_000: (10, 100, 1_000),
}
LAYOUTS = "float16", "float64", "column-major", "pandas", "Polars", "PyTorch"
CONTENTS = "lists", "text labels", "ties", "sorted", "weights"


@dataclass(frozen=True)
class Case:
    """`y` and `inputs` are our arguments. `numpy` and `tensors` do, on the clock, what a peer's user must do first."""

    n: int
    columns: int
    kind: str
    twist: str = ""

    def __str__(self):
        shape = "vector" if self.columns == 1 else f"K={self.columns:,}"
        return f"{self.n:,} rows, {shape} {self.kind}{', ' * bool(self.twist)}{self.twist}"

    @property
    def cells(self):
        return self.n * self.columns

    @property
    def is_weighted(self):
        return self.twist == "weights"

    @cached_property
    def arrays(self):
        """Class numbers and scores, before they go into a container."""
        labels, logits = classifier(self.n, max(self.columns, 2), seed=self.columns)
        scores = (logits[:, 1] - logits[:, 0]) / 3 if self.columns == 1 else logits / 2
        scores = scores.astype(np.float64 if self.twist in ("float64", "lists") else np.float32, copy=False)
        if self.twist == "ties":
            scores, labels = (
                scores[np.arange(self.n) % 20],
                np.where(labels % 7, labels[np.arange(self.n) % 20], labels),
            )
        if self.kind == "probs":
            scores = expit(scores) if self.columns == 1 else softmax(scores, axis=1)
        if self.twist == "sorted":
            order = np.argsort(scores.reshape(self.n, -1).max(axis=1))
            labels, scores = labels[order], scores[order]
        if self.twist == "float16":
            scores = scores.astype(np.float16)
        return labels, np.asfortranarray(scores) if self.twist == "column-major" else scores

    @cached_property
    def classes(self):
        return np.array([f"class {k:06}" for k in range(max(self.columns, 2))]) if self.twist == "text labels" else None

    @cached_property
    def y(self):
        return self.held(self.arrays[0]) if self.classes is None else self.classes[self.arrays[0]]

    @cached_property
    def scores(self):
        return self.held(self.arrays[1])

    @cached_property
    def weights(self):
        return np.random.default_rng(1).lognormal(0, 0.5, self.n) if self.is_weighted else None

    @cached_property
    def inputs(self):
        given = {self.kind: self.scores, "sample_weight": self.weights, "classes": self.classes}
        return {name: value for name, value in given.items() if value is not None}

    def held(self, array):
        """An array in this case's container."""
        if self.twist == "pandas":
            import pandas as pd

            return pd.Series(array) if array.ndim == 1 else pd.DataFrame(np.asfortranarray(array))
        if self.twist == "Polars":
            import polars as pl

            return pl.Series(array) if array.ndim == 1 else pl.DataFrame(array, orient="row")
        if self.twist == "PyTorch":
            import torch

            return torch.from_numpy(array)
        return array.tolist() if self.twist == "lists" else array

    def _plain(self):
        y = np.asarray(self.y) if self.classes is None else np.searchsorted(self.classes, self.y)
        return y, np.asarray(self.scores)

    def numpy(self):
        """Class numbers and probabilities."""
        y, scores = self._plain()
        scores = scores.astype(np.float32) if self.twist == "float16" else scores
        if self.kind == "logits":
            scores = expit(scores) if self.columns == 1 else softmax(scores, axis=1)
        return y, scores

    def tensors(self):
        """Class numbers, and scores of the case's own kind."""
        import torch

        return (self.y, self.scores) if self.twist == "PyTorch" else tuple(map(torch.from_numpy, self._plain()))

    @cached_property
    def reading_time(self):
        """The time to get the arrays out of their container and look at every value."""

        def look():
            y, scores = self._plain()
            read(y, scores.T if scores.flags.f_contiguous else scores)()

        return seconds(look, 0.02)[0]


def all_cases():
    for columns, sizes in SIZES.items():
        yield from (Case(n, columns, kind) for n in sizes for kind in ("probs", "logits"))
    for columns, kind, twists in (
        (1, "probs", LAYOUTS + CONTENTS),
        (10, "probs", LAYOUTS + CONTENTS),
        (10, "logits", LAYOUTS),
        (1_000, "logits", LAYOUTS),
    ):
        twists = [twist for twist in twists if columns > 1 or twist != "column-major"]
        yield from (Case(n, columns, kind, twist) for twist in twists for n in SIZES[columns])
