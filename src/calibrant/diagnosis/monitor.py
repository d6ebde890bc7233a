"""An alarm on calibration over time, whose chance of ever being false is bounded however often it is run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Unpack, get_args

import numpy as np

from calibrant._base.errors import InputError, NoRowsError, check_choice, check_fraction, option, takes
from calibrant._base.types import Array, ColumnRoles, PathLike, View
from calibrant._base.wording import quoted
from calibrant.comparison.criteria import LOWERED_SHARE, is_void
from calibrant.data.arrays import factor_values, is_lazy
from calibrant.data.predictions import Predictions
from calibrant.data.waiting import NO_LABEL_YET
from calibrant.diagnosis import layout_monitor
from calibrant.diagnosis.drift import Piece, Series
from calibrant.diagnosis.history import History, Overlap, Part, file_keys, load_history, short_hash, updating
from calibrant.diagnosis.periods import Tally, in_order
from calibrant.evaluation.builder import Context
from calibrant.evaluation.parts import Finding
from calibrant.output.document import Chart, Document
from calibrant.output.result import Result
from calibrant.stats.binning import DEFAULT_BINS, BinnedInputs, Binning, Strategy
from calibrant.stats.sample import Sample
from calibrant.stats.totals import BinTotals, ratio

_MOST_BINS = 100
_MOST_LOG = 700.0


@dataclass(frozen=True)
class Alarm:
    """The period in which the evidence was first enough, and the one in which the change probably began."""

    period: str
    since: str


@dataclass(frozen=True)
class Period:
    """One period. A pending one has only its counts.

    Attributes:
        n, n_unlabelled: Its rows that have a label, and those that have none yet.
        low, high: The ECE's interval, which holds for this period alone.
        limit: The most ECE allowed in it.
        oe_ratio: The observed rate over the predicted one.
        evidence: The e-value of all the periods up to this one.
    """

    name: str
    status: Literal["counted", "pending"]
    n: int
    n_unlabelled: int
    ece: float | None = None
    low: float | None = None
    high: float | None = None
    limit: float | None = None
    predicted: float | None = None
    observed: float | None = None
    oe_ratio: float | None = None
    evidence: float | None = None


@dataclass(frozen=True, repr=False)
class Monitor(Result):
    """Calibration over time, and the alarm, which is None unless the ECE has been shown to pass its limit.

    Attributes:
        pending: The periods whose labels are still arriving.
        threshold: The evidence at which the alarm is raised.
        is_lowered: Whether the latest period's limit is half the rarer outcome's rate, in place of `max_ece`.
        n: The rows that are counted. `left_out` is of this run alone.
    """

    SCHEMA = "calibrant.monitor/1"

    alarm: Alarm | None
    findings: tuple[Finding, ...]
    periods: tuple[Period, ...]
    pending: tuple[str, ...]
    max_ece: float | None
    max_relative_ece: float | None
    is_lowered: bool
    confidence_level: float
    threshold: float
    binning: Binning
    name: str | None
    view: View | None
    n: int
    is_weighted: bool
    is_clustered: bool
    left_out: dict[str, int]
    columns: ColumnRoles = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def _summary(self) -> Document:
        return layout_monitor.summary(self)

    def _page(self) -> Document:
        return layout_monitor.page(self)

    def _chart(self) -> Chart:
        return layout_monitor.chart(self)


@takes(BinnedInputs)
def monitor(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    by: Any = None,
    cluster: Any = None,
    max_ece: float | None = None,
    max_relative_ece: float | None = None,
    state: PathLike | None = None,
    max_unlabelled: float = 0.0,
    on_overlap: Overlap = "auto",
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    confidence_level: float = 0.95,
    **options: Unpack[BinnedInputs],
) -> Monitor:
    """Read periods in order, and raise an alarm only on evidence that the ECE has passed a limit.

    Dask arrays and data frames are added up partition by partition.

    Args:
        y: Labels, with None or NaN for those that have not come yet; or a `Predictions` whose groups are periods.
        by: Each row's period, such as a date or a number; or times to cut into periods, as in {"time:day": time}.
        max_ece: The most ECE allowed. As in `check`, half the rarer outcome's rate is used if this is not below it.
        max_relative_ece: In its place, the most ECE allowed as a share of the rarer outcome's rate.
        state: A JSON file that keeps each period's totals, so that the next call needs only the new rows.
        max_unlabelled: The share of a period's rows that may lack a label. With more, the period is pending.
        on_overlap: Whether rows of a period that the state has already are to "add" to it or "replace" it.
            By default their scores tell, and they are refused if that leaves doubt.
        confidence_level: One less the chance of ever alarming falsely; also the level of the intervals.
        **options: These and the other arguments are as in `evaluate`. The bins' edges must be fixed.

    Returns:
        A `Monitor`, with its `alarm` and its `periods`.

    >>> y, day = [1, 0] * 1000 + [1, 0, 0, 0] * 250, [1] * 1000 + [2] * 1000 + [3] * 1000
    >>> monitor(y, [0.5] * 3000, by=day, max_ece=0.02).alarm
    Alarm(period='3', since='3')
    """
    binning = Binning.popped(n_bins, strategy, options)
    settings = checked_settings(max_ece, max_relative_ece, max_unlabelled, binning, confidence_level, state, on_overlap)
    inputs: dict[str, Any] = dict(
        options, probs=probs, logits=logits, confidence=confidence, sample_weight=sample_weight, by=by, cluster=cluster
    )
    tally = Tally(binning, state is not None)
    if any(map(is_lazy, (y, *inputs.values(), *(factor_values(by) or ())))):
        from calibrant.streaming.partitions import added_up  # It needs Dask.

        tally = added_up(tally, {"y": y, **inputs})
    else:
        tally.update(y, **inputs)
    if not isinstance(y, Predictions):
        settings["clusters named"] = cluster is not None and not isinstance(cluster, str)
    return monitored(tally, settings, state, on_overlap)


def checked_settings(
    max_ece: float | None,
    max_relative_ece: float | None,
    max_unlabelled: float,
    binning: Binning,
    confidence_level: float,
    state: PathLike | None,
    on_overlap: Overlap,
) -> dict[str, Any]:
    """What every run on one state must share."""
    if (max_ece is None) == (max_relative_ece is None):
        problem = "no limit was set" if max_ece is None else "a monitor has one limit"
        raise InputError(problem, f"Pass {option('max_ece')} or {option('max_relative_ece')}.")
    shares = {"max_ece": max_ece, "max_relative_ece": max_relative_ece, "max_unlabelled": max_unlabelled}
    for name, share in shares.items():
        if share is not None and not (isinstance(share, (int, float)) and 0 <= share < 1):
            raise InputError(f"{quoted(share)} is not from 0 to below 1", "Give 0.05 for 5%.", argument=name)
    check_fraction("confidence_level", confidence_level)
    check_choice("on_overlap", on_overlap, get_args(Overlap))
    if on_overlap != "auto" and state is None:
        raise InputError(f"it needs {option('state')}", argument="on_overlap")
    if binning.strategy != "uniform":
        remedy = f"Use equal-width bins, or give {option('edges')}."
        raise InputError("a monitor needs the same bins in every period", remedy, argument="strategy")
    if binning.n_bins > _MOST_BINS:
        raise InputError(f"a monitor takes at most {_MOST_BINS} bins", argument="n_bins")
    bins = asdict(binning) | {"n_bins": int(binning.n_bins)}
    numbers = shares | {"confidence_level": confidence_level}
    return {name: None if value is None else float(value) for name, value in numbers.items()} | {"bins": bins}


def monitored(
    tally: Tally, settings: Mapping[str, Any], state: PathLike | None, on_overlap: Overlap, paths: Sequence[Path] = ()
) -> Monitor:
    """Add the rows' totals to any state, and judge all its periods. `paths` are the files that the rows came from."""
    if not tally.periods:
        raise NoRowsError.after(tally.context.left_out)
    files = file_keys(paths)
    run = short_hash("".join(files).encode()) if files else ""
    with updating(state, {**settings, **_row_settings(tally)}) as history:
        history.runs[run] = files
        for name, own in tally.periods.items():
            history.add(name, Part.of(own, tally.binning, settings["confidence_level"], run), files, on_overlap)
        return _judged(history, tally.context)


