"""Folders, frames, second files and other programs' formats. ROWS has 20 rows and, by hand, an ECE of 0.1."""

import errno
import gzip
import pickle
import re
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import scipy.io
import xlsxwriter

import calibrant as cb
from calibrant.io import files
from calibrant.io.formats import open_table
from calibrant.io.options import ReadOptions
from calibrant.io.tables import pieces

ROWS = pl.DataFrame({"label": [1] * 7 + [0] * 3 + [1] * 3 + [0] * 7, "prob": [0.8] * 10 + [0.2] * 10})
TENTH = pytest.approx(0.1)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(frame, name):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    writers = {".csv": frame.write_csv, ".json": frame.write_ndjson, ".arrow": frame.write_ipc_stream}
    writers.get(path.suffix, frame.write_parquet)(path)


@pytest.mark.parametrize(
    "names",
    [
        ["p0.parquet", "p1.pq", "day2/p0.parquet", "day3.parquet/000000_0"],
        [f"part-0000{k}-{code}-c000.csv" for k, code in enumerate(["9f", "a1", "bb", "3c"])],
        [f"part-0000{k}.json" for k in range(4)],
        [f"data-0000{k}-of-00004.arrow" for k in range(4)],
    ],
)
def test_a_folder_gives_each_row_once(names):
    for k, name in enumerate(names):
        save(ROWS[5 * k : 5 * k + 5], f"out/{name}")
    save(ROWS, "out/_temporary/0/part-00000.parquet")
    save(ROWS, "out/.part-00000.parquet")
    Path("out/_SUCCESS").touch()
    if names[0].endswith(".csv"):
        Path("out/part-00009.csv").touch()
    rows = cb.read("out")
    assert (len(rows), cb.ece(rows)) == (20, TENTH)


def test_files_beside_the_parts():
    save(ROWS.select("prob"), "out/scores.parquet")
    save(ROWS.select("label"), "out/labels.parquet")
    Path("out/config.json").write_text('{"labels": ["no", "yes"]}')
    assert cb.ece(cb.read("out", label_file="out/labels.parquet")) == TENTH


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a.parquet", "a.csv"], "a copy or further rows"),
        (["val.csv", "test.csv"], "not named as the parts"),
        (["old.parquet", "new.parquet", "_delta_log/00000000000000000000.json"], "Delta.*scan_delta"),
        (["t/old.parquet", "t/_delta_log/00000000000000000000.json"], "Delta"),
        (["data/old.parquet", "metadata/v1.metadata.json"], "Iceberg"),
    ],
)
def test_a_folder_that_may_gain_rows_is_refused(names, cause):
    for name in names:
        save(ROWS, f"out/{name}")
    with pytest.raises(cb.InputError, match=cause):
        cb.read("out")


@pytest.mark.parametrize("path", ["lr=1/hive", "lr=1/hive/*/*/*.parquet"])
def test_partition_columns_are_read(path):
    save(ROWS[:10], "lr=1/hive/site=New%20York/year=2024/0.parquet")
    save(ROWS[10:], "lr=1/hive/site=b/year=__HIVE_DEFAULT_PARTITION__/0.parquet")
    source = open_table(path)
    assert source.names == ["label", "prob", "site", "year"]
    assert source.load(["year"]).columns["year"].to_list() == ["2024"] * 10 + [None] * 10
    assert cb.read(path, by="site").by.tolist() == ["New York"] * 10 + ["b"] * 10
    sent = pickle.loads(pickle.dumps(pieces.Pieces(source, ReadOptions(), ["site"], [])))
    assert [sent.load(piece).columns["site"][0] for piece in sent] == ["New York", "b"]


def test_a_partition_may_hold_the_labels():
    for (label,), part in ROWS.group_by("label"):
        save(part.drop("label"), f"hive/label={label}/0.parquet")
    assert cb.ece(cb.read("hive")) == TENTH


def pair(ours, theirs, name="filename"):
    pl.DataFrame({name: ours, "prob": [0.9, 0.1, 0.9, 0.1]}).write_csv("scores.csv")
    pl.DataFrame({name: theirs, "label": [1, 0, 1, 0, 1][: len(theirs)]}).write_csv("labels.csv")


@pytest.mark.parametrize(
    "theirs", [list("baec"), list("bcde"), list("ecba"), list("abdce"), ["b.png", "a.png", "c.png", "d.png"]]
)
def test_rows_are_not_matched_by_position_against_their_keys(theirs):
    pair(list("abcd"), theirs)
    with pytest.raises(cb.InputError, match=r"'filename' shows other rows.*id='filename'"):
        cb.read("scores.csv", label_file="labels.csv")


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("filename", list("abcd"), ["a.png", "b.png", "c.png", "d.png"]),
        ("dose", ["0.1", "0.5", "0.1", "2"], ["0.10", "0.5", "0.10", "2.0"]),
        ("source", ["model"] * 4, ["human"] * 4),
        ("", [0, 1, 2, 3], [17, 0, 40, 2]),  # pandas' index of a test set, and that of its predictions.
    ],
)
def test_rows_in_step_are_matched(name, ours, theirs):
    pair(ours, theirs, name)
    assert cb.ece(cb.read("scores.csv", label_file="labels.csv", label="label")) == TENTH


