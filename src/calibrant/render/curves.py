"""The smooth and isotonic diagrams, and the decision curve."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from calibrant.inference.redraw import Band, SmoothCurve
from calibrant.kernels.jit import Array
from calibrant.measures.ranked import IsotonicFit
from calibrant.measures.referral import Confusion
from calibrant.predictions.text import level
from calibrant.render.canvas import BAND, BLUE, GREY, INK, VERMILION, tidy
from calibrant.render.reliability import STRIP_BOTTOM, STRIP_HEIGHT, draw_frame, label_strip, place_legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NET_BENEFIT_SIZE = 4.3, 3.4
_FONT_SIZE = 10
_POINT_LIKE = 0.01


class Setting(NamedTuple):
    """What surrounds a calibration curve."""

    band: Band | None
    axis_labels: tuple[str, str]
    caption: Sequence[str]
    confidence_level: float


def draw_smooth(ax: "Axes", curve: SmoothCurve, setting: Setting) -> None:
    tops = STRIP_BOTTOM + curve.density / curve.density.max() * STRIP_HEIGHT
    ax.fill_between(curve.at, STRIP_BOTTOM, tops, color=GREY, alpha=0.7, linewidth=0)
    _draw_curve(ax, curve.says, curve.happens, "Smoothed", setting)


def draw_isotonic(ax: "Axes", fit: IsotonicFit, histogram: Array, setting: Setting) -> None:
    tops = STRIP_BOTTOM + np.maximum(histogram / histogram.max() * STRIP_HEIGHT, 0.004 * (histogram > 0))
    edges = np.linspace(0, 1, len(tops) + 1)
    ax.stairs(tops, edges, baseline=STRIP_BOTTOM, fill=True, color=GREY, alpha=0.7, linewidth=0)
    says = np.column_stack([fit.low, fit.high]).reshape(-1)
    _draw_curve(ax, says, fit.frequency.repeat(2), "Isotonic fit", setting)


def _draw_curve(ax: "Axes", says: Array, happens: Array, label: str, setting: Setting) -> None:
    band, axis_labels, caption, confidence_level = setting
    draw_frame(ax, axis_labels, caption, _FONT_SIZE)
    if band is not None:
        range_label = f"{level(confidence_level)} range if calibrated"
        ax.fill_between(band.at, band.low, band.high, color=BAND, linewidth=0, label=range_label, zorder=1)
        lone = _lone_points(band.at)
        ax.vlines(band.at[lone], band.low[lone], band.high[lone], color=BAND, linewidth=7, zorder=1)
    ax.plot(says, happens, color=BLUE, linewidth=1.8, label=label, zorder=4, clip_on=False)
    if lone := _lone_points(says):
        ax.plot(says[lone], happens[lone], "o", color=BLUE, markersize=5, zorder=4, clip_on=False)
    label_strip(ax, _FONT_SIZE)
    place_legend(ax, says, happens, _FONT_SIZE)


def _lone_points(across: Array) -> list[int]:
    """The middle of each unbroken stretch that is too narrow to show, as where many rows share one value."""
    starts, stops = np.flatnonzero(np.diff(np.isfinite(across), prepend=False, append=False)).reshape(-1, 2).T
    return [int(i) for i in ((starts + stops) // 2)[across[stops - 1] - across[starts] < _POINT_LIKE]]


def draw_net_benefit(ax: "Axes", counts: Confusion, caption: str) -> None:
    tidy(ax, _FONT_SIZE)
    at = counts.thresholds
    ax.plot(at, counts.net_benefit, color=BLUE, linewidth=1.8, label="Refer by the model", zorder=3)
    ax.plot(at, counts.net_benefit_of_all, color=VERMILION, linewidth=1.2, linestyle=(0, (4, 3)), label="Refer all")
    ax.axhline(0, color=INK, linewidth=0.9, label="Refer none")
    most = float(counts.net_benefit_of_all[0]) or 0.1  # The prevalence, which no rule can beat.
    # The axis ends where no row is referred any longer.
    end = at[min(int(np.count_nonzero(counts.true_positive + counts.false_positive)), len(at) - 1)]
    ax.set(xlim=(0, end), ylim=(-0.2 * most, 1.08 * most))
    ax.set_xlabel("Risk threshold", fontsize=_FONT_SIZE)
    ax.set_ylabel("Net benefit", fontsize=_FONT_SIZE)
    ax.set_title(caption, loc="left", fontsize=_FONT_SIZE - 0.5)
    ax.legend(loc="best", fontsize=_FONT_SIZE - 2, edgecolor="none", framealpha=0.75)
