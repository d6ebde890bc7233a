"""A report on any number of rows, in fixed memory."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

from calibrant.bins import Binning, Strategy
from calibrant.bins.binning import DEFAULT_BINS
from calibrant.inference.noise import Seed, generator
from calibrant.kernels.jit import Array
from calibrant.predictions import InputError, Inputs, Predictions, as_predictions
from calibrant.predictions.errors import NoRowsError, check_fraction
from calibrant.predictions.files import PathLike, write_text
from calibrant.report.accumulator import as_array, reporting
from calibrant.report.accumulator.locks import holding, lock_of
from calibrant.report.accumulator.small_batches import SmallBatches, form_of
from calibrant.report.accumulator.state import Context, RowType, State
from calibrant.report.report import Report


def in_one_part(error: InputError) -> InputError:
    """The error, saying that its count of bad rows is not that of the whole input."""
    if " such row" in str(error):
        error.remedy, error.file_remedy = (
            f"{remedy} The rest of the input may hold more.".lstrip() for remedy in (error.remedy, error.file_remedy)
        )
    return error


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

    >>> total = Accumulator(n_bins=10)
    >>> total.update([1], [0.95])
    >>> total.update([0], [1.0])
    >>> round(total.report().ece.value, 3)
    0.475
    """

    def __init__(
        self,
        n_bins: int = DEFAULT_BINS,
        *,
        strategy: Strategy = "uniform",
        edges: Any = None,
        closed: Literal["right", "left"] = "right",
    ) -> None:
        self.binning = Binning(n_bins, strategy, edges, closed)
        self._context = Context()
        self._added: State | None = None
        self._small = SmallBatches()

    @property
    def _state(self) -> State | None:
        """Of every row so far. The caller holds the lock."""
        if self._small.waiting and self._added is not None:
            self._added.add_rows(self._small.joined(), self._added.row_type)
        return self._added

    @classmethod
    def on(cls, binning: Binning) -> "Accumulator":
        """An empty accumulator on these bins."""
        if binning.ties == "split":
            raise InputError("rows that come in batches have no order to split ties by", "Keep ties together.")
        return cls(binning.n_bins, strategy=binning.strategy, edges=binning.edges, closed=binning.closed)

    @property
    def n(self) -> int:
        """The rows so far."""
        with lock_of(self):
            return 0 if self._state is None else int(self._state.overall.bin_totals().rows.sum())

    def update(self, y: Any, probs: Any = None, **inputs: Unpack[Inputs]) -> None:
        """Add a batch, given as to `evaluate`. One that is refused changes nothing; one with no rows is fine.

        Every batch has the same kind of score and the same classes, and all or none have weights, groups or
        clusters. A cluster's rows may lie in several batches. Each image or sequence is a new cluster.
        Only a `Predictions`' values per row are read, so its scores may have been reduced on another device.
        """
        form = None
        if len(inputs) == (probs is None):  # Nothing but the scores is given.
            ((kind, scores),) = inputs.items() or [("probs", probs)]
            form = form_of(y, kind, scores)
            with lock_of(self):
                if form and self._small.take(form, y, scores):  # type: ignore[arg-type]
                    return
        if isinstance(inputs.get("by"), str):
            raise InputError("each batch would number its cases from 0", "Give each case's name.", argument="by")
        try:
            if isinstance(y, Predictions):
                rows = as_predictions(y, probs, **inputs)
            else:
                rows = Predictions(y, probs, **inputs, _is_batch=True)
        except NoRowsError as error:
            self.leave_out(error.left_out)
            return
        row_type = RowType.of(rows)
        if row_type.clusters and self.binning.strategy == "quantile":
            problem = "equal-mass bins of clustered rows, images or sequences need all the rows at once"
            raise InputError(problem, "Use equal-width bins, or give the edges.")
        with lock_of(self):
            state, context = self._state or State(self.binning, row_type), self._context_with(rows)
            state.add_rows(rows, state.row_type.joined(row_type))
            self._added, self._context, self._small.form = state, context, form

    def leave_out(self, counts: Mapping[str, int]) -> None:
        """Count rows that were removed beforehand, by reason, for the report to state."""
        with lock_of(self):
            self._context.add(Context(left_out=dict(counts)))

    def _context_with(self, other: Context | Predictions) -> Context:
        if not (other.name or other.source or other.notes or other.left_out):
            return self._context
        context = copy.copy(self._context)
        context.add(other)
        return context

    def __iadd__(self, other: "Accumulator") -> "Accumulator":
        if not isinstance(other, Accumulator):
            return NotImplemented
        if other.binning != self.binning:
            words = (str(self.binning), str(other.binning))
            problem = f"accumulators on {words[0]} and on {'other ' * (words[0] == words[1])}{words[1]} cannot be added"
            raise InputError(problem, "Make every one with the same settings.")
        with holding(self, other):
            context, theirs = self._context_with(other._context), other._state
            if self._state is None:
                self._added = copy.deepcopy(theirs)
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
            reasons = ", ".join(self._context.left_out)
            problem = f"every row is left out ({reasons})" if reasons else "there are no rows"
            raise InputError(problem, "Give rows to measure.")
        return self._state

    def point_values(self) -> dict[str, float]:
        """`ece`, `mce`, `brier`, `nll`, `accuracy` and `mean_confidence`, cheaply: with no interval or test."""
        with lock_of(self):
            return reporting.point_values(self._filled(), self.binning)

    def report(
        self,
        *,
        group_order: Sequence[object] | None = None,
        referral_thresholds: Sequence[float] | None = None,
        confidence_level: float = 0.95,
        rng: Seed = 0,
    ) -> Report:
        """The report on the rows so far, without its classwise part. The keywords are those of `evaluate`."""
        check_fraction("confidence_level", confidence_level)
        with lock_of(self):
            reporter = reporting.Reporter(self._filled(), self.binning, float(confidence_level), referral_thresholds)
            return reporter.report(self._context, group_order, rng, generator(rng))

    def to_array(self) -> Array:
        """The totals as one float64 array, for frameworks that sum state across processes.

        Its length depends only on the constructor's arguments, and it is all zeros before the first row.
        Arrays add elementwise, and `with_array` rebuilds an accumulator from any such sum: the view, the kind
        of score and the number of classes travel inside. It takes about 9 MB, so make it to synchronise and not
        for each batch. Groups and named clusters do not fit in it, and are refused. A sum pools each process's
        k-th image or sequence into one cluster; rebuilding each array and adding with `+` keeps them apart.
        """
        with lock_of(self):
            return as_array.flattened(self.binning, self._state, self._context)

    def with_array(self, array: Any) -> "Accumulator":
        """A new accumulator with these settings that holds the totals in `array`, and not this one's."""
        rebuilt = Accumulator.on(self.binning)
        rebuilt._added, rebuilt._context = as_array.rebuilt(self.binning, array)
        return rebuilt

    def save(self, path: PathLike) -> None:
        """Write the totals as JSON, whole or not at all. docs/scale.md gives the format."""
        from calibrant.report.accumulator.as_json import as_json

        with lock_of(self):
            text = as_json(self.binning, self._state, self._context)
        write_text(path, text)

    @classmethod
    def load(cls, path: PathLike) -> "Accumulator":
        """Read what `save` wrote. It can be updated and added to as before."""
        from calibrant.report.accumulator.as_json import from_file

        binning, state, context = from_file(path)
        loaded = cls.on(binning)
        loaded._added, loaded._context = state, context
        return loaded

    def __getstate__(self) -> dict[str, Any]:
        """A copy, since another thread may add rows while it is pickled."""
        with lock_of(self):
            return copy.deepcopy(vars(self) | {"_added": self._state, "_small": SmallBatches()})

    def __deepcopy__(self, _: object) -> "Accumulator":
        return copy.copy(self)

    def __repr__(self) -> str:
        return f"Accumulator({self.n:,} rows; {self.binning})"
