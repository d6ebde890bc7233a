"""Comparing a report from running totals with the one from all the rows at once."""

import numpy as np
import pytest

from calibrant.streaming.accumulator import Accumulator

_PER_ROW = "y", "probs", "logits", "confidence", "sample_weight", "by", "cluster"


def accumulated(arrays, cuts, **settings):
    total = Accumulator(**settings)
    for start, stop in zip([0, *cuts], [*cuts, None], strict=True):
        total.update(**{name: value[start:stop] if name in _PER_ROW else value for name, value in arrays.items()})
    return total


def leaves(data, path=""):
    if not isinstance(data, (dict, list)):
        return {path: data}
    items = data.items() if isinstance(data, dict) else enumerate(data)
    return {place: leaf for key, item in items for place, leaf in leaves(item, f"{path}.{key}".lstrip(".")).items()}


def assert_agree(streamed, whole, unless=()):
    """Each field of the JSON is equal to 1e-10, or is declared approximate and within its bound."""
    streamed, whole = (dict(r) if isinstance(r, dict) else r.to_dict() for r in (streamed, whole))
    bounds, groups, expected_groups = streamed.pop("approximate"), streamed.pop("groups"), whole.pop("groups")
    assert whole.pop("approximate") == {}
    assert list(groups) == list(expected_groups)
    for name, group in groups.items():
        assert_agree(group, expected_groups[name], unless)
    for k, point in enumerate(whole["sweep"]):
        if point["strategy"] == "quantile" and "sweep.quantile" in bounds:
            bounds |= {f"sweep.{k}.ece": None, f"sweep.{k}.ece.value": bounds["sweep.quantile"]}
    bounds |= dict.fromkeys(["settings.accumulated", "classwise", "top_label_ece", *unless])
    if streamed["classwise"] is not None:  # Its test, which is another in memory, has a part in the verdict.
        bounds |= dict.fromkeys(["p_value", "findings"])
    found = leaves(streamed)
    for path, expected in leaves(whole).items():
        covering = [key for key in bounds if f"{path}.".startswith(f"{key}.")]
        bound = bounds[max(covering, key=len)] if covering else 0
        if bound is not None:
            is_number = isinstance(expected, float)
            # A p-value's law is worked out on a grid whose rounding moves with the totals' last digits.
            slack = 1e-6 if "p_value" in path else 1e-10
            assert found[path] == (pytest.approx(expected, abs=bound + slack, rel=1e-10) if is_number else expected), (
                path
            )


def risks(n, seed=0):
    """A slightly overconfident model of one class, many of whose values lie very near 0 or 1."""
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(-1, 3, n)
    return {"y": (rng.logistic(size=n) < 0.85 * log_odds).astype(int), "probs": 1 / (1 + np.exp(-log_odds))}
