"""calibrant fit"""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from calibrant.cli.options import (
    DEFAULT_BINS,
    DEFAULT_OUTPUT,
    DEFAULT_READING,
    Bins,
    NonNegativeInt,
    Output,
    Reading,
    check_settings,
)

_TEST = Parameter(group=Group("Test set", sort_key=-1))


def fit(
    validation: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    out: Annotated[Path, Parameter(name=["--output", "-o"])],
    method: str | None = None,
    per_group: bool = False,
    fit_bins: int | None = None,
    confidence_level: float = 0.95,
    seed: NonNegativeInt = 0,
    test: Annotated[Path | None, _TEST] = None,
    test_scores: Annotated[str | None, _TEST] = None,
    test_label: Annotated[str | None, _TEST] = None,
    test_label_file: Annotated[Path | None, _TEST] = None,
    ignore_ids: Annotated[bool, _TEST] = False,
    reading: Reading = DEFAULT_READING,
    bins: Bins = DEFAULT_BINS,
    output: Output = DEFAULT_OUTPUT,
) -> None:
    """Fit a calibrator, save it, and show whether it helps on rows that it was not fitted on.

    Args:
        validation: The predictions to fit on, of rows that the model was not trained on.
        out: Where to save the calibrator, as JSON.
        method: temperature (the default for more than two classes), ensemble-temperature, vector, matrix,
            beta (the default otherwise), platt, intercept, isotonic, centred-isotonic, histogram, scaling-binning,
            venn-abers, or auto to choose by cross-validation.
        per_group: Add an offset for each group of --by. A small group's is shrunk towards the overall map.
        fit_bins: The bins of histogram and scaling-binning; 15 by default.
        confidence_level: Of the intervals and the bands.
        seed: Seeds the folds and the tests.
        test: Other predictions to judge it on. Without them, the figures are cross-validated.
        test_scores: The test set's score columns, where their names differ.
        test_label: The test set's label column, where its name differs.
        test_label_file: The test set's --label-file.
        ignore_ids: Each set numbers its own rows, so a shared id is not a shared row.
    """
    from calibrant._base.errors import InputError, check_count
    from calibrant._base.progress import Progress, note
    from calibrant.cli.output import check_output, emit
    from calibrant.io.jobs.fit import Input, fit_on_files
    from calibrant.io.read import input_files
    from calibrant.recalibration.fitting import Recipe
    from calibrant.stats.binning import MOST_BINS

    if test is None and (test_scores or test_label or test_label_file or ignore_ids):
        raise InputError("an option for the test set was given without one", "Pass --test FILE.")
    if test is not None and reading.label_file is not None and test_label_file is None:
        raise InputError("--label-file holds the validation labels", "Pass the test set's with --test-label-file.")
    if fit_bins is not None:
        check_count("fit_bins", fit_bins, MOST_BINS)
    recipe = Recipe(method, fit_bins, seed, Progress("Fitting"), per_group)
    check_settings(bins, confidence_level)
    check_output(output, [*input_files([validation, test or validation], reading), test_label_file], out)
    renamed: dict[str, Any] = {"correct" if reading.correct else "label": test_label, "label_file": test_label_file}
    test_reading = dataclasses.replace(reading, **{name: value for name, value in renamed.items() if value})
    calibrator, result = fit_on_files(
        recipe,
        Input(validation, reading),
        None if test is None else Input(test, test_reading, test_scores),
        out.parent,
        ignore_ids=ignore_ids,
        confidence_level=confidence_level,
        rng=seed,
        **bins.keywords(),
    )
    calibrator.save(out)
    note(f"Wrote {out}")
    emit(result, output)
