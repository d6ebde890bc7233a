"""Charts onto Matplotlib figures and into files, leaving the global style as it was."""

import dataclasses
import io
import math
import os
import threading
import warnings
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from calibrant._base.errors import InputError, check_choice
from calibrant._base.paths import house_matplotlib, replacing
from calibrant._base.types import PathLike
from calibrant.output.document import AUTO, Chart, Margins, Scale, Zoom, Zoomable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, VERMILION, GREEN, PINK, ORANGE, SKY = PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
INK, GREY, BAND = "#1C2430", "#7A8591", "#C3DCEE"

# For any text that a user supplied: "$" must not start a formula.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

# Dates are left out, so the same report gives the same bytes. Run lengths pack flat colours well, and fastest.
_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"pil_kwargs": {"compress_type": zlib.Z_RLE}},
    "svg": {"metadata": {"Date": None}},
    "pdf": {"metadata": {"CreationDate": None}},
    "tif": {"pil_kwargs": {"compression": "tiff_lzw"}},
    "tiff": {"pil_kwargs": {"compression": "tiff_lzw"}},
}
_SMALLEST_FONT = 6
_WIDE_ENOUGH = 2.8  # Inches, for any panel's caption in that font.
_LEAST_INCHES, _MOST_INCHES = 1, 40
_DRAWING = threading.RLock()  # Matplotlib's settings, fonts and parsers are shared by all threads.

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_DRAWING.acquire, after_in_parent=_DRAWING.release, after_in_child=_DRAWING.release)


