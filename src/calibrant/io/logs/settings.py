"""The options for reading a log, checked and in the form that the readers use."""

import fnmatch
import math
import pkgutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import fields
from numbers import Real
from typing import Any

from calibrant._base.errors import InputError, check_choice, option
from calibrant._base.wording import listed, quoted
from calibrant.io.json_records import EVERY_FIELD
from calibrant.io.options import FeatureOptions, ReadOptions
from calibrant.llm.answers import Equivalent
from calibrant.llm.replies import STATEMENTS
from calibrant.llm.tokens import normal_options
from calibrant.llm.verbalised import check_scale

KINDS = ("token", "verbalised", "agreement", "judge")
ROLES = ("id", "by", "cluster", "weight")
FACTOR = "by "  # Before the name of a field that is one of those which make the groups.
_FOR_ANY_LOG = {"source", "scale", "statement", "pass_mark", "percent", "drop_missing", "features", *ROLES}


class Settings:
    """`is_graded` is False where replies are read only to decide on them, and so need no true answers."""

    def __init__(self, options: ReadOptions, is_graded: bool = True) -> None:
        self.options, self.is_graded = options, is_graded
        self.tokens = _choice("tokens", options.tokens, ("options", "whole", "normalised"))
        self.source = _choice("source", options.source, KINDS) or ("token" if self.tokens else None)
        if self.tokens and self.source != "token":
            raise InputError(
                f"{option('tokens')} does not apply to {option('source', self.source)}", "Leave one of them out."
            )
        self.statement = _choice("statement", options.statement, STATEMENTS)
        self.choices = () if options.choices is None else normal_options(_items(options.choices))
        if options.label and options.correct and not options.samples:
            raise InputError(
                f"{option('label')} and {option('correct')} both say which answers are right", "Leave one of them out."
            )
        if options.percent and options.scale not in (None, 100):
            raise InputError(
                f"{option('percent', True)} and {option('scale')} give different scales", "Leave one of them out."
            )
        self.scale = 100 if options.percent else options.scale
        if self.scale is not None:
            check_scale(self.scale)
        mark = options.pass_mark
        if mark is not None and not (isinstance(mark, Real) and math.isfinite(mark)):
            raise InputError(f"{quoted(mark)} is not a number", argument="pass_mark")
        self.equivalent = _function(options.equivalent)
        # The fields that the user named, by their role. Every log has its own idea of a task.
        named = {role: getattr(options, role) for role in ROLES}
        self.fields: dict[str, str] = {role: name for role, name in named.items() if name is not None}
        if options.by is not None:
            from calibrant.data.grouping import Factor

            # Only the records show whether the whole of it names a field, so its parts are read as well.
            self.fields["by"] = spec = options.by if isinstance(options.by, str) else ",".join(options.by)
            parts = _items(spec)
            for item in _items(spec):
                with suppress(InputError):  # It may be a field's very name.
                    parts.append(Factor.parse(item).column)
            self.fields |= {f"{FACTOR}{name}": name for name in parts if name != spec}
        if isinstance(options, FeatureOptions):
            self.fields["features"] = EVERY_FIELD
        self.is_independent = options.cluster == "none"
        if self.is_independent:
            del self.fields["cluster"]

    def wants(self, kind: str) -> bool:
        return self.source in (None, kind)

    def allow(self, log: str, names: Collection[str]) -> None:
        """Refuse any option that would have no effect on this kind of log."""
        for field in fields(self.options):
            is_given = getattr(self.options, field.name) is not field.default
            if is_given and field.name not in _FOR_ANY_LOG and field.name not in names:
                raise InputError(f"{option(field.name)} does not apply to {log}", "Leave it out.")

    def chosen_tasks(self, tasks: Iterable[str]) -> set[str]:
        present, chosen = set(tasks), set()
        for pattern in _items(self.options.task or "*"):
            if not (matching := fnmatch.filter(present, pattern)):
                raise InputError(
                    f"no task is called {quoted(pattern)}", f"The tasks are {listed(sorted(present), 20)}."
                )
            chosen.update(matching)
        return chosen


def _items(given: Any) -> list[str]:
    return [str(item).strip() for item in (given.split(",") if isinstance(given, str) else given)]


def _choice(argument: str, value: object, choices: Collection[str]) -> str | None:
    if value is None:
        return None
    word = str(value).replace("ized", "ised")
    check_choice(argument, word, choices)
    return word


def _function(given: Any) -> Equivalent | None:
    try:
        function: Equivalent | None = pkgutil.resolve_name(given) if isinstance(given, str) else given
    except (ImportError, AttributeError, ValueError) as error:
        remedy = "Give module:function, with the module installed or on PYTHONPATH."
        raise InputError(f"{quoted(given)} cannot be loaded ({error})", remedy, argument="equivalent") from None
    if function is not None and not callable(function):
        raise InputError(f"{quoted(given)} is not a function", argument="equivalent")
    return function
