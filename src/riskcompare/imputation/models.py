"""Pooling of the models fitted to each imputed data set.

Regressions whose terms are coded identically in every imputation are pooled by Rubin's rules.
Other models are stored as an ensemble that averages their risks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from ..arrays import Floats
from ..docstrings import fill_docstring
from ..inference.rubin import apply_rubin_rules, average_imputations, pool_hypothesis_tests
from ..models.encoding import FactorCoding
from ..models.fixed import FittedFixed
from ..models.regression import FittedRegression
from ..regression.fit import BaselineHazard, RegressionParameters
from ..results import HypothesisTest
from ..results.base import values_equal
from ..stored import stored
from .consistency import require_same


@fill_docstring
@stored("AveragedModel")
@dataclass(frozen=True, repr=False)
class AveragedModel:
    """The fits to each imputed data set, which predict by the mean of their risks.

    `pool` gives this for estimators, `Fixed` and penalised models, and for regressions whose terms differ between
    imputations, as do those of a spline whose knots are quantiles of an imputed column.

    Attributes
    ----------
    models : tuple
        The fitted model of each imputation.
    horizon : float or None
        The default of `predict_risk`.
    coefficients : pandas.DataFrame
        For regressions and recalibrated `Fixed` models, the pooled coefficients.
    recalibration_test : HypothesisTest or None
        For `Fixed` models, the pooled test of the recalibration.

    Examples
    --------
    %(example_data)s
    >>> fits = [rc.compare_estimators(["wbc"], list(X), X, y, validation="apparent").models.new] * 2
    >>> len(rc.AveragedModel(tuple(fits)).models)
    2
    """

    models: tuple[Any, ...] = field(compare=False)

    @property
    def horizon(self) -> float | None:
        """The horizon of the outcome to which the models were fitted."""
        return getattr(self.models[0], "horizon", None)

    @fill_docstring
    def predict_risk(self, X: Any, horizon: float | None = None, *, entry: ArrayLike | None = None) -> Floats:
        """Return the mean of the models' predicted risks.

        Parameters
        ----------
        %(prediction_X)s
        %(horizon)s
        entry : array-like, optional
            Each row's entry, for Cox regressions whose outcome had one.

        Returns
        -------
        %(returns_risks)s

        Raises
        ------
        %(prediction_error)s

        Examples
        --------
        %(example_data)s
        >>> fit = rc.compare_estimators(["wbc"], list(X), X, y, validation="apparent").models.new
        >>> rc.AveragedModel((fit, fit)).predict_risk(X).shape
        (50,)
        """
        options = {} if entry is None else {"entry": entry}
        return average_imputations([model.predict_risk(X, horizon, **options) for model in self.models])

    @fill_docstring
    def predict_proba(self, X: Any) -> Floats:
        """Return the mean class probabilities, for the classifiers of `Study.estimators`.

        Parameters
        ----------
        %(prediction_X)s

        Returns
        -------
        numpy.ndarray
            One row for each row of ``X``, and one column for each class.

        Raises
        ------
        AttributeError
            If the models have no ``predict_proba``.

        Examples
        --------
        %(example_data)s
        >>> from sklearn.linear_model import LogisticRegression
        >>> fits = tuple(LogisticRegression().fit(X[start::2], y[start::2]) for start in (0, 1))
        >>> rc.AveragedModel(fits).predict_proba(X).shape
        (50, 2)
        """
        return average_imputations([model.predict_proba(X) for model in self.models])

    @property
    def coefficients(self) -> pd.DataFrame:
        """As for a `FittedRegression`; NaN for terms whose meaning differs between imputations.

        To pool a spline's too, give its knots and bounds.
        """
        if not self._regressions:
            raise AttributeError("Only unpenalised regressions have pooled coefficients; the fits are in .models.")
        return _pool_coefficients(self._regressions).coefficients

    @property
    def _regressions(self) -> list[Any]:
        """The models' coefficient tables; empty unless all are fits of one unpenalised regression."""
        fits: list[Any] = [getattr(model, "coefficient_model", model) for model in self.models]
        is_poolable = all(type(fit) is FittedRegression and fit.description == fits[0].description for fit in fits)
        return fits if is_poolable else []

    @property
    def recalibration_test(self) -> HypothesisTest | None:
        """The `FittedFixed.recalibration_test` of the models, pooled by D2."""
        tests: list[Any] = [getattr(model, "recalibration_test", None) for model in self.models]
        return pool_hypothesis_tests(tests) if all(tests) else None

    def __repr__(self) -> str:
        title = f"AveragedModel({len(self.models)} imputations)"
        if not self._regressions:
            return title
        pooled: Any = _pool_coefficients(self._regressions)
        if isinstance(first := self.models[0], FittedFixed):
            pooled = replace(first, coefficient_model=pooled, recalibration_test=self.recalibration_test)
        return f"{title}, with coefficients pooled by Rubin's rules\n\n{pooled!r}"


