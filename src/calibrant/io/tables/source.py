"""A file as named columns, whatever its format: whole, in spans of rows, or stacked with others."""

import fnmatch
from collections.abc import Callable, Collection, ItemsView, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from calibrant._base.errors import InputError, option
from calibrant._base.wording import listed, quoted
from calibrant.data.names import comma_list, folded, in_class_order, is_any_usual, is_index
from calibrant.io.files import File
from calibrant.io.options import ReadOptions

Column = pl.Series | np.ndarray[Any, Any]

BARE = "0"  # The name of an array that has none, as of the first column of a file with no header.
ROW_KEYS = "index"  # The name of the column that holds pandas' row labels in JSON.


class Span(NamedTuple):
    """Some of a file's rows; in a text file, also where their bytes start and stop."""

    first: int
    rows: int
    start: int = 0
    stop: int = 0


@dataclass(frozen=True)
class Slicing:
    """`count` gives the rows, roughly for text. `cut` and `line_bytes` are for text, whose rows must be found."""

    count: Callable[[], int]
    load: Callable[[Span, Sequence[str], Collection[str]], "Batch"]
    cut: Callable[[int], Iterator[Span]] | None = None
    line_bytes: float = 0

    def spans(self, rows: int) -> Iterator[Span]:
        """All the rows, about so many at a time."""
        if self.cut is not None:
            return self.cut(rows)
        count = self.count()
        return (Span(first, min(rows, count - first)) for first in range(0, count, rows))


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
        place = str(self.path) if error.row is None else self.place(error.row)
        keywords = "class_axis", "classes", "pos_label", "prior", "horizon", "member_axis", "view", "ignore_index"
        keyword = error.argument if error.argument in keywords else None
        return error.at(place if column is None else f"{place}, {column}", keyword)


@dataclass(frozen=True)
class Source:
    """A file's column names, and a way to load some of them.

    `repeated` has the names that the file gives to several columns. `parts` are the files, if there are several.
    `slicing` is there if a span of rows can be read without the rest. `partition` has the cells that the names of
    its folders give to every row. `has_keys` says that the column ROW_KEYS names the rows, and does not count them.
    `file` has the bytes, which a pipe gives only once.
    """

    path: Path
    names: Sequence[str]
    loader: Callable[[Sequence[str], Collection[str]], Batch] = field(repr=False)
    repeated: Collection[str] = ()
    is_array: bool = False
    parts: Sequence["Source"] = ()
    slicing: Slicing | None = field(default=None, repr=False)
    partition: Mapping[str, str | None] = field(default_factory=dict)
    has_keys: bool = False
    file: File | None = field(default=None, repr=False)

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

    def named(self, name: object, keyword: str) -> str:
        """The column that an option names."""
        if (found := self.find(str(name))) is None:
            raise self.unclear(f"there is no column {quoted(name)}", f"Check {option(keyword)}.")
        return found

    def matching(self, spec: Any, keyword: str) -> list[str]:
        """The columns of a name, a comma list or a pattern. Within a pattern, p9 comes before p10."""
        if isinstance(spec, (str, int)) and (name := self.find(str(spec))):
            return [name]
        names = []
        for part in comma_list(str(spec) if isinstance(spec, int) else spec):
            matches = [] if self.find(part) else _matches(self.data_names, part)
            names += in_class_order(matches) or [self.named(part, keyword)]
        if len(set(names)) < len(names):
            raise InputError(f"{option(keyword)} names a column twice", "Name each once.")
        return names

    def unclear(self, problem: str, remedy: str) -> InputError:
        columns = "" if self.is_array else f" The columns are {listed(self.names, 30)}."
        return InputError(problem, remedy + columns, place=str(self.path))


def _matches(names: list[str], pattern: str) -> list[str]:
    spelling = str.casefold if "[" in pattern else folded  # Folding would spoil a range such as [0-9].
    return [name for name in names if fnmatch.fnmatchcase(spelling(name), spelling(pattern))]


def counted_from_zero(path: Path, first: int = 0) -> Callable[[int], str]:
    return lambda row: f"{path}, row {first + row} (counting from 0)"


