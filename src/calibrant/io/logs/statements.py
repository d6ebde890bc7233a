"""Many replies, each read as `read_reply` would. Most end in one of a few forms, and each form is parsed once."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from calibrant.llm.answers import MARKS
from calibrant.llm.replies import Said, read_reply
from calibrant.llm.structure import OBJECT_START, without_reasoning
from calibrant.llm.verbalised import KEYWORDS

SHORT = 100  # Texts up to this length are not worth cutting, and often repeat whole.
# Few literals, of four letters or more, are sought many times faster than any pattern.
_STEMS = [word[1:6] if len(word) > 4 else word for word in KEYWORDS]
_SIGN = "|".join([*(mark[:4].replace("\\", "\\\\") for mark in MARKS), *_STEMS, *map(str.upper, _STEMS), "Sure"])
_WORKING = "x\nx\nx"  # Stands for all that comes before the first sign of a statement.
_WORD = rf"(?!(?i:answer|guess|based|not|{'|'.join(KEYWORDS)}))"
_PLAIN_ANSWER = re.compile(
    rf"""(?:nswer|NSWER|boxed|###)(?: is |[:*"> {{#]++)"""
    rf"""(\d++(?:[.,]\d++)*+|{_WORD}[^\W_]++(?: {_WORD}[A-Z][a-z]++){{0,3}})"""
    r"""(?=[\n*"<},]|\.\s|\.?\Z)"""
)
_LABEL = 12  # No sentence ends among so few characters before a sign.
_MOST_FORMS, _LONGEST_FORM = 20_000, 400
_SILENT = Said("", 0, 0, None, 0, 0, False, False)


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
        known, rows = self._forms.get, []
        for text, at in zip(texts, _first_signs(texts), strict=True):
            if at is None:
                rows.append(self._parsed(text) if needs_answers else _SILENT)
                continue
            if at <= SHORT:
                ending = text
            elif "<" in text and (spoken := without_reasoning(text)) is not text:
                ending = spoken.lstrip()
            else:
                if "{" in text and (opening := OBJECT_START.search(text, text.find("{"), at)):
                    at = opening.start()
                if at - (cut := text.rfind("\n", 0, at)) > _LABEL:
                    cut = max(cut, text.rfind(". ", cut + 1, at))
                ending = _WORKING + text[cut:] if cut > SHORT else text
            said = known(ending) or self._lifted(ending)
            rows.append(said if said[4] or not needs_answers or ending is text else self._parsed(text))
        return Statements(*(zip(*rows, strict=True) if rows else [()] * len(Said._fields)))

    def _lifted(self, text: str) -> tuple[Any, ...]:
        """A reply's only answer, if it is plain, can be taken out of its form and put back."""
        if len(text) <= _LONGEST_FORM and (plain := _PLAIN_ANSWER.search(text)) and len(answer := plain[1]) > 1:
            start, stop = plain.span(1)
            form = f"{text[:start]}7{text[stop:]}"
            found, _, end, confidence, n_marked, n_stated, _, _ = self._forms.get(form) or self._parsed(form)
            if found == "7" and n_marked == 1 and n_stated < 2 and end == len(text) - stop:
                said = self._forms[text] = answer, end + len(answer), end, confidence, 1, n_stated, False, False
                return said
        return self._parsed(text)

    def _parsed(self, text: str) -> tuple[Any, ...]:
        said = placed(read_reply(text, self._statement), text)
        if len(text) <= _LONGEST_FORM:
            self._forms[text] = said
        return said


def placed(said: Said, text: str) -> tuple[Any, ...]:
    return said.answer, len(text) - said.start, len(text) - said.stop, *said[3:]


def _first_signs(texts: Sequence[str]) -> Sequence[int | None]:
    """Where each reply first shows a sign of a statement; None if it shows none. 0 is always safe."""
    if not texts or max(map(len, texts[:: len(texts) // 8 + 1])) <= SHORT:
        return [0] * len(texts)
    try:
        return pl.Series(texts, dtype=pl.String).str.find(_SIGN).to_list()
    except UnicodeError:
        return [0] * len(texts)
