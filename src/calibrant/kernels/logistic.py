"""Loops of the logistic maps of one probability p, which read its log-odds, or u = ln p and v = -ln(1 - p)."""

from typing import Any

import numpy as np

from calibrant.kernels.jit import Array, kernel, step
from calibrant.kernels.lanes import LANES, as_lanes, larger, leading, load, smaller, store, total, where
from calibrant.kernels.simd import exp_below_zero, log, logistic


@step
def _cut(odds: Array, i: int, limit: float) -> Any:
    return smaller(larger(as_lanes(load(odds, (i,), odds.size - i), np.float64), -limit), limit)


@step
def _features(odds: Any) -> tuple[Any, Any]:
    tail = log(1 + exp_below_zero(smaller(odds, 0 - odds)))
    return smaller(odds, 0) - tail, larger(odds, 0) + tail


@kernel
def beta_features(odds: Array, u: Array, v: Array) -> None:
    for i in range(0, odds.size, LANES):
        low, high = _features(load(odds, (i,), odds.size - i))
        store(u, (i,), odds.size - i, low)
        store(v, (i,), odds.size - i, high)


@kernel
def platt_map(odds: Array, limit: float, slope: float, intercept: float, out: Array) -> None:
    for i in range(0, odds.size, LANES):
        store(out, (i,), odds.size - i, logistic(slope * _cut(odds, i, limit) + intercept))


@kernel
def beta_map(odds: Array, limit: float, a: float, b: float, c: float, out: Array) -> None:
    for i in range(0, odds.size, LANES):
        u, v = _features(_cut(odds, i, limit))
        store(out, (i,), odds.size - i, logistic(a * u + b * v + c))


@kernel
def logistic_pass(
    us: Array, vs: Array, outcomes: Array, weights: Array | None, targets: Array, theta: Array, sums: Array
) -> None:
    """For sigmoid(theta . (u, v, 1)) against `targets[outcome]`: the loss, its gradient and half its Hessian."""
    loss = gu = gv = g = huu = huv = hu = hvv = hv = h = as_lanes(0, np.float64)
    for i in range(0, us.size, LANES):
        count = us.size - i
        u, v, target = load(us, (i,), count), load(vs, (i,), count), as_lanes(targets[0], us)
        weight = as_lanes(1, us) if weights is None else load(weights, (i,), count)
        if count < LANES:
            u, v, weight = where(leading(count), u, 0), where(leading(count), v, 0), where(leading(count), weight, 0)
        target = where(load(outcomes, (i,), count) > 0, targets[1], target)
        z = theta[0] * u + theta[1] * v + theta[2]
        small = exp_below_zero(smaller(z, 0 - z))
        large = 1 / (1 + small)
        loss += weight * (log(1 + small) + z * (where(z < 0, 0 - target, 1 - target)))
        error, curve = weight * (where(z < 0, small * large, large) - target), weight * small * large * large
        gu, gv, g = gu + error * u, gv + error * v, g + error
        huu, huv, hu = huu + curve * u * u, huv + curve * u * v, hu + curve * u
        hvv, hv, h = hvv + curve * v * v, hv + curve * v, h + curve
    for place, lanes in enumerate((loss, gu, gv, g, huu, huv, hu, hvv, hv, h)):
        sums[place] = total(lanes)
