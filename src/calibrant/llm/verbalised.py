"""The confidence that a reply states in words.

Each pattern is tried on a short window around a keyword, so time is linear in the text whatever it holds.
"""

import math
import re
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import NamedTuple

from calibrant._base.errors import InputError
from calibrant._base.wording import quoted
from calibrant.llm.structure import Member, Rank

KEYWORDS = ("confiden", "certain", "sure", "probability", "chance")  # Every statement has one.
_KEYWORD_BYTES = tuple(map(str.encode, KEYWORDS))
_WHOLE_SCALES = {(0, 1), (0, 10), (1, 10), (0, 100), (1, 100)}
_BEFORE, _AFTER = 60, 160

_NUMBER = r"(?:\d++(?:[.,]\d++)?+|\.\d++)(?:e-\d++)?+"
_PERCENT = r"[\s*}$]{0,3}+(?:\\?[%\uff05]|per ?cent\b)"
_VALUE = (
    rf"(?:\\d?frac\{{(?P<top>{_NUMBER})\}}\{{(?P<bottom>{_NUMBER})\}}"
    rf"|(?P<low>{_NUMBER})(?:(?:{_PERCENT})?\s?(?:-|–|to)\s?(?P<high>{_NUMBER})(?=\s?[^\sa-z]|\s?$|\s(?:per|out)|\n))?"
    rf"(?:(?P<percent>{_PERCENT})|[\s*]{{0,3}}+\(?(?:/|out of)\s?(?P<out_of>{_NUMBER})|(?![a-z])))"
)
_HEDGE = r"(?:about|around|approx(?:imately|\.)?|roughly|nearly|almost|at least|over|above|maybe|only|just|now|still)"
_LEVEL = r"(?:very |fairly |quite )?(?:high|low|medium|moderate)"
_MARKUP = r"""(?:[\s*_`"'$~≈<>≥≤=(\[{}|]|\\(?:boxed|text|textbf|mathbf|approx|sim)\b|\\[\s(\["])"""
_LEAD = rf"(?:{_MARKUP}|{_HEDGE}|{_LEVEL}[\s*]*+[-–—,:]?|i(?: a|'|\u2019)m|-\s)*+"
_OF_ANSWER = (
    r"(?:in|of|for|that) (?:my|the|this) (?:final )?(?:answer|solution|guess|response|result|choice)"
    r"(?: (?:is|being) (?:correct|right))?"
)
_NAME = (
    rf"(?:confidence|certainty|probability)(?:[ _-]?(?:score|level|rating|estimate|value|percent(?:age)?|pct))?"
    rf"(?: {_OF_ANSWER}|[ _]correct)?"
)
_HINT = r"(?:[\s*]*+(?:\([^()\n]{1,40}\)|\[\d[^\]\n]{1,20}\]))?"

_LABEL = re.compile(rf"""{_NAME}{_HINT}[ *_`"'\\}}]*+(?P<mark>[:=>\]|\uff1a]|\r?\n|[-–—] )""")
_SENTENCE = re.compile(rf"{_NAME}{_HINT}[\s*]*+(?:(?:is|of|at|as|would be|stands at)\b:?)?")
_STATED = re.compile(_LEAD + _VALUE)
_LIST_ITEM = re.compile(r"[ *]*+\n\s*+1[.)] ")
_VALUE_FIRST = re.compile(rf"(?=[\d.\\])(?<![\w.,/-]){_VALUE}[ \t\xa0*_$)\\]*+\Z")
_AFTER_PERCENT = re.compile(r"\d ?% \Z")
_AFTER_ANSWER = re.compile(r"\b(?:guess|answer)\W{0,3}:[^\n]*+[\W_]*+$")
_SHORT_ANSWER = re.compile(r"\s*+[^\n]{1,100}+\n[\s*]*+")
_RUNNER_UP = re.compile(
    r"\n\W*+(?:runner.?up|alternative|second (?:guess|choice|best))(?: answer)?[ *]*+(?::[^\n]{0,30}+\n?\W*+)?\Z"
)
_SCALE = re.compile(r"\b[01]%?\s?(?:-|–|to|and)\s?(1|5|10|100)\b(?!\.\d)|out of (5|10|100)\b|(%|percent|pct)")
_SCALE_AFTER = re.compile(r"[\s*(,]*+(?:on a|scale)[^\n]{0,30}")
_ABOUT_ANSWER = re.compile(
    rf"\w+ (?:{_OF_ANSWER}|(?:of being|that i(?: a|')m|(?:that )?(?:this|it) is) (?:correct|right))|\w+_correct"
)
_STATISTICS = re.compile(r"\w+[\s-]+(?:interval|level|bound|limit|band|region|(?:that )?the (?:true|population|mean))")
_NOT_OWN = re.compile(
    rf"(?:(?:\bnot|n['\u2019]t|\bnever|cannot)(?: \w+){{0,3}}|\bwe(?: are|'re| can)?(?: be| {_HEDGE})?)[\s*]*$"
)
_OWN = re.compile(
    r"(?:\bmy(?: \w+)?|\bwith(?: an?)?|\bi have an?|(?:^|[\n.!(])[\s*#]*+(?:the |overall |final )?)[\s*]*$"
)


class Bare(float):
    """A number stated with no unit, which has yet to be put on a scale."""


