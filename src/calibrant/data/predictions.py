"""A model's scores and the labels that they are judged by."""

import copy
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, overload

import numpy as np

from calibrant._base.errors import InputError, check_choice, option
from calibrant._base.types import Array, ClassAxis, ColumnRoles, Kind, View, cached_property, read_only
from calibrant._base.wording import listed, quoted
from calibrant._kernels.hashing import hash_rows
from calibrant._kernels.jit import map_spans
from calibrant.data.arrays import check_row_order, computed_together, is_one_hot, one_per_row
from calibrant.data.cases import Cases, as_rows
from calibrant.data.design import Design, placing
from calibrant.data.device import DeviceRows, DeviceTensor, scores_in_place
from calibrant.data.frames import as_class, frame_classes, from_one_hot, in_order_of, respelt
from calibrant.data.labels import (
    check_choices,
    class_numbers,
    one_label,
    rows_labelled,
    to_classes,
    to_labels,
    two_classes,
)
from calibrant.data.names import YES_OR_NO, folded
from calibrant.data.rows import DoubtError, Pairs, Rows, checked_rows, log_odds_of, map_rows, precision_of
from calibrant.data.scores import (
    FLOAT64,
    Scores,
    declared_scores,
    one_class,
    score_rows,
    shaped_scores,
    to_scores,
    two_columns,
)

if TYPE_CHECKING:
    from calibrant.data.ensemble import Ensemble
    from calibrant.data.multilabel import MultiLabel

_R = TypeVar("_R")
_KERNEL_LABELS = np.dtype(np.int64), np.dtype(np.uint8)


class Inputs(TypedDict, total=False):
    """The less common keywords that say what the arrays are. `Predictions` describes them."""

    classes: Any
    pos_label: Any
    view: View | None
    ignore_index: Any
    class_axis: ClassAxis
    mask: Any
    ids: Any


@dataclass(frozen=True)
class Origin:
    """Where confidences came from: a method and, for agreement, the most and the fewest samples of a question.

    A run may lose a few samples, so the fewest do not make it another origin.
    """

    method: str
    most_samples: int | None = None
    fewest_samples: int | None = field(default=None, compare=False)
    reading: Mapping[str, Any] = field(default_factory=dict, compare=False)  # The options that read the replies.

    @classmethod
    def of(cls, source: "str | Origin | None") -> "Origin | None":
        """Saved calibrators hold an origin's words, from which this makes it again."""
        if not isinstance(source, str):
            return source
        found = re.fullmatch(r"(.*) across (?:(\d{1,9}) to )?(\d{1,9}) samples", source)
        return cls(source) if found is None else cls(found[1], int(found[3]), int(found[2] or found[3]))

    def __str__(self) -> str:
        if self.most_samples is None:
            return self.method
        fewest = "" if self.fewest_samples == self.most_samples else f"{self.fewest_samples} to "
        return f"{self.method} across {fewest}{self.most_samples} samples"


def are_other_origins(first: Origin | None, second: Origin | None) -> bool:
    """Whether both are known, and differ."""
    return None not in (first, second) and first != second


