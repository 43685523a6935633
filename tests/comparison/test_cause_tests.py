"""The test of added terms in the model of each cause."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

import riskcompare as rc

APPARENT = {"validation": "apparent", "method": "wald", "cutoffs": 0.2}


def simulate_cohort(seed=0, n=600):
    """Simulate a marker that predicts only the competing event, which has status 7."""
    rng = np.random.default_rng(seed)
    age, marker, noise = rng.normal(size=(3, n))
    times = rng.exponential(size=(3, n)) / [np.exp(0.7 * age), 0.5 * np.exp(0.35 * marker), np.full(n, 0.3)]
    status = np.array([4, 7, 0])[times.argmin(axis=0)]
    return pd.DataFrame({"age": age, "marker": marker, "noise": noise, "time": times.min(axis=0), "status": status})


def make_outcome(data, **options):
    return rc.Survival(data.time, data.status, horizon=0.5, **({"event": 4, "competing": 7} | options))


def compare(data, outcome, **options):
    return rc.compare_estimators(["age"], ["age", "marker"], data, outcome, **(APPARENT | options))


DATA = simulate_cohort()


@pytest.mark.parametrize("design", [{}, {"sample_weight": 1 + np.arange(600) % 3}, {"groups": np.arange(600) // 3}])
def test_cause_test_equals_test_with_other_causes_censored(design):
    result = compare(DATA, make_outcome(DATA, **design))
    assert list(result.cause_tests) == [4, 7]
    for code, other_code in ((4, 7), (7, 4)):
        outcome = make_outcome(DATA, event=code, competing=(), censored=[0, other_code], **design)
        expected = compare(DATA, outcome)
        assert not expected.cause_tests
        assert result.cause_tests[code].pvalue == pytest.approx(expected.likelihood_ratio.pvalue)
    if not design:
        assert result.likelihood_ratio.statistic == pytest.approx(sum(t.statistic for t in result.cause_tests.values()))


def test_keys_are_status_codes_of_observed_causes():
    labels = DATA.status.map({4: "stroke", 7: "death", 0: "alive"}).mask(DATA.status.eq(4) & (DATA.noise > 0), "mi")
    codes = {"event": ["stroke", "mi"], "competing": ["transplant", "death"], "censored": "alive"}
    result = compare(DATA, make_outcome(DATA.assign(status=labels), **codes))
    assert list(result.cause_tests) == ["stroke or mi", "death"]
    assert pickle.loads(pickle.dumps(result)) == result


def test_reports_show_that_marker_predicts_only_competing_event():
    result = compare(DATA, make_outcome(DATA), validation=KFold(3), method="auto")
    assert result.likelihood_ratio.pvalue < 0.01 < 0.05 < result.cause_tests[4].pvalue
    assert f"but not significant for the event alone (p = {result.cause_tests[4].pvalue:.3f})" in result.conclusion
    assert result.conclusion.startswith("The added terms predict a competing event")
    assert "By cause: status 4 (event)" in str(result)
    assert "for all causes at once and for each cause" in " ".join(result.methods().split())
    assert "Likelihood ratio test, status 7 (competing)" in result.table().index
    pvalues = result.to_frame().query("measure == 'likelihood_ratio'").set_index("part").pvalue
    assert pvalues["status 7 (competing)"] == result.cause_tests[7].pvalue


def test_study_adjusts_cause_tests_over_models():
    models = {"base": ["age"], "marker": ["age", "marker"], "noise": ["age", "noise"]}
    study = rc.validate(models, (DATA, make_outcome(DATA)), internal="apparent", method="wald")
    rows = study.differences().query("part == 'status 7 (competing)'").set_index("model")
    assert rows.pvalue_holm.tolist() == pytest.approx([2 * rows.pvalue["marker"], rows.pvalue["noise"]])
    assert "marker, status 4 (event)" in str(study)


def test_pool_combines_cause_tests():
    imputed = [DATA.assign(marker=DATA.marker + scale * DATA.noise) for scale in (-0.3, 0, 0.3)]
    results = [compare(data, make_outcome(DATA)) for data in imputed]
    assert rc.pool(results).cause_tests == {code: rc.pool(r.cause_tests[code] for r in results) for code in (4, 7)}
