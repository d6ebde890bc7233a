"""calibrant report, from files to output."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import reference
from pytest import approx
from scipy.special import softmax

import calibrant as cb

Y, LOGITS = reference.classifier(300, 12, temperature=2)
PROBS = softmax(LOGITS, axis=1)
CORRECT, CONFIDENCE = reference.top_label(Y, PROBS)
ECE = reference.ece(CORRECT, CONFIDENCE)
WORDS = np.array(list("lkjihgfedcba"))

TABLES = {
    "usual names, columns in text order": (
        {"label": Y, **dict(sorted((f"prob_{k}", PROBS[:, k]) for k in range(12)))},
        [],
    ),
    "named classes": ({"y_true": WORDS[Y], **{f"logit_{word}": LOGITS[:, k] for k, word in enumerate(WORDS)}}, []),
    "a glob": ({"truth": Y, **{f"z{k}": LOGITS[:, k] for k in range(12)}}, ["--label", "truth", "--logits", "z*"]),
    "a list": ({"label": WORDS[Y], **dict(zip(WORDS, PROBS.T, strict=True))}, ["--probs", ",".join(WORDS)]),
    "predicted labels": ({"true_label": WORDS[Y], "pred_label": WORDS[PROBS.argmax(1)], "confidence": CONFIDENCE}, []),
    "correctness": ({"correct": CORRECT, "confidence": CONFIDENCE}, []),
    "percentages": (
        {"ok": CORRECT, "sure": CONFIDENCE * 100},
        ["--correct", "ok", "--confidence", "sure", "--percent"],
    ),
}


@pytest.fixture
def csv(tmp_path):
    def write(text):
        (tmp_path / "in.csv").write_text(text)
        return tmp_path / "in.csv"

    return write


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz"])
@pytest.mark.parametrize(("columns", "flags"), TABLES.values(), ids=TABLES)
def test_tables(run_json, tmp_path, columns, flags, suffix):
    path, frame = tmp_path / f"run[1].{suffix}", pl.DataFrame(columns)
    {"csv": frame.write_csv, "parquet": frame.write_parquet, "npz": lambda to: np.savez(to, **columns)}[suffix](path)
    assert run_json("report", path, *flags)["ece"]["value"] == approx(ECE, abs=1e-12)


def test_matrices(run_json, tmp_path):
    pl.DataFrame({"label": Y, "logits": LOGITS.tolist()}).write_parquet(tmp_path / "lists.parquet")
    np.savez(tmp_path / "both.npz", labels=Y, logits=LOGITS)
    np.save(tmp_path / "scores.npy", PROBS)
    np.save(tmp_path / "labels.npy", Y)
    assert cb.ece(cb.read(tmp_path / "lists.parquet")) == approx(ECE)
    assert cb.ece(cb.read(tmp_path / "both.npz")) == approx(ECE)
    result = run_json("report", tmp_path / "scores.npy", "--kind", "probs", "--label-file", tmp_path / "labels.npy")
    assert result["ece"]["value"] == approx(ECE)


def test_weights_and_rows_left_out(run_json, csv):
    path = csv("label,prob,w\n1,0.8,4\n0,0.8,1\n1,NA,1\n-1,0.3,1\n")
    result = run_json("report", path, "--weight", "w", "--drop-missing", "--ignore-index=-1")
    assert (result["ece"]["value"], result["n"]) == (approx(0), 2)
    assert result["left_out"] == {"ignored label": 1, "missing value": 1}


def test_one_column_is_the_probability_of_the_class_in_its_name(run_json, csv):
    assert run_json("report", csv("label,prob_0\n0,0.9\n1,0.1\n"))["brier"] == approx(0.01)
    assert run_json("report", csv("label,prob_cat\ncat,0.9\ndog,0.1\n"))["brier"] == approx(0.01)


def test_bin_flags(run_json, csv):
    path = csv("label,prob\n1,0.5\n0,0.6\n")
    assert run_json("report", path, "--edges", "0,0.5,1")["ece"]["value"] == approx(0.55)
    assert run_json("report", path, "--bins", "2", "--closed", "left")["ece"]["value"] == approx(0.05)


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("label,prob\n1,0.5\n0,\n", [], ["row 3", "'prob'", "--drop-missing"]),
        ("label,prob\n1,0.5\n,0.2\n", [], ["row 3", "'label'", "--drop-missing"]),
        ("label,prob\n1,\n0,0.5\n0,85\n", ["--drop-missing"], ["row 4", "--percent"]),
        ("label,prob\n1,0.5\n0,high\n", [], ["row 3", "'high' is not a number"]),
        ("label,prob_0,prob_1\n1,0.5,0.5\n2,0.5,0.5\n", [], ["row 3", "label 2", "--classes"]),
        ("label,prob_0,prob_1\n1,0.5,0.5\n1,0.5,-3\n", [], ["row 3", "'prob_1'", "--kind logits"]),
        ("label,prob\ncat,0.5\ndog,0.5\n", [], ["row 2", "--pos-label"]),
        ("a,b\n1,0.5\n", [], ["--probs", "'a', 'b'"]),
        ("label,target,prob\n1,0,0.5\n", [], ["'label', 'target'", "--label"]),
        ("label,confidence\n1,0.5\n", [], ["--correct", "--probs"]),
        ("label,prob\n", [], ["no rows"]),
        ("", [], ["in.csv"]),
        ("label,prob\n1,0.5\n", ["--label", "nope"], ["no column 'nope'"]),
        ("label,prob\n1,0.5\n", ["--bins", "0"], ["--bins"]),
        ("label,prob\n1,0.5\n", ["--bins", "many"], ["--bins"]),
        ("label,prob\n1,0.5\n", ["--confidence-level", "95"], ["--confidence-level"]),
        ("label,prob\n1,0.5\n", ["--nope"], ["--nope"]),
        ("label,prob\n1,0.5\n", ["--plot", "figure.docx"], [".png"]),
    ],
)
def test_bad_input_exits_2_with_a_message(run, csv, text, flags, expected):
    code, out, err = run("report", csv(text), *flags)
    assert (code, out) == (2, "")
    assert [part for part in expected if part not in err] == [], err


@pytest.mark.parametrize("suffix", ["parquet", "npy", "npz", "csv"])
def test_damaged_and_absent_files(run, tmp_path, suffix):
    path = tmp_path / f"in.{suffix}"
    assert run("report", path)[0] == 2
    path.write_bytes(bytes(range(256)))
    code, _, err = run("report", path, "--kind", "probs")
    assert code == 2 and path.name in err


def test_outputs_never_replace_the_input(run, csv, tmp_path):
    path = csv("label,prob\n1,0.5\n")
    assert run("report", path, "--html", path)[0] == 2
    assert path.read_text() == "label,prob\n1,0.5\n"


def test_files_are_written_and_the_summary_alone_is_on_stdout(run, tmp_path):
    np.savez(tmp_path / "in.npz", labels=Y % 3, logits=LOGITS[:, :3])
    targets = {"--html": tmp_path / "r.html", "--plot": tmp_path / "r.pdf", "--plot-classes": tmp_path / "c.svg"}
    code, out, err = run("report", tmp_path / "in.npz", *(part for pair in targets.items() for part in pair))
    assert code == 0 and out == f"{cb.evaluate(cb.read(tmp_path / 'in.npz'))}\n"
    assert all(path.stat().st_size > 1_000 and str(path) in err for path in targets.values())


def test_help_loads_nothing_heavy():
    script = "import sys, calibrant.cli as c; c.main(['report', '--help']); print(sys.modules.get('numpy'))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("None\n")
