"""Simulated cohorts, and the risks of nested regressions fitted to them."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr

import riskcompare as rc
from riskcompare.regression.fit import fit_terms
from tests.simulated import HORIZON, solve_intercept

N_OLD_TERMS = 2


class Cohort(NamedTuple):
    design: str  # "binary", "weighted", "clustered" or "cox"
    x: np.ndarray  # the old model's columns, then the markers
    event_probability: np.ndarray
    y: np.ndarray  # the event or, for "cox", the status
    weight: np.ndarray
    time: np.ndarray

    def take(self, rows):
        return Cohort(self.design, *(values[rows] for values in self[1:]))

    def build_outcome(self):
        if self.design == "cox":
            return rc.Survival(self.time, self.y, horizon=HORIZON)
        if self.design == "clustered":
            return rc.Binary(self.y, groups=np.arange(len(self.y)) // 4)
        return rc.Binary(self.y, sample_weight=self.weight if self.design == "weighted" else None)


def make_cohort(design, n, rng=0, markers=1, effect=0.0, rate=0.3, strength=1.0):
    """Simulate rows. Only the first marker has ``effect``; "weighted" oversamples high risks."""
    rng = np.random.default_rng(rng)
    z = rng.normal(size=(3 * n if design == "weighted" else n, N_OLD_TERMS + markers + 1))
    if design == "clustered":
        z /= 2**0.5
        z += rng.normal(size=(n // 4 + 1, z.shape[1]))[np.arange(n) // 4] / 2**0.5
    weight = np.ones(n)
    if design == "weighted":
        sampling_probability = 0.2 + 0.8 * expit(z[:, 0])
        rows = np.flatnonzero(rng.random(len(z)) < sampling_probability)[:n]
        z, weight = z[rows], 1 / sampling_probability[rows]
    x, u = z[:, :-1], ndtr(z[:, -1])
    signal = strength * x[:, :N_OLD_TERMS].sum(axis=1) / N_OLD_TERMS**0.5 + effect * x[:, N_OLD_TERMS]
    predictor = solve_intercept(rate, np.hypot(strength, effect)) + signal
    if design != "cox":
        return Cohort(design, x, expit(predictor), u < expit(predictor), weight, np.zeros(n))
    time, censoring_time = (-HORIZON * np.log1p(-u) / np.exp(predictor), rng.uniform(0, 4 * HORIZON, n))
    event_probability = -np.expm1(-np.exp(predictor))
    return Cohort(design, x, event_probability, time < censoring_time, weight, np.minimum(time, censoring_time))


def fit_regression(train, columns, penalty=0.0):
    """Return a risk prediction function. ``penalty`` is the ridge alpha of a logistic fit."""
    if train.design == "cox":
        design, rows = train.build_outcome().build_design()
        equation = fit_terms(design, train.x[rows][:, columns].T).equation
        return lambda test: equation.predict_risk(test.x[:, columns].T)
    x = np.c_[np.ones(len(train.y)), train.x[:, columns]]
    ridge, beta = np.diag([0.0] + [penalty] * len(columns)), np.zeros(x.shape[1])
    for _ in range(12):
        risk = expit(x @ beta)
        information = x.T * (train.weight * risk * (1 - risk)) @ x + ridge
        step = np.linalg.solve(information, x.T @ (train.weight * (train.y - risk)) - ridge @ beta)
        beta += step
        if np.abs(step).max() < 1e-7:
            break
    return lambda test: expit(beta[0] + test.x[:, columns] @ beta[1:])


def fit_nested_models(train, fit=fit_regression, **options):
    """Fit and return the old and the new model."""
    return [fit(train, list(range(terms)), **options) for terms in (N_OLD_TERMS, train.x.shape[1])]


def predict_in_sample(train, fit=fit_regression, **options):
    return [model(train) for model in fit_nested_models(train, fit, **options)]


def assign_folds(rows):
    """Return the labels of five stratified folds."""
    return np.argsort(np.argsort(rows.y, kind="stable")) % 5


def predict_out_of_fold(rows, fit=fit_regression, **options):
    """Return both models' out-of-fold risks for `assign_folds`."""
    fold, risks = assign_folds(rows), np.empty((2, len(rows.y)))
    for k in range(5):
        models = fit_nested_models(rows.take(fold != k), fit, **options)
        risks[:, fold == k] = [model(rows.take(fold == k)) for model in models]
    return list(risks)


def fit_classifier(train, columns, make):
    fitted = make().fit(train.x[:, columns], train.y)
    return lambda test: fitted.predict_proba(test.x[:, columns])[:, 1]
