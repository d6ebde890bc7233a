"""Confidence from token log-probabilities."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter, itemgetter
from typing import Any

from calibrant._base.errors import InputError
from calibrant._base.wording import listed, quoted
from calibrant.llm.answers import Options, normalise_answer

# Servers write this, or something lower, for a token whose probability they did not measure.
MARKER = -9999.0
PAIR, _PAIR_OF_ITEMS = attrgetter("token", "logprob"), itemgetter("token", "logprob")
_ROUNDING = 1e-3
_MISSHAPEN = (TypeError, AttributeError, KeyError, OverflowError)


@dataclass(frozen=True)
class OptionProbabilities:
    """Each option's share of the probability on all options, and the probability that went to other tokens."""

    probabilities: dict[str, float]
    outside: float


def option_probabilities(top_logprobs: Any, options: Sequence[str]) -> OptionProbabilities | None:
    """The probabilities of the answer options at one position; None if no option is among the tokens.

    Spellings of an option, such as "A", " A" and "(a", are added together. An option that is not listed gets 0.

    Args:
        top_logprobs: A mapping of token to log-probability, or the API's list of entries that hold both.
        options: The answers to choose from.

    Returns:
        An `OptionProbabilities`, in which the options share a probability of 1.

    >>> option_probabilities({"A": -1.0, " B": -1.0}, ["A", "B"]).probabilities
    {'A': 0.5, 'B': 0.5}
    """
    if isinstance(options, str) and not (options.isalpha() and options.isupper()):
        raise InputError(f"{quoted(options)} is one text", "Pass a list of the options.", argument="options")
    try:
        names = tuple(options)
        spellings = _spellings_as_written(*names)
    except TypeError:
        raise InputError(f"{quoted(options)} is not a list of answers", argument="options") from None
    try:
        masses = spellings.masses(top_logprobs.items() if hasattr(top_logprobs, "items") else _pairs(top_logprobs))
    except _MISSHAPEN:
        raise _misshapen(top_logprobs, "top_logprobs", "a mapping of token to log-probability") from None
    if not (total := sum(masses)):
        return None
    shares = {name: mass / total for name, mass in zip(names, masses, strict=True)}
    return OptionProbabilities(shares, max(1 - total, 0.0))


def _pairs(entries: Sequence[Any]) -> Iterable[tuple[str, float | None]]:
    return map(_PAIR_OF_ITEMS if len(entries) and hasattr(entries[0], "items") else PAIR, entries)


def answer_probability(logprobs: Iterable[Any], *, length_normalised: bool = False) -> float | None:
    """The product of an answer's token probabilities, or their geometric mean; None if one was not measured.

    Args:
        logprobs: The log-probabilities of the answer's tokens, or the API's entries that hold them.
        length_normalised: Take the geometric mean, so that long answers do not score low for their length.

    Returns:
        A probability, or None.

    >>> round(answer_probability([-0.1, -0.2]), 4)
    0.7408
    """
    try:
        values = logprobs.tolist() if hasattr(logprobs, "tolist") else list(logprobs)
        if values and not isinstance(values[0], float):
            values = list(map(_logprob, values))
        return joint_probability(values, length_normalised)
    except _MISSHAPEN:
        raise _misshapen(logprobs, "logprobs", "one number per token") from None


def _logprob(entry: Any) -> Any:
    return entry["logprob"] if hasattr(entry, "items") else getattr(entry, "logprob", entry)


def joint_probability(logprobs: Sequence[Any], length_normalised: bool) -> float | None:
    try:
        total = sum(logprobs)
    except TypeError:
        if None in logprobs:
            return None
        raise
    if not logprobs or math.isnan(total) or (total <= MARKER and min(logprobs) <= MARKER):
        return None
    if (largest := max(logprobs)) > _ROUNDING:
        raise _not_a_logprob(largest)
    return math.exp(min(total / len(logprobs) if length_normalised else total, 0))


def normal_options(options: Sequence[object]) -> Options:
    normal = tuple(map(normalise_answer, options))
    if len(set(normal)) < max(len(normal), 2) or "" in normal:
        raise InputError(f"the options {listed(options)} are not two or more different answers", "List each once.")
    return normal


def token_spelling(token: str) -> str:
    """Without the markup that a tokenizer may join to an answer, as in ">B". The last two stand for a space."""
    return normalise_answer(token.lstrip(' ([{>:="*\u0120\u2581').rstrip('</},"'))


class Spellings(dict[str, int | None]):
    """For each token seen so far, the place of the option that it spells, or of the only one that it begins."""

    def __init__(self, options: Options) -> None:
        self.places = {option: place for place, option in enumerate(options)}

    def __missing__(self, token: str) -> int | None:
        spelling = token_spelling(token)
        place = self.places.get(spelling)
        if place is None and len(spelling) > 1:
            begun = [place for option, place in self.places.items() if option.startswith(spelling)]
            place = begun[0] if len(begun) == 1 else None
        self[token] = place
        return place

    def masses(self, pairs: Iterable[tuple[str, float | None]]) -> list[float]:
        """The probability on each option, from pairs of token and log-probability."""
        masses = [0.0] * len(self.places)
        for token, logprob in pairs:
            if (place := self[token]) is not None and logprob is not None and logprob > MARKER:
                if logprob > _ROUNDING:
                    raise _not_a_logprob(logprob)
                masses[place] += math.exp(logprob)
        return masses


spellings_of = lru_cache(maxsize=32)(Spellings)


@lru_cache(maxsize=32, typed=True)
def _spellings_as_written(*options: object) -> Spellings:
    return Spellings(normal_options(options))


def _misshapen(given: object, argument: str, usual: str) -> InputError:
    remedy = f"Pass {usual}, or the API's list of entries that hold a token and its logprob."
    return InputError(f"{quoted(given)} cannot be read", remedy, argument=argument)


def _not_a_logprob(value: float) -> InputError:
    remedy = "Log log-probabilities, not probabilities or logits (in vLLM, --logprobs-mode raw_logprobs)."
    return InputError(f"a token's log-probability is {value:.4g}, which is above 0", remedy)
