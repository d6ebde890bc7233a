"""A monitor in words, as a table and as a figure."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from calibrant._base.errors import option, spelled
from calibrant._base.types import Array
from calibrant._base.wording import level, listed, number, percent, plural, shortened
from calibrant.evaluation.parts import Finding
from calibrant.evaluation.phrases import interval_words, left_out_words
from calibrant.output.canvas import AS_TEXT, BAND, BLUE, GREY, INK, VERMILION, tidy
from calibrant.output.document import Bullets, Chart, Document, Margins, Notes, Section, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibrant.diagnosis.monitor import Monitor, Period

_LATEST, _MOST_ON_A_PAGE, _MOST_DOTS = 10, 400, 120
_READING = (
    "Noise raises every period's ECE, so one that lies above the limit may mean nothing. The evidence allows for that. "
    "It grows while the error is over the limit, and shrinks while it is under. The chance that it ever reaches the "
    "threshold, if every period is within the limit, is at most {chance}, however often you look. No alarm is not a "
    "pass: small periods take long to show a small excess. O/E is the observed rate over the predicted one."
)
_RECURRING = "An error that the same clusters bring to one period after another counts as the model's."


def _limit(monitor: Monitor) -> str:
    if monitor.max_relative_ece is not None:
        return f"{100 * monitor.max_relative_ece:g}% of the rarer outcome's rate"
    return "half the rarer outcome's rate" if monitor.is_lowered else f"{monitor.max_ece:g}"


def _counted(monitor: Monitor) -> list[Period]:
    return [period for period in monitor.periods if period.status == "counted"]


def _is_over(period: Period) -> bool:
    return (period.low or 0) > (period.limit or 0)


def findings(monitor: Monitor) -> tuple[Finding, ...]:
    counted, limit = _counted(monitor), _limit(monitor)
    if not counted:
        found = [Finding("nothing-counted", "Nothing can be said yet, because no period has its labels.")]
    elif monitor.alarm is not None:
        found = _alarm(monitor, counted, monitor.alarm.period, monitor.alarm.since)
    elif _is_over(last := counted[-1]):
        text = f"No alarm yet, but the ECE in {last.name} was {number(last.ece)}, and its interval is above {limit}."
        found = [Finding("rising", text)]
    else:
        text = f"No alarm: the evidence of {plural(len(counted), 'period')} does not show an ECE above {limit}."
        is_met = last.high is not None and last.high <= (last.limit or 0)
        doubt = "" if is_met else f" That is not a pass, since the rows of {last.name} do not rule one out."
        found = [Finding("no-alarm", text + doubt)]
    if monitor.is_lowered:
        text = f"A limit of {monitor.max_ece:g} would pass a model that rules out the rarer outcome, so it was lowered."
        found.append(Finding("lowered", text))
    if monitor.pending:
        waiting = sum(period.n_unlabelled for period in monitor.periods if period.status == "pending")
        text = (
            f"Pending, and not yet counted: {listed(monitor.pending, 4)}, with {plural(waiting, 'label')} to come. "
            f"If some never will, see {option('max_unlabelled')}."
        )
        found.append(Finding("pending", spelled(text, "command line")))
    return tuple(found)


def _alarm(monitor: Monitor, counted: list[Period], name: str, since: str) -> list[Finding]:
    names = [period.name for period in counted]
    stretch, last = counted[names.index(since) : names.index(name) + 1], counted[-1]
    predicted, observed = np.average([(p.predicted, p.observed) for p in stretch], 0, [p.n for p in stretch])
    start = "from the first period on" if since == names[0] else f"since {since}"
    words = ("predicted", "observed") if monitor.view == "positive-class" else ("sure", "right")
    text = (
        f"Alarm in {name}: the ECE has passed {_limit(monitor)}, probably {start}. In {name} it was "
        f"{number(stretch[-1].ece)}. From the change to the alarm: {percent(predicted, 2)} {words[0]}, "
        f"{percent(observed, 2)} {words[1]}."
    )
    if (last.evidence or 0) >= monitor.threshold:
        return [Finding("alarm", text)]
    later = f"By {last.name} the evidence had fallen back. The alarm stands until you start from a later period."
    return [Finding("alarm", text), Finding("fallen-back", later)]


def summary(monitor: Monitor) -> Document:
    return _document(monitor, _LATEST, [])


def page(monitor: Monitor) -> Document:
    reading = _READING.format(chance=level(1 - monitor.confidence_level))
    return _document(monitor, _MOST_ON_A_PAGE, [Section("How to read this", [reading])])


def _document(monitor: Monitor, most: int, closing: list[Section]) -> Document:
    marked = () if monitor.alarm is None else (monitor.alarm.since, monitor.alarm.period)
    shown = [period for period in monitor.periods[:-most] if period.name in marked] + list(monitor.periods[-most:])
    notes = [f"An alarm takes evidence of {monitor.threshold:g}. The ECE is on {monitor.binning}."]
    notes += [f"The table has {len(shown)} of the periods; the JSON has all."] * (len(shown) < len(monitor.periods))
    notes += [_RECURRING] * monitor.is_clustered
    header = "Period", "Rows", "ECE", f"{level(monitor.confidence_level)} CI", "O/E", "Evidence", ""
    table = Table(header, [_row(monitor, period) for period in shown], "lrrrrrl")
    kinds = ", weighted" * monitor.is_weighted + ", in clusters" * monitor.is_clustered
    count = plural(len(monitor.periods) - len(monitor.pending), "period")
    return Document(
        "Calibration over time" + ("" if monitor.name is None else f": {monitor.name}"),
        f"{plural(monitor.n, 'row')} in {count}{kinds}{left_out_words(monitor.left_out)}",
        [
            Section(None, [Bullets([finding.text for finding in monitor.findings]), chart(monitor), table]),
            Section(None, [Notes([*notes, *monitor.notes])]),
            *closing,
        ],
        monitor.columns,
    )


def _row(monitor: Monitor, period: Period) -> tuple[str, ...]:
    name, alarm = shortened(period.name, 20), monitor.alarm
    if period.evidence is None:
        return name, f"{period.n + period.n_unlabelled:,}", "", "", "", "", "pending"
    evidence = "< 0.01" if period.evidence < 0.01 else "> 1e6" if period.evidence > 1e6 else f"{period.evidence:,.2f}"
    mark = "" if alarm is None else {alarm.since: "began", alarm.period: "alarm"}.get(period.name, "")
    return name, f"{period.n:,}", number(period.ece), interval_words(period), number(period.oe_ratio, 2), evidence, mark


def chart(monitor: Monitor) -> Chart:
    description = "The ECE with its interval and its limit, the observed rate over the predicted, and the evidence."
    panels = [partial(draw, monitor) for draw in (_draw_ece, _draw_ratio, _draw_evidence)]
    return Chart(panels, description, (7.2, 2.2), margins=Margins(1.0, 0.28, 0.55, 0.28))


def _values(monitor: Monitor, name: str) -> Array:
    return np.array([getattr(period, name) for period in monitor.periods], float)


def _line(monitor: Monitor, ax: Axes, values: Array, label: str) -> None:
    """One figure over the periods, with those that are pending and the alarm marked."""
    tidy(ax, 10)
    names = [period.name for period in monitor.periods]
    is_few = len(names) <= _MOST_DOTS
    ax.plot(values, "o-", color=BLUE, markersize=3 if is_few else 1, linewidth=1.2 if is_few else 0.7)
    if pending := [(k - 0.5, 1) for k, period in enumerate(monitor.periods) if period.status == "pending"]:
        across = ax.get_xaxis_transform()
        ax.broken_barh(pending, (0, 1), transform=across, color=GREY, alpha=0.2, linewidth=0, label="Pending")
    if monitor.alarm is not None:
        since, period = names.index(monitor.alarm.since), names.index(monitor.alarm.period)
        ax.axvspan(since - 0.5, period + 0.5, color=VERMILION, alpha=0.12, linewidth=0, label="Probable change")
        ax.axvline(period, color=VERMILION, linewidth=1.2, label="Alarm")
    step = math.ceil(len(names) / min(64 // (min(max(map(len, names)), 20) + 3), 12))
    places = range(len(names) - 1, -1, -step)
    ax.set_xticks(places, [shortened(names[k], 20) for k in places], **AS_TEXT)
    ax.set_xlim(-0.5, len(names) - 0.5)
    ax.set_ylabel(label, fontsize=10)


def _draw_ece(monitor: Monitor, ax: Axes) -> None:
    edges = (np.arange(len(monitor.periods) + 1) - 0.5).repeat(2)[1:-1]
    low, high, limit = (_values(monitor, name).repeat(2) for name in ("low", "high", "limit"))
    ax.fill_between(edges, low, high, color=BAND, linewidth=0, label=f"{level(monitor.confidence_level)} interval")
    ax.plot(edges, limit, "--", color=INK, linewidth=1, label="Limit")
    _line(monitor, ax, _values(monitor, "ece"), "ECE")
    ax.set_ylim(bottom=0)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, fontsize=8, ncols=5, borderaxespad=0.2)


def _draw_ratio(monitor: Monitor, ax: Axes) -> None:
    ax.axhline(1, color=GREY, linewidth=0.8)
    _line(monitor, ax, _values(monitor, "oe_ratio"), "Observed / expected")


def _draw_evidence(monitor: Monitor, ax: Axes) -> None:
    least, most = 1e-3, 500 * monitor.threshold
    ax.axhline(monitor.threshold, color=INK, linestyle="--", linewidth=1)
    ax.set(yscale="log", ylim=(least / 3, most * 3))
    _line(monitor, ax, _values(monitor, "evidence").clip(least, most), "Evidence")
    ticks = {least: f"≤ {least:g}", 1: "1", monitor.threshold: f"{monitor.threshold:g}", most: f"≥ {most:,.0f}"}
    ax.set_yticks(list(ticks), list(ticks.values()))
    ax.minorticks_off()
