"""Supplied out-of-fold risks (``folds=``), converted to the input of `build_cv_comparison`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np
lazy import pandas as pd

from ..arrays import Floats, Ints
from ..cutoffs.selection import Cutoffs, PairRule, Rule
from ..data.cohorts import CohortRows, Subgroups, iter_subgroup_designs
from ..data.columns import Column, read_column
from ..data.design import Design
from ..data.outcomes import Outcome
from ..data.table import Table, read_table
from ..data.validation import add_scale_notes, build_design, read_score_set
from ..inference.options import InferenceOptions, RiskProvenance
from ..messages import Note, format_notes
from ..results import Comparison, Validation
from ..results.settings import ModelDescription
from ..results.study import ALL_COHORT
from .cross_validation import build_cv_comparison
from .fitting import OutOfFoldPredictions, Prediction
from .performance import check_cohort_estimable
from .registry import ComparisonSpec
from .splits import Splits, get_unit_ids
from .study import CohortEvaluator, CohortRisks
from .supplied import StudyConfig

_SUPPLIED_MODEL = ModelDescription("estimator", "supplied out-of-fold risks")


def _split_columns(name: str, data: Any) -> list[Any]:
    """Return the columns of two-dimensional ``data``, or else ``[data]``."""
    if np.ndim(data if hasattr(data, "shape") else np.array(data, dtype=object)) != 2:
        return [data]
    table = read_table(name, data)
    return [table.get_column(feature) for feature in table.features]


def read_folds(folds: Any, options: InferenceOptions, **in_sample_arguments: object) -> list[Column]:
    """Return the fold labels of each repeat. ``in_sample_arguments`` must all be None."""
    for name, value in in_sample_arguments.items():
        if value is not None:
            raise ValueError(f"folds declares out-of-fold risks, so {name} must be None; got {name}={value!r}.")
    if options.method != "auto":
        raise ValueError(
            f"folds selects the variance of cross-validation, so method must be 'auto'; got {options.method!r}."
        )
    if np.isscalar(folds) or hasattr(folds, "split"):
        raise TypeError(
            f"folds must hold the label of each row's test fold, in shape (n,) or (n, repeats); got {folds!r}."
        )
    columns = _split_columns("folds", folds)
    if not columns:
        raise ValueError(f"folds must have a column for each repeat; got shape {np.shape(folds)}.")
    return [read_column(f"folds[:, {i}]" if len(columns) > 1 else "folds", labels) for i, labels in enumerate(columns)]


def split_by_repeat(name: str, risks: Any, folds: Sequence[Column], by_outcome: bool = False) -> list[Any]:
    """Return the ``risks`` of each repeat, in every entry of a dict. A single column is shared by all repeats.

    With ``by_outcome`` and one repeat, the columns of ``risks`` are those of the outcomes.
    """
    if not (n_repeats := len(folds)):
        return [risks]
    if isinstance(risks, Mapping):
        entries = {
            key: split_by_repeat(f"{name}[{key!r}]" if name else key, entry, folds, by_outcome)
            for key, entry in risks.items()
        }
        return [{key: by_repeat[i] for key, by_repeat in entries.items()} for i in range(n_repeats)]
    columns = _split_columns(name, risks)
    shape, n_rows = np.shape(risks), len(folds[0].values)
    is_split = n_repeats > 1 or (len(columns) > 2 and not by_outcome)  # Two columns may be predict_proba's.
    if shape[:1] != (n_rows,) or (is_split and len(columns) not in (1, n_repeats)):
        raise ValueError(
            f"{name} must have a row for each row of folds, and a column for each of its repeats; got shape {shape} "
            f"for {name} and {(n_rows, n_repeats) if n_repeats > 1 else (n_rows,)} for folds."
        )
    return columns * (n_repeats // len(columns)) if n_repeats > 1 else [risks]


def _iter_has_both_classes(outcome: Outcome, test_sets: Iterable[Ints]) -> Iterator[bool]:
    event, nonevent = outcome.get_class_masks()
    return (bool(event[test].any() and nonevent[test].any()) for test in test_sets)


def _build_test_sets(folds: Column, rows: CohortRows) -> list[Ints]:
    """Return the input indices of each fold of one repeat, in the order of the labels."""
    indices = np.sort(rows.row_indices)
    codes, unique_labels = pd.factorize(folds.values[indices], sort=True)
    labels, units = unique_labels.tolist(), get_unit_ids(rows)[indices]
    if len(labels) < 2:
        raise ValueError(
            f"{folds.name} must have at least 2 labels; got only {labels[0]!r}. For one test set, omit folds."
        )
    unit_codes = np.empty(units.max() + 1, dtype=np.intp)
    unit_codes[units] = codes
    for i in np.flatnonzero(unit_codes[units] != codes)[:1]:
        raise ValueError(
            f"{folds.name} splits the cluster of row {indices[i]} between the folds {labels[codes[i]]!r} and "
            f"{labels[unit_codes[units[i]]]!r}, so a model was trained and tested on the same cluster. Compute "
            "the risks with StratifiedGroupKFold."
        )
    test_sets = [indices[codes == code] for code in range(len(labels))]
    if not any(_iter_has_both_classes(rows.outcome, test_sets)):
        raise ValueError(
            f"{folds.name} must have a fold with both events and non-events; got {len(labels):,} folds with one class "
            "each. Use stratified folds, or fewer."
        )
    return test_sets


def _restore_precision(column: Column) -> Floats:
    """Return the values in the input's floating-point type, which determines their rounding tolerance."""
    dtype = next(dtype for dtype in (np.float16, np.float32, np.float64) if np.finfo(dtype).eps <= column.epsilon)
    return column.values.astype(dtype)


