"""The structure in a reply: blocks of reasoning, which do not count, and JSON, which is parsed as JSON."""

import json
import re
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

_TAG = re.compile(
    r"<(?:(/?)(?:think|thinking|thought|reasoning|scratchpad)>|\|channel\|>(?:analysis|(final))<\|message\|>)", re.I
)
OBJECT_START, _BETWEEN = re.compile(r'\{\s*+"'), re.compile(r"[\s:,]*")
_ANSWER_KEY = re.compile(r".*(?:answer|guess)|((?:predicted.?)?(?:choice|option|label|class)|prediction)", re.I)
_CONFIDENCE_KEY = re.compile(r"(?<![a-z])(?:confidence|certainty|(probability))", re.I)
_MOST_FAILURES, _DEEPEST = 8, 3  # Each try may read to the end of the reply.
_decode = json.JSONDecoder(parse_float=str, parse_int=str, strict=False).raw_decode


class Rank(IntEnum):
    """How firmly a reply states something. Only its firmest statements count."""

    SUPPOSED = 0
    REMARK = 1
    IMPLIED = 2
    LABELLED = 3
    FINAL = 4


class Member(NamedTuple):
    """A key of a JSON object, with its value and where the reply writes that."""

    key: str
    value: Any
    start: int
    stop: int


def without_reasoning(text: str) -> str:
    """The text with its reasoning blocks blanked, so that positions stay as they were."""
    tag = _TAG.search(text, text.find("<")) if "<" in text else None
    if tag is None:
        return text
    parts, done, thinking = [], 0, False
    while tag:
        closes = bool(tag[1] or tag[2])
        # A block may close without opening: some chat templates put the opening tag in the prompt.
        said = "" if thinking or closes else text[done : tag.start()]
        parts.append(said.ljust(tag.end() - done))
        done, thinking = tag.end(), not closes
        tag = _TAG.search(text, done)
    parts.append(" " * (len(text) - done) if thinking else text[done:])
    return "".join(parts)


def without_json(text: str) -> tuple[str, list[Member], list[Member]]:
    """The text with the objects that hold an answer or a confidence blanked; their answers; and their confidences."""
    parts, answers, confidences = [], list[Member](), list[Member]()
    done = at = failures = 0
    while failures < _MOST_FAILURES and (opening := OBJECT_START.search(text, at)):
        start = opening.start()
        try:
            at = _decode(text, start)[1]
        except (ValueError, RecursionError):
            at, failures = opening.end(), failures + 1
            if _ANSWER_KEY.match(text, at, at + 20):  # What is nested in a broken object is not the reply's answer.
                break
            continue
        answer, confidence = _stated_in(text, start, _DEEPEST)
        if answer or confidence:
            parts.append(text[done:start].ljust(at - done))
            answers += answer
            confidences += confidence
            done = at
    return "".join([*parts, text[done:]]), answers, confidences


def _stated_in(text: str, start: int, depth: int) -> tuple[list[Member], list[Member]]:
    """An object's own answer and confidence, or else those of the object that it wraps. Lists hold runners-up."""
    members = sorted(_members(text, start), key=lambda member: ("final" not in member.key.lower(), len(member.key)))
    rated = [(member, key) for member in members if (key := _CONFIDENCE_KEY.search(member.key))]
    named = [(member, key) for member in members if (key := _ANSWER_KEY.fullmatch(member.key))]
    answers = [member for member, key in named if not key[1]] or [member for member, _ in named]
    answers = [member for member in answers if not isinstance(member.value, dict)]
    # With no answer beside it, a probability is often the subject of the question.
    confidences = [member for member, key in rated if not key[1]] or [member for member, _ in rated if answers]
    if not answers and depth:
        for member in sorted(members, key=lambda member: ("final" not in member.key.lower(), member.start)):
            if isinstance(member.value, dict) and (inner := _stated_in(text, member.start, depth - 1))[0]:
                return inner[0], confidences[:1] or inner[1]
    return answers[:1], confidences[:1]


def _members(text: str, start: int) -> Iterator[Member]:
    def skipped(at: int) -> int:
        return _BETWEEN.match(text, at).end()  # type: ignore[union-attr]

    at = start + 1
    while text[at := skipped(at)] != "}":
        key, at = _decode(text, at)
        value, at = _decode(text, begin := skipped(at))
        yield Member(key, value, begin, at)
