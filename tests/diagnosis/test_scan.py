"""`scan`: what it names, what it skips, and that every route gives one answer."""

import datetime as dt
import json
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit, logit

import calibrant as cb
from calibrant.diagnosis.tails import Maximum, normal_score
from calibrant.io.tables import pieces
from simulations import segments as simulated
from tests.log_files import choice_record, write_lines


def table(off, n=6000, seed=0, shift=1.2):
    """Rows whose log-odds are too low by `shift` where `off` holds."""
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "prob": rng.beta(2, 3, n),
            "site": rng.choice(["Leeds", "Lyon", "Oslo", "NA"], n),
            "age": rng.permutation(20 + np.arange(n) % 80),
            "dose": np.where(rng.random(n) < 0.1, np.nan, rng.random(n).round(3)),
            "day": [dt.date(2024, 1, 1) + dt.timedelta(k % 80) for k in range(n)],
            "smokes": rng.random(n) < 0.3,
        }
    ).fill_nan(None)
    inside = frame.select(off.fill_null(False)).to_series().to_numpy()
    truth = expit(logit(frame["prob"].to_numpy()) + shift * inside)
    return frame.with_columns(label=(rng.random(n) < truth).astype(int))


def scanned(frame, **options):
    return cb.scan(frame["label"], frame["prob"], features=frame.drop("label", "prob"), **options)


def texts(result):
    return [segment.text for segment in result.segments]


OSLO = pl.col("site") == "Oslo"


@pytest.mark.parametrize(
    ("off", "text"),
    [
        (OSLO, "site is Oslo"),
        (pl.col("site") == "NA", "site is NA"),
        (pl.col("age") > 79, "age is over 79"),
        (pl.col("dose").is_null(), "dose is missing"),
        (pl.col("day") > dt.date(2024, 3, 10), "day is after 2024-03-10"),
        (~pl.col("smokes"), "smokes is false"),
        (OSLO & pl.col("smokes"), "site is Oslo and smokes is true"),
    ],
)
def test_the_planted_segment_is_named_alone_with_its_own_figures(off, text, run_json, tmp_path):
    frame = table(off)
    (found,) = scanned(frame).segments
    own = frame.filter(off)
    assert (found.text, found.n, found.direction) == (text, len(own), "too low")
    assert (found.predicted, found.observed) == pytest.approx((own["prob"].mean(), own["label"].mean()))
    assert 0 < found.low < found.effect <= found.observed - found.predicted + 1e-12 < found.high
    frame.write_csv(tmp_path / "a.csv")
    assert [(s["text"], s["n"]) for s in run_json("scan", tmp_path / "a.csv")["segments"]] == [(text, len(own))]


def test_an_error_that_is_everywhere_blames_no_segment_and_does_not_reassure():
    frame = table(pl.col("age") > 0).with_columns(near=pl.col("prob") + pl.col("age") / 500)
    result = scanned(frame)
    assert not result.segments and result.p_value > 0.05
    assert f"{cb.ece(frame['label'], frame['prob']):.2f}" == f"{float(result.findings[0].text[-6:-1]):.2f}"


def test_a_later_segment_leaves_out_the_rows_of_an_earlier_one():
    frame = table(OSLO | (pl.col("age") > 89), n=20_000)
    first, second = scanned(frame).segments
    old = frame.filter(pl.col("age") > 89)
    assert (first.text, second.text) == ("site is Oslo", "age is over 89")
    assert (second.n, second.n_earlier) == (len(old.filter(~OSLO)), len(old.filter(OSLO)))


