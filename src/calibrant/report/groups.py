"""A report for each group, the worst of them after correcting for their number, and the trend over ordered ones."""

import dataclasses
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from calibrant.bins import BinTotals
from calibrant.bins.counting import count_groups
from calibrant.inference.clusters import Units
from calibrant.inference.contrasts import ece_contrast
from calibrant.inference.sample import Sample
from calibrant.inference.uncertainty import ece_limits
from calibrant.kernels.jit import Array
from calibrant.predictions import Pairs
from calibrant.report.binned import binned_fields
from calibrant.report.findings import with_findings
from calibrant.report.group_names import Groups
from calibrant.report.losses import Losses
from calibrant.report.report import GroupSummary, GroupVerdict, Report, Trend
from calibrant.report.samples import cluster_numbers, common_binning
from calibrant.report.unbinned import Unbinned

LEAST_ROWS = 50
MOST_WITH_UNBINNED = 100  # That part costs each group or label several times the rest.


def holm(p_values: Array) -> Array:
    """P-values adjusted so that the chance of any false alarm among them stays at the level."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1)).clip(max=1)
    return adjusted


def with_groups(
    overall: Report,
    losses: Losses,
    groups: Groups,
    clusters: Array | None,
    unbinned: Callable[[Pairs, Array | None], Unbinned | None],
    rng: np.random.Generator,
) -> Report:
    """From rows in memory."""
    binning = common_binning([losses.pairs], overall.settings.binning)
    totals = count_groups(losses.pairs, binning, groups.numbers, len(groups.names))
    order, bounds = np.argsort(groups.numbers.astype(np.int16), kind="stable"), [0, *np.cumsum(groups.sizes).tolist()]
    losses, clusters = losses.take(order), None if clusters is None else clusters[order]
    samples, fields = [], []
    for k, (span, sums) in enumerate(zip(pairwise(bounds), losses.sums(bounds[:-1], totals), strict=True)):
        rows = slice(*span)
        pairs, units, own_clusters, n_clusters = losses.pairs.take(rows), None, None, None
        if clusters is not None:
            # Units keep their places among all the rows', so that groups which share them stay dependent.
            units = Units.of(clusters[rows], overall.n_clusters or 0)
            own_clusters, n_clusters = cluster_numbers(clusters[rows])
        samples.append(Sample.of(pairs, binning, units, totals[k]))
        ranked = losses.pairs.take(rows)  # The sample outlives the sort, which this copy keeps.
        part = unbinned(ranked, own_clusters) if len(groups.names) <= MOST_WITH_UNBINNED else None
        class_weights = np.bincount(losses.labels[rows], pairs.weights)
        fields.append(
            sums.fields(ranked.levels, ranked.ranking, class_weights, overall.view, part) | {"n_clusters": n_clusters}
        )
    return with_members(overall, dict(zip(groups.names, fields, strict=True)), samples, totals, groups.positions, rng)


def with_members(
    overall: Report,
    fields: dict[str, dict[str, Any]],
    samples: Sequence[Sample],
    totals: BinTotals,
    positions: Array | None,
    rng: np.random.Generator,
) -> Report:
    """From each group's fields that need no bins, its sample on the common bins, and those samples' totals."""
    binning, level = samples[0].binning, overall.settings.confidence_level
    settings = dataclasses.replace(overall.settings, **dataclasses.asdict(binning), _binning=binning)
    shared = {name: getattr(overall, name) for name in ("source", "n_classes", "positive_class")}
    groups = {
        name: with_findings(Report(name=name, settings=settings, **shared, **own, **on_bins))
        for (name, own), on_bins in zip(fields.items(), binned_fields(samples, totals, level, rng), strict=True)
    }
    summary = _summary(groups, samples, totals, positions, level)
    return dataclasses.replace(overall, groups=groups, group_summary=summary)


def _summary(
    groups: dict[str, Report], samples: Sequence[Sample], totals: BinTotals, positions: Array | None, level: float
) -> GroupSummary:
    reports, alpha = list(groups.values()), 1 - level
    judged = [
        k for k, report in enumerate(reports) if report.effective_n >= LEAST_ROWS and report.ece.p_value is not None
    ]
    joint_level = 1 - alpha / max(len(judged), 1)
    intervals = ece_limits(samples, totals, joint_level).T[judged].tolist()
    adjusted = holm(np.array([reports[k].ece.p_value for k in judged])).tolist()
    names = list(groups)
    verdicts = dict.fromkeys(names, GroupVerdict(True, None, None, None))
    verdicts |= {
        names[k]: GroupVerdict(False, p, *ends) for k, p, ends in zip(judged, adjusted, intervals, strict=True)
    }
    # A raw ECE is largest in the smallest group. What a group is sure to have is its lower limit.
    off = [(ends[0], -p, names[k]) for k, p, ends in zip(judged, adjusted, intervals, strict=True) if p <= alpha]
    trend = None
    if positions is not None and len(set(positions[judged].tolist())) >= 3:
        scaled = positions[judged] / np.abs(positions[judged]).max()
        centred = scaled - scaled.mean()
        factors = centred / (centred @ centred) * np.ptp(centred)
        trend = Trend(
            names[judged[0]], names[judged[-1]], *ece_contrast([samples[k] for k in judged], factors.tolist(), alpha)
        )
    return GroupSummary(verdicts, max(off)[2] if off else None, trend)
