"""A fitted calibrator, and how new scores are held against what it was fitted on."""

import copy
import json
import textwrap
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.paths import write_text
from calibrant._base.types import Array, ClassAxis, Kind, PathLike, View
from calibrant._base.wording import listed, number, plural, printable, quoted, shortened
from calibrant.data.cases import checked_axis
from calibrant.data.frames import column_classes, column_places
from calibrant.data.labels import text_columns, to_classes
from calibrant.data.multilabel import MultiLabel
from calibrant.data.names import class_suffixes
from calibrant.data.predictions import Origin, Predictions, are_other_origins, fingerprint, row_keys, with_probabilities
from calibrant.data.scores import Scores, declared_scores, score_rows, shaped_scores, to_scores
from calibrant.recalibration.maps import Map, Unchanged, recalibrated, unlabelled
from calibrant.recalibration.methods import METHODS, Candidate
from calibrant.recalibration.offsets import GroupOffsets
from calibrant.recalibration.prior import PriorEstimate, adjust_prior, checked_prior, estimate_prior
from calibrant.recalibration.storage import CALIBRATOR_FORMAT, as_text, calibrator_from_dict, calibrator_to_dict
from calibrant.stats.scoring import class_weights

KIND_WORDS = {"probs": "probabilities", "logits": "logits", "confidence": "confidences"}


