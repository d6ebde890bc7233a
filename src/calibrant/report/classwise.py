"""The classwise part of a report."""

import numpy as np

from calibrant.bins import Binning, BinTotals, class_totals
from calibrant.bins.totals import ratio
from calibrant.inference.classwise import classwise_null
from calibrant.inference.clusters import ClusterSums
from calibrant.inference.contrasts import Sample
from calibrant.inference.noise import CalibratedBins
from calibrant.kernels.jit import Array
from calibrant.measures import binned
from calibrant.measures.metrics import TACE_THRESHOLD
from calibrant.predictions import Predictions
from calibrant.predictions.classes import ClassProbabilities
from calibrant.report.binned import reliability_tables, untested_cluster_estimate, untested_estimates
from calibrant.report.report import Bin, ClassError, Classwise, Estimate


def classwise_part(
    predictions: Predictions, sample: Sample, confidence_level: float, rng: np.random.Generator
) -> Classwise:
    matrix, binning, units = ClassProbabilities(predictions), sample.binning, sample.units
    equal_mass = Binning(binning.n_bins, "quantile", closed=binning.closed, ties=binning.ties)
    fixed = binning if binning.strategy == "uniform" else Binning(binning.n_bins, closed=binning.closed)
    totals = class_totals(matrix, fixed)
    design_effect: Array | None = np.ones(totals.weight.shape)
    if units is None:
        sums, estimates = None, untested_estimates(totals, confidence_level)
    else:
        sums = matrix.map_classes(lambda pairs: ClusterSums.count(pairs, fixed, units, sample.n_units))
        estimates = [untested_cluster_estimate(part, confidence_level) for part in sums]
        design_effect = np.stack([part.design_effect for part in sums]) if sums[0].is_enough else None
    errors = binned.ece(totals)
    floor, p_value = (None, None) if design_effect is None else classwise_null(matrix, fixed, totals, rng, sums)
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
        _totals=totals,
        _design_effect=design_effect,
    )


def class_table(classwise: Classwise, k: int, confidence_level: float) -> tuple[Bin, ...]:
    """One class's reliability table. Only the classes that are drawn need one."""
    totals: BinTotals = classwise._totals[k]
    band = None
    if classwise._design_effect is not None:
        band = np.column_stack(
            CalibratedBins.matching(totals, classwise._design_effect[k]).band_and_test(confidence_level)[:2]
        )
    return next(reliability_tables(totals, [band]))
