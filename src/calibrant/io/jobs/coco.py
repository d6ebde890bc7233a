"""A COCO results file, copied with recalibrated scores or with a rule's decisions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from calibrant._base.errors import InputError, NoRowsError
from calibrant._base.paths import replacing
from calibrant.io.files import File
from calibrant.io.jobs.apply import Applied
from calibrant.io.jobs.decide import Decided, Decider, Tally, decided, new_columns
from calibrant.io.log_options import names_scores
from calibrant.io.options import ReadOptions
from calibrant.io.vision.coco import groups_of
from calibrant.io.vision.coco_files import decoded, read_results
from calibrant.io.vision.recognition import are_detections, are_scans, refuse_other_options
from calibrant.recalibration.calibrator import Calibrator


def apply_to_images(
    saved: Calibrator | Decider, path: Path, out: Path, options: ReadOptions, prior: str | None
) -> Applied | Decided | None:
    """None unless the file holds detections, and no option names its scores as a table's. Scans are refused."""
    if are_scans([path], options):
        remedy = "Recalibrate each volume in Python, with the calibrator's predict_proba."
        raise InputError("scans are not written", remedy, place=str(path))
    if names_scores(options) or not are_detections(file := File(path, path), options):
        return None
    if prior is not None:
        raise InputError("detections have no class shares to adjust", "Leave it out.", argument="prior")
    has_groups = (saved if isinstance(saved, Calibrator) else saved.reader).groups is not None
    taken = ["percent", *(["by", "label_file"] if has_groups else [])]
    refuse_other_options(options, taken, "copying these COCO detections")
    if out.suffix.lower() != ".json":
        raise InputError("COCO results are written as JSON", "End the name with .json.", place=str(out))
    results, scores = read_results(file, options)
    if not (n := len(scores)):
        raise NoRowsError.after({}, place=str(file))
    inputs: dict[str, Any] = {"confidence": scores} | ({"by": groups_of(results, file, options)} if has_groups else {})
    records = decoded(file, list[dict[str, msgspec.Raw]], "")  # The other fields stay as they were written.
    if isinstance(saved, Calibrator):
        _write(out, records, {"score": saved.predict_proba(**inputs).tolist()})
        return Applied(str(out), saved.describe(), saved.source, n, 0, ["score"], [], None, None, 0, False)
    columns = new_columns(saved, inputs, np.arange(n), n, set().union(*records))
    _write(out, records, {column.name: column.to_list() for column in columns})
    return decided(saved, out, [Tally.of(columns, n)], [], 0)


def _write(out: Path, records: Sequence[Mapping[str, object]], fields: Mapping[str, Sequence[object]]) -> None:
    changed = [{**record, **{name: cells[k] for name, cells in fields.items()}} for k, record in enumerate(records)]
    with replacing(out) as scratch:
        scratch.write_bytes(msgspec.json.encode(changed) + b"\n")