def _row_settings(tally: Tally) -> dict[str, Any]:
    if (rows := tally.row_type) is None:
        return {}
    found = {"view": rows.view, "weighted": rows.weighted, "periods": tally.spans, "source": tally.context.source}
    if rows.view == "positive-class":
        found["positive class"] = {"True": "1", "1.0": "1"}.get(name := str((rows.classes or (0, 1))[1]), name)
    columns = {role: names for role, names in tally.context.columns.items() if role not in ("cluster", "id")}
    return found | ({"columns": columns} if columns else {})


def load_monitor(path: PathLike) -> Monitor:
    """The monitor as its state file has it."""
    return _judged(load_history(path), Context())


def allowances(
    totals: BinTotals, view: View, max_ece: float | None, max_relative_ece: float | None
) -> tuple[Array, Array]:
    """The error allowed to a row, as `[period, outcome]`, and whether each period's limit is a share of a rate."""
    rates = totals.hits.sum(axis=-1).cumsum() / totals.total.cumsum()
    is_relative = np.full(len(rates), True) if max_ece is None else is_void(view, max_ece, np.minimum(rates, 1 - rates))
    # Either outcome's rate bounds the rarer one's, so a guess that is made beforehand is safe.
    before = np.append(totals.expected_hits[0].sum() / totals.total[0], rates[:-1])
    share = LOWERED_SHARE if max_relative_ece is None else max_relative_ece
    return np.where(is_relative[:, None], share * np.eye(2)[(before < 0.5).astype(int)], max_ece or 0.0), is_relative


