"""For a paper: the table of means and standard deviations over runs, and its methods paragraph."""

from dataclasses import dataclass, field

from calibrant._base.types import PathLike
from calibrant._base.wording import joined, level, plural, printable
from calibrant._version import __version__
from calibrant.comparison.layout_paper import difference_cells
from calibrant.comparison.layout_runs import spread_words
from calibrant.comparison.methods import definitions
from calibrant.comparison.paper import ResultsTable, differences_in
from calibrant.comparison.runs import RunComparison
from calibrant.comparison.summaries import EceSpread, Spread, label_reports
from calibrant.evaluation.phrases import row_count
from calibrant.evaluation.report import Report
from calibrant.output.document import Chart, Document, Section, Table
from calibrant.output.markup import latex_float
from calibrant.output.records import flattened
from calibrant.output.result import written

_TITLE = "Calibration results"
_MEASURES = {"Accuracy": "accuracy", "AUROC": "auroc", "Brier": "brier", "NLL": "nll", "ECE": "ece"}


@dataclass(frozen=True)
class RunsRow:
    """One model over its runs: on all their rows, where `group` is None, or on one group."""

    model: str
    group: str | None
    runs: int
    n: int
    accuracy: Spread
    auroc: Spread
    brier: Spread
    nll: Spread
    ece: EceSpread


@dataclass(frozen=True, repr=False)
class RunsTable(ResultsTable):
    """A results table whose cells are the mean ± the standard deviation over runs."""

    SCHEMA = "calibrant.runs-table/1"

    rows: tuple[RunsRow, ...]  # type: ignore[assignment]
    _comparison: RunComparison = field(compare=False, kw_only=True)

    def to_latex(self, path: PathLike | None = None) -> str:
        return written(latex_float(self._table(), f"{_TITLE}. {self._caption()}"), path)

    def to_csv(self, path: PathLike | None = None) -> str:
        from calibrant.output.spreadsheet import csv_text

        records = []
        for row in self.rows:
            found = differences_in(self._comparison, row.model, row.group)
            records.append(flattened(row) | (difference_cells(**found) if found else {}))
        return written(csv_text(records), path)

    def _summary(self) -> Document:
        return Document(_TITLE, self._caption(), [Section(None, [self._table()])])

    def _page(self) -> Document:
        sections = [Section(None, [self._table(), self._chart()]), Section("Methods", [self.methods])]
        return Document(_TITLE, self._caption(), sections)

    def _chart(self) -> Chart:
        return self._comparison._chart()

    def _caption(self) -> str:
        first, *others = _first_reports(self._comparison)
        return (
            f"Mean ± standard deviation over runs{f', of the mean over {len(others) + 1} labels' * bool(others)}; "
            f"{first.view} view; {first.settings.binning}{'; weighted' * first.settings.weighted}; n: rows in a run; "
            f"CI: {level(self._comparison.confidence_level)} confidence interval of the mean ECE, over runs and rows; "
            "floor: the mean ECE of a perfectly calibrated model."
        )

    def _table(self) -> Table:
        def rounded(*values: float | None) -> str:
            return "n/a" if None in values else " to ".join(f"{value:.{self.decimals}f}" for value in values)

        def cell(spread: Spread) -> str:
            is_plain = spread.sd is None
            return spread_words(spread, self.decimals) if is_plain else f"{rounded(spread.mean)} ± {rounded(spread.sd)}"

        labels = {"Model": [row.model if row.group is None else "" for row in self.rows]}
        if any(row.group is not None for row in self.rows):
            labels["Group"] = ["(all)" if row.group is None else row.group for row in self.rows]
        columns = labels | {
            "Runs": [f"{row.runs:,}" for row in self.rows],
            "n": [f"{row.n:,}" for row in self.rows],
            **{heading: [cell(getattr(row, key)) for row in self.rows] for heading, key in _MEASURES.items()},
            "CI": [rounded(row.ece.low, row.ece.high) for row in self.rows],
            "Floor": [rounded(row.ece.noise_floor) for row in self.rows],
        }
        align = ("l" * len(labels)).ljust(len(columns), "r")
        return Table(list(columns), list(zip(*columns.values(), strict=True)), align)


def runs_table(result: RunComparison, decimals: int) -> RunsTable:
    rows = (
        RunsRow(name, group, own.runs, own.n, own.accuracy, own.auroc, own.brier, own.nll, own.ece)
        for name, model in result.models.items()
        for group, own in ((None, model), *model.groups.items())
    )
    return RunsTable(tuple(rows), runs_methods(result), decimals, _comparison=result)


def _first_reports(result: RunComparison) -> list[Report]:
    return label_reports(next(iter(result.reports[result.reference].values())))


def runs_methods(result: RunComparison) -> str:
    (first, *others), models = _first_reports(result), result.models
    counts = {name: plural(model.runs, "run") for name, model in models.items()}
    runs = (
        f"{counts[result.reference]} of each model"
        if len(set(counts.values())) == 1
        else joined([f"{count} of {name}" for name, count in counts.items()])
    )
    parts = [part for own in result.reports.values() for report in own.values() for part in label_reports(report)]
    sizes = sorted(set(map(row_count, parts)))
    rows = " to ".join(f"{n:,}" for n in dict.fromkeys([sizes[0], sizes[-1]]))
    left_out = sum(sum(part.left_out.values()) for part in parts)
    sentences = [
        f"Calibration was assessed in {runs}, on {rows} predictions in a run"
        + f", after excluding {left_out:,} in all" * bool(left_out)
        + ".",
        f"Each measure is the mean over {len(others) + 1} labels." * bool(others),
        *definitions(first),
        "Each measure was computed for each run, and is given as the mean and the sample standard deviation over runs.",
        f"The {level(result.confidence_level)} confidence intervals combine, in quadrature, a Student's t interval "
        f"over runs with an analytic interval over the test {'clusters' if first.n_clusters else 'predictions'}.",
    ]
    if count := len(result.differences):
        how = "taken fold by fold" if result.paired_runs else "between independent runs (Welch's method)"
        sentences.append(
            f"Differences from {result.reference} were {how}, with predictions "
            f"{'paired where the runs share them' if result.paired else 'unpaired'}"
            f"{f', and Bonferroni-adjusted for {count} comparisons' * (count > 1)}."
        )
    return printable(" ".join(filter(None, [*sentences, f"All figures were computed with Calibrant {__version__}."])))
