"""A release gate's verdict."""

from functools import partial

from calibrant.decide.gate import Criterion
from calibrant.inference.clusters import LEAST_CLUSTERS
from calibrant.predictions.text import level, number, shortened
from calibrant.render.document import Bullets, Chart, Document, Section, Table
from calibrant.render.intervals import draw_criterion
from calibrant.render.layouts import comparison, report
from calibrant.render.words import interval_words, subtitle
from calibrant.report.check import Check

_MOST_SHOWN = 12
_CAVEATS = "no-skill", "hidden-by-bins", "unpaired", "partly-paired"  # What a passing ECE can conceal.


def summary(check: Check) -> Document:
    return _document(check, [])


def page(check: Check) -> Document:
    charts = [report.chart(check.report), *([comparison.chart(check.comparison)] if check.comparison else [])]
    return _document(check, [Section("Reliability", charts)])


def chart(check: Check) -> Chart:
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


def _document(check: Check, sections: list[Section]) -> Document:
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
    opening = [Section(None, [Bullets(remarks)]), Section(None, [table, chart(check)])]
    return Document(title, subtitle(check.report), [*opening, *sections])
