"""The calibration report and its parts."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from calibrant.bins import Binning, Strategy
from calibrant.inference.noise import CalibratedBins
from calibrant.measures.ranked import Decomposition
from calibrant.measures.scoring import BaseRate
from calibrant.predictions import Kind, View
from calibrant.predictions.files import PathLike
from calibrant.report.result import Result
from calibrant.report.unbinned import Unbinned

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Estimate:
    """An ECE with its interval, the mean ECE that noise alone would give, and the test of calibration.

    A part that was not worked out, or has no method whose coverage is known, is None.
    """

    value: float
    low: float | None
    high: float | None
    noise_floor: float | None
    p_value: float | None


@dataclass(frozen=True)
class RmsError:
    """The debiased RMS error and its interval. The plug-in value includes noise, and can lie above it."""

    value: float
    low: float | None
    high: float | None
    plug_in: float


@dataclass(frozen=True)
class Bin:
    """One row of the reliability table.

    `accuracy` is how often the outcome occurred; a calibrated model's would lie from `band_low` to
    `band_high`. `share` is the bin's part of all rows, or of their weight.
    """

    low: float
    high: float
    n: int
    share: float
    confidence: float
    accuracy: float
    band_low: float | None
    band_high: float | None

    @property
    def gap(self) -> float:
        """Positive where the model says too much."""
        return self.confidence - self.accuracy


@dataclass(frozen=True)
class SweepPoint:
    """The ECE on another binning."""

    n_bins: int
    strategy: Strategy
    ece: Estimate

    @property
    def binning(self) -> Binning:
        return Binning(self.n_bins, self.strategy)


@dataclass(frozen=True)
class ClassError:
    """One class against the rest. `share` is its part of the classwise ECE, and `n` its number of labels."""

    name: str
    n: int
    ece: Estimate
    signed_gap: float
    share: float


@dataclass(frozen=True)
class Classwise:
    """Calibration of every class's probability, not only the top one."""

    ece: Estimate
    ace: float
    tace: float
    binning: Binning
    classes: tuple[ClassError, ...]
    _calibrated: CalibratedBins = field(repr=False, compare=False)


@dataclass(frozen=True)
class GroupVerdict:
    """A group among the others: its Holm-adjusted p-value, and an ECE interval that holds for all groups at once."""

    too_small: bool
    adjusted_p_value: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Trend:
    """How much a straight line through the groups' ECEs rises from the `first` group to the `last`."""

    first: str
    last: str
    change: float
    low: float
    high: float


@dataclass(frozen=True)
class GroupSummary:
    """`worst` is the group with the highest lower limit, among those that are miscalibrated beyond noise."""

    verdicts: dict[str, GroupVerdict]
    worst: str | None
    trend: Trend | None


@dataclass(frozen=True)
class Finding:
    """A sentence for people, and a stable `kind` for programs."""

    kind: str
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Settings:
    """How a report was made. `rng` is the seed, where it was a number; `accumulated` means from running totals."""

    view: View
    kind: Kind
    n_bins: int
    strategy: Strategy
    edges: tuple[float, ...] | None
    closed: str
    ties: str
    confidence_level: float
    weighted: bool
    rng: int | None
    accumulated: bool = field(default=False, kw_only=True)
    _binning: Binning = field(repr=False)

    @classmethod
    def of(
        cls, view: View, kind: Kind, binning: Binning, confidence_level: float, weighted: bool, rng: object
    ) -> "Settings":
        seed = rng if isinstance(rng, int) else None
        return cls(
            view,
            kind,
            **asdict(binning),
            confidence_level=confidence_level,
            weighted=weighted,
            rng=seed,
            _binning=binning,
        )

    @property
    def binning(self) -> Binning:
        return self._binning


@dataclass(frozen=True, repr=False, kw_only=True)
class Report(Result):
    """How far confidence is from accuracy, and whether that is more than noise. docs/report.md has every field."""

    LAYOUT = "report"
    SCHEMA = "calibrant.report/1"

    name: str | None
    source: str | None
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    n: int
    effective_n: float
    n_clusters: int | None = None
    left_out: dict[str, int] = field(default_factory=dict)
    n_classes: int | None
    positive_class: str | None
    accuracy: float
    mean_confidence: float
    observed_rate: float
    signed_gap: float
    ece: Estimate
    rms_error: RmsError
    mce: float
    overconfidence_error: float
    auroc: float
    brier: float
    nll: float
    certain_errors: int
    nll_of_others: float
    base_rate: BaseRate
    decomposition: Decomposition
    bins: tuple[Bin, ...]
    sweep: tuple[SweepPoint, ...] = ()
    classwise: Classwise | None = None
    unbinned: Unbinned | None = None
    sources: dict[str, "Report"] = field(default_factory=dict)
    groups: dict[str, "Report"] = field(default_factory=dict)
    group_summary: GroupSummary | None = None
    approximate: dict[str, float | None] = field(default_factory=dict)
    settings: Settings

    @property
    def view(self) -> View:
        return self.settings.view

    def plot_classes(self, path: PathLike | None = None, *, classes: Sequence[object] | None = None) -> "Figure":
        """A reliability diagram for each of `classes`; by default all, or the 12 with the largest ECE."""
        return self._draw("class_chart", path, None, names=classes)

    def plot_groups(self, path: PathLike | None = None) -> "Figure":
        """A reliability diagram for each group; of many, the 12 that are surest to be off."""
        return self._draw("group_diagrams", path, None)

    def plot_trend(self, path: PathLike | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """Each group's ECE, interval and noise floor, in the groups' order."""
        return self._draw("group_chart", path, ax)

    def plot_smooth(self, path: PathLike | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """The kernel-smoothed diagram behind SmoothECE."""
        return self._draw("smooth_chart", path, ax)

    def plot_isotonic(self, path: PathLike | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """The isotonic (CORP) diagram."""
        return self._draw("isotonic_chart", path, ax)

    def plot_net_benefit(self, path: PathLike | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """A risk model's decision curve."""
        return self._draw("net_benefit_chart", path, ax)

    def plot_sweep(self, path: PathLike | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """The ECE and its noise floor against the number of bins, for both schemes."""
        return self._draw("sweep_chart", path, ax)
