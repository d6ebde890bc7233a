"""`scan` beside MCGrad on rows like the stroke trial's (5x), and beside a report on 1e6 rows (at most 10x).

With the trial's file as an argument, that is read in place of simulated rows.
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import calibrant as cb
from benchmarks.harness import duration, seconds, table_head, table_row, times

CATEGORIES, NUMBERS = ["COUNTRY", "SEX", "RCONSC", "STYPE"], ["AGE", "RSBP"]


def trial(rng, n=19_285):
    def category(count):
        return rng.choice(count, n, p=(shares := 1 / np.arange(1, count + 1)) / shares.sum())

    codes = dict(zip(CATEGORIES, map(category, (36, 2, 3, 5)), strict=True))
    frame = pd.DataFrame({name: np.char.add("level ", own.astype(str)) for name, own in codes.items()})
    frame["AGE"], frame["RSBP"] = rng.normal(72, 12, n).round(), rng.normal(160, 28, n).round()
    frame["EXPDD"] = expit((frame["AGE"] - 72) / 15 + codes["RCONSC"] + rng.normal(size=n))
    truth = expit(logit(frame["EXPDD"]) + rng.normal(0, 0.5, 36)[codes["COUNTRY"]])
    return frame.assign(dead_or_dependent=(rng.random(n) < truth).astype(float))


def beside_mcgrad(frame):
    from mcgrad.metrics import MulticalibrationError

    def theirs():
        found = MulticalibrationError(
            frame,
            "dead_or_dependent",
            "EXPDD",
            categorical_segment_columns=CATEGORIES,
            numerical_segment_columns=NUMBERS,
        )
        return found.mce_pvalue

    ours, found = seconds(
        lambda: cb.scan(frame["dead_or_dependent"], frame["EXPDD"], features=frame[CATEGORIES + NUMBERS])
    )
    assert found.segments[0].columns == ("COUNTRY",)
    peer, _ = seconds(theirs, hopeless=5)
    table_row(
        f"{len(frame):,} rows, 6 features", duration(ours), f"MCGrad, {duration(peer)}", f"{times(peer / ours)} faster"
    )
    return peer >= 5 * ours


def beside_a_report(rng, n_planted, n=1_000_000):
    frame = pd.DataFrame({f"x{k}": rng.normal(size=n) if k < 10 else rng.integers(0, k - 7, n) for k in range(15)})
    p = rng.random(n)
    y = rng.random(n) < p ** (1 + 0.3 * sum((frame["x14"] == k).to_numpy() * (k + 1) for k in range(n_planted)))
    (ours, found), (report, _) = seconds(lambda: cb.scan(y, p, features=frame)), seconds(lambda: cb.evaluate(y, p))
    work = f"1e6 rows, 15 features, {len(found.segments)} found"
    table_row(work, duration(ours), f"a report, {duration(report)}", f"{times(ours / report)} as long")
    return ours <= 10 * report


def main(path=None):
    rng = np.random.default_rng(0)
    frame = trial(rng) if path is None else pd.read_csv(path).dropna(subset="dead_or_dependent")
    table_head("Work", "`scan`", "Beside", "Ratio")
    passed = [beside_mcgrad(frame), *(beside_a_report(rng, count) for count in (0, 1, 5))]
    print()
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
