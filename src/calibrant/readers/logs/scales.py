"""Put the numbers that replies state with no unit on the scale that the whole log uses."""

import numpy as np

from calibrant.kernels.jit import Array
from calibrant.llm.verbalised import on_scale, usual_scale
from calibrant.predictions import InputError
from calibrant.readers.logs.ledger import Ledger

_STRAY_SHARE = 0.01  # Up to this share of the statements may be left out as unclear.


def as_probabilities(stated: Array, is_bare: Array, ledger: Ledger) -> Array:
    """NaN where a number is off the scale, or on no clear one."""
    numbers, places, counts = np.unique(stated[is_bare], return_inverse=True, return_counts=True)
    scale = ledger.settings.scale
    tops = np.array([scale or usual_scale(number) for number in numbers.tolist()], np.float64)
    if scale is None:
        if counts[numbers > 1].sum() > counts[(numbers > 0) & (numbers < 1)].sum():
            tops[numbers == 1] = 0  # Among larger numbers, 1 is the least confidence and not the most.
        tops[tops == 0] = ledger.asked_scale or 0
        if (unclear := counts[tops == 0].sum()) > _STRAY_SHARE * np.count_nonzero(~np.isnan(stated)):
            raise InputError(
                f"{unclear:,} replies state a confidence such as {numbers[tops == 0][-1]:g}, but not out of what",
                "Pass --scale with the top of the scale that the prompt asked for, such as 10 or 100.",
                argument=ledger.name,
            )
    probabilities = stated.copy()
    probabilities[is_bare] = np.array(list(map(on_scale, numbers.tolist(), tops.tolist())), np.float64)[places]
    return probabilities
