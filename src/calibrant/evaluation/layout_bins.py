"""The reliability table of a page."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from calibrant._base.wording import bin_span, near_end, number, probability
from calibrant.evaluation.parts import Bin
from calibrant.evaluation.phrases import binning_words, ratio_cell
from calibrant.evaluation.scales import reliability_of
from calibrant.output.document import AUTO, Block, Table

if TYPE_CHECKING:
    from calibrant.evaluation.report import Report


def bins_down(report: Report) -> list[Block]:
    is_risk, (scale, bins, is_rebinned) = report.view == "positive-class", reliability_of(report, AUTO)
    says, happens = ("Predicted", "Observed") if is_risk else ("Confidence", "Accuracy")
    figure = partial(number, decimals=3) if scale == "linear" else partial(near_end, digits=3)

    def events(share: float) -> float:
        return share if is_risk else 1 - share

    columns: dict[str, Callable[[Bin], str]] = {
        "Bin": lambda b: f"{probability(b.low)} to {probability(b.high)}" if is_rebinned else bin_span(b.low, b.high),
        "Rows": lambda b: f"{b.n:,}",
        says: lambda b: figure(b.confidence),
        happens: lambda b: figure(b.accuracy),
    }
    if scale == "linear":
        columns["Gap"] = lambda b: f"{b.gap:+.3f}"
    else:  # Near an end every gap is small, and counts and their ratio say more.
        if not report.settings.weighted:
            columns["Positives" if is_risk else "Errors"] = lambda b: f"{b.n * events(b.accuracy):,.0f}"
            columns["Expected"] = lambda b: f"{b.n * events(b.confidence):,.1f}"
        columns["O/E" if is_risk else "O/E of errors"] = lambda b: ratio_cell(events(b.accuracy), events(b.confidence))
    columns[f"{happens} if calibrated"] = lambda b: (
        "none" if b.band_low is None or b.band_high is None else f"{figure(b.band_low)} to {figure(b.band_high)}"
    )
    table = Table(list(columns), [[cell(b) for cell in columns.values()] for b in bins], "r" * len(columns))
    words = (
        f"Most rows are near {'0' if scale == 'log' else '0 or 1'}, so this table and the diagrams use bins on "
        f"a {scale} scale. The ECE and the MCE are still those of {binning_words(report)}."
    )
    return [words, table] if is_rebinned else [table]
