"""Column lists, formulas and fixed risks, tested through the `Model` protocol."""

import json
import pickle
import pickletools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats
from scipy.special import expit

import riskcompare as rc
from riskcompare.comparison.development import read_model
from riskcompare.data.table import read_table
from riskcompare.messages import format_notes
from riskcompare.models import encoding as factors
from riskcompare.regression.nested_test import compute_nested_test

from ..helpers import load_cox_cohort

DATA, _, COX = load_cox_cohort()
DATA = DATA.assign(risk=expit(-2 + 1.5 * DATA.marker))
R = json.loads((Path(__file__).parents[1] / "data" / "formulas.json").read_text())
OUTCOMES = {"logistic": rc.Binary(DATA.event), "cox": rc.Survival(DATA.time, DATA.event, horizon=60)}
BINARY, SURVIVAL = OUTCOMES.values()
COMPETING = rc.Survival(DATA.time, DATA.status, horizon=60, competing=2)
SPLINE = "~ age + cr(marker, knots=[-0.5, 0.5], lower_bound=-2, upper_bound=2)"
parametrize_outcomes = pytest.mark.parametrize("kind", OUTCOMES)


def check_model(spec, outcome=BINARY, data=DATA, *test_sets):
    tables = [read_table("X", data), *(read_table("X_test", test_set) for test_set in test_sets)]
    return format_notes(read_model("new", spec, 0).check_inputs(tables, outcome))


def fit_model(spec, outcome=BINARY, data=DATA):
    check_model(spec, outcome, data)
    return read_model("new", spec, 0).fit(read_table("X", data), outcome)


def strip_training_state(fitted):
    return replace(fitted, training_fit=None, fit_warnings=())


@parametrize_outcomes
def test_coefficients_agree_with_r(kind):
    fitted = fit_model("~ np.log(age) + sex*stage + marker", OUTCOMES[kind])
    table, ratio = fitted.coefficients, {"logistic": "odds_ratio", "cox": "hazard_ratio"}[kind]
    assert list(table) == [*("term", "estimate", "se", "ci_low", "ci_high", "pvalue", ratio, "ratio_low", "ratio_high")]
    assert table.term.tolist()[-7:] == [
        *("np.log(age)", "sex[T.male]", "stage[T.II]", "stage[T.III]", "marker"),
        *("sex[T.male]:stage[T.II]", "sex[T.male]:stage[T.III]"),
    ]
    for column in ("estimate", "se", "pvalue"):
        assert_allclose(table[column], R[kind][column], atol=1e-6)
    assert_allclose(table[["ratio_low", "ratio_high"]], R[kind]["ratio_limits"], rtol=1e-5)
    assert_allclose(table[ratio], np.exp(R[kind]["estimate"]), rtol=1e-6)
    assert "sex[T.male]:stage[T.III]" in repr(fitted)


@parametrize_outcomes
def test_splines_match_r_including_extrapolation(kind):
    new = DATA[:20].assign(marker=3 * DATA.marker[:20])
    natural, b_spline = (fit_model(f, OUTCOMES[kind]) for f in (SPLINE, "~ bs(marker, df=4)"))
    assert natural.fit_warnings == b_spline.fit_warnings == ()
    assert_allclose(natural.predict_risk(new), R[kind]["natural_spline"], atol=1e-6)
    assert_allclose(b_spline.predict_risk(new), R[kind]["b_spline"], atol=1e-6)
    linear = fit_model(["age", "marker"], OUTCOMES[kind])
    test = compute_nested_test(linear.training_fit, natural.training_fit, calibrated=False, seed=0)
    assert (test.statistic, test.df) == (approx(R[kind]["curvature"], abs=1e-6), 2)


def test_competing_events_agree_with_r():
    fitted, expected = (fit_model(["age", "sex", "stage", "marker"], COMPETING), COX["competing"]["new"])
    table = fitted.coefficients
    assert table.columns[0] == "cause"
    assert_allclose(table.estimate, np.ravel([cause["coefficients"] for cause in expected["causes"]]), atol=1e-6)
    assert_allclose(fitted.predict_risk(DATA[:40]), expected["risks"]["60"], atol=1e-4)
    assert_allclose(fitted.predict_risk(DATA[:40], 24), expected["risks"]["24"], atol=1e-4)
    at_24 = replace(fitted, horizon=24)
    assert_allclose(at_24.predict_risk(DATA[:40]), expected["risks"]["24"], atol=1e-4)


