"""Language models' evaluation logs into `Predictions`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from calibrant.predictions import Predictions
from calibrant.readers.formats.data import Data
from calibrant.readers.logs.finding import candidates
from calibrant.readers.options import ReadOptions


def read_sources(
    paths: Sequence[Path], options: ReadOptions, copies: Mapping[Path, Data] | None = None
) -> dict[str, Predictions] | None:
    """Each kind of confidence in a log, the default first. None if these files are not a log.

    `copies` holds the content of those paths that are streams.
    """
    if not (files := candidates(paths, options, copies or {})):
        return None
    from calibrant.readers.logs.reading import read_files  # Only now, as a table needs none of it.

    return read_files(paths, files, options)
