"""Models of several labels: the difference in their mean over labels, and in each label."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import cast

from calibrant._base.errors import InputError
from calibrant._base.wording import level, listed, number, plural, shortened
from calibrant.comparison.compare import Difference, Differences, Model
from calibrant.comparison.contrasts import Contrasts
from calibrant.comparison.layout import PAIRING, difference_row, difference_sections, group_sections, remarks_of
from calibrant.comparison.pairing import Pairing
from calibrant.comparison.runs import RunComparison, compare_runs
from calibrant.comparison.summaries import summary_of
from calibrant.data.multilabel import MultiLabel
from calibrant.evaluation.builder import Request
from calibrant.evaluation.multilabel import MultiLabelReport
from calibrant.evaluation.parts import Finding
from calibrant.evaluation.phrases import PAGE_LABELS, SUMMARY_LABELS, estimate_cells, labels_words, notes_of
from calibrant.output.document import Block, Bullets, Chart, Document, Notes, Section, Table
from calibrant.output.result import Result


@dataclass(frozen=True, repr=False, kw_only=True)
class MultiLabelComparison(Result):
    """Each model's multi-label report, and each later model's differences from the first, which is the `reference`.

    Attributes:
        best, worst: The models with the lowest and the highest mean ECE.
        differences: In the means over labels.
        label_differences: By model and then label, the difference in ECE. All these intervals hold together.
        group_differences: By model and then group, the difference in mean ECE.
    """

    SCHEMA = "calibrant.multilabel-comparison/1"

    reference: str
    best: str
    worst: str
    findings: tuple[Finding, ...]
    pairing: Pairing
    paired: bool
    confidence_level: float
    differences: dict[str, Differences]
    label_differences: dict[str, dict[str, Difference]]
    group_differences: dict[str, dict[str, Difference]]
    reports: dict[str, MultiLabelReport]
    _means: RunComparison = field(compare=False)

    def _summary(self) -> Document:
        return self._document(SUMMARY_LABELS)

    def _page(self) -> Document:
        return self._document(PAGE_LABELS)

    def _chart(self) -> Chart:
        return self._means._chart()

    def _figures(self) -> dict[str, Callable[[], Chart]]:
        return self._means._figures()

    def _document(self, most: int) -> Document:
        first, sure = self.reports[self.reference], level(self.confidence_level)
        means = [
            (shortened(name, 22), *estimate_cells(own.macro.ece), number(own.macro.brier), number(own.macro.auroc, 3))
            for name, own in self.reports.items()
        ]
        notes = Notes(notes_of(self.reports.values()))
        sections = [
            Section(None, [Bullets(remarks_of(self.findings, len(self.reports))), notes, self._chart()]),
            Section("Means over labels", [Table(("Model", "ECE", f"{sure} CI", "Floor", "Brier", "AUROC"), means)]),
            *difference_sections(self.differences, {}, self.reference, self.confidence_level),
            Section(f"ECE by label, minus that of {shortened(self.reference, 40)}", self._by_label(most)),
            *group_sections(self.group_differences, self.reference, self.confidence_level, most),
        ]
        rows = f"{plural(first.n, 'row')} of {labels_words(list(first.labels.values()))}"
        subtitle = f"{rows}; {PAIRING[self.pairing]}; {first.settings.binning}"
        return Document(f"Comparison of {len(self.reports)} models", subtitle, sections, first.columns)

    def _by_label(self, most: int) -> list[Block]:
        cells = [(name, label, own) for name, each in self.label_differences.items() for label, own in each.items()]
        ranked = sorted(range(len(cells)), key=lambda k: (not cells[k][2].sign, -abs(cells[k][2].value)))
        shown = [cells[k] for k in sorted(ranked[:most])]
        rows = [(shortened(name, 14), *difference_row(shortened(label, 14), own)) for name, label, own in shown]
        header = "Model", "Label", "Difference", f"Joint {level(self.confidence_level)} CI", "Verdict"
        rest = f"These are the {most} largest of {len(cells):,} differences; the JSON has all."
        return [Table(header, rows, "llrrl"), *[rest] * (len(cells) > most)]


def compare_labels(given: Mapping[str, Model], request: Request, paired: bool | None) -> MultiLabelComparison:
    models = _in_one_order(given)
    means = compare_runs({name: [model] for name, model in models.items()}, request, paired)
    reports = {name: cast(MultiLabelReport, next(iter(runs.values()))) for name, runs in means.reports.items()}
    (reference, *others), labels = models, list(next(iter(models.values())).labels)
    alpha = (1 - request.confidence_level) / (len(labels) * len(others))
    by_label: dict[str, dict[str, Difference]] = {name: {} for name in others}
    for label in labels:
        contrasts = Contrasts(
            {name: [[model.labels[label]]] for name, model in models.items()},
            {name: summary_of([report.labels[label]]) for name, report in reports.items()},
            reports[reference].labels[label].settings.binning,
            paired,
        )
        for name in others:
            by_label[name][label] = contrasts.difference(name, reference, alpha)
    first, *rest = means.findings
    found = [finding for name in others for finding in _label_findings(name, reference, by_label[name])]
    # A mean can hide a label that got worse, so the first line tells of it.
    against = [own for own in found if len(others) == 1 and own.kind != f"{first.kind}-in-labels"]
    opening = f"On the mean over {plural(len(labels), 'label')}: {first.text}"
    return MultiLabelComparison(
        **{name: getattr(means, name) for name in ("reference", "best", "worst", "pairing", "paired", "differences")},
        findings=(
            Finding(first.kind, " ".join([opening, *(own.text for own in against)])),
            *rest,
            *(own for own in found if own not in against),
        ),
        confidence_level=request.confidence_level,
        label_differences=by_label,
        group_differences=means.group_differences,
        reports=reports,
        _means=means,
    )


def _in_one_order(given: Mapping[str, Model]) -> dict[str, MultiLabel]:
    """Labels are matched by name."""
    models = {name: copy(model) for name, model in given.items() if isinstance(model, MultiLabel)}
    if len(models) < len(given):
        raise InputError("only some of the models have several labels per row", "Give them all in the same way.")
    labels = list(next(iter(models.values())).labels)
    for model in models.values():
        if set(model.labels) != set(labels):
            problem = f"the models differ in their labels: {listed(labels)}, and {listed(model.labels)}"
            raise InputError(problem, "Give them the same labels, under the same names.")
        model.labels = {label: model.labels[label] for label in labels}
    return models


def _label_findings(name: str, reference: str, differences: Mapping[str, Difference]) -> list[Finding]:
    findings = []
    for sign, kind in ((1, "worse"), (-1, "better")):
        if labels := [label for label, difference in differences.items() if difference.sign == sign]:
            text = (
                f"For {len(labels):,} of {plural(len(differences), 'label')} ({listed(labels, 3)}), "
                f"{shortened(name, 40)} is {kind} calibrated than {shortened(reference, 40)} beyond noise."
            )
            findings.append(Finding(f"{kind}-in-labels", text))
    return findings
