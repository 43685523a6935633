"""Absolute risks from relative hazards r and baseline hazard increments h, whose sum is H.

With one cause, the absolute risk is 1 - exp(-r H), as in R's ``survfit``. With competing causes it
is the product-limit form of riskRegression's ``CSC``: the sum over times t of S(t-) r_1 h_1(t),
where S is the product over times of 1 - sum_c r_c h_c(t). If that sum over causes exceeds 1, it
is scaled down to 1, so that a risk is always a probability.

References
----------
Ozenne, Sorensen, Scheike, Torp-Pedersen and Gerds (2017). riskRegression: predicting the risk of
an event using Cox regression models. The R Journal 9, 440-460.
"""

from itertools import product

import numpy as np

from ..arrays import Floats, Ints, compute_prefix_sums, gather

_MAX_CHUNK_ELEMENTS = 2**15


def _compute_time_widths(increments: Floats) -> Floats:
    """Return each time's fraction of all times, plus its fraction of each cause's hazard."""
    totals = increments.sum(axis=-1, keepdims=True)
    return (increments / np.where(totals > 0, totals, np.inf)).sum(axis=0) + 1 / increments.shape[-1]


def _assign_periods(increments: Floats, n_periods: int) -> Ints:
    """Return each time's period, shape (resamples, times). A period spans few times and little hazard of any cause."""
    if increments.shape[-1] <= n_periods:
        return np.tile(np.arange(increments.shape[-1]), (increments.shape[1], 1))
    width = _compute_time_widths(increments)
    midpoints = np.cumsum(width, axis=-1) - width / 2
    return (midpoints * (n_periods / width.sum(axis=-1, keepdims=True))).astype(np.intp).clip(0, n_periods - 1)


def _aggregate_periods(increments: Floats, n_periods: int) -> tuple[Floats, Floats]:
    """Return each period's hazard of cause c, and the mean hazard of d before an increment of c.

    They are indexed [c, period, resample] and [c, d, period, resample], and are 0 in a period without times.
    """
    (n_causes, n_resamples, n_times), periods = increments.shape, _assign_periods(increments, n_periods)
    starts = np.flatnonzero(np.diff(periods, prepend=-1))  # indices into the concatenated resamples
    prior_hazard = compute_prefix_sums(increments)[..., :-1].reshape(n_causes, -1)
    prior_hazard -= np.repeat(prior_hazard[:, starts], np.diff(starts, append=periods.size), axis=1)

    def sum_by_period(values: Floats) -> Floats:
        sums = np.zeros((*values.shape[:-1], min(n_periods, n_times), n_resamples))
        sums[..., periods.take(starts), starts // n_times] = np.add.reduceat(values, starts, axis=-1)
        return sums

    increments = increments.reshape(n_causes, -1)
    hazard = sum_by_period(increments)
    return hazard, sum_by_period(increments[:, None] * prior_hazard) / np.where(hazard > 0, hazard, 1)[:, None]


def _compute_cumulative_incidence(relative_hazards: Floats, hazard: Floats, preceding: Floats) -> Floats:
    """Compute the cumulative incidence without BLAS, so that equal rows get identical risks.

    ``hazard`` and ``preceding`` are as from `_aggregate_periods`, with a last axis that broadcasts to the rows.
    """
    exit_probability = hazard * relative_hazards[:, None]  # (causes, periods, rows)
    exit_probability /= sum(
        (preceding[:, d] * cause_hazards for d, cause_hazards in enumerate(relative_hazards)), start=1
    )
    total_exit = exit_probability.sum(axis=0)
    event_exit = exit_probability[0] / np.maximum(total_exit, 1)
    survival = np.maximum(1 - total_exit, 0)
    risk = np.zeros(relative_hazards.shape[1:])
    for period_risk, period_survival in zip(event_exit[::-1], survival[::-1], strict=True):
        risk *= period_survival
        risk += period_risk
    return np.minimum(risk, 1)


def compute_absolute_risk(relative_hazards: Floats, increments: Floats, n_periods: int) -> Floats:
    """Return the absolute risk of the first cause for each row.

    ``relative_hazards`` has shape (causes, rows), and ``increments`` (causes, times up to the horizon).
    Both may have a middle axis of resamples.

    Evaluating every time for every row is quadratic, so the times are merged into at
    most ``n_periods`` periods. In each, a row exits by cause c with probability
    r_c h_c / (1 + the hazard that precedes c's increments). This is exact for one time and
    second-order accurate for several: the error of a risk is at most about 1 / n_periods**2.
    """
    if len(relative_hazards) == 1 or not increments.any():
        return -np.expm1(-increments[0].sum(axis=-1, keepdims=True) * relative_hazards[0])
    if increments.ndim == 2:
        return compute_absolute_risk(relative_hazards[:, None], increments[:, None], n_periods)[0]
    hazard, preceding = _aggregate_periods(increments, n_periods)
    risks: Floats = np.empty(relative_hazards.shape[1:])
    chunk_size = max(_MAX_CHUNK_ELEMENTS // hazard.shape[1], 1024)
    block_size = max(chunk_size // max(risks.shape[1], 1), 1)
    for i, j in product(range(0, len(risks), block_size), range(0, risks.shape[1], chunk_size)):
        resamples, rows = slice(i, i + block_size), slice(j, j + chunk_size)
        risks[resamples, rows] = _compute_cumulative_incidence(
            relative_hazards[:, resamples, rows], hazard[..., resamples, None], preceding[..., resamples, None]
        )
    return risks


def compute_window_risk(relative_hazards: Floats, increments: Floats, windows: Ints, n_periods: int) -> Floats:
    """Return `compute_absolute_risk` if row ``i`` is exposed to the times ``windows[0, i]:windows[1, i]`` only."""
    cumulative = compute_prefix_sums(increments)
    if len(relative_hazards) == 1 or not increments.any():
        return -np.expm1((cumulative[0, windows[0]] - cumulative[0, windows[1]]) * relative_hazards[0])
    cross_sums = compute_prefix_sums(increments[:, None] * cumulative[:, :-1])
    widths, risks = compute_prefix_sums(_compute_time_widths(increments)), np.empty(windows.shape[1])
    steps = np.arange(min(n_periods, (windows[1] - windows[0]).max(initial=1)) + 1)[:, None]
    chunk_size, window_ids = max(_MAX_CHUNK_ELEMENTS // len(steps), 1024), windows[0] * len(widths) + windows[1]
    for rows in np.array_split(np.argsort(window_ids), len(risks) // chunk_size + 1):
        distinct_ids, window_indices = np.unique(window_ids[rows], return_inverse=True)
        start, stop = np.divmod(distinct_ids, len(widths))
        bounds = widths.searchsorted(np.linspace(widths[start], widths[stop], len(steps)))
        bounds = np.minimum(np.where(stop - start <= n_periods, start + steps, bounds), stop)
        at_bounds = cumulative[:, bounds]
        hazard = np.diff(at_bounds, axis=1)
        preceding = np.diff(cross_sums[..., bounds], axis=2) / np.where(hazard > 0, hazard, 1)[:, None]
        preceding = (preceding - at_bounds[:, :-1]).clip(0, hazard)
        by_row = (gather(values, window_indices) for values in (hazard, preceding))
        risks[rows] = _compute_cumulative_incidence(relative_hazards[:, rows], *by_row)
    return risks