@pytest.mark.parametrize("spec", [[], "~ 1"])
def test_intercept_only_model(spec):
    assert_allclose(fit_model(spec).predict_risk(DATA), DATA.event.mean())
    assert fit_model(spec, SURVIVAL).coefficients.empty
    assert "Cox" in repr(fit_model(spec, SURVIVAL))


@pytest.mark.parametrize("spec", [["age", "sex"], "~ cr(age, df=3) + C(sex)"])
def test_rows_with_missing_values_get_nan(spec):
    fitted = fit_model(spec)
    new = pd.DataFrame({"sex": ["male", "NA", " male", "male"], "age": ["50", "60", "50", "."]})
    expected = fitted.predict_risk({"age": [50], "sex": ["male"]})[0]
    assert_allclose(fitted.predict_risk(new), [expected, np.nan, expected, np.nan])
    assert np.isnan(fitted.predict_risk(new[3:])).all()
    required_columns = read_model("new", spec, 0).get_required_columns(read_table("X", new))
    assert [np.flatnonzero(column.missing).tolist() for column in required_columns] == [[3], [1]]


def test_invalid_horizon_raises():
    with pytest.raises(ValueError, match="binary outcome"):
        fit_model(["age"]).predict_risk(DATA, 5)
    with pytest.raises(ValueError, match="past the training rows' last follow-up"):
        strip_training_state(fit_model(["age"], SURVIVAL)).predict_risk(DATA, 1826)


@pytest.mark.parametrize("outcome", [BINARY, SURVIVAL, COMPETING])
@pytest.mark.parametrize(
    "spec",
    [
        "~ cr(marker, df=3, constraints='center') + poly(age, 2) + C(stage, Sum)*sex",
        "~ bs(marker, df=4) + scale(age)",
        rc.Fixed("risk"),
        rc.Fixed("risk", "slope"),
    ],
)
def test_pickles_contain_no_internal_modules_or_training_rows(spec, outcome):
    fitted = strip_training_state(fit_model(spec, outcome))
    pickled = pickle.dumps(fitted)
    texts = [text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)]
    modules = {t for t in texts if t.startswith(("riskcompare", "formulaic", "pandas"))}
    assert modules <= {"riskcompare", "riskcompare.stored"}
    assert DATA.marker.to_numpy()[DATA.event == 1][:3].tobytes() not in pickled
    assert pickle.loads(pickled) == fitted != strip_training_state(fit_model(["age"], outcome))
    assert_allclose(pickle.loads(pickled).predict_risk(DATA), fitted.predict_risk(DATA), rtol=0)


def test_replaced_estimates_and_confidence_level_are_used():
    fitted = fit_model(["marker"]).with_estimates([-1, 2], [0.5, 1], df=[10, 20])
    table = replace(fitted, confidence_level=0.9).coefficients
    assert_allclose(table.ci_high, stats.t.ppf(0.95, [10, 20], [-1, 2], [0.5, 1]))
    assert_allclose(table.pvalue, 2 * stats.t.sf(2, [10, 20]))
    assert_allclose(fitted.predict_risk(DATA), expit(-1 + 2 * DATA.marker), atol=1e-9)


def test_fit_depends_only_on_training_rows():
    model, rows = read_model("new", "~ cr(marker, df=4) + stage", 0), np.arange(100, 300)
    subset_fit = model.fit(read_table("X", DATA).take(rows), SURVIVAL.take(rows))
    standalone_fit = model.fit(read_table("X", DATA.iloc[rows]), SURVIVAL.take(rows))
    assert strip_training_state(subset_fit) == strip_training_state(standalone_fit)