class Predictions:
    """Checked scores and labels, accepted wherever the arrays are. The arrays are not copied or changed.

    Args:
        y: One label per row; with `confidence`, whether each answer was right. One-hot rows are read too.
        probs: Probabilities, (n, K), or (n,) for the positive class. Rows may differ in their number of choices.
            For images or sequences, such as (n, K, H, W) or (n, tokens, K), each position is a row.
        logits: Logits or log-probabilities, (n, K); or (n,) log-odds of the positive class.
        confidence: The stated probability that each answer is right.
        sample_weight: Sampling weights. Only their ratios matter; a row of weight 0 is left out.
        classes: Each column's label, in order, or names for classes that are numbered from 0.
            For one score per row, [negative, positive]. A data frame's columns, such as prob_cat, name their own.
        pos_label: The positive one of two classes. By default it is the one named 1, yes or true, or else the second.
        view: Two columns are viewed as the positive class's probability, unless this is "top-label".
        ignore_index: Rows with this label are left out, whatever their scores.
        class_axis: The scores' axis of classes, where the shapes leave doubt; "none" for one score per position.
        mask: True for the rows or positions to measure.
        ids: What identifies each row, for pairing it with another model's.
        by: Each row's group, such as a site. "case" makes each image or sequence a group.
        cluster: What makes rows dependent, such as a patient. By default, each image or sequence, or each id
            if some repeat. "none" says that rows are independent.
        name: What reports call these predictions.
        left_out: Counts of rows that were removed beforehand, by reason, for reports to state.
        source: Where the confidence came from, such as "token probability", for reports to name.
        columns: The columns that were read, by their role, for reports to name.
        notes: Sentences about how the rows were read, for reports to repeat.

    >>> Predictions([1, 0, 1], [0.9, 0.2, 0.6], name="risk")
    Predictions('risk', 3 rows of probs, 2 classes, positive-class view)
    """

    kind: Kind
    view: View
    scores: Scores  # Every row, the skipped ones too, so that a matrix is never copied.
    design: Design
    origin: Origin | None
    cases: Cases | None
    classes: tuple[Hashable, ...] | None
    positive_column: int | None = None  # Where the positive class's score was taken from two columns, which.
    _both_columns: Scores | None = None
    ensemble: "Ensemble | None" = None  # The members of `from_ensemble`, and each row's uncertainty.
    name: str | None
    notes: tuple[str, ...]

    @computed_together
    def __init__(
        self,
        y: Any,
        probs: Any = None,
        *,
        logits: Any = None,
        confidence: Any = None,
        sample_weight: Any = None,
        classes: Any = None,
        pos_label: Any = None,
        view: View | None = None,
        ignore_index: Any = None,
        class_axis: ClassAxis = None,
        mask: Any = None,
        ids: Any = None,
        by: Any = None,
        cluster: Any = None,
        name: str | None = None,
        left_out: Mapping[str, int] | None = None,
        source: str | Origin | None = None,
        columns: ColumnRoles | None = None,
        notes: Sequence[str] = (),
        _check_scores: bool = True,
        _is_batch: bool = False,
        _leave_out: Sequence[tuple[str, Array]] = (),
        _design: Design | None = None,
    ) -> None:
        self.name, self.origin, self.notes = name, Origin.of(source), tuple(notes)
        self.columns = dict(columns or {})
        self.kind, given = declared_scores(probs, logits, confidence)
        check_row_order(y=y, **{self.kind: given}, sample_weight=sample_weight, by=by, cluster=cluster, mask=mask)
        if classes is not None and hasattr(given, "columns"):
            given = in_order_of(classes, given)
        read_scores = to_scores if getattr(given, "is_cpu", True) else scores_in_place
        scores, labels = read_scores(given, self.kind), to_labels(y)
        self.cases = None
        has_cases = scores.values.ndim > 2 or (self.kind == "confidence" and labels.shape[1:] > (1,))
        if (has_cases or class_axis is not None) and scores.values.size:
            scores, labels, self.cases = as_rows(scores, labels, class_axis, self.kind)
        elif isinstance(scores.values, DeviceTensor):
            scores = scores._replace(values=scores.values.rows(-1))
        self.scores = shaped_scores(scores, self.kind)
        if labels.ndim == 2 and labels.shape == self.scores.values.shape and is_one_hot(labels, 1):
            labels = from_one_hot(labels, y, given, classes)
        self._y = one_per_row(labels, len(self.scores.values), "y")
        if ignore_index is not None:
            ignored = rows_labelled(self._y, one_label(ignore_index, "ignore_index"))
            _leave_out = [*_leave_out, ("ignored label", ignored)]
        if classes is None and self.scores.values.ndim == 2 and (classes := frame_classes(given, self._y)):
            self._y, pos_label = respelt(self._y, classes), as_class(pos_label, classes, self._y)
        self.design = _design or Design(
            len(self._y),
            self.cases,
            left_out=left_out,
            mask=mask,
            leave_out=_leave_out,
            sample_weight=sample_weight,
            ids=ids,
            by=by,
            cluster=cluster,
        )
        self._name_classes(classes, pos_label, _is_batch)
        self._choose_view(view, pos_label)
        if _check_scores:
            self.check_scores()

    @staticmethod
    def from_votes(counts: Any, probs: Any = None, *, logits: Any = None, **inputs: Any) -> "Predictions":
        """Predictions that are judged by several raters' votes, with each item as a cluster.

        Args:
            counts: Votes for each item and class, (n, K). Beside one score per item, [negative, positive].
            probs, logits, **inputs: As in `Predictions`, with one value for each item. Items count equally;
                for events out of trials, pass the trials as `sample_weight`.

        Returns:
            `Predictions` whose rows are the votes. Their report has a `votes` part.

        >>> Predictions.from_votes([[3, 1], [0, 2]], [0.25, 0.9]).labels.tolist()
        [0, 0, 0, 1, 1, 1]
        """
        from calibrant.data.votes import from_votes

        return from_votes(counts, probs, logits=logits, **inputs)

    @staticmethod
    def from_survival(status: Any, risk: Any = None, *, time: Any, horizon: float, **inputs: Any) -> "Predictions":
        """Risks of an event by one horizon, where some follow-up is censored before it.

        Args:
            status: 0 if censored, 1 for the event, and 2 or more for a competing event.
            risk: The predicted probability of the event by the horizon.
            time: When the event came or follow-up ended.
            horizon: The time that the risks are for.
            **inputs: `pos_label` and `neg_label`, for other statuses that mean the event and censored;
                `logits`, `sample_weight`, `by`, `cluster` and the rest as in `Predictions`.

        Returns:
            The rows whose outcome is known, weighted to stand for all. Their report has a `survival` part.

        >>> Predictions.from_survival([1, 0, 0], [0.6, 0.3, 0.2], time=[1, 2, 9], horizon=5).weights.tolist()
        [1.0, 2.0]
        """
        from calibrant.data.survival import from_survival

        return from_survival(status, risk, time=time, horizon=horizon, **inputs)

    @overload
    @staticmethod
    def from_ensemble(
        y: Any, probs: Any = None, *, member_axis: int, multilabel: Literal[True], **inputs: Any
    ) -> "MultiLabel": ...
    @overload
    @staticmethod
    def from_ensemble(
        y: Any, probs: Any = None, *, member_axis: int, multilabel: Literal[False], **inputs: Any
    ) -> "Predictions": ...
    @overload
    @staticmethod
    def from_ensemble(y: Any, probs: Any = None, *, member_axis: int, **inputs: Any) -> "Predictions | MultiLabel": ...
    @staticmethod
    def from_ensemble(
        y: Any, probs: Any = None, *, logits: Any = None, member_axis: int, **inputs: Any
    ) -> "Predictions | MultiLabel":
        """The mean probability of an ensemble's members, or of passes of Monte Carlo dropout.

        Args:
            y, probs, logits, **inputs: As in `Predictions` or `MultiLabel`, with one more axis in the scores.
                `multilabel` says which of them, where the labels and the scores do not show it.
            member_axis: The axis that holds the members; 0 for a list of them.

        Returns:
            Rows whose `ensemble` has the `members`, and each row's `entropy`, `aleatoric` and `epistemic` uncertainty.
            If a row can have several labels, a `MultiLabel` of such rows.

        >>> Predictions.from_ensemble([1, 0], [[1.0, 0.5], [0.0, 0.5]], member_axis=0).ensemble.epistemic.round(3)
        array([0.693, 0.   ])
        """
        from calibrant.data.ensemble import from_ensemble

        return from_ensemble(y, probs, logits=logits, member_axis=member_axis, **inputs)

    def resampled(self, rows: Array, labels: Array, weights: Array | None) -> "Predictions":
        """Some of the measured rows, each as often as it is listed, with new class numbers and a further weight."""
        other, kept = copy.copy(self), np.arange(len(self._y))[self.kept][rows]
        other._view_as(self.view, score_rows(self.scores, kept))
        other._both_columns = None if self._both_columns is None else score_rows(self._both_columns, kept)
        other._y = other._numbers = other.class_numbers = read_only(labels.astype(np.int64))
        other.design = design = self.design.take(rows)
        design.by, design.grouping = None if self.by is None else self.by[rows], self.design.grouping
        design.left_out = self.left_out
        if weights is not None:
            design.weights = weights if design.weights is None else weights * design.weights
        return other

    def check_scores(self) -> None:
        """Refuse bad scores and labels now, and not in the first pass that reads them."""
        _ = self._rows

    @property
    def weights(self) -> Array | None:
        """Each measured row's sampling weight."""
        return self.design.weights

    @property
    def ids(self) -> Array | None:
        """Each measured row's id, if they all have one."""
        return self.design.ids

    @property
    def by(self) -> Array | None:
        """Each measured row's group."""
        return self.design.by

    @property
    def cluster(self) -> Array | None:
        """Each measured row's cluster."""
        return self.design.cluster

    @property
    def left_out(self) -> dict[str, int]:
        """How many rows are not measured, by reason."""
        return self.design.left_out

    @property
    def kept(self) -> slice | Array:
        """The numbers of the rows of `scores` that are measured."""
        return self.design.kept

    @property
    def source(self) -> str | None:
        """Where the confidence came from, in words."""
        return None if self.origin is None else str(self.origin)

    def _name_classes(self, classes: Any, pos_label: Any, is_batch: bool) -> None:
        is_matrix = self.scores.values.ndim == 2
        self.view = "top-label" if is_matrix else "confidence" if self.kind == "confidence" else "positive-class"
        if self.kind == "confidence" and (classes is not None or pos_label is not None):
            raise InputError("confidences have no classes", "Leave out classes= and pos_label=.")
        self.classes = None if classes is None else to_classes(classes, self.n_classes)
        if pos_label is None:
            return
        pos_label = one_label(pos_label, "pos_label")
        if self.n_classes > 2:
            remedy = "For more classes, see each one against the rest in the report's classwise part."
            raise InputError(f"it needs two classes, not {self.n_classes:,}", remedy, argument="pos_label")
        if self.classes is None and not is_matrix:
            self.classes = two_classes(self._y, pos_label, self.design.skipped, is_batch)
        self.classes = names = self.classes or (0, 1)
        if pos_label not in names:
            remedy = (
                f"Name the two classes in order with {option('classes')}, and one of them with {option('pos_label')}."
            )
            problem = f"{quoted(pos_label)} is not one of {listed(names)}"
            raise InputError(problem, remedy, argument="pos_label")

    def _choose_view(self, view: View | None, pos_label: Any) -> None:
        if view is not None and view != self.view:
            _check_view(view, self)
        if view == "top-label":
            if pos_label is not None:
                raise InputError("the top label has no positive class", "Leave one of them out.", argument="pos_label")
            if self.view == "positive-class":
                self.check_scores()
                self._view_as("top-label", Scores(two_columns(self.scores.block(), self.kind), FLOAT64))
            return
        is_choice = self.scores.choices is not None and pos_label is None and view is None
        if self.n_classes > 2 or is_choice or (self.view != "top-label" and pos_label is None):
            return
        names = self.classes or (0, 1)
        positive = _usual_positive(names) if pos_label is None else names.index(one_label(pos_label, "pos_label"))
        if self.view == "top-label":
            self.map_rows(lambda *_: None)  # Both columns are checked before one is set aside.
            self._both_columns, self.positive_column = self.scores, positive
            self._view_as("positive-class", one_class(self.scores, self.kind, positive))
        if positive == 0:
            self._swap_classes()

    def _view_as(self, view: View, scores: Scores) -> None:
        self.view, self.scores = view, scores
        for name in ("_rows", "_losses", "pairs"):
            vars(self).pop(name, None)

    def _swap_classes(self) -> None:
        self._numbers = read_only(np.where(self._numbers < 0, -1, 1 - self._numbers))
        self.classes = (self.classes or (0, 1))[::-1]
        vars(self).pop("class_numbers", None)

    def top_label(self) -> "Predictions":
        """These rows in the top-label view, if they came as two columns. Any others are returned as they are."""
        if self._both_columns is None:
            return self
        other = copy.copy(self)
        other._view_as("top-label", self._both_columns)
        if self.positive_column == 0:
            other._swap_classes()
        other._both_columns = other.positive_column = None
        return other

    @property
    def n_classes(self) -> int:
        return int(self.scores.values.shape[1]) if self.scores.values.ndim == 2 else 2

    @property
    def class_names(self) -> list[str]:
        return [str(name) for name in self.classes or range(self.n_classes)]

    @cached_property
    def _numbers(self) -> Array:
        """`class_numbers`, in as narrow a type as the labels came in."""
        numbers = placing(
            self.cases, class_numbers, self._y, self.n_classes, self.classes, self.design.skipped, self.view
        )
        if self.scores.choices is not None:
            check_choices(numbers, self.scores.choices)
        return read_only(numbers)

    @cached_property
    def class_numbers(self) -> Array:
        """The class of every row of `scores`, from 0; -1 where the row is left out."""
        return read_only(self._numbers.astype(np.int64, copy=False))

    @property
    def labels(self) -> Array:
        """The class of each measured row, from 0."""
        return (
            self.class_numbers if self.design.skipped is None else self._numbers[self.design.measured].astype(np.int64)
        )

    @cached_property
    def _rows(self) -> tuple[Rows, bool]:
        return placing(self.cases, checked_rows, self.scores, self.kind, self._numbers, self.design.measured)

    @cached_property
    def pairs(self) -> Pairs:
        """What is binned: one probability and one outcome per measured row."""
        rows, precision = self._rows[0], precision_of(self.scores, self.kind)
        log_odds = log_odds_of(self.scores, self.kind, self.design.measured, rows.values)
        return Pairs(rows.values, rows.outcomes, self.weights, precision, log_odds)

    @property
    def needs_clipping(self) -> bool:
        """Whether some probabilities may lie just outside [0, 1]."""
        return self._rows[1]

    @cached_property
    def _losses(self) -> Rows:
        return self._rows[0].with_losses()

    def brier_losses(self) -> Array:
        return read_only(self._losses.brier)

    def log_losses(self) -> Array:
        return read_only(self._losses.nll)

    def map_rows(self, work: Callable[[Rows, slice], _R], with_losses: bool = False) -> list[_R]:
        """Call `work(rows, their place)` on the measured rows, where possible in blocks of which nothing is kept.

        Without losses, `work` must raise DoubtError at a value outside [0, 1] or an outcome that is not 0 or 1.
        """
        is_plain = self.design.skipped is None and self.scores.choices is None and "_rows" not in self.__dict__
        if is_plain and not isinstance(self.scores.values, DeviceRows):
            y = self._y.view(np.uint8) if self._y.dtype.char == "?" else self._y
            if not (self.classes is None and y.dtype in _KERNEL_LABELS and y.flags.c_contiguous):
                y = self.class_numbers
            try:
                return map_rows(work, self.scores, self.kind, y, with_losses)
            except DoubtError:
                pass  # The whole pass refuses the row, or forgives its rounding.
        return [work(self._losses if with_losses else self._rows[0], slice(None))]

    def __len__(self) -> int:
        return len(self.design)

    def __repr__(self) -> str:
        name = "" if self.name is None else f"{self.name!r}, "
        return f"Predictions({name}{len(self):,} rows of {self.kind}, {self.n_classes:,} classes, {self.view} view)"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_rows", "_losses")}


