"""Scorers and a calibrated classifier for scikit-learn."""

import warnings
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

import calibrant
from calibrant._base.errors import InputError, check_choice, needing
from calibrant._base.types import Array, Kind
from calibrant._base.wording import listed, quoted
from calibrant.data.scores import two_columns
from calibrant.recalibration.fitting import fit_calibrator
from calibrant.recalibration.maps import positive_score, short_of_certain

with needing("sklearn"):
    from sklearn import get_config
    from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
    from sklearn.frozen import FrozenEstimator
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedGroupKFold, check_cv, cross_validate
    from sklearn.pipeline import Pipeline
    from sklearn.utils import _safe_indexing, assert_all_finite, column_or_1d, get_tags, indexable
    from sklearn.utils.metadata_routing import (
        MetadataRequest,
        MetadataRouter,
        MethodMapping,
        get_routing_for_object,
        process_routing,
    )
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, has_fit_parameter

_LOSSES = [
    "ece",
    "mce",
    "rms_error",
    "overconfidence_error",
    "classwise_ece",
    "ace",
    "tace",
    "smooth_ece",
    "brier",
    "nll",
]
_FROM_THE_SEARCH = {"classes", "class_axis", "mask", "sample_weight", "ids", "by", "cluster"}


def scorer(measure: str = "ece", *, pos_label: Any = None, ignore_index: Any = None, **options: Any) -> "_Scorer":
    """A `scoring=` argument: minus the measure of `predict_proba`, so that greater is better.

    Args:
        measure: The name of one of Calibrant's losses, such as "ece", "smooth_ece" or "brier".
        pos_label: The class, as `y` names it, whose probability is judged. Of two, it is `classes_[1]` by default.
        ignore_index: Rows with this label are left out.
        **options: That function's own, such as `n_bins`, `strategy` and `view`.
    """
    check_choice("measure", measure, _LOSSES)
    # A search turns a scorer's error into NaN scores, so a bad option must fail here.
    if of_rows := sorted(options.keys() & _FROM_THE_SEARCH):
        raise InputError("a scorer takes its rows and classes from the search", "Leave it out.", argument=of_rows[0])
    made = _Scorer(measure, pos_label, ignore_index, options)
    made.loss(np.arange(2), np.full((2, 2), 0.5), None if pos_label is None else 1, None)
    return made


@dataclass(frozen=True, eq=False)
class _Scorer:
    """`make_scorer` would hide `classes_`, without which a fold that lacks a class cannot be read."""

    measure: str
    pos_label: Any
    ignore_index: Any
    options: dict[str, Any]

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        y = column_or_1d(y)
        kept = slice(None) if self.ignore_index is None else ~np.isin(y, self.ignore_index)
        classes = np.union1d(estimator.classes_, y[kept])
        if self.pos_label is not None and self.pos_label not in classes.tolist():
            problem = f"{quoted(self.pos_label)} is not one of the classes {listed(classes.tolist())}"
            raise InputError(problem, argument="pos_label")
        return -self.loss(
            np.searchsorted(classes, y[kept]),
            _for_classes(estimator.predict_proba(X), "probs", estimator.classes_, classes)[kept],
            None if self.pos_label is None else classes.tolist().index(self.pos_label),
            None if sample_weight is None else np.asarray(sample_weight)[kept],
        )

    def loss(self, labels: Array, probs: Array, positive: int | None, weights: Array | None) -> float:
        """`labels` and `positive` count the columns of `probs`."""
        measure = getattr(calibrant, self.measure)
        if self.options.get("view") != "top-label" and (positive is not None or probs.shape[1] == 2):
            column = 1 if positive is None else positive
            labels, probs, positive = (labels == column).astype(int), probs[:, column], None
        return float(measure(labels, probs, sample_weight=weights, pos_label=positive, **self.options))

    def _accept_sample_weight(self) -> bool:  # What a search asks of each scorer in a dict.
        return True

    def get_metadata_routing(self) -> Any:
        request = MetadataRequest(owner="scorer")
        request.score.add_request(param="sample_weight", alias=True)
        return request


