"""Entry points for supplied risks: `compare_models` and `compare_many`."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from .arguments import Method, NanPolicy, Scale, check_choice, check_names
from .comparison.registry import ComparisonSpec
from .comparison.scales import SIDES, check_model_keys, get_scale_fields, parse_supplied_cutoffs, read_scales
from .comparison.study import build_study
from .comparison.supplied import StudyConfig, SuppliedModelSet, compare_with_reference
from .cutoffs.groups import attach_groups
from .cutoffs.selection import CutoffsLike
from .data.cohorts import (
    extract_subgroup_columns,
    prefix_errors,
    read_risks,
    read_subgroup_variables,
    split_outcomes_by_name,
    split_risks_by_model,
)
from .data.columns import Column
from .data.outcomes import Outcome, as_outcomes
from .data.scores import ScorePair
from .data.validation import OutcomeLike, build_design, read_score_set, read_scores, require_horizon
from .docstrings import fill_docstring
from .evaluation.supplied_risks import RiskDeclaration, read_declaration
from .formatting import format_values
from .inference.options import Bootstrap, check_options
from .measures.diff_nri import check_min_change
from .results import Comparison
from .results.study import DEFAULT_OUTCOME_NAME, Study
lazy from .comparison.supplied_folds import OutOfFoldModelSet, OutOfFoldRisks, read_folds, split_by_repeat


@fill_docstring
def compare_models(
    y_true: OutcomeLike,
    risk_old: ArrayLike,
    risk_new: ArrayLike,
    *,
    scale: Scale | Mapping[str, Scale] = "risk",
    cutoffs: CutoffsLike = "youden",
    min_change: float = 0.0,
    in_sample: bool | None = None,
    added_terms: int | None = None,
    likelihood_ratio: float | None = None,
    folds: ArrayLike | None = None,
    names: tuple[str, str] = ("Old", "New"),
    method: Method | Bootstrap = "auto",
    confidence_level: float = 0.95,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
) -> Comparison:
    """Compare a new risk model with an old one by every measure. Tests are two-sided.

    Parameters
    ----------
    %(y_true)s
    risk_old, risk_new : array-like
        Each model's predicted probability of the event, from 0 to 1; under ``scale="score"``, its score.
    %(model_scales)s
    cutoffs : float, sequence, dict, CutoffSelection, CutoffsByGroup, OperatingPoint, or str
        The categories' boundaries. Net benefit is tabulated only at shared risks given here.
        ``{"old": [2, 4], "new": [3, 6]}`` gives each model its own, equally many; those of an ordered
        categorical are levels. A rule (``"youden"``, ``"topleft"``, ``"f1"`` or ``"event_rate"``) chooses one
        cut-off for both models' risks, on the new one's, and one for each score.
        A binary test is positive at its higher value.
    %(min_change)s
    %(in_sample)s
    %(added_terms)s
    %(likelihood_ratio)s
    %(folds)s
    %(names)s
    %(method)s
    %(confidence_level)s
    %(pos_label)s
    %(nan_policy)s

    Returns
    -------
    Comparison
        Every measure with its interval, and methods for tables, text and figures.

    Raises
    ------
    %(input_errors)s
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> y, old, new = [1, 1, 0, 0], [0.1, 0.3, 0.3, 0.1], [0.3, 0.3, 0.1, 0.1]
    >>> result = rc.compare_models(y, old, new, cutoffs=0.2)
    >>> result.category_nri.estimate, result.auc.new.estimate
    (1.0, 1.0)
    """
    options = check_options(method, confidence_level)
    labels, change_threshold = check_names(names), check_min_change(min_change)
    old_scale, new_scale = read_scales(scale, SIDES, change_threshold, added_terms).values()
    outcome, raw_risks = attach_groups(y_true, cutoffs, pos_label), {"risk_old": risk_old, "risk_new": risk_new}
    require_horizon(outcome)

    def read_columns(by_model: Mapping[str, Any]) -> dict[str, Column]:
        return {
            name: read_scores(name, values, risks=model_scale == "risk", larger_label=outcome.event_is_larger_label)
            for (name, values), model_scale in zip(by_model.items(), (old_scale, new_scale), strict=True)
        }

    def build_spec(score_pair: ScorePair) -> ComparisonSpec:
        rule = parse_supplied_cutoffs(cutoffs, score_pair, (old_scale, new_scale))
        return ComparisonSpec(labels, rule, change_threshold, **get_scale_fields(old_scale, new_scale))

    if folds is None:
        by_model = read_columns(raw_risks)
        design, rows = build_design(outcome, [*by_model.values()], nan_policy)
        score_pair = read_score_set(design, rows, by_model).make_pair(*raw_risks)
        declaration = read_declaration(in_sample, added_terms, likelihood_ratio)
        return compare_with_reference(build_spec(score_pair), score_pair, options, declaration).comparison
    repeats = read_folds(
        folds, options, in_sample=in_sample, added_terms=added_terms, likelihood_ratio=likelihood_ratio
    )
    columns = [*map(read_columns, split_by_repeat("", raw_risks, repeats))]
    out_of_fold = OutOfFoldRisks(outcome, columns, repeats, nan_policy)
    return out_of_fold.compare(list(raw_risks), build_spec(out_of_fold.score_set.make_pair(*raw_risks)), options)


def _read_outcomes(y: Any, pos_label: object) -> dict[str, Outcome]:
    raw_outcomes = split_outcomes_by_name(y)
    if not raw_outcomes:
        raise ValueError("y must contain at least one outcome; got none.")
    outcomes = dict(zip(raw_outcomes, as_outcomes([*raw_outcomes.values()], pos_label), strict=True))
    for outcome in outcomes.values():
        require_horizon(outcome)
    return outcomes


def _split_by_key(name: str, value: Any, keys: list[str], key_description: str, *, is_shared: bool) -> dict[str, Any]:
    """Return ``value`` for each of ``keys``. Unless ``is_shared``, several keys require a dict."""
    if not isinstance(value, Mapping):
        if value is not None and len(keys) > 1 and not is_shared:
            raise ValueError(f"{name} must be a dict by {key_description}, {format_values(keys)}; got {value!r}.")
        return dict.fromkeys(keys, value)
    if unknown := [key for key in value if str(key) not in keys]:
        raise ValueError(f"{name} must be by {key_description}, {format_values(keys)}; got {format_values(unknown)}.")
    return dict.fromkeys(keys) | {str(key): entry for key, entry in value.items()}


def _read_declarations(
    in_sample: object, added_terms: object, likelihood_ratio: object, models: list[str], outcomes: list[str]
) -> dict[str, dict[str, RiskDeclaration]]:
    """Return the declarations by outcome, then by each of ``models``."""
    description = "the models compared with the reference"
    for name, value in {"added_terms": added_terms, "likelihood_ratio": likelihood_ratio}.items():
        if value is not None and not models:
            raise ValueError(f"{name} requires a model besides the reference, but risks has only one; got {value!r}.")
    term_counts = _split_by_key("added_terms", added_terms, models, description, is_shared=True)
    by_model = _split_by_key("likelihood_ratio", likelihood_ratio, models, description, is_shared=False)
    statistics = {
        model: _split_by_key(f"likelihood_ratio[{model!r}]", value, outcomes, "the outcomes", is_shared=False)
        for model, value in by_model.items()
    }
    return {
        outcome: {
            model: read_declaration(in_sample, term_counts[model], statistics[model][outcome]) for model in models
        }
        for outcome in outcomes
    }


@fill_docstring
def compare_many(
    y: Any,
    risks: Any,
    *,
    reference: str,
    by: Any = None,
    scale: Scale | Mapping[str, Scale] = "risk",
    cutoffs: CutoffsLike = "youden",
    min_change: float = 0.0,
    in_sample: bool | None = None,
    added_terms: int | Mapping[str, int] | None = None,
    likelihood_ratio: float | Mapping[str, float | Mapping[str, float]] | None = None,
    folds: ArrayLike | None = None,
    method: Method | Bootstrap = "auto",
    confidence_level: float = 0.95,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
) -> Study:
    """Compare several models' risks with a reference: overall, in subgroups and over time.

    A row that is omitted for one model is omitted for all. Tests are two-sided.

    Parameters
    ----------
    y : array-like, Binary or Survival; or a dict of them by name
        The outcome, or several, as `outcomes_at` gives.
    risks : dict or table
        Each model's risks, by name. For several outcomes each model has a column for each: a 2-D array in their
        order, or a DataFrame or dict by their names or horizons.
    reference : str
        The model that each other one is compared with.
    by : array-like, table, dict, or column names of ``risks``, optional
        Each row's subgroup or centre. With several columns, each is analysed in turn. A cut-off that a rule
        chooses is chosen on all the rows.
    %(model_scales)s
    cutoffs : float, sequence, dict, CutoffsByGroup, OperatingPoint, or {"youden", "topleft", "f1", "event_rate"}
        As in `compare_models`, but a dict is by the models' names, and a rule selects each model's own cut-off.
    %(min_change)s
    %(in_sample)s
    added_terms : int or dict, optional
        For regressions fitted to these rows that contain the reference model's terms: how many parameters each
        one adds, by its name, or one number for all.
    likelihood_ratio : float or dict, optional
        As in `compare_models`, by the name of each model that needs one. For several outcomes, each entry is a
        dict by outcome name.
    %(folds)s
    %(method)s
    %(confidence_level)s
    %(pos_label)s
    %(nan_policy)s

    Returns
    -------
    Study
        Its cohorts are ``"all"`` and each level of ``by``: with several variables, as in ``"sex: female"``.

    Raises
    ------
    %(input_errors)s
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> risks = {"age": [0.3, 0.1, 0.2, 0.1], "+ marker": [0.6, 0.4, 0.2, 0.1]}
    >>> study = rc.compare_many([1, 1, 0, 0], risks, reference="age", cutoffs=0.25)
    >>> study.comparison("+ marker", "all").auc.estimate
    0.375
    """
    options, change_threshold = (check_options(method, confidence_level), check_min_change(min_change))
    risks_by_model, by = extract_subgroup_columns(split_risks_by_model(risks), by)
    scales = read_scales(scale, risks_by_model, change_threshold, added_terms)
    reference_name = check_choice("reference", str(reference), risks_by_model)
    other_models = [name for name in risks_by_model if name != reference_name]
    requested_cutoffs = check_model_keys("cutoffs", cutoffs, scales) if isinstance(cutoffs, Mapping) else cutoffs
    subgroups = read_subgroup_variables(by)
    outcomes = {name: attach_groups(outcome, cutoffs) for name, outcome in _read_outcomes(y, pos_label).items()}
    repeats = []
    if folds is not None:
        repeats = read_folds(
            folds, options, in_sample=in_sample, added_terms=added_terms, likelihood_ratio=likelihood_ratio
        )
    columns = [
        read_risks(by_model, outcomes, scales=scales, split=list(outcomes) != [DEFAULT_OUTCOME_NAME])
        for by_model in split_by_repeat("risks", risks_by_model, repeats, list(outcomes) != [DEFAULT_OUTCOME_NAME])
    ]
    declarations = _read_declarations(in_sample, added_terms, likelihood_ratio, other_models, list(outcomes))
    model_sets: dict[str, SuppliedModelSet | OutOfFoldModelSet] = {}
    for name, outcome in outcomes.items():
        by_model = {reference_name: read_declaration(in_sample), **declarations[name]}
        config = StudyConfig(
            reference_name, other_models, requested_cutoffs, change_threshold, scales, by_model, options
        )
        with prefix_errors(name if len(outcomes) > 1 else "", DEFAULT_OUTCOME_NAME):
            if repeats:
                by_repeat, required = (
                    [by_outcome[name] for by_outcome in columns],
                    [variable.column for variable in subgroups],
                )
                out_of_fold = OutOfFoldRisks(outcome, by_repeat, repeats, nan_policy, required)
                model_sets[name] = OutOfFoldModelSet(out_of_fold, subgroups, config)
            else:
                model_sets[name] = SuppliedModelSet(outcome, columns[0][name], subgroups, nan_policy, config)
    dependent_variables = tuple(
        variable.name
        for variable in subgroups
        if any(variable.has_shared_clusters(outcomes[name], model_sets[name].rows) for name in outcomes)
    )
    return build_study(model_sets, reference_name, subgroups=subgroups, dependent_variables=dependent_variables)
