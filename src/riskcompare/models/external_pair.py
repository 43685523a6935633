"""Translate two external fits into `Regression` models on one table, and check that refitting reproduces them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from ..arrays import Floats
from ..data.columns import is_categorical, is_missing
from ..data.outcomes import Binary, Outcome
from ..data.survival import Survival
from ..data.table import Table, read_table
from ..formatting import format_values
from ..regression.predictor import build_basis
from ..results import Comparison, Pair
from .encoding import FactorCoding, fit_encoding
from .expressions import Factor
from .external_fits import ExternalFit, read_external_fit, refuse_fit
from .regression import Regression

# Twice the log likelihood below its maximum is the squared distance from it in standard errors, in any basis. The
# limit is a convention: its square bounds the change in a likelihood ratio statistic, and is below the printed 0.001.
_MAX_STANDARD_ERRORS = 0.03
_MAX_TRIALS = 10_000_000
_CONVERGENCE_ADVICE = "Refit it until it converges: raise maxiter, change its method, or rescale its columns."


@dataclass(frozen=True)
class _NewColumn:
    """The key of a column of the new fit, where the old fit has other values under the same label."""

    label: Any


def _declare_text_levels(frame: pd.DataFrame) -> pd.DataFrame:
    """Return ``frame`` with text such as "NA" as a level, as the fits read it, and not as a missing value."""
    text = frame.select_dtypes(["object", "string"])
    return frame.astype({key: "category" for key, x in text.items() if (is_missing(x) & x.notna()).any()})


def _encode_partition(frame: pd.DataFrame) -> list[int]:
    return pd.MultiIndex.from_frame(frame).factorize()[0].tolist() if frame.shape[1] else []


def _normalize_outcome(outcome: pd.DataFrame) -> dict[str, Any]:
    """Return the columns as arrays, with clusters as codes, and without those that have no effect."""
    columns = {key: pd.factorize(x)[0] if key == "clusters" else x.to_numpy(float) for key, x in outcome.items()}
    defaults = {"entry": 0, "weights": 1, "trials": 1}
    return {str(key): x for key, x in columns.items() if key not in defaults or (x != defaults[key]).any()}


def _find_differing_columns(old: ExternalFit, new: ExternalFit) -> list[str]:
    """Return the outcome's columns that differ, and the shared columns that have the same values in another order."""
    outcomes = _normalize_outcome(old.outcome), _normalize_outcome(new.outcome)
    labels = [key for key in outcomes[0] | outcomes[1] if not np.array_equal(*(x.get(key, ()) for x in outcomes))]
    left, right = (dict(fit.source.items()) | dict(fit.matrix.items()) for fit in (old, new))
    for label in (key for key in left if isinstance(key, str) and key in right):
        columns = (x.astype(float if x.dtype.kind in "biuf" else str) for x in (left[label], right[label]))
        hashes = [pd.util.hash_pandas_object(column, index=False) for column in columns]
        if not np.array_equal(*hashes) and np.array_equal(*np.sort(hashes)):
            labels.append(label)
    return labels


def _align_rows(old: ExternalFit, new: ExternalFit) -> ExternalFit:
    """Return ``new`` in the row order of ``old``, paired by label or, if an index is the default one, by position."""
    left, right = old.outcome.index, new.outcome.index
    candidates = [new] if left.equals(right) or any(x.equals(pd.RangeIndex(len(x))) for x in (left, right)) else []
    if right.is_unique and left.is_unique and left.isin(right).all():
        candidates.insert(0, new.take(right.get_indexer(left)))
    if len(left) != len(right) or not candidates:
        raise ValueError(
            f"old and new were fitted to different rows ({len(left):,} and {len(right):,}), as when a marker has "
            "missing values. Fit both to data.dropna(subset=columns), with the columns of both models, or fit both "
            "to each imputed data set and pass the comparisons to pool."
        )
    for candidate in candidates:
        if not (labels := _find_differing_columns(old, candidate)):
            return candidate
    raise ValueError(
        f"old and new differ in their rows' {format_values(labels)}. Fit both to the same rows, in the same order "
        "or under the same index, with the same outcome, entry, weights and clusters."
    )


def _expand_trials(fit: ExternalFit) -> ExternalFit:
    """Return ``fit`` with one row for each binomial trial."""
    if "trials" not in _normalize_outcome(fit.outcome):
        return fit
    trials = fit.outcome["trials"].to_numpy(int)
    if trials.sum() > _MAX_TRIALS:
        refuse_fit(
            fit.name, f"has {trials.sum():,} trials, over {_MAX_TRIALS:,}. Pass sampling weights as var_weights."
        )
    fit = fit.take(np.repeat(np.arange(len(trials)), trials))
    trial_indices = np.arange(trials.sum()) - np.repeat(trials.cumsum() - trials, trials)
    return fit._replace(outcome=fit.outcome.assign(event=trial_indices < fit.outcome["event"].to_numpy(), trials=1))


