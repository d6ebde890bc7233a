"""Loops that find the records in delimited text and in JSON."""

import numpy as np

from calibrant._base.types import Array
from calibrant._kernels.jit import kernel

_QUOTE, _LINE_FEED, _SPACE, _BACKSLASH = b'"\n \\'
COLON, _COMMA, _OPEN, _CLOSE, _NULL = b":,{}n"
_SQUARE_TO_CURLY = 0x20  # The bit that turns [ and ] into { and }.


@kernel
def whole_records(text: Array, separator: int) -> tuple[int, int]:
    """How many records are complete, and where the last one ends. A quote inside a bare cell opens nothing."""
    count = end = 0
    is_quoted, may_open = False, True
    for i in range(text.size):
        byte = text[i]
        if is_quoted:
            is_quoted = byte != _QUOTE  # A doubled quote closes the cell and opens it again.
        elif byte == _QUOTE:
            is_quoted = may_open
        elif byte == _LINE_FEED:
            count, end, may_open = count + 1, i + 1, True
        else:
            may_open = byte == separator or (may_open and byte == _SPACE)
    return count, end


@kernel
def json_shape(text: Array, is_key: Array) -> tuple[int, int, int]:
    """How many lines JSON text has, how deep its brackets go, and how many keys have a value other than null.

    Each key marks `is_key`, whose length is a power of two, at its hash.
    """
    lines, depth, deepest, filled, word, i = 1, 0, 0, 0, 0, 0
    while i < text.size:
        byte = text[i]
        i += 1
        if byte == _QUOTE:
            word = 0
            while i < text.size and text[i] != _QUOTE and text[i] != _LINE_FEED:
                word = word * 131 + text[i]
                i += 1 + (text[i] == _BACKSLASH)
            i += i < text.size and text[i] == _QUOTE
        elif byte == COLON:
            is_key[word & (is_key.size - 1)] = True
            while i < text.size and text[i] == _SPACE:
                i += 1
            filled += i < text.size and text[i] != _NULL
        elif byte == _LINE_FEED:
            lines, depth = lines + 1, 0
        elif byte | _SQUARE_TO_CURLY == _OPEN:
            depth += 1
            deepest = max(deepest, depth)
        elif byte | _SQUARE_TO_CURLY == _CLOSE:
            depth -= 1
    return lines, deepest, filled


@kernel
def json_punctuation(data: Array, level: int, state: Array, found: Array) -> int:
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
            opens, closes = byte | _SQUARE_TO_CURLY == _OPEN, byte | _SQUARE_TO_CURLY == _CLOSE
            depth += opens
            if depth <= level and (opens or closes or byte == _COMMA or byte == COLON):  # noqa: SIM109
                found[count, 0], found[count, 1] = at, depth
                count += 1
            depth -= closes
        at += 1
    state[0], state[1], state[2] = depth, in_string, at - size
    return count
