"""A calibrator of a score on any scale: a rising map onto log-odds, and then an ordinary calibrator."""

import json
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta, Struct, convert

from calibrant._base.errors import InputError, option
from calibrant._base.saved import SavedFormat
from calibrant._base.types import Array, ClassAxis, PathLike
from calibrant._base.wording import listed, plural, printable, quoted
from calibrant._version import __version__
from calibrant.data.multilabel import MultiLabel
from calibrant.data.predictions import Predictions
from calibrant.data.scored import SIGNS, Scored, ScoreKind, check_finite, declared_score, score_values
from calibrant.recalibration.calibrator import Calibrator
from calibrant.recalibration.methods import select_method
from calibrant.stats.null import generator

if TYPE_CHECKING:
    from calibrant.recalibration.fitting import Recipe

SCORE_FORMAT = SavedFormat("score-calibrator", 1, "fit again")

# The other methods start from a probability, and keep part of it.
SCORE_METHODS = "beta", "platt", "isotonic", "centred-isotonic", "histogram", "scaling-binning", "venn-abers"
_MOST_KNOTS = 201
_MARGIN = 0.1  # Ranks are kept from 0 and 1, where a map would send the most extreme scores towards certainty.
_REACH = 30.0  # Standard deviations. A sigmoid tells such log-odds apart.


class ScoreScale(NamedTuple):
    """A broken line from sureness to log-odds, which is flat beyond its ends."""

    knots: tuple[float, ...]
    log_odds: tuple[float, ...]

    @classmethod
    def linear(cls, sureness: Array) -> "ScoreScale":
        """Standard scores, on which Platt's map is the logistic regression on the score itself."""
        mean, reach = float(sureness.mean()), _REACH * float(sureness.std())
        is_constant = not mean - reach < mean + reach
        return cls((mean,), (0.0,)) if is_constant else cls((mean - reach, mean + reach), (-_REACH, _REACH))

    @classmethod
    def ranks(cls, sureness: Array) -> "ScoreScale":
        """The log-odds of mid-ranks, which no outlier or skew can upset."""
        rising = np.sort(sureness)
        knots = np.unique(rising[np.linspace(0, len(rising) - 1, _MOST_KNOTS).round().astype(np.int64)])
        shares = (np.searchsorted(rising, knots) + np.searchsorted(rising, knots, "right")) / (2 * len(rising))
        shares = _MARGIN + (1 - 2 * _MARGIN) * shares
        return cls(tuple(knots.tolist()), tuple(np.log(shares / (1 - shares)).tolist()))

    def positions(self, sureness: Array) -> Array:
        """Between 0 and 1."""
        return np.asarray(1 / (1 + np.exp(-np.interp(sureness, self.knots, self.log_odds))))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScoreCalibrator(Calibrator):
    """A map from a score on any scale to the probability that the answer is right. It never reverses their order.

    Attributes:
        score_kind: "score" if higher is surer, and "uncertainty" if lower is.
        score_column: The column that it was fitted on, if the rows came from a table.
        scale: What puts scores between 0 and 1 for the `method`.
    """

    score_kind: ScoreKind
    score_column: str | None
    scale: ScoreScale

    @classmethod
    def around(cls, inner: Calibrator, kind: ScoreKind, column: str | None, scale: ScoreScale) -> "ScoreCalibrator":
        return cls(**_parts(inner), score_kind=kind, score_column=column, scale=scale)

    def predict_proba(
        self,
        probs: Any = None,
        *,
        logits: Any = None,
        confidence: Any = None,
        classes: Any = None,
        class_axis: ClassAxis = None,
        prior: Any = None,
        by: Any = None,
        score: Any = None,
        uncertainty: Any = None,
    ) -> Array:
        """The probability that each answer is right, from `score=` or `uncertainty=`: the one that it was fitted on."""
        kind, given = declared_score(score, uncertainty, probs, logits, confidence) or (None, None)
        check_score_kind(self.score_kind, kind)
        check_finite(values := score_values(given, self.score_kind), self.score_kind)
        positions = self.scale.positions(SIGNS[self.score_kind] * values)
        return super().predict_proba(confidence=positions, classes=classes, class_axis=class_axis, prior=prior, by=by)

    def at(self, values: Array) -> Array:
        """`predict_proba`, of scores of the fitted kind."""
        given: dict[str, Any] = {self.score_kind: values}
        return self.predict_proba(**given)

    def positioned(self, rows: object) -> Predictions:
        check_score_kind(self.score_kind, rows.kind if isinstance(rows, Scored) else None)
        assert isinstance(rows, Scored)
        return rows.with_confidence(self.scale.positions(rows.sureness))

    def apply(self, predictions: Predictions | MultiLabel | Scored) -> Predictions:
        """The same rows with a calibrated confidence, from what `read` gives with `score=` or `uncertainty=`."""
        return super().apply(self.positioned(predictions))

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCORE_FORMAT.schema,
            "version": __version__,
            "kind": self.score_kind,
            "column": self.score_column,
            "knots": list(self.scale.knots),
            "log_odds": list(self.scale.log_odds),
            "calibrator": super().to_dict(),
        }

    def describe(self) -> str:
        return f"{self.method} on the {self.score_kind}{f' {quoted(self.score_column)}' if self.score_column else ''}"

    def __repr__(self) -> str:
        notes = [f"* {printable(note)}" for note in self.notes]
        return "\n".join([f"Calibrator: {self.describe()}, fitted on {plural(self.n, 'row')}", *notes])


