"""Generated replies into confidences and correctness, whichever log they came from."""

import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, compress, repeat
from typing import Any, NamedTuple, TypeVar

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant.io.logs.grading import Truth
from calibrant.io.logs.ledger import STRAY_SHARE, Columns, Ledger, picked
from calibrant.io.logs.logprobs import Token, answer_measure, token_columns
from calibrant.io.logs.statements import SHORT, Statements, placed
from calibrant.llm.answers import LETTERS, Equivalent, Options, canonical, merged, normalise_answer
from calibrant.llm.replies import STATEMENTS, extract_answer, read_reply
from calibrant.llm.verbalised import Bare, on_scale, usual_scale

_R = TypeVar("_R")
_Span = tuple[int, int]
_NUMBER = re.compile(r"(?<![\w.])-?\d++(?:,\d{3})*+(?:\.\d++)?")
_LONGEST_LOGGED = 300  # A longer "answer" in a log is a whole reply.

# What servers and harnesses call the end of a reply that the model did not choose.
_CUT_SHORT = {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"}
_CUT_SHORT |= {"content_filter", "safety", "recitation", "blocklist", "prohibited_content", "spii", "refusal"}
_CUT_OFF, _UNCLEAR = "reply cut off", f"conflicting answers or confidences (see {option('statement')})"


@dataclass(frozen=True)
class Replies:
    """Parallel lists, one entry per reply.

    Attributes:
        texts: What the model wrote.
        truths: The true answers, where the log has no verdicts.
        answers: The answers as the log extracted them.
        tokens: The token log-probabilities.
        options: Each question's answer options, where they are not the same for all.
        endings: Why each reply ended, as the server says it.
    """

    texts: list[str]
    truths: list[Truth] | None = None
    answers: Sequence[Any] | None = None
    tokens: Sequence[list[Token] | None] | None = None
    options: Sequence[Options] | None = None
    endings: Sequence[Any] = ()

    def columns(self, ledger: Ledger) -> Columns:
        """The ledger's columns. Answers are needed for votes where a question comes up several times."""
        wants_tokens = self.tokens is not None and ledger.settings.wants("token") and any(self.tokens)
        needs_answers = self.truths is not None or wants_tokens or ledger.keep_answers
        said, unclear = settled(self.texts, ledger, needs_answers, ledger.settings.wants("verbalised"), self.answers)
        confidences, columns = said.confidences, Columns()
        if omitted := dict.fromkeys(unclear, _UNCLEAR) | dict.fromkeys(self._cut_off(ledger), _CUT_OFF):
            columns["omitted"] = list(map(omitted.get, range(len(self.texts))))
            confidences = [None if row in omitted else value for row, value in enumerate(confidences)]
        columns |= _confidence_columns(confidences)
        ledger.count_unclear(len(self.texts), [self.texts[row] for row in unclear if omitted[row] == _UNCLEAR])
        if not needs_answers:
            return columns
        answers = list(said.answers)
        others = self._prefer_logged(answers)
        if self.truths is not None:
            columns["correct"] = ledger.grader.grades(answers, self.truths)
        if not wants_tokens and not ledger.keep_answers:
            return columns
        options = self.options or [ledger.grader.options] * len(answers)
        normal = list(map(cache(canonical), answers, options))
        if ledger.keep_answers:
            columns |= {"answer": answers, "normal": normal} | ({"truth": self.truths} if self.truths else {})
        if wants_tokens:
            ends = zip(map(len, self.texts), said.starts, said.stops, strict=True)
            spans = [(size - start, size - stop) for size, start, stop in ends]
            for row in others:
                spans[row] = _only_place(self.texts[row], answers[row], spans[row])
            mode = repeat(ledger.settings.tokens)
            columns |= token_columns(map(answer_measure, self.tokens or (), self.texts, spans, normal, options, mode))
        return columns

    def _cut_off(self, ledger: Ledger) -> list[int]:
        """The replies that were stopped early. A limit of one token is a way to ask for the answer alone."""
        short = {ending for ending in set(map(str, self.endings)) if ending.lower() in _CUT_SHORT}

        def is_whole(row: int) -> bool:
            text, tokens = self.texts[row], self.tokens and self.tokens[row]
            options = self.options[row] if self.options else ledger.grader.options
            return (len(tokens) == 1 if tokens else text.strip().isalnum()) or normalise_answer(text) in options

        return [
            row for row, ending in enumerate(self.endings if short else ()) if ending in short and not is_whole(row)
        ]

    def _prefer_logged(self, answers: list[str]) -> list[int]:
        """The verdict is about the answer that the log extracted, so that replaces ours. Returns the rows."""
        others = []
        for row, written in enumerate(self.answers or ()):
            if written is not None and written != answers[row] and written != self.texts[row]:
                answer = extract_answer(str(written))
                if normalise_answer(answer) != normalise_answer(answers[row]):
                    answers[row] = answer
                    others.append(row)
        return others


def settled(
    texts: Sequence[str], ledger: Ledger, needs_answers: bool, needs_confidences: bool, logged: Sequence[Any] | None
) -> tuple[Statements, list[int]]:
    """What replies say, and the rows in which what is needed is unclear. An answer that the log scored is clear."""
    said, unclear = ledger.statements.read(texts, needs_answers), []
    if not any(said.answers_conflict) and not any(said.confidences_conflict):
        return said, []
    rows = list(zip(*said, strict=True))
    for row in compress(range(len(texts)), map(max, said.answers_conflict, said.confidences_conflict)):
        readings = [read_reply(texts[row], statement) for statement in STATEMENTS]
        scored = None if not logged or logged[row] is None else canonical(extract_answer(str(logged[row])), LETTERS)
        matching = [reading for reading in readings if canonical(reading.answer, LETTERS) == scored]
        if len(matching) == 1:
            readings, rows[row] = matching, placed(matching[0], texts[row])
        is_split = readings[0].confidences_conflict or readings[0].confidence != readings[-1].confidence
        if (needs_confidences and is_split) or (needs_answers and said.answers_conflict[row] and len(matching) != 1):
            unclear.append(row)
    return Statements(*zip(*rows, strict=True)), [] if ledger.settings.statement else unclear


def as_texts(values: list[Any]) -> list[str]:
    return values if set(map(type, values)) == {str} else list(map(_as_text, values))


def _as_text(value: Any) -> str:
    return "" if value is None else json.dumps(value) if isinstance(value, dict) else str(value)


def for_each(function: Callable[[str], _R], texts: Sequence[str]) -> list[_R]:
    """Short texts repeat, and are worked out once each."""
    if texts and len(texts[0]) <= SHORT:
        function = {text: function(text) for text in dict.fromkeys(texts)}.__getitem__
    return list(map(function, texts))


def _confidence_columns(numbers: Sequence[float | None]) -> Columns:
    types = set(map(type, numbers))
    columns = {"verbalised": np.full(len(numbers), np.nan) if types == {type(None)} else np.array(numbers, np.float64)}
    if Bare in types:
        columns["is_bare"] = np.fromiter(map(isinstance, numbers, repeat(Bare)), bool, len(numbers))
    return columns


def _only_place(text: str, answer: str, span: _Span) -> _Span:
    """Where the log's answer stands within ours. If it is not there exactly once, no token is known to be its own."""
    if not 0 < len(answer) <= _LONGEST_LOGGED:
        return 0, 0
    try:
        value = float(answer.replace(",", ""))
    except ValueError:
        word = rf"(?<!\w){re.escape(answer)}(?!\w)"
        found = [*re.compile(word).finditer(text, *span)] or [*re.compile(word, re.I).finditer(text, *span)]
    else:  # Inspect logs a number to five figures.
        numbers = _NUMBER.finditer(text, *span)
        found = [own for own in numbers if math.isclose(float(own[0].replace(",", "")), value, rel_tol=5e-5)]
    return found[0].span() if len(found) == 1 else (0, 0)


def as_probabilities(stated: Array, is_bare: Array, ledger: Ledger) -> Array:
    """NaN where a number is off the scale, or on no clear one."""
    numbers, places, counts = np.unique(stated[is_bare], return_inverse=True, return_counts=True)
    scale = ledger.settings.scale
    tops = np.array([scale or usual_scale(number) for number in numbers.tolist()], np.float64)
    if scale is None:
        if counts[numbers > 1].sum() > counts[(numbers > 0) & (numbers < 1)].sum():
            tops[numbers == 1] = 0  # Among larger numbers, 1 is the least confidence and not the most.
        tops[tops == 0] = ledger.asked_scale or 0
        if (unclear := counts[tops == 0].sum()) > STRAY_SHARE * np.count_nonzero(~np.isnan(stated)):
            raise InputError(
                f"{unclear:,} replies state a confidence such as {numbers[tops == 0][-1]:g}, but not out of what",
                f"Pass {option('scale')} with the top of the scale that the prompt asked for, such as 10 or 100.",
                place=ledger.name,
            )
    probabilities = stated.copy()
    probabilities[is_bare] = np.array(list(map(on_scale, numbers.tolist(), tops.tolist())), np.float64)[places]
    return probabilities


class Votes(NamedTuple):
    """For each question: the majority answer, its normal form and share, the samples' count, and the first's answer."""

    answers: list[str]
    normal: list[str]
    shares: Array
    counts: Array
    firsts: list[str]

    def columns(self, correct: Array) -> Columns:
        return {"agreement": self.shares, "majority_correct": correct, "n_samples": self.counts}

    def judged(self, scored: list[str], verdicts: Array, truths: list[Truth], ledger: Ledger) -> Columns:
        """The columns, where the log has verdicts on the answers `scored`. They stand, and are the check on ours."""
        grader = ledger.grader
        normal = for_each(lambda answer: canonical(answer, grader.options), scored)
        is_other = np.fromiter(map(str.__ne__, normal, self.normal), bool, len(normal)) & ~np.isnan(self.shares)
        others, correct = np.flatnonzero(is_other).tolist(), verdicts.copy()
        correct[others] = grader.compared(picked(self.answers, others), picked(truths, others))
        is_disputed = np.abs(grader.compared(scored, truths) - verdicts) == 1
        return self.columns(correct) | {"is_regraded": is_other, "is_disputed": is_disputed}


def vote(samples: Sequence[Sequence[Any] | None], ledger: Ledger, find: Callable[[str], str] | None = None) -> Votes:
    """From each question's replies. `find` gives a reply's answer, where the log has a rule of its own for that."""
    replies = [own or ("",) for own in samples]
    counts, options = np.fromiter(map(len, replies), np.int64, len(replies)), ledger.grader.options
    texts = as_texts(list(chain.from_iterable(replies)))
    answers = _answers(texts, ledger) if find is None else for_each(find, texts)
    normal = for_each(lambda answer: canonical(answer, options), answers)
    winners, shares = majorities(counts, answers, normal, ledger.settings.equivalent)
    places = winners.tolist()
    return Votes(
        picked(answers, places),
        picked(normal, places),
        shares,
        counts,
        picked(answers, (counts.cumsum() - counts).tolist()),
    )


def _answers(texts: list[str], ledger: Ledger) -> list[str]:
    """Each sample's answer. One that gives conflicting answers has none."""
    distinct = list(dict.fromkeys(texts)) if texts and len(texts[0]) <= SHORT else texts
    said, unclear = settled(distinct, ledger, True, False, None)
    answers = list(said.answers)
    for row in unclear:
        answers[row] = ""
    doubtful = set(picked(distinct, unclear))
    ledger.count_unclear(len(texts), [text for text in texts if text in doubtful] if doubtful else [])
    return answers if distinct is texts else list(map(dict(zip(distinct, answers, strict=True)).__getitem__, texts))


def majorities(counts: Array, answers: list[str], normal: list[str], same: Equivalent | None) -> tuple[Array, Array]:
    """Each question's first sample that gives its majority answer, and that answer's share: NaN if there is no vote.

    The samples come question by question, `counts` of each.
    """
    ends = counts.cumsum()
    if same is not None:
        spans = map(slice, ends - counts, ends)
        normal = [spelling for span in spans for spelling in merged(answers[span], normal[span], same)]
    numbers = {spelling: number for number, spelling in enumerate(dict.fromkeys(chain([""], normal)))}
    spellings = np.fromiter(map(numbers.__getitem__, normal), np.int64, len(normal))
    ballots = np.arange(len(counts)).repeat(counts) * len(numbers) + spellings
    _, alike, totals = np.unique(ballots, return_inverse=True, return_counts=True)
    votes = totals[alike] * (spellings > 0)
    # Most votes first, and then the earliest sample.
    winners = -np.maximum.reduceat(votes * len(votes) - np.arange(len(votes)), ends - counts) % len(votes)
    return winners, np.where((votes[winners] > 0) & (counts > 1), votes[winners] / counts, np.nan)
