"""What a job tells the person who waits for it, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from calibrant.predictions.text import printable


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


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
