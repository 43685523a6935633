"""Censoring that depends on the risks or on covariates."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import riskcompare as rc
from riskcompare.data.censoring_selection import compute_dependence_pvalue, select_censoring_model
from riskcompare.data.design import Gradient

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
D = pd.read_csv(DATA_DIRECTORY / "sim_censoring.csv")
R_RESULTS = json.loads((DATA_DIRECTORY / "censoring.json").read_text())
COVARIATES = D[["age", "site"]]
RNG = np.random.default_rng(0)
WEIGHT, NOISE = RNG.uniform(0.3, 3, len(D)), RNG.random(len(D))


def make_outcome(censoring="auto", time="time", status="status", data=D, **options):
    return rc.Survival(data[time], data[status], horizon=5.1, competing=2, censoring=censoring, **options)


def make_design(y, *scores):
    design, rows = y.build_design()
    return select_censoring_model(design, [np.asarray(score)[rows] for score in scores]), rows


@pytest.mark.parametrize("status", ["event", "status"])
@pytest.mark.parametrize("time", ["time", "tied"])
@pytest.mark.parametrize(("name", "measure"), [("auc", rc.auc_difference), ("brier", rc.brier_difference)])
def test_covariate_censoring_matches_r(time, status, name, measure):
    result = measure(make_outcome(COVARIATES, time, status), D.old, D.new, method="wald")
    estimates, expected = [result.old, result.new, result], R_RESULTS[time][status][name]
    assert [estimate.estimate for estimate in estimates] == pytest.approx(expected["estimate"], abs=1e-8)
    # With ties, R's standard errors are approximate; the next test checks the exact derivative.
    se_rtol = 0.003 if time == "time" else 0.04
    assert [estimate.se for estimate in estimates] == pytest.approx(expected["se"], rel=se_rtol)


@pytest.mark.parametrize("censoring", ["risks", COVARIATES], ids=["risks", "covariates"])
@pytest.mark.parametrize("time", ["time", "tied"])
def test_influence_matches_finite_difference_of_refit(censoring, time):
    design, rows = make_design(make_outcome(censoring, time, sample_weight=WEIGHT), D.old, D.new)
    slope, step = NOISE[rows][: design.n_known], 1e-4 * np.eye(design.n)[::7]
    up, down = (design.compute_weights(1 + sign * step).get_known_weights() @ slope for sign in (1, -1))
    influence = design.compute_influence(Gradient(*design.split(slope)))
    assert influence[::7] == pytest.approx((up - down) / 2e-4, abs=1e-5)


@pytest.mark.parametrize("censoring", ["risks", COVARIATES], ids=["risks", "covariates"])
def test_resample_weights_match_weighted_design(censoring):
    design, rows = make_design(make_outcome(censoring), D.old, D.new)
    counts = np.random.default_rng(1).integers(1, 4, (3, len(D))).astype(float)
    for resample_counts, weight in zip(
        counts, design.compute_weights(counts[:, rows]).get_known_weights(), strict=True
    ):
        weighted_design, _ = make_design(make_outcome(censoring, sample_weight=resample_counts), D.old, D.new)
        assert weight == pytest.approx(weighted_design.weights.get_known_weights() * resample_counts.mean())


def test_wald_se_matches_bootstrap_with_weights_and_clusters():
    y = make_outcome(COVARIATES, sample_weight=WEIGHT, groups=np.arange(len(D)) // 3)
    for measure in (rc.auc_difference, rc.brier_difference, rc.idi):
        wald, resampled = (measure(y, D.old, D.new, method=m) for m in ("wald", rc.Bootstrap(500)))
        assert wald.se == pytest.approx(resampled.se, rel=0.12)


def test_auto_fits_cox_model_only_for_dependent_censoring():
    auto, risks = (rc.compare_models(make_outcome(c), D.old, D.new) for c in ("auto", "risks"))
    assert auto.design.censoring == "risks" and auto.to_frame().equals(risks.to_frame())
    assert any("Censoring depends on the risks" in note for note in auto.notes)
    assert rc.auc(make_outcome(), NOISE) == rc.auc(make_outcome("independent"), NOISE)
    assert make_design(make_outcome("independent"), D.old)[0].summary.censoring == "independent"
    assert make_design(make_outcome(COVARIATES), D.old)[0].summary.censoring == "covariates"


def test_score_test_is_invariant_to_duplicates_within_clusters():
    copies = np.arange(len(D)).repeat(20)

    def compute_pvalue(y, rows):
        design, order = y.take(rows).build_design()
        return compute_dependence_pvalue(design, [NOISE[rows][order]])

    expected = compute_pvalue(make_outcome(), np.arange(len(D)))
    assert compute_pvalue(make_outcome(groups=np.arange(len(D))), copies) == pytest.approx(expected)


@pytest.mark.parametrize(("n", "transform"), [(20_000, None), (120_000, np.log)])
def test_auto_removes_dependent_censoring_bias(n, transform):
    rng = np.random.default_rng(1)
    x = rng.normal(size=n)
    event, censoring_time = rng.exponential(10 * np.exp(-x)), rng.exponential(8 * np.exp(-0.8 * x))
    score = np.log1p(np.exp(x)) + 1 if transform else 1 - np.exp(-0.5 * np.exp(x))
    true_auc = rc.auc(event <= 5, x).estimate
    for censoring, unbiased in (("auto", True), ("independent", False)):
        y = rc.Survival(np.minimum(event, censoring_time), event < censoring_time, horizon=5, censoring=censoring)
        result = rc.auc(y, score)
        assert (abs(result.estimate - true_auc) < 3 * result.se) == unbiased


def test_administrative_censoring_after_horizon_is_ignored():
    truncated_data = D.assign(time=D.time.clip(upper=6), status=D.status * (D.time < 6))
    assert rc.auc(make_outcome(data=truncated_data), D.old) == rc.auc(make_outcome(), D.old)


@pytest.mark.parametrize("censoring", ["auto", "risks"])
@pytest.mark.parametrize(
    "scores",
    [
        (D.old, D.old),
        (0 * D.old + 0.3, 0 * D.old + 0.3),
        (0 * D.old, 0 * D.old + 1),
        (D.old > 0.4, D.new.round(1)),
        (1e300 * D.old, -D.age),
    ],
)
def test_degenerate_scores_give_finite_results(censoring, scores):
    for method in ("auto", rc.Bootstrap(99)):
        result = rc.auc_difference(make_outcome(censoring), *scores, method=method)
        assert np.isfinite([result.estimate, result.se]).all()


def test_raw_scores_are_rank_transformed():
    assert rc.auc(make_outcome("risks"), D.age) == rc.auc(make_outcome("risks"), np.exp(D.age))


@pytest.mark.parametrize(
    "table",
    [
        pl.DataFrame(COVARIATES.to_dict("list")),
        COVARIATES.to_dict("list"),
        np.c_[D.age, D.site == "north", D.site == "west"],
        COVARIATES.assign(months=12 * D.age, same=1, word="a"),
    ],
)
def test_covariates_accept_supported_containers(table):
    expected = R_RESULTS["time"]["status"]["auc"]["estimate"][0]
    assert rc.auc(make_outcome(table), D.old).estimate == pytest.approx(expected)


def test_single_covariate_accepts_1d_input():
    for column in (D.site, D.site.to_numpy(), D.site.tolist(), pl.Series(D.site.tolist())):
        assert rc.auc(make_outcome(column), D.old) == rc.auc(make_outcome(D[["site"]]), D.old)


def test_missing_covariates_follow_nan_policy():
    incomplete_covariates = COVARIATES.assign(age=D.age.where(D.index > 0), site=D.site.where(D.index != 1, "NA"))
    with pytest.raises(ValueError, match="censoring has 2 "):
        rc.auc(make_outcome(incomplete_covariates), D.old)
    expected = rc.auc(make_outcome(COVARIATES[2:], data=D[2:]), D.old[2:])
    assert rc.auc(make_outcome(incomplete_covariates), D.old, nan_policy="omit").se == pytest.approx(expected.se)


def test_km_estimator_keeps_kaplan_meier_and_adds_note():
    km_result, independent = (
        rc.diff_nri(make_outcome(estimator="km", censoring=c), D.old, D.new) for c in ("auto", "independent")
    )
    assert km_result.ci == independent.ci and any("estimator='km'" in note for note in km_result.notes)


def make_censored_outcome(end, rows):
    closed = rows & (D.time > end)
    data = D.assign(time=D.time.mask(closed, end + NOISE / 100), status=D.status.mask(closed, 0))
    return make_outcome(rows, data=data)


def test_positivity_violation_raises_or_adds_note():
    with pytest.raises(ValueError, match=r"near 0 for \d+% of the rows.*earlier horizon"):
        rc.auc(make_censored_outcome(1, D.site == "west"), D.old)
    result = rc.auc(make_censored_outcome(1, D.index < 30), D.old)
    assert any("probability of being followed" in note for note in result.notes)


def test_extreme_weights_add_note():
    rows = (D.index < 200) & (D.index != D.time[:200].idxmax())
    closed = rows & (D.time > 1)
    data = D.assign(time=D.time.mask(closed, 1 + 4 * NOISE), status=D.status.mask(closed, 0))
    data.loc[~closed & (D.index < 200), "time"] = D.time.clip(upper=5.1)
    data.loc[D.index >= 200, "status"] = D.status.where(D.time > 5.1, 1)
    notes = rc.auc(make_outcome(D.index < 200, data=data), D.old).notes
    assert any("Censoring weights reach" in note for note in notes)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"censoring": "cox"}, ValueError, "'independent'"),
        ({"censoring": None}, TypeError, "censoring must be"),
        ({"censoring": COVARIATES[1:]}, ValueError, "censoring has 399"),
        ({"censoring": COVARIATES[::-1]}, ValueError, "different indexes"),
        ({"censoring": D[[]]}, ValueError, "no columns"),
        ({"censoring": "p" + D.time.astype(str)}, ValueError, "400 levels"),
        ({"censoring": "risks", "estimator": "km"}, ValueError, "assumes independent"),
    ],
)
def test_invalid_censoring_argument_raises(options, error, message):
    with pytest.raises(error, match=message):
        make_outcome(**options)
