"""Every method against an independent fit, and the properties that all of them share."""

import multiprocessing
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax, logit, softmax
from sklearn.calibration import _SigmoidCalibration
from sklearn.isotonic import IsotonicRegression

import calibrant as cb
from calibrant._base import progress
from calibrant.recalibration.fitting import FitWarning
from calibrant.recalibration.methods import METHODS, assign_folds

ONE_SCORE = ["platt", "beta", "isotonic", "histogram", "scaling-binning", "venn-abers"]
GRID = np.linspace(0.02, 0.98, 25)


def binary(n=600, seed=0):
    rng = np.random.default_rng(seed)
    odds = rng.normal(0, 2.5, n)
    return (rng.random(n) < expit(odds / 2 - 0.5)).astype(int), expit(odds)


def multiclass(n=400, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(0, 2, (n, classes))
    return (z + rng.gumbel(size=z.shape)).argmax(axis=1), 2 * z + np.linspace(0, 3, classes)


def quietly(*arguments, **keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)
        return cb.fit_calibrator(*arguments, **keywords)


@pytest.mark.parametrize("n", [50, 70_000])
def test_platt_is_scikit_learns_on_the_logit(n):
    y, p = binary(n)
    wanted = _SigmoidCalibration().fit(logit(p), y).predict(logit(GRID))
    assert cb.fit_calibrator(y, p, method="platt").predict_proba(GRID) == approx(wanted, abs=1e-5)
    large = cb.fit_calibrator(y, logits=1e4 * logit(p), method="platt")
    assert large.predict_proba(logits=1e4 * logit(GRID)) == approx(wanted, abs=1e-5)


@pytest.mark.parametrize("method", ["platt", "beta"])
@pytest.mark.parametrize("mask", [-1e9, float(np.finfo(np.float64).min)])
@pytest.mark.parametrize("outcome", [0, 1])
def test_a_masked_logit_does_not_flatten_a_logistic_fit(method, mask, outcome):
    y, p = binary(5_000)
    fitted = quietly([*y, outcome], logits=[*logit(p), mask], method=method)
    assert fitted.predict_proba(logits=logit(GRID)) == approx(expit(logit(GRID) / 2 - 0.5), abs=0.03)


@pytest.mark.parametrize("rate", [lambda p: p**2, lambda p: 0.3 + 2.5 * (p - 0.4) ** 2 * (p > 0.4) + 0.2 * (p < 0.1)])
def test_beta_is_the_bounded_optimum(rate):
    rng = np.random.default_rng(0)
    p = rng.random(800)
    y = rng.random(800) < rate(p)
    target = np.where(y, (y.sum() + 1) / (y.sum() + 2), 1 / ((~y).sum() + 2))

    def loss(theta):
        z = theta[0] * np.log(p) - theta[1] * np.log1p(-p) + theta[2]
        return np.sum(np.logaddexp(0, z) - target * z)

    best = minimize(loss, [1, 1, 0], bounds=[(0, None), (0, None), (None, None)], tol=1e-14).x
    fitted = cb.fit_calibrator(y, p)
    assert fitted.method == "beta"
    assert [fitted.parameters[name] for name in "abc"] == approx(best, abs=1e-4)


@pytest.mark.parametrize("method", ["platt", "beta", "temperature", "isotonic"])
def test_calibrated_scores_are_left_alone(method):
    levels = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
    y = (np.arange(100) < 100 * levels[:, None]).ravel()
    assert cb.fit_calibrator(y, levels.repeat(100), method=method).predict_proba(levels) == approx(levels, abs=0.01)


@pytest.mark.parametrize("method", ["isotonic", "histogram"])
def test_ties_are_pooled(method):
    y, p = [1] * 6 + [0] * 4 + [1] * 9 + [0], [0.6] * 10 + [0.9] * 10
    assert cb.fit_calibrator(y, p, method=method).predict_proba([0.6, 0.9]) == approx([0.6, 0.9])


def test_isotonic_is_scikit_learns_but_for_certainty():
    y, p = binary()
    weights = np.random.default_rng(0).random(len(y))
    wanted = IsotonicRegression(out_of_bounds="clip").fit(p.round(2), y, weights).predict(GRID[2:-2])
    assert wanted.min() > 0 and wanted.max() < 1
    fitted = cb.fit_calibrator(y, p.round(2), method="isotonic", sample_weight=weights)
    assert fitted.predict_proba(GRID[2:-2]) == approx(wanted)


def test_binning_methods_take_means_over_equal_mass_bins():
    y, p = binary()
    order = np.argsort(p)
    scaled = _SigmoidCalibration().fit(logit(p), y).predict(logit(p))
    for method, values in (("histogram", y), ("scaling-binning", scaled)):
        fitted = cb.fit_calibrator(y, p, method=method, n_bins=6)
        assert fitted.predict_proba(p[order]) == approx(values[order].reshape(6, -1).mean(axis=1).repeat(100), abs=1e-5)


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 7)), min_size=1, max_size=25))
def test_venn_abers_is_two_isotonic_fits_per_row(rows):
    y, p = np.array(rows).T / [[1], [8]]
    places = np.arange(1, 16) / 16
    low, high = (
        np.array([IsotonicRegression().fit([*p, s], [*y, label]).predict([s])[0] for s in places]) for label in (0, 1)
    )
    assert cb.fit_calibrator(y, p, method="venn-abers").predict_proba(places) == approx(high / (1 - low + high))


