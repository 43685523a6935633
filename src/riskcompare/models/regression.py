"""Unpenalised logistic and Cox regression on a list of columns or a formula.

`Regression` is the specification; `FittedRegression` has the coefficients and predicts risks.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit
lazy import pandas as pd

from .. import formatting as fmt
from ..arguments import check_horizon
from ..arrays import Floats, Ints, ignore_float_errors
from ..data import features
from ..data.columns import Column, check_aligned, read_non_negative
from ..data.design import Design
from ..data.outcomes import Outcome
from ..data.table import Table, read_table
from ..diagnostics.leakage import find_leaking_features
from ..docstrings import fill_docstring
from ..formatting import format_values, join_with_and, pluralize
from ..inference.options import InferenceOptions
from ..messages import Note
from ..regression.fit import RegressionFit, RegressionParameters, fit_terms
from ..regression.nested_test import compute_residual_df
from ..regression.predictor import Family, build_families
from ..regression.proportional_hazards import compute_hazard_tests
from ..results import HypothesisTest, Result, frozen
from ..results.settings import ModelDescription
from .encoding import (
    Encoding,
    FactorCoding,
    FactorValues,
    check_contrasts_applied,
    check_level_count,
    check_row_independence,
    find_complete_factor_rows,
    fit_encoding,
    format_factor_label,
    get_required_columns,
)
from .expressions import Factor
from .formula import Term, build_column_terms, split_formula
from .strata import Strata, check_entry_intervals, check_strata_horizon, compute_time_ranges
lazy from ..results.frames import TextFrame

_MAX_FIXED_POINT_RATIO = 1e6
_MAX_OFFSET = 100  # The solvers clip a linear predictor at three times this value.


def resolve_horizon(raw_horizon: float | None, default: float | None, is_cox: bool) -> float | None:
    if raw_horizon is None:
        return default
    if not is_cox:
        raise ValueError("horizon does not apply: this model is of a binary outcome.")
    return check_horizon(raw_horizon)


def _format_ratio_with_interval(ratio: float, low: float, high: float) -> str:
    """Format a ratio and its interval, to 3 significant digits if it tends to 0 or infinity."""
    if high > _MAX_FIXED_POINT_RATIO or ratio < 1 / _MAX_FIXED_POINT_RATIO:
        return f"{ratio:.3g} ({low:.3g} to {high:.3g})"
    return fmt.format_with_interval(ratio, low, high)


@fill_docstring
@frozen("FittedRegression")
class FittedRegression(Result):
    """A logistic, Cox or Fine-Gray regression, fitted to all the training rows. It holds none of them.

    Attributes
    ----------
    coefficients : pandas.DataFrame
        One row for each term, with its estimate, standard error and interval.
    hazard_tests
        An internal record, used by `proportional_hazards`.
    proportional_hazards : pandas.DataFrame or None
        The test of proportional hazards for each term, and for all.
    horizon : float or None
        The default of `predict_risk`.
    confidence_level : float
        The confidence level of the coefficients' intervals.
    description, encoding, equation, last_time, df, fit_warnings, training_fit, strata, offsets, time_ranges
        Internal records, used by `predict_risk`, `coefficients` and the reports.

    Notes
    -----
    A formula is code, which `predict_risk` runs. Use only formulas that you trust.

    Examples
    --------
    %(example_data)s
    >>> model = rc.compare_estimators(["wbc"], list(X), X, y, validation="apparent").models.new
    >>> len(model.coefficients)
    4
    """

    description: ModelDescription
    encoding: Encoding
    equation: RegressionParameters
    horizon: float | None = None
    last_time: float = math.inf  # of the training rows' follow-up
    confidence_level: float = 0.95
    df: float | Floats = math.inf  # of each coefficient's t distribution
    fit_warnings: tuple[Note, ...] = ()
    training_fit: RegressionFit | None = None
    strata: Strata | None = None
    offsets: Encoding | None = None
    time_ranges: Floats | None = None  # from `compute_time_ranges`, with strata or delayed entry
    hazard_tests: tuple[tuple[str, str, HypothesisTest], ...] = ()  # (cause, term, test), from `_add_summaries`

    @fill_docstring
    def predict_risk(self, X: Any, horizon: float | None = None, *, entry: ArrayLike | None = None) -> Floats:
        """Return each row's risk of the event, or NaN for a row with a missing value.

        Parameters
        ----------
        X : DataFrame or 2-D array
            Any table with the model's columns. A level that the training rows lacked gets their average effect, but
            a column that has none of their levels raises ValueError, as does an unseen stratum.
        horizon : float, optional
            For a Cox model, any time up to the last follow-up. By default the outcome's or, if it had none, the
            time of the last event.
        entry : array-like, optional
            Each row's entry, such as its age, if the outcome had ``entry``. The risk is for ``horizon`` after it.
            ValueError names the rows for which that interval is substantially outside the training rows' times.

        Returns
        -------
        %(returns_risks)s

        Raises
        ------
        %(prediction_error)s

        Examples
        --------
        %(example_data)s
        >>> model = rc.compare_estimators(["wbc"], list(X), X, y, validation="apparent").models.new
        >>> round(float(model.predict_risk(X).mean()), 3)
        0.6
        """
        horizon = resolve_horizon(horizon, self.horizon, self.equation.baseline is not None)
        table = self._attach_entry(read_table("X", X), entry)
        typed_factors = [(coding.factor, coding.column_types) for coding in self._codings]
        complete_rows, risks = find_complete_factor_rows(typed_factors, table), np.full(len(table), np.nan)
        if table.entry is not None:
            complete_rows = complete_rows[~np.isnan(table.entry[complete_rows])]
        if len(complete_rows):
            table = table.take(complete_rows)
            if not isinstance(X, Table):  # Internal tables were already checked per cohort.
                self._check_new_rows(table, horizon)
            risks[complete_rows] = self._predict_table(table, horizon)
        return risks

    @property
    def _codings(self) -> list[FactorCoding]:
        return [coding for part in (self.encoding, self.strata, self.offsets) if part for coding in part.codings]

    @property
    def _has_entry(self) -> bool:
        return self.equation.baseline is not None and self.equation.baseline.has_entry

    def _attach_entry(self, table: Table, entry: ArrayLike | None) -> Table:
        """Return ``table`` with the delayed entry if the model has one, and otherwise without."""
        if not self._has_entry:
            if entry is not None:
                raise ValueError("entry does not apply: this model's outcome had no entry.")
            return replace(table, entry=None)
        if entry is not None:
            check_aligned([table.as_column(), column := read_non_negative("entry", entry)])
            return replace(table, entry=column.values)
        if table.entry is None:
            raise ValueError(
                f"This Cox model was fitted with Survival(entry=), so each row of {table.name} needs an entry. Pass "
                "entry= to predict_risk, or to each cohort's Survival. SHAP values are not available for this model."
            )
        return table

    def _encode_strata(self, table: Table, *, check: bool = False) -> Ints | None:
        return None if self.strata is None else self.strata.encode_table(table, check=check)

    def _encode_terms(self, table: Table) -> Floats:
        return self.encoding.encode_table(table)

    def _get_term_names(self) -> list[str]:
        return self.encoding.get_column_names()

    def _encode_rows(self, table: Table) -> tuple[Floats, Floats | None, Ints | None]:
        """Return the terms, the offset and the stratum codes of the complete rows ``table``."""
        return self._encode_terms(table), _compute_offset(self.offsets, table), self._encode_strata(table)

    def _predict_table(self, table: Table, horizon: float | None) -> Floats:
        x, offset, strata = self._encode_rows(table)
        return self.equation.predict_risk(x, horizon, offset=offset, strata=strata, entry=table.entry)

    def _compute_ranking_predictor(self, X: Table) -> Floats | None:
        if self.equation.baseline is None or (self.strata and not self.description.shares_strata):
            return None
        offset = _compute_offset(self.offsets, X)
        return self.equation.compute_ranking_predictor(self._encode_terms(X), offset=offset)

    def _compute_all_cause_survival(self, table: Table, horizon: float) -> Floats:
        equation, baseline, survival = self.equation, self.equation.baseline, np.ones(len(table))
        assert baseline is not None
        for i in range(len(baseline.causes)):
            cause_equation = replace(
                equation,
                **{name: getattr(equation, name)[[i]] for name in ("coefficients", "centre", "predictor_at_centre")},
                baseline=replace(baseline, increments=baseline.increments[[i]]),
            )
            model = replace(self, equation=cause_equation, offsets=None if i else self.offsets)
            survival *= 1 - model._predict_table(table, horizon)
        return survival

    def _check_baseline_support(self, table: Table, horizon: float | None, *, is_cohort: bool = False) -> int:
        """Raise unless the baseline hazard covers the rows' strata and times. Return the number of tolerated rows."""
        codes = self._encode_strata(table, check=True)
        if self.time_ranges is None or horizon is None:
            return 0
        if table.entry is None:
            check_strata_horizon(self.strata, self.time_ranges, codes, horizon)
            return 0
        time_ranges = self.time_ranges[:, np.zeros(len(table), dtype=int) if codes is None else codes]
        survival, is_checked = self._compute_all_cause_survival(table, horizon), horizon <= (self.horizon or 0)
        return check_entry_intervals(
            table, time_ranges, survival, horizon, is_cohort=is_cohort, is_checked_horizon=is_checked
        )

    def _check_new_rows(self, table: Table, horizon: float | None) -> None:
        self._check_last_time(horizon)
        for coding in self.encoding.codings:
            coding.check_unseen_levels(table)
        self._check_baseline_support(table, horizon)

    def _check_last_time(self, horizon: float | None) -> None:
        if horizon is not None and horizon > self.last_time:
            raise ValueError(
                f"horizon={horizon:g} is past the training rows' last follow-up, at "
                f"{self.last_time:g}. Use an earlier one, in time's units."
            )

    def get_baseline_survival(self, horizon: float | None = None) -> float | pd.Series:
        """Return a Cox model's survival probability at terms and offset 0, as is needed to publish its equation.

        A row's risk is ``1 - survival ** exp(predictor)``, where ``predictor`` is its offset plus the sum of its terms
        times their `coefficients`.

        Parameters
        ----------
        horizon : float, optional
            By default the outcome's. If the outcome had ``entry``, it is required, and is a time on that scale, such
            as an age: the ``survival`` above is then the value at the end of a row's interval over that at its entry.

        Returns
        -------
        float or pandas.Series
            A Series by stratum if the model has ``strata()``.

        Raises
        ------
        ValueError
            If ``horizon`` is past the last follow-up, or the model is logistic or cause-specific, so that no single
            survival probability determines its risks.

        Examples
        --------
        >>> import riskcompare as rc
        >>> X = {"age": [3, 1, 2, 0, 2, 1, 0, 1]}
        >>> y = rc.Survival([1, 2, 3, 4, 5, 6, 7, 8], [1, 1, 0, 1, 1, 0, 1, 0], horizon=2)
        >>> model = rc.compare_estimators([], ["age"], X, y, validation="apparent", method="wald").models.old
        >>> round(model.get_baseline_survival(), 3)  # exp(-1/8 - 1/7)
        0.765
        """
        equation, baseline = self.equation, self.equation.baseline
        if baseline is None or len(baseline.causes) > 1:
            kind = "logistic: its intercept is in coefficients" if baseline is None else "cause-specific: use FineGray"
            raise ValueError(f"get_baseline_survival needs a model with one baseline hazard, but this one is {kind}.")
        horizon = resolve_horizon(horizon, None if baseline.has_entry else self.horizon, is_cox=True)
        if horizon is None:
            raise ValueError("horizon is required: with Survival(entry=), it is a time on the scale of entry.")
        if not baseline.has_entry:
            self._check_last_time(horizon)
        if self.time_ranges is not None:
            check_strata_horizon(self.strata, self.time_ranges, None, horizon)
        at_zero = equation.predictor_at_centre[0] - np.nansum(equation.coefficients * equation.centre)
        increments = baseline.increments[0] * (baseline.times <= horizon) * np.exp(at_zero)
        if self.strata is None or baseline.time_strata is None:
            return math.exp(-increments.sum())
        index = pd.Index(self.strata.labels).set_names([coding.factor.name for coding in self.strata.codings])
        return pd.Series(np.exp(-np.bincount(baseline.time_strata, increments, len(index))), index, name="survival")

    def _add_summaries(self, fit: RegressionFit, options: InferenceOptions) -> Self:
        """Return a copy with what a reported model needs from its training rows. Folds and resamples omit it."""
        model = replace(self, confidence_level=options.confidence_level)
        if options.method == "wald":
            model = replace(model, df=compute_residual_df(fit.predictors[:1]))
        if self.equation.baseline is None:
            return model
        groups = [*self.encoding.get_term_columns(), ("GLOBAL", range(len(fit.x)))]
        terms, columns = zip(*groups, strict=True)
        tests = (
            (cause, term, test)
            for cause, predictor in zip(_get_cause_names(self.equation.baseline.causes), fit.predictors, strict=True)
            for term, test in zip(terms, compute_hazard_tests(predictor, columns), strict=True)
        )
        return replace(model, hazard_tests=tuple(tests))

    @property
    def proportional_hazards(self) -> pd.DataFrame | None:
        """The score test of proportional hazards, as R's ``cox.zph``: a row for each term, then ``"GLOBAL"``.

        The columns are ``term``, ``statistic``, ``df`` and ``pvalue``, after ``cause`` if there are several. Under
        weights or clusters, and for `FineGray`, the score has its sandwich variance, which ``cox.zph`` lacks. `pool`
        combines the tests by D2. None for a logistic or penalised model, and for a model stored by release 0.2.0.
        """
        if not self.hazard_tests:
            return None
        records = [(cause, term, test.statistic, test.df, test.pvalue) for cause, term, test in self.hazard_tests]
        frame = TextFrame(records, columns=["cause", "term", "statistic", "df", "pvalue"])
        return frame if frame["cause"].nunique() > 1 else frame.drop(columns="cause")

    @property
    def _labels(self) -> tuple[str, str]:
        """The names of the regression and of its exponentiated coefficients."""
        if self.description.fine_gray:
            return "Fine-Gray", "subdistribution_hazard_ratio"
        return ("Cox", "hazard_ratio") if self.description.kind == "cox" else ("Logistic", "odds_ratio")

    @property
    @ignore_float_errors
    def coefficients(self) -> pd.DataFrame:
        """One row per term, with Wald intervals and tests. NaN where a term is inestimable.

        The columns are ``term``, ``estimate``, ``se``, ``ci_low``, ``ci_high``, ``pvalue``,
        ``odds_ratio``, ``hazard_ratio`` or ``subdistribution_hazard_ratio``, ``ratio_low`` and ``ratio_high``.
        With a model for each cause, ``cause`` comes first. Levels are compared with the first, as in ``sex[T.male]``.
        """
        equation, terms = self.equation, self._get_term_names()
        estimate, se = equation.coefficients.ravel(), equation.standard_errors.ravel()
        labels: dict[str, Any]
        if equation.baseline is None:
            labels = {"term": ["Intercept", *terms]}
            estimate, se = (np.r_[equation.intercept, estimate], np.r_[equation.intercept_standard_error, se])
        else:
            causes = _get_cause_names(equation.baseline.causes)
            labels = {"cause": np.repeat(causes, len(terms))} if len(causes) > 1 else {}
            labels["term"] = terms * len(causes)
        margin = stdtrit(self.df, (1 + self.confidence_level) / 2) * se
        low, high = estimate - margin, estimate + margin
        return TextFrame(labels).assign(
            estimate=estimate,
            se=se,
            ci_low=low,
            ci_high=high,
            pvalue=2 * stdtr(self.df, -np.abs(estimate / se)),
            **{self._labels[1]: np.exp(estimate)},
            ratio_low=np.exp(low),
            ratio_high=np.exp(high),
        )

    @fill_docstring
    def with_estimates(self, estimate: ArrayLike, se: ArrayLike, df: ArrayLike = math.inf) -> Self:
        """Return a copy with other values in the rows of `coefficients`, such as pooled ones.

        A Cox model keeps its baseline hazard, which is that of a row with average terms.

        Parameters
        ----------
        estimate, se : array-like
            The estimate and the standard error of each row of `coefficients`.
        df : float or array-like, default inf
            The degrees of freedom of ``se``.

        Returns
        -------
        FittedRegression
            The copy.

        Raises
        ------
        ValueError
            If the length of ``estimate`` does not match the number of coefficients.

        Examples
        --------
        %(example_data)s
        >>> model = rc.compare_estimators(["wbc"], list(X), X, y, validation="apparent").models.old
        >>> model.with_estimates([0, 0], [1, 1]).predict_risk(X[:2]).tolist()
        [0.5, 0.5]
        """
        estimate, se = np.array(estimate, dtype=float), np.array(se, dtype=float)
        equation = self.equation
        if equation.baseline is None:
            intercept, intercept_se, estimate, se = estimate[0], se[0], estimate[1:], se[1:]
            at_centre = intercept + np.nansum(estimate * equation.centre, axis=1)
            equation = replace(
                equation,
                intercept=float(intercept),
                intercept_standard_error=float(intercept_se),
                predictor_at_centre=at_centre,
            )
        shape = equation.coefficients.shape
        equation = replace(equation, coefficients=estimate.reshape(shape), standard_errors=se.reshape(shape))
        return replace(self, equation=equation, df=np.array(df, dtype=float))

    def _build_blocks(self) -> list[fmt.Block]:
        (kind, ratio), table = self._labels, self.coefficients
        labels = list(table.columns[: table.columns.get_loc("estimate")])
        rows = [
            (
                *row[: len(labels)],
                fmt.format_number(row.estimate, fmt.choose_decimals(row.estimate, row.se)),
                fmt.format_number(row.se, fmt.choose_decimals(row.estimate, row.se)),
                _format_ratio_with_interval(*row[-3:]),
                fmt.format_pvalue(row.pvalue),
            )
            for row in table.itertuples(index=False)
        ]
        heading = f"{ratio.replace('_', ' ').capitalize()} ({fmt.format_percent(self.confidence_level)} CI)"
        header = (*map(str.capitalize, labels), "Coefficient", "SE", heading, "p")
        title = f"{kind} regression on {self.description.terms_text}"
        return [fmt.Table(title, header, rows, left_aligned=tuple(range(len(labels))))]


