"""The files that may be logs, among those that were named and in the folders that were."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from calibrant.predictions import InputError
from calibrant.readers.formats.data import Data
from calibrant.readers.logs.log_file import LogFile
from calibrant.readers.options import ReadOptions

_ENDINGS = (".jsonl", ".ndjson", ".json", ".eval")
_ARCHIVE_START = b"_journal/"  # The name of the first member that Inspect writes.


def candidates(paths: Sequence[Path], options: ReadOptions, copies: Mapping[Path, Data]) -> list[LogFile]:
    """All the files, or none if no one of them may be a log."""
    key = None if options.label_file is None else Path(options.label_file).expanduser().resolve()
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(LogFile(path, copies.get(path, path)))
            continue
        for inner in sorted(path.rglob("*")):
            is_hidden = any(part.startswith(".") for part in inner.relative_to(path).parts)
            if (
                _has_ending(file := LogFile(inner, inner))
                and not is_hidden
                and inner.is_file()
                and inner.resolve() != key
            ):
                files.append(file)
    return files if any(map(_may_be_log, files)) else []


def is_archive(file: LogFile) -> bool:
    start = file.head(256)
    return file.name.suffix.lower() == ".eval" or (start.startswith(b"PK") and _ARCHIVE_START in start)


def _has_ending(file: LogFile) -> bool:
    return file.name.suffix.lower() in _ENDINGS


def _may_be_log(file: LogFile) -> bool:
    with suppress(InputError):  # What is wrong with it is for the reader of tables to say.
        return file.is_stored and (_has_ending(file) or file.head(256).startswith((b"{", b"[")) or is_archive(file))
    return False
