"""Data, strategies and estimators shared by test modules."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, ClassifierMixin

import riskcompare as rc

METHODS = ["auto", "wald", *(rc.Bootstrap(199, interval=i) for i in ("percentile", "bca", "basic", "normal"))]


def load_cox_cohort():
    """Return the simulated cohort of data/cox.R, its terms (terms, rows), and R's results."""
    data_directory = Path(__file__).parent / "data"
    table = pd.read_csv(data_directory / "sim_cox.csv")
    terms = [table.age, table.sex == "male", table.stage == "II", table.stage == "III", table.marker]
    return (table, np.array(terms, dtype=float), json.loads((data_directory / "cox.json").read_text()))


@st.composite
def small_samples(draw):
    """Generate samples with few rows, many ties, and risks of 0 and 1."""
    risk = st.integers(0, 10).map(lambda tenths: tenths / 10)
    rows = draw(st.lists(st.tuples(st.booleans(), risk, risk), max_size=25))
    rows += [(label, draw(risk), draw(risk)) for label in (True, False)]
    return tuple(np.array(column) for column in zip(*rows, strict=True))


class SpyClassifier(ClassifierMixin, BaseEstimator):
    """Scores its training rows at most 0.5, and unseen rows higher."""

    fits = []  # noqa: RUF012

    def fit(self, X, y):
        self.classes_, self.seen_ = np.array([0, 1]), set(X["row"])
        SpyClassifier.fits.append(self)
        self.unseen_ = set()
        return self

    def predict_proba(self, X):
        unseen = ~X["row"].isin(self.seen_)
        self.unseen_ |= set(X["row"][unseen])
        risk = (0.5 / (1 + np.exp(-X["x0"])) + 0.5 * unseen).to_numpy()
        return np.c_[1 - risk, risk]
