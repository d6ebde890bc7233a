"""calibrant sets"""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from calibrant.cli.options import DEFAULT_OUTPUT, DEFAULT_READING, NonNegativeInt, Output, Reading


def sets(
    file: Path,
    /,
    *,
    coverage: float = 0.9,
    out: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    test: Path | None = None,
    test_label_file: Path | None = None,
    method: Literal["lac", "aps", "raps"] = "lac",
    per_class: bool = False,
    per_group: bool = False,
    calibrator: Path | None = None,
    penalty: float | None = None,
    free_ranks: NonNegativeInt | None = None,
    seed: NonNegativeInt = 0,
    reading: Reading = DEFAULT_READING,
    output: Output = DEFAULT_OUTPUT,
) -> int:
    """Find sets of classes that hold the true one with a stated probability.

    Exits with 1 if the test file contradicts the guarantee.

    Args:
        file: Predictions on rows that neither the model nor the calibrator was fitted on.
        coverage: The least chance that a set holds the true class.
        out: Save the sets' rule to this JSON file, for `calibrant apply`.
        test: Other predictions, read with the same options, on which to measure the sets.
        test_label_file: The labels of --test, where they are in a file of their own.
        method: lac gives the smallest sets. aps gives hard rows larger ones, and raps keeps those in bounds.
        per_class: Give the guarantee to each true class.
        per_group: Give the guarantee to each group of --by.
        calibrator: A saved calibrator for the scores to pass through first. The sets carry it.
        penalty: For raps, what each rank beyond the free ones adds to a score; 0.01 unless given.
        free_ranks: For raps, how many ranks are free; 5 unless given.
        seed: Seeds the random part of aps and raps.
    """
    from calibrant._base.errors import check_fraction
    from calibrant._base.progress import note
    from calibrant.cli.held_out import read_with_test
    from calibrant.cli.output import emit
    from calibrant.recalibration.calibrator import load_calibrator
    from calibrant.selective.layout_sets import is_contradicted
    from calibrant.selective.sets import fit_sets

    check_fraction("coverage", coverage)
    loaded = None if calibrator is None else load_calibrator(calibrator)
    rows, held_out = read_with_test(file, test, test_label_file, reading, output, [calibrator], out)
    result = fit_sets(
        rows,
        coverage=coverage,
        method=method,
        per_class=per_class,
        per_group=per_group,
        calibrator=loaded,
        test=held_out,
        penalty=penalty,
        free_ranks=free_ranks,
        rng=seed,
    )
    if out is not None:
        result.save(out)
        note(f"Wrote {out}")
    emit(result, output)
    return int(is_contradicted(result))
