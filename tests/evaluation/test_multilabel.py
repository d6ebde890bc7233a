"""Labels that do not exclude one another: each on its own, then the mean."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
from pytest import approx
from scipy.special import logit
from scipy.stats import false_discovery_control

import calibrant as cb
from calibrant.io.options import ReadOptions
from calibrant.io.read import read_file
from simulations.multilabel import rates

RNG = np.random.default_rng(0)
NAMES = ["edema", "mass", "effusion"]
PROBS = RNG.random((200, 3))
Y = (RNG.random(PROBS.shape) < PROBS ** [1, 3, 1.3]).astype(int)
ECES = {name: reference.ece(Y[:, k], PROBS[:, k]) for k, name in enumerate(NAMES)}
SCORES = {f"prob_{name}": PROBS[:, k] for k, name in enumerate(NAMES)}
TRUTH = dict(reversed(list(zip(NAMES, Y.T, strict=True))))


def eces(report):
    return {name: one.ece.value for name, one in report.labels.items()}


def test_opposite_errors_do_not_cancel():
    y = np.column_stack([np.arange(1_000) < 400, np.arange(1_000) < 600])
    report = cb.evaluate_multilabel(y, np.full((1_000, 2), 0.5), classes=["A", "B"])
    assert report.macro.ece.value == approx(0.1)
    assert "too high for A and too low for B" in str(report.findings[2])


def test_each_label_and_the_mean():
    report = cb.evaluate_multilabel(pd.DataFrame(TRUTH), logits=pd.DataFrame(logit(PROBS), columns=NAMES))
    assert eces(report) == approx(ECES)
    assert (report.macro.ece.value, report.macro.brier) == approx(
        (np.mean([*ECES.values()]), np.mean((PROBS - Y) ** 2))
    )
    adjusted = false_discovery_control([one.p_value for one in report.labels.values()])
    assert list(report.adjusted_p_values.values()) == approx(adjusted)
    assert report.p_value == approx(min(adjusted))


def test_missing_labels_are_masked_label_by_label():
    y, probs = Y.astype(float), PROBS.copy()
    y[:50, 0], probs[:50, 0], y[:10, 1], y[:, 2] = np.nan, np.nan, -1, np.nan
    report = cb.evaluate_multilabel(y, probs, ignore_index=-1)
    assert eces(report) == approx(
        {"0": reference.ece(Y[50:, 0], PROBS[50:, 0]), "1": reference.ece(Y[10:, 1], PROBS[10:, 1])}
    )
    assert report.labels["0"].left_out == {"missing label": 50} and "'2'" in report.notes[0]
    with pytest.raises(cb.InputError, match=r"row 0 .*column 1: the label -1.*ignore_index="):
        cb.evaluate_multilabel(y, probs)


def test_groups_clusters_and_images():
    report = cb.evaluate_multilabel(Y, PROBS, by=np.arange(200) // 100, cluster=np.arange(200) // 2)
    assert report.groups["1"].ece.value == approx(
        np.mean([reference.ece(Y[100:, k], PROBS[100:, k]) for k in range(3)])
    )
    assert report.labels["0"].n_clusters == 100
    y, probs = (np.moveaxis(array.reshape(4, 5, 10, 3), -1, 1) for array in (Y, PROBS))
    report = cb.evaluate_multilabel(y, probs, class_axis=1, classes=NAMES)
    assert (eces(report), report.labels["mass"].n_clusters) == (approx(ECES), 4)
    assert "an interval needs 20 clusters" in report.to_html()


LAYOUTS = {
    "prefixed": ({**SCORES, **{f"label_{name}": y for name, y in TRUTH.items()}}, {}),
    "named": ({**SCORES, **{name: np.array(["no", "yes"])[y] for name, y in TRUTH.items()}}, {"label": list(TRUTH)}),
    "lists": ({"probs": PROBS.tolist(), "labels": Y.tolist()}, {"classes": NAMES}),
    "sets": ({**SCORES, "labels": [np.array(NAMES)[row == 1].tolist() for row in Y]}, {}),
}


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize(("columns", "options"), LAYOUTS.values(), ids=LAYOUTS)
def test_files(tmp_path, columns, options, ending):
    path = tmp_path / f"in.{ending}"
    pd.DataFrame(columns).to_csv(path) if ending == "csv" else pl.DataFrame(columns).write_parquet(path)
    assert eces(cb.evaluate(cb.read(path, **options))) == approx(ECES)


def test_names_that_only_partly_match_are_refused(tmp_path):
    (tmp_path / "in.csv").write_text("prob_a,prob_b,y_b,y_c\n0.5,0.5,1,1\n")
    with pytest.raises(cb.InputError, match="do not match"):
        cb.read(tmp_path / "in.csv", label="y_*")


def test_command_line(run, run_json, tmp_path):
    pl.DataFrame(SCORES).write_csv(scores := tmp_path / "scores.csv")
    pl.DataFrame(TRUTH).rename({"mass": "Mass"}).write_csv(labels := tmp_path / "labels.csv")
    result = run_json("report", scores, "--label-file", labels, "--html", tmp_path / "r.html")
    assert {name: one["ece"]["value"] for name, one in result["labels"].items()} == approx(ECES)
    assert "Macro mean" in (tmp_path / "r.html").read_text()
    assert run("report", scores, "--label-file", labels, "--table", tmp_path / "t.tex")[0] == 0
    with pytest.raises(cb.InputError, match="several labels per row"):
        read_file(scores, ReadOptions(label_file=labels))
    with pytest.raises(cb.InputError, match="several labels per row"):
        cb.ece(cb.read(scores, label_file=labels))


def test_one_label_per_row_needs_the_flag(tmp_path):
    np.savez(tmp_path / "in.npz", labels=np.eye(3)[PROBS.argmax(1)], probs=PROBS)
    with pytest.raises(cb.InputError, match="multilabel=True"):
        cb.read(tmp_path / "in.npz")
    assert len(cb.read(tmp_path / "in.npz", multilabel=True).labels) == 3


def test_the_macro_interval_and_test_hold_for_dependent_labels():
    assert rates("over", 1, 4, 500, 100)[0] >= 0.9
    coverage, alarms = rates("calibrated", 0, 10, 300, 100)
    assert coverage >= 0.9 and alarms <= 0.1


@pytest.mark.real_data
def test_electrocardiograms(run_json, data):
    result = run_json("report", data / "ecg_probs.npy", "--kind", "probs", "--label-file", data / "ecg_labels.csv")
    expected = {
        "1dAVb": 0.0200648,
        "RBBB": 0.0141087,
        "LBBB": 0.0127968,
        "SB": 0.0085763,
        "AF": 0.005529,
        "ST": 0.0162701,
    }
    assert {name: one["ece"]["value"] for name, one in result["labels"].items()} == approx(expected, abs=1e-7)
