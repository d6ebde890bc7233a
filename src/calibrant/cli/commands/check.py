"""calibrant check"""

from pathlib import Path

from calibrant.cli.options import DEFAULT_BINS, DEFAULT_OUTPUT, DEFAULT_READING, Bins, Output, Reading, check_settings

_EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}


def check(
    files: list[Path],
    /,
    *,
    max_ece: float | None = None,
    min_accuracy: float | None = None,
    max_brier: float | None = None,
    baseline: Path | None = None,
    margin: float | None = None,
    confidence_level: float = 0.95,
    reading: Reading = DEFAULT_READING,
    bins: Bins = DEFAULT_BINS,
    output: Output = DEFAULT_OUTPUT,
) -> int:
    """Gate a release. Exits 0 if every limit is met, 1 if any is missed, and 3 if the rows cannot tell.

    Args:
        files: The predictions; several files are read as one.
        max_ece: The most ECE allowed. With --by, in each group too.
        min_accuracy: The least accuracy allowed.
        max_brier: The highest Brier score allowed.
        baseline: Another model's predictions, whose ECE this one's may exceed by at most --margin.
        margin: 0.02 by default.
        confidence_level: Of the intervals.
    """
    from calibrant.cli.output import check_output, emit
    from calibrant.comparison.check import check
    from calibrant.io.read import input_files, read_models

    check_settings(bins, confidence_level)
    check_output(output, input_files([*files, *filter(None, [baseline])], reading))
    models = read_models([files] if baseline is None else [files, [baseline]], reading)
    result = check(
        models[0],
        max_ece=max_ece,
        min_accuracy=min_accuracy,
        max_brier=max_brier,
        baseline=None if baseline is None else models[1],
        margin=margin,
        confidence_level=confidence_level,
        **bins.keywords(),
    )
    emit(result, output)
    return _EXIT_CODES[result.status]
