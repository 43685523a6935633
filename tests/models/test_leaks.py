"""Detection of target leakage, on simulated data."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.tree import DecisionTreeClassifier

import riskcompare as rc
from riskcompare.data.table import read_table
from riskcompare.diagnostics.leakage import find_leaking_features
from riskcompare.models.estimator import Estimator

RNG, N = np.random.default_rng(0), 200
TIME, STATUS = RNG.exponential(900, N).round(), RNG.choice(4, N)
Y = STATUS == 1
X = pd.DataFrame({"age": RNG.normal(size=N), "sex": RNG.choice(2, N), "one": 1, "none": np.nan})
FOLLOW_UP = rc.Survival(TIME, STATUS, horizon=700, event=[1, 3], competing=2)


def find_outcome_copies(data, outcome):
    return find_leaking_features(read_table("X", data), outcome)


@pytest.mark.parametrize(
    "column",
    [
        Y,
        2 - Y,
        np.where(np.arange(N) == 0, np.nan, Y),
        np.where(np.arange(N) < 3, "NA", np.where(Y, "dead", "well")),
        pd.Categorical(np.where(Y, "dead", "well")),
        pd.array([None, *Y[1:]], dtype="boolean"),
    ],
)
def test_copy_of_binary_outcome_is_detected(column):
    assert find_outcome_copies(X.assign(leak=column), rc.Binary(Y)) == ["leak"]


@pytest.mark.parametrize(
    "column",
    [
        TIME,
        (TIME / 365.25).round(1),
        np.log1p(TIME),
        np.where(np.arange(N) == 5, np.nan, TIME),
        pd.to_timedelta(TIME, unit="D"),
        STATUS,
        np.array(["alive", "heart", "cancer", "stroke"])[STATUS],
        STATUS % 2,
        STATUS == 0,
        (STATUS % 2 == 1) & (TIME <= 700),
    ],
)
def test_copy_of_survival_outcome_is_detected(column):
    assert find_outcome_copies(X.assign(leak=column), FOLLOW_UP) == ["leak"]


def test_strong_predictors_and_chance_matches_are_not_flagged():
    near_copy = Y ^ (np.arange(N) == 77)
    strong = X.assign(marker=Y + RNG.random(N), nearly=near_copy, time=TIME + RNG.normal(0, 20, N))
    assert find_outcome_copies(strong, rc.Binary(Y)) == find_outcome_copies(strong, FOLLOW_UP) == []
    assert find_outcome_copies(sparse.eye(N), rc.Binary(np.arange(N) == 3)) == []
    assert find_outcome_copies(sparse.eye(N), FOLLOW_UP) == []


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, np.array, sparse.csr_matrix])
def test_leakage_raises_only_if_model_uses_column(container):
    tables, outcome = [read_table("X", container(np.c_[X.age, Y, X.sex]))], rc.Binary(Y)
    with pytest.raises(ValueError, match=r"new uses the column '?(column_)?1'?, which is the out"):
        Estimator("new", DecisionTreeClassifier(), 0).check_inputs(tables, outcome)
    selecting_pipeline = make_pipeline(make_column_transformer((MaxAbsScaler(), [0, 2])), LogisticRegression())
    assert Estimator("new", selecting_pipeline, 0).check_inputs(tables, outcome) == ()


@pytest.mark.parametrize("early_row_count", [0, 1, 2])
def test_tied_times_do_not_make_predictors_outcome_copies(early_row_count):
    time = np.full(N, 30)
    time[np.flatnonzero(X.sex == 0)[:early_row_count]] = 10
    assert find_outcome_copies(X, rc.Survival(time, Y, horizon=30)) == []


def test_copy_of_two_distinct_times_is_detected():
    time = np.where(np.arange(N) % 3, 30, 10)
    assert find_outcome_copies(X.assign(leak=time / 7), rc.Survival(time, Y, horizon=10)) == ["leak"]
