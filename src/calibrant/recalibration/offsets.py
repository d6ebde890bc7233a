"""A shrunken offset in log-odds for each group, which follows the overall map."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct, convert

from calibrant._base.errors import InputError, by_route, option
from calibrant._base.progress import Progress
from calibrant._base.types import Array
from calibrant._base.wording import listed, number, plural, quoted
from calibrant.data.arrays import factor_values, numbered
from calibrant.data.design import cluster_numbers
from calibrant.data.grouping import Factor, Grouped, Grouping
from calibrant.data.levels import name_of
from calibrant.data.names import label_value
from calibrant.data.predictions import Predictions
from calibrant.data.schema import FEW_GROUPS
from calibrant.data.scores import score_rows
from calibrant.recalibration.maps import Map, recalibrated, short_of_certain
from calibrant.recalibration.methods import splits
from calibrant.stats.totals import ratio

_SPREADS = np.append(0, np.geomspace(0.01, 5, 120))  # Standard deviations of the true offsets, in log-odds.
_MOST_OFFSET = 50.0
_UNNAMED = Factor("")


class _Factor(Struct):
    column: str
    cuts: tuple[Annotated[float, Meta(gt=-1e308, lt=1e308)], ...] = ()
    period: Literal["hour", "day", "week", "month", "year"] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    is_code: bool = False


class _Saved(Struct):
    by: list[_Factor]
    sd: Annotated[float, Meta(ge=0, le=_MOST_OFFSET)]
    offsets: dict[str, Annotated[float, Meta(ge=-_MOST_OFFSET, le=_MOST_OFFSET)]]


@dataclass(frozen=True)
class GroupOffsets:
    """What a per-group calibrator adds to the log-odds of its overall map. Any other group gets nothing.

    Attributes:
        offsets: By the group's name.
        sd: How much the true offsets seem to vary. The less it is, the more each one is shrunk.
        grouping: How columns make the groups, with any bands as they were cut for the fit. None if they had no name.
    """

    offsets: Mapping[str, float]
    sd: float
    grouping: Grouping | None = None

    @property
    def factors(self) -> tuple[Factor, ...]:
        return (_UNNAMED,) if self.grouping is None else self.grouping.factors

    def grouped(self, by: Any) -> Grouped:
        """New rows' groups, by the fitted rule: from one column, or from a mapping or a frame that has them all."""
        if isinstance(by, Grouped):
            return by
        columns, factors = factor_values(by), self.factors
        if columns is None:
            columns = [[by] if np.isscalar(by) else by]
        elif self.grouping is not None:
            keys = by if isinstance(by, Mapping) else [column.name for column in columns]
            found = {Factor.parse(str(key)).column: column for key, column in zip(keys, columns, strict=True)}
            found |= dict(zip(map(str, keys), columns, strict=True))
            if all(factor.column in found for factor in factors):
                columns = [found[factor.column] for factor in factors]
            elif len(columns) > 1:
                raise self.other_groups()
        if len(columns) != len(factors):
            raise self.other_groups()
        return Grouping(factors).groups(columns)

    def groups_in(self, rows: Predictions) -> Grouped:
        """Those of rows that were given their groups beforehand, which must then be by the fitted rule."""
        if rows.by is None:
            raise self.needs_groups()
        if (theirs := rows.design.grouping) is None or theirs.is_plain:
            return self.grouped(rows.by)
        if list(map(_rule, theirs.factors)) != list(map(_rule, self.factors)):
            raise self.other_groups()
        return Grouped(rows.by, np.zeros(len(rows), bool), theirs)

    def other_groups(self) -> InputError:
        if self.grouping is None:
            return InputError("the calibrator's groups are the values of one column", "Give that one.", argument="by")
        keys = ", ".join(f"{str(factor)!r}: ..." for factor in self.factors)
        remedy = by_route(f"Pass by={{{keys}}}.", f"Pass {option('by', str(self.grouping))}.")
        return InputError("these are not the groups that the calibrator was fitted on", remedy, argument="by")

    def needs_groups(self) -> InputError:
        of = "" if self.grouping is None else f" of {listed(self.grouping.columns)}"
        return InputError(f"the calibrator has an offset for each group{of}", f"Give each row's with {option('by')}.")

    def not_carried(self) -> InputError:
        remedy = "Apply it to a table first, and use the new probabilities."
        return InputError("a per-group calibrator cannot be part of a rule or of sets, or be applied to a log", remedy)

    def of(self, groups: Grouped) -> Array:
        """Each row's offset; NaN where its group is missing or new."""
        # As in one file, 7.0 is 7 and, among few groups, "uk" is "UK".
        spelt: dict[str, list[float]] = {}
        for name, offset in self.offsets.items() if len(self.offsets) <= FEW_GROUPS else ():
            spelt.setdefault(_loosely(name), []).append(offset)

        def offset_of(name: str) -> float:
            alike = [self.offsets[name]] if name in self.offsets else spelt.get(_loosely(name), [])
            return alike[0] if len(alike) == 1 else np.nan

        out, is_known = np.full(len(groups.names), np.nan), ~groups.is_missing
        if is_known.any():
            names, places = numbered(groups.names[is_known], "by")
            out[is_known] = np.array([offset_of(name_of(name)) for name in names])[places]
        return out

    @staticmethod
    def shifted(probabilities: Array, offsets: Array, is_top_label: bool) -> Array:
        """Multiply the odds of the positive class, or of the top one, which stays on top. Changes its argument."""
        rows = np.flatnonzero(np.nan_to_num(offsets))
        own, factors = probabilities[rows], np.exp(offsets[rows])
        if own.ndim == 1:
            probabilities[rows] = short_of_certain(own * factors / (own * factors + (1 - own)))
            return probabilities
        at, is_offered = (np.arange(len(rows)), _moved(own, is_top_label)[0]), own > 0
        floor = np.partition(own, -2, axis=1)[:, -2] * (1 + 1e-9) if is_top_label else 0
        own[at] = np.maximum(own[at] * factors, np.minimum(floor, own[at]))
        probabilities[rows] = short_of_certain(own / own.sum(axis=1, keepdims=True)) * is_offered
        return probabilities

    def sentence(self) -> str:
        if not self.sd:
            return f"The {plural(len(self.offsets), 'group')} differ no more than chance would, so every offset is 0."
        (low, least), *_, (high, most) = sorted([*self.offsets.items()] * 2, key=lambda item: item[1])
        return (
            f"The offsets of {plural(len(self.offsets), 'group')} run from {number(least, 2)} in log-odds "
            f"({quoted(low)}) to {number(most, 2)} ({quoted(high)}). A new group gets the overall map."
        )

    def to_dict(self) -> dict[str, Any]:
        factors = () if self.grouping is None else self.grouping.factors
        by = [{name: getattr(f, name) for name in _Factor.__struct_fields__} | {"cuts": list(f.cuts)} for f in factors]
        return {"by": by, "sd": self.sd, "offsets": dict(self.offsets)}

    @classmethod
    def from_dict(cls, data: Any) -> "GroupOffsets":
        """Raises ValueError if it is not what `to_dict` gives."""
        saved = convert(data, _Saved)
        if not saved.offsets or any(list(factor.cuts) != sorted(set(factor.cuts)) for factor in saved.by):
            raise ValueError("it has no offsets, or cuts that do not rise")
        factors = (Factor(f.column, None, f.cuts, f.period, f.date_order, f.is_code) for f in saved.by)
        return cls(saved.offsets, saved.sd, Grouping(tuple(factors)) if saved.by else None)


