"""A comparison of models as documents and figures, and the parts that those of runs and labels share with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from calibrant._base.wording import level, number, shortened
from calibrant.comparison import plots
from calibrant.comparison.layout_risk import risk_charts, risk_sections
from calibrant.comparison.summaries import summary_of
from calibrant.data.levels import short_name
from calibrant.evaluation.layout_groups import group_tables
from calibrant.evaluation.parts import Finding
from calibrant.evaluation.phrases import interval_words, notes_of, rows_words, scores_table, view_words
from calibrant.evaluation.plots import small_diagram, small_multiples
from calibrant.output.canvas import PALETTE
from calibrant.output.document import Block, Bullets, Chart, Document, Notes, Section, Table

if TYPE_CHECKING:
    from calibrant.comparison.compare import Comparison, Difference, Differences


MEASURES = {"ece": "ECE", "brier": "Brier", "nll": "NLL", "accuracy": "Accuracy"}
PAIRING = {"id": "paired by id", "row": "paired by row", "some ids": "partly paired by id", "none": "unpaired"}
_FEW_MODELS = 4  # Up to here, each has its own sentences and tables.
_OF_ONE_MODEL = "better", "worse", "undecided", "no-interval", "scores", "better-in-groups", "worse-in-groups"
_WORDS = {1: "better", -1: "worse", 0: "within noise"}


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
    remarks = remarks_of(comparison.findings, len(reports))
    described = {name: f"{rows_words(report)}; {view_words(report)}" for name, report in reports.items()}
    is_alike = len(set(described.values())) == 1
    if not is_alike:
        remarks += [f"{shortened(name, 40)}: {words}." for name, words in described.items()]
    notes = Notes(notes_of(reports.values()))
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
    if len(models) >= _FEW_MODELS:
        return [_many_differences(models, reference, confidence_level)]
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
    reports = comparison.reports.items() if len(comparison.reports) <= _FEW_MODELS else ()
    return [
        *group_sections(comparison.group_differences, comparison.reference, comparison.confidence_level, most),
        *(Section(f"Groups of {shortened(name, 60)}", group_tables(r, most)) for name, r in reports if r.groups),
    ]


def remarks_of(findings: Sequence[Finding], n_models: int) -> list[str]:
    return [finding.text for finding in findings if n_models <= _FEW_MODELS or finding.kind not in _OF_ONE_MODEL]


def difference_row(name: str, difference: Difference, is_more_better: bool = False) -> tuple[str, ...]:
    verdict = "" if difference.low is None else _WORDS[difference.sign if is_more_better else -difference.sign]
    sign = "+" if difference.value > 0 else "-" * (difference.value == float("-inf"))
    return name, sign + number(difference.value), interval_words(difference), verdict


def _many_differences(differences: Mapping[str, Differences], reference: str, confidence_level: float) -> Section:
    header = "Model", "ECE", f"Joint {level(confidence_level)} CI", "Verdict", "Brier"
    rows = [
        (*difference_row(shortened(name, 22), own.ece), difference_row("", own.brier)[3])
        for name, own in differences.items()
    ]
    return Section(f"Each model minus {shortened(reference, 50)}", [Table(header, rows, "lrrll")])


def group_sections(
    differences: Mapping[str, Mapping[str, Difference]], reference: str, confidence_level: float, most: int
) -> list[Section]:
    """Of more than `most` differences, the largest of those beyond noise come first in line."""
    cells = [(name, group, own) for name, groups in differences.items() for group, own in groups.items()]
    if not cells:
        return []
    places = sorted(
        range(len(cells)), key=lambda k: (not cells[k][2].sign, cells[k][2].low is None, -abs(cells[k][2].value))
    )
    shown, is_one = [cells[k] for k in sorted(places[:most])], len(differences) == 1
    header = "Model", "Group", "Difference", f"Joint {level(confidence_level)} CI", "Verdict"
    rows = [(shortened(name, 16), *difference_row(short_name(group, 18), own))[is_one:] for name, group, own in shown]
    blocks: list[Block] = [Table(header[is_one:], rows, "llrrl"[is_one:])]
    blocks += [f"These are the {most} largest of {len(cells):,} differences; the JSON has all."] * (len(cells) > most)
    whose = shortened(cells[0][0], 28) if is_one else "each model"
    return [Section(f"ECE by group: {whose} minus {shortened(reference, 28)}", blocks)]
