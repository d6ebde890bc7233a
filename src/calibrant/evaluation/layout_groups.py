"""A report's groups, as tables and figures."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.wording import level, number, shortened, span
from calibrant.data.levels import all_names, as_bands, as_numbers, as_times, crossed_levels, other_levels, short_name
from calibrant.evaluation.findings import worst_first
from calibrant.evaluation.parts import LEAST_ROWS, GroupSummary
from calibrant.evaluation.phrases import estimate_cells, p_cell, predicted_risk, ratio_cell, row_count
from calibrant.evaluation.plots import MOST_DIAGRAMS, side_by_side, small_diagram, small_multiples
from calibrant.output.canvas import AS_TEXT, INK, PALETTE, marker_of, tidy
from calibrant.output.document import Block, Chart, Section, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibrant.evaluation.report import Report

_MOST_LINES, _MOST_TICKS = 24, 16
_MOST_ROWS = 200
_DIRECTIONS = {"overconfident": "too sure", "underconfident": "too unsure", "mixed": "mixed"}
Lines = dict[str, dict[str, "Report"]]


def _group_summary(report: Report) -> GroupSummary:
    if report.group_summary is None:
        raise InputError("this report has no groups", f"Pass {option('by', 'COL')}.")
    return report.group_summary


def _shown(report: Report, most: int) -> list[str]:
    """All the groups in order or, of too many, those surest to be off."""
    verdicts = _group_summary(report).verdicts
    chosen = set(worst_first(report.groups, verdicts)[:most])
    return [name for name in verdicts if name in chosen]


def group_tables(report: Report, most: int, in_full: bool = False) -> list[Block]:
    if (summary := report.group_summary) is None:
        return []
    rows = []
    for name in _shown(report, most):
        group, p = report.groups[name], summary.verdicts[name].adjusted_p_value
        value, interval, floor = estimate_cells(group.ece)
        cells = {
            "Group": shortened(name, 60) if in_full else short_name(name),
            "Rows": f"{row_count(group):,}",
            "ECE": value,
            f"{level(report.settings.confidence_level)} CI": interval,
            **({"Floor": floor, "Accuracy": number(group.accuracy, 3)} if in_full else {}),
            "Holm p": "too small" if p is None else p_cell(p),
            "O/E": ratio_cell(group.observed_rate, predicted_risk(group)),
            "Direction": _direction(group, is_off=p is not None and p <= 1 - report.settings.confidence_level),
        }
        rows.append(list(cells.values()))
    rest = f"These are the {most} of {len(report.groups):,} groups that are furthest off; the JSON has all."
    table = Table(list(cells), rows, f"l{'r' * (len(cells) - 2)}l")
    return [table, *[rest] * (len(report.groups) > most), *_trend_table(summary, report, most)]


def _trend_table(summary: GroupSummary, report: Report, most: int) -> list[Block]:
    if not (trends := summary.trends):
        return []
    shown = set(sorted(trends, key=lambda name: -max(trends[name].low, -trends[name].high))[:most])
    rows = [
        (short_name(name), short_name(t.first), short_name(t.last), number(t.change, 3), span(t.low, t.high, 3))
        for name, t in trends.items()
        if name in shown
    ]
    headings = "Trend within", "From", "To", "Change", f"Joint {level(report.settings.confidence_level)} CI"
    rest = f"These are the {most} of {len(trends):,} trends that are clearest; the JSON has all."
    return [Table(headings, rows, "lllrr"), *[rest] * (len(trends) > most)]


def _direction(group: Report, is_off: bool) -> str:
    """Which way a group's probabilities are off; in brackets, which way they lean within noise."""
    side = "high" if group.signed_gap > 0 else "low" if group.signed_gap < 0 else "even"
    if not is_off:
        return f"({side})"
    return _DIRECTIONS.get(group.findings[0].kind, f"too {side}")


