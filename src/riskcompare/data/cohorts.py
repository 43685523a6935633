"""Input of a validation study: cohorts, subgroups (``by``), and risks by model and outcome."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from ..arguments import check_choice
from ..arrays import Ints, is_nested
from ..formatting import format_values, pluralize
from ..results import DesignSummary
from ..results.study import ALL_COHORT, DEFAULT_GROUP_NAME, DEFAULT_OUTCOME_NAME, INTERNAL_COHORT
from .columns import Column, check_aligned, is_categorical, read_column
from .design import Design
from .features import check_level_variants
from .outcomes import Outcome, as_outcome
from .table import Table, align_columns, read_table
from .validation import check_risks_increase, read_scores

DEVELOPMENT = "development"


class Cohort(NamedTuple):
    name: str  # Empty if error messages need no cohort prefix.
    table: Table
    outcomes: dict[str, Outcome]


@contextmanager
def prefix_errors(cohort: str, outcome: str) -> Iterator[None]:
    """Prefix a ValueError or TypeError raised in the context with `cohort` and `outcome`."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if not cohort:
            raise
        error_type = ValueError if isinstance(error, ValueError) else TypeError
        location = repr(cohort) if outcome == DEFAULT_OUTCOME_NAME else f"{cohort!r}, outcome {outcome!r}"
        raise error_type(f"In {location}: {error}") from None


def split_outcomes_by_name(y: Any) -> dict[str, Any]:
    if isinstance(y, Mapping):
        return {str(name): outcome for name, outcome in y.items()}
    if not isinstance(y, Outcome) and len(getattr(y, "columns", ())) > 1:
        return {str(name): y[name] for name in y.columns}
    return {DEFAULT_OUTCOME_NAME: y}


def read_cohorts(development: Any, cohorts: Any, pos_label: object, site_column: str | None = None) -> list[Cohort]:
    """Return the validated development cohort, followed by the other cohorts. Their tables omit `site_column`."""
    if not isinstance(cohorts, Mapping) or not all(isinstance(name, str) for name in cohorts):
        raise TypeError("cohorts must be a dict of (X, y) by name, as in {'Hospital B': (X, y)}.")
    if reserved := {DEVELOPMENT, INTERNAL_COHORT} & set(cohorts):
        raise ValueError(f"cohorts cannot be named {format_values(reserved)}: the results use that name.")
    parsed_cohorts: list[Cohort] = []
    has_raw_labels = False
    for name, data in {DEVELOPMENT: development, **cohorts}.items():
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise TypeError(f"{name!r} must be a pair (X, y); got {type(data).__name__}.")
        table, raw_outcomes, outcomes = (read_table(f"X of {name!r}", data[0]), split_outcomes_by_name(data[1]), {})
        if site_column is not None and site_column in table:
            table = table.select_features([feature for feature in table.features if feature != site_column])
        expected = list(parsed_cohorts[0].outcomes if parsed_cohorts else raw_outcomes)
        if not raw_outcomes or set(raw_outcomes) != set(expected):
            raise ValueError(
                f"{name!r} must have the outcomes {format_values(expected) or 'to predict'}; "
                f"it has {format_values(raw_outcomes) or 'none'}."
            )
        for outcome, y in raw_outcomes.items():
            has_raw_labels |= not isinstance(y, Outcome)
            with prefix_errors(name, outcome):
                outcomes[outcome] = y if isinstance(y, Outcome) else as_outcome(y, pos_label)
        parsed_cohorts.append(
            Cohort(name, align_columns(parsed_cohorts[0].table, table) if parsed_cohorts else table, outcomes)
        )
    if not has_raw_labels:  # Raise if pos_label would be unused.
        as_outcome(next(iter(parsed_cohorts[0].outcomes.values())), pos_label)
    return parsed_cohorts


class CohortRows(NamedTuple):
    """The rows of one cohort that are complete for every model, for one outcome."""

    table: Table
    outcome: Outcome
    design: Design
    row_indices: Ints  # Indices into table and outcome, in design order.

    def get_training_data(self, row_indices: Ints) -> tuple[Table, Outcome]:
        """Return the features and outcome at `row_indices`, in input order."""
        sorted_indices = np.sort(row_indices)
        return self.table.take(sorted_indices), self.outcome.take(sorted_indices)

    def get_complete_outcome(self) -> Outcome:
        return self.outcome.take(np.sort(self.row_indices))


