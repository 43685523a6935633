"""The data drawn in each figure match the values in the result."""

import dataclasses
import io
import math
import pickle
import subprocess
import sys
from itertools import combinations

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score

import riskcompare as rc
from riskcompare.plots.forest import plot_grouped_forest
from riskcompare.report.rows import format_cell
from tests import simulated

PANELS = [
    "plot_roc",
    "plot_precision_recall",
    "plot_calibration",
    "plot_decision_curve",
    "plot_reclassification",
    "plot_risks",
    "plot_differences",
]
# The second name raises an error if it is parsed as mathtext.
NAMES = ("<b>A&B $x$ 50%_", r"_new $\nope$")
SIDES = ("old", "new")


def simulate_risks(n, intercept=-1.5, spread=1.0):
    rng = np.random.default_rng(1)
    baseline, marker = spread * rng.normal(size=(2, n))
    new = expit(intercept + baseline + marker)
    return rng.random(n) < new, expit(intercept + 0.2 + 0.9 * baseline), new


Y, OLD, NEW = simulate_risks(300)


@pytest.fixture(autouse=True)
def use_agg_backend():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def result():
    return rc.compare_models(Y, OLD, NEW, cutoffs=[0.1, 0.3], names=NAMES)


def find_artists(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def get_line_data(ax, gid):
    (line,) = find_artists(ax, gid)
    return line.get_xydata().T


def get_texts(artist):
    return [text.get_text() for text in artist.findobj(Text) if text.get_text()]


def get_legend_text(ax):
    return "\n".join(get_texts(ax.get_legend()))


def render_figure(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=40)


@pytest.mark.parametrize("panel", PANELS)
def test_panel_draws_only_on_supplied_axes(result, panel):
    figure, (ax, other) = plt.subplots(1, 2)
    assert getattr(result, panel)(ax) is ax
    assert ax.has_data() and not other.has_data()
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize("panel", PANELS)
def test_panel_renders_model_names_literally(result, panel):
    figure = getattr(result, panel)().figure
    render_figure(figure)
    for name in NAMES:
        matching_texts = [text for text in figure.findobj(Text) if name in text.get_text()]
        assert matching_texts and not any(text.get_parse_math() for text in matching_texts)


def test_overview_draws_all_panels_without_side_effects(result, monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("show() was called"))
    rc_params, original_result = dict(matplotlib.rcParams), pickle.loads(pickle.dumps(result))
    figure = result.plot("all")
    assert "".join(ax.get_title("left")[0] for ax in figure.axes) == "ABCDEFGH"
    assert figure.get_suptitle().startswith(f"{NAMES[1]} against {NAMES[0]}: 300 rows")
    assert plt.get_fignums() == [figure.number]
    assert dict(matplotlib.rcParams) == rc_params
    assert result == original_result


def test_default_overview_fits_page_without_overlap(result):
    figure = result.plot()
    render_figure(figure)
    width, height = figure.get_size_inches()
    assert width <= 7.2 and height < 9.7
    assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) > 6.5
    boxes = [ax.get_tightbbox() for ax in figure.axes]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_overview_preserves_panel_order(result):
    figure = result.plot(panels=["plot_calibration", "roc"])
    assert [ax.get_title("left") for ax in figure.axes] == ["A  Calibration", "B  ROC curve"]
    assert [ax.get_title("left") for ax in result.plot("roc").axes] == ["ROC curve"]


def test_long_names_are_untruncated_in_legend_outside_axes():
    name = "_Pooled cohort equations plus coronary artery calcium score and troponin"
    ax = rc.compare_models(Y, OLD, NEW, cutoffs=0.2, names=(name, "New")).plot_calibration()
    render_figure(ax.figure)
    assert name in get_texts(ax.get_legend())[0].replace("\n", " ")
    assert not ax.get_legend().get_window_extent().overlaps(ax.get_window_extent())


