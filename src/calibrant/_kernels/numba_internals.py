"""Every name of Numba's that is not in its public API. Where one has gone, kernels compile plainly in each process."""

import hashlib
import inspect
import platform
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from numba import config
from numba.core import cgutils as cgutils  # Numba's guide to extensions documents this one.

from calibrant._base.paths import private_folder

_IMPORTED = re.compile(r"^from [\w.]*\.(\w+) import", re.MULTILINE)
_CACHE_HOOKS = "_index_key", "_load_overload", "load_overload", "save_overload", "flush"


def _private(name: str) -> Any:
    """What `numba.core` has under this name, or None."""
    try:
        return resolve_name(f"numba.core.{name}")
    except (ImportError, AttributeError):
        return None


def known_options(**options: bool) -> dict[str, bool]:
    """Those of these options for compiling that Numba still has."""
    known = _private("cpu:CPUTargetOptions")
    return {name: value for name, value in options.items() if hasattr(known, name)}


def reads_float16() -> bool:
    """Whether the processor that kernels are compiled for converts float16 by itself."""
    features = getattr(config, "CPU_FEATURES", None)
    if features is None:
        features = (_private("codegen:get_host_cpu_features") or str)()
    return "+f16c" in features or platform.machine().lower() in ("arm64", "aarch64")


def listen(kind: str, on_start: Callable[[], object], on_end: Callable[[], object]) -> None:
    """Call these around each of Numba's events of a kind, such as "compile"."""
    listener, register = _private("event:Listener"), _private("event:register")
    if listener and register:
        methods = {"on_start": lambda *_: on_start(), "on_end": lambda *_: on_end()}
        register(f"numba:{kind}", type("Listener", (listener,), methods)())


def cache_on_disk(compiled: Any, function: Callable[..., Any]) -> None:
    """Keep a kernel in NUMBA_CACHE_DIR, beside the code, under the home folder or in a private one, if it can."""
    if (make := _cache_type()) is None or not hasattr(compiled, "_cache"):
        return
    with suppress(RuntimeError):  # None of Numba's own folders can be written.
        compiled._cache = make(function)
        return
    if folder := private_folder():
        usual, config.CACHE_DIR = config.CACHE_DIR, str(folder / "numba")
        with suppress(RuntimeError):
            compiled._cache = make(function)
        config.CACHE_DIR = usual


@cache
def _cache_type() -> Any:
    base, runtime = _private("caching:FunctionCache"), _private("runtime:rtsys")
    if not (hasattr(runtime, "initialize") and all(hasattr(base, hook) for hook in _CACHE_HOOKS)):
        return None

    class Cache(base):  # type: ignore[misc, valid-type]
        def __init__(self, function: Callable[..., Any]) -> None:
            super().__init__(function)
            self.digest = _digest(Path(inspect.getfile(function)))

        def _index_key(self, *arguments: Any) -> tuple[Any, ...]:
            """Numba watches only a kernel's own file, and would run stale steps from the others."""
            return *super()._index_key(*arguments), self.digest

        def load_overload(self, signature: Any, context: Any) -> Any:
            """As Numba's, which first spends 0.3 s importing what only compiling needs."""
            try:
                runtime.initialize(context)
                return self._load_overload(signature, context)
            except Exception:  # A damaged entry is compiled again.
                with suppress(Exception):
                    self.flush()

        def save_overload(self, signature: Any, result: Any) -> None:
            """Numba numbers its files in turn, so two processes that compile at once could swap their code."""
            with suppress(Exception):  # A full disk costs the next run time, and this one nothing.
                key = hashlib.sha256(repr(self._index_key(signature, result.codegen)).encode()).hexdigest()[:16]
                self._cache_file._data_name_pattern = f"{self._impl.filename_base}.{key}.{{number:d}}.nbc"
                super().save_overload(signature, result)

    return Cache


@cache
def _digest(source: Path) -> str:
    """A hash of a file, and of the files beside it that it imports from."""
    text = source.read_text(encoding="utf-8")
    beside = {source.with_name(f"{name}.py") for name in _IMPORTED.findall(text)} - {source}
    return hashlib.sha256("".join([text, *map(_digest, sorted(filter(Path.is_file, beside)))]).encode()).hexdigest()
