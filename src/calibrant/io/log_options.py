"""The options that only a language model's log takes, and the names that tell a log from a table."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

GRADING_RULE = "An answer is right if it equals the true one after normalising case, markup and numbers."
REPLY_FIELDS = ("response", "reply", "completion", "output", "generation", "model_output", "model_response")
SAMPLE_FIELDS = ("samples", "responses", "replies", "completions", "generations")
LOGPROB_FIELDS = ("token_logprobs", "top_logprobs", "logprobs")
_SCORE = re.compile(r"(?:^|_)(?:conf|confidence|prob[as]?|probabilit(?:y|ies)|logits?)(?![a-z])", re.I)


@dataclass(frozen=True, kw_only=True)
class LogOptions:
    """How to read a language model's evaluation log.

    Attributes:
        source: In a language model's log, the kind of confidence to measure.
        tokens: Token probability over the answer options, of the whole answer, or normalised for its length.
        choices: The answer options, as a comma list such as A,B,C,D.
        scale: The top of the scale that the prompt asked for, if replies state a bare number.
        statement: Which of a reply's answers and confidences counts, where it gives several.
        metric: The logged metric or scorer that says whether an answer is right, such as acc_norm.
        pass_mark: Where a log gives partial credit, the least score that counts as right.
        task: The tasks to read from a run's folder, as a comma list or a glob.
        filter: The lm-evaluation-harness filter to read, such as flexible-extract.
        reply: The field or column that holds the reply's text.
        samples: The JSON field that holds several replies to one question.
        logprobs: The JSON field that holds the reply's token log-probabilities.
        equivalent: A function of two answers that says whether they mean the same, as module:function.
    """

    source: Literal["token", "verbalised", "verbalized", "agreement", "judge"] | None = None
    tokens: Literal["options", "whole", "normalised", "normalized"] | None = None
    choices: str | None = None
    scale: float | None = None
    statement: Literal["first", "last"] | None = None
    metric: str | None = None
    pass_mark: float | None = None
    task: str | None = None
    filter: str | None = None
    reply: str | None = None
    samples: str | None = None
    logprobs: str | None = None
    equivalent: Any = None


def is_for_logs(options: LogOptions) -> bool:
    """Whether any of these options was given."""
    return any(getattr(options, field.name) is not None for field in fields(LogOptions))


def names_scores(options: Any) -> bool:
    return any(getattr(options, name) for name in ("confidence", "probs", "logits", "kind", "score", "uncertainty"))


def has_scores(names: Iterable[str], options: Any) -> bool:
    """Whether records with these fields hold their own numbers, by their names or by the options."""
    return names_scores(options) or any(map(_SCORE.search, names))


def may_hold_replies(names: Sequence[str], options: Any) -> bool:
    """Whether a table with these columns may be a log. Only its cells can tell."""
    if options.reply or options.samples or options.logprobs:
        return True
    has_replies = any(
        re.sub(r"[\s.-]+", "_", name.strip().lower()) in (*REPLY_FIELDS, *SAMPLE_FIELDS) for name in names
    )
    return has_replies and (is_for_logs(options) or not has_scores(names, options))
