"""The figures that a paper reports of a risk model, in one list that the page, the table and the plots all read."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple, Protocol

from calibrant._base.errors import InputError, option
from calibrant._base.wording import number, plural
from calibrant.evaluation.phrases import Limits
from calibrant.evaluation.unbinned import RiskModel
from calibrant.stats.performance import Interval, Intervals

if TYPE_CHECKING:
    from calibrant.evaluation.report import Report

NAMES = {
    "auroc": "c-statistic (AUROC)",
    "brier": "Brier score",
    "intercept": "Calibration intercept",
    "slope": "Calibration slope",
    "observed_over_expected": "Observed / expected",
}
AT_A_THRESHOLD = {"sensitivity": "Sensitivity", "specificity": "Specificity", "net_benefit": "Net benefit"}
_SHORT = {"Calibration intercept": "Intercept", "Calibration slope": "Slope", "c-statistic (AUROC)": "c-statistic"}


class Bounded(Limits, Protocol):
    @property
    def value(self) -> float | None: ...


class Figure(NamedTuple):
    name: str
    value: float | None
    low: float | None
    high: float | None

    @property
    def short_name(self) -> str:
        return _SHORT.get(self.name, self.name)


def is_risk_model(report: Report) -> bool:
    return report.unbinned is not None and report.unbinned.risk is not None


def risk_of(report: Report) -> RiskModel:
    if report.unbinned is None and report.view == "positive-class":
        raise InputError("this report has no unbinned part", "Evaluate these rows on their own to get one.")
    if report.unbinned is None or report.unbinned.risk is None:
        remedy = f"Give one probability per row, or name the positive one of two classes with {option('pos_label')}."
        raise InputError("this figure needs the probability of one class", remedy)
    return report.unbinned.risk


def threshold_words(threshold: float) -> str:
    return f"{100 * threshold:.10g}%"


def threshold_key(measure: str, threshold: float) -> str:
    return f"{measure}_at_{threshold:.10g}"


def figures_of(report: Report) -> dict[str, Figure]:
    """By the keys of `NAMES`, and then by `threshold_key`."""
    risk, intervals = risk_of(report), report.intervals or Intervals()

    def figure(name: str, value: float | None, limits: Limits) -> Figure:
        return Figure(name, None if value is None or math.isnan(value) else value, limits.low, limits.high)

    figures = {key: figure(NAMES[key], getattr(report, key), getattr(intervals, key)) for key in ("auroc", "brier")}
    fitted = risk.intercept_in_the_large, risk.slope, risk.observed_over_expected
    for key, own in zip(("intercept", "slope", "observed_over_expected"), fitted, strict=True):
        figures[key] = figure(NAMES[key], None if own is None else own.value, own or Interval())
    for at in risk.referral:
        for key, name in AT_A_THRESHOLD.items():
            words = f"{name} at {threshold_words(at.threshold)}"
            figures[threshold_key(key, at.threshold)] = figure(words, getattr(at, key), getattr(at.intervals, key))
    return figures


def decimals_for(key: str, report: Report, decimals: int = 3) -> int:
    """Net benefit and the Brier score shrink with the observed risk, so a rare outcome's need more decimals."""
    if not key.startswith(("net_benefit", "brier")) or not report.observed_rate:
        return decimals
    return decimals + max(math.floor(-math.log10(2 * report.observed_rate)), 0)


def fixed(value: float | None, decimals: int) -> str:
    if value is None:
        return "n/a"
    return f"{round(value, decimals) + 0.0:.{decimals}f}" if abs(value) < 1e6 else number(value)


def bracketed(estimate: Bounded, decimals: int = 3) -> str:
    """As journals print it: the value, then its interval if it has one."""
    limits = "" if estimate.low is None else f" ({fixed(estimate.low, decimals)} to {fixed(estimate.high, decimals)})"
    return fixed(estimate.value, decimals) + limits


def counts_words(report: Report) -> str:
    if report._outcome and (own := report._outcome.rows_words()):
        return own
    words = f"n = {report.n:,} ({plural(risk_of(report).events, 'event')})"
    if report.n_clusters not in (None, report.n):
        words += f" in {plural(report.n_clusters or 0, 'cluster')}"
    return words + ", weighted" * report.settings.weighted
