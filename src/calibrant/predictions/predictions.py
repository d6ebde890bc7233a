"""A model's scores and the labels that they are judged by."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, TypedDict, TypeVar, Unpack

import numpy as np

from calibrant.kernels.jit import Array, read_only
from calibrant.predictions import rows as passes
from calibrant.predictions.arrays import check_row_order, missing, one_per_row, to_array, to_numbers
from calibrant.predictions.cached import cached_property
from calibrant.predictions.cases import Cases, ClassAxis, as_rows
from calibrant.predictions.checks import check_weights
from calibrant.predictions.device import DeviceRows, DeviceTensor, scores_in_place
from calibrant.predictions.errors import InputError, NoRowsError, listed, quoted
from calibrant.predictions.labels import (
    check_choices,
    class_numbers,
    one_label,
    rows_labelled,
    text_columns,
    to_classes,
    to_labels,
    two_classes,
)
from calibrant.predictions.pairs import Pairs
from calibrant.predictions.repeats import has_repeats
from calibrant.predictions.scores import Kind, Scores, declared_scores, one_class, shaped_scores

_R = TypeVar("_R")

_KERNEL_LABELS = np.dtype(np.int64), np.dtype(np.uint8)

View = Literal["top-label", "positive-class", "confidence"]


class Inputs(TypedDict, total=False):
    """The keywords that say what the arrays are. `Predictions` describes them."""

    logits: Any
    confidence: Any
    sample_weight: Any
    classes: Any
    pos_label: Any
    ignore_index: Any
    class_axis: ClassAxis
    mask: Any
    by: Any
    cluster: Any


class Predictions:
    """Checked scores and labels, accepted wherever the arrays are. The arrays are not copied or changed.

    Args:
        y: One label per row; with `confidence`, whether each answer was right.
        probs: Probabilities, (n, K), or (n,) for the positive class. Rows may differ in their number of choices.
            For images or sequences, such as (n, K, H, W) or (n, tokens, K), each position is a row.
        logits: Logits or log-probabilities, (n, K); or (n,) log-odds of the positive class.
        confidence: The stated probability that each answer is right.
        sample_weight: Sampling weights. Only their ratios matter; a row of weight 0 is left out.
        classes: Each column's label, in order, or names for classes that are numbered from 0.
            For one score per row, [negative, positive].
        pos_label: The positive class. Two columns are then viewed as that class's probability.
        ignore_index: Rows with this label are left out, whatever their scores.
        class_axis: The scores' axis of classes, where the shapes leave doubt; "none" for one score per position.
        mask: True for the rows or positions to measure.
        ids: What identifies each row, for pairing it with another model's.
        by: Each row's group, such as a site. "case" makes each image or sequence a group.
        cluster: What makes rows dependent, such as a patient. By default, each image or sequence, or each id
            if some repeat.
        name: What reports call these predictions.
        left_out: Counts of rows that were removed beforehand, by reason, for reports to state.
        source: Where the confidence came from, such as "token probability", for reports to name.
        notes: Sentences about how the rows were read, for reports to repeat.
    """

    kind: Kind
    view: View
    scores: Scores  # Every row, the skipped ones too, so that a matrix is never copied.
    weights: Array | None  # Like `labels`, `ids`, `by` and `cluster`, of the measured rows only.
    cases: Cases | None
    classes: tuple[Hashable, ...] | None
    positive_column: int | None = None  # Where `pos_label` took one of two columns, which.
    name: str | None
    left_out: dict[str, int]
    source: str | None
    notes: tuple[str, ...]
    _find_ids: Callable[[], Array | None] | None = None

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
        ignore_index: Any = None,
        class_axis: ClassAxis = None,
        mask: Any = None,
        ids: Any = None,
        by: Any = None,
        cluster: Any = None,
        name: str | None = None,
        left_out: Mapping[str, int] | None = None,
        source: str | None = None,
        notes: Sequence[str] = (),
        _check_scores: bool = True,
        _is_batch: bool = False,
        _leave_out: Sequence[tuple[str, Array]] = (),
    ) -> None:
        self.name, self.left_out = name, dict(left_out or {})
        self.source, self.notes = source, tuple(notes)
        self.kind, given = declared_scores(probs, logits, confidence)
        check_row_order(y=y, **{self.kind: given}, sample_weight=sample_weight, by=by, cluster=cluster, mask=mask)
        scores, labels = scores_in_place(given, self.kind), to_labels(y)
        self.cases = None
        has_cases = scores.values.ndim > 2 or (self.kind == "confidence" and labels.shape[1:] > (1,))
        if (has_cases or class_axis is not None) and scores.values.size:
            scores, labels, self.cases = as_rows(scores, labels, class_axis, self.kind)
        elif isinstance(scores.values, DeviceTensor):
            scores = scores._replace(values=scores.values.rows(-1))
        self.scores = shaped_scores(scores, self.kind)
        self._y = one_per_row(labels, len(self.scores.values), "y")
        self._choose_rows(_leave_out, mask, ignore_index, sample_weight)
        self._name_classes(given, classes, pos_label, _is_batch)
        self.clusters_are_cases = cluster is None and self.cases is not None
        if ids is not None or by is not None or cluster is not None:
            self._keep_keys(ids, by, cluster)
        if _check_scores:
            self._rows  # noqa: B018

    def _per_row(self, values: Array, argument: str) -> Array:
        return one_per_row(
            values if self.cases is None else self.cases.flatten(values, argument), len(self._y), argument
        )

    def _keep_keys(self, ids: Any, by: Any, cluster: Any) -> None:
        if callable(ids):  # A file's ids are worked out only if something pairs rows by them.
            self._find_ids, ids = ids, None
        if isinstance(by, str) and by == "case":
            if self.cases is None:
                raise InputError("only images and sequences have cases", "Give each row's group.", argument="by")
            by = self.cases.numbers() if ids is None else ids
        for argument, values in (("ids", ids), ("by", by), ("cluster", cluster)):
            if values is not None:
                setattr(self, argument, self._per_row(to_array(values, argument), argument)[self._measured])

    @cached_property
    def ids(self) -> Array | None:
        ids = None if self._find_ids is None or self.cases is not None else self._find_ids()
        return None if ids is None else ids[self._measured]

    @cached_property
    def by(self) -> Array | None:
        return None

    @cached_property
    def cluster(self) -> Array | None:
        if self.cases is not None:
            return self._per_row(self.cases.numbers(), "cluster")[self._measured]
        ids = self.ids if self._find_ids is None else None  # A reader has looked for repeats in its own.
        return ids if ids is not None and has_repeats(ids) and not missing(ids).any() else None

    @cached_property
    def kept(self) -> slice | Array:
        """The numbers of the rows of `scores` that are measured."""
        return slice(None) if self._skipped is None else np.flatnonzero(~self._skipped)

    def _choose_rows(
        self, reasons: Sequence[tuple[str, Array]], mask: Any, ignore_index: Any, sample_weight: Any
    ) -> None:
        self._skipped: Array | None = None
        self._measured: slice | Array = slice(None)  # As a mask, which is an eighth of the size of `kept`.
        self.weights = None
        if mask is not None:
            mask = to_array(mask, "mask")
            if mask.dtype != bool and not (mask.dtype.kind in "iuf" and ((mask == 0) | (mask == 1)).all()):
                raise InputError(
                    "it holds more than true and false", "Give 1 where to measure, else 0.", argument="mask"
                )
            self._skip("masked", self._per_row(mask == 0, "mask"))
        for reason, rows in reasons:
            self._skip(reason, self._per_row(rows, "y"))
        if ignore_index is not None:
            self._skip("ignored label", rows_labelled(self._y, one_label(ignore_index, "ignore_index")))
        if sample_weight is not None:
            weights = self._per_row(to_numbers(sample_weight, "sample_weight"), "sample_weight")
            weights = np.ascontiguousarray(weights, np.float64)
            self._placing(check_weights, weights, self._skipped)
            self._skip("weight 0", weights == 0)
            self.weights = weights[self._measured]

    def _skip(self, reason: str, rows: Array) -> None:
        if self._skipped is not None:
            rows = rows & ~self._skipped
        if count := int(np.count_nonzero(rows)):
            self.left_out[reason] = self.left_out.get(reason, 0) + count
            self._skipped = rows if self._skipped is None else rows | self._skipped
            self._measured = ~self._skipped
            if self._skipped.all():
                raise NoRowsError.after(self.left_out)

    def _placing(self, work: Callable[..., _R], *arguments: Any) -> _R:
        """Call `work`, so that an error names the case and position and not the flattened row."""
        try:
            return work(*arguments)
        except InputError as error:
            if self.cases is not None:
                self.cases.place(error)
            raise

    def _name_classes(self, given: Any, classes: Any, pos_label: Any, is_batch: bool) -> None:
        is_matrix = self.scores.values.ndim == 2
        self.view = "top-label" if is_matrix else "confidence" if self.kind == "confidence" else "positive-class"
        if self.kind == "confidence" and (classes is not None or pos_label is not None):
            raise InputError("confidences have no classes", "Leave out classes= and pos_label=.")
        if classes is None and is_matrix and self._y.dtype.kind in "OUT":
            classes = text_columns(given)
        self.classes = None if classes is None else to_classes(classes, self.n_classes)
        if pos_label is None:
            return
        pos_label = one_label(pos_label, "pos_label")
        if self.n_classes > 2:
            remedy = "For more classes, see each one against the rest in the report's classwise part."
            raise InputError(f"it needs two classes, not {self.n_classes:,}", remedy, argument="pos_label")
        if self.classes is None and not is_matrix:
            self.classes = two_classes(self._y, pos_label, self._skipped, is_batch)
        names = self.classes or (0, 1)
        if pos_label not in names:
            remedy = "Name the two classes in order with classes=, and one of them with pos_label=."
            file_remedy = "Name the two classes in order with --classes, and one of them with --pos-label."
            problem = f"{quoted(pos_label)} is not one of {listed(names)}"
            raise InputError(problem, remedy, argument="pos_label", file_remedy=file_remedy)
        positive = names.index(pos_label)
        self.classes = names
        if is_matrix:
            self._rows  # noqa: B018 - both columns are checked before one is set aside
            self.scores, self.view = one_class(self.scores, self.kind, positive), "positive-class"
            del self._rows
            self.positive_column = positive
        if positive == 0:
            self._numbers = read_only(np.where(self._numbers < 0, -1, 1 - self._numbers))
            self.classes = names[::-1]

    @property
    def n_classes(self) -> int:
        return int(self.scores.values.shape[1]) if self.scores.values.ndim == 2 else 2

    @property
    def class_names(self) -> list[str]:
        return [str(name) for name in self.classes or range(self.n_classes)]

    @cached_property
    def _numbers(self) -> Array:
        """`class_numbers`, in as narrow a type as the labels came in."""
        numbers = self._placing(class_numbers, self._y, self.n_classes, self.classes, self._skipped, self.view)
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
        return self.class_numbers if self._skipped is None else self._numbers[self._measured].astype(np.int64)

    @cached_property
    def _rows(self) -> tuple[passes.Rows, bool]:
        return self._placing(passes.checked_rows, self.scores, self.kind, self._numbers, self._measured)

    @cached_property
    def pairs(self) -> Pairs:
        """What is binned: one probability and one outcome per measured row."""
        rows, precision = self._rows[0], passes.precision_of(self.scores, self.kind)
        log_odds = self.scores.block()[self._measured] if self.kind == "logits" and self.view != "top-label" else None
        return Pairs(rows.values, rows.outcomes, self.weights, precision, log_odds)

    @property
    def needs_clipping(self) -> bool:
        """Whether some probabilities may lie just outside [0, 1]."""
        return self._rows[1]

    @cached_property
    def _losses(self) -> passes.Rows:
        return self._rows[0].with_losses()

    def brier_losses(self) -> Array:
        return read_only(self._losses.brier)

    def log_losses(self) -> Array:
        return read_only(self._losses.nll)

    def map_rows(self, work: Callable[[passes.Rows, slice], _R], with_losses: bool = False) -> list[_R]:
        """Call `work(rows, their place)` on the measured rows, where possible in blocks of which nothing is kept.

        Without losses, `work` must raise DoubtError at a value outside [0, 1] or an outcome that is not 0 or 1.
        """
        is_plain = self._skipped is None and self.scores.choices is None and "_rows" not in self.__dict__
        if is_plain and not isinstance(self.scores.values, DeviceRows):
            y = self._y.view(np.uint8) if self._y.dtype.char == "?" else self._y
            if not (self.classes is None and y.dtype in _KERNEL_LABELS and y.flags.c_contiguous):
                y = self.class_numbers
            try:
                return passes.map_rows(work, self.scores, self.kind, y, with_losses)
            except passes.DoubtError:
                pass  # The whole pass refuses the row, or forgives its rounding.
        return [work(self._losses if with_losses else self._rows[0], slice(None))]

    def __len__(self) -> int:
        return len(self._y) - (0 if self._skipped is None else int(np.count_nonzero(self._skipped)))

    def __repr__(self) -> str:
        name = "" if self.name is None else f"{self.name!r}, "
        return f"Predictions({name}{len(self):,} rows of {self.kind}, {self.n_classes:,} classes, {self.view} view)"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_rows", "_losses")}


def as_predictions(y: Any, probs: Any = None, **inputs: Unpack[Inputs]) -> Predictions:
    """A public function's arguments as `Predictions`. Scores are checked by the first pass that reads them."""
    if not isinstance(y, Predictions):
        if isinstance(getattr(y, "labels", None), dict):
            remedy = "Pass one of its `.labels`, or measure them all with cb.evaluate_multilabel."
            raise InputError("these predictions have several labels per row", remedy)
        return Predictions(y, probs, **inputs, _check_scores=False)
    if extra := [name for name, value in {"probs": probs, **inputs}.items() if value is not None]:
        remedy = "Pass it when the Predictions are built or read."
        raise InputError("it cannot be given beside a Predictions", remedy, argument=extra[0])
    return y
