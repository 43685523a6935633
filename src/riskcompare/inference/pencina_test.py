"""The classical z-tests of the NRI and the IDI."""

from ..arguments import Alternative
from ..results import HypothesisTest, Improvement
from .intervals import compute_pvalue, standardise_deviation
from .options import InferenceOptions, check_alternative


def pencina_test(improvement: Improvement, *, alternative: Alternative = "two-sided") -> HypothesisTest:
    """The z-test of Pencina et al. (2008) for an NRI or an IDI.

    For an NRI the variance is the null one, ``(u1 + d1) / n1 + (u0 + d0) / n0``, with u and d the proportions
    moving up and down. ``method="wald"`` subtracts the squared parts from it, as Hmisc and PredictABEL do. For
    the IDI it is ``s1² / n1 + s0² / n0``.

    The test takes the risks and cut-offs as fixed in advance. It is anti-conservative for models fitted to the
    same rows, or a cut-off chosen on them.

    Parameters
    ----------
    improvement : Improvement
        From `category_nri`, `diff_nri`, `nri_from_table` or `idi`, on unweighted, independent, binary rows.
    alternative : {"two-sided", "greater", "less"}, default "two-sided"
        The alternative hypothesis. ``"greater"`` tests that the improvement is above 0.

    Returns
    -------
    HypothesisTest
        The z statistic and its p-value.

    Raises
    ------
    TypeError
        If ``improvement`` is not an NRI or IDI result.
    ValueError
        If the test does not apply to ``improvement`` (its ``classical_se`` is None), or ``alternative`` is
        invalid.

    Examples
    --------
    >>> import riskcompare as rc
    >>> nri = rc.nri_from_table([[8, 21], [0, 1]], [[18, 2], [0, 0]])
    >>> round(rc.pencina_test(nri).statistic, 2)
    3.56
    """
    options = InferenceOptions("wald", alternative=check_alternative(alternative))
    if not isinstance(improvement, Improvement):
        raise TypeError(f"improvement must be an NRI or IDI result; got {type(improvement).__name__}.")
    se = improvement.classical_se
    if se is None:
        raise ValueError(
            "pencina_test is for unweighted, independent, binary rows, and this result has "
            "weights, clusters, censoring, resampled fits or imputations. Use the result's own "
            "pvalue."
        )
    z = standardise_deviation(improvement.estimate, se)
    return HypothesisTest(
        statistic=z,
        pvalue=1.0 if se == 0 and z == 0 else compute_pvalue(z, options),
        method=f"Pencina's z-test, {improvement.label}",
        alternative=alternative,
        notes=() if se >= 0 else ("The test needs at least two events and two non-events.",),
    )
