"""The answer in a reply, its normal spelling, and the agreement among several."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Number

from calibrant._base.errors import InputError
from calibrant._base.wording import quoted

_TAG = re.compile(
    r"<(?:(/?)(?:think|thinking|thought|reasoning|scratchpad)>|\|channel\|>(?:analysis|(final))<\|message\|>)", re.I
)

Options = tuple[str, ...]  # A question's answer options, normalised; empty for a free answer.

WRAPPING = " \t\r\n*_`\"'$\u201c\u201d\u2018\u2019"
_LATEX = re.compile(r"\\(?:boxed|text|textbf|mathrm)\{(.*)\}|\\\((.*)\\\)|[(\[](\w+)[)\]]|(\w)\)", re.S)
_DECIMAL = re.compile(r"([-+]?)\$?(\d{1,3}(?:,\d{3})+|\d*)(?:\.(\d+))?")
_LETTERED = re.compile(r"\(?(\w+)(?:[).:,]\s|\s[-–(]|\n)")
_LONGEST_COMPOSED = 1000  # Composing a run of accents takes quadratic time.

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

Equivalent = Callable[[str, str], bool]


def without_reasoning(text: str) -> str:
    """The text with its reasoning blocks blanked, so that positions stay as they were."""
    if "<" not in text:
        return text
    parts, done, thinking = [], 0, False
    for tag in _TAG.finditer(text, text.index("<")):
        closes = bool(tag[1] or tag[2])
        # A block may close without opening: some chat templates put the opening tag in the prompt.
        said = "" if thinking or closes else text[done : tag.start()]
        parts.append(said.ljust(tag.end() - done))
        done, thinking = tag.end(), not closes
    parts.append(" " * (len(text) - done) if thinking else text[done:])
    return "".join(parts)


def normalise_answer(answer: object) -> str:
    """An answer without case, Markdown, quotes, a leading article or a closing full stop; 1,000.0 becomes 1000.

    Returns:
        Text that is equal for answers that differ only in these ways.

    >>> normalise_answer("**The Nile.**")
    'nile'
    """
    text = str(answer)
    if text.isalnum() and text.isascii() and text[0] != "0":
        return text.lower()
    text = text.lstrip(WRAPPING).rstrip(WRAPPING + ".")
    for _ in range(3):
        if not (wrapped := _LATEX.fullmatch(text)):
            break
        text = wrapped[wrapped.lastindex or 0].strip(WRAPPING)
    if len(text) <= _LONGEST_COMPOSED:
        text = unicodedata.normalize("NFC", text)
    text = text.casefold().replace("−", "-")
    number = _DECIMAL.fullmatch(text)
    if number and (number[2] or number[3]):
        size = f"{number[2].replace(',', '').lstrip('0') or 0}.{number[3] or ''}".rstrip("0").rstrip(".")
        return f"-{size}" if number[1] == "-" and size != "0" else size
    words = text.split()
    has_article = (
        len(words) > 1 and words[0] in ("the", "a", "an") and words[1].isalpha() and words[1] not in ("and", "or")
    )
    return " ".join(words[has_article:]) or str(answer).strip()


def canonical(answer: str, options: Options = ()) -> str:
    """A normalised answer; "B) Paris" is "b" where that is one of the options."""
    normal = normalise_answer(answer)
    if options and normal not in options and (lettered := _LETTERED.match(answer.replace("*", ""))):
        return option if (option := lettered[1].casefold()) in options else normal
    return normal


def extract_answer(reply: str) -> str:
    r"""A reply's final answer: what follows "Answer:" or "the answer is", or stands in a tag, JSON or \boxed{}.

    Without any of these it is the whole reply, less its reasoning blocks and its statement of confidence.

    Returns:
        The answer as the reply wrote it.

    >>> extract_answer("Four is even. Answer: B")
    'B'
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


@dataclass(frozen=True)
class Agreement:
    """The majority answer, as it was first written, and its share of all the samples.

    Both are None where no sample gave an answer. Judge `answer`, not the first sample, when scoring `confidence`.
    """

    answer: str | None
    confidence: float | None
    n_samples: int


def agreement(samples: Iterable[object], *, equivalent: Equivalent | None = None) -> Agreement:
    """The share of samples that give the most common answer. The first seen wins a tie.

    Args:
        samples: Replies, or bare answers, to one question. A missing or empty one counts in the total but cannot win.
        equivalent: Says whether two answers mean the same. It is asked only about answers that differ after
            normalising, and each answer joins the first group whose first member it matches.

    Returns:
        An `Agreement`, with the answer and its share.

    >>> agreement(["4", "4.0", "5", "4"]).confidence
    0.75
    """
    if isinstance(samples, (str, bytes, dict)) or not hasattr(samples, "__iter__"):
        raise InputError(f"{quoted(samples)} is not a list", "Pass a list of the samples.", argument="samples")
    answers = [extract_answer(sample if sample.__class__ is str else _text(sample)) for sample in samples]
    if len(answers) < 2:
        raise InputError("agreement needs at least two", "Sample each question several times.", argument="samples")
    normal = list(map(normalise_answer, answers))
    if equivalent is not None:
        normal = merged(answers, normal, equivalent)
    votes = dict.fromkeys(normal, 0)
    for spelling in normal:
        votes[spelling] += 1
    votes.pop("", None)
    if not votes:
        return Agreement(None, None, len(answers))
    winner = max(votes, key=votes.__getitem__)
    return Agreement(answers[normal.index(winner)], votes[winner] / len(answers), len(answers))


def _text(sample: object) -> str:
    if sample is not None and not isinstance(sample, (str, Number)):
        raise InputError(f"{quoted(sample)} is not text or a number", "Pass each reply's text.", argument="samples")
    return "" if sample is None or sample != sample else str(sample)


def merged(answers: Sequence[str], normal: Sequence[str], equivalent: Equivalent) -> list[str]:
    """The normal forms, with each answer's replaced by that of the first answer that means the same."""
    leaders: dict[str, str] = {}
    groups = {"": ""}
    for answer, spelling in zip(answers, normal, strict=True):
        if spelling not in groups:
            groups[spelling] = next((name for name, first in leaders.items() if equivalent(first, answer)), spelling)
            leaders.setdefault(groups[spelling], answer)
    return [groups[spelling] for spelling in normal]
