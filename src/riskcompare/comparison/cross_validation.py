"""Build a `Comparison` from the out-of-fold risks of two models."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Ints, ignore_float_errors
from ..cutoffs.selection import Cutoffs, CutoffSelector, Rule, resolve_cutoffs
from ..data.censoring_selection import select_censoring_model
from ..data.design import Design
from ..data.scores import ScorePair, Scores
from ..data.validation import build_score_set
from ..evaluation.cross_validation import CrossValidation, Repeat, RepeatedMeasure, compute_move_variance
from ..inference.measure import Measure
from ..inference.options import InferenceOptions, RiskProvenance
from ..measures.category_nri import compute_reclassification
from ..measures.operating_point import AtOperatingPoint
from ..measures.roc import compute_mean_roc, compute_roc_curve
from ..messages import Note
from ..results import Classification, Comparison, DesignSummary, Pair, Reclassification, RocCurve
from .builder import build_comparison, build_risk_scatter
from .fitting import OutOfFoldPredictions, group_splits_by_repeat
from .registry import ComparisonSpec, ResultKey
from .splits import get_unit_ids

type _CutoffsBySplit = Sequence[dict[Rule, Cutoffs]]


class _OutOfFoldPair(NamedTuple):
    """Out-of-fold risks of both models. Each row is classified at the cutoffs of its split."""

    score_pair: ScorePair
    split_ids: Ints
    unit_ids: Ints

    def make_cutoff_selector(self, old: _CutoffsBySplit, new: _CutoffsBySplit, is_subset: bool) -> CutoffSelector:
        """Return the selector. An operating point is one of all rows, so in a subset its cut-offs are fixed."""

        def select_cutoffs(scores: Scores, rule: Rule, _: Scores | None) -> Cutoffs:
            merged = (a | b for a, b in zip(old, new, strict=True))  # Identical models have both models' rules.
            by_split = [split_cutoffs[rule] for split_cutoffs in (merged if scores is self.score_pair.new else old)]
            if isinstance(rule, tuple):
                return by_split[0]
            values = np.concatenate([split_cutoffs.values for split_cutoffs in by_split])
            origin, point = by_split[0].origin, by_split[0].point
            cutoffs = Cutoffs(np.median(values)[None], origin, by_row=values[self.split_ids], point=point)
            return cutoffs if is_subset else cutoffs.locate_point(scores, scores.design.weights)

        return select_cutoffs


def _build_out_of_fold_design(models: Sequence[OutOfFoldPredictions], check: bool) -> tuple[Design, Ints]:
    (_, outcome, design, positions), all_splits = models[0].rows, range(len(models[0].predictions))
    risks = [model.collect_risks(all_splits) for model in models]
    tested_rows = np.flatnonzero(~np.isnan(risks[0]))
    if len(tested_rows) < design.n:
        notes = (*design.notes, Note("untested", n=design.n - len(tested_rows), total=design.n))
        tested_design, positions = outcome.build_design(tested_rows, design.summary.n_omitted)
        summary = replace(tested_design.summary, n_zero_weight=design.summary.n_zero_weight)
        design = replace(tested_design, summary=summary, notes=notes)
    return select_censoring_model(design, [risk[positions].astype(float) for risk in risks], check=check), positions


def _get_split_ids(splits: Sequence[int], predictions: OutOfFoldPredictions) -> Ints:
    """Return, for each input row, the first of ``splits`` whose test set contains it, or -1."""
    split_ids = np.full(len(predictions.rows.outcome), -1)
    for i in reversed(splits):
        split_ids[predictions.splits.test_indices[i]] = i
    return split_ids


def _build_out_of_fold_pair(
    splits: Sequence[int],
    old: OutOfFoldPredictions,
    new: OutOfFoldPredictions,
    models: Sequence[OutOfFoldPredictions],
    full_design: Design,
    full_positions: Ints,
) -> _OutOfFoldPair:
    """Return each row's risks from the first of ``splits`` whose test set contains it."""
    outcome, split_ids = old.rows.outcome, _get_split_ids(splits, old)
    risks, design, positions = ((old.collect_risks(splits), new.collect_risks(splits)), full_design, full_positions)
    if (split_ids[full_positions] < 0).any():
        design, positions = outcome.build_design(np.flatnonzero(split_ids >= 0))
        if full_design.summary.censoring == "risks":  # The model selected on all rows is refitted, not reselected.
            scores = [model.collect_risks(splits)[positions].astype(float) for model in models]
            design = select_censoring_model(replace(design, censoring_choice="risks"), scores, check=False)
        design = replace(design, notes=full_design.notes)
    values = {"old": risks[0][positions], "new": risks[1][positions]}
    predictors = {"old": old.collect_predictor(splits, positions), "new": new.collect_predictor(splits, positions)}
    strata = None if old.strata is None else old.strata.encode_table(old.rows.table.take(positions))
    score_pair = build_score_set(design, values, predictors=predictors, strata=strata).make_pair()
    return _OutOfFoldPair(score_pair, split_ids[positions], get_unit_ids(old.rows)[positions])