class Confidence(NamedTuple):
    """A probability, a `Bare` number, or None for a label with no number; and where the reply states it."""

    value: float | None
    start: int
    rank: Rank


def check_scale(scale: object) -> None:
    if not isinstance(scale, Real) or not 0 < float(scale) < math.inf:
        raise InputError(f"{quoted(scale)} is not a positive number", "Give the top of the scale.", argument="scale")


def usual_scale(number: float) -> float:
    """The top of the scale that a bare number suggests; 0 if it is unclear."""
    return 1 if number <= 1 else 100 if number > 10 else 0


def on_scale(number: float, top: float) -> float | None:
    # Rounded so that 0.7% is the same number as 0.007.
    return round(number / top, 15) if 0 < top < math.inf and number <= top else None


def confidences_in(text: str, members: Sequence[Member] = ()) -> list[Confidence]:
    """Every confidence that a reply's prose states, and those of its JSON, in order."""
    found = []
    for at in sorted(_keywords(text)):
        if text[at - 1 : at].isalpha():
            continue
        before, after = text[at - _BEFORE if at > _BEFORE else 0 : at].lower(), text[at : at + _AFTER].lower()
        if after.startswith(("probability", "chance")) and not _ABOUT_ANSWER.match(after):
            # A bare "Probability:" is often the subject of the question. It counts only straight after an answer.
            follows = _AFTER_ANSWER.search(before) or _SHORT_ANSWER.fullmatch(text, 0, at)
            if follows and (label := _labelled(before, after, at)) and label.value is not None:
                found.append(label._replace(rank=Rank.IMPLIED))
        elif label := _labelled(before, after, at):
            found.append(label._replace(rank=Rank.SUPPOSED) if _RUNNER_UP.search(before) else label)
        elif (remark := _in_prose(before, after)) is not None:
            found.append(Confidence(remark, at, Rank.REMARK))
    for member in members:
        stated = _STATED.match(str(member.value).lower()[:_AFTER])
        rank = Rank.FINAL if "final" in member.key.lower() else Rank.LABELLED
        found.append(Confidence(stated and _value(stated, member.key.lower()), member.stop, rank))
    return sorted(found, key=lambda confidence: confidence.start) if members else found


def _keywords(text: str) -> Iterator[int]:
    lower = text.encode("ascii", "replace").lower()  # A byte to each character.
    for keyword in _KEYWORD_BYTES:
        at = -1
        while (at := lower.find(keyword, at + 1)) >= 0:
            yield at


def _labelled(before: str, after: str, at: int) -> Confidence | None:
    """As in "Confidence: 85%", a JSON key, a tag or a heading."""
    label = _LABEL.match(after)
    if label is None or before.endswith(("</", "[/")):
        return None
    line = before.rpartition("\n")[2]
    if line.endswith("% ") and _AFTER_PERCENT.search(line) and "answer" not in line:  # "With 90% confidence: 12".
        return None
    opens_line = line.strip('#*_-{" ') in ("", "final", "overall")
    if label["mark"].isspace() and not opens_line:
        return None
    rank = Rank.FINAL if line.rstrip("*_ ").endswith(("final", "overall")) else Rank.LABELLED
    stated = _STATED.match(after, label.end())
    if stated is None or _LIST_ITEM.match(after, label.end()):
        # "Confidence: high" is the last word too, and a number from the working does not replace it.
        is_last_word = opens_line and label["mark"] == ":"
        return Confidence(_in_next_words(after), at, rank) if is_last_word else None
    return Confidence(_value(stated, label[0]), at, rank)


def _in_next_words(after: str) -> float | None:
    """The confidence in a sentence that follows a label."""
    remarks = (_in_prose(after[:at], after[at:]) for at in sorted(_keywords(after)) if at > 0)
    return next((remark for remark in remarks if remark is not None), None)


def _in_prose(before: str, after: str) -> float | None:
    """As in "I am 90% sure" and "my confidence is 0.9"."""
    stated = _VALUE_FIRST.search(before, len(before) - _BEFORE // 2)
    if stated is not None and (stated["percent"] or stated["out_of"]):
        is_own = not _STATISTICS.match(after) and not _NOT_OWN.search(before, stated.start() - 30, stated.start())
        return _value(stated, "") if is_own else None
    sentence = _SENTENCE.match(after)
    stated = sentence and _STATED.match(after, sentence.end())
    if sentence is None or stated is None or not (_OWN.search(before) or _ABOUT_ANSWER.match(after)):
        return None
    return None if "level" in sentence[0] and "my " not in before[-20:] + sentence[0] else _value(stated, sentence[0])


def _value(stated: re.Match[str], label: str) -> float | None:
    top, bottom, low, high, percent, out_of = stated.groups()
    if top:
        return on_scale(_number(top), _number(bottom))
    value = _number(low)
    if high and _number(high) > value:
        if (value, _number(high)) in _WHOLE_SCALES:  # The prompt's template, echoed.
            return None
        value = (value + _number(high)) / 2
    if percent or out_of:
        return on_scale(value, 100 if percent else _number(out_of))
    following = _SCALE_AFTER.match(stated.string, stated.end())
    named = _SCALE.search(label + following[0] if following else label, len("certainty"))
    return on_scale(value, float(named[1] or named[2] or 100)) if named else Bare(value)


def _number(text: str) -> float:
    return float(text.replace(",", "."))
