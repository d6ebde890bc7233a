"""Many replies, each read as `read_reply` would. Most end in one of a few forms, and each form is parsed once."""

import re
from collections.abc import Sequence
from itertools import count
from operator import itemgetter
from typing import Any, NamedTuple

import polars as pl

from calibrant.llm.answers import FULL_STOP, MARKS
from calibrant.llm.replies import Said, read_reply
from calibrant.llm.structure import OBJECT_START, without_reasoning
from calibrant.llm.verbalised import KEYWORDS

SHORT = 100  # Texts up to this length are not worth cutting, and often repeat whole.
# Few literals, of four letters or more, are sought many times faster than any pattern.
_STEMS = [word[1:6] if len(word) > 4 else word for word in KEYWORDS]
_MARK_SIGNS = tuple(mark[:4] for mark in MARKS)
_SIGN = "|".join([*(sign.replace("\\", "\\\\") for sign in _MARK_SIGNS), *_STEMS, *map(str.upper, _STEMS), "Sure"])
_WORKING = "x\nx\nx"  # Stands for all that comes before the first sign of a statement.
_WORD = rf"(?!(?i:answer|guess|based|not|{'|'.join(KEYWORDS)}))"
_PLAIN_ANSWER = re.compile(
    rf"""(?:nswer|NSWER|boxed|###(?=# \d))(?: is |[:*"> {{#]++)"""
    rf"""(\d++(?:[.,]\d++)*+|{_WORD}[^\W_]++(?: {_WORD}[A-Z][a-z]++){{0,3}})"""
    rf"""(?=[\n*"<}},]|{FULL_STOP}\s|\.?\Z)"""
)
_LAST_LINE = re.compile(r"\s*+[^\n<{]++(?<![\s*_lL])(\n)[^\n]*+")
_LABEL = 12  # No sentence ends among so few characters before a sign.
_MOST_FORMS, _LONGEST_FORM = 20_000, 400


class Statements(NamedTuple):
    """The fields of `Said`, each with an entry per reply. Places are counted back from the end of a reply."""

    answers: Sequence[str]
    starts: Sequence[int]
    stops: Sequence[int]
    confidences: Sequence[float | None]
    n_marked: Sequence[int]
    n_stated: Sequence[int]
    answers_conflict: Sequence[bool]
    confidences_conflict: Sequence[bool]


class StatementReader:
    def __init__(self, statement: str) -> None:
        self._statement = statement
        self._forms: dict[str, tuple[Any, ...]] = {}

    def read(self, texts: Sequence[str], needs_answers: bool = True) -> Statements:
        """Without `needs_answers`, a reply that marks no answer may be given none."""
        if len(self._forms) > _MOST_FORMS:
            self._forms.clear()
        endings = _endings(texts, needs_answers)
        found = self._each_once(endings)
        if needs_answers and 0 in found.n_marked:  # The whole reply is then the answer.
            rows = zip(texts, endings, found.n_marked, strict=True)
            whole = [ending if n_marked else text for text, ending, n_marked in rows]
            return found if whole == endings else self._each_once(whole)
        return found

    def _each_once(self, texts: list[str]) -> Statements:
        places = dict(zip(dict.fromkeys(texts), count()))
        columns = zip(*map(self._read, places), strict=True) if texts else [()] * len(Said._fields)
        if len(places) == len(texts):
            return Statements(*columns)
        return Statements(*map(itemgetter(*map(places.__getitem__, texts)), columns))

    def _read(self, text: str) -> tuple[Any, ...]:
        """A reply's only answer, if it is plain, can be taken out of its form and put back."""
        if said := self._forms.get(text):
            return said
        if (size := len(text)) <= _LONGEST_FORM and (plain := _PLAIN_ANSWER.search(text)):
            start, stop = plain.span(1)
            form = f"{text[:start]}7{text[stop:]}"
            found, _, end, confidence, n_marked, n_stated, _, _ = self._forms.get(form) or self._parsed(form)
            if found == "7" and n_marked == 1 and n_stated < 2 and end == size - stop:
                return plain[1], size - start, end, confidence, 1, n_stated, False, False
        return self._parsed(text)

    def _parsed(self, text: str) -> tuple[Any, ...]:
        said = placed(read_reply(text, self._statement), text)
        if len(text) <= _LONGEST_FORM:
            self._forms[text] = said
        return said


def placed(said: Said, text: str) -> tuple[Any, ...]:
    return said.answer, len(text) - said.start, len(text) - said.stop, *said[3:]


def _endings(texts: Sequence[str], needs_answers: bool) -> list[str]:
    """Each reply without the working before its first statement."""
    endings = []
    for text, at in zip(texts, _first_signs(texts), strict=True):
        if at is None:
            text = text if needs_answers else ""
        elif at <= SHORT:
            # A short first line may be the answer, unless a marked one follows it.
            if at > _LABEL and text.startswith(_MARK_SIGNS, at) and (line := _LAST_LINE.fullmatch(text, 0, at)):
                text = _WORKING + text[line.start(1) :]
        elif "<" in text and (spoken := without_reasoning(text)) is not text:
            text = spoken.lstrip()
        else:
            if "{" in text and (opening := OBJECT_START.search(text, text.find("{"), at)):
                at = opening.start()
            if at - (cut := text.rfind("\n", 0, at)) > _LABEL and (stop := text.rfind(". ", cut + 1, at)) > 0:
                cut = stop
            if cut > SHORT:
                text = _WORKING + text[cut:]
        endings.append(text)
    return endings


def _first_signs(texts: Sequence[str]) -> Sequence[int | None]:
    """Where each reply first shows a sign of a statement; None if it shows none. 0 is always safe."""
    if not texts or max(map(len, texts[:: len(texts) // 8 + 1])) <= _LABEL:
        return [0] * len(texts)
    try:
        return pl.Series(texts, dtype=pl.String).str.find(_SIGN).to_list()
    except UnicodeError:
        return [0] * len(texts)
