"""Images, sequences, and rows with different numbers of choices."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
from pytest import approx
from scipy.special import softmax

import calibrant as cb
from calibrant.data.cases import StridedRows

RNG = np.random.default_rng(0)
LOGITS = 2 * RNG.standard_normal((6, 3, 10, 12))
PROBS = softmax(LOGITS, axis=1)
Y = (LOGITS + RNG.gumbel(size=LOGITS.shape) * 2).argmax(axis=1)
MASK = RNG.random(Y.shape) < 0.7
LAST = np.moveaxis(LOGITS, 1, -1)


def expected(where=np.s_[:]):
    return reference.ece(*reference.top_label(Y[where].ravel(), softmax(LAST[where], axis=-1).reshape(-1, 3)))


@pytest.mark.parametrize(
    ("y", "inputs", "where"),
    [
        (Y, {"logits": LOGITS}, np.s_[:]),
        (Y.astype(np.uint8), {"probs": PROBS, "class_axis": 1}, np.s_[:]),
        (Y[:, None], {"logits": LOGITS}, np.s_[:]),
        (Y, {"logits": LAST.copy(), "class_axis": -1}, np.s_[:]),
        (np.moveaxis(np.eye(3)[Y], -1, 1), {"logits": LOGITS, "class_axis": 1}, np.s_[:]),
        (Y[:, 1:-1, 2:], {"logits": LOGITS[:, :, 1:-1, 2:]}, np.s_[:, 1:-1, 2:]),
        (Y[:1], {"logits": LOGITS[:1]}, np.s_[:1]),
        (Y[:, 0, :-1], {"logits": LAST[:, 0].copy()[:, :-1]}, np.s_[:, 0, :-1]),
        (Y, {"logits": LOGITS, "mask": MASK}, MASK),
        (Y, {"logits": LOGITS, "mask": MASK[:, None].astype(np.uint8)}, MASK),
        (Y, {"logits": LOGITS, "mask": MASK[0]}, np.s_[:, MASK[0]]),
        (Y, {"logits": LOGITS, "sample_weight": [0, 0, 2, 2, 2, 2]}, np.s_[2:]),
        (np.where(MASK, Y, 255).astype(np.uint8), {"logits": LOGITS, "ignore_index": 255}, MASK),
        (np.where(MASK, Y, -100), {"probs": np.where(MASK[:, None], PROBS, np.nan), "ignore_index": -100}, MASK),
    ],
)
def test_each_position_is_a_row(y, inputs, where):
    assert cb.ece(y, **inputs) == approx(expected(where), abs=1e-12)


def test_one_score_per_position():
    y, p = Y == 1, PROBS[:, 1]
    value = approx(reference.ece(y.ravel(), p.ravel()), abs=1e-12)
    assert cb.ece(y, p) == cb.ece(y, p[:, None]) == cb.ece(y[:, None], p[:, None]) == value
    assert cb.ece(y.reshape(6, -1), confidence=p.reshape(6, -1)) == value
    assert cb.ece(y.reshape(6, 2, 5, 12), p.reshape(6, 2, 5, 12), class_axis="none") == value
    assert cb.ece(y, np.stack([1 - p, p], axis=1), pos_label=1) == value


def test_strided_rows_index_as_the_flattened_array_does():
    runs = np.moveaxis(LOGITS.reshape(6, 3, -1), 1, -1)
    rows, flat, picks = StridedRows(runs), runs.reshape(-1, 3), RNG.integers(0, 720, 50)
    for key in (np.s_[100:400], np.s_[::7], np.s_[5:5], 3, picks, MASK.ravel(), np.s_[:, 1], (picks, picks % 3)):
        np.testing.assert_array_equal(rows[key], flat[key])


def test_scores_are_not_copied():
    logits = np.zeros((16, 64, 128, 128), np.float32)
    y = np.zeros((16, 128, 128), np.uint8)
    cb.ece(y[:1], logits=logits[:1], class_axis=1)
    tracemalloc.start()
    cb.ece(y, logits=logits)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < logits.nbytes / 2


def test_cases_are_clusters_and_can_be_groups():
    predictions = cb.Predictions(Y, logits=LOGITS, mask=MASK)
    np.testing.assert_array_equal(predictions.cluster, np.nonzero(MASK)[0])
    assert predictions.cluster.itemsize == 1
    report = cb.evaluate(Y, logits=LOGITS, by="case", cluster=[0, 0, 1, 1, 2, 2])
    assert report.n_clusters == 3
    assert [group.ece.value for group in report.groups.values()] == approx([expected(k) for k in range(6)])
    assert report.classwise.ece.value == approx(cb.classwise_ece(Y.ravel(), logits=LAST.reshape(-1, 3)))


def test_cases_from_files(run_json, tmp_path):
    logits = LOGITS.copy()
    logits[np.broadcast_to(~MASK[:, None], logits.shape)] = np.nan
    np.savez(tmp_path / "in.npz", labels=Y, logits=logits, roi=MASK, scan=list("abcdef"))
    for name, array in {"z": LOGITS, "y": Y, "roi": MASK}.items():
        np.save(tmp_path / f"{name}.npy", array)
    apart = tmp_path / "z.npy", "--kind", "logits", "--label-file", tmp_path / "y.npy", "--class-axis", "1"
    assert run_json("report", *apart, "--mask", tmp_path / "roi.npy")["ece"]["value"] == approx(expected(MASK))
    assert run_json("report", tmp_path / "in.npz", "--drop-missing")["ece"]["value"] == approx(expected(MASK))
    result = run_json("report", tmp_path / "in.npz", "--mask", "roi", "--by", "case", "--id", "scan")
    assert (result["ece"]["value"], result["n_clusters"]) == (approx(expected(MASK)), 6)
    assert (list(result["groups"]), result["left_out"]) == (list("abcdef"), {"masked": (~MASK).sum()})


@pytest.mark.parametrize(
    ("y", "inputs", "message"),
    [
        (Y[:, :3, :3], {"logits": LOGITS[:, :, :3, :3]}, "which axis.*class_axis="),
        (PROBS > 0.3, {"probs": PROBS}, "which axis.*class_axis='none'"),
        (PROBS > 0.3, {"probs": PROBS, "class_axis": 1}, "not one-hot.*evaluate_multilabel"),
        (Y[:, :5], {"logits": LOGITS}, "do not match"),
        (Y, {"logits": LOGITS, "class_axis": 2}, "Check the class axis"),
        (Y, {"logits": LOGITS, "class_axis": 4}, "not an axis"),
        (Y, {"logits": LOGITS, "mask": MASK[:, 0]}, r"mask: the shape is \(6, 12\)"),
        (Y, {"logits": LOGITS, "mask": Y}, "more than true and false"),
        (
            np.where(np.arange(720).reshape(Y.shape) == 267, 9, Y),
            {"logits": LOGITS},
            "row 2 .*position 2, 3, the label 9",
        ),
        ([0], {"probs": [0.5], "by": "case"}, "only images and sequences"),
        ([2, 1], {"probs": [[0.7, 0.3], [0.2, 0.5, 0.3]]}, "row 0 .*the row has 2"),
    ],
)
def test_refused(y, inputs, message):
    with pytest.raises(cb.InputError, match=message):
        cb.Predictions(y, **inputs)


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series, lambda rows: [np.array(row) for row in rows]])
def test_different_numbers_of_choices(container):
    rows = [[0.7, 0.3], [0.2, 0.5, 0.3]]
    assert cb.brier([0, 1], container(rows)) == approx(0.28)
    assert cb.brier([0, 1], logits=container([np.log(row).tolist() for row in rows])) == approx(0.28)
