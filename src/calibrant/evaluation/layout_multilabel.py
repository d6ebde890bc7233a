"""A multi-label report: the macro mean, a row for each label, and their diagrams."""

from __future__ import annotations

from typing import TYPE_CHECKING

from calibrant._base.wording import level, number, percent, plural, shortened, titled
from calibrant.evaluation.findings import surest_first
from calibrant.evaluation.phrases import PAGE_LABELS, SUMMARY_LABELS, estimate_cells, labels_words, p_cell
from calibrant.evaluation.plots import MOST_DIAGRAMS, side_by_side, small_diagram, small_multiples
from calibrant.evaluation.report import Report
from calibrant.output.document import Block, Bullets, Chart, Document, Notes, Section, Table

if TYPE_CHECKING:
    from calibrant.evaluation.multilabel import Macro, MultiLabelReport


def multilabel_summary(report: MultiLabelReport) -> Document:
    blocks = [*_labels(report, SUMMARY_LABELS, 14), *_groups(report, SUMMARY_LABELS)]
    return _document(report, [Section(None, blocks), *_ensemble(report, in_full=False)])


def _ensemble(report: MultiLabelReport, in_full: bool) -> list[Section]:
    return [] if report.ensemble is None else [report.ensemble.section(report, in_full)]


def multilabel_page(report: MultiLabelReport) -> Document:
    has_intervals = report.macro.ece.high is not None
    method = (
        "Each label's probability is measured against that label alone, on the rows where it is known. The mean "
        "gives every label the same weight, and its interval is the mean of their limits, with a lower limit of 0 "
        "for a label that is not found off. P-values are adjusted for the number of labels by Benjamini and "
        "Hochberg's method."
    )
    sections = [
        Section(
            "Each label", [*[side_by_side(report.labels, "label")] * has_intervals, *_labels(report, PAGE_LABELS, 60)]
        ),
        Section("Scores", [_scores(report)]),
        *_ensemble(report, in_full=True),
        *([Section("Each group's mean", _groups(report, PAGE_LABELS))] if report.groups else []),
        Section("How to read this", [method]),
    ]
    return _document(report, sections)


def multilabel_chart(report: MultiLabelReport) -> Chart:
    names = _shown(report, MOST_DIAGRAMS)
    panels = [small_diagram(name, report.labels[name]) for name in names]
    return small_multiples(panels, "A reliability diagram for each label.")


def _document(report: MultiLabelReport, sections: list[Section]) -> Document:
    title = titled("Calibration of each label", "in", report.name)
    rows = f"{plural(report.n, 'row')} of {labels_words(list(report.labels.values()))}"
    opening = Section(None, [Bullets([*map(str, report.findings)]), Notes(report.notes), multilabel_chart(report)])
    return Document(title, f"{rows}; {report.settings.binning}", [opening, *sections], report.columns)


def _shown(report: MultiLabelReport, most: int) -> list[str]:
    chosen = set(surest_first(report.labels)[:most])
    return [name for name in report.labels if name in chosen]


def _headings(report: MultiLabelReport) -> tuple[str, ...]:
    return "ECE", f"{level(report.settings.confidence_level)} CI", "Floor", "Adj. p"


def _labels(report: MultiLabelReport, most: int, name_width: int) -> list[Block]:
    rows = [("Macro mean", "", "", *estimate_cells(report.macro.ece), p_cell(report.macro.ece.p_value))]
    for name in _shown(report, most):
        one = report.labels[name]
        counts = f"{one.n:,}", percent(one.observed_rate)
        rows.append(
            (shortened(name, name_width), *counts, *estimate_cells(one.ece), p_cell(report.adjusted_p_values[name]))
        )
    rest = f"These are the {most} of {len(report.labels):,} labels that are furthest off; the JSON has all."
    return [Table(("Label", "Rows", "Positive", *_headings(report)), rows), *[rest] * (len(report.labels) > most)]


def _scores(report: MultiLabelReport) -> Table:
    entries: list[tuple[str, Macro | Report]] = [("Macro mean", report.macro)]
    entries += [(name, report.labels[name]) for name in _shown(report, PAGE_LABELS)]
    rows = [(shortened(name, 60), *map(number, (one.auroc, one.brier, one.nll))) for name, one in entries]
    return Table(("Label", "AUROC", "Brier", "NLL"), rows)


def _groups(report: MultiLabelReport, most: int) -> list[Block]:
    if not report.groups:
        return []
    rows = [(shortened(name, 20), *estimate_cells(mean.ece)) for name, mean in list(report.groups.items())[:most]]
    rest = f"These are the first {most} of {len(report.groups):,} groups; the JSON has all."
    return [Table(("Group", "Macro ECE", *_headings(report)[1:3]), rows), *[rest] * (len(report.groups) > most)]
