"""What nnU-Net writes beside its probabilities, and what that says of them."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple


class Dataset(NamedTuple):
    """`channels` has the labels that each channel stands for, by its name. Those of regions overlap."""

    channels: dict[str, list[int]]
    ignored: list[int]
    has_regions: bool = False
    is_reoriented: bool = False  # Whether its arrays run left to right, back to front and upwards, whatever the scan.


def _settings(folder: Path, name: str) -> dict[str, Any]:
    """Predictions have them in their own folder, and a fold's validation two folders up."""
    for place in (folder, folder.parent.parent) if folder.name == "validation" else (folder,):
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((place / name).read_bytes()))
    return {}


def dataset_of(scores: Path) -> Dataset:
    """Of a case's archive. It is empty where nnU-Net's settings do not lie beside it."""
    folder = scores.absolute().parent
    is_reoriented = str(_settings(folder, "plans.json").get("image_reader_writer")).endswith("WithReorient")
    try:
        given = _settings(folder, "dataset.json")["labels"]
        labels = {name: list(map(int, own if isinstance(own, list) else [own])) for name, own in given.items()}
    except (KeyError, AttributeError, TypeError, ValueError):
        return Dataset({}, [], False, is_reoriented)
    ignored = labels.pop("ignore", [])
    if any(len(own) > 1 for own in labels.values()):
        return Dataset({name: own for name, own in labels.items() if any(own)}, ignored, True, is_reoriented)
    return Dataset(dict(sorted(labels.items(), key=lambda item: item[1])), ignored, False, is_reoriented)


def segmentation_beside(scores: Path) -> Path | None:
    """The predicted labels, which keep the scan's affine where the archive has none."""
    return next((path for path in map(scores.with_suffix, (".nii.gz", ".nii")) if path.is_file()), None)
