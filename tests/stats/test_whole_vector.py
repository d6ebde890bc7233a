"""The kernel error of the whole probability vector."""

import numpy as np
import pytest
from pytest import approx
from scipy.spatial.distance import cdist
from scipy.special import softmax

import calibrant as cb
from calibrant.stats import classwise


def overconfident(n, n_classes=4):
    rng = np.random.default_rng(1)
    logits = rng.normal(0, 2, (n, n_classes))
    return (0.5 * logits + rng.gumbel(size=logits.shape)).argmax(axis=1), softmax(logits, axis=1)


def by_definition(y, probs, weights, clusters):
    residuals, distances = np.eye(probs.shape[1])[y] - probs, cdist(probs, probs, "cityblock") / 2
    is_pair = clusters[:, None] != clusters
    terms = np.exp(-distances / np.median(distances[is_pair])) * (residuals @ residuals.T)
    return np.average(terms[is_pair], weights=np.outer(weights, weights)[is_pair])


@pytest.mark.parametrize("has_design", [False, True])
def test_the_value_is_the_mean_over_pairs_of_independent_rows(has_design):
    y, probs = overconfident(600)
    weights, clusters = (1 + np.arange(600) % 3, np.arange(600) // 4) if has_design else (np.ones(600), np.arange(600))
    found = cb.evaluate(y, probs, sample_weight=weights if has_design else None, cluster=clusters).whole_vector
    assert found.value == approx(by_definition(y, probs, weights, clusters), rel=1e-4)
    assert found.has_all_pairs and found.p_value < 0.001


def test_a_random_part_of_many_pairs_stands_for_them_all(monkeypatch):
    y, probs = overconfident(2_000)
    monkeypatch.setattr(classwise, "_MOST_WORK", 2_000 * 4 * 500)
    found = cb.evaluate(y, probs).whole_vector
    assert not found.has_all_pairs
    assert found.value == approx(by_definition(y, probs, np.ones(2_000), np.arange(2_000)), rel=0.2)


def test_equal_rows_that_are_sorted_by_label_raise_no_alarm():
    y, probs = np.repeat([0, 1, 2], [600, 300, 100]), [[0.6, 0.3, 0.1]] * 1_000
    found = cb.evaluate(y, probs).whole_vector
    assert found.p_value > 0.05 and found == cb.evaluate(y[::-1], probs).whole_vector


def test_it_is_left_out_where_it_is_costly_or_has_no_meaning():
    y, probs = overconfident(200, 40)
    assert (
        cb.evaluate(y, probs).whole_vector is None
        and cb.evaluate(y[:1], probs[:1], classwise=True).whole_vector is None
    )
    assert cb.evaluate(y, probs, classwise=True).whole_vector.n == 200


@pytest.mark.real_data
def test_a_network_on_cifar10(data):
    arrays = np.load(data / "cifar10_resnet50_flsd53.npz")
    found = cb.evaluate(arrays["test_labels"], logits=arrays["test_logits"]).whole_vector
    assert (found.value, found.bandwidth) == approx((5.749956e-5, 0.9954695), rel=1e-3)
