"""The likeliest weights of a mixture whose parts are known."""

from functools import partial

import numpy as np

from calibrant.kernels.jit import Array, read_only
from calibrant.kernels.pool import map_spans
from calibrant.kernels.shares import mixture_pass
from calibrant.recalibrate.descent import descend
from calibrant.recalibrate.maps import effective_rows
from calibrant.recalibrate.progress import Progress

_TOLERANCE = 1e-6  # Of the log-likelihood of all the rows: about a thousandth of a standard error.


def mixture_weights(parts: Array, start: Array, row_weights: Array | None, progress: Progress) -> tuple[Array, bool]:
    """The weights w of greatest mean ln(parts @ (w / start)), and whether they were reached.

    They also minimise sum(w) less that mean, with no constraint. Written as squares they stay positive, and the
    curvature is at most 1. EM takes the same first step, but crawls where parts are alike or weights near 0.
    """
    parts, total = read_only(parts), len(parts) if row_weights is None else row_weights.sum()

    def span(ratios: Array, first: int, stop: int) -> Array:
        sums, weights = np.zeros(len(start) + 1), None if row_weights is None else read_only(row_weights[first:stop])
        sums[-1] = mixture_pass(parts[first:stop], ratios, weights, sums[:-1])
        return sums

    def objective(roots: Array) -> tuple[float, Array]:
        progress.tick()
        weights = roots * roots / 4
        means = np.divide(sum(map_spans(partial(span, weights / start), *parts.shape)), total)
        return weights.sum() - means[-1], roots / 2 * (1 - means[:-1] / start)

    roots, converged = descend(objective, 2 * np.sqrt(start), _TOLERANCE / effective_rows(row_weights, len(parts)))
    return roots * roots / (roots @ roots), converged