@pytest.mark.parametrize("side", SIDES)
def test_roc_plot_matches_curve_and_cutoffs(result, side):
    ax, curve = result.plot_roc(), getattr(result.roc, side)
    assert_array_equal(get_line_data(ax, side), [curve.fpr, curve.tpr])
    risk = {"old": OLD, "new": NEW}[side]
    rates = [[np.mean(risk[rows] >= cutoff) for cutoff in (0.1, 0.3)] for rows in (~Y, Y)]
    assert_allclose(get_line_data(ax, f"{side} cutoffs"), rates)
    labelled = [(label.get_text(), *label.xy) for label in ax.texts]
    assert ("0.3", *get_line_data(ax, f"{side} cutoffs")[:, 1]) in labelled
    auc = getattr(result.auc, side)
    assert "AUC {:.3f} ({:.3f} to {:.3f})".format(auc.estimate, *auc.ci) in get_legend_text(ax)


def test_legend_reports_curve_area_when_estimate_differs(result):
    other = rc.compare_models(Y, NEW, OLD, cutoffs=[0.1, 0.3])
    mismatched = dataclasses.replace(result, auc=other.auc, average_precision=other.average_precision)
    assert f"AUC {roc_auc_score(Y, NEW):.3f} as drawn" in get_texts(mismatched.plot_roc().get_legend())[1]
    legend = get_texts(mismatched.plot_precision_recall().get_legend())
    assert f"AP {average_precision_score(Y, NEW):.3f} as drawn" in legend[1]


@pytest.mark.parametrize("side", SIDES)
def test_precision_recall_step_area_equals_average_precision(result, side):
    ax = result.plot_precision_recall()
    recall, precision = find_artists(ax, side)[0].get_path().vertices[1:].T
    area = np.trapezoid(precision, recall)
    assert area == pytest.approx(getattr(result.average_precision, side).estimate)
    assert_allclose(get_line_data(ax, "rate")[1], Y.mean())


@pytest.mark.parametrize("side", SIDES)
def test_calibration_plot_matches_curve(result, side):
    ax, curve = result.plot_calibration(), getattr(result.calibration, side).curve
    assert_array_equal(get_line_data(ax, side), [curve.predicted, curve.observed])
    intervals = np.array(find_artists(ax, f"{side} intervals")[0].get_segments())
    assert_array_equal(intervals[..., 1].T, [curve.ci_low, curve.ci_high])
    smooth = np.hstack([get_line_data(ax, f"{side} smooth"), get_line_data(ax, f"{side} tail")[:, 1:]])
    assert_array_equal(smooth, [curve.smooth_predicted, curve.smooth_observed])
    calibration = getattr(result.calibration, side)
    numbers = (calibration.ici.estimate, calibration.slope.estimate, calibration.intercept.estimate)
    assert "ICI {:.3f}\nslope {:.2f}, intercept {:.2f}".format(*numbers) in get_legend_text(ax)
    for name in ("events", "non-events"):
        heights = find_artists(ax, f"{side} {name}")[0].get_paths()[0].vertices[:, 1]
        assert ax.get_ylim()[0] < heights.min() < heights.max() < 0


def test_decision_curve_plot_matches_curve(result):
    ax, curve = result.plot_decision_curve(), result.decision_curve
    for gid, benefit in {"old": curve.old, "new": curve.new, "treat all": curve.treat_all}.items():
        assert_array_equal(get_line_data(ax, gid), [curve.thresholds, benefit])
    assert_array_equal(get_line_data(ax, "treat none")[1], 0)
    assert [line.get_xdata()[0] for line in find_artists(ax, "cutoff")] == [0.1, 0.3]
    low, high = ax.get_ylim()
    assert -Y.mean() < low < 0 < Y.mean() < high < 2 * Y.mean()
    assert 0.3 < ax.get_xlim()[1] < 0.9


@pytest.mark.parametrize("measure", ["standardised", "interventions_avoided"])
def test_decision_curve_applies_measure_and_thresholds(result, measure):
    ax = result.plot_decision_curve(thresholds=(0.05, 0.4), measure=measure)
    curve = getattr(result.decision_curve, measure)
    assert ax.get_xlim() == (0.05, 0.4)
    assert_array_equal(get_line_data(ax, "new"), [curve.thresholds, curve.new])
    x, y = find_artists(ax, "new band")[0].get_paths()[0].vertices.T
    assert_allclose(np.unique(y[x == curve.thresholds[40]]), curve.new_ci[:, 40])
    assert not find_artists(result.plot_decision_curve(bands=False), "new band")