def marker_of(k: int) -> str:
    """The marker of the k-th line. Lines of one colour differ in it, and so do the first six in grey."""
    return "osD^vP"[(k + k // len(PALETTE)) % 6]


def file_format(path: PathLike) -> str:
    suffix = Path(path).suffix.lower().lstrip(".")
    if suffix not in _OPTIONS:
        raise InputError(
            "a figure is written as .png, .svg, .pdf or .tiff", "Use one of those endings.", place=str(path)
        )
    return suffix


def checked_zoom(scale: Literal["auto", Scale], limits: Sequence[float] | None) -> Zoom:
    check_choice("scale", scale, ("auto", "linear", "log", "logit"))
    if limits is None:
        return Zoom(scale)
    if (pair := _pair(limits)) is None or not 0 <= pair[0] < pair[1] <= 1:
        raise InputError("they must be two probabilities, the lower first", "Give 0 and 0.05, say.", argument="limits")
    return Zoom(scale, pair)


def checked_size(size: Sequence[float] | None) -> tuple[float, float] | None:
    if size is None:
        return None
    if (pair := _pair(size)) is None or not all(_LEAST_INCHES <= side <= _MOST_INCHES for side in pair):
        problem = f"it must be a width and a height, from {_LEAST_INCHES} to {_MOST_INCHES} inches"
        raise InputError(problem, "A journal's column is about 3.4 wide.", argument="size")
    return pair


def _pair(given: Any) -> tuple[float, float] | None:
    try:
        first, second = map(float, given)
    except (TypeError, ValueError):
        return None
    return first, second


def zoomed(chart: Chart, zoom: Zoom) -> Chart:
    if zoom == AUTO:
        return chart
    panels = [Zoomable(panel.draw, zoom) for panel in chart.panels if isinstance(panel, Zoomable)]
    if len(panels) < len(chart.panels):
        argument = "limits" if zoom.scale == "auto" else "scale"
        raise InputError("this figure has no axis of probabilities", "Leave it out.", argument=argument)
    return dataclasses.replace(chart, panels=panels)


def tidy(ax: "Axes", font_size: float) -> None:
    """The plain frame that every chart shares."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=font_size - 1, length=3, pad=3.5)
    ax.grid(False)


def draw_chart(
    chart: Chart, path: PathLike | None, ax: "Axes | None", size: tuple[float, float] | None = None
) -> "Figure":
    suffix = None if path is None else file_format(path)
    if ax is not None and len(chart.panels) > 1:
        raise InputError(f"this figure has {len(chart.panels)} panels", "Leave out ax=.", argument="ax")
    if ax is not None and size is not None:
        raise InputError("the axes have a size already", "Leave out one of the two.", argument="size")
    with _DRAWING:
        if ax is None:
            figure = _new_figure(chart, with_pyplot=path is None, size=size)
        else:
            chart.panels[0](ax)
            figure = ax.get_figure(root=True)  # type: ignore[assignment]
        if path is not None and suffix is not None:
            with replacing(path) as scratch:
                _save(figure, scratch, suffix, svg_text="path")
    return figure


def svgs(chart: Chart) -> list[bytes]:
    """Each panel alone, for a page, where the browser sets the text and so supplies any script's glyphs."""
    images, figure = [], None
    with _DRAWING, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for panel in chart.panels:
            if figure is None or not chart.are_alike:
                figure = _new_figure(dataclasses.replace(chart, panels=[panel]), with_pyplot=False)
            else:  # Making axes and their ticks takes as long as drawing on them.
                (ax,) = figure.axes
                for mark in (*ax.lines, *ax.collections, *ax.patches, *ax.texts):
                    mark.remove()
                panel(ax)
            _save(figure, buffer := io.BytesIO(), "svg", svg_text="none")
            images.append(buffer.getvalue())
    return images


def _new_figure(chart: Chart, with_pyplot: bool, size: tuple[float, float] | None = None) -> "Figure":
    house_matplotlib()
    from matplotlib.figure import Figure

    columns = min(chart.columns, len(chart.panels)) if size is None else _columns_within(chart, size)
    rows = -(-len(chart.panels) // columns)
    usual = chart.size[0] * columns, chart.size[1] * rows
    margins = None if with_pyplot or size else chart.margins
    layout: Any = "constrained" if size else "compressed" if margins is None else "none"
    if with_pyplot:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=size or usual, layout=layout)
    else:
        figure = Figure(size or usual, layout=layout)
    grid = figure.add_gridspec(rows, columns, **({} if margins is None else _spacing(margins, chart.size, usual)))
    for place, draw in enumerate(chart.panels):
        draw(figure.add_subplot(grid[place]))
    if size:
        _fill(figure, min(size[0] / usual[0], size[1] / usual[1], 1))
    return figure


def _columns_within(chart: Chart, size: tuple[float, float]) -> int:
    """How many panels side by side make each the largest. Panels that could not be read are refused."""
    count, (width, height) = len(chart.panels), chart.size
    narrowest, lowest = min(0.65 * width, _WIDE_ENOUGH), 0.5 * height
    across = range(1, min(max(int(size[0] / narrowest), 1), count) + 1)
    needed = math.ceil(10 * lowest * math.ceil(count / across[-1])) / 10
    if count > 1 and (size[0] < narrowest or size[1] < needed):
        remedy = f"Give at least {max(size[0], narrowest):.3g} by {needed:g} inches, or leave it out."
        raise InputError(f"{count} panels would be too small to read", remedy, argument="size")
    return max(across, key=lambda k: min(size[0] / k / width, size[1] / math.ceil(count / k) / height))


def _fill(figure: "Figure", shrinkage: float) -> None:
    """Let the axes take the shape that was asked for, and the text shrink with them as far as print allows."""
    from matplotlib.text import Text

    for ax in figure.axes:
        ax.set_box_aspect(None)
    for text in set(figure.findobj(Text)):
        points = float(text.get_fontsize())
        text.set_fontsize(max(points * shrinkage**0.6, min(points, _SMALLEST_FONT)))


def _spacing(margins: Margins, panel: tuple[float, float], whole: tuple[float, float]) -> dict[str, float]:
    across, down = margins.left + margins.right, margins.bottom + margins.top
    return {
        "left": margins.left / whole[0],
        "right": 1 - margins.right / whole[0],
        "bottom": margins.bottom / whole[1],
        "top": 1 - margins.top / whole[1],
        "wspace": across / (panel[0] - across),
        "hspace": down / (panel[1] - down),
    }


def _save(figure: "Figure", target: Path | io.BytesIO, suffix: str, svg_text: str) -> None:
    import matplotlib

    # Journals refuse the Type 3 fonts that Matplotlib embeds by default.
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.fonttype": svg_text, "svg.hashsalt": "calibrant"}):
        figure.savefig(target, format=suffix, dpi=300, **_OPTIONS[suffix])
