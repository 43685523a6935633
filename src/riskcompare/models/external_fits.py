"""Read the training data of a statsmodels or lifelines fit from its attributes, without importing either library."""

import math
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np
lazy import pandas as pd

from ..arrays import Floats, Ints
from ..formatting import format_values

ALTERNATIVE_CALLS = (
    "Otherwise, pass formulas or scikit-learn estimators to compare_estimators(old, new, X, y), or both fits' risks "
    "on held-out rows to compare_models(y_test, risk_old, risk_new)."
)


class ExternalFit(NamedTuple):
    """A fit's training data. The frames have the same index."""

    name: str
    outcome: pd.DataFrame  # "event" and those that apply of "time", "entry", "trials", "weights" and "clusters"
    matrix: pd.DataFrame  # the design matrix, with positions as column labels if the user passed an array
    strata: pd.DataFrame
    offsets: pd.DataFrame
    source: pd.DataFrame  # the columns from which `formula` computed `matrix`
    term_names: tuple[str, ...]
    coefficients: Floats
    formula: str | None  # its right side
    efron: bool = True

    def take(self, rows: Any) -> ExternalFit:
        """Return the rows at the positions ``rows``."""
        values: list[Any] = [value.iloc[rows] if isinstance(value, pd.DataFrame) else value for value in self]
        return ExternalFit(*values)


def refuse_fit(name: str, reason: str) -> NoReturn:
    raise ValueError(f"{name} {reason} {ALTERNATIVE_CALLS}")


def _is_integer(values: Any) -> bool:
    return bool(np.allclose(values, np.rint(values), rtol=0, atol=1e-6))


def _read_binomial_outcome(name: str, fit: Any) -> dict[str, Any]:
    """Return each row's number of events and trials, sampling weight and cluster."""
    model, ones = fit.model, np.ones(len(fit.model.endog))
    labels = np.ravel(model.endog_names).tolist()
    if len(labels) > 1 and all(str(label).endswith("]") for label in labels) and np.all(model.n_trials == 1):
        refuse_fit(
            name,
            f"has a boolean or categorical outcome, so statsmodels modelled its first level, {labels[0]}, as the "
            "event. Fit it to a numeric outcome, with 1 for the event and 0 otherwise.",
        )
    trials, frequencies, weights = (
        ones * getattr(model, key, 1) for key in ("n_trials", "freq_weights", "var_weights")
    )
    if not _is_integer(model.endog * trials):  # The var_weights of proportions are their denominators.
        trials, weights = trials * weights, ones
    if not (_is_integer(trials) and _is_integer(model.endog * trials)):
        refuse_fit(name, "has proportions that are not counts of events over trials. Fit it to an outcome of 0 and 1.")
    trials, weights = (trials * frequencies, weights) if _is_integer(frequencies) else (trials, weights * frequencies)
    cov_type, clusters = fit.cov_type.lower(), None
    if cov_type == "cluster" and np.size(fit.cov_kwds["groups"]) == len(ones):
        clusters = np.ravel(fit.cov_kwds["groups"])
    elif not cov_type.startswith(("nonrobust", "hc", "eim", "oim")):
        refuse_fit(name, f"has cov_type={fit.cov_type!r}, but only independent rows or one-way clusters are supported.")
    elif trials.max() > 1 and (cov_type.startswith("hc") or fit.scale != 1):  # Both allow for overdispersion.
        clusters = np.arange(len(ones))
    return {"event": np.rint(model.endog * trials), "trials": np.rint(trials), "weights": weights, "clusters": clusters}


def _label_column(values: Any, default_label: str, source: pd.DataFrame) -> pd.DataFrame:
    """Return ``values``, whose name statsmodels discards, under the label of an equal column of ``source``."""
    if values is None:
        return source[[]]
    labels = (label for label, column in source.items() if column.notna().all() and np.array_equal(column, values))
    return pd.DataFrame({next(labels, default_label): np.asarray(values)}, source.index)


def _read_formula_data(fit: Any, rows: Ints, index: pd.Index) -> pd.DataFrame:
    """Return the ``rows`` of the formula's data, or no columns if they no longer give the fit's design matrix.

    statsmodels keeps a reference to the caller's DataFrame, which can be modified after the fit.
    """
    with suppress(Exception):  # The fit has no formula, or the formula, which is arbitrary code, raises.
        source, matrix = pd.DataFrame(fit.model.data.frame).iloc[rows], fit.model.exog
        rebuilt = fit._transform_predict_exog(source)[0][:, -matrix.shape[1] :]  # An unpickled PHReg adds a constant.
        if source.index.equals(index) and (abs(rebuilt - matrix) <= 1e-9 * abs(matrix).max(axis=0)).all():
            return source
    return pd.DataFrame(index=index)


