"""A score test of one added term that is accurate in the far tail, under sampling weights and clusters.

The score is the sum over the rows of weight * residual * term. A sandwich variance estimates its spread from the
term's few values among the events, so its tail probabilities are far too small. Here the term is held fixed and the
outcomes are random, which uses its values in all rows. The tail is a saddlepoint approximation (Dey et al., 2017).

A row's weight may depend on its outcome, as in a case-cohort sample. With weight w1 as an event, w0 as a non-event and
population risk p, a sampled row contributes either w1 (1 - p) or -w0 p, with mean 0 (Scott and Wild, 1997). Only one
of the two weights is observed. The other is the weight at the same quantile in the other class, which is exact in large
samples if w1 is constant or is an increasing function of w0. The variance is scaled to the observed squared residuals.

The squared normal deviate is divided by the design effect, which is the variance of the score from the totals of the
independent units over that from the rows (Rao and Scott, 1984). It is referred to F on the design's degrees of freedom.

References
----------
Barndorff-Nielsen (1986). Inference on full or partial parameters based on the standardized signed log likelihood
ratio. Biometrika 73, 307-322.
Dey, Schmidt, Abecasis and Lee (2017). American Journal of Human Genetics 101, 37-49.
Rao and Scott (1984). Annals of Statistics 12, 46-60.
Scott and Wild (1997). Fitting regression models to case-control data by maximum likelihood. Biometrika 84, 57-71.
"""

import numpy as np
from scipy.special import expit, fdtrc, logit, ndtri_exp
lazy from scipy.optimize import brentq

from ..arrays import Floats, Ints, dot
from ..results import HypothesisTest
from ..solvers.newton import compute_cross_products, compute_linear_predictor, sum_terms
from .predictor import LogisticFamily, Predictor, remove_strata

_MAX_NORMAL_DEVIATE = 1  # Up to this, the normal approximation is used: r* is singular at 0.
_SUPPORT_FRACTION = 1 - 1e-9  # At the limit of the support, the saddlepoint is infinite.


def compute_saddlepoint_deviate(total: float, values: Floats, probabilities: Floats) -> float:
    """Return the normal deviate that has the tail probability of ``total``, on its side of 0.

    ``total`` is an observation of the sum of ``values`` * (independent Bernoulli variables - ``probabilities``).
    """
    sd = np.sqrt(dot(probabilities * (1 - probabilities), np.square(values)))
    if not abs(total) > _MAX_NORMAL_DEVIATE * sd:
        return float(abs(total) / sd)
    is_random = (probabilities > 0) & (probabilities < 1)
    values, probabilities = values[is_random] / np.copysign(sd, total), probabilities[is_random]
    log_odds = logit(probabilities)
    total = _SUPPORT_FRACTION * float(min(abs(total) / sd, dot(values, (values > 0) - probabilities)))

    def compute_excess(tilt: float) -> float:
        return float(dot(values, expit(log_odds + tilt * values) - probabilities) - total)

    upper = total
    while compute_excess(upper) < 0:
        upper *= 2
    tilt = brentq(compute_excess, 0, upper, rtol=1e-8)
    tilted = expit(log_odds + tilt * values)
    cumulant = np.logaddexp(np.log1p(-probabilities), np.log(probabilities) + tilt * values).sum()
    exponent = tilt * (total + dot(values, probabilities)) - cumulant
    root, wald = np.sqrt(2 * exponent), tilt * np.sqrt(dot(tilted * (1 - tilted), np.square(values)))
    # Barndorff-Nielsen's r* diverges near the limit of the support, where Chernoff's bound is exact.
    return float(max(root + np.log(wald / root) / root, -ndtri_exp(-exponent), 0))


def _match_quantiles(weight: Floats, mass: Floats, source_rows: Ints, target_rows: Ints) -> Floats:
    """Return ``weight``, with that of ``target_rows`` replaced by the same quantile of that of ``source_rows``.

    Both sets of rows are sorted by weight. Quantiles are weighted by ``mass``.
    """
    source, target = (mass[rows] / mass[rows].sum() for rows in (source_rows, target_rows))
    matched = weight.copy()
    if len(source_rows):
        matched[target_rows] = weight[source_rows][source.cumsum()[:-1].searchsorted(target.cumsum() - target / 2)]
    return matched


class ScoreTest:
    """The test of one term added to ``small``, under sampling weights, clusters or sampling strata."""

    def __init__(self, small: Predictor) -> None:
        family, weight, residuals = small.family, small.family.weight, small.family.compute_residuals(small.values)
        is_event = family.get_class_masks()[0]
        expected = (is_event - residuals).clip(0)  # A risk or, in a Cox model, a cumulative hazard.
        complement = 1 - expected if isinstance(family, LogisticFamily) else np.ones(len(weight))
        # With these masses, both classes represent the same population under the null hypothesis.
        mass, order = weight * np.where(is_event, complement, expected), np.lexsort((expected, weight))
        events, nonevents = order[is_event[order]], order[~is_event[order]]
        upper = _match_quantiles(weight, mass, events, nonevents) * complement
        lower = _match_quantiles(weight, mass, nonevents, events) * expected
        self._small, self._residuals = small, weight * residuals
        self._ranges, self._probabilities = upper + lower, lower / (upper + lower)
        self._dispersion = dot(self._residuals, self._residuals) / dot(upper, lower)
        self._information = weight * expected * complement
        terms, information = small.basis.terms, self._information[None]
        products = remove_strata(compute_cross_products(terms, information), terms, information, family.strata)
        self._inverse_products = np.linalg.pinv(products[0], hermitian=True)

    def _centre_within_strata(self, term: Floats) -> Floats:
        if (strata := self._small.family.strata) is None:
            return term
        means = np.bincount(strata, self._information * term) / np.bincount(strata, self._information)
        return term - np.nan_to_num(means)[strata]

    def test_term(self, term: Floats) -> HypothesisTest:
        family, terms = self._small.family, self._small.basis.terms
        slopes = sum_terms(terms, self._information[None] * self._centre_within_strata(term)) @ self._inverse_products
        adjusted = self._centre_within_strata(term - compute_linear_predictor(terms, slopes)[0])
        scores = self._residuals * adjusted
        deviate = compute_saddlepoint_deviate(scores.sum(), self._ranges * adjusted, self._probabilities)
        totals = family.design.aggregate_influence(family.compute_scores(adjusted[None], self._small.values))[0]
        design_effect = len(totals) * totals.var() / dot(scores, scores)
        statistic, df = float(deviate**2 / (self._dispersion * design_effect)), min(family.design.df, len(totals) - 1)
        return HypothesisTest(statistic=statistic, pvalue=float(fdtrc(1, df, statistic)), df=1, method="Score test")
