"""Figures of many models: ECE by model, against checkpoint or severity, on a grid of tasks, and against error rate."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant._base.wording import level, shortened
from calibrant.comparison.summaries import AnyReport, ModelSummary, label_reports
from calibrant.data.levels import all_names, as_bands, as_numbers, as_times, crossed_levels, other_levels, short_name
from calibrant.evaluation.plots import overlay
from calibrant.evaluation.report import Report
from calibrant.output.canvas import AS_TEXT, BLUE, GREY, INK, PALETTE, marker_of, tidy
from calibrant.output.document import Chart, Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Models = Mapping[str, ModelSummary]
_NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e-?\d+)?)([kmb](?![a-z]))?", re.IGNORECASE)
_UNITS = {"k": 1e3, "m": 1e6, "b": 1e9}
_MOST_LINES, _MOST_PANELS, _MOST_TICKS, _MOST_WRITTEN = 12, 25, 60, 300
_FLOOR: dict[str, Any] = {"linestyle": (0, (1.5, 2)), "linewidth": 1.1}


def figures(models: Models, reports: Mapping[str, AnyReport]) -> dict[str, Callable[[], Chart]]:
    """`reports` has one run of each model."""
    first = label_reports(next(iter(reports.values())))[0]
    interval = f"{level(first.settings.confidence_level)} CI"
    summary = first.group_summary
    is_by_group = summary is not None and (bool(summary.trend or summary.trends) or scale_of(list(models)) is None)
    by = first.columns.get("by", [])
    by_model = partial(_model_chart, models, interval)
    by_group = partial(_group_chart, models, interval, [by] if isinstance(by, str) else by)
    return {
        "reliability": partial(_diagrams, models, reports),
        "trend": by_group if is_by_group and len(models) <= _MOST_LINES else by_model,
        "models": by_model,
        "groups": by_group,
        "grid": partial(_grid_chart, models),
        "error-rate": partial(_error_chart, models, interval),
    }


def figures_section(charts: Mapping[str, Callable[[], Chart]], n_models: int, has_groups: bool) -> Section:
    names = ["grid"] * has_groups + ["error-rate"] * (n_models > 2)
    return Section("At a glance", [charts[name]() for name in names])


def scale_of(names: Sequence[str]) -> tuple[Array, str] | None:
    """The numbers in three or more names that differ in one number alone, such as step-500; and the word before it."""
    found = [list(_NUMBER.finditer(name)) for name in names]
    if len(names) < 3 or len({_NUMBER.sub("0", name) for name in names}) > 1:
        return None
    values = np.array([[float(m[1]) * _UNITS.get((m[2] or "").lower(), 1) for m in own] for own in found])
    varying = [k for k, column in enumerate(values.T) if len(set(column)) == len(names) and np.isfinite(column).all()]
    if not varying or any(name.startswith("-") for name in names):
        return None
    k = varying[-1]  # Of epoch=3-step=500, the step.
    return values[:, k], "".join(re.findall(r"[^\W\d_]+", names[0][: found[0][k].start()])[-1:])


def _diagrams(models: Models, reports: Mapping[str, AnyReport]) -> Chart:
    single = {
        f"{name}, first run" if models[name].runs > 1 else name: report
        for name, report in reports.items()
        if isinstance(report, Report)
    }
    if not single:
        raise InputError("several labels have no one diagram", "Choose another.", argument="figure")
    return overlay(single, "The models' reliability diagrams, overlaid.")


def _columns(points: Sequence[ModelSummary | None]) -> Array:
    """The ECEs, their limits and their floors, with NaN where there is none."""
    rows = [(None,) * 4 if p is None else (p.ece.mean, p.ece.low, p.ece.high, p.ece.noise_floor) for p in points]
    return np.array(rows, float).T


def _legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], room: int = 75) -> None:
    """`room` is the width in characters."""
    columns = max(room // (max(map(len, labels)) + 7), 1)
    legend = ax.legend(
        handles, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, fontsize=8, frameon=False, borderpad=0
    )
    for text in legend.get_texts():
        text.set(**AS_TEXT)


def _ticks(axis: Any, names: Sequence[str], most: int = _MOST_TICKS, **style: Any) -> None:
    step = -(-len(names) // most)
    axis.set_ticks(range(0, len(names), step), [short_name(name, 24) for name in names[::step]], **style, **AS_TEXT)


def _slant(names: Sequence[str], room: int) -> dict[str, Any]:
    is_crowded = (min(max(map(len, names)), 24) + 1) * len(names) > room
    return {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}


def _model_chart(models: Models, interval: str) -> Chart:
    description = "Each model's ECE, with its interval and noise floor."
    if (scale := scale_of(list(models))) is not None:
        lines = {"ECE": list(models.values())}
        draw = partial(_draw_lines, lines=lines, names=list(models), labels=(scale[1].capitalize(), interval, ""))
        return Chart([draw], description, (5.4, 3.6))
    size = 5.4, 1.3 + 0.28 * min(len(models), _MOST_TICKS)
    return Chart([partial(_draw_models, models=models, interval=interval)], description, size)


def _draw_models(ax: Axes, models: Models, interval: str) -> None:
    tidy(ax, 10)
    (value, low, high, floor), places = _columns(list(models.values())), np.arange(len(models))
    ax.hlines(places, low, high, color=BLUE, linewidth=1.4)
    runs = [(ece, k + 0.22) for k, model in enumerate(models.values()) if model.runs > 1 for ece in model.ece.values]
    series = {
        f"{'Mean ' * bool(runs)}ECE, {interval}": ax.plot(value, places, "o", color=BLUE, markersize=5),
        "Noise floor": ax.plot(floor, places, "|", color=INK, markersize=10),
    }
    if runs:
        series["Each run"] = ax.plot(*zip(*runs, strict=True), ".", color=GREY, markersize=4, alpha=0.8)
    _ticks(ax.yaxis, list(models))
    ax.set(xlim=0, ylim=(len(models) - 0.4, -0.6), xlabel="ECE")
    _legend(ax, [line for (line,) in series.values()], list(series))


def _groups_of(models: Models) -> list[str]:
    if not (groups := all_names(model.groups for model in models.values())):
        raise InputError("this figure needs groups", f"Name them with {option('by', 'COL')}.", argument="figure")
    return groups


def _group_chart(models: Models, interval: str, titles: Sequence[str]) -> Chart:
    """Crossed groups get a panel for each level of the factors that are not on the axis, all on one scale."""
    groups = _groups_of(models)
    if len(models) > _MOST_LINES:
        remedy = f"Choose {option('figure', 'grid')}."
        raise InputError(f"{len(models)} models are too many lines to read", remedy, argument="figure")
    levels = crossed_levels(groups)
    factors = [list(dict.fromkeys(column)) for column in zip(*levels, strict=True)]
    across = max(range(len(factors)), key=lambda k: (_places_of(factors[k]) is not None, k))
    panels: dict[str, dict[str, str]] = {}
    for group, own in zip(groups, levels, strict=True):
        panels.setdefault(other_levels(own, across), {})[own[across]] = group
    if len(panels) > _MOST_PANELS:
        panels, titles = {"": dict(zip(groups, groups, strict=True))}, []
    value, _, high, _ = _columns([own for model in models.values() for own in model.groups.values()])
    draws = [
        partial(
            _draw_lines,
            lines={name: [model.groups.get(group) for group in own.values()] for name, model in models.items()},
            names=list(own),
            labels=(titles[across] if len(titles) == len(factors) else "", interval, heading),
            top=1.05 * float(np.fmax(value, high).max()) or None,
            has_legend=k == 0,
        )
        for k, (heading, own) in enumerate(panels.items())
    ]
    size = (3.4, 3.0) if len(draws) > 1 else (5.4 if len(groups) <= 12 else 7.5, 3.6 + 0.06 * len(models))
    description = "Each model's ECE in each group, with its interval and noise floor."
    return Chart(draws, description, size, columns=2 if len(draws) == 4 else 3 if len(draws) <= 9 else 5)


def _places_of(names: Sequence[str]) -> tuple[Array, bool] | None:
    """Where names stand on a scale, if they do, and whether those numbers can label an axis."""
    if (numbers := as_numbers(names)) is not None:
        return np.array(numbers), True
    if as_bands(names) or as_times(names):
        return np.arange(len(names)), False
    return None if (scale := scale_of(names)) is None else (scale[0], True)


def _draw_lines(
    ax: Axes,
    lines: Mapping[str, Sequence[ModelSummary | None]],
    names: Sequence[str],
    labels: tuple[str, str, str],
    top: float | None = None,
    has_legend: bool = True,
) -> None:
    """Names that are on a scale are joined by lines. `labels` are of the axis, the interval and the panel."""
    tidy(ax, 10)
    scale, handles = _places_of(names), []
    places, is_numeric = scale or (np.arange(len(names)), False)
    order, is_log = np.argsort(places), is_numeric and places.min() >= 0 and places.max() > 4 * np.median(places) > 0
    step = 0 if is_log or len(names) < 2 else np.diff(places[order]).min() * (0.6 if scale is None else 0.25)
    for k, points in enumerate(lines.values()):
        colour, (value, low, high, floor) = PALETTE[k % len(PALETTE)], _columns(points)[:, order]
        style: dict[str, Any] = {"color": colour, "marker": marker_of(k)}
        at = places[order] + step * ((k + 0.5) / len(lines) - 0.5)
        if scale is not None and len(lines) == 1:
            ax.fill_between(at, low, high, color=colour, alpha=0.15, linewidth=0)
        else:
            ax.vlines(at, low, high, color=colour, linewidth=1, alpha=0.7)
        handles += ax.plot(at, value, linewidth=1.4 * (scale is not None), markersize=4, **style)
        floor_style = _FLOOR if scale else {"marker": "_", "linestyle": ""}
        ax.plot(at, floor, color=colour if scale and len(lines) > 1 else INK, **floor_style)
    handles += ax.plot([], [], color=INK, **floor_style)
    if not is_numeric:
        _ticks(ax.xaxis, names, 30, **_slant(names, 40 if labels[2] else 76))
    elif is_log:  # Checkpoints that double would crowd at the left.
        least = places[places > 0].min()
        ax.set_xscale("log") if places.min() > 0 else ax.set_xscale("symlog", linthresh=least, linscale=0.3)
    elif (places == places.round()).all():
        ax.xaxis.get_major_locator().set_params(integer=True, nbins=6)  # type: ignore[call-arg]
    ax.set(ylim=(0, top), ylabel=f"ECE, with its {labels[1]}")
    ax.set_xlabel(shortened(labels[0], 40), **AS_TEXT)
    ax.text(0.03, 0.99, shortened(labels[2], 36), transform=ax.transAxes, va="top", size=10, weight="bold", **AS_TEXT)
    if has_legend:
        _legend(ax, handles, [*(shortened(name, 28) for name in lines), "Noise floor"], 42 if labels[2] else 75)


def _grid_chart(models: Models) -> Chart:
    groups = _groups_of(models)
    size = min(3.2 + 0.5 * len(groups), 14), min(1.7 + 0.28 * len(models), 12)
    return Chart([partial(_draw_grid, models=models, groups=groups)], "The ECE of each model in each group.", size)


def _draw_grid(ax: Axes, models: Models, groups: Sequence[str]) -> None:
    """A small group's ECE is mostly noise, so only what is surely above 0 is coloured."""
    value, low, _, _ = np.array([_columns([m.groups.get(g) for g in groups]) for m in models.values()]).swapaxes(0, 1)
    is_off = low > 0
    top = float(np.nanmax(value[is_off] if is_off.any() else value)) or 1.0
    ax.imshow(np.where(np.isnan(value), np.nan, 0.1), cmap="Greys", vmin=0, vmax=1, aspect="auto")
    image = ax.imshow(np.where(is_off, value, np.nan), cmap="YlOrRd", vmin=0, vmax=top, aspect="auto")
    for (row, column), ece in np.ndenumerate(value) if value.size <= _MOST_WRITTEN and len(groups) <= 24 else ():
        colour = "white" if is_off[row, column] and ece > 0.65 * top else INK
        ax.text(column, row, "" if math.isnan(ece) else f"{ece:.3f}", ha="center", va="center", size=7.5, color=colour)
    _ticks(ax.xaxis, groups, **_slant(groups, 7 * min(len(groups), 22)))
    _ticks(ax.yaxis, list(models))
    ax.tick_params(labelsize=8, length=0)
    ax.spines[:].set_visible(False)
    ax.grid(False)
    ax.set_title("ECE. Grey: its interval reaches 0, or there is none.", loc="left", fontsize=9)
    ax.figure.colorbar(image, ax=ax, fraction=0.05, pad=0.02).ax.tick_params(labelsize=8)


