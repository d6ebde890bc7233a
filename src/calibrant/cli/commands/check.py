"""calibrant check"""

from pathlib import Path

from calibrant.cli.options import (
    DEFAULT_BINS,
    DEFAULT_OUTPUT,
    DEFAULT_READING,
    Bins,
    Output,
    Reading,
    check_settings,
    workers_at,
)

_EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}


def check(
    files: list[Path],
    /,
    *,
    max_ece: float | None = None,
    max_relative_ece: float | None = None,
    min_accuracy: float | None = None,
    max_brier: float | None = None,
    baseline: Path | None = None,
    margin: float | None = None,
    max_left_out: float = 0.05,
    confidence_level: float = 0.95,
    scheduler: str | None = None,
    reading: Reading = DEFAULT_READING,
    bins: Bins = DEFAULT_BINS,
    output: Output = DEFAULT_OUTPUT,
) -> int:
    """Gate a release. Exits 0 if every limit is met, 1 if any is missed, and 3 if the rows cannot tell.

    Args:
        files: The predictions; several files are read as one.
        max_ece: The most ECE allowed. With --by, in each group too. If it is at or above a risk model's rate
            of the rarer outcome, half that rate is used.
        max_relative_ece: The most ECE allowed, as a share of the rarer outcome's rate.
        min_accuracy: The least accuracy allowed, over every scored answer.
        max_brier: The highest Brier score allowed.
        baseline: Another model's predictions, whose ECE this one's may exceed by at most --margin, in each group too.
        margin: By default 0.02, or a quarter of a risk model's rate of the rarer outcome if that is less.
        max_left_out: The largest share of rows that may be left out unasked, such as replies with no confidence.
        confidence_level: Of the intervals.
        scheduler: The address of a Dask scheduler, whose workers can open the files by the same paths.
    """
    from calibrant.cli.output import check_output, emit
    from calibrant.comparison.check import Limits
    from calibrant.io.jobs.compare import check_on_files
    from calibrant.io.read import input_files

    check_settings(bins, confidence_level)
    check_output(output, input_files([*files, *filter(None, [baseline])], reading))
    limits = Limits(max_ece, max_relative_ece, min_accuracy, max_brier, margin, max_left_out)
    with workers_at(scheduler) as workers:
        result = check_on_files(files, baseline, reading, bins.keywords(), limits, confidence_level, workers)
    emit(result, output)
    return _EXIT_CODES[result.status]
