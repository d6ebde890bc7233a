"""False alarms and power of a report's verdict. Fails over 6% false alarms, or under its targets for power."""

import sys
from functools import cache
from itertools import product

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, rel_entr

from calibrant import Accumulator, Binning, Predictions
from calibrant.evaluation.builder import Context, Request, build_report
from calibrant.evaluation.rows import report_on
from calibrant.stats.classwise import ClassProbabilities, whole_vector
from calibrant.streaming.evidence import TotalsEvidence
from simulations.clusters import SIZES, draw_clusters, shared_normal
from simulations.false_alarms import calibrated_classifier
from simulations.populations import LAWS, WEIGHTINGS, Population
from simulations.runner import print_table, run_cells, seeded

REPLICATES = 400
LEVEL, MOST_ALARMS = 0.05, 0.06
_REQUEST = Request(Binning(), classwise=None, has_sweep=False, has_unbinned=False)

# How the log-odds are off, given them and each row's place (0 to 1) in the summed variance c (1 - c).
FAULTS = {
    "over": lambda z, _: -z,
    "under": lambda z, _: z,
    "shift": lambda z, _: np.ones_like(z),
    "bend": lambda _, place: np.cos(2 * np.pi * place),
    "local, 30%": lambda _, place: 1.0 * (np.abs(place - 0.4) < 0.15),
    "local, 10%": lambda _, place: -1.0 * (np.abs(place - 0.6) < 0.05),
    "wave": lambda _, place: np.sin(4 * np.pi * place),
    "tail": lambda z, _: -np.sign(z) * (np.abs(z) > np.quantile(np.abs(z), 0.7)),
}
MODELS = {"balanced": (0, 1.5), "skewed": (-2, 1.2), "accurate": (3, 2), "near certain": (5, 2.5), "rare": (-4, 1)}


def verdict_of(rows, is_streamed=False):
    """The report without the parts that no test needs."""
    if not is_streamed:
        return report_on(rows, _REQUEST)
    total = Accumulator()
    total.update(rows)
    return build_report(TotalsEvidence(total._filled(), Context(), _REQUEST))


def independent(law, weighting, n, rng):
    outcome, confidence, weight = Population(law, "calibrated", weighting).sample(n, rng)
    return verdict_of(Predictions(outcome, confidence, sample_weight=weight)).p_value


def clustered(law, correlation, sizes, count, is_streamed, rng):
    clusters = draw_clusters(sizes, count, 30, rng)
    normals = shared_normal(clusters, 0.3, rng), shared_normal(clusters, correlation, rng)
    rows = Predictions(*Population(law, "calibrated").from_normals(*normals), cluster=clusters)
    return verdict_of(rows, is_streamed).p_value


def in_groups(law, count, rng):
    outcome, confidence, _ = Population(law, "calibrated").sample(200 * count, rng)
    return verdict_of(Predictions(outcome, confidence, by=np.arange(200 * count) % count)).p_value


def of_classes(n_classes, sharpness, weighting, is_streamed, rng):
    return verdict_of(calibrated_classifier(n_classes, sharpness, weighting, 400, rng), is_streamed).p_value


def of_vectors(n_classes, sharpness, weighting, n, rng):
    matrix = ClassProbabilities(calibrated_classifier(n_classes, sharpness, weighting, n, rng))
    return whole_vector(matrix, None, rng).p_value


def of_clustered_vectors(n_classes, sharpness, count, rng):
    """A cluster's rows have similar logits, and share the noise that picks their labels half of the time."""
    clusters = draw_clusters("unequal", count, 10, rng)
    shape = len(clusters), n_classes
    logits = sharpness * (rng.normal(0, 0.8, (count, n_classes))[clusters] + rng.normal(0, 0.6, shape))
    noise = np.where(rng.random((shape[0], 1)) < 0.5, rng.gumbel(size=shape)[clusters], rng.gumbel(size=shape))
    matrix = ClassProbabilities(Predictions((logits + noise).argmax(axis=1), logits=logits))
    return whole_vector(matrix, clusters, rng).p_value