@pytest.mark.parametrize("method", ["vector", "matrix"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_structured_scaling_is_the_penalised_optimum(method, dtype):
    y, z = multiclass()
    weights = np.random.default_rng(0).random(len(y))
    n = weights.sum() ** 2 / (weights**2).sum()

    def nll(logits):
        return -np.average(log_softmax(logits, axis=1)[np.arange(len(y)), y], weights=weights)

    temperature = minimize_scalar(lambda t: nll(z / t), bounds=(0.5, 9), options={"xatol": 1e-9}).x
    x = np.log(softmax(z / temperature, axis=1) * n / (n + 1) + 1 / (3 * (n + 1)))

    def parts(theta):
        change = theta[:9].reshape(3, 3) * (1 if method == "matrix" else np.eye(3))
        return x + x @ change.T + theta[9:], np.sum(change**2 * (6 - 3 * np.eye(3))) + 3 * np.sum(theta[9:] ** 2)

    best = minimize(lambda theta: nll(parts(theta)[0]) + parts(theta)[1] / n, np.zeros(12), tol=1e-9).x
    fitted = cb.fit_calibrator(y, logits=z.astype(dtype), method=method, sample_weight=weights)
    tolerance = 2e-5 if dtype is np.float64 else 2e-3
    assert fitted.predict_proba(logits=z) == approx(softmax(parts(best)[0], axis=1), abs=tolerance)


def test_the_ensemble_has_the_best_mixture():
    y, z = multiclass(2_000)
    y[::7] = np.arange(len(y[::7])) % 3
    fitted = cb.fit_calibrator(y, logits=z, method="ensemble-temperature")
    parts = np.array([softmax(z / fitted.temperature, axis=1), softmax(z, axis=1), np.full_like(z, 1 / 3)])
    best = minimize(lambda w: -np.log(softmax(w) @ parts[:, np.arange(len(y)), y]).mean(), np.zeros(3), tol=1e-10)
    assert cb.nll(y, fitted.predict_proba(logits=z)) == approx(best.fun, abs=2e-6)
    assert best.fun < cb.nll(y, parts[0]) - 1e-3


@pytest.mark.parametrize("method", [*ONE_SCORE, "temperature"])
def test_separable_scores_give_a_finite_rising_map(method):
    out = quietly([0, 0, 1, 1], [0.1, 0.3, 0.7, 0.9], method=method).predict_proba(GRID)
    assert (np.diff(out) >= 0).all() and 0 < out[0] < 0.5 < out[-1] < 1


@pytest.mark.parametrize("method", [*ONE_SCORE, "temperature"])
def test_constant_scores_give_the_base_rate(method):
    assert quietly([0, 1, 0, 1], [0.3] * 4, method=method).predict_proba([0.3]) == approx(0.5, abs=1e-4)


@pytest.mark.parametrize(
    ("y", "p", "says"),
    [
        ([0, 0, 1, 1], [0.1, 0.3, 0.7, 0.9], "separate the outcomes"),
        ([1, 1, 0, 0], [0.1, 0.3, 0.7, 0.9], "no more often right"),
        ([1, 1], [0.1, 0.3], "same outcome"),
        ([0, 1], [0.3, 0.3], "same score"),
        ([0, 1, 0, 1, 1, 1, 0, 0], [0.1, 0.3, 0.4, 0.9, 1, 1, 1, 0], "had probability 0"),
    ],
)
def test_a_degenerate_fit_says_so(y, p, says):
    with pytest.warns(FitWarning) as caught:
        fitted = cb.fit_calibrator(y, p, method="beta")
    assert says in " ".join(fitted.notes) and len(caught) == len(fitted.notes)


def layouts():
    (y, p), (labels, z) = binary(), multiclass()
    far = np.array([[1e300, 0, -1e300], [0, -np.inf, -np.inf], [0, 0, 0], [1e-300, 0, 0]])
    return {
        "probability": (y, "probs", p, np.array([0, 5e-324, 0.5, 1, 1.000001])),
        "log-odds": (y, "logits", logit(p), np.array([-np.inf, -1e300, 0, 800, np.inf])),
        "two columns": (y, "probs", np.column_stack([1 - p, p]), np.eye(2)),
        "logits": (labels, "logits", z, far),
        "probabilities": (labels, "probs", softmax(z, axis=1), np.array([[1, 0, 0], [0.33, 0.33, 0.33]])),
    }


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("layout", layouts())
def test_shared_properties(method, layout, tmp_path):
    y, kind, scores, extremes = layouts()[layout]
    before = scores.copy()
    fitted = cb.fit_calibrator(y, method=method, **{kind: scores})
    everything = {kind: np.concatenate([scores, extremes])}
    out = fitted.predict_proba(**everything)
    assert out.shape == everything[kind].shape and ((out > 0) & (out < 1)).all()
    assert out.ndim == 1 or out.sum(axis=1) == approx(1, abs=1e-12)
    assert (scores == before).all()
    assert method == "none" or cb.nll(y, out[: len(y)]) < cb.nll(y, **{kind: scores})

    fitted.save(tmp_path / "saved.json")
    loaded = cb.load_calibrator(tmp_path / "saved.json")
    assert loaded == fitted and (loaded.predict_proba(**everything) == out).all()

    # Row order, the scale of weights and rows of weight 0 change nothing.
    order = np.random.default_rng(0).permutation(len(y) + 5) % len(y)
    weights = np.zeros(len(order))
    weights[np.unique(order, return_index=True)[1]] = 0.01
    again = cb.fit_calibrator(y[order], method=method, sample_weight=weights, **{kind: scores[order]})
    assert again.fingerprint == fitted.fingerprint
    assert again.predict_proba(**{kind: scores}) == approx(out[: len(y)], abs=1e-4 if "ensemble" in method else 1e-6)


@pytest.mark.parametrize("method", list(METHODS)[1:])
def test_weights_restore_a_thinned_population(method):
    rng = np.random.default_rng(0)
    p = rng.random(30_000)
    y = rng.random(len(p)) < p
    kept = y | (rng.random(len(p)) < 0.3)
    fitted = cb.fit_calibrator(y[kept], p[kept], method=method, sample_weight=np.where(y[kept], 0.3, 1))
    assert np.abs(fitted.predict_proba(p) - p).mean() < 0.025


@pytest.mark.parametrize("method", METHODS)
def test_logits_and_their_probabilities_agree(method):
    y, z = multiclass()
    p, new = softmax(z, axis=1), multiclass(seed=1)[1]
    from_logits = cb.fit_calibrator(y, logits=z, method=method).predict_proba(logits=new)
    assert cb.fit_calibrator(y, p, method=method).predict_proba(softmax(new, axis=1)) == approx(from_logits, abs=1e-4)


@pytest.mark.parametrize("method", ONE_SCORE)
def test_the_top_label_is_calibrated_and_kept(method):
    y, z = multiclass(1_500, 8)
    p = softmax(z, axis=1)
    top = p.max(axis=1)
    wanted = cb.fit_calibrator(z.argmax(axis=1) == y, confidence=top, method=method).predict_proba(confidence=top)
    out = cb.fit_calibrator(y, p, method=method).predict_proba(p)
    assert out[np.arange(len(y)), z.argmax(axis=1)] == approx(wanted)
    assert (out.argmax(axis=1) == z.argmax(axis=1))[wanted > 0.13].all()


def test_columns_are_matched_by_class():
    y, z = multiclass()
    names = ["cat", "dog", "emu"]
    fitted = cb.fit_calibrator(np.array(names)[y], logits=z, classes=names, method="matrix")
    out, order = fitted.predict_proba(logits=z), [2, 0, 1]
    moved = [names[k] for k in order]
    assert (fitted.predict_proba(logits=pd.DataFrame(z, columns=names)[moved]) == out[:, order]).all()
    applied = fitted.apply(cb.Predictions(np.array(names)[y], logits=z[:, order], classes=moved))
    assert cb.nll(applied) == approx(cb.nll(y, out))
    with pytest.raises(cb.InputError, match="classes are 'cat', 'dog', 'emu', not"):
        fitted.predict_proba(logits=z, classes=["cat", "dog", "fox"])
    with pytest.raises(cb.InputError, match="classes are 'cat', 'dog', 'emu', not"):
        fitted.predict_proba(logits=pd.DataFrame(z, columns=["dog", "cat", "fox"]))


@pytest.mark.parametrize("positive", ["yes", "no"])
def test_two_columns_with_a_positive_class(positive):
    y, p = binary()
    labels, both = np.where(y, "yes", "no"), np.column_stack([p, 1 - p])
    fitted = cb.fit_calibrator(labels, both, classes=["yes", "no"], pos_label=positive)
    wanted = cb.fit_calibrator(y, p).predict_proba(p)
    assert fitted.predict_proba(both) == approx(np.column_stack([wanted, 1 - wanted]))
    assert fitted.predict_proba(both[:, ::-1], classes=["no", "yes"])[:, 1] == approx(wanted)
    other = "no" if positive == "yes" else "yes"
    with pytest.raises(cb.InputError, match=f"score of class '{positive}', not '{other}'"):
        fitted.apply(cb.Predictions(labels, p, pos_label=other))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c, z: c.predict_proba(softmax(z, axis=1)), "fitted on logits, not probabilities"),
        (lambda c, z: c.predict_proba(logits=z[:, :2]), "3 scores per row, not 2"),
        (lambda c, z: c.predict_proba(logits=z[:, 0]), "3 scores per row, not 1"),
        (lambda c, z: c.predict_proba(logits=z * np.nan), "row 0 .* NaN"),
        (lambda c, z: cb.fit_calibrator([0, 1], [0.2, 0.6], method="sigmoid"), "Use one of .*'platt'"),
        (lambda c, z: cb.fit_calibrator([0, 1], [0.2, 0.6], n_bins=5), "only histogram"),
        (lambda c, z: cb.fit_calibrator([0, 1], [0.2, 0.6], by=[0, 1]), "does not use groups"),
        (lambda c, z: cb.fit_calibrator([0, 1], confidence=[0.2, 0.6], method="vector"), "every class's score"),
        (lambda c, z: c.estimate_prior(logits=z), "temperature .* biased. Fit with method='vector'"),
        (lambda c, z: cb.fit_calibrator([0], logits=np.zeros((1, 100_000)), method="matrix"), "more than the 2,000"),
        (lambda c, z: cb.fit_calibrator([1], [0.2], method="auto"), "at least 2 rows"),
    ],
)
def test_refusals(call, message):
    y, z = multiclass()
    with pytest.raises(cb.InputError, match=message):
        call(cb.fit_calibrator(y, logits=z), z)


