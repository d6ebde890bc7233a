"""Files of predictions into a gate's verdict or a comparison, whatever their size."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from calibrant._base.errors import NoRowsError, option
from calibrant.comparison.check import Check, Limits, check, gate
from calibrant.comparison.compare import Comparison, compare, on_one_view, starting_with
from calibrant.data.names import folded
from calibrant.data.predictions import Predictions
from calibrant.evaluation.builder import Request
from calibrant.io.formats import Log
from calibrant.io.models import USUAL_COLUMNS, Layout, Stored, files_of, read_stored
from calibrant.io.options import ReadOptions
from calibrant.io.read import may_be_large, open_input, read_models, were_fractions
from calibrant.io.tables.assembly import Table
from calibrant.io.tables.stream import Stream, Summing, give_way, streamed_together, summing_here
from calibrant.output.result import Result
from calibrant.stats.binning import Binning

if TYPE_CHECKING:
    from calibrant.comparison.summed import SummedModels
    from calibrant.comparison.sums import ModelSums, Plan
    from calibrant.io.tables.abreast import Batch

_IN_ONE_TABLE = "comparing runs, or models that share a table,"
_MOST_MODELS, _MOST_BINS = 6, 100  # Every pair of models keeps a sum for every pair of bins.


def check_on_files(
    files: Sequence[Path],
    baseline: Path | None,
    options: ReadOptions,
    bins: dict[str, Any],
    limits: Limits,
    confidence_level: float,
    workers: Summing | None,
) -> Check:
    """`workers` add up the files' pieces elsewhere."""
    limits.validate(baseline is not None)
    paths, binning = [files] if baseline is None else [files, [baseline]], Binning(**bins)
    opened = [open_input(own, options) for own in paths]
    if streams := streamed_together(opened, partial(_obstacle, options, binning), workers is not None):
        from calibrant.comparison.sums import Plan

        if len({stream.name for stream in streams}) < len(streams):
            for stream, own in zip(streams, paths, strict=True):
                stream.name = str(own[0])
        asked = {"outcome": limits.max_relative_ece, "accuracy": limits.min_accuracy, "brier": limits.max_brier}
        plan = Plan(binning, tuple(name for name, limit in asked.items() if limit is not None))
        if sums := _summed(dict(zip(("model", "baseline"), streams, strict=False)), plan, None, workers):
            return gate(sums, baseline is not None, confidence_level, binning, 0, limits)
    model, *others = read_models(paths, options, opened)
    return check(
        model, baseline=others[0] if others else None, confidence_level=confidence_level, **limits._asdict(), **bins
    )


def compare_on_files(
    stored: Sequence[Stored],
    options: ReadOptions,
    layout: Layout,
    bins: dict[str, Any],
    workers: Summing | None,
    **settings: Any,
) -> Result:
    """`settings` go to `compare`."""
    is_shared, files = workers is not None, files_of(stored)
    if layout.model or layout.models or layout.run not in (None, "none") or any(len(own.paths) > 1 for own in stored):
        if is_shared or may_be_large(files, surely=True):
            give_way(_IN_ONE_TABLE, is_shared)
    elif len(stored) > 1 and (is_shared or may_be_large(files)):
        tables = {own.name: open_input(own.paths[0], options) for own in stored}
        if (result := _in_pieces(tables, options, layout, bins, workers, settings)) is not None:
            return result
    elif is_shared:
        give_way(_IN_ONE_TABLE, is_shared)
    return cast(Result, compare(read_stored(stored, options, layout), **settings, **bins))


def _in_pieces(
    tables: Mapping[str, Table | Log],
    options: ReadOptions,
    layout: Layout,
    bins: dict[str, Any],
    workers: Summing | None,
    settings: dict[str, Any],
) -> Comparison | None:
    """None if the tables are to be loaded."""
    named, binning = starting_with(settings["reference"], tables), Binning(**bins)
    columns = {folded(name) for own in tables.values() if isinstance(own, Table) for name in own.source.names}

    def obstacle(firsts: list[Any]) -> str | None:
        if layout.run is None and columns & set(USUAL_COLUMNS["run"]):
            return f"a column of runs, unlike {option('run', 'none')},"
        return _obstacle(options, binning, firsts)

    if not (streams := streamed_together(list(named.values()), obstacle, workers is not None)):
        return None
    from calibrant.comparison.sums import Plan
    from calibrant.evaluation.unbinned import checked_thresholds

    thresholds, is_risk = settings["referral_thresholds"], streams[0].first.view == "positive-class"
    checked = checked_thresholds(thresholds, is_risk)
    plan = Plan(binning, has_smooth=True, thresholds=checked if is_risk else None)
    if not (
        sums := _summed(dict(zip(named, streams, strict=True)), plan, settings["paired"], workers, next(iter(tables)))
    ):
        return None
    level, order = float(settings["confidence_level"]), settings["group_order"]
    return sums.compare(Request(binning, level, settings["rng"], False, False, is_risk, order, thresholds))