def _rule(factor: Factor) -> Factor:
    """What decides the names of its levels."""
    return replace(factor, column=factor.column if factor.cuts or factor.is_code else "", n_bands=None, date_order=None)


def _loosely(name: str) -> str:
    return str(label_value(name)).casefold()


def _moved(probabilities: Array, is_top_label: bool) -> tuple[Array, Array]:
    """The column whose odds an offset moves, and those odds' logarithm."""
    if probabilities.ndim == 1:
        return np.ones(len(probabilities), np.intp), np.log(probabilities) - np.log1p(-probabilities)
    columns = probabilities.argmax(axis=1) if is_top_label else np.ones(len(probabilities), np.intp)
    is_own = np.arange(probabilities.shape[1]) == columns[:, None]
    rest = probabilities.sum(axis=1, where=~is_own).clip(min=1e-300)
    return columns, np.log(probabilities[is_own]) - np.log(rest)


def _numbered_groups(rows: Predictions) -> tuple[list[str], Array]:
    if rows.by is None:
        raise InputError("there are no groups to fit offsets for", f"Give each row's with {option('by', 'COL')}.")
    names, places = numbered(rows.by, "by")
    if rows.design.clusters_are_cases and len(names) == len(np.unique(np.asarray(rows.cluster))):
        raise InputError("each group is one case, which new rows will not be of", "Group by site, say.", argument="by")
    return list(map(name_of, names)), places


