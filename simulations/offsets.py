"""What per-group offsets gain on new rows. Fails if they cost over 0.002 in NLL beside the better of two extremes."""

import sys
from itertools import product

import numpy as np
from scipy.special import expit, logit, ndtr, rel_entr

import calibrant as cb
from simulations.clusters import shared_normal
from simulations.runner import print_table, run_cells, seeded

REPLICATES = 100
DESIGNS = "plain", "weights", "clusters"
_SHARES = 1 / np.arange(1, 31) / np.sum(1 / np.arange(1, 31))


def regrets(design, sd, n, replicates):
    """The NLL above the truth's of the overall map, of shrunken offsets, and of each group's own intercept."""
    rng, found, clusters = seeded(design, sd, n), [], np.arange(n) // 10
    for _ in range(replicates):
        site, p = rng.choice(len(_SHARES), n, p=_SHARES)[clusters], rng.beta(2, 2, n)
        truth = expit(logit(p) + rng.normal(0, sd, len(_SHARES))[site])
        y = ndtr(shared_normal(clusters, 0.3 * (design == "clusters"), rng)) < truth
        weights = rng.lognormal(0, 0.7 * (design == "weights"), n)
        rows = {"sample_weight": weights, "cluster": clusters if design == "clusters" else None}
        fitted = cb.fit_calibrator(y, p, by=site, per_group=True, **rows)
        overall, own = fitted.predict_proba(p, by="new"), np.zeros(len(_SHARES))
        for _ in range(20):
            q = expit(logit(overall) + own[site])
            score, information = (np.bincount(site, weights * x, len(own)) for x in (y - q, q * (1 - q)))
            own = (own + score / (information + 1)).clip(-4, 4)
        each = overall, fitted.predict_proba(p, by=site), q
        found.append([np.mean(rel_entr(truth, x) + rel_entr(1 - truth, 1 - x)) for x in each])
    return np.mean(found, axis=0)


def main(replicates=REPLICATES):
    cells = list(product(DESIGNS, (0.0, 0.2, 0.6), (500, 5_000)))
    found = np.array(run_cells(regrets, [(*cell, replicates) for cell in cells]))
    print_table(
        ["Design", "SD of offsets", "Rows", "Overall map", "Shrunken", "Each group's own"],
        [[*cell, *(f"{x:.4f}" for x in row)] for cell, row in zip(cells, found, strict=True)],
    )
    return int((found[:, 1] > found[:, ::2].min(axis=1) + 0.002).any())


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