@pytest.mark.parametrize("orient", ["columns", "split", "index"])
def test_json_is_joined_by_its_row_keys(orient):
    frame = pd.DataFrame(ROWS.to_dict(as_series=False), index=[f"r{k}" for k in range(20)])
    frame[["prob"]].to_json("scores.json", orient=orient)
    frame[["label"]][::-1].to_json("labels.json", orient=orient)
    assert cb.ece(cb.read("scores.json", label_file="labels.json")) == TENTH


def test_frames_are_read_as_files_are():
    words, scores = ["Cat" if label else "dog" for label in ROWS["label"]], ROWS["prob"].to_numpy()
    both = np.column_stack([1 - scores, scores])
    frames = [
        ROWS,
        ROWS.lazy(),
        pd.DataFrame(ROWS.to_dict(as_series=False)).convert_dtypes(),
        pd.DataFrame({"y": pd.Categorical(words), "prob_dog": 1 - scores, "prob_cat": scores}),
        pd.DataFrame({"y": words, "probs": [{"cat": p, "dog": 1 - p} for p in scores]}),
        pd.DataFrame({"y": ROWS["label"].to_list(), "probs": list(both)}),
        pd.DataFrame({"y": [1] * 7 + ["0"] * 3 + [1.0] * 3 + [0] * 7, "probs": both.tolist()}),
    ]
    assert [cb.ece(cb.read(frame)) for frame in frames] == [TENTH] * len(frames)


def test_a_frames_index_gaps_and_errors():
    columns = {"y": ["yes", None, "no", "no"], "risk": [0.9, 0.5, 0.1, np.nan]}
    frame = pd.DataFrame(columns, pd.Index([7, 8, 9, 9], name="site"))
    rows = cb.read(frame, probs="risk", by="site", drop_missing=True)
    assert (rows.by.tolist(), cb.ece(rows), rows.left_out) == ([7, 9], TENTH, {"missing value": 2})
    with pytest.raises(cb.InputError, match=r"the frame, row 1 .*column 'y'.*missing"):
        cb.read(frame, probs="risk")


def with_formulas(library, result=0):
    rows = [["label", "percent", "prob"], [1, 90, "=C3/100"], [0, 10, "=C4/100"]]
    if library == "openpyxl":
        book = openpyxl.Workbook()
        for row in [[], *rows]:
            book.active.append([None, *row])
        book.save("in.xlsx")
        return
    with xlsxwriter.Workbook("in.xlsx") as book:
        book.add_worksheet("empty")
        sheet = book.add_worksheet()
        for k, row in enumerate(rows, 1):
            sheet.write_row(k, 1, row)
            if result and k > 1:
                sheet.write_formula(k, 3, row[2], None, row[1] / 100)


@pytest.mark.parametrize("library", ["openpyxl", "xlsxwriter"])
def test_formulas_that_were_never_calculated_are_refused_where_they_are_used(library):
    with_formulas(library)
    with pytest.raises(cb.InputError, match="'prob' were never calculated"):
        cb.read("in.xlsx")
    assert cb.ece(cb.read("in.xlsx", probs="percent", percent=True)) == TENTH


def test_formulas_with_results_are_read():
    with_formulas("xlsxwriter", result=True)
    assert cb.ece(cb.read("in.xlsx")) == TENTH


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.rds", gzip.compress(b"X\n\0\0\0\3"), r"an R object.*readRDS\('a.rds'\)"),
        ("a", gzip.compress(b"RDX3\nX\n"), "an R workspace"),
        ("a.sav", b"$FL2@(#) IBM SPSS", "an SPSS file.*read_spss"),
        ("a.sas7bdat", bytes(32), "a SAS file.*read_sas"),
        ("a.csv", b"\x89HDF\r\n\x1a\n", "an HDF5 file"),
    ],
)
def test_other_programs_formats_are_named(name, content, said):
    Path(name).write_bytes(content)
    with pytest.raises(cb.InputError, match=said):
        cb.read(name)