@pytest.mark.parametrize("method", ["temperature", "beta"])
@pytest.mark.parametrize(
    ("kind", "bad", "message"),
    [
        ("logits", [0, np.nan, 0], "NaN"),
        ("logits", [0, np.inf, 0], "inf"),
        ("logits", [-np.inf] * 3, "every logit"),
        ("probs", [0.2, 0.2, 0.2], "sum to 0.6"),
        ("probs", [-0.5, 0.5, 1], "not a probability"),
    ],
)
def test_a_bad_score_in_any_block_is_refused_by_its_row(method, kind, bad, message):
    y, z = multiclass()
    scores = z if kind == "logits" else softmax(z, axis=1)
    many = np.tile(scores, (200, 1))
    many[70_001] = bad
    with pytest.raises(cb.InputError, match=f"row 70001 .*{message}"):
        cb.fit_calibrator(y, method=method, **{kind: scores}).predict_proba(**{kind: many})


@pytest.mark.parametrize("classes", [2, 17, 64, 65, 1_100])
@pytest.mark.parametrize("spoil", [np.asarray, np.float32, np.float16, np.asfortranarray])
def test_any_width_and_layout_is_tempered_exactly(classes, spoil):
    y, z = multiclass(301, classes)
    fitted, wide = cb.fit_calibrator(y, logits=spoil(z), method="temperature"), spoil(z).astype(float)
    assert fitted.fingerprint == cb.fit_calibrator(y, logits=wide).fingerprint
    wanted = softmax(wide / fitted.temperature, axis=1)
    np.testing.assert_allclose(fitted.predict_proba(logits=spoil(z)), wanted, rtol=1e-12)


