"""The files that a user's paths, patterns and folders name."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from calibrant.predictions import InputError
from calibrant.predictions.files import PathLike
from calibrant.predictions.text import natural

Paths = PathLike | Sequence[PathLike]


def expand(paths: Paths) -> list[Path]:
    """The files that paths and patterns name. A name that exists is never a pattern."""
    found = []
    for given in [paths] if isinstance(paths, (str, os.PathLike)) else paths:
        path = Path(os.path.expanduser(given))
        matches = [] if path.exists() else sorted(glob.glob(str(path), recursive=True), key=natural)
        found += [Path(match) for match in matches] or [path]
    if not found:
        raise InputError("no file was given")
    return found


def table_files(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the Parquet files in it."""
    files = [file for path in paths for file in (_parts(path) if path.is_dir() else [path])]
    seen = set()
    for file in files:
        if file.resolve() in seen:
            raise InputError("it is named twice, so its rows would count twice", "Name it once.", argument=str(file))
        seen.add(file.resolve())
    return files


def _parts(folder: Path) -> list[Path]:
    found = [path for path in folder.glob("*.parquet") if not path.name.startswith((".", "_"))]
    if not found:
        remedy = f"Name its files, as in {str(folder / '*.csv')!r}."
        raise InputError("the folder holds no log and no Parquet files", remedy, argument=str(folder))
    return sorted(found, key=lambda path: natural(path.name))
