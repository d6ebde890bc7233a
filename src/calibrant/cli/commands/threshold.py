"""calibrant threshold"""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from calibrant.cli.options import DEFAULT_OUTPUT, DEFAULT_READING, Output, Reading


def threshold(
    file: Path,
    /,
    *,
    max_risk: float | None = None,
    min_sensitivity: float | None = None,
    calibrator: Path | None = None,
    out: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    delta: float | None = None,
    test: Path | None = None,
    test_label_file: Path | None = None,
    reading: Reading = DEFAULT_READING,
    output: Output = DEFAULT_OUTPUT,
) -> int:
    """Find the confidence below which to abstain, or the risk from which to refer, with a guarantee.

    Exits with 1 if the test file contradicts the guarantee.

    Args:
        file: Predictions on rows that the model was not trained on.
        max_risk: The highest error rate allowed among accepted answers, such as 0.05. With no limit, only the
            risk-coverage curve is given.
        min_sensitivity: For a risk model, in place of that: the least share of events to refer, such as 0.95.
        calibrator: One that was fitted on other rows. The threshold is on its outputs, and the rule carries it.
        out: Where to save the rule, as JSON, for `calibrant apply`.
        delta: The chance allowed that the rule breaks its limit; 0.05 unless given.
        test: Other predictions, read with the same options, on which to check the rule.
        test_label_file: The labels of --test, where they are in a file of their own.
    """
    from calibrant._base.errors import InputError
    from calibrant._base.progress import note
    from calibrant.cli.held_out import with_test
    from calibrant.cli.output import emit
    from calibrant.io.jobs.threshold import threshold_on_files
    from calibrant.recalibration.calibrator import load_calibrator
    from calibrant.selective.threshold import checked_limit

    has_limit = max_risk is not None or min_sensitivity is not None
    if not has_limit and (test is not None or delta is not None or out is not None):
        raise InputError("--test, --delta and -o need a limit", "Pass --max-risk, such as --max-risk 0.05.")
    limits: dict[str, Any] = {"max_risk": max_risk, "min_sensitivity": min_sensitivity}
    limits["delta"] = 0.05 if delta is None else delta
    if has_limit:
        checked_limit(**limits)
    fitted = None if calibrator is None else load_calibrator(calibrator)
    inputs = with_test(file, test, test_label_file, reading, output, [calibrator], out)
    rule = threshold_on_files(inputs, fitted, limits if has_limit else None)
    if not has_limit:
        emit(rule, output)
        return 0
    if out is not None:
        rule.save(out)
        note(f"Wrote {out}")
    if test is not None and rule.test is None:
        note("There is no rule to check on the test file.")
    emit(rule, output)
    return int(rule.test is not None and rule.test.verdict == "contradicted")