def every_method():
    y, z = multiclass(30_000)
    methods = "temperature", "ensemble-temperature", "vector", "beta", "isotonic"
    return [cb.fit_calibrator(y, logits=z, method=method).predict_proba(logits=z) for method in methods]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_a_fork_give_the_same_answers():
    wanted = every_method()
    with ThreadPoolExecutor(6) as threads:
        found = [future.result() for future in [threads.submit(every_method) for _ in range(6)]]
    with multiprocessing.get_context("fork").Pool(1) as child:
        found.append(child.apply_async(every_method).get(120))
    assert all(np.array_equal(answers, wanted) for answers in found)


def test_auto_shows_what_it_chose_from():
    y, z = multiclass(1_000)
    fitted = cb.fit_calibrator(y, logits=z, method="auto")
    table = {candidate.method: candidate.nll for candidate in fitted.selection}
    assert fitted.method in ("vector", "matrix") and table[fitted.method] == min(table.values())
    assert table["none"] == approx(cb.nll(y, logits=z))
    folds = assign_folds(cb.Predictions(y, logits=z), np.random.default_rng(0))
    temperatures = np.array([cb.fit_calibrator(y[folds != k], logits=z[folds != k]).temperature for k in range(5)])
    assert table["temperature"] == approx(cb.nll(y, logits=z / temperatures[folds, None]))
    assert all(method in str(fitted) for method in METHODS)


