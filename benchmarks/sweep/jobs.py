"""One public function, and the peers that do the same work."""

import math
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchmarks.harness import seconds

_BUDGET = 0.01


def peak_bytes(function):
    """Tracing slows Python severalfold, so it is left out for slow jobs."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def always(case):
    return True


@dataclass(frozen=True)
class Peer:
    """`call(case)` gives the peer's answer, which must be ours within `tolerance`; None where it differs by design.

    `takes` leaves out what the peer cannot do, or would take minutes over. Only some peers take weights.
    """

    name: str
    call: Callable
    takes: Callable = always
    tolerance: float | None = 1e-3
    has_weights: bool = False


class Result(NamedTuple):
    job: str
    case: str
    cells: int
    time: float
    over_reading: float
    memory: float  # The peak of what Python and NumPy allocate, over the size of the arrays.
    peer: str | None
    peer_time: float
    disagreements: list[str]

    @property
    def is_raced(self):
        """Nobody waits for a call of under a millisecond, so it is not held to the floor."""
        return self.peer is not None and self.time >= 1e-3

    @property
    def speed_up(self):
        return self.peer_time / self.time


@dataclass(frozen=True)
class Job:
    """`call(case)` is timed. With `prepare`, which is not, the job and its peers get `prepare(case)` instead."""

    name: str
    call: Callable
    peers: tuple[Peer, ...] = ()
    takes: Callable = always
    prepare: Callable = lambda case: case

    def run(self, case):
        case.y, case.inputs  # noqa: B018 - made before any clock starts
        given = self.prepare(case)
        time, answer = seconds(lambda: self.call(given), _BUDGET)
        fastest, disagreements = (math.inf, None), []
        for peer in self.peers:
            if peer.takes(case) and (peer.has_weights or not case.is_weighted):
                peer_time, theirs = seconds(lambda peer=peer: peer.call(given), _BUDGET, hopeless=10 * time + 0.03)
                if peer.tolerance is not None:
                    tolerance = max(peer.tolerance, 0.02 * (case.twist == "float16"))
                    if not np.allclose(answer, theirs, tolerance, tolerance, equal_nan=True):
                        disagreements.append(f"{self.name}, {case}: {answer}, but {theirs} from {peer.name}")
                fastest = min(fastest, (peer_time, peer.name))
        memory = peak_bytes(lambda: self.call(given)) / sum(a.nbytes for a in case.arrays) if time < 0.3 else math.nan
        return Result(
            self.name, str(case), case.cells, time, time / case.reading_time, memory, *fastest[::-1], disagreements
        )
