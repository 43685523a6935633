"""Fit models through joblib, and collect their out-of-fold risks and per-split cutoffs."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
lazy from sklearn.utils.parallel import Parallel, delayed

from ..arrays import Floats, Ints
from ..cutoffs.selection import Cutoffs, Rule, make_in_sample_selector
from ..data.cohorts import CohortRows
from ..data.outcomes import Outcome
from ..data.table import Table
from ..data.validation import build_score_set
from ..evaluation.optimism import Refittable
from ..inference.options import InferenceOptions
from ..messages import Note
from ..models.fixed import FittedFixed
from ..models.model import FittedModel, Model
from ..models.regression import FittedRegression
from ..models.strata import Strata
from ..parallel import single_blas_thread, track_progress
from ..regression.fit import MISSING_STRATUM_NOTE, Refits, RegressionFit
from .splits import Splits, get_unit_ids


class Prediction(NamedTuple):
    """The output of one fit for one outcome."""

    risks: list[Floats]  # One array per target table.
    cutoffs: dict[Rule, Cutoffs]  # From in-sample risks; empty if the model can overfit.
    fit_warnings: tuple[Note, ...]
    fitted: FittedModel | None
    predictors: list[Floats | None]  # From `compute_ranking_predictor`, for each target table.


def compute_ranking_predictor(fitted: FittedModel, X: Table) -> Floats | None:
    """Return the `Scores.predictor` of the complete rows ``X``, or None if the model is ranked by its risks."""
    if len(X) and isinstance(fitted, FittedRegression | FittedFixed):
        return fitted._compute_ranking_predictor(X)
    return None


def get_shared_strata(fitted: FittedModel | None) -> Strata | None:
    """Return the strata within which C is computed: those of ``fitted``, if all the compared models have them."""
    return fitted.strata if isinstance(fitted, FittedRegression) and fitted.description.shares_strata else None


def select_model_cutoffs(outcome: Outcome, risks: Floats, rule: Rule) -> dict[Rule, Cutoffs]:
    """Return the cutoffs that ``rule`` and the Youden rule select on ``risks``."""
    design, order = outcome.build_design()
    scores, select_cutoffs = build_score_set(design, {"risk": risks[order]}).scores["risk"], make_in_sample_selector()
    return {cutoff_rule: select_cutoffs(scores, cutoff_rule, None) for cutoff_rule in (rule, "youden")}


def can_overfit(model: Model, outcome: Outcome) -> bool:
    """Return whether the model's in-sample risks may be unrepresentative of held-out risks."""
    return not model.supports_batched_refit and model.describe(outcome).refitted


def fit_and_predict(
    model: Model,
    training: Table,
    outcomes: Sequence[Outcome],
    targets: Sequence[Sequence[Table]],
    rule: Rule,
    report_options: InferenceOptions | None,
) -> list[Prediction]:
    """Fit ``model`` and return a `Prediction` on the ``targets`` of each outcome.

    ``outcomes`` is a single outcome, or several horizons of the same follow-up. Only with ``report_options`` is the
    fit returned, with the tests and intervals that a result reports.
    """
    predictions: list[Prediction] = []
    for outcome, tables in zip(outcomes, targets, strict=True):
        if not (predictions and model.supports_all_horizons):
            fitted: Any = model.fit(training, outcome)
            if report_options and isinstance(fitted.training_fit, RegressionFit):
                fitted = fitted._add_summaries(fitted.training_fit, report_options)
        else:
            fitted = replace(fitted, horizon=outcome.horizon, training_fit=None)
        risks = [fitted.predict_risk(table) if len(table) else np.empty(0) for table in tables]
        use_training_risks = not can_overfit(model, outcome)
        cutoffs = select_model_cutoffs(outcome, fitted.predict_risk(training), rule) if use_training_risks else {}
        predictors = [compute_ranking_predictor(fitted, table) for table in tables]
        fit_warnings, strata = fitted.fit_warnings, fitted.strata if isinstance(fitted, FittedRegression) else None
        if strata and any((strata.encode_table(table) < 0).any() for table in filter(len, tables)):
            fit_warnings += (MISSING_STRATUM_NOTE,)
        if isinstance(fitted, FittedRegression) and fitted.time_ranges is not None and not all(map(np.all, risks)):
            fit_warnings += (Note("zero_baseline"),)
        predictions.append(Prediction(risks, cutoffs, fit_warnings, fitted if report_options else None, predictors))
    return predictions


def _call_single_threaded[T](function: Callable[..., T], *arguments: Any) -> T:
    with single_blas_thread():  # Rounding must not depend on a worker's BLAS thread count.
        return function(*arguments)


def run_fits[T](
    function: Callable[..., T], jobs: Iterable[tuple[Any, ...]], total: int, batched: bool, n_jobs: int | None
) -> list[T]:
    """Return ``function(*job)`` for each of ``jobs``, in order."""
    jobs = track_progress(jobs, total, "Fitting")
    with single_blas_thread():
        if batched:
            return [function(*job) for job in jobs]
        # `delayed` copies a function's __annotate__, which pickle rejects. A partial has none.
        task = delayed(partial(_call_single_threaded, function))
        return Parallel(n_jobs)(task(*job) for job in jobs)


def _refit_and_predict(model: Model, data: tuple[Table, Outcome], target: Table) -> tuple[Floats, Any]:
    fitted = model.fit(*data)
    return fitted.predict_risk(target), fitted.fit_warnings