def test_stateless_formula_is_evaluated_once(monkeypatch):
    model, table, calls = read_model("new", "~ np.log(age)*sex", 0), read_table("X", DATA), []
    evaluate = factors.evaluate_expression
    monkeypatch.setattr(factors, "evaluate_expression", lambda *args: calls.append(1) or evaluate(*args))
    for rows in np.split(np.arange(400), 4):
        model.fit(table.take(rows), BINARY.take(rows)).predict_risk(table)
    assert len(calls) == 1


@pytest.mark.parametrize("term", ["I(age - age.mean())", "I(age > np.median(age))", "C(age / age.max() > 0.7)"])
def test_terms_that_depend_on_other_rows_raise(term):
    with pytest.raises(ValueError, match="depends on the other rows"):
        check_model(f"~ {term}")


def test_fit_warns_on_missing_factor_level():
    data = DATA.assign(site=["rare", "gone", *["a", "b"] * 199], age=DATA.age.mask(DATA.index == 1))
    model, table = read_model("new", ["age", "site"], 0), read_table("X", data)
    complete = np.delete(np.arange(400), 1)
    full_fit, reduced_fit = (model.fit(table.take(r), BINARY.take(r)) for r in (complete, complete[1:]))
    assert not any("missing level" in warning for warning in format_notes(full_fit.fit_warnings))
    assert "missing level" in format_notes(reduced_fit.fit_warnings)[0]


@pytest.mark.parametrize("spec", [["stage"], "~ stage"])
def test_unseen_test_levels_warn_or_raise(spec):
    test = pd.DataFrame({"stage": ["I", "IV", "IV"]})
    assert check_model(spec, BINARY, DATA, test) == (
        "X_test['stage'] has levels that the training rows lack ('IV'); 2 rows received an average level's effect.",
    )
    with pytest.raises(ValueError, match="none of theirs"):
        check_model(spec, BINARY, DATA, test[1:])
    with pytest.raises(ValueError, match="only in case or spaces: 'II', 'ii'"):
        check_model(spec, BINARY, DATA, {"stage": ["I", "ii"]})
    with pytest.raises(ValueError, match="none of theirs"):
        fit_model(spec).predict_risk({"stage": [1, 2, 3]})


@pytest.mark.parametrize(
    ("spec", "outcome", "error", "message"),
    [
        (["age", "event"], BINARY, ValueError, "'event', which is the outcome"),
        ("~ age + np.log(time)", SURVIVAL, ValueError, "'time', which is the outcome"),
        ("~ C(status)", COMPETING, ValueError, "'status', which is the outcome"),
        (rc.Fixed("event"), BINARY, ValueError, "'event', which is the outcome"),
        ("~ C(marker)", BINARY, ValueError, "levels .* too many"),
        (["age", "age"], BINARY, ValueError, "more than once"),
        ([["age"]], BINARY, TypeError, "column names"),
        ({"age"}, BINARY, TypeError, "list of column names, a formula"),
        (rc.Fixed("age"), BINARY, ValueError, "risks from 0 to 1"),
        (rc.Fixed({24: "risk"}), SURVIVAL, ValueError, "none is for horizon=60"),
        (rc.Fixed({24: "risk"}), BINARY, ValueError, "the outcome has none"),
    ],
)
def test_invalid_model_raises(spec, outcome, error, message):
    with pytest.raises(error, match=message):
        fit_model(spec, outcome)


def test_single_risk_column_note_suggests_fixed():
    assert "Fixed('risk')" in check_model(["risk"])[0]
    assert check_model(["risk", "age"]) == check_model(["age"]) == ()


@parametrize_outcomes
def test_fixed_risks_are_never_refitted(kind):
    data = DATA.assign(risk=DATA.risk.round(1).astype(np.float32))
    fitted, (_, rows) = (fit_model(rc.Fixed("risk"), OUTCOMES[kind], data), OUTCOMES[kind].build_design())
    np.testing.assert_array_equal(fitted.predict_risk(data), data.risk.to_numpy(), strict=True)
    risks, fit_warnings, _ = fitted.training_fit.refit(np.random.default_rng(0).poisson(1, (3, 400)))
    assert (risks == data.risk.to_numpy()[rows]).all()
    assert not fit_warnings
    with pytest.raises(ValueError, match=r"exactly 0 or 1.*clip"):
        check_model(rc.Fixed("risk", "slope"), OUTCOMES[kind], data)


