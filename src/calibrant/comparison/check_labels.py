"""The release gate on several labels. Every label must meet every limit, since a mean would hide one that is broken."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from calibrant._base.errors import InputError
from calibrant._base.wording import level, listed, number, plural, shortened, titled
from calibrant.comparison import layout_check
from calibrant.comparison.check import Check, outcome_of
from calibrant.comparison.criteria import Criterion, Status
from calibrant.data.multilabel import MultiLabel
from calibrant.data.predictions import Predictions
from calibrant.evaluation.multilabel import Macro, macro_of
from calibrant.evaluation.phrases import PAGE_LABELS, SUMMARY_LABELS, labels_words, notes_of
from calibrant.output.document import Bullets, Chart, Document, Notes, Section, Table
from calibrant.output.result import Result
from calibrant.stats.binning import Binning, check_size


@dataclass(frozen=True, repr=False)
class MultiLabelCheck(Result):
    """The verdict on every label's limits. It is true only if all of them passed.

    Attributes:
        criteria: Those of all the labels. Their intervals hold together at `confidence_level`.
        labels: Each label's own check, at the higher level that this takes.
    """

    SCHEMA = "calibrant.multilabel-check/1"

    name: str | None
    status: Status
    rows_needed: int | None
    confidence_level: float
    notes: tuple[str, ...]
    n: int
    criteria: tuple[Criterion, ...]
    macro: Macro
    labels: dict[str, Check]

    def __bool__(self) -> bool:
        return self.status == "pass"

    def _summary(self) -> Document:
        return self._document(SUMMARY_LABELS)

    def _page(self) -> Document:
        return self._document(PAGE_LABELS)

    def _chart(self) -> Chart:
        shown = layout_check.worst(list(self.criteria), 12)
        return layout_check.criteria_chart(shown, " Only the worst are drawn.", len(self.criteria))

    def _document(self, most: int) -> Document:
        checks = list(self.labels.values())
        deciding = [name for name, own in self.labels.items() if own.status == self.status]
        reports = [own.report for own in checks]
        remarks = [
            layout_check.verdict(
                replace(checks[0], status=self.status, rows_needed=self.rows_needed, criteria=self.criteria)
            ),
            f"Each label must meet every limit: {len(deciding):,} of {len(checks):,} "
            f"{ {'pass': 'pass', 'fail': 'fail', 'inconclusive': 'are inconclusive'}[self.status] }. "
            f"Their mean ECE is {number(self.macro.ece.value, 3)}.",
        ]
        if lowered := [name for name, own in self.labels.items() if any(c.lowered_from for c in own.criteria)]:
            remarks.append(
                f"The limit is lowered for {listed(lowered, 5)}, by the rate of the rarer outcome, so that a model "
                "which ruled that outcome out would not pass."
            )
        found = {name: {finding.kind for finding in own.report.findings} for name, own in self.labels.items()}
        if idle := [name for name, kinds in found.items() if "no-skill" in kinds]:
            remarks.append(f"For {listed(idle, 5)}, the model does little or no better than the base rate.")
        pairing = (f for own in checks if own.comparison for f in own.comparison.findings if "paired" in f.kind)
        remarks += [finding.text for finding in pairing][:1]
        shown = layout_check.worst(list(self.criteria), most)
        header = "Measure", "Value", f"Joint {level(self.confidence_level)} CI", "Limit", "Result"
        table = Table(header, [(shortened(own.measure, 44), *layout_check.cells(own)) for own in shown], "lrrll")
        rest = f"These are the worst {most} of {len(self.criteria):,}; the JSON has them all."
        sections = [
            Section(None, [Bullets(remarks), Notes(self.notes)]),
            Section(None, [table, *[rest] * (len(shown) < len(self.criteria)), self._chart()]),
        ]
        title = titled("Calibration check", "of", self.name)
        rows = f"{plural(self.n, 'row')} of {labels_words(reports)}"
        return Document(title, f"{rows}; {reports[0].settings.binning}", sections)


def check_labels(
    model: MultiLabel,
    baseline: MultiLabel | None,
    binning: Binning,
    confidence_level: float,
    check_one: Callable[[Predictions, Predictions | None, float], Check],
) -> MultiLabelCheck:
    """`check_one` takes a label's rows, the baseline's, and the level."""
    check_size(len(model.labels), "labels", binning)
    if model.unmeasured:
        problem = f"no row gives the labels {listed(model.unmeasured)}, so they cannot be checked"
        raise InputError(problem, "Give rows that have them, or leave out their columns.")
    if baseline is not None and (absent := [name for name in model.labels if name not in baseline.labels]):
        raise InputError(f"it lacks the labels {listed(absent)}", "Give both the same labels.", argument="baseline")
    joint = 1 - (1 - confidence_level) / len(model.labels)
    checks = {
        name: check_one(own, baseline.labels[name] if baseline else None, joint) for name, own in model.labels.items()
    }
    criteria = [
        replace(criterion, measure=f"{name}: {criterion.measure}", label=name)
        for name, own in checks.items()
        for criterion in own.criteria
    ]
    reports = [own.report for own in checks.values()]
    notes = notes_of(reports, model.notes)
    status, rows_needed = outcome_of(criteria)
    return MultiLabelCheck(
        model.name, status, rows_needed, confidence_level, notes, len(model), tuple(criteria), macro_of(reports), checks
    )
