"""A comparison of runs as a document."""

from __future__ import annotations

from typing import TYPE_CHECKING

from calibrant._base.wording import level, number, number_or_none, plural, shortened
from calibrant.comparison import plots
from calibrant.comparison.layout import MEASURES, PAIRING, difference_sections, group_sections, remarks_of
from calibrant.comparison.summaries import Spread, label_reports
from calibrant.evaluation.phrases import interval_words, labels_words, notes_of, rows_words, view_words
from calibrant.output.document import Bullets, Document, Notes, Section, Table

if TYPE_CHECKING:
    from calibrant.comparison.runs import RunComparison

_HOW_TO_READ = (
    "± is the standard deviation over runs. Each interval allows for the choice of runs and for the test rows that "
    "they share, so more runs cannot make up for few rows, nor more rows for few runs."
)


def spread_words(spread: Spread, decimals: int = 3) -> str:
    return number(spread.mean, decimals) + ("" if spread.sd is None else f" ± {number(spread.sd, decimals)}")


def runs_document(result: RunComparison, is_page: bool) -> Document:
    models, runs = result.models, [report for own in result.reports.values() for report in own.values()]
    first, sizes = label_reports(runs[0]), sorted({report.n for report in runs})
    if len(first) > 1:
        rows = [plural(sizes[-1], "row"), f"the mean over {labels_words(first)}"]
    else:
        described = {rows_words(label_reports(report)[0]) for report in runs}
        rows = [described.pop() if len(described) == 1 else f"{sizes[0]:,} to {sizes[-1]:,} rows", view_words(first[0])]
    pairing = ["paired fold by fold" if result.paired_runs else PAIRING[result.pairing]] * (len(models) > 1)
    subtitle = "; ".join([f"each of {rows[0]}", rows[1], *pairing, str(first[0].settings.binning)])
    notes = list(notes_of(runs))
    if left_out := sum(sum(part.left_out.values()) for report in runs for part in label_reports(report)):
        notes.append(f"In all the runs together, {plural(left_out, 'prediction')} were left out.")
    width = 60 if is_page else 22
    ece = Table(
        ("Model", "Runs", "ECE", f"{level(result.confidence_level)} CI", "Floor", "Rejected"),
        [
            (
                shortened(name, width),
                f"{own.runs:,}",
                spread_words(own.ece, 4),
                interval_words(own.ece),
                number_or_none(own.ece.noise_floor),
                f"{own.miscalibrated_runs} of {own.runs}",
            )
            for name, own in models.items()
        ],
    )
    keys = "brier", "nll", "accuracy"
    scores = Table(
        ("Model", *(MEASURES[key] for key in keys)),
        [(shortened(name, width), *(spread_words(getattr(own, k), 4) for k in keys)) for name, own in models.items()],
    )
    sections = [
        Section(None, [Bullets(remarks_of(result.findings, len(models))), Notes(notes), result._chart()]),
        Section("Mean ± standard deviation over runs", [ece, scores]),
        *difference_sections(result.differences, {}, result.reference, result.confidence_level),
        *group_sections(result.group_differences, result.reference, result.confidence_level, 200 if is_page else 12),
    ]
    if len(models) == 1 and (groups := models[result.reference].groups):
        cells = [
            (shortened(name, width), spread_words(own.ece, 4), interval_words(own.ece)) for name, own in groups.items()
        ]
        sections.append(Section("Each group", [Table(("Group", "ECE", f"{level(result.confidence_level)} CI"), cells)]))
    if is_page:
        sections += [
            plots.figures_section(result._figures(), len(models), bool(models[result.reference].groups)),
            Section("How to read this", [_HOW_TO_READ]),
        ]
    title = f"{plural(len(runs), 'run')} of {plural(len(models), 'model')}"
    return Document(title, subtitle[0].upper() + subtitle[1:], sections, runs[0].columns)
