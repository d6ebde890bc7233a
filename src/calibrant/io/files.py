"""A file's bytes, whether it is stored, gzipped or piped, and how much it may hold.

Each limit is far above real use, and is met before the memory is spent.
"""

import codecs
import glob
import gzip
import io
import json
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from calibrant._base.errors import InputError
from calibrant._base.types import Paths, cached_property
from calibrant._base.wording import natural, reason_of

Data = Path | bytes  # A file on disk; or the content of a stream, or of a gzipped file.

MOST_COLUMNS = 300_000
MOST_NESTING = 64
MOST_RECORD_CELLS = 1 << 27
FREELY_UNPACKED = 1 << 30  # Bytes. Above this, a file may unpack to MOST_RATIO times its size.
MOST_RATIO = 200

CHUNK_BYTES = 1 << 22  # Enough records to repay the fixed cost of each call to Polars.
LONGEST_RECORD = 200 << 20


def opened(data: Data) -> IO[bytes]:
    return io.BytesIO(data) if isinstance(data, bytes) else data.open("rb")


def whole(data: Data) -> bytes:
    return data if isinstance(data, bytes) else data.read_bytes()


def size_of(data: Data) -> int:
    return len(data) if isinstance(data, bytes) else data.stat().st_size


def last_bytes(data: Data, count: int) -> bytes:
    with opened(data) as file:
        file.seek(max(size_of(data) - count, 0))
        return file.read()


def check_unpacked(size: float, data: Data, remedy: str = "If it is sound, save it uncompressed.") -> None:
    most = max(FREELY_UNPACKED, MOST_RATIO * size_of(data))
    if size > most:
        raise InputError(f"it unpacks to more than {most:,} bytes", remedy)


def check_archive(data: Data) -> None:
    with opened(data) as file:
        if zipfile.is_zipfile(file):
            check_unpacked(sum(member.file_size for member in zipfile.ZipFile(file).infolist()), data)


def check_columns(count: int) -> None:
    if count > MOST_COLUMNS:
        raise InputError(f"it has more than {MOST_COLUMNS:,} columns", "Save so many classes as an array.")


def check_records(count: int, keys: int) -> None:
    if count * keys > MOST_RECORD_CELLS:
        problem = f"its {count:,} records have {keys:,} keys among them, which makes over {MOST_RECORD_CELLS:,} cells"
        raise InputError(problem, "Give each record the same few keys, or save the table as Parquet.")


def too_deep() -> InputError:
    return InputError(f"it is nested more than {MOST_NESTING} deep", "Save a flat table.")


@dataclass(frozen=True, eq=False)
class File:
    """A file by the path that the user gave, and its bytes, which may be gzipped."""

    path: Path
    data: Data

    @classmethod
    def at(cls, path: Path) -> "File":
        """`-` and pipes can be read only once, and so are read now."""
        if str(path) == "-":
            return cls(path, sys.stdin.buffer.read())
        is_pipe = path.exists() and not (path.is_file() or path.is_dir())
        return cls(path, path.read_bytes() if is_pipe else path)

    def __str__(self) -> str:
        return "standard input" if str(self.path) == "-" else str(self.path)

    @cached_property
    def name(self) -> Path:
        """Without the folder, and without .gz."""
        return Path(re.sub(r"(?i)\.gz$", "", Path(str(self)).name))

    @property
    def ending(self) -> str:
        return self.name.suffix.lower()

    @property
    def is_stored(self) -> bool:
        """Whether it can be read, and then read again."""
        return isinstance(self.data, bytes) or self.data.is_file()

    def error(self, problem: str, remedy: str = "") -> InputError:
        return InputError(problem, remedy, place=str(self))

    def damaged(self, reason: object) -> InputError:
        return self.error(f"it cannot be read ({reason})", "Check that it is whole.")

    @contextmanager
    def _unpacking(self) -> Iterator[tuple[IO[bytes], Any]]:
        """The file as it is stored, and its content."""
        try:
            with opened(self.data) as stored:
                yield stored, gzip.GzipFile(fileobj=stored) if _peek(stored).startswith(b"\x1f\x8b") else stored
        except (OSError, EOFError, UnicodeError, zlib.error) as error:
            raise self.damaged(reason_of(error)) from None

    @contextmanager
    def _as_json(self) -> Iterator[tuple[IO[bytes], Any]]:
        """The same, with the content in UTF-8."""
        with self._unpacking() as (stored, file):
            encoding = json.detect_encoding(_peek(file))
            yield stored, file if encoding == "utf-8" else codecs.EncodedFile(file, "utf-8", encoding)

    @cached_property
    def start(self) -> bytes:
        """The first bytes of the content; none if it cannot be read, which opening it will explain."""
        with suppress(InputError), self._unpacking() as (_, file):
            return bytes(file.read(256))
        return b""

    def unpacked(self) -> Data:
        """The file itself or, if it is gzipped, all its content."""
        with self._unpacking() as (stored, file):
            return self.data if file is stored else b"".join(self._checked_chunks(file))

    def _checked_chunks(self, file: Any) -> Iterator[bytes]:
        size = 0
        while chunk := file.read(CHUNK_BYTES):
            self.check_size(size := size + len(chunk))
            yield chunk

    def head(self, size: int) -> bytes:
        """The start of its JSON."""
        with self._as_json() as (_, file):
            return bytes(file.read(size)).lstrip()

    def chunks(self) -> Iterator[bytes]:
        """Its JSON, a piece at a time."""
        size, is_sized = 0, False
        with self._as_json() as (stored, file):
            while chunk := file.read(CHUNK_BYTES):
                if (size := size + len(chunk)) > MOST_RATIO * stored.tell() and not is_sized:
                    with self._unpacking() as (
                        _,
                        again,
                    ):  # It may pass the limit, which is best known before its rows are held.
                        is_sized = all(self._checked_chunks(again))
                yield chunk

    @cached_property
    def first_record(self) -> dict[str, Any]:
        """The first object in JSON Lines, in a JSON list, or alone in the file; empty if there is none."""
        for size in (1 << 16, 1 << 21, 1 << 25):
            text = self.head(size).decode(errors="replace").removeprefix("[").lstrip()
            if not text.startswith("{"):
                break
            with suppress(ValueError, RecursionError):
                return dict(json.JSONDecoder().raw_decode(text)[0])
        return {}

    @cached_property
    def is_one_object(self) -> bool:
        """Whether its JSON is a single object, which may be too large to parse for a look."""
        start = b"" if self.ending in (".jsonl", ".ndjson") else self.head(1 << 18)
        return start.startswith(b"{") and not re.search(rb"\}\r?\n\{", start)

    def check_size(self, unpacked: int) -> None:
        try:
            check_unpacked(unpacked, self.data)
        except InputError as error:
            raise error.at(str(self)) from None

    def check_record(self, size: int) -> None:
        if size > LONGEST_RECORD:
            raise self.error(f"a record runs on for over {LONGEST_RECORD >> 20} MB", "Check that it is a log.")


def _peek(file: Any) -> bytes:
    start = bytes(file.read(4))
    file.seek(0)
    return start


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
