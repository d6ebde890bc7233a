"""What a job tells the person who waits for it, on standard error."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from calibrant._base.errors import spelled
from calibrant._base.wording import printable

QUIET_SECONDS = 3.0
_MOST_SECONDS_BETWEEN = 30.0
_BAR_WIDTH = 30


def note(text: str) -> None:
    print(printable(spelled(text, "command line")), file=sys.stderr)


class _Clock:
    """A clock that stands still while it is paused. Pauses may nest."""

    def __init__(self) -> None:
        self._pauses: list[float] = []
        self._lost = 0.0

    def pause(self) -> None:
        self._pauses.append(time.monotonic())

    def resume(self) -> None:
        if self._pauses and (since := self._pauses.pop()) and not self._pauses:
            self._lost += time.monotonic() - since

    def seconds(self) -> float:
        return time.monotonic() - self._lost


CLOCK = _Clock()


class Progress:
    """Where a job has got to: a line now and then, once it has taken a few seconds.

    Work on a known number of rows is a bar on a terminal. With no `title`, nothing is shown.
    """

    def __init__(self, title: str | None = None) -> None:
        self._title = title
        self._stages: list[str] = []
        self._started: float | None = None  # At the first tick, so that what came before does not count.
        self._due = QUIET_SECONDS

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self._stages.append(name)
        try:
            self.tick()
            yield
        finally:
            self._stages.pop()

    def tick(self, *detail: str) -> None:
        now = CLOCK.seconds()
        self._started = now if self._started is None else self._started
        elapsed = now - self._started
        if self._title and elapsed >= self._due:
            # Lines grow rarer, so that a log of an hour's fit stays readable.
            self._due = elapsed + min(max(QUIET_SECONDS, elapsed / 5), _MOST_SECONDS_BETWEEN)
            note(f"{self._title}, {elapsed:.0f} s: {', '.join([*self._stages, *detail])}")

    @contextmanager
    def counting(self, total: int) -> Iterator[Callable[[int], None]]:
        """Gives a function to call with each count of rows done. The bar leaves nothing behind."""
        done, has_bar = 0, bool(self._title) and sys.stderr.isatty()

        def advance(rows: int) -> None:
            nonlocal done
            share = min((done := done + rows) / max(total, 1), 1)
            if has_bar:
                _redraw(f"{self._title} [{'#' * round(share * _BAR_WIDTH):{_BAR_WIDTH}}] {share:.0%}")
            else:
                self.tick(f"{share:.0%}")

        try:
            advance(0)
            yield advance
        finally:
            if has_bar:
                _redraw("")


def _redraw(line: str) -> None:
    print(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr, flush=True)
