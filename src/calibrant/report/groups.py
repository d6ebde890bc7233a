"""A report for each group, the worst of them after correcting for their number, and the trend over ordered ones."""

import dataclasses
import datetime
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from calibrant.bins import Binning, BinTotals
from calibrant.bins.counting import count_groups
from calibrant.bins.numbering import numbered
from calibrant.inference.clusters import FLIPS
from calibrant.inference.contrasts import Sample, ece_contrast
from calibrant.inference.intervals import ece_interval
from calibrant.inference.uncertainty import of_independent_rows
from calibrant.kernels.jit import Array
from calibrant.predictions import InputError
from calibrant.predictions.errors import listed
from calibrant.report.binned import binned_fields, uncertainty_of
from calibrant.report.findings import findings_of
from calibrant.report.losses import Losses
from calibrant.report.report import GroupSummary, GroupVerdict, Report, Trend
from calibrant.report.samples import cluster_numbers, common_binning, sample_of
from calibrant.report.unbinned import Unbinned

LEAST_ROWS = 50
MOST_GROUPS = 30_000
MOST_WITH_UNBINNED = 100  # That part costs each group several times the rest.


def holm(p_values: Array) -> Array:
    """P-values adjusted so that the chance of any false alarm among them stays at the level."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1)).clip(max=1)
    return adjusted


def check_order(order: Sequence[object] | None, has_groups: bool) -> None:
    if order is not None and not has_groups:
        raise InputError("there are no groups to order", "Pass by=.", argument="group_order", file_remedy="Pass --by.")


def check_group_names(names: list[str]) -> None:
    if len(names) > MOST_GROUPS or len(set(names)) < len(names):
        problem = f"there are {len(names):,} groups" if len(names) > MOST_GROUPS else "two groups are written alike"
        raise InputError(
            problem, f"Give at most {MOST_GROUPS:,} names of one type; round a continuous value.", argument="by"
        )


def arranged(
    names: list[str], positions: Array | None, order: Sequence[object] | None
) -> tuple[list[str], Array, Array | None]:
    """The names in the order asked for, where each one went, and their positions for a trend."""
    if order is None:
        return names, np.arange(len(names)), positions
    wanted = [name for name in map(group_name, order) if name in names]
    if sorted(wanted) != sorted(names):
        raise InputError(f"it must name each group once: {listed(names)}", argument="group_order")
    return wanted, np.array([wanted.index(name) for name in names]), np.arange(len(names))


def with_groups(
    overall: Report,
    losses: Losses,
    by: Array,
    order: Sequence[object] | None,
    clusters: Array | None,
    unbinned: Callable[..., Unbinned],
    rng: np.random.Generator,
) -> Report:
    values, numbers = numbered(by, "by")
    names = [group_name(value) for value in values]
    check_group_names(names)
    names, places, positions = arranged(names, positions_of(values), order)
    numbers = numbers if order is None else places[numbers]
    binning = common_binning([losses.pairs], overall.settings.binning)
    rows_by_group = np.argsort(numbers.astype(np.int16), kind="stable")
    ends = np.cumsum(np.bincount(numbers)).tolist()
    grouped = losses.take(rows_by_group)
    totals = count_groups(losses.pairs, binning, numbers, len(names)) if clusters is None else None

    def member(k: int, span: slice) -> tuple[Sample, dict[str, Any]]:
        rows, ids = grouped.take(span), None if clusters is None else clusters[rows_by_group[span]]
        own_clusters, count = cluster_numbers(ids)
        fields = {"n_clusters": count, **rows.fields()}
        if len(names) <= MOST_WITH_UNBINNED:
            fields["unbinned"] = unbinned(rows.pairs, clusters=own_clusters)
        if totals is not None:
            return Sample(rows.pairs, binning, totals[k]), fields
        # Clusters keep their numbers from all rows, so that groups which share them stay dependent.
        return sample_of(rows.pairs, binning, ids, overall.n_clusters), fields

    members = {name: member(k, slice(ends[k - 1] if k else 0, ends[k])) for k, name in enumerate(names)}
    return with_members(overall, binning, members, positions, rng)


def with_members(
    overall: Report,
    binning: Binning,
    members: dict[str, tuple[Sample, dict[str, Any]]],
    positions: Array | None,
    rng: np.random.Generator,
) -> Report:
    """`members` has each group's sample on the common bins, and the fields of its report that need no bins."""
    settings = dataclasses.replace(overall.settings, **dataclasses.asdict(binning), _binning=binning)
    level, samples = settings.confidence_level, [sample for sample, _ in members.values()]
    totals = BinTotals(samples[0].totals.edges, np.stack([sample.totals.sums for sample in samples]))
    if samples[0].clusters is None:
        noises = of_independent_rows(totals, level)
    else:
        noises = [uncertainty_of(sample, level, rng, max(FLIPS, 40 * len(samples))) for sample in samples]
    shared = {name: getattr(overall, name) for name in ("source", "n_classes", "positive_class")}
    groups = {}
    for (name, (_, own)), binned in zip(members.items(), binned_fields(totals, noises), strict=True):
        report = Report(name=name, settings=settings, **shared, **own, **binned)
        groups[name] = dataclasses.replace(report, findings=findings_of(report))
    return dataclasses.replace(
        overall, groups=groups, group_summary=_summary(groups, samples, totals, positions, level)
    )


def _summary(
    groups: dict[str, Report], samples: list[Sample], totals: BinTotals, positions: Array | None, level: float
) -> GroupSummary:
    reports, alpha = list(groups.values()), 1 - level
    judged = [
        k for k, report in enumerate(reports) if report.effective_n >= LEAST_ROWS and report.ece.p_value is not None
    ]
    joint_level = 1 - alpha / max(len(judged), 1)
    if samples[0].clusters is None:
        intervals = np.column_stack(ece_interval(totals, joint_level))[judged].tolist()
    else:
        intervals = [sums.ece_interval(joint_level) for k in judged if (sums := samples[k].clusters)]
    adjusted = holm(np.array([reports[k].ece.p_value for k in judged])).tolist()
    names = list(groups)
    verdicts = dict.fromkeys(names, GroupVerdict(True, None, None, None))
    verdicts |= {
        names[k]: GroupVerdict(False, p, *ends) for k, p, ends in zip(judged, adjusted, intervals, strict=True)
    }
    # A raw ECE is largest in the smallest group. What a group is sure to have is its lower limit.
    off = [(ends[0], -p, names[k]) for k, p, ends in zip(judged, adjusted, intervals, strict=True) if p <= alpha]
    trend = None
    if positions is not None and len(judged) >= 3:
        centred = positions[judged] - positions[judged].mean()
        factors = centred / (centred @ centred) * np.ptp(centred)
        trend = Trend(
            names[judged[0]], names[judged[-1]], *ece_contrast([samples[k] for k in judged], factors.tolist(), alpha)
        )
    return GroupSummary(verdicts, max(off)[2] if off else None, trend)


def group_name(value: Any) -> str:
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
