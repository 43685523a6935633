"""Identification of the likelihood that two supplied risk vectors maximise, and the precision of its ratio.

With linear predictors x_old and x_new and a candidate log-likelihood l, the statistic is D = 2 l(x_new) - 2 l(x_old).
Nested maximum-likelihood fits solve the score equations, so l cannot be increased by a regression of the outcome on
x_old, for the old model, or on both predictors, for the new one. Twice each increase is that model's *deviance gap*.
The statistic of these two regressions differs from D by at most the larger gap. Directions that the two predictors do
not span cannot be checked.

A binary outcome has one likelihood, so D is the deviance difference of the supplied models, and small gaps, from a
light penalty or a loose solver, are tolerated if the intercept's equation is solved. Survival models differ in the
likelihood itself (ties, strata, delayed entry, Fine-Gray's risk sets), so a candidate is accepted only if its gaps are
0 up to solver and rounding error.

Rounding to a unit u adds an error e_i to each predictor, of variance s_i^2 = (u * link derivative)^2 / 12. To second
order, 2 l changes by 2 sum(r_i e_i) - sum(w_i e_i^2), with residuals r_i of variance w_i. The change has mean -B and
variance 4 B, where B = sum(w_i s_i^2). So D changes by at most max(B_old, B_new) + 1.96 * 2 sqrt(B_old + B_new), with
a probability of about 95%.

A Cox risk equals 1 in float64 from a cumulative hazard of 37, which only bounds its predictor below. Those rows get the
common value that best solves the score equations. That recovers one such row exactly; the gaps decide for several.
"""

import copy
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import logit, ndtri
lazy from scipy.optimize import minimize_scalar

from ..arrays import Floats, dot, ignore_float_errors
from ..data.design import EVENT, Design
from ..data.validation import are_risks
from ..messages import Note
from ..regression.bartlett import MAX_MEAN_SHIFT
from ..regression.fit import fit_terms
from ..regression.predictor import CoxFamily, Family, LogisticFamily
from ..solvers.newton import invert_information
from .score_equations import (
    ROUNDING_ERROR_MULTIPLE,
    SOLVER_TOLERANCE,
    clip_probabilities,
    compute_cumulative_hazard,
    detect_rounding_unit,
)

type Link = Literal["logit", "cloglog", "log", "identity"]

_SOLVER_GAP = 1e-4  # the coefficients are within 0.01 standard errors of the maximum
_MAX_ROUNDING_GAP = MAX_MEAN_SHIFT**2  # beyond 0.1 standard errors, rounding can mask a different likelihood
_EXACT_GAP = _SOLVER_GAP**2  # risks this exact were not rounded, even if they are multiples of a unit
_MAX_SATURATED_EXCESS = math.log(1 / np.finfo(float).eps)  # beyond it, such a row is all of its risk set's hazard


def apply_link(link: Link, scores: Floats) -> Floats:
    match link:
        case "logit":
            return logit(clip_probabilities(scores))
        case "cloglog":
            return np.log(compute_cumulative_hazard(scores))
        case "log":
            return np.log(scores)
    return scores


def _compute_rounding_bias(family: Family, link: Link, scores: Floats, predictor: Floats) -> float:
    """Return B of the module docstring. The link's derivative is its slope over each rounding interval."""
    if not (unit := detect_rounding_unit(scores)):
        return 0.0
    bounds = {"identity": (None, None), "log": (unit / 8, None)}.get(link, (unit / 8, 1 - unit / 8))
    low, high = (apply_link(link, np.clip(scores + shift, *bounds)) for shift in (-unit / 2, unit / 2))
    expected_events = family.get_class_masks()[0] - family.compute_residuals(predictor)
    variance = expected_events if isinstance(family, CoxFamily) else expected_events * (1 - expected_events)
    return float(dot(family.weight**2 * variance, (high - low) ** 2 / 12))


def _recover_saturated_predictor(family: Family, x: Floats, scores: Floats) -> Floats:
    """Return ``x[-1]``, with the value that minimises the score statistic of ``x`` where ``scores`` equal 1."""
    is_saturated, x = scores == 1, x.copy()

    def compute_score_statistic(value: float) -> float:
        x[-1, is_saturated] = value
        score, information = family.compute_derivatives(x, x[-1:])
        return float(score[0] @ invert_information(information[0]) @ score[0])

    lower_bound = float(np.log(-np.log1p(-np.max(clip_probabilities(scores)))))
    grid = lower_bound + np.r_[0, np.geomspace(0.1, _MAX_SATURATED_EXCESS, 20)]
    best = int(np.argmin([*map(compute_score_statistic, grid)]))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    return np.where(is_saturated, minimize_scalar(compute_score_statistic, bounds=bounds).x, x[-1])


