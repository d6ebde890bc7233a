"""Agreement across samples."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Number

from calibrant.llm.answers import extract_answer
from calibrant.llm.spelling import normalise_answer
from calibrant.predictions.errors import InputError, quoted

Equivalent = Callable[[str, str], bool]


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