def _build_outcome(fit: ExternalFit, horizon: float | None) -> Outcome:
    columns = _normalize_outcome(fit.outcome)
    if ("time" in columns) == (horizon is None):
        raise ValueError(
            "horizon is required for Cox models: it is the time at which risks are compared, in the units of the fits."
            if horizon is None
            else f"horizon applies to Cox models only; got horizon={horizon!r} with logistic models."
        )
    if other_codes := ", ".join(f"{code:g}" for code in np.setdiff1d(columns["event"], (0, 1))):
        raise ValueError(
            f"old and new have the status codes {other_codes}, which lifelines reads as events and "
            "PHReg as censored. Fit both to a status of 0 and 1. For competing events, pass "
            "Survival(time, status, event=, competing=, horizon=) to compare_estimators."
        )
    if columns.keys() >= {"entry", "clusters"}:
        rows = pd.DataFrame(columns).sort_values("entry")
        gaps = (rows["entry"] - rows.groupby("clusters")["time"].shift()).dropna()
        if len(gaps) and (gaps == 0).all():
            raise ValueError(
                "Each cluster of old and new has consecutive (entry, exit] rows, as for time-varying covariates, which "
                "give no absolute risk. Fit both to one row a subject, at a landmark time."
            )
    design: dict[str, Any] = {"sample_weight": columns.get("weights"), "groups": columns.get("clusters")}
    if horizon is None:
        return Binary(columns["event"], **design)
    return Survival(columns["time"], columns["event"], horizon=horizon, entry=columns.get("entry"), **design)


def _compute_rank(*blocks: Floats) -> int:
    """Return the rank of a constant and ``blocks``, each of shape (terms, rows)."""
    return len(build_basis(np.vstack(blocks), np.ones(blocks[0].shape[1], dtype=bool)).retained_indices)


def _translate_terms(fit: ExternalFit, outcome: Outcome) -> tuple[Regression, pd.DataFrame]:
    """Return the fit's formula if it spans the design matrix here too, or else that matrix's columns; and its table."""
    matrix = fit.matrix.to_numpy(float).T
    if fit.formula:
        table = Table("data", fit.source)
        try:
            model = Regression.from_formula(fit.name, f"~ {fit.formula}")
            model.check_inputs([table], outcome)
            x = fit_encoding(fit.name, model.terms, table)[0].encode_table(table)
            if _compute_rank(x) == _compute_rank(matrix) == _compute_rank(x, matrix):
                return model, fit.source[list(dict.fromkeys(key for f in model._factors for key in f.features))]
        except ValueError, TypeError:  # The formula uses the caller's functions or variables.
            pass
    is_term = np.ptp(matrix, axis=1) > 0
    table, names = fit.matrix.loc[:, is_term], np.array(fit.term_names, dtype=object)[is_term].tolist()
    terms = tuple((Factor(name, (label,)),) for name, label in zip(names, table.columns, strict=True))
    return replace(Regression.from_columns(fit.name, names), terms=terms, is_column_list=False), table


def _check_reproduced(fit: ExternalFit, model: Regression, table: Table, outcome: Outcome) -> None:
    matrix, refit = fit.matrix.to_numpy(float), model.fit(table, outcome).training_fit
    if outcome.follow_up is None and not np.allclose(matrix @ np.linalg.lstsq(matrix, np.ones(len(matrix)))[0], 1):
        refuse_fit(fit.name, "has no intercept, which a risk model needs. Use sm.add_constant(X), or omit '- 1'.")
    if not np.isfinite(fit.coefficients).all():
        refuse_fit(fit.name, f"has coefficients that are not finite. {_CONVERGENCE_ADVICE}")
    assert refit is not None
    values = (matrix @ fit.coefficients + fit.offsets.to_numpy(float).sum(axis=1))[outcome.build_design()[1]]
    maximum, supplied = refit.predictors[0].family.log_likelihood(np.array([refit.predictors[0].values, values]))
    if not (distance := np.sqrt(2 * abs(maximum - supplied))) <= _MAX_STANDARD_ERRORS:
        refuse_fit(
            fit.name,
            f"has coefficients {distance:.2g} standard errors from those of a refit; the limit is "
            f"{_MAX_STANDARD_ERRORS}. {_CONVERGENCE_ADVICE}",
        )


def _restore_model_labels(model: Any, fit: ExternalFit) -> Any:
    """Return the fitted ``model`` with the column labels of ``fit`` and, as in patsy, bases numbered from 0."""
    ignored_characters = str.maketrans("", "", " '\"")
    term_names = ":".join(fit.term_names).translate(ignored_characters)

    def restore_coding(coding: FactorCoding) -> FactorCoding:
        features = tuple(key.label if isinstance(key, _NewColumn) else key for key in coding.factor.features)
        first_name = f"{coding.factor.name}[0]".translate(ignored_characters)
        if len(coding.suffixes) > 1 and not coding.levels and first_name in term_names:
            suffixes = tuple(f"[{i}]" for i in range(len(coding.suffixes)))
            coding = coding._replace(suffixes=suffixes, reduced_suffixes=coding.reduced_suffixes and suffixes[1:])
        return coding._replace(factor=coding.factor._replace(features=features))

    parts = {key: part for key in ("encoding", "strata", "offsets") if (part := getattr(model, key))}
    parts = {key: part._replace(codings=tuple(map(restore_coding, part.codings))) for key, part in parts.items()}
    return replace(model, **parts)


