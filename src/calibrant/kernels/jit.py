"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numpy.typing import NDArray

from calibrant.kernels.cache import disk_cache

Array = NDArray[Any]

_P = ParamSpec("_P")
_R = TypeVar("_R")

# Reassociation lets sums vectorise. The rest of fastmath would assume away NaN and infinity.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc"}, "no_cfunc_wrapper": True}


def kernel(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Compile on first use, and cache on disk."""
    compiled = numba.njit(**_OPTIONS)(function)
    compiled._cache = disk_cache(function)
    return cast(Callable[_P, _R], compiled)


def step(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """A piece of a kernel, inlined into its callers."""
    return cast(Callable[_P, _R], numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def read_only(array: Array) -> Array:
    """A view that cannot be written. Numba compiles once per flag, so inputs always carry this one."""
    view = array.view()
    view.setflags(False)  # type: ignore[call-arg]  # The keyword, write=, doubles the cost.
    return view
