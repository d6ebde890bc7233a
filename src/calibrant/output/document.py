"""What a result shows, apart from how, and its plain text. Each writer escapes the strings in it."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from calibrant._base.types import ColumnRoles
from calibrant._base.wording import printable, quoted

if TYPE_CHECKING:
    from matplotlib.axes import Axes


WIDTH = 80

Scale = Literal["linear", "log", "logit"]


@dataclass(frozen=True)
class Table:
    """`align` has an "l" or an "r" for each column; by default the first is left and the rest right."""

    header: Sequence[str] | None
    rows: Sequence[Sequence[str]]
    align: str = ""
    terminal_only: bool = False

    def is_left(self, column: int) -> bool:
        return self.align[column] == "l" if self.align else column == 0


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Notes:
    """Bookkeeping, such as how a file was read. It follows the findings, and looks quieter than they do."""

    items: Sequence[str]


class Margins(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float


class Zoom(NamedTuple):
    """The scale and the limits that were asked of an axis of probabilities."""

    scale: Literal["auto", Scale] = "auto"
    limits: tuple[float, float] | None = None


AUTO = Zoom()


@dataclass(frozen=True)
class Zoomable:
    """A panel that has an axis of probabilities."""

    draw: Callable[["Axes", Zoom], object]
    zoom: Zoom = AUTO

    def __call__(self, ax: "Axes") -> object:
        return self.draw(ax, self.zoom)


@dataclass(frozen=True)
class Chart:
    """Panels, each drawn by a function of its axes. `size` is one panel's, in inches.

    Where its labels always take the same room, `margins` save measuring them, which takes as long as drawing.
    Panels that `are_alike` each set all of their axes' frame, so a page can draw them on one pair of axes in turn.
    """

    panels: Sequence[Callable[["Axes"], object]]
    description: str
    size: tuple[float, float]
    columns: int = 1
    margins: Margins | None = None
    are_alike: bool = False


Block = str | Table | Bullets | Notes | Chart


@dataclass(frozen=True)
class Section:
    heading: str | None
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    sections: Sequence[Section]
    columns: ColumnRoles = field(default_factory=dict)

    @property
    def columns_line(self) -> str:
        """Which columns were read as what. Of many, the first and the last are named."""
        parts = []
        for role, given in self.columns.items():
            names = [quoted(name) for name in ([given] if isinstance(given, str) else given)]
            parts.append(f"{role} {', '.join(names) if len(names) <= 3 else f'{names[0]} to {names[-1]}'}")
        return f"Columns: {'; '.join(parts)}" if parts else ""


def plain_text(document: Document) -> str:
    head = printable(document.title), _wrapped(document.subtitle), _wrapped(document.columns_line)
    parts = ["\n".join(filter(None, head))]
    for section in document.sections:
        blocks: list[str] = []
        for block in section.blocks:
            if lines := _block(block):
                blocks.append(f"{blocks.pop()}\n{lines}" if blocks and isinstance(block, Notes) else lines)
        if blocks and section.heading:
            blocks[0] = f"{printable(section.heading)}\n{blocks[0]}"
        parts += blocks
    return "\n\n".join(parts)


def _wrapped(paragraph: str, marker: str = "") -> str:
    indent = " " * len(marker)
    return textwrap.fill(
        printable(paragraph), WIDTH, initial_indent=marker, subsequent_indent=indent, break_on_hyphens=False
    )


def _block(block: Block) -> str:
    if isinstance(block, str):
        return _wrapped(block)
    if isinstance(block, Bullets):
        return "\n".join(_wrapped(item, "* ") for item in block.items)
    if isinstance(block, Notes):
        return "\n".join(_wrapped(f"Note: {item}", "  ") for item in block.items)
    return _table(block) if isinstance(block, Table) else ""


def _table(table: Table) -> str:
    rows = [[printable(cell) for cell in row] for row in ([table.header] if table.header else []) + list(table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    gutter = "  " if sum(widths) + 2 * len(widths) - 2 <= WIDTH else " "
    return "\n".join(
        gutter.join((cell.ljust if table.is_left(k) else cell.rjust)(widths[k]) for k, cell in enumerate(row)).rstrip()
        for row in rows
    )
