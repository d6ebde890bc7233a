"""Files of predictions into a monitor, whatever their size."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from calibrant._base.errors import InputError, NoRowsError
from calibrant._base.types import Paths
from calibrant.data.multilabel import single_label
from calibrant.data.predictions import Predictions
from calibrant.diagnosis.history import Overlap, kept_history
from calibrant.diagnosis.monitor import Monitor, monitored
from calibrant.diagnosis.periods import HOW_TO_NAME, Tally
from calibrant.io.files import expand
from calibrant.io.options import ReadOptions
from calibrant.io.read import all_rows, open_input
from calibrant.io.tables.assembly import Table
from calibrant.io.tables.stream import Summing, streamed, summing_here
from calibrant.stats.binning import Binning

# These change what is measured, and do not show in the names of the columns.
_KEPT_OPTIONS = "absent_label", "ignore_index", "neg_label", "percent", "renormalise"


@dataclass(frozen=True, kw_only=True)
class _Awaiting(ReadOptions):
    awaits_labels: ClassVar[bool] = True


def monitor_files(
    paths: Paths,
    options: ReadOptions,
    settings: dict[str, Any],
    state: Path | None,
    on_overlap: Overlap,
    workers: Summing | None,
) -> Monitor:
    """`settings` are from `checked_settings`. `workers` add up the files' pieces elsewhere."""
    if options.by is None:
        raise InputError("the rows have no periods", f"Name them, as in {HOW_TO_NAME}.")
    settings = settings | {name: getattr(options, name) for name in (*_KEPT_OPTIONS, "cluster")}
    if options.pos_label is None:  # Beside it they change nothing, and a day with no positives needs them.
        settings["classes"] = options.classes
    settings["clusters named"] = options.cluster not in (None, "none")
    kept_history(state, settings)  # Before the files are read, which may take minutes.
    opened = open_input(paths, _Awaiting(**vars(options)))
    add_up = partial(_tallied, Binning(**settings["bins"]), state is not None)
    if (stream := streamed(opened, lambda _: None, workers is not None)) is not None:
        tally = stream.total(add_up, workers or summing_here(stream))
    else:
        try:
            tally = add_up([single_label(all_rows(opened))])
        except NoRowsError as error:
            tally = add_up([error.left_out])
    files = [part.path for part in opened.source.parts or [opened.source]] if isinstance(opened, Table) else None
    return monitored(tally, settings, state, on_overlap, files or expand(paths))


def _tallied(binning: Binning, is_kept: bool, batches: Iterable[Predictions | Any]) -> Tally:
    tally = Tally(binning, is_kept)
    for batch in batches:
        tally.add(batch)
    return tally
