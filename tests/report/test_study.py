"""Text, tables and methods paragraph of a `Study`."""

import re

import numpy as np
import pandas as pd
import pytest

import riskcompare as rc
from riskcompare.results.frames import TextFrame
from tests import simulated

N = 400
Y, OLD, NEW = simulated.make_cohort(N)
LONG_NAME = "+ marker B, and a <b>second</b> one whose name runs on and on"
RISKS = {"base": OLD, "+ A": NEW, LONG_NAME: (OLD + simulated.make_cohort(N, 1)[2]) / 2}
TIME, STATUS = simulated.make_follow_up(Y, np.random.default_rng(2))


@pytest.fixture(scope="module")
def study():
    return rc.compare_many(Y, RISKS, reference="base", by=np.arange(N) % 4, cutoffs=[0.2, 0.4])


@pytest.fixture(scope="module")
def large_study():
    y = rc.outcomes_at(TIME, STATUS, horizons=[2, 4], name="death")
    risks = {name: np.c_[0.4 * risk, 0.8 * risk] for name, risk in RISKS.items()}
    return rc.compare_many(y, risks, reference="base", by=np.arange(N) % 13, method="wald")


def format_estimate(estimate, digits=3):
    return "{:.{d}f} ({:.{d}f} to {:.{d}f})".format(estimate.estimate, *estimate.ci, d=digits)


def test_text_contains_differences_and_tests(study):
    text, gain = str(study), rc.auc_difference(Y, OLD, NEW)
    assert all(format_estimate(estimate) in text for estimate in (gain, gain.old, gain.new))
    assert f"F = {study.equal_aucs['all', 'outcome'].f_statistic:.1f} on 2 and " in text
    assert "Prediction interval" in text and "each subgroup" in text
    html = study._repr_html_()
    assert format_estimate(gain) in html and "<b>" not in html


def test_text_within_size_limits(study, large_study):
    for text in (str(study), study.summary(), str(large_study), large_study.summary()):
        assert max(map(len, text.splitlines())) <= 88
    for result in (study, large_study):
        assert len(str(result).splitlines()) <= 40 and "summary() has" in str(result)
    assert format_estimate(large_study.performance["+ A", "12", "death by 2"]["auc"]) in large_study.summary()


def test_holm_adjusts_across_models_per_cutoff(study):
    differences = study.differences().query("cohort == 'all' and measure == 'net_benefit'")
    for _, rows in differences.groupby("cutoff"):
        low, high = sorted(rows.pvalue)
        assert sorted(rows.pvalue_holm) == pytest.approx([min(2 * low, 1), max(min(2 * low, 1), high)])


def test_frames_have_unique_keys_and_escape_csv(study):
    for frame in (study.to_frame(), study.differences(), study.heterogeneity()):
        labels = [c for c in ("model", "cohort", "outcome", "measure", "part", "cutoff") if c in frame]
        assert frame.groupby(labels).size().tolist() == [1] * len(frame)
        assert isinstance(frame, TextFrame) and "'+ A" in frame.to_csv()


def test_table_values_index_and_measure_selection(study, large_study):
    table, gain = study.table(digits=2), rc.auc_difference(Y, OLD, NEW)
    row = table.loc[[("all", "AUC", "+ A")]].iloc[0]
    assert row.tolist()[:2] == [format_estimate(gain.new, 2), format_estimate(gain, 2)]
    assert {"Net benefit at 0.2", "Net benefit at 0.4"} < set(table.index.unique("Measure"))
    assert list(study.table(measures=["idi", "auc"]).index.unique("Measure")) == ["IDI", "AUC"]
    assert large_study.table().index.names == ["Outcome", "Cohort", "Measure", "Model"]
    for measures in (["area"], []):
        with pytest.raises(ValueError, match="measures"):
            study.table(measures=measures)


def test_table_has_differences_at_model_specific_cutoffs():
    table = rc.compare_many(Y, RISKS, reference="base").table(measures="sensitivity")
    cutoffs = [rc.select_cutoff(Y, risk).cutoff for risk in RISKS.values()]
    assert list(map(float, table["Cut-off"])) == pytest.approx(cutoffs, rel=1e-3)
    reference, *others = ((risk >= cutoff)[Y == 1].mean() for risk, cutoff in zip(RISKS.values(), cutoffs, strict=True))
    differences = [float(cell.split()[0]) for cell in table["Difference (95% CI)"].iloc[1:]]
    assert differences == pytest.approx([sensitivity - reference for sensitivity in others], abs=5e-4)


def test_methods_describes_supplied_risks(study, large_study):
    text = large_study.methods(time_unit="years", subjects="patients")
    for phrase in ("400 patients", "2 and 4 years", "Holm", "13 subgroups", "t on 11", "own scale"):
        assert phrase in text
    assert "Hotelling" not in text and not re.search(r"\brows\b", text)
    assert all(phrase in study.methods() for phrase in ("Hotelling", "Bayesian", "0.2 and 0.4"))
    single_model_text = rc.compare_many(Y, {"base": OLD}, reference="base").methods()
    assert not any(phrase in single_model_text for phrase in ("Holm", "Cochran", "NRI", "minus"))


def test_methods_describes_fitted_models():
    X, y, old, new = simulated.make_marker_table(300, effect=0.7)
    cohorts = {"north": (X[100:200], y[100:200]), "south": (X[200:], y[200:])}
    study = rc.validate({"old": old, "new": new}, (X[:100], y[:100]), cohorts)
    text = study.methods()
    for phrase in ("logistic regression on x0", "In internal validation", "north (100 rows", "Q"):
        assert phrase in text
    assert str(study).count("Likelihood ratio") == 1 and "optimism" in str(study)
    assert study.table().index.get_level_values("Measure").tolist().count("Likelihood ratio test") == 1


