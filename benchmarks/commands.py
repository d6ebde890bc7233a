"""Every command, and `cb.read`, beside the plain library's read of the same files; the worst ratio comes first.

A command is a new process. It is set against our start-up, which is a report on 200 rows, plus that read and, for
`apply`, the plain write. `cb.read` runs in this process, and is set against the read alone.

`python -m benchmarks.commands apply wide` runs the rows whose names hold every one of those words.
`python -m benchmarks.commands start-up` runs only the races on small files, where loading and compiling are the work.
"""

import gzip
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import safetensors.numpy
from python_calamine import CalamineWorkbook

import calibrant as cb
from benchmarks.harness import classifier, duration, table_head, table_row

MOST_RATIO = 2


def answers(n, rng):
    confidence = rng.beta(5, 1, n)
    return {"id": np.arange(n), "correct": rng.random(n) < confidence**1.2, "confidence": confidence}


def patients(n, rng):
    """Text labels and ids, 200 sites, five rows a patient, weights, and scores with many ties."""
    risk = rng.beta(1, 4, n).round(3).clip(0.001, 0.999)
    return {
        "id": "scan-" + pl.Series(rng.permutation(n)).cast(pl.String),
        "label": pl.Series(["benign", "tumour"]).gather((rng.random(n) < risk**1.1).astype(np.uint8)),
        "prob_tumour": risk,
        "site": "site " + pl.Series(rng.integers(0, min(200, n // 100), n)).cast(pl.String),
        "patient": "P" + pl.Series(rng.integers(0, n // 5, n)).cast(pl.String),
        "w": rng.lognormal(0, 0.5, n),
    }


def without_labels(n, rng):
    return {name: column for name, column in patients(n, rng).items() if name in ("id", "prob_tumour")}


def outcomes(n, rng):
    return {name: column for name, column in patients(n, rng).items() if name in ("id", "label")}


def matrix(n_classes, dtype=np.float32):
    def make(n, rng):
        labels, logits = classifier(n, n_classes, rng.integers(1 << 30))
        return {"label": labels, "logits": logits.astype(dtype)}

    return make


def columns(n_classes):
    def make(n, rng):
        labels, logits = matrix(n_classes)(n, rng).values()
        names = [f"kind{k}" for k in range(n_classes)]
        scores = {f"logit_{name}": column for name, column in zip(names, logits.T.copy(), strict=True)}
        return {"label": pl.Series(names).gather(labels), **scores}

    return make


def lists(n, rng):
    labels, logits = matrix(10)(n, rng).values()
    return {"label": labels, "logits": pl.Series(logits).arr.to_list()}


def list_text(n, rng):
    labels, logits = lists(n, rng).values()
    return {"label": labels, "logits": "[" + logits.cast(pl.List(pl.String)).list.join(", ") + "]"}


def mappings(n, rng):
    frame = pl.DataFrame(columns(4)(n, rng)).rename(lambda name: name.removeprefix("logit_"))
    return {"label": frame["label"], "logits": frame.drop("label").to_struct()}


def mapping_text(n, rng):
    labels, logits = mappings(n, rng).values()
    return {"label": labels, "logits": logits.struct.json_encode()}


# A file's name starts with one of these. Each has a maker, and its usual number of rows.
CONTENTS = {
    "answers": (answers, 300_000),
    "patients": (patients, 100_000),
    "sheet": (patients, 5_000),
    "scores": (without_labels, 100_000),
    "outcomes": (outcomes, 100_000),
    "ten": (columns(10), 50_000),
    "wide": (columns(1_000), 5_000),
    "lists": (lists, 50_000),
    "listtext": (list_text, 50_000),
    "maps": (mappings, 50_000),
    "maptext": (mapping_text, 50_000),
    "k2": (matrix(2, np.float64), 200_000),
    "k1000": (matrix(1_000), 5_000),
    "k100000": (matrix(100_000, np.float16), 100),
}

# A 2 before the ending is another sample of the same kind. NAME.cal is a calibrator that was fitted on NAME.parquet.
COMMANDS = """
report answers.csv
report answers.jsonl
report answers.csv.gz
report patients.parquet --by site
report patients.csv --cluster patient --weight w
report scores.parquet --label-file outcomes2.csv
report sheet.xlsx
report wide.csv
report wide.parquet
report lists.jsonl
report listtext.csv
report k2.npz
report k1000.npy --kind logits --label-file k1000-labels.npy
report k100000.npz
fit patients.csv -o out.cal
fit ten.parquet --test ten2.parquet -o out.cal
fit wide.csv -o out.cal
fit k1000.npz -o out.cal
apply patients.cal patients.csv -o out.csv
apply lists.cal lists.parquet -o out.parquet
apply wide.cal wide.csv -o out.parquet
apply k1000.cal k1000.npy --kind logits -o out.npy
compare patients.parquet patients2.parquet --unpaired
compare ten.arrow ten.csv
threshold answers.parquet --max-risk 0.1
check patients.parquet --max-ece 0.5 --cluster patient
"""
READS = """
answers.csv answers.parquet answers.json patients.jsonl ten.csv ten.arrow wide.parquet lists.parquet lists.jsonl
listtext.csv maps.jsonl maps.parquet maptext.csv sheet.xlsx k2.safetensors k1000.npz
"""

DIGITS = Path(__file__).parents[1] / "examples" / "digits.csv"
FIRST_RUNS = [
    "report answers.csv",
    "report digits.csv",
    "check answers.csv --max-ece 0.5",
    "check digits.csv --max-ece 0.5",
]
LIBRARIES = "cyclopts, numba, numpy, polars"
BESIDE_IMPORTS = [
    ("report digits.csv", LIBRARIES, 1.5),
    ("report digits.csv --html out.html", f"{LIBRARIES}, jinja2, matplotlib.figure", 1.7),
]


def read_workbook(path):
    return CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()


def write_gzip(data, path):
    path.write_bytes(gzip.compress(pl.DataFrame(data).write_csv().encode(), 1))


def write_npy(data, path):
    np.save(path, data["logits"])
    np.save(f"{path.stem}-labels.npy", data["label"])


def by_polars(method):
    return lambda data, path: getattr(pl.DataFrame(data), method)(path)


FORMATS = {
    ".csv": (pl.read_csv, by_polars("write_csv")),
    ".gz": (pl.read_csv, write_gzip),
    ".parquet": (pl.read_parquet, by_polars("write_parquet")),
    ".arrow": (pl.read_ipc, by_polars("write_ipc")),
    ".json": (pl.read_json, by_polars("write_json")),
    ".jsonl": (pl.read_ndjson, by_polars("write_ndjson")),
    ".xlsx": (read_workbook, by_polars("write_excel")),
    ".npy": (np.load, write_npy),
    ".npz": (lambda path: dict(np.load(path)), lambda data, path: np.savez(path, **data)),
    ".safetensors": (safetensors.numpy.load_file, safetensors.numpy.save_file),
}


class Row(NamedTuple):
    ratio: float
    work: str
    n: int
    ours: float
    plain: float


def timed(function, *arguments):
    """The best of up to five runs, within about a second."""
    times = []
    while len(times) < 5 and sum(times) < 0.7:
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def calibrant(command):
    done = subprocess.run([sys.executable, "-m", "calibrant", *command.split()], capture_output=True, text=True)
    assert done.returncode == 0, f"{command}: {done.stderr}"


def content_of(path):
    name = path.name.partition(".")[0].removesuffix("-labels")
    return CONTENTS.get(name) or CONTENTS[name.removesuffix("2")]


def made(path, n):
    if not path.exists():
        data = content_of(path)[0](n, np.random.default_rng(len(path.name.partition(".")[0])))
        FORMATS[path.suffix][1](data, path)
    return path


def inputs_of(work):
    return [path for path in map(Path, work.split()[1:]) if path.suffix in FORMATS and path.stem != "out"]


def plain_write(out):
    if out.suffix == ".npy":
        return timed(np.save, out, np.load(out))
    read, write = FORMATS[out.suffix]
    return timed(write, read(out), out)


def measured(work, n, start_up):
    plain = sum(timed(FORMATS[path.suffix][0], made(path, n)) for path in inputs_of(work))
    command, first, *_, last = [*work.split(), work.split()[-1]]
    if command == "cb.read":
        ours = timed(cb.read, first)
        return Row(ours / plain, work, n, ours, plain)
    if command == "apply":
        sample = made(Path("../1000", first).with_suffix(".parquet"), 1_000)
        cb.fit_calibrator(cb.read(sample)).save(first)
    ours = timed(calibrant, work)
    plain += plain_write(Path(last)) if command == "apply" else 0
    return Row(ours / (start_up + plain), work, n, ours, plain)


def sizes(work):
    usual = content_of(inputs_of(work)[0])[1]
    return sorted({1_000, usual, 10 * usual})


def process_times(*arguments, **variables):
    """Wall and processor seconds of a new Python process. As in an installed package, modules have their bytecode."""
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
    start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, *arguments], env=variables, capture_output=True, check=True)
    return np.array([time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used])


def start_up_races():
    """Each race's name, our times, what they are set against, its times, and the highest ratio allowed."""
    made(Path("answers.csv"), 2_000)
    shutil.copy(DIGITS, "digits.csv")
    for work in FIRST_RUNS:
        command, cache = ["-m", "calibrant", *work.split()], tempfile.mkdtemp(dir=Path.cwd())
        process_times(*command)  # For the bytecode.
        first, *later = (process_times(*command, NUMBA_CACHE_DIR=cache) for _ in range(3))
        yield f"First `{work}`", first, "a later run", np.min(later, axis=0), 4
    for work, libraries, most in BESIDE_IMPORTS:
        pair = ["-m", "calibrant", *work.split()], ["-c", f"import {libraries}"]
        ours, imports = np.min([[process_times(*command) for command in pair] for _ in range(4)], axis=0)
        yield f"`{work}`", ours, "its imports", imports, most


def race_start_up():
    table_head("Work", "Calibrant", "Against", "Ratio", "In processor time", "Limit")
    missed = []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for work, ours, name, other, most in start_up_races():
            wall, processor = ours / other
            missed.append(bool(wall > most))
            ratios = f"{wall:.2f}x" + " (missed)" * missed[-1], f"{processor:.2f}x", f"{most:g}x"
            table_row(work, duration(ours[0]), f"{name}, {duration(other[0])}", *ratios)
    print()
    return int(any(missed))


def main(*words):
    if words == ("start-up",):
        return race_start_up()
    works = [*COMMANDS.strip().splitlines(), *(f"cb.read {name}" for name in READS.split())]
    jobs = [(work, n) for work in works for n in sizes(work) if all(word in f"{work} n={n}." for word in words)]
    rows, warmed = [], set()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        made(Path("answers.csv"), 200)
        start_up = min(timed(calibrant, "report answers.csv") for _ in range(3))
        for n in {1_000, *(n for _, n in jobs)}:
            Path(str(n)).mkdir()
        for work, n in jobs:
            if work not in warmed:  # The first run may compile.
                warmed.add(work)
                with chdir(str(sizes(work)[0])):
                    measured(work, sizes(work)[0], start_up)
            with chdir(str(n)):
                rows.append(measured(work, n, start_up))
    print(f"Start-up: {duration(start_up)}.\n")
    table_head("Work", "Rows", "Calibrant", "Plain library", "Ratio")
    for ratio, work, n, ours, plain in sorted(rows, key=lambda row: (row.work.startswith("cb."), -row.ratio)):
        table_row(f"`{work}`", f"{n:,}", duration(ours), duration(plain), f"{ratio:.2f}x")
    print()
    return int(any(row.ratio > MOST_RATIO for row in rows if row.work.startswith("report")))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
