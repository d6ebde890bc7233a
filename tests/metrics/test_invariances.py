"""Properties that every metric, and the whole report, must share."""

import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
from pytest import approx
from scipy.special import expit, softmax
from sklearn.metrics import average_precision_score, roc_auc_score

import calibrant as cb
from calibrant.data.arrays import numbered

METRICS = {
    **{
        name: getattr(cb, name) for name in ("ece", "mce", "rms_error", "overconfidence_error", "brier", "nll", "auroc")
    },
    **{name: getattr(cb, name) for name in ("classwise_ece", "ace", "tace")},
    "equal-mass ece": partial(cb.ece, strategy="quantile"),
}
each_metric = pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)
Y, LOGITS = reference.classifier(600, 4, temperature=1.7)
PROBS = softmax(LOGITS, axis=1)
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(Y))


def flat(value):
    """The leaves of a report's JSON, for comparing within a tolerance."""
    if isinstance(value, (dict, list)):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in flat(item)]
    return [value]


@each_metric
def test_integer_weights_equal_repetition(metric):
    repeated = metric(np.repeat(Y, WEIGHTS), np.repeat(PROBS, WEIGHTS, axis=0))
    assert metric(Y, PROBS, sample_weight=WEIGHTS) == approx(repeated, abs=1e-12)
    assert metric(Y, PROBS, sample_weight=WEIGHTS * 0.1) == approx(repeated, abs=1e-12)


@each_metric
def test_logits_equal_their_probabilities(metric):
    assert metric(Y, logits=LOGITS + 50) == approx(metric(Y, PROBS), abs=1e-12)
    assert metric(Y == 0, logits=LOGITS[:, 0]) == approx(metric(Y == 0, expit(LOGITS[:, 0])), abs=1e-12)


@each_metric
def test_ignored_rows_may_hold_anything(metric):
    ignored = np.arange(len(Y)) % 3 == 0
    y = np.where(ignored, -100, Y)
    for kind, scores in (("probs", PROBS), ("logits", LOGITS)):
        spoilt = np.where(ignored[:, None], np.nan, scores)
        assert metric(y, **{kind: spoilt}, ignore_index=-100) == approx(metric(Y[~ignored], PROBS[~ignored]), abs=1e-12)


@each_metric
def test_every_container_gives_the_same(metric):
    names = np.array(["w", "x", "b", "a"])
    calls = [
        (Y.tolist(), PROBS.tolist(), {}),
        (pd.Series(Y, dtype="Int64"), pd.DataFrame(PROBS), {}),
        (pd.Series(names[Y], dtype="category"), pd.DataFrame(PROBS, columns=names), {}),
        (pl.Series(names[Y]), pl.DataFrame(PROBS, schema=names.tolist()), {}),
        (pl.Series(Y), pl.Series(PROBS.tolist()), {}),
        (Y.astype(float)[:, None], PROBS, {"classes": names}),
        (names[Y], PROBS, {"classes": names}),
        (Y.astype(np.int8) + 1, PROBS, {"classes": [1, 2, 3, 4]}),
        (pickle.loads(pickle.dumps(cb.Predictions(Y, PROBS))), None, {}),
    ]
    assert [metric(y, p, **options) for y, p, options in calls] == approx([metric(Y, PROBS)] * len(calls), abs=1e-12)


@pytest.mark.parametrize("kind", ["probs", "logits"])
def test_either_class_can_be_the_positive_one(kind):
    y, logits = reference.classifier(300, 2, temperature=2)
    probs, words = softmax(logits, axis=1), np.array(["sick", "well"])[y]
    scores = {kind: probs if kind == "probs" else logits}
    expected = reference.ece(y == 0, probs[:, 0])
    assert cb.ece(y, **scores, pos_label=0) == approx(expected)
    assert cb.ece(words, **scores, classes=["sick", "well"], pos_label="sick") == approx(expected)
    assert cb.ece(words, probs[:, 0], pos_label="sick") == approx(expected)
    assert cb.ece(words, probs[:, 0], classes=["sick", "well"], pos_label="sick") == approx(expected)
    assert cb.ece(y, probs[:, 0], pos_label=0) == approx(expected)
    assert cb.evaluate(y, **scores, pos_label=0).positive_class == "0"


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_row_order_changes_nothing_in_a_report(weights, strategy):
    y, logits = reference.classifier(600, 4)
    order = np.random.default_rng(2).permutation(len(y))
    first = cb.evaluate(y, logits=logits.round(), sample_weight=weights, strategy=strategy)
    shuffled = None if weights is None else weights[order]
    second = cb.evaluate(y[order], logits=logits[order].round(), sample_weight=shuffled, strategy=strategy)
    assert 0.01 < first.classwise.ece.p_value < 0.99
    assert flat(second.to_dict()) == approx(flat(first.to_dict()), abs=1e-10)


def test_equal_weights_are_no_weights():
    y, logits = reference.classifier(600, 4)
    plain, weighted = (cb.evaluate(y, logits=logits, sample_weight=w).to_dict() for w in (None, np.full(600, 0.37)))
    plain["settings"]["weighted"] = True
    assert flat(weighted) == approx(flat(plain), abs=1e-10)