def _parts(calibrator: Calibrator) -> dict[str, Any]:
    return {part.name: getattr(calibrator, part.name) for part in fields(Calibrator)}


def check_score_kind(fitted: str | None, given: str | None) -> None:
    """None stands for any kind of probability."""
    if fitted != given:
        words = {"score": "a score", "uncertainty": "an uncertainty", None: "probabilities"}
        remedy = f"Pass it with {option(fitted)}." if fitted else f"Leave out {option(str(given))}."
        raise InputError(f"it was made for {words[fitted]}, not {words[given]}", remedy)


def fit_score(recipe: "Recipe", rows: Scored) -> ScoreCalibrator:
    """Beta takes the score itself or its ranks, whichever fits better. Platt takes the score, and the others ranks."""
    method, sureness = recipe.method or "beta", rows.sureness
    if method not in (*SCORE_METHODS, "auto"):
        remedy = f"Use one of {listed([*SCORE_METHODS, 'auto'], 10)}."
        raise InputError(f"{quoted(method)} adjusts a probability, and this is none", remedy, argument="method")
    if method == "auto":
        placed = rows.with_confidence(fit_score(replace(recipe, method=None), rows).scale.positions(sureness))
        tried = select_method(placed, generator(recipe.rng), recipe.progress)[1]
        selection = tuple(candidate for candidate in tried if candidate.method in SCORE_METHODS)
        method = min((c.nll, k, c.method) for k, c in enumerate(selection) if c.nll is not None)[2]
        return replace(fit_score(replace(recipe, method=method), rows), selection=selection)

    def fitted(scale: ScoreScale) -> tuple[float, ScoreCalibrator]:
        inner = replace(recipe, method=method).fit_one(placed := rows.with_confidence(scale.positions(sureness)))
        loss = placed.pairs.mean(inner.apply(placed).log_losses())
        notes = tuple(map(_in_terms_of_scores, inner.notes))
        return loss, ScoreCalibrator.around(replace(inner, notes=notes), rows.kind, rows.column, scale)

    scales = [ScoreScale.linear] * (method in ("beta", "platt")) + [ScoreScale.ranks] * (method != "platt")
    return min((fitted(scale(sureness)) for scale in scales), key=lambda fit: fit[0])[1]


def _in_terms_of_scores(note: str) -> str:
    return note.replace("Higher scores", "Surer answers").replace("the positive class", "which way the score runs")


_Line = Annotated[tuple[Annotated[float, Meta(gt=-1e110, lt=1e110)], ...], Meta(min_length=1)]


class _File(Struct):
    kind: ScoreKind
    column: str | None
    knots: _Line
    log_odds: _Line
    calibrator: Any


def any_calibrator(data: Any) -> Calibrator:
    """The inverse of `to_dict`, for a calibrator of probabilities or of a score."""
    if not (isinstance(data, dict) and str(data.get("schema")).startswith(f"calibrant.{SCORE_FORMAT.kind}/")):
        return Calibrator.from_dict(data)
    SCORE_FORMAT.check(data["schema"])
    file = convert(data, _File)
    inner, scale = Calibrator.from_dict(file.calibrator), ScoreScale(file.knots, file.log_odds)
    is_line = len(file.knots) == len(file.log_odds) and all((np.diff(part) > 0).all() for part in scale)
    if not is_line or max(map(abs, file.log_odds)) > 2 * _REACH or inner.kind != "confidence":
        raise SCORE_FORMAT.damaged("its parts do not agree")
    return ScoreCalibrator.around(inner, file.kind, file.column, scale)


def load_score_calibrator(path: PathLike) -> Calibrator:
    return SCORE_FORMAT.load(path, lambda text: any_calibrator(json.loads(text)))
