"""Detections in a report: LaECE, average precision and recall, in all and for each class."""

import statistics
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant._base.wording import number, number_or_none, percent, plural, shortened
from calibrant.data.arrays import rows_of_each
from calibrant.data.predictions import Predictions
from calibrant.evaluation.builder import Request
from calibrant.evaluation.outcomes import OutcomePart, with_outcome
from calibrant.evaluation.report import Report
from calibrant.output.document import Block, Section, Table
from calibrant.stats.binning import Binning
from calibrant.stats.totals import bin_numbers, count_groups

MOST_PER_IMAGE_AND_CLASS = 100
_LAECE_BINS = Binning(25)
_RECALLS = np.linspace(0, 1, 101)
_MOST_IN_SUMMARY, _MOST_ON_PAGE = 6, 500


class Matches(NamedTuple):
    """The record that matched detections leave. Their rows are in order of image, class and falling score.

    Attributes:
        classes, ious: Each row's class, as a place in `names`, and its IoU if it is a hit, or else 0.
        truths: How many true boxes each class has, apart from crowds.
    """

    iou: float
    n_images: int
    names: list[str]
    truths: Array
    classes: Array
    ious: Array


@dataclass(frozen=True)
class DetectedClass:
    """One class's detections and true boxes. A figure is None where the class lacks those that it needs."""

    n: int
    hits: int
    truths: int
    ece: float | None
    laece: float | None
    ap: float | None
    recall: float | None


@dataclass(frozen=True)
class Detection(OutcomePart):
    """What a detector's report adds. Its D-ECE is the report's own ECE.

    Attributes:
        min_score: The lowest score that was measured.
        laece, ap: Means over the classes that have them.
        recall: The share of all true boxes that were found.
    """

    KEY = "detection"

    iou: float
    min_score: float
    n: int
    n_images: int
    hits: int
    truths: int
    laece: float | None
    ap: float
    recall: float
    classes: dict[str, DetectedClass]

    def rows_words(self) -> str:
        return f"{plural(self.n, 'detection')} in {plural(self.n_images, 'image')}"

    def figures(self) -> dict[str, float | None]:
        return {"LaECE": self.laece, "AP": self.ap, "Recall": self.recall, "Lowest score": self.min_score}

    def methods(self) -> str:
        return (
            f"within each image and class, the {MOST_PER_IMAGE_AND_CLASS} highest-scoring detections were matched in "
            f"order of score to the unclaimed true box of highest IoU, at or above {self.iou:g}, as in the COCO "
            f"evaluation. A matched detection counted as correct, and each image was one cluster. The lowest score was "
            f"{number(self.min_score, 3)}, at which {percent(self.recall)} of the true boxes were found. The "
            f"localisation-aware ECE (LaECE) compares each score with its match's IoU, or else 0, on "
            f"{_LAECE_BINS.n_bins} equal-width bins, and average precision (AP) is interpolated at 101 recalls; "
            "both are means over the classes that have true boxes."
        )

    def section(self, report: Report, in_full: bool) -> Section:
        cut = f"the lowest score is {number(self.min_score, 3)}"
        measures = [
            ("D-ECE", number(report.ece.value), f"the ECE above, of score against hit; {cut}"),
            (
                "LaECE",
                number_or_none(self.laece),
                f"score against IoU, on {_LAECE_BINS.n_bins} bins; mean of the classes",
            ),
            ("AP", number(self.ap), "average precision; mean of the classes"),
            ("Recall", number(self.recall), f"{self.hits:,} of {self.truths:,} true boxes; no ECE counts the others"),
        ]
        most = _MOST_ON_PAGE if in_full else _MOST_IN_SUMMARY
        rows = [
            (
                shortened(name, 60 if in_full else 20),
                *(f"{count:,}" for count in (own.n, own.truths)),
                *map(number_or_none, (own.ece, own.laece, own.ap, own.recall)),
            )
            for name, own in sorted(self.classes.items(), key=lambda item: -item[1].n)[:most]
        ]
        blocks: list[Block] = [
            Table(None, measures, "lrl"),
            Table(("Class", "Detections", "True", "D-ECE", "LaECE", "AP", "Recall"), rows),
        ]
        notes = ["Noise inflates the ECEs of a class with few detections."]
        if len(self.classes) > most:
            notes.append(f"These are the {most} most detected of {len(self.classes):,} classes; the JSON has all.")
        if absent := [own.n for own in self.classes.values() if not own.truths]:
            notes.append(
                f"Classes with no true box ({len(absent):,}, with {plural(sum(absent), 'detection')}) count as "
                "false in the D-ECE, and are left out of LaECE and AP."
            )
        return Section(f"Detections, at an IoU of {self.iou:g}", [*blocks, " ".join(notes)])


def average_precision(is_hit: Array, truths: int) -> float:
    """COCO's: the mean, over 101 recalls, of the best precision at that recall or above. Scores fall along `is_hit`."""
    hits = np.cumsum(is_hit)
    best = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(np.append(best, 0)[np.searchsorted(hits / truths, _RECALLS)].mean())


@with_outcome.register
def _with_detection(matches: Matches, rows: Predictions, request: Request, report: Report) -> Report:
    pairs, count, n_bins = rows.pairs, len(matches.names), _LAECE_BINS.n_bins
    errors = count_groups(pairs, request.binning, matches.classes, count).ece().tolist()
    cells = matches.classes * n_bins + bin_numbers(pairs, _LAECE_BINS)
    gaps = np.abs(np.bincount(cells, pairs.values - matches.ious, count * n_bins)).reshape(count, -1).sum(axis=1)
    classes = {}
    for k, own in enumerate(rows_of_each(matches.classes, count)):
        n, truths, is_hit = len(own), int(matches.truths[k]), pairs.outcomes[own]
        if n or truths:
            hits = int(np.count_nonzero(is_hit))
            classes[matches.names[k]] = DetectedClass(
                n,
                hits,
                truths,
                ece=errors[k] if n else None,
                laece=float(gaps[k] / n) if n and truths else None,
                ap=average_precision(is_hit[np.argsort(-pairs.values[own], kind="stable")], truths) if truths else None,
                recall=hits / truths if truths else None,
            )
    hits, truths = int(np.count_nonzero(pairs.outcomes)), int(matches.truths.sum())
    laeces = [own.laece for own in classes.values() if own.laece is not None]
    return Detection(
        iou=matches.iou,
        min_score=float(pairs.values.min()),
        n=len(pairs),
        n_images=matches.n_images,
        hits=hits,
        truths=truths,
        laece=statistics.fmean(laeces) if laeces else None,
        ap=statistics.fmean(own.ap for own in classes.values() if own.ap is not None),
        recall=hits / truths,
        classes=classes,
    ).added_to(report)
