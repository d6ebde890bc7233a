"""The torchmetrics metric and the calibrator layer. PyTorch is imported late, so that the plain tests can collect."""

import copy
import json
import os
import pickle
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import reference
from scipy.special import expit, softmax

import calibrant as cb

pytestmark = pytest.mark.frameworks


@pytest.fixture
def torch():
    import torch

    return torch


def metric(*arguments, **options):
    from calibrant.integrations.torchmetrics import CalibrationMetric

    return CalibrationMetric(*arguments, **options)


def layer(*arguments, **options):
    from calibrant.integrations.torch import CalibratorModule

    return CalibratorModule(*arguments, **options)


def classifier(n=1000, n_classes=7):
    import torch

    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (n, n_classes))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return torch.tensor(2 * logits + np.linspace(0, 1, n_classes), dtype=torch.float32), torch.tensor(y)


def test_a_collection_gives_torchmetrics_own_values_for_batches_and_epochs(torch):
    from torchmetrics import MetricCollection
    from torchmetrics.classification import MulticlassCalibrationError

    logits, y = classifier()
    y[::9] = -100
    together = MetricCollection(
        {
            "ours": metric("logits", ["ece", "mce", "nll"], ignore_index=-100),
            "coarse": metric("logits", n_bins=1, ignore_index=-100),
            "l1": MulticlassCalibrationError(7, ignore_index=-100),
        }
    )
    for _ in range(2):
        together.reset()
        together.update(logits[:300].requires_grad_(), y[:300])
        batch = together(logits[300:600], y[300:600])
        together.update(logits[600:], y[600:])
        epoch = together.compute()
        for values, rows in ((batch, slice(300, 600)), (epoch, slice(None))):
            largest = MulticlassCalibrationError(7, norm="max", ignore_index=-100)(logits[rows], y[rows])
            expected = values["l1"], largest, torch.nn.functional.cross_entropy(logits[rows], y[rows])
            np.testing.assert_allclose(
                [values[name] for name in ("ece", "mce", "nll")], [x.item() for x in expected], atol=2e-6
            )
    kept = y >= 0
    gap = logits[kept].softmax(1).amax(1).mean() - (logits.argmax(1) == y)[kept].float().mean()
    assert epoch["coarse"].item() == pytest.approx(gap.item(), abs=1e-6)
    assert together["ours"].report().left_out == {"ignored label": 112}


def test_a_collection_never_shares_totals_between_settings(torch):
    from torchmetrics import MetricCollection

    together = MetricCollection({"all": metric("confidence"), "right": metric("confidence", ignore_index=0)})
    together.update(torch.tensor([0.75]), torch.tensor([1]))
    together.update(torch.tensor([0.75]), torch.tensor([0]))
    together.update(torch.tensor([0.75]), torch.tensor([1]))
    assert together.compute() == pytest.approx({"all": 0.75 - 2 / 3, "right": 0.25})


def test_state_is_fixed_in_size_and_sums_where_float32_stalls(torch):
    ece, sizes = metric("probs"), set()
    probs, y = torch.full((1_000_000,), 0.75), (torch.arange(1_000_000) % 10 < 7).long()
    for _ in range(30):
        ece.update(probs, y)
        sizes.add(len(pickle.dumps(ece.totals)))
    assert ece.compute().item() == pytest.approx(0.05, abs=1e-12)
    assert len(sizes) == 1


def test_casting_the_model_changes_nothing(torch):
    (logits, y), ece = classifier(), metric("logits")
    model = torch.nn.ModuleList([torch.nn.Linear(1, 1), ece])
    ece.update(logits[:500], y[:500])
    half = ece.compute()
    model.to(torch.bfloat16)
    assert ece.compute() == half
    ece.set_dtype(torch.float16)
    with torch.inference_mode():
        ece.update(logits[500:], y[500:])
    assert ece.compute().item() == pytest.approx(cb.ece(y, logits=logits), abs=1e-12)


def test_it_is_copied_merged_and_checkpointed_with_its_totals(torch):
    (logits, y), head, tail, resumed = classifier(), metric("logits"), metric("logits"), metric("logits")
    weights = torch.linspace(1, 3, 1000)
    head.update(logits[:400], y[:400], weights[:400])
    tail.update(logits[400:], y[400:], weights[400:])
    assert not head.state_dict()
    head.persistent(True)
    resumed.load_state_dict(head.state_dict())
    for other in (resumed, head.clone(), pickle.loads(pickle.dumps(head))):
        other.update(logits[:0], y[:0])
        other.compute()
        other.merge_state(tail)
        assert other.compute().item() == pytest.approx(cb.ece(y, logits=logits, sample_weight=weights), abs=1e-12)
    assert head.totals.n == 400
    with pytest.raises(cb.InputError, match="same settings"):
        metric("logits", n_bins=10).merge_state(tail)


