"""Which files are scans or COCO detections, and which options those take."""

import re
import zipfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant.data.names import is_usual
from calibrant.data.predictions import Predictions
from calibrant.io.files import File, expand
from calibrant.io.options import FeatureOptions, ReadOptions


def files_in(paths: Sequence[Path], endings: Collection[str]) -> list[Path]:
    """The files that are named, and those directly in the folders that are, which have these endings."""
    try:
        found = [
            inner
            for path in paths
            for inner in (path.iterdir() if path.is_dir() else [path])
            if inner == path or not inner.name.startswith(".")
        ]
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror})", place=error.filename) from None
    return [path for path in found if File(path, path).ending in endings]


def are_scans(paths: Sequence[Path], options: ReadOptions) -> bool:
    """Whether the scores or the labels are NIfTI files, or the labels a folder with an array for each case."""
    labels = [] if options.label_file is None else expand(options.label_file)
    if not labels and files_in(paths, (".csv", ".tsv", ".parquet", ".jsonl")):
        return False
    masks = [Path(options.mask)] if labels and isinstance(options.mask, (str, Path)) else []
    if files_in([*paths, *labels, *masks], [".nii"]) or files_in([path for path in labels if path.is_dir()], [".npy"]):
        return True
    return paths[0].is_dir() and _are_volumes(files_in(paths, [".npz"]), files_in(labels or paths, [".npz"]), options)


def _shapes(archive: Path) -> dict[str, tuple[int, ...]]:
    """From the arrays' headers. Whatever is wrong with the file is left for its reader to explain."""
    shapes = {}
    with suppress(Exception), zipfile.ZipFile(archive) as arrays:
        for name in arrays.namelist():
            with arrays.open(name) as array:
                np.lib.format.read_magic(array)
                shapes[name.removesuffix(".npy")] = np.lib.format.read_array_header_1_0(array)[0]
    return shapes


def _are_volumes(scores: Sequence[Path], labels: Sequence[Path], options: ReadOptions) -> bool:
    """Whether archives hold a volume each. Batches of images would agree in their length, or in their other axes."""
    shapes = []
    for arrays in map(_shapes, labels):
        named = [name for name in arrays if name == options.label or is_usual(name, "label") or len(arrays) == 1]
        if not (scores and named and len(arrays[named[0]]) == 3):
            return False
        shapes.append(arrays[named[0]])
    class_first = {own[1:] for own in _shapes(scores[0]).values() if own[0:1] != own[1:2]} if shapes else set()
    return len({shape[1:] for shape in shapes}) > 1 or not class_first.isdisjoint(shapes)


def is_coco_truth(file: File) -> bool:
    is_object = file.ending == ".json" and file.is_stored and file.is_one_object
    start = file.head(1 << 20) if is_object else b""
    return bool(re.search(rb'"(images|annotations|categories)"\s*:\s*\[\s*\{', start))


def are_detections(file: File, options: ReadOptions) -> bool:
    """Whether a file holds COCO results, or is paired with COCO truth. Boxes that were graded already are a table."""
    if options.label_file is not None:
        path = Path(options.label_file).expanduser()
        if is_coco_truth(File(path, path)) or is_coco_truth(file):
            return True
    if (file.ending != ".json" and isinstance(file.data, Path)) or not file.is_stored:
        return False
    if not file.start.lstrip(b"\0\t\n\r \xef\xbb\xbf\xfe\xff").startswith(b"["):
        return False
    keys = file.first_record.keys()
    is_graded = options.label or options.correct or any(is_usual(key, "correct") for key in keys)
    return {"image_id", "category_id", "score"} <= keys and not is_graded


def read_images(files: Sequence[File], name: str, options: ReadOptions) -> Predictions | None:
    """All the rows of scans or detections; None for any other files."""
    if are_scans(paths := [file.path for file in files], options):
        from calibrant.io.vision.scans import Scans

        return Scans(paths, name, options).all_rows()
    if are_detections(files[0], options):
        from calibrant.io.vision.coco import read_detections

        return read_detections(files, name, options)
    return None


def refuse_other_options(options: ReadOptions, taken: Collection[str], what: str) -> None:
    if isinstance(options, FeatureOptions):
        raise InputError(f"{what} have no other columns to search", f"Report on their groups with {option('by')}.")
    for field in fields(options):
        if field.name not in taken and getattr(options, field.name) != field.default:
            raise InputError(f"{option(field.name)} is not for {what}", "Leave it out.")
    for name in ("min_score", "iou"):
        if (value := getattr(options, name)) is not None and not 0 <= value <= 1:
            raise InputError(f"{value:g} is not from 0 to 1", "Give a fraction, such as 0.5.", argument=name)