@pytest.mark.parametrize(("which", "down", "up"), [("events", "wrong", "correct"), ("nonevents", "correct", "wrong")])
def test_reclassification_plot_matches_table(result, which, down, up):
    ax = result.plot_reclassification(which=which)
    table = getattr(result.reclassification, which).to_numpy()
    cells = {text.get_position()[::-1]: int(text.get_text()) for text in ax.texts}
    assert cells == dict(np.ndenumerate(table))
    assert get_texts(ax.get_legend()) == [
        f"Down ({down})\n{np.tril(table, -1).sum()}",
        f"Unchanged\n{table.trace()}",
        f"Up ({up})\n{np.triu(table, 1).sum()}",
    ]
    red, _, blue = np.moveaxis(ax.images[0].get_array(), -1, 0)
    assert (blue[1, 2] > red[1, 2], blue[2, 1] > red[2, 1]) == (up == "correct", down == "correct")
    assert NAMES[0] in ax.get_ylabel() and NAMES[1] in ax.get_xlabel()


def test_reclassification_shows_the_weighted_table():
    weighted = rc.compare_models(rc.Binary(Y, prevalence=0.05), OLD, NEW, cutoffs=0.2)
    ax = weighted.plot_reclassification()
    plotted_values = [float(text.get_text()) for text in ax.texts]
    assert_allclose(plotted_values, weighted.reclassification.events.to_numpy().ravel(), rtol=0.05)
    assert "weighted" in ax.get_title("left")


def test_many_cutoffs_are_thinned_with_footnote():
    comparison = rc.compare_models(Y, OLD, NEW, cutoffs=np.arange(1, 101) / 101)
    ax = comparison.plot_reclassification()
    assert ax.images[0].get_array().shape == (34, 34, 3)
    assert "101 categories, drawn in blocks of 3" in get_texts(ax)
    assert f"Up (correct)\n{np.triu(comparison.reclassification.events, 1).sum()}" in get_texts(ax)
    assert get_line_data(comparison.plot_roc(), "new cutoffs").shape == (2, 6)
    ax = comparison.plot_differences()
    assert sum(label.get_text().startswith("Net benefit") for label in ax.texts) == 6
    assert "6 of 100 cut-offs" in "".join(get_texts(ax))


def test_invalid_arguments_raise_without_creating_figure(result):
    with pytest.raises(ValueError, match="which must be one of 'events', 'nonevents'"):
        result.plot_reclassification(which="non-events")
    with pytest.raises(TypeError, match="ax must be one matplotlib Axes"):
        result.plot_reclassification("nonevents")
    for panels in (["roc", "forest"], [], ["roc", "plot_roc"], 3):
        with pytest.raises((ValueError, TypeError), match="panels must"):
            result.plot(panels)
    for thresholds in (0.2, (0.3, 0.1), (5, 30), (0.2001, 0.2002)):
        with pytest.raises((ValueError, TypeError), match="thresholds"):
            result.plot_decision_curve(thresholds=thresholds)
    with pytest.raises(ValueError, match="measure must be one of"):
        result.plot_decision_curve(measure="auc")
    assert plt.get_fignums() == []


def test_risk_scatter_matches_inputs(result):
    ax = result.plot_risks()
    for gid, rows in (("Events", Y), ("Non-events", ~Y)):
        plotted_values = find_artists(ax, gid)[0].get_offsets().tolist()
        assert sorted(plotted_values) == sorted(np.column_stack([OLD, NEW])[rows].tolist())
    assert "subsample" not in "".join(get_texts(ax))


def test_risk_scatter_legend_reports_subsample():
    y, old, new = simulate_risks(2000)
    legend = get_texts(rc.compare_models(y, old, new, cutoffs=0.2).plot_risks().get_legend())
    assert f"Non-events (subsample)\n1,000 of {(~y).sum():,}" in legend
    assert f"Events\n{y.sum()}" in legend


