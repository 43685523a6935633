"""Detection of nested regressions, and the test of the added terms.

With competing events, the added terms are tested jointly in the models of all causes. The absolute
risk depends on every cause, so a marker of only the competing cause also improves it. They are also
tested in each cause's model alone.

References
----------
Pepe, Kerr, Longton and Wang (2013). Testing for improvement in prediction model performance.
Statistics in Medicine 32, 1467-1482.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from ..arrays import Floats, Ints, ignore_float_errors, is_nested, sum_by_group
from ..data.design import Design
from ..messages import Note, format_notes
from ..parallel import single_blas_thread
from ..results import HypothesisTest
from ..solvers.newton import Terms, as_dense
from .bartlett import N_PERMUTATIONS, AddedTerms, compute_calibrated_pvalue, find_calibration_reason
from .fit import RegressionFit
from .predictor import COLLINEARITY_TOLERANCE, CoxFamily, Family, Predictor, build_basis

_SPAN_TOLERANCE = 100 * COLLINEARITY_TOLERANCE  # looser, since a term that was dropped is still spanned


class Nesting(NamedTuple):
    """The small model with coefficients b equals the large one at `shift` + `reach` @ b."""

    small: Predictor
    large: Predictor
    embedding: Floats
    shift: Floats

    @property
    def df(self) -> int:
        return len(self.large.coefficients) - len(self.small.coefficients)

    def compute_likelihood_ratio(self) -> float:
        values = np.array([self.small.values, self.large.values])
        small_log_likelihood, large_log_likelihood = self.large.family.log_likelihood(values)
        return max(2 * float(large_log_likelihood - small_log_likelihood), 0.0)

    def compute_contrasts(self) -> Floats:
        """Return a basis of the orthogonal complement of the small model's coefficient space."""
        return np.linalg.qr(self.embedding, mode="complete")[0][:, self.embedding.shape[1] :].T


def _centre_within_strata(terms: Floats, strata: Ints) -> Floats:
    counts = np.bincount(strata)
    return terms - sum_by_group(strata, terms, len(counts))[:, strata] / counts[strata]


def _have_same_likelihood(small: Family, large: Family) -> bool:
    """Return whether two families have the same type, time scale and partition into strata."""
    uses_entry = [f.design.follow_up is not None and f.design.follow_up.entry is not None for f in (small, large)]
    if type(small) is not type(large) or uses_entry[0] != uses_entry[1]:
        return False
    if small.strata is None and large.strata is None:
        return True
    left, right = (np.zeros(f.design.n, dtype=int) if f.strata is None else f.strata for f in (small, large))
    return is_nested(left, right) and is_nested(right, left)


def _compute_coordinates(terms: Terms, large: Predictor) -> Floats | None:
    """Return the coordinates of ``terms`` in the basis of ``large``, or None if it and its strata do not span them."""
    basis, row_mask, strata = large.basis.terms, large.family.row_mask, large.family.strata
    if not row_mask.all():
        terms, basis = terms[:, row_mask], basis[:, row_mask]
    total_squares = squares = (terms * terms).sum(axis=1)
    if strata is not None:
        terms, basis = (_centre_within_strata(as_dense(values), strata[row_mask]) for values in (terms, basis))
        basis[0], squares = 1, (terms * terms).sum(axis=1)
    products = as_dense(basis @ terms.T)
    coordinates = np.linalg.solve(as_dense(basis @ basis.T), products)
    explained_squares = np.einsum("ij,ij->j", coordinates, products)
    return coordinates if (squares - explained_squares <= _SPAN_TOLERANCE * total_squares).all() else None


def find_nesting(small: Predictor, large: Predictor) -> Nesting | None:
    """Return the embedding of ``small`` in ``large``, or None if they are not nested."""
    offsets = [0 if predictor.offset is None else predictor.offset for predictor in (small, large)]
    offset_difference = np.zeros((1, len(small.values))) + offsets[0] - offsets[1]
    embedding, shift = (_compute_coordinates(small.basis.terms, large), _compute_coordinates(offset_difference, large))
    if embedding is None or shift is None:
        return None
    first_term = large.family.first_term
    return Nesting(small, large, embedding[first_term:, first_term:], shift[first_term:, 0])


