"""Several models' tables read side by side, so that each batch has the same rows of all of them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import polars as pl

from calibrant.data.predictions import Predictions
from calibrant.data.schema import Contents
from calibrant.io.tables.pieces import Piece
from calibrant.io.tables.source import Span, concatenated
from calibrant.io.tables.stream import Found, Rows, Stream, Summing, in_batches, settled_total, taken

_R = TypeVar("_R")


class OutOfStepError(Exception):
    """The tables do not have their rows in the same places."""


class OtherLabelsError(OutOfStepError):
    """The rows in the same places are not the same rows."""


class Batch(NamedTuple):
    """Each table's rows, or its counts of rows left out; and whether their ids are plainly the same."""

    models: list[Predictions | dict[str, int]]
    have_same_ids: bool


def total_abreast(streams: Sequence[Stream], work: Callable[[Iterator[Batch]], _R], summing: Summing) -> _R:
    """The sum of `work` on each piece's batches. The table with the widest rows sets the pieces."""
    cuts = [list(stream.pieces) for stream in streams]
    if len({sum(piece.span.rows for piece in own) for own in cuts}) > 1:
        raise OutOfStepError
    finest = max(cuts, key=len)
    return settled_total(streams, partial(_visit, streams, cuts), finest, work, summing)


def _visit(
    streams: Sequence[Stream], cuts: list[list[Piece]], work: Callable[[Iterator[Batch]], Any] | None, piece: Piece
) -> Found[Any]:
    loaded = [_rows_beside(piece, stream, own) for stream, own in zip(streams, cuts, strict=True)]
    if len({rows[0].n_rows for rows in loaded}) > 1:
        raise OutOfStepError
    ids = [
        [pl.Series(rows[0].columns[name]) for name in stream.schema.id_columns]
        for stream, rows in zip(streams, loaded, strict=True)
    ]
    are_same = all(len(own) == 1 and not own[0].has_nulls() and own[0].equals(ids[0][0]) for own in ids)
    batches = (
        Batch(list(map(Stream.read, streams, parts)), are_same) for parts in zip(*map(in_batches, loaded), strict=True)
    )
    contents: list[Contents] = list(map(Stream.contents_in, streams, loaded))
    is_news = any(map(Stream.is_news, streams, contents))
    return Found(None if work is None or is_news else work(batches), contents)


def _rows_beside(piece: Piece, stream: Stream, cut: list[Piece]) -> Rows:
    """The rows of a stream that stand where those of another's piece do."""
    if piece in cut:
        return stream.load(piece)
    parts, start, stop = [], piece.first, piece.first + piece.span.rows
    for own in cut:
        low, high = max(start - own.first, 0), min(stop - own.first, own.span.rows)
        if low >= high:
            continue
        if stream.pieces.slicing(own.file).cut is None:
            parts.append(stream.load(Piece(own.file, Span(own.span.first + low, high - low), own.first + low)))
        elif (rows := stream.load(own))[0].n_rows == own.span.rows:  # Text is parsed in whole pieces.
            parts.append(taken(rows, slice(low, high)))
        else:
            raise OutOfStepError
    return tuple(map(concatenated, zip(*parts, strict=True)))
