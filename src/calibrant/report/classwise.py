"""The classwise part of a report."""

import numpy as np

from calibrant.bins import Binning, class_totals
from calibrant.bins.totals import ratio
from calibrant.inference.classwise import classwise_null
from calibrant.inference.clusters import ClusterSums, jackknifed, residuals_by_unit
from calibrant.inference.sample import Sample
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
    totals, clusters = class_totals(matrix, fixed), None
    if units is not None and sample.clusters is not None:
        parts = matrix.map_classes(lambda pairs: jackknifed(*residuals_by_unit(pairs, units, fixed, totals.edges)))
        clusters = ClusterSums(totals, np.array(parts).swapaxes(0, 1), sample.clusters.shares)
    each_class, errors = Sample(sample.pairs, fixed, totals, clusters), binned.ece(totals)
    floor, p_value = (
        classwise_null(matrix, fixed, totals, rng, clusters) if np.all(each_class.has_interval) else (None, None)
    )
    classes = map(
        ClassError,
        predictions.class_names,
        np.bincount(matrix.labels, minlength=matrix.n_classes).tolist(),
        untested_estimates(each_class, confidence_level),
        binned.signed_gap(totals).tolist(),
        ratio(errors, errors.sum()).tolist(),
    )
    return Classwise(
        ece=Estimate(float(errors.mean()), None, None, floor, p_value),
        ace=float(binned.ece(class_totals(matrix, equal_mass)).mean()),
        tace=float(binned.ece(class_totals(matrix, equal_mass, TACE_THRESHOLD)).mean()),
        binning=fixed,
        classes=tuple(classes),
        _calibrated=each_class.if_calibrated(),
    )


def class_table(classwise: Classwise, k: int, confidence_level: float) -> tuple[Bin, ...]:
    """One class's reliability table. Only the classes that are drawn need one."""
    null = classwise._calibrated.only(k)
    band = np.array(null.band_and_test(confidence_level)[:2])
    return next(reliability_tables(null.totals, *(band * np.nan if classwise.classes[k].ece.high is None else band)))