def fit_offsets(overall: Map, rows: Predictions) -> GroupOffsets:
    names, places = _numbered_groups(rows)
    offsets, sd = _fitted(overall, rows, places, len(names))
    column = rows.columns.get("by")
    grouping = rows.design.grouping or (Grouping((Factor(column),)) if isinstance(column, str) else None)
    return GroupOffsets(dict(zip(names, offsets.tolist(), strict=True)), sd, grouping)


def _fitted(overall: Map, rows: Predictions, groups: Array, count: int) -> tuple[Array, float]:
    """Offsets under a normal prior about 0, whose spread is the likeliest (penalised quasi-likelihood)."""
    probabilities = recalibrated(overall, score_rows(rows.scores, rows.kept), rows.kind)
    columns, log_odds = _moved(probabilities, rows.view == "top-label")
    outcomes, weights = rows.labels == columns, np.ones(len(rows)) if rows.weights is None else rows.weights
    clusters, weights = cluster_numbers(rows.cluster)[0], weights / weights.mean()
    cells = None if clusters is None else np.unique(clusters.astype(np.int64) * count + groups, return_inverse=True)[1]
    offsets, sd = np.zeros(count), 0.0
    for _ in range(50):
        p = (1 / (1 + np.exp(-(log_odds + offsets[groups]).clip(-30, 30)))).clip(1e-9, 1 - 1e-9)
        residuals, spread = weights * (outcomes - p), weights * p * (1 - p)
        score, information, noise = (np.bincount(groups, x, count) for x in (residuals, spread, weights * spread))
        if cells is not None or rows.weights is not None:
            noise *= _dispersion(residuals, cells, len(np.unique(groups))) / noise.sum()
        precision, alone = ratio(information**2, noise), offsets + ratio(score, information)
        shrink = 1 / (1 + np.outer(_SPREADS**2, precision))
        best = int(np.argmax((np.log(shrink) - shrink * precision * alone**2).sum(axis=1)))
        step = ((1 - shrink[best]) * alone - offsets).clip(-1, 1)
        offsets, sd = offsets + step, float(_SPREADS[best])
        if np.abs(step).max() < 1e-6:
            break
    return offsets + 0.0, sd


def _dispersion(residuals: Array, cells: Array | None, n_groups: int) -> float:
    """The variance of all groups' sums, by the rows or, if that is more, by each cluster's rows within a group."""
    sums = residuals if cells is None else np.bincount(cells, residuals)
    return max(float(residuals @ residuals), float(sums @ sums) * len(sums) / max(len(sums) - n_groups, 1))


def out_of_fold_by_group(
    saved: GroupOffsets, rows: Predictions, folds: Array, fit: Callable[[Predictions], Map], progress: Progress
) -> Sequence[Array]:
    """Each fold's probabilities from a fit to the others: with offsets, and by the overall map alone."""
    names, groups = numbered(saved.groups_in(rows).names, "by")
    grouped, alone = np.empty((2, len(rows), *rows.scores.values.shape[1:]))
    for training, own, scores in splits(rows, folds, progress):
        overall = fit(training)
        offsets, _ = _fitted(overall, training, np.delete(groups, own), len(names))
        alone[own] = recalibrated(overall, scores, rows.kind)
        grouped[own] = GroupOffsets.shifted(alone[own], offsets[groups[own]], rows.view == "top-label")
    return grouped, alone
