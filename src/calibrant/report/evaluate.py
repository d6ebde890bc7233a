"""Predictions in, a report out."""

from collections.abc import Sequence
from typing import Any, Unpack

from calibrant.bins import Binning, BinOptions, Strategy
from calibrant.bins.binning import DEFAULT_BINS
from calibrant.inference.clusters import MOST_UNITS
from calibrant.inference.noise import Seed, generator
from calibrant.inference.sample import stacked_totals
from calibrant.kernels.jit import Array
from calibrant.measures import scoring
from calibrant.measures.metrics import BinnedInputs, split_options
from calibrant.predictions import InputError, Pairs, Predictions
from calibrant.predictions.errors import check_fraction
from calibrant.predictions.multilabel import MultiLabel
from calibrant.report.binned import binned_fields, sweep
from calibrant.report.classwise import classwise_part
from calibrant.report.findings import with_findings
from calibrant.report.group_names import Groups, check_order
from calibrant.report.groups import with_groups
from calibrant.report.losses import Losses
from calibrant.report.report import Report, Settings
from calibrant.report.samples import check_size, cluster_numbers, sample_of
from calibrant.report.unbinned import Unbinned, unbinned_part

# The classwise part sorts every class's column, and draws a thousand labels for each of many rows,
# so by default it is made only up to these sizes.
_CHEAP_CLASSES = 32
_CHEAP_SCORES = 10_000_000


def evaluate(
    y: Any,
    probs: Any = None,
    *,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    classwise: bool | None = None,
    group_order: Sequence[object] | None = None,
    referral_thresholds: Sequence[float] | None = None,
    confidence_level: float = 0.95,
    rng: Seed = 0,
    **options: Unpack[BinnedInputs],
) -> Report:
    """Measure calibration, with intervals, a noise floor, a test and findings in plain words.

    Dask arrays and data frames are added up partition by partition, as by an `Accumulator`.

    Args:
        y: Labels; whether each answer was right, with `confidence=`; or a `Predictions`. For a `MultiLabel`,
            as `read` may give, the result is that of `evaluate_multilabel`.
        probs: Probabilities, (n, K) or (n,). Or pass `logits=` or `confidence=`.
        n_bins: How many bins.
        strategy: "uniform" for bins of equal width, "quantile" for equal mass.
        classwise: Whether to measure and test every class's probability. By default, yes for a matrix
            of up to 32 classes and 10 million scores.
        group_order: The groups of `by=` in order, for a trend. Numbers and dates are ordered without it.
        referral_thresholds: The risks at which the referral table acts, for one class's probability.
        confidence_level: Of the intervals and the band. The findings test at 1 minus this.
        rng: Seeds the tests. The default is fixed, so the same call gives the same p-value.
        **options: `by`, `cluster`, `sample_weight`, `classes`, `pos_label` and `ignore_index`, as in `Predictions`;
            `edges`, `closed` and `ties`, as in `Binning`.
    """
    if isinstance(y, MultiLabel):
        from calibrant.report.multilabel import evaluate_multilabel  # It builds on this module.

        if classwise is not None:
            raise InputError("each of several labels is always measured alone", "Leave it out.", argument="classwise")
        shared: Any = {"group_order": group_order, "referral_thresholds": referral_thresholds, "rng": rng, **options}
        return evaluate_multilabel(  # type: ignore[return-value]
            y, probs, n_bins=n_bins, strategy=strategy, confidence_level=confidence_level, **shared
        )
    check_fraction("confidence_level", confidence_level)
    if any(hasattr(value, "__dask_graph__") for value in (y, probs, *options.values())):
        if classwise:
            raise InputError("it needs all the rows at once", "Call .compute() on them first.", argument="classwise")
        inputs: dict[str, Any] = {"y": y, "probs": probs, **options}
        bins = {name: inputs.pop(name) for name in BinOptions.__optional_keys__ & inputs.keys()}
        from calibrant.report.accumulator.partitions import accumulate  # It needs Dask.

        total = accumulate(Binning(n_bins, strategy, **bins), inputs)
        return total.report(
            group_order=group_order, referral_thresholds=referral_thresholds, confidence_level=confidence_level, rng=rng
        )
    predictions, binning = split_options(y, probs, n_bins, strategy, options)
    return report_on(
        predictions,
        binning,
        confidence_level,
        rng,
        classwise=classwise,
        group_order=group_order,
        referral_thresholds=referral_thresholds,
    )


def report_on(
    predictions: Predictions,
    binning: Binning,
    confidence_level: float,
    rng: Seed,
    *,
    classwise: bool | None = False,
    has_sweep: bool = True,
    has_unbinned: bool = True,
    group_order: Sequence[object] | None = None,
    referral_thresholds: Sequence[float] | None = None,
) -> Report:
    """Results that hold many reports leave out the parts that they do not show."""
    check_order(group_order, predictions.by is not None)
    random, level, view, n_classes = generator(rng), float(confidence_level), predictions.view, predictions.n_classes
    clusters, n_clusters = cluster_numbers(predictions.cluster)
    n_units = 0 if clusters is None else min(n_clusters or 0, MOST_UNITS)
    if classwise is None:
        cells = max(len(predictions), n_units * binning.n_bins) * n_classes
        classwise = view == "top-label" and n_classes <= _CHEAP_CLASSES and cells <= _CHEAP_SCORES
    if classwise:
        check_size(n_classes, "classes", binning, n_classes * n_units)
    groups = None if predictions.by is None else Groups.of(predictions.by, group_order, binning, n_units)

    def unbinned(rows: Pairs, clusters: Array | None) -> Unbinned | None:
        options: Any = {"confidence_level": level, "referral_thresholds": referral_thresholds, "clusters": clusters}
        return unbinned_part(rows, is_risk_model=view == "positive-class", **options) if has_unbinned else None

    losses, pairs = Losses.of(predictions), predictions.pairs
    sample = sample_of(pairs, binning, clusters, n_clusters)
    totals = stacked_totals([sample])
    (on_bins,), (sums,) = binned_fields([sample], totals, level, random), losses.sums([0], totals)
    report = Report(
        name=predictions.name,
        source=predictions.source,
        notes=predictions.notes,
        left_out=dict(predictions.left_out),
        n_clusters=n_clusters,
        n_classes=None if view == "confidence" else n_classes,
        positive_class=predictions.class_names[1] if view == "positive-class" else None,
        **on_bins,
        **sums.fields(pairs.levels, pairs.ranking, scoring.class_weights(predictions), view, unbinned(pairs, clusters)),
        sweep=sweep(sample, level) if has_sweep else (),
        classwise=classwise_part(predictions, sample, level, random) if classwise else None,
        settings=Settings.of(view, predictions.kind, binning, level, pairs.weights is not None, rng),
    )
    if groups is not None:
        report = with_groups(report, losses, groups, clusters, unbinned, random)
    return with_findings(report)
