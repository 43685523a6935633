"""The totals of weighted tables agree with the sample's events. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit

import riskcompare as rc

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(300, 2)), columns=["age", "marker"])
OLD, NEW = expit(X["age"] - 1), expit(X["age"] + X["marker"] - 1)
Y = RNG.random(300) < NEW
WEIGHT = RNG.uniform(1, 9, 300)
# The outcome, and the total weight of the non-events for each event.
DESIGNS = {
    "case-cohort": (rc.Binary(Y, sample_weight=np.where(Y, 1, 10)), 10 * (~Y).sum() / Y.sum()),
    "weighted": (rc.Binary(Y, sample_weight=WEIGHT / WEIGHT.sum()), WEIGHT[~Y].sum() / WEIGHT[Y].sum()),
    "prevalence": (rc.Binary(Y, prevalence=0.2), 4),
}


@pytest.mark.parametrize("validation", [None, "cv"])
@pytest.mark.parametrize("design", DESIGNS)
def test_weighted_tables_total_observed_events(design, validation):
    outcome, nonevent_ratio = DESIGNS[design]
    if validation:
        result = rc.compare_estimators(["age"], list(X), X, outcome, cutoffs=0.3, validation=validation)
    else:
        result = rc.compare_models(outcome, OLD, NEW, cutoffs=0.3)
    expected = approx([Y.sum(), Y.sum() * nonevent_ratio])
    assert result.reclassification.weighted.sum(axis=(1, 2)) == expected
    assert result.classification.new.table.sum(axis=1).tolist() == expected
    assert f"Events ({Y.sum()})" in str(result.reclassification)
    assert f"Events ({Y.sum()})" in result.summary()


def test_censored_table_states_expected_events():
    # Kaplan-Meier risk at 5: 1 - (5 / 6) * (3 / 4) = 3 / 8, which is 2.25 of 6 rows.
    outcome = rc.Survival([1, 2, 3, 6, 7, 8], [1, 0, 1, 0, 0, 0], horizon=5, censoring="independent")
    table = rc.reclassification_table(outcome, [0.4] * 6, [0.6, 0.5, 0.4, 0.3, 0.2, 0.1], cutoffs=0.35)
    assert table.events.to_numpy().sum() == approx(2.25)
    assert "Events (2.2 expected)" in str(table)
