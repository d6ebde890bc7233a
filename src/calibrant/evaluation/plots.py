"""The reliability diagram, its smooth and isotonic forms, the decision curve, and ECEs side by side."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant._base.wording import level, number, p_value, printable, shortened, span
from calibrant.evaluation.parts import Bin, Estimate, GroupSummary, SweepPoint
from calibrant.evaluation.phrases import axis_labels, binning_words
from calibrant.output.canvas import AS_TEXT, BAND, BLUE, GREY, INK, PALETTE, VERMILION, tidy
from calibrant.output.document import Chart, Margins
from calibrant.stats.bands import Band, SmoothCurve
from calibrant.stats.ranked import IsotonicFit
from calibrant.stats.risk import Confusion

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibrant.evaluation.report import Report


DIAGRAM_SIZE = 4.3, 5.3
MOST_DIAGRAMS = 12

# The counts sit below 0 on the diagram's own axes, so the whole fits in any `ax` that it is given.
STRIP_BOTTOM, STRIP_HEIGHT = -0.23, 0.15
_NARROWEST_LABELLED = 0.049
_THIN = 10
_MARGIN = 0.015
_BAND_OVERHANG = 0.02

NET_BENEFIT_SIZE = 4.3, 3.4
_FONT_SIZE = 10
_POINT_LIKE = 0.01

SWEEP_SIZE = 4.3, 3.3
_SCHEMES = ("uniform", "Equal width", BLUE, "o", 0.97), ("quantile", "Equal mass", VERMILION, "s", 1.03)

_MOST_TICKS = 24


def diagram(draw: Callable[[Axes], object], description: str) -> Chart:
    return Chart([draw], description, DIAGRAM_SIZE, margins=Margins(0.6, 0.48, 0.12, 0.64))


def small_multiples(panels: Sequence[Callable[[Axes], object]], description: str) -> Chart:
    columns = 4 if len(panels) in (4, 7, 8) or len(panels) > 9 else 3
    return Chart(panels, description, (3.0, 3.75), columns, Margins(0.5, 0.42, 0.1, 0.6))


def estimate_caption(ece: Estimate, confidence_level: float) -> str:
    text = f"ECE {number(ece.value, 3)}"
    if ece.low is not None and ece.high is not None:
        text += f" ({level(confidence_level)} CI {span(ece.low, ece.high, 3)})"
    return text


def noise_caption(ece: Estimate) -> str:
    floor = "" if ece.noise_floor is None else f"Noise floor {number(ece.noise_floor, 3)}"
    return floor if ece.p_value is None else f"{floor}, {p_value(ece.p_value)}"


def draw_frame(ax: Axes, axis_labels: tuple[str, str], caption: Sequence[str], font_size: float) -> None:
    """Square axes, the diagonal and the caption."""
    from matplotlib.transforms import offset_copy

    tidy(ax, font_size)
    ticks = np.linspace(0, 1, 6)
    labels = ["0", "0.2", "0.4", "0.6", "0.8", "1"]
    ax.set(xlim=(-_MARGIN, 1 + _MARGIN), ylim=(STRIP_BOTTOM, 1 + _MARGIN), aspect="equal")
    ax.set_xticks(ticks, labels)
    ax.set_yticks(ticks, labels)
    ax.spines[["left", "bottom"]].set_bounds(0, 1)
    ax.set_xlabel(printable(axis_labels[0]), fontsize=font_size, **AS_TEXT)
    ax.set_ylabel(printable(axis_labels[1]), fontsize=font_size, **AS_TEXT)
    # The ticks' labels are known, so the axes' need not be placed by measuring them.
    figure = ax.get_figure(root=True)
    ax.xaxis.set_label_coords(0.5, 0, offset_copy(ax.transAxes, figure, y=-font_size - 10, units="points"))
    beside = offset_copy(ax.transAxes, figure, x=-1.6 * font_size - 9, units="points")
    ax.yaxis.set_label_coords(0, (0.5 - STRIP_BOTTOM) / (1 + _MARGIN - STRIP_BOTTOM), beside)
    title = "\n".join(printable(line) for line in caption if line)
    ax.set_title(title, loc="left", fontsize=font_size - 0.5, linespacing=1.35, y=1, **AS_TEXT)
    across, along = ticks.repeat(3), np.tile([0, 1, np.nan], len(ticks))
    ax.plot(np.r_[along, across[3:]], np.r_[across, along[3:]], color=GREY, alpha=0.15, linewidth=0.6, zorder=0)
    ax.plot([0, 1], [0, 1], color=GREY, linestyle=(0, (4, 3)), linewidth=1, label="Perfect calibration", zorder=2)


def draw_reliability(
    ax: Axes,
    bins: Sequence[Bin],
    axis_labels: tuple[str, str],
    caption: Sequence[str],
    confidence_level: float,
    small: bool = False,
) -> None:
    font_size = 8.5 if small else 10
    draw_frame(ax, axis_labels, caption, font_size)
    _draw_band(ax, bins, confidence_level)
    says, happens = np.array([(b.confidence, b.accuracy) for b in bins]).T
    crowded = small or len(bins) > 30
    ax.vlines(says, says, happens, color=VERMILION, linewidth=1.1 if crowded else 1.6, label="Gap", zorder=3)
    # A hollow point warns that its bin holds too few rows to read much into.
    thin = np.array([b.n < _THIN for b in bins])
    for rows, fill, label in ((~thin, BLUE, "Bin mean"), (thin, "white", f"Under {_THIN} rows")):
        if rows.any():
            size = 3.5 if crowded else 5
            ax.plot(says[rows], happens[rows], "o", ms=size, mec=BLUE, mfc=fill, label=label, zorder=4, clip_on=False)
    _draw_counts(ax, bins, font_size, small)
    if not small:
        band = np.array([(b.band_low, b.band_high) for b in bins], dtype=float).T
        place_legend(ax, np.tile(says, 4), np.r_[happens, happens, *band], font_size)


def place_legend(ax: Axes, says: np.ndarray, happens: np.ndarray, font_size: float) -> None:
    """In whichever corner off the diagonal holds fewer of the points."""
    above, below = np.sum((says < 0.55) & (happens > 0.66)), np.sum((says > 0.45) & (happens < 0.34))
    legend = ax.legend(
        loc="upper left" if above <= below else "lower right",
        bbox_to_anchor=(0, 0, 1, 1),
        bbox_transform=ax.transData,
        fontsize=font_size - 2,
        edgecolor="none",
        framealpha=0.75,
        handlelength=1.6,
        labelspacing=0.35,
    )
    for text in legend.get_texts():
        text.set(**AS_TEXT)


def _draw_band(ax: Axes, bins: Sequence[Bin], confidence_level: float) -> None:
    """A ribbon through each bin's range under calibration, broken where bins are empty."""
    runs: list[list[Bin]] = []
    for b in bins:
        if b.band_low is not None:
            if not runs or runs[-1][-1].high != b.low:
                runs.append([])
            runs[-1].append(b)
    for run in runs:
        says, low, high = np.array([(b.confidence, b.band_low, b.band_high) for b in run]).T
        ends = max(run[0].low, says[0] - _BAND_OVERHANG), min(run[-1].high, says[-1] + _BAND_OVERHANG)
        across = np.r_[ends[0], says, ends[1]]
        low, high = ((across + np.interp(across, says, side - says)).clip(0, 1) for side in (low, high))
        label = f"{level(confidence_level)} range if calibrated" if run is runs[0] else None
        ax.fill_between(across, low, high, color=BAND, linewidth=0, label=label, zorder=1)


