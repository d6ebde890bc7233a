"""Scans in a report: each case's ECE, their mean, and the ECE where the model does not rule the foreground out."""

import statistics
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from calibrant._base.errors import option, spelled
from calibrant._base.types import Array, Kind
from calibrant._base.wording import level, number, number_or_none, percent, plural, shortened
from calibrant.data.predictions import Predictions, measured_scores
from calibrant.data.rows import Pairs
from calibrant.evaluation.builder import Request
from calibrant.evaluation.outcomes import OutcomePart, with_outcome
from calibrant.evaluation.parts import Estimate, Finding, untested_estimates
from calibrant.evaluation.phrases import interval_words
from calibrant.evaluation.report import Report
from calibrant.output.document import Block, Section, Table
from calibrant.stats.binning import Binning, common_binning
from calibrant.stats.clusters import ClusterSums
from calibrant.stats.sample import Sample
from calibrant.stats.totals import BinTotals, count_pairs

REGION_CUT = 0.05
MOST_BACKGROUND = 0.5
_MOST_IN_SUMMARY, _MOST_ON_PAGE = 8, 500
_CHOOSE_REGION = spelled(option("min_score", REGION_CUT), "command line")
BACKGROUND_NOTE = f"Most voxels are plain background, which pulls every ECE towards 0. See {_CHOOSE_REGION}."


def foreground_probability(scores: Array, kind: Kind) -> Array:
    """The probability of any class but the first, from one score for each voxel or one for each voxel and class."""
    is_matrix = scores.shape[1:] > (1,)
    if kind != "logits":
        return 1 - scores[:, 0] if is_matrix else scores.reshape(-1)
    with np.errstate(over="ignore", invalid="ignore"):
        if is_matrix:
            return np.asarray(1 - 1 / np.exp(scores - scores[:, :1], dtype=np.float32).sum(axis=1))
        return np.asarray(1 / (1 + np.exp(-scores.reshape(-1))))


class CaseNames(NamedTuple):
    """The record that voxels leave: each cluster's name, and the least score that was asked for."""

    names: Mapping[int, str]
    min_score: float | None


@dataclass(frozen=True)
class CaseTotals:
    """Of all a case's voxels and of its region; and how much true foreground there is in each."""

    whole: BinTotals
    region: BinTotals
    foreground: int
    found: int

    @classmethod
    def of(cls, pairs: Pairs, probability: Array, labels: Array, binning: Binning) -> "CaseTotals":
        region = np.flatnonzero(probability >= REGION_CUT)
        counts = int(np.count_nonzero(labels)), int(np.count_nonzero(labels[region]))
        return cls(count_pairs(pairs, binning), count_pairs(pairs.take(region), binning), *counts)

    def __add__(self, other: "CaseTotals") -> "CaseTotals":
        counts = self.foreground + other.foreground, self.found + other.found
        return CaseTotals(self.whole + other.whole, self.region + other.region, *counts)

    def __mul__(self, times: int) -> "CaseTotals":
        whole, region = (BinTotals(own.edges, own.sums * times) for own in (self.whole, self.region))
        return CaseTotals(whole, region, self.foreground * times, self.found * times)


@dataclass(frozen=True)
class Case:
    """One case's voxels and ECE, in all and in its region. An empty region has no ECE."""

    n: int
    ece: float
    region_n: int
    region_ece: float | None


@dataclass(frozen=True)
class Spread:
    """Over cases, each of which counts once. One case has no standard deviation."""

    mean: float
    sd: float | None

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


@dataclass(frozen=True)
class Region:
    """The voxels whose foreground probability is at least `cut`, pooled over the cases.

    `missed` is the share of the true foreground that lies outside it.
    """

    cut: float
    n: int
    ece: Estimate
    case_ece: Spread
    missed: float | None


