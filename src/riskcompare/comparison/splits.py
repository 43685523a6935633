"""Internal validation schemes and their train/test splits. Clusters are never split."""

import copy
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..arguments import ValidationName, check_choice, check_count, get_choices
from ..arrays import Ints, is_nested
from ..data.cohorts import CohortRows
from ..data.design import Design
from ..data.resampling import generate_folds
from ..evaluation.optimism import MAX_REFITS, get_default_refit_count
from ..inference.options import Bootstrap, InferenceOptions
from ..models.model import FittedModel, Model
from ..regression.fit import RegressionFit

MAX_SPLITS = 10_000
_MAX_FOLDS, _MIN_CLASS_UNITS_PER_FOLD, _RANDOM_SPLIT_FOLDS = 10, 3, 5
# With few events, a calibration slope depends on the seed unless there are many repeats.
_DEFAULT_REPEATS, _SMALL_SAMPLE_REPEATS = 5, 20


class Splits(NamedTuple):
    """Train and test sets, as indices into the input rows."""

    rows: Ints
    test_indices: list[Ints]
    train_indices: list[Ints] | None = None  # None means the complement of each test set.
    splitter_name: str = ""

    def get_train_indices(self, split: int) -> Ints:
        if self.train_indices is not None:
            return self.train_indices[split]
        return self.rows[~np.isin(self.rows, self.test_indices[split], kind="table")]

    @property
    def n_folds(self) -> int:
        """The equivalent number of folds, ``1 + n_train / n_test``, rounded and at least 2."""
        n_test = np.mean([len(test) for test in self.test_indices])
        n_train = len(self.rows) - n_test if self.train_indices is None else np.mean([*map(len, self.train_indices)])
        return max(round(1 + n_train / n_test), 2)


def get_unit_ids(rows: CohortRows) -> Ints:
    """Return each input row's cluster code or, without clusters or within a single one, its index."""
    groups = rows.outcome.groups
    return np.arange(len(rows.outcome)) if groups is None or not np.ptp(groups[rows.row_indices]) else groups


def _generate_fold_assignments(horizons: Sequence[CohortRows], n_folds: int, seed: int) -> Iterator[Ints]:
    """Yield fold assignments indefinitely. Every fold contains both classes, at every horizon."""
    indices = horizons[0].row_indices
    class_masks = [[mask[indices] for mask in rows.outcome.get_class_masks()] for rows in horizons]
    return generate_folds(get_unit_ids(horizons[0])[indices], class_masks, n_folds, seed)


def _count_minority_units(horizons: Sequence[CohortRows]) -> int:
    design = min((rows.design for rows in horizons), key=lambda design: min(design.n_independent_units))
    if min(design.n_independent_units) < 2:
        unit_name = "rows" if design.clusters is None else "clusters"
        raise ValueError(
            f"Cross-validation needs two {unit_name} with an event and two without; found "
            f"{design.n_independent_units[0]:,} and {design.n_independent_units[1]:,}."
        )
    return min(design.n_independent_units)


