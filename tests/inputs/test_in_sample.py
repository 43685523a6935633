"""Detection of in-sample risks."""

from functools import partial

import lifelines
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import riskcompare as rc
from riskcompare.data.validation import check_pair
from riskcompare.diagnostics.in_sample import detect_risk_source
from tests import fitted, simulated

ROWS = fitted.make_cohort("binary", 400, markers=5)


def detect_source(outcome, old, new):
    return detect_risk_source(check_pair(outcome, old, new, None, "raise", risks=False))


@pytest.mark.parametrize("weights", [None, "balanced"])
def test_detects_default_sklearn_logistic_regression(weights):
    make_estimator = partial(LogisticRegression, class_weight=weights)
    assert (
        detect_source(ROWS.y, *fitted.predict_in_sample(ROWS, fitted.fit_classifier, make=make_estimator))
        == "regression"
    )


@pytest.mark.parametrize("design", ["binary", "weighted", "clustered", "cox"])
@pytest.mark.parametrize("convert", [np.asarray, np.float32, partial(np.round, decimals=3)])
def test_detects_regression_across_designs_and_precisions(design, convert):
    rows = fitted.make_cohort(design, 300, markers=3)
    assert detect_source(rows.build_outcome(), *map(convert, fitted.predict_in_sample(rows))) == "regression"


def test_detects_non_nested_and_single_fits():
    first_risk, second_risk = (fitted.fit_regression(ROWS, columns, 1.0)(ROWS) for columns in ([0, 2], [1, 3]))
    assert detect_source(ROWS.y, first_risk, second_risk) == "regression"
    assert detect_source(ROWS.y, expit(ROWS.x[:, 0] - 2), second_risk) == "regression"


def test_detects_logits_and_linear_predictors():
    assert detect_source(ROWS.y, *map(logit, fitted.predict_in_sample(ROWS))) == "regression"
    rows = fitted.make_cohort("cox", 300)
    hazards = [-7 * np.log1p(-risk) for risk in fitted.predict_in_sample(rows)]
    assert detect_source(rows.build_outcome(), *hazards) == "regression"
    assert detect_source(rows.build_outcome(), *np.log(hazards)) == "regression"
    no_horizon = rc.Survival(rows.time, rows.y)
    assert np.isnan(rc.concordance_difference(no_horizon, *fitted.predict_in_sample(rows)).pvalue)


def test_detects_cox_risks_equal_to_one():
    rows = fitted.make_cohort("cox", 500, 1, markers=5, strength=1.8)
    old, new = fitted.predict_in_sample(rows)
    assert (new == 1).any() and detect_source(rows.build_outcome(), old, new) == "regression"


def test_detects_prevalence_adjusted_case_control_fit():
    shift = logit(0.02) - logit(ROWS.y.mean())
    risks = [expit(logit(risk) + shift) for risk in fitted.predict_in_sample(ROWS)]
    assert detect_source(rc.Binary(ROWS.y, prevalence=0.02), *risks) == "regression"


@pytest.mark.parametrize("step", [0.001, 0.7])
@pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning:lifelines")
def test_detects_lifelines_fit_with_and_without_ties(step):
    rows = fitted.make_cohort("cox", 200, markers=2)
    rows = rows._replace(time=np.ceil(rows.time / step) * step)
    risks = []
    for n_terms in (2, 4):
        table = pd.DataFrame(rows.x[:, :n_terms]).assign(time=rows.time, status=rows.y)
        model = lifelines.CoxPHFitter().fit(table, "time", "status")
        risks.append(1 - model.predict_survival_function(table, times=[5.0]).to_numpy()[0])
    assert detect_source(rows.build_outcome(), *risks) == "regression"


@pytest.mark.parametrize(
    "make_estimator", [partial(RandomForestClassifier, 50, random_state=0), HistGradientBoostingClassifier]
)
def test_detects_single_overfitted_ensemble(make_estimator):
    models = fitted.fit_nested_models(ROWS, fitted.fit_classifier, make=make_estimator)
    assert detect_source(ROWS.y, ROWS.event_probability, models[1](ROWS)) == "memorised"
    test_rows = fitted.make_cohort("binary", 400, 1, markers=5)
    assert detect_source(test_rows.y, *(model(test_rows) for model in models)) == "held-out"


@pytest.mark.parametrize("n", [10, 40, 1000])
def test_held_out_risks_are_rarely_flagged_in_sample(n):
    n_false_detections = 0
    for seed in range(100):
        y, old, new = simulated.make_cohort(n, seed, rate=0.4)
        y[:2] = 0, 1
        separated_risk = expit(8 * (2 * y - 1) + logit(new))
        pairs = [(old, new), (old > 0.4, new > 0.4), (np.full(n, y.mean()), new), (old, separated_risk)]
        pairs += [(old, expit(0.1 + 0.9 * logit(old))), (old.round(1), new.round(1)), (old, y)]
        n_false_detections += sum(detect_source(y, *pair) in ("regression", "memorised") for pair in pairs)
    assert n_false_detections <= 2


@pytest.mark.parametrize("design", ["binary", "cox"])
@pytest.mark.parametrize("effect", [0, 0.6])
def test_out_of_fold_risks_are_not_classified_as_in_sample(design, effect):
    rows = fitted.make_cohort(design, 4000, effect=effect)
    data = rows.build_outcome(), *fitted.predict_out_of_fold(rows)
    assert rc.auc_difference(*data).ci == rc.auc_difference(*data, in_sample=False).ci
    settings = rc.compare_models(*data, cutoffs=0.3).settings
    assert not settings.out_of_fold and settings.in_sample is None
