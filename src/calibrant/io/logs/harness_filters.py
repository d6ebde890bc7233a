"""Votes among the repeats of lm-evaluation-harness, with answers extracted as the run's own filter did it."""

import ast
import re
import time
from contextlib import suppress
from typing import Any

import numpy as np
import regex  # type: ignore[import-untyped]
from msgspec import Struct

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant._base.wording import quoted
from calibrant.io.logs.grading import as_truths
from calibrant.io.logs.ledger import Columns, Ledger
from calibrant.io.logs.replies import Votes, as_texts, for_each, vote
from calibrant.llm.answers import canonical
from calibrant.llm.replies import extract_answer

_USUAL_PATTERN = r"#### (\-?[0-9\.\,]+)"  # That of a filter which names none.
_MISREAD = "the filter's answer cannot be reproduced (keep the run's results file beside its samples)"
_MOST_SECONDS = 5  # For a block of records. The pattern comes with the log, and may take exponential time.
_LONGEST_LIST = 1 << 16


class _Step(Struct):
    function: Any = None
    k: int | None = None
    regex_pattern: str | None = None
    group_select: int = 0
    fallback: Any = "[invalid]"


class Filter(Struct):
    name: str
    filter: list[_Step] = []


class FilterVotes:
    def __init__(self, used: Filter, ledger: Ledger) -> None:
        self.ledger = ledger
        steps = {str(step.function): step for step in used.filter}
        self.is_by_majority = "majority_vote" in steps or used.name.startswith("maj")
        named = re.fullmatch(r"maj@(\d{1,9})", used.name)
        self.most = steps.get("take_first_k", _Step()).k or (int(named[1]) if named else None)
        self.step = steps.get("regex") or steps.get("multi_choice_regex")

    def columns(self, rows: list[Any], verdicts: Array) -> Columns:
        """A question has no vote unless we extract the answer that the harness did, from what it scored."""
        samples = [row.resps and row.resps[0][: self.most] for row in rows]
        votes = vote(samples, self.ledger) if self.step is None else self._by_pattern(samples, self.step)
        logged = as_texts([row.filtered_resps[0] if row.filtered_resps else None for row in rows])
        failed = (self.step or _Step()).fallback
        scored = for_each(
            lambda answer: "" if answer == failed else answer if self.step else extract_answer(answer), logged
        )
        columns = votes.judged(scored, verdicts, as_truths([_accepted(row.target) for row in rows]), self.ledger)
        # By majority, a failure to match can win, and spellings of one answer do not add up.
        misread = [
            row
            for row, (answer, ours) in enumerate(
                zip(scored, votes.answers if self.is_by_majority else votes.firsts, strict=True)
            )
            if answer != ours
            and (answer or (self.step and not self.is_by_majority))
            and canonical(answer) != canonical(ours)
        ]
        if misread:
            columns["agreement"][misread] = np.nan
            columns["no_vote"] = list(map(dict.fromkeys(misread, _MISREAD).get, range(len(rows))))
        return columns

    def _by_pattern(self, samples: list[Any], step: _Step) -> Votes:
        deadline = time.monotonic() + _MOST_SECONDS

        def matched(text: str) -> str:
            found = pattern.findall(text, timeout=max(deadline - time.monotonic(), 1e-6))
            if not -len(found) <= step.group_select < len(found):
                return ""
            match = found[step.group_select]
            return str(match if isinstance(match, str) else next(filter(None, match), "")).strip()

        try:
            pattern = regex.compile(step.regex_pattern or _USUAL_PATTERN)
            return vote(samples, self.ledger, matched)
        except (regex.error, OverflowError, RecursionError, TimeoutError) as error:
            reason = "it takes too long" if isinstance(error, TimeoutError) else error
            problem = f"the filter's pattern {quoted(step.regex_pattern)} cannot be used ({reason})"
            remedy = f"Mend it in the run's results file, or choose another {option('filter')} or {option('source')}."
            raise InputError(problem, remedy, place=self.ledger.name) from None


def _accepted(target: Any) -> Any:
    """The harness logs a list of accepted answers as Python prints it."""
    if isinstance(target, str) and target.startswith(("['", '["')) and len(target) <= _LONGEST_LIST:
        with suppress(ValueError, SyntaxError, RecursionError, TypeError, MemoryError):
            return ast.literal_eval(target)
    return target
