"""`compare_fitted_models`, on simulated data. Expected values are those of statsmodels and lifelines."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter
from sklearn.model_selection import StratifiedKFold

import riskcompare as rc
from riskcompare.data.table import read_table
from riskcompare.models.external_pair import translate_fits

APPARENT = {"validation": "apparent", "method": "wald", "cutoffs": 0.4}


def simulate_data(seed=0, row_count=200):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["age", "marker", "score"])
    predictor = 0.6 * data["age"] + 0.6 * data["marker"] + 0.3 * data["score"]
    time = np.ceil(rng.exponential(8 * np.exp(-predictor)))  # heavily tied
    censoring_time, entry = rng.integers(3, 20, row_count), rng.integers(0, 3, row_count)
    return data.assign(
        y=(rng.logistic(size=row_count) < predictor).astype(int),
        time=np.minimum(time, censoring_time),
        status=(time <= censoring_time).astype(int),
        entry=entry,
        exit=entry + np.minimum(time, censoring_time),
        stage=rng.choice(["a", "b", "c"], row_count),
        site=rng.integers(0, 40, row_count),
        count=rng.integers(1, 4, row_count),
        weight=rng.uniform(0.5, 2, row_count),
    )


DATA, TEST_DATA = simulate_data(), simulate_data(1)


def fit_logit(terms, data=DATA, **options):
    return smf.logit(f"y ~ {terms}", data).fit(disp=False, **options)


def fit_glm(terms, outcome="y", data=DATA, **options):
    return smf.glm(f"{outcome} ~ {terms}", data, family=sm.families.Binomial(), **options).fit()


def fit_arrays(X, y=DATA["y"]):
    return sm.Logit(y, sm.add_constant(X)).fit(disp=False)


def fit_phreg(terms, time="time", data=DATA, **options):
    return smf.phreg(f"{time} ~ {terms}", data, status="status", **options).fit()


def fit_lifelines(terms, time="time", data=DATA, penalizer=0.0, **options):
    with warnings.catch_warnings(action="ignore"):
        return CoxPHFitter(penalizer=penalizer).fit(data, time, "status", formula=terms, **options)


def get_log_likelihood(fit):
    return fit.log_likelihood_ if isinstance(fit, CoxPHFitter) else fit.llf


def get_coefficients(fit):
    return fit.params_ if isinstance(fit, CoxPHFitter) else pd.Series(np.asarray(fit.params), fit.model.exog_names)


def assert_reproduced(old, new, *, has_likelihood_ratio=True, **options):
    result = rc.compare_fitted_models(old, new, **APPARENT | options)
    for fit, model in ((old, result.models.old), (new, result.models.new)):
        expected = get_coefficients(fit).rename({"const": "Intercept"})
        actual = model.coefficients.set_index("term")["estimate"]
        assert actual.to_dict() == pytest.approx(expected.to_dict(), abs=2e-4)
    if has_likelihood_ratio:
        expected = 2 * (get_log_likelihood(new) - get_log_likelihood(old))
        assert result.likelihood_ratio.statistic == pytest.approx(expected, abs=1e-5)
    return result


def compute_arcsinh(values):
    return np.arcsinh(values)


@pytest.mark.parametrize("validation", ["auto", StratifiedKFold(3), (TEST_DATA, TEST_DATA["y"])])
def test_equals_compare_estimators(validation):
    formulas = "age + stage", "age + stage + bs(marker, df=4)"
    result = rc.compare_fitted_models(*map(fit_logit, formulas), validation=validation)
    expected = rc.compare_estimators(*(f"~ {terms}" for terms in formulas), DATA, DATA["y"], validation=validation)
    pd.testing.assert_frame_equal(result.to_frame(), expected.to_frame())
    assert result.methods() == expected.methods()


@pytest.mark.parametrize("fit_model", [fit_logit, fit_glm])
def test_formula_fit_keeps_term_names_and_predicts_from_raw_columns(fit_model):
    new = fit_model("age * C(stage) + bs(marker, df=4, lower_bound=-5, upper_bound=5)")
    result = pickle.loads(pickle.dumps(assert_reproduced(fit_model("age"), new)))
    np.testing.assert_allclose(result.models.new.predict_risk(TEST_DATA), new.predict(TEST_DATA), atol=1e-7)


def test_splines_nested_only_by_span():
    result = assert_reproduced(fit_logit("age + I(age**2)"), fit_logit("bs(age, df=5)"))
    assert result.likelihood_ratio.df == 3


def test_formula_with_user_function_uses_design_matrix():
    old, new = fit_logit("age"), fit_logit("age + compute_arcsinh(marker)")
    assert_reproduced(old, new)
    with pytest.raises(ValueError, match=r"X_test lacks the fits' columns 'compute_arcsinh\(marker\)'"):
        rc.compare_fitted_models(old, new, validation=(TEST_DATA, TEST_DATA["y"]))


def test_arrays_with_different_column_order():
    X_new = DATA[["marker", "age"]].to_numpy()
    old, new = fit_arrays(DATA[["age"]].to_numpy()), fit_arrays(X_new)
    result = assert_reproduced(old, new)
    np.testing.assert_allclose(result.models.new.predict_risk(sm.add_constant(X_new)), new.predict(), atol=1e-7)
    with pytest.raises(ValueError, match="X_test is ambiguous"):
        rc.compare_fitted_models(old, new, validation=(sm.add_constant(X_new), DATA["y"]))


def test_indicators_replace_constant():
    new = fit_logit("0 + stage + marker")
    result = rc.compare_fitted_models(fit_logit("stage"), new, **APPARENT)
    assert result.likelihood_ratio.statistic == pytest.approx(2 * (new.llf - fit_logit("stage").llf))


def test_rows_are_paired_by_index():
    shuffled = DATA.sample(frac=1, random_state=0)
    result = assert_reproduced(fit_arrays(DATA[["age"]]), fit_arrays(shuffled[["age", "marker"]], shuffled["y"]))
    expected = rc.compare_estimators(["age"], ["age", "marker"], DATA, DATA["y"], **APPARENT)
    pd.testing.assert_frame_equal(result.to_frame(), expected.to_frame())


def test_rows_dropped_by_both_fits():
    data = DATA.assign(age=DATA["age"].mask(DATA.index < 5))
    assert assert_reproduced(fit_logit("age", data), fit_logit("age + marker", data)).design.n == 195


def test_different_offsets_with_one_label():
    old, new = fit_glm("age", offset=DATA["marker"] / 2), fit_glm("age + marker", offset=DATA["marker"] / 4)
    model = assert_reproduced(old, new).models.new
    np.testing.assert_allclose(model.predict_risk(DATA.assign(offset=DATA["marker"] / 4)), new.predict(), atol=1e-7)


GROUPED = DATA.assign(failures=DATA["count"], proportion=DATA["y"] / (DATA["y"] + DATA["count"]))


@pytest.mark.parametrize(
    ("outcome", "options", "trials"),
    [
        ("y", {"freq_weights": DATA["count"]}, DATA["count"]),
        ("y + failures", {}, DATA["y"] + DATA["count"]),
        ("proportion", {"var_weights": DATA["y"] + DATA["count"]}, DATA["y"] + DATA["count"]),
    ],
)
def test_counts_are_repeated_rows(outcome, options, trials):
    old, new = (fit_glm(terms, outcome, GROUPED, **options) for terms in ("age", "age + marker"))
    result = assert_reproduced(old, new, has_likelihood_ratio=False)
    assert result.design.n == trials.sum()
    assert result.likelihood_ratio.statistic == pytest.approx(old.deviance - new.deviance)
    np.testing.assert_allclose(result.models.new.coefficients["se"], new.bse, rtol=1e-4)


@pytest.mark.parametrize("keyword", ["var_weights", "freq_weights"])
def test_fractional_weights_are_sampling_weights(keyword):
    old, new = (fit_glm(terms, **{keyword: DATA["weight"]}) for terms in ("age", "age + marker"))
    result = assert_reproduced(old, new, has_likelihood_ratio=False)
    assert result.design.weighted
    assert "Wald" in result.likelihood_ratio.method


def test_overdispersed_counts_are_clusters():
    models = (smf.glm(f"y + failures ~ {terms}", GROUPED, family=sm.families.Binomial()) for terms in ("1", "age"))
    old, new = (model.fit(cov_type="HC0") for model in models)
    result = assert_reproduced(old, new, has_likelihood_ratio=False)
    np.testing.assert_allclose(result.models.new.coefficients["se"], new.bse, rtol=1e-4)


def test_clusters():
    options = {"cov_type": "cluster", "cov_kwds": {"groups": DATA["site"], "use_correction": False}}
    old, new = fit_logit("age", **options), fit_logit("age + marker", **options)
    result = assert_reproduced(old, new, has_likelihood_ratio=False)
    np.testing.assert_allclose(result.models.new.coefficients["se"], new.bse, rtol=1e-6)


def test_separated_fit_has_note():
    data = DATA.assign(marker=(DATA["y"] == 1) & (DATA.index < 20))
    with warnings.catch_warnings(action="ignore"):
        result = rc.compare_fitted_models(fit_logit("age"), fit_logit("age + marker", data), **APPARENT)
    assert "separat" in str(result)


@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_phreg_with_strata_offset_and_entry(ties):
    data = DATA.assign(entry=DATA["entry"] + 0.25)
    options = {"ties": ties, "strata": "stage", "offset": "score", "entry": "entry"}
    old, new = (fit_phreg(terms, "exit", data, **options) for terms in ("age", "age + marker"))
    result = assert_reproduced(old, new, horizon=3)
    assert f"{ties.title()}'s method" in result.methods()
    assert "Each stratum of stage" in result.methods()


def test_refits_keep_breslow_ties():
    fit = fit_phreg("age + marker")
    pair = translate_fits(fit, fit, None, 5)
    refit = pair.models[1].fit(read_table("X", pair.table), pair.outcome).training_fit
    rows, counts = pair.outcome.build_design()[1], np.random.default_rng(0).integers(0, 3, len(DATA))
    resample = DATA.iloc[np.repeat(rows, counts)].reset_index(drop=True)
    expected = DATA[["age", "marker"]].to_numpy()[rows] @ fit_phreg("age + marker", data=resample).params
    assert np.ptp(refit.refit(counts[None]).predictor[0] - expected) < 1e-3


def test_lifelines_equals_compare_estimators():
    old, new = (fit_lifelines(terms, strata="stage") for terms in ("age", "age + marker"))
    options = {"validation": (TEST_DATA, rc.Survival(TEST_DATA["time"], TEST_DATA["status"], horizon=5))}
    result = assert_reproduced(old, new, data=DATA, horizon=5, **options)
    outcome = rc.Survival(DATA["time"], DATA["status"], horizon=5)
    formulas = "~ age + strata(stage)", "~ age + marker + strata(stage)"
    pd.testing.assert_frame_equal(
        result.to_frame(), rc.compare_estimators(*formulas, DATA, outcome, **APPARENT | options).to_frame()
    )


def test_lifelines_with_entry_weights_and_clusters():
    options = {"entry_col": "entry", "weights_col": "weight", "cluster_col": "site"}
    old, new = (fit_lifelines(terms, "exit", **options) for terms in ("age", "age + marker"))
    design = assert_reproduced(old, new, data=DATA, horizon=3, has_likelihood_ratio=False).design
    assert (design.has_entry, design.weighted, design.n_clusters) == (True, True, DATA["site"].nunique())


def test_mixed_libraries_on_subset_of_data():
    subset = DATA[20:]
    old = sm.PHReg(subset["time"], subset[["age"]], subset["status"], strata=subset["stage"], ties="efron").fit()
    new = fit_lifelines(None, data=subset[["age", "marker", "stage", "time", "status"]], strata=["stage"])
    assert "only within strata" in assert_reproduced(old, new, data=DATA, horizon=5).methods()


def test_pool():
    imputations = [DATA.assign(marker=DATA["marker"].mask(DATA.index < 20, TEST_DATA[key])) for key in ("age", "score")]
    fits = [fit_phreg("age + marker", data=data) for data in imputations]
    pooled = rc.pool([rc.compare_fitted_models(fit_phreg("age"), fit, horizon=5, **APPARENT) for fit in fits])
    expected = np.mean([fit.params for fit in fits], axis=0)
    np.testing.assert_allclose(pooled.models.new.coefficients["estimate"], expected, atol=1e-6)
    assert "Breslow's method" in pooled.methods()


def mask_marker(row):
    return DATA.assign(marker=DATA["marker"].mask(DATA.index == row))


@pytest.mark.parametrize(
    ("fit_new", "message"),
    [
        (lambda: smf.logit("y ~ age", DATA).fit_regularized(alpha=1, disp=False), "fit_regularized"),
        (lambda: smf.glm("y ~ age", DATA, family=sm.families.Binomial()).fit_regularized(alpha=0.1), "fit_regularized"),
        (
            lambda: smf.glm("y ~ age", DATA, family=sm.families.Binomial()).fit_regularized(alpha=0.01, refit=True),
            "fit_regularized",
        ),
        (
            lambda: smf.glm("y ~ age + score", DATA, family=sm.families.Binomial()).fit_constrained("age = 0"),
            "fit_constrained",
        ),
        (lambda: smf.glm("y ~ age", DATA).fit(), "Gaussian family"),
        (
            lambda: smf.glm("y ~ age", DATA, family=sm.families.Binomial(sm.families.links.Probit())).fit(),
            "Probit link",
        ),
        (lambda: smf.probit("y ~ age", DATA).fit(disp=False), "of Probit"),
        (lambda: smf.gee("y ~ age", "site", DATA, family=sm.families.Binomial()).fit(), "of GEE"),
        (lambda: smf.logit("y ~ age", DATA), "unfitted Logit"),
        (CoxPHFitter, "unfitted CoxPHFitter"),
        (lambda: DATA["score"], "got Series.*compare_models"),
        (lambda: fit_logit("age - 1"), "no intercept"),
        (lambda: fit_logit("age + marker", maxiter=1), "until it converges"),
        (lambda: fit_logit("marker", mask_marker(3)), r"different rows \(200 and 199\).*dropna"),
        (lambda: fit_logit("age", DATA[::-1].reset_index()), "differ in their rows' 'event', 'age'"),
        (lambda: fit_glm("age", var_weights=DATA["weight"]), "differ in their rows' 'weights'"),
        (lambda: fit_logit("age", cov_type="cluster", cov_kwds={"groups": DATA["site"]}), "rows' 'clusters'"),
        (lambda: fit_logit("age", cov_type="HAC", cov_kwds={"maxlags": 2}), "cov_type='HAC'"),
        (lambda: fit_glm("age", "I(weight / 2)"), "proportions"),
        (lambda: fit_glm("age", "I(y == 1)"), r"first level, I\(y == 1\)\[False\]"),
        (lambda: fit_glm("age", data=DATA.assign(y=np.where(DATA["y"], "yes", "no"))), r"first level, y\[no\]"),
        (lambda: fit_phreg("age"), "one of each"),
    ],
)
def test_refuses_logistic_fit(fit_new, message):
    with warnings.catch_warnings(action="ignore"):
        new = fit_new()
    with pytest.raises((ValueError, TypeError), match=message):
        rc.compare_fitted_models(fit_logit("age"), new)


def test_refuses_equal_counts_of_different_rows():
    first, second = (DATA.index[(DATA["y"] == 1) & (DATA["y"].shift(-1) == 1)][0] + step for step in (0, 1))
    with pytest.raises(ValueError, match="different rows"):
        rc.compare_fitted_models(fit_logit("marker", mask_marker(first)), fit_logit("marker", mask_marker(second)))


@pytest.mark.parametrize(
    ("fit_new", "options", "message"),
    [
        (lambda: fit_lifelines("age", penalizer=0.1), {}, "penalizer=0.1"),
        (lambda: fit_lifelines("age"), {"data": None}, "data must be the pandas DataFrame"),
        (lambda: fit_lifelines("age"), {"data": TEST_DATA}, "does not contain the 200 rows"),
        (lambda: fit_lifelines("age"), {"data": DATA.drop(columns="age")}, "lacks the columns 'age'"),
        (lambda: fit_lifelines("marker"), {"data": DATA.assign(marker=2 * DATA["marker"])}, "unmodified"),
        (lambda: fit_lifelines("marker"), {"data": mask_marker(3)}, "unmodified"),
        (lambda: fit_lifelines("marker"), {"data": mask_marker(3).fillna(DATA["marker"][3] + 0.01)}, "unmodified"),
        (lambda: fit_lifelines("marker"), {"data": DATA.astype({"marker": str})}, "unmodified"),
        (lambda: fit_lifelines("age", weights_col="count"), {}, "robust=True"),
        (lambda: fit_phreg("age"), {}, "ties='efron'"),
        (lambda: fit_phreg("age", ties="efron"), {"horizon": None}, "horizon is required"),
        (lambda: fit_phreg("age", ties="efron"), {"validation": (TEST_DATA, TEST_DATA["y"])}, "must be Survival"),
    ],
)
def test_refuses_cox_fit(fit_new, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rc.compare_fitted_models(fit_phreg("age", ties="efron"), fit_new(), **{"data": DATA, "horizon": 5} | options)


def test_refuses_spline_baseline():
    fit = CoxPHFitter(baseline_estimation_method="spline", n_baseline_knots=2)
    with warnings.catch_warnings(action="ignore"):
        fit.fit(DATA[["age", "time", "status"]], "time", "status")
    with pytest.raises(ValueError, match="baseline_estimation_method='spline'"):
        rc.compare_fitted_models(fit, fit, DATA, horizon=5)


def test_refuses_time_varying_covariates():
    rows = pd.concat([DATA.assign(entry=0, time=0.5, status=0), DATA.assign(entry=0.5)]).reset_index()
    fit = smf.phreg("time ~ age", rows, status="status", entry="entry").fit(groups=rows["index"])
    with pytest.raises(ValueError, match="time-varying"):
        rc.compare_fitted_models(fit, fit, horizon=5)


def test_refuses_phreg_with_entry_at_event_times():
    old, new = (fit_phreg(terms, "exit", entry="entry") for terms in ("age", "age + marker"))
    with pytest.raises(ValueError, match="entry times equal to event times"):
        rc.compare_fitted_models(old, new, horizon=3)


@pytest.mark.parametrize("fit_model", [fit_logit, fit_lifelines])
def test_other_functions_name_compare_fitted_models(fit_model):
    fit, y = fit_model("age"), DATA["y"]
    calls = [
        lambda: rc.compare_models(y, fit, fit),
        lambda: rc.auc(y, fit),
        lambda: rc.category_nri(y, fit, fit, cutoffs=0.5),
        lambda: rc.compare_many(y, {"a": fit, "b": fit}, reference="a"),
        lambda: rc.compare_estimators(fit, fit, DATA, y),
        lambda: rc.validate({"a": fit}, (DATA, y)),
        lambda: rc.screen_markers(fit, ["marker"], DATA, y),
        lambda: rc.pool([fit, fit]),
        lambda: rc.Fixed(fit),
        lambda: rc.with_columns(fit, ["age"]),
        lambda: rc.explain(fit, DATA),
    ]
    for call in calls:
        with pytest.raises(TypeError, match="compare_fitted_models"):
            call()


@pytest.mark.parametrize(
    "fit_model",
    [
        lambda terms, data: fit_lifelines(terms, data=data, strata="stage"),
        lambda terms, data: fit_phreg(terms, data=data, strata="stage"),
        lambda terms, data: fit_phreg(f"{terms} + stage", data=data),
    ],
)
def test_level_named_na_is_not_missing(fit_model):
    results = []
    for label in ("NA", "NB"):
        data, test_data = (frame.replace({"stage": {"a": label}}) for frame in (DATA, TEST_DATA))
        validation = test_data, rc.Survival(test_data.time, test_data.status, horizon=5)
        fits = (fit_model(terms, data) for terms in ("age", "age + marker"))
        results.append(rc.compare_fitted_models(*fits, data=data, horizon=5, validation=validation, cutoffs=0.4))
    assert results[0].likelihood_ratio.statistic == pytest.approx(results[1].likelihood_ratio.statistic)
    assert results[0].brier.ci == pytest.approx(results[1].brier.ci)


@pytest.mark.parametrize("fit_model", [fit_phreg, fit_lifelines])
def test_refuses_status_with_third_code(fit_model):
    data = DATA.assign(status=DATA["status"] * (1 + DATA["y"]))
    with pytest.raises(ValueError, match=r"status codes 2.*compare_estimators"):
        rc.compare_fitted_models(fit_model("age", data=data), fit_model("marker", data=data), data, horizon=5)


@pytest.mark.parametrize("fit_model", [fit_logit, fit_glm, fit_phreg])
def test_data_rescaled_after_fit_is_not_used(fit_model):
    data = DATA.copy()
    old, new = (fit_model(terms, data=data) for terms in ("age", "age + marker"))
    data["marker"] = 10 * data["marker"] + 3
    assert_reproduced(old, new, horizon=5 if fit_model is fit_phreg else None)


def test_unpickled_phreg_keeps_formula():
    fits = pickle.loads(pickle.dumps([fit_phreg("stage"), fit_phreg("stage + marker")]))
    assert "Cox regression on stage + marker" in assert_reproduced(*fits, horizon=5).methods()


def test_data_reordered_after_fit_gives_no_groups():
    data = DATA.copy()
    old, new = fit_logit("age", data), fit_logit("age + marker", data)
    data.loc[:, :] = DATA[::-1].set_axis(DATA.index)
    with pytest.raises(ValueError, match="stage"):
        rc.compare_fitted_models(old, new, cutoffs=rc.CutoffsByGroup("stage", {"a": 0.3, "b": 0.4, "c": 0.5}))


def test_rows_are_paired_by_position_after_index_reset():
    shuffled = DATA.sample(frac=1, random_state=0)
    assert_reproduced(fit_logit("age", shuffled.reset_index(drop=True)), fit_logit("age + marker", shuffled))


def test_refuses_reordered_rows_with_equal_outcomes():
    old, new = (fit_logit(key, DATA.sort_values(["y", key], ignore_index=True)) for key in ("age", "marker"))
    with pytest.raises(ValueError, match="differ in their rows' 'age', 'marker'"):
        rc.compare_fitted_models(old, new)


def test_refuses_reused_fitter():
    fitter = CoxPHFitter()
    with warnings.catch_warnings(action="ignore"):
        old, new = (fitter.fit(DATA, "time", "status", formula=terms) for terms in ("age", "age + marker"))
    with pytest.raises(ValueError, match="separate CoxPHFitter"):
        rc.compare_fitted_models(old, new, DATA, horizon=5)


def test_held_out_array_requires_constant_column():
    X, X_test = (frame[["age", "marker", "score"]].to_numpy() for frame in (DATA, TEST_DATA))
    old, new, y_test = fit_arrays(X[:, :1]), fit_arrays(X[:, :2]), TEST_DATA["y"]
    with pytest.raises(ValueError, match=r"column 0\. Pass sm\.add_constant"):
        rc.compare_fitted_models(old, new, validation=(X_test, y_test))
    X_test = sm.add_constant(X_test)
    result = rc.compare_fitted_models(old, new, validation=(X_test, y_test))
    assert result.brier.new.estimate == pytest.approx(np.mean((new.predict(X_test[:, :3]) - y_test) ** 2))
