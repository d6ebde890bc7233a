"""Scores whose last rows show more classes than the first are fitted and applied in pieces as they are whole."""

import json
from unittest import mock

import numpy as np
import polars as pl
import pytest
import reference
from scipy.optimize import minimize_scalar
from scipy.special import softmax

import calibrant as cb
from calibrant.io.tables import pieces

N, NAMES = 2000, ["cat", "dog", "emu"]
Y, Z = reference.classifier(N, 3, temperature=1.6)


def in_pieces():
    return mock.patch.multiple(pieces, MOST_IN_MEMORY=200_000, _MOST_PIECE_ROWS=256)


def test_a_fit_on_rows_that_gain_a_choice(run_json, tmp_path):
    is_short = (np.arange(N) < 1500)[:, None] & (np.arange(3) == 2)
    y, z = np.where(is_short[:, 2], Y % 2, Y), np.where(is_short, -np.inf, Z)
    cells = [json.dumps(row[np.isfinite(row)].tolist()) for row in z]
    pl.DataFrame({"label": y, "logits": cells}).write_csv(tmp_path / "a.csv")
    with in_pieces():
        run_json("fit", tmp_path / "a.csv", "--method", "temperature", "-o", tmp_path / "c.json")
    best = minimize_scalar(lambda t: -np.log(softmax(z / t, axis=1)[np.arange(N), y]).mean(), bounds=(0.5, 9))
    assert json.loads((tmp_path / "c.json").read_text())["parameters"]["temperature"] == pytest.approx(best.x, rel=1e-4)


def test_mappings_in_any_order_keep_their_classes(run_json, tmp_path):
    fitted = cb.fit_calibrator(Y, probs := softmax(Z, axis=1), classes=NAMES, method="temperature")
    fitted.save(tmp_path / "c.json")
    cells = [json.dumps({NAMES[k]: row[k] for k in np.argsort(-row)}) for row in probs]
    pl.DataFrame({"probs": cells}).write_csv(tmp_path / "a.csv")
    with in_pieces():
        run_json("apply", tmp_path / "c.json", tmp_path / "a.csv", "-o", tmp_path / "out.parquet")
    written = pl.read_parquet(tmp_path / "out.parquet").select(f"prob_{name}" for name in NAMES)
    assert written.to_numpy() == pytest.approx(softmax(Z / fitted.temperature, axis=1))


def test_a_group_that_is_respelt_late_is_one_group(run_json, tmp_path):
    sites = ["north", "south"] * (N // 2 - 100) + ["North", "south"] * 100
    pl.DataFrame({"label": Y % 2, "prob": 0.4, "site": sites}).write_csv(tmp_path / "a.csv")
    with in_pieces(), mock.patch.object(pieces, "MOST_IN_MEMORY", 1000):
        groups = run_json("report", tmp_path / "a.csv", "--by", "site")["groups"]
    assert "North" in str(groups) and "north" not in str(groups)
