"""A case's scores, labels and mask, laid voxel on voxel."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from calibrant._base.errors import option
from calibrant._base.types import Array, Kind
from calibrant.data.arrays import is_one_hot
from calibrant.data.cases import checked_axis
from calibrant.data.names import is_usual, label_value
from calibrant.evaluation.cases import foreground_probability
from calibrant.io.options import ReadOptions
from calibrant.io.vision.nnunet import Dataset, segmentation_beside
from calibrant.io.vision.pairing import CaseFiles
from calibrant.io.vision.volumes import NNUNET_KEYS, Volume, read_volume

_SAMPLED_VOXELS = 2_000
_FEW_SLICES = 16
_AS_NIFTI = "Save the scores as NIfTI, with the labels' affine."


class Aligned(NamedTuple):
    """Scores as `[class, voxel]`, and flat labels and mask. Voxels are in NIfTI's order, first axis fastest."""

    scores: Volume
    labels: Volume
    mask: Volume | None
    shape: tuple[int, ...]
    kind: Kind

    def equals_corner(self, part: slice) -> Array:
        """Which of these voxels have the first voxel's scores, label and mask."""
        flat = [*self.scores.values, self.labels.values, *([self.mask.values] if self.mask else [])]
        return np.asarray(reduce(np.logical_and, (values[part] == values[0] for values in flat)))


def aligned(files: CaseFiles, options: ReadOptions, dataset: Dataset) -> Aligned:
    labels = _one_label_each(read_volume(files.labels, options.label, ("label", "other label")))
    scores = read_volume(files.scores, options.probs or options.logits, ("probs", "logits")).placed_on(labels)
    are_logits = options.logits or options.kind == "logits" or (not options.kind and is_usual(scores.key, "logits"))
    kind: Kind = "logits" if are_logits else "probs"
    if scores.values.dtype.kind != "f" and scores.slope == 1 and not options.percent:
        raise scores.error(*no_probabilities())
    is_nnunet = scores.key in NNUNET_KEYS and labels.affine is not None
    beside = segmentation_beside(files.scores) if is_nnunet else None
    if is_nnunet and dataset.is_reoriented:
        labels = labels.oriented_as(np.eye(4))
    predicted = None if beside is None or beside.samefile(files.labels) else read_volume(beside).placed_on(labels)
    mask = None if files.mask is None else read_volume(files.mask).placed_on(labels)
    shape = labels.values.squeeze().shape
    if mask is not None and mask.values.squeeze().shape != shape:
        raise mask.error(f"its shape is {mask.values.shape}, and that of {labels.path} is {labels.values.shape}")
    values, *others = _layouts(scores, labels, options.class_axis, is_nnunet)
    if predicted is None:
        if others and _probability_on(labels, others[0], kind) > max(0.3, 2 * _probability_on(labels, values, kind)):
            raise scores.error(f"it fits {labels.path} only with its axes in the opposite order", _AS_NIFTI)
    # Where another class won, the background cannot have had over half.
    elif not dataset.has_regions and _probability_on(predicted, values, kind) < 0.4:
        remedy = f"If nnU-Net reoriented the scan, put its plans.json beside them. {_AS_NIFTI}"
        raise scores.error(f"its probabilities do not lie on the segmentation in {predicted.path.name}", remedy)
    flat = [volume and volume._replace(values=volume.values.T.reshape(-1)) for volume in (labels, mask)]
    rows = scores._replace(values=values.T.reshape(values.shape[-1], -1))
    return Aligned(rows, flat[0] or labels, flat[1], labels.values.shape, kind)


def _one_label_each(labels: Volume) -> Volume:
    """One-hot labels as class numbers. Any other fourth axis would be pooled with the three of space."""
    values = labels.values
    for axis in (values.ndim - 1, 0) if labels.affine is None else (values.ndim - 1,):
        may_be_classes = values.shape[axis] > 1 and (values.ndim > 3 or values.shape[axis] <= _FEW_SLICES)
        if may_be_classes and is_one_hot(labels.scaled(values) > 0.5, axis):
            return Volume(labels.path, values.argmax(axis), labels.affine)
    if values.squeeze().ndim > 3:
        raise labels.error(
            f"its shape is {values.shape}, and it is not one-hot", "Save each region or time on its own."
        )
    return labels


def no_probabilities() -> tuple[str, str]:
    remedy = "Save them from 0 to 1, as nnU-Net does with --save_probabilities, and give the labels with "
    return "it holds whole numbers, like a segmentation, and not probabilities", f"{remedy}{option('label_file')}."


def _layouts(scores: Volume, labels: Volume, class_axis: str | None, is_reversed: bool) -> list[Array]:
    """Each way in which the scores are `[*the labels' axes, class]`, the likeliest first.

    An array has no affine. nibabel's arrays have NIfTI's order of axes; SimpleITK's and nnU-Net's have it reversed.
    """
    values, shape = scores.values, labels.values.squeeze().shape
    if class_axis is not None and class_axis.lower() != "none":
        values = np.moveaxis(values, checked_axis(label_value(class_axis), values.ndim), -1)
    values = values.squeeze()
    if values.ndim == len(shape):
        forms = [values[..., None]]
    elif scores.affine is not None or class_axis is not None:
        forms = [values]
    else:
        forms = [np.moveaxis(values, 0, -1), values]
    for form in forms:
        orders = [form]
        if scores.affine is None and labels.affine is not None:
            orders.insert(0 if is_reversed else 1, np.moveaxis(form.T, 0, -1))
        if fitting := [order for order in orders if order.shape[:-1] == shape]:
            return fitting
    remedy = "Scores have the labels' shape, and may have one more axis for the classes."
    if scores.key == "softmax":
        remedy += " Version 1 of nnU-Net crops them to the box in its .pkl file, so pad them back first."
    raise scores.error(
        f"its shape is {scores.values.shape}, and that of {labels.path} is {labels.values.shape}", remedy
    )


def _probability_on(segmentation: Volume, scores: Array, kind: Kind) -> float:
    """The foreground's mean probability on a segmentation's foreground; NaN if it has none."""
    values = segmentation.values.squeeze().T
    places = np.flatnonzero(segmentation.scaled(values) > 0.5)
    if not places.size:
        return np.nan
    sample = np.unravel_index(places[:: len(places) // _SAMPLED_VOXELS + 1], values.shape)[::-1]
    return float(foreground_probability(scores[sample], kind).mean())