@parametrize_outcomes
@pytest.mark.parametrize("recalibrate", ["intercept", "slope"])
def test_recalibration_agrees_with_r(kind, recalibrate):
    fitted = fit_model(rc.Fixed("risk", recalibrate), OUTCOMES[kind])
    assert_allclose(fitted.predict_risk(DATA[:20]), R[kind][recalibrate], atol=1e-6)
    assert np.isnan(fitted.predict_risk({"risk": [0.1, np.nan]})).tolist() == [False, True]


def test_cox_recalibration_preserves_true_risks_without_proportional_hazards():
    rng = np.random.default_rng(0)
    hazard = 0.1 * np.exp(rng.normal(size=8000))  # until time 1, and then 0.2 for every row
    time = rng.exponential(1 / hazard)
    time = np.where(time < 1, time, 1 + rng.exponential(5, len(time)))
    data, outcome = pd.DataFrame({"risk": -np.expm1(-hazard)}), rc.Survival(time, time < 15, horizon=1)
    fitted = fit_model(rc.Fixed("risk", "slope"), outcome, data)
    assert np.abs(fitted.predict_risk(data) - data.risk).mean() < 0.01
    with pytest.raises(ValueError, match="column for each"):
        fitted.predict_risk(data, 2)


def test_cox_recalibration_nested_test_uses_all_event_times():
    formula, options = "~ log(-log(1 - risk))", {"validation": "apparent", "method": "wald"}
    result, expected = (
        rc.compare_estimators(old, f"{formula} + age", DATA, SURVIVAL, **options)
        for old in (rc.Fixed("risk", "slope"), formula)
    )
    assert result.likelihood_ratio.statistic == pytest.approx(expected.likelihood_ratio.statistic)
    assert "Cox model of the follow-up until the horizon" in result.methods()


def test_fixed_requires_one_column_per_horizon():
    data, early = DATA.assign(early=DATA.risk / 2), rc.Survival(DATA.time, DATA.event, horizon=24)
    column_by_horizon = {24: "early", 60: "risk"}
    assert_allclose(fit_model(rc.Fixed(column_by_horizon), SURVIVAL, data).predict_risk(data, 24), data.early)
    assert_allclose(
        fit_model(rc.Fixed(column_by_horizon, "slope"), SURVIVAL, data).predict_risk(data, 24),
        fit_model(rc.Fixed("early", "slope"), early, data).predict_risk(data),
    )
    model, tables = read_model("old", rc.Fixed("risk"), 0), [read_table("X", data)]
    model.check_inputs(tables, SURVIVAL)
    with pytest.raises(ValueError, match="column for each"):
        model.check_inputs(tables, early)
    with pytest.raises(ValueError, match="column for each"):
        model.fit(tables[0], SURVIVAL).predict_risk(data, 24)


@pytest.mark.parametrize("horizon", [None, 60])
def test_fixed_rejects_one_column_for_two_events(horizon):
    statuses = {"stroke": DATA.event.to_numpy(), "death": DATA.event.to_numpy()[::-1]}
    y = {name: rc.Survival(DATA.time, e, horizon=horizon) if horizon else e for name, e in statuses.items()}
    options = {"internal": "apparent", "method": "wald", "cutoff": 0.3}
    with pytest.raises(ValueError, match=r"outcome 'death'.*'risk' for two outcomes"):
        rc.validate({"published": rc.Fixed("risk")}, (DATA[["risk"]], y), **options)
    study = rc.validate({"updated": rc.Fixed("risk", "slope")}, (DATA[["risk"]], y), **options)
    assert {outcome for _, outcome in study.designs} == set(y)


def test_fixed_rejects_invalid_arguments():
    with pytest.raises(TypeError, match="Put the risks in X"):
        rc.Fixed(DATA.risk)
    with pytest.raises(ValueError, match="recalibrate must be one of"):
        rc.Fixed("risk", "both")
