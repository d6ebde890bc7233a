"""The majority answers of many questions at once."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from calibrant.kernels.jit import Array
from calibrant.llm.answers import extract_answer
from calibrant.llm.spelling import canonical
from calibrant.llm.votes import Equivalent, merged
from calibrant.readers.logs.ledger import Columns, Ledger, picked
from calibrant.readers.logs.replies import as_texts, for_each


class Votes(NamedTuple):
    """For each question: the majority answer, its normal form, its share, and the number of samples."""

    answers: list[str]
    normal: list[str]
    shares: Array
    counts: Array

    def columns(self, correct: Array) -> Columns:
        return {"agreement": self.shares, "majority_correct": correct, "n_samples": self.counts}


def vote(samples: Sequence[Sequence[Any] | None], ledger: Ledger, find: Callable[[str], str] = extract_answer) -> Votes:
    """From each question's replies."""
    replies = [own or ("",) for own in samples]
    counts, options = np.fromiter(map(len, replies), np.int64, len(replies)), ledger.grader.options
    answers = for_each(find, as_texts(list(chain.from_iterable(replies))))
    normal = for_each(lambda answer: canonical(answer, options), answers)
    winners, shares = majorities(counts, answers, normal, ledger.settings.equivalent)
    places = winners.tolist()
    return Votes(picked(answers, places), picked(normal, places), shares, counts)


def majorities(counts: Array, answers: list[str], normal: list[str], same: Equivalent | None) -> tuple[Array, Array]:
    """Each question's first sample that gives its majority answer, and that answer's share: NaN if there is no vote.

    The samples come question by question, `counts` of each.
    """
    ends = counts.cumsum()
    if same is not None:
        spans = map(slice, ends - counts, ends)
        normal = [spelling for span in spans for spelling in merged(answers[span], normal[span], same)]
    numbers = {spelling: number for number, spelling in enumerate(dict.fromkeys(chain([""], normal)))}
    spellings = np.fromiter(map(numbers.__getitem__, normal), np.int64, len(normal))
    ballots = np.arange(len(counts)).repeat(counts) * len(numbers) + spellings
    _, alike, totals = np.unique(ballots, return_inverse=True, return_counts=True)
    votes = totals[alike] * (spellings > 0)
    # Most votes first, and then the earliest sample.
    winners = -np.maximum.reduceat(votes * len(votes) - np.arange(len(votes)), ends - counts) % len(votes)
    return winners, np.where((votes[winners] > 0) & (counts > 1), votes[winners] / counts, np.nan)
