"""Any saved object, applied to any file that it can read."""

from pathlib import Path

from calibrant._base.errors import InputError
from calibrant.io.jobs.apply import Applied, apply_to_file
from calibrant.io.jobs.decide import Decided, Decider, decide_on_table
from calibrant.io.options import ReadOptions
from calibrant.io.saved import load
from calibrant.recalibration.calibrator import Calibrator


def apply_saved(saved_at: Path, path: Path, out: Path, options: ReadOptions, prior: str | None) -> Applied | Decided:
    saved = load(saved_at)
    if isinstance(saved, Calibrator):
        return apply_to_file(saved, path, out, options, prior)
    if not isinstance(saved, Decider):
        raise InputError("it cannot be applied to rows", "Give a calibrator or a rule.", place=str(saved_at))
    if prior is not None:
        raise InputError("only a calibrator's class probabilities can be adjusted", "Leave it out.", argument="prior")
    return decide_on_table(saved, path, out, options)
