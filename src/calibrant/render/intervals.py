"""Estimates with their intervals, side by side."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant.predictions.text import level, shortened
from calibrant.render.canvas import AS_TEXT, BLUE, GREY, INK, VERMILION, tidy
from calibrant.render.document import Chart
from calibrant.report.report import GroupSummary, Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibrant.decide.gate import Criterion

_MOST_TICKS = 24


def side_by_side(reports: Mapping[str, Report], what: str, summary: GroupSummary | None = None) -> Chart:
    """The ECE of each group or label."""
    description = f"Each {what}'s ECE, with its interval and noise floor."
    return Chart([lambda ax: _draw(ax, reports, summary)], description, (4.6 if len(reports) <= 12 else 7.5, 3.3))


def _draw(ax: "Axes", groups: Mapping[str, Report], summary: GroupSummary | None) -> None:
    tidy(ax, 10)
    rows = [(r.ece.value, r.ece.low, r.ece.high, r.ece.noise_floor) for r in groups.values()]
    value, low, high, floor = np.array(rows, dtype=float).T
    places, is_small = (
        np.arange(len(groups)),
        np.array([bool(summary and summary.verdicts[n].too_small) for n in groups]),
    )
    is_worst, size = np.array([name == (summary and summary.worst) for name in groups]), 5 if len(groups) <= 60 else 2
    confidence_level = next(iter(groups.values())).settings.confidence_level
    ax.vlines(places[~is_small], low[~is_small], high[~is_small], color=BLUE, linewidth=size / 4)
    if summary and summary.trend:
        ax.plot(places[~is_small], value[~is_small], color=BLUE, linewidth=1, alpha=0.5)
    # Tiny groups' ECEs are mostly noise, and would flatten the rest, so they stop at the top of the axis.
    top = 1.15 * float(np.max(value if is_small.all() else high[~is_small])) or 1.0
    series: list[tuple[Any, Any, dict[str, Any]]] = [
        (~is_small & ~is_worst, value, {"marker": "o", "color": BLUE, "label": f"ECE, {level(confidence_level)} CI"}),
        (is_worst, value, {"marker": "D", "color": VERMILION, "label": "Worst"}),
        (is_small & (value <= top), value, {"marker": "o", "color": GREY, "mfc": "white", "label": "Too small"}),
        (
            is_small & (value > top),
            0 * value + top,
            {"marker": "^", "color": GREY, "mfc": "white", "label": "Too small, off scale"},
        ),
        (~is_small, floor, {"marker": "_", "markersize": 2.4 * size, "color": INK, "label": "Noise floor"}),
    ]
    for chosen, heights, style in series:
        if chosen.any():
            style.setdefault("markersize", size)
            ax.plot(places[chosen], heights[chosen], linestyle="", clip_on=False, **style)
    step = -(-len(groups) // _MOST_TICKS)
    names = [shortened(name, 16) for name in groups][::step]
    is_tight = max(map(len, names)) * len(names) > 55
    ax.set_xticks(places[::step], names, rotation=45 * is_tight, ha="right" if is_tight else "center", **AS_TEXT)
    ax.set(xlim=(-0.6, len(groups) - 0.4), ylim=(0, top))
    ax.set_ylabel("ECE", fontsize=10)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1.02), ncols=3, fontsize=8, frameon=False)


def draw_criterion(ax: "Axes", criterion: "Criterion") -> None:
    """One interval against its limit, with the side that passes shaded."""
    tidy(ax, 10)
    marks = [mark for mark in (criterion.value, criterion.low, criterion.high, criterion.limit) if mark is not None]
    pad = 0.2 * (max(marks) - min(marks)) or 0.01
    left, right = min(marks) - pad, max(marks) + pad
    ax.axvspan(criterion.limit, left if criterion.side == "at most" else right, color=BLUE, alpha=0.12, linewidth=0)
    ax.axvline(criterion.limit, color=INK, linestyle="--", linewidth=1)
    colour = {"pass": BLUE, "fail": VERMILION, "inconclusive": GREY}[criterion.status]
    if criterion.low is not None and criterion.high is not None:
        ax.hlines(0, criterion.low, criterion.high, color=colour, linewidth=2.5)
    ax.plot([criterion.value], [0], "o", color=colour)
    ax.set(xlim=(left, right), ylim=(-1, 1), yticks=[])
    ax.locator_params(axis="x", nbins=5)
    ax.spines["left"].set_visible(False)
    title = f"{shortened(criterion.measure, 30)} {criterion.side} {criterion.limit:g}: {criterion.status}"
    ax.set_title(title, loc="left", fontsize=9.5, **AS_TEXT)