LIKELIHOOD_RATIO, ROBUST_WALD = "Likelihood ratio test", "Robust Wald test of the added terms"
RAO_SCOTT = "Rao-Scott likelihood ratio test"


def _apply_f_distribution(test: HypothesisTest, f_statistic: float, denominator_df: float) -> HypothesisTest:
    pvalue = float(fdtrc(test.df, denominator_df, f_statistic))
    if np.isnan(pvalue):
        return replace(test, pvalue=pvalue, f_statistic=None, denominator_df=np.inf)
    return replace(test, pvalue=pvalue, f_statistic=float(f_statistic), denominator_df=float(denominator_df))


def apply_hotelling_f(test: HypothesisTest, variance_df: float) -> HypothesisTest:
    """Refer the Wald ``test`` to Hotelling's F, which accounts for estimating the variance on ``variance_df``."""
    assert test.df is not None
    denominator_df = variance_df - test.df + 1
    return _apply_f_distribution(test, test.statistic * denominator_df / (test.df * variance_df), denominator_df)


def compute_residual_df(predictors: Sequence[Predictor]) -> float:
    """Return the degrees of freedom of R's ``svyglm`` and ``svycoxph``; infinite without sampling strata."""
    return predictors[0].family.design.df + 1 - sum(len(predictor.coefficients) for predictor in predictors)


def _apply_residual_df(test: HypothesisTest, residual_df: float) -> HypothesisTest:
    """Return the Wald ``test`` with the p-value of R's ``regTermTest``, which is NaN unless ``residual_df`` > 0."""
    notes = test.notes if residual_df > 0 else format_notes([Note("wald_few_clusters")])
    assert test.df is not None
    return _apply_f_distribution(replace(test, notes=notes), test.statistic / test.df, residual_df)


def compute_wald_test(design: Design, effect: Floats, influence: Floats, *, separated: bool) -> HypothesisTest:
    """Test that ``effect`` is 0, given each row's ``influence`` on it, shape (effects, rows)."""
    df = len(effect)
    n_units = (design.summary.n_clusters or design.n) if design.sampling_strata is None else design.df + 1
    if separated or n_units <= df:
        notes = format_notes([Note("wald_separated" if separated else "wald_few_clusters")])
        return HypothesisTest(statistic=np.nan, pvalue=np.nan, df=df, method=ROBUST_WALD, notes=notes)
    influence = design.aggregate_influence(influence)
    statistic = float(effect @ np.linalg.pinv(influence @ influence.T, hermitian=True) @ effect)
    return apply_hotelling_f(HypothesisTest(statistic=statistic, pvalue=np.nan, df=df, method=ROBUST_WALD), n_units - 1)


def _compute_robust_wald_test(design: Design, causes: Sequence[Nesting]) -> HypothesisTest:
    """Compute the sandwich Wald test, which remains chi-squared under weights, clusters or strata."""
    effects, influences = [], []
    for cause in causes:
        large, added = cause.large, cause.compute_contrasts()
        effects.append(added @ (large.coefficients - cause.shift))
        scores = large.family.compute_scores(large.terms, large.values)
        influences.append(added @ large.compute_inverse_information() @ scores)
    separated = any(cause.large.separated for cause in causes)
    return compute_wald_test(design, np.concatenate(effects), np.vstack(influences), separated=separated)


def _compute_asymptotic_test(design: Design, causes: Sequence[Nesting], likelihood_ratio: float) -> HypothesisTest:
    df = sum(cause.df for cause in causes)
    if causes[0].large.robust:
        return _compute_robust_wald_test(design, causes)
    pvalue = float(chdtrc(df, likelihood_ratio))
    return HypothesisTest(statistic=likelihood_ratio, pvalue=pvalue, df=df, method=LIKELIHOOD_RATIO)


@ignore_float_errors
@single_blas_thread()
def compute_recalibration_test(large: Predictor, published: Floats) -> HypothesisTest | None:
    """Test ``large`` against the linear predictor ``published``, which it spans. None if it has no coefficient."""
    shift = _compute_coordinates((published if large.offset is None else published - large.offset)[None], large)
    if shift is None or not len(large.coefficients):
        return None
    small = replace(large, coefficients=np.empty(0), values=published)
    nesting = Nesting(small, large, np.empty((len(large.coefficients), 0)), shift[large.family.first_term :, 0])
    test = _compute_asymptotic_test(large.family.design, [nesting], nesting.compute_likelihood_ratio())
    return replace(test, method=f"{'Robust Wald' if large.robust else 'Likelihood ratio'} test of the recalibration")


