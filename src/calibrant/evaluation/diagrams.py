"""Drawing reliability diagrams: on bins, overlaid, smooth and isotonic, each on any scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant._base.wording import level, printable
from calibrant.evaluation.parts import Bin
from calibrant.output.axis import Axis
from calibrant.output.canvas import AS_TEXT, BAND, BLUE, GREY, INK, PALETTE, VERMILION, tidy
from calibrant.output.document import Scale
from calibrant.stats.bands import Band, SmoothCurve
from calibrant.stats.ranked import IsotonicFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In parts of the axis. The counts sit below its start on the diagram's own axes, so the whole fits in any `ax`.
STRIP_BOTTOM, STRIP_HEIGHT = -0.23, 0.15
_MARGIN = 0.015
_BAND_OVERHANG = 0.02
_POINT_LIKE = 0.01

_THIN = 10
_FONT_SIZE = 10


class Frame(NamedTuple):
    """What surrounds the marks of a diagram."""

    axis: Axis
    axis_labels: tuple[str, str]
    caption: Sequence[str]
    confidence_level: float


def axis_for(bins: Sequence[Bin], scale: Scale, limits: tuple[float, float] | None) -> Axis:
    return Axis.showing([(b.confidence, b.accuracy) for b in bins], scale, limits)


def draw_frame(ax: Axes, frame: Frame, font_size: float, strip: str = "Rows") -> None:
    """Square axes, the diagonal, the caption and the name of the `strip` underneath."""
    from matplotlib.ticker import NullLocator
    from matplotlib.transforms import offset_copy

    axis, (ticks, labels) = frame.axis, frame.axis.ticks(43 if font_size == _FONT_SIZE else 36)
    tidy(ax, font_size)
    ax.set(xscale=axis.scale, yscale=axis.scale, box_aspect=(1 + _MARGIN - STRIP_BOTTOM) / (1 + 2 * _MARGIN))
    named = "" if axis.scale == "linear" else f" ({axis.scale} scale)"
    for side, label in zip((ax.xaxis, ax.yaxis), frame.axis_labels, strict=True):
        side.set_ticks(ticks, labels)
        side.set_minor_locator(NullLocator())
        side.set_label_text(printable(label) + named, fontsize=font_size - bool(named), **AS_TEXT)
    margin = _MARGIN * (axis == Axis())  # Chosen limits are kept to the letter.
    ax.set(xlim=axis.at([-margin, 1 + margin]), ylim=axis.at([STRIP_BOTTOM, 1 + margin]))
    ax.spines[["left", "bottom"]].set_bounds(axis.low, axis.high)
    # The ticks' labels are known, so the axes' need not be placed by measuring them.
    figure, room = ax.get_figure(root=True), 0.53 * font_size * max(map(len, labels)) + 9
    ax.xaxis.set_label_coords(0.5, 0, offset_copy(ax.transAxes, figure, y=-font_size - 10, units="points"))
    middle = (0.5 - STRIP_BOTTOM) / (1 + _MARGIN - STRIP_BOTTOM)
    ax.yaxis.set_label_coords(0, middle, offset_copy(ax.transAxes, figure, x=-room, units="points"))
    title = "\n".join(printable(line) for line in frame.caption if line)
    ax.set_title(title, loc="left", fontsize=font_size - 0.5, linespacing=1.35, y=1, **AS_TEXT)
    across, along = np.repeat(ticks, 3), np.tile([axis.low, axis.high, np.nan], len(ticks))
    ax.plot(np.r_[along, across], np.r_[across, along], color=GREY, alpha=0.15, linewidth=0.6, zorder=0)
    ends = axis.low, axis.high
    ax.plot(ends, ends, color=GREY, linestyle=(0, (4, 3)), linewidth=1, label="Perfect calibration", zorder=2)
    height = (STRIP_HEIGHT / 2) / (1 + _MARGIN - STRIP_BOTTOM)
    ax.text(-0.03, height, strip, fontsize=font_size - 1, rotation=90, ha="right", va="center", transform=ax.transAxes)


def legend_below(ax: Axes, *entries: Any, columns: int = 2, handle: float = 1.6) -> None:
    """Under the axes, where it can cover nothing."""
    from matplotlib.transforms import offset_copy

    figure: Any = ax.get_figure(root=True)
    legend = ax.legend(
        *entries,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=offset_copy(ax.transAxes, figure, y=-2 * _FONT_SIZE - 11, units="points"),
        ncols=columns,
        fontsize=_FONT_SIZE - 2,
        frameon=False,
        borderaxespad=0,
        handlelength=handle,
        labelspacing=0.25,
        columnspacing=1.2,
    )
    for text in legend.get_texts():
        text.set(**AS_TEXT)
    if figure.get_layout_engine() is None:  # Then nothing else makes room for it.
        left, bottom, width, height = ax.get_position(original=True).bounds
        room = min(0.15 * -(-len(legend.get_texts()) // columns) / figure.get_figheight(), height / 3)
        ax.set_position((left, bottom + room, width, height - room))
        ax.set_in_layout(True)


def draw_bins(ax: Axes, bins: Sequence[Bin], frame: Frame, small: bool = False) -> None:
    axis = frame.axis
    draw_frame(ax, frame, 8.5 if small else _FONT_SIZE)
    if bins := _within(bins, axis):
        _draw_band(ax, bins, frame)
        says, happens, rows = np.array([(b.confidence, b.accuracy, b.n) for b in bins]).T
        crowded, across, up = small or len(bins) > 30, axis.clip(says), axis.clip(happens)
        # Where no event is seen and none need be, a line to the end of the axis would be a false alarm.
        low, high = np.array([(b.band_low, b.band_high) for b in bins], float).T
        ends = np.where((happens != up) & (low - 1e-12 <= happens) & (happens <= high + 1e-12), across, up)
        ax.vlines(across, across, ends, color=VERMILION, linewidth=1.1 if crowded else 1.6, label="Gap", zorder=3)
        # A hollow point warns that its bin holds too few rows to read much into.
        marks = (
            ((happens == up) & (rows >= _THIN), "o", BLUE, "Bin mean"),
            ((happens == up) & (rows < _THIN), "o", "white", f"Under {_THIN} rows"),
            (happens < up, "v", "white", "Below the axis" if happens[happens < up].any() else "Observed 0"),
            (happens > up, "^", "white", "Above the axis" if (happens[happens > up] < 1).any() else "Observed 1"),
        )
        for chosen, marker, fill, label in marks:
            if chosen.any():
                style = {"ms": 3.5 if crowded else 5, "mec": BLUE, "mfc": fill, "zorder": 4, "clip_on": False}
                ax.plot(across[chosen], up[chosen], marker, label=label, **style)  # type: ignore[arg-type]
        _draw_counts(ax, bins, axis, small)
    if not small:
        legend_below(ax)


def _within(bins: Sequence[Bin], axis: Axis) -> list[Bin]:
    """A mean too near 0 or 1 for a log or logit axis is drawn at its end."""
    return [b for b in bins if axis.low <= b.confidence <= axis.high or _is_endless(b.confidence, axis)]


def _is_endless(value: float, axis: Axis) -> bool:
    return (axis.scale != "linear" and value < 1e-12) or (axis.scale == "logit" and value > 1 - 1e-12)


def _draw_band(ax: Axes, bins: Sequence[Bin], frame: Frame) -> None:
    """Each bin's range under calibration: one ribbon, or a bar each where empty bins lie between them."""
    if bins[0].band_low is None:
        return
    axis, label = frame.axis, f"{level(frame.confidence_level)} range if calibrated"
    says, low, high = axis.clip([(b.confidence, b.band_low, b.band_high) for b in bins]).T
    if len(bins) == 1 or any(left.high != right.low for left, right in pairwise(bins)):
        ax.vlines(says, low, high, color=BAND, linewidth=9, label=label, zorder=1)
        return
    places = axis.place(says)
    across = np.r_[places[0] - _BAND_OVERHANG, places, places[-1] + _BAND_OVERHANG].clip(0, 1)
    low, high = (axis.at((across + np.interp(across, places, axis.place(s) - places)).clip(0, 1)) for s in (low, high))
    ax.fill_between(axis.at(across), low, high, color=BAND, linewidth=0, label=label, zorder=1)


