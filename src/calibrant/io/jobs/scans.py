"""Scans into a report, in the memory of one case."""

import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.progress import Progress
from calibrant._base.types import Array
from calibrant._kernels.jit import blocks, map_spans
from calibrant.data.predictions import measured_scores
from calibrant.evaluation.cases import CaseTotals, foreground_probability, with_cases
from calibrant.evaluation.report import Report
from calibrant.io.options import ReadOptions
from calibrant.io.read import name_of
from calibrant.io.vision.alignment import Aligned
from calibrant.io.vision.recognition import are_scans
from calibrant.io.vision.scans import Scans
from calibrant.stats.binning import Binning
from calibrant.streaming.accumulator import Accumulator
from calibrant.streaming.cases import as_one_case, repeat_rows

_MOST_SPANS = 8
_CELLS_PER_BLOCK = 500_000  # Too few to be split among threads again, which would queue each block and so keep it.
_CELLS_BESIDE_SCORES = 4


def streamed_report(
    paths: Sequence[Path],
    options: ReadOptions,
    binning: Binning,
    classwise: bool | None,
    is_shared: bool,
    **settings: Any,
) -> Report | None:
    """None unless these are scans, on fixed bins. `settings` go to `Accumulator.report`."""
    if not are_scans(paths, options):
        return None
    if is_shared:
        raise InputError("scans are read on this machine", "Leave it out.", argument="scheduler")
    if binning.strategy != "uniform" or binning.ties == "split":
        return None
    return _report(Scans(paths, name_of(paths), options), binning, classwise is not False, **settings)


def _report(scans: Scans, binning: Binning, classwise: bool, **settings: Any) -> Report:
    total, cases, left_out = Accumulator.on(binning), {}, Counter[str]()
    with Progress("Reading").counting(len(scans.cases)) as advance:
        for files in scans.cases:
            voxels, parts = _added_up(scans, scans.load(files), binning, classwise, left_out)
            if parts:
                total += as_one_case(voxels, files.name if scans.options.by else None)
                cases[files.name] = reduce(operator.add, parts)
            advance(1)
    scans.check_whole(left_out)
    total.leave_out(+left_out)
    return with_cases(total.report(**settings), cases, binning, scans.options.min_score)


def _added_up(
    scans: Scans, case: Aligned, binning: Binning, classwise: bool, left_out: Counter[str]
) -> tuple[Accumulator, list[CaseTotals]]:
    def add_up(pieces: Iterable[slice | Array], times: int = 1) -> tuple[Accumulator, list[CaseTotals], Counter[str]]:
        total, parts, counts = Accumulator.on(binning, classwise), [], Counter[str]()
        for piece in pieces:
            if (rows := scans.rows(case, piece, counts)) is not None:
                total.update(rows)
                probability = foreground_probability(measured_scores(rows), rows.kind)
                parts.append(CaseTotals.of(rows.pairs, probability, rows._numbers, binning) * times)
        repeat_rows(total, times)
        return total, parts, Counter({reason: count * times for reason, count in counts.items()})

    # Padding and plain background are copies of the corner voxel, which is measured once for them all.
    copies: list[int] = []

    def pieces(start: int, stop: int) -> Iterator[slice | Array]:
        for part in blocks(start, stop, len(case.scores.values) + _CELLS_BESIDE_SCORES, _CELLS_PER_BLOCK):
            is_copy = case.equals_corner(part)
            if 2 * (count := int(np.count_nonzero(is_copy))) < len(is_copy):
                yield part
                continue
            copies.append(count)
            if count < len(is_copy):
                yield part.start + np.flatnonzero(~is_copy)

    spans = map_spans(lambda start, stop: add_up(pieces(start, stop)), len(case.labels.values), 1, _MOST_SPANS)
    totals, parts, counts = zip(*spans, add_up([slice(0, 1)] if copies else [], sum(copies)), strict=True)
    left_out += sum(counts, Counter[str]())
    return reduce(operator.iadd, totals), [part for own in parts for part in own]