@pytest.mark.parametrize(("clusters", "folds_of_rivals"), [(None, 1), (50, 5)])
def test_auto_stops_comparing_once_ample_rows_are_held_out(clusters, folds_of_rivals, monkeypatch):
    rng, n = np.random.default_rng(0), 130_000
    z = rng.normal(0, 3, n)
    y = rng.random(n) < expit(z / 2 + 1)
    monkeypatch.setattr(METHODS["histogram"], "fit", fit := Mock(wraps=METHODS["histogram"].fit))
    fitted = cb.fit_calibrator(y, logits=z, method="auto", cluster=clusters and np.arange(n) % clusters)
    assert fit.call_count == folds_of_rivals
    table = {candidate.method: candidate.nll for candidate in fitted.selection}
    best = cb.nll(y, logits=z / 2 + 1)
    assert table["platt"] == approx(best, abs=1e-4) and table["none"] == approx(cb.nll(y, logits=z))
    assert cb.nll(y, fitted.predict_proba(logits=z)) == approx(best, abs=1e-4)


def test_auto_can_leave_scores_alone_and_skips_what_is_too_large():
    levels = np.array([0.1, 0.5, 0.9])
    fitted = cb.fit_calibrator((np.arange(30) < 30 * levels[:, None]).ravel(), levels.repeat(30), method="auto")
    assert fitted.method == "none" and (fitted.predict_proba(levels) == levels).all()
    assert {c.method: c.skipped for c in fitted.selection}["isotonic"] == "needs 100 rows"


