"""Whether a job reads its input in pieces, and where they are worked on."""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from calibrant.jobs.progress import note_loading, progress_bar
from calibrant.predictions import InputError
from calibrant.readers.files import Log, Table
from calibrant.readers.streaming.pieces import MOST_THREADS, Piece, can_be_sliced, in_order
from calibrant.readers.streaming.stream import Stream, Summing
from calibrant.report.accumulator import in_one_part


def streamed(
    table: Table | Log, obstacle: Callable[[Any], str | None], *, scheduler: str | None = None, with_ids: bool = False
) -> Stream | None:
    """A stream, if the rows are too many to hold or a cluster is to share them.

    `obstacle` is given the first rows, and names whatever needs all of them at once. They are then loaded, with a note.
    """
    if not isinstance(table, Table) or not can_be_sliced(table.source):
        if scheduler is None:
            return None
        problem = "only plain Parquet, Arrow, NPY and UTF-8 CSV files can be shared among workers"
        raise InputError(problem, "Convert the files, or leave it out.", argument="--scheduler")
    stream = Stream(table, with_ids=with_ids)
    if scheduler is None and not stream.pieces.is_large:
        return None
    reason = stream.obstacle() or obstacle(stream.first)
    if reason is None:
        return stream
    if scheduler is not None:
        raise InputError(f"{reason} needs all the rows at once", "Leave one of them out.", argument="--scheduler")
    note_loading(reason)
    return None


@contextmanager
def summing_for(stream: Stream, scheduler: str | None = None) -> Iterator[Summing]:
    def here(work: Callable[[Piece], Any], pieces: Iterable[Piece]) -> Any:
        with progress_bar(stream.pieces.n_rows) as done:
            # Each piece in hand has totals of its own, which are large if there are many groups.
            return reduce(operator.iadd, in_order(work, pieces, done, 2 if stream.options.by else MOST_THREADS))

    if scheduler is None:
        yield here
        return
    try:
        from calibrant.integrations.dask import on_cluster
    except ModuleNotFoundError as error:
        raise InputError(str(error), argument="--scheduler") from None
    with on_cluster(scheduler) as there, progress_bar(None):
        try:
            yield there
        except InputError as error:
            raise in_one_part(error) from None