def _series(periods: Sequence[Sequence[Part]], binning: Binning) -> Series:
    def piece(part: Part) -> Piece:
        products = np.reshape(part.products, (binning.n_bins + 2, -1)) if part.products else None
        return BinTotals(binning.fixed_edges, np.reshape(part.sums, (binning.n_bins, 2, -1))), products

    sums = np.array([own[0].sums if len(own) == 1 else np.sum([part.sums for part in own], axis=0) for own in periods])
    clustered = {k: list(map(piece, own)) for k, own in enumerate(periods) if any(part.products for part in own)}
    heaviest = [(sum if k in clustered else max)([part.heaviest for part in own]) for k, own in enumerate(periods)]
    totals = BinTotals(binning.fixed_edges, sums.reshape(len(sums), binning.n_bins, 2, -1))
    return Series(totals, np.array(heaviest, float), clustered)


def _judged(history: History, context: Context) -> Monitor:
    settings, binning = history.settings, history.binning
    level, limits = settings["confidence_level"], (settings["max_ece"], settings["max_relative_ece"])
    periods, counted = {}, {}
    for name in in_order(history.periods):
        parts = history.periods[name]
        n, waiting = sum(part.n for part in parts), sum(part.waiting for part in parts)
        periods[name] = Period(name, "pending", n, waiting)
        if waiting <= settings["max_unlabelled"] * (n + waiting):
            counted[name] = [part for part in parts if part.n]
    names, threshold, alarm, is_lowered, is_clustered = list(counted), round(1 / (1 - level), 9), None, False, False
    if counted:
        series = _series(list(counted.values()), binning)
        totals = series.totals
        allowed, is_relative = allowances(totals, settings["view"], *limits)
        logs = series.log_evidence(allowed)
        if (over := np.flatnonzero(logs >= math.log(threshold))).size:
            alarm = Alarm(names[over[0]], names[series.onset(allowed, int(over[0]))])
        intervals = Sample(binning, totals).ece_interval(level)
        for k in series.clustered:
            first, *others = counted[names[k]]
            intervals[:, k] = np.nan if others or first.interval is None else first.interval
        predicted, observed = totals.expected_hits.sum(axis=-1) / totals.total, totals.hits.sum(axis=-1) / totals.total
        limit = allowed.max(axis=1) * np.where(is_relative, np.minimum(observed, 1 - observed), 1)
        oe_ratio = np.where(predicted > 0, ratio(observed, predicted), np.nan)
        figures = totals.ece(), *intervals, limit, predicted, observed, oe_ratio, np.exp(logs.clip(max=_MOST_LOG))
        for name, row in zip(names, np.transpose(figures).tolist(), strict=True):
            own = periods[name]
            periods[name] = Period(name, "counted", own.n, own.n_unlabelled, *(x if x == x else None for x in row))
        is_lowered, is_clustered = limits[0] is not None and bool(is_relative[-1]), bool(series.clustered)
    result = Monitor(
        alarm,
        (),
        tuple(periods.values()),
        tuple(name for name in periods if name not in counted),
        *limits,
        is_lowered,
        level,
        threshold,
        binning,
        context.name,
        settings.get("view"),
        sum(periods[name].n for name in names),
        settings.get("weighted", False),
        is_clustered,
        {why: count for why, count in context.left_out.items() if why != NO_LABEL_YET},
        context.columns or settings.get("columns", {}),
        context.notes,
    )
    return replace(result, findings=layout_monitor.findings(result))