def count_rows_and_events(designs: Mapping[tuple[str, str], DesignSummary]) -> dict[str, dict[str, int]]:
    """Return the numbers of analysed rows and events by cohort, from `designs` by (cohort, outcome)."""
    counts: dict[str, dict[str, int]] = {}
    size_counts = Counter(cohort for cohort, _ in {(cohort, design.n) for (cohort, _), design in designs.items()})
    for (cohort, outcome), design in designs.items():
        suffix = "" if outcome == DEFAULT_OUTCOME_NAME else f": {outcome}"
        row_label = "rows" if size_counts[cohort] == 1 else f"rows{suffix}"
        counts.setdefault(cohort, {}).update({row_label: design.n, f"events{suffix}": design.n_events})
    return counts


MAX_LEVELS = 500
_MAX_UNCHECKED_LEVELS, _MIN_ROWS_PER_LEVEL = 20, 5  # Above 20 levels, require 5 rows each.


class Subgroups(NamedTuple):
    name: str
    levels: list[str]
    column: Column  # Values are indices into `levels`.
    prefix: str = ""  # of the cohort names, if there are several variables

    def get_cohort_name(self, level: str) -> str:
        return self.prefix + level

    def split(self, rows: Ints) -> Iterator[tuple[str, Ints]]:
        """Yield each level that occurs in `rows`, with its row indices in input order."""
        rows = np.sort(rows)
        codes = self.column.values[rows]
        stops = np.bincount(codes, minlength=len(self.levels)).cumsum()
        rows_by_level = np.split(rows[np.argsort(codes, kind="stable")], stops[:-1])
        return (
            (level, level_rows) for level, level_rows in zip(self.levels, rows_by_level, strict=True) if len(level_rows)
        )

    def has_shared_clusters(self, outcome: Outcome, rows: Ints) -> bool:
        """Return whether a sampling stratum or a cluster has rows in several levels, which are then dependent."""
        codes = outcome.groups if outcome.sampling_strata is None else outcome.sampling_strata
        return codes is not None and not is_nested(codes[rows], self.column.values[rows])


def read_subgroups(by: Any, parameter: str = "by") -> Subgroups:
    """Read one variable. Levels follow the order of a pandas categorical, and are otherwise sorted."""
    column = read_column(parameter, by)
    is_pandas_categorical = isinstance(getattr(by, "dtype", None), pd.CategoricalDtype)
    labels = (pd.Categorical(by) if is_pandas_categorical else column.values)[~column.missing]
    n_levels = len(pd.unique(labels))
    if n_levels > min(MAX_LEVELS, max(_MAX_UNCHECKED_LEVELS, len(labels) / _MIN_ROWS_PER_LEVEL)):
        raise ValueError(
            f"{parameter} has {n_levels:,} levels in {len(labels):,} rows, which is too many to compare "
            f"(at most {MAX_LEVELS}, with {_MIN_ROWS_PER_LEVEL} rows each on average). Cut a "
            "number into bands with pandas.cut; a patient's identifier belongs in groups= of the "
            "outcome."
        )
    label_codes, unique_labels = pd.factorize(labels, sort=True)
    level_codes, levels = pd.factorize(np.array([str(label).strip() for label in unique_labels], object))
    if not is_categorical(by):
        check_level_variants(parameter, levels)
    if reserved := sorted({ALL_COHORT, INTERNAL_COHORT} & set(levels)):
        raise ValueError(f"{parameter} cannot have the level {format_values(reserved)}: the results use that name.")
    codes = np.zeros(len(column.values), dtype=np.intp)
    codes[~column.missing] = level_codes[label_codes]
    name = getattr(by, "name", None)
    title = name if isinstance(name, str) and name else DEFAULT_GROUP_NAME
    return Subgroups(title, levels.tolist(), column._replace(values=codes))


