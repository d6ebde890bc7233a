import pickle
import sys

import numpy as np
import pytest
import sklearn
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import brier_score_loss, log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit, cross_val_predict, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator, check_sample_weight_equivalence_on_dense_data
from threadpoolctl import threadpool_limits

import calibrant as cb
from calibrant.integrations.sklearn import CalibratedClassifier, scorer
from calibrant.recalibration.methods import METHODS

NAMES = np.array(["owl", "cat", "dog"])


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """On matrices this small, BLAS threads only wait for each other."""
    with threadpool_limits(1):
        yield


def animals(n_classes, n=600):
    """Redundant features, which make naive Bayes overconfident."""
    X, y = make_classification(n, 14, n_informative=4, n_redundant=10, n_classes=n_classes, flip_y=0.1, random_state=0)
    return X, NAMES[y]


def best_temperature(y, logits, weights=None):
    def loss(t):
        return log_loss(y, softmax(logits / t, axis=1), sample_weight=weights)

    return minimize_scalar(loss, bounds=(0.01, 50), options={"xatol": 1e-8}).x


def test_the_classifier_passes_check_estimator():
    results = check_estimator(CalibratedClassifier(cv=2), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 55


@pytest.mark.filterwarnings("ignore::calibrant.FitWarning")
@pytest.mark.parametrize("method", ["matrix", "venn-abers"])
def test_whole_weights_are_counts_for_other_methods_too(method):
    check_sample_weight_equivalence_on_dense_data("CalibratedClassifier", CalibratedClassifier(cv=2, method=method))


@pytest.mark.parametrize("method", [*(name for name in METHODS if name != "none"), "auto", None])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_every_method_helps_in_a_pipeline_with_string_labels(method, n_classes):
    X, y = animals(n_classes, 2400)
    model = make_pipeline(StandardScaler(), CalibratedClassifier(GaussianNB(), method=method, cv=3))
    model = pickle.loads(pickle.dumps(model.fit(X[:1600], y[:1600])))
    probs, before = model.predict_proba(X[1600:]), GaussianNB().fit(X[:1600], y[:1600]).predict_proba(X[1600:])
    assert list(model.classes_) == sorted(NAMES[:n_classes])
    assert log_loss(y[1600:], probs) < log_loss(y[1600:], before)
    assert (model.predict(X[1600:]) == model.classes_[probs.argmax(1)]).all()


def test_the_calibrator_is_fitted_on_held_out_scores_with_their_weights():
    (X, y), weights = animals(3), np.random.default_rng(0).uniform(0.1, 3, 600)
    inner, params = make_pipeline(StandardScaler(), RidgeClassifier()), {"ridgeclassifier__sample_weight": weights}
    model = CalibratedClassifier(inner, cv=KFold(3)).fit(X, y, weights)
    held_out = cross_val_predict(inner, X, y, cv=KFold(3), method="decision_function", params=params)
    expected = softmax(inner.fit(X, y, **params).decision_function(X) / best_temperature(y, held_out, weights), axis=1)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-6)


def test_a_frozen_model_is_not_refitted_and_needs_no_folds():
    X, y = animals(3)
    fitted = LogisticRegression().fit(X[:400], y[:400])
    model = CalibratedClassifier(FrozenEstimator(fitted), method="temperature").fit(X[400:412], y[400:412])
    expected = softmax(
        fitted.decision_function(X) / best_temperature(y[400:412], fitted.decision_function(X[400:412])), 1
    )
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-6)


def test_groups_keep_copies_of_a_row_out_of_its_training_fold():
    X, y = (np.tile(part, (2, 1)[: part.ndim]) for part in animals(2, 300))
    model = CalibratedClassifier(KNeighborsClassifier(1), method="isotonic")
    assert model.fit(X, y).predict_proba(X).max() > 0.95
    assert model.fit(X, y, groups=np.tile(np.arange(300), 2)).predict_proba(X).max() < 0.9


def test_folds_may_lack_a_class_overlap_or_use_a_kernel():
    X, y = animals(3)
    order = np.argsort((y == "cat") & (np.arange(600) < 400), kind="stable")
    X, y = X[order], y[order]
    y[:150][y[:150] == "cat"] = "dog"
    for inner in (LogisticRegression(class_weight={"dog": 2}), RidgeClassifier()):
        with pytest.warns(UserWarning, match="probability 0"):
            model = CalibratedClassifier(inner, cv=TimeSeriesSplit(3)).fit(X, y)
        assert model.calibrator_.n == 450
    X, y = animals(3, 150)
    kernel = CalibratedClassifier(SVC(kernel="precomputed")).fit(X @ X.T, y).predict_proba(X @ X.T)
    np.testing.assert_allclose(kernel, CalibratedClassifier(SVC(kernel="linear")).fit(X, y).predict_proba(X), atol=5e-3)


def test_scores_of_pairs_of_classes_are_refused():
    with pytest.raises(cb.InputError, match="ovr"):
        CalibratedClassifier(SVC(decision_function_shape="ovo")).fit(*animals(3, 100))
    pairs = SVC(decision_function_shape="ovo")
    for model in (pairs, make_pipeline(StandardScaler(), pairs), GridSearchCV(pairs, {"C": [1]}, cv=2)):
        with pytest.raises(cb.InputError, match="ovr"):
            CalibratedClassifier(FrozenEstimator(model.fit(*animals(3, 100)))).fit(*animals(3, 100))