def _check_view(view: View, rows: Predictions) -> None:
    check_choice("view", view, ("top-label", "positive-class"))
    if rows.kind == "confidence" or rows.n_classes > 2:
        scores = "confidences" if rows.kind == "confidence" else f"scores of {rows.n_classes:,} classes"
        raise InputError(f"{scores} have no {view} view", "Leave it out.", argument="view")


def _usual_positive(classes: Sequence[Hashable]) -> int:
    """The place of the class that is named 1, yes or true; or else of the second."""
    return 0 if [YES_OR_NO.get(folded(str(name))) for name in classes] == [1, 0] else 1


def as_predictions(y: Any, probs: Any = None, **inputs: Any) -> Predictions:
    """A public function's arguments as `Predictions`. Scores are checked by the first pass that reads them."""
    if not isinstance(y, Predictions):
        if hasattr(type(y), "sureness"):
            raise y.no_ece()
        if isinstance(getattr(y, "labels", None), dict):
            remedy = "Pass one of its `.labels`, or measure them all with cb.evaluate_multilabel."
            raise InputError("these predictions have several labels per row", remedy)
        return Predictions(y, probs, **inputs, _check_scores=False)
    if extra := [name for name, value in {"probs": probs, **inputs}.items() if value is not None]:
        remedy = "Pass it when the Predictions are built or read."
        raise InputError("it cannot be given beside a Predictions", remedy, argument=extra[0])
    return y


