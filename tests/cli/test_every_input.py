"""Every kind of input with every command: an answer in each format, or a refusal that says why."""

import csv
import io
import json
import re
import shlex

import numpy as np
import polars as pl
import pytest

from calibrant.cli import output
from calibrant.comparison.paper import results_table
from calibrant.output import markup

N, ID, MARKUP, FORMULA = 360, "private-", "<i>$a^{$</i>", "=1+1"

BINARY = "{}.csv --label y --probs p"
GUARANTEES, NO_RISK, NOT_PLAIN = "threshold referral sets", "referral", "scan monitor"
# The options that read each kind, and the commands that refuse them.
INPUTS = {
    "binary": (BINARY, ""),
    "multiclass": ("{}.csv --label k --probs c_*", NO_RISK),
    "confidence": ("{}.csv --correct y --confidence p", f"{NO_RISK} sets"),
    "multi-label": ("{}.csv --label y,y2 --probs p,p2 --multilabel", f"{GUARANTEES} {NOT_PLAIN}"),
    "weights": (f"{BINARY} --weight w", f"apply {GUARANTEES}"),
    "clusters": (f"{BINARY} --cluster owner", "apply"),
    "crossed": (f"{BINARY} --by place,age:2", "apply threshold referral monitor"),
    "sites": (f"{BINARY} --sites place", "apply threshold referral monitor"),
    "censored": ("{}.csv --label status --probs p --time until --horizon 1", f"{GUARANTEES} {NOT_PLAIN}"),
    "votes": ("{}.csv --votes v_* --probs c_*", f"{NO_RISK} {NOT_PLAIN}"),
    "raters": ("{}.csv --raters y,y2 --probs p", NOT_PLAIN),
    "trials": ("{}.csv --label v_0 --trials tries --probs p", NOT_PLAIN),
    "ensemble": ("{}.csv --label y --probs p,p2 --member-axis 1", f"apply {NOT_PLAIN}"),
    "score": ("{}.csv --correct y --score margin", f"report compare check sets {NOT_PLAIN}"),
    "scans": ("{}_scans --label-file masks", f"apply {NOT_PLAIN}"),
    "detections": ("{}.json --label-file truth.json", f"apply {NO_RISK} sets {NOT_PLAIN}"),
    "log": ("{}.jsonl", f"{NO_RISK} sets"),
}
COMMANDS = {
    "report": "report A",
    "compare": "compare A B",
    "check": "check A --max-ece 0.3",
    "fit": "fit A -o saved.json",
    "apply": "apply saved.json A -o applied.END",
    "threshold": "threshold A --max-risk 0.45",
    "referral": "threshold A --min-sensitivity 0.8",
    "sets": "sets A",
    "scan": "scan A",
    "monitor": "monitor A --max-ece 0.3",
}


def write_inputs(folder):
    rng = np.random.default_rng(0)
    risk, shares = rng.uniform(0.05, 0.95, N), rng.dirichlet([1, 1, 1], N)
    y, votes = (rng.random(N) < risk).astype(int), rng.multinomial(5, shares)
    ends, stops = np.where(y, rng.random(N), 2), rng.uniform(0, 4, N)
    table = pl.DataFrame(
        {
            "id": [f"{ID}{k}" for k in range(N)],
            "owner": [f"{ID}{k // 3}" for k in range(N)],
            "place": rng.choice([MARKUP, FORMULA, "north", "south", "west"], N),
            "age": rng.uniform(20, 80, N),
            "day": np.arange(N) // 120,
            "w": rng.uniform(0.5, 2, N),
            "y": y,
            "y2": (rng.random(N) < risk).astype(int),
            "k": rng.multinomial(1, shares).argmax(1),
            "status": y * (ends < stops),
            "until": np.minimum(ends, stops),
            "tries": np.full(N, 5),
            **{f"v_{k}": votes[:, k] for k in range(3)},
        }
    )
    boxes = [{"image_id": k // 6, "category_id": 1 + k % 2, "bbox": [k % 6 * 50, 0, 40, 40]} for k in range(N)]
    truth = {
        "images": [{"id": k, "file_name": f"{ID}{k}"} for k in range(N // 6)],
        "categories": [{"id": 1, "name": MARKUP}, {"id": 2, "name": FORMULA}],
        "annotations": [box | {"id": k + 1, "area": 1600} for k, box in enumerate(boxes) if y[k]],
    }
    (folder / "truth.json").write_text(json.dumps(truth))
    for name, power in (("a", 1), ("b", 1.5)):
        p, c = risk**power, shares**power / (shares**power).sum(1, keepdims=True)
        scores = {"p": p, "p2": p**1.2, "margin": 40 * p - 9, **{f"c_{k}": c[:, k] for k in range(3)}}
        table.with_columns(**scores).write_csv(folder / f"{name}.csv")
        (folder / f"{name}.json").write_text(json.dumps([box | {"score": p[k]} for k, box in enumerate(boxes)]))
        replies = [f"Answer: A\nConfidence: {own:.0%}" for own in p]
        log = table.select("id", "place", "day").with_columns(response=pl.Series(replies), target=np.where(y, "A", "B"))
        log.write_ndjson(folder / f"{name}.jsonl")
        for cases, values in ((f"{name}_scans", p), ("masks", y)):
            (folder / cases).mkdir(exist_ok=True)
            for k, volume in enumerate(values.reshape(-1, 2, 3, 5)):
                np.save(folder / cases / f"{ID}{k}.npy", volume)


def words_of(kind, command):
    path, _, options = INPUTS[kind][0].partition(" ")
    line = COMMANDS[command].replace(" A", f" {path.format('a')}").replace(" B", f" {path.format('b')}")
    line = line.replace("END", path.partition(".")[2] or "npy")
    return shlex.split(f"{line} {options}" + " --by day" * (command == "monitor" and "--by" not in options))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_inputs(path := tmp_path_factory.mktemp("inputs"))
    return path


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


@pytest.mark.parametrize("kind", INPUTS)
def test_each_command_answers_in_every_format_or_refuses(kind, folder, run, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(markup, "svgs", lambda chart: [])  # Drawing would take most of the time.
    results, emit = [], output.emit
    monkeypatch.setattr(output, "emit", lambda result, *rest: (results.append(result), emit(result, *rest)))
    for command in COMMANDS:
        code, out, err = run(*words_of(kind, command), "--json")
        texts = [out, err]
        if command in INPUTS[kind][1].split():
            assert (code, out) == (2, ""), command
            assert err.startswith("calibrant: "), command
        else:
            assert code in ((0, 1, 3) if command == "check" else (0,)), (command, err)
            assert json.loads(out, parse_constant=refuse)["schema"].startswith("calibrant.")
        if results:
            result = results.pop()
            shared = [result.to_html(), *result.metrics()]
            assert MARKUP not in shared[0] + result.to_markdown(), command
            if command in ("report", "compare"):
                table = results_table(result)
                shared += [table.to_markdown(), table.to_latex(), table.methods, table.to_csv()]
                assert not [cell for row in csv.reader(io.StringIO(shared[-1])) for cell in row if cell[:1] == "="]
            assert not [text for text in shared if ID in text], command
            texts += [str(result), *shared]
        assert not re.search(r"[\ufdd0-\ufdef]|\\ufdd|\bnan\b", " ".join(texts)), command
