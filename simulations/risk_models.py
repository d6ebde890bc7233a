"""Coverage of a risk model's intervals, of the band around its curve, and of the differences between two models.

Fails where a cell covers under 94%, beyond Monte Carlo error.
"""

import math
import sys
from functools import cache
from itertools import product
from types import SimpleNamespace

import numpy as np
from scipy.special import expit, logit, ndtr
from scipy.stats import qmc

import calibrant as cb
from calibrant.comparison.pairing import matched
from calibrant.comparison.risk_models import risk_differences
from calibrant.data.design import cluster_numbers
from calibrant.evaluation.risk_figures import figures_of
from calibrant.evaluation.unbinned import _risk_model
from calibrant.stats import ranked, scoring
from calibrant.stats.binning import Binning
from calibrant.stats.performance import score_intervals
from calibrant.stats.residual_tests import PooledRows
from simulations.runner import print_table, run_cells, seeded

REPLICATES = 1_000
# The mean and the spread of the log-odds, and two thresholds.
LAWS = {"common": (-0.8, 1.2, (0.1, 0.5)), "rare": (-4.2, 1.2, (0.01, 0.1)), "sharp": (-1.5, 4.0, (0.05, 0.5))}
DESIGNS = "independent", "weighted", "case-control", "censored", "20 clusters", "100 clusters", "100 weighted", "trials"
DIFFERENCES = "auroc", "intercept", "slope", "observed_over_expected", "sensitivity", "specificity", "net_benefit"
SCORES = *DIFFERENCES, "brier", "nll", "accuracy"
_ROWS = {"common": 200, "rare": 1_000, "sharp": 200}
_CORRELATION = 0.3


def chance(log_odds, law):
    """The true curve, which is no line in the log-odds."""
    mean, spread, _ = LAWS[law]
    standard = (log_odds - mean) / spread
    return expit(mean + spread * (0.85 * standard + 0.1 * np.sqrt(1 + standard**2)) - 0.3)


def rival(log_odds, noise, law):
    """A second model, which sees the same cases less clearly."""
    mean, spread, _ = LAWS[law]
    return expit(mean + 0.2 + 0.8 * (log_odds - mean) + 0.4 * spread * noise)


