"""calibrant compare"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from cyclopts.types import NonNegativeInt

from calibrant.cli.options import (
    DEFAULT_BINS,
    DEFAULT_PAPER_OUTPUT,
    DEFAULT_READING,
    Bins,
    PaperOutput,
    Reading,
    check_settings,
)


def compare(
    files: list[Path],
    /,
    *,
    paired: Annotated[bool | None, Parameter(negative="--unpaired")] = None,
    confidence_level: float = 0.95,
    seed: NonNegativeInt = 0,
    reading: Reading = DEFAULT_READING,
    bins: Bins = DEFAULT_BINS,
    output: PaperOutput = DEFAULT_PAPER_OUTPUT,
) -> None:
    """Compare models' ECE, Brier score, NLL and accuracy, with intervals for the differences.

    Args:
        files: One file or log for each model. The first is the reference.
        paired: Insist that rows match, or treat them as unrelated. By default they are matched by id, or by row.
        confidence_level: Of the intervals.
        seed: Seeds the tests.
    """
    from calibrant.cli.output import check_output, emit
    from calibrant.comparison.compare import compare
    from calibrant.io.read import input_files, read_models

    check_settings(bins, confidence_level)
    check_output(output, input_files(files, reading))
    models = read_models([[file] for file in files], reading)
    emit(compare(*models, paired=paired, confidence_level=confidence_level, rng=seed, **bins.keywords()), output)