def test_inputs_are_never_modified():
    probs, weights = np.array([1.0000001, -0.0, 0.3]), np.array([1.0, 0.0, 2.0])
    before = probs.tobytes(), weights.tobytes()
    cb.evaluate([1, 0, 0], probs, sample_weight=weights, classwise=True)
    assert (probs.tobytes(), weights.tobytes()) == before
    assert probs.flags.writeable and weights.flags.writeable


def large_report(_=None):
    y, logits = reference.classifier(120_000, 5)
    return cb.evaluate(y, logits=logits).to_json()


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_threads_and_forks_agree_to_the_bit():
    expected = large_report()
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(large_report, range(3))) == [expected] * 3
    receiver, sender = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: sender.send(large_report()), daemon=True)
    child.start()
    assert receiver.poll(60) and receiver.recv() == expected
    script = "from test_invariances import large_report; print(large_report())"
    environment = {
        **os.environ,
        "NUMBA_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join([os.path.dirname(__file__), *sys.path]),
    }
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip() == expected


@pytest.mark.frameworks
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_tensors(dtype):
    import jax.numpy as jnp
    import torch

    tensor = torch.tensor(LOGITS, dtype=getattr(torch, dtype), requires_grad=True)
    exact = tensor.detach().double().numpy()
    correct, confidence, _, nll = reference.logit_rows(Y, exact)
    for y, logits in ((torch.tensor(Y), tensor), (jnp.array(Y), jnp.array(exact, dtype))):
        assert cb.ece(y, logits=logits) == approx(reference.ece(correct, confidence), abs=1e-6)
        assert cb.nll(y, logits=logits) == approx(nll.mean(), abs=1e-6)
    probs = tensor.softmax(1)
    assert cb.brier(Y, probs) == approx(reference.brier_rows(Y, probs.detach().double().numpy()).mean(), abs=1e-6)
    on_an_edge = torch.tensor([0.5] * 10 + [0.6] * 10, dtype=tensor.dtype)
    assert [b.high for b in cb.evaluate(torch.ones(20, dtype=tensor.dtype), on_an_edge, n_bins=10).bins] == [0.5, 0.6]


@pytest.mark.parametrize("n_names", [3, 700, 3_000])
@pytest.mark.parametrize("holder", ["list", "array", "objects", "pandas", "category", "polars", "categorical"])
def test_text_labels_and_groups_however_they_are_held(holder, n_names):
    """Long names that differ only at their end, repeated often, seldom or never."""
    numbers = np.random.default_rng(0).permutation(3_000) % n_names
    classes = [f"{'é' * 20}{k}" for k in range(n_names)]
    words = [classes[k][:-1] + classes[k][-1] for k in numbers]  # Equal, but not the same objects.
    held = {
        "list": lambda: words,
        "array": lambda: np.array(words),
        "objects": lambda: np.array(classes, object)[numbers],
        "pandas": lambda: pd.Series(words),
        "category": lambda: pd.Series(words, dtype="category"),
        "polars": lambda: pl.Series(words),
        "categorical": lambda: pl.Series(words, dtype=pl.Categorical),
    }[holder]()
    predictions = cb.Predictions(held, logits=np.zeros((3_000, n_names), np.float32), classes=classes, by=held)
    assert predictions.labels.tolist() == numbers.tolist()
    names, places = numbered(predictions.by, "by")
    assert names.tolist() == classes
    assert places.tolist() == numbers.tolist()


@pytest.mark.parametrize("hold", [pd.Series, lambda a: pd.Series(a, dtype="category"), pl.Series, list])
def test_a_missing_text_label_is_named(hold):
    with pytest.raises(cb.InputError, match=r"row 600 .* the label is missing"):
        cb.ece(hold(["no", "yes"] * 300 + [None]), np.full(601, 0.5), classes=["no", "yes"])


@pytest.mark.parametrize("weights", [None, np.arange(400) % 3 + 1])
def test_log_odds_are_ranked_as_they_are_however_large(weights):
    rng = np.random.default_rng(0)
    margins = rng.normal(0, 900, 400).round(-1)
    y = rng.random(400) < expit(margins / 900)
    expected = [score(y, margins, sample_weight=weights) for score in (roc_auc_score, average_precision_score)]
    found = [metric(y, logits=margins, sample_weight=weights) for metric in (cb.auroc, cb.average_precision)]
    assert found == approx(expected, abs=1e-12)
    report, total = cb.evaluate(y, logits=margins, sample_weight=weights, by=np.zeros(400)), cb.Accumulator()
    for part in (report, report.groups["0"]):
        assert [part.auroc, part.unbinned.risk.average_precision] == approx(expected, abs=1e-12)
    total.update(y, logits=margins, sample_weight=weights)
    assert total.report().auroc == approx(expected[0], abs=total.report().approximate["auroc"])


@pytest.mark.parametrize(
    "name",
    [
        "ece",
        "ace",
        "brier",
        "nll",
        "auroc",
        "smooth_ece",
        "kernel_calibration_error",
        "ici",
        "average_precision",
        "brier_decomposition",
    ],
)
def test_no_metric_pools_groups_unasked(name):
    with pytest.raises(cb.InputError, match="returns one number"):
        getattr(cb, name)([0, 1], [0.2, 0.7], by=["a", "b"])