def _for_classes(scores: Any, kind: Kind, own: Any, classes: Array) -> Array:
    """A model's scores for the sorted `classes`: a column each. A class that the model never saw is impossible."""
    matrix = np.asarray(scores)
    if matrix.ndim == 1:
        matrix = two_columns(matrix, kind)
    if not np.array_equal(own, classes):
        given, matrix = matrix, np.full((len(matrix), len(classes)), 0.0 if kind == "probs" else -np.inf)
        matrix[:, np.searchsorted(classes, own)] = given
    return matrix


class CalibratedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier whose probabilities are recalibrated by any of Calibrant's methods.

    One calibrator is fitted on out-of-fold scores, and the estimator on every row. A `FrozenEstimator`
    is left as it is, and every row goes to the calibrator. The scores are those of `predict_proba`,
    or where there is none, those of `decision_function` read as logits.

    Args:
        estimator: A classifier; by default, logistic regression.
        method: As in `fit_calibrator`. By default "beta" for two classes and "temperature" for more.
        n_bins: As in `fit_calibrator`.
        cv: A number of stratified folds, a splitter, or a list of splits.
        n_jobs: How many folds are fitted at once.

    Attributes:
        estimator_: The fitted classifier.
        calibrator_: The `Calibrator` of its scores.
        classes_: The labels, sorted, in the order of the columns of `predict_proba`.
    """

    __metadata_request__fit: ClassVar = {"groups": True}  # As for a splitter of groups.

    def __init__(
        self,
        estimator: Any = None,
        *,
        method: str | None = None,
        n_bins: int | None = None,
        cv: Any = 5,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.n_bins = n_bins
        self.cv = cv
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any) -> Self:
        """`sample_weight` weights the estimator and the calibrator. Rows of one of the `groups` share a fold.

        `params` go to the estimator's `fit`.
        """
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        sample_weight, groups = (None if given is None else np.asarray(given) for given in (sample_weight, groups))
        X, y, sample_weight, groups = indexable(X, y, sample_weight, groups)
        estimator = clone(self._base())
        if isinstance(estimator, FrozenEstimator):
            classes, rows = np.union1d(estimator.classes_, y), np.arange(len(y))
            scores = _scores(estimator, X, classes)
        else:
            classes = np.unique(y)
            if get_config()["enable_metadata_routing"]:
                given = params | {"sample_weight": sample_weight, "groups": groups}
                given = {name: value for name, value in given.items() if value is not None}
                routed = process_routing(self, "fit", **given).estimator.fit
                params = {name: given[name] for name in get_routing_for_object(estimator).consumes("fit", given)}
            else:
                routed = params = params | _weight_params(estimator, sample_weight)
            estimator.fit(X, y, **routed)
            rows, scores = self._out_of_fold(X, y, groups, params, classes)
        if sample_weight is not None and _are_few_counts(counts := sample_weight[rows]):
            copies, sample_weight = np.repeat(np.arange(len(rows)), counts.astype(int)), None
            rows, scores, groups = rows[copies], scores[copies], np.arange(len(y)) if groups is None else groups
        self.calibrator_ = fit_calibrator(
            y[rows],
            method=self.method,
            n_bins=self.n_bins,
            progress=False,
            classes=classes,
            sample_weight=None if sample_weight is None else sample_weight[rows],
            cluster=None if groups is None else groups[rows],
            **{_kind(estimator): scores},  # type: ignore[arg-type]
        )
        self.estimator_, self.classes_ = estimator, classes
        return self

    def _base(self) -> Any:
        if self.estimator is not None:
            return self.estimator
        is_routed = get_config()["enable_metadata_routing"]
        return LogisticRegression().set_fit_request(sample_weight=True) if is_routed else LogisticRegression()

    def get_metadata_routing(self) -> Any:
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(estimator=self._base(), method_mapping=MethodMapping().add(caller="fit", callee="fit"))

    def _out_of_fold(self, X: Any, y: Array, groups: Any, params: Any, classes: Array) -> tuple[Array, Array]:
        """The held-out rows and their scores. `cross_val_predict` would rename the labels and refuse a time series."""
        is_grouped = groups is not None and (self.cv is None or isinstance(self.cv, (int, np.integer)))
        splitter = StratifiedGroupKFold(self.cv or 5) if is_grouped else check_cv(self.cv, y, classifier=True)
        splits = list(splitter.split(X, y, groups))
        models = cross_validate(
            self._base(),
            X,
            y,
            cv=splits,
            scoring=_no_score,
            n_jobs=self.n_jobs,
            params=params,
            return_estimator=True,
            error_score="raise",
        )["estimator"]
        scores = []
        for model, (train, test) in zip(models, splits, strict=True):
            held_out = _safe_indexing(X, test)
            if get_tags(model).input_tags.pairwise:
                held_out = _safe_indexing(held_out, train, axis=1)
            scores.append(_scores(model, held_out, classes))
        return np.concatenate([test for _, test in splits]), np.concatenate(scores)

    def predict_proba(self, X: Any) -> Array:
        """The recalibrated probabilities, with a column for each of `classes_`."""
        check_is_fitted(self)
        scores = _scores(self.estimator_, X, self.classes_)
        probs = self.calibrator_.predict_proba(**{self.calibrator_.kind: scores})  # type: ignore[arg-type]
        return short_of_certain(two_columns(probs, "probs")) if probs.ndim == 1 else probs

    def predict(self, X: Any) -> Array:
        """The most probable class after recalibration."""
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    @property
    def n_features_in_(self) -> Any:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        return self.estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._base()).input_tags
        return tags


def _no_score(*_: Any) -> float:
    return 0.0


def _kind(estimator: Any) -> Kind:
    return "probs" if hasattr(estimator, "predict_proba") else "logits"


def _scores(estimator: Any, X: Any, classes: Array) -> Array:
    """A column for each class; or of two, the second's alone."""
    kind = _kind(estimator)
    if kind == "logits" and len(estimator.classes_) > 2 and _scores_pairs(estimator):
        remedy = "Set decision_function_shape='ovr'."
        raise InputError("it scores pairs of classes, not classes", remedy, argument="estimator")
    given = estimator.predict_proba(X) if kind == "probs" else estimator.decision_function(X)
    matrix = _for_classes(given, kind, estimator.classes_, classes)
    return positive_score(matrix, kind) if len(classes) == 2 else matrix


