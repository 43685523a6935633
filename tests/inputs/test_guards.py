"""Each input guard at each entry point that can receive the input."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit, logit

import riskcompare as rc

ROW_COUNT = 200


@dataclass(frozen=True)
class Cohort:
    y: Any
    X: pd.DataFrame  # "old" and "new" hold risks.


def simulate_cohort(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=ROW_COUNT)
    X = pd.DataFrame({"old": expit(x + rng.normal(size=ROW_COUNT) - 0.5), "new": expit(2 * x - 0.5)})
    X["sex"] = rng.choice(["Male", "Female"], ROW_COUNT)
    return Cohort(pd.Series(rng.random(ROW_COUNT) < X.new, dtype=float), X)


TRAINING, COHORT = simulate_cohort(0), simulate_cohort(1)
TIME = np.random.default_rng(2).exponential(3 / COHORT.X.new)
HORIZONS = rc.outcomes_at(TIME, np.ones(ROW_COUNT), horizons=[2, 4])
FIXED = {"old": rc.Fixed("old"), "new": rc.Fixed("new")}
OPTIONS = {"method": "wald"}


class ColumnModel:
    """A fitted model whose risks are a column of X."""

    def __init__(self, column):
        self.column = column

    def predict_risk(self, X, horizon=None):
        return X[self.column].to_numpy()


ENTRY_POINTS = {
    "compare_models": lambda c: rc.compare_models(c.y, c.X.old, c.X.new, **OPTIONS),
    "idi": lambda c: rc.idi(c.y, c.X.old, c.X.new, **OPTIONS),
    "calibration": lambda c: rc.calibration(c.y, c.X.new, **OPTIONS),
    "compare_many": lambda c: rc.compare_many(c.y, c.X[["old", "new"]], reference="old", **OPTIONS),
    "sample_size": lambda c: rc.sample_size(c.y, c.X.old, c.X.new, measure="idi", difference=0.05),
    "compare_estimators": lambda c: rc.compare_estimators(*FIXED.values(), c.X, c.y, validation="apparent", **OPTIONS),
    "compare_estimators, test set": lambda c: rc.compare_estimators(
        *FIXED.values(), TRAINING.X, TRAINING.y, validation=(c.X, c.y), **OPTIONS
    ),
    "validate": lambda c: rc.validate(FIXED, (c.X, c.y), internal="apparent", **OPTIONS),
    "validate, cohort": lambda c: rc.validate(
        FIXED, (TRAINING.X, TRAINING.y), {"external": (c.X, c.y)}, internal=None, **OPTIONS
    ),
    "explain_improvement": lambda c: rc.explain_improvement(
        ColumnModel("old"), ColumnModel("new"), c.X[["old", "new"]], c.y, max_background=2
    ),
}


def replace_risks(risks):
    return replace(COHORT, X=COHORT.X.assign(new=risks))


ERRORS = {
    "percentages": (replace_risks(100 * COHORT.X.new), "from 0 to 1"),
    "logits": (replace_risks(logit(COHORT.X.new)), "from 0 to 1"),
    "missing risk": (replace_risks(COHORT.X.new.mask(COHORT.X.index == 0)), "[Mm]issing values"),
    "missing outcome": (replace(COHORT, y=COHORT.y.mask(COHORT.y.index == 0)), "Missing values"),
    "row count": (replace(COHORT, y=COHORT.y[1:]), "same number of rows"),
    "index": (replace(COHORT, y=COHORT.y[::-1]), "different indexes"),
    "labels": (replace(COHORT, y=COHORT.y + 1), "pos_label"),
    "no horizon": (replace(COHORT, y=rc.Survival(TIME, COHORT.y)), "requires a horizon"),
}
NOTES = {
    "reversed risks": (replace_risks(1 - COHORT.X.new), "lower among the events"),
    "reversed labels": (replace(COHORT, y=1 - COHORT.y), "lower among the events"),
    "case-control scale": (replace(COHORT, y=rc.Binary(COHORT.y, prevalence=0.02)), "case-control sample's event rate"),
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("guard", [*ERRORS, *NOTES])
def test_guard_holds_at_entry_point(guard, entry_point):
    cohort, message = (ERRORS | NOTES)[guard]
    if guard in NOTES:
        assert any(message in note for note in ENTRY_POINTS[entry_point](cohort).notes)
    else:
        with pytest.raises(ValueError, match=message):
            ENTRY_POINTS[entry_point](cohort)


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_valid_input_triggers_no_guard(entry_point):
    notes = ENTRY_POINTS[entry_point](COHORT).notes
    assert not [note for note in notes for _, message in NOTES.values() if message in note]


def test_reversed_test_labels_are_noted_for_a_regression():
    validation = (COHORT.X, 1 - COHORT.y)
    result = rc.compare_estimators([], "~ log(new)", TRAINING.X, TRAINING.y, validation=validation, **OPTIONS)
    assert "The risk from 'New' is lower among the events" in " ".join(str(result).split())


RISING = COHORT.X.assign(early=COHORT.X.new / 2, late=COHORT.X.new)
FALLING = RISING.assign(early=RISING.late, late=RISING.early)
BY_HORIZON = {2: "early", 4: "late"}
TWO_EVENTS = HORIZONS | rc.outcomes_at(TIME[::-1], np.ones(ROW_COUNT), horizons=[2, 4], name="stroke")


def compare_columns(y, columns, **options):
    return rc.compare_many(y, {"model": columns}, reference="model", **OPTIONS, **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda X: compare_columns(HORIZONS, X[["early", "late"]].to_numpy()),
        lambda X: compare_columns(TWO_EVENTS, X[["early", "late"] * 2].to_numpy()),
        lambda X: compare_columns(HORIZONS, X[["early", "late"]][:80].reindex(X.index).to_numpy(), nan_policy="omit"),
        lambda X: rc.compare_estimators([], rc.Fixed(BY_HORIZON), X, HORIZONS["event by 2"]),
        lambda X: rc.validate({"model": rc.Fixed(BY_HORIZON, "slope")}, (X, HORIZONS)),
        lambda X: rc.validate({"model": rc.Fixed(BY_HORIZON)}, (RISING, HORIZONS), {"external": (X, HORIZONS)}),
    ],
)
def test_falling_risks_are_refused(call):
    with pytest.raises(ValueError, match="falls from horizon 2 to 4"):
        call(FALLING)


@pytest.mark.parametrize("variant", ["male", "Ma le"])
@pytest.mark.parametrize(
    "call",
    [
        lambda X: compare_columns(COHORT.y, X.new, by=X.sex),
        lambda X: rc.Survival(TIME, COHORT.y, horizon=2, censoring=X[["sex"]]),
        lambda X: rc.compare_estimators([], ["sex"], X, COHORT.y),
        lambda X: rc.compare_estimators([], ["sex"], TRAINING.X, TRAINING.y, validation=(X, COHORT.y)),
        lambda X: rc.validate({"model": ["sex"]}, (TRAINING.X, TRAINING.y), {"external": (X, COHORT.y)}),
    ],
)
def test_level_variants_are_refused(call, variant):
    with pytest.raises(ValueError, match="differ only in case or spaces"):
        call(COHORT.X.assign(sex=COHORT.X.sex.mask(COHORT.X.index < 20, variant)))


def test_categorical_subgroups_may_differ_in_case():
    study = compare_columns(COHORT.y, COHORT.X.new, by=pd.Categorical(["Aa", "AA"] * (ROW_COUNT // 2)))
    assert set(study.to_frame().cohort) == {"all", "Aa", "AA"}


@pytest.mark.parametrize("labels", [["event by 4", "Event by 2"], ["event by 2", "event by 4 "], [4, 10], ["a", "b"]])
def test_unmatched_column_labels_are_refused(labels):
    with pytest.raises(ValueError, match=r"must have a column for each of 'event by 2'.*It has the keys"):
        compare_columns(HORIZONS, RISING[["early", "late"]].set_axis(labels, axis=1))


@pytest.mark.parametrize(
    "columns",
    [
        pd.DataFrame({"4": RISING.late, "2.0": RISING.early, "other": RISING.old}),
        pd.DataFrame(RISING[["early", "late"]].to_numpy()),
        pl.DataFrame(RISING[["early", "late"]].to_numpy()),
    ],
)
def test_horizons_as_text_and_default_labels_are_matched(columns):
    frame = compare_columns(HORIZONS, columns).to_frame()
    expected = [(horizon >= TIME).mean() / RISING[column].mean() for horizon, column in BY_HORIZON.items()]
    assert frame[frame.measure == "observed_expected"].estimate.tolist() == pytest.approx(expected)
