"""Tables that we write: whole, readable again, and never a formula."""

import csv

import openpyxl
import polars as pl
import pytest

import calibrant as cb
from calibrant.io.write import write_table

RISKY = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1", "{=1}"]
FRAME = pl.DataFrame({"=name": RISKY, "text": ["-3.5"] * 7, "number": [-3.5] * 7, "id": ["007"] * 7, "z": [[1, 2]] * 7})


@pytest.mark.parametrize(("ending", "separator"), [("csv", ","), ("tsv", "\t")])
def test_text_in_a_csv_is_no_formula(tmp_path, ending, separator):
    write_table([FRAME], path := tmp_path / f"out.{ending}")
    header, *rows = csv.reader(path.read_text().splitlines(), delimiter=separator)
    assert header[0] == "'=name"
    assert [row[0] for row in rows] == [f"'{text}" for text in RISKY[:-1]] + ["{=1}"]
    assert rows[0][1:] == ["-3.5", "-3.5", "007", "[1,2]"]


def test_text_in_a_workbook_is_no_formula(tmp_path):
    write_table([FRAME.with_columns(low=float("-inf"))], tmp_path / "out.xlsx")
    header, *rows = openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows
    assert [(row[0].value, row[0].data_type) for row in (header, *rows)] == [(text, "s") for text in ("=name", *RISKY)]
    assert [cell.value for cell in rows[0][1:]] == ["-3.5", -3.5, "007", "[1,2]", "-inf"]


@pytest.mark.parametrize(
    ("ending", "read"), {"parquet": pl.read_parquet, "arrow": pl.read_ipc, "jsonl": pl.read_ndjson}.items()
)
def test_typed_formats_keep_every_value(tmp_path, ending, read):
    write_table([FRAME], tmp_path / f"out.{ending}")
    assert read(tmp_path / f"out.{ending}").equals(FRAME)


def test_a_refused_table_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out.xlsx").write_text("old")
    with pytest.raises(cb.InputError, match="rows"):
        write_table([pl.DataFrame({"n": pl.int_range(1_100_000, eager=True)})], path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with pytest.raises(cb.InputError, match="ending"):
        write_table([FRAME], tmp_path / "out.doc")