class OutOfFoldRisks:
    """The out-of-fold risks of one outcome. ``columns`` has the risks by model, for each repeat of ``folds``."""

    def __init__(
        self,
        outcome: Outcome,
        columns: Sequence[Mapping[str, Column]],
        folds: Sequence[Column],
        nan_policy: str,
        other_columns: Sequence[Column] = (),
    ) -> None:
        risk_columns = [column for by_model in columns for column in by_model.values()]
        design, indices = build_design(outcome, [*risk_columns, *folds, *other_columns], nan_policy)
        self.columns = columns
        self.score_set = read_score_set(design, indices, columns[0], check=False)
        design = add_scale_notes(design, {name: scores.values for name, scores in self.score_set.scores.items()})
        self.rows = CohortRows(Table("X", np.empty((len(outcome), 0))), outcome, design, indices)
        self._test_sets = [_build_test_sets(labels, self.rows) for labels in folds]
        has_both_classes = _iter_has_both_classes(outcome, chain.from_iterable(self._test_sets))
        self._one_class_splits = {i for i, has_both in enumerate(has_both_classes) if not has_both}
        self._cutoffs: dict[tuple[str, Rule], list[dict[Rule, Cutoffs]]] = {}

    def iter_notes(self) -> Iterator[Note]:
        if self._one_class_splits:
            yield Note("one_class_folds", n=len(self._one_class_splits), total=sum(map(len, self._test_sets)))

    def check_subgroup(self, design: Design, indices: Ints) -> Note | None:
        """Return the reason why models cannot be compared in the rows ``indices``, or None."""
        if reason := check_cohort_estimable(self.rows.outcome, design, indices):
            return reason
        by_repeat = ([np.intersect1d(test, indices) for test in test_sets] for test_sets in self._test_sets)
        is_estimable = all(any(_iter_has_both_classes(self.rows.outcome, test_sets)) for test_sets in by_repeat)
        return None if is_estimable else Note("no_two_class_fold")

    def _build_predictions(self, model: str, rule: Rule, rows: CohortRows) -> OutOfFoldPredictions:
        tests, predictions = [], []
        for by_model, test_sets in zip(self.columns, self._test_sets, strict=True):
            risks = _restore_precision(by_model[model])
            for test in test_sets:
                tests.append(test[np.isin(test, rows.row_indices, kind="table")])
                predictions.append(Prediction([risks[tests[-1]]], {}, (), None, [None]))
        return OutOfFoldPredictions(rows, Splits(rows.row_indices, tests, None, "supplied folds"), predictions, rule)

    def _attach_cutoffs(self, model: str, rules: Sequence[Rule], rows: CohortRows) -> OutOfFoldPredictions:
        """Return the predictions on ``rows``, with each split's cutoffs from its training rows in all subgroups."""
        for rule in rules:
            if (model, rule) not in self._cutoffs:
                self._cutoffs[model, rule] = self._build_predictions(model, rule, self.rows).cutoffs_by_split
        out_of_fold = self._build_predictions(model, rules[0], rows)
        predictions = [
            prediction._replace(cutoffs=self._cutoffs[model, rules[0]][i] | self._cutoffs[model, rules[-1]][i])
            for i, prediction in enumerate(out_of_fold.predictions)
        ]
        return replace(out_of_fold, predictions=predictions)

    def compare(
        self, models: Sequence[str], spec: ComparisonSpec, options: InferenceOptions, rows: CohortRows | None = None
    ) -> Comparison:
        """Compare the old and the new of ``models``, on all rows or on the subgroup ``rows``."""
        rule = spec.cutoffs
        rules = [rule.old, rule.new or rule.old] if isinstance(rule, PairRule) else [rule]
        old, new = (self._attach_cutoffs(model, rules, rows or self.rows) for model in models)
        all_models = [self._build_predictions(model, rules[0], rows or self.rows) for model in self.columns[0]]
        result = build_cv_comparison(
            old,
            new,
            all_models,
            spec,
            options,
            RiskProvenance(),
            check=rows is None,
            one_class_splits=self._one_class_splits,
        )
        old_levels, levels = (dict(self.score_set.scores[model].levels) for model in models)
        return replace(
            result,
            settings=replace(result.settings, out_of_fold=True, is_subgroup=rows is not None),
            validation=Validation(
                kind="cv",
                models=(_SUPPLIED_MODEL, _SUPPLIED_MODEL),
                n_train=self.rows.design.n,
                n_splits=len(old.predictions),
                n_folds=old.splits.n_folds,
                splitter=old.splits.splitter_name,
                notes=format_notes(self.iter_notes()),
            ),
            reclassification=replace(result.reclassification, levels=levels, old_levels=old_levels),
        )


