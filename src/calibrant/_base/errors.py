"""The one error that bad input raises, and how it names options in Python and on the command line."""

import difflib
import inspect
import numbers
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, Literal, Self, TypeVar, cast, get_args

from calibrant._base.wording import listed, plural, printable, quoted

Route = Literal["arrays", "files", "command line"]
_F = TypeVar("_F", bound=Callable[..., Any])
_ROUTES = get_args(Route)
_FLAG_OF = {"n_bins": "bins", "rng": "seed", "sample_weight": "weight", "ids": "id", "y": "label"}

# Unicode sets these three characters aside for a program's own use, and `quoted` escapes them in users' text.
_OPEN, _NEXT, _CLOSE = "\ufdd0\ufdd1\ufdd2"
_SPELLINGS = re.compile(_OPEN + _NEXT.join(["([^\ufdd0-\ufdd2]*)"] * len(_ROUTES)) + _CLOSE)


def by_route(arrays: str, files: str, command_line: str | None = None) -> str:
    """Words for a message that differ between arrays in Python, `cb.read` and the command line."""
    words = arrays, files, files if command_line is None else command_line
    return _OPEN + _NEXT.join(map(spelled, words, _ROUTES)) + _CLOSE


def option(keyword: str, value: object = None) -> str:
    """An option for a message: `pos_label='cat'` in Python, and `--pos-label cat` on the command line.

    A value of True is a flag that takes none. COL, COLS, FILE and N stand for what the user fills in.
    """
    flag = f"--{_FLAG_OF.get(keyword, keyword).replace('_', '-')}"
    if value is not None and value is not True:
        text = printable(str(value))
        flag += f"{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"
    named = f"{keyword}=" if value in (None, "COL", "COLS", "FILE", "N") else f"{keyword}={value!r}"
    return by_route(named, named, flag)


def _with_options(command: Sequence[str], changes: Mapping[str, object]) -> str:
    """A command line with some options set, and with those that are None taken out."""
    flags, kept, words = {spelled(option(name), "command line") for name in changes}, [], iter(command)
    for word in words:
        if word.partition("=")[0] not in flags:
            kept.append(shlex.quote(printable(word)))
        elif "=" not in word and not isinstance(changes.get(word[2:].replace("-", "_")), bool):
            next(words, None)
    return " ".join(kept + [option(name, value) for name, value in changes.items() if value is not None])


def spelled(text: str, route: Route) -> str:
    """A message with its options as this route's user would type them."""
    return _SPELLINGS.sub(lambda found: found[_ROUTES.index(route) + 1], text)


FILL_OR_DROP = f"Fill it in, or pass {option('drop_missing', True)}."


class InputError(ValueError):
    """Input that cannot be measured: what is wrong, where it first is, how often, and the remedy.

    Attributes:
        argument: The keyword whose value is at fault.
        place: The file, with the row and column as it counts them.
        row, column: The first bad value's, counting from 0.
        count: How many rows have this fault.
        is_partial: Whether only a part of the input was counted.
        retry: Keywords of `cb.read` that are proposed in place of those given. None takes one away.
    """

    def __init__(
        self,
        problem: str,
        remedy: str = "",
        *,
        argument: str | None = None,
        place: str | None = None,
        row: int | None = None,
        column: int | None = None,
        count: int = 1,
        retry: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(spelled(problem, "arrays"))
        self.problem, self.remedy, self.argument, self.place = problem, remedy, argument, place
        self.row, self.column, self.count, self.is_partial = row, column, count, False
        self.retry = dict(retry or {})

    def at(self, place: str, argument: str | None = None) -> Self:
        """This error as one about a file, unless it is that already."""
        if self.place is None:
            self.place, self.argument = place, argument
        return self

    def in_one_part(self) -> Self:
        """This error, found in one piece of a larger input."""
        self.is_partial = True
        return self

    def command(self, words: Sequence[str]) -> str:
        """The command line that was run, with the options that are proposed."""
        return spelled(_with_options(words, self.retry), "command line")

    def message(self, route: Route) -> str:
        """On the command line, a message with a `retry` leads up to its `command`."""
        is_flag = route == "command line" and (self.argument or "").isidentifier()
        where = [self.place, option(str(self.argument)) if is_flag else self.argument]
        if self.place is None and self.row is not None:
            where.append(f"row {self.row} (counting from 0)")
        if self.place is None and self.column is not None:
            where.append(f"column {self.column}")
        problem = self.problem if self.row is None else f"{self.problem} ({plural(self.count, 'such row')})"
        if any(where):
            problem = f"{', '.join(filter(None, where))}: {problem}"
        more = "The rest of the input may hold more." if self.is_partial and self.row is not None else ""
        keywords = ", ".join(f"{name}={value!r}" for name, value in self.retry.items())
        call = "" if route == "command line" else f" cb.read(..., {keywords})"
        proposal = f"Going by the file's names and values, try:{call}" if self.retry else ""
        return spelled(" ".join(filter(None, [f"{problem}.", self.remedy, more, proposal])), route)

    def __str__(self) -> str:
        return self.message("arrays" if self.place is None else "files")


class NoRowsError(InputError):
    """Nothing is left to measure, which is no fault in one batch of many. `left_out` counts the rows by reason."""

    left_out: Mapping[str, int] = {}

    @classmethod
    def after(cls, left_out: Mapping[str, int], argument: str | None = None, place: str | None = None) -> "NoRowsError":
        problem = f"every row is left out ({', '.join(left_out)})" if left_out else "there are no rows"
        error = cls(problem, "Give rows to measure.", argument=argument, place=place)
        error.left_out = dict(left_out)
        return error


def check_choice(argument: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{quoted(value)} is not known", f"Use one of {listed(choices, 20)}.", argument=argument)


def check_count(argument: str, value: object, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not 1 <= int(value) <= most:
        raise InputError(f"{quoted(value)} is not a whole number from 1 to {most:,}", argument=argument)


def check_fraction(argument: str, value: object) -> None:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        remedy = "Give a fraction, such as 0.95 for 95%."
        raise InputError(f"{quoted(value)} is not between 0 and 1", remedy, argument=argument)


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Wraps the imports of an extra's packages, so that a missing one names its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs the package '{error.name}', which is not installed. "
            f'In a clone of Calibrant, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error


def takes(keywords: type) -> Callable[[_F], _F]:
    """A check of a function's `**options` against a class's fields, so that a misspelt one names that function."""

    def decorate(function: _F) -> _F:
        known = {
            *inspect.signature(function).parameters,
            *(name for base in keywords.__mro__ for name in inspect.get_annotations(base)),
        }

        @wraps(function)
        def checked(*arguments: Any, **given: Any) -> Any:
            if not known.issuperset(given):
                name = next(name for name in given if name not in known)
                hint = "".join(f". Did you mean {close!r}?" for close in difflib.get_close_matches(name, known, 1))
                raise TypeError(f"{function.__qualname__}() got an unexpected keyword argument {name!r}{hint}")
            return function(*arguments, **given)

        return cast(_F, checked)

    return decorate
