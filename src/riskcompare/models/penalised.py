"""A regression with unpenalised terms and an elastic net on many markers."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, override

import numpy as np
lazy import pandas as pd

from .. import formatting as fmt
from ..arguments import check_proportion
from ..arrays import Floats, ignore_float_errors
from ..data.design import Design
from ..data.markers import read_marker, read_marker_names
from ..data.outcomes import Outcome
from ..data.table import Table
from ..docstrings import fill_docstring
from ..messages import Note
from ..parallel import single_blas_thread
from ..regression.elastic_net import fit_elastic_net
from ..regression.fit import RegressionFit, RegressionParameters
from ..regression.predictor import fit_predictor
from ..results import frozen
from ..results.settings import ModelDescription
from ..stored import stored
from .regression import FittedRegression, Regression, _get_cause_names, check_target_leakage

_MAX_PRINTED_MARKERS = 10  # for each cause


@fill_docstring
@stored("PenalisedRegression")
@dataclass(frozen=True, repr=False)
class PenalisedRegression:
    """A logistic or Cox regression on unpenalised terms, plus an elastic net on standardised markers.

    Within each training set, missing markers get their median, and the penalty is the one with the least deviance in
    10-fold cross-validation, whose folds keep clusters whole. With competing events, each cause has its own model
    and penalty. The fit is a `FittedPenalisedRegression`. It has no test of added terms, and is validated by
    cross-validation by default.

    Parameters
    ----------
    base : str or list of column names
        The unpenalised terms, as in `compare_estimators`. A formula may have ``strata()`` and ``offset()``.
    markers : list of column names
        The numeric columns to penalise. They may have missing values.
    l1_ratio : float, default 1.0
        The lasso's share of the penalty: 1 is the lasso, and 0 is ridge regression. It is glmnet's ``alpha``.

    Raises
    ------
    TypeError
        If ``base`` is neither a formula nor a list, or ``markers`` is not a list.
    ValueError
        If ``markers`` is empty or repeats a name, or ``l1_ratio`` is outside 0 to 1.

    References
    ----------
    Zou and Hastie (2005). Regularization and variable selection via the elastic net. JRSS B 67, 301-320.

    Examples
    --------
    %(example_data)s
    >>> new = rc.PenalisedRegression(["wbc"], [name for name in X if name != "wbc"])
    >>> result = rc.compare_estimators(["wbc"], new, X[::2], y[::2], validation=(X[1::2], y[1::2]))
    >>> result.likelihood_ratio is None
    True
    """

    base: str | Sequence[Any]
    markers: Sequence[Any]
    l1_ratio: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.base, str | list | tuple | range | pd.Index):
            raise TypeError(
                f"base must be a formula or a list of column names; got {type(self.base).__name__}. For a published "
                "score, use its linear predictor as a term or in offset()."
            )
        vars(self).update(markers=read_marker_names(self.markers), l1_ratio=check_proportion("l1_ratio", self.l1_ratio))

    def __repr__(self) -> str:
        return f"PenalisedRegression({self.base!r}, [{fmt.format_values(self.markers)}], l1_ratio={self.l1_ratio:g})"


def _read_markers(table: Table, names: Sequence[Any]) -> Floats:
    """Return a new array of shape (markers, rows), with NaN where a value is missing."""
    values, full_table = np.empty((len(names), len(table))), table.get_full_table()
    for row, name in zip(values, names, strict=True):
        row[:] = table.select_rows(read_marker(f"The marker {name!r} of {table.name}", full_table.get_column(name)))
    return values


def _standardise_markers(markers: Floats, weight: Floats) -> Floats:
    """Impute and standardise in place, and return the medians, means and scales. A constant marker becomes 0."""
    statistics, fractions = np.empty((3, len(markers))), weight / weight.sum()
    for i, values in enumerate(markers):
        is_missing = np.isnan(values)
        values[is_missing] = median = 0.0 if is_missing.all() else np.median(values[~is_missing])
        values -= (mean := values @ fractions if np.ptp(values) else median)
        values /= (scale := np.sqrt(values**2 @ fractions) or 1.0)
        statistics[:, i] = median, mean, scale
    return statistics


def _append_markers(equation: RegressionParameters, slopes: Floats, means: Floats) -> RegressionParameters:
    """Return ``equation``, which was fitted with the centred markers' score as an offset, with them as terms."""
    coefficients = np.hstack([equation.coefficients, slopes])
    return replace(
        equation,
        coefficients=coefficients,
        standard_errors=np.full(coefficients.shape, np.nan),
        centre=np.hstack([equation.centre, np.broadcast_to(means, slopes.shape)]),
        intercept=None if equation.intercept is None else equation.intercept - float(slopes[0] @ means),
        intercept_standard_error=None if equation.intercept is None else np.nan,
    )


