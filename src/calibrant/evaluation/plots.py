"""A report's charts: reliability diagrams with their captions, the decision curve, and ECEs side by side."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant._base.wording import level, number, p_value, shortened, span
from calibrant.data.levels import short_name
from calibrant.evaluation.diagrams import Frame, axis_for, draw_bins, draw_overlay
from calibrant.evaluation.parts import Bin, Estimate, GroupSummary, SweepPoint
from calibrant.evaluation.phrases import axis_labels, binning_words, row_count
from calibrant.evaluation.scales import Reliability, reliability_of, scale_of
from calibrant.output.axis import Axis
from calibrant.output.canvas import AS_TEXT, BLUE, GREY, INK, VERMILION, tidy
from calibrant.output.document import AUTO, Chart, Margins, Zoom, Zoomable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibrant.evaluation.report import Report


DIAGRAM_SIZE = 4.4, 5.7
MOST_DIAGRAMS = 12

SWEEP_SIZE = 4.3, 3.3
_SCHEMES = (("uniform", "Equal width", BLUE, "o", ":", 0.97), ("quantile", "Equal mass", VERMILION, "s", "-.", 1.03))

_MOST_NAMES_ACROSS, _MOST_NAMES_DOWN = 48, 100


def diagram(panel: Zoomable, description: str) -> Chart:
    return Chart([panel], description, DIAGRAM_SIZE, margins=Margins(0.8, 0.52, 0.2, 0.64))


def small_multiples(panels: Sequence[Callable[[Axes], object]], description: str) -> Chart:
    columns = 4 if len(panels) in (4, 7, 8) or len(panels) > 9 else 3
    return Chart(panels, description, (3.2, 3.85), columns, Margins(0.7, 0.42, 0.2, 0.6), are_alike=True)


def estimate_caption(ece: Estimate, confidence_level: float) -> str:
    text = f"ECE {number(ece.value, 3)}"
    if ece.low is not None and ece.high is not None:
        text += f" ({level(confidence_level)} CI {span(ece.low, ece.high, 3)})"
    return text


def noise_caption(report: Report) -> str:
    """With the verdict's p-value, since the ECE's own can reassure under a plain fault."""
    floor = "" if report.ece.noise_floor is None else f"Noise floor {number(report.ece.noise_floor, 3)}"
    return floor if report.p_value is None else f"{floor}; verdict {p_value(report.p_value)}"


def draw_reliability(
    ax: Axes,
    zoom: Zoom = AUTO,
    *,
    bins: Sequence[Bin],
    axis_labels: tuple[str, str],
    caption: Sequence[str],
    confidence_level: float,
    small: bool = False,
) -> None:
    """A diagram of just these bins."""
    axis = axis_for(bins, "linear" if zoom.scale == "auto" else zoom.scale, zoom.limits)
    draw_bins(ax, bins, Frame(axis, axis_labels, caption, confidence_level), small)


def report_diagram(report: Report, heading: str = "", peers: Sequence[Report] = (), small: bool = False) -> Zoomable:
    """A report's reliability diagram. It shares its axes with those of its `peers`, which include it."""
    confidence_level = report.settings.confidence_level

    def draw(ax: Axes, zoom: Zoom) -> None:
        zoom, axis = _shared_axis(peers or [report], zoom)
        shown = reliability_of(report, zoom)
        rows = f"n = {row_count(report):,}{', weighted' * report.settings.weighted}"
        caption = [
            heading,
            estimate_caption(report.ece, confidence_level),
            "" if small else noise_caption(report),
            f"{rows}; {_whose_bins(binning_words(report), shown)}",
        ]
        draw_bins(ax, shown.bins, Frame(axis, axis_labels(report), caption, confidence_level), small)

    return Zoomable(draw)


def _whose_bins(binning: str, shown: Reliability) -> str:
    return f"ECE on {binning}" if shown.is_rebinned else binning


def _shared_axis(reports: Sequence[Report], zoom: Zoom) -> tuple[Zoom, Axis]:
    """One scale for them all: the one that suits at least half, where logit serves for log too."""
    scales = [scale for report in reports if (scale := scale_of(report, zoom)) != "linear"]
    scale = "linear" if 2 * len(scales) < len(reports) else "logit" if "logit" in scales else scales[0]
    zoom = Zoom(scale, zoom.limits)
    return zoom, axis_for([b for report in reports for b in reliability_of(report, zoom).bins], scale, zoom.limits)


def small_diagram(name: str, report: Report, peers: Sequence[Report] = ()) -> Zoomable:
    """One panel of many: a group's or a model's."""
    return report_diagram(report, shortened(name, 30), peers, small=True)


