"""For a paper: a table of results, and the paragraph that says how they were made."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from calibrant._base.errors import InputError, check_count
from calibrant._base.types import PathLike, View
from calibrant.comparison import layout_paper
from calibrant.comparison.compare import Comparison, Difference
from calibrant.comparison.compare_labels import MultiLabelComparison
from calibrant.comparison.layout_risk import paper_table
from calibrant.comparison.methods import methods_of
from calibrant.comparison.runs import RunComparison
from calibrant.comparison.summaries import AnyReport
from calibrant.evaluation.multilabel import macro_of
from calibrant.evaluation.parts import Estimate, Settings
from calibrant.evaluation.phrases import row_count
from calibrant.evaluation.report import Report
from calibrant.output.document import Chart, Document, Table
from calibrant.output.result import Result, written
from calibrant.stats.contrasts import benjamini_hochberg
from calibrant.stats.performance import BoundedReferral, Intervals
from calibrant.stats.risk import Coefficient

TABLE_ENDINGS, METHODS_ENDINGS = (".md", ".tex", ".csv"), (".txt", ".md", ".tex")

MACRO = "(mean)"

Reports = AnyReport | Comparison | MultiLabelComparison | RunComparison | Mapping[str, AnyReport]


@dataclass(frozen=True)
class ResultsRow:
    """One model on all its rows, where `group` is None, or on one group.

    Attributes:
        p_value: The verdict's, from all its tests.
        n_left_out: Rows that are not among the `n`.
        n_not_in_slope: Rows among the `n` that are at exactly 0 or 1, and so have no log-odds.
        label: Which of several labels, or "(mean)" for their macro mean.
        figures: What the kind of outcome adds, such as a detector's AP, by heading.
        differences: In a comparison, this model's measures less those of the model `reference`.
    """

    model: str
    group: str | None
    n: int
    n_clusters: int | None
    accuracy: float
    auroc: float
    brier: float
    nll: float
    ece: Estimate
    slope: Coefficient | None
    observed_over_expected: Coefficient | None
    view: View
    binning: str
    confidence_level: float
    weighted: bool
    p_value: float | None
    whole_vector_skce: float | None
    whole_vector_p_value: float | None
    n_left_out: int
    n_not_in_slope: int
    events: int | None = None
    intercept: Coefficient | None = None
    intervals: Intervals | None = None
    referral: tuple[BoundedReferral, ...] = ()
    label: str | None = None
    figures: dict[str, float | None] = field(default_factory=dict)
    reference: str | None = None
    differences: dict[str, Difference] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class ResultsTable(Result):
    """A row for each model and group, and the methods paragraph that goes with them."""

    SCHEMA = "calibrant.results-table/1"

    rows: tuple[ResultsRow, ...]
    methods: str
    decimals: int
    _of_risks: tuple[Table, str] | None = field(default=None, compare=False, kw_only=True)

    def to_latex(self, path: PathLike | None = None) -> str:
        """A captioned table that needs booktabs and graphicx, also written to `path` if one is given."""
        return written(layout_paper.latex_table(self), path)

    def to_csv(self, path: PathLike | None = None) -> str:
        """The numbers unrounded, with each row's settings, also written to `path` if one is given."""
        return written(layout_paper.csv_table(self), path)

    def save(self, path: PathLike) -> None:
        """Write the table to a .md, .tex or .csv file."""
        {".md": self.to_markdown, ".tex": self.to_latex, ".csv": self.to_csv}[ending_of(path, TABLE_ENDINGS)](path)

    def save_methods(self, path: PathLike) -> None:
        """Write the methods paragraph to a .txt, .md or .tex file, escaped as that format needs."""
        written(layout_paper.methods_text(self, ending_of(path, METHODS_ENDINGS)), path)

    def _summary(self) -> Document:
        return layout_paper.table_summary(self)

    def _page(self) -> Document:
        return layout_paper.table_page(self)

    def _chart(self) -> Chart:
        return layout_paper.table_chart(self)


def ending_of(path: PathLike, endings: tuple[str, ...]) -> str:
    if (ending := Path(path).suffix.lower()) not in endings:
        raise InputError("its ending names no known format", f"Use one of {', '.join(endings)}.", place=str(path))
    return ending


def results_table(results: Reports, *, decimals: int = 3) -> ResultsTable:
    """A table for a paper: accuracy, AUROC, Brier, NLL and the ECE with its interval, noise floor and test.

    Args:
        results: A report, a comparison, or a mapping from names to reports. Each group gets a row too.
            A comparison of runs gives the mean ± the standard deviation.
        decimals: How far text, Markdown and LaTeX round.

    Returns:
        A `ResultsTable`, which saves as Markdown, LaTeX or CSV.

    >>> from calibrant import evaluate
    >>> table = results_table({"risk": evaluate([1, 0] * 500, [0.8] * 1000)})
    >>> table.rows[0].model, round(table.rows[0].ece.value, 3)
    ('risk', 0.3)
    """
    check_count("decimals", decimals, 10)
    if isinstance(results, RunComparison):
        from calibrant.comparison.paper_runs import runs_table  # Its table extends this module's.

        return runs_table(results, int(decimals))
    reports = _named(results)
    rows = (row for model, report in reports.items() for row in _rows(model, report))
    if isinstance(results, Comparison | MultiLabelComparison):
        rows = (replace(row, **differences_in(results, row.model, row.group, row.label)) for row in rows)
    single = {name: report for name, report in reports.items() if isinstance(report, Report)}
    comparison = results if isinstance(results, Comparison) else None
    of_risks = paper_table(single, comparison, int(decimals)) if len(single) == len(reports) else None
    return ResultsTable(tuple(rows), methods_paragraph(results), int(decimals), _of_risks=of_risks)