class FittedRows(NamedTuple):
    """What tells the rows of a fit from those of a test. It stays in memory, and is never saved."""

    keys: Array
    ids: Array | None
    cluster: Array | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Calibrator:
    """A map from a model's scores to recalibrated probabilities. `fit_calibrator` and `load_calibrator` make one.

    Attributes:
        method: The method that was fitted; after "auto", the one chosen.
        kind: The kind of score that it takes.
        view: "top-label" for a column per class, "positive-class" or "confidence" for one score per row,
            and "multi-label" for a column per label.
        n_classes: How many classes, or labels.
        classes: Their names in column order, if they have any. For one score, (negative, positive).
        positive_column: Where one score was taken from two columns, which of them was the positive class.
        columns: The name of each class's column of scores, if the fitted rows came from a table.
        source: Where the confidence came from, such as "verbalised confidence", if the fitted rows said.
        reading: The options that read that confidence from a log's replies, by which new ones are read.
        n: How many rows it was fitted on.
        effective_n: How many unweighted rows those are worth, if they had weights.
        class_shares: Each class's share of those rows.
        fingerprint: A hash of those rows, by which a test set is known to be another.
        n_bins: The number of bins that was asked for.
        notes: What the fit had to say.
        selection: After "auto", every candidate with its cross-validated NLL.
        is_default: Whether no method was named, so that the fit was guarded against harm.
        labels: For a multi-label model, each label's own calibrator.
        groups: After `per_group=True`, the `offsets` that follow the map, by group.
    """

    method: str
    kind: Kind
    view: View | Literal["multi-label"]
    n_classes: int
    classes: tuple[Hashable, ...] | None = None
    positive_column: int | None = None
    columns: tuple[str, ...] = ()
    source: str | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)
    n: int
    effective_n: float | None = None
    class_shares: tuple[float, ...] = ()
    fingerprint: str | None = None
    n_bins: int | None = None
    notes: tuple[str, ...] = ()
    selection: tuple[Candidate, ...] = ()
    is_default: bool = False
    labels: Mapping[str, "Calibrator"] = field(default_factory=dict)
    groups: GroupOffsets | None = None
    _map: Map = field(default_factory=Unchanged)
    _rows: FittedRows | None = None

    @property
    def parameters(self) -> dict[str, Any]:
        """The fitted numbers by name, as floats and arrays. docs/calibrator-format.md gives their formulas."""
        return self._map.parameters()

    @property
    def temperature(self) -> float:
        """What logits are divided by, for the four methods that start with a temperature."""
        if "temperature" not in self.parameters:
            raise AttributeError(f"this {self.method} calibrator has no temperature; see its parameters")
        return float(self.parameters["temperature"])

    @property
    def class_names(self) -> list[str]:
        return [str(name) for name in self.classes or range(self.n_classes)]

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
    ) -> Array:
        """Recalibrated float64 probabilities, in the shape and column order of the scores.

        Args:
            probs: Probabilities. Or pass `logits=` or `confidence=`: the kind that it was fitted on.
            classes: Each column's class, if the order may differ from the fitted one. A data frame's
                columns are matched by name, to the classes or to the columns of the fit.
            class_axis: For images and sequences, the axis of the classes; "none" for one score per position.
            prior: Also adjust to these class shares, in the order of `self.classes`, from those of the fitted rows.
            by: Each row's group, for a per-group calibrator: its values, or a dict or frame with the fitted columns.
        """
        scores, places, restore = self._read(probs, logits, confidence, classes, class_axis)
        out = self._recalibrated(scores, places, self._offsets(by, scores, restore))
        if prior is not None:
            out = adjust_prior(out, source=self._source_prior(), target=checked_prior(prior, self.n_classes, "prior"))
        return restore(_in_columns(out, places))

    def estimate_prior(
        self,
        probs: Any = None,
        *,
        logits: Any = None,
        confidence: Any = None,
        classes: Any = None,
        class_axis: ClassAxis = None,
        sample_weight: Any = None,
        by: Any = None,
    ) -> PriorEstimate:
        """The classes' shares in unlabelled rows, for `predict_proba(prior=)`, which describes the arguments."""
        source = self._source_prior()
        self._check_bias()
        scores, places, restore = self._read(probs, logits, confidence, classes, class_axis)
        probabilities = self._recalibrated(scores, places, self._offsets(by, scores, restore))
        n = self.effective_n or self.n
        return estimate_prior(probabilities, source=source, n_source=n, sample_weight=sample_weight)

    def apply(self, predictions: Predictions | MultiLabel) -> Predictions:
        """The same rows, labels, weights and ids with recalibrated probabilities, for `evaluate` or `compare`.

        The rows that it was fitted on are marked as such, and pass no `check`.
        """
        if self.labels or not isinstance(predictions, Predictions):
            remedy = "For arrays, call predict_proba. For a multi-label model, apply each of the calibrator's .labels."
            raise InputError("this needs Predictions and a calibrator of one label per row", remedy)
        viewed, rows, scores, places = as_fitted(self, predictions)
        offsets = None if self.groups is None else self.groups.of(self.groups.groups_in(rows))
        out = with_probabilities(rows, _in_columns(self._recalibrated(scores, places, offsets), places))
        out.design.is_in_sample = _are_fitted_rows(self, viewed)
        return out if viewed.positive_column is None else _as_positive(out, viewed.positive_column)

    def _read(
        self, probs: Any, logits: Any, confidence: Any, classes: Any, class_axis: ClassAxis
    ) -> tuple[Scores, list[int] | None, Callable[[Array], Array]]:
        """Rows of scores, each class's column, and how to give rows the shape that the scores came in."""
        if isinstance(probs, Predictions):
            raise InputError("it takes scores alone", "For a Predictions, call calibrator.apply(predictions).")
        kind, given = declared_scores(probs, logits, confidence)
        check_kind(self, kind)
        scores, restore = _score_rows(to_scores(given, kind), class_axis, kind)
        classes = _frame_classes(self, given) if classes is None else classes
        return scores, places_of_classes(self, scores, classes), restore

    def _offsets(self, by: Any, scores: Scores, restore: Callable[[Array], Array]) -> Array | None:
        """Each row's offset. One group may stand for all the rows, or for an image or a sequence."""
        if by is None:
            return None
        if self.groups is None:
            remedy = f"Leave it out, or fit with {option('per_group', True)}."
            raise InputError("the calibrator is the same for every group", remedy, argument="by")
        offsets, n = self.groups.of(self.groups.grouped(by)), len(scores.values)
        if len(offsets) not in (1, n, len(restore(np.empty(scores.values.shape, bool)))):
            raise InputError(f"there are {len(offsets):,} values for {n:,} rows", "Give one for each.", argument="by")
        return offsets.repeat(n // len(offsets))

    def _recalibrated(self, scores: Scores, places: list[int] | None, offsets: Array | None = None) -> Array:
        """With the columns in the fitted order."""
        if self.groups is None:
            return self._mapped(scores, places)
        if offsets is None:
            raise self.groups.needs_groups()
        return self.groups.shifted(self._mapped(scores, places), offsets, self.view == "top-label")

    def _mapped(self, scores: Scores, places: list[int] | None) -> Array:
        if self.labels:
            return self._each_label(scores, places)
        if places is None:
            return recalibrated(self._map, scores, self.kind)
        if scores.choices is not None:
            raise InputError("rows of uneven length cannot be put in another order", "Give them in the fitted order.")
        unlabelled(scores, self.kind)  # So that an error names the column as it was given.
        return recalibrated(self._map, Scores(scores.values[:, places], scores.precision), self.kind)

    def _each_label(self, scores: Scores, places: list[int] | None) -> Array:
        columns, outputs = scores.values.reshape(len(scores.values), -1).T, []
        for part, place in zip(self.labels.values(), places or range(self.n_classes), strict=True):
            try:
                outputs.append(recalibrated(part._map, Scores(columns[place], scores.precision), self.kind))
            except InputError as error:
                error.column = place
                raise
        return np.column_stack(outputs).reshape(scores.values.shape)

    def _source_prior(self) -> Array:
        if self.view in ("confidence", "multi-label"):
            remedy = "It needs a score for each class, or for the positive one."
            raise InputError(f"a {self.view} calibrator cannot adjust to a prior", remedy)
        return checked_prior(self.class_shares, self.n_classes, "the fitted rows", may_be_zero=False)

    def _check_bias(self) -> None:
        """A map that cannot mend a model's leaning to some classes would pass that leaning off as a shift."""
        methods = {self.method, *(candidate.method for candidate in self.selection if not candidate.skipped)}
        families = [METHODS[method] for method in methods]
        if not any(f.SHIFTS_CLASSES and (f.READS_MATRIX or self.n_classes == 2) for f in families):
            problem = f"a {self.method} calibrator does not mend each class's share, so the estimate would be biased"
            raise InputError(problem, f"Fit with {option('method', 'vector' if self.n_classes > 2 else 'beta')}.")

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes, as plain data."""
        return calibrator_to_dict(self)

    @classmethod
    def from_dict(cls, data: Any) -> "Calibrator":
        """The inverse of `to_dict`."""
        return calibrator_from_dict(cls, data)

    def save(self, path: PathLike) -> None:
        """Write versioned JSON, whole or not at all. Loading it gives exactly the same outputs."""
        write_text(path, as_text(self.to_dict()) + "\n")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Calibrator) and self.to_dict() == other.to_dict()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_rows": None}  # The fitted rows' ids do not travel with a pickled model.

    def describe(self) -> str:
        """The method and its main parameters, in a few words."""
        if self.labels:
            return f"{self.method} for each of {plural(len(self.labels), 'label')}"
        shown = {
            "T" if name == "temperature" else name: ", ".join(f"{x:.4g}" for x in np.ravel(value))
            for name, value in self.parameters.items()
            if name == "mixture" or (isinstance(value, float) and name not in ("limit", "smoothing"))
        }
        words = self.method + (f" ({'; '.join(f'{name} = {value}' for name, value in shown.items())})" if shown else "")
        return words if self.groups is None else f"{words} + group offsets"

    def __repr__(self) -> str:
        count = f"{self.n_classes:,} " if self.view in ("top-label", "multi-label") else ""
        scores = f"{count}{KIND_WORDS[self.kind]}{f' ({printable(self.source)})' if self.source else ''}"
        lines = [f"Calibrator: {self.describe()}, fitted on {plural(self.n, 'row')} of {scores}"]
        lines += [f"  {shortened(name, 30)}: {part.describe()}" for name, part in self.labels.items()]
        lines += [
            textwrap.fill(printable(note), 80, initial_indent="* ", subsequent_indent="  ") for note in self.notes
        ]
        lines += ["Cross-validated NLL:"] * bool(self.selection)
        lines += [f"  {c.method:22}{printable(c.skipped or number(c.nll))}" for c in self.selection]
        return "\n".join(lines)


def reader_of(rows: Predictions) -> Calibrator:
    """The calibrator that changes nothing, and knows what scores like these look like."""
    weights = class_weights(rows)
    return Calibrator(
        method="none",
        kind=rows.kind,
        view=rows.view,
        n_classes=rows.n_classes,
        classes=rows.classes,
        positive_column=rows.positive_column,
        columns=score_columns(rows),
        source=rows.source,
        reading=rows.origin.reading if rows.origin else {},
        n=len(rows),
        class_shares=tuple(np.divide(weights, weights.sum()).tolist()),
    )


def _in_columns(probabilities: Array, places: list[int] | None) -> Array:
    return probabilities if places is None else probabilities[:, np.argsort(places)]


def load_calibrator(path: PathLike) -> Calibrator:
    """Read a calibrator that `save` or `calibrant fit` wrote. The file holds numbers only; nothing in it is run.

    Returns:
        The `Calibrator`, which gives exactly the outputs that it gave when it was saved.

    >>> from calibrant import fit_calibrator
    >>> fit_calibrator([1, 0, 1], [0.9, 0.2, 0.1], method="isotonic").save("calibrator.json")
    >>> load_calibrator("calibrator.json").method
    'isotonic'
    """
    if CALIBRATOR_FORMAT.kind_in(path) == "score-calibrator":
        from calibrant.recalibration.scores import load_score_calibrator

        return load_score_calibrator(path)
    return CALIBRATOR_FORMAT.load(path, lambda text: Calibrator.from_dict(json.loads(text)))


def check_kind(fitted: Calibrator, kind: Kind) -> None:
    if kind != fitted.kind:
        problem = f"the calibrator was fitted on {KIND_WORDS[fitted.kind]}, not {KIND_WORDS[kind]}"
        raise InputError(problem, f"Pass the same kind of score with {option(fitted.kind)}, or fit again on this kind.")


def check_source(fitted: Calibrator, source: Origin | None) -> None:
    if are_other_origins(Origin.of(fitted.source), source):
        problem = f"the calibrator was fitted on {quoted(fitted.source)}, and these rows hold {quoted(str(source))}"
        raise InputError(
            problem, f"Choose the same kind of confidence with {option('source')}, or fit again on this kind."
        )


def _score_rows(scores: Scores, class_axis: ClassAxis, kind: Kind) -> tuple[Scores, Callable[[Array], Array]]:
    """Scores as (n,) or (n, K), and how to give such rows the shape that the scores came in."""
    values = scores.values
    if class_axis is None and values.ndim > 2:
        problem, remedy = (
            f"the shape {values.shape} does not show which axis holds the classes",
            f"Name it with {option('class_axis')}.",
        )
        raise InputError(problem, remedy, argument=kind)
    if class_axis is None or class_axis == "none" or not values.size:
        flat = scores if class_axis is None else Scores(values.reshape(-1), scores.precision)
        return shaped_scores(flat, kind), lambda out: out.reshape(values.shape)
    axis = checked_axis(class_axis, values.ndim)
    moved = np.moveaxis(values, axis, -1)
    rows = shaped_scores(Scores(moved.reshape(-1, moved.shape[-1]), scores.precision), kind)
    return rows, lambda out: np.moveaxis(out.reshape(moved.shape), -1, axis)


def classes_of_columns(fitted: Calibrator, names: Sequence[str] | None) -> list[Hashable] | None:
    """The class that each of these columns held in the fit. None if they are other columns altogether."""
    if names is None or len(names) != len(fitted.columns) or set(names).isdisjoint(fitted.columns):
        return None
    if set(names) != set(fitted.columns):
        problem = f"the calibrator was fitted on the columns {listed(fitted.columns)}, not {listed(names)}"
        raise InputError(problem, f"Give those columns, or name each one's class with {option('classes')}.")
    return [(fitted.classes or range(fitted.n_classes))[fitted.columns.index(name)] for name in names]


def _frame_classes(fitted: Calibrator, frame: Any) -> list[Hashable] | None:
    """By the names of the fitted classes, or failing that of the fitted columns."""
    if not hasattr(frame, "columns"):  # Spelling out 100,000 classes takes longer than mapping their scores.
        return None
    classes = fitted.classes or range(fitted.n_classes)
    if places := column_places(frame, classes) or column_places(frame, class_suffixes(fitted.class_names) or ()):
        return [classes[k] for k in np.argsort(places)]
    return classes_of_columns(fitted, text_columns(frame)) or column_classes(frame, classes)


def score_columns(predictions: Predictions) -> tuple[str, ...]:
    """The name of each class's column of scores, where they were read from such columns."""
    names = predictions.columns.get(predictions.kind, ())
    if isinstance(names, str) or len(names) != predictions.n_classes:
        return ()
    return tuple(names[:: -1 if predictions.positive_column == 0 else 1])


def in_fitted_view(fitted: Calibrator, predictions: Predictions) -> Predictions:
    """Two columns as the calibrator saw them: by their top label, or as the score of its own positive class."""
    if fitted.view == "top-label":
        return predictions.top_label()
    if predictions.positive_column is None:
        return predictions
    both = predictions.top_label()
    positive = (places_of_classes(fitted, both.scores, _classes_of(fitted, both), any_width=True) or (0, 1))[1]
    return predictions if positive == predictions.positive_column else _as_positive(both, positive)


def as_fitted(fitted: Calibrator, given: Predictions) -> tuple[Predictions, Predictions, Scores, list[int] | None]:
    """The rows in the fitted view; the same with two columns as two; their scores; and each fitted class's column."""
    check_kind(fitted, given.kind)
    check_source(fitted, given.origin)
    viewed = in_fitted_view(fitted, given)
    rows = viewed.top_label()
    rows.check_scores()
    scores = score_rows(rows.scores, rows.kept)
    return viewed, rows, scores, places_of_classes(fitted, scores, _classes_of(fitted, rows), rows is not viewed)


def _as_positive(both: Predictions, column: int) -> Predictions:
    rows = copy.copy(both)
    rows._choose_view("positive-class", (both.classes or (0, 1))[column])
    return rows


def _classes_of(fitted: Calibrator, predictions: Predictions) -> Sequence[Hashable] | None:
    if predictions.scores.values.ndim == 1:  # One unnamed score is of class 1, as its labels show.
        return predictions.classes or (0, 1)
    return predictions.classes or classes_of_columns(fitted, score_columns(predictions))


def repeated_rows(fitted: Array, tested: Array) -> int:
    """How many rows that occur once among the fitted ones recur, if that is ten times what rounding would cause."""
    values, counts = np.unique(fitted, return_counts=True)
    singles, tested = values[counts == 1], np.sort(tested)
    recurring = int(np.count_nonzero(tested.take(np.searchsorted(tested, singles), mode="clip") == singles))
    by_chance = len(tested) * 2 * (np.count_nonzero(counts == 2) + 1) / len(fitted)  # Good and Turing's estimate.
    return recurring if recurring > 10 * by_chance + 5 else 0


def _are_fitted_rows(fitted: Calibrator, predictions: Predictions) -> bool:
    """Whether these are the rows of the fit, or mostly some of them."""
    if fingerprint(keys := row_keys(predictions)) == fitted.fingerprint:
        return True
    return fitted._rows is not None and 2 * repeated_rows(fitted._rows.keys, keys) > len(keys)


def places_of_classes(fitted: Calibrator, scores: Scores, classes: Any, any_width: bool = False) -> list[int] | None:
    """The column of each fitted class; None if they are in order, or if one side has no names to tell by.

    `any_width` lets a calibrator of one score take both classes' columns, whose labels show which is which.
    """
    if not (any_width and fitted.view == "positive-class"):
        _check_width(fitted, scores)
    is_one_score = scores.values.ndim == 1
    usual = [1, 0] if fitted.positive_column == 0 and not is_one_score else None
    if classes is None or fitted.view == "confidence":
        return usual
    mine, theirs = fitted.class_names, [str(name) for name in to_classes(classes, fitted.n_classes)]
    if mine == theirs:
        return None
    if set(theirs) == set(mine) and not is_one_score:
        place = {name: k for k, name in enumerate(theirs)}
        return [place[name] for name in mine]
    one_is_unnamed = set(theirs) != set(mine) and [str(k) for k in range(len(mine))] in (mine, theirs)
    if one_is_unnamed or (is_one_score and theirs[-1] == mine[-1]):
        return usual
    if is_one_score:
        problem = f"the calibrator is for the score of class {quoted(mine[-1])}, not {quoted(theirs[-1])}"
    else:
        problem = f"the calibrator's classes are {listed(mine)}, not {listed(theirs)}"
    raise InputError(problem, "Give the scores of the classes that it was fitted for.")


def _check_width(fitted: Calibrator, scores: Scores) -> None:
    wanted = fitted.n_classes if fitted.view in ("top-label", "multi-label") else 1
    given = scores.width
    if given != wanted and not (given == 2 and fitted.positive_column is not None):
        problem = f"the calibrator was fitted on {plural(wanted, 'score')} per row, not {given:,}"
        remedy = "Give the scores of the model that it was fitted for, in the same layout."
        raise InputError(problem, remedy, argument=fitted.kind)
