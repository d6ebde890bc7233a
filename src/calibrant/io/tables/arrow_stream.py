"""Arrow streams, as Hugging Face's datasets writes them. Each message's header gives its size before it is unpacked."""

import struct
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

import polars as pl

from calibrant._base.errors import InputError
from calibrant.io.files import MOST_RATIO, Data, check_unpacked, last_bytes, opened, size_of
from calibrant.io.tables.columnar import from_frame
from calibrant.io.tables.source import Batch, Slicing, Source, Span, counted_from_zero

_END = b"\xff\xff\xff\xff\0\0\0\0"
_SCHEMA, _DICTIONARY = 1, 2
_MOST_BATCH_BYTES = 1 << 26  # A span is read by whole batches.
_UNCOMPRESSED = "If it is sound, save it uncompressed."


class _Message(NamedTuple):
    start: int
    stop: int
    unpacked: int
    rows: range | None  # None for the schema and dictionaries, which every batch needs.


class _Table(NamedTuple):
    """A FlatBuffers table. Its fields are numbered as in Arrow's Message.fbs."""

    data: bytes
    at: int

    def _read(self, code: str, at: int) -> int:
        return int(struct.unpack_from(f"<{code}", self.data, at)[0])

    def offset(self, field: int) -> int:
        index = self.at - self._read("i", self.at)
        return self._read("H", index + 4 + 2 * field) if 4 + 2 * field < self._read("H", index) else 0

    def number(self, field: int, code: str) -> int:
        return self._read(code, self.at + offset) if (offset := self.offset(field)) else 0

    def inner(self, field: int) -> "_Table":
        return _Table(self.data, self.at + self.offset(field) + self.number(field, "I"))

    def pairs(self) -> Iterator[tuple[int, ...]]:
        """These bytes as a vector of pairs of 64-bit numbers."""
        return struct.iter_unpack("<qq", self.data[self.at + 4 : self.at + 4 + 16 * self._read("I", self.at)])


def _number_at(file: IO[bytes], at: int, size: int) -> int:
    file.seek(at)
    return int.from_bytes(file.read(size), "little", signed=True)


def _messages(file: IO[bytes], end: int) -> Iterator[_Message]:
    start = first = 0
    while (length := _number_at(file, start + 4, 4)) > 0:
        header, body = file.read(min(length, end)), start + 8 + length
        message = _Table(header, int.from_bytes(header[:4], "little"))
        kind, size, rows = message.number(1, "B"), message.number(3, "Q"), None
        stop = body + size
        if kind != _SCHEMA:
            batch = message.inner(2).inner(1) if kind == _DICTIONARY else message.inner(2)
            if batch.offset(3):  # Each compressed buffer starts with its unpacked size.
                size = sum(max(_number_at(file, body + at, 8), n) for at, n in batch.inner(2).pairs() if n)
            if kind != _DICTIONARY:
                rows = range(first, first := first + batch.number(0, "Q"))
        yield _Message(start, stop, size, rows)
        start = stop
    if start != end:
        raise InputError("it is not one whole Arrow stream", "Check that the file is whole.")


def open_stream(path: Path, data: Data) -> Source:
    if last_bytes(data, len(_END)) != _END:
        raise InputError("it lacks the mark that ends an Arrow stream", "Check that the file is whole.")
    with opened(data) as file:
        messages = list(_messages(file, size_of(data) - len(_END)))
    shared = sum(message.unpacked for message in messages if message.rows is None)
    largest = shared + max(message.unpacked for message in messages)
    if largest > (most := max(_MOST_BATCH_BYTES, MOST_RATIO * size_of(data))):
        raise InputError(f"one of its batches unpacks to more than {most:,} bytes", _UNCOMPRESSED)

    def read(chosen: Sequence[_Message]) -> pl.LazyFrame:
        with opened(data) as file:
            parts = [file.read(message.stop - file.seek(message.start)) for message in chosen]
        return pl.read_ipc_stream(b"".join([*parts, _END])).lazy()

    def load(span: Span, names: Sequence[str], _: Collection[str]) -> Batch:
        before = [m for m in messages if m.rows is None or m.rows.stop > span.first]
        chosen = [m for m in before if m.rows is None or m.rows.start < span.first + span.rows]
        first = next((message.rows.start for message in chosen if message.rows is not None), span.first)
        columns = from_frame(path, read(chosen).slice(span.first - first, span.rows)).load(names).columns
        return Batch(path, columns, counted_from_zero(path, span.first))

    def load_all(names: Sequence[str], _: Collection[str]) -> Batch:
        check_unpacked(sum(message.unpacked for message in messages), data, _UNCOMPRESSED)
        return from_frame(path, pl.read_ipc_stream(data).lazy()).load(names)

    count = sum(len(message.rows or ()) for message in messages)
    slicing = Slicing(lambda: count, load) if largest <= _MOST_BATCH_BYTES else None
    return replace(from_frame(path, read(messages[:1])), loader=load_all, slicing=slicing)
