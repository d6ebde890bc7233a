"""COCO's two files, results and truth, as checked arrays."""

import codecs
import gc
from collections.abc import Hashable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array
from calibrant._base.wording import plural, reason_of
from calibrant.data.names import label_value
from calibrant.io.files import File
from calibrant.io.options import ReadOptions
from calibrant.io.vision.recognition import is_coco_truth

_T = TypeVar("_T")
Id = int | float | str


class Box(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]


class Result(Box, gc=False):
    score: float


class Annotation(Box, gc=False):
    iscrowd: bool | int | None = None


class Image(msgspec.Struct, gc=False):
    id: Id
    neg_category_ids: Any = None


class Category(msgspec.Struct, gc=False):
    id: Id
    name: Id | None = None


class Truth(msgspec.Struct):
    images: list[Image]
    annotations: list[Annotation]
    categories: list[Category]


class Boxes(NamedTuple):
    """Each box's image and class, as their places in the truth or else -1, and its (x, y, width, height)."""

    images: Array
    classes: Array
    boxes: Array

    def take(self, rows: Array) -> "Boxes":
        return Boxes(self.images[rows], self.classes[rows], self.boxes[rows])


def decoded(file: File, kind: type[_T], layout: str) -> _T:
    if not file.is_stored:
        raise file.error(*(("it is a folder", "Name its files.") if file.path.is_dir() else ("there is no such file",)))
    text, was_collecting = b"".join(file.chunks()).removeprefix(codecs.BOM_UTF8), gc.isenabled()
    gc.disable()  # It would search each new box for cycles, over and over.
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except msgspec.ValidationError as error:
        raise file.error(f"it is not in COCO's layout ({reason_of(error)})", layout) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise file.error(f"it cannot be read ({reason_of(error)})", "Check that it is whole, with no NaN.") from None
    finally:
        if was_collecting:
            gc.enable()


def read_results(file: File, options: ReadOptions) -> tuple[list[Result], Array]:
    """The detections, and their scores from 0 to 1."""
    if is_coco_truth(file):
        remedy = f"Give the detections first, as a list, and the truth with {option('label_file')}."
        raise file.error("it is laid out as COCO's truth", remedy)
    layout = "Results are a list of objects with an image_id, a category_id, a bbox of four numbers and a score."
    results = decoded(file, list[Result], layout)
    scores = np.fromiter(map(attrgetter("score"), results), np.float64, len(results)) / (100 if options.percent else 1)
    remedy = f"A score runs from 0 to 1. For percentages, pass {option('percent', True)}."
    check_each(file, (scores >= 0) & (scores <= 1), "the score is not a probability", remedy)
    return results, scores


def read_truth(file: File) -> Truth:
    layout = "Truth has images, categories, and annotations with an image_id, a category_id and a bbox of four numbers."
    truth = decoded(file, Truth, layout)
    if any(image.neg_category_ids is not None for image in truth.images):
        problem = "it is LVIS truth, which labels only some classes in each image"
        raise file.error(problem, "Match it with LVIS's own tools, and give a table of scores and hits.")
    return truth


def check_each(file: File, is_sound: Array, problem: str, remedy: str) -> None:
    if (bad := np.flatnonzero(~is_sound)).size:
        place = f"{file}, record {bad[0] + 1:,}"
        raise InputError(f"{problem} ({plural(bad.size, 'such record')})", remedy, place=place)


def id_of(given: Id) -> Hashable:
    """7, 7.0 and "007" are one id."""
    return given if isinstance(given, int) else label_value(str(given))


def _places(ids: list[Id], known: Sequence[Hashable]) -> Array:
    place = {name: k for k, name in enumerate(known)}
    found = {given: place.get(id_of(given), -1) for given in set(ids)}
    return np.fromiter(map(found.__getitem__, ids), np.int64, len(ids))


def boxes_of(records: Sequence[Box], images: Sequence[Hashable], classes: Sequence[Hashable]) -> Boxes:
    corners = np.fromiter(chain.from_iterable(map(attrgetter("bbox"), records)), np.float64, 4 * len(records))
    return Boxes(
        _places([record.image_id for record in records], images),
        _places([record.category_id for record in records], classes),
        corners.reshape(-1, 4),
    )
