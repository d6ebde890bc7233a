"""Crossed, banded and periodic groups, against pandas, by every route."""

import operator
from functools import reduce

import numpy as np
import pandas as pd
import polars as pl
import pytest

import calibrant as cb
from calibrant.data.grouping import Grouping, Tally
from calibrant.io.tables import pieces
from simulations import trends

N = 3000
SPECS = ["site,sex", "age:4", "age:50/65/80", "time:week", "site,age:3", "time:month,sex", "us:day"]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    p, age = rng.uniform(0.05, 0.95, N), np.sort(rng.normal(62, 15, N))  # Sorted, so that no piece is like the whole.
    time = pd.Timestamp("2024-12-01") + pd.to_timedelta(np.sort(rng.integers(0, 70 * 86400, N)), unit="s")
    site = rng.choice(["north", "south"], N)
    truth = np.where(site == "north", p * (1 - 0.9 * np.arange(N) / N), p)
    columns = {"label": (rng.random(N) < truth).astype(int), "prob": p, "site": site, "sex": rng.choice(["F", "M"], N)}
    return pd.DataFrame(columns | {"age": age, "time": time, "us": time.strftime("%m/%d/%Y %I:%M %p")})


def sizes(report):
    return [(name, group.n, round(group.ece.value, 9)) for name, group in report.groups.items()]


def names(spec, *columns):
    return Grouping.parse(spec).groups(columns).names.tolist()


def test_cut_points_and_crossing_agree_with_pandas(frame):
    report = cb.evaluate(cb.read(frame, by="site,age:50/65/80"))
    parts = frame.groupby(["site", pd.cut(frame.age, [-np.inf, 50, 65, 80, np.inf], right=False)])
    assert [g.ece.value for g in report.groups.values()] == pytest.approx([cb.ece(p.label, p.prob) for _, p in parts])
    bands = ["<50", "50 to <65", "65 to <80", ">=80"]
    assert list(report.groups) == [f"{site} × age {band}" for site in ("north", "south") for band in bands]


def test_the_trend_is_given_within_each_level(frame):
    report = cb.evaluate(cb.read(frame, by="age:4,site"))
    within = report.group_summary.trends
    assert report.group_summary.trend is None and within["north"].low > 0 and within["south"].low < 0
    eces = [group.ece.value for name, group in report.groups.items() if name.endswith("north")]
    assert within["north"].change == pytest.approx(3 * np.polyfit(range(4), eces, 1)[0])
    assert "rises within 1 of 2 levels" in " ".join(map(str, report.findings)) and "Trend within" in str(report)


@pytest.mark.parametrize("spec", SPECS)
def test_every_route_makes_the_same_groups(frame, spec, tmp_path, monkeypatch, run_json):
    given = {item: frame[item.partition(":")[0]] for item in spec.split(",")}
    expected = sizes(cb.evaluate(frame.label, frame.prob, by=given))
    frame.to_csv(tmp_path / "a.csv", index=False)
    for source in (frame, tmp_path / "a.csv"):
        assert sizes(cb.evaluate(cb.read(source, by=spec))) == expected
    records = frame.rename(columns={"label": "correct"}).assign(response=[f"Confidence: {p:.0%}" for p in frame.prob])
    records.drop(columns="prob").assign(time=frame.time.astype("M8[ms]").astype("int64")).to_json(
        tmp_path / "log.jsonl", orient="records", lines=True
    )
    log = cb.evaluate(cb.read(tmp_path / "log.jsonl", by=spec))
    assert [group[:2] for group in sizes(log)] == [group[:2] for group in expected]
    for name, size in (("MOST_IN_MEMORY", 20_000), ("PIECE_BYTES", 50_000), ("_MOST_PIECE_ROWS", 512)):
        monkeypatch.setattr(pieces, name, size)
    streamed = run_json("report", tmp_path / "a.csv", "--by", spec)
    assert streamed["settings"]["accumulated"]
    assert [(name, g["n"], round(g["ece"]["value"], 9)) for name, g in streamed["groups"].items()] == expected


@pytest.mark.frameworks
@pytest.mark.parametrize("spec", ["site,age:3", "time:week", "us:day"])
def test_dask_makes_the_same_groups(frame, spec):
    import dask.dataframe as dd

    reports = [
        cb.evaluate(f.label, f.prob, by={item: f[item.partition(":")[0]] for item in spec.split(",")})
        for f in (frame, dd.from_pandas(frame, npartitions=9))
    ]
    assert sizes(reports[0]) == sizes(reports[1])


