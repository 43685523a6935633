"""Every entry point takes the same cut-off rules."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import riskcompare as rc
from tests import simulated

Y, OLD, NEW = simulated.make_cohort(200, 1)
TABLE, MODELS = pd.DataFrame({"old": OLD, "new": NEW}), {"old": rc.Fixed("old"), "new": rc.Fixed("new")}
ENTRY_POINTS = {
    "category_nri": lambda rule: rc.category_nri(Y, OLD, NEW, cutoffs=rule),
    "compare_models": lambda rule: rc.compare_models(Y, OLD, NEW, cutoffs=rule),
    "compare_many": lambda rule: rc.compare_many(Y, TABLE, reference="old", cutoffs=rule).comparison("new", "all"),
    "compare_estimators": lambda rule: rc.compare_estimators(
        *MODELS.values(), TABLE, Y, cutoffs=rule, validation="apparent", method="wald"
    ),
    "validate": lambda rule: rc.validate(
        MODELS, (TABLE, Y), cutoff=rule, internal="apparent", method="wald"
    ).comparison("new", "internal"),
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_f1_rule_matches_exhaustive_search(entry_point):
    candidates = np.unique(NEW)
    expected = candidates[np.argmax([f1_score(Y, cutoff <= NEW) for cutoff in candidates])]
    assert ENTRY_POINTS[entry_point]("f1").cutoffs == (expected,)


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize(("value", "message"), [(2, "must be from 0 to 1; got 2"), ("best", "must be .*'f1'.*'best'")])
def test_error_names_the_parameter(entry_point, value, message):
    with pytest.raises(ValueError, match=f"^{'cutoff' if entry_point == 'validate' else 'cutoffs'} {message}"):
        ENTRY_POINTS[entry_point](value)
