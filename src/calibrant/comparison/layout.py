"""A comparison of models as documents and figures."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from calibrant._base.wording import level, number, shortened
from calibrant.comparison import layout_models, plots
from calibrant.comparison.layout_models import FEW_MODELS, difference_row
from calibrant.comparison.layout_risk import risk_charts, risk_sections
from calibrant.comparison.summaries import summary_of
from calibrant.evaluation.layout import group_tables
from calibrant.evaluation.phrases import rows_words, scores_table, view_words
from calibrant.evaluation.plots import small_diagram, small_multiples
from calibrant.output.canvas import PALETTE
from calibrant.output.document import Bullets, Chart, Document, Notes, Section, Table

if TYPE_CHECKING:
    from calibrant.comparison.compare import Comparison, Difference, Differences


MEASURES = {"ece": "ECE", "brier": "Brier", "nll": "NLL", "accuracy": "Accuracy"}
PAIRING = {"id": "paired by id", "row": "paired by row", "some ids": "partly paired by id", "none": "unpaired"}


def comparison_summary(comparison: Comparison) -> Document:
    return _comparison_document(
        comparison,
        [
            Section(None, [scores_table(comparison.reports, "Model"), *_own_figures(comparison, 22)]),
            *_differences(comparison),
            *risk_sections(comparison, in_full=False),
            *_groups(comparison, 12),
        ],
    )


def comparison_page(comparison: Comparison) -> Document:
    panels = [small_diagram(name, report) for name, report in comparison.reports.items()]
    note = (
        "The interval for a difference in ECE allows for the two models' different noise floors, which makes it "
        "cautious. The smooth squared error, given where rows are paired, is another measure of calibration that "
        "tells similar models apart on fewer rows. Brier and NLL reward accuracy as well as calibration."
    )
    sections = [
        *risk_sections(comparison, in_full=True),
        Section(
            "Each model",
            [
                scores_table(comparison.reports, "Model", 60),
                *_own_figures(comparison, 60),
                small_multiples(panels, "Each model's diagram."),
            ],
        ),
        *_differences(comparison),
        *_groups(comparison, 200),
        plots.figures_section(
            comparison_figures(comparison), len(comparison.reports), bool(comparison.group_differences)
        ),
        Section("How to read this", [note]),
    ]
    return _comparison_document(comparison, sections)


def _own_figures(comparison: Comparison, name_width: int) -> list[Table]:
    """What the kind of outcome adds, such as a detector's recall, without which its ECE can mislead."""
    figures = {name: report._outcome.figures() for name, report in comparison.reports.items() if report._outcome}
    headings = list({heading: None for own in figures.values() for heading in own})
    rows = [
        [shortened(name, name_width), *("none" if (x := own.get(key)) is None else number(x) for key in headings)]
        for name, own in figures.items()
    ]
    return [Table(["Model", *headings], rows)] if headings else []


def comparison_chart(comparison: Comparison) -> Chart:
    return comparison_figures(comparison)["reliability" if len(comparison.reports) <= len(PALETTE) else "trend"]()


def comparison_figures(comparison: Comparison) -> dict[str, Callable[[], Chart]]:
    return plots.figures(
        {name: summary_of([report]) for name, report in comparison.reports.items()}, comparison.reports
    ) | risk_charts(comparison.reports)


def _comparison_document(comparison: Comparison, sections: list[Section]) -> Document:
    reports, first = comparison.reports, comparison.reports[comparison.reference]
    remarks = layout_models.remarks_of(comparison.findings, len(reports))
    described = {name: f"{rows_words(report)}; {view_words(report)}" for name, report in reports.items()}
    is_alike = len(set(described.values())) == 1
    if not is_alike:
        remarks += [f"{shortened(name, 40)}: {words}." for name, words in described.items()]
    notes = Notes(list(dict.fromkeys(note for report in reports.values() for note in report.notes)))
    subtitle = [described[comparison.reference]] * is_alike + [PAIRING[comparison.pairing], str(first.settings.binning)]
    opening = Section(None, [Bullets(remarks), notes, comparison_chart(comparison)])
    return Document(f"Comparison of {len(reports)} models", "; ".join(subtitle), [opening, *sections], first.columns)


def _differences(comparison: Comparison) -> list[Section]:
    return difference_sections(
        comparison.differences, comparison.smooth_squared_error, comparison.reference, comparison.confidence_level
    )


def difference_sections(
    models: Mapping[str, Differences], smooth_errors: Mapping[str, Difference], reference: str, confidence_level: float
) -> list[Section]:
    if len(models) >= FEW_MODELS:
        return [layout_models.many_differences(models, reference, confidence_level)]
    joint = f", joint over {len(models)} models" * (len(models) > 1)
    header = "Measure", "Difference", f"{level(confidence_level)} CI{joint}", "Verdict"
    sections = []
    for name, differences in models.items():
        rows = [difference_row(label, getattr(differences, key), key == "accuracy") for key, label in MEASURES.items()]
        if smooth := smooth_errors.get(name):
            rows.insert(1, difference_row("Smooth squared error", smooth, False))
        heading = f"{shortened(name, 35)} minus {shortened(reference, 35)}"
        sections.append(Section(heading, [Table(header, rows, "lrrl")]))
    return sections


def _groups(comparison: Comparison, most: int) -> list[Section]:
    reports = comparison.reports.items() if len(comparison.reports) <= FEW_MODELS else ()
    return [
        *layout_models.group_sections(
            comparison.group_differences, comparison.reference, comparison.confidence_level, most
        ),
        *(Section(f"Groups of {shortened(name, 60)}", group_tables(r, most)) for name, r in reports if r.groups),
    ]