def make_repeated_folds(horizons: Sequence[CohortRows], seed: int, n_repeats: int | None = None) -> Splits:
    """Return repeated stratified folds, shared by ``horizons`` (outcomes of the same rows)."""
    n_folds = min(max(_count_minority_units(horizons) // _MIN_CLASS_UNITS_PER_FOLD, 2), _MAX_FOLDS)
    n_repeats = n_repeats or (_DEFAULT_REPEATS if n_folds == _MAX_FOLDS else _SMALL_SAMPLE_REPEATS)
    rows, assignments = (
        horizons[0].row_indices,
        islice(_generate_fold_assignments(horizons, n_folds, seed), n_repeats),
    )
    return Splits(rows, [rows[fold == k] for fold in assignments for k in range(n_folds)])


def make_random_splits(horizons: Sequence[CohortRows], seed: int, n_splits: int) -> Splits:
    n_folds, rows = (min(_count_minority_units(horizons), _RANDOM_SPLIT_FOLDS), horizons[0].row_indices)
    assignments = islice(_generate_fold_assignments(horizons, n_folds, seed), n_splits)
    tests = [rows[fold == i % n_folds] for i, fold in enumerate(assignments)]
    return Splits(rows, tests, None, f"stratified random splits testing 1/{n_folds} of the rows")


def _needs_groups(splitter: Any) -> bool:
    """Return whether a scikit-learn splitter requires groups; a subclass may store its own."""
    is_sklearn_splitter = type(splitter).__module__.startswith("sklearn.")
    return is_sklearn_splitter and bool(splitter.get_metadata_routing().consumes("split", ["groups"]))


def _run_splitter(splitter: Any, rows: CohortRows, seed: int) -> list[tuple[Any, Any]]:
    if isinstance(splitter, type):
        raise TypeError(f"Pass a splitter, not its class: {splitter.__name__}().")
    if rows.outcome.groups is None and _needs_groups(splitter):
        raise ValueError(
            f"{type(splitter).__name__} needs each row's group. Give it with the outcome, as in "
            "Binary(y, groups=centre) or Survival(..., groups=centre)."
        )
    splitter = copy.deepcopy(splitter)
    if getattr(splitter, "random_state", 0) is None:
        splitter.random_state = seed % 2**31
    data = rows.table.data, rows.outcome.get_class_masks()[0].astype(int), rows.outcome.groups
    with warnings.catch_warnings():  # The caller raises if a cluster is split.
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        declared_count = splitter.get_n_splits(*data) if hasattr(splitter, "get_n_splits") else 0
        splits = [] if declared_count > MAX_SPLITS else list(islice(splitter.split(*data), MAX_SPLITS + 1))
    if max(declared_count, len(splits)) > MAX_SPLITS:
        raise ValueError(f"{type(splitter).__name__} gives more than {MAX_SPLITS:,} splits. Use fewer.")
    return splits


def make_custom_splits(horizons: Sequence[CohortRows], seed: int, splitter: Any) -> Splits:
    """Apply a scikit-learn splitter to all input rows, and drop omitted rows from its splits."""
    name, rows, unit_ids = type(splitter).__name__, horizons[0], get_unit_ids(horizons[0])
    usable = np.zeros(len(unit_ids), dtype=bool)
    usable[rows.row_indices] = True
    classes = [class_mask for horizon_rows in horizons for class_mask in horizon_rows.outcome.get_class_masks()]
    train_indices, test_indices = [], []
    for split_number, parts in enumerate(_run_splitter(splitter, rows, seed), 1):
        train, test = (indices[usable[indices]] for indices in (np.arange(len(unit_ids))[indexer] for indexer in parts))
        if not all(class_mask[indices].any() for class_mask in classes for indices in (train, test)):
            raise ValueError(
                f"Split {split_number} of {name} has test or training rows that lack events or "
                "non-events; each needs both. Use a stratified splitter, or fewer folds. To hold out each site, "
                "pass sites= to validate."
            )
        if np.isin(unit_ids[test], unit_ids[train], kind="table").any():
            overlap_name = "rows" if rows.outcome.groups is None else "clusters (use StratifiedGroupKFold)"
            raise ValueError(f"Split {split_number} of {name} trains and tests on the same {overlap_name}.")
        train_indices.append(train)
        test_indices.append(test)
    if len(test_indices) < 2:
        raise ValueError(
            f"{name} gives {len(test_indices)} split, but standard errors require at least 2. To "
            "evaluate one test set, pass it as (X_test, y_test)."
        )
    return Splits(rows.row_indices, test_indices, train_indices, name)


_UNBATCHED_REFIT_COUNT = 200
# With fewer events (or non-events) per term, the bootstrap underestimates the optimism.
_MIN_CLASS_UNITS_PER_TERM = 4


class ValidationRequest(NamedTuple):
    """The parsed ``validation`` or ``internal`` argument."""

    kind: str  # "auto", "cv", "apparent" or "optimism"
    splitter: Any = None  # A user-supplied splitter, or a number of random splits.

    def make_splits(self, horizons: Sequence[CohortRows], seed: int) -> Splits:
        if self.splitter is None:
            return make_repeated_folds(horizons, seed)
        if isinstance(self.splitter, int):
            return make_random_splits(horizons, seed, self.splitter)
        return make_custom_splits(horizons, seed, self.splitter)

    def resolve_for_models(self, name: str, models: Collection[Model], options: InferenceOptions) -> ValidationRequest:
        """Validate the scheme, and resolve ``"auto"`` unless it depends on the number of terms."""
        batched = all(model.supports_batched_refit for model in models)
        kind = "cv" if self.kind == "auto" and not batched else self.kind
        if kind == "cv" and options.method != "auto":
            raise ValueError(
                "Cross-validation computes its own standard errors, so method must be 'auto'; got "
                f"{options.method!r}. For classical intervals, use {name}='apparent'."
            )
        if kind == "optimism" and not batched:
            raise ValueError(
                f"{name}='optimism' is for unpenalised regressions and Fixed models only: it fails for models "
                f"that can overfit severely. Use {name}='cv'."
            )
        if kind in ("auto", "optimism") and options.method == "wald":
            raise ValueError(
                f"{name}={kind!r} resamples: method must be 'auto' or a bootstrap. For classical "
                f"intervals, use {name}='apparent'."
            )
        return self._replace(kind="optimism" if kind == "auto" != options.method else kind)

    def resolve_for_fits(self, fits: Sequence[FittedModel], horizons: Sequence[CohortRows]) -> ValidationRequest:
        """Resolve ``"auto"`` from the number of terms in the fitted regressions."""
        n_terms = max(fit.training_fit.n_terms for fit in fits if fit.training_fit)
        n_minority_units = min(min(rows.design.n_independent_units) for rows in horizons)
        return ValidationRequest("optimism" if n_minority_units >= _MIN_CLASS_UNITS_PER_TERM * n_terms else "cv")


def check_strata_span_clusters(name: str, fitted: FittedModel) -> None:
    """Raise if each stratum lies in one cluster: a resample then reproduces its baseline, and misses that optimism."""
    fit = fitted.training_fit
    if not isinstance(fit, RegressionFit) or fit.strata is None or fit.design.clusters is None:
        return
    if is_nested(fit.strata, fit.design.clusters):
        raise ValueError(
            f"Each stratum of strata() in {name} lies within one cluster of groups, so the bootstrap cannot "
            "estimate the optimism of its baseline hazard. Use cross-validation ('cv', with method='auto') for "
            "the performance in new clusters, or omit groups for that in these strata."
        )


def read_validation_request(name: str, raw_request: object) -> ValidationRequest:
    if isinstance(raw_request, str):
        return ValidationRequest(check_choice(name, raw_request, get_choices(ValidationName)))
    if hasattr(raw_request, "split"):
        return ValidationRequest("cv", raw_request)
    return ValidationRequest("cv", check_count(name, raw_request, 2, MAX_SPLITS))


def configure_refit_bootstrap(
    options: InferenceOptions, design: Design, optimism: bool, batched: bool, n_jobs: int | None
) -> InferenceOptions:
    bootstrap = options.bootstrap
    if options.method == "auto":
        n_resamples = get_default_refit_count(design) if optimism else MAX_REFITS if batched else _UNBATCHED_REFIT_COUNT
        # Refitted replicates lie above the estimate, so only their spread is used.
        bootstrap = Bootstrap(n_resamples, interval="normal")
    # Unbatched models are parallelised over joblib workers instead of threads.
    n_threads = (bootstrap.n_jobs if n_jobs is None else n_jobs) if batched else 1
    return options._replace(bootstrap=replace(bootstrap, n_jobs=n_threads))
