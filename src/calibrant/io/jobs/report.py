"""Files of predictions into a report, whatever their size."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from calibrant._base.errors import option
from calibrant._base.types import Paths
from calibrant._evaluate import evaluate
from calibrant.data.multilabel import MultiLabel, first_label, single_label
from calibrant.data.predictions import Predictions
from calibrant.evaluation.report import Report
from calibrant.evaluation.rows import with_sources
from calibrant.io.files import expand
from calibrant.io.options import ReadOptions
from calibrant.io.read import all_rows, may_be_images, open_input
from calibrant.io.tables.assembly import Table
from calibrant.io.tables.pieces import surely_fits
from calibrant.stats.binning import Binning

if TYPE_CHECKING:
    from calibrant.io.tables.stream import Summing
    from calibrant.streaming.accumulator import Accumulator


def report_on_files(
    paths: Paths,
    options: ReadOptions,
    bins: dict[str, Any],
    *,
    classwise: bool | None,
    needs_one_label: bool,
    workers: "Summing | None",
    **settings: Any,
) -> Report:
    """The report on some files. `workers` add up their pieces elsewhere; `bins` and `settings` go to `evaluate`."""
    binning, named = Binning(**bins), expand(paths)
    if may_be_images(named[0], options):
        from calibrant.io.jobs.scans import streamed_report

        if report := streamed_report(named, options, binning, classwise, workers is not None, **settings):
            return report
    opened = open_input(paths, options)

    def obstacle(piece: Predictions | MultiLabel | None) -> str | None:
        first = None if piece is None else first_label(piece)
        if options.sites is not None:
            return option("sites")
        if binning.ties == "split":
            return option("ties", "split")
        if binning.strategy == "quantile" and (
            options.cluster not in (None, "none") or (first and first.cluster) is not None
        ):
            return f"{option('strategy', 'quantile')} with clusters"
        return "the classwise part" if classwise else None

    if workers is not None or (isinstance(opened, Table) and not surely_fits(opened.source, options)):
        from calibrant.io.tables.stream import streamed, summing_here

        takes_labels = not needs_one_label and classwise is None
        if (stream := streamed(opened, obstacle, workers is not None, takes_labels)) is not None:
            add_up = partial(_accumulated, binning, classwise is None)
            return stream.total(add_up, workers or summing_here(stream)).report(**settings)
    rows = all_rows(opened)
    report = evaluate(single_label(rows) if needs_one_label else rows, classwise=classwise, **settings, **bins)
    if isinstance(opened, Table) or len(opened) < 2:
        return report
    from calibrant.recalibration.sources import with_best_source

    return with_best_source(*with_sources(report, opened, settings["rng"]), settings["rng"])


def _accumulated(binning: Binning, classwise: bool, batches: Iterable[Predictions | dict[str, int]]) -> "Accumulator":
    from calibrant.streaming.accumulator import Accumulator

    total = Accumulator.on(binning, classwise)
    for batch in batches:
        total.leave_out(batch) if isinstance(batch, dict) else total.update(batch)
    return total