def _compact(count: int) -> str:
    for size, suffix in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if count >= 0.9995 * size:
            return f"{count / size:.{int(count < 9.95 * size)}f}{suffix}"
    return str(count)


def _draw_counts(ax: Axes, bins: Sequence[Bin], axis: Axis, small: bool) -> None:
    (lows, highs), counts = axis.place([(b.low, b.high) for b in bins]).T, np.array([b.n for b in bins])
    widths = np.maximum(highs - lows, 0.004)
    heights = np.maximum(counts / counts.max() * STRIP_HEIGHT, 0.004)
    gutter = np.minimum(widths * 0.1, 0.006)
    draw_bars(ax, axis, highs - widths + gutter / 2, widths - gutter, heights, color=GREY, alpha=0.7)
    middles, texts = highs - widths / 2, [_compact(int(count)) for count in counts]
    # The tallest bar's count sets the scale. Others are given where there is room.
    inches = ax.get_position().width * ax.get_figure(root=True).get_figwidth()  # type: ignore[union-attr]
    reach, labelled = np.array([len(text) for text in texts]) * 0.029 / inches, list[int]()
    for k in np.argsort(-counts, kind="stable")[: 1 if small else None].tolist():
        if (np.abs(middles[labelled] - middles[k]) >= reach[labelled] + reach[k]).all():
            labelled.append(k)
            x, y = axis.at([middles[k], STRIP_BOTTOM + heights[k] + 0.004])
            ax.text(x, y, texts[k], fontsize=6.5 if small else 6, color=INK, ha="center", va="bottom")


