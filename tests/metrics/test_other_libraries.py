"""The settings that reproduce torchmetrics and netcal, and the cases that no setting does."""

import numpy as np
import pytest
import reference
from pytest import approx
from scipy.special import softmax
from sklearn import metrics
from sklearn.calibration import calibration_curve

import calibrant as cb

Y, LOGITS = reference.classifier(3_000, 5, temperature=1.6)
PROBS = softmax(LOGITS, axis=1)
EVENT, RISK = (Y == 0).astype(int), PROBS[:, 0]


def torchmetrics_error(y, scores, **options):
    import torch
    from torchmetrics.functional import calibration_error

    scores = torch.from_numpy(np.asarray(scores))
    task = {"task": "binary"} if scores.ndim == 1 else {"task": "multiclass", "num_classes": scores.shape[1]}
    return float(calibration_error(scores, torch.from_numpy(np.asarray(y)), **task, **options))


@pytest.mark.frameworks
@pytest.mark.parametrize(("norm", "ours"), [("l1", cb.ece), ("max", cb.mce), ("l2", cb.rms_error)])
def test_torchmetrics(norm, ours):
    on_edges = np.ceil(RISK * 3) / 4
    for y, p, n_bins in ((Y, PROBS, 15), (EVENT, RISK, 15), (EVENT, on_edges, 2)):
        assert ours(y, p, n_bins=n_bins, closed="left") == approx(
            torchmetrics_error(y, p, norm=norm, n_bins=n_bins), abs=1e-5
        )


@pytest.mark.frameworks
def test_where_torchmetrics_differs():
    certain = [1, 0], [0.95, 1.0]
    assert (torchmetrics_error(*certain), cb.ece(*certain, closed="left")) == approx((0.525, 0.475))
    assert torchmetrics_error([0, 1], [0.3, 0.8]) == approx(cb.ece([0, 1], [0.3, 0.8]))
    assert torchmetrics_error([0, 1], [0.3, 0.8]) != approx(cb.ece([0, 1], logits=[0.3, 0.8]))
    y, p = np.tile(np.arange(20) < 17, 1_500_000).astype(np.int64), np.full(30_000_000, 0.9, np.float32)
    assert (torchmetrics_error(y, p), cb.ece(y, p)) == approx((0, 0.05), abs=1e-6)


@pytest.mark.frameworks
def test_netcal():
    from netcal.metrics import ACE, ECE, MCE

    two_columns = np.column_stack([1 - RISK, RISK])
    for y, p, view in ((Y, PROBS, {}), (EVENT, RISK, {}), (EVENT, two_columns, {"pos_label": 1})):
        report = cb.evaluate(y, p, n_bins=10, closed="left", **view)
        ours = report.ece.value, report.mce, np.mean([abs(b.gap) for b in report.bins])
        assert ours == approx([measure().measure(p, y) for measure in (ECE, MCE, ACE)], abs=1e-12)
    y, p = np.array([1, 0]), np.array([0.3, 0.35])
    assert (ECE().measure(p, y), cb.ece(y, p, n_bins=10, closed="left")) == approx((0.525, 0.175))


def test_where_scikit_learn_differs():
    y, p = [1, 0], [5 / 6, 0.9]
    assert (len(calibration_curve(y, p, n_bins=6)[0]), len(cb.evaluate(y, p, n_bins=6).bins)) == (1, 2)
    assert np.isfinite(metrics.log_loss([1, 0], [0, 0.5])) and cb.nll([1, 0], [0, 0.5]) == np.inf
    two_columns = np.column_stack([1 - RISK, RISK])
    assert cb.brier(EVENT, two_columns, per_class=True) == approx(metrics.brier_score_loss(EVENT, two_columns))
