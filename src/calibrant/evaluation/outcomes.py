"""How a kind of outcome, such as votes or censored times, adds a part of its own to a report.

Its constructor leaves a record in `Design.outcome`, and a function registered with `with_outcome` makes the part.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import singledispatch
from typing import Any, ClassVar

from calibrant.data.predictions import Predictions
from calibrant.evaluation.builder import Request
from calibrant.evaluation.report import Report
from calibrant.output.document import Section


class OutcomePart(ABC):
    """The base of the frozen dataclasses that kinds of outcome add. `KEY` is the field of `Report` that holds one."""

    KEY: ClassVar[str]

    @abstractmethod
    def section(self, report: Report, in_full: bool) -> Section:
        """What the summary shows or, `in_full`, the page."""

    @abstractmethod
    def methods(self) -> str:
        """What a paper's methods paragraph says, starting in lower case."""

    def figures(self) -> dict[str, float | None]:
        """Its chief numbers by their headings, for tables that set several reports side by side."""
        return {}

    def rows_words(self) -> str | None:
        """What was measured, where a count of weighted rows and clusters would mislead."""
        return None

    def added_to(self, report: Report) -> Report:
        fields: dict[str, Any] = {self.KEY: self, "_outcome": self}
        return replace(report, **fields)


@singledispatch
def with_outcome(outcome: object, rows: Predictions, request: Request, report: Report) -> Report:
    """The report on `rows`, with whatever their kind of outcome adds to it."""
    return report
