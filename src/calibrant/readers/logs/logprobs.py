"""A generated answer's probability, from the token log-probabilities that an API returns."""

import codecs
import math
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from calibrant.llm.reasoning import without_reasoning
from calibrant.llm.spelling import Options
from calibrant.llm.tokens import MARKER, PAIR, Spellings, joint_probability, spellings_of
from calibrant.predictions import InputError
from calibrant.readers.logs.records import UNREADABLE, decoder

OVER_OPTIONS = "over the answer options"
_NULL = Raw(b"null")
_Pairs = Sequence[tuple[str, float | None]]  # Of token and log-probability.
_NO_OPTION = "answer is not one of the options"
_HOW = {what: (f"of the whole {what}", f"of the {what}, length-normalised") for what in ("answer", "reply")}
_UNMEASURED = "answer token's log-probability not measured (-9999)"


class Alternative(Struct, gc=False):
    token: str = ""
    logprob: float | None = None
    prob: float | None = None  # llama.cpp, with post_sampling_probs.


_ALTERNATIVES = decoder(list[Alternative] | dict[str, float | None] | None)
_BYTES = decoder(list[int] | None)


def _logprob(entry: Alternative) -> float | None:
    return entry.logprob if entry.prob is None else math.log(entry.prob) if entry.prob > 0 else MARKER


class Token(Alternative, gc=False):
    """The bulky parts stay as text until they are needed, which is at one token of a reply."""

    bytes: Raw = _NULL
    top_logprobs: Raw = _NULL
    top_probs: Raw = _NULL

    def alternatives(self) -> _Pairs:
        listed = _decoded(self.top_logprobs if self.top_probs is _NULL else self.top_probs, _ALTERNATIVES) or ()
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
        tops = self.top_logprobs or [_NULL] * len(self.tokens)
        return [
            Token(token, logprob, top_logprobs=top)
            for token, logprob, top in zip(self.tokens, self.token_logprobs, tops, strict=False)
        ]


# A probability, how it was taken and what lay outside the options; or None and the reason.
Measured = tuple[float | None, str, float | None]


def unmeasured(reason: str) -> Measured:
    return None, reason, None


NO_TOKENS = "no token log-probabilities"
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
    if options and mode in (None, "options"):
        token = own[1] if len(own) > 1 and own[0].token.strip() in ("(", "[") else own[0]
        listed = token.alternatives()
        if len(listed) > 1:  # Alone, the token would get the whole of the options' probability.
            return _over_options(token, listed, choice, spellings_of(options))
    if mode == "options":
        return unmeasured("no top log-probabilities" if options else "no answer options (pass --choices)")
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
        written = [_decoded(token.bytes, _BYTES) for token in tokens]
        pieces = [
            piece if own is None else reader.decode(bytes(byte & 255 for byte in own))
            for piece, own in zip(pieces, written, strict=True)
        ]
        spelled = "".join(pieces)
        shift = _last_place(text, spelled)
    if shift < 0:
        found = _last_place(text[start:stop], spelled)
        if found < 0:
            return []
        shift = found - start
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
    """As `rfind`, which takes quadratic time on a reply that repeats itself."""
    at = text[::-1].find(part[::-1])
    return at if at < 0 else len(text) - len(part) - at


def _decoded(text: Raw, reader: msgspec.json.Decoder[Any]) -> Any:
    try:
        return reader.decode(text)
    except UNREADABLE as error:
        raise InputError(f"a token's details cannot be read ({error})", "Fix or remove its record.") from None
