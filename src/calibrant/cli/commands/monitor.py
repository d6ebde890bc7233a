"""calibrant monitor"""

from pathlib import Path
from typing import Literal

from calibrant.cli.options import DEFAULT_BINS, DEFAULT_OUTPUT, DEFAULT_READING, Bins, Output, Reading, workers_at


def monitor(
    files: list[Path],
    /,
    *,
    max_ece: float | None = None,
    max_relative_ece: float | None = None,
    state: Path | None = None,
    max_unlabelled: float = 0.0,
    on_overlap: Literal["auto", "add", "replace"] = "auto",
    confidence_level: float = 0.95,
    scheduler: str | None = None,
    reading: Reading = DEFAULT_READING,
    bins: Bins = DEFAULT_BINS,
    output: Output = DEFAULT_OUTPUT,
) -> int:
    """Watch calibration over the periods of --by. Exits 1 on evidence that the ECE has passed a limit, and else 0.

    Args:
        files: The predictions; several files, or a folder of partitions, are read as one.
        max_ece: The most ECE allowed. If it is at or above a risk model's rate of the rarer outcome, half that rate
            is used.
        max_relative_ece: In its place, the most ECE allowed as a share of the rarer outcome's rate.
        state: A JSON file that keeps each period's totals, so that the next run needs only the new rows.
        max_unlabelled: The share of a period's rows that may lack a label. With more, the period is pending.
        on_overlap: Whether rows of a period that the state has already add to it or replace it. By default their
            scores and files tell, and they are refused if that leaves doubt.
        confidence_level: One less the chance of ever alarming falsely; also the level of the intervals.
        scheduler: The address of a Dask scheduler, whose workers can open the files by the same paths.
    """
    from calibrant._base.errors import InputError
    from calibrant.cli.output import check_output, emit
    from calibrant.diagnosis.monitor import checked_settings
    from calibrant.io.jobs.monitor import monitor_files
    from calibrant.io.read import input_files
    from calibrant.stats.binning import Binning

    limits = max_ece, max_relative_ece, max_unlabelled
    settings = checked_settings(*limits, Binning(**bins.keywords()), confidence_level, state, on_overlap)
    if output.axis != "auto" or output.limits is not None:
        argument = "axis" if output.limits is None else "limits"
        raise InputError("this figure has no axis of probabilities", "Leave it out.", argument=argument)
    check_output(output, input_files(files, reading), state)
    with workers_at(scheduler) as workers:
        result = monitor_files(files, reading, settings, state, on_overlap, workers)
    emit(result, output)
    return int(result.alarm is not None)