@dataclass(frozen=True)
class Cases(OutcomePart):
    """Each scan's result. `region` is None if the voxels were chosen by their score already, or none is in it."""

    KEY = "cases"

    n: int
    n_voxels: int
    min_score: float | None
    ece: Spread
    region: Region | None
    each: dict[str, Case]

    def rows_words(self) -> str:
        return f"{plural(self.n_voxels, 'voxel')} of {plural(self.n, 'case')}"

    def figures(self) -> dict[str, float | None]:
        return {"Mean case ECE": self.ece.mean, **({"Region ECE": self.region.ece.value} if self.region else {})}

    def methods(self) -> str:
        text = "each voxel was one prediction, and each case one cluster."
        if self.min_score:
            text += f" Only voxels with a foreground probability of at least {self.min_score:g} were measured."
        if self.region:
            text += f" The ECE was also taken where the foreground's probability was at least {self.region.cut:g}."
        return text

    def section(self, report: Report, in_full: bool) -> Section:
        most, region = _MOST_ON_PAGE if in_full else _MOST_IN_SUMMARY, self.region
        worst = sorted(self.each, key=lambda name: -((region and self.each[name].region_ece) or self.each[name].ece))
        shown = set(worst[:most])
        # A page is passed around, and files are often named after patients.
        is_named = not in_full or bool(report.groups)
        rows = [
            [
                shortened(name, 60 if in_full else 24) if is_named else f"Case {k:,}",
                *(f"{c.n:,}", number(c.ece), f"{c.region_n:,}", number_or_none(c.region_ece)),
            ]
            for k, (name, c) in enumerate(self.each.items(), 1)
            if name in shown
        ]
        if self.n > 1:
            of_region = region.case_ece if region else self.ece
            pooled = [f"{region.n:,}", number(region.ece.value)] if region else []
            rows += [
                [f"Mean of {self.n:,} cases", "", number(self.ece.mean), "", number(of_region.mean)],
                ["Standard deviation", "", number_or_none(self.ece.sd), "", number_or_none(of_region.sd)],
                ["All voxels pooled", f"{self.n_voxels:,}", number(report.ece.value), *pooled],
            ]
        header = ["Case", "Voxels", "ECE", *(["In the region", "Its ECE"] if region else [])]
        blocks: list[Block] = [Table(header, [row[: len(header)] for row in rows])]
        notes = [f"The {most} worst cases are listed, and the JSON has all {self.n:,}."] if self.n > most else []
        if not is_named:
            notes.append("Cases are numbered in the order of their files. Grouping by case shows their names.")
        if region:
            notes.append(f"The region is where the model gives the foreground at least {percent(region.cut, 0)}.")
            if region.missed is not None:
                notes.append(f"It leaves out {percent(region.missed)} of the true foreground.")
        elif self.min_score:
            notes.append(f"Only voxels where the model gives the foreground at least {self.min_score:g} are measured.")
        notes.append("Noise inflates the ECE of a small case or region.")
        return Section("Each case", [*blocks, " ".join(notes)])


def with_cases(report: Report, cases: Mapping[str, CaseTotals], binning: Binning, min_score: float | None) -> Report:
    """The report with each case's result. Where background makes up most of the voxels, it says so first."""
    each = {}
    for name, own in cases.items():
        in_region = int(own.region.rows.sum())
        region_ece = float(own.region.ece()) if in_region else None
        each[name] = Case(int(own.whole.rows.sum()), float(own.whole.ece()), in_region, region_ece)
    region = pooled_region(cases.values(), binning, report.settings.confidence_level) if min_score is None else None
    spread = Spread.of([case.ece for case in each.values()])
    report = Cases(len(each), report.n, min_score, spread, region, each).added_to(report)
    background = 1 - (region.n if region else 0) / report.n
    if min_score is not None or background <= MOST_BACKGROUND:
        return report
    text = (
        f"Background makes the ECE of {number(report.ece.value, 3)} meaningless: in {percent(background)} of the "
        f"voxels the model gives the foreground under {percent(REGION_CUT, 0)}."
    )
    if region:
        interval = f" ({level(report.settings.confidence_level)} CI {interval_words(region.ece)})"
        text += f" In the rest the ECE is {number(region.ece.value, 3)}{'' if region.ece.low is None else interval}."
        text += f" For a report on those, pass {_CHOOSE_REGION}."
    return replace(report, findings=(Finding("background", text), *report.findings))


def pooled_region(cases: Collection[CaseTotals], binning: Binning, confidence_level: float) -> Region | None:
    """Each case is a cluster. None if no voxel is in the region."""
    if not (filled := [own.region for own in cases if own.region.total]):
        return None
    stacked = BinTotals(filled[0].edges, np.array([totals.sums for totals in filled]))
    pooled = BinTotals(stacked.edges, stacked.sums.sum(axis=0))
    clusters = ClusterSums.of(pooled, stacked.residual, stacked.total / pooled.total)
    (estimate,) = untested_estimates(Sample(binning, pooled, clusters), confidence_level)
    foreground, found = sum(own.foreground for own in cases), sum(own.found for own in cases)
    spread = Spread.of(stacked.ece().tolist())
    return Region(REGION_CUT, int(pooled.total), estimate, spread, 1 - found / foreground if foreground else None)


@with_outcome.register
def _with_cases(outcome: CaseNames, rows: Predictions, request: Request, report: Report) -> Report:
    if rows.cluster is None or rows.kind == "confidence":
        return report
    is_split = request.binning.ties == "split"
    binning = request.binning.as_fixed() if is_split else common_binning([rows.pairs], request.binning)
    probability, labels = foreground_probability(measured_scores(rows), rows.kind), rows.labels
    starts, cases = np.flatnonzero(rows.cluster[1:] != rows.cluster[:-1]) + 1, {}
    for start, stop in pairwise([0, *starts.tolist(), len(rows)]):
        own = slice(start, stop)
        totals = CaseTotals.of(rows.pairs.take(own), probability[own], labels[own], binning)
        cases[outcome.names[int(rows.cluster[start])]] = totals
    return with_cases(report, cases, binning, outcome.min_score)
