"""A published model's risks as a `Model`, unchanged or recalibrated.

With p the published risk, recalibration fits logit(risk) = a + b logit(p) or, for follow-up, a
Cox model on log(-log(1 - p)). "intercept" holds b at 1, and "slope" estimates it. With competing
events p is a cumulative incidence, so -log(1 - p) is a cumulative subdistribution hazard, and the
model is Fine and Gray's. Both are fitted to the follow-up until the horizon of p: unless the
hazards are proportional, later events would bias b even for the true risks. ``add`` appends
terms to either model.

References
----------
Steyerberg EW et al. (2004). Validation and updating of predictive logistic regression models.
Statistics in Medicine 23, 2567-2586.
van Houwelingen HC (2000). Validation, calibration, revision and combination of prognostic survival
models. Statistics in Medicine 19, 3401-3415.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import logit
lazy import pandas as pd

from .. import formatting as fmt
from ..arguments import RecalibrationMode, Scale, check_choice, check_number, get_choices, reject_external_fit
from ..arrays import Floats, Ints
from ..data.columns import Column
from ..data.design import CENSORED, EVENT, Design
from ..data.features import format_feature_name
from ..data.outcomes import Outcome
from ..data.table import Table, read_table
from ..data.validation import build_scale_notes, check_risks_increase, read_scores
from ..docstrings import fill_docstring
from ..inference.options import InferenceOptions
from ..messages import Note
from ..regression.baseline_variance import estimate_log_cumulative_hazard
from ..regression.fit import Refits, RegressionFit, RegressionParameters, fit_terms
from ..regression.nested_test import compute_recalibration_test, compute_residual_df
from ..regression.predictor import FineGrayFamily
from ..report.labels import format_test
from ..results import HypothesisTest, Result, frozen
from ..results.base import freeze_mappings
from ..results.settings import ModelDescription
from ..stored import stored
from .encoding import Encoding, FactorCoding, find_complete_factor_rows, fit_encoding
from .expressions import Factor
from .model import Refittable
from .regression import FittedRegression, Regression, check_target_leakage, resolve_horizon


@fill_docstring
@stored("Fixed")
@dataclass(frozen=True)
class Fixed:
    """A model whose risks are in a column of X, such as a risk calculator. It is never refitted.

    Parameters
    ----------
    column : column name, or dict of them by horizon
        Holds each row's risk, from 0 to 1. A risk is for one horizon, so outcomes at several need a column for
        each.
    recalibrate : {None, "intercept", "slope"}
        Fits the overall level of risk, or the level and the slope, on the training rows: on the logit, or for a
        `Survival` in a Cox model on log(-log(1 - risk)) of the follow-up until the horizon, which with competing
        events is a Fine-Gray model. Risks of exactly 0 or 1 then raise ValueError.
    add : str, optional
        A formula of terms to add to the recalibration, such as ``"~ marker"``, without ``strata()`` or ``offset()``.
        The model is nested with the same `Fixed` without ``add``.
    scale : {"risk", "score"}, default "risk"
        ``"score"`` accepts any finite numbers, such as points, where higher means a higher risk. A score has no
        calibration, Brier score or net benefit, has cut-offs on its own scale, and may serve several outcomes.

    Raises
    ------
    ValueError
        If ``recalibrate`` or ``scale`` has an invalid value, a score is to be recalibrated, or ``add`` lacks
        ``recalibrate``.
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> rc.Fixed({5: "risk_5y", 10: "risk_10y"}, recalibrate="intercept")
    Fixed(column={5: 'risk_5y', 10: 'risk_10y'}, recalibrate='intercept', add=None, scale='risk')
    """

    column: Any
    recalibrate: RecalibrationMode | None = None
    add: str | None = None
    scale: Scale = "risk"

    def __post_init__(self) -> None:
        reject_external_fit("column", self.column)
        if self.add is not None and not (isinstance(self.add, str) and "~" in self.add):
            raise TypeError(f"add must be a formula such as '~ marker'; got {self.add!r}.")
        if self.add is not None and self.recalibrate is None:
            raise ValueError(
                f"add={self.add!r} needs recalibrate='intercept' or 'slope'; got None. Without a fitted intercept, "
                "the model would depend on the origin of the added terms."
            )
        if check_choice("scale", self.scale, get_choices(Scale)) == "score" and self.recalibrate is not None:
            raise ValueError(
                f"recalibrate={self.recalibrate!r} requires scale='risk'. To turn a score into risks, fit a regression "
                f"on its column: [{self.column!r}]."
            )
        if self.recalibrate is not None:
            check_choice("recalibrate", self.recalibrate, get_choices(RecalibrationMode))
        if isinstance(self.column, Mapping):
            object.__setattr__(self, "column", dict(self.column))
            for horizon in self.column:
                check_number("Each key of column, a horizon,", horizon)
        if not _get_risk_columns(self) or not all(isinstance(c, Hashable) for c in _get_risk_columns(self)):
            raise TypeError(
                "column must be the name of a column of X, or a dict of names by horizon; got "
                f"{type(self.column).__name__}. Put the risks in X, and pass their name."
            )


def _get_risk_columns(spec: Fixed) -> list[Any]:
    return list(spec.column.values()) if isinstance(spec.column, dict) else [spec.column]


def _get_horizon_column(spec: Fixed, horizon: float | None) -> Any:
    if not isinstance(spec.column, dict):
        return spec.column
    if horizon not in spec.column:
        reason = "the outcome has none" if horizon is None else f"none is for horizon={horizon:g}"
        raise ValueError(f"Fixed has columns for the horizons {fmt.format_values(spec.column)}, but {reason}.")
    return spec.column[horizon]


def _read_risk_column(table: Table, column: Any, scale: str = "risk") -> Column:
    full_column = table.get_cached(
        (scale, column),
        lambda X: read_scores(format_feature_name(X, column), X.get_column(column), risks=scale == "risk"),
    )
    if full_column.levels:  # Their ranks could differ between cohorts.
        raise ValueError(
            f"{full_column.name} must hold numbers for Fixed; got an ordered categorical. Map it to points."
        )
    return full_column if table.rows is None else full_column.take(table.rows)


def _restore_input_precision(risks: Column) -> Floats:
    """Return the risks in their input precision, which determines the tolerance for ties."""
    return risks.values.astype(np.float32 if risks.epsilon > np.finfo(float).eps else float)


def _compute_linear_predictor(risks: Column, is_cox: bool) -> Floats:
    p = risks.values
    if n_boundary := np.count_nonzero((p == 0) | (p == 1)):
        raise ValueError(
            f"{risks.name} has {fmt.pluralize(int(n_boundary), 'risk')} of exactly 0 or 1, which "
            "cannot be recalibrated. If they were rounded, clip them, as with "
            ".clip(0.005, 0.995) for whole percentages."
        )
    return np.log(-np.log1p(-p)) if is_cox else logit(p)


def _build_terms_and_offset(spec: Fixed, risks: Column, added: Floats, is_cox: bool) -> tuple[Floats, Floats | None]:
    predictor = _compute_linear_predictor(risks, is_cox)
    return (np.vstack([predictor, added]), None) if spec.recalibrate == "slope" else (added, predictor)


def _prepend_slope(encoding: Encoding) -> Encoding:
    """Return ``encoding`` with a first column named "Slope", which serves only as a label."""
    slope = FactorCoding(Factor("Slope", ()), (), (), ("",))
    return Encoding((*encoding.codings, slope), (((len(encoding.codings), False),), *encoding.blocks))


def _uses_fine_gray(spec: Fixed, design: Design) -> bool:
    return spec.recalibrate is not None and design.follow_up is not None and design.follow_up.has_competing_events


def _censor_at_horizon(design: Design, horizon: float | None) -> Design:
    assert design.follow_up is not None
    if horizon is None:
        return design
    cause = np.where(design.follow_up.time > horizon, CENSORED, design.follow_up.cause)
    if EVENT not in cause:
        raise ValueError(f"recalibrate needs an event by horizon={horizon:g}; got 0 events in the training rows.")
    return replace(design, follow_up=replace(design.follow_up, cause=cause))


def _make_horizon_conflict_error(column: Any, first_horizon: float | None, second_horizon: float | None) -> ValueError:
    return ValueError(
        f"The risks in {column!r} cannot be for both horizon={first_horizon} and "
        f"horizon={second_horizon}. Give a column for each, as in "
        f"Fixed({{{first_horizon}: ..., {second_horizon}: ...}})."
    )


class _ConstantFit(NamedTuple):
    """A `Refittable` whose risks are the same in every resample."""

    risks: Floats
    fit_warnings: tuple[Note, ...] = ()
    n_terms: int = 0

    def refit(self, counts: Floats) -> Refits:
        return Refits(np.tile(self.risks.astype(float), (len(counts), 1)), Counter())


@fill_docstring
@frozen("FittedFixed")
class FittedFixed(Result):
    """A `Fixed` model, with its recalibration and added terms if they were requested.

    Attributes
    ----------
    coefficients : pandas.DataFrame
        The updated intercept, slope and added terms, with intervals.
    recalibration_test : HypothesisTest or None
        The recalibration, without added terms, against the published risks: of intercept 0 and, if it is estimated,
        slope 1. A Cox likelihood has no intercept, so for a `Survival` it tests the slope alone, and is None under
        ``recalibrate="intercept"``. It is a robust Wald test under weights, clusters or competing events.
    horizon : float or None
        The default of `predict_risk`.
    spec, is_cox, column_horizon, equations, until_horizon, added_encoding, coefficient_model
        Internal records, used by `predict_risk` and `coefficients`.
    fit_warnings, training_fit
        Internal records of the fit.

    Examples
    --------
    %(example_risks)s
    >>> models = rc.Fixed("old"), rc.Fixed("old", recalibrate="slope")
    >>> result = rc.compare_estimators(*models, {"old": old}, y, validation="apparent", method="wald")
    >>> result.models.new.coefficients["term"].tolist()
    ['Intercept', 'Slope']
    """

    spec: Fixed
    is_cox: bool
    horizon: float | None
    column_horizon: float | None  # The horizon of the risks, if there is a single column.
    equations: Mapping[Any, RegressionParameters]  # by column
    fit_warnings: tuple[Note, ...] = ()
    training_fit: Refittable | None = None
    until_horizon: bool = False  # If True, each equation holds only at the horizon of its column.
    added_encoding: Encoding | None = None
    coefficient_model: FittedRegression | None = None  # It tabulates the coefficients, and does not predict.
    recalibration_test: HypothesisTest | None = None

    def __post_init__(self) -> None:
        freeze_mappings(self)

    @fill_docstring
    def predict_risk(self, X: Any, horizon: float | None = None) -> Floats:
        """Return each row's risk, or NaN where the published risk or an added term is missing.

        Parameters
        ----------
        %(prediction_X)s
        %(horizon)s

        Returns
        -------
        %(returns_risks)s

        Raises
        ------
        %(prediction_error)s

        Examples
        --------
        %(example_risks)s
        >>> X = {"old": old, "new": new}
        >>> result = rc.compare_estimators(rc.Fixed("old"), rc.Fixed("new"), X, y, validation="apparent")
        >>> result.models.new.predict_risk({"new": [0.25]}).tolist()
        [0.25]
        """
        horizon = resolve_horizon(horizon, self.horizon, self.is_cox)
        column = _get_horizon_column(self.spec, horizon)
        risks = _read_risk_column(table := read_table("X", X), column, self.spec.scale)
        is_horizon_specific = (self.spec.recalibrate is None and self.spec.scale == "risk") or self.until_horizon
        if is_horizon_specific and horizon != self.column_horizon and not isinstance(self.spec.column, dict):
            raise _make_horizon_conflict_error(column, self.column_horizon, horizon)
        if self.spec.recalibrate is None:
            return np.where(risks.missing, np.nan, _restore_input_precision(risks))
        complete_rows = find_complete_factor_rows([(c.factor, c.column_types) for c in self._encoding.codings], table)
        complete_rows, recalibrated = complete_rows[~risks.missing[complete_rows]], np.full(len(table), np.nan)
        if len(complete_rows):
            table = table.take(complete_rows)
            for coding in () if isinstance(X, Table) else self._encoding.codings:
                coding.check_unseen_levels(table)
            x, offset = self._encode_table(table, column)
            recalibrated[complete_rows] = self.equations[column].predict_risk(x, horizon, offset=offset)
        return recalibrated

    @property
    def _encoding(self) -> Encoding:
        return self.added_encoding or Encoding((), ())

    def _encode_table(self, X: Table, column: Any) -> tuple[Floats, Floats | None]:
        risks = _read_risk_column(X, column)
        return _build_terms_and_offset(self.spec, risks, self._encoding.encode_table(X), self.is_cox)

    def _add_summaries(self, fit: RegressionFit, options: InferenceOptions) -> Self:
        """Return a copy with `coefficients` and `recalibration_test`, which only a reported model needs."""
        (predictor,), equation, has_slope = fit.predictors, fit.equation, self.spec.recalibrate == "slope"
        if self.horizon is not None:
            intercept, se = estimate_log_cumulative_hazard(predictor, self.horizon)
            equation = replace(equation, baseline=None, intercept=intercept, intercept_standard_error=se)
        added = (self.spec.add or "").replace("~", "+ ", 1)
        text = f"the risks in {_get_horizon_column(self.spec, self.horizon)} {added}"
        description = ModelDescription("cox" if self.is_cox else "logistic", " ".join(text.split()))
        coefficient_model = FittedRegression(
            description=description._replace(fine_gray=isinstance(predictor.family, FineGrayFamily)),
            encoding=_prepend_slope(self._encoding) if has_slope else self._encoding,
            equation=equation,
            confidence_level=options.confidence_level,
            df=compute_residual_df(fit.predictors) if options.method == "wald" else fit.design.df,
        )
        recalibration = fit_terms(fit.design, fit.x[:has_slope], offset=predictor.offset, families=[predictor.family])
        published = fit.x[0] if predictor.offset is None else predictor.offset
        test = compute_recalibration_test(recalibration.predictors[0], published)
        return replace(self, coefficient_model=coefficient_model, recalibration_test=test)

    @property
    def coefficients(self) -> pd.DataFrame:
        """As for a `FittedRegression`: ``Intercept``, ``Slope`` unless it is held at 1, and the added terms.

        The equation is link(risk) = intercept + slope * link(published risk) + added terms. The link is the logit or,
        for a `Survival`, log(-log(1 - risk)) at the horizon. Each ``pvalue`` is for 0, also that of the slope.
        """
        if self.coefficient_model is None:
            raise AttributeError(
                "coefficients needs a Fixed model with recalibrate=, fitted by release 0.3.0 or later."
            )
        return self.coefficient_model.coefficients

    def _compute_ranking_predictor(self, X: Table) -> Floats | None:
        if self.spec.recalibrate is None:
            return None
        column = _get_horizon_column(self.spec, self.horizon)
        x, offset = self._encode_table(X, column)
        return self.equations[column].compute_ranking_predictor(x, offset=offset)

    def _build_blocks(self) -> list[fmt.Block]:
        if self.coefficient_model is None:
            return [repr(self.spec)]
        tests = [format_test(self.recalibration_test)] if self.recalibration_test else []
        (table,), has_slope = self.coefficient_model._build_blocks(), self.spec.recalibrate == "slope"
        assert isinstance(table, fmt.Table)
        # The intercept and the slope have no ratio, and their null values differ: `recalibration_test` tests them.
        rows = [row if i > has_slope else (*row[:3], "", "") for i, row in enumerate(table.rows)]
        link = "log(-log(1 - risk)) at the horizon" if self.is_cox else "logit(risk)"
        equation = f"{link} = Intercept + {'Slope * ' * has_slope}its published value"
        equation += " + the added terms." if self.spec.add else "."
        return [fmt.drop_empty_columns(table._replace(rows=rows)), equation, *tests]


@dataclass(frozen=True)
class FixedModel:
    name: str
    spec: Fixed
    full_follow_up: bool = False  # If True, a Cox recalibration has the likelihood of a Cox regression.
    supports_batched_refit, supports_all_horizons = True, False

    @cached_property
    def _added(self) -> Regression:
        """The regression on the added terms alone, which parses and checks them."""
        added = (
            Regression.from_formula(self.name, self.spec.add) if self.spec.add else Regression(self.name, "", (), False)
        )
        if added.strata or added.offsets:
            raise ValueError(f"{self.name} must not have strata() or offset() in add; got {self.spec.add!r}.")
        return added

    def describe(self, outcome: Outcome) -> ModelDescription:
        design = outcome.build_design()[0]
        column, fine_gray = _get_horizon_column(self.spec, design.summary.horizon), _uses_fine_gray(self.spec, design)
        description = ModelDescription("fixed", str(column), False, self.spec.recalibrate, scale=self.spec.scale)
        return description._replace(
            added=self._added.text, fine_gray=fine_gray, until_horizon=self._is_fitted_until_horizon(design)
        )

    def _is_fitted_until_horizon(self, design: Design) -> bool:
        is_cox = self.spec.recalibrate is not None and design.follow_up is not None
        return _uses_fine_gray(self.spec, design) or (is_cox and not self.full_follow_up)

    def get_required_columns(self, X: Table) -> Sequence[Column]:
        return [*self._read_risk_columns(X), *self._added.get_required_columns(X)]

    def _read_risk_columns(self, X: Table) -> list[Column]:
        return [_read_risk_column(X, column, self.spec.scale) for column in _get_risk_columns(self.spec)]

    def is_recalibrated_by(self, other: object) -> bool:
        """Return whether ``other`` has the same risks, and adds no terms."""
        return isinstance(other, FixedModel) and other.spec.column == self.spec.column and not other.spec.add

    def read_risks(self, X: Table, horizon: float | None) -> Floats:
        """Return the risks for ``horizon`` as supplied, without recalibration."""
        return _read_risk_column(X, _get_horizon_column(self.spec, horizon), self.spec.scale).values

    def _check_single_outcome(self, X: Table, column: Any, horizon: float | None, event_rows: Ints) -> None:
        """Raise if an earlier outcome used ``column`` for another horizon or another event."""
        # Outcomes are checked separately, so the first one is cached on the shared table.
        if horizon is not None and not isinstance(self.spec.column, dict):
            first_horizon = X.get_cached(("horizon of", column), lambda _: horizon)
            if horizon != first_horizon:
                raise _make_horizon_conflict_error(column, first_horizon, horizon)
        rows = np.arange(len(X)) if X.rows is None else X.rows
        first_rows, first_events = X.get_cached(("events of", column, horizon), lambda _: (rows, rows[event_rows]))
        # Training rows differ between held-out sites, and between outcomes with missing values.
        if not np.array_equal(np.intersect1d(rows[event_rows], first_rows), np.intersect1d(first_events, rows)):
            raise ValueError(
                f"{self.name} uses the risks in {column!r} for two outcomes with different events, but a risk is of "
                "one outcome. Call validate for each outcome with its own column, or fit the risks to each with "
                f"Fixed({self.spec.column!r}, recalibrate='slope')."
            )

    def check_inputs(self, tables: Sequence[Table], outcome: Outcome) -> tuple[Note, ...]:
        design, rows = outcome.build_design()
        horizon = design.summary.horizon
        column = _get_horizon_column(self.spec, horizon)
        check_target_leakage(self.name, tables[0], outcome, [column])
        if isinstance(self.spec.column, dict) and self.spec.scale == "risk":
            for table in tables:
                columns_by_horizon = {key: _read_risk_column(table, name) for key, name in self.spec.column.items()}
                check_risks_increase(f"{self.name} in {table.name}", columns_by_horizon)
        if self.spec.recalibrate is not None:
            for table in tables:
                for risks in self._read_risk_columns(table):
                    _compute_linear_predictor(risks, design.follow_up is not None)
        elif self.spec.scale == "risk":
            self._check_single_outcome(tables[0], column, horizon, np.sort(rows[: design.n_events]))
        risks = _read_risk_column(tables[0], column, self.spec.scale)
        notes = build_scale_notes(design, {risks.name: risks.values[rows]})
        notes = (*notes, *self._added.check_inputs([replace(table, entry=None) for table in tables], outcome))
        corrected_kinds = {"intercept": ["case_control_scale"], "slope": ["case_control_scale", "reversed"]}
        return tuple(n for n in notes if n.kind not in corrected_kinds.get(self.spec.recalibrate or "", []))

    def _fit_recalibration(self, design: Design, X: Table, column: Any, added: Floats) -> RegressionFit:
        x, offset = _build_terms_and_offset(
            self.spec, _read_risk_column(X, column), added, design.follow_up is not None
        )
        design = design.drop_entry()  # The published risks already include the effect of the entry.
        if not self._is_fitted_until_horizon(design):
            return fit_terms(design, x, offset=offset)
        horizon = design.summary.horizon
        if isinstance(self.spec.column, dict):  # A column that serves several horizons is fitted until the last.
            horizon = max(key for key, name in self.spec.column.items() if name == column)
        fine_gray, design = _uses_fine_gray(self.spec, design), _censor_at_horizon(design, horizon)
        return fit_terms(design, x, offset=offset, families=[FineGrayFamily(design, efron=True)] if fine_gray else ())

    def fit(self, X: Table, outcome: Outcome) -> FittedFixed:
        design, rows = outcome.build_design()
        X, horizon = X.take(rows), design.summary.horizon
        column = _get_horizon_column(self.spec, horizon)
        encoding, values = fit_encoding(self.name, self._added.terms, X)
        level_warnings = [Note("missing_level")] if self._added._has_missing_level(encoding, values, X) else []
        training: Refittable
        if self.spec.recalibrate is None:
            fits, training = ({}, _ConstantFit(_restore_input_precision(_read_risk_column(X, column, self.spec.scale))))
        else:
            added = encoding.encode_values(values, len(rows))
            fits = {c: self._fit_recalibration(design, X, c, added) for c in _get_risk_columns(self.spec)}
            training = fits[column]
        return FittedFixed(
            spec=self.spec,
            is_cox=design.follow_up is not None,
            horizon=horizon,
            column_horizon=horizon,
            equations={column: fit.equation for column, fit in fits.items()},
            fit_warnings=(*training.fit_warnings, *level_warnings),
            added_encoding=encoding,
            training_fit=training,
            until_horizon=self._is_fitted_until_horizon(design),
        )
