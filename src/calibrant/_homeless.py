"""Somewhere for caches when the home folder is missing or read-only, as in many containers and clusters."""

import os
import stat
import sys
import tempfile
from pathlib import Path


def private_folder() -> Path | None:
    """A lasting temporary folder that only this user can change, as caches hold code. None if there is none."""
    if sys.platform == "win32":
        return None
    try:
        folder = Path(tempfile.gettempdir(), f"calibrant-{os.geteuid()}")
        around = folder.parent.stat().st_mode
        if around & (stat.S_IWGRP | stat.S_IWOTH) and not around & stat.S_ISVTX:
            return None  # Others could swap the folder for one of their own.
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
    except OSError:
        return None
    is_private = stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077
    return folder if is_private else None


def house_matplotlib() -> None:
    """Call before importing Matplotlib, which otherwise complains, and lists every font again in each process."""
    home = Path(os.path.expanduser("~"))
    config, cache = (
        Path(os.environ.get(f"XDG_{use.upper()}_HOME") or home / f".{use}", "matplotlib") for use in ("config", "cache")
    )
    is_housed = _can_write(config) and (_can_write(cache) or (config / "matplotlibrc").exists())  # Keep their style.
    if not is_housed and "MPLCONFIGDIR" not in os.environ and (folder := private_folder()):
        os.environ["MPLCONFIGDIR"] = str(folder / "matplotlib")


def _can_write(folder: Path) -> bool:
    """Whether a folder can be written to, or made."""
    return os.access(next(filter(os.path.exists, [folder, *folder.parents]), folder), os.W_OK)
