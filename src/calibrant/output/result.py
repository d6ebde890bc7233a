"""What every result can do: become JSON, text, Markdown, a figure or a page."""

import dataclasses
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from calibrant._base.errors import check_choice
from calibrant._base.paths import write_text
from calibrant._base.types import PathLike
from calibrant._version import __version__
from calibrant.output.canvas import checked_size, checked_zoom, draw_chart, zoomed
from calibrant.output.document import Chart, Document, Scale, plain_text

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def jsonable(value: Any) -> Any:
    """Plain data for strict JSON: what is infinite or undefined becomes None, and `_private` fields are left out."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or type(value) in (int, str, bool):
        return value
    if (names := _public_fields(type(value))) is not None:  # type: ignore[arg-type]
        return {name: jsonable(getattr(value, name)) for name in names}
    if isinstance(value, (np.generic, np.ndarray)):
        return jsonable(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [jsonable(item) for item in value]
    return value


@cache
def _public_fields(kind: type) -> list[str] | None:
    if not dataclasses.is_dataclass(kind):
        return None
    return [field.name for field in dataclasses.fields(kind) if not field.name.startswith("_")]


class Result(ABC):
    """The base of frozen dataclasses that show themselves, each by making its own `Document` and `Chart`."""

    SCHEMA: ClassVar[str]

    @abstractmethod
    def _summary(self) -> Document: ...

    @abstractmethod
    def _page(self) -> Document: ...

    @abstractmethod
    def _chart(self) -> Chart: ...

    def _in_notebook(self) -> Document:
        return self._summary()

    def _figures(self) -> Mapping[str, Callable[[], Chart]]:
        """The figures that can be asked for by name."""
        return {"main": self._chart}

    def to_dict(self) -> dict[str, Any]:
        """Plain data that is strict JSON: an infinite or undefined value is None."""
        return {"schema": self.SCHEMA, "version": __version__, **jsonable(self)}

    def to_json(self, path: PathLike | None = None) -> str:
        """`to_dict()` as text, also written to `path` if one is given."""
        return written(json.dumps(self.to_dict(), indent=2, allow_nan=False), path)

    def metrics(self, prefix: str = "") -> dict[str, float]:
        """Every finite number outside a list, under flat names such as `ece_low`, for MLflow, W&B or TensorBoard."""
        from calibrant.output.records import metrics_of

        return metrics_of(self, prefix)

    def to_frame(self, table: str | None = None) -> "pl.DataFrame":
        """A table in this result as a Polars frame, by its field's name, such as "groups". By default, the first."""
        from calibrant.output.records import frame_of

        return frame_of(self, table)

    def to_markdown(self, path: PathLike | None = None) -> str:
        """The summary as Markdown, also written to `path` if one is given."""
        from calibrant.output.markup import markdown

        return written(markdown(self._summary()), path)

    def to_html(self, path: PathLike | None = None) -> str:
        """One self-contained page that works offline, also written to `path` if one is given."""
        from calibrant.output.markup import html_page

        return written(html_page(self._page()), path)

    def plot(
        self,
        path: PathLike | None = None,
        *,
        ax: "Axes | None" = None,
        figure: str | None = None,
        scale: Literal["auto", Scale] = "auto",
        limits: Sequence[float] | None = None,
        size: Sequence[float] | None = None,
    ) -> "Figure":
        """Draw a figure: on `ax`, into a PNG, SVG, PDF or TIFF file at `path`, or else as a new pyplot figure.

        Args:
            path: The file to write.
            ax: The Matplotlib axes to draw on.
            figure: Which figure, if not the main one. docs/figures.md lists a report's.
            scale: Of the probabilities: "linear", "log" or "logit". "auto" is linear unless most rows are near 0 or 1.
            limits: The least and the greatest probability to show.
            size: The whole figure's width and height, in inches.

        Returns:
            The Matplotlib figure.
        """
        if figure is not None:
            check_choice("figure", figure, tuple(self._figures()))
        chart = self._chart() if figure is None else self._figures()[figure]()
        return draw_chart(zoomed(chart, checked_zoom(scale, limits)), path, ax, checked_size(size))

    def __str__(self) -> str:
        return plain_text(self._summary())

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        from calibrant.output.markup import html_fragment

        return html_fragment(self._in_notebook())


def written(plain_text: str, path: PathLike | None) -> str:
    if path is not None:
        write_text(path, plain_text + "\n")
    return plain_text
