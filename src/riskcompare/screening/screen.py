"""The entry point `screen_markers`: validation, the base fit, blocks of markers, and the adjustment of p-values."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, chain
from typing import Any

import numpy as np
lazy from joblib import Parallel, delayed
lazy from scipy.stats import false_discovery_control

from ..arguments import Adjustment, MarkerTransform, NanPolicy, check_choice, get_choices
from ..arrays import ignore_float_errors
from ..comparison.development import read_model
from ..data.cohorts import CohortRows, prefix_errors, split_outcomes_by_name
from ..data.markers import read_marker_names
from ..data.outcomes import Outcome, as_outcomes
from ..data.survival import Survival
from ..data.table import Table, read_table
from ..data.validation import build_design
from ..diagnostics.leakage import count_overlapping_rows
from ..docstrings import fill_docstring
from ..formatting import format_values
from ..inference.intervals import compute_upper_quantile
from ..inference.meta_analysis import apply_holm_adjustment
from ..inference.options import check_options, draw_seed
from ..messages import Note, format_notes
from ..models.regression import Regression
from ..parallel import check_n_jobs, count_workers, single_blas_thread, track_progress
from ..results.screening import MarkerResult, MarkerScreen, ScreenedOutcome, ScreenSettings
from ..results.study import DEFAULT_OUTCOME_NAME
from .block import ScreenTask, screen_block
from .fit import Sample, WarmStart

# A block's size depends only on the data, so that results do not depend on the workers.
_MAX_BLOCK_MARKERS, _MAX_BLOCK_ELEMENTS = 64, 2**22
_MAX_DEFAULT_THREADS = 8  # Each holds a block in float64.


def _read_outcomes(raw_outcomes: Sequence[Any], pos_label: object) -> dict[str, list[Outcome]]:
    """Return the training outcome, then any held-out outcome, by name."""
    training, *held_out = by_table = [*map(split_outcomes_by_name, raw_outcomes)]
    if not training:
        raise ValueError("y must contain at least one outcome; got an empty dict.")
    if held_out and held_out[0].keys() != training.keys():
        raise ValueError(f"y_test must have the outcomes {format_values(training)}; got {format_values(held_out[0])}.")
    outcomes = as_outcomes([by_name[name] for name in training for by_name in by_table], pos_label)
    return dict(zip(training, map(list, batched(outcomes, len(by_table), strict=True)), strict=True))


def _fit_base(
    model: Regression, tables: Sequence[Table], outcomes: Sequence[Outcome], nan_policy: str
) -> tuple[list[Sample], WarmStart, ScreenedOutcome, list[Note]]:
    """Fit the base model to its complete rows. Like C, a Cox model uses the whole follow-up."""
    time_scales = [outcome.follow_up and outcome.follow_up.entry is not None for outcome in outcomes]
    if len(set(time_scales)) > 1:
        raise ValueError("y and y_test must both be binary or both be Survival, with entry= in both or in neither.")
    if (horizon := outcomes[0].horizon if time_scales[0] else None) is None and time_scales[0]:
        raise ValueError("Survival(entry=) requires horizon=, at which C ranks the risks; got horizon=None.")
    outcomes = [outcome.at(None) if isinstance(outcome, Survival) else outcome for outcome in outcomes]
    designs, row_indices = zip(
        *(
            build_design(outcome, [table.as_column(), *model.get_required_columns(table)], nan_policy)
            for table, outcome in zip(tables, outcomes, strict=True)
        ),
        strict=True,
    )
    cohorts = [*map(CohortRows, tables, outcomes, designs, row_indices, strict=True)]
    if len(cohorts) > 1 and (count := count_overlapping_rows(*cohorts)):
        raise ValueError(
            f"validation must have held-out rows; got {count:,} rows of X_test that are copies of rows of X. Remove "
            "them, or omit validation for the apparent change in C."
        )
    tables = [
        replace(table, entry=None if outcome.follow_up is None else outcome.follow_up.entry).take(rows)
        for table, outcome, rows in zip(tables, outcomes, row_indices, strict=True)
    ]
    training, *_ = outcomes = [outcome.take(rows) for outcome, rows in zip(outcomes, row_indices, strict=True)]
    notes = [*model.check_inputs(tables, training.at(horizon) if isinstance(training, Survival) else training)]
    fitted = model.fit(tables[0], training)
    assert fitted.training_fit is not None
    predictor = fitted.training_fit.predictors[0]
    notes += chain(*(design.notes for design in designs))
    notes += [Note("full_fit_warning", model="base", warning=warning) for warning in fitted.fit_warnings]
    samples = [
        Sample(outcome, rows, *fitted._encode_rows(table))
        for table, outcome, rows in zip(tables, outcomes, row_indices, strict=True)
    ]
    test_design = designs[1].summary if len(designs) > 1 else None
    record = ScreenedOutcome(fitted.description, designs[0].summary, test_design, predictor.robust, horizon)
    return samples, WarmStart.from_predictor(predictor), record, notes


@ignore_float_errors
def _adjust_results(rows: Sequence[MarkerResult], adjust: str, quantile: float) -> list[MarkerResult]:
    """Return one outcome's rows by p-value, with ratios and adjusted p-values. Untested markers are not counted."""
    pvalues, statistics, coefficients, errors = np.array([(r.pvalue, r.statistic, r.coefficient, r.se) for r in rows]).T
    adjusted, is_tested = apply_holm_adjustment(pvalues), ~np.isnan(pvalues)
    if adjust != "holm":
        adjusted[is_tested] = false_discovery_control(pvalues[is_tested], method=adjust.removeprefix("fdr_"))
    ratios = np.exp(coefficients[:, None] + np.outer(errors, [0, -1, 1]) * quantile)
    rows = [
        row._replace(ratio=ratio, ratio_low=low, ratio_high=high, pvalue_adjusted=pvalue)
        for row, (ratio, low, high), pvalue in zip(rows, ratios.tolist(), adjusted.tolist(), strict=True)
    ]
    return [rows[i] for i in np.lexsort((-statistics, pvalues))]  # The statistic orders p-values that underflow to 0.


