"""Read evaluation logs, beside a bare `json.loads` over the same records.

`python -m benchmarks.logs [LOGS [ROWS...]]` takes a regular expression, and sizes in place of the usual three.
Each log is written to a temporary folder and removed.
"""

import gzip
import json
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import calibrant as cb
from benchmarks import log_records as made
from benchmarks.harness import duration, seconds, table_head, table_row, times
from calibrant.io.logs.inspect_ai import zipfile
from calibrant.llm import replies

FLOOR, MOST_MEGABYTES = 2, 500
_HEADER = {"version": 2, "status": "success", "eval": {"task": "quiz"}}
_PEAK = """
import json, sys, calibrant as cb
cb.read(sys.argv[1], **json.loads(sys.argv[2]))
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def as_lines(folder, records, name="log.jsonl", opened=open):
    """Like the other ways to save records, it returns the log, and a function that parses them with `json.loads`."""
    with opened(folder / name, "wt") as file:
        file.writelines(f"{record}\n" for record in records)

    def parse():
        with opened(folder / name, "rt") as file:
            for line in file:
                json.loads(line)

    return folder / name, parse


def gzipped(folder, records):
    return as_lines(folder, records, "log.jsonl.gz", gzip.open)


def as_document(start, entry, end):
    """One JSON value. It is raced against its records as lines, which are quicker to parse than the whole."""

    def save(folder, records):
        lines, parse = as_lines(folder, records)
        with lines.open() as source, (folder / "log.json").open("w") as file:
            file.write(start)
            file.writelines("," * bool(row) + entry.format(row=row, record=line) for row, line in enumerate(source))
            file.write(end)
        return folder / "log.json", parse

    return save


def as_archive(folder, records):
    with zipfile.ZipFile(folder / "log.eval", "w", zipfile.ZIP_ZSTANDARD) as archive:
        for row, record in enumerate(records):
            archive.writestr(f"samples/{row}_epoch_1.json", record)
        archive.writestr("header.json", json.dumps(_HEADER))

    def parse():
        with zipfile.ZipFile(folder / "log.eval") as archive:
            for member in archive.infolist():
                json.loads(archive.read(member))

    return folder / "log.eval", parse


class Log(NamedTuple):
    name: str
    record: Callable
    usual_rows: int = 10_000
    save: Callable = as_lines
    has_key: bool = False


def graded(rng):
    return made.plain(rng, response=made.reply(rng, 1000), target=rng.choice(made.LETTERS))


_INSPECT = as_document(json.dumps(_HEADER)[:-1] + ', "samples": [', "{record}", "]}")
LOGS = [
    Log("Harness, 5-shot multiple choice", lambda rng: made.multiple_choice(rng, 2500), 3_000),
    Log("Harness, 0-shot multiple choice", lambda rng: made.multiple_choice(rng, 200)),
    Log("Harness, stated confidence", lambda rng: made.generation(rng, 1), 5_000),
    Log("Harness, 8 samples a question", lambda rng: made.generation(rng, 8), 3_000),
    Log("Harness, 8 worked sums a question", made.worked_sums, 3_000),
    Log("Batch, one token, with a key", lambda rng: made.batch(rng, 0), has_key=True),
    Log("Batch, 50 tokens, with a key", lambda rng: made.batch(rng, 50), 1_000, has_key=True),
    Log("Responses, 9 tokens, with a key", made.responses_api, 3_000, has_key=True),
    Log("Inspect .json", made.inspect_sample, 1_000, _INSPECT),
    Log("Inspect .eval", made.inspect_sample, 1_000, as_archive),
    Log("Humanity's Last Exam", made.last_exam, 2_500, as_document("{", '"q{row}": {record}', "}")),
    Log(
        "JSON Lines, verdicts", lambda rng: made.plain(rng, response=made.reply(rng, 1000), correct=rng.random() < 0.7)
    ),
    Log("JSON Lines, graded letters", graded),
    Log("JSON Lines, graded letters, gzipped", graded, 2_000, gzipped),
    Log(
        "JSON Lines, graded free answers",
        lambda rng: made.plain(rng, response=made.varied_reply(rng, 1000), target=made.FREE),
    ),
    Log("JSON Lines, 20 log-probabilities", made.plain_logprobs),
    Log("JSON Lines, 8 bare samples", lambda rng: made.plain(rng, samples=rng.choices(made.LETTERS, k=8), target="A")),
]


def records(log, rows):
    """Copies of 1,000 records, each with an id and a free answer of its own."""
    rng = random.Random(0)
    forms = [json.dumps(log.record(rng)).replace(f'"{made.ID}"', made.ID) for _ in range(min(rows, 1000))]
    for row, form in zip(range(rows), cycle(forms)):
        yield form.replace(made.ID, str(row)).replace(made.FREE, str(row * 7919))


def prepare(log, rows, folder):
    """The file, the options that it needs, and the bare parse."""
    path, parse = log.save(folder, records(log, rows))
    if not log.has_key:
        return path, {}, parse
    order = random.Random(0).sample(range(rows), rows)  # A batch comes back in any order.
    (folder / "key.csv").write_text(
        "custom_id,answer\n" + "".join(f"q{row},{made.LETTERS[row % 4]}\n" for row in order)
    )
    return path, {"label_file": str(folder / "key.csv")}, parse


def forget():
    """Empty the parsers' memories of recent texts, so that a timing does not gain from the one before it."""
    replies._remembered.cache_clear()


def read(path, options):
    forget()
    return cb.read(path, **options)


def race(log, rows, measure_memory):
    """Print one row of the table, and say whether it meets both limits."""
    with tempfile.TemporaryDirectory() as folder:
        path, options, parse = prepare(log, rows, Path(folder))
        (ours, predictions), (bare, _) = seconds(lambda: read(path, options), 0.2), seconds(parse, 0.2, 1)
        size, peak = path.stat().st_size / 1e6, 0
        if measure_memory:
            peak = int(subprocess.check_output([sys.executable, "-c", _PEAK, path, json.dumps(options)])) / 1024
    assert len(predictions) == rows, f"{log.name}: read {len(predictions)} of {rows} rows"
    is_slow, is_large = bare < FLOOR * ours, peak > MOST_MEGABYTES
    speed_up, memory = times(bare / ours) + " (missed)" * is_slow, f"{peak:.0f} MB" + " (missed)" * is_large
    table_row(log.name, f"{rows:,}", f"{size:,.1f} MB", duration(ours), duration(bare), speed_up, memory * bool(peak))
    return not is_slow and not is_large


def main(pattern="", *sizes):
    table_head("Log", "Rows", "Size", "`cb.read`", "`json.loads`", "Speed-up", "Peak memory")
    passed = []
    for log in LOGS:
        if re.search(pattern, log.name):
            own = sorted({*map(int, sizes)} or {1_000, log.usual_rows, 10 * log.usual_rows})
            passed += [race(log, rows, measure_memory=rows == own[-1]) for rows in own]
    print()
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
