"""The options that only a language model's log takes."""

from dataclasses import dataclass, fields
from typing import Any, Literal

GRADING_RULE = "An answer is right if it equals the true one after normalising case, markup and numbers."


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
