"""The calibration report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from calibrant._base.types import PathLike, View
from calibrant.evaluation import layout, layout_groups, layout_unbinned
from calibrant.evaluation.parts import Bin, Classwise, Estimate, Finding, GroupSummary, RmsError, Settings, SweepPoint
from calibrant.evaluation.scales import FineTotals
from calibrant.evaluation.unbinned import Unbinned
from calibrant.output.canvas import draw_chart
from calibrant.output.document import Chart, Document
from calibrant.output.result import Result
from calibrant.stats.classwise import WholeVector
from calibrant.stats.performance import Intervals
from calibrant.stats.ranked import Decomposition
from calibrant.stats.scoring import BaseRate
from calibrant.stats.verdict import CurveTests

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from calibrant.evaluation.ensemble import EnsemblePart
    from calibrant.evaluation.outcomes import OutcomePart
    from calibrant.evaluation.sites import Sites
    from calibrant.evaluation.survival import SurvivalPart
    from calibrant.evaluation.votes import VotesPart


@dataclass(frozen=True, repr=False, kw_only=True)
class Report(Result):
    """How far confidence is from accuracy, and whether that is more than noise. docs/report.md has every field."""

    SCHEMA = "calibrant.report/1"

    name: str | None
    source: str | None
    columns: dict[str, str | list[str]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    p_value: float | None = None
    p_values: dict[str, float] = field(default_factory=dict)
    n: int
    effective_n: float
    n_clusters: int | None = None
    left_out: dict[str, int] = field(default_factory=dict)
    left_out_class: str | None = None
    n_classes: int | None
    positive_class: str | None
    accuracy: float
    mean_confidence: float
    observed_rate: float
    signed_gap: float
    ece: Estimate
    top_label_ece: float | None = None
    rms_error: RmsError
    mce: float
    overconfidence_error: float
    auroc: float
    brier: float
    nll: float
    certain_errors: int
    nll_of_others: float
    intervals: Intervals | None = None
    base_rate: BaseRate
    decomposition: Decomposition
    bins: tuple[Bin, ...]
    sweep: tuple[SweepPoint, ...] = ()
    classwise: Classwise | None = None
    whole_vector: WholeVector | None = None
    unbinned: Unbinned | None = None
    detection: "OutcomePart | None" = None
    votes: "VotesPart | None" = None
    survival: "SurvivalPart | None" = None
    ensemble: "EnsemblePart | None" = None
    cases: "OutcomePart | None" = None
    sources: dict[str, "Report"] = field(default_factory=dict)
    best_source: str | None = None
    recalibrated_brier: float | None = None
    groups: dict[str, "Report"] = field(default_factory=dict)
    group_summary: GroupSummary | None = None
    sites: "Sites | None" = None
    approximate: dict[str, float | None] = field(default_factory=dict)
    settings: Settings
    _curve: CurveTests | None = field(default=None, compare=False)
    _outcome: "OutcomePart | None" = field(default=None, compare=False)
    _fine: FineTotals | None = field(default=None, compare=False)

    @property
    def view(self) -> View:
        return self.settings.view

    def rejects(self, p_value: float | None) -> bool:
        """Whether a p-value is small enough, at this report's confidence level, to reject calibration."""
        return p_value is not None and p_value <= 1 - self.settings.confidence_level

    def plot_classes(self, path: PathLike | None = None, *, classes: Sequence[object] | None = None) -> "Figure":
        """A reliability diagram for each of `classes`; by default all, or the 12 with the largest ECE."""
        return draw_chart(layout.class_chart(self, classes), path, None)

    def plot_groups(self, path: PathLike | None = None) -> "Figure":
        """A reliability diagram for each group; of many, the 12 that are surest to be off."""
        return draw_chart(layout_groups.group_diagrams(self), path, None)

    def plot_trend(self, path: PathLike | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """Each group's ECE, interval and noise floor, in the groups' order."""
        return draw_chart(layout_groups.group_chart(self), path, ax)

    def plot_smooth(self, path: PathLike | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """The kernel-smoothed diagram behind SmoothECE."""
        return draw_chart(layout_unbinned.smooth_chart(self), path, ax)

    def plot_isotonic(self, path: PathLike | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """The isotonic (CORP) diagram."""
        return draw_chart(layout_unbinned.isotonic_chart(self), path, ax)

    def plot_net_benefit(self, path: PathLike | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """A risk model's decision curve."""
        return draw_chart(layout_unbinned.net_benefit_chart(self), path, ax)

    def plot_sweep(self, path: PathLike | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """The ECE and its noise floor against the number of bins, for both schemes."""
        return draw_chart(layout.sweep_chart(self), path, ax)

    def _summary(self) -> Document:
        return layout.report_summary(self)

    def _in_notebook(self) -> Document:
        return layout.report_summary(self, self._chart())

    def _page(self) -> Document:
        return layout.report_page(self)

    def _figures(self) -> dict[str, Callable[[], Chart]]:
        return layout.report_figures(self)

    def _chart(self) -> Chart:
        return layout.report_chart(self)
