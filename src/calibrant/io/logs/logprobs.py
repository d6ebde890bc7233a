"""A generated answer's probability, from the token log-probabilities that an API returns."""

import codecs
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from calibrant._base.errors import InputError, option
from calibrant.io.json_records import UNREADABLE, decoder, dig
from calibrant.llm.answers import Options, canonical, is_selection
from calibrant.llm.replies import extract_answer
from calibrant.llm.structure import without_reasoning
from calibrant.llm.tokens import MARKER, PAIR, Spellings, joint_probability, spellings_of, token_spelling

OVER_OPTIONS = "over the answer options"
NULL = Raw(b"null")
_Pairs = Sequence[tuple[str, float | None]]  # Of token and log-probability.
_NO_OPTION = "answer is not one of the options"
_HOW = {what: (f"of the whole {what}", f"of the {what}, length-normalised") for what in ("answer", "reply")}
_UNMEASURED = "answer token's log-probability not measured (-9999)"
_BYTES = decoder(list[int] | None)
# A probability, how it was taken and what lay outside the options; or None and the reason.
Measured = tuple[float | None, str, float | None]
NO_TOKENS = "no token log-probabilities"

_STOP_TOKENS = re.compile(r"(?:\s|<[^<>]*>)*+")
_API_KEYS = ("content", "tokens")
NUMBERS = list[float | None] | dict[str, float | None] | float | None  # One per token, or one per option.


class Alternative(Struct, gc=False):
    token: str = ""
    logprob: float | None = None
    prob: float | None = None  # llama.cpp, with post_sampling_probs.


_ALTERNATIVES = decoder(list[Alternative] | dict[str, float | None] | None)


def _logprob(entry: Alternative) -> float | None:
    return entry.logprob if entry.prob is None else math.log(entry.prob) if entry.prob > 0 else MARKER


class Token(Alternative, gc=False):
    """The bulky parts stay as text until they are needed, which is at one token of a reply."""

    bytes: Raw = NULL
    top_logprobs: Raw = NULL
    top_probs: Raw = NULL

    def alternatives(self) -> _Pairs:
        listed = decoded(self.top_logprobs if self.top_probs is NULL else self.top_probs, _ALTERNATIVES) or ()
        if isinstance(listed, dict):
            return list(listed.items())
        return list(map(PAIR, listed)) if self.prob is None else [(entry.token, _logprob(entry)) for entry in listed]


class Logprobs(Struct, gc=False):
    """The chat shape, or the parallel lists of the legacy completions API."""

    content: list[Token] | None = None
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[Raw] | None = None

    def entries(self) -> list[Token] | None:
        if self.content is not None or not self.tokens or not self.token_logprobs:
            return self.content
        tops = self.top_logprobs or [NULL] * len(self.tokens)
        return [
            Token(token, logprob, top_logprobs=top)
            for token, logprob, top in zip(self.tokens, self.token_logprobs, tops, strict=False)
        ]


def unmeasured(reason: str) -> Measured:
    return None, reason, None


ABSENT = unmeasured(NO_TOKENS)


def token_columns(measures: Iterable[Measured]) -> dict[str, Any]:
    """The ledger's columns."""
    return dict(zip(("token", "how", "outside"), zip(*measures, strict=True), strict=False))


def answer_measure(
    tokens: list[Token] | None, text: str, span: tuple[int, int], choice: str, options: Options, mode: str | None
) -> Measured:
    """The probability of the answer that was generated, which need not be the most probable one."""
    if not tokens:
        return ABSENT
    own = tokens if len(tokens) == 1 and tokens[0].token == text else _tokens_within(tokens, text, *span)
    if not own or span[0] == span[1]:
        return unmeasured("answer not found among the tokens")
    if options and mode in (None, "options") and (choice in options or not is_selection(choice, options)):
        token = own[1] if len(own) > 1 and own[0].token.strip() in ("(", "[") else own[0]
        listed = token.alternatives()
        if len(listed) > 1:  # Alone, the token would get the whole of the options' probability.
            return _over_options(token, listed, choice, spellings_of(options))
    if mode == "options":
        return unmeasured("no top log-probabilities" if options else f"no answer options (pass {option('choices')})")
    return of_tokens(list(map(_logprob, own)), mode, "answer")


def of_tokens(logprobs: list[float | None], mode: str | None, what: str) -> Measured:
    probability = joint_probability(logprobs, mode == "normalised")
    if probability is None:
        return unmeasured(_UNMEASURED)
    return probability, _HOW[what][mode == "normalised"], None


def _over_options(token: Token, listed: _Pairs, choice: str, spellings: Spellings) -> Measured:
    if (place := spellings.places.get(choice)) is None:
        return unmeasured(_NO_OPTION)
    if spellings[token.token] != place:
        return unmeasured("answer's first token does not tell the options apart")
    if (logprob := _logprob(token)) is None or logprob <= MARKER:
        return unmeasured(_UNMEASURED)
    is_listed = listed[0][0] == token.token or token.token in dict(listed)
    return share(spellings.masses(listed if is_listed else [*listed, (token.token, logprob)]), place)


