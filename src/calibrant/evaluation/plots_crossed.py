"""Crossed groups as a figure: a line of ECEs for each level of the other columns."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant._base.wording import level
from calibrant.data.levels import all_names, as_bands, as_numbers, as_times, crossed_levels, other_levels, short_name
from calibrant.output.canvas import AS_TEXT, INK, PALETTE, marker_of, tidy
from calibrant.output.document import Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibrant.evaluation.parts import GroupSummary
    from calibrant.evaluation.report import Report

_MOST_LINES, _MOST_TICKS = 24, 16
Lines = dict[str, dict[str, "Report"]]


def trend_lines(groups: dict[str, Report], summary: GroupSummary) -> Chart | None:
    """None unless there are trends within levels, and few enough to tell apart. Small groups are left out."""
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
    return Chart([partial(_draw, lines=lines, steps=steps)], description, (6.8, max(3.6, 0.2 * len(lines) + 0.8)))


def _draw(ax: Axes, lines: Lines, steps: list[str]) -> None:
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
