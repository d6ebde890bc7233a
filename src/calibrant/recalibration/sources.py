"""Which of a log's kinds of confidence to use. Recalibration mends a poor ECE, but not a poor ranking."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from calibrant._base.errors import option
from calibrant._base.progress import Progress
from calibrant._base.types import Array, Seed
from calibrant._base.wording import level, number, percent, span
from calibrant.data.arrays import random_rows
from calibrant.data.design import cluster_numbers
from calibrant.data.predictions import Predictions
from calibrant.evaluation.parts import Finding
from calibrant.evaluation.report import Report
from calibrant.recalibration.default import fit_default
from calibrant.recalibration.maps import FitContext, Map
from calibrant.recalibration.methods import FOLDS, out_of_fold, some_rows
from calibrant.stats.intervals import student_quantile
from calibrant.stats.null import generator

FEWEST_UNITS = 30  # Questions or clusters. Fewer cannot choose.
_MOST_FITTED = 5_000  # Rows. More would lower a three-parameter map's Brier score by about 0.0001.


class Gap(NamedTuple):
    """Each source's Brier score, least first, and the interval of how far the second lies above the first."""

    briers: dict[str, float]
    low: float
    high: float


def with_best_source(report: Report, parts: Mapping[str, Predictions], rng: Seed) -> Report:
    """The report, with each source's cross-validated Brier score after the default fit, and the least of them."""
    if not parts:
        return report
    if (gap := recalibrated_gap(parts, report.settings.confidence_level, rng)) is None:
        text = f"There are too few questions to say which kind of confidence is best; that takes {FEWEST_UNITS}."
        return replace(report, findings=(*report.findings, Finding("source", text)))
    sources = {name: replace(own, recalibrated_brier=gap.briers[name]) for name, own in report.sources.items()}
    best, second, *_ = gap.briers
    finding = Finding("source", _advice(sources, best, second, gap.low, gap.high))
    return replace(report, sources=sources, best_source=best, findings=(*report.findings, finding))


def recalibrated_gap(parts: Mapping[str, Predictions], confidence_level: float, rng: Seed) -> Gap | None:
    """None if there are too few questions."""
    units, count = _units(parts)
    if count < FEWEST_UNITS:
        return None
    folds = generator(rng).permutation(count) % FOLDS  # The same for every source.
    briers, influences = {}, {}
    for name, rows in parts.items():
        calibrated = out_of_fold(rows, folds[units[name]], _fitted, Progress(None))
        losses = (calibrated - rows.pairs.outcomes) ** 2
        briers[name], weights = rows.pairs.mean(losses), np.ones(len(rows)) if rows.weights is None else rows.weights
        influences[name] = np.bincount(units[name], weights * (losses - briers[name]), count) / weights.sum()
    best, second, *_ = order = sorted(briers, key=briers.__getitem__)
    gap, margin = briers[second] - briers[best], _margin(influences[second] - influences[best], confidence_level)
    return Gap({name: briers[name] for name in order}, gap - margin, gap + margin)


def _fitted(rows: Predictions) -> Map:
    if len(rows) > _MOST_FITTED:
        rows = some_rows(rows, random_rows(len(rows), _MOST_FITTED))
    return fit_default(rows, FitContext())


def _units(parts: Mapping[str, Predictions]) -> tuple[dict[str, Array], int]:
    """Each row's cluster or else its question, numbered alike in every source. Sample "q#2" is of question "q"."""
    keys, first = [rows.cluster for rows in parts.values()], next(iter(parts.values()))
    is_sampled = "agreement" in parts and any(key is None for key in keys) and any(key is not None for key in keys)
    keys = [rows.ids for rows in parts.values()] if any(key is None for key in keys) else keys
    columns = [np.asarray(key) for key in keys]
    if all(np.array_equal(own, columns[0]) for own in columns[1:]):  # The usual case needs no sort of names.
        numbers, count = (
            cluster_numbers(columns[0]) if keys[0] is first.cluster else (np.arange(len(first)), len(first))
        )
        return dict.fromkeys(parts, np.asarray(numbers)), count or 0
    if is_sampled:
        columns = [np.array([re.sub(r"#\d+$", "", str(key)) for key in own.tolist()]) for own in columns]
    elif any(own.dtype.kind not in "iu" for own in columns):
        columns = [own.astype(str) for own in columns]
    names, numbers = np.unique(np.concatenate(columns), return_inverse=True)
    ends = np.cumsum([len(own) for own in columns])
    return dict(zip(parts, np.split(numbers, ends[:-1]), strict=True)), len(names)


def _margin(influences: Array, confidence_level: float) -> float:
    """Half the interval of a paired difference. The folds' fits share rows, hence Nadeau and Bengio's factor."""
    count = len(influences)
    variance = influences @ influences * count / (count - 1) * (1 + FOLDS / (FOLDS - 1))
    return student_quantile((1 - confidence_level) / 2, count - 1) * float(np.sqrt(variance))


def _advice(sources: Mapping[str, Report], best: str, second: str, low: float, high: float) -> str:
    first, other = sources[best], sources[second]
    flag, interval = option("source", best), level(first.settings.confidence_level)
    text = (
        f"Use {flag}, and recalibrate it: its Brier score is then {number(first.recalibrated_brier or 0, 3)}, against "
        f"{number(other.recalibrated_brier or 0, 3)} for {second} ({interval} CI of the gap {span(low, high)})."
    )
    if low <= 0:
        text += " These rows cannot tell the two apart."
    if abs(first.accuracy - other.accuracy) > 0.005:
        text += (
            f" They grade different answers, which are right {percent(first.accuracy)} and {percent(other.accuracy)} "
            "of the time, and that moves the Brier score too."
        )
    return text
