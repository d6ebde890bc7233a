"""Locks for accumulators, kept outside them so that they still pickle, and so that a fork can wait for them all."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_LOCKS = [threading.RLock() for _ in range(251)]


def _number(owner: object) -> int:
    return id(owner) % len(_LOCKS)


def lock_of(owner: object) -> threading.RLock:
    return _LOCKS[_number(owner)]


@contextmanager
def holding(*owners: object) -> Iterator[None]:
    """Locks are always taken in one order, so `a += b` and `b += a` cannot wait for each other."""
    with ExitStack() as held:
        for owner in sorted(owners, key=_number):
            held.enter_context(lock_of(owner))
        yield


def _acquire_all() -> None:
    for lock in _LOCKS:
        lock.acquire()


def _release_all() -> None:
    for lock in _LOCKS:
        lock.release()


if hasattr(os, "register_at_fork"):  # Or a child could inherit half an update, and a lock that nobody will release.
    os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all)
