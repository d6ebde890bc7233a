"""A gate's limits, and the verdict on each."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array, Seed, cached_property
from calibrant.comparison.compare import Comparison, Difference, compared, ece_difference, unless_copies
from calibrant.comparison.pairing import baseline_groups, group_rows, matched
from calibrant.data.design import Design, cluster_numbers
from calibrant.data.predictions import Predictions, are_other_origins, as_confidence
from calibrant.evaluation.builder import Request
from calibrant.evaluation.findings import hidden_error
from calibrant.evaluation.parts import Estimate
from calibrant.evaluation.report import Report
from calibrant.evaluation.rows import report_on
from calibrant.stats import scoring
from calibrant.stats.binning import Binning
from calibrant.stats.contrasts import mean_interval
from calibrant.stats.sample import Sample, sample_of

Status = Literal["pass", "fail", "inconclusive"]
Side = Literal["at most", "at least"]

DEFAULT_MARGIN = 0.02
ECE = "ECE"
LOWERED_SHARE = 0.5  # Of the rarer outcome's rate, in place of a void limit.
LEFT_OUT = "Share of rows left out"
_MOST_GROWTH = 10_000  # Past this many times the rows, the truth is in effect at the limit.


class Figure(NamedTuple):
    """A value and its interval, if it has one."""

    value: float
    low: float | None = None
    high: float | None = None


class Rise(NamedTuple):
    """The model's ECE less the baseline's, and the baseline's."""

    difference: Difference
    baseline: float | None


class Gated(Protocol):
    """What a gate asks of a model and any baseline. Rows in memory and their sums both supply it."""

    design: Design

    def report(self, request: Request) -> Report: ...

    def mean(self, measure: str, group: str | None, most: float, alpha: float) -> Figure:
        """Of a measure of `PER_ROW`, which lies from 0 to `most`."""

    def against_baseline(self, report: Report, rng: Seed) -> tuple[Comparison, dict[str | None, Rise]]:
        """The comparison, and the rise in all rows and in each group that the baseline has too."""


@dataclass(frozen=True)
class Criterion:
    """One limit, on all rows or on one `group`.

    Attributes:
        rows_needed: A rough total that would settle an inconclusive one, if any number would.
        lowered_from: The limit that was asked for, where the rarer outcome's rate called for a lower one.
        baseline: The baseline's ECE, where the value is a difference from it.
        label: Which of several labels it is on.
    """

    measure: str
    side: Side
    limit: float
    value: float
    low: float | None
    high: float | None
    status: Status
    rows_needed: int | None
    group: str | None = None
    lowered_from: float | None = None
    baseline: float | None = None
    label: str | None = None
    _heading: str = field(default="", repr=False)  # The measure without its group.

    def of_group(self, group: str | None) -> "Criterion":
        if group is None:
            return self
        return replace(self, measure=f"{self.measure} of group {group}", group=group, _heading=self.measure)


def judge(measure: str, side: Side, limit: float, figure: Figure, n: int, best_guess: float | None = None) -> Criterion:
    """The verdict on a figure from `n` rows. `best_guess` is the truth to plan for, where noise biases the value."""
    value, low, high = figure
    status: Status = "inconclusive"
    rows = None
    if low is not None and high is not None:
        is_under, is_over = (high <= limit, low > limit) if side == "at most" else (high < limit, low >= limit)
        if is_under or is_over:
            status = "pass" if is_under == (side == "at most") else "fail"
        else:
            rows = _rows_needed(min(max(value if best_guess is None else best_guess, low), high), low, high, limit, n)
    return Criterion(measure, side, limit, value, low, high, status, rows)


def _rows_needed(truth: float, low: float, high: float, limit: float, n: int) -> int | None:
    """An interval closes in on the truth with the square root of the rows."""
    reach, room = (high - truth, limit - truth) if truth < limit else (truth - low, truth - limit)
    if reach**2 >= _MOST_GROWTH * room**2:
        return None
    rows = n * max((reach / room) ** 2, 1.1)
    unit: int = 10 ** max(math.floor(math.log10(rows)) - 1, 0)
    return math.ceil(rows / unit) * unit


def rarer_rate(report: Report) -> float:
    """The rate of the rarer outcome, which is the ECE of a model that rules it out."""
    return max(min(report.observed_rate, 1 - report.observed_rate), 0.0)


