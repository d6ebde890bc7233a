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
from calibrant.comparison.summaries import AnyReport, ModelSummary, group_order_of, label_reports
from calibrant.evaluation.plots import overlay
from calibrant.evaluation.report import Report
from calibrant.output.canvas import AS_TEXT, BLUE, GREY, INK, PALETTE, tidy
from calibrant.output.document import Chart, Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Models = Mapping[str, ModelSummary]
_NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e-?\d+)?)([kmb](?![a-z]))?", re.IGNORECASE)
_UNITS = {"k": 1e3, "m": 1e6, "b": 1e9}
_MARKERS = "osD^vP"
_MOST_LINES, _MOST_TICKS, _MOST_WRITTEN = 12, 60, 300
_FLOOR: dict[str, Any] = {"linestyle": (0, (1.5, 2)), "linewidth": 1.1}


def figures(models: Models, reports: Mapping[str, AnyReport]) -> dict[str, Callable[[], Chart]]:
    """`reports` has one run of each model."""
    first = label_reports(next(iter(reports.values())))[0]
    interval = f"{level(first.settings.confidence_level)} CI"
    is_by_group = bool(first.groups) and (
        bool(first.group_summary and first.group_summary.trend) or scale_of(list(models)) is None
    )
    by = first.columns.get("by", "Group")
    by_model = partial(_model_chart, models, interval)
    by_group = partial(_group_chart, models, interval, by if isinstance(by, str) else ", ".join(by))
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


def _legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str]) -> None:
    columns = 3 if max(map(len, labels)) <= 18 else 2
    legend = ax.legend(
        handles, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, fontsize=8, frameon=False, borderpad=0
    )
    for text in legend.get_texts():
        text.set(**AS_TEXT)


def _ticks(axis: Any, names: Sequence[str], most: int = _MOST_TICKS, **style: Any) -> None:
    step = -(-len(names) // most)
    axis.set_ticks(range(0, len(names), step), [shortened(name, 24) for name in names[::step]], **style, **AS_TEXT)


def _slant(names: Sequence[str], room: int = 60) -> dict[str, Any]:
    is_crowded = (min(max(map(len, names)), 24) + 1) * len(names) > room
    return {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}


def _model_chart(models: Models, interval: str) -> Chart:
    description = "Each model's ECE, with its interval and noise floor."
    if (scale := scale_of(list(models))) is not None:
        lines = {"ECE": list(models.values())}
        draw = partial(_draw_lines, lines=lines, names=list(models), title=scale[1].capitalize(), interval=interval)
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
    if not (groups := group_order_of(models)):
        raise InputError("this figure needs groups", f"Name them with {option('by', 'COL')}.", argument="figure")
    return groups


def _group_chart(models: Models, interval: str, title: str) -> Chart:
    groups = _groups_of(models)
    if len(models) > _MOST_LINES:
        remedy = f"Choose {option('figure', 'grid')}."
        raise InputError(f"{len(models)} models are too many lines to read", remedy, argument="figure")
    lines = {name: [model.groups.get(group) for group in groups] for name, model in models.items()}
    draw = partial(_draw_lines, lines=lines, names=groups, title=title, interval=interval)
    size = 5.4 if len(groups) <= 12 else 7.5, 3.6 + 0.06 * len(models)
    return Chart([draw], "Each model's ECE in each group, with its interval and noise floor.", size)


def _draw_lines(
    ax: Axes, lines: Mapping[str, Sequence[ModelSummary | None]], names: Sequence[str], title: str, interval: str
) -> None:
    """Names that are on a scale are joined by lines. Others stand side by side."""
    tidy(ax, 10)
    scale, handles = scale_of(names), []
    places = np.arange(len(names)) if scale is None else scale[0]
    order = np.argsort(places)
    for k, points in enumerate(lines.values()):
        colour, (value, low, high, floor) = PALETTE[k % len(PALETTE)], _columns(points)[:, order]
        style: dict[str, Any] = {"color": colour, "marker": _MARKERS[(k + k // len(PALETTE)) % len(_MARKERS)]}
        if scale is None:
            at = places + 0.6 * ((k + 0.5) / len(lines) - 0.5)
            ax.vlines(at, low, high, color=colour, linewidth=1.2)
            handles += ax.plot(at, value, linestyle="", markersize=4, **style)
            ax.plot(at, floor, "_", color=INK, markersize=6)
        else:
            ax.fill_between(places[order], low, high, color=colour, alpha=0.15, linewidth=0)
            handles += ax.plot(places[order], value, linewidth=1.4, markersize=4, **style)
            ax.plot(places[order], floor, color=colour if len(lines) > 1 else INK, **_FLOOR)
    handles += ax.plot([], [], color=INK, **({"marker": "_", "linestyle": ""} if scale is None else _FLOOR))
    if scale is None:
        _ticks(ax.xaxis, names, **_slant(names))
    elif places.max() > 8 * np.median(places) > 0:  # Checkpoints that double would crowd at the left.
        least = places[places > 0].min()
        ax.set_xscale("log") if places.min() > 0 else ax.set_xscale("symlog", linthresh=least, linscale=0.3)
    elif (places == places.round()).all():
        ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.set(ylim=0, ylabel=f"ECE, with its {interval}")
    ax.set_xlabel(shortened(title, 40), **AS_TEXT)
    _legend(ax, handles, [*(shortened(name, 28) for name in lines), "Noise floor"])


def _grid_chart(models: Models) -> Chart:
    groups = _groups_of(models)
    size = min(3.2 + 0.5 * len(groups), 14), min(1.7 + 0.28 * len(models), 12)
    return Chart([partial(_draw_grid, models=models, groups=groups)], "The ECE of each model in each group.", size)


def _draw_grid(ax: Axes, models: Models, groups: Sequence[str]) -> None:
    """A small group's ECE is mostly noise, so only what is surely above 0 is coloured."""
    value, low, _, _ = np.array([_columns([m.groups.get(g) for g in groups]) for m in models.values()]).swapaxes(0, 1)
    is_off = low > 0
    top = float(value[is_off].max(initial=0.01))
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
        marker = _MARKERS[(k + k // len(PALETTE)) % len(_MARKERS) * is_few]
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
