"""A fitted calibrator as a PyTorch layer."""

import math
from collections.abc import Callable
from typing import Any

from calibrant._base.errors import InputError, needing
from calibrant._base.wording import listed
from calibrant.recalibration.calibrator import Calibrator
from calibrant.recalibration.logistic import Beta, Platt
from calibrant.recalibration.methods import METHODS, methods_that

with needing("torch"):
    import torch


def _as_two_logits(odds: Any) -> list[Any]:
    """The larger is 0, so that infinite log-odds still have a softmax."""
    is_positive = odds > 0
    return [(-odds).where(is_positive, 0), odds.where(~is_positive, 0)]


class CalibratorModule(torch.nn.Module):  # type: ignore[misc]
    """A temperature, vector, matrix, Platt or beta calibrator as a layer: logits in, calibrated logits out.

    Their softmax is the calibrator's `predict_proba`; for one log-odds per row, their sigmoid is. The fitted
    numbers are float32 buffers, which follow the model's device but not its dtype. Half precision gives float32.

    Args:
        calibrator: Fitted on logits or on their probabilities, with the classes in the model's order.
        class_axis: The logits' axis of classes, such as 1 for (n, K, H, W).
    """

    def __init__(self, calibrator: Calibrator, *, class_axis: int = -1) -> None:
        super().__init__()
        if calibrator.method not in (
            layers := methods_that(lambda family: family.IS_LAYER or issubclass(family, (Platt, Beta)))
        ):
            remedy = f"Fit with one of the methods {listed(layers)}, or call its predict_proba."
            raise InputError(f"a {calibrator.method} calibrator is not a layer", remedy)
        if calibrator.groups is not None:
            raise InputError("a per-group calibrator is not a layer", "Call its predict_proba, with by=.")
        self._maps_log_odds = not METHODS[calibrator.method].READS_MATRIX
        if calibrator.view in ("confidence", "multi-label"):
            remedy = "Fit it on the model's logits as they are, with one label per row."
            raise InputError("the calibrator was not fitted on a classifier's whole output", remedy)
        if self._maps_log_odds and calibrator.n_classes > 2:
            raise InputError(f"{calibrator.method} is a layer only for two classes", "Fit with method='temperature'.")
        self.class_axis, self.n_classes, self._positive_column = (
            class_axis,
            calibrator.n_classes,
            calibrator.positive_column,
        )
        self._is_one_score, self._description = calibrator.view == "positive-class", calibrator.describe()
        fitted = {"temperature": 1.0, "smoothing": None, "weight": None, "bias": None} | calibrator.parameters
        if "slope" in fitted:  # Platt's map is beta's with a = b.
            fitted["a"] = fitted["b"] = fitted.pop("slope")
            fitted["c"] = fitted.pop("intercept")
        fitted["limit"] = fitted.get("limit") or math.inf
        for name, value in fitted.items():
            self.register_buffer(name, None if value is None else torch.tensor(value, dtype=torch.float32))

    def forward(self, logits: Any) -> Any:
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if self._is_one_score and (self._positive_column is None or logits.ndim == 1):
            return self._log_odds(logits)
        if logits.shape[self.class_axis] != self.n_classes:
            problem = f"axis {self.class_axis} of shape {tuple(logits.shape)} is not the {self.n_classes:,} classes"
            raise InputError(problem, "Name the axis of classes with class_axis=.", argument="logits")
        axis = self.class_axis % logits.ndim
        if not (self._is_one_score or self._maps_log_odds):
            return self._scaled(logits.transpose(axis, -1)).transpose(axis, -1)
        order = -1 if self._positive_column == 0 else 1
        negative, positive = logits.unbind(axis)[::order]
        return torch.stack(_as_two_logits(self._log_odds(positive - negative))[::order], axis)

    def _log_odds(self, odds: Any) -> Any:
        if self._maps_log_odds:
            cut, softplus = odds.clamp(-self.limit, self.limit), torch.nn.functional.softplus
            return self.b * softplus(cut) - self.a * softplus(-cut) + self.c
        both = self._scaled(torch.stack(_as_two_logits(odds), -1))
        return both[..., 1] - both[..., 0]

    def _scaled(self, logits: Any) -> Any:
        tempered = torch.maximum(logits - logits.amax(-1, keepdim=True), -self.limit) / self.temperature
        if self.weight is None:
            return tempered
        x = torch.log(tempered.softmax(-1) * (1 - self.smoothing) + self.smoothing / self.n_classes)
        with torch.autocast(x.device.type, enabled=False):
            return (x * self.weight if self.weight.ndim == 1 else x @ self.weight.T.to(x.dtype)) + self.bias

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        def keeping_dtype(tensor: Any) -> Any:
            changed = fn(tensor)
            return changed if changed.dtype == tensor.dtype else tensor.to(changed.device)

        return super()._apply(keeping_dtype, recurse)

    def extra_repr(self) -> str:
        return self._description