def from_columns(path: Path, names: Sequence[str], load: Callable[[str], Column]) -> Source:
    """A source whose columns load one at a time."""
    return Source(
        path, names, lambda wanted, _: Batch(path, {name: load(name) for name in wanted}, counted_from_zero(path))
    )


def in_partition(source: Source, partition: Mapping[str, str | None]) -> Source:
    """The source with a column for each of these cells, unless it has one of that name."""
    if not (cells := {name: cell for name, cell in partition.items() if source.find(name) is None}):
        return source

    def adding(load: Callable[..., Batch]) -> Callable[..., Batch]:
        def load_all(*arguments: Any) -> Batch:
            *span, names, numeric = arguments
            batch = load(*span, [name for name in names if name not in cells] or source.names[:1], numeric)
            added = {name: pl.repeat(cells[name], batch.n_rows, dtype=pl.String, eager=True) for name in cells}
            return replace(batch, columns={**batch.columns, **added}).renamed({name: name for name in names})

        return load_all

    slicing = source.slicing and replace(source.slicing, load=adding(source.slicing.load))
    return replace(source, names=[*source.names, *cells], loader=adding(source.load), slicing=slicing, partition=cells)


def own_name(source: Source, name: str, like: Source) -> str:
    if (found := source.find(name)) is None:
        raise source.unclear(f"it has no column {quoted(name)}, as {like.path} has", "Give files of one layout.")
    return found


def stacked(sources: Sequence[Source], is_wanted: Callable[[str], bool]) -> Source:
    """Files with the same columns, in any order, as one."""
    first = sources[0]
    if len(sources) == 1:
        return first
    for source in sources[1:]:
        for name in source.data_names:
            if first.find(name) is None and (source.is_nameless or is_wanted(name)):
                own_name(first, name, source)

    def load_part(source: Source, names: Sequence[str], numeric: Collection[str]) -> Batch:
        own = {name: own_name(source, name, first) for name in names}
        batch = source.load(list(own.values()), {own[name] for name in numeric}).renamed(own)
        for name, column in batch.items():
            if len(column) != batch.n_rows:
                raise InputError(f"{quoted(name)} and {quoted(names[0])} differ in length", place=str(source.path))
        return batch

    def load(names: Sequence[str], numeric: Collection[str]) -> Batch:
        return concatenated([load_part(source, names, numeric) for source in sources])

    return Source(first.path, first.names, load, {n for s in sources for n in s.repeated}, first.is_array, sources)


def concatenated(batches: Sequence[Batch]) -> Batch:
    starts = np.cumsum([0, *(batch.n_rows for batch in batches)])
    places = [batch.place for batch in batches]

    def place(row: int) -> str:
        k = int(np.searchsorted(starts, row, side="right")) - 1
        return places[k](row - int(starts[k]))

    columns = {name: _joined(name, [batch.columns[name] for batch in batches]) for name in batches[0].columns}
    return Batch(batches[0].path, columns, place)


def _joined(name: str, pieces: list[Column]) -> Column:
    try:
        if all(isinstance(piece, np.ndarray) for piece in pieces):
            return np.concatenate(pieces)
        series = [pl.Series("", piece) for piece in pieces]
        if len({piece.dtype for piece in series}) == 1:
            return pl.concat(series)
        return pl.concat([piece.to_frame() for piece in series], how="vertical_relaxed").to_series()
    except (ValueError, TypeError, pl.exceptions.PolarsError):
        raise InputError(f"the files differ in the shape of {quoted(name)}", "Give files of one layout.") from None


def is_wanted(name: str, options: ReadOptions) -> bool:
    """Whether a column of this name might be read. It tells a header from the title above it."""
    specs = [options.label, options.probs, options.logits, options.confidence, options.correct, options.predicted]
    specs += [options.votes, options.raters, options.score, options.uncertainty]
    named = (folded(part) for spec in specs if spec for part in comma_list(spec))
    key = folded(name)
    is_named = any(key == part or (part != "*" and fnmatch.fnmatchcase(key, part)) for part in named)
    return is_named or is_any_usual(key)
