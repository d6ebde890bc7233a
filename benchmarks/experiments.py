"""A comparison of 50 sets of 50,000 rows, beside their 50 reports. The limit is 1.5x, however they are arranged."""

import sys

import numpy as np

import calibrant as cb
from benchmarks.harness import classifier, duration, seconds, table_head, table_row

N, SETS = 50_000, 50


def main():
    rng, (y, logits) = np.random.default_rng(0), classifier(N, 10)
    tasks = {
        "One probability": (y == 0, [logits[:, 0] - 5 + rng.normal(0, 1, N) for _ in range(SETS)]),
        "10 classes": (y, [logits + rng.standard_normal(logits.shape, np.float32) for _ in range(SETS)]),
    }
    table_head("Scores", "Models by runs", "compare", "50 reports", "Ratio")
    ratios = []
    for name, (labels, scores) in tasks.items():

        def models(runs, labels=labels, scores=scores):
            sets = [cb.Predictions(labels, logits=own) for own in scores]
            return {f"model {k}": sets[k : k + runs] if runs > 1 else sets[k] for k in range(0, SETS, runs)}

        reports = seconds(lambda models=models: [cb.evaluate(own) for own in models(1).values()], budget=0.5)[0]
        for runs in (25, 5, 1):
            taken = seconds(lambda models=models, runs=runs: cb.compare(models(runs)), budget=0.5)[0]
            ratios.append(taken / reports)
            table_row(name, f"{SETS // runs} by {runs}", duration(taken), duration(reports), f"{ratios[-1]:.2f}x")
    print()
    return int(max(ratios) > 1.5)


if __name__ == "__main__":
    sys.exit(main())