def share(masses: list[float], place: int | None) -> Measured:
    """One option's share of the probability on them all."""
    if place is None or not masses[place]:
        return unmeasured(_NO_OPTION if place is None else _UNMEASURED)
    total = sum(masses)
    return masses[place] / total, OVER_OPTIONS, 1 - total if total < 1 else 0.0


def _tokens_within(tokens: list[Token], text: str, start: int, stop: int) -> list[Token]:
    pieces = [token.token for token in tokens]
    spelled = "".join(pieces)
    # The tokens may also cover reasoning that the reply's text leaves out.
    said = without_reasoning(spelled).lstrip()
    shift = len(spelled) - len(said) if said.startswith(text) else _last_place(text, spelled)
    if shift < 0:  # A character that spans tokens is whole only in their bytes.
        reader = codecs.getincrementaldecoder("utf-8")("replace")
        written = [decoded(token.bytes, _BYTES) for token in tokens]
        pieces = [
            piece if own is None else reader.decode(bytes(byte & 255 for byte in own))
            for piece, own in zip(pieces, written, strict=True)
        ]
        spelled = "".join(pieces)
        shift = _last_place(text, spelled)
    if shift < 0:
        return []
    start, stop, end, own = start + shift, stop + shift, len(spelled), []
    for place in range(len(tokens) - 1, -1, -1):  # Answers come last.
        if end < start:
            break
        begin = end - len(pieces[place])
        if begin < stop and (end > start or begin == end):
            own.append(tokens[place])
        end = begin
    return own[::-1]


def _last_place(part: str, text: str) -> int:
    """Where `part` ends the text, but for stop tokens; or -1. `rfind` is quadratic on a reply that repeats itself."""
    at = text[::-1].find(part[::-1])
    return len(text) - len(part) - at if at >= 0 and _STOP_TOKENS.fullmatch(text, len(text) - at) else -1


def as_sampled(tokens: list[Token], text: str) -> list[Token]:
    """The tokens that spell a reply, from a log that holds the likeliest token at each place and its rivals."""
    sampled, at = [], 0
    for token in tokens:
        rivals = [(token.token, token.logprob), *sorted(token.alternatives(), key=lambda pair: -len(pair[0]))]
        if (own := next((pair for pair in rivals if pair[0] and text.startswith(pair[0], at)), None)) is None:
            break
        sampled.append(Token(*own, top_logprobs=token.top_logprobs))
        at += len(own[0])
    return sampled if text and at == len(text) else tokens


def decoded(text: Raw, reader: msgspec.json.Decoder[Any]) -> Any:
    try:
        return reader.decode(text)
    except UNREADABLE as error:
        raise InputError(f"a token's details cannot be read ({error})", "Fix or remove its record.") from None


_OBJECT, _ENTRIES = Logprobs | None, list[Token] | None


def form_of(logprobs: Any) -> Any:
    """The type to decode the field as; None if this record does not show it."""
    if isinstance(logprobs, dict) and any(isinstance(logprobs.get(key, 0), list | None) for key in _API_KEYS):
        return _OBJECT
    if isinstance(dig(logprobs, "0"), dict):
        return _ENTRIES
    return NUMBERS if logprobs else None


def tokens_of(logprobs: Sequence[Any], form: Any) -> Sequence[list[Token] | None] | None:
    return [own and own.entries() for own in logprobs] if form is _OBJECT else logprobs if form is _ENTRIES else None


def spelled_reply(logprobs: Any, options: Options) -> str:
    """The reply, where only its tokens or the options' log-probabilities were logged."""
    if isinstance(logprobs, dict):
        options, masses = _masses(logprobs, options)
        return options[masses.index(max(masses))] if any(masses) else ""
    entries = logprobs.entries() if isinstance(logprobs, Logprobs) else logprobs
    return "".join(entry.token for entry in entries if isinstance(entry, Token)) if isinstance(entries, list) else ""


def measure_numbers(numbers: Any, text: str, options: Options, mode: str | None) -> Measured:
    is_by_option = isinstance(numbers, dict)
    if not numbers and numbers != 0:
        return ABSENT
    if mode is not None and is_by_option != (mode == "options"):
        return unmeasured(f"log-probabilities do not suit {option('tokens', mode)}")
    if not is_by_option:
        return of_tokens(numbers if isinstance(numbers, list) else [numbers], mode, "reply")
    options, masses = _masses(numbers, options)
    return share(masses, spellings_of(options).places.get(canonical(extract_answer(text), options)))


def _masses(numbers: dict[str, float | None], options: Options) -> tuple[Options, list[float]]:
    """Where the log has no options, the tokens that a record lists are its own."""
    options = options or tuple(dict.fromkeys(filter(None, map(token_spelling, numbers))))
    return options, spellings_of(options).masses(numbers.items())
