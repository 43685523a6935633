"""The study loop: compare each model with a reference, for each outcome and cohort.

A `ModelSet` holds the models of one outcome, as supplied risks or as fits, and yields a
`CohortEvaluator` for each cohort. Everything that follows is common to both.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from ..cutoffs.selection import Cutoffs, CutoffSelector, Rule, resolve_cutoffs
from ..data.cohorts import Subgroups, count_rows_and_events
from ..data.scores import ScorePair, Scores, ScoreSet
from ..evaluation.fixed_risks import evaluate_measures
from ..formatting import join_with_and
from ..inference.joint_test import compute_bonferroni_test
from ..inference.options import InferenceOptions, ProvenanceSource, RiskProvenance
from ..messages import Note, format_notes
from ..results import Comparison, DesignSummary, HypothesisTest
from ..results.study import Study
from .builder import build_comparison
from .performance import Performance, evaluate_degenerate_cohort, extract_performance, run_equal_auc_test
from .registry import ComparisonSpec


class CohortRisks(NamedTuple):
    """The risks of all models on a cohort in which no model is refitted."""

    score_set: ScoreSet
    cutoffs: Mapping[str, Cutoffs]  # Each model's own.
    options: InferenceOptions
    unusable_reason: Note | None = None  # The result of `check_cohort_estimable`.
    scales: Mapping[str, str] = frozendict()  # By model, for an unusable cohort.


class CohortEvaluator(NamedTuple):
    """One cohort of one outcome."""

    design: DesignSummary
    compare: Callable[[str], Comparison]  # Compares the named model with the reference.
    risks: CohortRisks | None = None  # None for internal validation and for usable rows of out-of-fold risks.


class ModelSet(Protocol):
    """The models of one outcome."""

    @property
    def names(self) -> Sequence[str]: ...

    def iter_cohorts(self) -> Iterable[tuple[str, CohortEvaluator]]: ...

    def collect_notes(self, outcome: str) -> Iterable[Note]:
        """Return the notes for the whole study. Called after `iter_cohorts`."""

    def export_estimators(self) -> Mapping[str, Any]:
        """Return the fitted models by name."""


def compare_at_frozen_cutoffs(
    score_pair: ScorePair,
    spec: ComparisonSpec,
    select_cutoffs: CutoffSelector,
    options: InferenceOptions,
    provenance: RiskProvenance,
    **settings: Any,
) -> Comparison:
    """Compare fixed risks in a subgroup or a validation cohort, at cutoffs selected on other rows."""

    def select_frozen_cutoffs(scores: Scores, rule: Rule, other_scores: Scores | None) -> Cutoffs:
        return select_cutoffs(scores, rule, other_scores)._replace(position=None)

    results = evaluate_measures(spec.iter_measures(score_pair, select_frozen_cutoffs), options, provenance)
    cutoffs = resolve_cutoffs(score_pair, spec.cutoffs, select_cutoffs)
    return build_comparison(score_pair, cutoffs, results, spec, options, **settings)


def _evaluate_unusable_cohort(risks: CohortRisks, name: str, reason: Note) -> Performance:
    scores = risks.score_set.scores[name]
    return evaluate_degenerate_cohort(scores, risks.cutoffs[name], risks.options, reason, risks.scales[name] == "risk")


def _evaluate_cohort(
    cohort: CohortEvaluator, reference: str, others: Sequence[str]
) -> tuple[dict[str, Performance], dict[str, Comparison]]:
    """Return the estimates and the comparisons by model. A single model is compared with itself."""
    risks = cohort.risks
    if risks and risks.unusable_reason:
        return {
            name: _evaluate_unusable_cohort(risks, name, risks.unusable_reason) for name in (reference, *others)
        }, {}
    with risks.score_set.scores[reference].enable_cache() if risks else nullcontext():
        comparisons = {name: cohort.compare(name) for name in others or [reference]}
    reference_pair = max(comparisons.values(), key=lambda pair: pair.apparent is not None)  # corrected, if any is
    estimates = {reference: extract_performance(reference_pair, "old")}
    return estimates | {name: extract_performance(pair, "new") for name, pair in comparisons.items()}, comparisons


def _run_joint_auc_test(risks: CohortRisks | None, comparisons: Collection[Comparison]) -> HypothesisTest:
    """Test that all AUCs are equal. DeLong's test omits the variance from fitting, so it needs fixed risks."""
    if risks is None:
        return compute_bonferroni_test([comparison.auc for comparison in comparisons])
    in_sample = any(comparison.settings.in_sample for comparison in comparisons)
    source: ProvenanceSource = "in-sample" if in_sample else "held-out"
    return run_equal_auc_test(risks.score_set, risks.options, source)


def build_study(
    model_sets: Mapping[str, ModelSet],
    reference: str,
    *,
    subgroups: Sequence[Subgroups] = (),
    dependent_variables: tuple[str, ...] = (),
    sites: tuple[str, ...] = (),
    counts: Mapping[str, Mapping[str, int]] | None = None,
) -> Study:
    """Evaluate ``model_sets``, which is keyed by outcome. ``counts`` defaults to those of the evaluated cohorts."""
    names, outcomes = next(iter(model_sets.values())).names, list(model_sets)
    others = [name for name in names if name != reference]
    performance: dict[tuple[str, str, str], Performance] = {}
    comparisons: dict[tuple[str, str, str], Comparison] = {}
    self_comparisons, joint_tests, designs = {}, {}, {}
    for outcome, model_set in model_sets.items():
        for cohort_name, cohort in model_set.iter_cohorts():
            key = cohort_name, outcome
            estimates, by_model = _evaluate_cohort(cohort, reference, others)
            evaluated_design = next((comparison.design for comparison in by_model.values()), cohort.design)
            designs[key] = replace(cohort.design, censoring=evaluated_design.censoring)
            if reference in by_model:
                self_comparisons[key] = by_model.pop(reference)
            if by_model:
                joint_tests[key] = _run_joint_auc_test(cohort.risks, by_model.values())
            performance |= {(name, *key): estimates[name] for name in names}
            comparisons |= {(name, *key): comparison for name, comparison in by_model.items()}

    def sort_by_model[T](results: dict[tuple[str, str, str], T]) -> dict[tuple[str, str, str], T]:
        return dict(sorted(results.items(), key=lambda item: names.index(item[0][0])))

    notes = [note for outcome in outcomes for note in model_sets[outcome].collect_notes(outcome)]
    cohorts = {cohort for cohort, _ in designs}
    return Study(
        reference=reference,
        performance=sort_by_model(performance),
        comparisons=sort_by_model(comparisons),
        single_model_comparisons=self_comparisons,
        equal_aucs=joint_tests,
        designs=designs,
        estimators={
            (name, outcome): estimator
            for outcome, model_set in model_sets.items()
            for name, estimator in model_set.export_estimators().items()
        },
        counts=counts or count_rows_and_events(designs),
        fitting_notes=format_notes([*notes, *(Note("shared_clusters", by=name) for name in dependent_variables)]),
        by=join_with_and([variable.name for variable in subgroups]) if subgroups else None,
        subgroups={
            variable.name: {
                level: name for level in variable.levels if (name := variable.get_cohort_name(level)) in cohorts
            }
            for variable in subgroups
        },
        dependent_variables=dependent_variables,
        sites=sites,
    )
