"""A threshold with all that it needs to decide on new rows, and its JSON. docs/rule-format.md is the specification."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct, convert

from calibrant._base.errors import InputError
from calibrant._base.paths import write_text
from calibrant._base.saved import SavedFormat
from calibrant._base.types import Array, PathLike
from calibrant._base.wording import level, printable
from calibrant._version import __version__
from calibrant.data.predictions import Predictions, fingerprint, row_keys
from calibrant.data.scored import SIGNS, Scored, ScoreKind, check_finite, declared_score, score_values
from calibrant.data.scores import FLOAT64, Scores
from calibrant.recalibration.calibrator import Calibrator, in_fitted_view, reader_of, repeated_rows
from calibrant.recalibration.scores import ScoreCalibrator, any_calibrator, check_score_kind
from calibrant.recalibration.storage import as_text
from calibrant.selective.certify import answer_confidences

RULE_FORMAT = SavedFormat("rule", 1, "certify it again")

Action = Literal["accept", "refer"]


@dataclass(frozen=True, repr=False)
class DecisionRule:
    """What a rule's `save` writes and `load` opens. It takes the model's own scores, and calibrates them itself.

    Attributes:
        action: "accept" answers that are sure enough, or "refer" cases whose risk is high enough.
        threshold: On the calibrated scale, if there is a calibrator. None if nothing was certified: every answer is
            then declined, and every case referred.
        limit: The most that the error rate of accepted answers may be, or the least that the sensitivity may be.
        delta: The chance that the limit does not hold.
        reader: The calibrator; or, with none, one of the method "none", which says what the scores must be like.
        score_kind, score_column: For a score on any scale, which way it runs and the column that held it.
    """

    action: Action
    threshold: float | None
    limit: float
    delta: float
    reader: Calibrator
    score_kind: ScoreKind | None = None
    score_column: str | None = None

    @classmethod
    def on(
        cls,
        rows: Predictions | Scored,
        calibrator: Calibrator | None,
        action: Action,
        threshold: float | None,
        limit: float,
        delta: float,
    ) -> "DecisionRule":
        """The rule for scores like those of `rows`, which have not been through the calibrator."""
        if isinstance(rows, Scored):
            return cls(action, threshold, limit, delta, calibrator or reader_of(rows.graded), rows.kind, rows.column)
        return cls(action, threshold, limit, delta, calibrator or reader_of(rows))

    @property
    def calibrator(self) -> Calibrator | None:
        return None if self.reader.method == "none" else self.reader

    @property
    def when_missing(self) -> dict[str, bool]:
        """With no score, a model is not trusted: its answer is declined, and its case is referred."""
        return {"accept": False} if self.action == "accept" else {"accept": True, "refer": True}

    def accept(self, probs: Any = None, **scores: Any) -> Any:
        """Whether each row reaches the threshold: its answer is given or, by a referral rule, its case is referred.

        Args:
            probs: The model's own probabilities, not calibrated ones. Or pass `logits=`, `confidence=`, `score=` or
                `uncertainty=`: the kind that the rule was made for.
            **scores: One of those, and `classes` as in `Calibrator.predict_proba`.

        Returns:
            An array of true and false; or one bool, for the score or the class scores of one row.
        """
        given = {name: value for name, value in {"probs": probs, **scores}.items() if value is not None}
        rank = int(self.reader.view == "top-label")
        lone = {name: [value] for name, value in given.items() if name != "classes" and _rank(value) == rank}
        accepted = self.decide(**given | lone)["accept"]
        return bool(accepted[0]) if lone else accepted

    def refer(self, probs: Any = None, **scores: Any) -> Any:
        """Whether each case is referred. It is `accept` under its plain name, for a referral rule."""
        if self.action != "refer":
            raise InputError("this rule accepts answers, and refers no cases", "Call its accept.")
        return self.accept(probs, **scores)

    def decide(
        self,
        probs: Any = None,
        *,
        logits: Any = None,
        confidence: Any = None,
        score: Any = None,
        uncertainty: Any = None,
        classes: Any = None,
    ) -> dict[str, Array]:
        """The columns that `calibrant apply` adds: the `confidence` or the `risk`, and the decision."""
        kind, given = declared_score(score, uncertainty, probs, logits, confidence) or (None, None)
        check_score_kind(self.score_kind, kind)
        shown, sign = None, 1.0
        if kind is None:
            rows = self._rows(probs, logits, confidence, classes)
            shown = rows.pairs.values
            values = shown if self.action == "refer" else answer_confidences(rows)
            shown = shown if self.action == "refer" else np.minimum(values, 1)
        elif isinstance(self.reader, ScoreCalibrator):
            shown = values = self.reader.predict_proba(**{kind: given})
        else:
            check_finite(values := score_values(given, kind), kind)
            sign = SIGNS[kind]
        if self.threshold is None:
            reached = np.full(len(values), self.action == "refer")
        else:  # In the scores' own precision, so that a single-precision 0.9 reaches 0.9.
            reached = sign * values >= values.dtype.type(sign * self.threshold)
        columns = {} if shown is None else {"risk" if self.action == "refer" else "confidence": shown}
        return columns | dict.fromkeys(self.when_missing, reached)

    def _rows(self, probs: Any, logits: Any, confidence: Any, classes: Any) -> Predictions:
        """The scores as the threshold saw them, beside labels that are never looked at."""
        reader, kind = self.reader, self.reader.kind
        if self.action == "refer" and kind == "probs" and probs is None and logits is None:
            probs, confidence = confidence, None  # Such a rule takes one number for each row, which is its risk.
        scores, places, _ = reader._read(probs, logits, confidence, classes, None)
        if self.calibrator is not None:
            scores = Scores(reader._recalibrated(scores, places), FLOAT64)
            kind = "probs" if kind == "logits" else kind
        elif places is not None:
            scores = scores._replace(values=scores.values[:, places])
        is_top = reader.view == "top-label"
        given: dict[str, Any] = {kind: scores, "view": "top-label" if is_top else None}
        return Predictions(np.zeros(len(scores.values), np.int64), **given)

    def condition(self) -> str:
        """What a row must meet, in words."""
        value, is_raw = self.threshold or 0.0, self.score_kind is not None and self.calibrator is None
        if is_raw:
            return f"{self.score_kind} is at {'least' if self.score_kind == 'score' else 'most'} {value}"
        name = ("calibrated " if self.calibrator else "") + ("risk" if self.action == "refer" else "confidence")
        return f"{name} is at least {value}" + " in log-odds" * (value > 1)

    def describe(self) -> str:
        if self.threshold is None:
            done = "every case is referred" if self.action == "refer" else "no answer is accepted"
            return f"No threshold was certified, so {done}."
        if self.action == "refer":
            return f"Refer a case when its {self.condition()}, for a sensitivity of at least {level(self.limit)}."
        return f"Accept an answer when its {self.condition()}, for an error rate of at most {level(self.limit)}."

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes, as plain data."""
        names = "action", "threshold", "limit", "delta", "score_kind", "score_column"
        own = {name: getattr(self, name) for name in names}
        return {"schema": RULE_FORMAT.schema, "version": __version__, **own, "calibrator": self.reader.to_dict()}

    def save(self, path: PathLike) -> None:
        """Write versioned JSON, whole or not at all. `load` gives a rule that makes exactly the same decisions."""
        write_text(path, as_text(self.to_dict()) + "\n")

    def __repr__(self) -> str:
        through = "" if self.calibrator is None else f" The calibrator is {self.calibrator.describe()}."
        return printable(f"Rule: {self.describe()}{through}")


