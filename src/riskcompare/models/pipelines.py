"""Inspect scikit-learn estimators, and pass seeds, weights and clusters to their components.

Weights reach every inner fit and scorer by metadata routing, with requests set on a private clone.
Learners and scorers receive them; transformers do only if the user requested it. An estimator with
a single fit needs no routing.

Inner cross-validation must not split a cluster. A component that is fitted to all rows receives
precomputed splits. The rows of a component nested in another's folds are not known in advance, so
it receives a group splitter, and the groups by metadata routing.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import clone, config_context, get_config
from sklearn.base import is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import (
    GroupShuffleSplit,
    KFold,
    PredefinedSplit,
    ShuffleSplit,
    StratifiedGroupKFold,
    StratifiedKFold,
    StratifiedShuffleSplit,
    TunedThresholdClassifierCV,
    check_cv,
)
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from ..arguments import reject_external_fit
from ..arrays import Bools, Ints
from ..formatting import join_with_and
from ..stored import select_columns


def with_columns(estimator: Any, columns: Sequence[Any]) -> Pipeline:
    """Build a pipeline that passes only ``columns`` of X to a copy of ``estimator``.

    Parameters
    ----------
    estimator : scikit-learn estimator
        A classifier, survival estimator or pipeline.
    columns : sequence
        The names of the columns or, for an array, their indices.

    Returns
    -------
    sklearn.pipeline.Pipeline
        An unfitted pipeline: a column selector, then the copy.

    Raises
    ------
    TypeError
        If ``estimator`` cannot be cloned, or ``columns`` is not a sequence of columns.

    Examples
    --------
    >>> import riskcompare as rc
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> old = rc.with_columns(RandomForestClassifier(), ["wbc", "nodes"])
    >>> data = rc.datasets.load_leukemia()
    >>> old.fit(data, data["died"])[-1].n_features_in_
    2
    """
    reject_external_fit("estimator", estimator)
    if isinstance(columns, str):
        raise TypeError(f"columns must be a list, as in [{columns!r}].")
    select = FunctionTransformer(select_columns, kw_args={"columns": list(columns)})
    return Pipeline([("columns", select), ("model", clone(estimator))])


def get_selected_columns(estimator: Any) -> list[Any] | None:
    """Return the columns selected by `with_columns`, or None for any other estimator."""
    first_step = estimator.steps[0][1] if isinstance(estimator, Pipeline) else None
    return (
        first_step.kw_args["columns"]
        if first_step is not None and getattr(first_step, "func", None) is select_columns
        else None
    )


def is_estimator(component: Any) -> bool:
    return hasattr(component, "fit") and hasattr(component, "get_params") and not isinstance(component, type)


def inherits_from(component: Any, package: str) -> bool:
    """Return whether the class of ``component``, or a base class, is defined in ``package``."""
    return any(f"{base.__module__}.".startswith(f"{package}.") for base in type(component).__mro__)


def get_shallow_params(component: Any) -> dict[str, Any]:
    """Return an estimator's top-level parameters; empty for a frozen estimator or a splitter."""
    is_mutable = is_estimator(component) and not isinstance(component, FrozenEstimator)
    return component.get_params(deep=False) if is_mutable else {}


