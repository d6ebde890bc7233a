"""Censored outcomes at one horizon."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from scipy.stats import CensoredData, ecdf

import calibrant as cb
from simulations.outcomes import censored_successes, follow_up

OPTIONS = "--time", "years", "--horizon", "1"


def cohort(n=600, competing=0.0, seed=0):
    """Times are rounded, so that events and censorings tie."""
    rng = np.random.default_rng(seed)
    risk = rng.beta(3, 3, n)
    status, time = follow_up(risk, competing, 0.4, rng)
    return pd.DataFrame({"years": np.ceil(time * 12) / 12, "status": status, "prob": risk})


def rows_of(frame, **inputs):
    return cb.Predictions.from_survival(frame.status, frame.prob, time=frame.years, horizon=1, **inputs)


def aalen_johansen(frame):
    surviving, incidence = 1.0, 0.0
    for time in sorted(set(frame.years[frame.years <= 1])):
        at_risk, statuses = (frame.years >= time).sum(), frame.status[frame.years == time]
        incidence += surviving * (statuses == 1).sum() / at_risk
        surviving *= 1 - (statuses > 0).sum() / at_risk
    return incidence


def test_the_observed_risk_is_one_less_kaplan_meier():
    frame = cohort()
    curve = ecdf(CensoredData.right_censored(frame.years, frame.status == 0)).cdf
    report = cb.evaluate(rows_of(frame))
    assert report.observed_rate == report.survival.observed == approx(curve.evaluate(1))
    assert report.survival.censored == ((frame.status == 0) & (frame.years < 1)).sum()
    assert report.left_out == {}


def test_with_competing_events_it_is_aalen_johansen_also_in_each_group():
    frame, site = cohort(competing=0.3), np.arange(600) % 2
    frame.loc[(site == 0) & (frame.years > 0.5) & (frame.index < 400), ["years", "status"]] = 0.5, 0
    assert cb.evaluate(rows_of(frame)).observed_rate == approx(aalen_johansen(frame))
    groups = cb.evaluate(rows_of(frame, by=site)).groups
    assert [group.observed_rate for group in groups.values()] == approx(
        [aalen_johansen(frame[site == k]) for k in (0, 1)]
    )


def test_sampling_weights_count_as_repeated_people():
    frame, weights = cohort(), np.arange(600) % 3
    assert cb.ece(rows_of(frame, sample_weight=weights)) == approx(
        cb.ece(rows_of(frame.loc[frame.index.repeat(weights)]))
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_follow_up_that_stops_at_the_horizon_is_complete(dtype):
    time = np.array([0.3, 0.7, 0.7, 0.7], dtype)
    rows = cb.Predictions.from_survival([1, 0, 0, 1], [0.5] * 4, time=time, horizon=0.7)
    assert rows.labels.tolist() == [1, 0, 0, 1] and rows.weights is None


@pytest.mark.parametrize(
    ("status", "time", "horizon", "words"),
    [
        ([1, 0, 0], [1, 2, 3], 5, "nobody is followed to 5: follow-up ends at 3"),
        ([2, 1, 1], [1, 2, 9], 5, "is 0, for censored.*neg_label="),
        (["dead", "lost", "lost"], [1, 2, 9], 5, "do not show which is the event"),
        ([1, 0, np.nan], [1, 2, 9], 5, "status, row 2.*missing"),
        ([1, 0, 0], [1, -2, 9], 5, "time, row 1.*-2 is not"),
        ([1, 0, 0], [1, 2, 9], 0, "horizon: 0 is not"),
        ([1, 0, 0], np.array([1, 2, 9], "m8[D]"), 5, "dates or durations"),
        ([0.2, 0.3, 0.5], [1, 2, 9], 5, "do not show which"),
    ],
)
def test_what_could_be_misread_is_refused(status, time, horizon, words):
    with pytest.raises(cb.InputError, match=words):
        cb.Predictions.from_survival(status, [0.5] * 3, time=time, horizon=horizon)


def test_other_codings_give_the_same_rows(run, run_json, tmp_path):
    frame, path = cohort(competing=0.2), tmp_path / "a.csv"
    expected = cb.ece(rows_of(frame))
    assert cb.ece(cb.read(frame, time="years", horizon=1)) == expected
    frame.assign(status=frame.status.map({0: "Alive", 1: "Relapse", 2: "Died"})).to_csv(path)
    assert run_json("report", path, *OPTIONS, "--pos-label", "relapse")["ece"]["value"] == approx(expected)
    frame.assign(status=frame.status + 1).to_csv(path)
    assert "--neg-label" in run("report", path, *OPTIONS)[2]
    assert run_json("report", path, *OPTIONS, "--pos-label", 2, "--neg-label", 1)["ece"]["value"] == approx(expected)
    frame.rename(columns={"status": "CNSR"}).to_csv(path)
    assert "1 may mean censored" in run("report", path, *OPTIONS, "--label", "CNSR")[2]


def test_a_missing_time_is_placed_or_left_out(run, run_json, tmp_path):
    frame, path = cohort(), tmp_path / "a.csv"
    frame.assign(years=frame.years.where(frame.index != 3)).to_csv(path, index=False)
    assert "row 5" in (error := run("report", path, *OPTIONS)[2]) and "'years'" in error
    report = run_json("report", path, *OPTIONS, "--drop-missing")
    assert report["left_out"] == {"missing value": 1}
    assert report["ece"]["value"] == approx(cb.ece(rows_of(frame.drop(3))))


def test_a_follow_up_time_beside_an_event_gets_a_pointer(run, run_json, tmp_path):
    path = tmp_path / "a.csv"
    cohort().rename(columns={"years": "time"}).to_csv(path)
    assert "--time time and --horizon" in run_json("report", path, "--label", "status")["notes"][0]
    cohort(competing=0.3).rename(columns={"years": "os_months"}).to_csv(path)
    assert "--time os_months" in run("report", path, "--label", "status")[2]
    cohort().rename(columns={"years": "time", "status": "label"}).to_csv(path)  # Such as a log's timestamps.
    assert run_json("report", path)["notes"] == []
    for stamps in (1_700_000_000, "2024-01-01"):
        cohort().assign(time=stamps).drop(columns="years").to_csv(path)
        assert run_json("report", path, "--label", "status")["notes"] == []


def test_censoring_that_follows_the_risk_is_pointed_out_and_groups_mend_it():
    rng = np.random.default_rng(0)
    risk = rng.choice([0.2, 0.7], 4000)
    status, time = follow_up(risk, 0, np.where(risk > 0.5, 0.7, 0.1), rng)
    pooled, banded = (
        cb.evaluate(cb.Predictions.from_survival(status, risk, time=time, horizon=1, by=by)) for by in (None, risk)
    )
    assert pooled.findings[1].kind == "censoring-follows-risk" and pooled.ece.low > 0
    assert "censoring-follows-risk" not in [finding.kind for finding in banded.findings] and banded.ece.low == 0


def test_a_horizon_in_other_units_is_pointed_out():
    frame = cohort()
    assert cb.evaluate(rows_of(frame.assign(years=12 * frame.years))).findings[1].kind == "horizon-units"
    assert "horizon-units" not in [finding.kind for finding in cb.evaluate(rows_of(frame)).findings]


def test_every_command_takes_it_or_refuses_it(run, run_json, tmp_path):
    frame, (a, b) = cohort(2000), (tmp_path / "a.csv", tmp_path / "b.parquet")
    frame.to_csv(a)
    pl.DataFrame(frame.assign(prob=frame.prob**2).to_dict("list")).write_parquet(b)
    comparison = run_json("compare", a, b, *OPTIONS)
    assert comparison["paired"] and comparison["differences"]["b.parquet"]["ece"]["low"] > 0
    assert [run("check", path, *OPTIONS, "--max-ece", 0.1)[0] for path in (a, b)] == [0, 1]
    assert run_json("fit", b, *OPTIONS, "-o", tmp_path / "c.json")["findings"][0]["kind"] == "helped"
    assert "--time goes with --horizon" in run("report", a, "--time", "years")[2]
    assert run_json("apply", tmp_path / "c.json", a, *OPTIONS, "-o", tmp_path / "d.csv")["n"] == 2000
    assert "Kaplan-Meier" in cb.methods_paragraph(cb.evaluate(rows_of(frame)))
    with pytest.raises(cb.InputError, match="not added up in batches"):
        cb.Accumulator().update(rows_of(frame))


def test_coverage_and_false_alarms():
    assert censored_successes("even", "calibrated", 0.3, 0.5, 300, 100).min() >= 0.9


@pytest.mark.real_data
def test_the_breast_cancer_study(run_json, data):
    """The observed risk and O/E are published; Brier and AUROC are riskRegression's."""
    report = run_json("report", data / "gbsg_5_year.csv", "--probs", "risk_5y", "--time", "time", "--horizon", 5)
    found = report["survival"]["observed"], report["brier"], report["auroc"], report["ece"]["value"]
    assert found == approx((0.5083551, 0.2238573, 0.6806792, 0.106156), abs=1e-6)
    assert (report["survival"]["n"], report["survival"]["censored"]) == (686, 280)
    assert report["intervals"]["brier"] == approx({"low": 0.208, "high": 0.239}, abs=2e-3)
    ratios = report["survival"]["observed_over_expected"], report["unbinned"]["risk"]["observed_over_expected"]["value"]
    assert ratios == approx([1.0173902] * 2, abs=1e-6)
