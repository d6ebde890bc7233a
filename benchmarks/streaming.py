"""Large files: `report` beside Polars' own streaming group-by, and each command's peak memory. Linux only.

`python -m benchmarks.streaming 1e9` sets the rows, which take 4 bytes each in the temporary folder.
`python -m benchmarks.streaming decisions` runs only the other commands' races against `report`.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import calibrant as cb
from benchmarks.harness import classifier, duration, seconds, table_head, table_row

MOST_MB, MOST_RATIO, BLOCK = 1000, 1.5, 10_000_000

CALIBRANT = "import sys; from calibrant.cli import main; assert main() == 0"
GROUP_BY = """
import sys, polars as pl
stated = pl.col("confidence")
gaps = pl.scan_parquet(sys.argv[1]).group_by((stated * 15).ceil().clip(1).cast(pl.Int32).alias("bin")).agg(
    pl.len(), stated.cast(pl.Float64).sum(), pl.col("correct").sum()
).collect(engine="streaming")
print((gaps["confidence"] - gaps["correct"]).abs().sum() / gaps["len"].cast(pl.Int64).sum())
"""
PEAK = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0], file=sys.stderr)"


def measured(program, *arguments):
    """Seconds, peak megabytes and output of a new process."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", program + PEAK, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024, done.stdout


def race(path):
    ours, memory, report = measured(CALIBRANT, "report", path, "--json")
    theirs, their_memory, ece = measured(GROUP_BY, path)
    report = json.loads(report)
    assert abs(report["ece"]["value"] - float(ece)) < 1e-6
    print(
        f"`report` on {report['n']:,} Parquet rows: {duration(ours)} and {memory:.0f} MB. Polars' group-by, for the "
        f"ECE alone: {duration(theirs)} and {their_memory:.0f} MB. Ratio {ours / theirs:.2f}, aim {MOST_RATIO}.\n"
    )
    return memory


def other_commands(folder, answers):
    labels, logits = classifier(4_000, 1_000)
    np.save(folder / "y.npy", np.tile(labels, 100))
    np.save(folder / "z.npy", np.tile(logits, (100, 1)))
    pl.concat([answers] * 3).sink_csv(folder / "a.csv")
    pl.concat([answers] * 5).sink_parquet(folder / "a.parquet")
    matrix = "z.npy --kind logits --label-file y.npy"
    jobs = {
        "report a.csv": "3e7 rows",
        "fit a.parquet --method temperature -o a.json": "5e7 rows",
        "apply a.json a.parquet -o out.parquet": "5e7 rows",
        "apply a.json a.csv -o out.csv": "3e7 rows",
        f"report {matrix}": "400,000 x 1,000",
        f"fit {matrix} -o z.json": "400,000 x 1,000",
        "apply z.json z.npy --kind logits -o out.npy": "400,000 x 1,000",
        "apply z.json z.npy --kind logits -o out.parquet": "400,000 x 1,000",
    }
    table_head("Command", "Input", "Time", "Peak memory")
    for command, size in jobs.items():
        elapsed, memory, _ = measured(CALIBRANT, *(folder / word if "." in word else word for word in command.split()))
        table_row(f"`{command}`", size, duration(elapsed), f"{memory:.0f} MB")
        yield memory


DECISIONS = {  # And the most that each may take, in times `report`.
    "check a.parquet --max-ece 0.05 --min-accuracy 0.7": 1.5,
    "threshold a.parquet --max-risk 0.1": 2,
    "compare a.parquet b.parquet": 3,
    "check b.parquet --baseline a.parquet": 3,
    "fit a.parquet -o a.json": 3,
}


def decisions(n=20_000_000):
    """Returns whether a target was missed. The first round, on fewer rows, compiles."""
    rng, is_missed = np.random.default_rng(0), False
    log_odds = rng.normal(-1, 1.5, n)
    labels = (rng.logistic(size=n) < log_odds).astype(np.int8)
    models = {"a": 1.2 * log_odds, "b": 1.1 * log_odds + rng.normal(0, 0.2, n)}
    table_head(f"Command, on {n:,} binary rows", "Time", "Times `report`", "Target", "Peak memory")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for rows in (5_000_000, n):
            for name, own in models.items():
                frame = pl.DataFrame({"label": labels[:rows], "prob": 1 / (1 + np.exp(-own[:rows]))})
                frame.write_parquet(f"{name}.parquet")
            found = {command: measured(CALIBRANT, *command.split()) for command in ["report a.parquet", *DECISIONS]}
    for command, (elapsed, memory, _) in found.items():
        ratio, most = elapsed / found["report a.parquet"][0], DECISIONS.get(command, 1)
        table_row(f"`{command}`", duration(elapsed), f"{ratio:.2f}", f"{most:g}", f"{memory:.0f} MB")
        is_missed |= ratio > most or memory > MOST_MB
    print()
    return is_missed


def small_batches():
    labels, logits = classifier(256, 1_000)
    total = cb.Accumulator()
    rows = seconds(lambda: cb.Predictions(labels, logits=logits))[0]
    update = seconds(lambda: total.update(labels, logits=logits))[0]
    print(f"`Accumulator.update` on 256 x 1,000: {duration(update)}, of which reducing the rows is {duration(rows)}.\n")


def main(n=200_000_000):
    small_batches()
    rng = np.random.default_rng(0)
    stated = rng.random(BLOCK, np.float32)
    answers = pl.LazyFrame({"confidence": stated, "correct": rng.random(BLOCK) < stated**1.1})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        answers.sink_parquet(folder / "warm.parquet")
        measured(CALIBRANT, "report", folder / "warm.parquet")  # Compiles.
        pl.concat([answers] * (n // BLOCK)).sink_parquet(folder / "large.parquet")
        peaks = [race(folder / "large.parquet"), *other_commands(folder, answers)]
    print()
    return int(decisions() or max(peaks) > MOST_MB)


if __name__ == "__main__":
    if sys.argv[1:] == ["decisions"]:
        sys.exit(int(decisions()))
    sys.exit(main(*(int(float(rows)) for rows in sys.argv[1:])))
