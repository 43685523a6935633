"""The test of proportional hazards of R's ``survival::cox.zph``, version 3.

It is the score test of adding x g(t) to the fitted model, where g(t) is 1 minus the left-continuous
Kaplan-Meier curve of all rows, unweighted and unstratified. With U the score of those interactions
and I_k the information with each event weighted by g^k, the statistic is U' V^-1 U, where
V = I_2 - I_1 I_0^-1 I_1.

Under sampling weights or clusters, and for Fine and Gray's pseudo-likelihood, the information is not
the variance of the score. V is then the sandwich: the sum of squares of the units' efficient scores.
``cox.zph`` uses the information there too, so its statistic depends on the scale of the weights.

References
----------
Grambsch and Therneau (1994). Proportional hazards tests and diagnostics based on weighted
residuals. Biometrika 81, 515-526.
Boos (1992). On generalized score tests. The American Statistician 46, 327-333.
Zhou, Fine and Laird (2013). Goodness-of-fit test for proportional subdistribution hazards model.
Statistics in Medicine 32, 3804-3811.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from ..arrays import Floats, accumulate_with_identity, ignore_float_errors
from ..parallel import single_blas_thread
from ..results import HypothesisTest
from ..solvers import cox
from .nested_test import apply_hotelling_f
from .predictor import CoxFamily, Predictor

_MIN_VARIANCE_PER_EVENT = 1e-8  # of a unit-scale term; a diverging coefficient has less, at the solver's tolerance


def _transform_event_times(family: CoxFamily) -> Floats:
    """Return g(t) for each event of ``family.risk_sets``."""
    follow_up, event_rows = family.design.follow_up, family.risk_sets.order[family.risk_sets.events]
    assert follow_up is not None
    time = follow_up.cox_time
    event_times, time_indices, event_counts = np.unique(time[event_rows], return_inverse=True, return_counts=True)
    entered_counts = len(time) if follow_up.entry is None else np.sort(follow_up.entry).searchsorted(event_times)
    at_risk_counts = entered_counts - np.sort(time).searchsorted(event_times)
    return 1 - accumulate_with_identity(np.multiply, 1 - event_counts / at_risk_counts)[time_indices]


def _factorise_inverse(variance: Floats, tolerance: float) -> Floats:
    """Return W, with a column for each eigenvalue above ``tolerance``, such that W W' is the pseudo-inverse."""
    eigenvalues, eigenvectors = np.linalg.eigh(variance)
    return eigenvectors[:, eigenvalues > tolerance] / np.sqrt(eigenvalues[eigenvalues > tolerance])


@ignore_float_errors
@single_blas_thread()
def compute_hazard_tests(predictor: Predictor, column_groups: Sequence[Sequence[int]]) -> list[HypothesisTest]:
    """Test each group of the model's raw columns. Inestimable columns do not count towards ``df``."""
    family, terms, basis = predictor.family, predictor.terms, predictor.basis
    assert isinstance(family, CoxFamily)
    transformed_times = _transform_event_times(family)
    tolerance, unit_count = _MIN_VARIANCE_PER_EVENT * len(transformed_times), math.inf
    score, (main, cross, interaction) = cox.compute_interaction_derivatives(
        terms, family.risk_sets, family.weight, predictor.values, transformed_times
    )
    inverse_factor = _factorise_inverse(main, tolerance)
    projection = cross @ inverse_factor @ inverse_factor.T
    variance = interaction - projection @ cross
    if predictor.robust:
        scores = family.compute_scores(terms, predictor.values, transformed_times)
        scores -= projection @ family.compute_scores(terms, predictor.values)
        scores = family.design.aggregate_influence(scores, df_correction=False)
        variance, unit_count = scores @ scores.T, min(scores.shape[1], family.design.df + 1)
    raw_coordinates, tests = np.linalg.inv(basis.rotation)[1:, 1:], []
    for columns in column_groups:
        contrasts = np.linalg.qr(raw_coordinates[np.isin(basis.retained_indices[1:] - 1, columns)].T)[0]
        standardised = score @ contrasts @ _factorise_inverse(contrasts.T @ variance @ contrasts, tolerance)
        df = len(standardised)
        statistic = float(standardised @ standardised) if 0 < df < unit_count else math.nan
        method = "Robust score test" if predictor.robust else "Score test"
        test = HypothesisTest(statistic=statistic, pvalue=float(chdtrc(df, statistic)), df=df, method=method)
        if df and family.design.sampling_strata is not None:  # The scores are centred in strata, as in a Wald test.
            test = apply_hotelling_f(test, family.design.df)
        tests.append(test)
    return tests
