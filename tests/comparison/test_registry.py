"""Register the log loss as docs/contributing.md does, and find it in every output and scheme."""

import pickle
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import riskcompare as rc
from riskcompare.arguments import PlannedMeasure, get_choices
from riskcompare.results.measure_spec import MEASURES
from tests import simulated
from tests.test_examples import CODE_BLOCK_PATTERN, ROOT

Y, OLD, NEW = simulated.make_cohort(300, 1, effect=1.5)
FEATURES = pd.DataFrame({"base": np.log(OLD / (1 - OLD)), "marker": np.log(NEW / (1 - NEW))})
FORMULAS = ("~ base", "~ base + marker")
SUBGROUPS = np.arange(len(Y)) % 3


@pytest.fixture(autouse=True)
def register_log_loss():
    namespace = {}
    with patch.dict(MEASURES):
        for code, _ in CODE_BLOCK_PATTERN.findall((ROOT / "docs" / "contributing.md").read_text("utf-8")):
            exec(code, namespace)
        yield
    pyplot.close("all")


def select_log_loss(frame):
    return frame[frame.measure == "log_loss"]


def collect_figure_text(ax):
    return "\n".join(text.get_text() for text in ax.figure.findobj(Text))


def check_comparison_reports(result):
    difference = result.additional_measures["log_loss"]
    assert difference.ci.low < difference.estimate < difference.ci.high
    assert difference.estimate == pytest.approx(difference.new.estimate - difference.old.estimate)
    assert set(select_log_loss(result.to_frame()).part) == {"difference", "old", "new"}
    assert "Log loss" in result.table().index and "Log loss" in str(result)
    assert "except for the Brier score and the log loss" in result.summary()
    assert "the log loss (lower is better) [" in result.methods() and "Good IJ" in result.methods()


@pytest.mark.parametrize("method", ["wald", "auto", rc.Bootstrap(200)], ids=["wald", "auto", "bootstrap"])
def test_fixed_risks(method):
    result = rc.compare_models(Y, OLD, NEW, cutoffs=0.3, method=method)
    check_comparison_reports(result)
    difference, row_differences = (
        result.additional_measures["log_loss"],
        -np.log(np.where(Y, NEW / OLD, (1 - NEW) / (1 - OLD))),
    )
    assert difference.estimate == pytest.approx(log_loss(Y, NEW) - log_loss(Y, OLD))
    assert difference.se == pytest.approx(row_differences.std() / len(Y) ** 0.5, rel=1e-9 if method == "wald" else 0.15)


def test_forest_plot_states_direction():
    text = collect_figure_text(rc.compare_models(Y, OLD, NEW, cutoffs=0.3).plot_differences())
    assert "Log loss (lower is better)" in text and "AUC (lower" not in text


def test_optimism_correction_increases_loss():
    result = rc.compare_estimators(*FORMULAS, FEATURES, Y, cutoffs=0.3, validation="optimism")
    check_comparison_reports(result)
    apparent, corrected = (r.additional_measures["log_loss"].new.estimate for r in (result.apparent, result))
    assert apparent == pytest.approx(log_loss(Y, result.models.new.predict_risk(FEATURES)))
    # By Akaike's argument, the optimism of the mean log loss is the number of parameters over n.
    assert corrected - apparent == pytest.approx(3 / len(Y), rel=0.5)


def test_cross_validation_matches_scikit_learn():
    splitter, estimator = StratifiedKFold(5), LogisticRegression()
    result = rc.compare_estimators(FORMULAS[0], estimator, FEATURES, Y, cutoffs=0.3, validation=splitter)
    check_comparison_reports(result)
    risks = cross_val_predict(estimator, FEATURES, Y, cv=splitter, method="predict_proba")[:, 1]
    assert result.additional_measures["log_loss"].new.estimate == pytest.approx(log_loss(Y, risks))


def test_pool_averages_imputations():
    imputed_risks = [NEW, NEW**1.1]
    result = rc.pool(rc.compare_models(Y, OLD, risks, cutoffs=0.3) for risks in imputed_risks)
    check_comparison_reports(result)
    expected = np.mean([log_loss(Y, risks) for risks in imputed_risks])
    assert result.additional_measures["log_loss"].new.estimate == pytest.approx(expected)


def test_study_reports():
    study = rc.compare_many(Y, {"old": OLD, "new": NEW}, reference="old", cutoffs=0.3, by=SUBGROUPS)
    values = select_log_loss(study.to_frame()).set_index(["model", "cohort"]).estimate
    assert values["new", "1"] == pytest.approx(log_loss(Y[SUBGROUPS == 1], NEW[SUBGROUPS == 1]))
    differences = select_log_loss(study.differences()).set_index("cohort").estimate
    assert differences["all"] == pytest.approx(log_loss(Y, NEW) - log_loss(Y, OLD))
    assert select_log_loss(study.heterogeneity()).n_cohorts.tolist() == [3, 3, 3]
    assert "Log loss" in study.table().index.get_level_values("Measure")
    assert "Log loss (lower is better)" in study.summary() and "log loss" in str(study).lower()
    assert "the log loss (lower is better)" in study.methods()
    assert "Log loss, difference" in collect_figure_text(study.plot_forest(measure="log_loss", part="difference"))


def test_validate_with_one_model_and_cohort_without_events():
    cohorts = {"healthy": (FEATURES[Y == 0], Y[Y == 0]), "external": (FEATURES[::2], Y[::2])}
    study = rc.validate({"full": FORMULAS[1]}, (FEATURES, Y), cohorts, cutoff=0.3, internal=None)
    risks = study.estimators["full", "outcome"].predict_risk(FEATURES)
    values = select_log_loss(study.to_frame()).set_index("cohort").estimate
    assert values["external"] == pytest.approx(log_loss(Y[::2], risks[::2]))
    assert values["healthy"] == pytest.approx(-np.log1p(-risks[Y == 0]).mean())
    assert "the log loss" in study.methods()


def test_sample_size_uses_direction():
    assert not any("favours the old" in note for note in rc.sample_size(Y, OLD, NEW, measure="log_loss").notes)
    assert "favours the old model" in rc.sample_size(Y, NEW, OLD, measure="log_loss").notes[0]


def test_sample_size_annotation_matches_registry():
    names = {name for name, entry in MEASURES.items() if entry.has_difference}
    assert names == {*get_choices(PlannedMeasure), "log_loss"}


def test_score_scale_omits_measure():
    assert not rc.compare_models(Y, OLD, NEW, scale="score").additional_measures


def test_pickle_opens_without_registry_entry():
    result = rc.compare_models(Y, OLD, NEW, cutoffs=0.3)
    del MEASURES["log_loss"]
    restored = pickle.loads(pickle.dumps(result))
    assert restored == result and "Log loss" in restored.table(measures="all").index