def find_forest_artists(ax, gid):
    return [artist for child in ax.child_axes for artist in find_artists(child, gid)]


def test_difference_markers_match_estimates_and_annotations(result):
    ax = result.plot_differences()
    render_figure(ax.figure)
    expected = [result.auc, result.average_precision, result.brier.scaled, result.youden]
    expected += [result.brier, *result.net_benefit.values()]
    for measure in (result.category_nri, result.diff_nri, result.idi):
        expected += [measure, measure.events, measure.nonevents]
    annotations = [text for text in ax.texts if text.xy[0] == 1][:-1]
    rows = zip(
        expected, annotations, find_forest_artists(ax, "estimate"), find_forest_artists(ax, "interval"), strict=True
    )
    for estimate, text, marker, interval in rows:
        assert marker.get_xdata() == estimate.estimate
        assert text.get_text() == format_cell(estimate) + ("†" if estimate.second_test else "")
        assert tuple(interval.get_xdata()) == estimate.ci
        marker_y = marker.get_transform().transform(marker.get_xydata())[0, 1]
        assert marker_y == pytest.approx(ax.transData.transform(text.xy)[1])


def test_in_sample_differences_omit_intervals_with_footnote():
    ax = rc.compare_models(Y, OLD, NEW, cutoffs=0.2, in_sample=True).plot_differences()
    assert len(find_forest_artists(ax, "estimate")) == 15 and not find_forest_artists(ax, "interval")
    assert "In-sample risks have no valid intervals" in "".join(get_texts(ax))


def test_optimism_corrected_curves_show_apparent_estimates(result):
    other = rc.compare_models(Y, NEW, OLD, cutoffs=[0.1, 0.3], names=NAMES)
    corrected = dataclasses.replace(other, apparent=result)
    ax = corrected.plot_roc()
    apparent = get_texts(result.plot_roc().get_legend())[1]
    assert get_texts(ax.get_legend())[1] == f"{apparent}\ncorrected AUC {other.auc.new.estimate:.3f}"
    assert ax.get_title("left") == "ROC curve (in-sample)"
    assert format_cell(other.auc) in get_texts(corrected.plot_differences())


def test_axis_limits_adapt_to_rare_outcome():
    y, old, new = simulate_risks(5000, intercept=-5.8, spread=0.3)
    assert max(old.max(), new.max()) < 0.02
    comparison = rc.compare_models(y, old, new, cutoffs=0.004)
    for ax in (comparison.plot_calibration(), comparison.plot_decision_curve(), comparison.plot_risks()):
        assert 0.004 < ax.get_xlim()[1] < 0.04 and ax.get_ylim()[1] < 0.04
    brier = comparison.plot_differences().child_axes[1]
    assert max(map(abs, comparison.brier.ci)) < brier.get_xlim()[1] < 2e-4


def test_score_scale_omits_risk_panels_and_uses_per_model_cutoffs():
    cutoffs = {"old": [2, 4], "new": [10, 30]}
    scores = rc.compare_models(Y, np.round(10 * OLD), 100 * NEW, scale="score", cutoffs=cutoffs)
    for plot_function in (scores.plot_calibration, lambda: scores.plot(["roc", "decision_curve"])):
        with pytest.raises(ValueError, match="needs risks"):
            plot_function()
    assert plt.get_fignums() == []
    assert len(scores.plot("all").axes) == 6
    assert {"2", "4", "10", "30"} == {text.get_text() for text in scores.plot_roc().texts}
    ax = scores.plot_reclassification()
    assert (get_texts(ax.get_yticklabels()[0]), get_texts(ax.get_xticklabels()[0])) == (["<2"], ["<10"])


def make_survival_inputs():
    time, censoring_time = np.random.default_rng(2).exponential([-5 / np.log1p(-NEW), np.full(300, 12)])
    outcome = rc.Survival(np.minimum(time, censoring_time), time < censoring_time, horizon=5, sample_weight=1 + OLD)
    return outcome, OLD, NEW