def _compact(count: int) -> str:
    for size, suffix in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if count >= 0.9995 * size:
            return f"{count / size:.{int(count < 9.95 * size)}f}{suffix}"
    return str(count)


def _draw_counts(ax: Axes, bins: Sequence[Bin], font_size: float, small: bool) -> None:
    lows, highs, counts = np.array([(b.low, b.high, b.n) for b in bins]).T
    widths = np.maximum(highs - lows, 0.004)
    heights = np.maximum(counts / counts.max() * STRIP_HEIGHT, 0.004)
    gutter = np.minimum(widths * 0.1, 0.006)
    _draw_bars(ax, highs - widths + gutter / 2, widths - gutter, heights, color=GREY, alpha=0.7)
    labelled = widths >= _NARROWEST_LABELLED
    if small or not labelled.any():  # There is room for only the tallest bar's count, which sets the scale.
        labelled = np.arange(len(bins)) == counts.argmax()
    for x, height, count in zip((highs - widths / 2)[labelled], heights[labelled], counts[labelled], strict=True):
        y = STRIP_BOTTOM + height + 0.004
        ax.text(x, y, _compact(int(count)), fontsize=6.5 if small else 6, color=INK, ha="center", va="bottom")
    label_strip(ax, font_size)


def _draw_bars(ax: Axes, lefts: np.ndarray, widths: np.ndarray, heights: np.ndarray, **style: Any) -> None:
    """As one shape: `ax.bar` takes a millisecond for each."""
    across, up = lefts[:, None] + np.outer(widths, [0, 0, 1, 1]), STRIP_BOTTOM + np.outer(heights, [0, 1, 1, 0])
    ax.fill(across.ravel(), up.ravel(), linewidth=0, **style)


def label_strip(ax: Axes, font_size: float) -> None:
    middle = STRIP_BOTTOM + STRIP_HEIGHT / 2
    ax.text(-0.04, middle, "Rows", fontsize=font_size - 1, rotation=90, ha="right", va="center")


def small_diagram(name: str, report: Report) -> Callable[[Axes], object]:
    """One panel of many: a group's or a model's."""
    confidence_level = report.settings.confidence_level
    caption = [
        shortened(name, 30),
        estimate_caption(report.ece, confidence_level),
        f"n = {report.n:,}; {binning_words(report)}",
    ]
    return lambda ax: draw_reliability(ax, report.bins, axis_labels(report), caption, confidence_level, small=True)


