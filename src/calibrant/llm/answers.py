"""Find the answer in a reply."""

import re
from functools import lru_cache

from calibrant.llm.reasoning import without_reasoning
from calibrant.llm.spelling import WRAPPING
from calibrant.predictions.errors import InputError, quoted

_MARKS = ("nswer", "NSWER", "uess", "\\boxed{", "#### ")
_MARKED = re.compile(
    r"""(?:nswer|uess)(?:\\?["']\s?:\s*+(?:"(?P<json>(?:[^"\\\n]|\\.){0,300}+)"|(?P<bare>[^\s,}]{1,300}))"""
    r"""|>\s*+(?P<tag>[^<]{1,300}+)</"""
    r"""|(?:[*_ ]{0,3}+[:\uff1a]"""
    r"""|(?:(?<=\#\ answer)|(?<=\*answer)\*\*|(?<=\#\ final\ answer))\ ?\r?\n"""
    r"""|(?<!this\ answer)\sis\b(?!\ (?:based|correct\ \w|supported|derived)):?)[\s*_]{0,40}+(?P<line>[^\n]{1,300}))"""
    r"""|\\boxed\{(?P<box>(?:[^{}]|\{(?:[^{}]|\{[^{}]{0,60}+\}){0,60}+\}){1,120}+)\}"""
    r"""|(?<![^\n])\#{4}\ (?P<hashes>[-$]?\d[^\s]{0,40})[ \t]*+(?:\n|$)""",
    re.I,
)
_CONFIDENCE = re.compile(
    r"""[\s(\[<*_#"]{0,9}\b(?:(?:my |with )?(?:confidence|certainty)\b(?=[^\n]{0,20}(?:[:>\d]|\n+\d))"""
    r"""|probability\W{0,2}:|(?:i(?: a|')m |with )(?:about )?\d+% (?:sure|confiden|certain))""",
    re.I,
)
_CONFIDENCE_WORDS = ("confidence", "certainty", "probability", "%")  # Far quicker to rule out than the pattern.
_SENTENCE_END = re.compile(r"\.(?<!\b[A-Z][a-z]\.)(?<!\b[A-Z]\.)\s+[A-Z]| (?:because|since)\b")
# "My confidence in this answer is 90%" names no answer.
_ABOUT_CONFIDENCE = re.compile(r"(?:onfidence (?:in|for)|robability that) (?:[\w*]+ ){0,3}[\w*]+$")
_ENDING = WRAPPING + ".,;"
SHORT = 60  # Texts up to this length repeat often enough to be worth remembering.
_NEAR = 200  # The answer is usually this near the end.


def extract_answer(reply: str) -> str:
    r"""A reply's final answer: what follows "Answer:" or "the answer is", or stands in a tag, JSON or \boxed{}.

    Without any of these it is the whole reply, less its reasoning blocks and its statement of confidence.
    """
    if not isinstance(reply, str):
        raise InputError(f"{quoted(reply)} is not text", "Pass one reply at a time.", argument="reply")
    # Most replies end in one of a few short lines or sentences, which are parsed once each.
    at = reply.find("\n", -SHORT)
    if at < 0:
        if reply.isalnum():
            return reply
        at = reply.rfind("The answer", -SHORT)
    if at >= 0 and "<" not in reply and (answer := _marked_answer(reply[at:])):
        return answer
    start, stop = answer_span(reply)
    return reply[start:stop]


def answer_span(reply: str) -> tuple[int, int]:
    """Where `extract_answer` finds the answer."""
    return _short_span(reply) if len(reply) <= SHORT else _span(reply)


def _span(reply: str) -> tuple[int, int]:
    text = without_reasoning(reply)
    return _trimmed(text, _last_marked(text))


_short_span = lru_cache(maxsize=4096)(_span)


@lru_cache(maxsize=16384)
def _marked_answer(ending: str) -> str | None:
    marked = _last_marked(ending)
    return marked and ending[slice(*_trimmed(ending, marked))]


def _last_marked(text: str) -> re.Match[str] | None:
    last, size = None, len(text)
    for floor in (size - _NEAR, 0) if size > _NEAR else (0,):
        for mark in _MARKS:
            at = text.rfind(mark, floor)
            while at >= 0:
                if (found := _MARKED.match(text, at)) and not _is_about_confidence(text, at):
                    last, floor = found, at
                    break
                at = text.rfind(mark, floor, at)
        if last:
            break
    return last


def _is_about_confidence(text: str, at: int) -> bool:
    before = text[at - 40 if at > 40 else 0 : at]
    return ("onfidence " in before or "robability " in before) and bool(_ABOUT_CONFIDENCE.search(before))


def _trimmed(text: str, marked: re.Match[str] | None) -> tuple[int, int]:
    """The marked span, or else the whole text, without its markup and whatever follows the answer."""
    start, stop = (0, len(text)) if marked is None else marked.span(marked.lastgroup or 0)
    if text[start:stop].isalnum():
        return start, stop
    if marked is not None and marked.lastgroup == "line" and (end := _SENTENCE_END.search(text, start, stop)):
        stop = end.start()
    near = max(start, stop - 300)
    may_state = any(map(text[near:stop].lower().__contains__, _CONFIDENCE_WORDS))
    if may_state and (confidence := _CONFIDENCE.search(text, near, stop)):
        stop = confidence.start()
    answer = text[start:stop].rstrip(_ENDING)
    return start + len(answer) - len(answer.lstrip(WRAPPING)), start + len(answer)