@pytest.mark.parametrize(("method", "phrase"), [("auto", "no intervals"), ("wald", "too optimistic")])
def test_study_warns_on_in_sample_results(method, phrase):
    X, y, old, new = simulated.make_marker_table(200, effect=0.7)
    fitted = rc.validate({"old": old, "new": new}, (X, y), internal="apparent", method=method)
    risks = {name: model.predict_risk(X) for (name, _), model in fitted.estimators.items()}
    supplied = rc.compare_many(y, risks, reference="old", method=method)
    for study, remedy in ((fitted, "internal='auto'"), (supplied, "added_terms")):
        text = " ".join(str(study).split())
        assert phrase in text and remedy in text and "joint test" not in text


def test_text_within_line_limit_with_many_cohorts():
    X, y, old, new = simulated.make_marker_table(1400, effect=0.7)
    cohorts = {f"centre {i}": (X[i::14], y[i::14]) for i in range(1, 14)}
    study = rc.validate({"old": old, "new": new}, (X[::14], y[::14]), cohorts, internal=None)
    assert len(str(study).splitlines()) <= 40 and "Prediction interval" in str(study)
    assert "more groups" in " ".join(str(study).split())
    assert re.search(r"centre 13 +\(100 rows", study.summary())


def test_subgroups_without_events_do_not_count_toward_prediction_interval():
    by = np.where(Y == 1, np.arange(N) % 3, np.arange(N) % 4)
    text = rc.compare_many(Y, {"base": OLD, "+ A": NEW}, reference="base", by=by).summary()
    assert "Cochran's Q" in text and "Prediction interval" not in text


def test_methods_describes_single_fixed_model():
    X = pd.DataFrame({"published": OLD})
    cohorts = {"north": (X[200:], Y[200:])}
    fixed = rc.validate({"score": rc.Fixed("published")}, (X[:200], Y[:200]), cohorts)
    for study in (fixed, rc.compare_many(Y, {"score": OLD}, reference="score")):
        text = study.methods()
        assert not any(phrase in text for phrase in ("developed", "fitting", "models were", "Each"))


def test_cox_nested_test_is_reported_once_for_all_horizons():
    X, y, old, new = simulated.make_marker_table(200, effect=0.7)
    outcomes = rc.outcomes_at(*simulated.make_follow_up(y, np.random.default_rng(0)), horizons=[2, 4])
    study = rc.validate({"old": old, "new": new}, (X, outcomes), internal="cv")
    assert str(study).count("chi-squared") == 1


def test_robust_wald_test_is_not_labelled_likelihood_ratio():
    X, y, old, new = simulated.make_marker_table(200, effect=0.7)
    clustered = rc.Binary(y, groups=np.arange(200) // 2)
    study = rc.validate({"old": old, "new": new}, (X, clustered), internal="cv")
    name = study.comparison("new").likelihood_ratio.method
    for text in (str(study), study.table().to_string()):
        assert name in text and "Likelihood ratio test" not in text


@pytest.mark.parametrize("has_old_terms", [True, False])
def test_footnote_is_printed_only_with_its_mark(has_old_terms):
    X, y, old, new = simulated.make_marker_table(300, effect=0.3, rng=9)
    study = rc.validate({"old": old, "new": new} if has_old_terms else {"old": [], "new": new[-1:]}, (X, y))
    assert "†" in study.comparison("new").summary()  # With old terms, only on measures that a study does not print.
    for text in (str(study), study.summary()):
        assert text.count("†") == (0 if has_old_terms else 2)
        assert ("† p (doubled) and any limit of 0" in text) != has_old_terms


def test_in_sample_remedy_applies_to_subgroups_and_single_model():
    X, y, old, new = simulated.make_marker_table(200, effect=0.7)
    fits = rc.compare_estimators(old, new, X, y, validation="apparent", method="wald").models
    risks = {"old": fits.old.predict_risk(X), "new": fits.new.predict_risk(X)}
    study = rc.compare_many(y, risks, reference="old", added_terms=1, by=np.arange(200) % 2)
    assert "cross-validated risks" in study.comparison("new", 0).conclusion
    single_model_study = rc.compare_many(y, {"old": risks["old"]}, reference="old", in_sample=True)
    assert "are optimistic" in str(single_model_study) and "added_terms" not in str(single_model_study)


@pytest.fixture(scope="module")
def validation_study():
    X, y, old, _ = simulated.make_marker_table(900, noise=2, effect=0.8)
    models = {"base": old, "+ A": [*old, "marker0"], "B alone": ["marker1"]}
    return rc.validate(models, (X[:600], y[:600]), {"external": (X[600:], y[600:])})


def test_methods_state_one_resample_count(validation_study):
    counts = [validation_study.comparison(name, "internal").settings.n_resamples for name in ("+ A", "B alone")]
    assert counts[0] != counts[1]
    assert re.findall(r"up to ([\d,]+) resamples", validation_study.methods()) == [f"{max(counts):,}"]


def test_methods_name_the_rows_that_chose_youden_cutoffs(validation_study):
    internal, external = (validation_study.comparison("+ A", cohort) for cohort in ("internal", "external"))
    assert external.youden.new.cutoffs == internal.youden.new.cutoffs != ()
    assert "the cut-off that maximised it in the development cohort." in validation_study.methods()
