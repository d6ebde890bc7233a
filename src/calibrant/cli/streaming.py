"""Whether a command reads its input in pieces, and where they are worked on."""

import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from calibrant.bins import Binning
from calibrant.cli.output import note
from calibrant.predictions import InputError, Predictions
from calibrant.predictions.multilabel import MultiLabel
from calibrant.readers.files import Table
from calibrant.readers.streaming import MOST_THREADS, Piece, Stream, Summing, can_be_sliced, in_order
from calibrant.report.accumulator import Accumulator, in_one_part


def streamed(
    table: Table | None, obstacle: Callable[[Any], str | None], *, scheduler: str | None = None, with_ids: bool = False
) -> Stream | None:
    """A stream, if the rows are too many to hold or a cluster is to share them.

    `obstacle` is given the first rows, and names whatever needs all of them at once. They are then loaded, with a note.
    """
    if table is None or not can_be_sliced(table.source):
        if scheduler is None:
            return None
        problem = "only plain Parquet, Arrow, NPY and UTF-8 CSV files can be shared among workers"
        raise InputError(problem, "Convert the files, or leave it out.", argument="--scheduler")
    stream = Stream(table, with_ids=with_ids)
    if scheduler is None and not stream.pieces.is_large:
        return None
    reason = Stream.obstacle(table) or (
        "multi-label input" if isinstance(stream.first, MultiLabel) else obstacle(stream.first)
    )
    if reason is None:
        return stream
    if scheduler is not None:
        raise InputError(f"{reason} needs all the rows at once", "Leave one of them out.", argument="--scheduler")
    note_loading(reason)
    return None


def note_loading(reason: str) -> None:
    note(f"Loading all the rows, because {reason} needs them at once. That may take over 1 GB.")


@contextmanager
def progress_bar(rows: int | None) -> Iterator[Callable[[int], object]]:
    """A function to call with each count of rows done. The bar shows only on a terminal, and leaves nothing."""
    if not sys.stderr.isatty():
        yield int
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield partial(bar.advance, bar.add_task("Reading", total=rows))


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


def accumulated(binning: Binning, batches: Iterable[Predictions | dict[str, int]]) -> Accumulator:
    total = Accumulator.on(binning)
    for batch in batches:
        total.update(batch) if isinstance(batch, Predictions) else total.leave_out(batch)
    return total


def accumulate_files(
    table: Table | None, binning: Binning, wants_classwise: bool, scheduler: str | None
) -> Accumulator | None:
    """The files' totals, unless they are to be read whole."""

    def obstacle(first: Predictions | None) -> str | None:
        is_clustered = (table is not None and "cluster" in table.plan.roles) or (first and first.cases) is not None
        if binning.ties == "split" or (binning.strategy == "quantile" and is_clustered):
            return "--ties split" if binning.ties == "split" else "--strategy quantile with clusters"
        return "the classwise part" if wants_classwise else None

    if (stream := streamed(table, obstacle, scheduler=scheduler)) is None:
        return None
    with summing_for(stream, scheduler) as summing:
        return stream.total(partial(accumulated, binning), summing)
