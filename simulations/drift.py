"""The monitor: how often it ever alarms at its limit, and how soon after a change it does."""

import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from scipy.special import ndtr, ndtri

import calibrant as cb
from simulations.false_alarms import most_alarms
from simulations.runner import print_table, run_cells, seeded

REPLICATES = 200
PERIODS, CHANGE, LIMIT = 100, 20, 0.02
DESIGNS = "independent", "lognormal weights", "zeros thinned", "clusters", "bursts"
# The sign of the gap at each probability. It changes only at edges of the 15 bins, so the ECE is the gap's size.
SHAPES = {
    "too high": lambda p: -np.ones_like(p),
    "overconfident": lambda p: np.where(p > 8 / 15, -1, 1),
    "wave": lambda p: np.where((p > 1 / 3) & (p <= 2 / 3), 1, -1),
}


def sample(design, shape, errors, n, rng):
    """The keywords of `monitor` for periods of n rows, whose true ECEs are `errors`. "rare" takes them as relative."""
    by = np.arange(len(errors)).repeat(n)
    size, error = len(by), np.asarray(errors)[by]
    p = rng.uniform(0, 0.02, size) if shape == "rare" else rng.uniform(0.1, 0.9, size)
    rate, draws, rows = p / (1 + error) if shape == "rare" else p + error * SHAPES[shape](p), rng.random(size), {}
    if design in ("clusters", "bursts"):  # Of uneven size. In a burst, all of a cluster's rows share one draw.
        rows["cluster"] = cluster = np.cumsum(rng.random(size) < 0.2)
        shared = rng.random(cluster[-1] + 1)[cluster]
        draws = shared if design == "bursts" else ndtr((ndtri(shared) + ndtri(draws)) / np.sqrt(2))
    rows |= {"y": draws < rate, "probs": p, "by": by}
    if design == "lognormal weights":
        rows["sample_weight"] = rng.lognormal(0, 1, size)
    if design == "zeros thinned":
        rows["sample_weight"] = weight = np.where(rows["y"], 1.0, 5.0)
        kept = rng.random(size) < 1 / weight
        return {name: column[kept] for name, column in rows.items()}
    return rows


def false_alarms(design, shape, limit, n, replicates):
    """The share of runs that ever alarm, with every period at the limit."""
    rng, kind = seeded(design, shape, limit, n), "max_relative_ece" if shape == "rare" else "max_ece"
    runs = (cb.monitor(**sample(design, shape, [limit] * PERIODS, n, rng), **{kind: limit}) for _ in range(replicates))
    return np.mean([run.alarm is not None for run in runs])


def false_alarms_in_any_order(limit, replicates):
    """The same where the rows come in 20 batches, each with halves of ten periods, and every run's alarm counts."""
    rng, alarms = seeded("any order", limit), 0
    for _ in range(replicates):
        rows = sample("independent", "too high", [limit] * PERIODS, 500, rng)
        batch = (rng.permutation(2 * PERIODS) // 10).repeat(250)
        with tempfile.TemporaryDirectory() as folder:
            batches = ({name: column[batch == k] for name, column in rows.items()} for k in range(20))
            alarms += any(cb.monitor(**own, max_ece=limit, state=Path(folder, "s.json")).alarm for own in batches)
    return alarms / replicates


def delay(design, shape, error, n, replicates):
    """Once calibrated periods give way to this ECE: the median periods to the alarm, and how often `since` is near."""
    rng, errors = seeded(design, shape, error, n), [0] * CHANGE + [error] * 40
    alarms = [cb.monitor(**sample(design, shape, errors, n, rng), max_ece=LIMIT).alarm for _ in range(replicates)]
    delays = [np.inf if alarm is None else int(alarm.period) - CHANGE + 1 for alarm in alarms]
    return np.median(delays), np.mean([abs(int(alarm.since) - CHANGE) <= 1 for alarm in alarms if alarm] or [np.nan])


def main(replicates=REPLICATES):
    nulls = ("too high", 0.0, 500), ("too high", LIMIT, 100), ("overconfident", LIMIT, 2000), ("rare", 0.2, 2000)
    cells = [(design, *null, replicates) for design in DESIGNS for null in nulls]
    rates = [*run_cells(false_alarms, cells), false_alarms_in_any_order(LIMIT, replicates // 2)]
    names = [*(cell[:4] for cell in cells), ("in parts, in any order", "too high", LIMIT, 500)]
    rows = [[*name, f"{100 * rate:.1f}"] for name, rate in zip(names, rates, strict=True)]
    print_table(["Rows", "Error", "Limit", "Rows a period", "Ever alarmed %"], rows)
    cases = [*product(["independent"], SHAPES, (0.05, 0.03)), *product(DESIGNS[1:], ["overconfident"], [0.05])]
    found = run_cells(delay, [(*case, 2000, replicates // 4) for case in cases])
    rows = [[*case, f"{wait:g}", f"{100 * near:.0f}"] for case, (wait, near) in zip(cases, found, strict=True)]
    print_table(["Rows", "Error", "ECE", "Median periods to the alarm", "Change dated within one %"], rows)
    waits = [wait for case, (wait, _) in zip(cases, found, strict=True) if case[::2] == ("independent", 0.05)]
    return int(max(rates) > most_alarms(replicates) or max(waits) > 6)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
