"""An `Accumulator` as a torchmetrics metric."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from calibrant import metrics
from calibrant._base.errors import InputError, NoRowsError, check_choice, needing
from calibrant._base.types import ClassAxis, Kind
from calibrant.data.predictions import Predictions
from calibrant.evaluation.report import Report
from calibrant.stats.binning import DEFAULT_BINS
from calibrant.streaming.accumulator import Accumulator

with needing("torch"):
    import torch
    from torchmetrics import Metric

_STATE = "totals"
_SMALL_BATCH, _MOST_WAITING = 1 << 15, 1 << 18  # In scores.


def _small_form(preds: Any, target: Any) -> tuple[Any, ...] | None:
    """What small batches of plain rows must share to be joined."""
    are_tensors = isinstance(preds, torch.Tensor) and isinstance(target, torch.Tensor)
    if are_tensors and target.ndim == 1 and preds.ndim <= 2 and preds.numel() <= _SMALL_BATCH:
        return preds.shape, preds.dtype, preds.device, target.shape, target.dtype, target.device
    return None


class CalibrationMetric(Metric):  # type: ignore[misc]
    """ECE, MCE, Brier or NLL in fixed memory, summed in float64 whatever the model's dtype.

    Args:
        kind: What `preds` holds: "logits", "probs" or "confidence".
        measure: "ece", "mce", "brier" or "nll"; or several, for a dict from one pass over the scores.
        n_bins: How many bins of equal width.
        ignore_index: Rows with this target are left out.
        class_axis: The axis of classes, where the shapes of a batch could leave doubt.
        **kwargs: Those of `torchmetrics.Metric`, such as `process_group`.
    """

    is_differentiable = False
    higher_is_better = False
    full_state_update = False
    plot_lower_bound = 0.0

    def __init__(
        self,
        kind: Kind,
        measure: str | Sequence[str] = "ece",
        *,
        n_bins: int = DEFAULT_BINS,
        ignore_index: int | None = None,
        class_axis: ClassAxis = None,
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
        self.ignore_index, self.class_axis = ignore_index, class_axis
        # The totals stay on the host, and become a tensor only to be synchronised or saved. A state from
        # `add_state` would be cloned by every forward(), cast by .to(bfloat16), and refused by MPS.
        self._totals, self._is_saved = Accumulator(n_bins), False
        self._waiting: list[tuple[Any, Any]] = []
        self._passed_form: tuple[Any, ...] | None = None

    @property
    def totals(self) -> Accumulator:
        """This process's rows so far."""
        self._add_waiting()
        return self._totals

    @totals.setter
    def totals(self, totals: Accumulator) -> None:
        self._totals, self._waiting, self._passed_form = totals, [], None

    def update(self, preds: Any, target: Any, sample_weight: Any = None) -> None:
        """Add a batch. Small ones in the form of the last are checked and added many at a time."""
        form = _small_form(preds, target) if sample_weight is None and self.class_axis is None else None
        if form is None or form != self._passed_form:
            self._add_waiting()
            self._add(preds, target, sample_weight)
            self._passed_form = form
            return
        self._waiting.append((preds.detach().clone(), target.detach().clone()))
        if len(self._waiting) * max(preds.numel(), 256) >= _MOST_WAITING:
            self._add_waiting()

    def _add_waiting(self) -> None:
        """A bad batch is refused, and the others are kept."""
        if not self._waiting:
            return
        batches, self._waiting = self._waiting, []
        with suppress(InputError):
            preds, target = map(torch.cat, zip(*batches, strict=True))
            self._add(preds, target, None)
            return
        refusal = None
        for age, batch in zip(range(len(batches), 0, -1), batches, strict=True):
            try:
                self._add(*batch, None)
            except InputError as error:
                error.argument = f"small batch {age} from the last, {error.argument}"
                refusal = refusal or error
        if refusal is not None:
            raise refusal

    def _add(self, preds: Any, target: Any, sample_weight: Any) -> Predictions | None:
        """Add a batch, and give its rows if it has any."""
        inputs: dict[str, Any] = {self.kind: preds, "sample_weight": sample_weight}
        inputs |= {"ignore_index": self.ignore_index, "class_axis": self.class_axis}
        try:
            rows = Predictions(target, **inputs)
        except NoRowsError:
            self._totals.update(target, **inputs)  # Counts those that were left out.
            return None
        self._totals.update(rows)
        return rows

    def forward(self, preds: Any, target: Any, sample_weight: Any = None) -> Any:
        """`update`, and the value of this batch alone."""
        rows = self._add(preds, target, sample_weight)
        self._computed = None
        self._update_count += 1

        def of_batch(name: str) -> float:
            options = {"n_bins": self.n_bins} if name in ("ece", "mce") else {}
            return math.nan if rows is None else getattr(metrics, name)(rows, **options)

        self._forward_cache = self._as_tensors(of_batch)
        return self._forward_cache

    def compute(self) -> Any:
        """The value of every rank's rows, or NaN if there are none."""
        values = self.totals.point_values() if self.totals.n else {}
        return self._as_tensors(lambda name: values.get(name, math.nan))

    def _as_tensors(self, value_of: Callable[[str], float]) -> Any:
        dtype = torch.float32 if self.device.type == "mps" else torch.float64
        values = {name: torch.tensor(value_of(name), dtype=dtype, device=self.device) for name in self._names}
        return values[self.measure] if isinstance(self.measure, str) else values

    def report(self, **options: Any) -> Report:
        """The report on every rank's rows, with the options of `Accumulator.report`. Every rank must call it."""
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, should_sync=self.sync_on_compute):
            totals = self.totals
        return totals.report(**options)

    def reset(self) -> None:
        super().reset()
        self.totals = Accumulator(self.n_bins)

    @property
    def metric_state(self) -> dict[str, Any]:
        return {_STATE: torch.from_numpy(self.totals.to_array())}

    def _copy_state_dict(self) -> dict[str, Any]:
        """What `unsync` puts back."""
        return {_STATE: self.totals}

    def _sync_dist(self, dist_sync_fn: Callable[..., Any], process_group: Any = None) -> None:
        mine = self.metric_state[_STATE].to(self.device)
        parts = dist_sync_fn(mine, group=process_group or self.process_group)
        self.totals = Accumulator(self.n_bins)
        for part in parts:
            self._reduce_states({_STATE: part})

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