@fill_docstring
def screen_markers(
    base: Any,
    markers: Iterable[Any],
    X: Any,
    y: Any,
    *,
    adjust: Adjustment = "fdr_bh",
    transform: MarkerTransform | None = "scale",
    validation: tuple[Any, Any] | None = None,
    confidence_level: float = 0.95,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
    rng: Any = 0,
    n_jobs: int | None = None,
) -> MarkerScreen:
    """Add each marker alone to a base regression, test it, and measure the change in the C-index.

    Each marker is analysed on the rows where it is not missing, to which the base model is refitted. A marker that
    cannot be analysed gets a note. With competing events, the model and C are those of the event's cause-specific
    hazard. For a binary outcome, C is the AUC.

    Parameters
    ----------
    base : list of column names, or formula
        An unpenalised regression: logistic, or Cox's for a `Survival`. A formula may have ``strata()`` and
        ``offset()``, and is evaluated as code: do not pass an untrusted one.
    markers : list of column names
        The numeric columns of ``X`` to screen.
    X : DataFrame or 2-D array
        The base model's predictors and the markers.
    y : array-like, Binary, Survival, or a dict of these
        The outcome of each row, or several outcomes by name. Only ``Survival(entry=)`` needs a horizon.
    adjust : {"fdr_bh", "fdr_by", "holm"}, default "fdr_bh"
        The adjustment of each outcome's p-values. ``"fdr_bh"`` (Benjamini-Hochberg) controls the false discovery
        rate under independence or positive dependence, and ``"fdr_by"`` (Benjamini-Yekutieli) under any.
        ``"holm"`` controls the probability of any false discovery.
    transform : {"scale", "rank"} or None, default "scale"
        The unit of the coefficients: a standard deviation, a normal score of the ranks, or the marker's own.
    validation : (X_test, y_test), optional
        Held-out rows for the change in C, which then has an interval and a p-value. Without them it is apparent,
        and is inflated for the top markers.
    confidence_level : float, default 0.95
        The confidence level of the intervals. Reports call an adjusted p-value up to 1 minus this significant.
    %(pos_label)s
    nan_policy : {"raise", "omit"}, default "raise"
        The handling of rows that lack the outcome or a predictor of ``base``. Markers may always be missing.
    rng : int, numpy.random.Generator or None, default 0
        Seeds the permutations that calibrate a p-value where events are few. None draws a new seed.
    n_jobs : int, optional
        The number of threads; by default one for each CPU, up to 8. Inside a ``joblib.parallel_config``, its
        backend runs the blocks of markers. Results depend on neither.

    Returns
    -------
    MarkerScreen
        With ``to_frame()``, ``table()``, ``methods()`` and plots.

    Raises
    ------
    ValueError
        If an option has an invalid value, ``X`` lacks a column, the inputs differ in length, an outcome lacks events
        or non-events, or ``validation`` repeats training rows.
    %(type_error)s

    Examples
    --------
    %(example_screen)s
    >>> round(float(screen.to_frame()["statistic"][0]), 1)
    16.8
    """
    check_choice("adjust", adjust, get_choices(Adjustment))
    if transform is not None:
        check_choice("transform", transform, get_choices(MarkerTransform))
    if validation is not None and not (isinstance(validation, tuple | list) and len(validation) == 2):
        raise TypeError(f"validation must be None or a pair (X_test, y_test); got {type(validation).__name__}.")
    check_n_jobs(n_jobs)
    options = check_options("auto", confidence_level, seed=draw_seed(rng))
    if type(model := read_model("base", base, options.seed)) is not Regression:
        raise TypeError(
            f"base must be a list of column names or a formula; got {type(base).__name__}. For a published score, "
            "use its linear predictor as a term or in offset()."
        )
    datasets = {"X": (X, y), "X_test": validation} if validation else {"X": (X, y)}
    tables = [read_table(name, table) for name, (table, _) in datasets.items()]
    columns = {name: [table.get_column(name) for table in tables] for name in read_marker_names(markers)}
    outcomes = _read_outcomes([y for _, y in datasets.values()], pos_label)
    block_size = int(np.clip(_MAX_BLOCK_ELEMENTS // max(sum(map(len, tables)), 1), 1, _MAX_BLOCK_MARKERS))
    blocks = [dict(block) for block in batched(columns.items(), block_size, strict=False)]
    n_workers = min(count_workers(None), _MAX_DEFAULT_THREADS) if n_jobs is None else count_workers(n_jobs)
    rows, records, notes = list[MarkerResult](), {}, list[Note]()
    for name, outcome in outcomes.items():
        with prefix_errors(name if len(outcomes) > 1 else "", DEFAULT_OUTCOME_NAME), single_blas_thread():
            samples, start, records[name], base_notes = _fit_base(model, tables, outcome, nan_policy)
        task = ScreenTask(name, samples, start, records[name].entry_horizon, transform, options)
        # `delayed` copies a function's __annotate__, which pickle rejects. A partial has none.
        jobs = map(delayed(partial(screen_block, task)), blocks)
        with single_blas_thread():
            results = Parallel(n_workers, prefer="threads", return_as="generator")(jobs)
            outcome_rows = [*chain(*track_progress(results, len(blocks), f"Screening {name}"))]
        quantile = compute_upper_quantile(options.alpha / 2, samples[0].outcome.build_design()[0].df)
        rows += _adjust_results(outcome_rows, adjust, quantile)
        notes += base_notes
    return MarkerScreen(
        rows=tuple(rows),
        adjust=adjust,
        transform=transform,
        confidence_level=options.confidence_level,
        notes=format_notes(notes),
        outcomes=records,
        settings=ScreenSettings(options.seed),
    )
