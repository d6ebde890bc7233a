"""The figures of one or several risk models: the calibration curve, the decision curve and the sites' forest plot."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant._base.wording import level, percent, shortened
from calibrant.data.rows import Levels
from calibrant.data.scores import FLOAT64
from calibrant.evaluation.diagrams import STRIP_BOTTOM, STRIP_HEIGHT, Frame, draw_bars, draw_frame, legend_below
from calibrant.evaluation.risk_figures import bracketed, counts_words, figures_of, risk_of
from calibrant.evaluation.scales import scale_of
from calibrant.output.axis import Axis
from calibrant.output.canvas import AS_TEXT, BAND, BLUE, GREY, INK, PALETTE, VERMILION, tidy
from calibrant.output.document import Chart, Zoom, Zoomable
from calibrant.stats.flexible import TRIMMED, CalibrationCurve
from calibrant.stats.influence import balanced_quantiles
from calibrant.stats.risk import confusion

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibrant.evaluation.report import Report
    from calibrant.evaluation.sites import Sites

_FONT_SIZE = 10
_DASHES: tuple[Any, ...] = ("-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)), (0, (2.5, 1, 1, 1, 1, 1)))
_MOST_BANDS = 3
_CROWDED = 0.06  # Of a linear axis. With half of the rows this near an end, another scale shows more.
_BARS = 50
_ON_THE_CURVE = "intercept", "slope", "auroc"
_MOST_SITES = 60


def _style(k: int) -> dict[str, Any]:
    """Lines differ in their dashes too, for print in grey."""
    return {"color": PALETTE[k % len(PALETTE)], "linestyle": _DASHES[k % len(_DASHES)]}


def _points(report: Report) -> Levels:
    risk_of(report)
    assert report.unbinned is not None
    return report.unbinned._points


def _rounded_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(max(value, 1e-12)))
    return min(round(math.ceil(value / unit - 1e-9) * unit, 14) or 1.0, 1.0)


def _axis(reports: Mapping[str, Report], zoom: Zoom, heights: Array) -> Axis:
    """It ends where the risks do, or the `heights` to be drawn. Unasked, it is linear if that shows the risks apart."""
    shares, scale = np.array([TRIMMED, 0.25, 0.75, 1 - TRIMMED]), zoom.scale
    quantiles = np.array([balanced_quantiles(_points(report), shares) for report in reports.values()])
    high = _rounded_up(float(np.append(quantiles, heights).max()))
    if scale == "auto":
        is_crowded = quantiles[:, 2].max() < _CROWDED * high or quantiles[:, 1].min() > 1 - _CROWDED
        scale = scale_of(next(iter(reports.values())), zoom) if is_crowded else "linear"
    if scale == "linear":
        return Axis(scale, *zoom.limits or (0.0, 1.0 if high > 0.8 else high))
    return Axis.showing(np.append(quantiles, heights), scale, zoom.limits)


def _rows_caption(reports: Mapping[str, Report]) -> str:
    counts = {counts_words(report) for report in reports.values()}
    return counts.pop() if len(counts) == 1 else "Each model on its own rows"


def curve_chart(reports: Mapping[str, Report]) -> Chart:
    """The calibration curve of one risk model, or those of several."""
    for report in reports.values():
        risk_of(report)

    def draw(ax: Axes, zoom: Zoom) -> None:
        curves = {name: risk_of(report).calibration_curve() for name, report in reports.items()}
        heights = np.concatenate([[0], *(curve.observed for curve in curves.values() if curve)])
        tenths = _tenths(next(iter(reports.values())))
        axis = _axis(reports, zoom, np.append(heights, tenths[1]))
        confidence_level = next(iter(reports.values())).settings.confidence_level
        caption = _rows_caption(reports) + f"; {level(confidence_level)} CIs" * (len(reports) > 1)
        frame = Frame(axis, ("Predicted risk", "Observed risk"), [caption], confidence_level)
        draw_frame(ax, frame, _FONT_SIZE, strip="")
        _name_outcomes(ax, axis)
        if len(reports) > 1:
            _draw_several(ax, frame, reports, curves)
        else:
            _draw_one(ax, frame, next(iter(reports.values())), next(iter(curves.values())))

    description = "Calibration curve: the observed risk against the predicted, with the risks by outcome underneath."
    return Chart([Zoomable(draw)], description, (4.4, 5.5) if len(reports) == 1 else (4.8, 5.6 + 0.32 * len(reports)))


def _tenths(report: Report) -> Array:
    """`[predicted or observed, group]`. These have every row, also those that the curve leaves out."""
    totals = risk_of(report)._pooled.deciles
    return np.array([totals.confidence, totals.frequency])[:, totals.rows > 0]


def _draw_one(ax: Axes, frame: Frame, report: Report, curve: CalibrationCurve | None) -> None:
    axis, interval = frame.axis, f"{level(frame.confidence_level)} CI"
    if curve is not None:
        _draw_line(ax, axis, curve, color=BLUE, label="Calibration curve")
        _draw_band(ax, axis, curve, color=BAND, label=f"{interval} of the curve")
    across, up = _tenths(report)
    is_shown = (axis.clip(across) == across) & (axis.clip(up) == up)
    style: dict[str, Any] = {"ms": 3.5, "mec": INK, "mfc": "white", "mew": 0.8, "zorder": 5, "clip_on": False}
    ax.plot(across[is_shown], up[is_shown], "o", label="Tenths of risk" if len(up) == 10 else "Groups by risk", **style)
    edges, (down, rising) = _strip(report, axis)
    for heights, colour in ((rising, INK), (-down, GREY)):
        draw_bars(ax, axis, edges[:-1], 0.8 * np.diff(edges), heights, STRIP_HEIGHT / 2, color=colour)
    figures = figures_of(report)
    lines = [f"{figures[key].short_name} {bracketed(figures[key], 2)}" for key in _ON_THE_CURVE]
    # The text takes the corner that the marks keep further from.
    across, up = axis.place([across, up] if curve is None else np.c_[[across, up], [curve.predicted, curve.observed]])
    is_top = up[across < 0.65].max(initial=0) <= max(0.78, 1 - up[across > 0.35].min(initial=1))
    x, y = axis.at([0.03, 0.98] if is_top else [0.98, 0.03])
    corner: dict[str, Any] = {"ha": "left", "va": "top"} if is_top else {"ha": "right", "va": "bottom"}
    ax.text(x, y, "\n".join(lines), fontsize=_FONT_SIZE - 1.5, linespacing=1.35, zorder=6, **corner, **AS_TEXT)
    legend_below(ax)


def _draw_several(
    ax: Axes, frame: Frame, reports: Mapping[str, Report], curves: Mapping[str, CalibrationCurve | None]
) -> None:
    from matplotlib.lines import Line2D

    axis, lines, labels = frame.axis, [], []
    for k, (name, report) in enumerate(reports.items()):
        if (curve := curves[name]) is not None:
            _draw_line(ax, axis, curve, **_style(k))
            if len(reports) <= _MOST_BANDS:
                _draw_band(ax, axis, curve, color=_style(k)["color"], alpha=0.18)
        edges, (down, rising) = _strip(report, axis, _BARS // 2)
        for heights in (rising, -down):
            outline = axis.at(STRIP_BOTTOM + STRIP_HEIGHT / 2 + heights)
            ax.plot(axis.at((edges[1:] + edges[:-1]) / 2), outline, linewidth=0.9, **_style(k))
        figures = figures_of(report)
        intercept, slope, area = (bracketed(figures[key], 2) for key in _ON_THE_CURVE)
        lines.append(Line2D([], [], linewidth=1.8, **_style(k)))
        labels.append(f"{shortened(name, 24)}{' (no curve fits)' * (curve is None)}: c-statistic {area}")
        labels[-1] += f"\nintercept {intercept}, slope {slope}"
    ax.plot([axis.low, axis.high], axis.at([STRIP_BOTTOM + STRIP_HEIGHT / 2] * 2), color=GREY, linewidth=0.5)
    legend_below(ax, lines, labels, columns=1, handle=3)


def _draw_line(ax: Axes, axis: Axis, curve: CalibrationCurve, **style: Any) -> None:
    is_shown = (axis.clip(curve.predicted) == curve.predicted) & (axis.clip(curve.observed) == curve.observed)
    ax.plot(curve.predicted, np.where(is_shown, curve.observed, np.nan), linewidth=1.8, zorder=4, **style)


def _draw_band(ax: Axes, axis: Axis, curve: CalibrationCurve, **style: Any) -> None:
    if curve.low is not None:
        is_shown, limits = axis.clip(curve.predicted) == curve.predicted, axis.clip([curve.low, curve.high])
        ax.fill_between(curve.predicted[is_shown], *limits[:, is_shown], linewidth=0, zorder=1, **style)


def _strip(report: Report, axis: Axis, bars: int = _BARS) -> tuple[Array, Array]:
    """The edges along the axis, and each outcome's heights, each on its own scale."""
    values, *weights = _points(report)
    is_shown = (axis.clip(values) == values) | (values == 0) | (values == 1) * (axis.scale == "logit")
    counts = np.array([np.histogram(axis.place(values), bars, (0, 1), weights=own * is_shown)[0] for own in weights])
    heights = counts / counts.max(axis=1, keepdims=True).clip(min=1e-300) * STRIP_HEIGHT * 0.5
    return np.linspace(0, 1, bars + 1), np.maximum(heights, 0.003 * (counts > 0))


