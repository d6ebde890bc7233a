"""Before and after a calibrator, as a summary, a page and a pair of diagrams."""

from collections.abc import Sequence
from functools import partial

from calibrant.predictions.errors import plural
from calibrant.predictions.text import level, number, span
from calibrant.render import reliability
from calibrant.render.document import Block, Bullets, Chart, Document, Section, Table
from calibrant.render.words import axis_labels, binning_words, interval_words, subtitle
from calibrant.report.compare import MEASURES, Difference
from calibrant.report.recalibration import Recalibration
from calibrant.report.report import Report


def summary(result: Recalibration) -> Document:
    return _document(result, [])


def page(result: Recalibration) -> Document:
    return _document(result, [Section("How to read this", reading_notes(result))])


def _document(result: Recalibration, more: Sequence[Section]) -> Document:
    opening = Section(None, [Bullets([*(finding.text for finding in result.findings), *result.before.notes])])
    sections = [opening, Section(None, [chart(result), _measures(result)]), *_groups(result), *_selection(result)]
    return Document(
        f"Recalibration by {result.calibrator}", f"{_basis(result)}: {subtitle(result.before)}", [*sections, *more]
    )


def _basis(result: Recalibration) -> str:
    """Which rows the figures are of."""
    name = result.before.name
    if result.folds is not None:
        return f"Cross-validated in {result.folds} folds{f' of {name}' if name else ''}"
    return f"Fitted on {plural(result.n_fitted, 'row')}, and tested on {name or 'others'}"


def change_cells(change: Difference) -> tuple[str, str]:
    limits = "none" if change.low is None or change.high is None else span(change.low, change.high)
    sign = "+" if change.value > 1e-12 else "-" if change.value < -1e-12 else ""
    return sign + number(abs(change.value)), limits


def _measures(result: Recalibration) -> Table:
    reports = result.before, result.after
    interval = f"{level(result.before.settings.confidence_level)} CI"

    def row(name: str) -> tuple[str, ...]:
        values = (report.ece.value if name == "ece" else getattr(report, name) for report in reports)
        return MEASURES[name], *map(number, values), *change_cells(getattr(result.differences, name))

    rows = [
        row("ece"),
        (f"ECE {interval}", *(interval_words(report.ece) for report in reports), "", ""),
        ("Noise floor", *(number(report.ece.noise_floor) for report in reports), "", ""),
        row("brier"),
        row("nll"),
        row("accuracy") if result.changed else (*row("accuracy")[:3], "none", ""),
    ]
    return Table(("", "Before", "After", "Change", f"Its {interval}"), rows)


def group_table(result: Recalibration) -> Table:
    rows = [
        (
            name,
            f"{before.n:,}",
            number(before.ece.value),
            number(after.ece.value),
            interval_words(after.ece),
            "none" if after.ece.noise_floor is None else number(after.ece.noise_floor),
        )
        for (name, before), after in zip(result.before.groups.items(), result.after.groups.values(), strict=True)
    ]
    header = (
        "Group",
        "Rows",
        "ECE before",
        "After",
        f"{level(result.before.settings.confidence_level)} CI",
        "Noise floor",
    )
    return Table(header, rows)


def _groups(result: Recalibration) -> list[Section]:
    return [Section("Each group, under the one calibrator", [group_table(result)])] if result.before.groups else []


def _selection(result: Recalibration) -> list[Section]:
    rows = [
        (c.method, "" if c.skipped else number(c.nll), c.skipped or "chosen" * (c.method == result.method))
        for c in result.selection
    ]
    heading = "The choice, by cross-validation on the fitted rows"
    return [Section(heading, [Table(("Method", "NLL", ""), rows, "lrl")])] if rows else []


def reading_notes(result: Recalibration) -> list[Block]:
    rows = (
        "No test set was given, so each row was recalibrated by a fit to the other folds. The saved calibrator is "
        "fitted on all the rows. The folds' fits share rows, so the intervals of the changes are widened by half."
        if result.folds
        else "The calibrator never saw these rows. The intervals are for this calibrator on the population that "
        "they were drawn from."
    )
    verdict = (
        "The verdict rests on the paired change in NLL, or in the Brier score where the NLL was infinite. ECE alone "
        "cannot decide, since a model that gives every row the base rate has a low one. The noise floor is the mean "
        "ECE that a perfectly calibrated model would show on this many rows."
    )
    return [rows, verdict]


def _diagram(report: Report, heading: str) -> "partial[None]":
    confidence_level = report.settings.confidence_level
    return partial(
        reliability.draw_reliability,
        bins=report.bins,
        axis_labels=axis_labels(report),
        caption=[
            heading,
            reliability.estimate_caption(report.ece, confidence_level),
            reliability.noise_caption(report.ece),
            f"n = {report.n:,}; {binning_words(report)}",
        ],
        confidence_level=confidence_level,
    )


def chart(result: Recalibration) -> Chart:
    after = f"After {result.method}{', cross-validated' if result.folds else ''}"
    panels = [_diagram(result.before, "Before"), _diagram(result.after, after)]
    return Chart(panels, "Reliability diagrams before and after recalibration.", reliability.SIZE, 2)
