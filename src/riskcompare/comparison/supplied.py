"""The `ModelSet` of supplied risks, evaluated on all rows and by subgroup.

The cutoffs and the source of the risks are determined on all rows, and reused in each subgroup.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..cutoffs.selection import Cutoffs, CutoffsLike, PairRule, Rule, resolve_cutoffs, separate_cutoffs
from ..data.cohorts import Subgroups, iter_subgroup_designs, prefix_errors
from ..data.columns import Column
from ..data.outcomes import Outcome
from ..data.scores import ScorePair, Scores, ScoreSet
from ..data.validation import build_design, read_score_set
from ..evaluation.supplied_risks import (
    EvaluationPlan,
    RiskDeclaration,
    add_refit_warnings,
    attach_in_sample_results,
    evaluate_uncorrected,
    plan_evaluation,
)
from ..formatting import format_values
from ..inference.options import InferenceOptions, RiskProvenance
from ..messages import Note
from ..results import Comparison
from ..results.study import ALL_COHORT, DEFAULT_OUTCOME_NAME
from .builder import build_comparison
from .optimism import build_in_sample_comparison
from .performance import check_cohort_estimable
from .registry import ComparisonSpec
from .scales import get_scale_fields, parse_supplied_cutoffs
from .study import CohortEvaluator, CohortRisks, compare_at_frozen_cutoffs


class ReferenceComparison(NamedTuple):
    """The comparison of one model with the reference, on all rows."""

    spec: ComparisonSpec
    score_pair: ScorePair
    evaluation: EvaluationPlan
    cutoffs: Cutoffs
    comparison: Comparison

    def compare_in_subgroup(self, score_set: ScoreSet, options: InferenceOptions) -> Comparison:
        """Return the comparison in a subgroup, at the cutoffs selected on all rows."""
        old, new = (score_set.scores[name] for name in self.spec.names)
        score_pair = ScorePair(score_set.design, old, old if self.score_pair.is_identical else new)
        full_data_scores = {score_pair.old: self.score_pair.old, score_pair.new: self.score_pair.new}

        def select_cutoffs(scores: Scores, rule: Rule, other: Scores | None) -> Cutoffs:
            return self.evaluation.select_cutoffs(full_data_scores[scores], rule, other and full_data_scores[other])

        source = self.comparison.settings
        settings = {"in_sample": source.in_sample, "added_terms": source.added_terms}
        settings["declared_held_out"] = source.declared_held_out
        provenance = RiskProvenance("in-sample" if source.in_sample else "held-out")
        return compare_at_frozen_cutoffs(
            score_pair, self.spec, select_cutoffs, options, provenance, is_subgroup=True, **settings
        )


def compare_with_reference(
    spec: ComparisonSpec,
    score_pair: ScorePair,
    options: InferenceOptions,
    declaration: RiskDeclaration,
    shares_old_model: bool = False,
) -> ReferenceComparison:
    plan = plan_evaluation(score_pair, options, declaration._replace(risk_model=spec.risk_model))
    cutoffs = resolve_cutoffs(score_pair, spec.cutoffs, plan.select_cutoffs)
    if plan.surrogate_fits:
        provenance = plan.provenance._replace(shares_old_model=shares_old_model)
        comparison, warning_counts = build_in_sample_comparison(
            score_pair, plan.surrogate_fits, spec, plan.options, provenance, optimism=True
        )
        plan = add_refit_warnings(plan, warning_counts)
    else:
        results = evaluate_uncorrected(spec.iter_measures, score_pair, plan)
        comparison = build_comparison(score_pair, cutoffs, results, spec, options)
    comparison = attach_in_sample_results(comparison, plan, spec.iter_measures, score_pair)
    return ReferenceComparison(spec, score_pair, plan, cutoffs, comparison)


class StudyConfig(NamedTuple):
    """Validated arguments of `compare_many`."""

    reference: str
    other_models: list[str]
    cutoffs: CutoffsLike  # A dict is keyed by model name.
    min_change: float
    scales: Mapping[str, str]
    declarations: Mapping[str, RiskDeclaration]  # By model, for one outcome.
    options: InferenceOptions

    def build_spec(self, name: str, score_pair: ScorePair) -> ComparisonSpec:
        raw_cutoffs, is_per_model = self.cutoffs, isinstance(self.cutoffs, Mapping)
        scales = self.scales[self.reference], self.scales[name]
        if isinstance(raw_cutoffs, Mapping):
            raw_cutoffs = {"old": raw_cutoffs[self.reference], "new": raw_cutoffs[name]}
        with prefix_errors(name if is_per_model else "", DEFAULT_OUTCOME_NAME):
            rule = parse_supplied_cutoffs(raw_cutoffs, score_pair, scales, self.scales)
        is_equal = isinstance(rule, PairRule) and isinstance(rule.old, tuple) and rule.old == rule.new
        if isinstance(rule, PairRule) and is_equal and "score" not in scales and "score" in self.scales.values():
            rule = rule.old  # A score forces a dict of cut-offs, but net benefit requires a shared one.
        fields = get_scale_fields(*scales)
        return ComparisonSpec((self.reference, name), separate_cutoffs(rule), self.min_change, **fields)


class SuppliedModelSet:
    """The supplied risks of one outcome. The constructor validates them."""

    def __init__(
        self,
        outcome: Outcome,
        columns: Mapping[str, Column],
        subgroups: Sequence[Subgroups],
        nan_policy: str,
        config: StudyConfig,
    ) -> None:
        self.outcome, self.columns, self.subgroups, self.config = (outcome, columns, subgroups, config)
        required_columns = [*columns.values(), *(variable.column for variable in subgroups)]
        self.design, self.rows = build_design(outcome, required_columns, nan_policy)
        self.score_set = read_score_set(self.design, self.rows, columns)
        self.names = [config.reference, *config.other_models]
        self.notes: list[Note] = []
        compared_names = config.other_models or self.names
        self.score_pairs = {name: self.score_set.make_pair(config.reference, name) for name in compared_names}
        self.specs = {name: config.build_spec(name, pair) for name, pair in self.score_pairs.items()}

    def iter_cohorts(self) -> Iterator[tuple[str, CohortEvaluator]]:
        config, options = self.config, self.config.options
        shares_reference = sum(declared.added_terms is not None for declared in config.declarations.values()) > 1
        with self.score_set.scores[config.reference].enable_cache():
            pairs = {
                name: compare_with_reference(
                    self.specs[name], pair, options, config.declarations[name], shares_reference
                )
                for name, pair in self.score_pairs.items()
            }
        corrected_names = [name for name, pair in pairs.items() if pair.comparison.apparent]
        if 0 < len(corrected_names) < len(pairs):
            self.notes.append(Note("partly_corrected", models=format_values(corrected_names)))
        first_pair = next(iter(pairs.values()))
        cutoffs = {name: pair.cutoffs for name, pair in pairs.items()}
        cutoffs[config.reference] = first_pair.cutoffs.old_model_cutoffs
        risks = CohortRisks(self.score_set, cutoffs, options, scales=config.scales)
        yield ALL_COHORT, CohortEvaluator(self.score_set.design.summary, lambda name: pairs[name].comparison, risks)
        if self.subgroups and any(pair.evaluation.in_sample for pair in pairs.values()):
            self.notes.append(Note("subgroups_in_sample"))

        def compare_in_subgroup(score_set: ScoreSet, name: str) -> Comparison:
            return pairs[name].compare_in_subgroup(score_set, options)

        for level, design, rows in iter_subgroup_designs(self.subgroups, self.outcome, self.design, self.rows):
            score_set = read_score_set(design, rows, self.columns, check=False)
            risks = risks._replace(
                score_set=score_set, unusable_reason=check_cohort_estimable(self.outcome, design, rows)
            )
            yield level, CohortEvaluator(score_set.design.summary, partial(compare_in_subgroup, score_set), risks)

    def collect_notes(self, outcome: str) -> list[Note]:
        return self.notes

    def export_estimators(self) -> dict[str, Any]:
        return {}
