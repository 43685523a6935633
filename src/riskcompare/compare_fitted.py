"""Entry points that fit models: `compare_estimators`, `compare_fitted_models` and `validate`."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from .arguments import Method, NanPolicy, Splitter, ValidationName, check_choice, check_names
from .comparison.development import count_cohort_rows, fit_models, read_model
from .comparison.fitted_set import ValidationConfig, get_model_scales
from .comparison.scales import SIDES, parse_fitted_cutoffs, read_scales
from .comparison.sites import fit_leave_one_site_out, read_sites
from .comparison.splits import read_validation_request
from .comparison.study import build_study
from .cutoffs.groups import attach_cohort_groups
from .cutoffs.selection import CutoffsLike
from .data.cohorts import Cohort, read_cohorts
from .data.outcomes import as_outcomes
from .data.table import read_table
from .data.validation import OutcomeLike
from .docstrings import fill_docstring
from .inference.options import Bootstrap, check_options, draw_seed
from .measures.diff_nri import check_min_change
from .models.external_pair import translate_fits
from .parallel import check_n_jobs
from .results import Comparison
from .results.study import DEFAULT_OUTCOME_NAME, Study


def _is_test_set(validation: object) -> bool:
    if isinstance(validation, str) or hasattr(validation, "split"):
        return False
    if isinstance(validation, tuple | list) and len(validation) == 2 and not isinstance(validation[0], tuple):
        return True
    raise TypeError(
        "validation must be 'auto', 'cv', 'apparent', 'optimism', a scikit-learn splitter or a "
        f"pair (X_test, y_test); got {type(validation).__name__}."
    )


@fill_docstring
def compare_estimators(
    old: Any,
    new: Any,
    X: Any,
    y: OutcomeLike,
    *,
    validation: ValidationName | Splitter | tuple[Any, Any] = "auto",
    cutoffs: CutoffsLike = "youden",
    min_change: float = 0.0,
    names: tuple[str, str] = ("Old", "New"),
    method: Method | Bootstrap = "auto",
    confidence_level: float = 0.95,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
    rng: Any = 0,
    n_jobs: int | None = None,
) -> Comparison:
    """Fit an old and a new model, and compare them with inference that accounts for the fitting.

    Parameters
    ----------
    old, new : list of column names, formula, Fixed, or scikit-learn estimator
        A list, or a formula such as ``"~ age + cr(bili, df=3)"``, is an unpenalised regression: logistic, or
        Cox's for a `Survival`. A formula is evaluated as code: do not pass an untrusted one. A `Fixed` is a
        published model's risks or points. An estimator or pipeline is cloned and receives all of X, missing values
        included; `with_columns` gives it columns of its own.
    X : DataFrame or 2-D array
        The predictors of both models.
    y : array-like, Binary or Survival
        The outcome of each row of ``X``. Weights and a prevalence are also used in fitting.
    validation : {"auto", "optimism", "cv", "apparent"}, splitter, or (X_test, y_test)
        ``"optimism"`` subtracts Harrell's bootstrap estimate of optimism from the apparent values. ``"cv"`` is
        repeated stratified 10-fold cross-validation; or pass your own splitter. ``"auto"`` is ``"optimism"``
        for regressions and fixed models with at least four events and non-events a term, and otherwise
        ``"cv"``. ``"apparent"`` scores the rows that were fitted. A pair is a held-out set.
    cutoffs : float, sequence, dict, CutoffsByGroup, OperatingPoint, or {"youden", "topleft", "f1", "event_rate"}
        The category boundaries, or a rule that selects one cut-off on the training rows only.
        ``{"old": 5, "new": 0.2}`` gives each model its own, as a score beside a risk model requires.
    %(min_change)s
    %(names)s
    method : {"auto", "wald", "bootstrap"} or Bootstrap
        Cross-validation takes ``"auto"`` only. Under ``"apparent"``, ``"auto"`` gives differences no interval
        or p-value, and the other methods give the classical ones.
    %(confidence_level)s
    %(pos_label)s
    %(nan_policy)s
    %(fitting_rng)s
    %(n_jobs)s

    Returns
    -------
    Comparison
        With the fitted ``models``, and ``likelihood_ratio`` if they are nested regressions.

    Raises
    ------
    %(input_errors)s
    ValueError
        If ``X`` lacks a column that a model requires, or a predictor is the outcome itself.
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> data = rc.datasets.load_leukemia()
    >>> old = ["wbc", "nodes"]
    >>> result = rc.compare_estimators(old, [*old, "consolidation"], data, data["died"])
    >>> result.likelihood_ratio
    Likelihood ratio test: 16.908 on 1 df, p = 3.92e-05
    """
    seed, held_out, labels = draw_seed(rng), _is_test_set(validation), check_names(names)
    options = check_options(method, confidence_level, seed=seed)
    change_threshold = check_min_change(min_change)
    check_n_jobs(n_jobs)
    models = {labels[0]: read_model("old", old, seed), labels[1]: read_model("new", new, seed)}
    scales = read_scales(dict(zip(SIDES, get_model_scales(models).values(), strict=True)), SIDES, change_threshold)
    rules = dict(zip(labels, parse_fitted_cutoffs("cutoffs", cutoffs, scales).values(), strict=True))
    scheme = (
        None
        if held_out
        else read_validation_request("validation", validation).resolve_for_models(
            "validation", models.values(), options
        )
    )
    datasets: dict[str, Any] = {"X": (X, y), "X_test": validation} if held_out else {"X": (X, y)}
    outcomes = as_outcomes([outcome for _, outcome in datasets.values()], pos_label)
    cohorts = [
        Cohort("", read_table(name, table), {DEFAULT_OUTCOME_NAME: outcome})
        for (name, (table, _)), outcome in zip(datasets.items(), outcomes, strict=True)
    ]
    cohorts = attach_cohort_groups(cohorts, cutoffs)
    config = ValidationConfig(labels[0], scheme, rules, change_threshold, options, options, nan_policy, seed, n_jobs)
    ((_, cohort),) = fit_models(models, cohorts, config, check_cohorts=True)[DEFAULT_OUTCOME_NAME].iter_cohorts()
    return cohort.compare(labels[1])


@fill_docstring
def compare_fitted_models(
    old: Any,
    new: Any,
    data: Any = None,
    *,
    horizon: float | None = None,
    validation: ValidationName | Splitter | tuple[Any, Any] = "auto",
    cutoffs: CutoffsLike = "youden",
    min_change: float = 0.0,
    names: tuple[str, str] = ("Old", "New"),
    method: Method | Bootstrap = "auto",
    confidence_level: float = 0.95,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
    rng: Any = 0,
    n_jobs: int | None = None,
) -> Comparison:
    """Compare two regressions that were fitted with statsmodels or lifelines.

    Each fit's terms, outcome, strata, offset, entry, weights, clusters and method for ties are read from it. It is
    refitted, checked against its own coefficients, and then evaluated as by `compare_estimators`.

    Parameters
    ----------
    old, new : fitted model
        Results of statsmodels' ``Logit``, binomial ``GLM`` or ``PHReg``, or fitted lifelines ``CoxPHFitter``
        objects. Both must be unpenalised, and fitted to the same rows.
    data : DataFrame, optional
        The rows to which a ``CoxPHFitter`` was fitted. A statsmodels result holds its own, and ignores this.
    horizon : float, optional
        The time at which the risks of Cox models are compared. Required for them.
    validation : {"auto", "optimism", "cv", "apparent"}, splitter, or (X_test, y_test)
        As in `compare_estimators`. ``X_test`` has the columns of both fits. For Cox models, ``y_test`` is a
        `Survival` with the same ``horizon``.
    cutoffs : float, sequence, dict, CutoffsByGroup, OperatingPoint, or {"youden", "topleft", "f1", "event_rate"}
        The category boundaries, or a rule that selects one cut-off on the training rows only.
    %(min_change)s
    %(names)s
    method : {"auto", "wald", "bootstrap"} or Bootstrap
        As in `compare_estimators`.
    %(confidence_level)s
    pos_label : label, optional
        The event's label in ``y_test``, unless it is 1.
    nan_policy : {"raise", "omit"}
        Whether missing values in ``X_test`` or ``y_test`` raise an error, or their rows are omitted.
    %(fitting_rng)s
    %(n_jobs)s

    Returns
    -------
    Comparison
        With the refitted ``models``, and ``likelihood_ratio`` if they are nested.

    Raises
    ------
    ValueError
        If a fit cannot be reproduced, as with a penalty, another link, no intercept or no convergence, or if the
        fits differ in their rows, outcome, weights, clusters or method for ties.
    TypeError
        If ``old`` or ``new`` is not a supported fit, or a ``CoxPHFitter`` has no ``data``.

    Examples
    --------
    >>> import riskcompare as rc
    >>> import statsmodels.formula.api as smf
    >>> data = rc.datasets.load_leukemia()
    >>> old = smf.logit("died ~ wbc + nodes", data).fit(disp=False)
    >>> new = smf.logit("died ~ wbc + nodes + consolidation", data).fit(disp=False)
    >>> rc.compare_fitted_models(old, new).likelihood_ratio
    Likelihood ratio test: 16.908 on 1 df, p = 3.92e-05
    """
    pair = translate_fits(old, new, data, horizon)
    if _is_test_set(validation):
        validation = pair.read_test_set(validation)
    result = compare_estimators(
        *pair.models,
        pair.table,
        pair.outcome,
        validation=validation,
        cutoffs=cutoffs,
        min_change=min_change,
        names=names,
        method=method,
        confidence_level=confidence_level,
        pos_label=pos_label,
        nan_policy=nan_policy,
        rng=rng,
        n_jobs=n_jobs,
    )
    return pair.restore_labels(result)


def _check_models(models: object, reference: object) -> str:
    if not isinstance(models, Mapping) or not all(isinstance(name, str) for name in models):
        raise TypeError("models must be a dict of estimators by name, as in {'XGBoost': model}.")
    if not models:
        raise ValueError("models must contain at least one model; got an empty dict.")
    return next(iter(models)) if reference is None else check_choice("reference", reference, models)


@fill_docstring
def validate(
    models: Mapping[str, Any],
    development: tuple[Any, Any],
    cohorts: Mapping[str, tuple[Any, Any]] | None = None,
    *,
    sites: str | ArrayLike | None = None,
    reference: str | None = None,
    internal: ValidationName | int | Splitter | None = "auto",
    cutoff: CutoffsLike = "youden",
    min_change: float = 0.0,
    method: Method | Bootstrap = "auto",
    confidence_level: float = 0.95,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
    rng: Any = 0,
    n_jobs: int | None = None,
) -> Study:
    """Validate models internally, then fit each once and evaluate it on other cohorts.

    To distribute the fits, call this inside ``joblib.parallel_config(backend="dask")``.

    Parameters
    ----------
    models : dict
        By name, each as in `compare_estimators`.
    development : (X, y)
        ``y`` is labels, a `Binary` or a `Survival`; or a dict or DataFrame of several, by name (see
        `outcomes_at`). For a `Survival`, regressions are Cox's, and classifiers are fitted to the status at the
        horizon, weighted for censoring.
    cohorts : dict of (X, y), optional
        The validation cohorts by name, with the same columns and outcomes. In a cohort without events, the
        measures that require events are NaN, with a note.
    sites : column name or array-like, optional
        The site of each development row, for internal-external validation: each site is a further cohort,
        predicted by models that were fitted to the other sites, at cut-offs selected there. The column is removed
        from every ``X``, so no model may name it.
    reference : str, optional
        The model that each other one is compared with; by default the first.
    internal : {"auto", "optimism", "cv", "apparent"}, int, splitter or None
        As ``validation`` in `compare_estimators`. A number is that many stratified random 80/20 splits, and
        None is no internal validation.
    cutoff : float, sequence, dict, CutoffsByGroup, OperatingPoint, or {"youden", "topleft", "f1", "event_rate"}
        A rule selects each model's cut-off on its training rows; it is then fixed for validation.
        A dict by model name gives each model its own, as a score beside a risk model requires.
    %(min_change)s
    method : {"auto", "wald", "bootstrap"} or Bootstrap
        For the validation cohorts and sites or, if there are none, for the internal validation.
    %(confidence_level)s
    %(pos_label)s
    %(nan_policy)s
    %(fitting_rng)s
    %(n_jobs)s

    Returns
    -------
    Study
        Each model's performance, and its comparison with the reference, by cohort and outcome.

    Raises
    ------
    %(input_errors)s
    ValueError
        If ``models`` is empty, ``reference`` is not one of its keys, or a cohort lacks a required column.
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> data = rc.datasets.load_leukemia()
    >>> first, rest = data[::2], data[1::2]
    >>> models = {"cells": ["wbc"], "cells and therapy": ["wbc", "consolidation"]}
    >>> study = rc.validate(models, (first, first["died"]), {"rest": (rest, rest["died"])})
    >>> study.to_frame()["cohort"].unique().tolist()
    ['internal', 'rest']
    """
    seed, reference_name = draw_seed(rng), _check_models(models, reference)
    options = check_options(method, confidence_level, seed=seed)
    check_n_jobs(n_jobs)
    site_column = sites if isinstance(sites, str) else None
    all_cohorts = read_cohorts(development, {} if cohorts is None else cohorts, pos_label, site_column)
    all_cohorts = attach_cohort_groups(all_cohorts, cutoff)
    is_internal_only = len(all_cohorts) == 1 and sites is None
    if internal is None and is_internal_only:
        raise ValueError("With internal=None and no cohorts or sites there is nothing to validate on.")
    parsed_models = {name: read_model(f"models[{name!r}]", model, seed) for name, model in models.items()}
    full_table = read_table("X", development[0])
    rows_by_site = {} if sites is None else read_sites(sites, full_table, all_cohorts, parsed_models.values())
    internal_options = options if is_internal_only else check_options("auto", confidence_level, seed=seed)
    scheme = (
        None
        if internal is None
        else read_validation_request("internal", internal).resolve_for_models(
            "internal", parsed_models.values(), internal_options
        )
    )
    min_change = check_min_change(min_change)
    rules = parse_fitted_cutoffs("cutoff", cutoff, read_scales(get_model_scales(parsed_models), models, min_change))
    config = ValidationConfig(
        reference_name, scheme, rules, min_change, internal_options, options, nan_policy, seed, n_jobs, is_study=True
    )
    final = fit_models(parsed_models, all_cohorts, config, check_cohorts=False)
    model_sets = fit_leave_one_site_out(final, all_cohorts[0], rows_by_site, config)
    counts = count_cohort_rows({outcome: model_set.cohort_rows for outcome, model_set in model_sets.items()})
    return build_study(model_sets, reference_name, counts=counts, sites=tuple(rows_by_site))
