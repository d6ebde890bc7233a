"""Files of predictions into a scan, whatever their size."""

from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from calibrant._base.errors import InputError, NoRowsError
from calibrant._base.types import Paths
from calibrant.data.multilabel import single_label
from calibrant.data.predictions import Predictions
from calibrant.diagnosis.candidates import Block, Sums
from calibrant.diagnosis.scan import Scan, prepared, scan, scanned
from calibrant.diagnosis.search import feature_columns
from calibrant.io.options import FeatureOptions
from calibrant.io.read import all_rows, open_input
from calibrant.io.tables.stream import Batches, streamed, summing_here


def scan_files(paths: Paths, options: FeatureOptions, max_segments: int, confidence_level: float) -> Scan:
    """Too many rows to hold are read four times, and twice more for each segment. A sample sets the levels."""
    if options.outcome_option:
        raise InputError("a scan needs one plain label per row", "Leave it out.", argument=options.outcome_option)
    opened = open_input(paths, options)
    if (stream := streamed(opened, lambda _: None)) is None:
        return scan(single_label(all_rows(opened)), max_segments=max_segments, confidence_level=confidence_level)
    summing = summing_here(stream)
    with stream.spooled(Path(gettempdir())):
        left_out = stream.total(_counted, summing)
        if not (n_rows := left_out.pop(None, 0)):
            raise NoRowsError.after(left_out, place=stream.name)
        sample = stream.sample(0, summing)
        search = prepared(sample, None, n_rows, ())
        search.held.clear()

        def blocks(batches: Batches) -> Iterable[Block]:
            for rows in batches:
                if isinstance(rows, Predictions):
                    yield from search.blocks(rows, feature_columns(rows, None))

        def passes(work: Callable[[Iterable[Block]], Sums]) -> Sums:
            return stream.total(lambda batches: work(blocks(batches)), summing)

        return scanned(search, passes, sample, left_out, max_segments, confidence_level)


def _counted(batches: Batches) -> Counter[Any]:
    """The rows that are left out by reason, and under None the others."""
    counts = Counter[Any]()
    for rows in batches:
        counts.update(rows.left_out if isinstance(rows, Predictions) else rows)
        counts[None] += len(rows) if isinstance(rows, Predictions) else 0
    return counts
