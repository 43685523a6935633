"""``strata()``, ``offset()`` and ``Survival(entry=)`` on simulated data, against R's survival 3.8 and glm."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import riskcompare as rc


def simulate_cohort(n_rows=240, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n_rows, 3)).round(2), columns=["x", "z", "score"])
    data = data.assign(site=rng.choice(["a", "b", "c"], n_rows), age=rng.integers(50, 60, n_rows))
    rate = 0.06 * np.exp(0.5 * data.x + 0.5 * data.z + data.score + data.site.map({"a": -0.5, "b": 0, "c": 1}))
    event_time, censoring_time = np.ceil(rng.exponential(1 / rate)), rng.integers(1, 25, n_rows)
    data = data.assign(time=np.minimum(event_time, censoring_time), status=(event_time <= censoring_time).astype(int))
    return data.assign(exit=data.age + data.time, weight=rng.integers(1, 4, n_rows), family=np.arange(n_rows) // 2)


DATA = simulate_cohort()
OLD, NEW = "~ x + offset(score) + strata(site)", "~ x + z + offset(score) + strata(site)"
NEW_ROWS = pd.DataFrame({"x": 0.5, "z": -0.2, "score": 0.3, "site": ["a", "c"]})


def build_outcome(data=DATA, *, has_entry=False, horizon=5, **options):
    time, entry = (data.exit, data.age) if has_entry else (data.time, None)
    return rc.Survival(time, data.status, entry=entry, horizon=horizon, **options)


def compare_apparent(old=OLD, new=NEW, data=DATA, y=None):
    y = build_outcome(data) if y is None else y
    return rc.compare_estimators(old, new, data, y, validation="apparent", method="wald")


def get_estimates_and_errors(model):
    return model.coefficients[["estimate", "se"]].to_numpy().T.ravel()


def test_strata_and_offset_agree_with_r():
    result = compare_apparent()
    model = pickle.loads(pickle.dumps(result)).models.new
    assert_allclose(get_estimates_and_errors(model), [0.42489659769, 0.36843419529, 0.0973858966, 0.09479386403])
    assert result.likelihood_ratio.statistic == pytest.approx(15.17962037761)
    assert_allclose(model.predict_risk(NEW_ROWS), [0.1462789843, 0.8353042402])
    assert_allclose([result.concordance.old.estimate, result.concordance.new.estimate], [0.7523191095, 0.7645640074])
    expected_survival = {"a": 0.9030466043, "b": 0.7178943614, "c": 0.3125285779}
    assert model.get_baseline_survival().to_dict() == pytest.approx(expected_survival)
    assert "Strata: site. Offset: score." in " ".join(str(result).split())
    assert "Each stratum of site had its own baseline hazard" in result.methods()


def test_delayed_entry_agrees_with_r():
    result = compare_apparent(y=build_outcome(has_entry=True))
    model = result.models.new
    assert_allclose(get_estimates_and_errors(model), [0.41117117951, 0.36192021305, 0.09828228349, 0.09556283599])
    assert result.likelihood_ratio.statistic == pytest.approx(14.55382714428)
    assert_allclose(model.predict_risk(NEW_ROWS, entry=[53, 53]), [0.2327832481, 0.8584919925])
    ratio = (model.get_baseline_survival(58) / model.get_baseline_survival(53))[["a", "c"]]
    predictor = 0.3 + model.coefficients.estimate @ [0.5, -0.2]
    assert_allclose(1 - ratio ** np.exp(predictor), [0.2327832481, 0.8584919925])
    assert "left truncation at entry" in result.methods()
    weighted = compare_apparent(y=build_outcome(has_entry=True, sample_weight=DATA.weight, groups=DATA.family))
    expected = [0.3222075902, 0.3489741387, 0.1101808047, 0.0969414974]
    assert_allclose(get_estimates_and_errors(weighted.models.new), expected)


def test_logistic_offset_agrees_with_r():
    result = compare_apparent("~ offset(score)", "~ offset(score) + z", y=DATA.status)
    assert result.models.old.coefficients.estimate.tolist() == pytest.approx([0.1668586241])
    assert_allclose(get_estimates_and_errors(result.models.new), [0.149886572, 0.2862786803, 0.1427370958, 0.14300423])
    assert result.likelihood_ratio.statistic == pytest.approx(4.0935050388)
    assert result.models.new.predict_risk(NEW_ROWS)[0] == pytest.approx(0.5969158587)


def test_rounding_error_in_entry_and_exit_changes_nothing():
    exact = compare_apparent(y=build_outcome(has_entry=True))
    y = rc.Survival(DATA.age * 0.1 + DATA.time * 0.1, DATA.status, entry=DATA.age * 0.1, horizon=0.5)
    assert_allclose(compare_apparent(y=y).to_frame().estimate, exact.to_frame().estimate, atol=1e-9)


def test_models_that_cannot_use_entry_use_the_time_since_entry():
    data = DATA.assign(risk=1 / (1 + np.exp(1 - DATA.score)))
    models = rc.Fixed("risk"), rc.Fixed("risk", recalibrate="slope")
    with_entry, without = (compare_apparent(*models, data, build_outcome(has_entry=flag)) for flag in (True, False))
    assert with_entry.brier.new.estimate == without.brier.new.estimate
    y = build_outcome(has_entry=True)
    assert compare_apparent(models[1], "~ np.log(-np.log1p(-risk)) + z", data, y).likelihood_ratio is None


def test_supplied_risks_use_the_time_since_entry():
    models = compare_apparent("~ x", "~ x + z").models
    risks = models.old.predict_risk(DATA), models.new.predict_risk(DATA)
    with_entry, without = (rc.idi(build_outcome(has_entry=flag), *risks, added_terms=1) for flag in (True, False))
    assert (with_entry.estimate, with_entry.ci) == (without.estimate, without.ci)


def test_entry_distinguishes_outcomes():
    outcomes = list(rc.outcomes_at(DATA.exit, DATA.status, entry=DATA.age, horizons=[3, 5]).values())
    assert outcomes[0].has_same_follow_up(outcomes[1])
    assert not outcomes[0].has_same_follow_up(build_outcome())
    assert outcomes[1].take([3, 1]).follow_up.entry.tolist() == DATA.age[[3, 1]].tolist()


def test_nesting_accounts_for_offsets_and_strata():
    assert compare_apparent(new="~ x + score + strata(site)").likelihood_ratio.statistic == pytest.approx(0.3120088396)
    assert compare_apparent(new="~ x + z + strata(site)").likelihood_ratio is None
    shifted = compare_apparent(new="~ I(x + (site == 'a')) + z + offset(score + (site == 'b')) + strata(site)")
    assert shifted.likelihood_ratio.statistic == pytest.approx(15.17962037761)
    different = compare_apparent(old="~ x + offset(score)")
    assert different.likelihood_ratio is None
    assert any("different strata" in note for note in different.validation.notes)
    risks = different.models.new.predict_risk(DATA)
    assert different.concordance.new.estimate == pytest.approx(rc.concordance(build_outcome(), risks).estimate)


@pytest.mark.parametrize("has_entry", [False, True])
@pytest.mark.parametrize("scheme", ["optimism", "cv", "held-out"])
def test_concordance_is_within_shared_strata(scheme, has_entry):
    # Without terms or entry, all the rows of a stratum tie, although the strata differ in risk.
    test = simulate_cohort(seed=1)
    validation = (test, build_outcome(test, has_entry=has_entry)) if scheme == "held-out" else scheme
    result = rc.compare_estimators(
        "~ strata(site)", NEW, DATA, build_outcome(has_entry=has_entry), validation=validation
    )
    assert "within strata" in result.concordance.label
    assert result.concordance.old.estimate == pytest.approx(0.5, abs=0.06 if has_entry else 1e-12)
    assert result.auc.old.estimate > 0.58


def test_stratum_of_one_row_is_cross_validated():
    data = DATA.assign(site=DATA.site.mask(DATA.index == DATA.time.idxmax(), "d"))
    result = rc.compare_estimators(OLD, NEW, data, build_outcome(), validation="cv")
    assert np.isfinite(result.brier.ci).all()
    assert any("a missing stratum" in note for note in result.validation.notes)


def test_study_names_the_strata_and_notes_a_stratum_without_events():
    data = DATA.assign(status=DATA.status.mask((DATA.site == "a") & (DATA.time <= 5), 0))
    cohort = data, build_outcome(data)
    study = rc.validate({"plain": "~ x", "by site": "~ x + strata(site)"}, cohort, internal="cv")
    assert "Strata: none (plain); site (by site)." in " ".join(str(study).split())
    assert "a risk of 0" in " ".join(str(study.summary()).split())


def test_pooled_baseline_is_the_mean_by_stratum():
    tables = [DATA.assign(site=DATA.site.mask(DATA.index % 20 == i, "b")) for i in range(3)]
    y = build_outcome(has_entry=True)
    results = [compare_apparent("~ strata(site)", NEW, table, y) for table in tables]
    expected = np.mean([np.log(result.models.old.get_baseline_survival(58)) for result in results], axis=0)
    pooled = rc.pool(results).models
    assert_allclose(np.log(pooled.old.get_baseline_survival(58)), expected)
    assert_allclose(pooled.new.predict_risk(NEW_ROWS, entry=[53, 53]), [0.233, 0.858], atol=0.05)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ x:strata(site)", "must be a whole term"),
        ("~ strata()", "takes one or more columns"),
        ("~ offset(x, z)", "takes one expression"),
        ("~ offset(site)", "must be one number"),
        ("~ offset(1 / (family - 1))", r"infinite in 2 rows \(positions 2, 3\) of X"),
        ("~ offset(infinite)", r"must be finite: correct 1 row \(position 7\)"),
        ("~ offset(10 * age)", "exceeds 100"),
        ("~ offset(x - x.mean())", "depends on the other rows"),
        ("~ strata(site, is_short)", r"last follow-up in strata\(site, is_short\) for \('a', True\)"),
    ],
)
def test_invalid_formulas_are_refused(formula, message):
    with pytest.raises(ValueError, match=message):
        compare_apparent(
            new=formula,
            data=DATA.assign(
                infinite=np.where(DATA.index == 7, np.inf, 0), is_short=(DATA.time < 3) & (DATA.site == "a")
            ),
        )


def test_invalid_outcomes_and_new_rows_are_refused():
    with pytest.raises(ValueError, match=r"1 row \(position 1\); the first has entry=0.3 and time=0.3"):
        rc.Survival([1, 0.1 + 0.2], [1, 0], entry=[0, 0.3])
    with pytest.raises(ValueError, match="needs a Survival outcome"):
        compare_apparent(y=DATA.status)
    with pytest.raises(ValueError, match=r"strata\(site\) in X_test has 'd'"):
        rc.compare_estimators(OLD, NEW, DATA, build_outcome(), validation=(DATA.assign(site="d"), build_outcome()))
    model = compare_apparent(y=build_outcome(has_entry=True)).models.new
    with pytest.raises(ValueError, match="needs an entry"):
        model.predict_risk(NEW_ROWS)
    for entry in (30, 46, 90):
        with pytest.raises(ValueError, match=rf"1 row \(position 0\) of X.*entry={entry} .*from 50 to"):
            model.predict_risk(NEW_ROWS, entry=[entry, 53])
    assert np.isnan(model.predict_risk(NEW_ROWS, entry=[np.nan, 53])).tolist() == [True, False]


def test_held_out_site_uses_the_entry_of_its_own_rows():
    models, is_held_out = {"old": "~ x", "new": "~ x + z"}, DATA.site == "b"
    study = rc.validate(models, (DATA, build_outcome(has_entry=True)), sites="site", internal=None)
    training, test = ((rows, build_outcome(rows, has_entry=True)) for rows in (DATA[~is_held_out], DATA[is_held_out]))
    expected = rc.compare_estimators(*models.values(), *training, validation=test)
    (actual,) = (comparison for key, comparison in study.comparisons.items() if "b" in key)
    assert actual.brier.new.estimate == pytest.approx(expected.brier.new.estimate)


def test_automatic_validation_counts_each_stratum_as_a_term():
    data = DATA.assign(center=np.argsort(np.argsort(DATA.time)) % 30)
    assert rc.compare_estimators("~ x", "~ x + strata(center)", data, build_outcome()).validation.kind == "cv"


def test_strata_within_clusters_are_never_corrected_by_the_bootstrap():
    data = DATA.assign(center=np.argsort(np.argsort(DATA.time)) % 10)
    outcome = rc.Survival(DATA.time, np.arange(len(DATA)) % 3 > 0, horizon=DATA.time.median(), groups=data.center)
    arguments = "~ strata(center)", "~ x + strata(center)", data, outcome
    assert rc.compare_estimators(*arguments).validation.kind == "cv"
    for settings in ({"validation": "optimism"}, {"method": rc.Bootstrap(20)}):
        with pytest.raises(ValueError, match="lies within one cluster of groups"):
            rc.compare_estimators(*arguments, **settings)