def _obstacle(options: ReadOptions, binning: Binning, firsts: list[Any]) -> str | None:
    """What needs all the rows at once, going by each table's first few."""
    if options.sites is not None:
        return option("sites")
    if binning.ties == "split":
        return option("ties", "split")
    if binning.strategy == "quantile" and (len(firsts) > 1 or firsts[0] is None or firsts[0].cluster is not None):
        return option("strategy", "quantile")
    if len(firsts) == 1:
        return None
    if len(firsts) > _MOST_MODELS or binning.n_bins > _MOST_BINS:
        return f"comparing over {_MOST_MODELS} models or {_MOST_BINS} bins"
    if None in firsts or len({rows.view for rows in firsts}) > 1:
        return "comparing unlike scores"
    if options.percent and len(set(map(were_fractions, firsts))) > 1:
        return option("percent", True)
    return None


def _summed(
    named: Mapping[str, Stream], plan: "Plan", paired: bool | None, workers: Summing | None, banded: str = "model"
) -> "SummedModels | None":
    """None, with a note, where it takes all the rows to match them. The model `banded` cuts the bands of all."""
    from calibrant.comparison.summed import SummedModels
    from calibrant.io.tables.abreast import OtherLabelsError, OutOfStepError, total_abreast

    streams, summing = list(named.values()), workers or summing_here(next(iter(named.values())))
    _share_bands(named[banded], streams, summing)

    def added(own: list[Stream], plan: "Plan", has_ids: bool = False) -> "ModelSums":
        sums = total_abreast(own, partial(_add_up, plan, len(own), has_ids), workers or summing_here(own[0]))
        if not sums.n:
            raise NoRowsError.after(sums.totals[0]._context.left_out, place=own[0].name)
        return sums

    if len(streams) == 1:
        return SummedModels(list(named), [added(streams, plan)], "none", False)
    has_ids, are_unrelated = all(stream.first.ids is not None for stream in streams), paired is False
    if paired is not False:
        try:
            sums = added(streams, plan, has_ids)
            if has_ids or paired or not sums.may_be_sorted():
                schema = streams[0].schema
                ids_repeat = has_ids and list(schema.id_columns) == [schema.repeated_id]
                return SummedModels(list(named), [sums], "id" if has_ids else "row", ids_repeat)
            are_unrelated = True
        except OutOfStepError as error:
            are_unrelated = isinstance(error, OtherLabelsError)
    if len(streams) == 2 and not paired and (paired is False or not has_ids):
        # Rows in other places may still match, once those that are left out have gone. Clusters match by name.
        apart = [added([stream], plan._replace(is_apart=True, has_smooth=False)) for stream in streams]
        has_clusters = any(own.joint[(0,), None].by_unit is not None for own in apart)
        if not has_clusters and (are_unrelated or apart[0].n != apart[1].n):
            return SummedModels(list(named), apart, "none", False)
    give_way("matching rows that are not the same row for row", workers is not None)
    return None


def _share_bands(first: Stream, streams: list[Stream], summing: Summing) -> None:
    if (grouping := first.schema.grouping) is not None and any(factor.n_bands for factor in grouping.factors):
        first.settle_groups(summing)
        for stream in streams:
            stream.schema = replace(stream.schema, grouping=first.schema.grouping)


def _add_up(plan: "Plan", n_models: int, has_ids: bool, batches: Iterator["Batch"]) -> "ModelSums":
    from calibrant.comparison.sums import ModelSums
    from calibrant.io.tables.abreast import OutOfStepError

    sums = ModelSums.empty(plan, n_models)
    for models, have_same_ids in batches:
        rows = [own for own in models if isinstance(own, Predictions)]
        for total, own in zip(sums.totals, models, strict=True):
            total.leave_out(own if isinstance(own, dict) else {})
        if len(rows) not in (0, n_models):
            raise OutOfStepError
        if rows:
            on_one_view(dict(zip(map(str, range(n_models)), rows, strict=True)))  # It refuses other positive classes.
            _check_in_step(rows, has_ids, have_same_ids)
            sums.update(rows)
    return sums


def _check_in_step(models: list[Predictions], has_ids: bool, have_same_ids: bool) -> None:
    from calibrant.io.tables.abreast import OtherLabelsError, OutOfStepError

    def are_equal(mine: Any, theirs: Any) -> bool:
        return mine is theirs or np.array_equal(mine, theirs)

    first, *others = models
    for own in others:
        if not are_equal(own.design.skipped, first.design.skipped):
            raise OutOfStepError
        if has_ids and not have_same_ids and (own.ids is None or not are_equal(own.ids, first.ids)):
            raise OutOfStepError
        # Models differ in which answers they get right, so confidences may still be of the same rows.
        if not has_ids and first.view != "confidence" and not np.array_equal(own.labels, first.labels):
            raise OtherLabelsError
        if not all(are_equal(getattr(own, name), getattr(first, name)) for name in ("weights", "by", "cluster")):
            raise OutOfStepError
