"""A file's JSON records, a block at a time.

Each format decodes into structs that name only the fields it needs, so prompts and transcripts are skipped unread.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.wording import listed
from calibrant._kernels.text import COLON, json_punctuation
from calibrant.io.files import CHUNK_BYTES, File, too_deep

UNREADABLE = (msgspec.MsgspecError, ValueError, RecursionError)
EVERY_FIELD = "(every field)"  # As a field's name, it gives all of a record's numbers and short texts.
_NESTS = ("doc", "metadata")  # Where harnesses keep a data set's own columns.
_STRICT = {"NaN": None, "Infinity": 1e300, "-Infinity": -1e300}
_NEXT_RECORD = re.compile(rb"(?<=\n)(?=[{\[])")


@lru_cache(maxsize=128)
def decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape, strict=False)


def decode(text: bytes, shape: Any = Any) -> Any:
    """Also reads what Python writes and strict JSON forbids: NaN, infinities and half a surrogate pair."""
    try:
        return decoder(shape).decode(text)
    except (msgspec.DecodeError, UnicodeError):
        if shape is Any:
            return json.loads(text.decode())
        value = json.loads(text.decode(), parse_constant=_STRICT.get)
        return decoder(shape).decode(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


@lru_cache(maxsize=64)
def struct_of(*fields: tuple[Any, ...], **keys: str) -> Any:
    """A struct of (name, type) or (name, type, default) fields; `keys` are those that the log names otherwise."""
    try:
        return msgspec.defstruct("Record", fields, rename=keys, kw_only=True, gc=False)
    except ValueError:
        raise InputError(f"one of {listed(keys.values())} cannot be the name of a field here") from None


class Block(NamedTuple):
    """Consecutive records of one file: a text for each, or runs of lines. `first` numbers the first record or byte."""

    file: File
    texts: Sequence[bytes | memoryview]
    first: int = 1
    are_lines: bool = False

    def decode(self, shape: Any) -> list[Any]:
        reader = decoder(shape)
        with suppress(*UNREADABLE):
            if self.are_lines:
                return list(chain.from_iterable(map(reader.decode_lines, self.texts)))
            return list(map(reader.decode, self.texts))
        records, are_lines = [], self.are_lines
        number = 0 if are_lines else self.first
        for text in _NEXT_RECORD.split(b"".join(self.texts)) if are_lines else map(bytes, self.texts):
            try:
                if text.strip():
                    records.append(decode(text, shape))
            except RecursionError:
                raise too_deep().at(str(self.file)) from None
            except UNREADABLE as error:
                reason = str(error)
                if isinstance(error, json.JSONDecodeError):
                    reason = error.msg.removesuffix(" at")
                    number += are_lines * error.doc.rstrip().count("\n", 0, error.pos)
                remedy = "Fix or remove it. A run that was interrupted can leave its last one unfinished."
                number += are_lines and self._first_line()
                where = f"{self.file}, {'line' if are_lines else 'record'} {number:,}"
                raise InputError(f"it cannot be read ({reason})", remedy, place=where) from None
            number += text.count(b"\n") if are_lines else 1
        return records

    def _first_line(self) -> int:
        """Counted only for a message, since that takes another pass."""
        left, line = self.first - 1, 1
        for chunk in self.file.chunks():
            line += chunk.count(b"\n", 0, left)
            if (left := left - len(chunk)) <= 0:
                break
        return line

    def fields(self, shapes: Mapping[str, Any]) -> dict[str, list[Any]]:
        """Each named field of every record. A name may be a dotted path, or a column of the record's data set."""
        if not shapes:
            return {}
        columns = self._columns(dict.fromkeys((name.partition(".")[0] for name in shapes), Any) | dict(shapes))
        return {name: self._field(name, shape, columns) for name, shape in shapes.items()}

    def _columns(self, shapes: Mapping[str, Any]) -> dict[str, list[Any]]:
        keys = {f"f{place}": key for place, key in enumerate(shapes)}
        records = self.decode(struct_of(*((name, shapes[key], None) for name, key in keys.items()), **keys))
        return {key: list(map(attrgetter(name), records)) for name, key in keys.items()}

    def _field(self, name: str, shape: Any, columns: dict[str, list[Any]]) -> list[Any]:
        if name == EVERY_FIELD:
            return [dict(short_fields(record)) for record in self.decode(Any)]
        if any(value is not None for value in columns[name]):
            return columns[name]
        head, _, rest = name.partition(".")
        if rest and any(columns[head]):
            values = [dig(value, rest) for value in columns[head]]
        else:
            nests = self._columns(dict.fromkeys(_NESTS, Any)).values()
            values = [dig(doc or metadata, name) for doc, metadata in zip(*nests, strict=True)]
        try:
            return values if shape is Any else list(decode(msgspec.json.encode(values), list[shape]))
        except UNREADABLE as error:
            raise self.file.error(f"its field {name!r} cannot be read ({error})", "Fix or remove it.") from None


