"""Selection of the censoring model: Kaplan-Meier, or Cox on risks or on covariates.

Under ``censoring="auto"`` a score test decides. With x the models' log(-log(1 - risk)), w the
sampling weights and M each row's martingale residual for censoring before the horizon, the score
is the sum of w M (x - c). Its variance comes from those terms, summed by cluster, and it is
referred to Hotelling's distribution. Lin and Wei centre x in each risk set; one centre c, the mean
of x among the expected censorings, takes a single pass and is slightly conservative.

References
----------
Lin and Wei (1989). The robust inference for the Cox proportional hazards model. JASA 84,
1074-1078.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import betainc, ndtri

from ..arrays import Floats, subsample_evenly
from ..messages import Note
from .censoring import CoxCensoring, KaplanMeier, compute_whitening_matrix
from .design import CENSORED, Design

SCORE_TEST_ALPHA = 0.01  # Low, so that typical cohorts keep their Kaplan-Meier weights.

_PROBABILITY_EPSILON = 1e-7  # Risks are clipped to [epsilon, 1 - epsilon].
_MAX_RANKED_ROWS = 100_000  # Above this, the test winsorizes raw scores instead of ranking.
_QUANTILE_SAMPLE_SIZE = 10_000
_WINSORIZE_FRACTION = 0.025
# Thresholds: a probability of remaining uncensored, and the fraction of rows allowed below it.
_NOTE_PROBABILITY, _NOTE_ROW_FRACTION = 0.02, 0.02
_ERROR_PROBABILITY, _ERROR_ROW_FRACTION = 0.001, 0.1


def _compute_cloglog(risk: Floats) -> Floats:
    """Return log(-log(1 - risk)), the linear predictor if `risk` is from a Cox model."""
    low, high = risk.min(), risk.max()
    # Clip risks of exactly 0 or 1 (from tree models) near the other values, to avoid outliers.
    if low == 0:
        low = risk.min(where=risk > 0, initial=1) / 2
    if high == 1:
        high = (1 + risk.max(where=risk < 1, initial=low)) / 2
    x = risk.clip(*np.clip([low, high], _PROBABILITY_EPSILON, 1 - _PROBABILITY_EPSILON))
    np.log(np.subtract(1, x, out=x), out=x)
    return np.log(np.negative(x, out=x), out=x)


def _compute_normal_scores(score: Floats) -> Floats:
    _, inverse, counts = np.unique(score, return_inverse=True, return_counts=True)
    return ndtri((np.cumsum(counts) - counts / 2) / len(score))[inverse]


def _winsorize_score(score: Floats) -> Floats:
    subsample = np.unique(subsample_evenly(score, _QUANTILE_SAMPLE_SIZE))
    low, high = np.quantile(subsample, [_WINSORIZE_FRACTION, 1 - _WINSORIZE_FRACTION])
    return score.clip(low, high) / (max(-low, high) or 1)


def _build_terms(scores: Sequence[Floats], *, winsorize: bool = False) -> Floats:
    """Return one regression term per model. Scores in [0, 1] are treated as risks."""
    x = np.empty((len(scores), len(scores[0])))
    transform_raw_score = _winsorize_score if winsorize else _compute_normal_scores
    for term, raw_score in zip(x, scores, strict=True):
        score = np.asarray(raw_score, dtype=float)
        term[:] = _compute_cloglog(score) if score.min() >= 0 and score.max() <= 1 else transform_raw_score(score)
    return x


def compute_dependence_pvalue(design: Design, scores: Sequence[Floats]) -> float:
    """Return the score-test p-value for independence of `scores` and pre-horizon censoring."""
    assert isinstance(design.censoring, KaplanMeier)
    x = _build_terms(scores, winsorize=design.n > _MAX_RANKED_ROWS)
    expected = design.censoring.compute_expected_censorings(design.sampling_weights)
    x -= x[:, :1].copy()  # a constant is then exactly 0
    x -= np.einsum("in,n->i", x, expected)[:, None] / expected.sum()
    expected[design.n_known :] -= 1 if design.sampling_weights is None else design.sampling_weights[design.n_known :]
    x *= expected  # now minus w M
    score, x = x.sum(axis=1), design.aggregate_influence(x, df_correction=False)
    whitening = compute_whitening_matrix(np.einsum("in,jn->ij", x, x))
    n_terms, n_units = len(whitening), min(x.shape[1], design.df + 1)
    if not 0 < n_terms < n_units:
        return 1.0
    statistic = np.sum((whitening @ score) ** 2)
    if design.sampling_strata is not None:  # The variance is centred: convert Hotelling's T² to the uncentred form.
        statistic = n_units * statistic / (design.df + statistic)
    return float(betainc((n_units - n_terms) / 2, n_terms / 2, max(1 - statistic / n_units, 0)))


def _get_sampling_weights(design: Design) -> Floats:
    return np.ones(design.n) if design.sampling_weights is None else design.sampling_weights


def _attach_censoring_model(design: Design, model: CoxCensoring, name: str, check: bool) -> Design:
    """Return `design` with `model` attached, after checking the positivity assumption.

    Weighting compensates for a censored row only if similar rows are followed to the horizon.
    """
    known_probability, censored_probability = model.compute_uncensored_probabilities()
    row_fraction = _get_sampling_weights(design)[design.n_known :] / design.n
    unsupported_fraction = float(row_fraction[censored_probability < _ERROR_PROBABILITY].sum())
    min_probability = float(known_probability.min(initial=1))
    if check and (
        unsupported_fraction > _ERROR_ROW_FRACTION or min_probability < min(_ERROR_PROBABILITY, 1 / design.n)
    ):
        affected_rows = (
            f"{unsupported_fraction:.0%} of the rows"
            if unsupported_fraction > _ERROR_ROW_FRACTION
            else "one row, whose weight would exceed that of all other rows"
        )
        raise ValueError(
            f"Censoring depends so strongly on the {name} that the probability of staying "
            f"uncensored up to horizon={design.summary.horizon:g} is near 0 for {affected_rows}. "
            "Use an earlier horizon, or exclude the subgroup whose follow-up ends before it. "
            "Survival(censoring='independent') ignores the dependence, and is biased by it."
        )
    notes = [Note("censoring_on_risks")] if design.censoring_choice == "auto" else []
    if min_probability < _NOTE_PROBABILITY:
        notes.append(Note("extreme_weights", largest=1 / max(min_probability, np.finfo(float).tiny)))
    if (
        low_probability_fraction := float(row_fraction[censored_probability < _NOTE_PROBABILITY].sum())
    ) > _NOTE_ROW_FRACTION:
        notes.append(
            Note("low_follow_up_probability", fraction=low_probability_fraction, probability=_NOTE_PROBABILITY)
        )
    return replace(
        design,
        summary=replace(design.summary, censoring=name),
        censoring=model,
        censoring_choice="settled",
        notes=(*design.notes, *notes),
    )


def select_censoring_model(design: Design, scores: Sequence[Floats], *, check: bool = True) -> Design:
    """Return the design to use with `scores` (risks or raw scores, in design order).

    This is `design` itself unless the outcome's ``censoring`` requires a model on the scores. A
    probability of remaining uncensored near 0 raises if `check` is true, and otherwise adds a note.
    """
    curve, choice = design.censoring, design.censoring_choice
    if not isinstance(curve, KaplanMeier) or choice not in ("auto", "risks") or not design.n_known:
        return design
    if choice == "auto" and not compute_dependence_pvalue(design, scores) < SCORE_TEST_ALPHA:
        return design
    if design.summary.estimator == "km":  # the caller asked for Kaplan-Meier curves
        return replace(design, censoring_choice="settled", notes=(*design.notes, Note("km_biased")))
    # Exit ranks order events before tied censorings, and exclude censoring from the horizon on,
    # which is often administrative and uninformative about earlier loss to follow-up.
    is_censored = np.arange(design.n) >= design.n_known
    model = CoxCensoring(
        _build_terms(scores), curve.exit_rank, is_censored, np.inf, design.n_known, _get_sampling_weights(design)
    )
    return _attach_censoring_model(design, model, "risks", check)


def fit_covariate_censoring(design: Design, x: Floats, *, check: bool) -> Design:
    """Return `design` with a Cox model on `x`, fitted to all follow-up as in riskRegression."""
    assert design.follow_up is not None and design.summary.horizon is not None
    time, cause, horizon = design.follow_up.time, design.follow_up.cause, design.summary.horizon
    model = CoxCensoring(x, time, cause == CENSORED, horizon, design.n_known, _get_sampling_weights(design))
    return _attach_censoring_model(design, model, "covariates", check)
