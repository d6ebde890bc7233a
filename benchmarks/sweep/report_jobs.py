"""Reports, comparisons, gates and accumulators, and what is made from them.

No peer makes a whole report. It is raced against the least that gives its headline figures from torchmetrics: the ECE
with an interval from 100 resamples, the AUROC and the squared error, for all rows and for each group.
"""

import tempfile
from functools import cache
from pathlib import Path

import calibration
import numpy as np
import relplot
import torch
from matplotlib import pyplot
from netcal.presentation import ReliabilityDiagram
from torchmetrics.classification import BinaryCalibrationError, MulticlassCalibrationError
from torchmetrics.functional.classification import binary_auroc, binary_calibration_error

import calibrant as cb
from benchmarks.sweep.jobs import Job, Peer
from benchmarks.sweep.metric_jobs import pairs, tensor_pairs

_RESAMPLES = 100
_FOLDER = tempfile.TemporaryDirectory()
SAVED, FIGURE = Path(_FOLDER.name, "total.json"), Path(_FOLDER.name, "figure.png")


def is_plain(case):
    """One kind of score for each shape, with the twists that reach past the input checks."""
    return case.twist in ("", "float16", "ties", "sorted", "weights") and (case.kind == "probs") == (case.columns == 1)


def is_vector(case):
    return is_plain(case) and case.columns == 1


def is_basic(case):
    return is_plain(case) and not case.twist and case.columns in (1, 10)


def is_usual(case):
    return is_basic(case) and 1e4 < case.n <= 1e5


@cache
def numbers(n, count):
    return np.random.default_rng(count).integers(0, count, n)


def resamples(n, clusters=None):
    if clusters is None:
        return (torch.randint(n, (n,)) for _ in range(_RESAMPLES))
    clusters, count = torch.from_numpy(clusters), int(clusters.max()) + 1
    times_drawn = (torch.randint(count, (count,)).bincount(minlength=count) for _ in range(_RESAMPLES))
    return (torch.repeat_interleave(times[clusters]) for times in times_drawn)


def ece_of(values, outcomes, rows=slice(None)):
    return float(binary_calibration_error(values[rows].float(), outcomes[rows], validate_args=False))


def figures(values, outcomes, clusters=None):
    np.quantile([ece_of(values, outcomes, rows) for rows in resamples(len(values), clusters)], [0.025, 0.975])
    binary_auroc(values, outcomes, validate_args=False), (values - outcomes).square().mean()
    return ece_of(values, outcomes)


def evaluate(name, takes, *others, groups=None, clusters=None):
    """`groups` and `clusters` give their number from that of the rows."""

    def keys(case):
        counts = {"by": groups, "cluster": clusters}
        return {key: numbers(case.n, count(case.n)) for key, count in counts.items() if count}

    def peer(case):
        (values, outcomes), given = tensor_pairs(case), keys(case)
        for group in np.unique(given["by"]) if groups else ():
            rows = np.flatnonzero(given["by"] == group)
            figures(values[rows], outcomes[rows], given["cluster"][rows] if clusters else None)
        return figures(values, outcomes, given.get("cluster"))

    def is_raced(case):
        return case.n <= 1e5 and (not groups or groups(case.n) <= 10)

    bootstrap = Peer("torchmetrics, resampled", peer, is_raced, 1e-2)
    return Job(name, lambda c: cb.evaluate(c.y, **c.inputs, **keys(c)).ece.value, (bootstrap, *others), takes)


def uncertainty_calibration(case):
    y, p = case.numpy()
    return calibration.get_calibration_error_uncertainties(p, y, p=1, mode="top-label")


def with_labels(case):
    """A matrix's scores as each class's own log-odds."""
    return case.arrays[0][:, None] == np.arange(case.columns), case.scores


def each_label(given):
    return [figures(z.sigmoid(), y.long()) for y, z in zip(*(torch.from_numpy(a.T) for a in given), strict=True)]


def models(case):
    """The case, and the inputs of a second model on the same rows."""
    other = case.inputs | {case.kind: case.scores**1.1 if case.kind == "probs" else case.scores * 0.9}
    return case, other


def compare(given):
    case, other = given
    return cb.compare(cb.Predictions(case.y, **case.inputs), cb.Predictions(case.y, **other))


