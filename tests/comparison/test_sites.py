"""Internal-external validation by ``validate(sites=)``."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import riskcompare as rc

MODELS = {"base": ["x"], "marker": ["x", "marker"]}
RNG = np.random.default_rng(3)
X = pd.DataFrame({"x": RNG.normal(size=480), "marker": RNG.normal(size=480), "site": np.repeat([*"abcd"], 120)})
Y = (RNG.random(480) < expit(X["x"] + X["marker"] - 1)).to_numpy()
TIME = RNG.exponential(5, 480)
OUTCOMES = {
    "binary": lambda y: rc.Binary(y),
    "weighted": lambda y: rc.Binary(y, sample_weight=1 + np.arange(480) % 3),
    "clustered": lambda y: rc.Binary(y, groups=np.arange(480) // 4),
    "competing": lambda y: rc.Survival(TIME, np.where(y, 1, np.arange(480) % 2 * 2), horizon=4, competing=2),
}


def validate_sites(models=MODELS, table=X, y=Y, **options):
    return rc.validate(models, (table, y), **{"sites": "site", "internal": None} | options)


@pytest.mark.parametrize("design", OUTCOMES)
def test_site_equals_an_external_cohort(design):
    y, is_site, features = OUTCOMES[design](Y), (X["site"] == "b").to_numpy(), X.drop(columns="site")
    models = MODELS | {"estimator": LogisticRegression()}
    cohorts = {"b": (features[is_site], y.take(is_site))}
    expected = rc.validate(models, (features[~is_site], y.take(~is_site)), cohorts, internal=None)
    study = validate_sites(models, y=y)
    for name in ("marker", "estimator"):
        assert study.comparison(name, "b") == expected.comparison(name, "b")
    assert study.heterogeneity().query("measure == 'auc'")["n_cohorts"].tolist() == [4] * 5


def test_final_models_use_all_rows():
    study = validate_sites({"estimator": LogisticRegression()}, sites=X["site"], table=X[["x"]])
    expected = LogisticRegression().fit(X[["x"]], Y).coef_
    np.testing.assert_allclose(study.estimators["estimator", "outcome"].coef_, expected)
    assert study.cohort_table()["rows"].to_dict() == {"development": 480} | dict.fromkeys("abcd", 120)


def test_reports_and_storage():
    study = validate_sites(cohorts={"later": (X[:100].assign(x=RNG.normal(size=100)), Y[:100])})
    assert "without each of the 4 sites" in study.methods()
    assert "applied unchanged to 1 validation cohort: later" in study.methods()
    assert "development cohort of 480 rows" in validate_sites().methods()
    assert pickle.loads(pickle.dumps(study)) == study
    assert rc.pool([study, study]).sites == ("a", "b", "c", "d")


@pytest.mark.parametrize("design", OUTCOMES)
def test_site_without_events_has_a_specificity(design):
    study = validate_sites(y=OUTCOMES[design](Y & (X["site"] != "a").to_numpy()))
    estimates = study.performance["marker", "a", "outcome"]
    assert np.isnan(estimates["auc"].estimate)
    assert 0 < estimates["specificity"].estimate < 1
    assert study.heterogeneity().query("measure == 'auc'")["n_cohorts"].tolist() == [3] * 3
    assert "no events" in str(study)
    assert "development cohort of 480 rows" in study.methods()


def test_site_that_is_one_cluster_has_independent_rows():
    clustered, independent = validate_sites(y=rc.Binary(Y, groups=X["site"])), validate_sites()
    assert clustered.comparison("marker", "c").auc.ci == pytest.approx(independent.comparison("marker", "c").auc.ci)


SITE_PIPELINE = make_pipeline(make_column_transformer((OneHotEncoder(), ["site"])), LogisticRegression())


@pytest.mark.parametrize(
    "model", [["x", "site"], "~ x + C(site)", rc.with_columns(LogisticRegression(), ["x", "site"]), SITE_PIPELINE]
)
def test_model_that_names_the_site_column_raises(model):
    with pytest.raises(ValueError, match=r"models\['m'\] uses the column sites='site'"):
        validate_sites({"m": model})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sites": "centre"}, "sites must be a column of X.*got 'centre'"),
        ({"sites": ["a"] * 480}, "sites must have at least 2 levels; got 'a'"),
        ({"sites": ["a", "b"]}, "sites has 2"),
        ({"sites": [None, "a", "b"] * 160}, "sites has 160 missing values"),
        ({"cohorts": {"a": (X, Y)}}, "sites cannot have the level 'a'"),
        ({"y": rc.Binary(Y, groups=np.arange(480) % 40)}, "cluster of groups has rows in several sites"),
        ({"y": rc.Binary(Y, sampling_strata=np.arange(480) % 7)}, "sampling_strata has rows in several sites"),
        ({"y": Y & (X["site"] == "a")}, "development without a"),
    ],
)
def test_invalid_sites_raise(options, message):
    with pytest.raises(ValueError, match=message):
        validate_sites(**options)