def test_a_frame_or_a_list_of_series_is_crossed(frame):
    expected = sizes(cb.evaluate(cb.read(frame, by=["site", "sex"])))
    for by in (frame[["site", "sex"]], [frame.site, frame.sex], pl.DataFrame(frame[["site", "sex"]].to_dict("list"))):
        assert sizes(cb.evaluate(frame.label, frame.prob, by=by)) == expected
    with pytest.raises(cb.InputError, match="no known rule"):
        cb.evaluate(frame.label, frame.prob, by={"time:weekly": frame.time})
    with pytest.raises(cb.InputError, match="another order"):
        cb.evaluate(frame.label, frame.prob, by={"age:4": frame.age[::-1]})


@pytest.mark.parametrize("values", [np.random.default_rng(1).lognormal(0, 3, 300_000) - 2, 1.7e9 + np.arange(200_000)])
def test_equal_mass_holds_whatever_the_pieces(values):
    cuts = Tally.of(values).cuts(5)
    assert cuts == reduce(operator.add, map(Tally.of, np.array_split(np.sort(values), 7))).cuts(5)
    assert np.bincount(np.digitize(values, cuts)) == pytest.approx(len(values) / 5, rel=0.011)


def test_ties_stay_together_and_single_precision_keeps_its_side():
    assert names("x:4", [0] * 7 + [5]) == ["x <5"] * 7 + ["x >=5"]
    assert names("x:2", np.float32([0.1, 0.7])) == names("x:0.7", np.float32([0.1, 0.7])) == ["x <0.7", "x >=0.7"]


@pytest.mark.parametrize(
    "time",
    [
        *("2025-01-31T15:30:00", "2025-01-31 15:30:00.123456", "2025-02-01T00:30:00+09:00", "2025-01-31 10:30-0500"),
        *("2025-01-31 15:30:00 UTC", "2025/1/31 15:30", "31.01.2025 15:30", "31/01/25 15:30", "1/31/2025 3:30:00 PM"),
        *("Fri, 31 Jan 2025 15:30:00 GMT", "31JAN2025:15:30:00", "January 31, 2025 3:30 pm", "20250131T153000Z"),
        *("31/Jan/2025:16:30:00 +0100", "2025-01-31-15", 2025013115, 20250131153000, "1738337400", 1738337400.5),
        *(1738337400 * 1000**k for k in range(4)),
        pd.Timestamp("2025-02-01 00:30", tz="Asia/Tokyo"),
        np.datetime64("2025-01-31T15:30"),
    ],
)
def test_times_are_read_as_people_store_them(time):
    for column in ([time, time], pd.Series([time, time]), pl.Series([getattr(time, "item", lambda: time)()] * 2)):
        assert names("t:hour", column) == ["2025-01-31T15:00"] * 2


def test_weeks_are_iso_and_keep_their_order(frame):
    report = cb.evaluate(cb.read(frame, by="time:week"))
    weeks = frame.time.dt.isocalendar().groupby(["year", "week"]).size()
    assert [group[:2] for group in sizes(report)] == [(f"{y}-W{w:02}", n) for (y, w), n in weeks.items()]
    assert report.group_summary.trend.low > 0


@pytest.mark.parametrize(
    ("spec", "values", "words"),
    [
        ("t:day", ["03/04/2025"], "t:day:dmy"),
        ("t:day", ["13/04/2025", "04/13/2025"], "which number is the day"),
        ("t:day", ["2025-01"], "not a time that shows its day"),
        ("t:day", ["2025-01-01", "2025-02-30"], "row 1"),
        ("t:day", ["2025-01-01 10:00 PST"], "not a time"),
        ("t:day", [45000], "not a time"),
        ("t:3", ["old"], "not a number"),
        ("t:1", [1], "t:1/"),
        ("t:65/50", [1], "do not rise"),
    ],
)
def test_what_is_unclear_is_refused(spec, values, words):
    with pytest.raises(cb.InputError, match=words):
        names(spec, values)


