"""`apply` changes the scores and nothing else."""

import csv
import io
import json
from datetime import date, datetime
from pathlib import Path
from unittest import mock

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import calibrant as cb
from calibrant.io.tables import pieces

RISK = np.linspace(0.05, 0.95, 200)
SICK = (np.random.default_rng(0).random(200) < RISK**2).astype(int)
LONG = 2**53 + 1
RECORDS = [
    {"id": 1, "answer": ["a", "b"], "prob": 0.3, "size": LONG, "meta": {"a": 1}, "flag": True, "note": None},
    {"id": "b2", "answer": "c", "prob": 0.4, "size": 0.5, "meta": {"b": [2]}, "flag": 1, "big": 2**64 - 1},
]


@pytest.fixture
def applied(tmp_path, monkeypatch, run_json):
    monkeypatch.chdir(tmp_path)
    cb.fit_calibrator(SICK, RISK, method="platt").save("cal.json")
    return lambda given, out, *flags: run_json("apply", "cal.json", given, "-o", out, *flags)


def sheet(path):
    return [list(row) for row in openpyxl.load_workbook(path).active.values]


def test_json_records_keep_their_types_and_keys(applied):
    records = [*RECORDS, {"prob": 0.5, "size": float("nan")}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, records)))
    applied("in.jsonl", "out.json")
    applied("out.json", "out.jsonl")
    calibrator = cb.load_calibrator("cal.json")
    twice = calibrator.predict_proba(calibrator.predict_proba([0.3, 0.4, 0.5]))
    expected = [json.dumps(record | {"prob": prob}) for record, prob in zip(records, twice.tolist(), strict=True)]
    assert [json.dumps(json.loads(line)) for line in Path("out.jsonl").read_text().splitlines()] == expected


def test_json_of_mixed_types_reaches_typed_formats_unrounded(applied):
    Path("in.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
    applied("in.jsonl", "out.parquet")
    assert pl.read_parquet("out.parquet").drop("prob").rows() == [
        ("1", '["a","b"]', str(LONG), '{"a":1}', "true", None, None),
        ("b2", "c", "0.5", '{"b":[2]}', "1", None, 2**64 - 1),
    ]


@pytest.mark.parametrize("orient", ["columns", "split", "index", "table"])
def test_the_row_keys_of_pandas_json_are_kept(applied, orient):
    pd.DataFrame({"prob": [0.3, 0.4], "x": [1, 2]}, ["pat17", "pat42"]).to_json("in.json", orient=orient)
    applied("in.json", "out.csv")
    assert sorted(map(str, pl.read_csv("out.csv").drop("prob").row(1))) == ["2", "pat42"]


@pytest.mark.parametrize(
    "index", [pd.Index(["a", "b"], name="who"), pd.Index([7, 3]), pd.RangeIndex(100, 104, 2), pd.RangeIndex(2)]
)
@pytest.mark.frameworks  # pandas needs PyArrow for Parquet.
def test_a_pandas_index_and_its_types_are_kept(applied, index):
    others = pd.DataFrame({"id": pd.array([LONG, None], "Int64"), "site": pd.Categorical(["x", "y"])}, index)
    others.assign(prob=np.float32(0.3)).to_parquet("in.parquet")
    applied("in.parquet", "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").drop(columns="prob"), others)
    assert pl.read_parquet("out.parquet").select("id", "site").equals(pl.from_pandas(others))
    applied("in.parquet", "out.npz")
    assert np.load("out.npz")["id"][0] == str(LONG)


def test_text_becomes_a_number_in_a_workbook_only_with_nothing_lost(applied):
    Path("in.csv").write_text(
        f"version,id,code,age,x,prob\n1.10,{LONG},007,41,0.30000000000000004,0.3\n1.1,2,1e5,,2.0,0.9\n"
    )
    applied("in.csv", "out.xlsx")
    assert [row[:-1] for row in sheet("out.xlsx")[1:]] == [
        ["1.10", str(LONG), "007", 41, 0.1 + 0.2],
        ["1.1", "2", "1e5", None, 2],
    ]