def is_void(view: str, asked: float, rarer_rate: Any) -> Any:
    """Whether a limit on the ECE would pass a risk model that rules out the rarer outcome."""
    return (view == "positive-class") & (asked >= rarer_rate)


def _guess(ece: Estimate) -> float:
    """A guess at the true ECE, good enough to plan a sample size by."""
    return math.sqrt(max(ece.value**2 - (ece.noise_floor or 0) ** 2, 0))


def _eces(report: Report) -> dict[str | None, tuple[Report, Figure]]:
    """Of all rows, and of each group. The groups' intervals are joint, so that many do not add up to a failure."""
    found: dict[str | None, tuple[Report, Figure]] = {None: (report, _figure(report.ece))}
    for name, verdict in report.group_summary.verdicts.items() if report.group_summary else ():
        found[name] = report.groups[name], Figure(report.groups[name].ece.value, verdict.low, verdict.high)
    return found


def _figure(ece: Estimate) -> Figure:
    return Figure(ece.value, ece.low, ece.high)


def ece_criteria(report: Report, asked: float) -> list[Criterion]:
    criteria = []
    for name, (own, figure) in _eces(report).items():
        is_lowered = is_void(report.view, asked, rarer_rate(own))
        limit = rarer_rate(own) * LOWERED_SHARE if is_lowered else asked
        criterion = judge(ECE, "at most", limit, figure, report.n, _guess(own.ece))
        criteria.append(replace(criterion, lowered_from=asked if is_lowered else None).of_group(name))
    if finer := hidden_error(report):
        criteria += _if_hidden(criteria[0], finer.binning, _figure(finer.ece))
    return criteria


def _if_hidden(overall: Criterion, binning: Binning, finer: Figure) -> list[Criterion]:
    """Bins can only hide error, so any binning's lower limit holds for the model."""
    criterion = judge(f"{overall.measure} on {binning}", "at most", overall.limit, finer, 1)
    return [criterion] if criterion.status == "fail" and overall.status != "fail" else []


def relative_criteria(rows: Gated, report: Report, limit: float) -> list[Criterion]:
    alpha, criteria, rates = 1 - report.settings.confidence_level, [], {}
    for name, (own, figure) in _eces(report).items():
        rate = rows.mean("outcome", name, 1, alpha if name is None else alpha / len(report.groups))
        if own.observed_rate >= 0.5:
            rate = Figure(1 - rate.value, *(None if end is None else 1 - end for end in (rate.high, rate.low)))
        rates[name] = rate
        guess = _quotient(_guess(own.ece), rate.value)
        criteria.append(judge("Relative ECE", "at most", limit, _over(figure, rate), report.n, guess).of_group(name))
    if finer := hidden_error(report):
        criteria += _if_hidden(criteria[0], finer.binning, _over(_figure(finer.ece), rates[None]))
    return criteria


def _over(ece: Figure, rate: Figure) -> Figure:
    """A shortfall of events raises the ECE and lowers the rate at once, so the intervals' far ends are paired."""
    if ece.low is None or ece.high is None or rate.low is None or rate.high is None:
        return Figure(_quotient(ece.value, rate.value))
    return Figure(_quotient(ece.value, rate.value), _quotient(ece.low, rate.high), _quotient(ece.high, rate.low))


def _quotient(ece: float, rate: float) -> float:
    return ece / rate if rate else math.inf if ece else 0.0


def accuracy_criterion(rows: Gated, report: Report, limit: float, alpha: float) -> Criterion:
    """Over every scored answer, whether or not it has a confidence to measure."""
    if not len(others := rows.design.unasked_correct):
        return judge("Accuracy", "at least", limit, rows.mean("accuracy", None, 1, alpha), report.n)
    assert isinstance(rows, GatedRows)  # Only a log has such answers.
    predictions, correct = rows.model, scoring.correct(rows.model)
    # The other answers' weights and clusters are not known, so they are taken to be like the measured ones'.
    repeated, every = np.arange(len(others)) % len(correct), np.concatenate([correct, others])
    weights, cluster = (
        None if column is None else np.concatenate([column, column[repeated]])
        for column in (predictions.weights, predictions.cluster)
    )
    answers = Predictions(every, confidence=np.ones(len(every)), sample_weight=weights, cluster=cluster)
    return judge("Accuracy of all answers", "at least", limit, _mean(answers, every, 1, alpha), len(correct))