def _name_outcomes(ax: Axes, axis: Axis) -> None:
    for name, share in (("Event", 0.8), ("No event", 0.2)):
        x, y = axis.at([-0.025, STRIP_BOTTOM + share * STRIP_HEIGHT])
        ax.text(x, y, name, fontsize=_FONT_SIZE - 2.5, ha="right", va="center")


def decision_chart(reports: Mapping[str, Report]) -> Chart:
    """The decision curve of one risk model, or those of several."""
    for report in reports.values():
        risk_of(report)
    first = next(iter(reports.values()))
    rates = sorted({percent(report.observed_rate) for report in reports.values()})
    names = [shortened(name, 24) for name in reports] if len(reports) > 1 else ["Refer by the model"]

    def draw(ax: Axes, zoom: Zoom) -> None:
        axis = _axis(reports, zoom, np.zeros(1))
        at = np.union1d(axis.at(np.arange(100) / 100), np.arange(100) / 100 * (axis.scale == "linear"))
        tidy(ax, _FONT_SIZE)
        counts, lines = [confusion(_points(report), at, FLOAT64) for report in reports.values()], []
        for k, (own, name) in enumerate(zip(counts, names, strict=True)):
            lines += ax.plot(at, own.net_benefit, linewidth=1.8, zorder=3, label=name, **_style(k))
        lines += ax.plot(at, counts[0].net_benefit_of_all, color=GREY, linewidth=1, dashes=(2, 1.5), label="Refer all")
        lines.append(ax.axhline(0, color=INK, linewidth=0.8, label="Refer none"))
        most = max(report.observed_rate for report in reports.values()) or 0.1  # No rule can beat the prevalence.
        ax.set(xscale=axis.scale, xlim=(axis.low, axis.high), ylim=(-0.2 * most, 1.08 * most))
        ax.set_xticks(*axis.ticks(36))
        ax.minorticks_off()
        ax.set_xlabel("Risk threshold" + f" ({axis.scale} scale)" * (axis.scale != "linear"), fontsize=_FONT_SIZE)
        ax.set_ylabel("Net benefit", fontsize=_FONT_SIZE)
        ax.set_title(_rows_caption(reports), loc="left", fontsize=_FONT_SIZE - 0.5, **AS_TEXT)
        everyone = "Refer all" if len(rates) == 1 else f"Refer all, on the rows of {names[0]}"
        legend_below(ax, lines, [*names, everyone, "Refer none"], columns=3 if len(names) == 1 else 2, handle=2.4)

    description = f"Net benefit against the risk threshold. The observed risk is {percent(first.observed_rate)}."
    return Chart([Zoomable(draw)], description, (4.4, 3.7 + 0.18 * (len(reports) // 2)))


def forest_chart(report: Report) -> Chart:
    """Each site's intercept, their mean, and the range at a new site."""
    if (sites := report.sites) is None:
        raise InputError("this report has no sites", f"Pass {option('sites', 'COL')}.")
    size = 4.8, 2.0 + 0.15 * min(len(sites.rows), _MOST_SITES)
    description = "Forest plot of each site's calibration intercept, with the range to expect at a new site."
    return Chart([lambda ax: _draw_forest(ax, sites, report.settings.confidence_level)], description, size)


def _draw_forest(ax: Axes, sites: Sites, confidence_level: float) -> None:
    shift, largest = sites.intercept, sorted(sites.rows, key=lambda name: -sites.rows[name])[:_MOST_SITES]
    names = sorted(largest, key=lambda name: -shift.estimates[name].value)
    value, low, high, own = np.array([tuple(vars(shift.estimates[name]).values()) for name in names], float).T
    places, mean_at, new_at = np.arange(len(names)), len(names) + 0.6, len(names) + 1.8
    tidy(ax, _FONT_SIZE - 1)
    ax.axvspan(shift.low, shift.high, color=BAND, alpha=0.45, linewidth=0)
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.hlines(places, low, high, color=BLUE, linewidth=1.1)
    ax.plot(value, places, "s", color=BLUE, ms=3.5, label=f"Shrunken, {level(confidence_level)} interval")
    ax.plot(own, places, "o", mec=INK, mfc="none", mew=0.7, ms=3.5, label="Site alone")
    ax.fill([shift.mean_low, shift.mean, shift.mean_high, shift.mean], mean_at + np.array([0, -0.4, 0, 0.4]), color=INK)
    ax.hlines(new_at, shift.low, shift.high, color=VERMILION, linewidth=3.5)
    labels = [f"{shortened(name, 16)} ({sites.events[name]:,}/{sites.rows[name]:,})" for name in names]
    ax.set_yticks([*places, mean_at, new_at], [*labels, "Mean of sites", "A new site"], fontsize=7.5, **AS_TEXT)
    ax.tick_params(axis="y", length=0)
    ax.set_ylim(new_at + 0.9, -0.9)
    ax.set_xlabel("Intercept (below 0: risks too high)", fontsize=_FONT_SIZE - 1)
    shown = "Site" if len(names) == len(sites.rows) else f"The {len(names)} largest of {len(sites.rows):,} sites"
    ax.set_ylabel(f"{shown} (events/rows)", fontsize=_FONT_SIZE - 1)
    title = f"Mean {shift.mean:.2f} ({shift.mean_low:.2f} to {shift.mean_high:.2f})"
    ax.set_title(f"{title}\nNew site {shift.low:.2f} to {shift.high:.2f}", loc="left", fontsize=_FONT_SIZE - 1)
    legend_below(ax)
