"""Columns of ids: one that is unique pairs rows, and one that repeats makes them clusters."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from calibrant.kernels.jit import Array
from calibrant.predictions.repeats import has_repeats
from calibrant.readers.cells import as_ids, as_plain
from calibrant.readers.columns import Plan
from calibrant.readers.names import folded
from calibrant.readers.sources import Batch, Column


def cluster_candidates(plan: Plan) -> list[str]:
    """A sample_id often counts the samples of one question, and so comes last."""
    names = [] if "cluster" in plan.roles else plan.roles["id"].names if "id" in plan.roles else plan.usual_ids
    return sorted(names, key=lambda name: "sample" in folded(name))


def with_id_clusters(plan: Plan, batch: Batch) -> Plan:
    """Rows with one id, such as several answers to a question, are not independent."""
    names = (name for name in cluster_candidates(plan) if len(batch.columns[name]) == batch.n_rows)
    return replace(plan, repeated_id=next((name for name in names if _repeats(batch.columns[name])), None))


def _is_flat(column: Column) -> bool:
    return not column.dtype.is_nested() if isinstance(column, pl.Series) else column.ndim == 1


def _repeats(column: Column) -> bool:
    """One value throughout identifies nothing."""
    if not _is_flat(column := as_plain(column)):
        return False
    ids = pl.Series(column).drop_nulls()
    ids = ids.filter(ids != "") if ids.dtype == pl.String else ids.drop_nans()
    hashes = ids.hash().to_numpy()
    return has_repeats(hashes) and bool(hashes.min() < hashes.max())


def pairing_ids(columns: Sequence[Column], repeated: Column | None) -> Array | None:
    """The first column that is unique, or else the one that repeats; with no gaps."""
    for column in filter(_is_flat, columns):
        ids = as_ids(column, "ids")
        if not ids.has_nulls() and ids.n_unique() == len(ids):
            return ids.to_numpy()
    return None if repeated is None or (ids := as_ids(repeated, "ids")).has_nulls() else ids.to_numpy()
