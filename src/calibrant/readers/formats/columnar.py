"""Parquet and Arrow files."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl

from calibrant.readers.formats.data import Data, first_bytes
from calibrant.readers.options import ReadOptions
from calibrant.readers.slicing import Slicing, Span
from calibrant.readers.sources import Batch, Source, counted_from_zero


def open_parquet(path: Path, data: Data, _: ReadOptions) -> Source:
    return _from_scan(path, pl.scan_parquet(data, glob=False))


def open_arrow(path: Path, data: Data, _: ReadOptions) -> Source:
    if first_bytes(data).startswith(b"ARROW1"):
        return _from_scan(path, pl.scan_ipc(data, glob=False))
    return from_frame(path, pl.read_ipc_stream(data).lazy())  # As Hugging Face's datasets writes.


def from_frame(path: Path, frame: pl.LazyFrame) -> Source:
    place = {name: k for k, name in enumerate(frame.collect_schema())}

    def load(names: Sequence[str], _: Collection[str]) -> Batch:
        # By position: Polars takes a name such as * or ^a$ for a pattern.
        return Batch(
            path, frame.select(pl.nth([place[name] for name in names])).collect().to_dict(), counted_from_zero(path)
        )

    return Source(path, list(place), load)


def _from_scan(path: Path, frame: pl.LazyFrame) -> Source:
    """A file that Polars can read any span of."""

    def load(span: Span, names: Sequence[str], _: Collection[str]) -> Batch:
        columns = from_frame(path, frame.slice(span.first, span.rows)).load(names).columns
        return Batch(path, columns, counted_from_zero(path, span.first))

    count = cache(lambda: int(frame.select(pl.len().cast(pl.Int64)).collect().item()))
    return replace(from_frame(path, frame), slicing=Slicing(count, load))