@fill_docstring
@frozen("FittedPenalisedRegression")
class FittedPenalisedRegression(FittedRegression):
    """A `PenalisedRegression`, fitted to all the training rows. It predicts as a `FittedRegression` does.

    `predict_risk` needs only the selected markers, and replaces a missing one by its median.

    Attributes
    ----------
    coefficients : pandas.DataFrame
        One row for each unpenalised term and selected marker. Shrinkage and selection leave no valid intervals.
    penalties : tuple of float
        The chosen penalty of each cause, the event's first. It is infinite if the markers carry no information
        beyond the base model, or if fewer than two rows or clusters have that cause.
    penalty : float
        The chosen penalty of the event's model.
    medians : dict
        The training median of each selected marker.
    scales : dict
        The standard deviation of each selected marker, after imputation.

    Examples
    --------
    %(example_data)s
    >>> new = rc.PenalisedRegression(["wbc"], [name for name in X if name != "wbc"])
    >>> result = rc.compare_estimators(["wbc"], new, X[::2], y[::2], validation=(X[1::2], y[1::2]))
    >>> list(result.models.new.coefficients)
    ['term', 'estimate', 'odds_ratio', 'ratio_per_sd']
    """

    penalties: tuple[float, ...]
    medians: frozendict[Any, float]
    scales: frozendict[Any, float]

    @property
    def penalty(self) -> float:
        """The chosen penalty of the event's model."""
        return self.penalties[0]

    @override
    def _encode_terms(self, table: Table) -> Floats:
        markers, medians = _read_markers(table, list(self.medians)), np.array([*self.medians.values()])
        return np.vstack([super()._encode_terms(table), np.where(np.isnan(markers), medians[:, None], markers)])

    @override
    def _get_term_names(self) -> list[str]:
        return [*super()._get_term_names(), *map(str, self.medians)]

    @property
    @override
    @ignore_float_errors
    def coefficients(self) -> pd.DataFrame:
        """The unpenalised terms, then the selected markers, on their original scales.

        The columns are ``term``, ``estimate``, ``odds_ratio`` or ``hazard_ratio``, and ``ratio_per_sd``, which is NaN
        for an unpenalised term. With a model for each cause, ``cause`` comes first.
        """
        table, n_causes = super().coefficients, len(self.penalties)
        scales = np.tile([*[np.nan] * (len(table) // n_causes - len(self.scales)), *self.scales.values()], n_causes)
        table = table.filter(["cause", "term", "estimate", self._labels[1]])
        table = table.assign(ratio_per_sd=np.exp(table["estimate"] * scales))
        return table[np.isnan(scales) | (table["estimate"] != 0)].reset_index(drop=True)

    @override
    def _build_blocks(self) -> list[fmt.Block]:
        (kind, ratio), table, description = self._labels, self.coefficients, self.description
        method = f"{description.penalty_name} on {fmt.pluralize(description.n_markers, 'marker')}"
        blocks: list[fmt.Block] = [f"{kind} regression on {description.terms_text}, plus {method}."]
        header = ("Term", "Coefficient", ratio.replace("_", " ").capitalize(), "Ratio per SD")
        baseline = self.equation.baseline
        causes = _get_cause_names(baseline.causes) if baseline and "cause" in table else [""]
        for cause, penalty in zip(causes, self.penalties, strict=True):
            terms = table[table["cause"] == cause] if cause else table
            is_marker = terms["ratio_per_sd"].notna()
            largest = np.log(terms["ratio_per_sd"][is_marker]).abs().nlargest(_MAX_PRINTED_MARKERS).index
            rows = [
                (term, f"{estimate:#.3g}", fmt.format_number(per_unit), "" if np.isnan(sd) else fmt.format_number(sd))
                for *_, term, estimate, per_unit, sd in terms.loc[[*terms.index[~is_marker], *largest]].to_numpy()
            ]
            title = f"{f'{cause.capitalize()}: ' if cause else ''}{fmt.pluralize(is_marker.sum(), 'marker')} selected"
            shown = f"; the {len(largest)} strongest are shown" if is_marker.sum() > len(largest) else ""
            blocks.append(fmt.drop_empty_columns(fmt.Table(f"{title} at penalty {penalty:.3g}{shown}", header, rows)))
        return [*blocks, "Markers were selected and their coefficients shrunk, so there are no intervals or p-values."]


@dataclass(frozen=True, kw_only=True)
class PenalisedModel(Regression):
    """The `Model` of a `PenalisedRegression`. The inherited fields are those of its base."""

    spec: PenalisedRegression
    seed: int
    supports_batched_refit = False

    @property
    def _base(self) -> Regression:
        return Regression(**{field.name: getattr(self, field.name) for field in fields(Regression)})

    @override
    def _describe_design(self, design: Design) -> ModelDescription:
        return super()._describe_design(design)._replace(n_markers=len(self.spec.markers), l1_ratio=self.spec.l1_ratio)

    @override
    def check_inputs(self, tables: Sequence[Table], outcome: Outcome) -> tuple[Note, ...]:
        for table in tables:
            _read_markers(table.take(np.empty(0, np.intp)), self.spec.markers)
        check_target_leakage(self.name, tables[0], outcome, list(self.spec.markers))
        if min(counts := outcome.build_design()[0].n_independent_units) < 2:
            raise ValueError(
                f"{self.name} chooses its penalty by cross-validation, which needs two rows or clusters with an event "
                f"and two without; got {counts[0]:,} and {counts[1]:,}."
            )
        return self._base.check_inputs(tables, outcome)

    @override
    @ignore_float_errors
    @single_blas_thread()
    def fit(self, X: Table, outcome: Outcome) -> FittedPenalisedRegression:
        fitted, rows = self._base.fit(X, outcome), outcome.build_design()[1]
        base, training = fitted.training_fit, X.take(rows)
        assert base is not None and training.rows is not None
        markers = _read_markers(training, self.spec.markers)
        medians, means, scales = _standardise_markers(markers, base.predictors[0].family.weight)
        # Without several clusters, the copies of a resampled row stay in one fold.
        units = outcome.groups[rows] if outcome.groups is not None and np.ptp(outcome.groups[rows]) else training.rows
        fits = [fit_elastic_net(cause, markers, units, self.spec.l1_ratio, self.seed) for cause in base.predictors]
        slopes = np.array([fit.coefficients for fit in fits])
        # Given the markers' score, the other terms maximise the likelihood.
        predictors = (
            fit_predictor(
                p.family, base.x, score + (0 if p.offset is None else p.offset), p.family.weight, p.family.row_mask
            )
            for p, score in zip(base.predictors, slopes @ markers, strict=True)
        )
        equation, used = (
            RegressionFit(base.design, base.x, tuple(predictors)).equation,
            np.flatnonzero(slopes.any(axis=0)),
        )
        names = [self.spec.markers[i] for i in used.tolist()]
        convergence_warnings = [] if all(fit.converged for fit in fits) else [Note("elastic_net_not_converged")]
        overrides: dict[str, Any] = {
            "description": self._describe_design(base.design),
            "equation": _append_markers(equation, (slopes / scales)[:, used], means[used]),
            "fit_warnings": (*fitted.fit_warnings, *convergence_warnings),
            "training_fit": None,
        }
        return FittedPenalisedRegression(
            **{field.name: getattr(fitted, field.name) for field in fields(fitted)} | overrides,
            penalties=tuple(fit.penalty for fit in fits),
            medians=frozendict(zip(names, medians[used].tolist(), strict=True)),
            scales=frozendict(zip(names, scales[used].tolist(), strict=True)),
        )
