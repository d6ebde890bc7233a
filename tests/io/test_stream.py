"""Files read in pieces give what they give whole. The limits are lowered, so that small files count as large."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
import reference
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from totals import assert_agree, risks

from calibrant.io.tables import pieces
from calibrant.io.write import write_table

N = 2400
ROW = np.arange(N)
Y, Z = reference.classifier(N, 3, temperature=1.6)
RISK = risks(N)
ORDER = np.argsort(RISK["y"], kind="stable")  # Most pieces then hold one class.
BINARY = pl.DataFrame({"label": RISK["y"][ORDER], "prob": RISK["probs"][ORDER]})
MATRIX = pl.DataFrame({"id": ROW, "label": Y, **{f"logit_{k}": Z[:, k] for k in range(3)}})


def words(*names):
    return pl.Series(np.array(names)[BINARY["label"]])


@pytest.fixture
def check(run_json, in_pieces):
    def agree(*arguments, unless=()):
        whole = run_json("report", *arguments, "--no-classwise")
        with in_pieces():
            streamed = run_json("report", *arguments)
        assert streamed["settings"]["accumulated"] and not whole["settings"]["accumulated"]
        assert_agree(streamed, whole, unless)

    return agree


def saved(frame, path):
    {".csv": frame.write_csv, ".parquet": frame.write_parquet, ".arrow": frame.write_ipc}[path.suffix](path)
    return path


@pytest.mark.parametrize("ending", ["csv", "parquet", "arrow"])
def test_tables(ending, check, tmp_path):
    frame = MATRIX.with_columns(w=ROW % 4, site=ROW // 900, label=pl.Series(np.where(ROW < 700, -1, Y)))
    check(saved(frame, tmp_path / f"a.{ending}"), "--weight", "w", "--by", "site", "--ignore-index=-1")


@pytest.mark.parametrize("labels", ["y.npy", "y.csv"])
def test_an_array_with_a_file_of_labels(labels, check, tmp_path):
    np.save(tmp_path / "z.npy", Z.astype(np.float32))
    np.save(tmp_path / "y.npy", Y)
    MATRIX.select("label").write_csv(tmp_path / "y.csv")
    check(tmp_path / "z.npy", "--kind", "logits", "--label-file", tmp_path / labels)


def test_several_files_with_their_columns_in_any_order(check, tmp_path):
    for k, part in enumerate([MATRIX[:1000], MATRIX[:0], MATRIX[1000:].select(reversed(MATRIX.columns))]):
        saved(part, tmp_path / f"part-{k}.parquet")
    check(tmp_path)


LATE = ROW >= N - 5
CELLS_THAT_DEPEND_ON_OTHERS = {
    "named class": (BINARY.with_columns(label=words("benign", "malignant")), "--pos-label", "malignant"),
    "class in the column's name": (BINARY.with_columns(label=words("cat", "dog")).rename({"prob": "prob_dog"}),),
    "numbered class": (BINARY.with_columns(label=pl.col("label") + 1).rename({"prob": "prob_2"}),),
    "grades": (BINARY.select(correct=words("poor", "good"), confidence="prob"), "--pos-label", "good"),
    "versions": (BINARY.with_columns(v=pl.Series(np.where(LATE, "1.1", np.where(ROW % 2, "1.10", "2")))), "--by", "v"),
    "numbers, then a word": (
        BINARY.with_columns(v=pl.Series(np.where(LATE, "x", np.where(ROW % 2, "1", "1.0")))),
        "--by",
        "v",
    ),
    "a word, then numbers": (
        BINARY.with_columns(v=pl.Series(np.where(ROW < 5, "x", np.where(ROW < 1500, "1", "1.0")))),
        "--by",
        "v",
    ),
    "a region called NA": (BINARY.with_columns(v=pl.Series(np.where(ROW < 1000, "NA", "EU"))), "--by", "v"),
    "late gaps": (
        BINARY.with_columns(prob=pl.when(pl.Series(LATE)).then(pl.lit("NA")).otherwise("prob")),
        "--drop-missing",
    ),
}


@pytest.mark.parametrize("case", CELLS_THAT_DEPEND_ON_OTHERS)
def test_cells_are_read_as_in_the_whole_column(case, check, tmp_path):
    frame, *flags = CELLS_THAT_DEPEND_ON_OTHERS[case]
    check(saved(frame, tmp_path / "a.csv"), *flags)


def test_late_names_of_classes_and_groups_need_no_second_pass(check, tmp_path, monkeypatch):
    order, names = np.argsort(Y, kind="stable"), np.array(["cat", "dog", "emu"])
    columns = {f"logit_{name}": Z[order, k] for k, name in enumerate(names)}
    frame = pl.DataFrame({"label": names[Y[order]], "site": [f"site {k // 800}" for k in ROW], **columns})
    loaded, load = [], pieces.Pieces.load
    monkeypatch.setattr(pieces.Pieces, "load", lambda self, piece: loaded.append(piece.first) or load(self, piece))
    check(saved(frame, tmp_path / "a.csv"), "--by", "site")
    assert loaded.count(max(loaded)) == 1


def test_a_late_row_with_more_choices(check, tmp_path):
    lists = [list(row) + [0.0] * int(late) for row, late in zip(softmax(Z, axis=1).tolist(), LATE, strict=True)]
    check(saved(pl.DataFrame({"label": Y, "probs": lists}), tmp_path / "a.parquet"))


def test_clusters(check, tmp_path):
    frame = BINARY.with_columns(patient=pl.Series([f"p{k % 90}" for k in ROW]))
    check(saved(frame, tmp_path / "a.csv"), "--cluster", "patient", unless=["ece.p_value", "notes", "findings"])


def test_ids_that_repeat_are_clusters(check, run_json, in_pieces, tmp_path):
    path = saved(BINARY.with_columns(id=ROW % 90), tmp_path / "a.parquet")
    check(path, unless=["ece.p_value", "notes", "findings"])
    with in_pieces():
        assert run_json("report", path)["ece"] == run_json("report", path, "--cluster", "id")["ece"]


def awkward_text(last_score):
    notes = ['"two\r\nlines, ""quoted"""', "plain", 'a 5" disk']
    rows = [f"{notes[k % 2 + (k == 1501)]};{y};{p:.6f}".replace(".", ",") for k, (y, p) in enumerate(BINARY.rows())]
    rows[900:900] = ["", "note;label;prob"]
    return "\r\n".join(["\ufeffExported on Monday", "note;label;prob", *rows, f"last;1;{last_score}"]).encode()