def test_a_batch_with_nothing_to_measure_is_nan_and_a_bad_one_is_refused(torch):
    ece = metric("logits", ignore_index=-100, class_axis=-1)
    assert ece(torch.zeros(2, 5, 5), torch.full((2, 5), -100)).isnan()
    assert ece.compute().isnan()
    with pytest.raises(cb.InputError, match="NaN"):
        ece.update(torch.full((2, 5, 5), torch.nan), torch.zeros(2, 5, dtype=int))
    assert ece(torch.zeros(2, 5, 5), torch.zeros(2, 5, dtype=int)).item() == pytest.approx(0.8)


def one_rank(rank, store):
    import torch.distributed as distributed

    os.environ["GLOO_SOCKET_IFNAME"] = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    (logits, y), ece = classifier(), metric("logits")
    if rank == 0:
        ece.update(logits[:600], y[:600])
    with_one_empty = ece.compute().item()
    own = slice(600 + 200 * rank, 800 + 200 * rank)
    ece.update(logits[own], y[own])
    print(json.dumps([with_one_empty, ece.compute().item(), ece.report().n, ece.totals.n]))
    distributed.destroy_process_group()


def test_two_gloo_ranks_agree_with_one_process(tmp_path):
    def run(rank):
        command = [sys.executable, __file__, str(rank), tmp_path / "store"]
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.run(
            command, stdout=subprocess.PIPE, check=True, timeout=300, env=variables
        ).stdout.splitlines()[-1]

    with ThreadPoolExecutor(2) as pool:
        first, second = map(json.loads, pool.map(run, range(2)))
    logits, y = classifier()
    shared = [cb.ece(y[:600], logits=logits[:600]), cb.ece(y, logits=logits), 1000]
    assert first == pytest.approx([*shared, 800], abs=1e-12)
    assert second == pytest.approx([*shared, 200], abs=1e-12)


@pytest.mark.parametrize("method", ["none", "temperature", "vector", "matrix"])
def test_the_layer_gives_the_calibrators_probabilities(torch, method):
    logits, y = classifier()
    calibrator = cb.fit_calibrator(y, logits=logits, method=method)
    model = torch.nn.Sequential(layer(calibrator))
    logits[0, 3], logits[1, 2] = -torch.inf, 1e4
    expected = calibrator.predict_proba(logits=logits)
    np.testing.assert_allclose(model(logits).softmax(1), expected, atol=2e-6)
    np.testing.assert_allclose(torch.export.export(model, (logits,)).module()(logits).softmax(1), expected, atol=2e-6)

    half = logits.bfloat16()
    with torch.autocast("cpu"):
        out = copy.deepcopy(model).to(torch.bfloat16)(half)
    np.testing.assert_allclose(out.softmax(1), calibrator.predict_proba(logits=half), atol=2e-6)

    images = layer(calibrator, class_axis=1)(logits.reshape(10, 10, 10, 7).movedim(-1, 1))
    np.testing.assert_allclose(images.softmax(1).movedim(1, -1).reshape(-1, 7), expected, atol=2e-6)
    assert torch.autograd.gradcheck(model, logits[2:5].double().requires_grad_())


@pytest.mark.parametrize("method", ["temperature", "vector", "matrix", "platt", "beta"])
def test_the_layer_takes_log_odds(torch, method):
    logits, y = classifier(n_classes=2)
    odds = (logits[:, 1] - logits[:, 0]).double()
    odds[0] = 0
    calibrator = cb.fit_calibrator(y, expit(odds.numpy() / 2), method=method)
    model = layer(calibrator)
    np.testing.assert_allclose(model(odds).sigmoid(), calibrator.predict_proba(expit(odds.numpy())), atol=2e-6)
    assert torch.autograd.gradcheck(model, odds[:3].requires_grad_())


def test_the_layer_keeps_the_limit_that_mends_a_certain_error(torch):
    logits, y = classifier()
    logits[0, y[0]] = -torch.inf
    with pytest.warns(UserWarning, match="probability 0"):
        calibrator = cb.fit_calibrator(y, logits=logits)
    np.testing.assert_allclose(
        softmax(layer(calibrator)(logits).numpy(), 1), calibrator.predict_proba(logits=logits), 1e-5
    )


