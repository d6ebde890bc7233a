"""Time a job beside a peer, check that they agree, and print a Markdown table."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calibrant._kernels.jit import map_spans


def timed(function):
    start = time.perf_counter()
    answer = function()
    return time.perf_counter() - start, answer


def seconds(function, budget=1.5, hopeless=math.inf):
    """The median time of warm calls, and the answer. A first call that is `hopeless`ly slow is not repeated."""
    (first, answer), found = timed(function), []
    while first < hopeless and sum(found) < budget and len(found) < 2_000:
        found.append(timed(function)[0])
    return statistics.median(found or [first]), answer


def read(*arrays):
    """The least that any method must do: look at every value, on the same threads."""
    # As integers, because NumPy's maximum of 16-bit floats is slow.
    flat = [array.reshape(-1).view(f"i{array.itemsize}") for array in arrays]
    return lambda: [map_spans(lambda a, b, x=x: x[a:b].max(), len(x), most=4) for x in flat]


def duration(value):
    return f"{value:.3g} s" if value >= 1 else f"{value * 1e3:.3g} ms"


def times(ratio):
    return f"{ratio:,.{int(ratio < 100)}f}x"


def table_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table_head(*titles):
    table_row(*titles)
    table_row(*["---"] * len(titles))


@dataclass(frozen=True)
class Race:
    """`ours` and `peer` return the numbers that must agree within `tolerance`. `read` only reads the input."""

    work: str
    ours: Callable
    peer_name: str
    peer: Callable
    floor: float
    aim: float | None = None
    tolerance: float = 1e-5
    read: Callable | None = None

    def run(self):
        (our_time, our_answer), (peer_time, peer_answer) = seconds(self.ours), seconds(self.peer)
        np.testing.assert_allclose(our_answer, peer_answer, atol=self.tolerance, rtol=0, err_msg=self.work)
        ratio = peer_time / our_time
        target = f"{self.floor:g}x" + (f", {self.aim:g}x" if self.aim else "")
        reading = times(our_time / seconds(self.read)[0]) if self.read else ""
        speed_up = times(ratio) + " (missed)" * (ratio < self.floor)
        table_row(self.work, duration(our_time), f"{self.peer_name}, {duration(peer_time)}", speed_up, target, reading)
        return ratio >= self.floor


def run_races(races):
    """Print the table. Returns an exit code: 1 if any race is under its floor."""
    table_head("Work", "Calibrant", "Peer", "Speed-up", "Floor, aim", "Over reading the input")
    passed = [race.run() for race in races]
    print()
    return int(not all(passed))


def classifier(n, n_classes, seed=0):
    """Labels and float32 logits of a fairly accurate, overconfident model."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, n_classes, n)
    logits = rng.standard_normal((n, n_classes), dtype=np.float32)
    logits[np.arange(n), labels] += rng.normal(np.sqrt(2 * np.log(n_classes)) + 1, 1.5, n).astype(np.float32)
    logits *= 4
    return labels, logits