def test_text_is_cut_between_records_only(check, tmp_path):
    (path := tmp_path / "a.csv").write_bytes(awkward_text("0,5"))
    check(path)


@pytest.mark.parametrize("command", ["report", "fit"])
@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "awkward.csv", "wide.csv"])
def test_an_error_names_the_same_row(name, command, run, in_pieces, tmp_path):
    path = saved(BINARY.with_columns(prob=pl.Series(np.where(ROW == 2001, 1.5, BINARY["prob"]))), tmp_path / name)
    if name != "a.parquet" and name != "a.csv":
        path.write_bytes(awkward_text("1,5" if name == "awkward.csv" else "0,5;extra"))
    arguments = [command, path, *(["-o", tmp_path / "c.json", "--method", "temperature"] * (command == "fit"))]
    code, _, whole = run(*arguments)
    with in_pieces():
        streamed_code, _, streamed = run(*arguments)
    assert code == streamed_code == 2
    assert "row 2" in whole
    assert whole.strip() in streamed


def test_what_needs_all_the_rows_gets_them(run, in_pieces, tmp_path):
    path = saved(MATRIX, tmp_path / "a.parquet")
    with in_pieces():
        _, out, err = run("report", path, "--classwise", "--json")
    assert json.loads(out)["classwise"] is not None
    assert "Loading all the rows, because the classwise part" in err


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
@pytest.mark.parametrize("frame", [MATRIX, BINARY.with_columns(prob=pl.Series(np.where(LATE, 0, BINARY["prob"])))])
def test_the_temperature_is_that_of_all_the_rows(frame, name, run_json, in_pieces, tmp_path):
    arguments = "fit", saved(frame.with_columns(w=ROW % 3), tmp_path / name), "--method", "temperature"
    run_json(*arguments, "--weight", "w", "-o", tmp_path / "whole.json")
    with in_pieces():
        result = run_json(*arguments, "--weight", "w", "-o", tmp_path / "streamed.json")
    whole, streamed = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("whole", "streamed"))
    assert streamed["parameters"].pop("temperature") == pytest.approx(whole["parameters"].pop("temperature"), rel=1e-9)
    assert streamed == whole and len(list(tmp_path.iterdir())) == 3
    assert f"random {result['before']['n']} of the 1,600 rows" in result["findings"][-1]["text"]
    if frame is MATRIX:
        best = minimize_scalar(lambda t: reference.logit_rows(Y, Z / t)[3] @ (ROW % 3), bounds=(0.5, 4))
        assert result["temperature"] == pytest.approx(best.x, abs=1e-4)


def test_other_methods_are_fitted_on_all_the_rows(run, in_pieces, tmp_path):
    path = saved(BINARY.with_columns(label=words("benign", "malignant")), tmp_path / "a.parquet")
    with in_pieces():
        _, out, err = run(
            "fit", path, "--pos-label=malignant", "--method=isotonic", "-o", tmp_path / "c.json", "--json"
        )
    assert (json.loads(out)["method"], json.loads(out)["n_fitted"]) == ("isotonic", N)
    assert "Loading all the rows, because isotonic" in err


