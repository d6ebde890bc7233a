"""A comparison of models as documents and figures."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from calibrant._base.wording import level, number, shortened
from calibrant.evaluation.layout import group_tables
from calibrant.evaluation.phrases import interval_words, rows_words, scores_table, view_words
from calibrant.evaluation.plots import overlay, small_diagram, small_multiples
from calibrant.output.document import Bullets, Chart, Document, Notes, Section, Table

if TYPE_CHECKING:
    from calibrant.comparison.compare import Comparison, Difference


MEASURES = {"ece": "ECE", "brier": "Brier", "nll": "NLL", "accuracy": "Accuracy"}
_PAIRING = {"id": "paired by id", "row": "paired by row", "some ids": "partly paired by id", "none": "unpaired"}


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
        "cautious. The smooth squared error, given where rows are paired, is another measure of calibration that "
        "tells similar models apart on fewer rows. Brier and NLL reward accuracy as well as calibration."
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
    notes = Notes(list(dict.fromkeys(note for report in reports.values() for note in report.notes)))
    subtitle = [described[comparison.reference]] * is_alike + [
        _PAIRING[comparison.pairing],
        str(first.settings.binning),
    ]
    opening = Section(None, [Bullets(remarks), notes, comparison_chart(comparison)])
    return Document(f"Comparison of {len(reports)} models", "; ".join(subtitle), [opening, *sections], first.columns)


def _differences(comparison: Comparison) -> list[Section]:
    joint = f", joint over {len(comparison.differences)} models" * (len(comparison.differences) > 1)
    header = "Measure", "Difference", f"{level(comparison.confidence_level)} CI{joint}", "Verdict"
    sections = []
    for name, differences in comparison.differences.items():
        rows = [_row(label, getattr(differences, key), key == "accuracy") for key, label in MEASURES.items()]
        if smooth := comparison.smooth_squared_error.get(name):
            rows.insert(1, _row("Smooth squared error", smooth, False))
        heading = f"{shortened(name, 35)} minus {shortened(comparison.reference, 35)}"
        sections.append(Section(heading, [Table(header, rows, "lrrl")]))
    return sections


def _row(measure: str, difference: Difference, is_more_better: bool) -> tuple[str, ...]:
    gain = difference.sign if is_more_better else -difference.sign
    verdict = "" if difference.low is None else {1: "better", -1: "worse", 0: "within noise"}[gain]
    sign = "+" if difference.value > 0 else "-" * (difference.value == -math.inf)
    return measure, sign + number(difference.value), interval_words(difference), verdict


def _groups(comparison: Comparison, most: int) -> list[Section]:
    reports = comparison.reports.items()
    return [Section(f"Groups of {shortened(name, 60)}", group_tables(r, most)) for name, r in reports if r.groups]
