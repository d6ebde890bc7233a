"""Which rows of several models are the same, by their ids, their order or their clusters."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant.data.arrays import numbered, rows_of_each
from calibrant.data.predictions import Predictions
from calibrant.evaluation.groups import arranged, group_names, many_numbers, positions_of
from calibrant.stats.binning import Binning
from calibrant.stats.sample import RowSample, sample_of
from calibrant.stats.totals import count_pairs

Pairing = Literal["id", "row", "some ids", "none"]


def matched(models: list[Predictions], binning: Binning, paired: bool | None) -> tuple[Pairing, int, list[RowSample]]:
    """How the models' rows correspond, how many they all share, and samples whose units say so."""
    pairing: Pairing = "none"
    units, n_units, n_shared = None, 0, 0
    ids = [] if paired is False else [model.ids for model in models if model.ids is not None]
    if len(ids) == len(models):
        units, n_units = _numbered_together(ids, "ids")
        n_shared = int(np.all([np.bincount(own, minlength=n_units) for own in units], axis=0).sum())
        pairing = "id" if n_shared == n_units else "some ids" if n_units < sum(map(len, ids)) else "none"
    elif paired is not False and _have_same_rows(models, is_claimed=bool(paired)):
        pairing, n_units, n_shared = "row", len(models[0]), len(models[0])
    if paired and pairing not in ("id", "row"):
        raise InputError("the models do not have the same rows", "Give them ids, or the same labels in the same order.")

    # Cases that have ids are matched by them, wherever they stand in each model's stack.
    are_named_cases = pairing in ("id", "some ids") and all(map(_has_an_id_per_case, models))
    if not are_named_cases and (clusters := _clusters_of(models)):
        units, n_units = _numbered_together(clusters, "cluster")
    if units is not None and any(np.bincount(own).max() > 1 for own in units):  # Some unit holds several rows.
        return (
            pairing,
            n_shared,
            [sample_of(m.pairs, binning, own, n_units) for m, own in zip(models, units, strict=True)],
        )
    are_aligned = pairing == "row" if units is None else all(own is units[0] for own in units)
    places: Sequence[Array | slice | None] = (
        [slice(None)] * len(models) if are_aligned else units or [None] * len(models)
    )
    samples = [
        RowSample(binning, count_pairs(model.pairs, binning), places=own, n_places=n_units, pairs=model.pairs)
        for model, own in zip(models, places, strict=True)
    ]
    return pairing, n_shared, samples


def _numbered_together(columns: Sequence[Array], argument: str) -> tuple[list[Array], int]:
    """Numbers for several models' ids or clusters. Where their types differ, 7 and "7" are one."""
    first = columns[0]
    if all(own is first or (own.dtype == first.dtype and np.array_equal(own, first)) for own in columns):
        if first.dtype.kind in "OUT" and _are_distinct_names(first):  # Sorting text would take longer than all else.
            return [np.arange(len(first))] * len(columns), len(first)
        names, numbers = numbered(first, argument)
        return [numbers] * len(columns), len(names)
    is_uniform = len({column.dtype.kind in "biuf" for column in columns}) == 1
    names, numbers = numbered(np.concatenate([c if is_uniform else c.astype(str) for c in columns]), argument)
    return np.split(numbers, np.cumsum([len(column) for column in columns])[:-1]), len(names)


def _are_distinct_names(column: Array) -> bool:
    names = column.tolist()
    return set(map(type, names)) == {str} and "" not in (distinct := set(names)) and len(distinct) == len(names)


def _has_an_id_per_case(model: Predictions) -> bool:
    ids, cases = model.ids, model.cluster
    if not model.design.clusters_are_cases or ids is None or cases is None:
        return False
    return bool(((ids[1:] == ids[:-1]) | (cases[1:] != cases[:-1])).all())


def _clusters_of(models: list[Predictions]) -> list[Array]:
    """Every model's, or none. Beside a run with several samples of each question, one sample's ids are clusters."""
    given = [model.cluster for model in models if model.cluster is not None]
    if len(given) in (0, len(models)):
        return given
    clusters = []
    for model in models:
        own = model.cluster
        if own is None and model.ids is not None and np.isin(model.ids.astype(str), given[0].astype(str)).any():
            own = model.ids
        if own is None:
            raise InputError("only some of the models have clusters", "Give them to every model.", argument="cluster")
        clusters.append(own)
    return clusters


