"""Groups: their names and order, the worst of them after correcting for their number, and their trend."""

import datetime
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.types import Array
from calibrant._base.wording import listed
from calibrant.data.arrays import numbered
from calibrant.data.schema import MOST_GROUPS
from calibrant.evaluation.findings import worst_first
from calibrant.evaluation.parts import LEAST_ROWS, GroupSummary, GroupVerdict, Trend
from calibrant.evaluation.report import Report
from calibrant.stats.binning import Binning, check_size
from calibrant.stats.contrasts import ece_contrast, holm
from calibrant.stats.sample import Sample, ece_limits
from calibrant.stats.totals import BinTotals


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
        numbers = numbers if order is None else places[numbers]
        sizes = np.bincount(numbers)
        check_size(len(names), "groups", binning, int(sizes.clip(max=n_units).sum()))
        return cls(names, numbers, sizes, positions)


def check_group_count(count: int) -> None:
    if count > MOST_GROUPS:
        remedy = f"Give at most {MOST_GROUPS:,}; round a continuous value."
        raise InputError(f"there are {count:,} groups", remedy, argument="by")


def group_names(values: Array) -> list[str]:
    """Of distinct values."""
    check_group_count(len(values))
    names = list(map(str, values.tolist()) if values.dtype.kind in "iu" else map(_name, values))
    if len(set(names)) < len(names):
        raise InputError("two groups are written alike", "Give names of one type.", argument="by")
    return names


def arranged(
    names: list[str], positions: Array | None, order: Sequence[object] | None
) -> tuple[list[str], Array, Array | None]:
    """The names in the order asked for, where each one went, and their positions for a trend."""
    if order is None:
        return names, np.arange(len(names)), positions
    known = set(names)
    wanted = [name for name in map(_name, order) if name in known]
    place = {name: k for k, name in enumerate(wanted)}
    if not len(wanted) == len(place) == len(names):
        raise InputError(f"it must name each group once: {listed(names)}", argument="group_order")
    return wanted, np.array([place[name] for name in names]), np.arange(len(names))


def _name(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    return str(int(value)) if isinstance(value, (float, np.floating)) and float(value).is_integer() else str(value)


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
    trend = None
    if positions is not None and len(set(positions[judged].tolist())) >= 3:
        scaled = positions[judged] / np.abs(positions[judged]).max()
        centred = scaled - scaled.mean()
        factors = centred / (centred @ centred) * np.ptp(centred)
        trend = Trend(
            names[judged[0]], names[judged[-1]], *ece_contrast([samples[k] for k in judged], factors.tolist(), alpha)
        )
    return GroupSummary(verdicts, worst if groups[worst].rejects(verdicts[worst].adjusted_p_value) else None, trend)
