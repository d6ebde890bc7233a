"""The monitor: its evidence against a plain reference, its state, and every route to it."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx

import calibrant as cb
from calibrant.diagnosis.drift import Series
from calibrant.io.tables import pieces
from simulations import drift
from simulations.false_alarms import most_alarms

FIXTURE = Path(__file__).parents[1] / "fixtures" / "monitor_state_v1.json"
DAILY = "--by", "day", "--max-ece", 0.02


def days(errors, n=1000, seed=0, design="independent"):
    return drift.sample(design, "too high", errors, n, np.random.default_rng(seed))


def some(rows, which):
    return {name: column[which] for name, column in rows.items()}


def table(rows):
    return pl.DataFrame({"label": rows["y"].astype(int), "prob": rows["probs"], "day": rows["by"]})


def figures(result):
    periods = result["periods"] if isinstance(result, dict) else result.to_dict()["periods"]
    return [value for period in periods for value in period.values()]


def counts(result):
    return [(period.status, period.n, period.n_unlabelled) for period in result.periods]


ROWS = days([0, 0, 0, 0.15, 0.15])
WHOLE = cb.monitor(**ROWS, max_ece=0.02)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def kept(rows, **options):
    return cb.monitor(**rows, **{"max_ece": 0.02, "state": "state.json"} | options)


@pytest.mark.parametrize("design", ["independent", "lognormal weights", "clusters"])
@pytest.mark.parametrize("limit", [{"max_ece": 0.02}, {"max_relative_ece": 0.05}])
def test_the_evidence_is_that_of_the_formulas_on_each_row(design, limit, monkeypatch):
    learnt = np.linspace(-1, 0.5, 15)
    monkeypatch.setattr(Series, "_recent_signs", lambda series: np.tile(learnt, (len(series.heaviest), 1)))
    rows, (share,) = days([0.1] * 4, 300, design=design), limit.values()
    rows["probs"] *= 0.8  # So that the 1s are clearly the rarer outcome.
    stakes, wealth, expected = 0.8 / 2.0 ** np.arange(8), np.zeros((5, 8)), []
    for t in range(4):
        own = some(rows, rows["by"] == t)
        y, p, w = own["y"], own["probs"], own.get("sample_weight", np.ones(300))
        unit, bins = own.get("cluster", np.arange(300)), np.ceil(p * 15).astype(int) - 1
        worst, tilt = np.bincount(unit, w).max() * (1 + share), np.sign(bins - 7)
        for k, sign in enumerate([1, -1, tilt, -tilt, learnt[bins] * (t > 0)]):
            x = np.bincount(unit, w * (sign * (y - p) - share * (1 if "max_ece" in limit else y))) / worst
            gain = np.exp(stakes * x.sum() + (np.log(1 - stakes) + stakes) * (x @ x))
            wealth[k] = (wealth[k] + 20 / (t + 20) / (t + 21)) * gain
        expected.append(np.average(wealth.mean(axis=1), weights=[1, 1, 1, 1, 4]))
    assert [period.evidence for period in cb.monitor(**rows, **limit).periods] == approx(expected)


@pytest.mark.parametrize("design", drift.DESIGNS)
def test_a_period_has_the_figures_of_its_report(design):
    rows = days([0, 0.1], design=design)
    last, own = cb.monitor(**rows, max_ece=0.02).periods[1], some(rows, rows["by"] == 1)
    ece, weights = cb.evaluate(**own | {"by": None}).ece, own.get("sample_weight")
    assert (last.ece, last.low, last.high) == approx((ece.value, ece.low, ece.high))
    assert last.oe_ratio == approx(np.average(own["y"], 0, weights) / np.average(own["probs"], 0, weights))


def test_false_alarms_and_delay():
    assert drift.false_alarms("bursts", "too high", 0.0, 50, 15) <= most_alarms(15)
    assert drift.false_alarms("independent", "too high", 0.02, 100, 40) <= most_alarms(40)
    wait, dated = drift.delay("independent", "wave", 0.05, 2000, 9)
    assert wait <= 6 and dated > 0.6


def test_a_limit_above_a_rare_outcomes_rate_is_lowered_as_in_the_gate():
    rows = drift.sample("independent", "rare", [2.0] * 3, 5000, np.random.default_rng(0))
    result = cb.monitor(**rows, max_ece=0.05)
    assert result.alarm and result.is_lowered and result.periods[0].limit == approx(result.periods[0].observed / 2)
    assert cb.monitor(rows["y"], confidence=rows["probs"], by=rows["by"], max_ece=0.05).alarm is None


@pytest.mark.parametrize(
    "names",
    [["9", "10"], ["week 9", "week 10"], ["2024-12-31", "2025-01-01"], ["2025 × 9 × 30", "2025 × 10 × 1"], [-2, -1]],
)
def test_periods_are_put_in_order(names):
    result = cb.monitor([1, 0], [0.5, 0.5], by=names[::-1], max_ece=0.02)
    assert [period.name for period in result.periods] == list(map(str, names))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"by": None}, "no periods"),
        ({"by": ["north", "south"]}, "no order in time"),
        ({"by": ["2/1/2025", "1/2/2025"]}, "no order in time"),
        ({"by": {"site": [1, 2], "day": [1, 1]}}, "no order in time"),
        ({"max_ece": None}, "no limit"),
        ({"max_ece": 2}, "not from 0"),
        ({"max_relative_ece": 0.2}, "one limit"),
        ({"strategy": "quantile"}, "same bins"),
        ({"on_overlap": "add"}, "needs state="),
        ({"state": "absent/state.json"}, "folder does not exist"),
    ],
)
def test_refusals(change, words):
    with pytest.raises(cb.InputError, match=words):
        cb.monitor([1, 0], [0.5, 0.5], **{"by": [1, 2], "max_ece": 0.02} | change)


def test_parts_in_any_order_and_again_give_the_answer_of_the_whole():
    halves = [some(ROWS, slice(500 * k, 500 * k + 500)) for k in np.random.default_rng(1).permutation(10)]
    for half in halves:
        result = kept(half)
    assert figures(result) == approx(figures(WHOLE)) and result.alarm == WHOLE.alarm
    assert (WHOLE.alarm.period, WHOLE.alarm.since) == ("3", "3")
    before = Path("state.json").read_bytes()
    for again in (halves[3], ROWS, some(ROWS, slice(None, None, -1)), some(ROWS, slice(100, 400))):
        kept(again)
    assert Path("state.json").read_bytes() == before
    assert figures(cb.load("state.json")) == figures(result)


def test_a_period_that_has_grown_or_been_mended_replaces_the_old():
    kept(some(ROWS, slice(600)))
    assert counts(kept(some(ROWS, slice(1000)))) == [("counted", 1000, 0)]
    mended = some(ROWS, slice(1000)) | {"y": np.ones(1000, bool)}
    assert [(period.n, period.observed) for period in kept(mended).periods] == [(1000, 1)]


def test_rows_that_partly_overlap_are_refused_until_the_user_says():
    kept(some(ROWS, slice(700)))
    with pytest.raises(cb.InputError, match="has come before"):
        kept(some(ROWS, slice(300, 1000)))
    assert kept(some(ROWS, slice(300, 1000)), on_overlap="add").n == 1400
    assert kept(some(ROWS, slice(300, 1000)), on_overlap="add").n == 1400
    assert kept(some(ROWS, slice(300, 1000)), on_overlap="replace").n == 700


def test_files_tell_rows_apart_where_scores_are_tied(run_json):
    frame = table(days([0], 900)).with_columns(prob=0.5)
    for name, rows, n in (("a", frame[:300], 300), ("b", frame[300:600], 600), ("b", frame[300:], 900)):
        rows.write_csv(f"{name}.csv")
        assert run_json("monitor", f"{name}.csv", *DAILY, "--state", "state.json")["n"] == n
    frame.write_parquet("compacted.parquet")
    assert run_json("monitor", "compacted.parquet", *DAILY, "--state", "state.json")["n"] == 900


def test_a_file_of_tied_scores_that_is_written_afresh_is_not_taken_for_a_grown_one(run):
    frame = table(days([0], 900)).with_columns(prob=0.5)
    for rows, code in ((frame[:300], 0), (frame[300:], 2)):
        rows.write_csv("today.csv")
        assert run("monitor", "today.csv", *DAILY, "--state", "state.json")[0] == code


def test_unlabelled_rows_are_known_by_their_scores():
    first, second, third = (some(ROWS, slice(k, k + 300)) for k in (0, 300, 600))
    kept(first)
    for rows in (second, third):
        result = kept(rows | {"y": [None] * 300})
    assert counts(result) == [("pending", 300, 600)]
    assert counts(kept(third)) == [("pending", 600, 300)]
    assert counts(kept(some(ROWS, slice(1000)))) == [("counted", 1000, 0)]


def test_the_rows_that_lacked_a_label_may_come_alone():
    day, is_late = some(ROWS, slice(1000)), np.arange(1000) % 9 == 0
    early = day | {"y": np.where(is_late, np.nan, day["y"])}
    kept(early)
    for rows in (some(day, is_late), early, day):
        assert figures(kept(rows)) == approx(figures(cb.monitor(**day, max_ece=0.02)))


def test_clusters_that_span_parts_never_give_more_evidence_and_are_not_kept():
    rows = days([0.2], 3000, design="clusters")
    rows["cluster"] = np.char.add("patient-", rows["cluster"].astype(str))
    kept(some(rows, slice(0, None, 2)))
    (parts,), (whole,) = kept(some(rows, slice(1, None, 2))).periods, cb.monitor(**rows, max_ece=0.02).periods
    assert parts.ece == approx(whole.ece) and 20 < parts.evidence <= whole.evidence
    assert "patient" not in Path("state.json").read_text() and os.path.getsize("state.json") < 15_000


@pytest.mark.parametrize("lacking", [slice(3000, 3100), slice(3000, 4000)])
def test_a_period_is_pending_until_its_labels_have_come(lacking):
    early = ROWS | {"y": ROWS["y"].astype(float)}
    early["y"][lacking] = np.nan
    count = lacking.stop - lacking.start
    assert kept(some(early, slice(3000, 4000))).findings[0].kind == "nothing-counted"
    result = kept(some(early, slice(4000)))
    assert result.alarm is None and result.pending == ("3",) and counts(result)[3] == ("pending", 1000 - count, count)
    assert figures(kept(ROWS)) == approx(figures(WHOLE))
    assert figures(kept(early)) == approx(figures(WHOLE))  # A stale copy takes no label back.
    assert cb.monitor(**early, max_ece=0.02, max_unlabelled=0.1).pending == (() if count == 100 else ("3",))


@pytest.mark.parametrize(
    "change", [{"max_ece": 0.03}, {"n_bins": 10}, {"sample_weight": ROWS["probs"]}, {"pos_label": 0}]
)
def test_other_settings_are_refused(change):
    kept(ROWS)
    before = Path("state.json").read_bytes()
    with pytest.raises(cb.InputError, match="other settings"):
        kept(ROWS, **change)
    assert Path("state.json").read_bytes() == before


def test_jobs_at_once_lose_nothing_and_a_crash_leaves_the_state_whole(monkeypatch):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(kept, [some(ROWS, slice(250 * k, 250 * k + 250)) for k in range(16)]))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(os, "fsync", lambda _: 1 / 0)
        kept(some(ROWS, slice(4000, None)))
    assert cb.load("state.json").n == 4000
    assert figures(kept(some(ROWS, slice(4000, None)))) == approx(figures(WHOLE))


def test_a_stored_state_opens_and_a_damaged_or_newer_one_is_left_alone():
    # Two days of 1,000 rows at 0.5, of which 500 and 250 were 1s; the second in clusters; and a pending day.
    stored = cb.load(FIXTURE)
    assert [period.ece for period in stored.periods] == [0, 0.25, None] and stored.alarm.period == "2025-01-02"
    Path("state.json").write_text(text := FIXTURE.read_text())
    first = {"y": [1, 0] * 500, "probs": [0.5] * 1000, "by": {"time:day": ["2025-01-01"] * 1000}}
    assert kept(first, cluster=np.arange(1000), n_bins=4).n == 2000  # Its hashes are still those of today.
    for bad, words in (
        (text[:200], "damaged"),
        (text.replace("1000", "100"), "checksum"),
        (text.replace("/1", "/2"), "newer"),
    ):
        Path("state.json").write_text(bad)
        with pytest.raises(cb.InputError, match=words):
            kept(ROWS)
        assert Path("state.json").read_text() == bad


def test_a_daily_job_reads_one_partition_and_exits_1_on_an_alarm(run):
    table(ROWS).write_parquet("log", partition_by="day")
    for path in Path("log").rglob("*.parquet"):
        pl.read_parquet(path, hive_partitioning=False).drop("day", strict=False).write_parquet(path)
    codes = [run("monitor", f"log/day={day}", *DAILY, "--state", "state.json")[0] for day in range(5)]
    assert codes == [0, 0, 0, 1, 1] and figures(cb.load("state.json")) == approx(figures(WHOLE))
    code, out, _ = run(
        "monitor", "log", *DAILY, "--state", "state.json", "--html", "a.html", "--plot", "a.svg", "--markdown"
    )
    assert code == 1 and "5,000 rows in 5 periods" in out and "Alarm in 3" in Path("a.html").read_text()
    assert run("monitor", "log", *DAILY, "--state", "state.json", "--percent")[0] == 2


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_pieces_give_the_answer_of_the_whole_file(ending, run, monkeypatch):
    label = pl.when((pl.col("day") != 1) & (pl.int_range(5000) != 4999)).then("label")
    frame = table(ROWS).with_columns(label, user=pl.int_range(5000) // 3 % 1200, weight=1 + pl.col("prob"))
    getattr(frame, f"write_{ending}")(file := f"log.{ending}")
    arguments = "monitor", file, *DAILY, "--cluster", "user", "--weight", "weight", "--json"
    whole = json.loads(run(*arguments)[1])
    assert whole["pending"] == ["1", "4"] and whole["n"] == 3000
    read = cb.read(file, by="day", cluster="user", weight="weight", drop_missing=True)
    assert figures(cb.monitor(read, max_ece=0.02)) == approx(figures(whole))
    monkeypatch.setattr(pieces, "MOST_IN_MEMORY", 1)
    monkeypatch.setattr(pieces, "_MOST_PIECE_ROWS", 400)
    assert figures(json.loads(run(*arguments)[1])) == approx(figures(whole))


def test_labels_in_a_second_file_may_lag_but_a_missing_score_is_a_fault(run, run_json):
    frame = table(days([0, 0])).with_row_index("id")
    frame.drop("label")[1000:].write_csv("scores.csv")
    for known in (1000, 1500, 2000):
        frame.select("id", "label")[:known].write_csv("labels.csv")
        result = run_json("monitor", "scores.csv", "--label-file", "labels.csv", *DAILY, "--state", "state.json")
        assert [(own["n"], own["n_unlabelled"]) for own in result["periods"]] == [(known - 1000, 2000 - known)]
    frame.with_columns(label=None, day=2).write_parquet("unlabelled.parquet")
    assert run_json("monitor", "unlabelled.parquet", *DAILY)["pending"] == ["2"]
    frame.with_columns(pl.when(pl.col("id") != 5).then("prob")).write_csv("gap.csv")
    assert run("monitor", "gap.csv", *DAILY)[0] == 2


@pytest.mark.frameworks
def test_dask_arrays_frames_and_workers(run):
    import dask.array as da
    import dask.dataframe as dd
    from distributed import LocalCluster

    early = ROWS | {"y": np.where(ROWS["by"] == 1, np.nan, ROWS["y"]), "cluster": np.arange(5000) // 3}
    expected = figures(cb.monitor(**early, max_ece=0.02))
    assert figures(kept({name: da.from_array(column, 450) for name, column in early.items()})) == approx(expected)
    frame = dd.from_dict(early, npartitions=7)
    assert figures(kept({name: frame[name] for name in early})) == approx(expected)
    table(ROWS).write_parquet("log", partition_by="day")
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        code, out, _ = run("monitor", "log", *DAILY, "--json", "--scheduler", cluster.scheduler_address)
    assert code == 1 and figures(json.loads(out)) == approx(figures(WHOLE))


@pytest.mark.real_data
def test_the_employment_model_by_year(data):
    columns = {"label": "employed", "probs": "predicted_probability", "by": "year", "id": "id"}
    labels = data / "employment_MA_analysis_target.pq"
    later = cb.read(data / "employment_MA_analysis.pq", label_file=labels, **columns)
    cb.monitor(later, max_ece=0.005, state="state.json")
    result = cb.monitor(cb.read(data / "employment_MA_reference.pq", **columns), max_ece=0.005, state="state.json")
    assert [period.ece for period in result.periods] == approx([0.0063111, 0.0103646, 0.0114171, 0.0128696], abs=1e-7)
    assert result.alarm is not None and cb.monitor(later, max_ece=0.02).alarm is None
