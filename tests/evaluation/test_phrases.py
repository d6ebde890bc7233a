"""Sentences and figures that must not mislead."""

import datetime
import re
import time
import warnings

import numpy as np
import pytest
from numba.core import event

import calibrant as cb
from calibrant._base import progress

RNG = np.random.default_rng(0)
P = RNG.random(3000)
Y = (RNG.random(3000) < P).astype(int)


def flat(result):
    return " ".join(str(result).split())


def test_long_names_keep_the_ends_that_tell_them_apart():
    names = [f"predictions_of_the_large_model_on_the_test_set_at_step_{step}.csv" for step in (1000, 2000)]
    lines = str(cb.compare({name: cb.Predictions(Y, P) for name in names})).splitlines()
    assert [line.split()[0][-8:] for line in lines if re.match(r"\S+ +3,000 +0\.", line)] == ["1000.csv", "2000.csv"]


def test_a_fall_has_the_interval_of_a_fall():
    comparison = cb.compare({"old": cb.Predictions(Y, P**3), "new": cb.Predictions(Y, P)})
    ece = comparison.differences["new"].ece
    assert f"{-ece.value:.3f} lower ({-ece.high:.3f} to {-ece.low:.3f})" in flat(comparison)


def test_rounding_is_not_a_difference():
    comparison = cb.compare(cb.Predictions(Y, Y * 1.0), cb.Predictions(Y, np.clip(Y, 1e-16, 1 - 1e-16)))
    assert "worse" not in str(comparison)


def test_a_check_blames_small_groups_only_for_themselves():
    text = flat(cb.check(cb.Predictions(Y[:200], P[:200], by=np.arange(200) < 10), max_ece=0.06))
    assert "Inconclusive for ECE of group True: there are too few rows" in text
    assert "The interval spans the limit for ECE, ECE of group False." in text


def test_reasons_for_leaving_out_are_one_list():
    curve = cb.risk_coverage(cb.Predictions(Y, P, left_out={"failed": 2, "unscored": 3}))
    assert "leaving out 2 (failed), 3 (unscored)" in flat(curve)


def test_dates_with_a_time_zone_get_a_trend_and_no_warning():
    def trend(zone):
        days = np.array([datetime.datetime(2026, 1, day, tzinfo=zone) for day in (1, 2, 9)])
        return cb.evaluate(Y, P, by=days[np.arange(len(Y)) % 3]).group_summary.trend

    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert trend(datetime.UTC).low == pytest.approx(trend(None).low)


def test_neither_reading_nor_compiling_counts_as_fitting(capsys, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.3)
    shown = progress.Progress("Fitting")
    time.sleep(0.35)
    with shown.stage("temperature"):
        with event.trigger_event("numba:compiler_lock"):
            time.sleep(0.35)
        shown.tick()
        assert not capsys.readouterr().err
        time.sleep(0.35)
        shown.tick()
    assert "temperature" in capsys.readouterr().err


@pytest.mark.parametrize("count", [2, 3, 4])
def test_a_row_of_diagrams_is_not_cut_off(tmp_path, count):
    figure = cb.evaluate(Y, P, by=np.arange(len(Y)) % count).plot_groups(tmp_path / "groups.png")
    figure.set_layout_engine("none")
    drawn, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert min(drawn.x0, drawn.y0, width - drawn.x1, height - drawn.y1) >= 0