def paired_resamples(given):
    case = given[0]
    first, second = tensor_pairs(case), tensor_pairs(case)  # The second model's work is the same.
    return np.quantile([ece_of(*first, rows) - ece_of(*second, rows) for rows in resamples(case.n)], [0.025, 0.975])


def check(given):
    case, other = given
    return cb.check(case.y, **case.inputs, max_ece=0.05, min_accuracy=0.5, baseline=cb.Predictions(case.y, **other))


def filled(case, size=None):
    total, size = cb.Accumulator(), size or case.n
    for start in range(0, case.n, size):
        part = slice(start, start + size)
        total.update(case.y[part], **{name: column[part] for name, column in case.inputs.items()})
    return total


def batches(name, size, takes):
    def peer(case):
        y, scores = case.tensors()
        metric = BinaryCalibrationError() if case.columns == 1 else MulticlassCalibrationError(case.columns)
        for batch in zip(scores.split(size), y.split(size), strict=True):
            metric.update(*batch)
        return float(metric.compute())

    race = Peer("torchmetrics", peer, lambda case: case.twist != "float16", 1e-2)
    return Job(name, lambda case: filled(case, size).point_values()["ece"], (race,), takes)


def saved(case):
    filled(case).save(SAVED)


def report(case, **keys):
    return cb.evaluate(case.y, **case.inputs, **keys)


def grouped_report(case):
    return report(case, by=numbers(case.n, 1_000))


def drawn_by(draw):
    def call(case):
        draw(case).savefig(FIGURE, dpi=300)
        pyplot.close("all")

    return call


def relplot_diagram(case):
    return relplot.rel_diagram_binned(*pairs(case)[::-1])[0]


def netcal_diagram(case):
    return ReliabilityDiagram(15).plot(*case.numpy()[::-1])


def raced(call, most_rows=1e5):
    return (Peer("torchmetrics, resampled", call, lambda case: case.n <= most_rows, None),)


OUTPUTS = {
    "to_dict": cb.Report.to_dict,
    "str": str,
    "to_html": cb.Report.to_html,
    "results_table": lambda made: cb.results_table(made).to_latex(),
    "methods_paragraph": cb.methods_paragraph,
}

JOBS = [
    evaluate(
        "evaluate",
        lambda case: is_plain(case) or not case.twist,
        Peer("uncertainty-calibration", uncertainty_calibration, lambda c: c.columns > 1 and c.cells <= 1e4, None),
    ),
    evaluate("evaluate (10 groups)", is_basic, groups=lambda n: 10),
    evaluate("evaluate (groups of 100 rows)", is_basic, groups=lambda n: n // 100),
    evaluate("evaluate (50 clusters)", is_basic, clusters=lambda n: 50),
    evaluate("evaluate (clusters of 3 rows)", is_basic, clusters=lambda n: n // 3),
    evaluate("evaluate (groups that share clusters)", is_basic, groups=lambda n: n // 500, clusters=lambda n: n // 9),
    Job(
        "evaluate_multilabel",
        lambda given: cb.evaluate_multilabel(given[0], logits=given[1]),
        (Peer("torchmetrics, resampled", each_label, lambda case: case.columns <= 10 and case.n <= 1e3, None),),
        lambda case: is_plain(case) and not case.twist and 1 < case.columns <= 1_000 and case.cells <= 5e6,
        with_labels,
    ),
    Job("compare", compare, raced(paired_resamples), is_plain, models),
    Job("check", check, raced(paired_resamples), is_basic, models),
    batches("Accumulator.update (65,536 rows)", 65_536, is_plain),
    Job("Accumulator +", lambda total: total + total, (), is_basic, filled),
    Job("Accumulator.report", cb.Accumulator.report, (), is_vector, filled),
    Job("Accumulator.save", lambda total: total.save(SAVED), (), is_basic, filled),
    Job("Accumulator.load", lambda _: cb.Accumulator.load(SAVED), (), is_basic, saved),
    Job(
        "evaluate and plot",
        lambda case: report(case).plot(FIGURE),
        tuple(
            Peer(name, drawn_by(draw), tolerance=None)
            for name, draw in (("relplot", relplot_diagram), ("netcal", netcal_diagram))
        ),
        is_basic,
    ),
    *(Job(name, call, (), is_usual, report) for name, call in OUTPUTS.items()),
    *(Job(f"{name} (1,000 groups)", call, (), is_usual, grouped_report) for name, call in OUTPUTS.items()),
]