def test_the_line_that_exports_a_file_works():
    pd.DataFrame(ROWS.to_dict(as_series=False)).to_stata("a.dta")
    with pytest.raises(cb.InputError, match="a Stata file") as refused:
        cb.read("a.dta")
    exec(re.search(r"pandas\..*\)", str(refused.value))[0], {"pandas": pd})
    assert cb.ece(cb.read("predictions.csv")) == TENTH
    scipy.io.savemat("a.mat", {"label": [1]})
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write("predictions.csv")
    for name, said in {
        "a.mat": "a MATLAB file",
        "a.zip": "a ZIP archive",
        "my_results": "my_results: there is no",
    }.items():
        with pytest.raises(cb.InputError, match=said):
            cb.read(name)


def stream_of(frames, **options):
    """One stream with a batch for each frame. A stream is its schema, its batches and an end of 8 bytes."""
    streams = [frame.write_ipc_stream(None, **options).getvalue()[:-8] for frame in frames]
    schema = 8 + int.from_bytes(streams[0][4:8], "little")
    Path("a.arrow").write_bytes(streams[0] + b"".join(s[schema:] for s in streams[1:]) + b"\xff" * 4 + bytes(4))


@pytest.mark.parametrize("compression", ["uncompressed", "zstd", "lz4"])
def test_an_arrow_stream_is_read_in_pieces(compression, run_json):
    rows = ROWS.with_columns(pl.col("label").cast(pl.String).cast(pl.Enum(["0", "1"])))
    stream_of([rows[:7], rows[7:9], rows[9:]], compression=compression)
    assert cb.ece(cb.read("a.arrow")) == TENTH
    with (
        mock.patch.multiple(pieces, MOST_IN_MEMORY=1000, _MOST_PIECE_ROWS=6),
        mock.patch.multiple(files, FREELY_UNPACKED=0, MOST_RATIO=0),
    ):
        assert run_json("report", "a.arrow")["ece"]["value"] == TENTH
        with pytest.raises(cb.InputError, match="unpacks to more"):
            cb.read("a.arrow")


def test_a_vast_batch_is_refused_before_it_is_unpacked():
    stream_of([pl.select(label=pl.repeat(1, 5_000_000, dtype=pl.Int64), prob=0.5)], compression="zstd")
    with pytest.raises(cb.InputError, match="one of its batches unpacks"):
        cb.read("a.arrow")


@pytest.mark.frameworks
@pytest.mark.parametrize("size", [8, 10])
def test_lists_of_batches_are_rows(size):
    import torch

    y, p = torch.tensor(ROWS["label"].to_list()), torch.tensor(ROWS["prob"].to_list(), dtype=torch.float64)
    labels, probs = list(y.split(size)), list(torch.stack([1 - p, p], 1).split(size))
    batches = list(zip(labels, probs, strict=True))
    for content, options in [
        ({"labels": labels, "probs": probs}, {}),
        ([{"labels": a, "probs": b} for a, b in batches], {}),
        (batches, {"label": 0, "probs": 1}),
    ]:
        torch.save(content, "a.pt")
        rows = cb.read("a.pt", **options)
        assert (len(rows), rows.cluster, cb.ece(rows)) == (20, None, TENTH)


@pytest.mark.frameworks
def test_the_columns_of_a_merged_dask_frame_stay_together():
    import dask.dataframe as dd

    whole = pd.DataFrame(pl.concat([ROWS] * 10).to_dict(as_series=False)).assign(key=range(200))
    left = dd.from_pandas(whole[["key", "label"]], npartitions=5)
    right = dd.from_pandas(whole[["key", "prob"]].sample(frac=1, random_state=0, ignore_index=True), npartitions=4)
    both = left.merge(right, on="key", broadcast=False)
    assert cb.ece(both.label, both.prob) == TENTH
    assert cb.evaluate(both.label, both.prob, ids=both.key // 2).ece.value == TENTH
    assert cb.fit_calibrator(both.label, both.prob, method="temperature").predict_proba([0.8])[0] == pytest.approx(0.7)
    for measure in (cb.ece, cb.evaluate):
        with pytest.raises(cb.InputError, match="persist"):
            measure(both.label.values, both.prob.values)
    both = both.persist()
    assert cb.ece(both.label.values, both.prob.values) == TENTH


def test_a_point_beside_decimal_commas_may_mark_thousands():
    Path("a.csv").write_text("label;prob;w\n1;0,9;1.200\n0;0,1;2,5\n")
    with pytest.raises(cb.InputError, match=r"'1\.200' may mark thousands"):
        cb.read("a.csv", weight="w")


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOMEM, "Cannot allocate memory")])
def test_a_lack_of_memory_is_not_called_damage(tmp_path, error):
    np.save(tmp_path / "a.npy", np.ones(3))
    with (
        mock.patch("calibrant.io.arrays.open_npy", side_effect=error),
        pytest.raises(cb.InputError, match="not enough memory") as refusal,
    ):
        cb.read(tmp_path / "a.npy", kind="probs")
    assert "whole" not in str(refusal.value)
