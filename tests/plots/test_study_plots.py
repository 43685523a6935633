"""The data drawn in each study figure match the study's estimates."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import average_precision_score

import riskcompare as rc
from tests import simulated

N = 400
Y, OLD, NEW = simulated.make_cohort(N)
RISKS = {"base": OLD / 4, "+ A": NEW, "_$B$": NEW / 4}
CENTRE = np.where((Y == 0) & (np.arange(N) < 20), 9, np.arange(N) % 4)
TIME, STATUS = simulated.make_follow_up(Y, np.random.default_rng(2))


@pytest.fixture(scope="module")
def study():
    return rc.compare_many(Y, RISKS, reference="base", by=CENTRE, method="wald")


@pytest.fixture
def ax():
    return Figure().subplots()


def find_artists(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


@pytest.mark.parametrize("part", ["value", "difference"])
def test_forest_draws_estimates_summary_and_prediction_interval(study, ax, part):
    study.plot_forest(ax, model="+ A", part=part).figure.canvas.draw()
    row = study.heterogeneity().set_index(["model", "measure", "part"]).T["+ A", "auc", part]
    (diamond,), (bar,) = find_artists(ax, "diamond"), find_artists(ax, "prediction")
    assert diamond.get_xy()[:3, 0] == pytest.approx([row.ci_low, row.estimate, row.ci_high])
    assert bar.get_xdata() == pytest.approx([row.prediction_low, row.prediction_high])
    difference = rc.auc_difference(Y[CENTRE == 0], OLD[CENTRE == 0], NEW[CENTRE == 0])
    annotations = [text.get_text() for text in find_artists(ax, "numbers")]
    assert annotations[1].startswith(f"{(difference.new if part == 'value' else difference).estimate:.3f} (")
    assert annotations[5] == "n/a"


def test_plot_defaults_to_forest_for_subgroups(study, ax):
    assert len(find_artists(study.plot(ax, measure="observed_expected"), "diamond")) == len(RISKS)


def test_forest_of_two_subgroups_has_the_test_and_no_diamond(ax):
    rc.compare_many(Y, {"base": OLD}, reference="base", by=CENTRE % 2, method="wald").plot_forest(ax)
    assert not find_artists(ax, "diamond")
    assert ax.get_yticklabels()[3].get_text().startswith("Q test p")


def test_roc_plot_draws_one_curve_per_model(study, ax):
    study.plot_roc(ax, cohort=2)
    for name, risk in RISKS.items():
        (line,) = find_artists(ax, name)
        area = np.trapezoid(line.get_ydata(), line.get_xdata())
        assert area == pytest.approx(rc.auc(Y[CENTRE == 2], risk[CENTRE == 2]).estimate)
    with pytest.raises(ValueError, match="no events"):
        study.plot_roc(ax, cohort=9)


def test_decision_curves_are_interpolated_to_common_thresholds(study, ax):
    study.plot_decision_curve(ax, thresholds=(0.05, 0.5))
    for name, risk in RISKS.items():
        thresholds, net_benefits = find_artists(ax, name)[0].get_data()
        expected = [((risk >= t) * (Y - (1 - Y) * t / (1 - t))).mean() for t in thresholds]
        assert net_benefits == pytest.approx(expected, abs=0.01)


def test_calibration_plot_supports_single_model_and_rejects_scores(ax):
    rc.compare_many(Y, {"only": NEW}, reference="only").plot_calibration(ax)
    assert find_artists(ax, "only")[0].get_ydata() == pytest.approx(rc.calibration(Y, NEW).curve.observed)
    with pytest.raises(ValueError, match="needs risks"):
        rc.compare_many(Y, RISKS, reference="base", scale="score").plot_calibration(ax)


def test_plot_over_time_matches_auc_at_each_horizon(study, ax):
    y = rc.outcomes_at(TIME, STATUS, horizons=[2, 4])
    risks = {"base": np.c_[0.4 * OLD, 0.8 * OLD]}
    rc.compare_many(y, risks, reference="base").plot_over_time(ax)
    times, values = find_artists(ax, "base")[0].get_data()
    assert list(times) == [2, 4]
    assert values == pytest.approx([rc.auc(outcome, OLD).estimate for outcome in y.values()])
    with pytest.raises(ValueError, match="two or more horizons"):
        study.plot_over_time(ax)


def test_precision_recall_plot_has_each_models_average_precision(study, ax):
    study.plot_precision_recall(ax, cohort=2).figure.canvas.draw()
    for name, risk in RISKS.items():
        (line,) = find_artists(ax, name)
        recall, precision = line.get_data()
        expected = average_precision_score(Y[CENTRE == 2], risk[CENTRE == 2])
        assert np.diff(recall) @ precision[1:] == pytest.approx(expected)
        assert any(f"{name}\nAP {expected:.3f} (" in text.get_text() for text in ax.get_legend().get_texts())


def test_forest_plots_mark_the_differences_that_tables_mark():
    X = np.column_stack([OLD, np.random.default_rng(3).normal(size=N)])
    study = rc.validate({"old": [0], "noise": [0, 1]}, (X, Y), reference="old")
    table = study.comparison("noise").table(measures="all").iloc[1:]
    marked_cells = {f"{difference}†" for _, _, difference, pvalue in table.iloc[:, :4].to_numpy() if "†" in pvalue}
    forest = study.plot_forest(Figure().subplots(), measure="diff_nri", part="difference")
    for ax in (forest, study.comparison("noise").plot_differences(Figure().subplots())):
        texts = {text.get_text() for text in ax.texts}
        assert set() < {text for text in texts if text.endswith("†")} <= marked_cells
        assert any(text.startswith("† p") and "test of added" in text for text in texts)
    assert not any("†" in text.get_text() for text in study.plot_forest(Figure().subplots()).texts)