def test_folds_keep_clusters_whole_and_ignore_row_order():
    y, p = binary()
    order, cluster = np.random.default_rng(0).permutation(len(y)), np.arange(len(y)) % 37

    def folds(rows, **more):
        return assign_folds(cb.Predictions(y[rows], p[rows], **more), np.random.default_rng(0))

    assert (folds(order) == folds(slice(None))[order]).all() and np.bincount(folds(order)).tolist() == [120] * 5
    clustered = folds(slice(None), cluster=cluster)
    assert (clustered == clustered[cluster]).all() and set(clustered) == set(range(5))
    assert (folds(order, cluster=cluster[order]) == clustered[order]).all()


def test_only_a_long_fit_shows_progress(capsys, monkeypatch):
    y, z = multiclass()
    monkeypatch.setattr(progress, "QUIET_SECONDS", 600)
    cb.fit_calibrator(y, logits=z, method="matrix")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    cb.fit_calibrator(y, logits=z, method="matrix", progress=False)
    assert capsys.readouterr() == ("", "")
    cb.fit_calibrator(y, logits=z, method="matrix")
    assert "Fitting, 0 s: matrix" in capsys.readouterr().err


def test_a_known_prior():
    # Training kept one negative in ten, so its even odds are really 1 to 10.
    assert cb.adjust_prior([0.5], source=0.5, target=1 / 11) == approx([1 / 11])
    assert cb.adjust_prior(logits=[[0, 0, 0]], source=[0.5, 0.25, 0.25], target=[0.2, 0.2, 0.6])[0] == approx(
        np.array([0.4, 0.8, 2.4]) / 3.6
    )
    fitted = quietly([0, 1, 0, 1], [0.5] * 4)
    assert fitted.predict_proba([0.5], prior=1 / 11) == approx([1 / 11])
    for bad in (5, [0.2, 0.2], [0.2, 0.3, 0.5], np.nan):
        with pytest.raises(cb.InputError, match="target: it is not 2 shares"):
            cb.adjust_prior([0.5], source=0.5, target=bad)
    with pytest.raises(cb.InputError, match="share of 0"):
        cb.adjust_prior([0.5], source=0, target=0.5)


@pytest.mark.parametrize("truth", [[0.7, 0.25, 0.05], [0.5, 0.5, 0]])
def test_the_likeliest_prior_is_found(truth):
    rng = np.random.default_rng(0)
    source = np.array([0.2, 0.3, 0.5])
    x = 1.5 * np.eye(3)[rng.choice(3, 20_000, p=truth)] + rng.normal(size=(20_000, 3))
    estimate = cb.estimate_prior(logits=1.5 * x + np.log(source), source=source)
    best = minimize(lambda w: -np.log(np.exp(1.5 * x) @ softmax(w)).mean(), np.zeros(3), tol=1e-10)
    assert estimate.converged and estimate.prior == approx(softmax(best.x), abs=1e-4)
    assert estimate.prior == approx(truth, abs=0.015)


def test_a_prior_over_many_rare_classes_is_the_likeliest():
    p = softmax(multiclass(600, 200)[1], axis=1)
    source = np.full(200, 1 / 200)
    estimate = cb.estimate_prior(p, source=source)
    # At the optimum no class's mean likelihood ratio is above 1; by concavity, the excess bounds what is lost.
    assert estimate.converged and (p / (p @ estimate.prior)[:, None]).mean(axis=0).max() < 1.001
