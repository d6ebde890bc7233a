"""COCO detections as rows: each one's score, and whether it hit a true box."""

from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from calibrant._base.errors import InputError, NoRowsError, option
from calibrant._base.types import Array
from calibrant._base.wording import listed, plural, quoted
from calibrant._kernels.boxes import IN_CROWD, match_boxes
from calibrant.data.names import comma_list
from calibrant.data.predictions import Predictions
from calibrant.evaluation.detection import MOST_PER_IMAGE_AND_CLASS, Matches
from calibrant.io.files import File
from calibrant.io.options import ReadOptions
from calibrant.io.vision.coco_files import Boxes, Result, Truth, boxes_of, check_each, id_of, read_results, read_truth
from calibrant.io.vision.recognition import refuse_other_options

_OPTIONS = "label_file", "iou", "min_score", "by", "cluster", "percent", "drop_missing"
_SIZES, _SIZE_CUTS = ("small", "medium", "large"), (32**2, 96**2)
_LEAST_EVIDENCE = 10  # Hits under another reading of the file, before it is refused for that reading's sake.


class TrueBoxes(NamedTuple):
    """The ids of the images and classes in order, the classes' names, and the boxes."""

    images: list[Hashable]
    classes: list[Hashable]
    names: list[str]
    boxes: Boxes
    is_crowd: Array

    @classmethod
    def of(cls, truth: Truth, file: File) -> "TrueBoxes":
        images = sorted({id_of(image.id) for image in truth.images}, key=lambda id: (isinstance(id, str), id))
        named = {id_of(own.id): str(own.id if own.name is None else own.name) for own in truth.categories}
        uses = Counter(named.values())
        names = [name if uses[name] == 1 else f"{name} ({id})" for id, name in named.items()]
        boxes = boxes_of(truth.annotations, images, list(named))
        is_listed = (boxes.images >= 0) & (boxes.classes >= 0)
        check_each(file, is_listed, "the annotation's image or category is not in the file", "Add it, or remove them.")
        is_crowd = np.array([bool(annotation.iscrowd) for annotation in truth.annotations], bool)
        if is_crowd.all():
            raise file.error("it has no true boxes", "Give the annotations of these images.")
        return cls(images, list(named), names, boxes, is_crowd)

    def match(self, found: Boxes, iou: float) -> Array:
        """As `match_boxes` gives, for detections that are in order of image, class and falling score."""
        keys, true_keys = (own.images * len(self.classes) + own.classes for own in (found, self.boxes))
        order, ious = np.argsort(true_keys, kind="stable"), np.empty(len(keys))
        truth = true_keys[order], self.boxes.boxes[order], self.is_crowd[order]
        match_boxes(keys, found.boxes, *truth, min(iou, 1 - 1e-10), ious)
        return ious


def read_detections(files: Sequence[File], name: str, options: ReadOptions) -> Predictions:
    """Several files of results are read as one."""
    refuse_other_options(options, _OPTIONS, "COCO detections")
    if options.label_file is None:
        raise files[0].error("it holds COCO detections", f"Give the true boxes with {option('label_file')}.")
    if options.cluster not in (None, "none", "image_id"):
        raise InputError("the clusters of detections are their images", "Leave it out.", argument="cluster")
    if (iou := 0.5 if options.iou is None else float(options.iou)) == 0:
        raise InputError("any box would be a hit at 0", "Give a fraction, such as 0.5.", argument="iou")
    truth_file = File.at(Path(options.label_file).expanduser())
    parts = [read_results(file, options) for file in files]
    truth = TrueBoxes.of(read_truth(truth_file), truth_file)
    results, scores = [result for own, _ in parts for result in own], np.concatenate([own for _, own in parts])
    found = boxes_of(results, truth.images, truth.classes)
    for key, places, known in (("image_id", found.images, truth.images), ("category_id", found.classes, truth.classes)):
        if (unknown := np.flatnonzero(places < 0)).size and (not options.drop_missing or unknown.size == len(scores)):
            ids = list(dict.fromkeys(getattr(results[k], key) for k in unknown))
            raise _unknown_ids(key, ids, unknown.size, len(scores), known, truth_file).at(name)
    remedy = "A box is [x, y, width, height]."
    is_box = np.asarray((found.boxes[:, 2:] >= 0).all(axis=1) & np.isfinite(found.boxes).all(axis=1))
    check_each(File(Path(name), b""), is_box, "the box has a negative or no size", remedy)
    rows, left_out = _in_order(found, scores, options.min_score or 0)
    found = found.take(rows)
    ious = truth.match(found, iou)
    _check_reading(truth, found, int(np.count_nonzero(ious > 0)), iou, name)
    left_out["on a crowd"] = int(np.count_nonzero(ious == IN_CROWD))
    kept = np.flatnonzero(ious != IN_CROWD)
    if not kept.size:
        raise NoRowsError.after(+left_out, place=name)
    n_undetected, notes = len(np.setdiff1d(truth.boxes.images, np.flatnonzero(np.bincount(found.images)))), []
    if n_undetected:
        notes.append(f"The true boxes of {plural(n_undetected, 'image')} with no detection count as missed.")
    found, ious = found.take(kept), ious[kept]
    are_numbers = all(isinstance(id, int) and abs(id) < 2**63 for id in truth.images)
    images = (np.array(truth.images) if are_numbers else np.array(list(map(str, truth.images)), object))[found.images]
    predictions = Predictions(
        ious > 0,
        confidence=scores[rows[kept]],
        ids=images,
        cluster="none" if options.cluster == "none" else images,
        by=None if options.by is None else _groups(options.by, found, truth.names),
        name=name,
        left_out=+left_out,
        source=f"detections at IoU {iou:g}",
        notes=notes,
    )
    truths = np.bincount(truth.boxes.classes[~truth.is_crowd], minlength=len(truth.names))
    predictions.design.outcome = Matches(iou, len(truth.images), truth.names, truths, found.classes, ious)
    return predictions


