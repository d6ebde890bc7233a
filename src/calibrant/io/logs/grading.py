"""Whether each answer is right: by the log's own verdict, or else against the true answer."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import compress
from typing import Any

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant._base.wording import listed, quoted
from calibrant.data.names import SIDES, credit_of
from calibrant.io.log_options import GRADING_RULE
from calibrant.io.logs.settings import Settings
from calibrant.llm.answers import LETTERS, Options, canonical, is_selection, normalise_answer
from calibrant.llm.replies import extract_answer

Truth = str | tuple[str, ...]  # The true answer, or the accepted ones.

_OPTION_LETTERS = frozenset(LETTERS[:16])
_NEVER_ALL_WRONG = 100  # With so many answers and none right, the grading is likelier at fault than the model.


class Grader:
    """Its verdicts are 1, 0, or NaN where there is none.

    Attributes:
        options: Those given; or A to D and any further letters, while every true answer so far is one.
        has_changed: Whether some answers were read with other options than the whole log turned out to have.
        n_graded, n_right: The answers that it compared with true ones, and those that it found right.
        has_scores: Whether any verdict came from the log.
    """

    def __init__(self, settings: Settings, name: str, options: Options | None = None) -> None:
        self._settings, self._name = settings, name
        self.options = settings.choices or options or ()
        self._is_settled = bool(settings.choices) or options is not None
        self.has_changed = self.has_scores = self._has_looked = False
        self.n_graded = self.n_right = self._n_lettered = 0
        self._example = ""

    def learn_options(self, truths: Iterable[Truth]) -> None:
        if self._is_settled:
            return
        written = (answer for truth in set(truths) for answer in ((truth,) if isinstance(truth, str) else truth))
        letters = {*self.options}
        for spelling in filter(None, map(normalise_answer, written)):
            if spelling not in _OPTION_LETTERS:
                letters, self._is_settled = set(), True
                break
            letters.add(spelling)
        options = LETTERS[: max(LETTERS.index(max(letters)) + 1, 4)] if letters else ()
        self.has_changed |= self._has_looked and options != self.options
        self.options, self._has_looked = options, True

    def verdicts(self, scores: Sequence[Any], questions: Sequence[Any], metric: str) -> Array:
        """From scores as they were logged."""
        self.has_scores = True
        if not self._settings.is_graded:  # A new run's scores are not used, and may be placeholders.
            return np.zeros(len(scores))
        try:
            credits = {score: _credit(score, metric) for score in set(scores)}
        except TypeError:
            raise InputError(
                f"the {metric} is not one value per answer", f"Name one that is, with {option('metric')}."
            ) from None
        credit = np.fromiter(map(credits.__getitem__, scores), np.float64, len(scores))
        is_missing, mark = np.isnan(credit), self._settings.options.pass_mark
        if mark is not None:
            return np.where(is_missing, np.nan, credit >= mark)
        if (is_partial := (credit != 0) & (credit != 1) & ~is_missing).any():
            row = int(is_partial.argmax())
            raise InputError(
                f"the {metric} gives partial credit ({quoted(scores[row])} for question {quoted(questions[row])}), "
                "and calibration needs right or wrong",
                f"Pass {option('pass_mark')} with the least score that counts as right, "
                f"or choose another {option('metric')} or {option('task')}.",
                place=self._name,
            )
        return credit

    def compared(self, answers: Sequence[str], truths: Sequence[Truth]) -> Array:
        grade = cache(self._grade)
        grades = [
            1.0 if own == truth and own else grade(own, truth) for own, truth in zip(answers, truths, strict=True)
        ]
        return np.array(grades, np.float64)

    def grades(self, answers: Sequence[str], truths: Sequence[Truth]) -> Array:
        """As `compared`, for answers that have no other verdict, and that `remarks` is therefore about."""
        grades = self.compared(answers, truths)
        self._example = self._example or f"{quoted(answers[0])} is taken as the answer for {quoted(truths[0])}"
        if (is_ungraded := np.isnan(grades)).any():
            answers = list(compress(answers, ~is_ungraded))
        self.n_graded += len(answers)
        self.n_right += int(np.count_nonzero(grades == 1))
        if self.options or not self.n_right:
            among, counts = self.options or LETTERS, Counter(answers).items()
            self._n_lettered += sum(
                count for answer, count in counts if is_selection(canonical(answer, self.options), among)
            )
        return grades

    def _grade(self, answer: str, truth: Truth) -> float:
        options, equivalent = self.options, self._settings.equivalent
        normal, verdict = canonical(answer, options), math.nan
        for written in (truth,) if isinstance(truth, str) else truth:
            if written and not written.isspace():
                true = extract_answer(written)
                wanted = canonical(true, options)
                is_same = SIDES.get(wanted, wanted) == SIDES.get(normal, normal)
                if is_same or (equivalent and normal and equivalent(true, answer)):
                    return 1.0
                verdict = 0.0
        return verdict

    def remarks(self) -> list[str]:
        """What a report must say of the grading. Answers of another sort than the true ones are refused."""
        if not self.n_graded or self._settings.equivalent is not None:
            return []
        if not self.options and not self.n_right and self._n_lettered * 2 > self.n_graded:
            problem = "the replies are letters but the true answers are not, so none would count as right"
            raise InputError(problem, "Give the true answers as letters.", place=self._name)
        if not self.n_right and self.n_graded >= _NEVER_ALL_WRONG:
            problem = f"none of {self.n_graded:,} answers equals the true one (as where {self._example})"
            remedy = (
                f"Give your own verdicts with {option('correct')}. If all are truly wrong, "
                f"pass {option('equivalent', 'operator:eq')}."
            )
            raise InputError(problem, remedy, place=self._name)
        remarks = [GRADING_RULE]
        if self.options and (strays := self.n_graded - self._n_lettered):
            fact = f"{strays:,} of {self.n_graded:,} answers are none of the options {listed(self.options)}"
            if strays * 2 > self.n_graded and not self._settings.choices:
                remedy = (
                    f"Ask for a line 'Answer: B', or give your own verdicts. To count them wrong, "
                    f"pass {option('choices')}."
                )
                raise InputError(fact, remedy, place=self._name)
            remarks.append(f"{fact}, and count as wrong.")
        return remarks


def as_truths(values: list[Any]) -> list[Truth]:
    return values if set(map(type, values)) == {str} else list(map(_truth, values))


def _truth(value: Any) -> Truth:
    accepted = value if isinstance(value, list) else [value]
    if any(isinstance(answer, (list, dict)) for answer in accepted):
        remedy = (
            f"Give a text, a number or a list of accepted answers; in {option('label')}, a dotted path reaches inside."
        )
        raise InputError(f"the true answer {quoted(value)} is not one answer", remedy)
    return tuple(str(answer) for answer in accepted if answer is not None)


def _credit(score: Any, metric: str) -> float:
    credit = credit_of(score) if isinstance(score, str) else score
    try:
        return math.nan if credit is None else float(credit)  # type: ignore[arg-type]
    except (ValueError, OverflowError):
        remedy = f"Use a number, or one of {listed(['C', 'I', 'yes', 'no', 'true', 'false'])}."
        raise InputError(f"the {metric} is {quoted(score)}, which says neither right nor wrong", remedy) from None