def _get_cause_names(causes: tuple[int, ...]) -> list[str]:
    """Return text labels, because internal cause numbers may differ from the status codes."""
    if len(causes) == 2:
        return ["event", "competing"]
    return ["event", *(f"competing {cause - 1}" for cause in causes[1:])]


def _compute_offset(offsets: Encoding | None, table: Table) -> Floats | None:
    """Return the sum of the ``offset()`` terms in the complete rows ``table``."""
    if offsets is None:
        return None
    for coding in offsets.codings:
        if coding.levels is not None or len(coding.suffixes) > 1:
            raise ValueError(f"offset({coding.factor.name}) must be one number in each row; got levels or a basis.")
    offset: Floats = offsets.encode_table(table).sum(axis=0)
    if (is_extreme := np.abs(offset) > _MAX_OFFSET).any():
        raise ValueError(
            f"offset({' + '.join(offsets.get_column_names())}) exceeds {_MAX_OFFSET} in absolute value in "
            f"{table.format_rows(is_extreme)}. An offset is a log odds or a log hazard ratio: rescale or centre it."
        )
    return offset


_MAX_NAMED_COLUMNS = 20


@dataclass(frozen=True)
class Regression:
    """An unfitted regression. Categorical columns get one term per level; others are linear."""

    name: str
    text: str
    terms: tuple[Term, ...]
    is_column_list: bool
    strata: tuple[Factor, ...] = ()
    offsets: tuple[Factor, ...] = ()  # They apply to the event, and not to a competing cause.
    shares_strata: bool = False  # with all the models that it is compared with
    efron: bool = True  # If False, a Cox model has Breslow's method for tied times.
    supports_batched_refit = supports_all_horizons = True

    @classmethod
    def from_columns(cls, name: str, columns: Sequence[Any]) -> Self:
        list_names = len(columns) <= _MAX_NAMED_COLUMNS
        names = [*map(str, columns)] or ["an intercept alone"]
        text = join_with_and(names) if list_names else pluralize(len(columns), "column")
        return cls(name, text, build_column_terms(name, columns), True)

    @classmethod
    def from_formula(cls, name: str, formula: str) -> Self:
        terms, strata, offsets = split_formula(name, formula)
        return cls(name, " ".join(formula.split()), terms, False, strata, offsets)

    @property
    def _factors(self) -> list[Factor]:
        return list(dict.fromkeys(factor for term in (*self.terms, self.strata, self.offsets) for factor in term))

    def describe(self, outcome: Outcome) -> ModelDescription:
        return self._describe_design(outcome.build_design()[0])

    def _describe_design(self, design: Design) -> ModelDescription:
        strata, offsets = (tuple(factor.name for factor in factors) for factors in (self.strata, self.offsets))
        description = ModelDescription("logistic" if design.follow_up is None else "cox", self.text)
        return description._replace(strata=strata, offsets=offsets, shares_strata=self.shares_strata, efron=self.efron)

    def get_required_columns(self, X: Table) -> Sequence[Column]:
        return get_required_columns(self._factors, X)

    def check_inputs(self, tables: Sequence[Table], outcome: Outcome) -> tuple[Note, ...]:
        training, *test_tables = tables
        encoding, values = fit_encoding(self.name, self.terms, training)
        for coding, factor_values in zip(encoding.codings, values, strict=True):
            check_contrasts_applied(coding, factor_values)
            label = format_factor_label(coding.factor, training)
            check_level_count(max(len(training) // 2, 2), label, coding.levels or ())
            check_row_independence(coding.factor, training, coding.column_types, coding.state)
        used_features = dict.fromkeys(feature for factor in self._factors for feature in factor.features)
        check_target_leakage(self.name, training, outcome, list(used_features))
        notes = [
            note for table in test_tables for coding in encoding.codings for note in coding.check_unseen_levels(table)
        ]
        if self.is_column_list and len(values) == 1 and _resembles_risks(values[0]):
            notes.append(Note("refitted_risks", model=self.name, column=self.terms[0][0].features[0]))
        return (*notes, *self._check_baseline_and_offsets(tables, outcome))

    def _check_baseline_and_offsets(self, tables: Sequence[Table], outcome: Outcome) -> Iterator[Note]:
        if self.strata and outcome.follow_up is None:
            raise ValueError(
                f"{self.name} has strata({self.strata[0].name}), which needs a Survival outcome; got a binary one. "
                f"For an intercept in each stratum, write C({self.strata[0].name})."
            )
        if self.strata or self.offsets or tables[0].entry is not None:
            fitted = self.fit(tables[0], outcome)
            for coding in fitted._codings[len(fitted.encoding.codings) :]:
                check_row_independence(coding.factor, tables[0], coding.column_types, coding.state)
            for table in filter(len, tables):
                table = fitted._attach_entry(table, None)
                if row_count := fitted._check_baseline_support(table, outcome.horizon, is_cohort=True):
                    yield Note("unsupported_entry", n=row_count, table=table.name, model=self.name)

    def _build_families(self, design: Design, strata: Ints | None) -> Sequence[Family]:
        return build_families(design, strata, efron=self.efron)

    def fit(self, X: Table, outcome: Outcome) -> FittedRegression:
        design, rows = outcome.build_design()
        training = X.take(rows)
        encoding, values = fit_encoding(self.name, self.terms, training)
        strata, codes = Strata.fit(self.strata, training) if self.strata else (None, None)
        offsets = fit_encoding(self.name, [(factor,) for factor in self.offsets], training)[0] if self.offsets else None
        x, offset = encoding.encode_values(values, len(rows)), _compute_offset(offsets, training)
        fit = fit_terms(design, x, offset=offset, families=self._build_families(design, codes))
        level_warnings = [Note("missing_level")] if self._has_missing_level(encoding, values, X) else []
        follow_up = design.follow_up if self.strata or design.summary.has_entry else None
        return FittedRegression(
            description=self._describe_design(design),
            encoding=encoding,
            equation=fit.equation,
            horizon=design.summary.horizon,
            last_time=np.inf if design.follow_up is None else float(design.follow_up.time.max()),
            df=design.df,
            fit_warnings=(*fit.fit_warnings, *level_warnings),
            training_fit=fit,
            strata=strata,
            offsets=offsets,
            time_ranges=None if follow_up is None else compute_time_ranges(follow_up, codes),
        )

    def _has_missing_level(self, encoding: Encoding, values: Sequence[FactorValues], X: Table) -> bool:
        """Return whether a complete row outside the fit has a level absent from the fit."""
        pairs = zip(encoding.codings, values, strict=True)
        incomplete_codings = [coding for coding, factor_values in pairs if coding.levels != factor_values.levels]
        if not incomplete_codings:
            return False
        complete_rows = X.get_cached(
            tuple(self._factors), lambda table: features.find_complete_indices(table, self.get_required_columns(table))
        )
        complete_table = X.get_full_table().take(complete_rows)
        return any(
            (coding.get_level_indices(coding.evaluate_factor(complete_table)) < 0).any()
            for coding in incomplete_codings
        )


def check_target_leakage(name: str, X: Table, outcome: Outcome, columns: list[Any]) -> None:
    if columns and (copies := [f for f in find_leaking_features(X.select_features(columns), outcome) if f in columns]):
        raise ValueError(
            f"{name} uses the column {format_values(copies)}, which is the outcome itself. Leave it out of the model."
        )


def _resembles_risks(values: FactorValues) -> bool:
    x = values.array
    return bool(values.levels is None and 0 <= x.min() <= x.max() <= 1 and len(np.unique(x)) > 2)