def _build_weighted_design(event_weights: Floats, nonevent_weights: Floats, clusters: Ints | None = None) -> Design:
    """Return a binary design with the given event and non-event weights."""
    summary = DesignSummary(
        n=len(event_weights) + len(nonevent_weights),
        n_events=len(event_weights),
        n_clusters=None if clusters is None else int(clusters.max()) + 1,
        weighted=True,
    )
    return Design(summary, np.concatenate([event_weights, nonevent_weights]), clusters)


def _pool_repeats(repeats: Sequence[_OutOfFoldPair], n_repeats: float) -> _OutOfFoldPair:
    """Stack the rows with a known outcome from all repeats.

    The copies of a row form one cluster, and its weight is divided among them.
    """

    def stack_by_class(arrays: Iterator[Any]) -> Any:
        parts = [repeat.score_pair.design.split(array) for repeat, array in zip(repeats, arrays, strict=True)]
        return np.concatenate([class_arrays[class_index] for class_index in (0, 1) for class_arrays in parts])

    weight = stack_by_class(repeat.score_pair.design.weights.get_known_weights() for repeat in repeats) / n_repeats
    unit_ids = np.unique(stack_by_class(repeat.unit_ids for repeat in repeats), return_inverse=True)[1]
    n_events = sum(repeat.score_pair.design.n_events for repeat in repeats)
    design = _build_weighted_design(weight[:n_events], weight[n_events:], unit_ids)
    if repeats[0].score_pair.design.cutoff_groups is not None:
        design = replace(design, cutoff_groups=stack_by_class(r.score_pair.design.cutoff_groups for r in repeats))
    tolerance = repeats[0].score_pair.new.tolerance
    old = Scores(design, stack_by_class(repeat.score_pair.old.values for repeat in repeats), tolerance)
    new = Scores(design, stack_by_class(repeat.score_pair.new.values for repeat in repeats), tolerance)
    score_pair = ScorePair(design, new if all(repeat.score_pair.is_identical for repeat in repeats) else old, new)
    return _OutOfFoldPair(score_pair, stack_by_class(repeat.split_ids for repeat in repeats), unit_ids)


def _compute_mean_fold_roc(scores: Scores, split_ids: Ints) -> RocCurve:
    """Return the mean of the per-fold ROC curves, whose area is the cross-validated AUC."""
    weight, curves, fold_weights = scores.design.weights.get_known_weights(), [], []
    order = np.argsort(split_ids, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(split_ids[order])) + 1):
        event_weights, nonevent_weights = np.split(weight[rows], [rows.searchsorted(scores.design.n_events)])
        if len(event_weights) and len(nonevent_weights):
            fold_scores = Scores(
                _build_weighted_design(event_weights, nonevent_weights), scores.values[rows], scores.tolerance
            )
            curves.append(compute_roc_curve(fold_scores, thinned=True))
            fold_weights.append(1 / (1 / event_weights.sum() + 1 / nonevent_weights.sum()))
    return compute_mean_roc(curves, fold_weights, float(scores.design.weights.compute_event_rate()))


def _attach_mean_counts(result: Classification, repeats: Sequence[Measure[Any]], n_repeats: float) -> Classification:
    """Return ``result`` with the confusion counts averaged over ``repeats``.

    Dividing last keeps integer counts exact; summing the pooled row weights would not.
    """
    repeats = [rates.at_cutoffs if isinstance(rates, AtOperatingPoint) else rates for rates in repeats]
    totals = np.sum(
        [rates.design.table_scale * rates.cells.totals.get_known_weights() for rates in repeats if rates.cells], axis=0
    )
    fn, tp, tn, fp = (totals / n_repeats).tolist()
    return replace(result, tp=tp, fn=fn, fp=fp, tn=tn)


