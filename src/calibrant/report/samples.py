"""Predictions as the samples that intervals are worked out on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from calibrant.bins import Binning
from calibrant.bins.numbering import numbered
from calibrant.inference.clusters import Units
from calibrant.inference.sample import Sample
from calibrant.kernels.jit import Array
from calibrant.predictions import InputError, Pairs, Predictions
from calibrant.predictions.errors import plural

# Either takes about a gigabyte.
_MOST_CELLS, _MOST_UNIT_CELLS = 1 << 21, 1 << 26


def cluster_numbers(cluster: Array | None) -> tuple[Array | None, int | None]:
    """Each row's cluster from 0, and their number. Clusters of one row each are independent rows."""
    if cluster is None:
        return None, None
    # A group may have a few of very many clusters, and sorting them is then faster than counting.
    is_sparse = cluster.dtype.kind == "i" and int(cluster.max()) - int(cluster.min()) > 8 * len(cluster)
    names, numbers = np.unique(cluster, return_inverse=True) if is_sparse else numbered(cluster, "cluster")
    return None if len(names) == len(numbers) else numbers, len(names)


def sample_of(pairs: Pairs, binning: Binning, clusters: Array | None, n_clusters: int | None) -> Sample:
    return Sample.of(pairs, binning, None if clusters is None or n_clusters is None else Units.of(clusters, n_clusters))


def check_size(count: int, what: str, binning: Binning, n_units: int = 0) -> None:
    """Refuse, before any work, to measure `count` groups, classes or labels that have `n_units` units in all."""
    cells, most = (n_units, _MOST_UNIT_CELLS) if count * binning.n_bins <= _MOST_CELLS else (count, _MOST_CELLS)
    if cells * binning.n_bins > most:
        problem = f"{count:,} {what} on {binning.n_bins:,} bins are too many{' with these clusters' * (cells > count)}"
        raise InputError(problem, f"Use at most {plural(max(most // cells, 1), 'bin')}, or fewer {what}.")


def as_confidence(model: Predictions, rows: Array | None = None) -> Predictions:
    """A matrix as the confidence in its top label; with `rows`, of those alone and without their groups."""
    chosen = slice(None) if rows is None else rows
    columns = {"sample_weight": model.weights, "ids": model.ids, "cluster": model.cluster}
    keywords: dict[str, Any] = {name: column[chosen] for name, column in columns.items() if column is not None}
    if rows is None:
        keywords |= {"by": model.by, "left_out": model.left_out, "notes": model.notes}
    pairs = model.pairs.take(chosen)
    return Predictions(pairs.outcomes, confidence=pairs.values, name=model.name, source=model.source, **keywords)


def common_binning(parts: Sequence[Pairs], binning: Binning) -> Binning:
    """One set of edges for several models or groups: equal-mass edges come from all their rows together."""
    if binning.strategy == "uniform":
        return binning
    values = np.concatenate([part.values for part in parts])
    is_weighted = any(part.weights is not None for part in parts)
    weights = (
        np.concatenate([np.ones(len(p)) if p.weights is None else p.weights for p in parts]) if is_weighted else None
    )
    pooled = (
        parts[0] if len(parts) == 1 else Pairs(values, np.zeros(len(values), np.uint8), weights, parts[0].precision)
    )
    return Binning(edges=tuple(np.unique(binning.edges_for(pooled))), closed=binning.closed)
