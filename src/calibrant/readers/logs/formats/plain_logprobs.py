"""The log-probabilities in JSON Lines: an API's object, its entries, or numbers alone."""

from collections.abc import Sequence
from typing import Any

from calibrant.llm.answers import extract_answer
from calibrant.llm.spelling import Options, canonical
from calibrant.llm.tokens import spellings_of, token_spelling
from calibrant.readers.logs.logprobs import ABSENT, Logprobs, Measured, Token, of_tokens, share, unmeasured
from calibrant.readers.logs.records import dig

_API_KEYS = ("content", "tokens")
_OBJECT, _ENTRIES = Logprobs | None, list[Token] | None
NUMBERS = list[float | None] | dict[str, float | None] | float | None  # One per token, or one per option.


def form_of(logprobs: Any) -> Any:
    """The type to decode the field as; None if this record does not show it."""
    if isinstance(logprobs, dict) and any(isinstance(logprobs.get(key, 0), list | None) for key in _API_KEYS):
        return _OBJECT
    if isinstance(dig(logprobs, "0"), dict):
        return _ENTRIES
    return NUMBERS if logprobs else None


def tokens_of(logprobs: Sequence[Any], form: Any) -> Sequence[list[Token] | None] | None:
    return [own and own.entries() for own in logprobs] if form is _OBJECT else logprobs if form is _ENTRIES else None


def spelled(logprobs: Any, options: Options) -> str:
    """The reply, where only its tokens or the options' log-probabilities were logged."""
    if isinstance(logprobs, dict):
        options, masses = _masses(logprobs, options)
        return options[masses.index(max(masses))] if any(masses) else ""
    entries = logprobs.entries() if isinstance(logprobs, Logprobs) else logprobs
    return "".join(entry.token for entry in entries if isinstance(entry, Token)) if isinstance(entries, list) else ""


def measure(numbers: Any, text: str, options: Options, mode: str | None) -> Measured:
    is_by_option = isinstance(numbers, dict)
    if not numbers and numbers != 0:
        return ABSENT
    if mode is not None and is_by_option != (mode == "options"):
        return unmeasured(f"log-probabilities do not suit --tokens {mode}")
    if not is_by_option:
        return of_tokens(numbers if isinstance(numbers, list) else [numbers], mode, "reply")
    options, masses = _masses(numbers, options)
    return share(masses, spellings_of(options).places.get(canonical(extract_answer(text), options)))


def _masses(numbers: dict[str, float | None], options: Options) -> tuple[Options, list[float]]:
    """Where the log has no options, the tokens that a record lists are its own."""
    options = options or tuple(dict.fromkeys(filter(None, map(token_spelling, numbers))))
    return options, spellings_of(options).masses(numbers.items())
