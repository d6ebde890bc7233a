"""Errors in the command line's terms."""

from contextlib import suppress
from pathlib import Path

from cyclopts import CycloptsError

from calibrant.jobs.progress import note
from calibrant.predictions import InputError

_FLAG_OF = {
    "n_bins": "--bins",
    "rng": "--seed",
    "edges": "--edges",
    "ties": "--ties",
    "delta": "--delta",
    "test": "--test",
    "by": "--by",
    "margin": "--margin",
    "baseline": "--baseline",
    "classwise": "--classwise",
}


def complain(error: Exception) -> None:
    """Word an error that the user can mend. Any other is a fault of ours, and keeps its traceback."""
    if isinstance(error, InputError):
        keyword = error.argument or ""
        is_keyword = keyword.isidentifier() and not Path(keyword).exists() and "_" in keyword
        flag = _FLAG_OF.get(keyword, f"--{keyword.replace('_', '-')}" if is_keyword else keyword)
        message = str(error.restated([flag, None if error.row is None else f"row {error.row} (counting from 0)"]))
    elif isinstance(error, CycloptsError):
        message = f"{' '.join(str(error).split())} See --help."
    elif isinstance(error, ValueError):
        raise error
    else:
        message = "there is not enough memory." if isinstance(error, MemoryError) else str(error)
    with suppress(OSError):  # Standard error may be what failed.
        note(f"calibrant: {message}")