def _error_chart(models: Models, interval: str) -> Chart:
    draw = partial(_draw_errors, models=models, interval=interval)
    return Chart([draw], "The ECE against the error rate, which a calibrated model need not have low.", (5.4, 4.2))


def _draw_errors(ax: Axes, models: Models, interval: str) -> None:
    """A few models are drawn with their groups. Of many, the first, last, best and worst are named."""
    tidy(ax, 10)
    is_few, handles = len(models) <= _MOST_LINES, []
    for k, (name, model) in enumerate(models.items()):
        points = list(model.groups.values()) if is_few and model.groups else [model]
        errors, (value, low, high, floor) = [1 - point.accuracy.mean for point in points], _columns(points)
        colour = PALETTE[k % len(PALETTE)] if is_few else BLUE
        marker = marker_of(k if is_few else 0)
        ax.vlines(errors, low, high, color=colour, linewidth=1, alpha=0.5)
        handles += ax.plot(errors, value, marker, color=colour, markersize=5)
        floors = ax.plot(errors, floor, "_", color=INK, markersize=7)
        eces = [own.ece.mean for own in models.values()]
        if not is_few and k in (0, len(models) - 1, np.argmin(eces), np.argmax(eces)):
            ax.annotate(
                shortened(name, 24), (errors[0], value[0]), (4, 4), textcoords="offset points", size=8, **AS_TEXT
            )
    labels = [shortened(name, 28) for name in models] if is_few else ["A model"]
    ax.set(ylim=0, xlabel="Error rate", ylabel=f"ECE, with its {interval}")
    _legend(ax, [*handles[: len(labels)], *floors], [*labels, "Noise floor"])
