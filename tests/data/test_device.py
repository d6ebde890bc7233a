"""The reduction on an accelerator, run on CPU tensors that claim to be elsewhere and record what leaves them."""

import numpy as np
import pytest
from scipy.special import log_softmax

import calibrant as cb
from calibrant.data import device

pytestmark = pytest.mark.frameworks


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture
def away(torch, monkeypatch):
    """Puts a tensor "on a device". `moved` counts values sent to the host, and `made` lists the tensors made there."""
    monkeypatch.setattr(device, "_CELLS_PER_BLOCK", 20_000)

    class Away(torch.Tensor):
        is_cpu = False

        def cpu(self):
            put.moved += self.numel()
            return self.as_subclass(torch.Tensor)

        @classmethod
        def __torch_function__(cls, function, types, arguments=(), options=None):
            assert function.__name__ not in ("numpy", "tolist", "item", "__array__"), "read without a move to the host"
            out = super().__torch_function__(function, types, arguments, options)
            if isinstance(out, Away):
                plain = out.as_subclass(torch.Tensor)
                put.made.append((plain.dtype, plain.untyped_storage().data_ptr(), plain.numel()))
            return out

    def put(tensor):
        return tensor.as_subclass(Away)

    put.moved, put.made = 0, []
    return put


def classifier(torch, n=400, n_classes=500, dtype="float32"):
    """Whole logits, so that the largest are often tied."""
    rng = np.random.default_rng(0)
    logits = np.round(rng.normal(0, 3, (n, n_classes)))
    logits[rng.random(logits.shape) < 0.1] = -np.inf
    return torch.tensor(logits).to(getattr(torch, dtype)), torch.tensor(
        (logits + rng.gumbel(size=logits.shape)).argmax(1)
    )


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
@pytest.mark.parametrize("kind", ["logits", "probs"])
def test_each_row_matches_a_plain_reference(torch, away, kind, dtype):
    scores, y = classifier(torch, dtype=dtype)
    scores = scores if kind == "logits" else scores.double().softmax(1).to(scores.dtype)
    y[::5], scores[0] = -100, torch.nan
    before = scores.clone()
    rows = cb.Predictions(away(y), **{kind: away(scores.requires_grad_())}, ignore_index=-100)

    given, labels = before[y >= 0].double().numpy(), y[y >= 0].numpy()
    probs = np.exp(log_softmax(given, 1)) if kind == "logits" else given
    truth, tolerance = np.eye(500)[labels], 1e-12 if dtype == "float64" else 1e-6
    assert ((probs[truth == 1] == probs.max(1)) & (probs.argmax(1) != labels)).any()
    np.testing.assert_array_equal(rows.pairs.outcomes, probs.argmax(1) == labels)
    np.testing.assert_allclose(rows.pairs.values, probs.max(1), rtol=0, atol=tolerance)
    np.testing.assert_allclose(rows.brier_losses(), np.square(probs - truth).sum(1), rtol=0, atol=tolerance)
    np.testing.assert_allclose(rows.log_losses(), -np.log(probs[truth == 1]), rtol=0, atol=tolerance)
    torch.testing.assert_close(scores, before, rtol=0, atol=0, equal_nan=True)
    assert 0 < away.moved <= 7 * len(y)
    assert dtype == "float64" or torch.float64 not in [made for made, _, _ in away.made]


def test_confidence_keeps_the_digits_that_float32_would_round_to_1(torch, away):
    logits = torch.tensor([[20.0, 0, 0, 0, 0], [1000, 0, 0, 0, 0]])
    losses = cb.Predictions([0, 1], logits=away(logits)).log_losses()
    assert losses == pytest.approx([4 * np.exp(-20), 1000], rel=1e-6)


@pytest.mark.parametrize("layout", ["rows", "columns", "shifted tokens", "images"])
def test_no_interface_moves_or_copies_the_matrix(torch, away, layout):
    from calibrant.integrations.torchmetrics import CalibrationMetric

    (logits, y), axis = classifier(torch, dtype="bfloat16"), None
    if layout == "columns":
        logits, axis = logits.T.contiguous(), 0
    elif layout == "shifted tokens":
        logits, y = logits.reshape(40, 10, 500)[:, :-1], y.reshape(40, 10)[:, :-1]
    elif layout == "images":
        logits, y = logits.reshape(20, 4, 5, 500).movedim(-1, 1).contiguous(), y.reshape(20, 4, 5)
    for measure in (
        lambda z: cb.ece(y, logits=z, class_axis=axis),
        lambda z: cb.evaluate(y, logits=z, class_axis=axis).ece.value,
        lambda z: CalibrationMetric("logits", class_axis=axis)(z, y).item(),
    ):
        away.moved = 0
        assert measure(away(logits)) == pytest.approx(measure(logits), abs=1e-6)
        assert 0 < away.moved <= 5 * y.numel()
    assert max(size for _, where, size in away.made if where != logits.untyped_storage().data_ptr()) <= 20_000


@pytest.mark.parametrize(
    ("kind", "columns", "value"),
    [
        ("logits", 7, np.nan),
        ("logits", 7, np.inf),
        ("logits", slice(None), -np.inf),
        ("probs", 7, np.nan),
        ("probs", 7, -0.01),
        ("probs", 7, np.inf),
        ("probs", slice(None), 0.01),
    ],
)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_bad_rows_get_the_same_message_as_on_the_host(torch, away, kind, columns, value, dtype):
    scores, y = classifier(torch)
    scores = (scores if kind == "logits" else scores.softmax(1)).to(getattr(torch, dtype))
    scores[[123, 300], columns] = value
    messages = []
    for given in (scores, away(scores)):
        with pytest.raises(cb.InputError, match=r"row 123 .*2 such rows") as error:
            cb.ece(y, **{kind: given})
        messages.append(str(error.value))
    assert messages[0] == messages[1]
    assert away.moved < scores.numel() / 20


def test_whatever_reads_every_score_gives_the_hosts_answer(torch, away):
    logits, y = classifier(torch, n_classes=6, dtype="bfloat16")
    logits[:, 0], y[::5] = 0, -100
    for job in (
        lambda z: cb.evaluate(y, logits=z, ignore_index=-100).classwise.ece.value,
        lambda z: cb.fit_calibrator(y, logits=z, ignore_index=-100).temperature,
        lambda z: cb.fit_calibrator(y, logits=z, ignore_index=-100, method="vector").predict_proba(logits=z),
        lambda z: cb.ece(y % 2, logits=z[:, :2], pos_label=1),
        lambda z: cb.ece(y % 2, logits=z[:, :1]),
        lambda z: cb.ece(z.as_subclass(torch.Tensor) > 1, logits=z, class_axis="none"),
    ):
        np.testing.assert_allclose(job(away(logits)), job(logits), atol=1e-6)
