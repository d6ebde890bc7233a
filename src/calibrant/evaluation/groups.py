"""Groups: their names and order, the worst of them after correcting for their number, and their trend."""

import datetime
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from calibrant._base.errors import InputError, by_route
from calibrant._base.types import Array
from calibrant._base.wording import listed, natural
from calibrant.data.arrays import numbered
from calibrant.data.levels import as_bands, as_numbers, as_times, crossed_levels, name_of, other_levels
from calibrant.data.schema import MOST_GROUPS
from calibrant.evaluation.findings import worst_first
from calibrant.evaluation.parts import LEAST_ROWS, GroupSummary, GroupVerdict, Trend
from calibrant.evaluation.report import Report
from calibrant.stats.binning import Binning, check_size
from calibrant.stats.contrasts import ece_contrast, holm
from calibrant.stats.sample import Sample, ece_limits
from calibrant.stats.totals import BinTotals

_MANY_NUMBERS = 100
_HOW_TO_BAND = by_route(
    'Put a number in bands, as in by={"age:4": age} or "age:50/65/80", and a time in periods, as in "time:day".',
    "Put a number in bands, as in age:4 or age:50/65/80, and a time in periods, as in time:day.",
)


class Groups(NamedTuple):
    """The names in order, each row's place among them, each group's rows, and their positions for a trend."""

    names: list[str]
    numbers: Array
    sizes: Array
    positions: Array | None

    @classmethod
    def of(cls, by: Array, order: Sequence[object] | None, binning: Binning, n_units: int) -> "Groups":
        """`n_units` is the number of units of clusters in all the rows."""
        values, numbers = numbered(by, "by")
        names, places, positions = arranged(group_names(values), positions_of(values), order)
        numbers = numbers if (places == np.arange(len(places))).all() else places[numbers]
        sizes = np.bincount(numbers)
        check_size(len(names), "groups", binning, int(sizes.clip(max=n_units).sum()))
        return cls(names, numbers, sizes, positions)


def many_numbers(names: Sequence[str]) -> tuple[str, ...]:
    """A note where hundreds of groups are whole numbers, which may be codes, or times. Other numbers are refused."""
    for levels in map(set, zip(*crossed_levels(names), strict=True)):
        if len(levels) <= _MANY_NUMBERS:
            continue
        numbers, remedy = as_numbers(list(levels)), f"{_HOW_TO_BAND} If they are codes, say so, as in code:each."
        if numbers and not all(number.is_integer() for number in numbers):
            raise InputError(f"each of {len(levels):,} numbers would be a group of its own", remedy, argument="by")
        if numbers or any(time % 3600 for time in as_times(list(levels)) or ()):
            return (f"Each of {len(levels):,} values is a group of its own. {remedy}",)
    return ()


def check_group_count(count: int) -> None:
    if count > MOST_GROUPS:
        remedy = f"Give at most {MOST_GROUPS:,}. {_HOW_TO_BAND}"
        raise InputError(f"there are {count:,} groups", remedy, argument="by")


def group_names(values: Array) -> list[str]:
    """Of distinct values."""
    check_group_count(len(values))
    names = list(map(str, values.tolist()) if values.dtype.kind in "iu" else map(name_of, values))
    if len(set(names)) < len(names):
        raise InputError("two groups are written alike", "Give names of one type.", argument="by")
    return names


def arranged(
    names: list[str], positions: Array | None, order: Sequence[object] | None
) -> tuple[list[str], Array, Array | None]:
    """The names in the order asked for, where each one went, and their positions for a trend.

    Crossed groups' positions have a column for each factor, which is NaN except for the one that the trend runs along.
    """
    if order is None and positions is not None:
        return names, np.arange(len(names)), positions
    factors = [list(levels) for levels in zip(*crossed_levels(names), strict=True)]
    asked = [] if order is None else [_as_ordered(levels, order) for levels in factors]
    if order is not None and (whole := _as_ordered(names, order)):
        factors, asked = [names], [whole]
    if asked and not any(asked):
        levels = "" if len(factors) == 1 else ", or each level of one column"
        raise InputError(f"it must name each group once{levels}: {listed(names)}", argument="group_order")
    # The trend runs along the factor whose order is surest to be meant, and the last of several such.
    readings = [as_times, as_bands, as_numbers] if len(factors) > 1 else [as_times, as_bands]
    scales: dict[int, list[float]] = {}
    for found in (asked, *(list(map(reading, factors)) for reading in readings)):
        scales |= {k: scale for k, scale in reversed(list(enumerate(found))) if scale and k not in scales}
    if not scales and len(factors) == 1:
        return names, np.arange(len(names)), None
    by_name: list[list[Any]] = [[[*natural(level), -1, level] for level in levels] for levels in factors]
    keys = [scales.get(k) or own for k, own in enumerate(by_name)]
    rows, positions = sorted(range(len(names)), key=list(zip(*keys, strict=True)).__getitem__), None
    if (along := next((k for k, scale in scales.items() if len(set(scale)) >= 3), None)) is not None:
        positions = np.full((len(names), len(factors)), np.nan)
        positions[:, along] = np.array(scales[along])[rows]
    return [names[k] for k in rows], np.argsort(rows), positions


