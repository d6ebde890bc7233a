"""An `Accumulator` as a torchmetrics metric."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from calibrant import metrics
from calibrant._base.errors import InputError, NoRowsError, check_choice, needing
from calibrant._base.types import ClassAxis, Kind, View
from calibrant.data.predictions import Predictions
from calibrant.evaluation.report import Report
from calibrant.stats.binning import DEFAULT_BINS
from calibrant.streaming.accumulator import Accumulator

with needing("torch"):
    import torch
    from torchmetrics import Metric

_STATE = "totals"


class CalibrationMetric(Metric):  # type: ignore[misc]
    """ECE, MCE, Brier or NLL in fixed memory, summed in float64 whatever the model's dtype.

    Args:
        kind: What `preds` holds: "logits", "probs" or "confidence".
        measure: "ece", "mce", "brier" or "nll"; or several, for a dict from one pass over the scores.
        n_bins: How many bins of equal width.
        ignore_index: Rows with this target are left out.
        class_axis: The axis of classes, where the shapes of a batch could leave doubt.
        view: "top-label" judges two columns by the larger, and not by the probability of class 1.
        **kwargs: Those of `torchmetrics.Metric`, such as `process_group`.
    """

    is_differentiable = False
    higher_is_better = False
    full_state_update = None  # `Running` keeps only tensor states, and so must refuse this metric.
    plot_lower_bound = 0.0

    def __init__(
        self,
        kind: Kind,
        measure: str | Sequence[str] = "ece",
        *,
        n_bins: int = DEFAULT_BINS,
        ignore_index: int | None = None,
        class_axis: ClassAxis = None,
        view: View | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_choice("kind", kind, ["logits", "probs", "confidence"])
        self._names = [measure] if isinstance(measure, str) else list(measure)
        for name in self._names or [""]:
            check_choice("measure", name, ["ece", "mce", "brier", "nll"])
        if self.dist_sync_on_step:
            raise InputError("the totals are too large to gather at every step", argument="dist_sync_on_step")
        self.kind, self.measure, self.n_bins = kind, measure, n_bins
        self.ignore_index, self.class_axis, self.view = ignore_index, class_axis, view
        # The totals stay on the host, and become a tensor only to be synchronised or saved. A state from
        # `add_state` would be cloned by every forward(), cast by .to(bfloat16), and refused by MPS.
        self.totals, self._is_saved = Accumulator(n_bins, classwise=False), False
        self._own_updates = 0

    def _inputs(self, preds: Any, sample_weight: Any) -> dict[str, Any]:
        settings = {"ignore_index": self.ignore_index, "class_axis": self.class_axis, "view": self.view}
        return {self.kind: preds, "sample_weight": sample_weight, **settings}

    def update(self, preds: Any, target: Any, sample_weight: Any = None) -> None:
        """Add a batch. One that is refused changes nothing."""
        self._own_updates += 1
        self.totals.update(target, **self._inputs(preds, sample_weight))

    def forward(self, preds: Any, target: Any, sample_weight: Any = None) -> Any:
        """`update`, and the value of this batch alone."""
        rows = None
        try:
            rows = Predictions(target, **self._inputs(preds, sample_weight))
            self.totals.update(rows)
        except NoRowsError as error:
            self.totals.leave_out(error.left_out)
        self._own_updates += 1
        self._computed = None
        self._update_count += 1

        def of_batch(name: str) -> float:
            options = {"n_bins": self.n_bins} if name in ("ece", "mce") else {}
            return math.nan if rows is None else getattr(metrics, name)(rows, **options)

        self._forward_cache = self._as_tensors(of_batch)
        return self._forward_cache

    def compute(self) -> Any:
        """The value of every rank's rows, or NaN if there are none."""
        self._check_updated()
        values = self.totals.point_values() if self.totals.n else {}
        return self._as_tensors(lambda name: values.get(name, math.nan))

    def _check_updated(self) -> None:
        """A collection updates only the first of a compute group, and copies its count of updates to the others."""
        if self._update_count > self._own_updates:
            remedy = "Leave it out of the groups. For several measures from one pass, give measure= a list."
            raise InputError("a CalibrationMetric cannot share another's state", remedy, argument="compute_groups")

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Plot values as every torchmetrics metric does. For the reliability diagram, call `report().plot()`."""
        return self._plot(val, ax)

    def _as_tensors(self, value_of: Callable[[str], float]) -> Any:
        dtype = torch.float32 if self.device.type == "mps" else torch.float64
        values = {name: torch.tensor(value_of(name), dtype=dtype, device=self.device) for name in self._names}
        return values[self.measure] if isinstance(self.measure, str) else values

    def report(self, **options: Any) -> Report:
        """The report on every rank's rows, with the options of `Accumulator.report`. Every rank must call it."""
        self._check_updated()
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, should_sync=self.sync_on_compute):
            totals = self.totals
        return totals.report(**options)

    def reset(self) -> None:
        super().reset()
        self.totals, self._own_updates = Accumulator(self.n_bins, classwise=False), 0

    @property
    def metric_state(self) -> dict[str, Any]:
        return {_STATE: torch.from_numpy(self.totals.to_array())}

    def _copy_state_dict(self) -> dict[str, Any]:
        """What `unsync` puts back."""
        return {_STATE: self.totals}

    def _sync_dist(self, dist_sync_fn: Callable[..., Any], process_group: Any = None) -> None:
        mine = self.metric_state[_STATE].to(self.device)
        parts = dist_sync_fn(mine, group=process_group or self.process_group)
        self.totals = Accumulator(self.n_bins, classwise=False)
        for part in parts:
            self._reduce_states({_STATE: part})

    def merge_state(self, incoming_state: Any) -> None:
        """Add the rows of another such metric, or of its `metric_state`."""
        self._reduce_states(getattr(incoming_state, "metric_state", incoming_state))

    def _reduce_states(self, incoming_state: dict[str, Any]) -> None:
        self.totals += self.totals.with_array(incoming_state[_STATE])
        self._computed = None

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._computed = None  # Or it would be cast with the model.
        return super()._apply(*args, **kwargs)

    def persistent(self, mode: bool = False) -> None:
        self._is_saved = mode

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self._is_saved:
            destination[prefix + _STATE] = self.metric_state[_STATE]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        if prefix + _STATE in state_dict:
            self.totals, self._computed = self.totals.with_array(state_dict.pop(prefix + _STATE)), None
        super()._load_from_state_dict(state_dict, prefix, *others)