def read_subgroup_variables(by: Any) -> list[Subgroups]:
    """Read `by`: None, one label for each row, or a table or dict with a column for each variable."""
    if not (isinstance(by, Mapping) or hasattr(by, "columns")):
        return [] if by is None else [read_subgroups(by)]
    if not isinstance(by, Mapping):
        table = read_table("by", by)
        by = {feature: table.get_column(feature) for feature in table.features}
    if not by:
        raise ValueError("by must have at least one column; got none.")
    return [
        read_subgroups(labels, f"by[{name!r}]")._replace(name=str(name), prefix=f"{name}: " if len(by) > 1 else "")
        for name, labels in by.items()
    ]


def extract_subgroup_columns(risks: dict[str, Any], by: Any) -> tuple[dict[str, Any], Any]:
    """Return the models' `risks` and the subgroup variables, if `by` names columns of `risks`; else both as given."""
    names = [by] if isinstance(by, str) else by
    is_name_list = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if not is_name_list or not (isinstance(by, str) or (len(names) < len(risks) and risks.keys() & set(names))):
        return risks, by
    variables = {name: risks[check_choice("by", name, risks)] for name in names}
    return {name: values for name, values in risks.items() if name not in variables}, variables


def iter_subgroup_designs(
    variables: Sequence[Subgroups], outcome: Outcome, full_design: Design, full_rows: Ints
) -> Iterator[tuple[str, Design, Ints]]:
    """Yield the cohort name, the design and the row indices of each level of each of `variables`."""
    for variable in variables:
        for level, rows in variable.split(full_rows):
            yield variable.get_cohort_name(level), *build_subgroup_design(outcome, rows, full_design, full_rows)


def build_subgroup_design(outcome: Outcome, rows: Ints, full_design: Design, full_rows: Ints) -> tuple[Design, Ints]:
    """Return the design of `rows`, a subset of `full_rows`, and their indices in design order."""
    design, rows = outcome.build_design(rows)
    if design.summary.n_clusters == 1 and design.sampling_strata is None:  # The subgroup is one centre, for example.
        notes = tuple(note for note in design.notes if note.kind != "few_clusters")
        summary = replace(design.summary, n_clusters=None)
        design = replace(design, summary=summary, clusters=None, notes=notes)
    if full_design.summary.prevalence is not None and 0 < design.n_events < design.n:
        # Estimate the subgroup's prevalence from the weights of the full design.
        weight = np.zeros(len(outcome))
        weight[full_rows] = full_design.weights.get_known_weights()
        event_rate = float(weight[rows[: design.n_events]].sum() / weight[rows].sum())
        design = replace(design, summary=replace(design.summary, prevalence=event_rate))
    return design, rows


_PROBABILITY_SUM_TOLERANCE = 1e-5


def split_risks_by_model(risks: Any) -> dict[str, Any]:
    """Return risks by model name, from a dict or a table with model or (model, horizon) columns."""
    if isinstance(risks, Mapping):
        items = list(risks.items())
    elif isinstance(getattr(risks, "columns", None), pd.MultiIndex):
        items = [(name, risks[name]) for name in risks.columns.unique(0)]
    elif hasattr(risks, "columns"):
        table = read_table("risks", risks)
        items = [(name, table.source[name]) for name in table.features]
    else:
        raise TypeError(
            "risks must be a dict or a table with the models' names, as in {'Base': risk, "
            f"'+ marker': other}}; got {type(risks).__name__}."
        )
    risks_by_model = {str(name): model_risks for name, model_risks in items}
    if not items or len(risks_by_model) < len(items):
        model_names = format_values(name for name, _ in items) or "none"
        raise ValueError(f"risks must hold models with different names; got {model_names}.")
    return risks_by_model


def _parse_horizon(label: Any) -> float:
    """Return `label` as a number, or NaN. CSV files and polars have only text labels."""
    try:
        return float(label)
    except TypeError, ValueError:
        return np.nan


