"""How every kernel is compiled, and spread over threads.

The spans of rows depend on the size of the job alone, so the thread count never changes a result.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import ParamSpec, TypeVar, cast

import numba

from calibrant._base.progress import CLOCK
from calibrant._kernels.numba_internals import cache_on_disk, known_options, listen

_P = ParamSpec("_P")
_R = TypeVar("_R")

# Reassociation lets sums vectorise. The rest of fastmath would assume away NaN and infinity.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc"}} | known_options(no_cfunc_wrapper=True)
_STEP_OPTIONS = _OPTIONS | known_options(forceinline=True, no_cpython_wrapper=True)

_CELLS_PER_SPAN = 1 << 18
MOST_SPANS = 32

listen("compiler_lock", CLOCK.pause, CLOCK.resume)  # Compiling says nothing of how long a job is.


def kernel(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Compile on first use, and cache on disk."""
    compiled = numba.njit(**_OPTIONS)(function)
    cache_on_disk(compiled, function)
    return cast(Callable[_P, _R], compiled)


def step(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """A piece of a kernel, inlined into its callers."""
    return cast(Callable[_P, _R], numba.njit(**_STEP_OPTIONS)(function))


def thread_count() -> int:
    """The cores that this process may use, or NUMBA_NUM_THREADS."""
    return int(numba.config.NUMBA_NUM_THREADS)


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(thread_count() - 1, 1), thread_name_prefix="calibrant")


if hasattr(os, "register_at_fork"):  # A forked child inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=_helpers.cache_clear)


def map_spans(work: Callable[[int, int], _R], rows: int, width: int = 1, most: int = MOST_SPANS) -> list[_R]:
    """Call `work(start, stop)` on consecutive spans of rows that cost `width` each; results are in order."""
    count = min(rows * width // _CELLS_PER_SPAN, most, rows)
    if count <= 1:
        return [work(0, rows)]
    results: dict[int, _R] = {}
    # Only this list holds the work, because a helper that is cancelled stays queued for as long as the pool is busy.
    waiting = [(k, partial(work, rows * k // count, rows * (k + 1) // count)) for k in reversed(range(count))]

    def drain() -> None:
        try:
            while (span := _next_span(waiting)) is not None:
                results[span[0]] = span[1]()
        finally:
            waiting.clear()  # After an error or Ctrl-C the other threads stop too.

    helpers = []
    with suppress(RuntimeError):  # The pool takes no work while the interpreter shuts down.
        for _ in range(min(thread_count(), count) - 1):
            helpers.append(_helpers().submit(drain))
    drain()
    for helper in helpers:
        if not helper.cancel():  # One that never started is queued behind another caller's work.
            helper.result()
    return [results.pop(span) for span in range(count)]


def _next_span(waiting: list[_R]) -> _R | None:
    try:
        return waiting.pop()
    except IndexError:
        return None


def blocks(start: int, stop: int, width: int, cells: int = _CELLS_PER_SPAN) -> Iterator[slice]:
    """Cut a span into slices of about `cells` values, small enough to stay in cache."""
    rows = max(cells // width, 1)
    return (slice(first, min(first + rows, stop)) for first in range(start, stop, rows))