def _unknown_ids(key: str, ids: list[object], count: int, n: int, known: list[Hashable], truth: File) -> InputError:
    problem = (
        f"the {key} of {count:,} of {plural(n, 'detection')} is not in {truth}: {listed(ids, 3)}, "
        f"where it has {listed(known, 3)}"
    )
    remedy = "Check that the two files are of the same images and number their classes alike."
    return InputError(
        problem, remedy + (f" To leave those out, pass {option('drop_missing', True)}." if count < n else "")
    )


def _in_order(found: Boxes, scores: Array, min_score: float) -> tuple[Array, Counter[str]]:
    """The detections that are matched, by image, class and falling score; and how many others there are."""
    is_known = (found.images >= 0) & (found.classes >= 0)
    rows = np.flatnonzero(is_known & (scores >= min_score))
    keys = found.images[rows] * (found.classes.max(initial=0) + 1) + found.classes[rows]
    order = np.lexsort((-scores[rows], keys))
    rows, keys, most = rows[order], keys[order], MOST_PER_IMAGE_AND_CLASS
    is_surplus = np.zeros(len(rows), bool)
    is_surplus[most:] = keys[most:] == keys[:-most]
    counts = {
        "unknown id": len(scores) - int(is_known.sum()),
        "low score": int(is_known.sum()) - len(rows),
        f"over {most} of an image and class": int(is_surplus.sum()),
    }
    return rows[~is_surplus], Counter(counts)


def _check_reading(truth: TrueBoxes, found: Boxes, hits: int, iou: float, name: str) -> None:
    """Refuse a file that finds few objects as it stands, and many more if it is read as other tools write it."""
    if hits >= len(truth.is_crowd) / 2 or not len(found.boxes):
        return
    if (found.boxes.max() <= 2) != (truth.boxes.boxes.max() <= 2):
        raise InputError("only one of the two files has its boxes in pixels", "Scale the other's.", place=name)
    start, extent = found.boxes[:, :2], found.boxes[:, 2:]
    readings = {
        "its boxes are [x1, y1, x2, y2]": found._replace(boxes=np.hstack([start, extent - start])),
        "its boxes' x and y are their centres": found._replace(boxes=np.hstack([start - extent / 2, extent])),
    }
    for slip, other in readings.items():
        if (more := np.count_nonzero(truth.match(other, iou) > 0)) >= 2 * hits + _LEAST_EVIDENCE:
            problem = f"it has {plural(hits, 'hit')}, and {more:,} if {slip}"
            raise InputError(problem, "Write each box as [left, top, width, height].", place=name)
    as_one = truth._replace(boxes=truth.boxes._replace(classes=0 * truth.boxes.classes))
    more = np.count_nonzero(as_one.match(found._replace(classes=0 * found.classes), iou) > 0)
    if more >= 5 * hits + _LEAST_EVIDENCE:
        problem = f"it has {plural(hits, 'hit')}, and {more:,} if the classes are disregarded"
        raise InputError(problem, "Number its classes as the truth's categories are numbered.", place=name)


def groups_of(results: list[Result], file: File, options: ReadOptions) -> Array:
    """Of detections that are not matched. Only a file of truth, which may be of other images, names the classes."""
    if options.by is None or options.label_file is None:
        remedy = f"Pass the fit's {option('by')}, and its {option('label_file')} for the classes' names."
        raise InputError("the calibrator has an offset for each group", remedy)
    truth_file = File.at(Path(options.label_file).expanduser())
    truth = TrueBoxes.of(read_truth(truth_file), truth_file)
    found = boxes_of(results, [], truth.classes)
    check_each(file, found.classes >= 0, f"the category_id is not in {truth_file}", "Give the truth of the fit.")
    return _groups(options.by, found, truth.names)


def _groups(by: str, found: Boxes, names: list[str]) -> Array:
    """The size is the detection's own, since a false one has no true box."""
    sizes = np.searchsorted(_SIZE_CUTS, found.boxes[:, 2] * found.boxes[:, 3], side="right")
    known: dict[str, tuple[Sequence[str], Array]] = {"class": (names, found.classes), "size": (_SIZES, sizes)}
    groups, numbers = [""], 0 * sizes
    for word in comma_list(by):
        if (key := "class" if word in ("category", "category_id") else word) not in known:
            raise InputError(f"detections have no {quoted(word)}", "Use class, size or class,size.", argument="by")
        values, places = known[key]
        groups = [f"{group}, {value}" if group else value for group in groups for value in values]
        numbers = numbers * len(values) + places
    return np.asarray(np.array(groups, object)[numbers])
