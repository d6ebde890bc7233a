"""Generated replies into confidences and correctness, whichever log they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant.io.logs.grading import Truth
from calibrant.io.logs.ledger import Columns, Ledger, picked
from calibrant.io.logs.logprobs import Token, answer_measure, token_columns
from calibrant.llm.answers import (
    SHORT,
    Equivalent,
    Options,
    answer_span,
    canonical,
    extract_answer,
    merged,
    normalise_answer,
)
from calibrant.llm.verbalised import KEYWORDS, Bare, on_scale, stated_number, usual_scale

_R = TypeVar("_R")
_Span = tuple[int, int]
_MOST_TRIES = 1000  # At finding a word alone.

_STRAY_SHARE = 0.01  # Up to this share of the statements may be left out as unclear.


@dataclass(frozen=True)
class Replies:
    """Parallel lists, one entry per reply.

    Attributes:
        texts: What the model wrote.
        truths: The true answers, where the log has no verdicts.
        answers: The answers as the log extracted them.
        tokens: The token log-probabilities.
        options: Each question's answer options, where they are not the same for all.
    """

    texts: list[str]
    truths: list[Truth] | None = None
    answers: Sequence[str | None] | None = None
    tokens: Sequence[list[Token] | None] | None = None
    options: Sequence[Options] | None = None

    def columns(self, ledger: Ledger) -> Columns:
        """The ledger's columns. Answers are needed for votes where a question comes up several times."""
        settings = ledger.settings
        columns = stated(self.texts) if settings.wants("verbalised") else {}
        tokens = self.tokens if self.tokens is not None and settings.wants("token") and any(self.tokens) else None
        if self.truths is None and tokens is None and not ledger.keep_answers:
            return columns
        answers, spans = (for_each(extract_answer, self.texts), []) if tokens is None else self._placed_answers()
        if self.answers is not None:
            self._prefer_logged(self.answers, answers, spans)
        if self.truths is not None:
            columns["correct"] = ledger.grader.grades(answers, self.truths)
        if tokens is None and not ledger.keep_answers:
            return columns
        options = self.options or [ledger.grader.options] * len(answers)
        normal = list(map(cache(canonical), answers, options))
        if ledger.keep_answers:
            columns |= {"answer": answers, "normal": normal} | ({"truth": self.truths} if self.truths else {})
        if tokens is not None:
            measures = map(answer_measure, tokens, self.texts, spans, normal, options, repeat(settings.tokens))
            columns |= token_columns(measures)
        return columns

    def _placed_answers(self) -> tuple[list[str], list[_Span]]:
        spans = for_each(answer_span, self.texts)
        return [text[start:stop] for text, (start, stop) in zip(self.texts, spans, strict=True)], spans

    def _prefer_logged(self, logged: Sequence[str | None], answers: list[str], spans: list[_Span]) -> None:
        """The verdict is about the answer that the log extracted, so the confidence must be too."""
        for row, written in enumerate(logged):
            if written is None or written == answers[row]:
                continue
            answer, text = extract_answer(written), self.texts[row]
            if normalise_answer(answer) != normalise_answer(answers[row]):
                answers[row] = answer
                if spans:
                    found = _find_word(text, answer, spans[row]) or _find_word(text, answer, (0, len(text)))
                    spans[row] = found or (0, 0)


def as_texts(values: list[Any]) -> list[str]:
    return values if set(map(type, values)) == {str} else ["" if value is None else str(value) for value in values]


def for_each(function: Callable[[str], _R], texts: Sequence[str]) -> list[_R]:
    """Short texts repeat, and are worked out once each."""
    if texts and len(texts[0]) <= SHORT:
        function = {text: function(text) for text in dict.fromkeys(texts)}.__getitem__
    return list(map(function, texts))


def stated(texts: Sequence[str]) -> Columns:
    """The ledger's columns for verbalised confidence."""
    if texts and len(texts[0]) > SHORT and stated_number(texts[0]) is None:
        # Probably none states one, and Polars rules that out twenty times faster than Python.
        may_state = pl.Series(texts, dtype=pl.String).str.contains(f"(?i){'|'.join(KEYWORDS)}")
        texts = [text if may else "" for text, may in zip(texts, may_state.to_list(), strict=True)]
    numbers = for_each(stated_number, texts)
    types = set(map(type, numbers))
    columns = {"verbalised": np.full(len(numbers), np.nan) if types == {type(None)} else np.array(numbers, np.float64)}
    if Bare in types:
        columns["is_bare"] = np.fromiter(map(isinstance, numbers, repeat(Bare)), bool, len(numbers))
    return columns


def _find_word(text: str, word: str, span: _Span) -> _Span | None:
    """The last place in a span where a word stands alone."""
    if word not in text and len(lower := text.lower()) == len(text):
        text, word = lower, word.lower()
    backwards, sought, at = text[::-1], word[::-1], len(text) - span[1]  # Only forward search is linear.
    for _ in range(_MOST_TRIES * bool(word)):
        if (at := backwards.find(sought, at, len(text) - span[0])) < 0:
            break
        end = at + len(word)
        if not backwards[at - 1 : at].isalnum() and not backwards[end : end + 1].isalnum():
            return len(text) - end, len(text) - at
        at += 1
    return None


def as_probabilities(stated: Array, is_bare: Array, ledger: Ledger) -> Array:
    """NaN where a number is off the scale, or on no clear one."""
    numbers, places, counts = np.unique(stated[is_bare], return_inverse=True, return_counts=True)
    scale = ledger.settings.scale
    tops = np.array([scale or usual_scale(number) for number in numbers.tolist()], np.float64)
    if scale is None:
        if counts[numbers > 1].sum() > counts[(numbers > 0) & (numbers < 1)].sum():
            tops[numbers == 1] = 0  # Among larger numbers, 1 is the least confidence and not the most.
        tops[tops == 0] = ledger.asked_scale or 0
        if (unclear := counts[tops == 0].sum()) > _STRAY_SHARE * np.count_nonzero(~np.isnan(stated)):
            raise InputError(
                f"{unclear:,} replies state a confidence such as {numbers[tops == 0][-1]:g}, but not out of what",
                f"Pass {option('scale')} with the top of the scale that the prompt asked for, such as 10 or 100.",
                place=ledger.name,
            )
    probabilities = stated.copy()
    probabilities[is_bare] = np.array(list(map(on_scale, numbers.tolist(), tops.tolist())), np.float64)[places]
    return probabilities


class Votes(NamedTuple):
    """For each question: the majority answer, its normal form, its share, and the number of samples."""

    answers: list[str]
    normal: list[str]
    shares: Array
    counts: Array

    def columns(self, correct: Array) -> Columns:
        return {"agreement": self.shares, "majority_correct": correct, "n_samples": self.counts}


def vote(samples: Sequence[Sequence[Any] | None], ledger: Ledger, find: Callable[[str], str] = extract_answer) -> Votes:
    """From each question's replies."""
    replies = [own or ("",) for own in samples]
    counts, options = np.fromiter(map(len, replies), np.int64, len(replies)), ledger.grader.options
    answers = for_each(find, as_texts(list(chain.from_iterable(replies))))
    normal = for_each(lambda answer: canonical(answer, options), answers)
    winners, shares = majorities(counts, answers, normal, ledger.settings.equivalent)
    places = winners.tolist()
    return Votes(picked(answers, places), picked(normal, places), shares, counts)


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