def overlay(reports: Mapping[str, Report], description: str) -> Chart:
    def draw(ax: Axes, zoom: Zoom) -> None:
        zoom, axis = _shared_axis(list(reports.values()), zoom)
        first, shown = next(iter(reports.values())), [reliability_of(report, zoom) for report in reports.values()]
        sizes, confidence_level = sorted({report.n for report in reports.values()}), first.settings.confidence_level
        rows = f"{sizes[0]:,}" if len(sizes) == 1 else f"{sizes[0]:,} to {sizes[-1]:,}"
        caption = [f"n = {rows}; {_whose_bins(str(first.settings.binning), shown[0])}"]
        labels = [f"{shortened(name, 24)}: {estimate_caption(r.ece, confidence_level)}" for name, r in reports.items()]
        draw_overlay(
            ax, [own.bins for own in shown], labels, Frame(axis, axis_labels(first), caption, confidence_level)
        )

    return Chart([Zoomable(draw)], description, (4.8, 5.1 + 0.19 * len(reports)))


def _legend_above(ax: Axes, columns: int) -> None:
    style: dict[str, Any] = {"fontsize": 8, "frameon": False, "borderaxespad": 0.2, "columnspacing": 1}
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=columns, handlelength=1.6, **style)


def draw_sweep(ax: Axes, sweep: Sequence[SweepPoint]) -> None:
    tidy(ax, 10)
    for strategy, label, colour, marker, dashes, nudge in _SCHEMES:
        rows = [
            (p.n_bins, p.ece.value, p.ece.low, p.ece.high, p.ece.noise_floor) for p in sweep if p.strategy == strategy
        ]
        n_bins, value, low, high, floor = np.array(rows, dtype=float).T
        ax.vlines(n_bins * nudge, low, high, color=colour, linewidth=1, alpha=0.6)
        ax.plot(n_bins * nudge, value, marker=marker, markersize=4, color=colour, linewidth=1.2, label=label)
        ax.plot(n_bins * nudge, floor, linestyle=dashes, color=colour, linewidth=1.2, label="its noise floor")
    ax.set_xscale("log")
    ax.set_xticks(n_bins, [f"{count:.0f}" for count in n_bins])
    ax.minorticks_off()
    ax.set_ylim(0, ax.get_ylim()[1])
    ax.set_xlabel("Number of bins", fontsize=10)
    ax.set_ylabel("ECE, with its interval", fontsize=10)
    _legend_above(ax, columns=2)


def side_by_side(reports: Mapping[str, Report], what: str, summary: GroupSummary | None = None) -> Chart:
    """The ECE of each group or label."""
    description = f"Each {what}'s ECE, with its interval and noise floor."
    # Groups in time run across, as a trend is read. Others are listed down, where their names have room.
    is_across = bool(summary and summary.trend)
    across = 4.6 if len(reports) <= 12 else 7.5, 3.5
    down = 4.8, 1.3 + 0.18 * min(len(reports), _MOST_NAMES_DOWN)
    return Chart(
        [lambda ax: _draw_side_by_side(ax, reports, summary, is_across)], description, across if is_across else down
    )


def _draw_side_by_side(ax: Axes, groups: Mapping[str, Report], summary: GroupSummary | None, is_across: bool) -> None:
    tidy(ax, 10)
    rows = [(r.ece.value, r.ece.low, r.ece.high, r.ece.noise_floor) for r in groups.values()]
    value, low, high, floor = np.array(rows, dtype=float).T
    places, is_small = (
        np.arange(len(groups)),
        np.array([bool(summary and summary.verdicts[n].too_small) for n in groups]),
    )
    is_worst, size = np.array([name == (summary and summary.worst) for name in groups]), 5 if len(groups) <= 60 else 2
    confidence_level = next(iter(groups.values())).settings.confidence_level
    (ax.vlines if is_across else ax.hlines)(
        places[~is_small], low[~is_small], high[~is_small], color=BLUE, linewidth=size / 4
    )
    if is_across:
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
            {"marker": "^" if is_across else ">", "color": GREY, "mfc": "white", "label": "Too small, off scale"},
        ),
        (
            ~is_small,
            floor,
            {"marker": "_" if is_across else "|", "markersize": 2 * size, "color": INK, "label": "Noise floor"},
        ),
    ]
    for chosen, heights, style in series:
        if chosen.any():
            style.setdefault("markersize", size)
            points = (places[chosen], heights[chosen]) if is_across else (heights[chosen], places[chosen])
            ax.plot(*points, linestyle="", clip_on=False, **style)
    step = -(-len(groups) // (_MOST_NAMES_ACROSS if is_across else _MOST_NAMES_DOWN))
    names = [short_name(name, 24) for name in groups][::step]
    if is_across:
        angle = 0 if max(map(len, names)) * len(names) <= 55 else 90
        ax.set_xticks(places[::step], names, rotation=angle, **AS_TEXT)
        ax.set(xlim=(-0.6, len(groups) - 0.4), ylim=(0, top), ylabel="ECE")
    else:
        ax.set_yticks(places[::step], names, **AS_TEXT)
        ax.set(ylim=(len(groups) - 0.4, -0.6), xlim=(0, top), xlabel="ECE")
        ax.grid(axis="y", color=GREY, alpha=0.15, linewidth=0.6)
        ax.set_axisbelow(True)
    _legend_above(ax, columns=3)
