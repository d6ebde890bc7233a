"""False findings and power of `scan`. Fails over 6% false findings, under 70% power, or under 94% coverage."""

import sys

import numpy as np
from scipy.special import expit, logit, ndtr

import calibrant as cb
from simulations.clusters import draw_clusters, shared_normal
from simulations.runner import print_table, run_cells, seeded

REPLICATES = 200
CURVES = {
    "calibrated": lambda p: p,
    "shifted": lambda p: expit(logit(p) + 0.5),
    "overconfident": lambda p: expit(logit(p) / 2),
    "noisy labels": lambda p: 0.1 + 0.8 * p,
}
DESIGNS = "plain", "rare", "weights", "thinned", "40 clusters", "400 clusters", "rare clusters", "weighted clusters"
PLANTED = (2_000, 0.21), (10_000, 0.08)  # Rows, and the gap in a group of 5.5% of them.


def survey(n, rng, clusters=None):
    """Fifteen columns like a census's, and scores that depend strongly on some. Two are the same within a cluster."""
    clusters = np.arange(n) if clusters is None else clusters

    def category(*shares, within=slice(n)):
        return rng.choice(len(shares), n, p=np.divide(shares, sum(shares)))[within]

    columns = {
        "age": rng.integers(0, 95, n),
        "income": rng.lognormal(10, 1, n),
        "size": rng.normal(size=n)[clusters],
        "region": np.array(list("abcdefghijkl"))[category(*0.8 ** np.arange(12), within=clusters)],
        "school": category(*np.linspace(1, 4, 16)),
        "household": np.array(list("abcde"))[category(40, 5, 9, 2, 44)],
        "sex": category(1, 1),
        **{f"flag {k}": rng.random(n) < share for k, share in enumerate((0.11, 0.17, 0.03, 0.05, 0.3, 0.1, 0.02, 0.2))},
    }
    log_odds = 1.3 - ((columns["age"] - 45) / 20) ** 2 + (columns["school"] - 8) / 6 - 2 * columns["flag 0"]
    return columns, expit(log_odds + rng.normal(0, 0.5, n))


def drawn(design, curve, n, rng):
    """The arguments of a scan of rows whose outcomes follow this curve, whatever their columns."""
    clusters, weights = None, None
    if "clusters" in design:
        count = 40 if design == "40 clusters" else 400
        clusters = draw_clusters("unequal", count, n // count, rng)
        n = len(clusters)
    columns, p = survey(n * (5 if design == "thinned" else 1), rng, clusters)
    p = expit(logit(p) - 3.5) if "rare" in design else p
    y = (rng.random(len(p)) if clusters is None else ndtr(shared_normal(clusters, 0.4, rng))) < CURVES[curve](p)
    if "weight" in design:
        weights = rng.lognormal(0, 1, n) * (1 + 3 * columns["flag 1"])
    if design == "thinned":  # A tenth of the negatives are kept, with ten times the weight.
        kept = y | (rng.random(len(y)) < 0.1)
        columns = {name: column[kept] for name, column in columns.items()}
        y, p, weights = y[kept], p[kept], np.where(y[kept], 1.0, 10.0)
    return {"y": y, "probs": p, "features": columns, "sample_weight": weights, "cluster": clusters}


def false_findings(design, curve, n, replicates):
    rng, found = seeded("false", design, curve, n), []
    while len(found) < replicates:
        rows = drawn(design, curve, n, rng)
        if rows["cluster"] is None or np.bincount(rows["cluster"]).max() < len(rows["y"]) / 2:
            found.append(bool(cb.scan(**rows, max_segments=1).segments))
    return float(np.mean(found))


def planted(n, gap, replicates):
    """How often a segment is found, how often the first is mostly the group, and of the first segments:
    how often the interval holds the true gap, and the mean error of the observed gap and of the effect.
    """
    rng, found, firsts = seeded("planted", n, gap), [], []
    for _ in range(replicates):
        columns, p = survey(n, rng)
        group = (columns["sex"] == 1) & columns["flag 0"]
        truth = np.where(group, p + gap * (1 - p) / np.mean(1 - p[group]), p)
        segments = cb.scan(rng.random(n) < truth, p, features=columns, max_segments=1).segments
        is_right = bool(segments) and segments[0].text == "sex is 1 and flag 0 is true"
        found.append((bool(segments), bool(segments) and "flag 0" in segments[0].columns))
        if is_right:
            first = segments[0]
            firsts.append((first.low <= gap <= first.high, first.observed - first.predicted - gap, first.effect - gap))
    return *np.mean(found, axis=0), *np.mean(firsts, axis=0)


def main(replicates=REPLICATES):
    cells = [(design, curve, n) for design in DESIGNS for n in (2_000, 10_000) for curve in CURVES]
    rates = np.array(run_cells(false_findings, [(*cell, replicates) for cell in cells]))
    for k in np.flatnonzero(rates > 0.06):  # A close call is rerun with ten times the samples, and that run stands.
        rates[k] = false_findings(*cells[k], 10 * replicates)
    rows = zip(cells[:: len(CURVES)], rates.reshape(-1, len(CURVES)), strict=True)
    print_table(
        ["False findings %", "Rows", *CURVES],
        [[design, f"{n:,}", *(f"{100 * rate:.1f}" for rate in row)] for (design, _, n), row in rows],
    )
    cells = [*PLANTED, (10_000, 0.05)]
    results = np.array(run_cells(planted, [(*cell, 2 * replicates) for cell in cells]))
    print_table(
        ["Rows", "Gap", "Found %", "Named %", "Interval covers %", "Bias of the gap", "Bias of the effect"],
        [
            [f"{n:,}", gap, *(f"{100 * x:.1f}" for x in row[:3]), *(f"{x:+.3f}" for x in row[3:])]
            for (n, gap), row in zip(cells, results, strict=True)
        ],
    )
    return int(rates.max() > 0.06 or results[: len(PLANTED), 0].min() < 0.7 or results[:, 2].min() < 0.94)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
