"""A model's measures over its runs. One run is the special case that has no standard deviation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from calibrant.data.levels import all_names
from calibrant.evaluation.multilabel import MultiLabelReport
from calibrant.evaluation.phrases import row_count
from calibrant.evaluation.report import Report
from calibrant.stats.runs import Scatter, run_reach, widened

AnyReport = Report | MultiLabelReport


@dataclass(frozen=True)
class Spread:
    """A measure's mean and sample standard deviation over runs, and each run's value."""

    mean: float
    sd: float | None
    values: tuple[float, ...]

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        variance = Scatter.of(values).variance
        return cls(fmean(values), None if math.isnan(variance) else math.sqrt(variance), tuple(values))


@dataclass(frozen=True)
class EceSpread(Spread):
    """With an interval for the mean, which allows for the runs and the rows, and the mean noise floor."""

    low: float | None
    high: float | None
    noise_floor: float | None


@dataclass(frozen=True)
class ModelSummary:
    """One model over its `runs`, of `n` rows each on average. With several labels, each measure is their macro mean.

    Attributes:
        miscalibrated_runs: How many of the runs' own verdicts reject calibration.
        groups: The same within each group, over the runs that have it.
    """

    runs: int
    n: int
    ece: EceSpread
    accuracy: Spread
    auroc: Spread
    brier: Spread
    nll: Spread
    miscalibrated_runs: int
    groups: dict[str, "ModelSummary"]


def label_reports(report: AnyReport) -> list[Report]:
    return list(report.labels.values()) if isinstance(report, MultiLabelReport) else [report]


def summary_of(reports: Sequence[AnyReport]) -> ModelSummary:
    alpha = 1 - reports[0].settings.confidence_level
    rejected = sum(report.p_value is not None and report.p_value <= alpha for report in reports)
    return _summary([label_reports(report) for report in reports], alpha, rejected)


def _summary(runs: list[list[Report]], alpha: float, rejected: int | None = None) -> ModelSummary:
    """Each run has a report for each label."""

    def spread(measure: str) -> Spread:
        return Spread.of([_known_mean([getattr(report, measure) for report in run]) for run in runs])

    def mean(part: str) -> Any:
        values = [getattr(report.ece, part) for run in runs for report in run]
        return None if None in values else fmean(values)

    ece, limits = Spread.of([fmean(report.ece.value for report in run) for run in runs]), (mean("low"), mean("high"))
    if None not in limits and ece.sd is not None:
        # However the runs share rows, their mean is no noisier than one of them.
        # Lower limits stop at 0, so one that is above it by chance would lift their mean.
        least = min(limits[0], median(fmean(report.ece.low or 0 for report in run) for run in runs))
        low, high = widened((least, limits[1]), (ece.mean, ece.mean), run_reach([Scatter.of(ece.values)], alpha))
        limits = max(low, 0), min(high, 1)
    if rejected is None:
        rejected = sum(any(r.p_value is not None and r.p_value <= alpha / len(run) for r in run) for run in runs)
    parts = {
        name: [own for run in runs if (own := [report.groups[name] for report in run if name in report.groups])]
        for name in all_names(report.groups for run in runs for report in run)
    }
    return ModelSummary(
        len(runs),
        round(fmean(max(map(row_count, run)) for run in runs)),
        EceSpread(ece.mean, ece.sd, ece.values, *limits, mean("noise_floor")),
        **{measure: spread(measure) for measure in ("accuracy", "auroc", "brier", "nll")},
        miscalibrated_runs=rejected,
        groups={name: _summary(own, alpha) for name, own in parts.items()},
    )


def _known_mean(values: list[float]) -> float:
    """A label that has one outcome throughout has no AUROC."""
    return fmean([value for value in values if not math.isnan(value)] or [math.nan])
