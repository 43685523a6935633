"""Fit classifiers with 1 for the event, whatever the outcome's labels are.

Monotone constraints, ``scale_pos_weight`` and scorers such as ``"average_precision"`` refer to class
1 or to the label that sorts last. Parameters that name a class are recoded with the outcome.
"""

from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils.metaestimators import available_if

from ..data.outcomes import read_events
from ..formatting import format_values
from ..stored import stored
from .pipelines import (
    UnsupportedEstimatorError,
    get_all_components,
    get_shallow_params,
    iter_components,
    iter_search_grids,
)


@stored("RecodedClassifier", by_state=True)
class RecodedClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier that is fitted to 0 and 1, and predicts the outcome's labels.

    Other attributes and indexing are delegated to ``classifier``.

    Attributes
    ----------
    classifier : object
        Its class 1 is the event.
    labels : tuple
        The non-event label and the event label.
    """

    def __init__(self, classifier: Any, labels: tuple[Any, ...]) -> None:
        self.classifier, self.labels = classifier, labels

    @property
    def class_codes(self) -> Any:
        """The class of ``classifier`` that corresponds to each of ``classes_``."""
        return np.argsort(self.labels)

    @property
    def classes_(self) -> Any:
        return np.sort(self.labels)

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        self.classifier.fit(X, read_events("y", y, self.labels[1])[0].values.astype(int), **params)
        return self

    def predict(self, X: Any) -> Any:
        return np.array(self.labels)[np.searchsorted(self.classifier.classes_, self.classifier.predict(X))]

    def predict_proba(self, X: Any) -> Any:
        return self.classifier.predict_proba(X)[:, self.class_codes]

    def predict_log_proba(self, X: Any) -> Any:
        return np.log(self.predict_proba(X))

    @available_if(lambda self: hasattr(self.classifier, "decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        return self.classifier.decision_function(X) * (1 if self.class_codes[1] else -1)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self.classifier, "classes_")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "classifier":
            raise AttributeError(name)
        return getattr(self.classifier, name)

    def __getitem__(self, key: Any) -> Any:
        return self.classifier[key]


def _recode_scoring(scoring: Any, codes: dict[Any, int]) -> Any:
    if isinstance(scoring, dict):
        return {name: _recode_scoring(scorer, codes) for name, scorer in scoring.items()}
    kwargs = getattr(scoring, "_kwargs", {})  # A scorer has no public accessor for its pos_label.
    if kwargs.get("pos_label") not in codes:
        return scoring
    recoded = copy(scoring)
    recoded._kwargs = kwargs | {"pos_label": codes[kwargs["pos_label"]]}
    return recoded


def _recode_parameter(name: str, value: Any, codes: dict[Any, int], is_reversed: bool) -> Any:
    if name == "class_weight" and isinstance(value, dict):
        if value.keys() <= codes.keys():
            return {codes[label]: weight for label, weight in value.items()}
        if is_reversed:  # Key 1 could be the event, or the label that sorts last.
            raise UnsupportedEstimatorError(
                f"has class_weight={value!r}. Use the outcome's labels as its keys: {format_values(codes)}."
            )
    elif name in ("priors", "class_prior") and is_reversed and value is not None:
        return value[::-1]
    elif name == "pos_label":
        return codes.get(value, value)
    elif name == "scoring":
        return _recode_scoring(value, codes)
    return value


def recode_class_parameters(estimator: Any, labels: tuple[Any, ...], *, is_reversed: bool) -> None:
    """Recode in place the parameters that refer to ``labels``, the non-event's and the event's.

    ``is_reversed`` is whether parameters that are ordered by class have the event first.
    """
    codes = {label: code for code, label in enumerate(labels)}
    for component in {id(component): component for component in get_all_components(estimator)}.values():
        for name, value in get_shallow_params(component).items():
            if (recoded := _recode_parameter(name, value, codes, is_reversed)) is not value:
                component.set_params(**{name: recoded})
        for grid in iter_search_grids(component):
            for path, candidates in grid.items():
                if isinstance(candidates, list | tuple | np.ndarray):
                    name = path.rpartition("__")[2]
                    values = list(candidates)
                    recoded = [_recode_parameter(name, value, codes, is_reversed) for value in values]
                    if any(new is not old for new, old in zip(recoded, values, strict=True)):
                        grid[path] = recoded


def _reverse_frozen_classes(value: Any) -> Any:
    if isinstance(value, FrozenEstimator) and hasattr(value, "predict_proba"):
        return FrozenEstimator(RecodedClassifier(value.estimator, (1, 0)))
    if type(value) in (list, tuple):
        return type(value)(map(_reverse_frozen_classes, value))
    return {key: _reverse_frozen_classes(item) for key, item in value.items()} if type(value) is dict else value


def reverse_frozen_classifiers(estimator: Any) -> None:
    """Wrap the nested frozen classifiers in place, so that their first class becomes class 1."""
    for component in {id(component): component for component in get_all_components(estimator)}.values():
        for name, value in get_shallow_params(component).items():
            if any(isinstance(child, FrozenEstimator) for child in iter_components(value)):
                component.set_params(**{name: _reverse_frozen_classes(value)})
