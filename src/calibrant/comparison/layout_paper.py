"""A results table as text, a page, a figure, LaTeX and CSV."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from calibrant._base.wording import level, number, p_value, shortened
from calibrant.data.names import folded
from calibrant.evaluation.risk_figures import threshold_key
from calibrant.output.canvas import AS_TEXT, BLUE, GREY, tidy
from calibrant.output.document import Chart, Document, Section, Table
from calibrant.output.markup import latex_escaped, latex_float, markdown_paragraph
from calibrant.stats.performance import Intervals
from calibrant.stats.risk import Coefficient

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibrant.comparison.compare import Difference
    from calibrant.comparison.paper import ResultsRow, ResultsTable


_TITLE, _RISK_TITLE = "Calibration results", "Performance of the predicted risks"
_NONE = "n/a"
_MOST_DRAWN = 60
_APART = "intervals", "referral", "figures", "reference", "differences"
_ESTIMATES = "ece", "slope", "observed_over_expected", "intercept"

# A setting that all rows share goes in the caption, and one that differs gets a column.
_SETTINGS: dict[str, tuple[Callable[[ResultsRow], str], str]] = {
    "View": (lambda row: row.view, "{} view"),
    "Bins": (lambda row: row.binning, "{}"),
    "Rows": (lambda row: "weighted" if row.weighted else "unweighted", "{}"),
    "Level": (lambda row: level(row.confidence_level), "CI: {} confidence interval of the ECE"),
}


def table_summary(results: ResultsTable) -> Document:
    return _document(results, [])


def _document(results: ResultsTable, sections: list[Section]) -> Document:
    """Risk models have a table of their own, which comes first."""
    if results._of_risks is None:
        return Document(_TITLE, _caption(results), [Section(None, [_table(results)]), *sections])
    table, caption = results._of_risks
    on_bins = Section(_TITLE, [_caption(results), _table(results)])
    return Document(_RISK_TITLE, caption, [Section(None, [table]), on_bins, *sections])


def table_page(results: ResultsTable) -> Document:
    return _document(results, [Section(None, [table_chart(results)]), Section("Methods", [results.methods])])


def latex_table(results: ResultsTable) -> str:
    risks = [latex_float(table, f"{_RISK_TITLE}. {caption}") for table, caption in filter(None, [results._of_risks])]
    return "\n\n".join([*risks, latex_float(_table(results), f"{_TITLE}. {_caption(results)}")])


def csv_table(results: ResultsTable) -> str:
    from calibrant.output.spreadsheet import csv_text

    def flat(row: ResultsRow) -> dict[str, object]:
        cells: dict[str, object] = {}
        for name, value in vars(row).items():
            if name in _ESTIMATES:
                parts = dict.fromkeys(("value", "low", "high")) if value is None else vars(value)
                cells |= {name if part == "value" else f"{name}_{part}": cell for part, cell in parts.items()}
            elif name not in _APART and (name != "label" or any(own.label for own in results.rows)):
                cells[name] = value
        limits = dict(vars(row.intervals or Intervals()))
        for at in row.referral:
            for name, own in vars(at.intervals).items():
                cells[key := threshold_key(name, at.threshold)], limits[key] = getattr(at, name), own
        cells |= {f"{name}_{end}": cell for name, own in limits.items() for end, cell in vars(own).items()}
        cells |= {folded(heading): value for heading, value in row.figures.items()}
        return cells | difference_cells(row.reference, row.differences)

    return csv_text([flat(row) for row in results.rows])


def difference_cells(reference: str | None, differences: Mapping[str, Difference]) -> dict[str, object]:
    cells: dict[str, object] = {"reference": reference} if differences else {}
    for name, own in differences.items():
        cells |= {f"{name}_difference{end}": x for end, x in (("", own.value), ("_low", own.low), ("_high", own.high))}
    return cells


def methods_text(results: ResultsTable, ending: str) -> str:
    writers: dict[str, Callable[[str], str]] = {".txt": str, ".md": markdown_paragraph, ".tex": latex_escaped}
    return writers[ending](results.methods)


def _settings(results: ResultsTable) -> dict[str, list[str]]:
    return {name: [words(row) for row in results.rows] for name, (words, _) in _SETTINGS.items()}


def _caption(results: ResultsTable) -> str:
    shared = {name: cells[0] for name, cells in _settings(results).items() if len(set(cells)) == 1}
    parts = [_SETTINGS[name][1].format(cell) for name, cell in shared.items() if cell != "unweighted"]
    parts += ["floor: the mean ECE of a perfectly calibrated model", "p: the ECE's test of perfect calibration"]
    if any(row.whole_vector_skce is not None for row in results.rows):
        parts.append("SKCE and vector p: the whole probability vector's squared kernel error, and its test")
    parts.append("joint p: all tests of it together")
    if any(row.label for row in results.rows):
        parts.append("(mean): the mean over labels, whose p-values are adjusted for their number")
    if any(row.slope or row.observed_over_expected for row in results.rows):
        parts.append("slope: calibration slope, and O/E: observed over expected events, each with its interval")
    if any(row.n_not_in_slope for row in results.rows):
        parts.append("not in slope: predictions of exactly 0 or 1, which the slope excludes")
    if any(row.n_left_out for row in results.rows):
        parts.append("excluded: rows left out of n and of every figure")
    if any(row.ece.low is None for row in results.rows):
        parts.append(
            f"{_NONE}: too few clusters" + ", or weighted rows of one outcome" * any(r.weighted for r in results.rows)
        )
    text = "; ".join(parts)
    return f"{text[0].upper()}{text[1:]}."


def _table(results: ResultsTable) -> Table:
    rows, decimals = results.rows, results.decimals

    def rounded(value: float | None) -> str:
        return _NONE if value is None else f"{value:.{decimals}f}" if math.isfinite(value) else number(value)

    labels = {}
    if any(row.model for row in rows):
        labels["Model"] = [row.model if row.group is None else "" for row in rows]
    if any(row.group is not None for row in rows):
        labels["Group"] = ["(all)" if row.group is None else row.group for row in rows]
    if any(row.label for row in rows):
        labels["Label"] = [row.label or "" for row in rows]
    labels |= {name: cells for name, cells in _settings(results).items() if len(set(cells)) > 1}
    figures = {"n": [f"{row.n:,}" for row in rows]}
    if any(row.n_left_out for row in rows):
        figures["Excluded"] = [f"{row.n_left_out:,}" if row.group is None else "" for row in rows]
    if any(row.n_clusters for row in rows):
        figures["Clusters"] = [f"{row.n_clusters:,}" if row.n_clusters else "" for row in rows]
    for name in ("Accuracy", "AUROC", "Brier", "NLL"):
        figures[name] = [rounded(getattr(row, name.lower())) for row in rows]
    eces = [row.ece for row in rows]
    figures |= {
        "ECE": [rounded(ece.value) for ece in eces],
        "CI": [
            _NONE if ece.low is None or ece.high is None else f"{rounded(ece.low)} to {rounded(ece.high)}"
            for ece in eces
        ],
        "Floor": [rounded(ece.noise_floor) for ece in eces],
        "p": [_p_cell(ece.p_value) for ece in eces],
    }
    if any(row.whole_vector_skce is not None for row in rows):
        figures["SKCE"] = ["" if r.whole_vector_skce is None else number(r.whole_vector_skce, decimals) for r in rows]
        figures["Vector p"] = ["" if r.whole_vector_skce is None else _p_cell(r.whole_vector_p_value) for r in rows]
    figures["Joint p"] = [_p_cell(row.p_value) for row in rows]
    if all(row.events is not None or row.label for row in rows):
        figures["Events"] = ["" if row.events is None else f"{row.events:,}" for row in rows]
    for heading, estimates in (("Slope", [r.slope for r in rows]), ("O/E", [r.observed_over_expected for r in rows])):
        if any(estimates):
            figures[heading] = [_with_interval(estimate) for estimate in estimates]
    if any(row.n_not_in_slope for row in rows):
        figures["Not in slope"] = [f"{row.n_not_in_slope:,}" for row in rows]
    for heading in {heading: None for row in rows for heading in row.figures}:
        figures[heading] = [rounded(row.figures[heading]) if heading in row.figures else "" for row in rows]
    columns = labels | figures
    return Table(list(columns), list(zip(*columns.values(), strict=True)), "l" * len(labels) + "r" * len(figures))


def _p_cell(p: float | None) -> str:
    return _NONE if p is None else p_value(p, prefix="", equals="")


def _with_interval(estimate: Coefficient | None) -> str:
    if estimate is None:
        return _NONE
    return f"{estimate.value:.2f}" + ("" if estimate.low is None else f" ({estimate.low:.2f} to {estimate.high:.2f})")


def table_chart(results: ResultsTable) -> Chart:
    size = 5.5, 1.2 + 0.25 * min(len(results.rows), _MOST_DRAWN)
    return Chart([partial(_draw, results=results)], "Each row's ECE, with its interval and noise floor.", size)


def _draw(ax: Axes, results: ResultsTable) -> None:
    tidy(ax, 10)
    rows = results.rows[:_MOST_DRAWN]
    value, low, high, floor = np.array([(r.ece.value, r.ece.low, r.ece.high, r.ece.noise_floor) for r in rows], float).T
    places = np.arange(len(rows))
    ax.hlines(places, low, high, color=BLUE, linewidth=1.4)
    ax.plot(value, places, "o", color=BLUE, markersize=5, label="ECE, with its interval")
    ax.plot(floor, places, "|", color=GREY, markersize=10, markeredgewidth=1.6, label="Noise floor")
    names = (
        ": ".join(shortened(part, 24) for part in (row.model, row.group, row.label) if part) or "(all)" for row in rows
    )
    ax.set_yticks(places, list(names), **AS_TEXT)
    ax.set_xlim(left=0)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.set_xlabel("ECE" + f" (the first {len(rows)} of {len(results.rows):,} rows)" * (len(rows) < len(results.rows)))
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize=8, frameon=False)
