"""Each label's calibration, and their mean. Labels are never pooled, because opposite errors would cancel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.bins import Binning, BinOptions, Strategy
from calibrant.bins.binning import DEFAULT_BINS
from calibrant.bins.numbering import numbered
from calibrant.inference.noise import Seed
from calibrant.kernels.jit import Array
from calibrant.predictions import InputError
from calibrant.predictions.errors import check_fraction, plural
from calibrant.predictions.multilabel import MultiLabel
from calibrant.predictions.text import level, number, p_value, percent, shortened
from calibrant.report.evaluate import report_on
from calibrant.report.findings import why_no_interval
from calibrant.report.groups import MOST_WITH_UNBINNED
from calibrant.report.report import Estimate, Finding, Report, Settings
from calibrant.report.result import Result
from calibrant.report.samples import check_size

_MOST_NAMED = 5
_FEW_POSITIVES = 10


@dataclass(frozen=True)
class Macro:
    """Means over labels, each counting equally. The ECE's p-value tests that every label is calibrated."""

    n_labels: int
    ece: Estimate
    brier: float
    nll: float
    auroc: float


@dataclass(frozen=True, repr=False, kw_only=True)
class MultiLabelReport(Result):
    """A report for each label, and their macro mean: for all rows, and for each group of `by=`.

    Beyond 100 labels, their reports have no sweep, and no unbinned part unless referral thresholds are given.
    """

    LAYOUT = "multilabel"
    SCHEMA = "calibrant.multilabel/1"

    name: str | None
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]
    n: int
    macro: Macro
    adjusted_p_values: dict[str, float | None]
    labels: dict[str, Report]
    groups: dict[str, Macro]
    settings: Settings


def evaluate_multilabel(
    y: Any,
    probs: Any = None,
    *,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    group_order: Sequence[object] | None = None,
    referral_thresholds: Sequence[float] | None = None,
    confidence_level: float = 0.95,
    rng: Seed = 0,
    **options: Any,
) -> MultiLabelReport:
    """Measure each label's calibration on the rows where it is known, and take the mean over labels.

    Args:
        y: 0 or 1 for each row and label, (n, L), with NaN or None where it is not known; or a `MultiLabel`.
        probs: Each label's probability, (n, L). Or pass `logits=`, each label's log-odds.
        **options: `classes`, `ignore_index`, `class_axis`, `mask`, `sample_weight`, `by` and `cluster`, as in
            `MultiLabel`; `edges`, `closed` and `ties`, as in `Binning`. The other arguments are as in `evaluate`.
    """
    check_fraction("confidence_level", confidence_level)
    binning = Binning(
        n_bins, strategy, **{name: options.pop(name) for name in BinOptions.__optional_keys__ & set(options)}
    )
    if not isinstance(y, MultiLabel):
        y = MultiLabel(y, probs, **options)
    elif extra := [name for name, value in {"probs": probs, **options}.items() if value is not None]:
        raise InputError("it cannot be given beside a MultiLabel", "Pass it when that is read.", argument=extra[0])
    check_size(len(y.labels), "labels", binning)
    if (by := next(iter(y.labels.values())).by) is not None:
        check_size(len(y.labels) * len(numbered(by, "by")[0]), "groups over all labels", binning)
    is_few = len(y.labels) <= MOST_WITH_UNBINNED
    shared: dict[str, Any] = {
        "has_sweep": is_few,
        "has_unbinned": is_few or referral_thresholds is not None,
        "group_order": group_order,
        "referral_thresholds": referral_thresholds,
    }
    labels = {name: report_on(one, binning, confidence_level, rng, **shared) for name, one in y.labels.items()}
    reports = list(labels.values())
    adjusted, macro = dict(zip(labels, _adjusted([r.ece.p_value for r in reports]), strict=True)), macro_of(reports)
    groups = dict.fromkeys(name for report in reports for name in report.groups)
    return MultiLabelReport(
        name=y.name,
        notes=y.notes,
        findings=tuple(_findings(labels, adjusted, macro, float(confidence_level))),
        n=len(y),
        macro=macro,
        adjusted_p_values=adjusted,
        labels=labels,
        groups={name: macro_of([r.groups[name] for r in reports if name in r.groups]) for name in groups},
        settings=reports[0].settings,
    )