class OutOfFoldModelSet:
    """The `ModelSet` of out-of-fold risks, evaluated on all rows and by subgroup."""

    def __init__(self, risks: OutOfFoldRisks, subgroups: Sequence[Subgroups], config: StudyConfig) -> None:
        self.risks, self.subgroups, self.config = risks, subgroups, config
        self.rows = risks.rows.row_indices
        self.names = [config.reference, *config.other_models]
        self.specs = {
            name: config.build_spec(name, risks.score_set.make_pair(config.reference, name)) for name in self.names
        }
        self._compare_all_rows = cache(partial(self._compare, None))

    def _compare(self, rows: CohortRows | None, name: str) -> Comparison:
        return self.risks.compare((self.config.reference, name), self.specs[name], self.config.options, rows)

    def _build_degenerate_risks(self, design: Design, indices: Ints, reason: Note) -> CohortRisks:
        """Return the first repeat's risks, for the few measures that a subgroup with ``reason`` defines."""
        comparisons = {name: self._compare_all_rows(name) for name in self.names}
        return CohortRisks(
            read_score_set(design, indices, self.risks.columns[0], check=False),
            {
                name: Cutoffs.from_values(result.cutoffs, result.settings.cutoff_origin)
                for name, result in comparisons.items()
            },
            self.config.options,
            reason,
            self.config.scales,
        )

    def iter_cohorts(self) -> Iterator[tuple[str, CohortEvaluator]]:
        all_rows = self.risks.rows
        yield ALL_COHORT, CohortEvaluator(all_rows.design.summary, self._compare_all_rows)
        subgroups = iter_subgroup_designs(self.subgroups, all_rows.outcome, all_rows.design, self.rows)
        for level, design, indices in subgroups:
            reason = self.risks.check_subgroup(design, indices)
            compare = partial(self._compare, all_rows._replace(design=design, row_indices=indices))
            degenerate_risks = self._build_degenerate_risks(design, indices, reason) if reason else None
            yield level, CohortEvaluator(design.summary, compare, degenerate_risks)

    def collect_notes(self, outcome: str) -> list[Note]:
        return list(self.risks.iter_notes())

    def export_estimators(self) -> dict[str, Any]:
        return {}
