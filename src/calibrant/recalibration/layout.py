"""Before and after a calibrator, as a summary, a page and a pair of diagrams."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from calibrant._base.wording import level, number, number_or_none, plural, shortened
from calibrant.comparison.compare import Difference
from calibrant.comparison.layout import MEASURES
from calibrant.evaluation.phrases import interval_words, labels_words, row_count, subtitle
from calibrant.evaluation.plots import DIAGRAM_SIZE, report_diagram, small_diagram, small_multiples
from calibrant.output.document import Block, Bullets, Chart, Document, Notes, Section, Table

if TYPE_CHECKING:
    from calibrant.recalibration.assessment import MultiLabelRecalibration, Recalibration


_MOST_DIAGRAMS = 8  # Labels; each has two.
_RISK_MEASURES = {"Slope": "slope", "Intercept": "intercept_in_the_large", "O/E": "observed_over_expected"}
_VERDICTS = {"helped": "helped", "harmed": "worse", "undecided": "cannot tell", "unchanged": "left alone"}


def recalibration_summary(result: Recalibration) -> Document:
    return _document(result, [])


def recalibration_page(result: Recalibration) -> Document:
    return _document(result, [Section("How to read this", reading_notes(result))])


def _document(result: Recalibration, more: Sequence[Section]) -> Document:
    opening = Section(None, [Bullets([finding.text for finding in result.findings]), Notes(result.before.notes)])
    sections = [
        opening,
        Section(None, [recalibration_chart(result), _measures(result)]),
        *_groups(result),
        *_selection(result),
    ]
    return Document(
        f"Recalibration by {result.calibrator}",
        f"{_basis(result)}: {subtitle(result.before)}",
        [*sections, *more],
        result.before.columns,
    )


def _basis(result: Recalibration) -> str:
    """Which rows the figures are of."""
    name = result.before.name
    if result.folds is not None:
        return f"Cross-validated in {result.folds} folds{f' of {name}' if name else ''}"
    return f"Fitted on {plural(result.n_fitted, 'row')}, and tested on {name or 'others'}"


def change_cells(change: Difference) -> tuple[str, str]:
    limits = interval_words(change)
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
    risks = [report.unbinned.risk for report in reports if report.unbinned and report.unbinned.risk]
    for heading, name in _RISK_MEASURES.items() if risks else ():
        found = (getattr(risk, name) for risk in risks)
        rows.append((heading, *("none" if each is None else f"{each.value:z.3f}" for each in found), "", ""))
    return Table(("", "Before", "After", "Change", f"Its {interval}"), rows)


def group_table(result: Recalibration) -> Table:
    rows = [
        (
            name,
            f"{row_count(before):,}",
            number(before.ece.value),
            number(after.ece.value),
            interval_words(after.ece),
            number_or_none(after.ece.noise_floor),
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


def recalibration_chart(result: Recalibration) -> Chart:
    after = f"After {result.method}{', cross-validated' if result.folds else ''}"
    both = result.before, result.after
    panels = [report_diagram(result.before, "Before", both), report_diagram(result.after, after, both)]
    return Chart(panels, "Reliability diagrams before and after recalibration.", DIAGRAM_SIZE, 2)


def labels_summary(result: MultiLabelRecalibration) -> Document:
    first = next(iter(result.labels.values()))
    interval = f"{level(first.before.settings.confidence_level)} CI"
    verdicts = [part.findings[0].kind for part in result.labels.values()]
    counts = ", ".join(f"{words} {verdicts.count(kind):,}" for kind, words in _VERDICTS.items() if kind in verdicts)
    remarks = [
        f"{name}: {f.text}"
        for name, part in result.labels.items()
        for f in part.findings
        if f.kind in ("fit", "overlap", "unchanged")
    ]
    calibration = [
        (
            name,
            part.method,
            number(part.before.ece.value),
            number(part.after.ece.value),
            interval_words(part.after.ece),
            f"{part.changed:,}",
        )
        for name, part in result.labels.items()
    ]
    scores = [
        (name, number(part.before.nll), number(part.after.nll), change_cells(part.differences.nll)[1], _VERDICTS[kind])
        for (name, part), kind in zip(result.labels.items(), verdicts, strict=True)
    ]
    sections = [
        Section(None, [Bullets([f"Of {plural(len(verdicts), 'label')}, each judged alone: {counts}.", *remarks])]),
        Section(
            None, [Table(("Label", "Method", "ECE before", "After", interval, "Crossed 0.5"), calibration, "llrrrr")]
        ),
        Section(
            None,
            [
                Table(("Label", "NLL before", "After", f"{interval} of change", ""), scores, "lrrrl"),
                labels_chart(result),
            ],
        ),
    ]
    sections += [
        Section(f"Each group, under the one calibrator of {shortened(name, 30)}", [group_table(part)])
        for name, part in result.labels.items()
        if part.before.groups
    ]
    basis = f"Cross-validated in {first.folds} folds" if first.folds else "Tested on rows that it was not fitted on"
    labels = labels_words([part.before for part in result.labels.values()])
    subtitle = f"{basis}: {labels}; {first.before.settings.binning}"
    return Document(f"Recalibration of each label by {result.method}", subtitle, sections)


def labels_page(result: MultiLabelRecalibration) -> Document:
    document = labels_summary(result)
    notes = reading_notes(next(iter(result.labels.values())))
    if len(result.labels) > _MOST_DIAGRAMS:
        notes.append(f"The diagrams show the {_MOST_DIAGRAMS} labels whose ECE was largest.")
    return Document(document.title, document.subtitle, [*document.sections, Section("How to read this", notes)])


def labels_chart(result: MultiLabelRecalibration) -> Chart:
    worst = sorted(result.labels, key=lambda name: -result.labels[name].before.ece.value)[:_MOST_DIAGRAMS]
    panels = [
        small_diagram(f"{shortened(name, 22)}, {when}", report)
        for name, part in result.labels.items()
        if name in worst
        for when, report in (("before", part.before), ("after", part.after))
    ]
    return replace(small_multiples(panels, "Each label before and after recalibration."), columns=4)