class TranslatedPair(NamedTuple):
    fits: tuple[ExternalFit, ExternalFit]
    models: tuple[Regression, Regression]
    table: pd.DataFrame
    outcome: Outcome

    def read_test_set(self, validation: Any) -> tuple[Any, Any]:
        """Return the pair (X_test, y_test). Raise unless it has the columns and the type of outcome of both models."""
        if isinstance(validation[1], Survival) != isinstance(self.outcome, Survival):
            raise TypeError("y_test must be Survival(time, status, horizon=) for Cox models, and binary otherwise.")
        table = read_table("X_test", validation[0])
        keys = [key for model in self.models for factor in model._factors for key in factor.features]
        if conflicts := [key.label for key in keys if isinstance(key, _NewColumn)]:
            refuse_fit(
                "X_test",
                f"is ambiguous: the fits have different values in the columns {format_values(conflicts)}. Fit "
                "them to DataFrames with distinct column names.",
            )
        for fit in self.fits:
            for label, column in fit.matrix.items():
                is_constant = isinstance(label, int) and (column == 1).all()
                if is_constant and not (label in table and np.all(table.get_column(label) == 1)):
                    raise ValueError(
                        f"X_test lacks the constant that {fit.name}'s array has in column {label}. Pass "
                        "sm.add_constant(X_test), with the columns in the order of the fits."
                    )
        if missing := [key for key in dict.fromkeys(keys) if key not in table]:
            refuse_fit("X_test", f"lacks the fits' columns {format_values(missing)}. Add them under these labels.")
        X, y = validation
        if isinstance(X, pd.DataFrame):
            X = X.astype({key: "category" for key in keys if is_categorical(self.table[key])})
        return X, y

    def restore_labels(self, result: Comparison) -> Comparison:
        """Return ``result`` with models that have the labels of their own fits."""
        assert result.models is not None
        old, new = map(_restore_model_labels, (result.models.old, result.models.new), self.fits, strict=True)
        apparent = result.apparent and self.restore_labels(result.apparent)
        return replace(result, models=Pair(old=old, new=new), apparent=apparent)


def translate_fits(old_fit: Any, new_fit: Any, data: Any, horizon: float | None) -> TranslatedPair:
    old, new = read_external_fit("old", old_fit, data), read_external_fit("new", new_fit, data)
    if old_fit is new_fit and hasattr(old_fit, "params_"):
        raise ValueError(
            "old and new are the same object. CoxPHFitter.fit returns the fitter itself, so use a separate "
            "CoxPHFitter() for each model."
        )
    if ("time" in old.outcome) != ("time" in new.outcome):
        refuse_fit("old", "and new must both be logistic or both be Cox models; got one of each.")
    old, new = (
        fit._replace(source=_declare_text_levels(fit.source), strata=_declare_text_levels(fit.strata))
        for fit in (old, new)
    )
    old, new = _expand_trials(old), _expand_trials(_align_rows(old, new))
    outcome, models, columns = _build_outcome(old, horizon), [], dict[Any, Any]()
    if old.efron != new.efron and old.outcome["time"][old.outcome["event"] == 1].duplicated().any():
        refuse_fit("old", "and new differ in their method for tied times. Fit PHReg with ties='efron'.")
    if _encode_partition(old.strata) == _encode_partition(new.strata):
        new = new._replace(strata=old.strata)

    def add_factors(factors: Iterable[Factor], frame: pd.DataFrame) -> tuple[Factor, ...]:
        """Add the columns of ``frame`` to the shared table, and return ``factors`` with their keys in it."""
        keys = {}
        for label, column in frame.items():
            existing = columns.get(label, column)
            is_equal = np.array_equal(existing, column) and is_categorical(existing) == is_categorical(column)
            keys[label] = label if is_equal or label not in columns else _NewColumn(label)
            columns.setdefault(keys[label], column.array)
        return tuple(factor._replace(features=tuple(map(keys.get, factor.features))) for factor in factors)

    for fit in (old, new):
        model, table = _translate_terms(fit, outcome)
        factors = dict(zip(model._factors, add_factors(model._factors, table), strict=True))
        strata = add_factors((Factor(str(key), (key,), is_categorical=True) for key in fit.strata), fit.strata)
        offsets = add_factors((Factor(str(key), (key,)) for key in fit.offsets), fit.offsets)
        terms = tuple(tuple(factors[factor] for factor in term) for term in model.terms)
        models.append(replace(model, terms=terms, strata=strata, offsets=offsets, efron=new.efron))
    columns = {label: column.array for fit in (old, new) for label, column in fit.source.items()} | columns
    table = pd.DataFrame(columns, old.outcome.index)
    for fit, model in zip((old, new), models, strict=True):
        _check_reproduced(fit, model, Table("data", table), outcome)
    return TranslatedPair((old, new), (models[0], models[1]), table, outcome)
