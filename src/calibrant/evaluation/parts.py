"""The parts of a report, and how those that rest on bins follow from their totals."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice, repeat
from typing import Any, Self

import numpy as np

from calibrant._base.errors import spelled
from calibrant._base.types import Array, Kind, View
from calibrant.stats.binning import Binning, Strategy
from calibrant.stats.null import CalibratedBins
from calibrant.stats.sample import Sample
from calibrant.stats.totals import BinTotals, ratio

_SCHEMES: tuple[Strategy, ...] = ("uniform", "quantile")
SWEEP = [Binning(n_bins, strategy) for strategy in _SCHEMES for n_bins in (5, 10, 15, 20, 30, 50, 100)]

LEAST_ROWS = 50
MOST_WITH_UNBINNED = 100  # That part costs each group or label several times the rest.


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

    @classmethod
    def bare(cls, value: float) -> Self:
        return cls(value, None, None, None, None)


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
    """Calibration of every class's probability, not only the top one. Running totals have no `ace` or `tace`."""

    ece: Estimate
    ace: float | None
    tace: float | None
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
    """`worst` is the group that is sure to be furthest off, among those that are miscalibrated beyond noise.

    Crossed groups have no one `trend`, but `trends`: one within each level of the other columns. Those hold jointly.
    """

    verdicts: dict[str, GroupVerdict]
    worst: str | None
    trend: Trend | None
    trends: dict[str, Trend] = field(default_factory=dict)


@dataclass(frozen=True)
class Finding:
    """A sentence for people, and a stable `kind` for programs."""

    kind: str
    text: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", spelled(self.text, "command line"))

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

    @property
    def binning(self) -> Binning:
        return self._binning

    @classmethod
    def of(cls, binning: Binning, **others: Any) -> Self:
        return cls(**asdict(binning), **others, _binning=binning)


def with_nones(values: Array) -> list[Any]:
    """As a list, with None for NaN."""
    is_unknown = np.isnan(values)
    return list((np.where(is_unknown, np.array(None), values) if is_unknown.any() else values).tolist())


def reliability_tables(totals: BinTotals, band_low: Array, band_high: Array) -> Iterator[tuple[Bin, ...]]:
    """The bins that hold rows, for each entry on the leading axis."""
    rows = totals.rows
    filled = np.nonzero(rows)
    edges = (ends[filled[1]].tolist() for ends in (totals.edges[:-1], totals.edges[1:]))
    figures = np.array(
        [totals.weight / totals.total[:, None], totals.confidence, totals.frequency, band_low, band_high]
    )
    bins = map(Bin, *edges, rows[filled].astype(np.int64).tolist(), *with_nones(figures[:, rows > 0]))
    return (tuple(islice(bins, count)) for count in np.count_nonzero(rows, axis=1).tolist())


def untested_estimates(sample: Sample, confidence_level: float) -> list[Estimate]:
    """The ECE, interval and floor of each entry on the leading axis of the sample's totals, or of its only one."""
    floor = np.where(sample.has_interval, sample.if_calibrated().noise_floor(), np.nan)
    columns = np.array([sample.totals.ece(), *sample.ece_interval(confidence_level), floor]).reshape(4, -1)
    return list(map(Estimate, *with_nones(columns), repeat(None)))


def class_errors(names: Sequence[str], each_class: Sample, confidence_level: float) -> tuple[ClassError, ...]:
    """From a sample whose totals have the class as their leading axis."""
    totals, errors = each_class.totals, each_class.totals.ece()
    labels = totals.by_outcome()[0][..., 1].sum(axis=-1).astype(np.int64)
    gaps, shares = totals.signed_gap().tolist(), ratio(errors, errors.sum()).tolist()
    return tuple(
        map(ClassError, names, labels.tolist(), untested_estimates(each_class, confidence_level), gaps, shares)
    )


def class_table(classwise: Classwise, k: int, confidence_level: float) -> tuple[Bin, ...]:
    """One class's reliability table. Only the classes that are drawn need one."""
    null = classwise._calibrated.only(k)
    band = np.array(null.band_and_test(confidence_level)[:2])
    return next(reliability_tables(null.totals, *(band * np.nan if classwise.classes[k].ece.high is None else band)))
