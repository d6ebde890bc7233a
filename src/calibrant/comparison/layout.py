"""A comparison of models, and a release gate's verdict, as documents and figures."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

from calibrant._base.wording import level, number, shortened
from calibrant.evaluation.layout import group_tables, report_chart
from calibrant.evaluation.phrases import interval_words, rows_words, scores_table, subtitle, view_words
from calibrant.evaluation.plots import overlay, small_diagram, small_multiples
from calibrant.output.canvas import AS_TEXT, BLUE, GREY, INK, VERMILION, tidy
from calibrant.output.document import Bullets, Chart, Document, Section, Table
from calibrant.stats.clusters import LEAST_CLUSTERS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibrant.comparison.check import Check, Criterion
    from calibrant.comparison.compare import Comparison, Difference


MEASURES = {"ece": "ECE", "brier": "Brier", "nll": "NLL", "accuracy": "Accuracy"}
_PAIRING = {"id": "paired by id", "row": "paired by row", "some ids": "partly paired by id", "none": "unpaired"}

_MOST_SHOWN = 12
_CAVEATS = "no-skill", "hidden-by-bins", "unpaired", "partly-paired"  # What a passing ECE can conceal.


def comparison_summary(comparison: Comparison) -> Document:
    return _comparison_document(
        comparison,
        [
            Section(None, [scores_table(comparison.reports, "Model")]),
            *_differences(comparison),
            *_groups(comparison, 12),
        ],
    )


def comparison_page(comparison: Comparison) -> Document:
    panels = [small_diagram(name, report) for name, report in comparison.reports.items()]
    note = (
        "The interval for a difference in ECE allows for the two models' different noise floors, which makes it "
        "cautious. Brier and NLL detect smaller changes, but reward accuracy as well as calibration."
    )
    sections = [
        Section(
            "Each model",
            [scores_table(comparison.reports, "Model", 60), small_multiples(panels, "Each model's diagram.")],
        ),
        *_differences(comparison),
        *_groups(comparison, 200),
        Section("How to read this", [note]),
    ]
    return _comparison_document(comparison, sections)


def comparison_chart(comparison: Comparison) -> Chart:
    return overlay(comparison.reports, "The models' reliability diagrams, overlaid.")


def _comparison_document(comparison: Comparison, sections: list[Section]) -> Document:
    reports, first = comparison.reports, comparison.reports[comparison.reference]
    remarks = [finding.text for finding in comparison.findings]
    described = {name: f"{rows_words(report)}; {view_words(report)}" for name, report in reports.items()}
    is_alike = len(set(described.values())) == 1
    if not is_alike:
        remarks += [f"{shortened(name, 40)}: {words}." for name, words in described.items()]
    remarks += dict.fromkeys(note for report in reports.values() for note in report.notes)
    subtitle = [described[comparison.reference]] * is_alike + [
        _PAIRING[comparison.pairing],
        str(first.settings.binning),
    ]
    opening = Section(None, [Bullets(remarks), comparison_chart(comparison)])
    return Document(f"Comparison of {len(reports)} models", "; ".join(subtitle), [opening, *sections], first.columns)


def _differences(comparison: Comparison) -> list[Section]:
    joint = f", joint over {len(comparison.differences)} models" * (len(comparison.differences) > 1)
    header = "Measure", "Difference", f"{level(comparison.confidence_level)} CI{joint}", "Verdict"
    return [
        Section(
            f"{shortened(name, 35)} minus {shortened(comparison.reference, 35)}",
            [Table(header, [_row(measure, getattr(differences, measure)) for measure in MEASURES], "lrrl")],
        )
        for name, differences in comparison.differences.items()
    ]


def _row(measure: str, difference: Difference) -> tuple[str, ...]:
    gain = difference.sign if measure == "accuracy" else -difference.sign
    verdict = "" if difference.low is None else {1: "better", -1: "worse", 0: "within noise"}[gain]
    sign = "+" if difference.value > 0 else "-" * (difference.value == -math.inf)
    return MEASURES[measure], sign + number(difference.value), interval_words(difference), verdict


def _groups(comparison: Comparison, most: int) -> list[Section]:
    reports = comparison.reports.items()
    return [Section(f"Groups of {shortened(name, 60)}", group_tables(r, most)) for name, r in reports if r.groups]


def check_summary(check: Check) -> Document:
    return _check_document(check, [])


def check_page(check: Check) -> Document:
    charts = [report_chart(check.report), *([comparison_chart(check.comparison)] if check.comparison else [])]
    return _check_document(check, [Section("Reliability", charts)])


def check_chart(check: Check) -> Chart:
    panels = [partial(draw_criterion, criterion=criterion) for criterion in _shown(check)]
    return Chart(panels, "Each interval against its limit; the shaded side passes.", (4.3, 1.2))


def _shown(check: Check) -> list[Criterion]:
    """Of many limits, those that decided the verdict come first."""
    return sorted(check.criteria, key=lambda c: len(check.criteria) > _MOST_SHOWN and c.status != check.status)[
        :_MOST_SHOWN
    ]


def _names(criteria: list[Criterion]) -> str:
    return ", ".join(shortened(criterion.measure, 40) for criterion in criteria[:3]) + " and more" * (len(criteria) > 3)


def _verdict(check: Check) -> str:
    deciding = [criterion for criterion in check.criteria if criterion.status == check.status]
    names = _names(deciding)
    if check.status == "pass":
        return "Passed: every interval lies within its limit."
    if check.status == "fail":
        return f"Failed: the whole interval is past the limit for {names}."
    if bare := [criterion for criterion in deciding if criterion.low is None]:
        spanning = [criterion for criterion in deciding if criterion.low is not None]
        lacking = "rows of each outcome" if check.report.settings.weighted else "rows"
        return (
            f"Inconclusive for {_names(bare)}: there are too few {lacking}, or under {LEAST_CLUSTERS} clusters, for an "
            "interval." + f" The interval spans the limit for {_names(spanning)}." * bool(spanning)
        )
    if check.rows_needed is None:
        return f"Inconclusive for {names}: the estimate is too close to the limit for more rows to settle it soon."
    rows = f"About {check.rows_needed:,} rows in all" + ", in clusters like these," * (
        check.report.n_clusters is not None
    )
    return f"Inconclusive: the interval spans the limit for {names}. {rows} should settle it."


def _check_document(check: Check, sections: list[Section]) -> Document:
    findings = [*check.report.findings, *(check.comparison.findings if check.comparison else ())]
    remarks = [
        _verdict(check),
        *(finding.text for finding in findings if finding.kind in _CAVEATS),
        *check.report.notes,
    ]
    rows = [
        (shortened(c.measure, 28), number(c.value), interval_words(c), f"{c.side} {c.limit:g}", c.status)
        for c in _shown(check)
    ]
    table = Table(
        ("Measure", "Value", f"{level(check.report.settings.confidence_level)} CI", "Limit", "Result"), rows, "lrrll"
    )
    title = "Calibration check" if check.report.name is None else f"Calibration check of {check.report.name}"
    opening = [Section(None, [Bullets(remarks)]), Section(None, [table, check_chart(check)])]
    return Document(title, subtitle(check.report), [*opening, *sections], check.report.columns)


def draw_criterion(ax: Axes, criterion: Criterion) -> None:
    """One interval against its limit, with the side that passes shaded."""
    tidy(ax, 10)
    marks = [mark for mark in (criterion.value, criterion.low, criterion.high, criterion.limit) if mark is not None]
    pad = 0.2 * (max(marks) - min(marks)) or 0.01
    left, right = min(marks) - pad, max(marks) + pad
    ax.axvspan(criterion.limit, left if criterion.side == "at most" else right, color=BLUE, alpha=0.12, linewidth=0)
    ax.axvline(criterion.limit, color=INK, linestyle="--", linewidth=1)
    colour = {"pass": BLUE, "fail": VERMILION, "inconclusive": GREY}[criterion.status]
    if criterion.low is not None and criterion.high is not None:
        ax.hlines(0, criterion.low, criterion.high, color=colour, linewidth=2.5)
    ax.plot([criterion.value], [0], "o", color=colour)
    ax.set(xlim=(left, right), ylim=(-1, 1), yticks=[])
    ax.locator_params(axis="x", nbins=5)
    ax.spines["left"].set_visible(False)
    title = f"{shortened(criterion.measure, 30)} {criterion.side} {criterion.limit:g}: {criterion.status}"
    ax.set_title(title, loc="left", fontsize=9.5, **AS_TEXT)
