"""Several files, or several batches, as one."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import polars as pl

from calibrant.predictions import InputError
from calibrant.predictions.errors import quoted
from calibrant.readers.sources import Batch, Column, Source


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
                raise InputError(f"{quoted(name)} and {quoted(names[0])} differ in length", argument=str(source.path))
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
