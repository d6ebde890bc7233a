"""A report on any number of rows, in fixed memory."""

import copy
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Literal, Unpack

from calibrant._base.errors import InputError, NoRowsError, check_fraction, takes
from calibrant._base.paths import write_text
from calibrant._base.types import Array, PathLike, Seed
from calibrant.data.arrays import factor_values
from calibrant.data.frames import in_order_of
from calibrant.data.multilabel import MultiLabel, as_multilabel, unknown_note
from calibrant.data.predictions import Inputs, Predictions, as_predictions
from calibrant.evaluation.builder import Context, Request, build_report
from calibrant.evaluation.report import Report
from calibrant.stats.binning import DEFAULT_BINS, Binning, Strategy
from calibrant.streaming.evidence import TotalsEvidence, point_values
from calibrant.streaming.state import RowType, State, joined_context
from calibrant.streaming.storage import as_array, from_array

if TYPE_CHECKING:
    from calibrant.streaming.labels import LabelTotals

_LOCKS = [threading.RLock() for _ in range(251)]


class Accumulator:
    """Running totals of predictions: `update` with batches, add with `+`, then `report`.

    On fixed edges, the report's binned measures, intervals, noise floor, Brier and NLL are those of `evaluate`
    on all the rows, whatever the batches. What needs the rows in order comes from a fine grid, and is listed
    with its error bound in `Report.approximate`. Memory does not grow with the rows. Threads may share one.

    Args:
        n_bins: How many bins.
        strategy: "uniform" for bins of equal width, "quantile" for equal mass.
        edges: Rising edges from 0 to 1, in place of the two above.
        closed: The side of a bin that includes its edge.
        classwise: Whether to add up every class's probability too, for a matrix of up to 32 classes.
            Updates are faster without.

    >>> total = Accumulator(n_bins=10)
    >>> total.update([1], [0.95])
    >>> total.update([0], [1.0])
    >>> round(total.report().ece.value, 3)
    0.475
    """

    _labels: "LabelTotals | None" = None  # In place of `_state`, if rows have several labels.

    def __init__(
        self,
        n_bins: int = DEFAULT_BINS,
        *,
        strategy: Strategy = "uniform",
        edges: Any = None,
        closed: Literal["right", "left"] = "right",
        classwise: bool = True,
    ) -> None:
        self._classwise = classwise
        self.binning = Binning(n_bins, strategy, edges, closed)
        self._context = Context()
        self._state: State | None = None

    @classmethod
    def on(cls, binning: Binning, classwise: bool = True) -> "Accumulator":
        """An empty accumulator on these bins."""
        if binning.ties == "split":
            raise InputError("rows that come in batches have no order to split ties by", "Keep ties together.")
        return cls(
            binning.n_bins, strategy=binning.strategy, edges=binning.edges, closed=binning.closed, classwise=classwise
        )

    @property
    def n(self) -> int:
        """The rows so far."""
        with lock_of(self):
            if self._labels is not None:
                return self._labels.n
            return 0 if self._state is None else int(self._state.overall.bin_totals().rows.sum())

    @takes(Inputs)
    def update(
        self,
        y: Any,
        probs: Any = None,
        *,
        logits: Any = None,
        confidence: Any = None,
        sample_weight: Any = None,
        by: Any = None,
        cluster: Any = None,
        **inputs: Unpack[Inputs],
    ) -> None:
        """Add a batch, given as to `evaluate`. One that is refused changes nothing; one with no rows is fine.

        Every batch has the same kind of score and the same classes, and all or none have weights, groups or
        clusters. A cluster's rows may lie in several batches. Each image or sequence is a new cluster.
        Scores on another device are reduced there, and so give no classwise part.
        Rows with several labels come as a `MultiLabel`, and then give a `MultiLabelReport`.
        """
        keywords: dict[str, Any] = dict(
            inputs,
            probs=probs,
            logits=logits,
            confidence=confidence,
            sample_weight=sample_weight,
            by=by,
            cluster=cluster,
        )
        given = {name: value for name, value in keywords.items() if value is not None}
        if isinstance(by, str):
            raise InputError("each batch would number its cases from 0", "Give each case's name.", argument="by")
        if factor_values(by) is not None:
            from calibrant.data.grouping import factors_of

            if any(factor.n_bands for factor in factors_of(by)[0].factors):
                remedy = "Give cut points, as in age:50/65/80."
                raise InputError("each batch would have equal-mass bands of its own", remedy, argument="by")
        if isinstance(y, MultiLabel):
            self._add_labels(as_multilabel(y, **given))
            return
        if self._state is not None and (known := self._state.row_type).classes and known.kind in given:
            given[known.kind] = in_order_of(given.get("classes", known.classes), given[known.kind])
        try:
            rows = as_predictions(y, **given) if isinstance(y, Predictions) else Predictions(y, **given, _is_batch=True)
        except NoRowsError as error:
            self.leave_out(error.left_out)
            return
        if rows.design.outcome is not None:
            raise InputError(
                "votes, censored times, ensembles, scans and detections are not added up in batches",
                "Pass them to cb.evaluate.",
            )
        if self._state is not None and self._state.row_type.view == "top-label" and "view" not in inputs:
            rows = rows.top_label()  # Totals keep the view that they began with.
        row_type = RowType.of(rows)
        self._check_clusters(rows)
        with lock_of(self):
            self._check_kind(has_labels=False)
            state, context = (
                self._state or State(self.binning, row_type),
                joined_context(self._context, Context.of(rows)),
            )
            state.add_rows(rows, state.row_type.joined(row_type), self._classwise)
            self._state, self._context = state, context

    def _check_clusters(self, rows: Predictions) -> None:
        if self.binning.strategy == "quantile" and rows.cluster is not None:
            problem = "equal-mass bins of clustered rows, images or sequences need all the rows at once"
            raise InputError(problem, "Use equal-width bins, or give the edges.")

    def _check_kind(self, has_labels: bool) -> None:
        if (self._state if has_labels else self._labels) is not None:
            problem = "some rows have one label, and others several"
            raise InputError(problem, "Give every batch as a cb.MultiLabel, or none.")

    def _add_labels(self, rows: MultiLabel) -> None:
        from calibrant.streaming.labels import LabelTotals

        self._check_clusters(next(iter(rows.labels.values())))
        notes = tuple(note for note in rows.notes if note not in unknown_note(list(rows.unmeasured)))
        with lock_of(self):
            self._check_kind(has_labels=True)
            labels = self._labels or LabelTotals({name: Context(name) for name in rows.names})
            labels.add_rows(rows, self.binning)
            self._labels = labels
            self._context = joined_context(self._context, Context(rows.name, notes=notes, columns=rows.columns))

    def leave_out(self, counts: Mapping[str, int]) -> None:
        """Count rows that were removed beforehand, by reason, for the report to state."""
        with lock_of(self):
            self._context = joined_context(self._context, Context(left_out=dict(counts)))

    def __iadd__(self, other: "Accumulator") -> "Accumulator":
        if not isinstance(other, Accumulator):
            return NotImplemented
        if other.binning != self.binning:
            words = (str(self.binning), str(other.binning))
            problem = f"accumulators on {words[0]} and on {'other ' * (words[0] == words[1])}{words[1]} cannot be added"
            raise InputError(problem, "Make every one with the same settings.")
        with holding(self, other):
            context, theirs = joined_context(self._context, other._context), other._state
            if theirs is not None or other._labels is not None:
                self._check_kind(has_labels=theirs is None)
            if other._labels is not None and self._labels is not None:
                self._labels.add(copy.deepcopy(other._labels) if other is self else other._labels)
            elif other._labels is not None:
                self._labels = copy.deepcopy(other._labels)
            elif self._state is None:
                self._state = copy.deepcopy(theirs)
            elif theirs is not None:
                theirs = copy.deepcopy(theirs) if other is self else theirs
                self._state.add(theirs, self._state.row_type.joined(theirs.row_type))
            self._context = context
        return self

    def __add__(self, other: "Accumulator") -> "Accumulator":
        """The totals of both. Neither is changed."""
        return copy.deepcopy(self).__iadd__(other)

    def __radd__(self, other: int) -> "Accumulator":
        """For `sum`, which starts from 0."""
        return copy.deepcopy(self) if isinstance(other, int) and other == 0 else NotImplemented

    def _filled(self) -> State:
        if self._state is None:
            raise NoRowsError.after(self._context.left_out)
        return self._state

    def point_values(self) -> dict[str, float]:
        """`ece`, `mce`, `brier`, `nll`, `accuracy` and `mean_confidence`, cheaply: with no interval or test."""
        with lock_of(self):
            if self._labels is not None:
                return self._labels.point_values(self.binning)
            return point_values(self._filled(), self.binning)

    def report(
        self,
        *,
        group_order: Sequence[object] | None = None,
        referral_thresholds: Sequence[float] | None = None,
        confidence_level: float = 0.95,
        rng: Seed = 0,
    ) -> Report:
        """The report on the rows so far. The keywords are those of `evaluate`."""
        check_fraction("confidence_level", confidence_level)
        with lock_of(self):
            request = Request(
                self.binning,
                float(confidence_level),
                rng,
                group_order=group_order,
                referral_thresholds=referral_thresholds,
            )
            if self._labels is not None:
                return self._labels.report(self._context, request)  # type: ignore[return-value]
            return build_report(TotalsEvidence(self._filled(), self._context, request))

    def to_array(self) -> Array:
        """The totals as one float64 array, for frameworks that sum state across processes.

        Its length depends only on the constructor's arguments, and it is all zeros before the first row.
        Arrays add elementwise, and `with_array` rebuilds an accumulator from any such sum: the view, the kind
        of score and the number of classes travel inside. It takes about 9 MB, so make it to synchronise and not
        for each batch. Groups and named clusters do not fit in it, and are refused, and it leaves out the
        classwise part. A sum pools each process's k-th image or sequence into one cluster; rebuilding each array
        and adding with `+` keeps them apart.
        """
        with lock_of(self):
            if self._labels is not None:
                problem = "several labels do not fit in an array of fixed length"
                raise InputError(problem, "Pickle or save the accumulators, and add them with +.")
            return as_array(self.binning, self._state, self._context)

    def with_array(self, array: Any) -> "Accumulator":
        """A new accumulator with these settings that holds the totals in `array`, and not this one's."""
        rebuilt = Accumulator.on(self.binning, classwise=False)
        rebuilt._state, rebuilt._context = from_array(self.binning, array)
        return rebuilt

    def save(self, path: PathLike) -> None:
        """Write the totals as JSON, whole or not at all. docs/scale.md gives the format."""
        from calibrant.streaming.storage import as_json

        with lock_of(self):
            text = as_json(self.binning, self._state, self._context, self._labels)
        write_text(path, text)

    @classmethod
    def load(cls, path: PathLike) -> "Accumulator":
        """Read what `save` wrote. It can be updated and added to as before."""
        from calibrant.streaming.storage import from_json

        binning, state, context, labels = from_json(path)
        loaded = cls.on(binning)
        loaded._state, loaded._context, loaded._labels = state, context, labels
        return loaded

    def __getstate__(self) -> dict[str, Any]:
        """A copy, since another thread may add rows while it is pickled."""
        with lock_of(self):
            return copy.deepcopy(vars(self))

    def __deepcopy__(self, _: object) -> "Accumulator":
        return copy.copy(self)

    def __repr__(self) -> str:
        return f"Accumulator({self.n:,} rows; {self.binning})"


def _number(owner: object) -> int:
    return id(owner) % len(_LOCKS)


def lock_of(owner: object) -> threading.RLock:
    return _LOCKS[_number(owner)]


@contextmanager
def holding(*owners: object) -> Iterator[None]:
    """Locks are always taken in one order, so `a += b` and `b += a` cannot wait for each other."""
    with ExitStack() as held:
        for owner in sorted(owners, key=_number):
            held.enter_context(lock_of(owner))
        yield


def _acquire_all() -> None:
    for lock in _LOCKS:
        lock.acquire()


def _release_all() -> None:
    for lock in _LOCKS:
        lock.release()


if hasattr(os, "register_at_fork"):  # Or a child could inherit half an update, and a lock that nobody will release.
    os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all)
