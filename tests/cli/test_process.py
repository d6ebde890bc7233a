"""How the process ends: on a signal, and on an error that nobody foresaw."""

import os
import resource
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import polars as pl
import pytest

import calibrant as cb

# Small pieces stand for a large file. One of them says that the work is under way, and the rest are slow.
SLOW = """
import sys, time
from calibrant.cli import main
from calibrant.io.tables import pieces
pieces.MOST_IN_MEMORY, pieces._MOST_PIECE_ROWS, load = 1000, 20, pieces.Pieces.load
def slow(self, piece):
    if piece.first == 200:
        print("working", flush=True)
    time.sleep(0.5 * (piece.first >= 200))
    return load(self, piece)
pieces.Pieces.load = slow
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pl.DataFrame({"label": [0, 1, 1, 0] * 5000, "prob": [0.2, 0.7, 0.4, 0.6] * 5000})
    rows.write_csv("in.csv")
    cb.fit_calibrator(rows["label"], rows["prob"], method="platt").save("cal.json")


@pytest.mark.parametrize(
    ("command", "number"),
    [
        ("apply cal.json in.csv -o out.csv", signal.SIGHUP),
        ("apply cal.json in.csv -o out.parquet", signal.SIGTERM),
        ("fit in.csv --method temperature -o out.json", signal.SIGTERM),
    ],
)
def test_a_signal_leaves_nothing(command, number):
    start = {"stdout": subprocess.PIPE, "preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}
    with subprocess.Popen([sys.executable, "-c", SLOW, *command.split()], **start) as process:
        process.stdout.readline()
        assert list(Path().glob(".*.part"))
        process.send_signal(number)
        process.send_signal(number)
        assert process.wait(60) == 128 + number
    assert sorted(os.listdir()) == ["cal.json", "in.csv"]


@pytest.mark.parametrize(
    "error",
    [RuntimeError("can't start new thread"), ValueError("odd"), SystemExit(1), pl.exceptions.PanicException("x")],
)
def test_an_unexpected_error_is_no_verdict(run, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("calibrant.cli.output.check_targets", fail)
    code, _, err = run("check", "in.csv", "--max-ece", "0.1")
    assert code == 70 and f"calibrant: an unexpected error stopped it ({type(error).__name__}: {error})" in err


def test_a_compiled_library_cannot_exit_with_a_verdict():
    script = "import ctypes, calibrant.cli as cli; cli.app = lambda *_, **__: ctypes.CDLL(None).exit(1); cli.main()"
    no_core = partial(resource.setrlimit, resource.RLIMIT_CORE, (0, 0))
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, preexec_fn=no_core)
    assert done.returncode == -signal.SIGABRT and "Aborted" in done.stderr


def test_switching_numba_off_gets_a_plain_message():
    command = [sys.executable, "-m", "calibrant", "check", "in.csv", "--max-ece", "0.1"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert done.returncode == 2 and "Unset NUMBA_DISABLE_JIT" in done.stderr and done.stderr.count("\n") == 1
