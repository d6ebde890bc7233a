"""Long tables, censored rows, votes and detections give the same counts and figures wherever they are shown."""

import json
import re

import numpy as np
import polars as pl
import pytest
from pytest import approx

import calibrant as cb


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(1)
    risk = rng.uniform(0.1, 0.9, 600)
    y = (rng.random(600) < risk).astype(int)
    ends, stops = np.where(y, rng.random(600), 2), rng.uniform(0, 2, 600)
    columns = {"label": y, "prob": risk, "low": risk / 2, "site": np.arange(600) % 3}
    frame = pl.DataFrame({"id": range(600), **columns, "status": y * (ends < stops), "until": np.minimum(ends, stops)})
    frame.write_csv("wide.csv")
    return frame


def stacked(table, column):
    own = table.select("id", "label", "prob")
    return pl.concat([own.with_columns(pl.col("prob") ** k, pl.lit(f"m{k}").alias(column)) for k in (1, 2)])


CENSORED = "--label", "status", "--time", "until", "--horizon", 1


@pytest.mark.parametrize("command", [["report"], ["check", "--max-ece", 0.1], ["fit", "-o", "c.json"], ["scan"]])
def test_models_of_the_same_rows_are_not_pooled_unasked(table, run, command):
    stacked(table, "model").write_csv("long.csv")
    code, _, err = run(command[0], "long.csv", *command[1:])
    assert code == 2
    assert "'model' names 2 models" in err
    assert "calibrant compare --model model" in err


def test_a_streamed_table_of_models_is_refused_too(table, run, monkeypatch):
    stacked(table, "model").write_parquet("long.parquet")
    monkeypatch.setattr("calibrant.io.jobs.report.surely_fits", lambda *_: False)
    monkeypatch.setattr("calibrant.io.tables.pieces.Pieces.share_of_memory", 2)
    monkeypatch.setattr("calibrant.io.jobs.report.all_rows", None)
    assert "'model' names 2 models" in run("report", "long.parquet")[2]


def test_a_log_of_several_models_is_refused_too(table, run):
    reply = pl.format("Answer: A\nConfidence: {}%", (100 * pl.col("prob")).cast(pl.Int64))
    log = stacked(table, "model").select("id", "model", response=reply, correct="label")
    log.write_ndjson("two.jsonl")
    log.filter(model="m1").write_ndjson("one.jsonl")
    assert "'model' names 2 models" in run("report", "two.jsonl")[2]
    for arguments in (["one.jsonl"], ["two.jsonl", "--by", "model"], ["two.jsonl", "--cluster", "id"]):
        assert run("report", *arguments)[0] == 0
    assert run("compare", "two.jsonl", "--model", "model")[0] == 0


def test_a_figures_options_need_a_figure(table, run):
    assert "--size: it shapes the figure of --plot" in run("report", "wide.csv", "--size", "3.4,3.4")[2]


