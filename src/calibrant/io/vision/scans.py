"""Scans as rows, one for each voxel, read a case at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from calibrant._base.errors import InputError, NoRowsError, option
from calibrant._base.types import Array
from calibrant._base.wording import listed, plural, quoted
from calibrant._kernels.jit import blocks
from calibrant.data.names import comma_list, label_value
from calibrant.data.predictions import Predictions
from calibrant.evaluation.cases import BACKGROUND_NOTE, MOST_BACKGROUND, REGION_CUT, CaseNames, foreground_probability
from calibrant.io.options import ReadOptions
from calibrant.io.vision.alignment import Aligned, aligned, no_probabilities
from calibrant.io.vision.nnunet import dataset_of
from calibrant.io.vision.pairing import CaseFiles, paired_cases
from calibrant.io.vision.recognition import refuse_other_options

_OPTIONS = "label_file label probs logits kind classes pos_label view ignore_index by class_axis mask min_score percent"
MOST_HELD_SCORES = 1 << 27
_BY_THE_LABELS = "Even a calibrated model looks wrong on such a region. Choose it by the image or the scores."


class Scans:
    """Paired files of scores and labels."""

    def __init__(self, paths: Sequence[Path], name: str, options: ReadOptions) -> None:
        refuse_other_options(options, [*_OPTIONS.split(), "drop_missing"], "scans")
        if options.by not in (None, "case"):
            raise InputError("scans have no groups but their cases", f"Pass {option('by', 'case')}.", argument="by")
        if options.kind == "confidence":
            raise InputError("scans need the probabilities or logits of classes", argument="kind")
        self.name, self.options = name, options
        self.cases, self.notes = paired_cases(paths, options)
        self._dataset = dataset_of(self.cases[0].scores)
        self._ignored = [*self._dataset.ignored, *_numbers(options.ignore_index, "ignore_index")]
        self._channel, self._positives = self._positive()
        self._classes: Any = None
        if options.classes is not None:
            self._classes = list(map(label_value, comma_list(options.classes)))
        elif options.pos_label is not None:
            self._classes = [f"not {options.pos_label}", str(options.pos_label)]
        elif self._dataset.channels:
            self._classes = list(self._dataset.channels)
        self._form = ""
        self._has_probabilities = self._has_background = self._has_rows = False

    def _positive(self) -> tuple[int | None, list[int]]:
        """The one channel that is measured, if it is known by name, and the labels that it stands for."""
        channels, name = self._dataset.channels, self.options.pos_label
        if name in channels:
            return list(channels).index(name), channels[name]
        if self._dataset.has_regions:
            remedy = f"Measure one at a time: pass {option('pos_label')} with one of {listed(channels)}."
            raise InputError("nnU-Net was trained on regions, which overlap", remedy, place=self.name)
        return None, _numbers(name, "pos_label")

    def load(self, files: CaseFiles) -> Aligned:
        case = aligned(files, self.options, self._dataset)
        count = len(case.scores.values)
        form = f"{plural(count, 'channel')} of {case.kind}"
        self._form = self._form or form
        if form != self._form:
            raise case.scores.error(f"it has {form}, and {self.cases[0].scores} has {self._form}")
        if not self._positives and (classes := [k for k in self._ignored if 0 <= k < max(count, 2)]):
            raise InputError(f"{classes[0]} is one of the model's classes", _BY_THE_LABELS, argument="ignore_index")
        return case

    def _scores(self, case: Aligned, part: slice | Array) -> Array:
        """`[voxel, class]`, or one score for each voxel."""
        scores = case.scores.scaled(case.scores.values[:, part])
        if self.options.percent:
            scores = scores / 100
        if len(scores) == 1:
            return np.asarray(scores[0])
        if not self._positives:
            return scores.T
        channels = self._positives if self._channel is None else [self._channel]
        if case.kind == "logits" or not all(0 <= k < len(scores) for k in channels):
            problem = f"it has {len(scores):,} channels of {case.kind}"
            raise case.scores.error(problem, f"{option('pos_label')} chooses among probabilities, counted from 0.")
        return np.asarray(scores[channels].sum(axis=0))

    def rows(self, case: Aligned, part: slice | Array, left_out: Counter[str]) -> Predictions | None:
        """The voxels in `part` that are measured, if any. The others are counted in `left_out`."""
        scores, labels = self._scores(case, part), _whole(case.labels.scaled(case.labels.values[part]))
        if not self._has_probabilities and ((scores != 0) & (scores != 1)).any():
            self._has_probabilities = True
        reasons = {}
        if case.mask is not None:
            reasons["masked"] = ~(case.mask.scaled(case.mask.values[part]) >= 0.5)
        if self._ignored:
            reasons["ignored label"] = np.isin(labels, self._ignored)
        if self.options.drop_missing:
            reasons["missing"] = np.isnan(labels) | np.isnan(scores).reshape(len(labels), -1).any(axis=1)
        if self.options.min_score:
            reasons["low score"] = foreground_probability(scores, case.kind) < self.options.min_score
        kept = None
        for reason, is_out in reasons.items():
            left_out[reason] += int(np.count_nonzero(is_out if kept is None else is_out & kept))
            kept = ~is_out if kept is None else kept & ~is_out
        if kept is not None:
            if not kept.any():
                return None
            scores, labels = scores[kept], labels[kept]
        try:
            rows = self._predictions(np.isin(labels, self._positives) if self._positives else labels, scores, case)
        except InputError as error:
            if error.row is not None:
                voxels = np.arange(part.start, part.stop) if isinstance(part, slice) else part
                voxel = (voxels if kept is None else voxels[kept])[error.row]
                place = ", ".join(map(str, np.unravel_index(voxel, case.shape, order="F")))
                error.problem, error.row = f"at voxel {place}, {error.problem}", None
            if error.argument == "y":
                error.remedy = (
                    f"Name the foreground's labels with {option('pos_label')} or each channel's with "
                    f"{option('classes')}, or leave this one out with {option('ignore_index')}."
                )
            raise error.at(str((case.labels if error.argument == "y" else case.scores).path)) from None
        self._has_rows = True
        if not self._has_background and not rows.labels.all():
            self._has_background = True
        return rows

    def _predictions(self, labels: Array, scores: Array, case: Aligned) -> Predictions:
        given: dict[str, Any] = {case.kind: scores}
        return Predictions(
            labels, **given, classes=self._classes, view=self.options.view, name=self.name, notes=self.notes
        )

    def check_whole(self, left_out: Counter[str]) -> None:
        """What only all the cases together can show."""
        if not self._has_rows:
            raise NoRowsError.after(+left_out, place=self.name)
        if not self._has_probabilities:
            raise InputError(*no_probabilities(), place=self.name)
        if left_out["masked"] and not self._has_background:
            raise InputError("it holds no voxel of the true background", _BY_THE_LABELS, argument="mask")

    def _pieces(self, left_out: Counter[str]) -> Iterator[tuple[CaseFiles, Predictions]]:
        for files in self.cases:
            case = self.load(files)
            for part in blocks(0, len(case.labels.values), len(case.scores.values)):
                if (rows := self.rows(case, part, left_out)) is not None:
                    yield files, rows

    def all_rows(self) -> Predictions:
        """Every voxel that is measured, for work that needs them at once."""
        left_out, size, labels, scores, numbers = Counter[str](), 0, [], [], []
        for files, rows in self._pieces(left_out):
            if (size := size + rows.scores.values.size) > MOST_HELD_SCORES:
                problem = f"this needs all the voxels at once, and they have over {MOST_HELD_SCORES:,} scores"
                remedy = f"Choose a region with {option('mask')} or {option('min_score', 0.05)}."
                raise InputError(problem, f"{remedy} A report on equal-width bins has no limit.", place=self.name)
            labels.append(rows.labels.astype(np.min_scalar_type(rows.n_classes)))
            scores.append(rows.scores.values.copy())  # A view would keep the whole case.
            numbers.append(np.full(len(rows), files.number, np.int32))
        self.check_whole(left_out)
        cluster, names = np.concatenate(numbers), {files.number: files.name for files in self.cases}
        by = np.array([names.get(k) for k in range(max(names) + 1)], object)[cluster] if self.options.by else None
        given: dict[str, Any] = {rows.kind: np.concatenate(scores)}
        whole = Predictions(
            np.concatenate(labels),
            **given,
            classes=rows.classes and rows.class_names,
            view=rows.view,
            cluster=cluster,
            by=by,
            name=self.name,
            notes=self.notes,
            left_out=+left_out,
        )
        probability = foreground_probability(whole.scores.values, whole.kind)
        if self.options.min_score is None and np.mean(probability < REGION_CUT) > MOST_BACKGROUND:
            whole.notes += (BACKGROUND_NOTE,)
        whole.design.clusters_are_cases = True
        whole.design.outcome = CaseNames(names, self.options.min_score)
        return whole


def _numbers(given: object, argument: str) -> list[int]:
    values = [] if given is None else [label_value(text) for text in comma_list(given)]
    if not all(isinstance(value, int) for value in values):
        raise InputError(f"{quoted(given)} is not a scan's label", "Give whole numbers.", argument=argument)
    return [value for value in values if isinstance(value, int)]


def _whole(labels: Array) -> Array:
    """Masks are often stored as floats, or scaled, and are then only near whole numbers."""
    if labels.dtype.kind != "f":
        return labels
    with np.errstate(invalid="ignore"):
        nearest = np.rint(labels)
        is_near = np.abs(labels - nearest) < 0.01
    return nearest.astype(np.int32) if is_near.all() else np.where(is_near, nearest, labels)