def test_weights_that_the_estimator_cannot_take_still_weight_the_calibrator():
    (X, y), model = animals(2), make_pipeline(StandardScaler(), KNeighborsClassifier(25))
    weights = np.where(y == "owl", 5.0, 1.0)
    with pytest.warns(UserWarning, match="only the calibrator"):
        ours = CalibratedClassifier(model, method="platt").fit(X, y, sample_weight=weights)
    with pytest.warns(UserWarning, match="sample_weight"):
        theirs = CalibratedClassifierCV(model, ensemble=False).fit(X, y, sample_weight=weights)
    assert ours.predict_proba(X)[:, 1].mean() == pytest.approx(theirs.predict_proba(X)[:, 1].mean(), abs=0.02)


def test_routed_groups_reach_the_folds_and_a_search_inside():
    (X, y), groups = animals(2, 300), np.arange(300) // 10
    expected = CalibratedClassifier(GaussianNB(), cv=GroupKFold(3)).fit(X, y, groups=groups).predict_proba(X)
    with sklearn.config_context(enable_metadata_routing=True):
        for model in (GaussianNB(), GridSearchCV(GaussianNB(), {}, cv=GroupKFold(2))):
            routed = make_pipeline(CalibratedClassifier(model, cv=GroupKFold(3))).fit(X, y, groups=groups)
            np.testing.assert_allclose(routed.predict_proba(X), expected)


@pytest.mark.parametrize("names", [np.array([0, 1]), np.array([1, 2]), np.array(["cat", "owl"])])
def test_a_scorers_labels_are_those_of_y(names):
    X, y = animals(2)
    y, weights = names[(y == "owl").astype(int)], np.linspace(1, 2, len(y))
    model = GaussianNB().fit(X, y)
    probs = model.predict_proba(X)
    for column, name in enumerate(names.tolist()):
        expected = brier_score_loss(y, probs[:, column], pos_label=name)
        assert scorer("brier", pos_label=name)(model, X, y) == pytest.approx(-expected)
    gap = probs.max(1).mean() - model.score(X, y)
    assert scorer(n_bins=1, view="top-label")(model, X, y) == pytest.approx(-abs(gap))
    unknown = "?" if names.dtype.kind == "U" else -1
    marked = np.where(np.arange(len(y)) < 100, unknown, y)
    expected = log_loss(y[100:], probs[100:], sample_weight=weights[100:])
    assert scorer("nll", ignore_index=unknown)(model, X, marked, weights) == pytest.approx(-expected)
    with pytest.raises(cb.InputError, match="not one of the classes"):
        scorer(pos_label=7)(model, X, y)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("ours", "theirs"), [("brier", "neg_brier_score"), ("nll", "neg_log_loss")])
def test_scorers_match_scikit_learns(ours, theirs, n_classes):
    X, y = animals(n_classes)
    expected = cross_val_score(GaussianNB(), X, np.unique(y, return_inverse=True)[1], scoring=theirs)
    np.testing.assert_allclose(cross_val_score(GaussianNB(), X, y, scoring=scorer(ours)), expected, rtol=1e-6)


def test_a_fold_may_lack_a_class_or_hold_one_that_the_model_never_saw():
    X, y = animals(3)
    for fitted_on, scored_on in ((y != "", y != "cat"), (y != "cat", y != "")):
        model = GaussianNB().fit(X[fitted_on], y[fitted_on])
        confidence, accuracy = model.predict_proba(X[scored_on]).max(1).mean(), model.score(X[scored_on], y[scored_on])
        assert scorer(n_bins=1)(model, X[scored_on], y[scored_on]) == pytest.approx(-abs(confidence - accuracy))


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_weights_the_score_and_prefers_the_calibrated_model(routing):
    (X, y), weights = animals(2, 2000), np.random.default_rng(0).uniform(0.1, 3, 2000)
    train, test = np.arange(1000), np.arange(1000, 2000)
    with sklearn.config_context(enable_metadata_routing=routing):
        model = CalibratedClassifier(GaussianNB())
        if routing:
            model.set_fit_request(sample_weight=True).estimator.set_fit_request(sample_weight=True)
        scoring = {"ece": scorer("ece"), "brier": scorer("brier")}
        search = GridSearchCV(model, {"method": ["none", "beta"]}, scoring=scoring, refit="ece", cv=[(train, test)])
        search.fit(X, y, sample_weight=weights)
    probs = GaussianNB().fit(X[train], y[train], weights[train]).predict_proba(X[test])[:, 1]
    expected = brier_score_loss(y[test], probs, sample_weight=weights[test], pos_label="owl")
    assert search.cv_results_["mean_test_brier"][0] == pytest.approx(-expected)
    assert search.best_params_ == {"method": "beta"}


def test_a_bad_scorer_fails_before_the_search():
    with pytest.raises(cb.InputError, match="measure"):
        scorer("auroc")
    with pytest.raises(cb.InputError, match="n_bins"):
        scorer("ece", n_bins=0)


@pytest.mark.parametrize(("module", "extra"), [("sklearn", "sklearn"), ("torch", "torch"), ("torchmetrics", "torch")])
def test_a_missing_extra_names_its_install_command(module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, extra, None)
    monkeypatch.delitem(sys.modules, f"calibrant.integrations.{module}", raising=False)
    with pytest.raises(ModuleNotFoundError, match=rf'pip install "\.\[{extra}\]"'):
        __import__(f"calibrant.integrations.{module}")
