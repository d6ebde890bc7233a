"""How conformal sets did on labelled rows."""

from dataclasses import dataclass

import numpy as np

from calibrant._base.types import Array
from calibrant.data.arrays import random_rows
from calibrant.data.predictions import Predictions
from calibrant.selective.certify import share_interval
from calibrant.selective.set_rule import SetRows, SetRule

CONFIDENCE_LEVEL = 0.95
TAIL = (1 - CONFIDENCE_LEVEL) / 2

_FEW_CLASSES, _MOST_SIZED = 200, 1_000


@dataclass(frozen=True)
class Covered:
    """The share of `n` rows whose set holds the true class, with its 95% interval. Clusters count equally."""

    name: str | None
    n: int
    n_clusters: int | None
    coverage: float
    low: float
    high: float
    mean_size: float | None


@dataclass(frozen=True)
class SetCoverage(Covered):
    """Coverage overall, and in each class and group that has rows. `sizes[k]` counts the sets of k classes."""

    empty_share: float
    sizes: tuple[int, ...]
    classes: tuple[Covered, ...]
    groups: tuple[Covered, ...]
    left_out: dict[str, int]

    @property
    def worst_class(self) -> Covered:
        """The one whose interval ends lowest, so that a class of two rows is not named by chance."""
        return min(self.classes, key=lambda part: (part.high, part.coverage))


def observed_coverage(
    rule: SetRule,
    rows: SetRows,
    labels: Array,
    predictions: Predictions,
    clusters: Array | None,
    scores: Array | None = None,
) -> SetCoverage:
    """With the labels' `scores` at hand, a large matrix is not read again: sizes are those of a sample of its rows."""
    n, width = len(labels), rows.reader.n_classes
    sized: slice | Array = slice(None)
    if scores is None:
        scores = rows.label_scores(rule.score, labels)
    elif width > _FEW_CLASSES and n > _MOST_SIZED:
        sized = random_rows(n, _MOST_SIZED)
    hits, sample = scores <= rule.label_limits(rows, labels), rows.take(sized)
    found, sizes = np.empty(len(sample.scores.values), np.int64), np.full(n, np.nan)
    rule.each_block(sample, lambda sets, part: np.copyto(found[part], sets.view(np.uint8).sum(1, np.uint32)))
    sizes[sized] = found
    (whole,) = _covered([predictions.name], np.zeros_like(labels), clusters, hits, sizes)
    return SetCoverage(
        **vars(whole),
        empty_share=float(np.mean(found == 0)),
        sizes=tuple(np.bincount(found).tolist()),
        classes=_covered([*rows.reader.class_names], labels, clusters, hits, sizes),
        groups=()
        if rows.group_numbers is None
        else _covered([*rows.groups], rows.group_numbers, clusters, hits, sizes),
        left_out=dict(predictions.left_out),
    )


def _covered(
    names: list[str | None], parts: Array, clusters: Array | None, hits: Array, sizes: Array
) -> tuple[Covered, ...]:
    """Clopper and Pearson's interval. A cluster's share of hits varies no more than one row's does."""
    weights = None
    if clusters is not None:
        cells = parts.astype(np.int64) * len(parts) + clusters
        _, places, counts = np.unique(cells, return_inverse=True, return_counts=True)
        weights = 1 / counts[places]
    n, units = np.bincount(parts), np.rint(np.bincount(parts, weights))
    seen = np.flatnonzero(n)
    terms = hits, np.nan_to_num(sizes), ~np.isnan(sizes)
    right, total_size, sized = (np.bincount(parts, x if weights is None else x * weights)[seen] for x in terms)
    mean_sizes = np.where(sized > 0, total_size / np.maximum(sized, 1e-300), np.array(None))
    n, units = n[seen], units[seen]
    wrong = np.maximum(units - right, 0)
    low, high = share_interval(wrong, right, 2 * TAIL)
    columns = seen, n, units, 1 - wrong / units, low, high, mean_sizes
    return tuple(
        Covered(names[k], count, None if clusters is None else int(unit_count), *rest)
        for k, count, unit_count, *rest in zip(*(column.tolist() for column in columns), strict=True)
    )
