"""Whether test rows are really new to a calibrator."""

import numpy as np

from calibrant.kernels.jit import Array
from calibrant.predictions import InputError, Predictions
from calibrant.predictions.errors import listed, plural
from calibrant.recalibrate.calibrator import Calibrator
from calibrant.recalibrate.identity import fingerprint, row_keys


def _shared(fitted: Array | None, tested: Array | None) -> list[str]:
    if fitted is None or tested is None:
        return []
    if fitted.dtype.kind in "iu" and tested.dtype.kind in "iu":
        tested = fitted = tested[np.isin(tested, fitted)]  # Only these need to become text.
    return sorted(set(map(str, fitted.tolist())).intersection(map(str, tested.tolist())))


def check_other_rows(calibrator: Calibrator, keys: Array) -> None:
    if fingerprint(keys) == calibrator.fingerprint:
        remedy = "Figures on them would flatter it. Give other rows, or {}."
        raise InputError(
            "the test rows are the rows that the calibrator was fitted on",
            remedy.format("pass cross_validate=True"),
            file_remedy=remedy.format("leave out --test to cross-validate"),
        )


def check_held_out(calibrator: Calibrator, test: Predictions, ignore_ids: bool) -> list[str]:
    """Refuse a test set that the fit has seen. Returns a sentence for each sign of overlap."""
    keys, fitted = row_keys(test), calibrator._rows
    check_other_rows(calibrator, keys)
    if fitted is None:
        return []
    if not ignore_ids and (ids := _shared(fitted.ids, test.ids)):
        remedy = "Remove those rows from one set. If each set numbers its own rows, pass {}."
        raise InputError(
            f"the test rows share {plural(len(ids), 'id')} with the fitted rows ({listed(ids, 3)})",
            remedy.format("ignore_ids=True"),
            file_remedy=remedy.format("--ignore-ids"),
        )
    signs = []
    # Every stack of images numbers its cases from 0.
    if not test.clusters_are_cases and (clusters := _shared(fitted.cluster, test.cluster)):
        signs.append(f"The two sets share {plural(len(clusters), 'cluster')} ({listed(clusters, 3)})")
    if copies := _copies(fitted.keys, keys):
        signs.append(f"{copies:,} test rows repeat the label and scores of a fitted row, far more than chance explains")
    return [f"{sign}, so these figures may flatter the calibrator." for sign in signs]


def _copies(fitted: Array, tested: Array) -> int:
    """How many rows that occur once among the fitted ones recur, if that is ten times what rounding would cause."""
    values, counts = np.unique(fitted, return_counts=True)
    singles, tested = values[counts == 1], np.sort(tested)
    recurring = int(np.count_nonzero(tested.take(np.searchsorted(tested, singles), mode="clip") == singles))
    by_chance = len(tested) * 2 * (np.count_nonzero(counts == 2) + 1) / len(fitted)  # Good and Turing's estimate.
    return recurring if recurring > 10 * by_chance + 5 else 0