def measured_scores(predictions: Predictions, rows: slice = slice(None)) -> Array:
    """The scores of some of the measured rows."""
    kept = predictions.kept
    return predictions.scores.block(rows if isinstance(kept, slice) else kept[rows])


def predictions_of(labels: Array, kind: Kind, scores: Array | Scores, **inputs: Any) -> Predictions:
    """`Predictions` of scores whose kind is held in a variable. Two columns stay two."""
    values = scores.values if isinstance(scores, Scores) else scores
    view: View | None = "top-label" if values.shape[1:] == (2,) else None
    return Predictions(labels, **{kind: scores}, view=view, **inputs)  # type: ignore[arg-type]


def with_probabilities(predictions: Predictions, probabilities: Array) -> Predictions:
    """The measured rows with other scores."""
    names, labels = predictions.classes, predictions.labels
    takes_numbers = names is None or all(isinstance(name, str) for name in names)
    return predictions_of(
        labels if takes_numbers else np.fromiter(names or (), object)[labels],
        "confidence" if predictions.kind == "confidence" else "probs",
        probabilities,
        classes=names,
        name=predictions.name,
        columns=predictions.columns,
        source=predictions.origin,
        notes=predictions.notes,
        _design=predictions.design.take(),
    )


def as_confidence(model: Predictions, rows: Array | None = None) -> Predictions:
    """A matrix as the confidence in its top label; with `rows`, of those alone and without their groups."""
    pairs, notes = (model.pairs, model.notes) if rows is None else (model.pairs.take(rows), ())
    return Predictions(
        pairs.outcomes,
        confidence=pairs.values,
        name=model.name,
        columns=model.columns,
        source=model.origin,
        notes=notes,
        _design=model.design.take(rows),
    )


def row_keys(predictions: Predictions) -> Array:
    """A hash of each row's label and, at single precision, its label's score and its first."""
    scores, labels, kept = predictions.scores, read_only(predictions.labels), predictions.kept
    values, columns, keys = scores.values, labels, np.empty(len(labels), np.uint64)
    if values.ndim == 2 and not (scores.is_ready and isinstance(kept, slice)):  # Convert only those two.
        both = np.column_stack([values[kept, 0], values[np.arange(len(values))[kept], labels]])
        block, columns = Scores(both, scores.precision).block(), read_only(np.ones_like(labels))
    else:
        block = scores.block(kept).reshape(len(labels), -1)
    map_spans(lambda a, b: hash_rows(block[a:b], labels[a:b], columns[a:b], keys[a:b]), len(keys), 2)
    return keys


def fingerprint(keys: Array) -> str:
    """A hash of all the rows, which is the same in any order."""
    return f"{int(keys.sum()):016x}"