def draw_bars(
    ax: Axes, axis: Axis, lefts: Array, widths: Array, heights: Array, base: float = 0.0, **style: Any
) -> None:
    """As one shape: `ax.bar` takes a millisecond for each."""
    across, up = lefts[:, None] + np.outer(widths, [0, 0, 1, 1]), STRIP_BOTTOM + base + np.outer(heights, [0, 1, 1, 0])
    ax.fill(axis.at(across.ravel()), axis.at(up.ravel()), linewidth=0, **style)


def draw_overlay(ax: Axes, tables: Sequence[Sequence[Bin]], labels: Sequence[str], frame: Frame) -> None:
    """Several models on one diagram, with each one's share of rows underneath."""
    axis, lines = frame.axis, []
    draw_frame(ax, frame, _FONT_SIZE)
    tallest = max(b.share for bins in tables for b in bins)
    for k, bins in enumerate(tables):
        colour, marker = PALETTE[k % len(PALETTE)], "os^Dv"[k % 5]
        low, high, n, share, says, happens = np.array([astuple(b)[:6] for b in _within(bins, axis)]).reshape(-1, 6).T
        is_hollow = (n < _THIN) | (axis.clip(happens) != happens)
        says, happens, low, high = axis.clip(says), axis.clip(happens), axis.place(low), axis.place(high)
        lines += ax.plot(says[~is_hollow], happens[~is_hollow], marker=marker, ms=4.5, lw=1.2, c=colour, clip_on=False)
        ax.plot(says[is_hollow], happens[is_hollow], marker, ms=4, mec=colour, mfc="white", clip_on=False)
        width = (high - low) * 0.9 / len(tables)
        draw_bars(ax, axis, low + k * width, width, share / tallest * STRIP_HEIGHT, color=colour)
    # Labels are given outright: Matplotlib would drop a name that starts with an underscore.
    legend_below(ax, lines, labels, columns=1)


def draw_smooth(ax: Axes, curve: SmoothCurve, band: Band | None, frame: Frame) -> None:
    axis = frame.axis
    _draw_curve(ax, curve.says, curve.happens, "Smoothed", band, frame)
    tops = axis.at(STRIP_BOTTOM + curve.density / (curve.density.max() or 1) * STRIP_HEIGHT)
    ax.fill_between(curve.at, axis.at(STRIP_BOTTOM), tops, color=GREY, alpha=0.7, linewidth=0)


def draw_isotonic(ax: Axes, fit: IsotonicFit, histogram: Array, band: Band | None, frame: Frame) -> None:
    says = np.column_stack([fit.low, fit.high]).reshape(-1)
    _draw_curve(ax, says, fit.frequency.repeat(2), "Isotonic fit", band, frame)
    heights = np.maximum(histogram / (histogram.max() or 1) * STRIP_HEIGHT, 0.004 * (histogram > 0))
    edges = np.linspace(0, 1, len(heights) + 1)
    draw_bars(ax, frame.axis, edges[:-1], np.diff(edges), heights, color=GREY, alpha=0.7)


def _draw_curve(ax: Axes, says: Array, happens: Array, label: str, band: Band | None, frame: Frame) -> None:
    """The curve and its band run on across stretches with no rows, so that discrete scores do not break them up."""
    axis = frame.axis
    draw_frame(ax, frame, _FONT_SIZE)
    if band is not None:
        at, low, high = axis.clip([band.at, band.low, band.high])[:, np.isfinite(band.at)]
        style: dict[str, Any] = {"color": BAND, "label": f"{level(frame.confidence_level)} range if calibrated"}
        if _is_one_point(at, axis):
            ax.vlines(at[0], low.min(), high.max(), linewidth=9, zorder=1, **style)
        else:
            ax.fill_between(at, low, high, linewidth=0, zorder=1, **style)
    says, happens = axis.clip([says, happens])[:, np.isfinite(says)]
    # Of the points beyond an end of the axis, only the nearest is drawn, so that the curve does not run along that end.
    inside = slice(max(np.count_nonzero(says == axis.low) - 1, 0), np.count_nonzero(says < axis.high) + 1)
    if axis != Axis():
        says, happens = says[inside], happens[inside]
    marker = "o" if _is_one_point(says, axis) else ""
    if marker:
        says, happens = np.median(says, keepdims=True), np.median(happens, keepdims=True)
    ax.plot(says, happens, color=BLUE, linewidth=1.8, marker=marker, ms=5, label=label, zorder=4, clip_on=False)
    legend_below(ax)


def _is_one_point(across: Array, axis: Axis) -> bool:
    return bool(across.size and np.ptp(axis.place(across)) < _POINT_LIKE)
