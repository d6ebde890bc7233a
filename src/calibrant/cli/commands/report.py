"""calibrant report"""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from calibrant.cli.options import (
    DEFAULT_BINS,
    DEFAULT_PAPER_OUTPUT,
    DEFAULT_READING,
    Bins,
    NonNegativeInt,
    PaperOutput,
    Reading,
    check_settings,
    numbers_in,
    workers_at,
)

Figure = Literal[
    "reliability", "curve", "smooth", "isotonic", "decision", "sweep", "classes", "groups", "trend", "sites"
]


def report(
    files: list[Path],
    /,
    *,
    classwise: Annotated[bool | None, Parameter(negative="--no-classwise")] = None,
    figure: Figure = "reliability",
    plot_classes: Path | None = None,
    plot_groups: Path | None = None,
    group_order: str | None = None,
    referral_thresholds: str | None = None,
    confidence_level: float = 0.95,
    seed: NonNegativeInt = 0,
    scheduler: str | None = None,
    reading: Reading = DEFAULT_READING,
    bins: Bins = DEFAULT_BINS,
    output: PaperOutput = DEFAULT_PAPER_OUTPUT,
) -> None:
    """Measure how far confidence is from accuracy, and whether that is more than noise.

    Args:
        files: The predictions: tables, arrays or an evaluation log. Several files are read as one; - is standard input.
        classwise: Measure and test every class's probability. By default, only where that is cheap.
        figure: Which figure --plot writes.
        plot_classes: Also write a diagram for each class to this .png, .svg, .pdf or .tiff file.
        plot_groups: Also write a diagram for each group of --by.
        group_order: The groups in order, as a comma list, for a trend. Numbers and dates need none.
        referral_thresholds: The risks at which the referral table acts, as a comma list.
        confidence_level: Of the intervals and the band.
        seed: Seeds the tests.
        scheduler: The address of a Dask scheduler, whose workers can open the files by the same paths.
    """
    from calibrant._base.errors import InputError, option
    from calibrant._base.progress import note
    from calibrant.cli.output import check_output, emit
    from calibrant.data.names import comma_list
    from calibrant.io.jobs.report import report_on_files
    from calibrant.io.read import input_files

    check_settings(bins, confidence_level)
    if figure != "reliability" and output.plot is None:
        raise InputError("there is no file to write it to", f"Pass {option('plot', 'FILE')}.", argument="figure")
    check_output(
        output, input_files(files, reading), plot_classes, plot_groups, draws=bool(plot_classes or plot_groups)
    )
    with workers_at(scheduler) as workers:
        result = report_on_files(
            files,
            reading,
            bins.keywords(),
            classwise=True if plot_classes or figure == "classes" else classwise,
            needs_one_label=figure != "reliability" or bool(plot_classes or plot_groups),
            workers=workers,
            group_order=None if group_order is None else comma_list(group_order),
            referral_thresholds=numbers_in(referral_thresholds, "referral_thresholds"),
            confidence_level=confidence_level,
            rng=seed,
        )
    for path, name in ((plot_classes, "classes"), (plot_groups, "groups")):
        if path is not None:
            result.plot(path, figure=name, **output.look())
            note(f"Wrote {path}")
    emit(result, output, None if figure == "reliability" else figure)