def test_hundreds_of_numbered_sites_are_not_taken_for_a_measurement(table):
    frame = table.select("label", "prob", site=pl.col("id") // 4)
    assert cb.evaluate(cb.read(frame, by="site")).notes
    assert not cb.evaluate(cb.read(frame, sites="site")).notes


def test_what_is_pooled_is_said(table):
    def notes(frame, **options):
        return " ".join(cb.read(frame, **options).notes)

    assert "2 runs in 'seed' are pooled" in notes(stacked(table, "seed"))
    assert "2 models in 'model' are pooled" in notes(stacked(table, "model"), cluster="id")
    assert "2 models in 'model' are pooled" in notes(stacked(table, "model").drop("id"))
    assert "pooled" not in notes(stacked(table, "model"), by="model")
    scanners = table.select("label", "prob", patient_id=pl.col("id") // 2, model=pl.col("id") // 250)
    assert "pooled" not in notes(scanners)


def test_censored_rows_count_and_are_expected_everywhere(table, run, run_json):
    arguments = "report", "wide.csv", "--probs", "low", "--sites", "site", *CENSORED
    report, text = run_json(*arguments), run(*arguments)[1]
    ratio = report["observed_rate"] / table["low"].mean()
    assert f"(observed over expected {ratio:.2f})" in report["findings"][0]["text"]
    assert report["sites"]["rows"] == {"0": 200, "1": 200, "2": 200}
    assert report["group_summary"]["trend"] is None
    for name, group in report["groups"].items():
        own = group["observed_rate"] / table.filter(site=int(name))["low"].mean()
        assert group["unbinned"]["risk"]["observed_over_expected"]["value"] == approx(own)
        assert re.search(rf"^{name} +200 .* {own:.2f} ", text, re.MULTILINE)
    assert re.search(r"^low +600 ", run("compare", "wide.csv", "--models", "prob,low", *CENSORED)[1], re.MULTILINE)


def test_apply_takes_the_options_that_fit_took(table, run_json):
    run_json("fit", "wide.csv", "-o", "c.json", *CENSORED)
    applied = run_json("apply", "c.json", "wide.csv", "-o", "new.csv", *CENSORED)
    assert (applied["n"], applied["are_fitted_rows"]) == (600, True)
    assert pl.read_csv("new.csv")["prob"].to_numpy() == approx(cb.load("c.json").predict_proba(table["prob"]))


@pytest.mark.parametrize("n_runs", [1, 3])
def test_the_csv_has_the_differences(table, n_runs):
    y, p, low = (table[name].to_numpy() for name in ("label", "prob", "low"))
    runs = {name: [cb.Predictions(y, own, by=table["site"])] * n_runs for name, own in (("a", p), ("b", low))}
    result = cb.compare(runs if n_runs > 1 else {name: own[0] for name, own in runs.items()})
    rows = pl.read_csv(cb.results_table(result).to_csv().encode())
    assert rows.filter(model="a")["ece_difference"].is_null().all()
    overall, first_site, *_ = rows.filter(model="b").to_dicts()
    assert overall["reference"] == "a"
    assert overall["brier_difference"] == approx(np.mean((low - y) ** 2 - (p - y) ** 2))
    assert overall["brier_difference_low"] < overall["brier_difference"] < overall["brier_difference_high"]
    assert first_site["ece_difference"] == approx(cb.ece(y[::3], low[::3]) - cb.ece(y[::3], p[::3]))


def test_the_mean_over_labels_borrows_no_figure_from_one_label(table):
    y = np.column_stack([table["label"], table["status"]])
    report = cb.evaluate(cb.MultiLabel(y, table.select("prob", "low").to_numpy()))
    mean, first, _ = pl.read_csv(cb.results_table(report).to_csv().encode()).to_dicts()
    for name in ("events", "intercept", "auroc_low", "sensitivity_at_0.5"):
        assert mean[name] is None
        assert first[name] is not None


def test_runs_are_seen_when_models_differ_in_size(table):
    runs = stacked(table, "seed")
    frame = pl.concat(
        [runs.with_columns(model=pl.lit("a")), runs.filter(pl.col("id") < 200).with_columns(model=pl.lit("b"))]
    )
    assert {name: list(own) for name, own in cb.read_models(frame).items()} == {"a": ["m1", "m2"], "b": ["m1", "m2"]}


def test_the_papers_table_has_the_range_at_a_new_site(table):
    report = cb.evaluate(cb.read(table, sites="site"))
    shift = report.sites.intercept
    assert f"range at a new site | {shift.low:.3f} to {shift.high:.3f}" in cb.results_table(
        report
    ).to_markdown().replace("\\", "")


@pytest.mark.parametrize("spelling", ["%m/%d/%Y", "%d/%m/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y"])
def test_a_scan_reads_dates_as_people_write_them(table, spelling):
    days = table.select(seen=pl.date(2025, 1, 1) + pl.duration(days=pl.col("id") // 3))
    rows = cb.Predictions(table["label"], np.where(table["id"] >= 450, table["prob"] ** 4, table["prob"]))
    texts = [
        [segment.text for segment in cb.scan(rows, features=own).segments]
        for own in (days, days.select(pl.col("seen").dt.strftime(spelling)))
    ]
    assert texts == [["seen is after 2025-05-30"]] * 2


def test_panels_are_stacked_to_fit_a_column_or_refused(table):
    report = cb.evaluate(table["label"], table["prob"], by=table["site"])
    with pytest.raises(cb.InputError, match=r"3 panels would be too small to read.* 3\.4 by 5\.8 inches"):
        report.plot("groups.svg", figure="groups", size=(3.4, 3.4))
    figure = report.plot("groups.svg", figure="groups", size=(3.4, 5.8))
    assert figure.axes[0].get_subplotspec().get_geometry()[:2] == (3, 1)


def test_detectors_are_compared_with_their_recall(table, run):
    boxes = [{"image_id": k, "category_id": 1, "bbox": [0, 0, 9, 9]} for k in range(40)]
    truth = {"images": [{"id": k} for k in range(40)], "categories": [{"id": 1, "name": "cat"}], "annotations": boxes}
    files = {"truth": truth} | {name: [b | {"score": 0.9} for b in boxes[:n]] for name, n in (("a", 40), ("b", 30))}
    for name, content in files.items():
        with open(f"{name}.json", "w") as file:
            json.dump(content, file)
    code, out, err = run("compare", "a.json", "b.json", "--label-file", "truth.json", "--table", "t.csv")
    assert code == 0, err
    assert re.search(r"^b\.json .* 0\.7500 +0\.9000$", out, re.MULTILINE)
    assert pl.read_csv("t.csv")["recall"].to_list() == [1, 0.75]


def test_a_referral_rule_takes_its_risk_as_a_confidence(table):
    rule = cb.select_threshold(table["label"], table["prob"], min_sensitivity=0.9)
    assert rule.accept(confidence=table["prob"]).tolist() == (table["prob"] >= rule.threshold).to_list()
