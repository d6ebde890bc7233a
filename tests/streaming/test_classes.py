"""The classwise part of a report from running totals, and the saved formats with and without it."""

from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import calibrant as cb
from tests.totals import accumulated, leaves

FIXTURES = Path(__file__).parents[1] / "fixtures"


def swapped_runners_up(n=3_000):
    """The top label is calibrated, and the other two classes have each other's probability."""
    rng = np.random.default_rng(0)
    probs = np.outer(rest := rng.uniform(0.1, 0.5, n), [0, 0.8, 0.2]) + np.outer(1 - rest, [1, 0, 0])
    return {"y": (np.log(probs[:, [0, 2, 1]]) + rng.gumbel(size=probs.shape)).argmax(axis=1), "probs": probs}


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
@pytest.mark.parametrize("others", [{}, {"sample_weight": 1 + np.arange(3_000) % 3, "by": np.arange(3_000) % 2}])
def test_each_class_is_measured_as_in_memory(strategy, others):
    rows = swapped_runners_up() | others
    report = accumulated(rows, [10, 20, 1_000], strategy=strategy).report()
    found, expected = (r.to_dict()["classwise"] for r in (report, cb.evaluate(**rows, strategy=strategy)))
    assert leaves(found["classes"]) == approx(leaves(expected["classes"]))
    assert found["ece"]["value"] == approx(expected["ece"]["value"])
    assert found["ece"]["noise_floor"] == approx(expected["ece"]["noise_floor"], rel=0.05)
    assert report.p_value < 1e-6 and report.findings[0].kind == "classes-off"


def test_clustered_classes_have_no_interval_or_test():
    classwise = accumulated(swapped_runners_up() | {"cluster": np.arange(3_000) // 5}, [1_000]).report().classwise
    assert classwise.ece.value > 0.1 and classwise.ece.p_value is None and classwise.classes[1].ece.high is None


def test_a_part_of_the_rows_never_stands_for_all():
    rows = swapped_runners_up()
    assert (accumulated(rows, []) + accumulated(rows, [], classwise=False)).report().classwise is None


def test_both_formats_open_and_add():
    # Labels 0, 1, 2, 0 with probabilities (.7, .2, .1), (.6, .3, .1), (.2, .4, .4) and (.8, .1, .1), on two bins.
    first, second = (cb.Accumulator.load(FIXTURES / f"accumulator_{name}.json") for name in ("v1_classes", "v2"))
    assert [total.report().ece.value for total in (first, second, first + second)] == approx([(0.4 + 0.1) / 4] * 3)
    assert [c.ece.value for c in second.report().classwise.classes] == approx([0.3 / 4, 0, 0.3 / 4])
    assert first.report().classwise is None and (second + first).report().classwise is None
