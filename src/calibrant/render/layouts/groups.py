"""The groups of a report: their table, their ECEs side by side, and a diagram for each."""

from calibrant.predictions import InputError
from calibrant.predictions.text import level, number, shortened
from calibrant.render import reliability
from calibrant.render.document import Block, Chart, Section, Table
from calibrant.render.intervals import side_by_side
from calibrant.render.words import estimate_cells, p_cell
from calibrant.report.groups import LEAST_ROWS
from calibrant.report.report import GroupSummary, Report

_MOST_ROWS = 200


def _summary(report: Report) -> GroupSummary:
    if report.group_summary is None:
        raise InputError("this report has no groups", "Pass by=.", file_remedy="Pass --by COL.")
    return report.group_summary


def _shown(report: Report, most: int) -> list[str]:
    """All the groups in order or, of too many, those surest to be off."""
    verdicts = _summary(report).verdicts

    def standing(name: str) -> tuple[bool, float, float]:
        return verdicts[name].too_small, -(verdicts[name].low or 0), -report.groups[name].ece.value

    chosen = set(sorted(verdicts, key=standing)[:most])
    return [name for name in verdicts if name in chosen]


def tables(report: Report, most: int, name_width: int = 16) -> list[Block]:
    if (summary := report.group_summary) is None:
        return []
    rows = []
    for name in _shown(report, most):
        group, p = report.groups[name], summary.verdicts[name].adjusted_p_value
        figures = *estimate_cells(group.ece), "too small" if p is None else p_cell(p), number(group.accuracy, 3)
        rows.append((shortened(name, name_width), f"{group.n:,}", *figures))
    header = "Group", "Rows", "ECE", f"{level(report.settings.confidence_level)} CI", "Floor", "Holm p", "Accuracy"
    rest = f"These are the {most} of {len(report.groups):,} groups that are furthest off; the JSON has all."
    return [Table(header, rows), *[rest] * (len(report.groups) > most)]


def sections(report: Report) -> list[Section]:
    if report.group_summary is None:
        return []
    note = (
        "Every group is on the same bins. Its p-value is corrected for the number of groups, and its interval is "
        f"not. A group of under {LEAST_ROWS} rows, or with no interval, is too small to rank."
    )
    return [Section("Each group", [note, chart(report), *tables(report, _MOST_ROWS, 60), diagrams(report)])]


def chart(report: Report) -> Chart:
    return side_by_side(report.groups, "group", _summary(report))


def diagrams(report: Report) -> Chart:
    panels = [
        reliability.small_diagram(f"Group {name}", report.groups[name])
        for name in _shown(report, reliability.MOST_DIAGRAMS)
    ]
    return reliability.small_multiples(panels, "A reliability diagram for each group.")