def _read_statsmodels_fit(name: str, fit: Any) -> ExternalFit:
    model, result_type = fit.model, type(fit).__name__
    if result_type.startswith(("L1", "Regularized")) or hasattr(fit, "regularized") or hasattr(fit, "constraints"):
        refuse_fit(name, "is from fit_regularized or fit_constrained, so it cannot be reproduced. Use fit().")
    if type(model).__name__ == "GLM":
        family, link = type(model.family).__name__, type(model.family.link).__name__
        if (family, link.lower()) != ("Binomial", "logit"):
            refuse_fit(name, f"has the {family} family and the {link} link. Fit it with family=Binomial(), a logit.")
    if model.exog is None:
        refuse_fit(name, "has no design matrix, as after remove_data(). Refit it, and save it with its data.")
    if is_cox := type(model).__name__ == "PHReg":
        outcome = {"event": model.status, "time": model.endog, "entry": model.entry, "clusters": fit.groups}
        if model.entry is not None and np.isin(model.entry, model.endog[model.status == 1]).any():
            refuse_fit(
                name,
                "has entry times equal to event times, at which PHReg, unlike R and lifelines, counts the entering row "
                "as at risk. Add a small fraction of the time unit to entry, or fit it with lifelines.",
            )
    else:
        outcome = _read_binomial_outcome(name, fit)
    dropped_rows = getattr(model.data, "missing_row_idx", [])
    rows = np.delete(np.arange(len(model.exog) + len(dropped_rows)), dropped_rows)
    index = pd.Index(rows if model.data.row_labels is None else model.data.row_labels)
    source, formula = _read_formula_data(fit, rows, index), getattr(model, "formula", None)
    return ExternalFit(
        name,
        pd.DataFrame({key: np.asarray(values) for key, values in outcome.items() if values is not None}, index),
        pd.DataFrame(model.exog, index, pd.DataFrame(model.data.orig_exog).columns, dtype=float),
        _label_column(getattr(model, "strata", None), "strata", source),
        _label_column(getattr(model, "offset", None), "offset", source),
        source,
        tuple(map(str, model.exog_names)),
        np.asarray(fit.params),
        formula.partition("~")[2] if isinstance(formula, str) else None,
        efron=not is_cox or model.ties == "efron",
    )


def _is_training_data(fit: Any, source: pd.DataFrame) -> bool:
    """Return whether ``source`` has the lifelines fit's times, events and log likelihood, in any row order."""
    with suppress(Exception):  # lifelines and its formula raise various errors for missing values and changed types.
        events = source[fit.event_col] if fit.event_col else True
        outcomes = (events, source[fit.duration_col]), (fit.event_observed, fit.durations)
        has_same_outcomes = np.array_equal(*(np.sort(np.where(event, 1, -1) * time) for event, time in outcomes))
        return has_same_outcomes and math.isclose(fit.score(source) * len(source), fit.log_likelihood_, rel_tol=1e-10)
    return False


def _read_lifelines_fit(name: str, fit: Any, data: Any) -> ExternalFit:
    if np.any(fit.penalizer):
        refuse_fit(name, f"has penalizer={fit.penalizer}, so it cannot be reproduced. Fit it with penalizer=0.")
    if (baseline := fit.baseline_estimation_method) != "breslow":
        refuse_fit(name, f"has baseline_estimation_method={baseline!r}, a parametric model. Fit it with 'breslow'.")
    if not isinstance(data, pd.DataFrame):
        raise TypeError(
            f"{name} is a CoxPHFitter, which stores no predictors, so data must be the pandas DataFrame to which it "
            f"was fitted; got {type(data).__name__}."
        )
    source = data if len(data) == len(fit.durations) else data[data.index.isin(fit.durations.index)]
    keys = ("event", "time", "entry", "weights", "clusters")
    labels = (fit.event_col, fit.duration_col, fit.entry_col, fit.weights_col, fit.cluster_col)
    outcome_labels = {key: label for key, label in zip(keys, labels, strict=True) if label is not None}
    strata = [] if fit.strata is None else fit.strata if isinstance(fit.strata, list) else [fit.strata]
    predictors = fit.regressors.mappings["beta_"]
    required = [*outcome_labels.values(), *strata, *(predictors.required_variables if fit.formula else predictors)]
    if missing := [label for label in required if label not in data]:
        raise ValueError(f"data lacks the columns {format_values(missing)}, to which {name} was fitted.")
    if not _is_training_data(fit, source):
        raise ValueError(
            f"data ({len(data):,} rows) does not contain the {len(fit.durations):,} rows to which {name} was fitted, "
            "with the same values and index. Fit both models to the same DataFrame, and pass it unmodified as data."
        )
    outcome = pd.DataFrame({"event": 1} | {key: source[label] for key, label in outcome_labels.items()})
    weights = outcome.get("weights", 1)
    if np.any(weights != 1) and _is_integer(weights) and not (fit.robust or fit.cluster_col):
        refuse_fit(
            name,
            f"has integers in weights_col={fit.weights_col!r}, and robust=False. If they are sampling weights, fit it "
            "with robust=True. If they are counts, fit it to data.loc[data.index.repeat(counts)] without weights.",
        )
    matrix = fit.regressors.transform_df(source.reset_index(drop=True))["beta_"].set_axis(source.index)
    terms, coefficients = tuple(map(str, matrix.columns)), fit.params_.to_numpy()
    return ExternalFit(name, outcome, matrix, source[strata], source[[]], source, terms, coefficients, fit.formula)


def read_external_fit(name: str, fit: Any, data: Any) -> ExternalFit:
    """Return the training data of ``fit``. Types must match exactly, since subclasses such as GEE are other models."""
    type_name, model_type_name = type(fit).__name__, type(getattr(fit, "model", None)).__name__
    if type_name == "CoxPHFitter" and hasattr(fit, "params_"):
        return _read_lifelines_fit(name, fit, data)
    if model_type_name in ("Logit", "GLM", "PHReg"):
        return _read_statsmodels_fit(name, fit)
    if type_name in ("Logit", "GLM", "PHReg", "CoxPHFitter"):
        raise TypeError(f"{name} is an unfitted {type_name}. Pass the result of its fit().")
    raise TypeError(
        f"{name} must be a fit of statsmodels' Logit, binomial GLM or PHReg, or of lifelines' CoxPHFitter; got "
        f"{type_name}{'' if model_type_name == 'NoneType' else f' of {model_type_name}'}. {ALTERNATIVE_CALLS}"
    )
