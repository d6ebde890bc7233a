"""The ZIP archives that Inspect writes, whose members Zstandard compresses."""

import struct
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from calibrant.predictions import InputError
from calibrant.readers.formats.data import opened
from calibrant.readers.logs.log_file import LogFile

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

_DAMAGE = (zipfile.BadZipFile, ZstdError, zlib.error, struct.error, EOFError, OSError, RuntimeError, ValueError)
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD)
_PIECE = 1 << 12  # Bytes. So few cannot unpack to very many, whatever size their header claims.


class Archive:
    """`names` are in order. A sample that was edited or retried is written again, and its last entry counts."""

    def __init__(self, file: LogFile, zipped: Any) -> None:
        self._file, self._zipped = file, zipped
        self.names = {member.filename: member for member in zipped.infolist()}
        file.check_size(sum(member.file_size for member in self.names.values()))

    def read(self, name: str) -> bytes:
        member = self.names[name]
        self._file.check_record(member.file_size)
        if member.compress_type not in _METHODS:
            raise self._file.damaged("it is not compressed as Inspect does it")
        with self._zipped.open(member) as packed:
            return b"".join(iter(lambda: packed.read1(_PIECE), b""))


@contextmanager
def open_archive(file: LogFile) -> Iterator[Archive]:
    try:
        with opened(file.data) as stored, zipfile.ZipFile(stored) as zipped:
            yield Archive(file, zipped)
    except InputError:
        raise
    except (*_DAMAGE, OverflowError) as error:
        raise file.damaged(error) from None
