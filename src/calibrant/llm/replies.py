"""What a reply says: the answer that counts, and the confidence that belongs to that answer."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from numbers import Number
from typing import Literal, NamedTuple, TypeVar

from calibrant._base.errors import InputError, check_choice
from calibrant._base.wording import quoted
from calibrant.llm.answers import LETTERS, Answer, Equivalent, answers_in, canonical, merged, normalise_answer, unmarked
from calibrant.llm.structure import Rank, without_json, without_reasoning
from calibrant.llm.verbalised import Bare, Confidence, check_scale, confidences_in, on_scale, usual_scale

Statement = Literal["first", "last"]
STATEMENTS = ("first", "last")
_Stated = TypeVar("_Stated", Answer, Confidence)
_SHORT = 60  # Replies up to this length repeat often enough to be worth remembering.
_CLAUSE_END = re.compile(r"[\n;]|[.,] | (?:and|but|while) ")


class Said(NamedTuple):
    """One reply, read.

    Attributes:
        answer: As the reply wrote it, from `start` to `stop`.
        confidence: A probability, a `Bare` number, or None.
        n_marked, n_stated: How many answers it marks, and how many confidences it states. With no mark, the answer
            is the whole reply.
        answers_conflict, confidences_conflict: Whether the reply gives others as firmly, so that `statement` chose.
    """

    answer: str
    start: int
    stop: int
    confidence: float | None
    n_marked: int
    n_stated: int
    answers_conflict: bool
    confidences_conflict: bool


def read_reply(reply: str, statement: str = "last") -> Said:
    """The firmest of a reply's answers and confidences; among equals, the first or the last."""
    whole = without_reasoning(reply)
    prose, json_answers, json_confidences = without_json(whole) if "{" in whole else (whole, [], [])
    answers, stated = answers_in(prose, json_answers), confidences_in(prose, json_confidences)
    place, rivals = 0 if statement == "first" else -1, _firmest(answers)
    answer = rivals[place] if rivals else unmarked(whole)
    n_stated = len(stated)
    if len(answers) > 1 and stated:
        stated = _belonging(answer, answers, stated)
    stated = _firmest(stated)
    if len(stated) > 1:
        stated = _about(answer.text, prose, stated)
    return Said(
        answer.text,
        answer.start,
        answer.stop,
        stated[place].value if stated else None,
        len(answers),
        n_stated,
        len(rivals) > 1 and len({canonical(rival.text, LETTERS) for rival in rivals}) > 1,
        len(stated) > 1 and len({_size(confidence.value) for confidence in stated}) > 1,
    )


_remembered = lru_cache(maxsize=4096)(read_reply)


def _size(value: float | None) -> float | None:
    return on_scale(value, usual_scale(value) or 10) if isinstance(value, Bare) else value


def _firmest(statements: list[_Stated]) -> list[_Stated]:
    if len(statements) < 2:
        return statements
    top = max(statement.rank for statement in statements)
    return [statement for statement in statements if statement.rank == top]


def _belonging(answer: Answer, answers: list[Answer], stated: list[Confidence]) -> list[Confidence]:
    """The confidences that are not another answer's. Those of a final answer replace any that came before it."""
    own = canonical(answer.text, LETTERS)
    labelled = [other for other in answers if other.rank >= Rank.LABELLED and canonical(other.text, LETTERS) != own]
    low = max((other.start for other in labelled if other.start < answer.start), default=-1)
    high = min((other.start for other in labelled if other.start > answer.start), default=float("inf"))
    between = [confidence for confidence in stated if low < confidence.start < high]
    if _firmest(stated)[0].start < answers[0].start and high < float("inf"):  # Each comes before its answer.
        return [confidence for confidence in between if confidence.start < answer.start]
    after = [confidence for confidence in between if confidence.start > answer.start]
    if low >= 0 and _firmest(stated)[0].start > answers[0].start:
        return after
    is_replaced = answer.rank == Rank.FINAL and any(confidence.rank >= Rank.LABELLED for confidence in after)
    return after if is_replaced else between


def _about(answer: str, text: str, stated: list[Confidence]) -> list[Confidence]:
    """The highest, if only it names the answer, as in "70% sure it is A and 30% sure it is B"; or else them all."""

    def names_answer(at: int) -> bool:
        clause = _CLAUSE_END.split(text[max(at - 80, 0) : at])[-1] + _CLAUSE_END.split(text[at : at + 80])[0]
        return answer in clause and re.search(rf"(?<!\w){re.escape(answer)}(?![\w%])", clause) is not None

    naming = [confidence for confidence in stated if answer and names_answer(confidence.start)]
    is_highest = naming == [max(stated, key=lambda confidence: _size(confidence.value) or 0)]
    return naming if is_highest else stated


def _read_one(reply: object, statement: str, argument: str) -> Said:
    if not isinstance(reply, str):
        raise InputError(f"{quoted(reply)} is not text", "Pass one reply at a time.", argument=argument)
    check_choice("statement", statement, STATEMENTS)
    return (_remembered if len(reply) <= _SHORT else read_reply)(reply, statement)


def extract_answer(reply: str, *, statement: Statement = "last") -> str:
    r"""A reply's answer: what follows "Answer:" or "the answer is", or stands in a tag, JSON or \boxed{}.

    Without any of these it is the whole reply, less its reasoning blocks and its statement of confidence.

    Args:
        reply: The reply.
        statement: Which answer counts, if it gives several and marks none as final.

    Returns:
        The answer as the reply wrote it.

    >>> extract_answer("Four is even. Answer: B")
    'B'
    """
    return reply if reply.__class__ is str and reply.isalnum() else _read_one(reply, statement, "reply").answer


def parse_confidence(text: str | None, *, scale: float | None = None, statement: Statement = "last") -> float | None:
    """The confidence that a reply states in its answer, from 0 to 1; None where it states none.

    Args:
        text: The reply. Anything inside reasoning tags such as <think> is passed over.
        scale: The top of the scale that the prompt asked for, for numbers without a unit. If it is not given,
            0 to 1 is a probability, above 10 a percentage, and a number between them is too unclear to read.
        statement: Which confidence counts, if it gives several and marks none as final.

    Returns:
        A probability, or None.

    >>> parse_confidence("Paris. Confidence: 85%")
    0.85
    """
    if scale is not None:
        check_scale(scale)
    value = None if text is None else _read_one(text, statement, "text").confidence
    return on_scale(value, scale or usual_scale(value)) if isinstance(value, Bare) else value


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


def answer_spelling(truths: Iterable[object]) -> Callable[[object], str]:
    """What a table's true and predicted labels are compared by, which is what a log's answers are."""
    letters = {normalise_answer(truth) for truth in truths if truth is not None}
    options = LETTERS if letters <= set(LETTERS) else ()
    return lambda label: canonical(extract_answer(str(label)), options) or str(label)