def _scores_pairs(fitted: Any) -> bool:
    """Whether the model that has the last word is one against one. A `FrozenEstimator` shows its model's attributes."""
    if hasattr(fitted, "steps"):
        return _scores_pairs(fitted.steps[-1][1])
    inner = (
        getattr(fitted, name) for name in ("best_estimator_", "final_estimator_", "estimator_") if hasattr(fitted, name)
    )
    return getattr(fitted, "decision_function_shape", None) == "ovo" or any(map(_scores_pairs, inner))


def _weight_params(estimator: Any, sample_weight: Array | None, prefix: str = "") -> dict[str, Array]:
    """Without metadata routing, a pipeline wants to be told which step the weights are for."""
    if sample_weight is None:
        return {}
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        return _weight_params(last, sample_weight, f"{prefix}{step}__")
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):  # A search hands them on.
        return _weight_params(estimator.estimator, sample_weight, prefix)
    if has_fit_parameter(estimator, "sample_weight"):
        return {f"{prefix}sample_weight": sample_weight}
    warnings.warn(
        f"{type(estimator).__name__} takes no sample_weight, so only the calibrator is weighted.", stacklevel=3
    )
    return {}


def _are_few_counts(weights: Array) -> bool:
    """scikit-learn's whole weights stand for repeated rows. With many rows, only their ratios matter anyway."""
    return bool(weights.min() >= 0 and 0 < weights.sum() <= 100_000 and (weights % 1 == 0).all())
