"""Charts onto Matplotlib figures and into files, leaving the global style as it was."""

import io
import os
import threading
import warnings
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calibrant._base.errors import InputError
from calibrant._base.paths import house_matplotlib, replacing
from calibrant._base.types import PathLike
from calibrant.output.document import Chart, Margins

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, VERMILION, GREEN, PINK, ORANGE, SKY = PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
INK, GREY, BAND = "#1C2430", "#7A8591", "#CFE3F1"

# For any text that a user supplied: "$" must not start a formula.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

# Dates are left out, so the same report gives the same bytes. Run lengths pack flat colours well, and fastest.
_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"pil_kwargs": {"compress_type": zlib.Z_RLE}},
    "svg": {"metadata": {"Date": None}},
    "pdf": {"metadata": {"CreationDate": None}},
}
_DRAWING = threading.RLock()  # Matplotlib's settings, fonts and parsers are shared by all threads.

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_DRAWING.acquire, after_in_parent=_DRAWING.release, after_in_child=_DRAWING.release)


def file_format(path: PathLike) -> str:
    suffix = Path(path).suffix.lower().lstrip(".")
    if suffix not in _OPTIONS:
        raise InputError("a figure is written as .png, .svg or .pdf", "Use one of those endings.", place=str(path))
    return suffix


def tidy(ax: "Axes", font_size: float) -> None:
    """The plain frame that every chart shares."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=font_size - 1, length=3, pad=3.5)
    ax.grid(False)


def draw_chart(chart: Chart, path: PathLike | None, ax: "Axes | None") -> "Figure":
    suffix = None if path is None else file_format(path)
    if ax is not None and len(chart.panels) > 1:
        raise InputError(f"this figure has {len(chart.panels)} panels", "Leave out ax=.", argument="ax")
    with _DRAWING:
        if ax is None:
            figure = _new_figure(chart, with_pyplot=path is None)
        else:
            chart.panels[0](ax)
            figure = ax.get_figure(root=True)  # type: ignore[assignment]
        if path is not None and suffix is not None:
            with replacing(path) as scratch:
                _save(figure, scratch, suffix, svg_text="path")
    return figure


def svg(chart: Chart) -> bytes:
    """For a page, where the browser sets the text and so supplies any script's glyphs."""
    buffer = io.BytesIO()
    with _DRAWING, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        _save(_new_figure(chart, with_pyplot=False), buffer, "svg", svg_text="none")
    return buffer.getvalue()


def _new_figure(chart: Chart, with_pyplot: bool) -> "Figure":
    house_matplotlib()
    from matplotlib.figure import Figure

    columns = min(chart.columns, len(chart.panels))
    rows = -(-len(chart.panels) // columns)
    size = chart.size[0] * columns, chart.size[1] * rows
    if with_pyplot:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=size, layout="compressed")
    else:
        layout: Any = "compressed" if chart.margins is None else "none"
        figure = Figure(size, layout=layout)
    spacing = {} if with_pyplot or chart.margins is None else _spacing(chart.margins, chart.size, size)
    grid = figure.add_gridspec(rows, columns, **spacing)
    for place, draw in enumerate(chart.panels):
        draw(figure.add_subplot(grid[place]))
    return figure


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
