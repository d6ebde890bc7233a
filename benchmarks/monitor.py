"""A monitor beside a report with no groups, on the same rows. The limit is 1.5x."""

import contextlib
import io
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import calibrant as cb
from benchmarks.harness import duration, seconds, table_head, table_row
from calibrant.cli import main as command

ROWS, DAYS = 1_000_000, 100


def run(*arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        assert command(list(map(str, arguments))) == 0


def main():
    rng = np.random.default_rng(0)
    p, day, user = rng.random(ROWS), np.arange(ROWS) * DAYS // ROWS, rng.integers(0, ROWS // 10, ROWS)
    y, time = rng.random(ROWS) < p, np.datetime64("2025-01-01", "ms") + np.arange(ROWS) * (DAYS * 86_400_000 // ROWS)
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        file, state = Path(folder, "log.parquet"), Path(folder, "state.json")
        pl.DataFrame({"label": y, "prob": p, "time": time}).write_parquet(file)
        days = Path(folder, "days")  # Too many rows to hold, so both commands read them in pieces.
        for k in range(1, 9):
            pl.DataFrame({"label": y, "prob": p}).write_parquet(days / f"time=2025-01-0{k}" / "0.parquet", mkdir=True)
        arrays = partial(cb.monitor, y, p, by=day, max_ece=0.02)
        files = partial(run, "monitor", "--by", "time:day", "--max-ece", 0.02)
        jobs = {
            "Arrays": (arrays, partial(cb.evaluate, y, p)),
            "Arrays in clusters": (partial(arrays, cluster=user), partial(cb.evaluate, y, p, cluster=user)),
            "Parquet": (partial(files, file), partial(run, "report", file)),
            "Parquet into a new state": (
                lambda: (files(file, "--state", state), state.unlink()),
                partial(run, "report", file),
            ),
            "8e6 rows in 8 partitions, with a state": (
                partial(files, days, "--state", state),
                partial(run, "report", days),
            ),
        }
        table_head(f"1e6 rows in {DAYS} days", "Monitor", "Report", "Ratio")
        for name, pair in jobs.items():
            ours, report = (seconds(job)[0] for job in pair)
            ratios.append(ours / report)
            table_row(name, duration(ours), duration(report), f"{ratios[-1]:.2f}x")
    print()
    return int(max(ratios) > 1.5)


if __name__ == "__main__":
    sys.exit(main())
