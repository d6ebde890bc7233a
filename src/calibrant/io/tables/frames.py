"""A data frame in memory as a table."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from calibrant.data.arrays import is_lazy
from calibrant.io.tables.columnar import from_frame
from calibrant.io.tables.json_tables import json_series
from calibrant.io.tables.source import Column, Source, from_columns
from calibrant.io.tables.text import distinct_names

_PLACE = Path("the frame")


def open_frame(frame: Any) -> Source:
    """pandas, Polars, Dask, or anything that gives its rows as Arrow does."""
    frame = frame.compute() if is_lazy(frame) else frame
    if not hasattr(frame, "iloc"):
        # A lazy query runs once, since its rows may come in another order each time.
        return from_frame(_PLACE, (frame.collect() if isinstance(frame, pl.LazyFrame) else pl.DataFrame(frame)).lazy())
    frame = frame.to_frame() if frame.ndim == 1 else frame
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    names, repeated = distinct_names(list(map(str, frame.columns)))
    place = {name: k for k, name in enumerate(names)}
    return replace(
        from_columns(_PLACE, names, lambda name: _from_pandas(frame.iloc[:, place[name]])), repeated=repeated
    )


def _from_pandas(column: Any) -> Column:
    """Polars' own conversion needs PyArrow, and refuses a column of mixed types."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(column.to_numpy())
    try:
        places, cells = column.factorize()
    except (TypeError, NotImplementedError):  # Lists, arrays or mappings.
        places, cells = np.where(column.isna(), -1, np.arange(len(column))), column.where(column.notna(), None)
    cells = cells.tolist()
    if places.min(initial=0) == 0 and all(isinstance(c, np.ndarray) and c.shape == cells[0].shape for c in cells):
        return np.array(cells)
    return json_series([*map(_plain, cells), None]).gather(places)


def _plain(cell: Any) -> Any:
    """What JSON could hold."""
    if isinstance(cell, dict):
        return {str(key): _plain(value) for key, value in cell.items()}
    if isinstance(cell, (list, tuple)):
        return list(map(_plain, cell))
    if hasattr(cell, "tolist"):
        return cell.tolist()
    return cell if cell is None or isinstance(cell, (int, float, str)) else str(cell)