def test_the_layer_refuses_what_it_would_get_wrong(torch):
    logits, y = classifier(n_classes=2)
    with pytest.raises(cb.InputError, match="not a layer"):
        layer(cb.fit_calibrator(y, logits=logits, method="isotonic"))
    with pytest.raises(cb.InputError, match="two classes"):
        layer(cb.fit_calibrator(classifier()[1], logits=classifier()[0], method="platt"))
    with pytest.raises(cb.InputError, match="class_axis"):
        layer(cb.fit_calibrator(y, logits=logits))(logits.T)


def test_small_batches_count_as_they_were_when_given(torch):
    logits, y = classifier(40_000)
    ours, reused = metric("logits", ["ece", "nll"]), (torch.empty(32, 7), torch.empty(32, dtype=torch.int64))
    for scores, labels in zip(logits.split(32), y.split(32), strict=True):
        ours.update(reused[0].copy_(scores), reused[1].copy_(labels))
    correct, confidence, _, nll = reference.logit_rows(y.numpy(), logits.numpy())
    for each in (pickle.loads(pickle.dumps(ours)), ours):
        assert each.compute()["ece"].item() == pytest.approx(reference.ece(correct, confidence), abs=1e-6)
        assert each.compute()["nll"].item() == pytest.approx(nll.mean(), abs=1e-6)
    ours.update(*reused)
    ours.reset()
    assert ours.totals.n == 0


@pytest.mark.parametrize("ignore_index", [None, -100])
def test_a_bad_small_batch_is_refused_at_once_and_the_others_are_kept(torch, ignore_index):
    logits, y = classifier(100)
    logits[43, 2] = torch.nan
    ours = metric("logits", ignore_index=ignore_index)
    for k, batch in enumerate(zip(logits.split(20), y.split(20), strict=True)):
        with pytest.raises(cb.InputError, match=r"row 3 .* column 2") if k == 2 else nullcontext():
            ours.update(*batch)
    assert ours.totals.n == 80


def test_what_would_share_its_state_is_refused_and_it_plots(torch):
    from torchmetrics import MetricCollection
    from torchmetrics.wrappers import Running

    with pytest.raises(ValueError, match="full_state_update"):
        Running(metric("logits"))
    together = MetricCollection({"a": metric("logits"), "b": metric("logits", "nll")}, compute_groups=[["a", "b"]])
    together.update(*classifier())
    with pytest.raises(cb.InputError, match="compute_groups"):
        together.compute()
    _, ax = together["a"].plot()
    assert ax.lines[0].get_ydata().item() == together["a"].compute().item()


def test_two_columns_mean_class_1_unless_the_view_is_top_label(torch):
    probs, y = torch.tensor([[0.75, 0.25], [0.25, 0.75]]), torch.tensor([1, 1])
    for view, expected in ((None, 0.5), ("top-label", 0.25)):
        ours = metric("probs", view=view)
        assert ours(probs, y).item() == expected
        ours.update(probs, y)
        ours.update(probs, y)
        assert ours.compute().item() == expected


@pytest.mark.parametrize("method", ["platt", "beta", "temperature", "vector"])
@pytest.mark.parametrize("reading", [{}, {"pos_label": 0}, {"view": "top-label"}])
def test_the_layer_serves_a_model_of_two_columns(torch, method, reading):
    logits, y = classifier(n_classes=2)
    calibrator = cb.fit_calibrator(y, logits=logits, method=method, **reading)
    logits[0, 0], logits[1, 0] = -torch.inf, 1e4
    expected = calibrator.predict_proba(logits=logits)
    np.testing.assert_allclose(layer(calibrator)(logits).softmax(1), expected, atol=2e-6)
    images = layer(calibrator, class_axis=1)(logits.reshape(10, 10, 10, 2).movedim(-1, 1))
    np.testing.assert_allclose(images.softmax(1).movedim(1, -1).reshape(-1, 2), expected, atol=2e-6)


def test_the_default_binary_map_exports_to_onnx(torch):
    import onnxruntime

    logits, y = classifier(n_classes=2)
    calibrator = cb.fit_calibrator(y, logits=logits)
    exported = torch.onnx.export(layer(calibrator).eval(), (logits[:5],), dynamic_shapes=({0: "rows"},))
    session = onnxruntime.InferenceSession(exported.model_proto.SerializeToString(), providers=["CPUExecutionProvider"])
    logits[0] *= 100
    (out,) = session.run(None, {"logits": logits.numpy()})
    np.testing.assert_allclose(softmax(out, 1), calibrator.predict_proba(logits=logits), atol=2e-6)


if __name__ == "__main__":
    one_rank(int(sys.argv[1]), sys.argv[2])
