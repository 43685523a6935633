"""The likelihood ratio's null distribution where events per parameter are few.

There it is still close to a multiple of a chi-squared, but its mean is no longer the degrees of
freedom (Bartlett, 1937). The mean is found by permuting the rows of the added terms. A few
permutations suffice, because the squared score, whose mean is known, serves as a control variate.

Under weights or clusters the mean and the variance also depend on the design (Rao and Scott,
1984). Both come from each independent unit's score for the added terms, under the small model.

References
----------
Bartlett (1937). Properties of sufficiency and statistical tests. Proceedings of the Royal
Society A 160, 268-282.
Korn and Graubard (1990). Simultaneous testing of regression coefficients with complex survey data.
The American Statistician 44, 270-276.
Rao and Scott (1984). On chi-squared tests for multiway contingency tables with cell proportions
estimated from survey data. Annals of Statistics 12, 46-60.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc
lazy from scipy.sparse import csr_array, vstack

from ..arrays import Floats, Ints, dot
from ..data.design import Design, compute_kish_size
from ..messages import Note
from ..solvers.newton import Terms, as_dense, compute_linear_predictor, is_sparse
from .predictor import COLLINEARITY_TOLERANCE, Predictor, build_basis

N_PERMUTATIONS = 20
_MIN_EVENTS_PER_ADDED_TERM, _MIN_EVENTS_PER_TERM = 15, 5
_MIN_UNITS_PER_SANDWICH_TERM = 40  # with 30 clusters, the Wald test of one term rejected 9% of nulls
MAX_MEAN_SHIFT = 0.1  # of the statistic's mean, in standard deviations: 5% becomes 6%
_LOG_LIKELIHOOD_TOLERANCE = 1e-3  # of a permutation's log-likelihood, for each added term
_MAX_BATCH_ELEMENTS = 2**18


class AddedTerms(NamedTuple):
    """The small model of one cause, and the unscaled terms that the large model adds."""

    small: Predictor
    x: Floats


def _count_effective_events(predictor: Predictor) -> float:
    """Return Kish's effective number of independent units in the smallest class.

    Under sampling strata the Wald F already assumes as few units as the design has degrees of freedom (Korn and
    Graubard, 1990), and permutations across strata would discard the stratification. So where a class has more
    effective clusters than that, its rows are counted.
    """
    family, sizes = predictor.family, []
    for rows in family.get_class_masks():
        size = compute_kish_size(family.design.sum_by_cluster(family.weight[rows], rows))
        sizes.append(compute_kish_size(family.weight[rows]) if size > family.design.df else size)
    return min(sizes)


def find_calibration_reason(addition: AddedTerms) -> Note | None:
    """Return the reason why the asymptotic null distribution is unreliable, if there is one."""
    small, x = addition
    n_events, (df, n) = _count_effective_events(small), x.shape
    n_terms = len(small.basis.retained_indices) - 1 + df
    min_per_added_term = _MIN_UNITS_PER_SANDWICH_TERM if small.robust else _MIN_EVENTS_PER_ADDED_TERM
    if n_events < (min_count := max(min_per_added_term * df, _MIN_EVENTS_PER_TERM * n_terms)):
        kind = "few_effective_units" if small.robust else "few_events"
        return Note(kind, count=math.floor(round(n_events, 6)), min_count=min_count)
    # A rare level can have few events even if the sample has many. Each adds about
    # 1 / (6 * its expected events) to the mean, and a row's leverage is 1 / its level's size.
    squares = np.square(x - x.mean(axis=1, keepdims=True))
    leverage = (1 / squares.sum(axis=1)) @ squares
    mean_shift = dot(leverage, leverage) * n / (6 * n_events)
    return Note("high_leverage") if mean_shift > MAX_MEAN_SHIFT * math.sqrt(2 * df) else None


def _generate_permutations(design: Design, seed: int) -> Ints:
    """Return row permutations that map each cluster to approximately one other cluster."""
    rng, clusters = np.random.default_rng(seed), design.clusters
    if clusters is None:
        return rng.permuted(np.tile(np.arange(design.n), (N_PERMUTATIONS, 1)), axis=1)
    permutations = np.empty((N_PERMUTATIONS, design.n), dtype=np.intp)
    sizes = np.bincount(clusters)
    for permutation in permutations:
        # Sort by size with jitter, so that clusters of distinct sizes are also permuted.
        sort_keys: Floats = sizes * rng.uniform(0.5, 1, (2, len(sizes)))
        destination, source = (np.lexsort((rng.random(design.n), sort_key[clusters])) for sort_key in sort_keys)
        permutation[destination] = source
    return permutations


def _iter_permuted_terms(small: Predictor, added: Terms, permutations: Ints) -> Iterator[Terms]:
    """Yield batches of the small model's terms stacked on each permutation of `added`."""
    if is_sparse(small.terms) or is_sparse(added):
        small_terms, added = csr_array(small.terms), csr_array(added)
        yield from (vstack([small_terms, added[:, permutation]], format="csr") for permutation in permutations)
        return
    shape = (len(small.terms) + len(added), permutations.shape[1])
    batch_size = max(_MAX_BATCH_ELEMENTS // math.prod(shape), 1)
    for start in range(0, len(permutations), batch_size):
        batch = permutations[start : start + batch_size]
        terms = np.empty((len(batch), *shape))
        terms[:, : len(small.terms)] = small.terms
        terms[:, len(small.terms) :] = added[:, batch].swapaxes(0, 1)
        yield terms


def _compute_unit_scores(small: Predictor, terms: Terms) -> Floats:
    """Return each unit's efficient score for the added terms, shape (added, units).

    Scores are standardised by the information: the score statistic is their sum's squared norm.
    """
    information = small.family.compute_derivatives(terms, small.values[None])[1][0]
    # Under separation the information is singular.
    cholesky_factor = np.linalg.cholesky(
        information + COLLINEARITY_TOLERANCE * len(small.values) * np.eye(len(information))
    )
    scores = np.linalg.inv(cholesky_factor)[len(small.coefficients) :] @ small.family.compute_scores(
        terms, small.values
    )
    return small.family.design.aggregate_influence(scores)


def _compute_squared_scores(small: Predictor, added: Floats, permutations: Ints) -> Floats:
    """Return each permutation's squared score norm, divided by its mean over all permutations."""
    residuals = small.family.weight * small.family.compute_residuals(small.values)
    centred, design = added - added.mean(axis=1, keepdims=True), small.family.design
    squares = np.square(residuals[np.argsort(permutations)] @ centred.T).sum(axis=1)
    if design.clusters is None:
        return squares * (len(residuals) - 1) / (np.square(centred).sum() * dot(residuals, residuals))
    cluster_scores = (design.aggregate_influence(centred[:, permutation] * residuals) for permutation in permutations)
    return squares / np.mean([np.square(scores).sum() for scores in cluster_scores])


def _estimate_mean_likelihood_ratio(small: Predictor, added: Terms, permutations: Ints) -> float:
    family = small.family
    start = np.concatenate([small.coefficients, np.zeros(added.shape[0])])
    n_events = min(family.weight[rows].sum() for rows in family.get_class_masks())
    tolerance = _LOG_LIKELIHOOD_TOLERANCE * added.shape[0] / n_events
    log_likelihoods = []
    for terms in _iter_permuted_terms(small, added, permutations):
        weight = np.tile(family.weight, (len(terms) if terms.ndim == 3 else 1, 1))
        fitted = family.fit(terms, weight, start, small.offset, tolerance).coefficients
        log_likelihoods.append(family.log_likelihood(compute_linear_predictor(terms, fitted, small.offset)))
    likelihood_ratios = 2 * (np.concatenate(log_likelihoods) - family.log_likelihood(small.values[None]))
    control = _compute_squared_scores(small, as_dense(added), permutations)
    (control_variance, covariance), _ = np.cov(control, likelihood_ratios)
    slope = np.clip(
        covariance / control_variance, 0, likelihood_ratios.mean() / control.mean()
    )  # keeps the mean positive
    return float(likelihood_ratios.mean() - np.nan_to_num(slope * (control.mean() - 1)))


def _compute_permuted_design_mean(small: Predictor, added: Terms, permutations: Ints) -> float:
    """Return the mean from `_compute_design_moments`, averaged over the permutations."""
    batches = _iter_permuted_terms(small, added, permutations)
    permuted_terms = (terms for batch in batches for terms in (batch if batch.ndim == 3 else [batch]))
    return float(np.mean([np.square(_compute_unit_scores(small, terms)).sum() for terms in permuted_terms]))


def _compute_design_moments(causes: Sequence[tuple[Predictor, Terms]]) -> tuple[float, float]:
    """Return the score statistic's mean and variance under random sign flips of the units."""
    scores = np.vstack(
        [_compute_unit_scores(small, np.vstack([as_dense(small.terms), as_dense(added)])) for small, added in causes]
    )
    squared_norms = np.square(scores).sum(axis=0)
    return float(squared_norms.sum()), 2 * float(np.square(scores @ scores.T).sum() - squared_norms @ squared_norms)


def compute_calibrated_pvalue(statistic: float, additions: Sequence[AddedTerms], seed: int) -> float:
    """Return the Bartlett-corrected p-value of a likelihood ratio summed over the causes."""
    causes = [(small, build_basis(x, small.family.row_mask).terms[1:]) for small, x in additions]
    first_predictor, df = causes[0][0], sum(len(x) for _, x in additions)
    permutations = _generate_permutations(first_predictor.family.design, seed)
    null_mean = sum(_estimate_mean_likelihood_ratio(*cause, permutations) for cause in causes)
    if not first_predictor.robust:
        return float(chdtrc(df, statistic / max(1, null_mean / df)))
    mean, variance = _compute_design_moments(causes)
    # The part of the design effect that permutation removes. Its lower bound is 1, because a
    # level with no events has scores near 0.
    null_mean *= max(1, mean / sum(_compute_permuted_design_mean(*cause, permutations) for cause in causes))
    effective_df = min(df, 2 * mean**2 / variance) if variance > 0 else df  # Satterthwaite's df
    return float(chdtrc(effective_df, statistic * effective_df / null_mean))