def group_sections(report: Report) -> list[Section]:
    if report.group_summary is None:
        return []
    note = (
        "Every group is on the same bins. Its p-value is corrected for the number of groups, and its interval is "
        f"not. A group of under {LEAST_ROWS} rows, or with no interval, is too small to rank. O/E is what was "
        "observed over what the model expected, and a direction in brackets is within noise."
    )
    return [
        Section(
            "Each group",
            [note, group_chart(report), *group_tables(report, _MOST_ROWS, in_full=True), group_diagrams(report)],
        )
    ]


def group_chart(report: Report) -> Chart:
    summary = _group_summary(report)
    return _trend_lines(report.groups, summary) or side_by_side(report.groups, "group", summary)


def group_diagrams(report: Report) -> Chart:
    shown = {name: report.groups[name] for name in _shown(report, MOST_DIAGRAMS)}
    panels = [small_diagram(f"Group {name}", group, list(shown.values())) for name, group in shown.items()]
    return small_multiples(panels, "A reliability diagram for each group.")


def _trend_lines(groups: dict[str, Report], summary: GroupSummary) -> Chart | None:
    """A line for each level of the other columns, if there are trends, and few enough. Small groups are left out."""
    if not summary.trends:
        return None
    levels, (within, trend) = crossed_levels(list(groups)), next(iter(summary.trends.items()))
    along = max(k for own in levels for k in range(len(own)) if (own[k], other_levels(own, k)) == (trend.first, within))
    lines: Lines = {}
    for (name, report), own in zip(groups.items(), levels, strict=True):
        if not summary.verdicts[name].too_small:
            lines.setdefault(other_levels(own, along), {})[own[along]] = report
    if len(lines) > _MOST_LINES:
        return None
    steps = all_names(lines.values())
    scale = as_times(steps) or as_bands(steps) or as_numbers(steps) or range(len(steps))
    steps = [step for _, step in sorted(zip(scale, steps, strict=True))]
    description = "The ECE within each level, with its interval and noise floor."
    return Chart(
        [partial(_draw_trends, lines=lines, steps=steps)], description, (6.8, max(3.6, 0.2 * len(lines) + 0.8))
    )


def _draw_trends(ax: Axes, lines: Lines, steps: list[str]) -> None:
    tidy(ax, 10)
    place, handles = {step: k for k, step in enumerate(steps)}, []
    for k, line in enumerate(lines.values()):
        x = np.array([place[step] for step in line]) + 0.3 * ((k + 0.5) / len(lines) - 0.5)  # Intervals side by side.
        eces = [report.ece for report in line.values()]
        value, low, high, floor = np.array([(e.value, e.low, e.high, e.noise_floor) for e in eces], float).T
        colour, marker = PALETTE[k % len(PALETTE)], marker_of(k)
        ax.vlines(x, low, high, color=colour, linewidth=1, alpha=0.6)
        ax.plot(x, floor, color=colour, linestyle=":", linewidth=1, alpha=0.7)
        handles += ax.plot(
            x, value, color=colour, marker=marker, markersize=4 if len(steps) <= 30 else 2, linewidth=1.3
        )
    handles += ax.plot([], [], color=INK, linestyle=":", linewidth=1)
    every = -(-len(steps) // _MOST_TICKS)
    names = [short_name(step, 20) for step in steps[::every]]
    is_slanted = max(map(len, names)) * len(names) > 50
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_slanted else {}
    ax.set_xticks(range(0, len(steps), every), names, **slant, **AS_TEXT)
    first = next(iter(next(iter(lines.values())).values()))
    ax.set_ylabel(f"ECE, with its {level(first.settings.confidence_level)} CI")
    ax.set_ylim(bottom=0)
    legend = ax.legend(
        handles, [" "] * len(handles), loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, frameon=False
    )
    for text, name in zip(legend.get_texts(), [*(short_name(n, 22) for n in lines), "Noise floor"], strict=True):
        text.set(text=name, **AS_TEXT)  # Matplotlib would skip a name that starts with an underscore.
