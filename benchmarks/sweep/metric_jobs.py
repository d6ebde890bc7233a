"""The metrics that return one number, and `Predictions`."""

import calibration
import numpy as np
import relplot
import torch
from model_diagnostics.scoring import SquaredError, decompose
from netcal import metrics as netcal
from sklearn import metrics as sklearn
from sklearn.calibration import calibration_curve
from statsmodels.nonparametric.smoothers_lowess import lowess
from torchmetrics.functional import classification as torchmetrics

import calibrant as cb
from benchmarks.sweep.cases import SIZES
from benchmarks.sweep.jobs import Job, Peer, always


def is_not_largest_twist(case):
    """All metrics share their way in, so only some take every container at the largest size."""
    return case.twist in ("", "ties", "sorted", "weights") or case.n < SIZES[case.columns][-1]


def has_few_columns(case):
    """Each class costs 60 microseconds in Python, so one size is enough to show 100,000."""
    return is_not_largest_twist(case) and (case.columns < 100_000 or (case.n, case.kind) == (10, "probs"))


def ours(name, *peers, takes=is_not_largest_twist, **options):
    function = getattr(cb, name.split()[0])
    return Job(name, lambda case: function(case.y, **case.inputs, **options), peers, takes)


def is_matrix(case):
    return case.columns > 1


def at_most(cells):
    return lambda case: case.cells <= cells


def pairs(case):
    """What is binned: outcomes and values."""
    y, p = case.numpy()
    if case.columns == 1:
        return y, p
    winners = p.argmax(axis=1)
    return (winners == y).astype(np.int64), p[np.arange(len(p)), winners]


def tensor_pairs(case):
    y, scores = case.tensors()
    if case.columns == 1:
        return scores.sigmoid() if case.kind == "logits" else scores, y
    values, winners = (scores.softmax(1) if case.kind == "logits" else scores).max(1)
    return values, (winners == y).long()


def torchmetrics_error(norm):
    def call(case):
        y, scores = case.tensors()
        if case.columns == 1:
            return float(torchmetrics.binary_calibration_error(scores.float(), y, norm=norm))
        return float(torchmetrics.multiclass_calibration_error(scores, y, case.columns, norm=norm))

    # It gives a confidence of 1 a bin of its own, and sums in float32.
    return Peer("torchmetrics", call, tolerance=None if norm == "max" else 1e-2)


def netcal_error(metric):
    def call(case):
        y, p = case.numpy()
        return metric(15).measure(p, y)

    # It takes two columns, and a sample with two labels, as the positive class's.
    return Peer("netcal", call, lambda case: case.columns != 2, None if metric is netcal.MCE else 1e-2)


def uncertainty_calibration(function, mode, tolerance=1e-2):
    def call(case):
        y, p = case.numpy()
        return function(p, y, num_bins=15, mode=mode)

    return Peer("uncertainty-calibration", call, lambda case: is_matrix(case) and case.cells <= 2e5, tolerance)


def equal_mass_curve(case):
    return np.abs(np.subtract(*calibration_curve(*pairs(case), n_bins=15, strategy="quantile"))).mean()


def sklearn_score(function, **options):
    def call(case):
        labels = {"labels": np.arange(case.columns)} if is_matrix(case) else {}
        halving = {"scale_by_half": not is_matrix(case)} if function is sklearn.brier_score_loss else {}
        return function(*case.numpy(), sample_weight=case.weights, **labels, **halving)

    return Peer("scikit-learn", call, at_most(1e7), has_weights=True, **options)


def torch_nll(case):
    y, scores = case.tensors()
    if case.columns == 1:
        loss = torch.nn.functional.binary_cross_entropy
        loss = loss if case.kind == "probs" else torch.nn.functional.binary_cross_entropy_with_logits
        return float(loss(scores, y.to(scores.dtype)))
    return float(torch.nn.functional.cross_entropy(scores, y))


def ranking(name, sklearn_function, torchmetrics_function):
    return ours(
        name,
        Peer("scikit-learn", lambda c: sklearn_function(*pairs(c), sample_weight=c.weights), has_weights=True),
        # With one outcome it gives 0, where the others give NaN.
        Peer("torchmetrics", lambda case: float(torchmetrics_function(*tensor_pairs(case))) or np.nan),
    )


def statsmodels_ici(case):
    y, p = pairs(case)
    return np.abs(lowess(y, p, it=0, delta=0.01 * np.ptp(p), return_sorted=False) - p).mean()


def miscalibration(case):
    y, p = (array.astype(np.float64) for array in pairs(case))
    return decompose(y, p, weights=case.weights, scoring_function=SquaredError())["miscalibration"][0]


JOBS = [
    ours("ece", torchmetrics_error("l1"), netcal_error(netcal.ECE), takes=always),
    ours("ece (equal mass)", Peer("scikit-learn", equal_mass_curve, tolerance=None), strategy="quantile"),
    ours("mce", torchmetrics_error("max"), netcal_error(netcal.MCE)),
    ours("rms_error", torchmetrics_error("l2")),
    ours("overconfidence_error"),
    ours("classwise_ece", uncertainty_calibration(calibration.get_ece, "marginal")),
    ours("ace", uncertainty_calibration(calibration.get_ece_em, "marginal", None), takes=has_few_columns),
    ours("tace", takes=has_few_columns),
    ours("brier", sklearn_score(sklearn.brier_score_loss)),
    ours(
        "nll",
        sklearn_score(sklearn.log_loss, tolerance=None),  # It clips.
        Peer("PyTorch", torch_nll, lambda case: case.columns == 1 or case.kind == "logits", None),
        takes=always,
    ),
    ranking("auroc", sklearn.roc_auc_score, torchmetrics.binary_auroc),
    ranking("average_precision", sklearn.average_precision_score, torchmetrics.binary_average_precision),
    ours("smooth_ece", Peer("relplot", lambda case: relplot.smECE(*pairs(case)[::-1]), tolerance=None)),
    ours(
        "kernel_calibration_error",
        Peer("netcal", lambda case: netcal.MMCE().measure(*case.numpy()[::-1]), lambda case: case.n <= 1e3, None),
    ),
    ours("ici", Peer("statsmodels", statsmodels_ici, lambda case: case.n <= 1e5 and case.twist != "ties", None)),
    Job(
        "brier_decomposition",
        lambda case: cb.brier_decomposition(case.y, **case.inputs).mcb,
        (Peer("model-diagnostics", miscalibration, has_weights=True),),
    ),
    ours("Predictions"),
]
