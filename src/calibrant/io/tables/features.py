"""A table's other columns, which are loaded only for a search of them."""

import fnmatch
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from calibrant._base.errors import InputError, option
from calibrant._base.wording import listed, quoted
from calibrant.data.names import comma_list, folded
from calibrant.data.schema import Schema
from calibrant.io.tables.cells import as_plain, is_flat
from calibrant.io.tables.source import Source, Span


def chosen_features(names: Iterable[str], spec: Any) -> tuple[list[str], list[str]]:
    """Those that a list of names or patterns matches, and those that it names outright. doc.topic is also topic."""
    names, matched, named = list(names), list[str](), list[str]()
    for part in [spec] if spec in names else comma_list(spec):
        exact = [name for name in names if name == part] or [
            name for name in names if folded(part) in (folded(name), folded(name.partition(".")[2]))
        ]
        found = exact or [name for name in names if fnmatch.fnmatchcase(folded(name), folded(part))]
        if not found and part != "*":
            raise InputError(
                f"there is no column {quoted(part)}", f"Give {option('features')} some of {listed(names, 30)}."
            )
        matched += found
        named += exact
    return list(dict.fromkeys(matched)), named


def with_features(schema: Schema, source: Source, label_source: Source | None, spec: Any) -> Schema:
    """The schema, told to load these columns too. A name that both files have is that of the file of scores."""
    outcomes = [chosen for role, chosen in schema.roles.items() if role in ("label", "correct")]
    taken = {*schema.scores.names, *(name for chosen in outcomes for name in chosen.names)}
    own, theirs = _plain_columns(source, taken), [] if label_source is None else _plain_columns(label_source, taken)
    chosen, named = chosen_features([*own, *theirs], spec)
    apart = [name for name in chosen if name not in own]
    return replace(schema, features=([name for name in chosen if name in own], apart), named_features=named)


def _plain_columns(source: Source, taken: set[str]) -> list[str]:
    """Those that every part has, once. Where a row can be read alone, lists such as embeddings are never loaded."""
    parts = source.parts or [source]
    names = [n for n in source.data_names if n not in taken and n not in source.repeated]
    names = [name for name in names if all(part.find(name) for part in parts)]
    if not names or (slicing := parts[0].slicing) is None or slicing.cut is not None:
        return names
    return [name for name, cells in slicing.load(Span(0, 1), names, ()).items() if is_flat(as_plain(cells))]
