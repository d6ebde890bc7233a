"""Tensors on an accelerator: each row is reduced where it is, and only a few numbers per row reach the host."""

import math
from typing import Any, cast

import numpy as np

from calibrant._base.types import Array, cached_property
from calibrant._kernels.jit import blocks
from calibrant._kernels.rows import MOMENTS
from calibrant.data.scores import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Scores, to_scores

_PRECISIONS = {"torch.bfloat16": BFLOAT16, "torch.float16": FLOAT16, "torch.float32": FLOAT32, "torch.float64": FLOAT64}
_CELLS_PER_BLOCK = 1 << 24  # Bounds the work space on the device to about 200 MB.
_FEW_CLASSES = 4  # Up to here, a row is no larger than what it would be reduced to.


def scores_in_place(data: Any, argument: str) -> Scores:
    """The scores in a tensor that is off the host, which stays there until its classes' axis is known."""
    if data.ndim < 2 or (precision := _PRECISIONS.get(str(data.dtype))) is None:
        return to_scores(data, argument)
    return Scores(cast(Array, DeviceTensor(data.detach())), precision)


def _on_host(tensor: Any) -> Array:
    return to_scores(tensor, "scores").values


class DeviceTensor:
    """Scores of any shape. NumPy copies them when it is asked to read them."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self.shape = tensor, tuple(tensor.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(_on_host(self._tensor), dtype)

    def rows(self, class_axis: int) -> Array:
        """As (rows, K)."""
        rows = DeviceRows(self._tensor.movedim(class_axis, -1))
        return cast(Array, rows) if rows.size and rows.shape[1] > _FEW_CLASSES else np.asarray(rows)


class DeviceRows:
    """A tensor of shape (..., K), indexed as (rows, K).

    Rows that are picked by number, as for an error's message, are copied alone. Whatever reads every score,
    such as a fit or a classwise measure, copies the whole once.
    """

    ndim = 2

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.shape = math.prod(tensor.shape[:-1]), int(tensor.shape[-1])
        self.size = math.prod(self.shape)

    def __len__(self) -> int:
        return int(self.shape[0])

    @cached_property
    def _whole(self) -> Array:
        return _on_host(self._tensor.reshape(self.shape).contiguous())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._whole, dtype)

    def __getitem__(self, key: Any) -> Array:
        if isinstance(key, (slice, tuple)) or np.asarray(key).dtype == bool or "_whole" in vars(self):
            return np.asarray(self._whole[key])
        return _on_host(self._take(np.atleast_1d(key))).reshape(*np.shape(key), self.shape[1])

    def _send(self, numbers: Array) -> Any:
        import torch

        return torch.from_numpy(numbers.astype(np.int64)).to(self._tensor.device)

    def _take(self, rows: Array) -> Any:
        """A copy of some rows, on the device."""
        return self._tensor[tuple(map(self._send, np.unravel_index(rows, self._tensor.shape[:-1])))]

    def moments(self, labels: Array, kind: str) -> Array:
        """`[moment, row]`, as the kernels find them on the host."""
        import torch

        rows, found = np.flatnonzero(labels >= 0), []
        dtype = torch.promote_types(self._tensor.dtype, torch.float32)  # MPS has no float64.
        with torch.autocast(self._tensor.device.type, enabled=False):
            for part in blocks(0, rows.size, self.shape[1], _CELLS_PER_BLOCK):
                block, label = self._take(rows[part]).to(dtype), self._send(labels[rows[part], None])
                top, winner = block.max(1, keepdim=True)  # Of equal scores, the first.
                known = [top, block.gather(1, label), (winner == label).to(dtype)]
                if kind == "logits":
                    block.sub_(top).exp_().scatter_(1, winner, 0.0)
                sums = block.sum(1, keepdim=True).masked_fill_(block.amin(1, keepdim=True) < 0, math.nan)
                found.append(torch.cat([*known, sums, block.square_().sum(1, keepdim=True)], 1))
        moments = np.zeros((MOMENTS, len(labels)))
        moments[:, rows] = torch.cat(found).cpu().numpy().T
        return moments