def test_a_test_set_is_sampled_and_the_fit_is_not(run_json, in_pieces, tmp_path):
    first, second = saved(MATRIX[:1200], tmp_path / "a.parquet"), saved(MATRIX[1200:], tmp_path / "b.parquet")
    arguments = "fit", first, "--test", second, "-o", tmp_path / "c.json"
    whole = run_json(*arguments)
    with in_pieces():
        streamed = run_json(*arguments)
    assert (streamed["temperature"], streamed["n_fitted"]) == (pytest.approx(whole["temperature"], rel=1e-9), 1200)
    assert "of the 1,200 rows judged. Only samples" in streamed["findings"][-1]["text"]


def test_the_fitted_rows_are_still_refused_as_a_test_set(run, in_pieces, tmp_path):
    first, second = saved(MATRIX.drop("id"), tmp_path / "a.parquet"), saved(MATRIX.drop("id")[::-1], tmp_path / "b.csv")
    with in_pieces():
        code, _, err = run("fit", first, "--test", second, "-o", tmp_path / "c.json")
    assert code == 2
    assert "the rows that the calibrator was fitted on" in err


@pytest.fixture
def calibrator(tmp_path):
    import calibrant as cb

    cb.fit_calibrator(Y, logits=Z).save(path := tmp_path / "c.json")
    return path


@pytest.mark.parametrize(
    "names", ["a.csv o.csv", "a.parquet o.parquet", "a.csv o.tsv.gz", "a.arrow o.jsonl", "a.npy o.npy"]
)
def test_apply_writes_the_same_file(names, calibrator, run_json, in_pieces, tmp_path):
    source, out = (tmp_path / name for name in names.split())
    scores = np.where((ROW[:, None] > 400) & (ROW[:, None] < 1100), np.nan, Z)  # Whole pieces are missing.
    frame = MATRIX.with_columns(logit_0=scores[:, 0], note=pl.lit("=1+1"))
    np.save(source, scores) if source.suffix == ".npy" else saved(frame, source)
    read = {".parquet": lambda: pl.read_parquet(out).rows(), ".gz": lambda: pl.read_csv(out, separator="\t").rows()}
    content = read.get(out.suffix, out.read_bytes)
    arguments = "apply", calibrator, source, "-o", out, "--drop-missing", "--kind", "logits"
    whole = run_json(*arguments), content()
    with in_pieces():
        assert (run_json(*arguments), content()) == whole
    assert {path.name for path in tmp_path.iterdir()} == {"c.json", source.name, out.name}


@pytest.mark.parametrize("name", ["o.csv", "o.parquet"])
def test_a_late_error_leaves_the_old_output(name, calibrator, run, in_pieces, tmp_path):
    source = saved(MATRIX.with_columns(logit_1=np.where(ROW == 2300, np.inf, 0)), tmp_path / "a.parquet")
    (out := tmp_path / name).write_text("old")
    with in_pieces():
        code, _, err = run("apply", calibrator, source, "-o", out)
    assert (code, out.read_text(), len(list(tmp_path.iterdir()))) == (2, "old", 3)
    assert "row 2300 (counting from 0)" in err


def test_a_terminal_shows_progress_and_ctrl_c_leaves_nothing(calibrator, tmp_path):
    rows = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (40_000_000, 3))  # A sparse file of zeros.
    del rows
    screen, terminal = os.openpty()
    command = "apply", calibrator, tmp_path / "a.npy", "--kind", "logits", "-o", tmp_path / "o.parquet"
    process = subprocess.Popen(
        [sys.executable, "-m", "calibrant", *command], stderr=terminal, env=os.environ | {"TERM": "xterm"}
    )
    while process.poll() is None and not any(part.stat().st_size for part in tmp_path.glob(".*.part")):
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    shown = os.read(screen, 1 << 16)
    os.close(screen), os.close(terminal)
    assert b"Reading" in shown and b"Traceback" not in shown
    assert {path.name for path in tmp_path.iterdir()} == {"c.json", "a.npy"}


@pytest.mark.parametrize(("name", "read"), [("o.parquet", pl.read_parquet), ("o.arrow", pl.read_ipc)])
def test_pieces_gathered_into_row_groups_keep_their_order(name, read, tmp_path, monkeypatch):
    monkeypatch.setattr("calibrant.io.write._GROUP_BYTES", MATRIX.estimated_size() // 7)
    write_table(MATRIX.iter_slices(53), tmp_path / name)
    assert read(tmp_path / name).equals(MATRIX)