def _get_coding_signature(coding: FactorCoding) -> tuple[Any, ...]:
    """Return the attributes that define a factor's columns; level frequencies are excluded."""
    return (coding.state, coding.levels, coding.contrasts)


def _find_recoded_factors(models: Sequence[FittedRegression]) -> set[int]:
    """Return the indices of the factors whose coding differs between imputations."""
    by_factor = enumerate(zip(*(model.encoding.codings for model in models), strict=True))
    return {
        i
        for i, codings in by_factor
        if not all(values_equal(*map(_get_coding_signature, (codings[0], coding))) for coding in codings)
    }


def _find_incomparable_terms(models: Sequence[FittedRegression]) -> set[str]:
    """Return the terms that use, or interact with, a recoded basis or set of levels.

    Single-column factors such as ``scale(x)`` are excluded: their coefficients are comparable.
    """
    encoding = models[0].encoding
    recoded_factors = {i for i in _find_recoded_factors(models) if len(encoding.codings[i].suffixes) > 1}
    factors = [{i for i, _ in block} for block in encoding.blocks]
    affected = set().union(*(block_factors for block_factors in factors if block_factors & recoded_factors))
    blocks = tuple(
        block for block, block_factors in zip(encoding.blocks, factors, strict=True) if block_factors & affected
    )
    return {"Intercept", *encoding._replace(blocks=blocks).get_column_names()} if recoded_factors else set()


def _pool_coefficients(models: Sequence[FittedRegression]) -> FittedRegression:
    tables = [model.coefficients for model in models]
    labels = [name for name in ("cause", "term") if name in tables[0]]
    rows = tables[0][labels]
    tables = [rows.merge(table, how="left", on=labels) for table in tables]
    estimates, errors = (np.array([table[name] for table in tables]) for name in ("estimate", "se"))
    estimates[:, rows["term"].isin(_find_incomparable_terms(models))] = np.nan
    pooled = apply_rubin_rules(estimates, errors**2, float(np.min(models[0].df)))
    return models[0].with_estimates(pooled.estimate, np.sqrt(pooled.variance), pooled.df)


def _average_baselines(equations: Sequence[RegressionParameters], centre: Floats) -> BaselineHazard:
    """Return the mean over imputations of the hazard at the term values ``centre``."""
    baselines = [equation.baseline for equation in equations if equation.baseline is not None]
    time_keys = np.unique(np.concatenate([baseline.time_keys for baseline in baselines]))
    increments = np.zeros((len(centre), len(time_keys)))
    for equation, baseline in zip(equations, baselines, strict=True):
        shift = np.nansum(equation.coefficients * (centre - equation.centre), axis=1)
        relative_hazard = np.exp(equation.predictor_at_centre + shift)[:, None]
        increments[:, time_keys.searchsorted(baseline.time_keys)] += baseline.increments * relative_hazard
    return baselines[0].replace_increments(time_keys, increments / len(equations))


def _can_pool_coefficients(models: Sequence[Any]) -> bool:
    if not all(type(model) is FittedRegression for model in models) or _find_recoded_factors(models):
        return False
    structures = [(model.strata and model.strata.labels, [c.state for c in model._codings]) for model in models]
    if not all(values_equal(structure, structures[0]) for structure in structures):
        return False
    inestimable = [np.isnan(model.equation.coefficients) for model in models]
    return all(np.array_equal(mask, inestimable[0]) for mask in inestimable)


def pool_models(models: Sequence[Any]) -> FittedRegression | AveragedModel:
    require_same("models", [getattr(model, "description", None) for model in models])
    if not _can_pool_coefficients(models):
        return AveragedModel(tuple(models))
    equations = [model.equation for model in models]
    if all(equation == equations[0] for equation in equations):
        return models[0]
    pooled = _pool_coefficients(models)
    if pooled.equation.baseline is None:
        return pooled
    by_row = zip(*(model.hazard_tests for model in models), strict=False)  # Empty if a model has none.
    hazard_tests = tuple((rows[0][0], rows[0][1], pool_hypothesis_tests([row[2] for row in rows])) for rows in by_row)
    pooled = replace(pooled, hazard_tests=hazard_tests)
    centre = average_imputations([equation.centre for equation in equations])
    baseline, at_centre = _average_baselines(equations, centre), np.zeros(len(centre))
    equation = replace(pooled.equation, centre=centre, predictor_at_centre=at_centre, baseline=baseline)
    if ranges := [model.time_ranges for model in models if model.time_ranges is not None]:
        pooled = replace(pooled, time_ranges=np.vstack([np.max(ranges, axis=0)[0], np.min(ranges, axis=0)[1:]]))
    return replace(pooled, equation=equation, last_time=min(m.last_time for m in models))
