"""A `compute_metrics` for the Hugging Face `Trainer`."""

import inspect
from types import FrameType
from typing import Any

import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.types import Array, View
from calibrant.data.arrays import to_array
from calibrant.evaluation.report import Report
from calibrant.stats.binning import DEFAULT_BINS
from calibrant.streaming.accumulator import Accumulator

_IGNORED = -100


class ComputeMetrics:
    """Pass one as `compute_metrics=`, with or without `batch_eval_metrics`.

    The errors' names end in "loss", by which `Trainer` knows to keep the checkpoint with the least.

    Args:
        causal: Whether position t predicts label t + 1, as in a causal language model. It must be given
            for logits per token: False is for masked, sequence-to-sequence and token-classification models.
        n_bins: How many bins of equal width.
        view: "top-label" judges a model of two classes by its answer, and not by the probability of class 1.

    Attributes:
        report: The `Report` of the last evaluation.
    """

    def __init__(self, *, causal: bool | None = None, n_bins: int = DEFAULT_BINS, view: View | None = None) -> None:
        self.causal, self.n_bins, self.view = causal, n_bins, view
        self.report: Report | None = None
        self._unfinished: tuple[FrameType | None, Accumulator] | None = None

    def __call__(self, evaluation: Any, compute_result: bool = True) -> dict[str, float]:
        # The totals are put back only after a batch that went well, and serve only the loop that began them.
        # So an evaluation that was refused or interrupted leaves nothing to the next.
        loop, unfinished, self._unfinished = _evaluation_loop(), self._unfinished, None
        totals = unfinished[1] if unfinished and unfinished[0] is loop else Accumulator(self.n_bins)
        outputs, labels = evaluation.predictions, evaluation.label_ids
        is_unjoined = isinstance(labels, list) and isinstance(outputs, list)  # eval_do_concat_batches=False
        for batch in zip(outputs, labels, strict=True) if is_unjoined else [(outputs, labels)]:
            self._add(totals, *batch)
        if not compute_result:
            self._unfinished = loop, totals
            return {}
        self.report = report = totals.report()
        values = {
            "ece_loss": report.ece.value,
            "ece_low": report.ece.low,
            "ece_high": report.ece.high,
            "ece_noise_floor": report.ece.noise_floor,
            "brier_loss": report.brier,
            "nll_loss": report.nll,
            "accuracy": report.accuracy,
            "mean_confidence": report.mean_confidence,
        }
        return {name: value for name, value in values.items() if value is not None}

    def _add(self, totals: Accumulator, outputs: Any, labels: Any) -> None:
        if isinstance(labels, (tuple, list)):
            remedy = "Call this with one head's logits and labels in an EvalPrediction."
            raise InputError("the model has several sets of labels", remedy, argument="label_ids")
        labels = to_array(labels, "label_ids")
        logits = _logits_among(outputs, labels) if isinstance(outputs, (tuple, list)) else outputs
        if "float" not in str(logits.dtype):
            remedy = "Leave out preprocess_logits_for_metrics, and set batch_eval_metrics=True to save memory."
            raise InputError(f"they are {logits.dtype}, not logits", remedy, argument="predictions")
        has_tokens = logits.ndim == 3
        if has_tokens and self.causal is None:
            remedy = "Pass causal=True for a causal language model, whose labels arrive unshifted; else causal=False."
            raise InputError("logits per token may be for this label or the next", remedy, argument="causal")
        if self.causal:
            if not has_tokens:
                problem = f"logits of shape {tuple(logits.shape)} have no tokens to shift"
                raise InputError(problem, "Leave it out.", argument="causal")
            # Moving the labels leaves the logits where they are, uncopied.
            labels = np.concatenate([labels[:, 1:], np.full_like(labels[:, :1], _IGNORED)], axis=1)
        totals.update(
            labels, logits=logits, ignore_index=_IGNORED, class_axis=-1 if has_tokens else None, view=self.view
        )


def _evaluation_loop() -> FrameType | None:
    """The running call of `Trainer.evaluation_loop`, if any. Nothing else tells one evaluation from the next."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "evaluation_loop":
        frame = frame.f_back
    return frame


def _logits_among(outputs: Any, labels: Array) -> Any:
    """The first output that is not a loss, such as `aux_loss`, which has one value for each batch."""
    first, *rest = outputs
    if not rest or first.ndim > 1:
        return first
    # With batches of one row, a loss has the shape of one log-odds per row. The labels or the next output then tell.
    is_per_row = tuple(first.shape) == labels.shape and len(labels) > 1
    is_log_odds = is_per_row and labels.max() <= 1 and tuple(getattr(rest[0], "shape", ())) != (len(labels), 2)
    return first if is_log_odds else _logits_among(rest, labels)
