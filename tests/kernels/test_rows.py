"""The compiled path against the plain reference, across dtypes, layouts and class counts."""

import os
import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy.special import expit, log_expit, softmax

import calibrant as cb
from calibrant._kernels.jit import thread_count
from calibrant.data.scores import BFLOAT16, FLOAT16, Scores

CLASS_COUNTS = [2, 3, 10, 48, 49, 64, 100, 1000, 1024, 1025, 50_000]
TOLERANCE = {np.float64: 1e-12, np.float32: 1e-6, np.float16: 1e-6}
LAYOUTS = {
    "rows": lambda a: a,
    "columns": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
}
dtypes, layouts = st.sampled_from(list(TOLERANCE)), st.sampled_from(list(LAYOUTS))
seeds, strategies = st.integers(0, 2**32), st.sampled_from(["uniform", "quantile"])


def awkward_logits(n_classes, seed, scale):
    """Logits with an offset, ties in a third of the rows and some classes ruled out."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(1, min(600, 300_000 // n_classes)))
    logits = rng.normal(rng.normal(0, 30), scale, (n, n_classes))
    logits[::3] = logits[::3].round()
    logits[:, 1:][rng.random((n, n_classes - 1)) < 0.05] = -np.inf
    last_best = n_classes - 1 - logits[:, ::-1].argmax(axis=1)
    return np.where(rng.random(n) < 0.6, last_best, rng.integers(0, n_classes, n)), logits


@pytest.mark.parametrize("n_classes", CLASS_COUNTS)
@given(seed=seeds, dtype=dtypes, layout=layouts, scale=st.sampled_from([0.01, 1, 5, 300]))
def test_logit_rows(n_classes, seed, dtype, layout, scale):
    y, logits = awkward_logits(n_classes, seed, scale)
    logits = LAYOUTS[layout](logits.astype(dtype))
    correct, confidence, brier, nll = reference.logit_rows(y, logits)
    predictions = cb.Predictions(y, logits=logits, view="top-label")
    assert_array_equal(predictions.pairs.outcomes, correct)
    assert_allclose(predictions.pairs.values, confidence, rtol=0, atol=TOLERANCE[dtype])
    assert_allclose(predictions.brier_losses(), brier, rtol=0, atol=TOLERANCE[dtype])
    assert_allclose(predictions.log_losses(), nll, rtol=1e-15, atol=TOLERANCE[dtype])


@pytest.mark.parametrize("n_classes", CLASS_COUNTS)
@given(seed=seeds, dtype=dtypes, layout=layouts, scale=st.sampled_from([0.01, 1, 5, 300]))
def test_probability_rows(n_classes, seed, dtype, layout, scale):
    y, logits = awkward_logits(n_classes, seed, scale)
    probs = LAYOUTS[layout](softmax(logits, axis=1).astype(dtype))
    correct, confidence = reference.top_label(y, probs)
    predictions = cb.Predictions(y, probs, view="top-label")
    assert_array_equal(predictions.pairs.outcomes, correct)
    assert_array_equal(predictions.pairs.values, confidence)
    assert_allclose(predictions.brier_losses(), reference.brier_rows(y, probs), rtol=0, atol=TOLERANCE[dtype])
    with np.errstate(divide="ignore"):
        assert_allclose(predictions.log_losses(), -np.log(probs[np.arange(len(y)), y].astype(float)), rtol=1e-15)


def test_log_losses_from_the_least_float_to_one():
    p = np.r_[0, 5e-324, np.geomspace(1e-320, 1, 5_000), 1 - np.geomspace(1e-16, 0.5, 5_000), 1]
    with np.errstate(divide="ignore"):
        assert_allclose(cb.Predictions(np.ones(len(p)), p).log_losses(), -np.log(p), rtol=1e-15)


def test_a_small_loss_keeps_its_digits():
    gaps = np.linspace(1, 600, 50)
    losses = cb.Predictions(np.zeros(50), logits=np.c_[gaps, np.zeros(50)]).log_losses()
    assert_allclose(losses, np.log1p(np.exp(-gaps)), rtol=1e-12)


@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize("n_classes", [1, 3, 70])
@pytest.mark.parametrize("metric", [cb.ece, cb.brier, cb.nll])
def test_a_metric_finds_one_bad_row_in_any_block(metric, n_classes, layout):
    n = 600_011 // n_classes
    y, probs = np.zeros(n, np.int64), LAYOUTS[layout](np.full((n, n_classes), 1 / n_classes).squeeze())
    for row in (0, n // 2, n - 1):
        for kind, label, score in [
            *[(kind, label, probs.flat[0]) for kind in ("probs", "logits") for label in (-1, 2**32, max(n_classes, 2))],
            *[("probs", 0, score) for score in (np.nan, -0.1, 1.1)],
            ("logits", 0, np.nan),
        ]:
            labels, scores = y.copy(), probs.copy("K")
            labels[row], scores[(row, -1)[: probs.ndim]] = label, score
            with pytest.raises(cb.InputError, match=f"row {row} "):
                metric(labels, **{kind: scores})


@given(seed=seeds, dtype=dtypes, layout=layouts)
def test_logit_vectors(seed, dtype, layout):
    rng = np.random.default_rng(seed)
    y, logits = rng.integers(0, 2, 500), np.r_[rng.normal(0, 20, 498), -np.inf, np.inf].astype(dtype)
    predictions, wide = cb.Predictions(y, logits=LAYOUTS[layout](logits)), logits.astype(float)
    assert_allclose(predictions.pairs.values, expit(wide), rtol=1e-13)
    assert_allclose(predictions.log_losses(), -log_expit(np.where(y, wide, -wide)), rtol=1e-13)


@given(
    seeds, dtypes, layouts, strategies, st.sampled_from([1, 2, 10, 15, 200]), st.integers(1, 2000), st.integers(1, 9)
)
def test_binned_measures(seed, dtype, layout, strategy, n_bins, n, decimals):
    rng = np.random.default_rng(seed)
    p = rng.beta(0.5, 0.5, n).round(decimals).astype(dtype)
    y = rng.random(n) < p**2
    count, says, happens = reference.table(y, p, n_bins, strategy)
    arguments, bins = (LAYOUTS[layout](y), LAYOUTS[layout](p)), {"n_bins": n_bins, "strategy": strategy}
    gaps, share = says - happens, count / n
    assert cb.ece(*arguments, **bins) == approx(share @ abs(gaps), abs=1e-12)
    assert cb.mce(*arguments, **bins) == approx(abs(gaps).max(), abs=1e-12)
    assert cb.rms_error(*arguments, **bins) == approx(np.sqrt(share @ gaps**2), abs=1e-12)
    assert cb.overconfidence_error(*arguments, **bins) == approx(share @ (says * gaps.clip(min=0)), abs=1e-12)


@given(seed=seeds, dtype=dtypes, layout=layouts, n_classes=st.sampled_from([2, 3, 10, 70]))
def test_classwise_measures(seed, dtype, layout, n_classes):
    y, logits = reference.classifier(300, n_classes, seed, temperature=2)
    probs = LAYOUTS[layout](softmax(logits, axis=1).astype(dtype))
    assert cb.classwise_ece(y, probs) == approx(reference.classwise_ece(y, probs), abs=1e-12)
    assert cb.ace(y, probs) == approx(reference.classwise_ece(y, probs, strategy="quantile"), abs=1e-12)
    assert cb.tace(y, probs) == approx(reference.classwise_ece(y, probs, strategy="quantile", above=0.01), abs=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("has_ties", [False, True])
@pytest.mark.parametrize("n_bins", [1, 4, 50])
def test_equal_mass_bins_of_more_classes_than_rows(dtype, has_ties, n_bins):
    y, logits = reference.classifier(40, 90)
    probs = softmax(np.tile(logits[:8], (5, 1)) if has_ties else logits, axis=1).astype(dtype)
    wanted = partial(reference.classwise_ece, y, probs, n_bins, "quantile")
    assert cb.ace(y, probs, n_bins=n_bins) == approx(wanted(), abs=1e-12)
    for above in (0, 0.01, 0.2, 0.9999):
        assert cb.tace(y, probs, n_bins=n_bins, threshold=above) == approx(wanted(above), abs=1e-12)
    for measure in (cb.ace, cb.tace):  # Weights are counted one class at a time.
        options = {"n_bins": n_bins, "closed": "left"}
        assert measure(y, probs, **options) == approx(measure(y, probs, sample_weight=np.full(40, 2), **options))


def test_classwise_ece_of_50_000_classes():
    y, logits = reference.classifier(12, 50_000, spread=6)
    probs = softmax(logits, axis=1)
    residuals = np.zeros((50_000, 15))
    bins = (probs[..., None] > np.arange(1, 15) / 15).sum(axis=-1)
    np.add.at(residuals, (np.arange(50_000), bins), (y[:, None] == np.arange(50_000)) - probs)
    assert cb.classwise_ece(y, logits=logits) == approx(abs(residuals).sum() / probs.size, rel=1e-12)


def test_inputs_large_enough_for_threads():
    y, logits = reference.classifier(150_001, 12, temperature=1.5)
    probs = softmax(logits, axis=1)
    assert cb.ece(y, logits=logits) == approx(reference.ece(*reference.top_label(y, probs)), abs=1e-12)
    assert cb.classwise_ece(y, logits=logits) == approx(reference.classwise_ece(y, probs), abs=1e-12)
    weights, (_, _, brier, nll) = np.arange(len(y)) % 5 + 1.0, reference.logit_rows(y, logits)
    assert cb.brier(y, probs, sample_weight=weights) == approx(np.average(brier, weights=weights), abs=1e-12)
    assert cb.nll(y, logits=logits) == approx(nll.mean(), abs=1e-12)


def test_every_16_bit_float_widens_exactly():
    bits = np.arange(2**16, dtype=np.uint16)
    assert_array_equal(Scores(bits.view(np.float16), FLOAT16).block(), bits.view(np.float16).astype(np.float32))
    assert_array_equal(Scores(bits, BFLOAT16).block().view(np.uint32), bits.astype(np.uint32) << 16)


@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_matrix_is_not_copied(layout, dtype):
    logits = LAYOUTS[layout](np.random.default_rng(0).standard_normal((8_000, 4_000), np.float32).astype(dtype))
    y = np.arange(8_000) % 4_001 - 1
    cb.evaluate(y[:50], logits=logits[:50], ignore_index=-1)
    tracemalloc.start()
    cb.evaluate(y, logits=logits, ignore_index=-1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < logits.nbytes / 4 + 3e6 * thread_count()


def test_a_processor_without_wide_registers_or_float16(tmp_path):
    y, logits = awkward_logits(70, 1, 5)
    np.savez(tmp_path / "in.npz", y=y, logits=logits.astype(np.float16))
    code = "import calibrant as cb, numpy as np; print(cb.brier(**np.load('in.npz')))"
    settings = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=settings)
    assert float(printed) == approx(reference.logit_rows(y, logits.astype(np.float16))[2].mean(), abs=1e-6)
