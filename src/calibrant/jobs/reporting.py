"""Files of predictions into a report, whatever their size."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from calibrant.bins import Binning
from calibrant.jobs.large import streamed, summing_for
from calibrant.predictions import Predictions
from calibrant.predictions.multilabel import single_label
from calibrant.readers.files import Table, all_rows, open_input
from calibrant.readers.options import ReadOptions
from calibrant.readers.paths import Paths
from calibrant.report.accumulator import Accumulator
from calibrant.report.evaluate import evaluate
from calibrant.report.report import Report
from calibrant.report.sources import with_sources


def report_on_files(
    paths: Paths,
    options: ReadOptions,
    bins: dict[str, Any],
    *,
    classwise: bool | None,
    needs_one_label: bool,
    scheduler: str | None,
    **settings: Any,
) -> Report:
    """`bins` and `settings` are keywords of `evaluate`."""
    binning, opened = Binning(**bins), open_input(paths, options)

    def obstacle(first: Predictions | None) -> str | None:
        if binning.ties == "split":
            return "--ties split"
        if binning.strategy == "quantile" and (options.cluster is not None or (first and first.cluster) is not None):
            return "--strategy quantile with clusters"
        return "the classwise part" if classwise else None

    if (stream := streamed(opened, obstacle, scheduler=scheduler)) is not None:
        with summing_for(stream, scheduler) as summing:
            return stream.total(partial(_accumulated, binning), summing).report(**settings)
    rows = all_rows(opened)
    report = evaluate(single_label(rows) if needs_one_label else rows, classwise=classwise, **settings, **bins)
    return report if isinstance(opened, Table) else with_sources(report, opened, settings["rng"])


def _accumulated(binning: Binning, batches: Iterable[Predictions | dict[str, int]]) -> Accumulator:
    total = Accumulator.on(binning)
    for batch in batches:
        total.update(batch) if isinstance(batch, Predictions) else total.leave_out(batch)
    return total
