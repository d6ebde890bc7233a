"""Models that were each trained several times, such as with several seeds or on several folds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from calibrant._base.errors import InputError, option
from calibrant._base.wording import listed, number, plural, quoted, shortened
from calibrant.comparison import layout_runs, plots
from calibrant.comparison.compare import (
    Difference,
    Differences,
    Model,
    difference_findings,
    on_one_view,
    pairing_findings,
)
from calibrant.comparison.contrasts import Contrasts, labels_of
from calibrant.comparison.overview import overview
from calibrant.comparison.pairing import Pairing, are_copies
from calibrant.comparison.summaries import AnyReport, ModelSummary, summary_of
from calibrant.data.multilabel import MultiLabel
from calibrant.evaluation.builder import Request
from calibrant.evaluation.multilabel import report_on_labels
from calibrant.evaluation.parts import Finding
from calibrant.evaluation.rows import report_on
from calibrant.output.document import Chart, Document
from calibrant.output.result import Result
from calibrant.stats.binning import common_binning


@dataclass(frozen=True, repr=False, kw_only=True)
class RunComparison(Result):
    """Each model's mean and standard deviation over its runs, and its differences from the first, the `reference`.

    An interval allows both for the runs and for the test rows that they share. With several differences, each
    measure's intervals hold together.

    Attributes:
        best, worst: The models with the lowest and the highest mean ECE.
        paired_runs: Whether the models have the same folds, so that differences were taken fold by fold.
        group_differences: By model and then group, the difference in ECE.
        reports: By model and then run.
    """

    SCHEMA = "calibrant.run-comparison/1"

    reference: str
    best: str
    worst: str
    findings: tuple[Finding, ...]
    pairing: Pairing
    paired: bool
    paired_runs: bool
    confidence_level: float
    models: dict[str, ModelSummary]
    differences: dict[str, Differences]
    group_differences: dict[str, dict[str, Difference]]
    reports: dict[str, dict[str, AnyReport]]

    def _summary(self) -> Document:
        return layout_runs.runs_document(self, is_page=False)

    def _page(self) -> Document:
        return layout_runs.runs_document(self, is_page=True)

    def _chart(self) -> Chart:
        return self._figures()["trend"]()

    def _figures(self) -> dict[str, Callable[[], Chart]]:
        first_runs = {name: next(iter(runs.values())) for name, runs in self.reports.items()}
        return plots.figures(self.models, first_runs)


def has_runs(models: Mapping[Any, Any]) -> bool:
    return any(isinstance(model, (list, tuple, Mapping)) for model in models.values())


def compare_runs(given: Mapping[Any, Any], request: Request, paired: bool | None) -> RunComparison:
    models = _checked(given)
    parts = {name: [labels_of(run) for run in runs.values()] for name, runs in models.items()}
    if any(part.design.has_sites for part in chain(*chain(*parts.values()))):
        raise InputError("runs are not pooled across sites", f"Pass {option('by', 'COL')} instead.", argument="sites")
    binning = common_binning([part.pairs for part in chain(*chain(*parts.values()))], request.binning)
    request = request._replace(binning=binning, has_sweep=False, has_unbinned=False)
    reports = {name: {key: _report(run, request) for key, run in runs.items()} for name, runs in models.items()}
    summaries = {name: summary_of(list(own.values())) for name, own in reports.items()}
    contrasts, alpha = Contrasts(parts, summaries, binning, paired), 1 - request.confidence_level
    (reference, *others), rows = models, contrasts.labels[0]
    are_folds = rows.are_folds(*models)
    if paired and rows.pairing not in ("id", "row") and not are_folds:
        raise InputError("the models do not have the same rows", "Give them ids, or the same labels in the same order.")
    differences = {name: contrasts.differences(name, reference, alpha / len(others)) for name in others}
    is_weighted = parts[reference][0][0].weights is not None
    findings = [
        f for name, own in differences.items() for f in difference_findings(name, reference, own, None, is_weighted)
    ]
    findings += pairing_findings(rows.pairing, rows.n_shared) if others and not are_folds else []
    findings = findings if others else [_alone(reference, summaries[reference])]
    findings += _run_findings(rows.models, summaries)
    return RunComparison(
        reference=reference,
        pairing=rows.pairing,
        paired=rows.pairing != "none",
        paired_runs=are_folds and bool(others),
        confidence_level=request.confidence_level,
        models=summaries,
        differences=differences,
        reports=reports,
        **overview(contrasts, reference, findings, alpha),
    )


def _report(run: Model, request: Request) -> AnyReport:
    return report_on_labels(run, request) if isinstance(run, MultiLabel) else report_on(run, request)


def _checked(given: Mapping[Any, Any]) -> dict[str, dict[str, Model]]:
    """Each model's runs by name, all on one view."""
    models: dict[str, dict[str, Any]] = {}
    for name, runs in given.items():
        runs = [runs] if isinstance(runs, Model) else runs
        named = dict(enumerate(runs, 1)) if isinstance(runs, Sequence) else runs
        if not (isinstance(named, Mapping) and named and all(isinstance(run, Model) for run in named.values())):
            raise InputError(f"{quoted(name)} has no runs", "Give each model a list of cb.Predictions(y, probs).")
        models[str(name)] = {str(key): run for key, run in named.items()}
    first = next(iter(models.values()))
    models = {
        name: {k: runs[k] for k in first} if runs.keys() == first.keys() else runs for name, runs in models.items()
    }
    every = {repr((name, key)): run for name, runs in models.items() for key, run in runs.items()}
    labels = {tuple(run.labels) if isinstance(run, MultiLabel) else () for run in every.values()}
    if len(labels) > 1:
        raise InputError(f"the runs differ in their labels ({listed(sorted(labels), 2)})", "Give runs of one task.")
    every = every if labels != {()} else on_one_view(every)
    return {name: {key: every[repr((name, key))] for key in runs} for name, runs in models.items()}


def _alone(name: str, model: ModelSummary) -> Finding:
    text = (
        f"Over {plural(model.runs, 'run')}, {shortened(name, 40)} has a mean ECE of {number(model.ece.mean, 3)}. "
        f"The test rejects calibration in {model.miscalibrated_runs} of them."
    )
    return Finding("runs", text)


def _run_findings(models: Mapping[str, Sequence[Any]], summaries: Mapping[str, ModelSummary]) -> list[Finding]:
    findings = []
    if 0 < len(lone := [name for name, model in summaries.items() if model.runs == 1]) < len(summaries):
        text = f"A model with one run ({listed(lone, 3)}) is taken to vary as much as the model that varies most."
        findings.append(Finding("one-run", text))
    if max(model.runs for model in summaries.values()) == 2:
        text = "Two runs say little of how runs vary, so the intervals are wide. A third narrows them most."
        findings.append(Finding("few-runs", text))
    repeated = [
        name
        for name, model in summaries.items()
        if any(
            (first := model.ece.values.index(value)) < k and are_copies(models[name][first], models[name][k])
            for k, value in enumerate(model.ece.values)
        )
    ]
    if repeated:
        text = f"Some runs of {listed(repeated, 3)} are identical. If the seed should matter, check that it was set."
        findings.append(Finding("identical-runs", text))
    return findings
