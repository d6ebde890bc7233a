"""Pieces of a file added up on a Dask cluster. `evaluate` takes Dask collections without this module."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from calibrant._base.errors import InputError, needing

with needing("dask"):
    import dask
    import distributed

    from calibrant.streaming.partitions import summed_in_a_tree

_T = TypeVar("_T")
_R = TypeVar("_R")


@contextmanager
def on_cluster(address: str) -> Iterator[Callable[[Callable[[_T], _R], Iterable[_T]], _R]]:
    """A function that sums some work over pieces of a file, on the workers of this scheduler."""
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        problem = f"no scheduler answers at {address!r} ({str(error).splitlines()[0]})"
        raise InputError(problem, "Give the address that `dask scheduler` prints.", argument="scheduler") from None

    def total(work: Callable[[_T], _R], pieces: Iterable[_T]) -> _R:
        tasks = [dask.delayed(work)(dask.delayed(piece, traverse=False)) for piece in pieces]
        try:
            return summed_in_a_tree(tasks, partial(dask.compute, scheduler=client))  # type: ignore[no-any-return]
        except InputError as error:
            raise error.in_one_part() from None

    with client:
        yield total
