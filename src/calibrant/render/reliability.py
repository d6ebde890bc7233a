"""The reliability diagram."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant.predictions.text import level, number, p_value, printable, shortened, span
from calibrant.render.canvas import AS_TEXT, BAND, BLUE, GREY, INK, PALETTE, VERMILION, tidy
from calibrant.render.document import Chart, Margins
from calibrant.render.words import axis_labels, binning_words
from calibrant.report.report import Bin, Estimate, Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SIZE = 4.3, 5.3
MOST_DIAGRAMS = 12

# The counts sit below 0 on the diagram's own axes, so the whole fits in any `ax` that it is given.
STRIP_BOTTOM, STRIP_HEIGHT = -0.23, 0.15
_NARROWEST_LABELLED = 0.049
_THIN = 10
_MARGIN = 0.015
_BAND_OVERHANG = 0.02


def diagram(draw: Callable[["Axes"], object], description: str) -> Chart:
    return Chart([draw], description, SIZE, margins=Margins(0.6, 0.48, 0.12, 0.64))


def small_multiples(panels: Sequence[Callable[["Axes"], object]], description: str) -> Chart:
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


def draw_frame(ax: "Axes", axis_labels: tuple[str, str], caption: Sequence[str], font_size: float) -> None:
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
    ax: "Axes",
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


def place_legend(ax: "Axes", says: np.ndarray, happens: np.ndarray, font_size: float) -> None:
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


def _draw_band(ax: "Axes", bins: Sequence[Bin], confidence_level: float) -> None:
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


def _draw_counts(ax: "Axes", bins: Sequence[Bin], font_size: float, small: bool) -> None:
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


def _draw_bars(ax: "Axes", lefts: np.ndarray, widths: np.ndarray, heights: np.ndarray, **style: Any) -> None:
    """As one shape: `ax.bar` takes a millisecond for each."""
    across, up = lefts[:, None] + np.outer(widths, [0, 0, 1, 1]), STRIP_BOTTOM + np.outer(heights, [0, 1, 1, 0])
    ax.fill(across.ravel(), up.ravel(), linewidth=0, **style)


def label_strip(ax: "Axes", font_size: float) -> None:
    middle = STRIP_BOTTOM + STRIP_HEIGHT / 2
    ax.text(-0.04, middle, "Rows", fontsize=font_size - 1, rotation=90, ha="right", va="center")


def small_diagram(name: str, report: Report) -> Callable[["Axes"], object]:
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


def _draw_overlay(ax: "Axes", reports: Mapping[str, Report]) -> None:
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