def brier_criterion(rows: Gated, report: Report, limit: float, alpha: float) -> Criterion:
    figure = rows.mean("brier", None, 2 if report.view == "top-label" else 1, alpha)
    return judge("Brier", "at most", limit, figure, report.n)


def left_out_criterion(design: Design, limit: float) -> Criterion:
    """The share is a count, and so has no noise."""
    share = design.unasked / (design.unasked + len(design))
    return judge(LEFT_OUT, "at most", limit, Figure(share, share, share), len(design))


def _mean(rows: Predictions, per_row: Array, most: float, alpha: float) -> Figure:
    sample = sample_of(rows.pairs, Binning(), *cluster_numbers(rows.cluster))
    return within_range(mean_interval([sample], [per_row], [1], alpha, step=most), most, sample)


def within_range(interval: tuple[float, float, float], most: float, sample: Sample) -> Figure:
    value, low, high = interval
    return Figure(value, max(low, 0), min(high, most)) if sample.can_be_compared else Figure(value)


def baseline_criteria(comparison: Comparison, rises: dict[str | None, Rise], margin: float | None) -> list[Criterion]:
    """The rise in ECE over the baseline's, in all rows and in each of the model's groups."""
    report, before = comparison.reports["model"], comparison.reports["baseline"]

    def criterion(own: Report, rise: Difference, base: float | None, guess: float | None = None) -> Criterion:
        is_lowered = margin is None and own.view == "positive-class" and rarer_rate(own) / 4 < DEFAULT_MARGIN
        limit = rarer_rate(own) / 4 if is_lowered else DEFAULT_MARGIN if margin is None else margin
        judged = judge(
            "ECE less the baseline's" if own is report else "Rise in ECE",
            "at most",
            limit,
            Figure(rise.value, rise.low, rise.high),
            report.n,
            guess,
        )
        return replace(judged, baseline=base, lowered_from=DEFAULT_MARGIN if is_lowered else None)

    unknown = Rise(Difference(math.nan, None, None), None)
    return [
        criterion(report, *rises[None], _guess(report.ece) - _guess(before.ece)),
        *(criterion(own, *rises.get(name, unknown)).of_group(name) for name, own in report.groups.items()),
    ]


class GatedRows:
    """`Gated`, from rows in memory."""

    def __init__(self, model: Predictions, baseline: Predictions | None) -> None:
        self.model, self._baseline, self.design = model, baseline, model.design

    @cached_property
    def _groups(self) -> dict[str, Array]:
        return group_rows(self.model.by)

    def report(self, request: Request) -> Report:
        return report_on(self.model, request)

    def mean(self, measure: str, group: str | None, most: float, alpha: float) -> Figure:
        part = self.model if group is None else as_confidence(self.model, self._groups[group])
        return _mean(part, scoring.PER_ROW[measure](part), most, alpha)

    def against_baseline(self, report: Report, rng: Seed) -> tuple[Comparison, dict[str | None, Rise]]:
        model, baseline, level = self.model, self._baseline, report.settings.confidence_level
        assert baseline is not None
        if are_other_origins(baseline.origin, model.origin):
            problem = f"its confidence is from {baseline.source}, and the model's from {model.source}"
            raise InputError(problem, f"Read both with {option('source')}.", argument="baseline")
        binning = report.settings.binning
        comparison = compared({"baseline": baseline, "model": model}, binning, None, level, rng, made={"model": report})
        overall = unless_copies(comparison.differences["model"].ece, model, baseline)
        rises: dict[str | None, Rise] = {None: Rise(overall, comparison.reports["baseline"].ece.value)}
        theirs, binning = (
            baseline_groups(model, baseline, comparison.pairing),
            comparison.reports["model"].settings.binning,
        )
        for name, rows in self._groups.items():
            if name not in theirs:
                continue
            parts = [as_confidence(model, rows), as_confidence(baseline, theirs[name])]
            are_apart = comparison.pairing == "none" or (
                comparison.pairing == "row" and not np.array_equal(rows, theirs[name])
            )
            samples = matched(parts, binning, False if are_apart else None)[2]
            rise = ece_difference(samples, (1 - level) / len(self._groups))
            rises[name] = Rise(unless_copies(rise, *parts), float(samples[1].totals.ece()))
        return comparison, rises
