"""calibrant compare"""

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

Figure = Literal["reliability", "trend", "models", "groups", "grid", "error-rate", "curve", "decision"]


def compare(
    files: list[str],
    /,
    *,
    model: str | None = None,
    models: str | None = None,
    run: str | None = None,
    reference: str | None = None,
    paired: Annotated[bool | None, Parameter(negative="--unpaired")] = None,
    figure: Figure | None = None,
    group_order: str | None = None,
    referral_thresholds: str | None = None,
    confidence_level: float = 0.95,
    seed: NonNegativeInt = 0,
    scheduler: str | None = None,
    reading: Reading = DEFAULT_READING,
    bins: Bins = DEFAULT_BINS,
    output: PaperOutput = DEFAULT_PAPER_OUTPUT,
) -> None:
    """Compare models' ECE, Brier score, NLL and accuracy, with intervals for the differences.

    Args:
        files: A file or log for each model, or one folder of them. NAME='runs/a_*.npz' names a model and its runs.
        model: The column that names each row's model, in a long file.
        models: The columns that are models, as a comma list or a glob. They hold probabilities, unless --kind is given.
        run: The column of seeds or folds. By default, one named seed or run; 'none' pools them.
        reference: The model that the others are set against. By default, the first.
        paired: Insist that rows match, or treat them as unrelated. By default they are matched by id, or by row.
        figure: Which figure --plot writes.
        group_order: The groups in order, as a comma list. Numbers and dates need none.
        referral_thresholds: The risks at which risk models are compared, as a comma list.
        confidence_level: Of the intervals.
        seed: Seeds the tests.
        scheduler: The address of a Dask scheduler, whose workers can open the files by the same paths.
    """
    from calibrant._base.errors import InputError, option
    from calibrant.cli.output import check_output, emit
    from calibrant.data.names import comma_list
    from calibrant.io.jobs.compare import compare_on_files
    from calibrant.io.models import Layout, files_of, stored_models
    from calibrant.io.read import input_files

    check_settings(bins, confidence_level)
    if figure is not None and output.plot is None:
        raise InputError("there is no file to write it to", f"Pass {option('plot', 'FILE')}.", argument="figure")
    layout = Layout(model, models, run)
    stored = stored_models(files, reading, layout)
    check_output(output, input_files(files_of(stored), reading))
    with workers_at(scheduler) as workers:
        result = compare_on_files(
            stored,
            reading,
            layout,
            bins.keywords(),
            workers,
            reference=reference,
            paired=paired,
            group_order=None if group_order is None else comma_list(group_order),
            referral_thresholds=numbers_in(referral_thresholds, "referral_thresholds"),
            confidence_level=confidence_level,
            rng=seed,
        )
    emit(result, output, figure)
