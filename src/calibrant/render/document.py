"""What a result shows, apart from how. Every string here is plain text, which each writer escapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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


class Margins(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float


@dataclass(frozen=True)
class Chart:
    """Panels, each drawn by a function of its axes. `size` is one panel's, in inches.

    Where its labels always take the same room, `margins` save measuring them, which takes as long as drawing.
    """

    panels: Sequence[Callable[["Axes"], object]]
    description: str
    size: tuple[float, float]
    columns: int = 1
    margins: Margins | None = None


Block = str | Table | Bullets | Chart


@dataclass(frozen=True)
class Section:
    heading: str | None
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    sections: Sequence[Section]
