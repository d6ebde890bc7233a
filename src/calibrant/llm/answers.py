"""The answers that a reply gives, and their normal spelling."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from calibrant.llm.structure import Member, Rank

Options = tuple[str, ...]  # A question's answer options, normalised; empty for a free answer.
LETTERS = tuple("abcdefghijklmnopqrstuvwxyz")

WRAPPING = " \t\r\n*_`\"'$\u201c\u201d\u2018\u2019"
_LATEX = re.compile(r"\\(?:boxed|text|textbf|mathrm)\{(.*)\}|\\\((.*)\\\)|[(\[](\w+)[)\]]|(\w)\)", re.S)
_DECIMAL = re.compile(r"([-+]?)\$?(\d{1,3}(?:,\d{3})+|\d*)(?:\.(\d+))?")
_LETTERED = re.compile(r"\(?(\w+)(?:[).:,]\s|\s[-–(]|\n)")
_OR = r"(?:and|or|maybe|possibly|perhaps)\b"
_SEVERAL = re.compile(rf"\(?\w(?:(?:[\s,;/&+()]|{_OR})++\w\b(?!\ (?!{_OR})\w\w|['.-]\w))++")
_ALSO = re.compile(r"(?:\b(?:and|or)|[,;\n]) ?\(?(\w)(?:\)|\. \w)")  # As in "A) Paris or C) Rome".
_JOINER = re.compile(r"(?<=[^\W\d_]{2})[-_](?=[^\W\d_]{2})")
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)} | {0x2212: ord("-")}  # Full-width forms, and minus.
_LONGEST_COMPOSED = 1000  # Composing a run of accents takes quadratic time.

MARKS = ("nswer", "NSWER", "uess", "\\boxed{", "#### ")
_MARKED = re.compile(
    r"""(?:nswer|uess)(?:\\?["']\s?:\s*+(?:"(?P<json>(?:[^"\\\n]|\\.){0,300}+)"|(?P<bare>[^\s,}]{1,300}))"""
    r"""|>\s*+(?P<tag>[^<]{1,300}+)</"""
    r"""|(?:[*_ ]{0,3}+[:\uff1a]"""
    r"""|(?:(?<=\#\ answer)|(?<=\*answer)\*\*|(?<=\#\ final\ answer))\ ?\r?\n"""
    r"""|(?<!this\ answer)(?P<is>\sis)\b(?!\ (?:based|correct\ \w|supported|derived)):?)"""
    r"""[\s*_]{0,40}+(?P<line>[^\n]{1,300}))"""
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
FULL_STOP = r"\.(?<!\b(?!No)[A-Z][a-z]\.)(?<!\b[A-Z]\.)"  # Not that of "St. Louis" or of an initial.
_SENTENCE_END = re.compile(rf"{FULL_STOP}\s+[A-Z]| (?:because|since)\b")
# "My confidence in this answer is 90%" names no answer.
_ABOUT_CONFIDENCE = re.compile(r"(?:onfidence (?:in|for)|robability that) (?:[\w*]+ ){0,3}[\w*]+$")
# What may stand before the word "answer" in a label. Any other word, as in "Alternative answer:", makes it a remark.
_LEAD_IN = re.compile(
    r"(?:^|[^\w\s*-]|\n|\d)[\s*_-]*+(?:(?:my|the|so|best|exact|correct|short|final|corrected|revised)[\s*_]++)*+"
    r"(?:a|g|final_?a)\Z",
    re.I,
)
_FINAL = re.compile(r"final[\s*_]*+[ag]\Z", re.I)
_SUPPOSING = re.compile(r"\b(?:if|whether|suppose|assume|unless) (?:\w+ ){1,2}a\Z", re.I)
_WORKING = re.compile(
    r"(?:let(?:'s| us| me)|first,|step 1|to (?:find|solve|determine)|we (?:need|have))\b|.{120}", re.I
)
_ENDING = WRAPPING + ".,;"

Equivalent = Callable[[str, str], bool]


class Answer(NamedTuple):
    """An answer, and where the reply writes it."""

    text: str
    start: int
    stop: int
    rank: Rank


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
    text = (text if text.isascii() else text.translate(_NARROW)).casefold()
    number = _DECIMAL.fullmatch(text)
    if number and (number[2] or number[3]):
        size = f"{number[2].replace(',', '').lstrip('0') or 0}.{number[3] or ''}".rstrip("0").rstrip(".")
        return f"-{size}" if number[1] == "-" and size != "0" else size
    words = _JOINER.sub(" ", text).split()
    has_article = len(words) > 1 and words[0] in ("the", "a", "an") and words[1].isalpha()
    has_article = has_article and words[1] not in ("and", "or") and (len(words[1]) > 1 or words[0] != "a")
    return " ".join(words[has_article:]) or str(answer).strip()


def canonical(answer: str, options: Options = ()) -> str:
    """A normalised answer. Where these are options, "B) Paris" is "b", and "C and A" is "a, c"."""
    normal = normalise_answer(answer)
    if not options or normal in options:
        return normal
    plain = answer.replace("*", "")
    if (several := _SEVERAL.match(plain)) and is_selection(
        named := _in_order(re.findall(r"\b\w\b", several[0])), options
    ):
        return named
    if (lettered := _LETTERED.match(plain)) and lettered[1].casefold() in options:
        return _in_order([lettered[1], *(other for other in _ALSO.findall(plain) if other.casefold() in options)])
    return normal


def _in_order(options: list[str]) -> str:
    return ", ".join(sorted({option.casefold() for option in options}))


def is_selection(normal: str, options: Options) -> bool:
    """Whether a canonical answer is one of the options, or several."""
    return normal in options or all(part in options for part in normal.split(", "))


def answers_in(text: str, members: Sequence[Member] = ()) -> list[Answer]:
    """Every answer that a reply's prose marks, and those of its JSON, in order."""
    found: list[Answer] = []
    for at in sorted(_marks(text)):
        if not (marked := _MARKED.match(text, at)) or _is_about_confidence(text, at):
            continue
        start, stop = _trimmed(text, marked)
        if start == stop:
            continue
        answer = Answer(text[start:stop], start, stop, _rank(text, marked, start))
        if found and _leads_to(found[-1], marked):
            answer = answer._replace(rank=max(answer.rank, found.pop().rank))
        found.append(answer)
    return sorted([*found, *map(_of_member, members)], key=lambda answer: answer.start) if members else found


def _marks(text: str) -> Iterator[int]:
    for mark in MARKS:
        at = -1
        while (at := text.find(mark, at + 1)) >= 0:
            yield at


def _rank(text: str, marked: re.Match[str], start: int) -> Rank:
    before = text[max(marked.start() - 30, 0) : marked.start()]
    if _FINAL.search(before) or (marked["box"] and "final answer" in before.lower()):
        return Rank.FINAL
    if marked["is"]:
        return Rank.SUPPOSED if _SUPPOSING.search(before) or text.startswith("not ", start) else Rank.REMARK
    return Rank.LABELLED if marked["box"] or marked["hashes"] or _LEAD_IN.search(before) else Rank.REMARK


def _leads_to(earlier: Answer, marked: re.Match[str]) -> bool:
    """Whether what an earlier mark introduced was the working, or a sentence around this answer."""
    is_sentence = earlier.text.count(" ") > 1 and not marked.string.endswith("boxed{", 0, earlier.start)
    return marked.start() < earlier.stop or bool(_WORKING.match(earlier.text) or (marked["box"] and is_sentence))


def _of_member(member: Member) -> Answer:
    values = member.value if isinstance(member.value, list) else [member.value]
    text, quote = ", ".join(str(value) for value in values if value is not None), isinstance(member.value, str)
    quote = quote and member.stop - member.start > len(text)  # Numbers are kept as they were written.
    rank = Rank.FINAL if "final" in member.key.lower() else Rank.LABELLED
    return Answer(text.strip(), member.start + quote, member.stop - quote, rank)


def unmarked(text: str) -> Answer:
    """The whole of a reply that marks no answer, less its statement of confidence."""
    start, stop = _trimmed(text, None)
    return Answer(text[start:stop], start, stop, Rank.REMARK)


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


def merged(answers: Sequence[str], normal: Sequence[str], equivalent: Equivalent) -> list[str]:
    """The normal forms, with each answer's replaced by that of the first answer that means the same."""
    leaders: dict[str, str] = {}
    groups = {"": ""}
    for answer, spelling in zip(answers, normal, strict=True):
        if spelling not in groups:
            groups[spelling] = next((name for name, first in leaders.items() if equivalent(first, answer)), spelling)
            leaders.setdefault(groups[spelling], answer)
    return [groups[spelling] for spelling in normal]
