"""Every choice's log-likelihood in a multiple-choice log, as one matrix."""

from typing import Any

import numpy as np

from calibrant.predictions import InputError
from calibrant.readers.logs.ledger import Ledger

_MOST_CELLS = 1 << 27  # Rows times choices.


def choice_matrix(ledger: Ledger) -> dict[str, Any] | None:
    """Labels and logits, if every question's true choice is known. Missing choices have no probability."""
    labels = [true for _, true in ledger.choices if true is not None]
    if not labels or len(labels) < len(ledger.choices):
        return None
    y, width = np.concatenate(labels), max(logits.shape[1] for logits, _ in ledger.choices)
    check_choice_count(len(y), width, ledger)
    padded, start = np.full((len(y), width), -np.inf), 0
    for logits, _ in ledger.choices:
        padded[start : (start := start + len(logits)), : logits.shape[1]] = logits
    return {"y": y, "logits": padded}


def check_choice_count(rows: int, width: int, ledger: Ledger) -> None:
    if rows * width > _MOST_CELLS:
        problem = f"{rows:,} questions of up to {width:,} choices are more than {_MOST_CELLS:,} values"
        raise InputError(problem, "Read one --task at a time.", argument=ledger.name)