def _average_reclassification(
    tables: Sequence[Reclassification], n_repeats: float, equalize_repeats: bool
) -> Reclassification:
    """Return the reclassification table averaged over repeats.

    ``equalize_repeats`` gives all repeats the same weight in each class, which is required when
    the NRI is a mean over repeats.
    """
    observed = np.sum([table.observed for table in tables], axis=0) / n_repeats
    if all(table.weighted is None for table in tables):
        return replace(tables[0], observed=observed)
    weighted = np.array([table.observed[:2] if table.weighted is None else table.weighted for table in tables])
    if equalize_repeats:
        totals = weighted.sum(axis=(2, 3), keepdims=True)
        weighted = weighted * (totals.mean(axis=0) / totals)
    return replace(tables[0], observed=observed, weighted=weighted.sum(axis=0) / n_repeats)


@ignore_float_errors
def build_cv_comparison(
    old: OutOfFoldPredictions,
    new: OutOfFoldPredictions,
    models: Sequence[OutOfFoldPredictions],
    spec: ComparisonSpec,
    options: InferenceOptions,
    provenance: RiskProvenance,
    *,
    check: bool = True,
    one_class_splits: Collection[int] = (),
) -> Comparison:
    """Compare ``old`` and ``new``, with a censoring model selected on ``models``, which are all those of the study.

    Pass ``check=False`` for a subset of validated rows. The test sets of ``one_class_splits`` lack events or
    non-events, so they contribute to neither the estimate nor the variance of a measure that is computed within folds.
    """
    design, positions = _build_out_of_fold_design(models, check)
    cutoffs = old.cutoffs_by_split, new.cutoffs_by_split, not check
    splits_by_repeat = group_splits_by_repeat(old.splits)

    def build_pairs(excluded_splits: Collection[int]) -> list[_OutOfFoldPair]:
        return [
            _build_out_of_fold_pair(
                [i for i in splits if i not in excluded_splits], old, new, models, design, positions
            )
            for splits in (range(len(old.predictions)), *splits_by_repeat)
        ]

    full_pair, *repeats = pairs = build_pairs(())
    two_class_pairs = build_pairs(one_class_splits) if one_class_splits else []
    n_repeats = sum(repeat.score_pair.design.n for repeat in repeats) / design.n
    pooled = _pool_repeats(repeats, n_repeats)

    def iter_pair_measures(pair: _OutOfFoldPair) -> Iterator[tuple[ResultKey, Any]]:
        return spec.iter_measures(pair.score_pair, pair.make_cutoff_selector(*cutoffs))

    def select_pair_cutoffs(pair: _OutOfFoldPair) -> Cutoffs:
        return resolve_cutoffs(pair.score_pair, spec.cutoffs, pair.make_cutoff_selector(*cutoffs))

    pooled_measures, results = dict(iter_pair_measures(pooled)), {}
    for keyed_measures in zip(*map(iter_pair_measures, pairs + two_class_pairs), strict=True):
        (key, *_), measures = zip(*keyed_measures, strict=True)
        if two_class_pairs and measures[0].variance_spec.fold_aggregation == "fold":
            (full_measure, *repeat_measures), repeat_pairs = measures[len(pairs) :], two_class_pairs[1:]
        else:
            (full_measure, *repeat_measures), repeat_pairs = measures[: len(pairs)], repeats
        layout = [Repeat(pair.split_ids, pair.unit_ids) for pair in repeat_pairs]
        repeated = RepeatedMeasure(repeat_measures, pooled_measures.pop(key, None), layout, old.splits.n_folds)
        if key.name == "diff_nri":
            changes = np.array([(new.collect_risks(s) - old.collect_risks(s))[positions] for s in splits_by_repeat])
            folds = np.array([_get_split_ids(splits, old)[positions] for splits in splits_by_repeat])
            threshold = spec.min_change + full_pair.score_pair.compute_rounding_error()
            variance = compute_move_variance(design, changes, folds, full_pair.unit_ids, repeated.n_folds, threshold)
            repeated = repeated._replace(move_variance=variance)
        results[key] = CrossValidation(options, provenance).evaluate(full_measure, repeated)
        if isinstance(results[key], Classification):
            results[key] = _attach_mean_counts(results[key], repeat_measures, n_repeats)
    roc = (
        _compute_mean_fold_roc(scores, pooled.split_ids) for scores in (pooled.score_pair.old, pooled.score_pair.new)
    )
    return replace(
        build_comparison(pooled.score_pair, select_pair_cutoffs(pooled), results, spec, options),
        design=design.summary,
        roc=Pair(old=next(roc), new=next(roc)),
        reclassification=_average_reclassification(
            [compute_reclassification(repeat.score_pair, select_pair_cutoffs(repeat)) for repeat in repeats],
            n_repeats,
            equalize_repeats=results[ResultKey("category_nri")].method_record.censoring == "km",
        ),
        scatter=build_risk_scatter(repeats[0].score_pair),
    )
