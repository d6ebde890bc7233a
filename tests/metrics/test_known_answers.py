"""Small inputs whose answers can be worked out on paper: each is a fault that other tools have had."""

import math

import numpy as np
import pytest
from pytest import approx

import calibrant as cb
from calibrant.stats.totals import totals_of


def rows(*groups):
    """(outcomes, values) from groups of (value, rows, hits)."""
    y = [int(i < hits) for _, count, hits in groups for i in range(count)]
    return np.array(y), np.array([value for value, count, _ in groups for _ in range(count)], dtype=float)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_a_value_on_an_edge_closes_its_bin(dtype):
    y, p = rows((0.5, 10, 7), (0.6, 10, 4))
    assert cb.ece(y, p.astype(dtype), n_bins=10) == approx(0.2, abs=float(np.finfo(dtype).eps))
    assert cb.ece(y, p.astype(dtype), edges=[0, 0.5, 0.6, 1]) == approx(0.2, abs=float(np.finfo(dtype).eps))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("n_bins", [3, 7, 10, 15, 49, 100, 333])
def test_every_edge_and_its_neighbours(dtype, n_bins):
    edges = (np.arange(1, n_bins) / n_bins).astype(dtype)
    values = np.concatenate([edges, np.nextafter(edges, dtype(0)), np.nextafter(edges, dtype(1))])
    y = np.zeros(len(values), int)
    assert [b.n for b in cb.evaluate(y, values, n_bins=n_bins).bins] == [2] + [3] * (n_bins - 2) + [1]
    assert [b.n for b in cb.evaluate(y, values, n_bins=n_bins, closed="left").bins] == [1] + [3] * (n_bins - 2) + [2]


def test_edges_are_not_found_by_multiplying():
    p = [0.07, 0.14, 0.28, 0.55, 0.56]
    assert [b.high for b in cb.evaluate([0] * 5, p, n_bins=100).bins] == p


@pytest.mark.parametrize(
    ("y", "p", "n_bins", "expected"),
    [
        pytest.param([1, 0], [0.92, 1], 10, 0.46, id="certainty shares the last bin"),
        pytest.param([1, 0], [0, 0.25], 2, 0.375, id="zero is in the first bin"),
        pytest.param([1, 0], [0.62, 0.88], 10, 0.63, id="fewer rows than bins"),
        pytest.param(*rows((0.95, 200, 180), (0.8, 500, 390), (0.6, 300, 135)), 15, 0.065, id="weighted by bin size"),
    ],
)
def test_ece(y, p, n_bins, expected):
    assert cb.ece(y, p, n_bins=n_bins) == approx(expected)


def test_logits_are_never_taken_for_probabilities():
    assert cb.ece([0, 1, 0, 1], logits=[0.3, 0.8, -2, 3], n_bins=10) == approx(0.262774, abs=1e-6)
    halves = cb.Predictions([0, 1], logits=[0.3, 0.8]), cb.Predictions([0, 1], logits=[-2, 3])
    first, second = (totals_of(half, cb.Binning(10)) for half in halves)
    assert (first + second).ece() == approx(0.262774, abs=1e-6)


def test_two_meanings_of_binary_ece():
    matrix = [[0.8, 0.2], [0.2, 0.8]]
    views = (
        cb.evaluate([1, 1], [0.2, 0.8]),
        cb.evaluate([1, 1], matrix, view="top-label"),
        cb.evaluate([1, 1], matrix),
    )
    assert [(r.view, round(r.ece.value, 9)) for r in views] == [
        ("positive-class", 0.5),
        ("top-label", 0.3),
        ("positive-class", 0.5),
    ]


def test_a_class_absent_from_the_labels():
    y, p = [0, 1, 1], [[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.2, 0.3, 0.5]]
    assert (cb.ece(y, p), cb.nll(y, p)) == approx((0.4, 0.690491), abs=1e-6)


def test_one_class_only():
    report = cb.evaluate([1, 1], [0.9, 0.7])
    assert (report.brier, report.nll) == approx((0.05, 0.231018), abs=1e-6)
    assert math.isnan(report.auroc) and report.to_dict()["auroc"] is None


def test_class_order_is_the_given_one():
    assert cb.nll(["yes", "no"], [[0.9, 0.1], [0.2, 0.8]], classes=["yes", "no"]) == approx(0.164252, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_ties_share_an_equal_mass_bin(seed):
    y, p = rows((0.75, 8, 6))
    assert cb.ece(np.random.default_rng(seed).permutation(y), p, n_bins=4, strategy="quantile") == 0


@pytest.mark.parametrize(("dtype", "n"), [(np.float32, 30_000_000), (np.float16, 200_000)])
def test_sums_are_float64(dtype, n):
    y, p = np.tile(np.arange(20) < 17, n // 20), np.full(n, 0.9, dtype)
    assert cb.ece(y, p) == approx(float(dtype(0.9)) - 0.85, abs=1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_an_impossible_outcome_is_not_clipped(dtype):
    for p in ([0, 0.5], [[1, 0], [0.5, 0.5]]):
        report = cb.evaluate([1, 0], np.array(p, dtype))
        assert (report.nll, report.certain_errors, report.nll_of_others) == (math.inf, 1, approx(math.log(2)))
        assert report.to_dict()["nll"] is None


@pytest.mark.parametrize("logits", [[[1000, 0]], [[1000] + [0] * 40], [-1000]])
def test_nll_does_not_pass_through_probabilities(logits):
    assert cb.nll([1], logits=logits) == 1000


def test_weights():
    assert cb.ece([1, 0], [0.8, 0.8], sample_weight=[4, 1]) == approx(0, abs=1e-15)


def test_noise_is_not_read_as_error():
    assert cb.evaluate(*rows((0.8, 50, 40))).ece.noise_floor == approx(0.04474, abs=5e-6)


def test_rms_error_counts_the_top_bin():
    assert cb.rms_error(*rows((0.5, 100, 50), (1, 100, 0))) == approx(0.707107, abs=1e-6)


def test_debiased_rms_error():
    # Kumar et al.: gap^2 - acc (1 - acc) / (N - 1).
    assert cb.rms_error(*rows((0.9, 10, 5)), debiased=True) == approx(math.sqrt(0.16 - 0.25 / 9))
    assert cb.rms_error(*rows((0.6, 10, 5)), debiased=True) == 0


def test_overconfidence_error_ignores_underconfident_bins():
    assert cb.overconfidence_error(*rows((0.9, 10, 5), (0.2, 10, 9))) == approx(0.5 * 0.9 * 0.4)


def test_padding_stands_for_a_missing_choice():
    assert cb.brier([0, 1], [[0.7, 0.3, 0], [0.2, 0.5, 0.3]]) == approx(0.28)
    assert cb.brier([0, 1], [[0.7, 0.3, 0], [0.2, 0.5, 0.3]], per_class=True) == approx(0.28 / 3)