class LikelihoodCheck(NamedTuple):
    """The agreement of two score vectors with one candidate likelihood. Gaps are on the scale of the statistic."""

    family: Family
    link: Link
    predictors: Floats  # (2, rows)
    statistic: float  # D
    marginal_gaps: tuple[float, float]  # of each model, from the regression on its own predictor
    nested_gap: float  # of the new model, from the regression on both predictors
    rounding_error: float
    solves_intercept_equation: bool  # both models' residuals sum to 0, which a penalty on the terms does not change

    @property
    def max_gap(self) -> float:
        return max(self.marginal_gaps[0], self.nested_gap)

    @property
    def error_bound(self) -> float:
        return self.max_gap + (self.rounding_error if self.max_gap > _EXACT_GAP else 0)

    @property
    def rounding_gap(self) -> float:
        """The gap that rounding explains: it moves a score by up to half of `rounding_error`, and a gap is a square."""
        return (self.rounding_error / 2) ** 2

    def compute_tolerance(self, df: int) -> float:
        """Return a negligible error: a fraction of the noncentral chi-squared distribution's standard deviation."""
        return MAX_MEAN_SHIFT * math.sqrt(2 * df + 4 * max(self.statistic - df, 0))

    def has_coarse_rounding(self, df: int) -> bool:
        """Return whether rounding alone leaves the statistic, or a survival model's likelihood, undetermined."""
        is_unidentifiable = self.family.design.follow_up is not None and self.rounding_gap > _MAX_ROUNDING_GAP
        return self.max_gap > _EXACT_GAP and (is_unidentifiable or self.rounding_error > self.compute_tolerance(df))

    def determines_statistic(self, df: int) -> bool:
        if self.has_coarse_rounding(df) or not self.solves_intercept_equation:
            return False
        if self.family.design.follow_up is not None and self.max_gap > _SOLVER_GAP + self.rounding_gap:
            return False
        return self.error_bound <= self.compute_tolerance(df)

    def swap_models(self) -> LikelihoodCheck:
        return self._replace(
            statistic=-self.statistic,
            marginal_gaps=self.marginal_gaps[::-1],
            nested_gap=self.nested_gap + self.statistic,
        )

    def find_contradiction(self, df: int) -> Note | None:
        """Return the reason, if the risks are verifiably fits of this likelihood but the new one is not the larger."""
        swapped = self.swap_models()
        if swapped.statistic > swapped.error_bound and swapped.determines_statistic(df):
            return Note("fits_worse")
        return Note("not_nested") if max(self.marginal_gaps) <= _EXACT_GAP else None


def _iter_candidates(design: Design, scores: Floats) -> Iterator[tuple[Family, Link]]:
    """Yield each family and link that can have produced ``scores``. The first is the default."""
    is_risk_scale = are_risks(scores)
    if design.follow_up is not None:
        efron_family = CoxFamily(design, EVENT)
        links: dict[Link, bool] = {"cloglog": is_risk_scale, "log": scores.min() > 0, "identity": True}
        for risk_sets in efron_family.risk_sets.get_tie_variants():
            family = copy.copy(efron_family)
            family.risk_sets = risk_sets
            yield from ((family, link) for link, is_defined in links.items() if is_defined)
    if design.follow_up is None or (design.summary.horizon is not None and design.n_known == design.n):
        yield LogisticFamily(design), "logit" if is_risk_scale else "identity"


def _check_candidate(family: Family, link: Link, scores: Floats) -> LikelihoodCheck:
    x = np.array([apply_link(link, values) for values in scores])
    for i, values in enumerate(scores):
        if link == "cloglog" and values.max() == 1 and not detect_rounding_unit(values):
            x[i] = _recover_saturated_predictor(family, x[: i + 1], values)
    refitted = [fit_terms(family.design, terms, families=[family]).predictors[0].values for terms in (x[:1], x[1:], x)]
    old, new, best_old, best_new, best_both = (2 * family.log_likelihood(np.vstack([x, refitted]))).tolist()
    biases = [_compute_rounding_bias(family, link, *model) for model in zip(scores, x, strict=True)]
    rounding_error = max(biases) + float(ndtri(0.975)) * 2 * math.sqrt(sum(biases))
    # A Cox model's residuals always sum to 0. Rounding adds a variance of at most unit^2 / 12 to each residual.
    rounding_level = max(map(detect_rounding_unit, scores)) * math.sqrt(dot(family.weight, family.weight) / 12)
    max_level = SOLVER_TOLERANCE * family.design.n + ROUNDING_ERROR_MULTIPLE * rounding_level
    is_solved = all(abs(dot(family.weight, family.compute_residuals(values))) <= max_level for values in x)
    marginal_gaps = best_old - old, best_new - new
    return LikelihoodCheck(family, link, x, new - old, marginal_gaps, best_both - new, rounding_error, is_solved)


@ignore_float_errors
def check_likelihoods(design: Design, scores: Floats) -> list[LikelihoodCheck]:
    """Check ``scores``, of shape (2, rows), against each candidate likelihood. The first is the default."""
    checks = []
    for family, link in _iter_candidates(design, scores):
        checks.append(_check_candidate(family, link, scores))
        if checks[-1].max_gap <= _EXACT_GAP:
            break
    return checks


def explain_undetermined_statistic(check: LikelihoodCheck, scores: Floats, df: int) -> Note:
    """Return the note that names the cause and the remedy, given the default candidate's ``check``."""
    summary = check.family.design.summary
    if check.has_coarse_rounding(df) or max(check.marginal_gaps) < check.rounding_gap:
        unit = max(map(detect_rounding_unit, scores))
        cause = Note("rounded_risks", unit=unit)
    elif check.link == "cloglog" and (n_saturated := int((scores == 1).sum(axis=1).max())) > 1:
        cause = Note("saturated_risks", n=n_saturated)
    elif summary.n_competing:
        cause = Note("not_cause_specific_fits")
    else:
        cause = Note("not_cox_fits" if isinstance(check.family, CoxFamily) else "not_logistic_fits")
    return Note("no_nested_test", cause=cause)