def test_ids_and_columns_that_give_the_outcome_away_are_skipped_unless_named(run_json, tmp_path):
    row = pl.int_range(6000)
    frame = table(OSLO).with_columns(
        serial=row,
        invoice_no=row // 3,
        token=row.hash().cast(pl.String) + "x",
        refund=pl.col("label") * (row % 2),
        guess=(pl.col("label") + (row % 12 == 0)) % 2,
        same=1,
        vector=pl.concat_list("age", "age"),
    )
    result = scanned(frame)
    assert texts(result) == ["site is Oslo"] and result.findings[-1].kind == "gives-away"
    assert list(result.skipped) == ["serial", "invoice_no", "token", "same", "vector", "refund", "guess"]
    assert texts(scanned(frame, keep="refund"))[0] == "refund is 1"
    frame.write_parquet(path := tmp_path / "a.parquet")
    named = run_json("scan", path, "--features", "refund,s*")
    assert named["features"] == ["refund", "site", "smokes"] and named["findings"][-1]["kind"] == "gives-away"


def test_frames_dicts_and_reading_agree():
    frame = table(OSLO)
    expected = scanned(frame).to_dict()["segments"]
    theirs = pd.DataFrame(frame.to_dict(as_series=False)).astype({"site": "category", "day": "datetime64[s]"})
    for result in (
        cb.scan(theirs["label"], theirs["prob"], features=theirs.drop(columns="prob")),
        cb.scan(frame["label"], frame["prob"], features=frame.drop("prob").to_dict(as_series=False)),
        cb.scan(cb.read(frame), features=frame),
        cb.scan(cb.read(frame, features="*")),
    ):
        assert result.to_dict()["segments"] == expected and len(result.features) == 5