def check_unseen(calibrator: Calibrator | None, rows: Predictions | Scored) -> None:
    """Refuse the rows that fitted a calibrator. One in memory also knows a part of them, and a saved one the whole."""
    if calibrator is None or calibrator.method == "none":
        return
    placed = calibrator.positioned(rows) if isinstance(calibrator, ScoreCalibrator) else rows
    assert isinstance(placed, Predictions)
    keys, fitted = row_keys(in_fitted_view(calibrator, placed)), calibrator._rows
    if fitted is not None and repeated_rows(fitted.keys, keys):
        raise _seen(placed.name)
    check_fingerprint(calibrator, fingerprint(keys), placed.name)


def check_fingerprint(calibrator: Calibrator | None, of_rows: str, name: str | None) -> None:
    if calibrator is not None and calibrator.method != "none" and of_rows == calibrator.fingerprint:
        raise _seen(name)


def _seen(name: str | None) -> InputError:
    problem = "the calibrator was fitted on these rows, so no guarantee can rest on them"
    return InputError(problem, "Split the rows: fit on one part, and give the other here.", place=name)


def _rank(scores: Any) -> int:
    """The number of axes, also of rows that differ in length."""
    if hasattr(scores, "shape"):
        return len(scores.shape)
    return 1 + _rank(next(iter(scores), 0)) if isinstance(scores, Collection) and not isinstance(scores, str) else 0


_Fraction = Annotated[float, Meta(gt=0, lt=1)]


class _File(Struct):
    action: Action
    threshold: Annotated[float, Meta(gt=-1e110, lt=1e110)] | None
    limit: _Fraction
    delta: _Fraction
    score_kind: ScoreKind | None
    score_column: str | None
    calibrator: Any


def load_rule(path: PathLike) -> DecisionRule:
    return RULE_FORMAT.load(path, _rule_of)


def _rule_of(text: bytes) -> DecisionRule:
    file = convert(json.loads(text), _File)
    reader = any_calibrator(file.calibrator)
    if isinstance(reader, ScoreCalibrator):
        agrees = reader.score_kind == file.score_kind
    elif file.score_kind is not None:
        agrees = (reader.method, reader.kind) == ("none", "confidence")
    else:
        agrees = reader.view == "positive-class" or (file.action == "accept" and not reader.labels)
    if not agrees:
        raise RULE_FORMAT.damaged("its calibrator does not agree with the rest")
    return DecisionRule(file.action, file.threshold, file.limit, file.delta, reader, file.score_kind, file.score_column)


class Deciding:
    """What a result that holds a `DecisionRule` can do with it. That class describes the arguments."""

    _rule: DecisionRule

    def accept(self, probs: Any = None, **scores: Any) -> Any:
        """Whether each row reaches the threshold, from the model's own scores of the kind that chose it."""
        return self._rule.accept(probs, **scores)

    def decide(self, probs: Any = None, **scores: Any) -> dict[str, Array]:
        """Each row's calibrated `confidence` or `risk`, and the decision."""
        return self._rule.decide(probs, **scores)

    def save(self, path: PathLike) -> None:
        """Write the rule, with its calibrator, for `load` and `calibrant apply`."""
        self._rule.save(path)
