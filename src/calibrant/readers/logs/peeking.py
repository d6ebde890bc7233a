"""A look at the start of a file, which tells its format and its fields."""

import json
from contextlib import suppress
from itertools import chain
from typing import Any

from calibrant.readers.logs.log_file import LogFile
from calibrant.readers.logs.records import UNREADABLE, decode


def first_record(file: LogFile) -> dict[str, Any]:
    """The first object in JSON Lines, in a JSON list, or alone in a file; empty if there is none."""
    for size in (1 << 16, 1 << 21, 1 << 25):
        text = file.head(size).decode(errors="replace").removeprefix("[").lstrip()
        if not text.startswith("{"):
            break
        with suppress(*UNREADABLE):
            return dict(json.JSONDecoder().raw_decode(text)[0])
    return {}


def typical_record(file: LogFile, first: dict[str, Any]) -> dict[str, Any]:
    """The first record, filled in from the next hundred or so, since a failed request may lack fields."""
    others = []
    for line in file.head(1 << 18).split(b"\n{", 100)[1:]:
        try:
            others.append(decode(b"{" + line, dict))
        except UNREADABLE:
            continue
    record = dict(first)
    for name in dict.fromkeys(chain.from_iterable(others)):
        if record.get(name) is None:
            record[name] = next((other[name] for other in others if other.get(name) is not None), None)
    return record
