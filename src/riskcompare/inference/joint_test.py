"""Wald's test that several models have the same value of a measure, on the same rows.

With d the differences from the first model and V their covariance, from influence values,

    chi-squared = d' V⁻ d,  on q = rank(V) degrees of freedom

Unless ``method="wald"``, V is not taken as known: chi-squared is referred to Hotelling's T² on
Satterthwaite's degrees of freedom, which for two models is the default t-test.

References
----------
DeLong, DeLong and Clarke-Pearson (1988). Biometrics 44, 837-845.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import chdtrc

from ..arrays import Floats, ignore_float_errors
from ..data.censoring import compute_whitening_matrix
from ..data.design import Design
from ..messages import Note, format_note, format_notes
from ..regression.nested_test import apply_hotelling_f
from ..results import Estimate, HypothesisTest
from .influence import compute_leverage_factors
from .measure import Measure
from .options import InferenceOptions, ProvenanceSource


def sum_influence_by_unit(design: Design, influence: Floats, leverage: bool) -> Floats:
    """Sum each row of ``influence`` by independent unit. May overwrite ``influence``."""
    if leverage and (factors := compute_leverage_factors(design)) is not None:
        influence *= factors
    return design.aggregate_influence(influence)


def _compute_differences(measures: Sequence[Measure[Any]], leverage: bool) -> tuple[Floats, Floats]:
    """Return each model's difference from the first, and its influence values by unit."""
    design = measures[0].design
    values = np.concatenate([measure.compute_estimate() for measure in measures])
    influence = np.array([next(measure.iter_influence()) for measure in measures])
    influence[1:] -= influence[0]
    influence = sum_influence_by_unit(design, influence[1:], leverage)
    has_variance = np.einsum("in,in->i", influence, influence) > measures[0].absolute_tolerance ** 2
    return (values[1:] - values[0])[has_variance], influence[has_variance]


def estimate_variance_df(standardised: Floats, max_df: float) -> float:
    """Return the degrees of freedom of the variance V in Hotelling's T².

    ``standardised`` holds q uncorrelated rows of influence values, each with variance 1.
    """
    q = len(standardised)
    squared_norms = np.einsum("in,in->n", standardised, standardised)
    # The degrees of freedom at which a Wishart matrix has the same total variance as V.
    return float(max(min(q * (q + 1) / np.sum(squared_norms**2), max_df), q))


@ignore_float_errors
def compute_joint_test(
    measures: Sequence[Measure[Any]], options: InferenceOptions, risk_source: ProvenanceSource
) -> HypothesisTest:
    """Test equality across ``measures``, which has one single-quantity measure per model."""
    design, is_wald = measures[0].design, options.method == "wald"
    method_name = format_note(Note("joint_wald" if is_wald else "joint_hotelling"))

    def build_undefined_test(reason: Note) -> HypothesisTest:
        return HypothesisTest(statistic=math.nan, pvalue=math.nan, method=method_name, notes=format_notes([reason]))

    if risk_source == "in-sample" and not is_wald:
        return build_undefined_test(Note("joint_in_sample"))
    differences, influence = _compute_differences(measures, leverage=not is_wald)
    if min(design.n_independent_units) < 2 or not len(differences):
        return build_undefined_test(Note("joint_no_variation"))
    axes = compute_whitening_matrix(np.einsum("in,jn->ij", influence, influence))
    statistic = float(np.sum((axes @ differences) ** 2))
    test = HypothesisTest(
        statistic=statistic, pvalue=float(chdtrc(len(axes), statistic)), method=method_name, df=len(axes)
    )
    if is_wald:
        return test
    standardised = np.einsum("ij,jn->in", axes, influence)
    return apply_hotelling_f(test, estimate_variance_df(standardised, design.compute_max_df()))


def compute_bonferroni_test(differences: Sequence[Estimate]) -> HypothesisTest:
    """Return the Bonferroni test, for fitted models, whose joint covariance is not estimated."""
    most_significant = min(differences, key=lambda estimate: (math.isnan(estimate.pvalue), estimate.pvalue))
    pvalue = float(np.minimum(len(differences) * most_significant.pvalue, 1))
    method_name = format_note(Note("joint_bonferroni"))
    return HypothesisTest(statistic=most_significant.statistic, pvalue=pvalue, method=method_name)
