"""Parquet files of very many columns, written in fixed memory.

Polars holds 4 KB for each column of each row group until the file ends. So each row group is written as a file of its
own, and they are joined: the bodies as they are, and the footers with their offsets moved. A footer is Parquet's
`FileMetaData` in Thrift's compact protocol, whose fields go by number.
"""

import io
import shutil
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from calibrant._base.errors import InputError

_MAGIC = b"PAR1"
_INTEGERS, _BINARY, _LIST, _STRUCT = (4, 5, 6), 8, 9, 12
_SIZES = {1: 0, 2: 0, 3: 1, 7: 8}  # True, false, a byte and a double.
_N_ROWS, _ROW_GROUPS = 3, 4

Struct = dict[int, list[Any]]  # Each field's type and value. An integer stays in zigzag form, which doubles it.


def join_parquet(parts: Iterable[bytes], file: IO[bytes]) -> None:
    """Write whole files that have one schema as one file. The footer waits on disk beside it."""
    n_rows = n_groups = 0
    with TemporaryFile(dir=Path(file.name).parent) as groups:
        file.write(_MAGIC)
        for part in parts:
            start = len(part) - 8 - int.from_bytes(part[-8:-4], "little")
            footer, shift = _read(io.BytesIO(part[start:]), _STRUCT), file.tell() - len(_MAGIC)
            file.write(memoryview(part)[len(_MAGIC) : start])
            for group in footer[_ROW_GROUPS][1][1]:
                _move(group, shift)
                groups.write(_encoded(_STRUCT, group))
                n_groups += 1
            n_rows += footer[_N_ROWS][1]
        start, footer[_N_ROWS][1] = file.tell(), n_rows
        before = {number: field for number, field in footer.items() if number < _ROW_GROUPS}
        file.write(_fields(before) + bytes([_LIST]) + _varint(2 * _ROW_GROUPS) + _list_head(_STRUCT, n_groups))
        groups.seek(0)
        shutil.copyfileobj(groups, file)
        after = {number: field for number, field in footer.items() if number > _ROW_GROUPS}
        file.write(_fields(after, _ROW_GROUPS) + b"\0")
    if (size := file.tell() - start) >= 1 << 31:
        raise InputError("there are too many rows and columns for one Parquet file", "Write .npy or .arrow.")
    file.write(size.to_bytes(4, "little") + _MAGIC)


def _move(group: Struct, shift: int) -> None:
    """Its ordinal and the optional indexes of pages, which hold offsets of their own, are left out."""

    def change(fields: Struct, offsets: tuple[int, ...], dropped: tuple[int, ...] = ()) -> None:
        for number in fields.keys() & offsets:
            fields[number][1] += 2 * shift * bool(fields[number][1])
        for number in fields.keys() & dropped:
            del fields[number]

    change(group, (5,), (7,))
    for chunk in group[1][1][1]:
        change(chunk, (2,), (4, 5, 6, 7))
        change(chunk[3][1], (9, 10, 11, 14))


def _number(data: io.BytesIO) -> int:
    value = shift = 0
    while (byte := data.read(1)[0]) >= 128:
        value, shift = value | (byte - 128) << shift, shift + 7
    return value | byte << shift


def _read(data: io.BytesIO, kind: int) -> Any:
    if kind in _INTEGERS:
        return _number(data)
    if kind == _LIST:
        count, inner = divmod(data.read(1)[0], 16)
        return inner, [_read(data, inner) for _ in range(_number(data) if count == 15 else count)]
    if kind != _STRUCT:
        return data.read(_number(data) if kind == _BINARY else _SIZES[kind])
    fields, number = {}, 0
    while head := data.read(1)[0]:
        number = number + head // 16 if head >= 16 else _number(data) // 2
        fields[number] = [head % 16, _read(data, head % 16)]
    return fields


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _list_head(kind: int, count: int) -> bytes:
    return bytes([16 * count + kind]) if count < 15 else bytes([240 + kind]) + _varint(count)


def _fields(fields: Struct, last: int = 0) -> bytes:
    out = bytearray()
    for number, (kind, value) in fields.items():
        out += bytes([16 * (number - last) + kind]) if 0 < number - last < 16 else bytes([kind]) + _varint(2 * number)
        out += _encoded(kind, value)
        last = number
    return bytes(out)


def _encoded(kind: int, value: Any) -> bytes:
    if kind in _INTEGERS:
        return _varint(value)
    if kind == _LIST:
        return _list_head(value[0], len(value[1])) + b"".join(_encoded(value[0], item) for item in value[1])
    if kind == _STRUCT:
        return _fields(value) + b"\0"
    return bytes(_varint(len(value)) + value if kind == _BINARY else value)