def _as_ordered(levels: Sequence[str], order: Sequence[object]) -> list[float] | None:
    """Each level's place in an order, if that names each of them once."""
    known = set(levels)
    wanted = [name for name in map(name_of, order) if name in known]
    place = {name: float(k) for k, name in enumerate(wanted)}
    return [place[level] for level in levels] if len(wanted) == len(place) == len(known) else None


def _seconds(date: Any) -> int:
    return int(np.datetime64(date if isinstance(date, datetime.date) else str(date), "s").astype(np.int64))


def positions_of(values: Array) -> Array | None:
    """Where the groups stand on a scale, if they are numbers or dates."""
    if all(isinstance(value, datetime.date) or re.fullmatch(r"\d{4}-\d\d(-\d\d)?", str(value)) for value in values):
        try:
            # NumPy has no time zones.
            values = np.array([v.timestamp() if getattr(v, "tzinfo", None) else _seconds(v) for v in values])
        except ValueError:
            return None
    if values.dtype.kind in "mM":
        return values.astype(np.int64).astype(np.float64)
    is_numeric = values.dtype.kind in "iuf" or all(type(value) in (int, float) for value in values)
    return values.astype(np.float64) if is_numeric and np.isfinite(values.astype(np.float64)).all() else None


def group_summary(
    groups: dict[str, Report], samples: Sequence[Sample], totals: BinTotals, positions: Array | None, level: float
) -> GroupSummary:
    reports, alpha = list(groups.values()), 1 - level
    judged = [k for k, report in enumerate(reports) if report.effective_n >= LEAST_ROWS and report.p_value is not None]
    joint_level = 1 - alpha / max(len(judged), 1)
    intervals = ece_limits(samples, totals, joint_level).T[judged].tolist()
    adjusted = holm(np.array([reports[k].p_value for k in judged])).tolist()
    names = list(groups)
    verdicts = dict.fromkeys(names, GroupVerdict(True, None, None, None))
    verdicts |= {
        names[k]: GroupVerdict(False, p, *ends) for k, p, ends in zip(judged, adjusted, intervals, strict=True)
    }
    worst = worst_first(groups, verdicts)[0]
    trends = {} if positions is None else _trends(names, samples, positions.reshape(len(names), -1), judged, alpha)
    is_off = groups[worst].rejects(verdicts[worst].adjusted_p_value)
    return GroupSummary(verdicts, worst if is_off else None, trends.pop(None, None), cast(dict[str, Trend], trends))


def _trends(
    names: list[str], samples: Sequence[Sample], positions: Array, judged: list[int], alpha: float
) -> dict[str | None, Trend]:
    """The trend within each level of the other factors, or under None if there are none. The intervals hold jointly."""
    along = int(np.isnan(positions[0]).argmin())
    levels = crossed_levels(names) if positions.shape[1] > 1 else [(name,) for name in names]
    lines: dict[str | None, list[int]] = {}
    for k in judged:
        lines.setdefault(other_levels(levels[k], along) if len(levels[k]) > 1 else None, []).append(k)
    lines = {within: line for within, line in lines.items() if len(set(positions[line, along].tolist())) >= 3}
    trends = {}
    for within, line in lines.items():
        scaled = positions[line, along] / np.abs(positions[line, along]).max()
        centred = scaled - scaled.mean()
        factors = centred / (centred @ centred) * np.ptp(centred)
        change = ece_contrast([samples[k] for k in line], factors.tolist(), alpha / len(lines))
        trends[within] = Trend(levels[line[0]][along], levels[line[-1]][along], *change)
    return trends
