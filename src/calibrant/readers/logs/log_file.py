"""A log's bytes, a piece at a time, whether it is a file, a gzipped one or a copy of a stream."""

import codecs
import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from calibrant.predictions import InputError
from calibrant.readers.formats.data import Data, opened
from calibrant.readers.formats.limits import MOST_RATIO, check_unpacked

CHUNK_BYTES = 1 << 20
LONGEST_RECORD = 200 << 20


class LogFile(NamedTuple):
    path: Path  # As the user named it.
    data: Data

    def __str__(self) -> str:
        return "standard input" if str(self.path) == "-" else str(self.path)

    @property
    def name(self) -> Path:
        """Without the folder, and without .gz."""
        return Path(Path(str(self)).name.removesuffix(".gz"))

    @property
    def is_stored(self) -> bool:
        """Whether it can be read, and then read again."""
        return isinstance(self.data, bytes) or self.data.is_file()

    def error(self, problem: str, remedy: str = "") -> InputError:
        return InputError(problem, remedy, argument=str(self))

    def damaged(self, reason: object) -> InputError:
        return self.error(f"it cannot be read ({reason})", "Check that it is whole.")

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], Any]]:
        """The file as it is stored, and its unpacked content in UTF-8."""
        try:
            with opened(self.data) as stored:
                file: Any = gzip.GzipFile(fileobj=stored) if _start(stored).startswith(b"\x1f\x8b") else stored
                encoding = json.detect_encoding(_start(file))
                yield stored, file if encoding == "utf-8" else codecs.EncodedFile(file, "utf-8", encoding)
        except (OSError, EOFError, UnicodeError, zlib.error) as error:
            raise self.damaged(getattr(error, "strerror", None) or error) from None

    def head(self, size: int) -> bytes:
        with self._opened() as (_, file):
            return bytes(file.read(size)).lstrip()

    def chunks(self) -> Iterator[bytes]:
        size, is_sized = 0, False
        with self._opened() as (stored, file):
            while chunk := file.read(CHUNK_BYTES):
                if (size := size + len(chunk)) > MOST_RATIO * stored.tell() and not is_sized:
                    self._check_whole_size()  # It may pass the limit, which is best known before its rows are held.
                    is_sized = True
                yield chunk

    def _check_whole_size(self) -> None:
        size = 0
        with self._opened() as (_, file):
            while chunk := file.read(CHUNK_BYTES):
                self.check_size(size := size + len(chunk))

    def check_size(self, unpacked: int) -> None:
        try:
            check_unpacked(unpacked, self.data)
        except InputError as error:
            raise self.error(error.problem, error.remedy) from None

    def check_record(self, size: int) -> None:
        if size > LONGEST_RECORD:
            raise self.error(f"a record runs on for over {LONGEST_RECORD >> 20} MB", "Check that it is a log.")


def _start(file: Any) -> bytes:
    start = bytes(file.read(4))
    file.seek(0)
    return start
