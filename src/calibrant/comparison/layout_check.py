"""A release gate's verdict as documents and a figure."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from calibrant._base.wording import level, number, percent, plural, shortened, titled
from calibrant.comparison.criteria import ECE, LEFT_OUT, Criterion, Status, rarer_rate
from calibrant.comparison.layout import comparison_chart
from calibrant.data.levels import short_name
from calibrant.evaluation.layout import report_chart
from calibrant.evaluation.phrases import interval_words, subtitle
from calibrant.output.canvas import AS_TEXT, BLUE, GREY, INK, VERMILION, tidy
from calibrant.output.document import Bullets, Chart, Document, Notes, Section, Table
from calibrant.stats.clusters import LEAST_CLUSTERS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibrant.comparison.check import Check

_MOST_GROUPS = 10
_ORDER: tuple[Status, ...] = "fail", "inconclusive", "pass"
_CAVEATS = "no-skill", "hidden-by-bins", "unpaired", "partly-paired"  # What a passing ECE can conceal.


def check_summary(check: Check) -> Document:
    return _document(check, _MOST_GROUPS, [])


def check_page(check: Check) -> Document:
    charts = [report_chart(check.report), *([comparison_chart(check.comparison)] if check.comparison else [])]
    return _document(check, 200, [Section("Reliability", charts)])


def check_chart(check: Check) -> Chart:
    overall = [criterion for criterion in check.criteria if criterion.group is None]
    groups = worst([criterion for criterion in check.criteria if criterion.group is not None], _MOST_GROUPS)
    return criteria_chart(overall + groups, " Only the worst groups are drawn.", len(check.criteria))


def criteria_chart(shown: Sequence[Criterion], omission: str, count: int) -> Chart:
    """`omission` is said where there are more criteria than are shown."""
    description = f"Each interval against its limit; the shaded side passes.{omission * (len(shown) < count)}"
    return Chart([partial(_draw_criterion, criterion=criterion) for criterion in shown], description, (4.3, 1.2))


def worst(criteria: list[Criterion], most: int) -> list[Criterion]:
    """All of a few groups, in their order. Of many, the failures and then those that reach furthest."""
    if len(criteria) <= most:
        return criteria
    return sorted(criteria, key=lambda c: (_ORDER.index(c.status), c.limit - (c.high or 0)))[:most]


def _document(check: Check, most_groups: int, sections: list[Section]) -> Document:
    findings = [*check.report.findings, *(check.comparison.findings if check.comparison else ())]
    remarks = [
        verdict(check),
        *_explanations(check),
        *(finding.text for finding in findings if finding.kind in _CAVEATS),
    ]
    title = titled("Calibration check", "of", check.report.name)
    opening = [
        Section(None, [Bullets(remarks), Notes(check.report.notes)]),
        Section(None, [_overall_table(check), check_chart(check)]),
    ]
    return Document(title, subtitle(check.report), [*opening, *_group_sections(check, most_groups), *sections])


def _names(criteria: list[Criterion]) -> str:
    more = f" and {len(criteria) - 3:,} more" * (len(criteria) > 3)
    return ", ".join(shortened(criterion.measure, 70) for criterion in criteria[:3]) + more


def verdict(check: Check) -> str:
    deciding = [criterion for criterion in check.criteria if criterion.status == check.status]
    names = _names(deciding)
    if check.status == "pass":
        return "Passed: every interval lies within its limit."
    if check.status == "fail":
        if [criterion.measure for criterion in deciding] == [LEFT_OUT]:
            return f"Failed: {percent(deciding[0].value)} of the rows were left out, which may flatter the model."
        return f"Failed: the whole interval is past the limit for {names}."
    if check.in_sample:
        return "Inconclusive: the calibrator was fitted on these rows, so they flatter it. Check it on other rows."
    if bare := [criterion for criterion in deciding if criterion.high in (None, math.inf)]:
        spanning = [criterion for criterion in deciding if criterion.high not in (None, math.inf)]
        lacks_an_outcome = check.report.settings.weighted or any(criterion.high for criterion in bare)
        return (
            f"Inconclusive for {_names(bare)}: there are too few rows{' of each outcome' * lacks_an_outcome}, or under "
            f"{LEAST_CLUSTERS} clusters, for an interval."
            + f" The interval spans the limit for {_names(spanning)}."
            * bool(spanning)
        )
    if check.rows_needed is None:
        return f"Inconclusive for {names}: the estimate is too close to the limit for more rows to settle it soon."
    rows = f"About {check.rows_needed:,} rows in all" + ", in clusters like these," * (
        check.report.n_clusters is not None
    )
    return f"Inconclusive: the interval spans the limit for {names}. {rows} should settle it."


def _explanations(check: Check) -> Iterator[str]:
    """Where the gate did something other than set an interval against the limit that was given."""
    rate = percent(rarer_rate(check.report), 2)
    for own in check.criteria:
        if own.group is None and own.lowered_from is not None and own.baseline is None:
            yield (
                f"The rarer outcome's rate is {rate}, so a model that ruled it out would meet an ECE limit of "
                f"{own.lowered_from:g}. Half that rate is the limit instead."
            )
        elif own.group is None and own.lowered_from is not None:
            yield f"The margin is a quarter of the rarer outcome's rate, which is {rate}."
    if lowered := {own.group for own in check.criteria if own.lowered_from is not None} - {None}:
        yield f"The limit is lowered in {plural(len(lowered), 'group')}, by each one's own rate of the rarer outcome."
    if absent := {own.group for own in check.criteria if math.isnan(own.value)}:
        yield f"The baseline has no rows in {plural(len(absent), 'group')}."
    if check.report.groups and not check.groups_must_pass:
        yield (
            f"The rows came in {plural(len(check.report.groups), 'group')}. A group counts, and is shown, only if it "
            "fails. Ask for the groups to make each one have to pass."
        )


def _limit_words(criterion: Criterion) -> str:
    return f"{criterion.side} {criterion.limit:{'g' if criterion.lowered_from is None else '.3g'}}"


def _header(check: Check, *first: str) -> Sequence[str]:
    return *first, "Value", f"{level(check.report.settings.confidence_level)} CI", "Limit", "Result"


def cells(criterion: Criterion) -> Sequence[str]:
    interval = "exact" if criterion.low == criterion.value == criterion.high else interval_words(criterion)
    return number(criterion.value), interval, _limit_words(criterion), criterion.status


def _overall_table(check: Check) -> Table:
    """The model's ECE and the baseline's are there even if no limit is set on them."""
    overall = [criterion for criterion in check.criteria if criterion.group is None]
    is_limited = overall[0].measure == ECE
    eces = {} if is_limited else {ECE: check.report.ece}
    if check.comparison:
        eces["Baseline's ECE"] = check.comparison.reports["baseline"].ece
    rows = [(shortened(criterion.measure, 36), *cells(criterion)) for criterion in overall]
    figures = [(name, number(ece.value), interval_words(ece), "", "") for name, ece in eces.items()]
    return Table(_header(check, "Measure"), rows[:is_limited] + figures + rows[is_limited:], "lrrll")


def _group_sections(check: Check, most: int) -> Iterator[Section]:
    for heading in dict.fromkeys(own._heading for own in check.criteria if own.group is not None):
        criteria = [own for own in check.criteria if own._heading == heading]
        shown = worst(criteria, most)
        has_baseline = any(own.baseline is not None for own in criteria)
        rows = [
            (
                short_name(own.group or "", 16 if has_baseline else 24),
                *[number(own.baseline)] * has_baseline,
                *cells(own),
            )
            for own in shown
        ]
        table = Table(_header(check, "Group", *["Baseline"] * has_baseline), rows, "l" + "r" * has_baseline + "rrll")
        omitted = Counter(own.status for own in criteria) - Counter(own.status for own in shown)
        counts = ", ".join(f"{omitted[status]:,} {status}" for status in _ORDER if omitted[status])
        note = f"Not shown: {plural(omitted.total(), 'more group')} ({counts}). The JSON has them all."
        yield Section(f"{heading}, by group", [table, *[note] * bool(omitted)])


def _draw_criterion(ax: Axes, criterion: Criterion) -> None:
    """One interval against its limit, with the side that passes shaded."""
    tidy(ax, 10)
    figures = criterion.value, criterion.low, criterion.high, criterion.limit
    marks = [mark for mark in figures if mark is not None and math.isfinite(mark)]
    pad = 0.2 * (max(marks) - min(marks)) or 0.01
    left, right = min(marks) - pad, max(marks) + pad
    ax.axvspan(criterion.limit, left if criterion.side == "at most" else right, color=BLUE, alpha=0.12, linewidth=0)
    ax.axvline(criterion.limit, color=INK, linestyle="--", linewidth=1)
    colour = {"pass": BLUE, "fail": VERMILION, "inconclusive": GREY}[criterion.status]
    if criterion.low is not None and criterion.high is not None:
        ax.hlines(0, criterion.low, min(criterion.high, right), color=colour, linewidth=2.5)
    ax.plot([criterion.value], [0], "o", color=colour)
    ax.set(xlim=(left, right), ylim=(-1, 1), yticks=[])
    ax.locator_params(axis="x", nbins=5)
    ax.spines["left"].set_visible(False)
    title = f"{shortened(criterion.measure, 30)} {_limit_words(criterion)}: {criterion.status}"
    ax.set_title(title, loc="left", fontsize=9.5, **AS_TEXT)
