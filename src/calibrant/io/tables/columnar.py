"""Parquet and Arrow files."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl

from calibrant.io.files import Data, File, check_unpacked
from calibrant.io.options import ReadOptions
from calibrant.io.tables.source import Batch, Slicing, Source, Span, counted_from_zero

_SAMPLE_ROWS, _CELL_BYTES = 4, 8


def open_parquet(path: Path, data: Data, _: ReadOptions) -> Source:
    return _from_scan(path, data, pl.scan_parquet(data, glob=False))


def open_arrow(path: Path, data: Data, _: ReadOptions) -> Source:
    if File(path, data).start.startswith(b"ARROW1"):
        return _from_scan(path, data, pl.scan_ipc(data, glob=False))
    from calibrant.io.tables.arrow_stream import open_stream

    return open_stream(path, data)


def from_frame(path: Path, frame: pl.LazyFrame) -> Source:
    place = {name: k for k, name in enumerate(frame.collect_schema())}

    def load(names: Sequence[str], _: Collection[str]) -> Batch:
        # By position: Polars takes a name such as * or ^a$ for a pattern.
        return Batch(
            path, frame.select(pl.nth([place[name] for name in names])).collect().to_dict(), counted_from_zero(path)
        )

    return Source(path, list(place), load)


def _from_scan(path: Path, data: Data, frame: pl.LazyFrame) -> Source:
    """A file that Polars can read any span of."""

    def load(span: Span, names: Sequence[str], _: Collection[str]) -> Batch:
        columns = from_frame(path, frame.slice(span.first, span.rows)).load(names).columns
        return Batch(path, columns, counted_from_zero(path, span.first))

    def load_all(names: Sequence[str], numeric: Collection[str]) -> Batch:
        schema = frame.collect_schema()
        nested = [name for name in names if schema[name].is_nested()]
        sample = load(Span(0, _SAMPLE_ROWS), nested, ()).columns.values() if nested else ()
        row_bytes = _CELL_BYTES * len(names) + sum(pl.Series(cells).estimated_size() for cells in sample) / _SAMPLE_ROWS
        check_unpacked(count() * row_bytes, data, "If it is sound, save it as an uncompressed Arrow file.")
        return source.load(names, numeric)

    source, count = from_frame(path, frame), cache(lambda: int(frame.select(pl.len().cast(pl.Int64)).collect().item()))
    return replace(source, loader=load_all, slicing=Slicing(count, load))