def sample(law, design, scale, rng):
    """The outcomes, two models' risks, and the keywords for the design."""
    n, (mean, spread, _), cluster, weight = _ROWS[law] * scale, LAWS[law], None, None
    if design[0].isdigit():
        count = int(design.split()[0])
        sizes = rng.lognormal(0, 0.7, count)
        cluster = np.repeat(np.arange(count), np.ceil(3 * n * sizes / sizes.sum()).astype(int))
        draws = math.sqrt(_CORRELATION) * rng.normal(size=(3, count))[:, cluster]
        draws += math.sqrt(1 - _CORRELATION) * rng.normal(size=draws.shape)
    else:
        draws = rng.normal(size=(3, {"case-control": 3 * n, "censored": 2 * n, "trials": n // 4}.get(design, n)))
    log_odds = mean + spread * draws[0]
    y, risks = ndtr(draws[1]) < chance(log_odds, law), np.array([expit(log_odds), rival(log_odds, draws[2], law)])
    if design.endswith("weighted"):
        weight = rng.lognormal(0, 0.5, len(y))
    elif design in ("case-control", "censored"):  # The chance of being seen follows the outcome, as with censoring.
        seen = np.where(y, 1.0, 0.2) if design == "case-control" else np.where(y, rng.uniform(0.4, 1, len(y)), 0.4)
        kept = rng.random(len(y)) < seen
        y, risks, weight = y[kept], risks[:, kept], 1 / seen[kept]
    elif design == "trials":  # A row for each outcome of each item, weighted by its count among 20.
        events = rng.binomial(20, chance(log_odds, law))
        counts, items = np.append(events, 20 - events), np.tile(np.arange(len(y)), 2)
        y, cluster, weight = np.repeat([True, False], len(y))[counts > 0], items[counts > 0], counts[counts > 0]
        risks = risks[:, cluster]
    return y, risks, {"sample_weight": weight, "cluster": cluster}


@cache
def truths(law):
    """Each model's figures in the population, by plain sums over 2^17 evenly spread cases."""
    from scipy.optimize import root
    from scipy.special import ndtri
    from sklearn.metrics import roc_auc_score

    mean, spread, thresholds = LAWS[law]
    draws = ndtri(qmc.Sobol(2, seed=0).random_base2(17).clip(1e-12, 1 - 1e-12)).T
    q, found = chance(mean + spread * draws[0], law), []
    for p in expit(mean + spread * draws[0]), rival(mean + spread * draws[0], draws[1], law):
        x = np.array([np.ones_like(p), logit(p)])
        figures = {
            "auroc": roc_auc_score(np.repeat([1, 0], len(p)), np.tile(p, 2), sample_weight=np.append(q, 1 - q)),
            "brier": np.mean(q * (1 - p) ** 2 + (1 - q) * p**2),
            "nll": -np.mean(q * np.log(p) + (1 - q) * np.log1p(-p)),
            "accuracy": np.mean(np.where(p > 0.5, q, 1 - q)),
            "intercept": root(lambda a, x=x: np.mean(q - expit(a + x[1])), 0).x[0],
            "slope": root(lambda line, x=x: x @ (q - expit(line @ x)) / len(q), [0, 1]).x[1],
            "observed_over_expected": q.sum() / p.sum(),
        }
        for t in thresholds:
            figures[f"sensitivity_at_{t}"] = q[p >= t].sum() / q.sum()
            figures[f"specificity_at_{t}"] = (1 - q)[p < t].sum() / (1 - q).sum()
            figures[f"net_benefit_at_{t}"] = np.mean((p >= t) * (q - (1 - q) * t / (1 - t)))
        found.append(figures)
    return found


class Sketch:
    """The parts of a report that these intervals need. A whole one takes several times as long."""

    view = "positive-class"

    def __init__(self, rows, thresholds):
        pooled, points = (
            PooledRows.of(rows.pairs, cluster_numbers(rows.cluster)[0]),
            ranked.coarsened(rows.pairs.levels),
        )
        risk = _risk_model(rows.pairs, pooled, pooled, points, np.array(thresholds), 0.95)
        self.unbinned = SimpleNamespace(risk=risk, _points=points)
        figures = {name: scoring.mean_loss(rows, name) for name in ("brier", "nll")}
        figures |= {"auroc": ranked.auroc(rows.pairs.levels), "accuracy": rows.pairs.mean(scoring.correct(rows))}
        vars(self).update(figures)
        self.intervals = score_intervals(pooled, points, figures, self.view, 0.95)


def coverage(law, design, scale, replicates):
    """For each measure, the least coverage at its thresholds, among the samples that get an interval.

    The band's is the mean over the curve, and then the least at five fixed risks.
    """
    rng, (mine, theirs), hits = seeded(law, design, scale, replicates), truths(law), {}
    mean, spread, thresholds = LAWS[law]

    def note(key, low, high, truth):
        if low is not None:
            hits.setdefault(key, []).append(np.mean((low <= truth) & (truth <= high)))

    for _ in range(replicates):
        y, risks, keywords = sample(law, design, scale, rng)
        models = [cb.Predictions(y, risk, **keywords) for risk in risks]
        first, second = (Sketch(model, thresholds) for model in models)
        limits = figures_of(first) | vars(first.intervals)
        for key in (key for key in limits if key.startswith(SCORES)):
            note(("own", key), limits[key].low, limits[key].high, mine[key])
        if (curve := first.unbinned.risk.calibration_curve()) and curve.low is not None:
            note(("band", "mean"), curve.low, curve.high, chance(logit(curve.predicted), law))
            for place in (-1, -0.5, 0.5, 1, 1.5):
                if curve.predicted[0] <= (at := expit(mean + spread * place)) <= curve.predicted[-1]:
                    low, high = (np.interp(at, curve.predicted, side) for side in (curve.low, curve.high))
                    note(("band", f"least at {place}"), low, high, chance(logit(at), law))
        samples = matched(models, Binning(), True)[2]
        for key, (_, low, high) in risk_differences({"a": first, "b": second}, samples, 0.05)["b"].items():
            note(("difference", key), low, high, theirs[key] - mine[key])
    rates = {key: np.mean(own) for key, own in hits.items() if len(own) >= replicates / 2}
    columns = [*product(["own"], SCORES), *product(["band"], ["mean", "least"]), *product(["difference"], DIFFERENCES)]
    return [
        min((rate for key, rate in rates.items() if key[0] == kind and key[1].startswith(name)), default=np.nan)
        for kind, name in columns
    ]


def main(replicates=REPLICATES):
    settings = [*product(LAWS, [1]), ("common", 10)]
    cells = [(law, design, scale, replicates) for design in DESIGNS for law, scale in settings]
    rates = np.reshape(run_cells(coverage, cells), (len(DESIGNS), len(settings), -1))
    names = "AUROC", "Intercept", "Slope", "O/E", "Sensitivity", "Specificity", "Net benefit"
    tables = {"One model": (*names, "Brier", "NLL", "Accuracy", "Band", "Band at its worst"), "Differences": names}
    for (title, header), part in zip(tables.items(), np.split(rates, [len(SCORES) + 2], axis=2), strict=True):
        rows = [
            [design, *(f"{100 * np.nanmedian(own):.1f}, {100 * np.nanmin(own):.1f}" for own in cell.T)]
            for design, cell in zip(DESIGNS, part, strict=True)
        ]
        print_table([f"{title}, coverage %: median, least", *header], rows)
    return int(np.nanmin(rates) < 0.94 - 3 * math.sqrt(0.06 * 0.94 / replicates))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
