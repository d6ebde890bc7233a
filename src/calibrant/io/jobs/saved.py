"""Any saved object, applied to any file that it can read."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from calibrant._base.errors import InputError
from calibrant.data.predictions import Predictions
from calibrant.data.scored import Scored
from calibrant.io.jobs.apply import Applied, apply_to_file
from calibrant.io.jobs.decide import Decided, Decider, as_decider, decide_on_table
from calibrant.io.log_options import names_scores
from calibrant.io.options import ReadOptions
from calibrant.io.read import may_be_images, read_file, read_scored
from calibrant.io.saved import load
from calibrant.recalibration.calibrator import Calibrator
from calibrant.recalibration.scores import check_score_kind


def apply_saved(saved_at: Path, path: Path, out: Path, options: ReadOptions, prior: str | None) -> Applied | Decided:
    from calibrant.io.jobs.replies import decide_on_log, open_replies

    saved = load(saved_at)
    if not isinstance(saved, (Calibrator, Decider)):
        raise InputError("it cannot be applied to rows", "Give a calibrator or a rule.", place=str(saved_at))
    options, kind = _with_its_column(saved, options), getattr(saved, "score_kind", None)
    check_score_kind(kind, options.score_kind)
    if may_be_images(path, options):
        from calibrant.io.jobs.coco import apply_to_images

        if done := apply_to_images(saved, path, out, options, prior):
            return done
    log = open_replies(path, options, as_decider(saved).reader)
    if isinstance(saved, Calibrator) and log is None and kind is None:
        return apply_to_file(saved, path, out, options, prior)
    if isinstance(saved, Calibrator) and saved.groups is not None:
        raise saved.groups.not_carried()
    if prior is not None:
        raise InputError("only a calibrator's class probabilities can be adjusted", "Leave it out.", argument="prior")
    if log is not None:
        return decide_on_log(as_decider(saved), log, out, options)
    return decide_on_table(as_decider(saved), path, out, options)


def _with_its_column(saved: object, options: ReadOptions) -> ReadOptions:
    """A score has no usual name, so the one that it was fitted under stands in for that."""
    if (column := getattr(saved, "score_column", None)) is None or names_scores(options):
        return options
    named: dict[str, Any] = {getattr(saved, "score_kind"): column}  # noqa: B009
    return replace(options, **named)


def read_for(calibrator: Calibrator | None, path: Path, options: ReadOptions) -> Predictions | Scored:
    """Labelled rows. Of a log's kinds of confidence, the one that the calibrator takes."""
    options = _with_its_column(calibrator, options)
    if options.score_kind:
        return read_scored(path, options)
    if calibrator is not None and calibrator.source is not None:
        from calibrant.io.jobs.replies import open_replies, read_as_fitted

        if (log := open_replies(path, options, calibrator)) is not None:
            options = read_as_fitted(calibrator, options, log.reader)
    return read_file([path], options)
