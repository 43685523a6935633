"""The optimism of a cut-off that was selected on the evaluated rows.

Sensitivity and specificity are biased upwards at a cut-off selected on the same rows. To estimate
the bias, each resample repeats the selection. Its optimism is its rate at its cut-off minus the
full sample's rate at that cut-off.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, compute_suffix_sums, dot, ignore_float_errors, stack_columns, subsample_evenly
from ..data.design import ContingencyTable, Weights
from ..data.scores import Scores
from ..inference.bootstrap import resample_cells
from ..inference.options import InferenceOptions
from ..results import CutoffSelection, DesignSummary
from .youden import as_criterion, find_optimal_cutoffs

_GRID_SIZE = 200
_MAX_RESAMPLES, _MIN_RESAMPLES, _MAX_DRAWN_ROWS = 500, 50, 2_000_000


class Optimism(NamedTuple):
    """The optimism in (sensitivity, specificity) of the selection model and the other model."""

    chosen_on: Floats
    other: Floats

    def swapped(self) -> Optimism:
        return Optimism(self.other, self.chosen_on)


def _compute_positive_fractions(cells: ContingencyTable, other_scores: Scores, grid: Floats) -> list[Floats]:
    """Return the fraction of each cell that is positive by ``other_scores`` at each cut-off.

    The result has one array per class, of shape (cut-offs, cells). Only the mean optimism is
    needed, so the other model's rows are replaced by their expectation given the resampled cells.
    """
    assert cells.codes is not None
    n_cells = cells.size
    joint = ContingencyTable(
        cells.design, cells.codes * np.int32(n_cells) + other_scores.assign_categories(grid), n_cells * n_cells
    )
    fractions = []
    for weight in (joint.totals.event, joint.totals.nonevent):
        weight_at_or_above = compute_suffix_sums(weight.reshape(n_cells, n_cells))
        fractions.append(np.nan_to_num(weight_at_or_above[:, 1:] / weight_at_or_above[:, :1]).T.copy())
    return fractions


def get_optimism_resample_count(design: DesignSummary) -> int:
    """Return the resample count. It is lower if many rows are drawn, where optimism is small."""
    resamples_rows = design.weighted or design.n_clusters or design.n_sampling_strata or design.n_censored
    n_resamples = _MAX_DRAWN_ROWS // design.n if resamples_rows else _MAX_RESAMPLES
    return min(max(n_resamples, _MIN_RESAMPLES), _MAX_RESAMPLES)


@ignore_float_errors
def estimate_cutoff_optimism(
    scores: Scores, selection: CutoffSelection, options: InferenceOptions, other_scores: Scores | None = None
) -> Optimism:
    design = scores.design
    grid = np.union1d(subsample_evenly(scores.ranking.events, _GRID_SIZE), selection.cutoff)
    selected_index = int(grid.searchsorted(selection.cutoff))
    cells = ContingencyTable(design, scores.assign_categories(grid), len(grid) + 1)
    indicators = np.triu(np.ones((len(grid), cells.size)), 1)
    positive_fractions: list[list[Floats]] = [
        [indicators, indicators],
        *([] if other_scores is None else [_compute_positive_fractions(cells, other_scores, grid)]),
    ]
    full_proportions = [weight / weight.sum() for weight in (cells.totals.event, cells.totals.nonevent)]

    criterion = as_criterion(selection)

    def statistic(weights: Weights) -> Floats:
        true_positives, false_positives = (compute_suffix_sums(weights.event), compute_suffix_sums(weights.nonevent))
        totals, observed = (true_positives[:, :1], false_positives[:, :1]), weights.event[:, 1:] > 0
        positives = (true_positives[:, 1:], false_positives[:, 1:])
        allowed = observed & criterion.is_feasible(positives, totals)
        best_indices = find_optimal_cutoffs(criterion.rule, positives, totals, allowed).argmax(axis=1)
        best_indices[~allowed.any(axis=1)] = selected_index
        excess = (weights.event / totals[0] - full_proportions[0], full_proportions[1] - weights.nonevent / totals[1])
        # The excess at the original cut-off has mean 0; it serves as a control variate.
        return stack_columns(
            *(
                dot(deviation, fractions[best_indices] - fractions[selected_index])
                for model in positive_fractions
                for deviation, fractions in zip(excess, model, strict=True)
            )
        )

    n_resamples = get_optimism_resample_count(design.summary)
    resample_options = options._replace(bootstrap=replace(options.bootstrap, n_resamples=n_resamples))
    mean_optimism = resample_cells(cells, statistic, resample_options).values.mean(axis=0)
    return Optimism(mean_optimism[:2], mean_optimism[-2:])
