"""The vote that lm-evaluation-harness does not log, rebuilt with the filter's own pattern where the run kept it."""

import re
from typing import Any

from msgspec import Struct

from calibrant.kernels.jit import Array
from calibrant.llm.answers import extract_answer
from calibrant.llm.spelling import canonical
from calibrant.predictions import InputError
from calibrant.predictions.errors import quoted
from calibrant.readers.logs.grading import as_truths
from calibrant.readers.logs.ledger import Columns, Ledger, picked
from calibrant.readers.logs.replies import as_texts, for_each
from calibrant.readers.logs.voting import vote

_UNSCORED = "A majority answer that the harness did not score is compared with the target."


class _Step(Struct):
    function: Any = None
    k: int | None = None
    regex_pattern: str | None = None
    group_select: int = 0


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
        self.regex = steps.get("regex", _Step())

    def _matched(self, text: str) -> str:
        try:
            found = re.findall(self.regex.regex_pattern or "", text)
        except (re.error, OverflowError) as error:
            problem = f"the filter's pattern {quoted(self.regex.regex_pattern)} cannot be used ({error})"
            raise InputError(problem, "Restore or remove the run's results file.", argument=self.ledger.name) from None
        if not -len(found) <= self.regex.group_select < len(found):
            return ""
        match = found[self.regex.group_select]
        return str(match if isinstance(match, str) else next(filter(None, match), "")).strip()

    def columns(self, rows: list[Any], verdicts: Array) -> Columns:
        samples = [row.resps and row.resps[0][: self.most] for row in rows]
        votes = vote(samples, self.ledger, self._matched if self.regex.regex_pattern else extract_answer)
        scored = as_texts([row.filtered_resps[0] if row.filtered_resps else None for row in rows])
        normal = for_each(lambda answer: canonical(extract_answer(answer)), scored)
        others = [
            row
            for row, answer in enumerate(votes.answers)
            if scored[row] != answer and normal[row] != votes.normal[row]
        ]
        correct = verdicts.copy()
        if others:
            truths = as_truths([row.target for row in picked(rows, others)])
            correct[others] = self.ledger.grader.compared(picked(votes.answers, others), truths)
            self.ledger.note(_UNSCORED, "agreement")
        return votes.columns(correct)