def alarms(draw, cell, replicates):
    rng = seeded(draw.__name__, cell, replicates)
    return np.mean([(draw(*cell, rng) or 1) <= LEVEL for _ in range(replicates)])


def settled_alarms(draw, cell, replicates):
    """A close call is rerun on eight times as many fresh samples, and that run stands."""
    rate = alarms(draw, cell, replicates)
    return rate if rate <= MOST_ALARMS else alarms(draw, cell, 8 * replicates)


@cache
def faulty_model(model, fault, n):
    """Stated and true chances, so far apart that twice the Kullback-Leibler divergence of the n rows is 11."""
    z = np.sort(seeded(model, n).normal(*MODELS[model], n))
    stated = expit(z)
    place = np.cumsum(stated * (1 - stated)) / np.sum(stated * (1 - stated))

    def truth(size):
        return expit(z + size * FAULTS[fault](z, place))

    def excess(size):
        return 2 * np.sum(rel_entr(truth(size), stated) + rel_entr(1 - truth(size), 1 - stated)) - 11

    return stated, truth(brentq(excess, 0, 20))


def power(stated, truth, rng, replicates):
    """Of the ECE's test, and of the verdict."""
    reports = (verdict_of(Predictions(rng.random(len(truth)) < truth, stated)) for _ in range(replicates))
    return np.mean([(report.ece.p_value <= LEVEL, report.p_value <= LEVEL) for report in reports], axis=0)


def power_against(model, fault, replicates):
    return power(*faulty_model(model, fault, 2_000), seeded(model, fault), replicates)


def power_when_rare(replicates):
    """20,000 rows at a base rate of 0.5%, whose stated log-odds spread twice as far as the true ones."""
    rng = seeded("rare outcome")
    spread = rng.normal(0, 0.5, 20_000)
    stated, truth = expit(2 * spread + logit(0.005) - 0.5), expit(spread + logit(0.005) - 0.125)
    return power(stated, truth, rng, replicates)


def designs():
    weightings, laws = ("none", "lognormal", "class thinned"), ("uniform", "beta", "rare")
    in_clusters = [*product(laws, [0.3], SIZES, (20, 200))]
    return [
        ("Independent rows", independent, product(LAWS, ["none"], (100, 2_000))),
        ("Weighted rows", independent, product(LAWS, WEIGHTINGS[1:], [1_000])),
        ("Clusters", clustered, [(*cell, False) for cell in in_clusters]),
        ("Clusters, from running totals", clustered, [(*cell, True) for cell in in_clusters[::3]]),
        ("With 4 groups", in_groups, product(laws, [4])),
        ("With the classes and the whole vector", of_classes, product((3, 10), [2], weightings, [False])),
        ("With the classes, from running totals", of_classes, product((3, 10), [2], weightings, [True])),
        ("The whole vector alone", of_vectors, product((3, 10), (1, 6), weightings, [300])),
        ("The whole vector alone, in clusters", of_clustered_vectors, product((3, 10), (1, 6), (20, 50))),
    ]


def main(replicates=REPLICATES):
    rows, worst = [], 0.0
    for name, draw, grid in designs():
        rates = run_cells(settled_alarms, [(draw, cell, replicates) for cell in grid])
        rows.append([name, len(rates), *(f"{100 * x:.1f}" for x in np.quantile(rates, [0, 0.5, 1]))])
        worst = max(worst, *rates)
    print_table(["False alarms", "Cells", "Least %", "Median %", "Most %"], rows)
    cells = [(model, fault, replicates) for fault, model in product(FAULTS, MODELS)]
    powers = np.reshape(run_cells(power_against, cells), (len(FAULTS), -1, 2)).mean(axis=1)
    mean, rare = powers.mean(axis=0), power_when_rare(replicates)
    columns = np.vstack([powers, mean, rare]).T
    rows = [[name, *(f"{100 * x:.0f}" for x in own)] for name, own in zip(("ECE", "Verdict"), columns, strict=True)]
    print_table(["Power %", *map(str.capitalize, FAULTS), "Mean", "Rare outcome"], rows)
    return int(worst > MOST_ALARMS or mean[1] < 0.6 or rare[1] < 0.95)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
