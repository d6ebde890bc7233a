"""Keep compiled kernels on disk between runs."""

import hashlib
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import config
from numba.core.caching import FunctionCache, NullCache
from numba.core.runtime import rtsys

from calibrant._homeless import private_folder

_IMPORTED = re.compile(r"^from calibrant\.kernels\.(\w+) import", re.MULTILINE)


def disk_cache(function: Callable[..., Any]) -> Any:
    """In NUMBA_CACHE_DIR, beside the code, under the home folder or in a private one: the first that can be written."""
    with suppress(RuntimeError):
        return _Cache(function)
    if (folder := private_folder()) is None:
        return NullCache()
    usual, config.CACHE_DIR = config.CACHE_DIR, str(folder / "numba")
    try:
        return _Cache(function)
    except RuntimeError:
        return NullCache()
    finally:
        config.CACHE_DIR = usual


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.digest = _digest(Path(inspect.getfile(function)))

    def _index_key(self, *arguments: Any) -> tuple[Any, ...]:
        """Numba watches only a kernel's own file, so after an upgrade it would run the old steps from other files."""
        return *super()._index_key(*arguments), self.digest

    def load_overload(self, signature: Any, context: Any) -> Any:
        """As Numba's, which first spends 0.3 s importing what only compiling needs."""
        rtsys.initialize(context)
        with suppress(OSError):
            return self._load_overload(signature, context)

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):  # A full disk costs the next run time, and this one nothing.
            super().save_overload(*arguments)


@cache
def _digest(source: Path) -> str:
    """Of a file, and of the kernels' files that it imports."""
    text = source.read_text(encoding="utf-8")
    imported = [_digest(Path(__file__).with_name(f"{name}.py")) for name in _IMPORTED.findall(text)]
    return hashlib.sha256("".join([text, *imported]).encode()).hexdigest()