def test_a_column_of_the_exact_name_wins(frame):
    odd = frame.assign(**{"age:4": frame.sex, "site,sex": frame.site})
    assert set(cb.read(odd, by="age:4").by) == {"F", "M"} and set(cb.read(odd, by="site,sex").by) == {"north", "south"}
    assert "north × F" in cb.read(odd, by="site,age:4").by


def test_hive_partitions_give_periods(frame, tmp_path):
    for day in ("2025-01-31", "2025-02-01", "2025-02-02"):
        (tmp_path / f"dt={day}").mkdir()
        frame[["label", "prob"]].to_csv(tmp_path / f"dt={day}" / "part.csv", index=False)
    report = cb.evaluate(cb.read(tmp_path, by="dt:month"))
    assert [group[:2] for group in sizes(report)] == [("2025-01", N), ("2025-02", 2 * N)]


def test_hundreds_of_numbers_are_never_silently_groups(frame):
    with pytest.raises(cb.InputError, match="age:4"):
        cb.evaluate(cb.read(frame, by="age"))
    codes = frame.assign(code=np.arange(N) % 150)
    assert "150 values" in cb.evaluate(cb.read(codes, by="code")).notes[0]
    assert not cb.evaluate(cb.read(codes, by="code:each")).notes


def test_missing_values_are_refused_or_dropped(frame):
    gaps = frame.assign(age=frame.age.mask(frame.index == 5))
    with pytest.raises(cb.InputError, match=r"row 5.*missing"):
        cb.read(gaps, by="site,age:4")
    assert cb.read(gaps, by="site,age:4", drop_missing=True).left_out == {"missing value": 1}
    with pytest.raises(cb.InputError, match=r"row 5.*missing"):
        cb.evaluate(gaps.label, gaps.prob, by={"age:4": gaps.age})


def test_bands_that_people_made_keep_their_order(frame):
    labels = ["<50", "50-64", "65-79", "80+"]
    typed = pd.cut(frame.age, [-np.inf, 50, 65, 80, np.inf], labels=labels)
    assert list(cb.evaluate(frame.label, frame.prob, by=typed).groups) == labels
    cut = pd.qcut(frame.age - 70, 4)
    assert list(cb.evaluate(frame.label, frame.prob, by=cut).groups) == list(map(str, cut.cat.categories))


def test_an_order_may_name_one_column_s_levels(frame):
    grade = np.array(["low", "mid", "high"])[np.arange(N) * 3 // N]
    report = cb.evaluate(frame.label, frame.prob, by={"s": frame.site, "g": grade}, group_order=["low", "mid", "high"])
    assert list(report.groups)[:3] == ["north × low", "north × mid", "north × high"]
    assert report.group_summary.trends["north"].low > 0


def test_saved_totals_keep_order_and_trends(frame, tmp_path):
    total = cb.Accumulator()
    for part in (frame[N // 2 :], frame[: N // 2]):
        total.update(part.label, part.prob, by={"site": part.site, "age:50/65/80": part.age})
    total.save(tmp_path / "t.json")
    loaded, whole = (
        cb.Accumulator.load(tmp_path / "t.json").report(),
        cb.evaluate(cb.read(frame, by="site,age:50/65/80")),
    )
    assert sizes(loaded) == sizes(whole)
    assert loaded.group_summary.trends["north"].low == pytest.approx(whole.group_summary.trends["north"].low)
    with pytest.raises(cb.InputError, match="cut points"):
        total.update(frame.label, frame.prob, by={"age:4": frame.age})


def test_a_settled_grouping_makes_the_same_bands_of_new_rows(frame):
    first = cb.read(frame, by="age:4")
    assert cb.read(frame[:900], by=str(first.design.grouping)).by.tolist() == first.by[:900].tolist()


def test_a_zone_gets_a_note(frame):
    local = frame.assign(time=frame.time.dt.tz_localize("Asia/Tokyo"))
    assert "UTC" in cb.read(local, by="time:day").notes[0] and not cb.read(frame, by="time:day").notes


def test_the_figure_has_a_line_for_each_level(frame, tmp_path):
    report = cb.evaluate(cb.read(frame, by="age:4,site"))
    (ax,) = report.plot_trend(tmp_path / "a.png").axes
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["north", "south", "Noise floor"]
    assert list(ax.lines[1].get_ydata()) == [g.ece.value for name, g in report.groups.items() if "north" in name]


def test_the_trends_hold_together():
    assert trends.coverage("flat", 3, 800, replicates=30) >= 0.87