def overlay(reports: Mapping[str, Report], description: str) -> Chart:
    return Chart([lambda ax: _draw_overlay(ax, reports)], description, (4.8, 5.1 + 0.19 * len(reports)))


def _draw_overlay(ax: Axes, reports: Mapping[str, Report]) -> None:
    """Several models on one diagram, with each one's share of rows underneath."""
    first = next(iter(reports.values()))
    sizes = sorted({report.n for report in reports.values()})
    rows = f"{sizes[0]:,}" if len(sizes) == 1 else f"{sizes[0]:,} to {sizes[-1]:,}"
    draw_frame(ax, axis_labels(first), [f"n = {rows}; {first.settings.binning}"], 10)
    tallest, lines = max(b.share for report in reports.values() for b in report.bins), []
    for k, (name, report) in enumerate(reports.items()):
        colour, marker = PALETTE[k % len(PALETTE)], "os^Dv"[k % 5]
        low, high, n, share, says, happens = np.array([astuple(b)[:6] for b in report.bins]).T
        thin, label = (
            n < _THIN,
            f"{shortened(name, 24)}: {estimate_caption(report.ece, report.settings.confidence_level)}",
        )
        lines += ax.plot(
            says[~thin], happens[~thin], marker=marker, ms=4.5, lw=1.2, color=colour, label=label, clip_on=False
        )
        ax.plot(says[thin], happens[thin], marker, ms=4, mec=colour, mfc="white", clip_on=False)
        width = (high - low) * 0.9 / len(reports)
        _draw_bars(ax, low + k * width, width, share / tallest * STRIP_HEIGHT, color=colour)
    label_strip(ax, 10)
    # Labels are given outright: Matplotlib would drop a name that starts with an underscore.
    labels = [str(line.get_label()) for line in lines]
    legend = ax.legend(lines, labels, loc="upper center", bbox_to_anchor=(0.45, -0.11), fontsize=8, frameon=False)
    for text in legend.get_texts():
        text.set(**AS_TEXT)


class CurveSetting(NamedTuple):
    """What surrounds a calibration curve."""

    band: Band | None
    axis_labels: tuple[str, str]
    caption: Sequence[str]
    confidence_level: float


def draw_smooth(ax: Axes, curve: SmoothCurve, setting: CurveSetting) -> None:
    tops = STRIP_BOTTOM + curve.density / curve.density.max() * STRIP_HEIGHT
    ax.fill_between(curve.at, STRIP_BOTTOM, tops, color=GREY, alpha=0.7, linewidth=0)
    _draw_curve(ax, curve.says, curve.happens, "Smoothed", setting)


def draw_isotonic(ax: Axes, fit: IsotonicFit, histogram: Array, setting: CurveSetting) -> None:
    tops = STRIP_BOTTOM + np.maximum(histogram / histogram.max() * STRIP_HEIGHT, 0.004 * (histogram > 0))
    edges = np.linspace(0, 1, len(tops) + 1)
    ax.stairs(tops, edges, baseline=STRIP_BOTTOM, fill=True, color=GREY, alpha=0.7, linewidth=0)
    says = np.column_stack([fit.low, fit.high]).reshape(-1)
    _draw_curve(ax, says, fit.frequency.repeat(2), "Isotonic fit", setting)


def _draw_curve(ax: Axes, says: Array, happens: Array, label: str, setting: CurveSetting) -> None:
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


def draw_net_benefit(ax: Axes, counts: Confusion, caption: str) -> None:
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


def draw_sweep(ax: Axes, sweep: Sequence[SweepPoint]) -> None:
    tidy(ax, 10)
    for strategy, label, colour, marker, nudge in _SCHEMES:
        rows = [
            (p.n_bins, p.ece.value, p.ece.low, p.ece.high, p.ece.noise_floor) for p in sweep if p.strategy == strategy
        ]
        n_bins, value, low, high, floor = np.array(rows, dtype=float).T
        ax.vlines(n_bins * nudge, low, high, color=colour, linewidth=1, alpha=0.6)
        ax.plot(n_bins * nudge, value, marker=marker, markersize=4, color=colour, linewidth=1.2, label=label)
        ax.plot(n_bins * nudge, floor, linestyle=":", color=colour, linewidth=1.2, label="its noise floor")
    ax.set_xscale("log")
    ax.set_xticks(n_bins, [f"{count:.0f}" for count in n_bins])
    ax.minorticks_off()
    ax.set_ylim(0, ax.get_ylim()[1])
    ax.set_xlabel("Number of bins", fontsize=10)
    ax.set_ylabel("ECE, with its interval", fontsize=10)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize=8, frameon=False)


def side_by_side(reports: Mapping[str, Report], what: str, summary: GroupSummary | None = None) -> Chart:
    """The ECE of each group or label."""
    description = f"Each {what}'s ECE, with its interval and noise floor."
    return Chart(
        [lambda ax: _draw_side_by_side(ax, reports, summary)], description, (4.6 if len(reports) <= 12 else 7.5, 3.3)
    )


def _draw_side_by_side(ax: Axes, groups: Mapping[str, Report], summary: GroupSummary | None) -> None:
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
