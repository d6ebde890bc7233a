"""Scans into a report, in the memory of one case."""

import operator
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from calibrant._base.errors import InputError
from calibrant._base.progress import Progress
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
from calibrant.streaming.cases import as_one_case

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
    def span(start: int, stop: int) -> tuple[Accumulator, list[CaseTotals], Counter[str]]:
        total, parts, counts = Accumulator.on(binning, classwise), [], Counter[str]()
        for part in blocks(start, stop, len(case.scores.values) + _CELLS_BESIDE_SCORES, _CELLS_PER_BLOCK):
            if (rows := scans.rows(case, part, counts)) is not None:
                total.update(rows)
                probability = foreground_probability(measured_scores(rows), rows.kind)
                parts.append(CaseTotals.of(rows.pairs, probability, rows._numbers, binning))
        return total, parts, counts

    totals, parts, counts = zip(*map_spans(span, len(case.labels.values), 1, _MOST_SPANS), strict=True)
    left_out += sum(counts, Counter[str]())
    return reduce(operator.iadd, totals), [part for own in parts for part in own]
