"""A file as named columns, whatever its format."""

from collections.abc import Callable, Collection, ItemsView, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from calibrant.predictions import InputError
from calibrant.predictions.errors import listed
from calibrant.readers.names import folded, is_index
from calibrant.readers.slicing import Slicing

Column = pl.Series | np.ndarray[Any, Any]

BARE = "0"  # The name of an array that has none, as of the first column of a file with no header.


@dataclass(frozen=True)
class Batch:
    """Some columns of some rows. `place` words where a row of them stands: its file, and its row there."""

    path: Path
    columns: Mapping[str, Column]
    place: Callable[[int], str]

    def items(self) -> ItemsView[str, Column]:
        return self.columns.items()

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.columns.values())))

    def renamed(self, own: Mapping[str, str]) -> "Batch":
        """`own` maps each new name to this batch's."""
        return Batch(self.path, {name: self.columns[old] for name, old in own.items()}, self.place)

    def restated(self, error: InputError, names: Sequence[str]) -> InputError:
        """An error about one of these rows, and one of `names`, as one about the file."""
        if error.column is not None and len(names) > 1:
            names = names[error.column : error.column + 1]
        is_named = 0 < len(names) <= 2 and list(self.columns) != [BARE]
        column = f"column {' or '.join(map(repr, names))}" if is_named else None
        keyword = error.argument or ""
        flag = f"--{keyword.replace('_', '-')}" if keyword in ("class_axis", "classes", "pos_label") else None
        return error.restated([str(self.path) if error.row is None else self.place(error.row), column, flag])


@dataclass(frozen=True)
class Source:
    """A file's column names, and a way to load some of them.

    `repeated` has the names that the file gives to several columns. `parts` are the files, if there are several.
    `slicing` is there if a span of rows can be read without the rest.
    """

    path: Path
    names: Sequence[str]
    loader: Callable[[Sequence[str], Collection[str]], Batch] = field(repr=False)
    repeated: Collection[str] = ()
    is_array: bool = False
    parts: Sequence["Source"] = ()
    slicing: Slicing | None = field(default=None, repr=False)

    def load(self, names: Sequence[str], numeric: Collection[str] = ()) -> Batch:
        """The columns in `numeric` may be parsed as numbers. A text file's others stay text."""
        return self.loader(list(dict.fromkeys(names)), numeric)

    @cached_property
    def data_names(self) -> list[str]:
        return [name for name in self.names if not is_index(name)]

    @property
    def is_nameless(self) -> bool:
        return self.data_names == [str(k) for k in range(len(self.data_names))]

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.names:
            spellings.setdefault(folded(name), []).append(name)
        return spellings

    def find(self, name: str) -> str | None:
        """The column of this name, or the only one that differs from it in case or spaces alone."""
        found = self._spellings.get(folded(name), [])
        return name if name in found else found[0] if len(found) == 1 else None

    def unclear(self, problem: str, remedy: str) -> InputError:
        columns = "" if self.is_array else f" The columns are {listed(self.names, 30)}."
        return InputError(problem, remedy + columns, argument=str(self.path))


def counted_from_zero(path: Path, first: int = 0) -> Callable[[int], str]:
    return lambda row: f"{path}, row {first + row} (counting from 0)"


def from_columns(path: Path, names: Sequence[str], load: Callable[[str], Column]) -> Source:
    """A source whose columns load one at a time."""
    return Source(
        path, names, lambda wanted, _: Batch(path, {name: load(name) for name in wanted}, counted_from_zero(path))
    )
