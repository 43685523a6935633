"""The `ModelSet` of fitted models: their comparisons on the development data and on each validation cohort."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..cutoffs.selection import Cutoffs, PairRule, Rule, make_lookup_selector, separate_cutoffs
from ..data.censoring_selection import select_censoring_model
from ..data.cohorts import DEVELOPMENT, CohortRows
from ..data.design import Design
from ..data.scores import Predictors
from ..data.validation import build_model_scale_notes, build_score_set
from ..diagnostics.in_sample import IN_SAMPLE_SOURCES, detect_risk_source, is_in_sample
from ..diagnostics.leakage import count_overlapping_rows
from ..evaluation.optimism import Refittable
from ..inference.options import HELD_OUT, IN_SAMPLE, InferenceOptions, RiskProvenance
from ..messages import Note, format_notes
from ..models.fine_gray import FineGrayRegression
from ..models.fixed import FixedModel
from ..models.model import FittedModel, Model
from ..models.regression import Regression
from ..regression.fit import RegressionFit
from ..regression.nested_test import compute_cause_tests, compute_nested_test
from ..results import Comparison, HypothesisTest, Pair, Validation
from ..results.study import DEFAULT_OUTCOME_NAME, INTERNAL_COHORT
from .cross_validation import build_cv_comparison
from .fitting import (
    CachedRefitter,
    OutOfFoldPredictions,
    Prediction,
    UnbatchedRefitter,
    build_fit_warning_notes,
    compute_ranking_predictor,
    fit_and_predict,
    get_shared_strata,
    run_fits,
    summarize_fit_warnings,
)
from .optimism import build_in_sample_comparison
from .performance import check_cohort_estimable
from .registry import ComparisonSpec
from .scales import get_scale_fields
from .splits import (
    Splits,
    ValidationRequest,
    check_strata_span_clusters,
    configure_refit_bootstrap,
)
from .study import CohortEvaluator, CohortRisks, compare_at_frozen_cutoffs
lazy from ..models.estimator import Estimator


class ValidationConfig(NamedTuple):
    """Validated arguments of `compare_estimators` or `validate`."""

    reference: str
    scheme: ValidationRequest | None
    cutoffs: Mapping[str, Rule]  # By model.
    min_change: float
    internal_options: InferenceOptions
    external_options: InferenceOptions
    nan_policy: str
    seed: int
    n_jobs: int | None
    is_study: bool = False  # Then the comparisons share the reference's refits, and each model has its own cutoff.


def fit_on_splits(
    models: Mapping[str, Model],
    horizons: Sequence[Sequence[CohortRows]],
    config: ValidationConfig,
    splits: Splits | None,
) -> dict[str, list[list[Prediction]]]:
    """Return predictions by model, split and horizon; ``splits=None`` gives the full-data fit."""
    development_rows, n_splits = horizons[0][0], 1 if splits is None else len(splits.test_indices)
    report_options = config.external_options if splits is None else None

    def iter_jobs(name: str) -> Iterator[tuple[Any, ...]]:
        for i in range(n_splits):
            train = development_rows.row_indices if splits is None else splits.get_train_indices(i)
            tables, outcomes = zip(*(cohorts[0].get_training_data(train) for cohorts in horizons), strict=True)
            targets = [
                [rows.table.take(rows.row_indices) for rows in cohorts[1:]]
                if splits is None
                else [development_rows.table.take(splits.test_indices[i])]
                for cohorts in horizons
            ]
            yield models[name], tables[0], outcomes, targets, config.cutoffs[name], report_options

    predictions_by_model: dict[str, list[list[Prediction]]] = {}
    for batched in (True, False):
        names = [name for name, model in models.items() if model.supports_batched_refit == batched]
        if names:
            all_jobs = (job for name in names for job in iter_jobs(name))
            predictions = run_fits(fit_and_predict, all_jobs, n_splits * len(names), batched, config.n_jobs)
            predictions_by_model |= {
                name: predictions[i * n_splits : (i + 1) * n_splits] for i, name in enumerate(names)
            }
    return predictions_by_model


def get_model_scales(models: Mapping[str, Model]) -> dict[str, str]:
    return {name: model.spec.scale if isinstance(model, FixedModel) else "risk" for name, model in models.items()}


class _NestedTests(NamedTuple):
    joint: HypothesisTest | None = None
    by_status_code: Mapping[Any, HypothesisTest] = frozendict()


def _select_design(rows: CohortRows, risks: Iterable[Floats]) -> Design:
    """Return the design of ``rows`` with one censoring model for all ``risks``, which are read only if needed."""
    if rows.design.censoring is None:
        return rows.design
    return select_censoring_model(rows.design, [model_risks.astype(float) for model_risks in risks])


@dataclass(frozen=True)
class FittedModelSet:
    """The models fitted for one outcome, with their predictions."""

    config: ValidationConfig
    models: Mapping[str, Model]
    development: CohortRows
    cohorts: Mapping[str, CohortRows]  # The validation cohorts.
    check_notes: Mapping[str, tuple[Note, ...]]
    full_data_predictions: Mapping[str, Prediction]  # The full-data fit, applied to `cohorts`.
    out_of_fold: Mapping[str, OutOfFoldPredictions]
    _nested_tests: dict[tuple[str, bool], _NestedTests] = field(default_factory=dict)
    _recalibration_evaluators: dict[str, dict[str, Callable[[], Comparison]]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(self.models)

    @property
    def cohort_rows(self) -> dict[str, CohortRows]:
        return {DEVELOPMENT: self.development, **self.cohorts}

    def iter_cohorts(self) -> Iterator[tuple[str, CohortEvaluator]]:
        for cohort, evaluator in self._iter_evaluators():
            yield cohort, evaluator._replace(compare=partial(self._attach_recalibration_gain, cohort, evaluator))

    def _iter_evaluators(self) -> Iterator[tuple[str, CohortEvaluator]]:
        if self.config.scheme is not None:
            compare = partial(self._compare_internal, self.config.scheme.kind, cache(self._make_reference_refitter))
            yield INTERNAL_COHORT, CohortEvaluator(self.development.design.summary, compare)
            del compare  # Release the cached refits.
        for i, (name, rows) in enumerate(self.cohorts.items()):
            risks = {model: prediction.risks[i] for model, prediction in self.full_data_predictions.items()}
            predictors = {model: prediction.predictors[i] for model, prediction in self.full_data_predictions.items()}
            yield name, self._build_external_evaluator(rows, risks, predictors)

    def _attach_recalibration_gain(self, cohort: str, evaluator: CohortEvaluator, name: str) -> Comparison:
        """Compare ``name`` with the reference. If a fitted model beats published risks, also recalibrate those."""
        result = evaluator.compare(name)
        is_apparent = result.settings.in_sample and result.apparent is None
        if result.brier is None or result.settings.scale == "score" or is_apparent:
            return result
        fitted, published = result.names if result.brier.estimate > 0 else result.names[::-1]
        published_model = self.models[published]
        if not (self._is_published(published) and self._is_trainable(fitted) and result.brier.estimate):
            return result
        assert isinstance(published_model, FixedModel)
        if published_model.is_recalibrated_by(self.models[fitted]):
            return result
        if published not in self._recalibration_evaluators:
            self._recalibration_evaluators[published] = self._make_recalibration_evaluators(published, published_model)
        compare = self._recalibration_evaluators[published].get(cohort)
        brier = compare and compare().brier
        return replace(result, recalibration_gain=None if brier is None else -brier.estimate)

    def _make_recalibration_evaluators(self, name: str, model: FixedModel) -> dict[str, Callable[[], Comparison]]:
        """Return, by cohort, a function that compares ``model`` with its recalibration, on the same splits."""
        key = f"{max(self.models, key=len)}, recalibrated"  # longer than any model's name
        recalibrated = {key: replace(model, spec=replace(model.spec, recalibrate="slope"))}
        config = self.config._replace(reference=name, cutoffs={**self.config.cutoffs, key: self.config.cutoffs[name]})
        fit = partial(fit_on_splits, recalibrated, [[self.development, *self.cohorts.values()]], config)
        out_of_fold = dict(self.out_of_fold)
        try:
            ((prediction,),) = fit(None)[key]
            if folds := out_of_fold.get(name):
                out_of_fold[key] = replace(folds, predictions=[by_horizon[0] for by_horizon in fit(folds.splits)[key]])
        except ValueError:  # Risks of 0 or 1, or a training set without events, cannot be recalibrated.
            return {}
        extended_set = FittedModelSet(
            config,
            {**self.models, **recalibrated},  # All the models select the censoring model.
            self.development,
            self.cohorts,
            {**self.check_notes, key: ()},
            {**self.full_data_predictions, key: prediction},
            out_of_fold,
        )
        return {cohort: cache(partial(evaluator.compare, key)) for cohort, evaluator in extended_set._iter_evaluators()}

    def collect_notes(self, outcome: str) -> Iterator[Note]:
        for name in self.models:
            yield from self.check_notes[name]
            folds = self.out_of_fold[name].predictions if name in self.out_of_fold else ()
            label = name if outcome == DEFAULT_OUTCOME_NAME else f"{name}, {outcome}"
            yield from summarize_fit_warnings(label, [self.full_data_predictions[name], *folds])

    def export_estimators(self) -> dict[str, Any]:
        fits = {name: self._export_fitted_model(name) for name in self.models}
        return {name: fit.estimator if isinstance(self.models[name], Estimator) else fit for name, fit in fits.items()}

    def _export_fitted_model(self, name: str) -> Any:
        """Return the full-data fit without its training data and warnings, for the result."""
        fitted: Any = self.full_data_predictions[name].fitted
        return replace(fitted, fit_warnings=(), training_fit=None)

    def _restore_training_data(self, name: str) -> FittedModel:
        """Return the full-data fit, refitting if it lacks training data for this horizon."""
        fitted, rows = self.full_data_predictions[name].fitted, self.development
        assert fitted is not None
        if self.models[name].supports_batched_refit and fitted.training_fit is None:
            return self.models[name].fit(*rows.get_training_data(rows.row_indices))
        return fitted

    @cached_property
    def _scales(self) -> dict[str, str]:
        return get_model_scales(self.models)

    @cached_property
    def _reference_fit(self) -> FittedModel:
        return self._restore_training_data(self.config.reference)

    @cached_property
    def _frozen_cutoffs(self) -> dict[str, dict[Rule, Cutoffs]]:
        return {
            name: prediction.cutoffs or self.out_of_fold[name].select_full_data_cutoffs()
            for name, prediction in self.full_data_predictions.items()
        }

    @cached_property
    def _in_sample_design(self) -> Design:
        rows, fits = self.development, (prediction.fitted for prediction in self.full_data_predictions.values())
        return _select_design(rows, (fit.predict_risk(rows.table.take(rows.row_indices)) for fit in fits if fit))

    def _encode_shared_strata(self, rows: CohortRows) -> Ints | None:
        strata = get_shared_strata(self.full_data_predictions[self.config.reference].fitted)
        return strata.encode_table(rows.table.take(rows.row_indices)) if strata and len(rows.row_indices) else None

    def _build_spec(self, name: str) -> ComparisonSpec:
        config, names = self.config, (self.config.reference, name)
        (old, new), scales = (config.cutoffs[model] for model in names), [self._scales[model] for model in names]
        rule: Rule | PairRule = separate_cutoffs(new) if config.is_study or "score" in scales else new
        if old != new or scales[0] != scales[1]:
            rule = PairRule(old, new)
        return ComparisonSpec(names, rule, config.min_change, **get_scale_fields(*scales))

    def _get_nested_test_fits(self, name: str) -> tuple[Refittable | None, Refittable | None]:
        """Return the fits of the reference and of ``name`` to the same follow-up, or None if they cannot be nested."""
        old, new, rows = self.models[self.config.reference], self.models[name], self.development
        old_fit = self._reference_fit
        if self._extends_published(name):
            assert isinstance(new, FixedModel)
            old_fit = replace(new, spec=replace(new.spec, add=None)).fit(*rows.get_training_data(rows.row_indices))
        if rows.design.follow_up is not None and isinstance(old, Regression) and isinstance(new, FixedModel):
            return None, None
        if isinstance(old, FixedModel) and isinstance(new, FineGrayRegression):
            return None, None  # They differ in their follow-up and in their method for ties.
        if rows.design.follow_up is not None and isinstance(old, FixedModel) and isinstance(new, Regression):
            old_fit = replace(old, full_follow_up=True).fit(*rows.get_training_data(rows.row_indices))
        return old_fit.training_fit, self._restore_training_data(name).training_fit

    def _run_nested_tests(self, name: str, options: InferenceOptions) -> _NestedTests:
        calibrated = options.method != "wald"
        if name != self.config.reference and (name, calibrated) not in self._nested_tests:
            old, new = self._get_nested_test_fits(name)
            if isinstance(old, RegressionFit) and isinstance(new, RegressionFit):
                joint = compute_nested_test(old, new, calibrated=calibrated, seed=self.config.seed)
                by_cause = compute_cause_tests(old, new, calibrated=calibrated, seed=self.config.seed) if joint else {}
                by_code = {self.development.outcome.get_status_code(cause): test for cause, test in by_cause.items()}
                self._nested_tests[name, calibrated] = _NestedTests(joint, by_code)
        return self._nested_tests.get((name, calibrated), _NestedTests())

    def _attach_validation(
        self, result: Comparison, kind: str, tests: _NestedTests, notes: Sequence[Note]
    ) -> Comparison:
        """Return ``result`` with the validation record, nested test and fitted models."""
        (old, new), outcome = result.names, self.development.get_complete_outcome()
        fit_notes = (
            note for name in (old, new) for note in summarize_fit_warnings(name, [self.full_data_predictions[name]])
        )
        models = (self.models[old].describe(outcome), self.models[new].describe(outcome))
        has_different_strata = set(models[0].strata) != set(models[1].strata)
        if has_different_strata and tests.joint is None and all(model.kind == "cox" for model in models):
            notes = [*notes, Note("different_strata")]
        validation = Validation(
            kind=kind,
            models=models,
            n_train=self.development.design.n,
            seed=self.config.seed,
            notes=format_notes([*self.check_notes[old], *self.check_notes[new], *fit_notes, *notes]),
        )
        if kind == "cv":
            splits = self.out_of_fold[old].splits
            validation = replace(
                validation, n_splits=len(splits.test_indices), n_folds=splits.n_folds, splitter=splits.splitter_name
            )
        return replace(
            result,
            validation=validation,
            likelihood_ratio=tests.joint,
            cause_tests=tests.by_status_code,
            models=Pair(old=self._export_fitted_model(old), new=self._export_fitted_model(new)),
            apparent=result.apparent and self._attach_validation(result.apparent, "apparent", tests, notes),
        )

    def _is_trainable(self, name: str) -> bool:
        return self.models[name].describe(self.development.get_complete_outcome()).is_trainable

    def _is_published(self, name: str) -> bool:
        """Return whether ``name`` is a `Fixed` model without recalibration."""
        return isinstance(self.models[name], FixedModel) and not self._is_trainable(name)

    def _extends_published(self, name: str) -> bool:
        """Return whether ``name`` both recalibrates the reference's risks and adds terms.

        The added terms are then tested against that recalibration. The test does not restrict the intervals, since
        recalibration alone can improve the reference.
        """
        old, new = self.models[self.config.reference], self.models[name]
        is_extension = isinstance(new, FixedModel) and bool(new.spec.add) and new.is_recalibrated_by(old)
        return is_extension and self._is_published(self.config.reference)

    def _make_refitter(self, name: str, fit: FittedModel) -> Refittable:
        return fit.training_fit or UnbatchedRefitter(self.models[name], self.development, self.config.n_jobs)

    def _make_reference_refitter(self) -> Refittable:
        refitter = self._make_refitter(self.config.reference, self._reference_fit)
        return (
            CachedRefitter(refitter) if self.config.is_study and self._is_trainable(self.config.reference) else refitter
        )

    def _has_in_sample_column(self, rows: CohortRows, names: Sequence[str]) -> bool:
        """Return whether a `Fixed` model among ``names`` is recognised as fitted to ``rows``, as supplied risks are."""
        risks = {
            name: model.read_risks(rows.table.take(rows.row_indices), rows.design.summary.horizon)
            for name in names
            if isinstance(model := self.models[name], FixedModel)
        }
        if (
            len(risks) == 2
            and self._scales[names[0]] == self._scales[names[1]]
            and not np.array_equal(risks[names[0]], risks[names[1]])
        ):
            return detect_risk_source(build_score_set(rows.design, risks).make_pair(*names)) in IN_SAMPLE_SOURCES
        return any(is_in_sample(rows.design, risks[name]) for name in risks if self._scales[name] == "risk")

    def _compare_internal(self, kind: str, get_reference_refitter: Callable[[], Refittable], name: str) -> Comparison:
        """Compare ``name`` with the reference on the development data."""
        spec, options = self._build_spec(name), self.config.internal_options
        tests, roles = self._run_nested_tests(name, options), zip(("old", "new"), spec.names, strict=True)
        nested_test = None if self._extends_published(name) else tests.joint
        provenance = RiskProvenance(
            nested_test=nested_test if nested_test and 0 <= nested_test.pvalue <= 1 else None,
            fixed_models=tuple(role for role, model in roles if not self._is_trainable(model)),
            shares_old_model=len(self.models) > 2,
            study_has_fixed_model=not all(map(self._is_trainable, self.models)),
        )
        if has_in_sample_column := self._has_in_sample_column(self.development, spec.names):
            provenance = provenance._replace(source="in-sample")
        if kind == "cv":
            folds = self.out_of_fold
            old, new = (folds[model] for model in spec.names)
            result = build_cv_comparison(old, new, list(folds.values()), spec, options, provenance)
            notes = [note for model in spec.names for note in summarize_fit_warnings(model, folds[model].predictions)]
        else:
            result, notes = self._compare_in_sample(spec, get_reference_refitter(), provenance, kind == "optimism")
        if has_in_sample_column:
            result = replace(result, settings=replace(result.settings, in_sample="fixed_column"))
        return self._attach_validation(result, kind, tests, notes)

    def _compare_in_sample(
        self, spec: ComparisonSpec, reference_refitter: Refittable, provenance: RiskProvenance, optimism: bool
    ) -> tuple[Comparison, list[Note]]:
        rows, config, (reference, name) = self.development, self.config, spec.names
        fits, refitters = [self._reference_fit] * 2, [reference_refitter] * 2
        if name != reference:
            fits[1] = self._restore_training_data(name)
            refitters[1] = self._make_refitter(name, fits[1])
        for model, fit in zip(spec.names, fits, strict=True) if optimism else ():
            check_strata_span_clusters(model, fit)
        table, batched = rows.table.take(rows.row_indices), all(fit.training_fit for fit in fits)
        old, new = (fit.training_fit.risks if fit.training_fit else fit.predict_risk(table) for fit in fits)
        predictors = {
            "old": compute_ranking_predictor(fits[0], table),
            "new": compute_ranking_predictor(fits[1], table),
        }
        score_pair = build_score_set(
            self._in_sample_design,
            {"old": old, "new": new},
            predictors=predictors,
            strata=self._encode_shared_strata(rows),
        ).make_pair()
        options = configure_refit_bootstrap(config.internal_options, rows.design, optimism, batched, config.n_jobs)
        result, warning_counts = build_in_sample_comparison(score_pair, refitters, spec, options, provenance, optimism)
        build_notes = partial(build_fit_warning_notes, total=result.settings.n_resamples, unit="resamples")
        return result, [note for notes in map(build_notes, spec.names, warning_counts, strict=False) for note in notes]

    def _build_external_evaluator(
        self, rows: CohortRows, risks: Mapping[str, Floats], predictors: Predictors
    ) -> CohortEvaluator:
        """Return the evaluator of a validation cohort, in which the models and their cutoffs are frozen."""
        unusable_reason = check_cohort_estimable(rows.outcome, rows.design, rows.row_indices)
        design, options = rows.design, self.config.external_options
        overlap_count = 0 if unusable_reason else count_overlapping_rows(self.development, rows)
        if not unusable_reason:
            design = _select_design(rows, risks.values())
        cutoffs = {name: by_rule[self.config.cutoffs[name]] for name, by_rule in self._frozen_cutoffs.items()}
        strata = self._encode_shared_strata(rows)

        @cache
        def build_risks(notes: tuple[Note, ...]) -> CohortRisks:
            noted_design = replace(design, notes=(*design.notes, *notes)) if notes else design
            score_set = build_score_set(noted_design, risks, predictors=predictors, strata=strata)
            return CohortRisks(score_set, cutoffs, options, unusable_reason, self._scales)

        def get_risks(names: Iterable[str]) -> CohortRisks:
            """Return the risks with the note that overlapping rows require for the models ``names``."""
            kind = "cutoff_overlap" if all(map(self._is_published, names)) else "train_test_overlap"
            return build_risks((Note(kind, n=overlap_count),) if overlap_count else ())

        def compare(name: str) -> Comparison:
            return self._compare_external(rows, get_risks((self.config.reference, name)), overlap_count, name)

        return CohortEvaluator(rows.design.summary, compare, get_risks(self.models))

    def _compare_external(self, rows: CohortRows, risks: CohortRisks, overlap_count: int, name: str) -> Comparison:
        """Compare ``name`` with the reference on a validation cohort."""
        spec, cutoffs, training_design = self._build_spec(name), self._frozen_cutoffs, self.development.design
        tests = self._run_nested_tests(name, risks.options)
        score_pair = risks.score_set.make_pair(*spec.names)
        design_notes = [
            note
            for model in dict.fromkeys(spec.names)
            for note in build_model_scale_notes(rows.design, model, risks.score_set.scores[model].values)
            if all(note.kind != training_note.kind for training_note in self.check_notes[model])
        ]
        notes = [Note("in_training_set", note=note) for note in training_design.notes]
        old, new = cutoffs[self.config.reference], cutoffs[name]  # Identical models are one key, with both rules.
        selector = make_lookup_selector({score_pair.old: old, score_pair.new: old | new})
        provenance, in_sample = HELD_OUT, None
        if overlap_count and not all(map(self._is_published, spec.names)):
            provenance, in_sample = IN_SAMPLE, "detected"
        elif self._has_in_sample_column(rows, spec.names):
            provenance, in_sample = IN_SAMPLE, "fixed_column"
            design_notes.append(Note("in_sample_column"))
        if design_notes:
            noted_design = replace(score_pair.design, notes=(*score_pair.design.notes, *design_notes))
            score_pair = score_pair._replace(design=noted_design)
        result = compare_at_frozen_cutoffs(score_pair, spec, selector, risks.options, provenance, in_sample=in_sample)
        return self._attach_validation(result, "held-out", tests, notes)
