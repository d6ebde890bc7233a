"""Type aliases, and the two helpers that go with them."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

Seed = int | np.random.Generator | np.random.SeedSequence | None

PathLike = str | os.PathLike[str]

Paths = PathLike | Sequence[PathLike]

ColumnRoles = Mapping[str, str | list[str]]  # The columns that were read, by their role.
Kind = Literal["probs", "logits", "confidence"]

View = Literal["top-label", "positive-class", "confidence"]

ClassAxis = int | Literal["none"] | None


def read_only(array: Array) -> Array:
    """A view that cannot be written. Numba compiles once per flag, so inputs always carry this one."""
    view = array.view()
    view.setflags(False)  # type: ignore[call-arg]  # The keyword, write=, doubles the cost.
    return view


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            value = instance.__dict__[self._compute.__name__] = self._compute(instance)
            return value