def differences_in(comparison: Any, model: str, group: str | None, label: str | None = None) -> dict[str, Any]:
    """A row's `reference` and `differences`, from any kind of comparison. A group or a label has only the ECE's."""
    if model not in comparison.differences:
        return {}
    if label not in (None, MACRO):
        found = {"ece": comparison.label_differences[model].get(label) if group is None else None}
    elif group is not None:
        found = {"ece": comparison.group_differences.get(model, {}).get(group)}
    else:
        found = vars(comparison.differences[model]) | getattr(comparison, "risk_differences", {}).get(model, {})
    return {"reference": comparison.reference, "differences": {key: own for key, own in found.items() if own}}


def methods_paragraph(results: Reports) -> str:
    """A paper's methods paragraph: n, the view, the binning, the interval and test, and the software version.

    Returns:
        Plain text.

    >>> from calibrant import evaluate
    >>> methods_paragraph(evaluate([1, 0] * 500, [0.8] * 1000))[:45]
    'Calibration was assessed on 1,000 predictions'
    """
    if isinstance(results, RunComparison):
        return results_table(results).methods
    return methods_of(_named(results), results if isinstance(results, Comparison | MultiLabelComparison) else None)


def _named(results: Reports) -> dict[str, AnyReport]:
    if isinstance(results, AnyReport):
        return {results.name or "": results}
    reports = results.reports if isinstance(results, Comparison | MultiLabelComparison) else results
    if not (isinstance(reports, Mapping) and reports and all(isinstance(r, AnyReport) for r in reports.values())):
        remedy = "Pass the result of evaluate or compare, or a mapping from names to results of evaluate."
        raise InputError("it does not hold reports", remedy, argument="results")
    if len(named := {str(name): report for name, report in reports.items()}) < len(reports):
        raise InputError("two of its names read the same", "Rename one.", argument="results")
    return named


def _rows(model: str, report: AnyReport) -> Iterator[ResultsRow]:
    """All the rows, and then each group. With several labels, each of those has their mean and then every label."""
    for group in (None, *report.groups):
        if isinstance(report, Report):
            yield _row(model, group, report if group is None else report.groups[group], report.settings)
            continue
        parts = {
            n: r if group is None else r.groups[group] for n, r in report.labels.items() if group in (None, *r.groups)
        }
        rows = [replace(_row(model, group, part, report.settings), label=name) for name, part in parts.items()]
        macro, fullest = macro_of(list(parts.values())), max(rows, key=lambda row: row.n)
        adjusted = benjamini_hochberg([row.p_value for row in rows])
        yield replace(
            fullest,
            label=MACRO,
            accuracy=fmean(row.accuracy for row in rows),
            **{name: getattr(macro, name) for name in ("auroc", "brier", "nll", "ece")},
            events=None,
            intercept=None,
            intervals=None,
            referral=(),
            slope=None,
            observed_over_expected=None,
            p_value=min((p for p in adjusted if p is not None), default=None),
            n_not_in_slope=0,
            figures={key: fmean(row.figures[key] or 0 for row in rows) for key in fullest.figures},
        )
        yield from rows


def _row(model: str, group: str | None, report: Report, settings: Settings) -> ResultsRow:
    risk = report.unbinned.risk if report.unbinned else None
    return ResultsRow(
        model=model,
        group=group,
        n=row_count(report),
        n_clusters=report.n_clusters,
        accuracy=report.accuracy,
        auroc=report.auroc,
        brier=report.brier,
        nll=report.nll,
        ece=report.ece,
        slope=risk.slope if risk else None,
        observed_over_expected=risk.observed_over_expected if risk else None,
        view=settings.view,
        binning=str(settings.binning),
        confidence_level=settings.confidence_level,
        weighted=settings.weighted,
        p_value=report.p_value,
        whole_vector_skce=report.whole_vector.value if report.whole_vector else None,
        whole_vector_p_value=report.whole_vector.p_value if report.whole_vector else None,
        n_left_out=sum(report.left_out.values()),
        n_not_in_slope=risk.certain_rows if risk and risk.slope else 0,
        events=risk.events if risk and not report.votes else None,
        intercept=risk.intercept_in_the_large if risk else None,
        intervals=report.intervals,
        referral=risk.referral if risk else (),
        figures=report._outcome.figures() if report._outcome else {},
    )