def test_a_workbooks_cells_keep_their_types(applied):
    rows = [["123", True, datetime(2024, 1, 2, 3, 4), 7, 0.3], [123, False, datetime(2024, 5, 6), None, 0.4]]
    book = openpyxl.Workbook()
    for row in (["A title"], ["id", "seen", "when", "count", "prob"], *rows):
        book.active.append(row)
    book.save("in.xlsx")
    applied("in.xlsx", "out.xlsx")
    assert [repr(row[:-1]) for row in sheet("out.xlsx")[1:]] == [repr(row[:-1]) for row in rows]
    pl.DataFrame({"id": ["123"], "day": [date(2024, 1, 2)], "prob": [0.3]}).write_parquet("in.parquet")
    applied("in.parquet", "out.xlsx")
    assert sheet("out.xlsx")[1][:2] == ["123", datetime(2024, 1, 2)]


def test_escaped_cells_are_counted_and_a_dash_is_not_one(applied, run):
    Path("in.csv").write_text("phone,handle,dash,prob\n+44 20 7946,@desk,-,0.3\n555,x,--,0.9\n")
    assert "keeps 2 cells" in run("apply", "cal.json", "in.csv", "-o", "out.csv")[1]
    rows = list(csv.reader(Path("out.csv").read_text().splitlines()))
    assert [row[:3] for row in rows[1:]] == [["'+44 20 7946", "'@desk", "-"], ["555", "x", "--"]]


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("flags", [[], ["--view", "top-label"]])
def test_the_fitted_rows_are_named_as_such(applied, run, is_streamed, flags):
    rows = pl.DataFrame({"label": SICK, "prob_0": 1 - RISK, "prob_1": RISK})
    rows.write_csv("val.csv")
    assert run("fit", "val.csv", "--method", "platt", "-o", "cal.json", *flags)[0] == 0
    rows.reverse().write_csv("same.csv")
    rows.with_columns(label=1 - pl.col("label")).write_csv("other.csv")
    rows.drop("label").write_csv("bare.csv")
    with mock.patch.multiple(pieces, MOST_IN_MEMORY=1000 if is_streamed else 1 << 30, _MOST_PIECE_ROWS=64):
        found = [applied(f"{name}.csv", "out.csv")["are_fitted_rows"] for name in ("same", "other", "bare")]
    assert found == [True, False, False]
    expected = cb.load_calibrator("cal.json").predict_proba(np.c_[1 - RISK, RISK])
    np.testing.assert_allclose(pl.read_csv("out.csv").to_numpy(), expected)


@pytest.mark.parametrize("layout", ["mappings", "lists"])
@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_pieces_give_what_the_whole_gives(applied, run, layout, ending):
    """The first rows lack the class that sorts first, and have the shorter lists."""
    rng, rows = np.random.default_rng(0), []
    for row in range(300):
        names = ["bee", "cow", "ant"][: 2 + (row >= 150)]
        probs, place = rng.dirichlet(np.ones(len(names))).tolist(), rng.integers(len(names))
        cell = dict(zip(names, probs, strict=True)) if layout == "mappings" else probs
        rows.append({"label": names[place] if layout == "mappings" else str(place), "probs": json.dumps(cell)})
    pl.DataFrame(rows).write_csv("in.csv")
    assert run("fit", "in.csv", "--method", "temperature", "-o", "cal.json")[0] == 0
    applied("in.csv", f"whole.{ending}")
    with mock.patch.multiple(pieces, MOST_IN_MEMORY=1000, _MOST_PIECE_ROWS=64):
        applied("in.csv", f"pieces.{ending}")
    read = pl.read_csv if ending == "csv" else pl.read_parquet
    assert read(f"pieces.{ending}").equals(read(f"whole.{ending}"))


@pytest.mark.parametrize("text", ["\n".join(map(json.dumps, RECORDS)), json.dumps(RECORDS)], ids=["lines", "list"])
def test_json_from_standard_input_keeps_its_types(applied, monkeypatch, text):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    applied("-", "out.json")
    written = json.loads(Path("out.json").read_text())
    assert json.dumps([row | {"prob": 0} for row in written]) == json.dumps([row | {"prob": 0} for row in RECORDS])
