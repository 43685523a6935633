"""Category order of a reclassification table is inferred from its labels."""

import io

import numpy as np
import pandas as pd
import pytest

import riskcompare as rc
from tests import simulated

Y, OLD, NEW = simulated.make_cohort(300)
CUTOFFS = [0.2, 0.5]
MOVE_DIRECTION = np.sign(np.digitize(NEW, CUTOFFS) - np.digitize(OLD, CUTOFFS))
EXPECTED_NRI = MOVE_DIRECTION[Y == 1].mean() - MOVE_DIRECTION[Y == 0].mean()


def make_crosstabs(categorize, **options):
    return [pd.crosstab(categorize(OLD[y == Y]), categorize(NEW[y == Y]), **options) for y in (1, 0)]


def make_categorizer(*labels):
    return lambda risk: np.array(labels)[np.digitize(risk, CUTOFFS)]


@pytest.mark.parametrize(
    "categorize",
    [
        make_categorizer("low", "medium", "high"),
        make_categorizer("Low risk", "Intermediate risk", "High risk"),
        make_categorizer(1, 2, 10),
        make_categorizer("1", "2", "10"),
        make_categorizer("<5%", "5-10%", "\N{GREATER-THAN OR EQUAL TO}10%"),
        make_categorizer("0 to 4", "5 to 19", "20+"),
        make_categorizer("<1e-05", "1e-05 to <0.3", ">=0.3"),
        lambda risk: pd.cut(risk, [0, *CUTOFFS, 1]),
        lambda risk: pd.cut(risk, [-np.inf, *CUTOFFS, np.inf]).astype(str),
        lambda risk: pd.cut(risk, [0, *CUTOFFS, 1], labels=["green", "amber", "red"]),
    ],
)
def test_category_order_is_inferred_from_labels(categorize):
    events, nonevents = make_crosstabs(categorize)
    assert rc.nri_from_table(events, nonevents).estimate == pytest.approx(EXPECTED_NRI)
    shuffled = events.iloc[[2, 0, 1], ::-1], nonevents.iloc[::-1]
    assert rc.nri_from_table(*shuffled).estimate == pytest.approx(EXPECTED_NRI)


def test_tables_round_trip_through_csv():
    table = rc.reclassification_table(Y, OLD, NEW, cutoffs=CUTOFFS)
    for frames in ([table.events, table.nonevents], make_crosstabs(make_categorizer(0, 1, 2))):
        parsed_tables = [pd.read_csv(io.StringIO(f.iloc[::-1].to_csv()), index_col=0) for f in frames]
        assert rc.nri_from_table(*parsed_tables).estimate == pytest.approx(EXPECTED_NRI)


def test_empty_categories_may_be_absent():
    events = pd.crosstab(pd.Series([1, 1, 1, 2, 2, 2]), pd.Series([2, 2, 3, 2, 3, 3]))
    for nonevents in (np.eye(2), np.eye(3), pd.DataFrame([[4]], [1], [1])):
        assert rc.nri_from_table(events, nonevents).estimate == pytest.approx(5 / 6)


def test_labels_on_one_axis_apply_to_both():
    events = pd.DataFrame({"high": [1, 3], "low": [0, 6]})
    assert rc.nri_from_table(events, events).events.estimate == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (make_crosstabs(make_categorizer("green", "amber", "red")), "higher risk.*ordered.*to_numpy"),
        (make_crosstabs(make_categorizer(1, 2, 3), margins=True), "'All'.*without totals"),
        (make_crosstabs(lambda risk: pd.qcut(risk, 3)), "overlap"),
        (make_crosstabs(make_categorizer("low", "medium", "moderate")), "twice"),
        ([make_crosstabs(make_categorizer("low", "medium", "high"))[0], np.eye(3)], "no labels"),
    ],
)
def test_ambiguous_category_order_raises(tables, message):
    with pytest.raises(ValueError, match=message):
        rc.nri_from_table(*tables)
