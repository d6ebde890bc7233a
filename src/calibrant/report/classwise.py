"""The classwise part of a report."""

from dataclasses import replace

import numpy as np

from calibrant.bins import Binning, class_totals
from calibrant.bins.totals import ratio
from calibrant.inference.classwise import classwise_null
from calibrant.inference.sample import Sample, stacked_totals
from calibrant.inference.uncertainty import calibrated_bins
from calibrant.measures import binned
from calibrant.measures.metrics import TACE_THRESHOLD
from calibrant.predictions import Predictions
from calibrant.predictions.classes import ClassProbabilities
from calibrant.report.binned import reliability_tables, untested_estimates
from calibrant.report.report import Bin, ClassError, Classwise, Estimate


def classwise_part(
    predictions: Predictions, sample: Sample, confidence_level: float, rng: np.random.Generator
) -> Classwise:
    matrix, binning, units = ClassProbabilities(predictions), sample.binning, sample.units
    equal_mass = Binning(binning.n_bins, "quantile", closed=binning.closed, ties=binning.ties)
    fixed = binning if binning.strategy == "uniform" else Binning(binning.n_bins, closed=binning.closed)
    if units is None:
        totals = class_totals(matrix, fixed)
        samples = [Sample(sample.pairs, fixed, totals[k]) for k in range(matrix.n_classes)]
    else:
        # Each class keeps its sums, and lets go of its column.
        samples = matrix.map_classes(lambda pairs: replace(Sample.of(pairs, fixed, units), pairs=sample.pairs))
        totals = stacked_totals(samples)
    estimates, errors = untested_estimates(samples, totals, confidence_level), binned.ece(totals)
    floor = p_value = None
    if all(estimate.high is not None for estimate in estimates):
        floor, p_value = classwise_null(matrix, fixed, totals, rng, [own.clusters for own in samples if own.clusters])
    classes = map(
        ClassError,
        predictions.class_names,
        np.bincount(matrix.labels, minlength=matrix.n_classes).tolist(),
        estimates,
        binned.signed_gap(totals).tolist(),
        ratio(errors, errors.sum()).tolist(),
    )
    return Classwise(
        ece=Estimate(float(errors.mean()), None, None, floor, p_value),
        ace=float(binned.ece(class_totals(matrix, equal_mass)).mean()),
        tace=float(binned.ece(class_totals(matrix, equal_mass, TACE_THRESHOLD)).mean()),
        binning=fixed,
        classes=tuple(classes),
        _calibrated=calibrated_bins(samples, totals),
    )


def class_table(classwise: Classwise, k: int, confidence_level: float) -> tuple[Bin, ...]:
    """One class's reliability table. Only the classes that are drawn need one."""
    null = classwise._calibrated.only(k)
    band = np.array(null.band_and_test(confidence_level)[:2])
    return next(reliability_tables(null.totals, *(band * np.nan if classwise.classes[k].ece.high is None else band)))
