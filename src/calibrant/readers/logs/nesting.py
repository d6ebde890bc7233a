"""Cut one large JSON document into its parts without holding it in memory."""

from collections.abc import Iterator

import numpy as np

from calibrant.kernels.jit import Array, kernel
from calibrant.readers.logs.log_file import LogFile

_QUOTE, _BACKSLASH, _COMMA, _COLON, _OPEN, _CLOSE = b'"\\,:{}'
_EITHER_BRACKET = 32  # Set in a byte, it turns a square bracket into a curly one.


@kernel
def _punctuation(data: Array, level: int, state: Array, found: Array) -> int:
    """Note the place and depth of marks down to `level`. `state` is the depth, in a string or not, bytes to skip."""
    depth, in_string, at, count = state[0], state[1], state[2], 0
    size = data.size
    while at < size:
        byte = data[np.uint64(at)]
        if in_string:
            while byte != _QUOTE and byte != _BACKSLASH and at + 1 < size:
                at += 1
                byte = data[np.uint64(at)]
            in_string = byte != _QUOTE
            at += byte == _BACKSLASH
        elif byte == _QUOTE:
            in_string = 1
        else:
            opens, closes = byte | _EITHER_BRACKET == _OPEN, byte | _EITHER_BRACKET == _CLOSE
            depth += opens
            if depth <= level and (opens or closes or byte == _COMMA or byte == _COLON):  # noqa: SIM109
                found[count, 0], found[count, 1] = at, depth
                count += 1
            depth -= closes
        at += 1
    state[0], state[1], state[2] = depth, in_string, at - size
    return count


def members(file: LogFile, within: bytes | None = None) -> Iterator[tuple[bytes, bytes]]:
    """The key and text of each member of the outermost value, or of its member `within`. Keys keep their quotes."""
    level, state = 1 if within is None else 2, np.zeros(3, np.int64)
    outer = key = b""
    earlier = bytearray()  # What came in earlier chunks since the last mark.
    for chunk in file.chunks():
        found, start = np.empty((len(chunk), 2), np.int32), 0
        count = _punctuation(np.frombuffer(chunk, np.uint8), level, state, found)
        for at, depth in found[:count].tolist():
            piece, start = chunk[start:at], at + 1
            if earlier:
                piece, earlier = bytes(earlier + piece), bytearray()
            if depth < 1:
                raise file.damaged("it goes on after its JSON ends")
            if chunk[at] == _COLON:
                outer, key = (outer, piece) if depth == level else (piece.strip(), b"")
            elif depth == level and within in (None, outer) and piece and not piece.isspace():
                yield key, piece
        earlier += memoryview(chunk)[start:]
        file.check_record(len(earlier))
    if state[0] or state[1] or earlier.strip():
        raise file.damaged("it ends in the middle of its JSON")
