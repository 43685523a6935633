"""`PenalisedRegression`: the path against glmnet and the KKT conditions, the tuning, and the model in every study."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.model_selection import KFold

import riskcompare as rc
from riskcompare.comparison.development import read_model
from riskcompare.data.table import read_table
from riskcompare.regression import elastic_net
from riskcompare.regression.elastic_net import ElasticNetPath
from riskcompare.regression.fit import fit_terms

MARKERS, PENALTIES = [f"m{i}" for i in range(6)], (0.08, 0.03, 0.005)


def simulate_cohort(n=300, n_markers=6, seed=0):
    """The markers m0 and m1 affect the hazard. No times are tied, so Breslow's and Efron's likelihoods are equal."""
    rng = np.random.default_rng(seed)
    age, score, shared = rng.normal(size=(3, n))
    markers = rng.normal(size=(n, n_markers)) + 0.5 * (age + shared)[:, None]
    time = rng.exponential(3 * np.exp(-0.4 * age - 0.3 * score - markers[:, :2] @ [0.8, -0.6]))
    censoring = rng.uniform(1, 3, n)
    data = pd.DataFrame(markers * np.linspace(1, 4, n_markers) + 2).add_prefix("m")
    data = data.assign(age=age, score=0.3 * score, sex=rng.integers(2, size=n), weight=rng.uniform(0.5, 3, n))
    data = data.assign(time=np.minimum(time, censoring), event=time < censoring)
    return data.assign(entry=data.time * rng.uniform(0, 0.5, n))


DATA = simulate_cohort()
SURVIVAL = rc.Survival(DATA.time, DATA.event, horizon=1.5)


def fit_model(base, data, y, markers=MARKERS, l1_ratio=1.0, seed=0):
    return read_model("new", rc.PenalisedRegression(base, markers, l1_ratio), seed).fit(read_table("X", data), y)


def compute_log_likelihood(data, predictor, weight, is_cox):
    """Return the log-likelihood and its gradient in ``predictor``, from explicit risk sets by sex and entry."""
    event, time, entry, sex = (data[name].to_numpy() for name in ("event", "time", "entry", "sex"))
    if not is_cox:
        return weight @ (event * predictor - np.logaddexp(0, predictor)), weight * (event - expit(predictor))
    is_at_risk = (time >= time[event, None]) & (entry < time[event, None]) & (sex == sex[event, None])
    hazards = is_at_risk * weight * np.exp(predictor)
    totals = hazards.sum(axis=1)
    return weight[event] @ (predictor[event] - np.log(totals)), weight * event - weight[event] / totals @ hazards


def build_weighted_outcome(data, is_cox):
    if is_cox:
        return rc.Survival(data.time, data.event, entry=data.entry, sample_weight=data.weight, horizon=1)
    return rc.Binary(data.event, sample_weight=data.weight)


# glmnet 4.1-6: glmnet(cbind(age, markers), y, family, weights = weight, offset = score, alpha = l1_ratio,
# penalty.factor = c(0, rep(1, 6)), lambda = PENALTIES * 6 / 7, thresh = 1e-16). It rescales the factors to a mean of 1.
# The Cox response is stratifySurv(Surv(entry, time, event), sex). Each row has the coefficients of age and the markers.
GLMNET = {
    ("binomial", 1): [
        [0.302400, 0.511095, -0.145807, 0, 0, 0, 0],
        [0.382832, 0.883317, -0.338780, -0.050655, 0, 0, 0],
        [0.473543, 1.168815, -0.472863, -0.129232, 0.005406, -0.009843, 0.023392],
    ],
    ("binomial", 0.5): [
        [0.359299, 0.588155, -0.222979, -0.017012, 0, 0, 0],
        [0.427784, 0.883767, -0.355009, -0.080324, 0, 0, 0.006578],
        [0.478299, 1.159648, -0.473946, -0.133956, 0.011615, -0.014688, 0.026624],
    ],
    ("cox", 1): [
        [0.222887, 0.447581, -0.167605, 0, 0, 0, 0],
        [0.275148, 0.613595, -0.272424, -0.004920, 0, 0, 0],
        [0.350407, 0.709657, -0.326961, -0.031786, 0.009705, -0.023056, 0.007222],
    ],
    ("cox", 0.5): [
        [0.249517, 0.501064, -0.213635, 0, 0, 0, 0],
        [0.313596, 0.632889, -0.283619, -0.020449, 0.001107, -0.011091, 0.003987],
        [0.355195, 0.711259, -0.329173, -0.034432, 0.011667, -0.025034, 0.008092],
    ],
}


@pytest.mark.parametrize(("family", "l1_ratio"), GLMNET)
def test_coefficients_equal_glmnet_along_the_path(family, l1_ratio, monkeypatch):
    base = "~ age + offset(score)" + (" + strata(sex)" if family == "cox" else "")
    for penalty, expected in zip(PENALTIES, GLMNET[family, l1_ratio], strict=True):
        monkeypatch.setattr(elastic_net, "_select_penalty", lambda _, penalty=penalty: penalty)
        table = fit_model(base, DATA, build_weighted_outcome(DATA, family == "cox"), l1_ratio=l1_ratio).coefficients
        actual = table.set_index("term").estimate.reindex(["age", *MARKERS], fill_value=0)
        np.testing.assert_allclose(actual, expected, atol=2e-5)


@settings(max_examples=15)
@given(st.integers(0, 1000), st.booleans(), st.sampled_from([1, 0.5, 0]), st.sampled_from([3, 80]), st.booleans())
def test_path_satisfies_kkt_conditions_in_every_fold(seed, is_cox, l1_ratio, n_markers, is_skewed):
    data = simulate_cohort(60, n_markers, seed)
    design, rows = build_weighted_outcome(data, is_cox).build_design()
    data = data.iloc[rows]
    markers = data.filter(regex=r"^m\d").to_numpy().T
    markers = np.exp(markers / 2) if is_skewed else markers
    markers = (markers - markers.mean(axis=1, keepdims=True)) / markers.std(axis=1, keepdims=True)
    age, strata = data.age.to_numpy(), data.sex.to_numpy() if is_cox else None
    base = fit_terms(design, age[None], offset=data.score.to_numpy(), strata=strata).predictors[0]
    masks = np.array([np.ones(60, dtype=bool), np.arange(60) % 4 > 0])
    path = ElasticNetPath(base, markers, masks, l1_ratio)
    for penalty in (0.1, 0.02):
        assert path.solve(penalty)
        for mask, predictor, slopes in zip(masks, path.predictor, path.get_marker_coefficients(), strict=True):
            weight = data.weight[mask].to_numpy()
            gradient = compute_log_likelihood(data[mask], predictor[mask], weight / weight.sum(), is_cox)[1]
            scores = markers[:, mask] @ gradient - penalty * (1 - l1_ratio) * slopes
            np.testing.assert_allclose([gradient.sum(), gradient @ age[mask]], 0, atol=1e-6)
            np.testing.assert_allclose(
                scores[slopes != 0], penalty * l1_ratio * np.sign(slopes[slopes != 0]), atol=1e-6
            )
            assert np.abs(scores).max() <= penalty * l1_ratio + 1e-6


# cv.glmnet(cbind(age, markers), y, family, foldid = seq(0, 299) %% 10 + 1, penalty.factor = c(0, rep(1, 30)),
# lambda = exp(seq(log(0.2), log(0.002), length = 200)))$lambda.min * 31 / 30, on simulate_cohort(n_markers=30).
@pytest.mark.parametrize(("is_cox", "expected"), [(False, 0.01906), (True, 0.04487)])
def test_penalty_is_within_one_step_of_cv_glmnet(is_cox, expected, monkeypatch):
    monkeypatch.setattr(elastic_net, "generate_folds", lambda units, *_: iter([units % 10]))
    data = simulate_cohort(n_markers=30)
    y = rc.Survival(data.time, data.event) if is_cox else rc.Binary(data.event)
    assert abs(np.log2(fit_model(["age"], data, y, data.columns[:30]).penalty / expected)) < 0.25


def test_search_passes_a_local_minimum_of_the_deviance():
    """The contrast of two markers with correlation 0.99 predicts, but enters the path only after the noise."""
    rng = np.random.default_rng(0)
    specific, shared = rng.normal(size=(400, 4)), rng.normal(size=(400, 1))
    X = np.column_stack([shared + 0.1 * specific, rng.normal(size=(400, 6))])
    event = rng.random(400) < expit(0.7 * (specific[:, 0] - specific[:, 1]) + 0.5 * shared[:, 0] - 1)
    estimates = fit_model([], X, rc.Binary(event), range(10)).coefficients.set_index("term").estimate
    assert estimates["0"] > 4 and estimates["1"] < -4  # The true values are about 7 and -7.


def test_inner_folds_do_not_split_clusters_or_resampled_rows():
    """If copies of a row were in different folds, noise would appear to predict, and most markers would be selected."""
    rng = np.random.default_rng(1)
    X, event, copies = rng.normal(size=(80, 40)), rng.random(80) < 0.4, np.arange(80).repeat(4)
    clustered = fit_model([], X[copies], rc.Binary(event[copies], groups=copies), range(40))
    resampled = fit_model([], read_table("X", X).take(copies), rc.Binary(event[copies]), range(40))
    assert clustered.penalty == pytest.approx(resampled.penalty) and len(clustered.medians) < 10


def test_risks_follow_from_coefficients_medians_and_baseline_survival():
    data = DATA.assign(m0=DATA.m0.mask(DATA.index % 7 == 0))
    fit, logistic = (
        fit_model(base, data, y)
        for base, y in [("~ age + offset(score) + strata(sex)", SURVIVAL), (["age"], rc.Binary(data.event))]
    )
    assert fit.medians["m0"] == data.m0.median()
    imputed = data.fillna(data.m0.median()).assign(Intercept=1)
    predictor, logit = (imputed[m.coefficients.term] @ m.coefficients.estimate.to_numpy() for m in (fit, logistic))
    survival = fit.get_baseline_survival()[data.sex].to_numpy()
    np.testing.assert_allclose(fit.predict_risk(data), 1 - survival ** np.exp(predictor + data.score), atol=1e-9)
    np.testing.assert_allclose(logistic.predict_risk(data), expit(logit), atol=1e-9)
    # Nelson-Aalen's estimate with the linear predictor, for sex 0.
    rows, hazard = data[data.sex == 0], np.exp(predictor + data.score)[data.sex == 0]
    expected = sum(1 / hazard[rows.time >= time].sum() for time in rows.time[rows.event & (rows.time <= 1.5)])
    assert fit.get_baseline_survival()[0] == pytest.approx(np.exp(-expected))
    row = fit.coefficients.set_index("term").loc["m0"]
    assert row.ratio_per_sd == pytest.approx(np.exp(row.estimate * imputed.m0.std(ddof=0)))


def test_competing_causes_are_fitted_separately():
    status = np.where(DATA.event, 1, np.where(DATA.m5 + DATA.weight > 7, 2, 0))
    status[np.flatnonzero(status == 0)[0]] = 3  # One row cannot be cross-validated.
    fit = fit_model(["age"], DATA, rc.Survival(DATA.time, status, competing=[2, 3], horizon=1.5))
    for code, cause in [(1, "event"), (2, "competing 1")]:
        expected = fit_model(["age"], DATA, rc.Survival(DATA.time, status == code)).coefficients
        actual = fit.coefficients[fit.coefficients.cause == cause]
        np.testing.assert_allclose(actual.estimate, expected.estimate, atol=1e-5)
    assert fit.penalties[2] == np.inf and "Competing 2: 0 markers selected" in str(fit)


def test_uninformative_markers_give_the_base_model():
    data = DATA.assign(constant=0.1, missing=np.nan, copy=2 * DATA.age)
    fit = fit_model(["age"], data, SURVIVAL, ["constant", "missing", "copy"])
    base = read_model("old", ["age"], 0).fit(read_table("X", data), SURVIVAL)
    np.testing.assert_array_equal(fit.predict_risk(data[["age"]]), base.predict_risk(data))
    assert "0 markers selected" in str(fit)


def test_separating_base_term_does_not_prevent_selection():
    data = DATA.assign(rare=(~DATA.event & (DATA.index < 10)) * 1.0, single=(DATA.index == DATA.event.idxmax()) * 1.0)
    fit = fit_model(["rare", "single"], data, rc.Binary(data.event))
    assert {"m0", "m1"} <= fit.medians.keys() and [note.kind for note in fit.fit_warnings] == ["separation"]


def test_comparison_keeps_incomplete_rows_and_describes_the_model(monkeypatch):
    monkeypatch.setattr(elastic_net, "_select_penalty", lambda _: 0.03)
    data, base = DATA.assign(m0=DATA.m0.mask(DATA.index % 7 == 0)), "~ age + strata(sex)"
    new = rc.PenalisedRegression(base, MARKERS, 0.5)
    result = rc.compare_estimators(base, new, data, SURVIVAL, validation=KFold(3))
    assert result.design.n == 300 and result.likelihood_ratio is None and result.concordance.ci[0] > 0
    assert "6 standardised markers with an elastic-net penalty (L1 ratio 0.5)" in result.methods()
    assert "replaced by their medians" in result.methods() and "Zou H" in result.methods()
    assert "within strata" in str(result) and result.models.new.proportional_hazards is None
    reloaded = pickle.loads(pickle.dumps(result))
    assert reloaded == result and repr(pickle.loads(pickle.dumps(new))) == repr(new)
    np.testing.assert_array_equal(reloaded.models.new.predict_risk(data), result.models.new.predict_risk(data))


def test_default_validation_is_cross_validation(monkeypatch):
    monkeypatch.setattr(elastic_net, "_select_penalty", lambda _: 0.05)
    new = rc.PenalisedRegression(["age"], MARKERS[:2])
    assert rc.compare_estimators(["age"], new, DATA, DATA.event).validation.kind == "cv"


def test_validate_pool_and_explain_accept_the_model(monkeypatch):
    monkeypatch.setattr(elastic_net, "_select_penalty", lambda _: 0.03)
    new, test = rc.PenalisedRegression(["age"], MARKERS), simulate_cohort(seed=1)
    cohorts = {"test": (test, test.event)}
    study = rc.validate({"old": ["age"], "new": new}, (DATA, DATA.event), cohorts, internal=2, cutoff=0.4)
    fit = study.estimators["new", "outcome"]
    assert study.comparisons["new", "test", "outcome"].auc.new.estimate == pytest.approx(
        rc.auc(test.event, fit.predict_risk(test)).estimate
    )
    results = [
        rc.compare_estimators(["age"], new, DATA.assign(age=age), DATA.event, validation=KFold(2), cutoffs=0.4)
        for age in (DATA.age, DATA.age.mask(DATA.index < 30, 0))
    ]
    expected = np.mean([result.models.new.predict_risk(test) for result in results], axis=0)
    np.testing.assert_allclose(rc.pool(results).models.new.predict_risk(test), expected)
    explanation = rc.explain(fit, test[["age", *MARKERS]][:8])
    np.testing.assert_allclose(np.sum(explanation.values, axis=1) + explanation.base_value, fit.predict_risk(test[:8]))


def test_print_out_is_short_with_many_markers():
    data = simulate_cohort(80, 60)
    lines = str(fit_model(["age"], data, rc.Binary(data.event), data.columns[:60], l1_ratio=0)).splitlines()
    assert len(lines) < 22 and "a ridge penalty on 60 markers" in lines[0] and lines[2].startswith("60 markers")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((rc.Fixed("score"), MARKERS), TypeError, "base must be a formula or a list of column names; got Fixed"),
        ((["age"], "m0"), TypeError, "markers must be a list"),
        ((["age"], []), ValueError, "at least one"),
        ((["age"], MARKERS, 1.5), ValueError, r"l1_ratio.*1\.5"),
        ((["age"], ["m9"]), ValueError, "no column 'm9'"),
        ((["age"], ["text"]), ValueError, "marker 'text'"),
        ((["age"], ["infinite"]), ValueError, "marker 'infinite' of X has 300 infinite"),
        ((["age"], ["m0", "time"]), ValueError, "'time', which is the outcome itself"),
    ],
)
def test_invalid_input_raises(arguments, error, message):
    with pytest.raises(error, match=message):
        rc.compare_estimators([], rc.PenalisedRegression(*arguments), DATA.assign(text="a", infinite=np.inf), SURVIVAL)


def test_optimism_and_a_single_event_are_refused():
    new = rc.PenalisedRegression([], MARKERS)
    with pytest.raises(ValueError, match="unpenalised regressions"):
        rc.compare_estimators([], new, DATA, SURVIVAL, validation="optimism")
    with pytest.raises(ValueError, match="two rows or clusters with an event and two without; got 1 and 299"):
        rc.compare_estimators([], new, DATA, DATA.index == 0, validation=(DATA, DATA.event))