def macro_of(reports: Sequence[Report]) -> Macro:
    ranked = [report.auroc for report in reports if not np.isnan(report.auroc)]
    brier, nll = np.mean([(report.brier, report.nll) for report in reports], axis=0).tolist()
    auroc = float(np.mean(ranked)) if ranked else np.nan
    ece = mean_estimate([report.ece for report in reports], reports[0].settings.confidence_level)
    return Macro(len(reports), ece, brier, nll, auroc)


def mean_estimate(estimates: Sequence[Estimate], confidence_level: float) -> Estimate:
    """The mean of the limits, since a mean's standard error is at most the mean of its terms'."""
    rows = np.array([(e.value, e.low, e.high, e.noise_floor) for e in estimates], float)
    adjusted = _adjusted([e.p_value for e in estimates])
    # Lower limits stop at 0, so among many calibrated labels their chance excesses would add up and never cancel.
    rows[:, 1] *= [p is not None and p <= 1 - confidence_level for p in adjusted]
    value, *others = rows.mean(axis=0).tolist()
    low, high, floor = (None if np.isnan(mean) else mean for mean in others)
    return Estimate(value, low, high, floor, min((p for p in adjusted if p is not None), default=None))


def _adjusted(p_values: Sequence[float | None]) -> list[float | None]:
    """Benjamini and Hochberg's. Unlike Holm's, they can reject among thousands of p-values that have a floor."""
    given: Array = np.array(p_values, float)
    order = np.argsort(given)[: np.count_nonzero(~np.isnan(given))]
    scaled = given[order] * len(order) / np.arange(1, len(order) + 1)
    given[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return [None if np.isnan(p) else p for p in given.tolist()]


def _named(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(shortened(name, 30) for name in names[:_MOST_NAMED]) + rest


def surest_first(labels: dict[str, Report]) -> list[str]:
    """By the ECE that each label is sure to have. The raw ECE is largest where a label is seldom known."""
    return sorted(labels, key=lambda name: (-(labels[name].ece.low or 0), -labels[name].ece.value))


def _findings(
    labels: dict[str, Report], adjusted: dict[str, float | None], macro: Macro, confidence_level: float
) -> Iterator[Finding]:
    ece = macro.ece
    off = [name for name in surest_first(labels) if (p := adjusted[name]) is not None and p <= 1 - confidence_level]
    if off and ece.p_value is not None:
        count = f"{len(off):,} of {plural(len(labels), 'label')}"
        yield Finding(
            "miscalibrated", f"Miscalibrated beyond noise in {count} ({p_value(ece.p_value)}): {_named(off)}."
        )
        worst = labels[off[0]]
        yield Finding(
            "worst-label",
            f"{shortened(off[0], 30)} is surest to be off, with an ECE of {number(worst.ece.value, 3)}: "
            f"it averages {percent(worst.mean_confidence)}, and {percent(worst.observed_rate)} of rows have it.",
        )
    elif ece.p_value is None or ece.high is None:
        name = next(name for name, report in labels.items() if report.ece.high is None)
        text = f"The mean ECE has no interval, because {shortened(name, 30)} has no interval or test"
        yield Finding("no-interval", f"{text}: {why_no_interval(labels[name])}.")
    else:
        yield Finding(
            "not-distinguishable",
            f"No label is distinguishable from calibrated on these bins ({p_value(ece.p_value)}): the mean binned ECE "
            f"is at most {number(ece.high, 3)}, with {level(confidence_level)} confidence.",
        )
    high, low = ([name for name in off if labels[name].findings[0].kind == kind] for kind in ("too-high", "too-low"))
    if high and low:
        text = f"Probabilities are too high for {_named(high)} and too low for {_named(low)}; pooling would hide both."
        yield Finding("opposite-errors", text)
    if rare := [name for name, report in labels.items() if report.observed_rate * report.effective_n < _FEW_POSITIVES]:
        text = f"Fewer than {_FEW_POSITIVES} rows have {_named(rare)}, so a small ECE says little of them."
        yield Finding("rare-labels", text)