def short_fields(record: Any, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each number and text of up to 100 characters in a record, by a dotted path of up to three steps."""
    for key, value in record.items() if isinstance(record, dict) else ():
        if isinstance(value, dict):
            yield from short_fields(value, f"{prefix}{key}.", depth + 1) if depth < 2 else ()
        elif isinstance(value, (int, float)) or (isinstance(value, str) and len(value) <= 100):
            yield prefix + key, value


def dig(value: Any, path: str) -> Any:
    """What a dotted path leads to; None if it leads nowhere."""
    if isinstance(value, dict) and path in value:
        return value[path]
    for step in path.split("."):
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def in_blocks(file: File, texts: Iterable[bytes]) -> Iterator[Block]:
    held, size, first = [], 0, 1
    for text in texts:
        held.append(text)
        if (size := size + len(text)) >= CHUNK_BYTES:
            yield Block(file, held, first)
            held, size, first = [], 0, first + len(held)
    if held:
        yield Block(file, held, first)


def record_blocks(file: File) -> Iterator[Block]:
    """The records of a JSON list, or objects that follow one another: JSON Lines, indented or not."""
    if file.head(1 << 12).startswith(b"["):
        return in_blocks(file, (text for _, text in members(file)))
    return line_blocks(file)


def line_blocks(file: File) -> Iterator[Block]:
    """JSON values that follow one another."""
    held: list[bytes | memoryview] = []  # The start of a record that goes on in the next chunk.
    first = 1
    for chunk in file.chunks():
        if len(chunk) < CHUNK_BYTES or not (start := chunk.find(b"\n{") + 1):
            held.append(chunk)
            file.check_record(sum(map(len, held)))
            continue
        end, view = chunk.rfind(b"\n{") + 1, memoryview(chunk)
        runs, held = [memoryview(b"".join([*held, view[:start]])), view[start:end]], [view[end:]]
        yield Block(file, runs, first, are_lines=True)
        first += sum(map(len, runs))
    yield Block(file, [b"".join(held)], first, are_lines=True)


def members(file: File, within: bytes | None = None) -> Iterator[tuple[bytes, bytes]]:
    """The key and text of each member of the outermost value, or of its member `within`. Keys keep their quotes."""
    level, state = 1 if within is None else 2, np.zeros(3, np.int64)
    outer = key = b""
    earlier = bytearray()  # What came in earlier chunks since the last mark.
    for chunk in file.chunks():
        found, start = np.empty((len(chunk), 2), np.int32), 0
        count = json_punctuation(np.frombuffer(chunk, np.uint8), level, state, found)
        for at, depth in found[:count].tolist():
            piece, start = chunk[start:at], at + 1
            if earlier:
                piece, earlier = bytes(earlier + piece), bytearray()
            if depth < 1:
                raise file.damaged("it goes on after its JSON ends")
            if chunk[at] == COLON:
                outer, key = (outer, piece) if depth == level else (piece.strip(), b"")
            elif depth == level and within in (None, outer) and piece and not piece.isspace():
                yield key, piece
        earlier += memoryview(chunk)[start:]
        file.check_record(len(earlier))
    if state[0] or state[1] or earlier.strip():
        raise file.damaged("it ends in the middle of its JSON")


def typical_record(file: File) -> dict[str, Any]:
    """The first record, filled in from the next hundred or so, since a failed request may lack fields."""
    others = []
    for line in file.head(1 << 18).split(b"\n{", 100)[1:]:
        try:
            others.append(decode(b"{" + line, dict))
        except UNREADABLE:
            continue
    record = dict(file.first_record)
    for name in dict.fromkeys(chain.from_iterable(others)):
        if record.get(name) is None:
            record[name] = next((other[name] for other in others if other.get(name) is not None), None)
    return record