def _extract_added_terms(small: RegressionFit, large: RegressionFit, cause: Nesting) -> AddedTerms:
    """Return the terms of ``large`` that are not in the span of ``small``."""
    old, new = (
        small.x[cause.small.basis.retained_indices[1:] - 1],
        large.x[cause.large.basis.retained_indices[1:] - 1],
    )
    stacked_terms = np.vstack([old, new])
    family = cause.large.family
    retained_indices = build_basis(stacked_terms, family.row_mask, family.strata).retained_indices[1:] - 1
    return AddedTerms(cause.small, stacked_terms[retained_indices[retained_indices >= len(old)]])


@ignore_float_errors
@single_blas_thread()
def compute_nested_test(
    small: RegressionFit, large: RegressionFit, *, calibrated: bool, seed: int
) -> HypothesisTest | None:
    """Test the added terms of two fits to the same rows; return None if they are not nested.

    If ``calibrated``, correct the p-value for few events per parameter, using permutations
    generated from ``seed``.
    """
    if not _have_same_likelihood(small.predictors[0].family, large.predictors[0].family):
        return None
    nestings = list(map(find_nesting, small.predictors, large.predictors, strict=True))
    causes = [cause for cause in nestings if cause is not None]
    if len(causes) < len(nestings):
        return None
    df, robust = sum(cause.df for cause in causes), large.predictors[0].robust
    if df <= 0:
        method, notes = (ROBUST_WALD if robust else LIKELIHOOD_RATIO, format_notes([Note("collinear_added_terms")]))
        return HypothesisTest(statistic=0.0, pvalue=1.0, df=0, method=method, notes=notes)
    causes = [cause for cause in causes if cause.df]
    statistic = sum(cause.compute_likelihood_ratio() for cause in causes)
    asymptotic_test = _compute_asymptotic_test(large.design, causes, statistic)
    if not calibrated and large.design.sampling_strata is not None:
        return _apply_residual_df(asymptotic_test, compute_residual_df(large.predictors))
    if not calibrated:
        return asymptotic_test
    additions = [_extract_added_terms(small, large, cause) for cause in causes]
    return calibrate_test(asymptotic_test, statistic, additions, seed)


def calibrate_test(
    asymptotic_test: HypothesisTest, statistic: float, additions: Sequence[AddedTerms], seed: int
) -> HypothesisTest:
    """Return the test, with the calibrated p-value of the likelihood ratio ``statistic`` if its own is unreliable."""
    robust = additions[0].small.robust
    reason = next(filter(None, map(find_calibration_reason, additions)), None)
    if reason is None and not np.isnan(asymptotic_test.pvalue):
        return asymptotic_test
    pvalue = compute_calibrated_pvalue(statistic, additions, seed)
    if robust and np.isnan(asymptotic_test.pvalue):
        asymptotic_test = replace(asymptotic_test, statistic=statistic, method=RAO_SCOTT)
    elif robust:
        pvalue = max(pvalue, asymptotic_test.pvalue)
    notes = format_notes([Note("calibrated_test", reason=reason or Note("wald_undefined"), n=N_PERMUTATIONS)])
    return replace(asymptotic_test, pvalue=pvalue, n_permutations=N_PERMUTATIONS, notes=notes)


def compute_cause_tests(
    small: RegressionFit, large: RegressionFit, *, calibrated: bool, seed: int
) -> dict[int, HypothesisTest]:
    """Test the added terms of nested fits in the model of each cause. Empty unless there are several causes."""
    tests = {}
    for predictors in zip(small.predictors, large.predictors, strict=True) if len(large.predictors) > 1 else ():
        cause_fits = (replace(fit, predictors=(p,)) for fit, p in zip((small, large), predictors, strict=True))
        test, family = compute_nested_test(*cause_fits, calibrated=calibrated, seed=seed), predictors[0].family
        assert test is not None and isinstance(family, CoxFamily)
        tests[family.cause] = test
    return tests
