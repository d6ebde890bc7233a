"""A COCO results file, through a calibrator, into one in which only the scores differ."""

from pathlib import Path

import msgspec

from calibrant._base.errors import InputError, NoRowsError
from calibrant._base.paths import replacing
from calibrant.io.files import File
from calibrant.io.jobs.apply import Applied
from calibrant.io.options import ReadOptions
from calibrant.io.vision.coco_files import decoded, read_results
from calibrant.io.vision.recognition import are_detections, are_scans, refuse_other_options
from calibrant.recalibration.calibrator import Calibrator


def apply_to_images(
    calibrator: Calibrator, path: Path, out: Path, options: ReadOptions, prior: str | None
) -> Applied | None:
    """None unless the file holds detections, and its scores are left to be found. Scans are refused."""
    if are_scans([path], options):
        remedy = "Recalibrate each volume in Python, with the calibrator's predict_proba."
        raise InputError("scans are not written", remedy, place=str(path))
    if options.probs or options.logits or options.confidence or not are_detections(file := File(path, path), options):
        return None
    if prior is not None:
        raise InputError("detections have no class shares to adjust", "Leave it out.", argument="prior")
    refuse_other_options(options, ["percent"], "recalibrating COCO detections, which changes every score alike")
    if out.suffix.lower() != ".json":
        raise InputError("COCO results are written as JSON", "End the name with .json.", place=str(out))
    _, scores = read_results(file, options)
    if not scores.size:
        raise NoRowsError.after({}, place=str(file))
    records = decoded(file, list[dict[str, msgspec.Raw]], "")  # The other fields stay as they were written.
    new = calibrator.predict_proba(confidence=scores).tolist()
    text = msgspec.json.encode([{**record, "score": score} for record, score in zip(records, new, strict=True)])
    with replacing(out) as scratch:
        scratch.write_bytes(text + b"\n")
    return Applied(str(out), calibrator.describe(), calibrator.source, len(new), 0, ["score"], [], None, None, 0, False)