@pytest.mark.parametrize("options", [(), ("--weight", "w", "--cluster", "ward")])
def test_partitioned_parquet_in_pieces_gives_the_answer_of_one_file(options, run_json, tmp_path):
    frame = table(OSLO).with_columns(w=1 + pl.int_range(6000) % 3, ward=pl.int_range(6000) // 20)
    frame = frame.with_columns(label=pl.when(pl.int_range(6000) % 50 > 0).then("label"))
    frame.write_parquet(tmp_path / "a.parquet")
    frame.write_parquet(tmp_path / "parts", partition_by="site")
    whole = run_json("scan", tmp_path / "a.parquet", "--drop-missing", *options)
    with (
        mock.patch.multiple(pieces, MOST_IN_MEMORY=1 << 19, _MOST_PIECE_ROWS=1000),
        mock.patch("calibrant.io.jobs.scan.all_rows", side_effect=AssertionError),
    ):
        streamed = run_json("scan", tmp_path / "parts", "--drop-missing", *options)
    assert (streamed["n"], streamed["left_out"]) == (5880, {"missing value": 120})
    for key in ("text", "n", "predicted", "observed"):
        assert [s[key] for s in streamed["segments"]] == [pytest.approx(s[key]) for s in whole["segments"]]
    own = frame.drop_nulls("label").filter(OSLO)
    assert whole["segments"][0]["observed"] == pytest.approx(
        np.average(own["label"], weights=own["w"] if options else None)
    )


def test_a_logs_fields_are_searched_but_not_its_grades(run_json, tmp_path):
    right = [k % 10 < (8 if k % 3 else 4) for k in range(900)]
    records = [
        {
            "id": k,
            "response": "Answer: A\nConfidence: 80%",
            "correct": ok,
            "metadata": {"topic": "art" if k % 3 else "law"},
        }
        for k, ok in enumerate(right)
    ]
    path = write_lines(tmp_path / "run.jsonl", [{"id": -1, "response": "Answer: A", "correct": True}, *records])
    for options in ((), ("--features", "topic")):
        (found,) = run_json("scan", path, *options)["segments"]
        assert (found["text"], found["n"], found["observed"]) == ("metadata.topic is law", 300, pytest.approx(0.4))
    assert "overconfident: 80.0% sure, 40.0% right" in cb.scan(cb.read(path, features="*")).findings[1].text
    samples = [choice_record(k, [0.8, 0.2], int(k // 2 % 10 >= (4 if k % 2 else 8))) for k in range(600)]
    samples = [record | {"acc": float(record["target"] == 0)} for record in samples]
    harness = run_json("scan", write_lines(tmp_path / "samples_quiz.jsonl", samples))
    assert [s["text"] for s in harness["segments"]] == ["doc.subject is odd"]


def test_names_stay_text_in_every_output(run, tmp_path):
    table(OSLO).with_columns(pl.col("site").replace("Oslo", "<b>$\\x$\x1b")).write_csv(path := tmp_path / "a.csv")
    code, out, _ = run("scan", path, "--html", tmp_path / "a.html", "--plot", tmp_path / "a.svg", "--markdown")
    assert code == 0 and "\x1b" not in out and "<b>" not in (tmp_path / "a.html").read_text()


def test_what_cannot_be_searched_is_refused():
    frame = table(OSLO)
    for problem, call in {
        "no other columns": lambda: cb.scan(frame["label"], frame["prob"]),
        "5 values for 6,000 rows": lambda: cb.scan(frame["label"], frame["prob"], features=frame[:5]),
        "under 20 clusters": lambda: scanned(frame, cluster=frame["site"]),
        "no segment has 50 rows": lambda: scanned(frame[:90]),
        "no column 'town'": lambda: scanned(frame, keep="town"),
        "no column 'city'": lambda: cb.read(frame, features="city"),
    }.items():
        with pytest.raises(cb.InputError, match=problem):
            call()


def test_the_tail_of_few_events_is_near_poissons():
    """The signed root of the deviance gives about the mid-p value."""
    for mean, count in ((5, 18), (20, 4), (100, 145)):
        z = normal_score(*(np.array([float(x)]) for x in (count - mean, mean, mean, mean)))[0]
        beyond = stats.poisson.sf(count, mean) if count > mean else stats.poisson.cdf(count - 1, mean)
        assert z == pytest.approx(
            np.sign(count - mean) * stats.norm.isf(beyond + stats.poisson.pmf(count, mean) / 2), abs=0.1
        )


def test_the_bound_holds_for_nested_sums_and_beats_bonferroni():
    sizes = np.arange(20.0, 61)
    sums = np.random.default_rng(0).standard_normal((40_000, 60)).cumsum(axis=1)[:, 19:]
    share = np.mean(np.abs(sums / np.sqrt(sizes)).max(axis=1) > 3)
    bound = Maximum.of(np.array([[*np.sqrt(sizes[:-1] / sizes[1:]), 0], [0] * 41]), np.zeros(41)).p_value(9)
    assert share < bound < 2.5 * share < 41 * 2 * stats.norm.sf(3)


def test_quick_simulations():
    cells = ("plain", "overconfident"), ("weights", "shifted"), ("thinned", "calibrated"), ("rare clusters", "shifted")
    assert np.mean([simulated.false_findings(*cell, 2000, 10) for cell in cells]) <= 0.11
    assert simulated.planted(2000, 0.21, 20)[0] >= 0.7


@pytest.mark.real_data
def test_it_names_the_stroke_trials_countries_unprompted(data, run):
    options = "--label", "dead_or_dependent", "--probs", "EXPDD", "--drop-missing", "--json"
    found = json.loads(run("scan", data / "stroke_trial.csv", *options)[1])
    first, second, *_ = found["segments"]
    assert (first["text"], second["text"]) == ("COUNTRY is UK", "COUNTRY is SWED")
    assert first["observed"] - first["predicted"] == pytest.approx(0.125783, abs=1e-6)
    assert set(found["skipped"]) == {"HOSPNUM", "OCCODE", "ID14", "DIED", "TD", "dead_6m"}


def test_an_error_that_all_rows_share_is_not_shrunk_as_luck():
    rng = np.random.default_rng(1)
    slow = np.arange(1_000) < 400
    correct = np.where(slow, np.arange(1_000) % 25 == 0, np.arange(1_000) % 8 == 0)
    (segment,) = cb.scan(
        cb.Predictions(correct, confidence=rng.uniform(0.8, 0.9, 1_000)), features={"slow": slow}
    ).segments
    assert segment.effect == pytest.approx(0.04 - 0.85, abs=0.02) and segment.low < segment.effect < segment.high
