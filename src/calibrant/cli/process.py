"""Setting up a process that runs one command and ends, and wording its errors."""

import atexit
import faulthandler
import gc
import os
import sys
from contextlib import suppress

from cyclopts import CycloptsError

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def prepare() -> None:
    # Collecting garbage among the imported objects, and again on the way out, takes a third of a small report's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed, as by 2>&-.
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    _keep_standard_error_for_python()


def _keep_standard_error_for_python() -> None:
    """Polars prints a panic's text straight to the descriptor, before it raises the error that we word."""
    sys.stderr = open(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace")  # noqa: SIM115
    _discard(2)
    faulthandler.enable(sys.stderr)  # A crash is still reported.


def abandon_output() -> None:
    """Python flushes once more as it exits, which would fail again with a message and an exit code of its own."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            _discard(stream.fileno())


def _discard(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def complain(error: Exception) -> None:
    """Word an error that the user can mend. Any other is a fault of ours, and keeps its traceback."""
    from calibrant._base.errors import InputError
    from calibrant._base.progress import note

    if isinstance(error, InputError):
        message = error.message("command line")
    elif isinstance(error, CycloptsError):
        message = f"{' '.join(str(error).split())} See --help."
    elif isinstance(error, ValueError):
        raise error
    else:
        message = "there is not enough memory." if isinstance(error, MemoryError) else str(error)
    with suppress(OSError):  # Standard error may be what failed.
        note(f"calibrant: {message}")
