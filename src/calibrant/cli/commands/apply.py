"""calibrant apply"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from calibrant.cli.options import DEFAULT_READING, Reading


def apply(
    saved: Path,
    file: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    out: Annotated[Path, Parameter(name=["--output", "-o"])],
    prior: str | None = None,
    json: bool = False,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Write a copy of a file with recalibrated probabilities, or with a rule's decisions. It needs no labels.

    Args:
        saved: The JSON file that another command's -o wrote, such as a calibrator or a rule.
        file: The predictions. Its other columns and its row order are kept.
        out: The file to write: a table such as .csv or .parquet, .npz, or .npy for a bare array.
        prior: Also adjust to other class shares: the positive class's, a comma list in the calibrator's
            class order, or "estimate" to estimate them from these rows.
        json: Print JSON in place of the summary.
    """
    from calibrant.cli.output import check_targets, say
    from calibrant.io.jobs.saved import apply_saved
    from calibrant.io.read import input_files

    check_targets([out], [saved, *input_files([file], reading)])
    applied = apply_saved(saved, file, out, reading, prior)
    say(applied.to_json() if json else str(applied))
