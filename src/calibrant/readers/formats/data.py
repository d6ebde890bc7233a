"""A file's content, wherever it is held."""

import io
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO

Data = Path | bytes  # A file on disk; or the content of a stream, or of a gzipped file.


def stream_contents(paths: Iterable[Path]) -> dict[Path, bytes]:
    """All that comes from those paths that can be read only once: `-` and pipes."""
    streams = (path for path in paths if str(path) == "-" or (path.exists() and not (path.is_file() or path.is_dir())))
    return {path: sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes() for path in dict.fromkeys(streams)}


def opened(data: Data) -> IO[bytes]:
    return io.BytesIO(data) if isinstance(data, bytes) else data.open("rb")


def whole(data: Data) -> bytes:
    return data if isinstance(data, bytes) else data.read_bytes()


def size_of(data: Data) -> int:
    return len(data) if isinstance(data, bytes) else data.stat().st_size


def first_bytes(data: Data) -> bytes:
    with opened(data) as file:
        return file.read(8)


def last_bytes(data: Data, count: int) -> bytes:
    with opened(data) as file:
        file.seek(max(size_of(data) - count, 0))
        return file.read()
