"""The functions of `cb.llm`, each called once per question, on a question for each tenth row of a vector."""

import math
import random
import re
from itertools import cycle
from types import SimpleNamespace

import numpy as np
from lm_eval.filters.extraction import RegexFilter
from lm_eval.filters.selection import MajorityVoteFilter
from lm_eval.tasks.french_bench.utils import normalize_answer

import calibrant as cb
from benchmarks import log_records as made
from benchmarks.logs import forget
from benchmarks.sweep.jobs import Job, Peer

# These know one wording each, so they are raced only on replies that use it.
_ANSWER, _CONFIDENCE = RegexFilter(r"Answer: (\w+)", group_select=-1), re.compile(r"Confidence: (\d+)%")


def job(name, make, call, *peers):
    """`make(rng)` gives one input. There are 1,000 forms of it, and free answers differ in every one."""

    def prepare(case):
        rng = random.Random(0)
        forms = cycle([make(rng) for _ in range(1000)])
        return [
            _filled(form, str(row * 7919)) for row, form in zip(range(max(case.n // 10, 1000)), forms, strict=False)
        ]

    def ours(inputs):
        forget()
        return list(map(call, inputs))

    return Job(
        f"llm.{name}", ours, peers, lambda case: (case.columns, case.kind, case.twist) == (1, "probs", ""), prepare
    )


def _filled(form, answer):
    return form.replace(made.FREE, answer) if isinstance(form, str) else form


def each(name, call, tolerance=None):
    return Peer(name, lambda inputs: list(map(call, inputs)), tolerance=tolerance)


def harness_answers(questions):
    return list(_ANSWER.apply(questions, [{}] * len(questions)))


def harness_votes(questions):
    return list(MajorityVoteFilter().apply(harness_answers(questions), [{}] * len(questions)))


def top_twenty(rng):
    return [SimpleNamespace(**entry) for entry in made.token(rng, "A", [" B", "C", *made.WORDS[6:23]])["top_logprobs"]]


def first_share(top):
    masses = {letter: sum(math.exp(e.logprob) for e in top if e.token.strip() == letter) for letter in made.LETTERS}
    return masses["A"] / sum(masses.values())


def lettered(rng):
    return made.reply(rng, 1000)


def varied(rng):
    return made.varied_reply(rng, 1000)


def phrase(rng):
    return f"{rng.choice(['', 'The ', '**'])}{rng.choice(made.WORDS)} {made.FREE}."


JOBS = [
    job(
        "parse_confidence",
        lettered,
        cb.llm.parse_confidence,
        each("a bare pattern", lambda text: int(_CONFIDENCE.findall(text)[-1]) / 100, 1e-9),
    ),
    job("parse_confidence varied", varied, cb.llm.parse_confidence),
    job("parse_confidence unstated", lambda rng: made.prose(rng, 1000), cb.llm.parse_confidence),
    job(
        "extract_answer",
        lettered,
        cb.llm.extract_answer,
        Peer("lm-eval", lambda texts: harness_answers([[text] for text in texts]), tolerance=None),
    ),
    job("extract_answer varied", varied, cb.llm.extract_answer),
    job("normalise_answer", phrase, cb.llm.normalise_answer, each("lm-eval", normalize_answer)),
    job(
        "agreement",
        lambda rng: [made.reply(rng, 500) for _ in range(8)],
        cb.llm.agreement,
        Peer("lm-eval", harness_votes, tolerance=None),
    ),
    job(
        "option_probabilities",
        top_twenty,
        lambda top: cb.llm.option_probabilities(top, made.LETTERS).probabilities["A"],
        each("a bare loop", first_share, 1e-9),
    ),
    job(
        "answer_probability",
        lambda rng: [-rng.expovariate(20) for _ in range(20)],
        cb.llm.answer_probability,
        each("NumPy", lambda logprobs: np.exp(np.sum(logprobs)), 1e-9),
    ),
]