def _split_risks_by_outcome(
    name: str, model_risks: Any, outcomes: Mapping[str, Outcome], *, risks: bool
) -> dict[str, Any]:
    """Return one model's column for each outcome, by name or horizon, or by position if there are no labels.

    A single raw score, unlike a risk, may be used for all outcomes.
    """
    if not isinstance(model_risks, Mapping) and np.ndim(model_risks) < 2:
        if risks and len(outcomes) > 1:
            raise ValueError(
                f"{name} has one column, but a risk is of one outcome and y has "
                f"{format_values(outcomes)}. Give a column for each; or, to evaluate only the "
                "ranking, pass scale='score'."
            )
        return dict.fromkeys(outcomes, model_risks)
    if isinstance(model_risks, Mapping):
        columns = dict(model_risks)
    else:
        table = read_table(name, model_risks)
        columns = {feature: table.get_column(feature) for feature in table.features}
    # pandas and polars give these labels to the columns of an unlabelled array.
    default_labels = ([*range(len(columns))], [f"column_{i}" for i in range(len(columns))])
    has_labels = isinstance(model_risks, Mapping) or list(columns) not in default_labels
    horizons = [outcome.horizon for outcome in outcomes.values()]
    if has_labels or hasattr(model_risks, "columns"):
        by_name = {str(label): column for label, column in columns.items()}
        if len(by_name) == len(columns) and by_name.keys() >= outcomes.keys():
            return {outcome: by_name[outcome] for outcome in outcomes}
    if has_labels:
        by_horizon: dict[float | None, Any] = {_parse_horizon(label): column for label, column in columns.items()}
        if len(set(horizons)) == len(horizons) and by_horizon.keys() >= set(horizons):
            return {outcome: by_horizon[horizon] for outcome, horizon in zip(outcomes, horizons, strict=True)}
    elif len(columns) == len(outcomes):
        return dict(zip(outcomes, columns.values(), strict=True))
    description = f"the keys {format_values(columns)}" if has_labels else pluralize(len(columns), "column")
    raise ValueError(
        f"{name} must have a column for each of {format_values(outcomes)}: labelled with those names or their "
        f"horizons, or in that order in an array without labels. It has {description}."
    )


def _check_outcome_columns(name: str, columns: Sequence[Column], outcomes: Sequence[Outcome]) -> None:
    """Raise ValueError if `columns` cannot be one model's risks at the horizons of `outcomes`."""
    if len(columns) == 2:
        total = columns[0].values + columns[1].values
        if not (np.abs(total - 1) > _PROBABILITY_SUM_TOLERANCE).any():
            raise ValueError(
                f"{name} has two columns that sum to 1, as predict_proba's do, but y has two "
                "outcomes. Give the event's risk for each."
            )
    groups: list[tuple[Outcome, dict[float, Column]]] = []  # One for each follow-up.
    for outcome, column in zip(outcomes, columns, strict=True):
        if outcome.horizon is None:
            continue
        group = next((group for first, group in groups if first.has_same_follow_up(outcome)), None)
        if group is None:
            groups.append((outcome, group := {}))
        group[outcome.horizon] = column
    for _, columns_by_horizon in groups:
        check_risks_increase(name, columns_by_horizon)


def read_risks(
    models: Mapping[str, Any], outcomes: Mapping[str, Outcome], *, scales: Mapping[str, str], split: bool
) -> dict[str, dict[str, Column]]:
    """Return columns by outcome, then model. Unless `split`, 2-D input is predict_proba output."""
    columns_by_outcome: dict[str, dict[str, Column]] = {outcome: {} for outcome in outcomes}
    for model, model_risks in models.items():
        name, risks = f"risks[{model!r}]", scales[model] == "risk"
        risks_by_outcome = (
            _split_risks_by_outcome(name, model_risks, outcomes, risks=risks)
            if split
            else dict.fromkeys(outcomes, model_risks)
        )
        for outcome, values in risks_by_outcome.items():
            event_is_larger_label = outcomes[outcome].event_is_larger_label
            columns_by_outcome[outcome][model] = read_scores(
                name, values, risks=risks, larger_label=event_is_larger_label
            )
        columns = [model_columns[model] for model_columns in columns_by_outcome.values()]
        check_aligned(columns)
        if risks:
            _check_outcome_columns(name, columns, [*outcomes.values()])
    return columns_by_outcome
