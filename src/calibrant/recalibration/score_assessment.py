"""What a calibrated score is worth on rows that it was not fitted on, and its map from score to probability."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from calibrant._base.errors import option
from calibrant._base.progress import Progress
from calibrant._base.types import Array, Seed
from calibrant._base.wording import level, number, percent, plural
from calibrant.data.predictions import Predictions
from calibrant.data.scored import SIGNS, Scored, ScoreKind
from calibrant.evaluation.builder import Request
from calibrant.evaluation.parts import Finding
from calibrant.evaluation.phrases import interval_words, subtitle
from calibrant.evaluation.plots import DIAGRAM_SIZE, report_diagram
from calibrant.evaluation.report import Report
from calibrant.evaluation.rows import report_on
from calibrant.output.canvas import BLUE, INK, tidy
from calibrant.output.document import Block, Bullets, Chart, Document, Notes, Section, Table
from calibrant.output.result import Result
from calibrant.recalibration.assessment import TRY_AUTO, check_fitted_rows, check_held_out, corroborated
from calibrant.recalibration.calibrator import Calibrator
from calibrant.recalibration.fitting import Recipe
from calibrant.recalibration.methods import assign_folds, some_rows
from calibrant.recalibration.scores import ScoreCalibrator, check_score_kind, fit_score
from calibrant.stats import ranked
from calibrant.stats.binning import Binning, common_binning
from calibrant.stats.null import generator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LEVELS = 12  # Up to here, as with marks from 0 to 10, each score has its own line.


@dataclass(frozen=True)
class MapPoint:
    """A score and its probability, with the rows of that score or of its tenth, and the share that were right."""

    score: float
    probability: float
    n: int
    observed: float


@dataclass(frozen=True, repr=False)
class ScoreCalibration(Result):
    """A calibrator of a score, judged on rows that it has not seen.

    Attributes:
        judged_on: "test", or "cross-validation" in `folds` folds of the fitted rows.
        auroc: Of the score itself.
        map: From score to probability, at the scores of the judged rows.
        after: The report on the calibrated confidences.
    """

    SCHEMA = "calibrant.score-calibration/1"

    method: str
    calibrator: str
    kind: ScoreKind
    judged_on: Literal["test", "cross-validation"]
    folds: int | None
    n_fitted: int
    findings: tuple[Finding, ...]
    auroc: float
    map: tuple[MapPoint, ...]
    after: Report
    _calibrator: ScoreCalibrator = field(compare=False)

    def _summary(self) -> Document:
        after, interval = self.after, f"{level(self.after.settings.confidence_level)} CI"
        points = [(f"{p.score:.4g}", f"{p.probability:.3f}", f"{p.n:,}", f"{p.observed:.3f}") for p in self.map]
        measures = [
            ("AUROC", number(self.auroc), f"of the {self.kind} itself"),
            ("Brier", number(after.brier), f"the base rate gives {number(after.base_rate.brier)}"),
            ("NLL", number(after.nll), f"the base rate gives {number(after.base_rate.nll)}"),
            ("ECE", number(after.ece.value), f"{interval} {interval_words(after.ece)}"),
        ]
        groups = [(name, f"{g.n:,}", number(g.ece.value), interval_words(g.ece)) for name, g in after.groups.items()]
        opening: list[Block] = [Bullets([finding.text for finding in self.findings]), Notes(after.notes), self._chart()]
        sections = [
            Section(None, [*opening, Table(None, measures, "lrl")]),
            Section("The map", [Table((self.kind.capitalize(), "Probability", "Rows", "Share right"), points, "rrrr")]),
            *[Section("Each group, under the one map", [Table(("Group", "Rows", "ECE", interval), groups)])]
            * bool(groups),
        ]
        basis = f"Cross-validated in {self.folds} folds"
        basis = basis if self.folds else f"Fitted on {plural(self.n_fitted, 'row')}, and tested on others"
        return Document(f"Calibration by {self.calibrator}", f"{basis}: {subtitle(after)}", sections, after.columns)

    def _page(self) -> Document:
        return self._summary()

    def _chart(self) -> Chart:
        diagram = report_diagram(self.after, f"After {self.method}{', cross-validated' if self.folds else ''}")
        return Chart([self._draw_map, diagram], "The map to a probability, and its reliability.", DIAGRAM_SIZE, 2)

    def _draw_map(self, ax: "Axes") -> None:
        tidy(ax, 10)
        scores, observed = [p.score for p in self.map], [p.observed for p in self.map]
        grid = np.linspace(scores[0], scores[-1], 300)
        ax.plot(grid, self._calibrator.at(grid), color=BLUE, label="Fitted map")
        ax.plot(scores, observed, "o", color=INK, markersize=4, label="Observed")
        ax.set_ylim(-0.02, 1.02)
        ax.set_xlabel(self.kind.capitalize(), fontsize=10)
        ax.set_ylabel("Probability of a right answer", fontsize=10)
        ax.legend(fontsize=8, frameon=False)


def evaluate_score(
    calibrator: Calibrator,
    rows: Scored,
    binning: Binning,
    cross_validate: bool,
    ignore_ids: bool,
    confidence_level: float,
    rng: Seed,
    progress: Progress,
) -> ScoreCalibration:
    """`evaluate_calibrator` for a score, which has no "before"."""
    check_score_kind(getattr(calibrator, "score_kind", None), rows.kind)
    assert isinstance(calibrator, ScoreCalibrator)
    placed, after, folds, overlaps = calibrator.positioned(rows), calibrator.apply(rows), None, []
    request = Request(common_binning([after.pairs], binning), confidence_level, rng, None, False, False)
    report = report_on(after, request)
    if cross_validate:
        folded, folds = _cross_validated(calibrator, rows, placed, rng, progress)
        report = corroborated(report_on(folded, request), report)
    else:
        overlaps = check_held_out(calibrator, placed, ignore_ids)
    points, auroc = _map_points(calibrator, rows), ranked.auroc(rows.ranked.pairs.ranking)
    return ScoreCalibration(
        method=calibrator.method,
        calibrator=calibrator.describe(),
        kind=rows.kind,
        judged_on="cross-validation" if cross_validate else "test",
        folds=folds,
        n_fitted=calibrator.n,
        findings=(
            _span(rows.kind, points, auroc),
            *(Finding("overlap", text) for text in overlaps),
            *(Finding("after", f"Afterwards: {finding.text}") for finding in report.findings[:1]),
            *[Finding("next", TRY_AUTO)] * (report.rejects(report.p_value) and not calibrator.selection),
            *(Finding("fit", text) for text in calibrator.notes),
        ),
        auroc=auroc,
        map=points,
        after=report,
        _calibrator=calibrator,
    )


def _cross_validated(
    calibrator: ScoreCalibrator, rows: Scored, placed: Predictions, rng: Seed, progress: Progress
) -> tuple[Predictions, int]:
    """The scale, and any choice of method, are made again in each fold."""
    check_fitted_rows(calibrator, placed)
    recipe = Recipe("auto" if calibrator.selection else calibrator.method, calibrator.n_bins, rng, progress)
    folds, out = assign_folds(placed, generator(rng)), np.empty(len(rows))
    for fold in range(count := int(folds.max()) + 1):
        others = np.flatnonzero(folds != fold)
        fitted = fit_score(recipe, replace(rows, values=rows.values[others], graded=some_rows(placed, others)))
        out[folds == fold] = fitted.at(rows.values[folds == fold])
    return rows.with_confidence(out), count


def _map_points(calibrator: ScoreCalibrator, rows: Scored) -> tuple[MapPoint, ...]:
    order = np.argsort(rows.values)
    values, pairs = rows.values[order], rows.ranked.pairs.take(order)
    edges = np.unique(values)
    edges = edges if len(edges) <= _MOST_LEVELS else np.unique(values[np.arange(10) * len(values) // 10])
    starts: Array = np.searchsorted(values, edges)
    counts = np.diff(starts, append=len(values))
    middles = values[starts + counts // 2]
    weights = np.ones(len(values)) if pairs.weights is None else pairs.weights
    observed = np.add.reduceat(weights * pairs.outcomes, starts) / np.add.reduceat(weights, starts)
    columns = middles, calibrator.at(middles), counts, observed
    return tuple(map(MapPoint, *(column.tolist() for column in columns)))


def _span(kind: ScoreKind, points: tuple[MapPoint, ...], auroc: float) -> Finding:
    if auroc < 0.5:
        other = option("score" if kind == "uncertainty" else "uncertainty")
        text = f"Answers that this {kind} calls surer are no more often right (AUROC {number(auroc, 3)})."
        return Finding("reversed", f"{text} If it runs the other way, pass {other}.")
    low, high = points[:: int(SIGNS[kind])][0], points[:: int(SIGNS[kind])][-1]
    ends = (f"{percent(point.probability)} at {point.score:.4g}" for point in (low, high))
    return Finding("map", f"The chance of a right answer runs from {' to '.join(ends)}.")
