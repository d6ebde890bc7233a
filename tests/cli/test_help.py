"""A command's help and its completion list what it accepts, and nothing that it refuses."""

import json
import os
import re
import subprocess
import sys
from dataclasses import fields

import numpy as np
import polars as pl
import pytest

import calibrant as cb
from calibrant.cli import app
from calibrant.io.options import ReadOptions

COMMANDS = {
    "report": "FILE",
    "scan": "FILE --features x",
    "fit": "FILE -o out.json",
    "apply": "cal.json FILE -o out.csv",
    "compare": "a=FILE b=FILE",
    "threshold": "FILE",
    "sets": "FILE",
    "check": "FILE --max-ece 0.2",
    "monitor": "FILE --max-ece 0.2 --by day:day",
}
RISKS = "--label y --probs p"
USES = [
    f"{RISKS} --cluster patient --mask kept",
    f"{RISKS} --time t --horizon 3",
    "--label-file truth.json --iou 0.4 --min-score 0.1",
    f"{RISKS} --plot out.svg --axis log",
]
# What `apply` makes of these depends on what was saved.
AS_FITTED = [
    "--votes v0,v1 --probs q,p",
    "--correct y --score p",
    "--correct y --confidence p",
    f"{RISKS} --weight t",
    f"{RISKS} --sites site",
    "--label y,kept --probs p,x --multilabel",
]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, n = np.random.default_rng(0), 200
    p, row = rng.uniform(0.05, 0.95, n), np.arange(n)
    y = (rng.random(n) < p).astype(int)
    columns = {"y": y, "p": p, "q": 1 - p, "x": rng.random(n), "t": rng.exponential(5, n), "v0": 3 - 2 * y, "v1": 2 * y}
    others = {"patient": row // 2, "site": row % 3, "kept": rng.random(n) < 0.8, "day": "2024-01-01"}
    pl.DataFrame(columns | others).write_csv("rows.csv")
    cb.fit_calibrator(y, p).save("cal.json")
    boxes = [{"id": i, "image_id": i, "category_id": 1, "bbox": [0, 0, 9, 9]} for i in range(n)]
    truth = {"images": [{"id": i} for i in range(n)], "categories": [{"id": 1, "name": "a"}], "annotations": boxes}
    found = [box | {"bbox": [0, 0, 9 if y[i] else 1, 9], "score": p[i]} for i, box in enumerate(boxes)]
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    (tmp_path / "found.json").write_text(json.dumps(found))


def listed(text):
    return re.findall(r"^│ (?:\*? +)?(--[a-z-]+)", re.sub(r"(?m)^│ {5}.*", "", text), re.M)


@pytest.mark.parametrize("command", COMMANDS)
def test_options_are_listed_if_and_only_if_they_are_accepted(command, run):
    shown = set(listed(run(command, "--help")[1]))
    for use in USES + ([] if command == "apply" else AS_FITTED):
        start = COMMANDS[command].replace("FILE", "found.json" if "--iou" in use else "rows.csv")
        code, _, error = run(command, *start.split(), *use.split())
        assert code in (0, 1, 2, 3), error
        assert (code != 2) == (set(re.findall(r"--\S+", use)) <= shown), f"{use}: {error}"


def test_everyday_options_come_first_and_every_reading_option_has_a_group(run):
    text = run("fit", "--help")[1]
    order = [listed(text).index(flag) for flag in ("--method", "--label", "--by", "--html", "--votes", "--tokens")]
    assert order == sorted(order)
    grouped = listed(text.partition("─ Columns ─")[2])
    assert {f"--{field.name.replace('_', '-')}" for field in fields(ReadOptions)} <= set(grouped)


def test_a_refused_axis_is_called_by_its_flag(run):
    assert "--axis: this figure has no" in run("threshold", "rows.csv", *USES[-1].split())[2]


@pytest.mark.parametrize(("command", "expected"), [("fit", {"--score", "--scale"}), ("report", {"--scale"})])
def test_bash_completes_only_what_is_accepted(command, expected):
    script = app.generate_completion(shell="bash")
    typed = f'COMP_WORDS=(calibrant {command} --sc); COMP_CWORD=2; _calibrant; echo "${{COMPREPLY[@]}}"'
    offered = subprocess.check_output(["bash"], input=f"{script}\n{typed}", text=True).split()
    assert set(offered) & {"--score", "--scale"} == expected


def test_help_into_a_closed_pipe_ends_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([sys.executable, "-m", "calibrant", "fit", "--help"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
