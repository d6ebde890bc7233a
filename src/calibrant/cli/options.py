"""Options that several commands share, and how their help lists them."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, ArgumentCollection, Group, Parameter
from cyclopts.validators import Number

from calibrant.io.options import ReadOptions

NonNegativeInt = Annotated[int, Parameter(validator=Number(gte=0))]  # Loading all of cyclopts.types would slow --help.
Reading = Annotated[ReadOptions, Parameter(name="*")]


def numbers_in(comma_list: str | None, keyword: str) -> list[float] | None:
    from calibrant._base.errors import InputError

    try:
        return None if comma_list is None else [float(part) for part in comma_list.split(",")]
    except ValueError:
        raise InputError(f"{comma_list!r} is not a comma list of numbers", argument=keyword) from None


@dataclass(frozen=True, kw_only=True)
class BinFlags:
    """How to bin.

    Attributes:
        bins: How many bins.
        strategy: uniform for equal width, quantile for equal mass.
        edges: A comma list of edges from 0 to 1, in place of the two above.
        closed: The side of a bin that includes its edge.
        ties: Keep equal values in one equal-mass bin, or split them by row order.
    """

    bins: int = 15
    strategy: Literal["uniform", "quantile"] = "uniform"
    edges: str | None = None
    closed: Literal["right", "left"] = "right"
    ties: Literal["together", "split"] = "together"

    def keywords(self) -> dict[str, Any]:
        """As the Python functions take them."""
        return {
            "n_bins": self.bins,
            "strategy": self.strategy,
            "edges": numbers_in(self.edges, "edges"),
            "closed": self.closed,
            "ties": self.ties,
        }


@dataclass(frozen=True, kw_only=True)
class OutputFlags:
    """Where a result goes.

    Attributes:
        json: Print JSON in place of the summary.
        markdown: Print the summary as Markdown.
        html: Also write a self-contained page to this file.
        plot: Also write the figure to this .png, .svg, .pdf or .tiff file.
        axis: The scale of the figure's probabilities. auto is linear unless most rows are near 0 or 1.
        limits: The least and the greatest probability that it shows, such as 0,0.05.
        size: Its width and height in inches, such as 3.4,3.4.
    """

    json: bool = False
    markdown: bool = False
    html: Path | None = None
    plot: Path | None = None
    axis: Literal["auto", "linear", "log", "logit"] = "auto"
    limits: str | None = None
    size: str | None = None

    def look(self) -> dict[str, Any]:
        """How figures are drawn, checked, as `plot` takes it."""
        if (self.axis, self.limits, self.size) == ("auto", None, None):
            return {}
        from calibrant.output.canvas import checked_size, checked_zoom

        zoom = checked_zoom(self.axis, numbers_in(self.limits, "limits"))
        return {"scale": zoom.scale, "limits": zoom.limits, "size": checked_size(numbers_in(self.size, "size"))}


@dataclass(frozen=True, kw_only=True)
class PaperFlags(OutputFlags):
    """Where a result that holds reports goes.

    Attributes:
        table: Also write a results table to this .md, .tex or .csv file.
        methods: Also write a methods paragraph to this .txt, .md or .tex file.
    """

    table: Path | None = None
    methods: Path | None = None


def check_settings(bins: BinFlags, confidence_level: float) -> None:
    """Before a file is read, which may take minutes."""
    from calibrant._base.errors import check_fraction
    from calibrant.stats.binning import Binning

    Binning(**bins.keywords())
    check_fraction("confidence_level", confidence_level)


Bins = Annotated[BinFlags, Parameter(name="*")]
Output = Annotated[OutputFlags, Parameter(name="*")]
PaperOutput = Annotated[PaperFlags, Parameter(name="*")]

DEFAULT_READING, DEFAULT_BINS, DEFAULT_OUTPUT = ReadOptions(), BinFlags(), OutputFlags()
DEFAULT_PAPER_OUTPUT = PaperFlags()


# Every option that commands share, in the order of the help. A command's own options come before them all.
_GROUPS = {
    "Columns": "label probs logits confidence correct by weight cluster label-file drop-missing",
    "Output": "json markdown html plot table methods",
    "Figure": "figure plot-classes plot-groups axis limits size",
    "Labels and classes": "predicted classes pos-label neg-label absent-label ignore-index view multilabel",
    "Other tables and scores": "id sheet kind percent renormalise score uncertainty",
    "Risk models and survival": "sites referral-thresholds time horizon",
    "Raters, counts and ensembles": "votes raters trials member-axis",
    "Images and sequences": "class-axis mask min-score iou",
    "Language models' logs": "source tokens choices scale statement metric pass-mark task filter reply samples "
    "logprobs equivalent",
    "Bins": "bins strategy edges closed ties",
    "Statistics and computing": "confidence-level seed group-order scheduler",
}

_RANKINGS, _DETECTIONS, _ZOOM = "score uncertainty", "min-score iou", "axis limits"
_OUTCOMES = "time horizon votes raters trials member-axis"

# What a command refuses whatever its input. It still parses these, so that it can say why it does not take them.
_REFUSED = {
    "report": _RANKINGS,
    "scan": f"{_RANKINGS} {_OUTCOMES} {_DETECTIONS} {_ZOOM} multilabel",
    "apply": f"{_DETECTIONS} member-axis cluster mask",
    "compare": _RANKINGS,
    "threshold": f"{_ZOOM} multilabel by sites",
    "sets": f"{_RANKINGS} {_DETECTIONS} {_ZOOM} weight time horizon multilabel confidence correct predicted",
    "check": f"{_RANKINGS} {_ZOOM}",
    "monitor": f"{_RANKINGS} {_OUTCOMES} {_DETECTIONS} {_ZOOM} multilabel sites strategy ties",
}


class Commands(App):
    """An `App` whose commands list the everyday options first, the rest by kind of data, and none that they refuse."""

    def assemble_argument_collection(self, *, parse_docstring: bool = False, **others: Any) -> ArgumentCollection:
        arguments = super().assemble_argument_collection(parse_docstring=parse_docstring, **others)
        if not parse_docstring:  # They are to be parsed, not shown.
            return arguments
        groups = {title: Parameter(group=Group(title, sort_key=k)) for k, title in enumerate(_GROUPS)}
        group_of = {f"--{name}": groups[title] for title, names in _GROUPS.items() for name in names.split()}
        refused = {f"--{name}" for name in _REFUSED.get(self.name[0], "").split()}
        named = [(argument.name, argument) for argument in arguments]
        shown = [argument for name, argument in named if name not in group_of]
        shared = dict(named)
        for name, group in group_of.items():
            if name in shared and name not in refused:
                shared[name].parameter = Parameter.combine(shared[name].parameter, group)
                shown.append(shared[name])
        return ArgumentCollection(shown)  # type: ignore[no-untyped-call]


def workers_at(scheduler: str | None) -> AbstractContextManager[Any]:
    """What adds up a file's pieces on a Dask cluster; or None."""
    from calibrant._base.errors import InputError

    if scheduler is None:
        return nullcontext()
    try:
        from calibrant.integrations.dask import on_cluster
    except ModuleNotFoundError as error:
        raise InputError(str(error), argument="scheduler") from None
    return on_cluster(scheduler)
