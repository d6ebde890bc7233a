"""Outputs when things go wrong: a full disk, a closed pipe, Ctrl-C."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import reference

import calibrant as cb

Y, Z = reference.classifier(200, 3, temperature=2)
REPORT = [sys.executable, "-m", "calibrant", "report"]
BUFFERED = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
TABLES = ["csv", "tsv.gz", "parquet", "arrow", "json", "jsonl", "xlsx", "npz"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"label": Y, **{f"logit_{k}": Z[:, k] for k in range(3)}}).write_csv("in.csv")
    np.save("in.npy", Z)
    cb.fit_calibrator(Y, logits=Z).save("cal.json")


@pytest.mark.parametrize(
    "command",
    [
        *(f"apply cal.json in.csv -o out.{ending}" for ending in TABLES),
        "apply cal.json in.npy --kind logits -o out.npy",
        "fit in.csv -o out.json",
        "report in.csv --html out.html",
        "report in.csv --plot out.png",
        "report in.csv --plot out.pdf",
        "report in.csv --table out.tex",
        "report in.csv --methods out.txt",
    ],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Matplotlib leaves its PDF open.
def test_a_full_disk_leaves_the_old_output(command, run):
    out = Path(command.split()[-1])
    out.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        code, _, err = run(*command.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert code == 2 and f"{out}: it cannot be written (" in err and "too large" in err
    assert out.read_text() == "old" and len(os.listdir()) == 4


def test_a_full_standard_output():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*REPORT, "in.csv"], stdout=full, stderr=subprocess.PIPE, text=True, env=BUFFERED)
    assert done.returncode == 2
    assert done.stderr == "calibrant: standard output: it cannot be written (No space left on device).\n"


def test_a_closed_pipe_loses_no_file():
    reader, writer = os.pipe()
    os.close(reader)
    command = [*REPORT, "in.csv", "--table", "out.csv"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, env=BUFFERED)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "Wrote out.csv\n") and "ece_low" in Path("out.csv").read_text()


def test_ctrl_c_while_waiting_for_input():
    os.mkfifo("pipe")
    with subprocess.Popen([*REPORT, "pipe"], stderr=subprocess.PIPE) as process, open("pipe", "w"):
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (130, b"")