def _have_same_rows(models: list[Predictions], is_claimed: bool) -> bool:
    first = models[0]
    has_same_labels = all(np.array_equal(model.labels, first.labels) for model in models)
    # Models differ in which answers they get right, so confidences may still be of the same rows.
    if not (has_same_labels or (first.view == "confidence" and all(len(model) == len(first) for model in models))):
        return False
    if is_claimed or (has_same_labels and not are_in_blocks(*label_runs(first.labels))):
        return True
    # Files that are each sorted by their own results would seem to agree row by row, which narrows the intervals.
    by_own_results = [model for model in models if is_sorted(turns_of(model))]
    return all(are_copies(model, by_own_results[0]) for model in by_own_results[1:])


def label_runs(labels: Array, n_classes: int = 0) -> tuple[Array, int]:
    """The rows of each label, and how often the label changes from one row to the next."""
    return np.bincount(labels, minlength=n_classes), int(np.count_nonzero(labels[1:] != labels[:-1]))


def are_in_blocks(counts: Array, changes: int) -> bool:
    """Whether rows are ordered by label, so that the same order does not show that they are the same rows."""
    shares = counts / counts.sum()
    if_shuffled = counts.sum() * (1 - shares @ shares)
    return changes < max(int(np.count_nonzero(shares)), float(if_shuffled) / 20)


def turns_of(model: Predictions) -> Array:
    """`[result, turns or steps]`: how often a model's own results change direction, and how often they change."""
    counts = []
    for values in (model.pairs.values, model.pairs.outcomes)[: 1 + (model.view == "confidence")]:
        rises = (values[1:] > values[:-1])[values[1:] != values[:-1]]
        counts.append([np.count_nonzero(rises[1:] != rises[:-1]), len(rises)])
    return np.array(counts)


def is_sorted(turns: Array) -> bool:
    """Whether some result rises or falls, perhaps within blocks. Shuffled values turn at two steps in three or more."""
    return bool((turns[:, 0] < turns[:, 1] / 3).any())


def are_copies(first: Predictions, second: Predictions) -> bool:
    """Whether two models say the same of every row, but for rounding."""
    if len(first) != len(second):
        return False
    has_ids = first.ids is not None and second.ids is not None

    def columns(model: Predictions) -> Array:
        pairs = model.pairs
        weights = np.ones(len(pairs)) if pairs.weights is None else pairs.weights / pairs.weights.mean()
        table = np.array([weights, pairs.values, pairs.outcomes])
        return table[:, np.lexsort((*table, np.asarray(model.ids).astype(str)))] if has_ids else table

    return np.allclose(columns(first), columns(second), rtol=1e-6, atol=0)


def group_rows(by: Array | None) -> dict[str, Array]:
    """The numbers of each group's rows, under the name that a report gives it."""
    if by is None:
        return {}
    values, numbers = numbered(by, "by")
    names = group_names(values)
    many_numbers(names)  # It refuses a continuous value.
    named = dict(zip(names, rows_of_each(numbers), strict=True))
    return {name: named[name] for name in arranged(names, positions_of(values), None)[0]}


def baseline_groups(model: Predictions, baseline: Predictions, pairing: Pairing) -> dict[str, Array]:
    """The baseline's rows in each group. If it names no groups, its rows are in those of the model's same rows."""
    if baseline.by is not None or model.by is None:
        return group_rows(baseline.by)
    if pairing == "row":
        return group_rows(model.by)
    if pairing == "id" and model.ids is not None and baseline.ids is not None:
        (mine, theirs), n_ids = _numbered_together([model.ids, baseline.ids], "ids")
        row_of = np.empty(n_ids, np.intp)
        row_of[mine] = np.arange(len(mine))
        if np.array_equal(model.by[row_of[mine]], model.by):  # No id is in two groups.
            return group_rows(model.by[row_of[theirs]])
    if not model.design.by_is_asked:
        return {}
    problem = "it has no groups, and its rows do not match the model's one for one"
    raise InputError(problem, f"Give it {option('by')} too.", argument="baseline")
