"""A table's columns into groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.wording import listed, quoted
from calibrant.data.grouping import RULES, Grouped, Grouping
from calibrant.data.schema import Chosen, Contents
from calibrant.io.tables.cells import as_groups, as_numbers, as_plain, is_flat
from calibrant.io.tables.source import Column, Source


def find_grouping(spec: Any, source: Source, label_source: Source | None = None) -> tuple[Grouping, Chosen]:
    """What `--by` means in these files, and the columns that it needs."""
    files = [source] if label_source is None else [source, label_source]
    grouping = Grouping.parse(spec, lambda name: next(filter(None, (file.find(name) for file in files)), None))
    names = list(dict.fromkeys(grouping.columns))
    for is_apart, file in enumerate(files):
        if all(name in file.names for name in names):
            return grouping, Chosen(names, bool(is_apart))
    if (unknown := next((name for name in names if not any(file.find(name) for file in files)), None)) is None:
        raise InputError(f"{listed(names)} are not in one file", "Copy them into one.", argument="by")
    remedy = RULES if ":" in unknown else f"Check {option('by')}."
    raise source.unclear(f"there is no column {quoted(unknown)}", remedy)


def factor_columns(grouping: Grouping, columns: Mapping[str, Column], contents: Contents) -> list[Any]:
    """What each factor makes its levels of. `contents` are those of the whole table."""
    found: list[Any] = []
    for factor in grouping.factors:
        column = as_plain(columns[factor.column])
        try:
            if not is_flat(column):
                raise InputError("it holds several values per row", "Give one.", argument="by")
            if factor.period:
                found.append(column)
            elif factor.is_banded:
                found.append(as_numbers(column, "by", is_score=False))
            else:
                values, is_missing = as_groups(column, "by", True, contents.group_cells(factor.column))
                found.append(np.where(is_missing, np.array(None), values) if is_missing.any() else values)
        except InputError as error:
            error.column = list(dict.fromkeys(grouping.columns)).index(factor.column)
            raise
    return found


def groups_of(grouping: Grouping, columns: Mapping[str, Column], contents: Contents | None = None) -> Grouped:
    """Each row's group. One plain column keeps its numbers, and its value where one is missing means nothing."""
    contents = contents or Contents()
    if grouping.is_plain:
        (name,) = grouping.columns
        return Grouped(*as_groups(columns[name], "by", True, contents.group_cells(name)), grouping)
    return grouping.groups(factor_columns(grouping, columns, contents))
