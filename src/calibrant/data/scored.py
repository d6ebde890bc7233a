"""Answers that are ranked by a score on any scale, such as an entropy, a reward or a judge's mark."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from calibrant._base.errors import FILL_OR_DROP, InputError, by_route, option
from calibrant._base.types import Array, cached_property
from calibrant.data.arrays import check_row_order, one_per_row
from calibrant.data.predictions import Predictions, as_predictions, with_probabilities
from calibrant.data.scores import to_scores

ScoreKind = Literal["score", "uncertainty"]
SIGNS = {"score": 1.0, "uncertainty": -1.0}  # Times its sign, a higher value is always surer.
_LARGEST = 1e100  # Sums of squares of smaller numbers cannot overflow.


def no_ece(kind: str) -> InputError:
    """The refusal of whatever needs probabilities."""
    fit = by_route("cb.fit_calibrator", "cb.fit_calibrator", "`calibrant fit`")
    rank = by_route("cb.risk_coverage", "cb.risk_coverage", "`calibrant threshold`")
    problem = f"{option(kind)} ranks answers and is no probability, so it has no ECE until it is calibrated"
    return InputError(problem, f"{fit} maps it to a probability, and {rank} measures how well it ranks.")


@dataclass(frozen=True, eq=False, repr=False)
class Scored:
    """Graded answers and their scores. `risk_coverage`, `select_threshold` and `fit_calibrator` take them.

    Attributes:
        kind: "score" if higher is surer, and "uncertainty" if lower is.
        values: Of the measured rows.
        graded: The same rows, with their grades and design. Their confidences are placeholders.
        is_of_answers: Whether the grades were worked out from a model's answers, and so cannot be events.
    """

    kind: ScoreKind
    values: Array
    graded: Predictions
    is_of_answers: bool = False

    @classmethod
    def of(cls, kind: ScoreKind, values: Array, graded: Predictions) -> "Scored":
        """`values` has every row, also those that `graded` leaves out."""
        check_finite(values, kind, graded.design.skipped)
        return cls(kind, values[graded.kept], graded)

    @classmethod
    def beside(cls, rows: Predictions, kind: ScoreKind, given: Any) -> "Scored":
        """A model's answers, ranked by a score with a value for each measured row."""
        pairs, values = rows.pairs, one_per_row(score_values(given, kind), len(rows), kind)
        is_right = (pairs.values > 0.5) == pairs.outcomes if rows.view == "positive-class" else pairs.outcomes
        graded = Predictions(
            is_right,
            confidence=np.full(len(rows), 0.5),
            name=rows.name,
            columns=rows.columns,
            notes=rows.notes,
            _design=rows.design.take(),
        )
        return replace(cls.of(kind, values, graded), is_of_answers=True)

    @property
    def sureness(self) -> Array:
        return SIGNS[self.kind] * self.values

    @property
    def column(self) -> str | None:
        return str(names[0]) if (names := self.graded.columns.get(self.kind)) else None

    @cached_property
    def ranked(self) -> Predictions:
        """The rows with a confidence that keeps the order of their scores, and means nothing more."""
        distinct, ranks = np.unique(self.sureness, return_inverse=True)
        return self.with_confidence((ranks + 0.5) / len(distinct))

    def with_confidence(self, confidence: Array) -> Predictions:
        return with_probabilities(self.graded, confidence)

    def no_ece(self) -> InputError:
        return no_ece(self.kind)

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return f"Scored({len(self):,} rows of {self.kind})"


def declared_score(score: Any, uncertainty: Any, *others: Any) -> tuple[ScoreKind, Any] | None:
    """The score that was given, if one was. `others` are the kinds of probability, which must then be None."""
    if score is None and uncertainty is None:
        return None
    if sum(given is not None for given in (score, uncertainty, *others)) > 1:
        raise InputError("more than one kind of score was given", "Pass one.")
    return ("uncertainty", uncertainty) if score is None else ("score", score)


def score_values(given: Any, kind: str) -> Array:
    scores = to_scores([given] if np.isscalar(given) else given, kind)
    values = one_per_row(scores.values, len(scores.values), kind)
    return np.asarray(scores._replace(values=values).block(), np.float64)


def check_finite(values: Array, kind: str, skipped: Array | None = None) -> None:
    is_bad = ~(np.abs(values) < _LARGEST)
    if (rows := np.flatnonzero(is_bad if skipped is None else is_bad & ~skipped)).size:
        first = values[rows[0]]
        problem, remedy = f"{first:g} is too large to be a score", "Cap such scores at a large finite number."
        if np.isnan(first):
            problem, remedy = "the score is missing", by_route("Leave such rows out.", FILL_OR_DROP)
        raise InputError(problem, remedy, argument=kind, row=int(rows[0]), count=rows.size)


def given_score(y: Any, score: Any, uncertainty: Any, **inputs: Any) -> Scored | None:
    """A public function's arguments as `Scored`; None if they hold probabilities."""
    if isinstance(y, Scored):
        given = {"score": score, "uncertainty": uncertainty, **inputs}
        if extra := [name for name, value in given.items() if value is not None]:
            raise InputError("it cannot be given beside rows that were read", "Pass it to read.", argument=extra[0])
        return y
    others = [inputs.pop(name) for name in ("probs", "logits", "confidence")]
    if (declared := declared_score(score, uncertainty, *others)) is None:
        return None
    kind, given = declared
    if isinstance(y, Predictions):
        return Scored.beside(as_predictions(y, **inputs), kind, given)
    check_row_order(y=y, **{kind: given})
    values = score_values(given, kind)
    return Scored.of(kind, values, Predictions(y, confidence=np.full(len(values), 0.5), **inputs))