def iter_components(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_components(item)
    elif is_estimator(value) or hasattr(value, "get_n_splits"):
        yield value


def get_child_components(component: Any) -> list[Any]:
    """Return the directly nested estimators and splitters, including a search's candidates."""
    return list(iter_components(get_shallow_params(component)))


def get_all_components(estimator: Any) -> list[Any]:
    """Return ``estimator`` and all its nested estimators and splitters, recursively."""
    return [
        estimator,
        *(component for inner in get_child_components(estimator) for component in get_all_components(inner)),
    ]


def is_search(estimator: Any) -> bool:
    """Return whether ``estimator`` selects hyperparameters and predicts with ``best_estimator_``."""
    has_search_params = {"estimator", "refit", "cv"} <= get_shallow_params(estimator).keys()
    return has_search_params and not isinstance(estimator, TunedThresholdClassifierCV)


def get_final_step(estimator: Any) -> Any:
    return get_final_step(estimator.steps[-1][1]) if isinstance(estimator, Pipeline) else estimator


def describe_estimator(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        return f"a pipeline ending in {describe_estimator(get_final_step(estimator))}"
    inner = get_shallow_params(estimator).get("estimator")
    return type(estimator).__name__ + ("" if inner is None else f" of {describe_estimator(inner)}")


def iter_search_grids(component: Any) -> Iterator[dict[str, Any]]:
    """Yield a search's dicts of candidate values by parameter path; nothing for other components."""
    params = get_shallow_params(component)
    grids = params.get("param_grid") or params.get("param_distributions") or ()
    yield from [grids] if isinstance(grids, dict) else grids


_AUTO_EARLY_STOPPING_ROWS = 10_000  # HistGradientBoostingClassifier stops early on more rows than this


def uses_early_stopping_split(estimator: Any, row_count: int) -> bool:
    """Return whether a component, or a search's candidate, stops early on a random validation split."""

    def enables_early_stopping(value: Any) -> bool:
        return value is True or (value == "auto" and row_count > _AUTO_EARLY_STOPPING_ROWS)

    for component in get_all_components(estimator):
        params = get_shallow_params(component)
        # GradientBoostingClassifier has no early_stopping parameter: n_iter_no_change enables it.
        setting = params.get("early_stopping", params.get("n_iter_no_change") is not None)
        if params.get("validation_fraction") is not None and enables_early_stopping(setting):
            return True
        for grid in iter_search_grids(component):
            if any(any(map(enables_early_stopping, grid[path])) for path in grid if path.endswith("early_stopping")):
                return True
    return False


def get_imputer_names(estimator: Any) -> tuple[str, ...]:
    """Return the distinct class names of the imputers that are refitted with ``estimator``."""
    imputers = (
        component
        for component in get_all_components(estimator)
        if any(base.__name__.endswith("Imputer") for base in type(component).__mro__)
    )
    return tuple(dict.fromkeys(type(imputer).__name__ for imputer in imputers))


def _describe_tuned_component(component: Any) -> str:
    names = dict.fromkeys(path.rpartition("__")[2] for grid in iter_search_grids(component) for path in grid)
    scoring = component.scoring
    if isinstance(scoring, list | tuple | set | dict):
        scoring = component.refit  # names the score that selects the candidate
    text = type(component).__name__ + (f" over {join_with_and(names)}" if names else "")
    return f"{text}, scored by {scoring}" if scoring in get_scorer_names() else text


def describe_tuning(estimator: Any) -> tuple[str, ...]:
    """Return a phrase for each component whose inner cross-validation affects the risks."""
    tuned = (
        component
        for component in get_all_components(estimator)
        if _is_tuned(component) and not isinstance(component, TunedThresholdClassifierCV)
    )
    return tuple(dict.fromkeys(map(_describe_tuned_component, tuned)))


def _set_default_estimator(component: Any) -> None:
    """Replace an inner estimator of None by its default, so that it can be configured."""
    if isinstance(component, StackingClassifier) and component.final_estimator is None:
        component.final_estimator = LogisticRegression()
    elif isinstance(component, CalibratedClassifierCV) and component.estimator is None:
        component.estimator = LinearSVC(random_state=0)
    elif isinstance(component, BaggingClassifier) and component.estimator is None:
        component.estimator = DecisionTreeClassifier()


def _seed_target_encoder(encoder: TargetEncoder, seed: int) -> None:
    """Replace a number of folds, which the encoder shuffles without a seed, by a seeded splitter."""
    params = get_shallow_params(encoder)
    has_default_shuffling = params.get("random_state", "deprecated") == "deprecated" and params.get("shuffle", True)
    if has_default_shuffling and isinstance(encoder.cv, Integral | None):
        splitter = KFold if encoder.target_type == "continuous" else StratifiedKFold
        encoder.cv = splitter(encoder.cv or _DEFAULT_FOLDS, shuffle=True, random_state=seed)


def clone_with_seed(estimator: Any, seed: int) -> Any:
    """Return a clone whose unset random states are set from ``seed``, for reproducibility."""
    copy = clone(estimator)
    for component in get_all_components(copy):
        _set_default_estimator(component)
        if isinstance(component, TargetEncoder):
            _seed_target_encoder(component, seed % 2**31)
        if get_shallow_params(component).get("random_state", seed) is None:
            component.set_params(random_state=seed % 2**31)
        elif not is_estimator(component) and getattr(component, "random_state", seed) is None:
            component.random_state = seed % 2**31
    return copy


_WEIGHTS_REQUIRED_CLAUSE = "which an outcome with weights, a prevalence or censoring needs"


class UnsupportedEstimatorError(Exception):
    """The estimator does not support the design. Callers prefix the message with its name."""


def supports_routing(estimator: Any) -> bool:
    """Return whether all components support metadata routing. AdaBoost and CatBoost do not."""
    try:
        for component in filter(is_estimator, get_all_components(estimator)):
            if has_fit_parameter(component, "sample_weight"):
                component.get_metadata_routing()
    except AttributeError, NotImplementedError:
        return False
    return True


def consumes_metadata(estimator: Any, keyword: str) -> bool:
    """Return whether any component requests ``keyword`` in ``fit``."""
    with config_context(enable_metadata_routing=True):
        routing = get_routing_for_object(estimator)
        return any(routing.consumes(method, [keyword]) for method in ("fit", "fit_transform"))


def get_learners(component: Any) -> list[Any]:
    """Return the innermost estimators whose predictions are used, including feature selectors'."""
    if not is_estimator(component) or isinstance(component, FrozenEstimator):
        return []
    inner = list(filter(is_estimator, get_child_components(component)))
    if not inner or isinstance(component, BaggingClassifier):  # bagging can weight by resampling
        return [component] if hasattr(component, "predict") or hasattr(component, "predict_proba") else []
    if isinstance(component, Pipeline):  # Earlier steps only transform, even KMeans.
        inner = [step for step in inner if step is component.steps[-1][1] or get_child_components(step)]
    return [learner for child in inner for learner in get_learners(child)]


def _make_weighted_scorer(scoring: Any) -> Any:
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        return {name: _make_weighted_scorer(scorer_spec) for name, scorer_spec in scoring.items()}
    scorer = get_scorer(scoring)
    if not hasattr(scorer, "set_score_request") or "sample_weight" not in scorer.get_metadata_routing().score.requests:
        raise UnsupportedEstimatorError(
            f"is tuned by a score that takes no sample_weight, {_WEIGHTS_REQUIRED_CLAUSE}. As "
            "scoring, give a scorer's name, or make_scorer of a metric that takes it."
        )
    return scorer.set_score_request(sample_weight=True)


def _get_scoring(component: Any) -> Any:
    tuned = getattr(component, "estimator", component)
    if component.scoring not in (None, "warn"):
        return component.scoring
    if hasattr(tuned, "predict_proba") or is_classifier(tuned):
        return "accuracy"
    return "r2" if is_regressor(tuned) else None


def _is_tuned(component: Any) -> bool:
    return {"cv", "scoring"} <= get_shallow_params(component).keys()


def _request_weights(estimator: Any, learners: list[Any]) -> None:
    for component in filter(is_estimator, get_all_components(estimator)):
        if has_fit_parameter(component, "sample_weight"):
            requests = getattr(getattr(component.get_metadata_routing(), "fit", None), "requests", {})
            needs_weights = component in learners or not hasattr(component, "transform")
            component.set_fit_request(sample_weight=needs_weights or bool(requests.get("sample_weight")))
        if _is_tuned(component):
            component.scoring = _make_weighted_scorer(_get_scoring(component))


def _get_unrouted_weight_keyword(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        name, step = estimator.steps[-1]
        return f"{name}__{_get_unrouted_weight_keyword(step)}"
    return "sample_weight"


def _prepare_without_routing(estimator: Any) -> None:
    """Raise unless weights passed to the final step reach every fit; weight a search's scorer."""
    last_step = get_final_step(estimator)
    # scikit-learn's searches pass sample_weight to their scorers; third-party ones may not.
    weights_scorers = is_search(last_step) and inherits_from(last_step, "sklearn.model_selection")
    components = get_all_components(last_step)
    unreached = [component for component in get_learners(estimator) if component not in components]
    unreached += [component for component in components if isinstance(component, Pipeline)]
    unreached += [component for component in components[int(weights_scorers) :] if _is_tuned(component)]
    if unreached:
        raise UnsupportedEstimatorError(
            f"cannot pass sample_weight, {_WEIGHTS_REQUIRED_CLAUSE}, to all its fits and scores: "
            "one of its parts lacks scikit-learn's metadata routing. Use that part alone, or as "
            "the last step of a pipeline, with fixed settings."
        )
    if weights_scorers:
        with config_context(enable_metadata_routing=True):
            last_step.scoring = _make_weighted_scorer(_get_scoring(last_step))


def _check_learners(estimator: Any, learners: list[Any]) -> None:
    for learner in learners:
        is_nested = learner is not get_final_step(estimator)
        location = f" in its {type(learner).__name__}" if is_nested else ""
        if not has_fit_parameter(learner, "sample_weight"):
            raise UnsupportedEstimatorError(
                f"takes no sample_weight{location}, {_WEIGHTS_REQUIRED_CLAUSE}. Use an estimator that does."
            )
        if get_shallow_params(learner).get("probability") is True:
            raise UnsupportedEstimatorError(
                f"turns scores into risks{location} without sample_weight, "
                f"{_WEIGHTS_REQUIRED_CLAUSE}. Wrap it in CalibratedClassifierCV, without "
                "probability=True."
            )


def _has_single_fit(estimator: Any, learners: list[Any]) -> bool:
    """Return whether only the final step needs weights, and contains no folds or pipelines."""
    last_step = get_final_step(estimator)
    compound = (
        "cv" in get_shallow_params(component) or isinstance(component, Pipeline)
        for component in get_all_components(last_step)
    )
    return learners == [last_step] and not any(compound)


def route_weights(estimator: Any) -> tuple[str | None, bool]:
    """Configure weights in place. Return their ``fit`` keyword or None, and whether to route it."""
    learners = get_learners(estimator)
    _check_learners(estimator, learners)
    routing_enabled = get_config()["enable_metadata_routing"]
    if _has_single_fit(estimator, learners) and not (routing_enabled and supports_routing(estimator)):
        return _get_unrouted_weight_keyword(estimator), False
    if not supports_routing(estimator):
        _prepare_without_routing(estimator)
        return _get_unrouted_weight_keyword(estimator), False
    with config_context(enable_metadata_routing=True):
        _request_weights(estimator, learners)
    for bagging in (learner for learner in learners if isinstance(learner, BaggingClassifier)):
        _check_learners(estimator, get_learners(bagging.estimator))  # Routing checks only these.
    return ("sample_weight" if consumes_metadata(estimator, "sample_weight") else None), True


_ROW_PRESERVING_TYPES = (Pipeline, FeatureUnion, ColumnTransformer, VotingClassifier)
_DEFAULT_FOLDS = 5


def _has_folds(component: Any) -> bool:
    return not isinstance(get_shallow_params(component).get("cv", "prefit"), str)


def _get_outermost_cv_components(component: Any) -> list[Any]:
    """Return the components with inner folds that are fitted to all rows."""
    if isinstance(component, _ROW_PRESERVING_TYPES):
        return [
            descendant
            for child in get_child_components(component)
            for descendant in _get_outermost_cv_components(child)
        ]
    final = _get_outermost_cv_components(component.final_estimator) if isinstance(component, StackingClassifier) else []
    return [component, *final] if _has_folds(component) else final


def _accepts_groups(cv: Any) -> bool:
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def _to_group_splitter(cv: Any, seed: int) -> Any:
    """Return the group splitter that corresponds to ``cv``, or ``cv`` if there is none."""
    if cv is None or isinstance(cv, Integral):
        return StratifiedGroupKFold(cv or _DEFAULT_FOLDS)
    if isinstance(cv, float):
        return GroupShuffleSplit(1, test_size=cv, random_state=seed % 2**31)
    if isinstance(cv, KFold | StratifiedKFold):
        state = cv.random_state if cv.shuffle else None
        return StratifiedGroupKFold(cv.n_splits, shuffle=cv.shuffle, random_state=state)
    if type(cv) in (ShuffleSplit, StratifiedShuffleSplit):
        sizes = {"test_size": cv.test_size, "train_size": cv.train_size}
        if not any(isinstance(size, Integral) for size in sizes.values()):
            return GroupShuffleSplit(cv.n_splits, random_state=cv.random_state, **sizes)
    return cv


def _make_cluster_split_error(component: Any, remedy: str) -> UnsupportedEstimatorError:
    return UnsupportedEstimatorError(
        f"cannot keep clusters whole in the inner folds of {type(component).__name__}. {remedy}"
    )


def route_groups(estimator: Any, seed: int) -> bool:
    """Set group splitters on nested components in place. Return whether ``fit`` needs groups."""
    outermost = _get_outermost_cv_components(estimator)
    components = list(filter(is_estimator, get_all_components(estimator)))
    for component in components:
        if get_shallow_params(component).get("probability") is True:
            raise _make_cluster_split_error(component, "Wrap it in CalibratedClassifierCV, without probability=True.")
    nested = [component for component in components if _has_folds(component) and component not in outermost]
    for component in nested:
        component.cv = _to_group_splitter(component.cv, seed)
        if not _accepts_groups(component.cv):
            raise _make_cluster_split_error(component, "Give it a number of folds, or a group splitter, as cv.")
    for component in nested:
        # Stacking forwards all metadata to its final estimator, which takes no groups.
        stacks = [outer for outer in components if isinstance(outer, StackingClassifier)]
        stacked = any(component in get_all_components(stack) for stack in stacks)
        if stacked or not (supports_routing(estimator) and consumes_metadata(component, "groups")):
            raise _make_cluster_split_error(
                component,
                "scikit-learn passes it no groups inside another estimator. Fix the settings "
                "that one of the two tunes, or use it on its own.",
            )
    return bool(nested)


def make_cluster_splits(
    estimator: Any, is_event: Bools, groups: Ints, seed: int
) -> list[tuple[Any, list[tuple[Ints, Ints]]]]:
    """Return (component, splits) for each outermost component with inner folds."""
    component_splits = []
    for component in _get_outermost_cv_components(estimator):
        cv = check_cv(_to_group_splitter(component.cv, seed))
        splits = list(cv.split(is_event, is_event, groups if _accepts_groups(cv) else None))
        component_splits.append((component, splits))
    return component_splits


def renumber_listed_splits(estimator: Any, row_indices: Any) -> None:
    """Reindex explicit splits in place, from the input rows to the subset ``row_indices``."""
    for component in _get_outermost_cv_components(estimator):
        if isinstance(component.cv, list | tuple | PredefinedSplit):
            masks = ([np.isin(row_indices, rows) for rows in split] for split in check_cv(component.cv).split())
            component.cv = [
                (np.flatnonzero(train), np.flatnonzero(test)) for train, test in masks if train.any() and test.any()
            ]


def check_cluster_splits(estimator: Any, is_event: Bools, groups: Ints, seed: int) -> None:
    for component, splits in make_cluster_splits(estimator, is_event, groups, seed):
        if any(np.isin(groups[test], groups[train]).any() for train, test in splits):
            raise _make_cluster_split_error(component, "Give it a number of folds, or a group splitter, as cv.")


@contextmanager
def use_cluster_splits(estimator: Any, is_event: Bools, groups: Ints | None, seed: int) -> Iterator[None]:
    """Set precomputed cluster splits on the outermost components, and restore ``cv`` on exit."""
    component_splits = [] if groups is None else make_cluster_splits(estimator, is_event, groups, seed)
    original_cvs = [(component, component.cv) for component, _ in component_splits]
    for component, splits in component_splits:
        component.cv = splits
    yield
    for component, cv in original_cvs:
        component.cv = cv