def test_survival_panels_name_the_horizon_and_show_the_c_index():
    figure = rc.compare_models(*make_survival_inputs(), cutoffs=0.2).plot()
    assert all("horizon 5" in ax.get_title("left") for ax in figure.axes)
    assert "Harrell's C" in get_texts(figure.axes[-1])


EDGE_CASES = {
    "weighted survival": make_survival_inputs,
    "yes/no tests": lambda: (Y, OLD > 0.3, NEW > 0.3),
    "all risks zero": lambda: (Y, 0 * OLD, 0 * NEW),
    "constant old model": lambda: (Y, np.full(300, 0.2), NEW),
    "identical models": lambda: (Y, NEW, NEW),
    "one event": lambda: (np.arange(300) == 7, OLD, NEW),
}


@pytest.mark.parametrize("case", EDGE_CASES)
def test_edge_cases_plot_without_warning(case):
    figure = rc.compare_models(*EDGE_CASES[case](), cutoffs=[0.2, 0.5]).plot("all")
    figure.get_layout_engine().execute(figure)
    for ax in figure.axes:
        assert ax.has_data() and np.isfinite(ax.axis()).all()
        assert ax.get_position().width > 0.15 and ax.get_position().height > 0.08


def test_grouped_forest_draws_markers_intervals_and_labels(result):
    def make_estimate(value, low, high):
        return dataclasses.replace(result.auc.old, estimate=value, ci=rc.Interval(low, high))

    series = {
        NAMES[0]: [make_estimate(0.7, 0.6, 0.8), None, make_estimate(0.9, 0.7, 0.8)],
        NAMES[1]: [
            make_estimate(0.8, 0.75, math.inf),
            make_estimate(0.6, math.nan, math.nan),
            make_estimate(math.nan, math.nan, math.nan),
        ],
    }
    groups = ["Derivation", *NAMES]
    figure, ax = plt.subplots()
    assert plot_grouped_forest(ax, groups, series, xlabel=NAMES[1], reference=0.5) is ax
    render_figure(figure)
    x, row = np.concatenate([marker.get_xydata() for marker in find_artists(ax, "estimate")]).T
    assert_array_equal(x, [0.7, 0.9, 0.8, 0.6, math.nan])
    assert_array_equal(row.round(), [0, 2, 0, 1, 2])
    assert row[0] < row[2]
    left, right = ax.get_xlim()
    assert left < 0.5 and 0.9 < right < 1
    intervals = [list(line.get_xdata()) for line in find_artists(ax, "interval")]
    assert intervals == [[0.6, 0.8], [0.7, 0.8], [0.75, right]]
    assert get_line_data(ax, "unbounded")[0] == right
    assert_array_equal(get_line_data(ax, "reference")[0], 0.5)
    assert [label.get_text() for label in ax.get_yticklabels()] == groups
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(NAMES)


def test_grouped_forest_rejects_series_length_mismatch(result):
    with pytest.raises(ValueError, match="each of the 2 groups; got 1"):
        plot_grouped_forest(None, ["a", "b"], {"model": [result.auc.old]}, xlabel="AUC")


def test_matplotlib_is_required_only_for_plotting():
    script = f"""
import sys
import riskcompare as rc
from tests import simulated
result = rc.compare_models([1, 1, 0, 0], [0.1, 0.3, 0.3, 0.1], [0.3, 0.3, 0.1, 0.1], cutoffs=0.2)
assert "matplotlib" not in sys.modules
sys.modules["matplotlib"] = None
for method in {["plot", *PANELS]}:
    try:
        getattr(result, method)()
    except ImportError as error:
        print(error)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert process.stdout.count('pip install ".[plot]"') == 1 + len(PANELS)


def test_overview_of_pooled_binary_tests():
    y, old, new = simulated.make_cohort(200)
    figure = rc.pool(rc.compare_models(y, old > 0.3, new > cutoff) for cutoff in (0.3, 0.31)).plot()
    titles = " ".join(ax.get_title("left") for ax in figure.axes)
    assert "reclassified" in titles and "Calibration" not in titles
    assert "pooled over 2 imputations" in figure.get_suptitle()
