"""Setting up a process that runs one command and ends, and wording its errors."""

import atexit
import ctypes
import faulthandler
import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cyclopts import CycloptsError

BAD_INPUT, UNEXPECTED, PIPE_CLOSED = 2, 70, 141
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Terminated(KeyboardInterrupt):
    """A signal to end, which unwinds as Ctrl-C does, so that scratch files are removed."""

    def __init__(self, number: int) -> None:
        self.number = number


def _terminate(number: int, _: object) -> None:
    for each in _ENDING_SIGNALS:  # `timeout` sends two, and the second would cut the tidying short.
        signal.signal(each, lambda *_: None)
    raise Terminated(number)


def prepare() -> None:
    # Collecting garbage among the imported objects, and again on the way out, takes a third of a small report's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed, as by 2>&-.
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    _keep_standard_error_for_python()
    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) == signal.SIG_DFL:  # One that `nohup` ignores stays ignored.
            signal.signal(number, _terminate)


def _keep_standard_error_for_python() -> None:
    """Polars prints a panic's text straight to the descriptor, before it raises the error that we word."""
    sys.stderr = open(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace")  # noqa: SIM115
    _discard(2)
    faulthandler.enable(sys.stderr)  # A crash is still reported.


@contextmanager
def aborting_native_exits() -> Iterator[None]:
    """Short of memory, OpenBLAS calls C's exit(1), which would say that a check failed. It is reported as a crash."""
    if sys.platform != "linux":
        yield
        return
    libc, owner = ctypes.CDLL(None), ctypes.byref(ctypes.c_int())
    libc["__cxa_atexit"](libc["raise"], ctypes.c_void_p(signal.SIGABRT), owner)
    try:
        yield
    finally:  # The only way to remove the handler is to run it.
        signal.signal(signal.SIGABRT, signal.SIG_IGN)
        libc["__cxa_finalize"](owner)
        signal.signal(signal.SIGABRT, signal.SIG_DFL)


def abandon_output() -> None:
    """Python flushes once more as it exits, which would fail again with a message and an exit code of its own."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            _discard(stream.fileno())


def _discard(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def ended_by(error: BaseException, with_traceback: bool) -> int:
    """Say what stopped the command, and give an exit code that no verdict has."""
    from calibrant._base.errors import InputError
    from calibrant._base.progress import note

    if isinstance(error, KeyboardInterrupt):
        return 128 + (error.number if isinstance(error, Terminated) else signal.SIGINT)
    if isinstance(error, BrokenPipeError):
        return PIPE_CLOSED
    if isinstance(error, SystemExit) and isinstance(error.__context__, BrokenPipeError):  # From printing the help.
        return PIPE_CLOSED
    code = BAD_INPUT
    if isinstance(error, InputError):
        message = error.message("command line")
    elif isinstance(error, CycloptsError):
        message = f"{' '.join(str(error).split())} See --help."
    elif isinstance(error, (OSError, MemoryError)):
        message = "there is not enough memory." if isinstance(error, MemoryError) else str(error)
    else:
        code = UNEXPECTED
        message = (
            f"an unexpected error stopped it ({type(error).__name__}: {' '.join(str(error).split())[:300]}). "
            "If memory or threads did not run out, this is a fault in Calibrant. PYTHONDEVMODE=1 shows where."
        )
    with suppress(OSError):  # Standard error may be what failed.
        if code == UNEXPECTED and with_traceback:
            sys.excepthook(type(error), error, error.__traceback__)
        note(f"calibrant: {message}")
    return code


def propose_command(error: BaseException, words: list[str]) -> None:
    """After a refusal, the command with the options that the file suggests, on a line of its own."""
    from calibrant._base.errors import InputError
    from calibrant._base.progress import note

    if isinstance(error, InputError) and error.retry:
        with suppress(OSError):
            note(f"  {error.command(words)}")
