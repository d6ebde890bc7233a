"""calibrant apply"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from calibrant.cli.options import DEFAULT_READING, Reading


def apply(
    calibrator: Path,
    file: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    out: Annotated[Path, Parameter(name=["--output", "-o"])],
    prior: str | None = None,
    json: bool = False,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Write a copy of a file with recalibrated probabilities in place of its scores. It needs no labels.

    Args:
        calibrator: The JSON file that `calibrant fit` wrote.
        file: The predictions. Its other columns and its row order are kept.
        out: The file to write: a table such as .csv or .parquet, .npz, or .npy for a bare array.
        prior: Also adjust to other class shares: the positive class's, a comma list in the calibrator's
            class order, or "estimate" to estimate them from these rows.
        json: Print JSON in place of the summary.
    """
    from calibrant.cli.output import check_targets, say
    from calibrant.io.jobs.apply import apply_to_file
    from calibrant.io.read import input_files
    from calibrant.recalibration.calibrator import load_calibrator

    check_targets([out], [calibrator, *input_files([file], reading)])
    applied = apply_to_file(load_calibrator(calibrator), file, out, reading, prior)
    say(applied.to_json() if json else str(applied))