class UnbatchedRefitter(NamedTuple):
    """Refitter for a model without a batched solver: one fit per resample."""

    model: Model
    rows: CohortRows
    n_jobs: int | None

    def _build_training_data(self, counts: Floats) -> tuple[Table, Outcome]:
        """Repeat each row by its rounded count. The weights make up a fractional count, which is at least 1."""
        n_copies = np.rint(counts).astype(np.intp)
        indices = np.repeat(self.rows.row_indices, n_copies)
        table, outcome = self.rows.get_training_data(indices)
        factors = np.repeat(counts / n_copies.clip(min=1), n_copies)[np.argsort(indices)]
        return table, outcome if (factors == 1).all() else outcome.multiply_weights(factors)

    def refit(self, counts: Floats) -> Refits:
        target = self.rows.table.take(self.rows.row_indices)
        jobs = ((self.model, self._build_training_data(row_counts), target) for row_counts in counts)
        risks, fit_warnings = zip(*run_fits(_refit_and_predict, jobs, len(counts), False, self.n_jobs), strict=True)
        return Refits(np.array(risks, dtype=float), Counter(note for notes in fit_warnings for note in notes))


_MAX_CACHED_RISKS = 2**24  # 128 MiB of float64, and as much for a Cox model's linear predictor.


class CachedRefitter:
    """Refitter that fits each block of resamples once, for comparisons that draw the same blocks.

    At most `_MAX_CACHED_RISKS` risks are stored. Further blocks are refitted on each request.
    """

    def __init__(self, refitter: Refittable) -> None:
        self._refitter, self._capacity = refitter, _MAX_CACHED_RISKS
        self._refits: dict[bytes, Refits] = {}

    def refit(self, counts: Floats) -> Refits:
        key = hashlib.sha256(counts.tobytes()).digest()
        if key not in self._refits and counts.size <= self._capacity:
            self._capacity -= counts.size
            self._refits[key] = self._refitter.refit(counts)
        return self._refits.get(key) or self._refitter.refit(counts)


def build_fit_warning_notes(name: str, counts: Counter[Note], total: int, unit: str = "fits") -> list[Note]:
    kind = "resample_fit_warning" if total > 1 else "full_fit_warning"
    return [
        Note(kind, model=name, n=counts[fit_warning], total=total, unit=unit, warning=fit_warning)
        for fit_warning in sorted(counts, key=lambda note: note.kind)
    ]


def summarize_fit_warnings(name: str, predictions: Sequence[Prediction]) -> list[Note]:
    """Return one note per distinct fit warning, with its count over ``predictions``."""
    counts = Counter(fit_warning for prediction in predictions for fit_warning in prediction.fit_warnings)
    return build_fit_warning_notes(name, counts, len(predictions))


def group_splits_by_repeat(splits: Splits) -> list[list[int]]:
    """Group the split indices into consecutive runs with disjoint test sets."""
    repeats: list[list[int]] = [[]]
    is_tested = np.zeros(splits.rows.max() + 1, dtype=bool)
    for i, test in enumerate(splits.test_indices):
        if is_tested[test].any():
            repeats.append([])
            is_tested[:] = False
        repeats[-1].append(i)
        is_tested[test] = True
    return repeats


@dataclass(frozen=True)
class OutOfFoldPredictions:
    rows: CohortRows
    splits: Splits
    predictions: Sequence[Prediction]  # One per split.
    rule: Rule
    strata: Strata | None = None  # From `get_shared_strata`.

    def collect_risks(self, split_indices: Sequence[int]) -> Floats:
        """Return each input row's risk from the first of ``split_indices`` to test it, or NaN."""
        return self._collect_values({i: self.predictions[i].risks[0] for i in split_indices})

    def collect_predictor(self, split_indices: Sequence[int], rows: Ints) -> Floats | None:
        """Return the `Scores.predictor` of ``rows`` in the same way, or None unless each of the fits has one."""
        by_split = {i: values for i in split_indices if (values := self.predictions[i].predictors[0]) is not None}
        return self._collect_values(by_split)[rows] if len(by_split) == len(split_indices) else None

    def _collect_values(self, by_split: dict[int, Floats]) -> Floats:
        row_values = np.full(len(self.rows.outcome), np.nan, dtype=next(iter(by_split.values())).dtype)
        for i, values in reversed(by_split.items()):
            row_values[self.splits.test_indices[i]] = values
        return row_values

    def _select_cutoffs(self, risks: Floats, excluded_rows: Ints | None = None) -> dict[Rule, Cutoffs]:
        mask = ~np.isnan(risks)
        if excluded_rows is not None:
            units = get_unit_ids(self.rows)
            training_mask = mask & ~np.isin(units, units[excluded_rows], kind="table")
            # With very small splits, the excluded rows may contain every tested event.
            mask = (
                training_mask
                if all(class_mask[training_mask].any() for class_mask in self.rows.outcome.get_class_masks())
                else mask
            )
        return select_model_cutoffs(self.rows.outcome.take(mask), risks[mask], self.rule)

    def select_full_data_cutoffs(self) -> dict[Rule, Cutoffs]:
        return self._select_cutoffs(self.collect_risks(range(len(self.predictions))))

    @cached_property
    def cutoffs_by_split(self) -> list[dict[Rule, Cutoffs]]:
        """The cutoffs selected on the training rows of each split.

        They use out-of-fold risks if the model can overfit or the risks are supplied, and in-sample risks otherwise.
        """
        if self.predictions[0].cutoffs:
            return [prediction.cutoffs for prediction in self.predictions]
        fallback_risks, split_cutoffs = self.collect_risks(range(len(self.predictions))), []
        for repeat in group_splits_by_repeat(self.splits):
            repeat_risks = self.collect_risks(repeat)
            risks = np.where(np.isnan(repeat_risks), fallback_risks, repeat_risks)
            split_cutoffs += [self._select_cutoffs(risks, self.splits.test_indices[i]) for i in repeat]
        return split_cutoffs
