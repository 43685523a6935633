"""The log cumulative baseline hazard of a Cox or Fine-Gray fit, with its standard error.

H = sum over events of w / S depends on a row's weight through its event, through the risk sets S that
contain it, and through the coefficients. The variance is the sum of squares of these influence values
(the infinitesimal jackknife). The first two parts treat Fine and Gray's censoring weights as known.
"""

import math

import numpy as np

from ..arrays import ignore_float_errors
from ..solvers.cox import compute_relative_hazard
from .predictor import CoxFamily, Predictor


@ignore_float_errors
def estimate_log_cumulative_hazard(predictor: Predictor, horizon: float) -> tuple[float, float]:
    """Return log H(``horizon``) at raw terms and offset 0, and its standard error. The fit has no strata or entry."""
    family, (_, centre, retained_indices, rotation) = predictor.family, predictor.basis
    assert isinstance(family, CoxFamily) and family.design.follow_up is not None
    weight, events = family.risk_sets.sort(family.weight[None]), family.risk_sets.events
    risk_sets = family.risk_sets.bind_weights(weight)
    hazard = weight * compute_relative_hazard(risk_sets.sort(predictor.values))
    inverse_sums = (risk_sets.sort(family.design.follow_up.time)[events] <= horizon) / risk_sets.sum_at_risk(hazard)
    increments = risk_sets.average_ties(weight[:, events]) * inverse_sums
    influence = -hazard * risk_sets.accumulate_events(increments * inverse_sums)
    hazard_gradient = predictor.terms @ risk_sets.unsort(influence)[0]  # of H in the coefficients
    influence[:, events] += weight[:, events] * risk_sets.average_ties(inverse_sums)
    total, origin = increments.sum(), (rotation @ np.r_[1, -centre][retained_indices])[1:]
    slopes = (origin + hazard_gradient / total) @ predictor.compute_inverse_information()
    influence = risk_sets.unsort(influence)[0] / total + slopes @ family.compute_scores(
        predictor.terms, predictor.values
    )
    se = np.linalg.norm(family.design.aggregate_influence(influence, df_correction=False))
    return math.log(total) + float(origin @ predictor.coefficients), float(se)
