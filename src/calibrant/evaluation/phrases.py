"""Phrases and tables about reports that several layouts share."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from calibrant._base.wording import level, number, number_or_none, plural, shortened, span
from calibrant.evaluation.parts import Estimate
from calibrant.output.document import Table

if TYPE_CHECKING:
    from calibrant.evaluation.multilabel import MultiLabelReport
    from calibrant.evaluation.report import Report


SUMMARY_LABELS, PAGE_LABELS = 15, 200  # The most rows in a table of several labels.
_BOUNDED = {
    "ece.value": "the ECE",
    "auroc": "AUROC",
    "decomposition.mcb": "MCB",
    "sweep.quantile": "the sweep's equal-mass ECEs",
    "unbinned.smooth_ece": "SmoothECE",
    "unbinned.kernel_error": "MMCE",
    "unbinned.risk.average_precision": "average precision",
}
_TESTS = {
    "ece": ("ECE", "gaps on these bins"),
    "likelihood_ratio": ("likelihood-ratio", "a wrong slope or intercept"),
    "scan": ("scan", "a gap within one range of probabilities"),
    "classwise": ("classwise", "one class's probability"),
    "whole_vector": ("whole-vector", "errors that show only in all the classes together"),
    "groups": ("group", "one group"),
}


class Limits(Protocol):
    @property
    def low(self) -> float | None: ...
    @property
    def high(self) -> float | None: ...


def interval_words(limits: Limits) -> str:
    return "none" if limits.low is None or limits.high is None else span(limits.low, limits.high)


def estimate_cells(ece: Estimate) -> tuple[str, str, str]:
    """The value, the interval and the floor."""
    return number(ece.value), interval_words(ece), number_or_none(ece.noise_floor)


def p_cell(p: float | None) -> str:
    return "none" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def ratio_cell(observed: float, expected: float) -> str:
    return number(observed / expected, 2 if observed < 100 * expected else 0) if expected > 0 else "none"


def tests_of(report: Report) -> dict[tuple[str, str], float]:
    """The p-value of each test that the verdict joins, by the test's name and what it finds."""
    return {_TESTS[key]: p for key, p in report.p_values.items()}


def subtitle(report: Report) -> str:
    return f"{rows_words(report)}; {view_words(report)}; {binning_words(report)}"


def row_count(report: Report) -> int:
    """The rows that a reader would count. Censored ones are among them, although others carry their weight."""
    return report.survival.n if report.survival else report.n


def predicted_risk(report: Report) -> float:
    """The mean risk that O/E divides by. With censoring it is that of every row, the censored too."""
    return report.survival.expected if report.survival else report.mean_confidence


def rows_words(report: Report) -> str:
    if report._outcome and (own := report._outcome.rows_words()):
        return own + left_out_words(report.left_out)
    rows = plural(report.n, "row")
    if report.n_clusters is not None:
        rows += f" in {'about ' * ('n_clusters' in report.approximate)}{plural(report.n_clusters, 'cluster')}"
    if report.settings.weighted:
        rows += f", weighted (worth {report.effective_n:,.0f})"
    return rows + left_out_words(report.left_out)


def left_out_words(left_out: Mapping[str, int], opening: str = "leaving out") -> str:
    counts = ", ".join(f"{count:,} ({why})" for why, count in left_out.items())
    return f", {opening} {counts}" if counts else ""


def labels_words(reports: Sequence[Report]) -> str:
    """How many labels there are, and how their rows were counted."""
    words = plural(len(reports), "label")
    if clusters := max(report.n_clusters or 0 for report in reports):
        words += f", in {plural(clusters, 'cluster')}"
    words += ", weighted" * reports[0].settings.weighted
    left_out = sum((Counter(report.left_out) for report in reports), Counter[str]())
    return words + left_out_words(left_out, "leaving out these entries:")


def notes_of(reports: Iterable[Report | MultiLabelReport], first: Iterable[str] = ()) -> tuple[str, ...]:
    """Each note once."""
    return tuple(dict.fromkeys([*first, *(note for report in reports for note in report.notes)]))


def view_words(report: Report) -> str:
    view = {
        "top-label": f"top label of {report.n_classes or 0:,} classes",
        "positive-class": f"probability of the positive class ({shortened(report.positive_class or '', 40)})",
        "confidence": "confidence in each answer",
    }[report.view]
    return view if report.source is None else f"{view}, from {report.source}"


def binning_words(report: Report) -> str:
    binning = report.settings.binning
    merged = binning.strategy == "quantile" and len(report.bins) < binning.n_bins
    return f"{binning} ({len(report.bins)} after ties)" if merged else str(binning)


def approximation_words(report: Report) -> list[str]:
    """What running totals could only approximate, and how far off it can be."""
    bounds = {what: report.approximate.get(path) for path, what in _BOUNDED.items()}
    bounds["any group's ECE"] = max((g.approximate.get("ece.value") or 0 for g in report.groups.values()), default=0)
    sentences = []
    if limits := [f"{what} within {_rounded_up(bound)}" for what, bound in bounds.items() if bound]:
        rest = "The other measures without bins use it too, with no known bound." if report.unbinned else ""
        sentences.append(f"Approximate (≈), from a fine grid: {', '.join(limits)}. {rest}".rstrip())
    if report.settings.accumulated and report.view == "top-label" and report.sweep:
        lacking = "test of the whole probability vector" if report.classwise else "classwise part"
        sentences.append(f"Made from running totals, which have no {lacking}.")
    if "n_clusters" in report.approximate:
        sentences.append("The number of clusters is estimated, with a standard error of 3%.")
    return sentences


def _rounded_up(bound: float) -> str:
    unit = 10.0 ** math.floor(math.log10(bound))
    return f"{math.ceil(bound / unit) * unit:.1g}"


def axis_labels(report: Report) -> tuple[str, str]:
    if report.view == "positive-class":
        return f"Predicted probability of class {shortened(report.positive_class or '', 20)}", "Observed frequency"
    return "Top-label confidence" if report.view == "top-label" else "Confidence", "Accuracy"


def scores_table(reports: Mapping[str, Report], heading: str, name_width: int = 22) -> Table:
    rows = [
        (
            shortened(name, name_width),
            f"{row_count(r):,}",
            number(r.ece.value),
            interval_words(r.ece),
            *map(number, (r.brier, r.nll, r.accuracy)),
        )
        for name, r in reports.items()
    ]
    interval = f"{level(next(iter(reports.values())).settings.confidence_level)} CI"
    return Table((heading, "Rows", "ECE", interval, "Brier", "NLL", "Accuracy"), rows)
