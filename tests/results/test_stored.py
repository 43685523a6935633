"""Pickles of every release load completely, and new pickles reference only riskcompare.stored."""

import dataclasses
import io
import lzma
import pickle
import pickletools
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import riskcompare as rc
from riskcompare import stored
from tests import simulated

PICKLE_DIRECTORY = Path(__file__).parents[1] / "data" / "stored"
PAYLOADS_0_1_BY_KIND = pickle.loads((PICKLE_DIRECTORY / "0.1.0-every-kind.pickle").read_bytes())
RELEASE_0_2 = pickle.loads(lzma.decompress((PICKLE_DIRECTORY / "0.2.0.pickle.xz").read_bytes()))
PAYLOADS_0_2 = {name: payload for name, (payload, _) in RELEASE_0_2["cases"].items()}
PAYLOADS_0_1 = [
    *PAYLOADS_0_1_BY_KIND.values(),
    *((PICKLE_DIRECTORY / name).read_bytes() for name in ("0.1.0.pickle", "0.1.0-outcomes.pickle")),
]
X = pd.DataFrame(RELEASE_0_2["X"])
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def find_package_modules(payload):
    texts = (text for _, text, _ in pickletools.genops(payload) if isinstance(text, str))
    return {text for text in texts if re.fullmatch(r"riskcompare[\w.]*", text)}


def get_estimate_rows(result):
    """Return the frame without the test of added terms, which releases before 0.3.0 did not export."""
    frame = result.to_frame()
    return frame[frame.measure != "likelihood_ratio"] if "measure" in frame else frame


def test_release_0_1_results_load():
    for result, estimates in pickle.loads((PICKLE_DIRECTORY / "0.1.0.pickle").read_bytes()):
        assert get_estimate_rows(result).estimate.tolist() == pytest.approx(estimates, nan_ok=True)
        assert "AUC" in str(result)
        for comparison in getattr(result, "comparisons", {"": result}).values():
            assert "0.1.0" in comparison.methods() and "AUC" in comparison.table().index


@pytest.mark.parametrize("kind", PAYLOADS_0_1_BY_KIND)
def test_release_0_1_results_print_tabulate_and_plot(kind):
    result, estimates, expected_text = pickle.loads(PAYLOADS_0_1_BY_KIND[kind])
    if estimates is not None:
        assert get_estimate_rows(result).estimate.tolist() == pytest.approx(estimates, nan_ok=True)
    summary = result.summary() if hasattr(result, "summary") else result
    interval_pattern = r"-?\d\.\d+ \(-?\d\.\d+ to -?\d\.\d+\)"
    assert set(re.findall(interval_pattern, expected_text)) <= set(re.findall(interval_pattern, str(summary)))
    for name in ("table", "methods", "_repr_html_"):
        if callable(getattr(result, name, None)):
            assert len(getattr(result, name)())
    if kind in ("given", "optimism", "study", "explanation", "improvement explanation"):
        assert result.plot().has_data if kind not in ("given", "optimism") else result.plot().axes
        plt.close("all")
    reloaded = pickle.dumps(result)
    assert pickle.loads(reloaded) == result
    assert find_package_modules(reloaded) == {"riskcompare.stored"}


def test_release_0_1_pipelines_and_settings_load():
    study = pickle.loads(PAYLOADS_0_1_BY_KIND["study with estimators"])[0]
    assert study.estimators["picked", "outcome"][0].transform(np.eye(2)).tolist() == [[0], [1]]
    assert isinstance(study.estimators["cleaned", "outcome"][1], rc.BlankOutliers)
    methods = pickle.loads(PAYLOADS_0_1_BY_KIND["chosen"])[0].methods()
    assert all(phrase in methods for phrase in ("1.3 times", "500 resamples", "BCa", "seed 3"))


def test_release_0_1_settings_are_marked_as_legacy():
    assert pickle.loads(PAYLOADS_0_1_BY_KIND["chosen"])[0].settings.has_legacy_rules


def test_pickle_loads_without_prior_import():
    code = "import pickle, sys; print(pickle.loads(sys.stdin.buffer.read())[0])"
    process = subprocess.run(
        [sys.executable, "-c", code], input=PAYLOADS_0_1_BY_KIND["study"], capture_output=True, check=True
    )
    assert b"AUC" in process.stdout


def test_unpickling_loads_the_registry_and_no_optional_dependency():
    y, old, new = simulated.make_cohort(50)
    result = rc.compare_models(y, old, new)
    code = (
        "import pickle, sys, riskcompare; assert 'riskcompare.measures' not in sys.modules;"
        "print(pickle.loads(sys.stdin.buffer.read())[0]); assert not {'pandas', 'sklearn'} & set(sys.modules)"
    )
    payload = pickle.dumps((result, rc.Binary(y), rc.Survival(2 - old, y, horizon=1.7)))
    process = subprocess.run([sys.executable, "-X", "utf8", "-c", code], input=payload, capture_output=True, check=True)
    assert process.stdout.decode().splitlines() == str(result).splitlines()


def test_newer_format_raises(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stored, "FORMAT", stored.FORMAT + 1)
        payload = pickle.dumps(rc.idi(*simulated.make_cohort(50)))
    with pytest.raises(ValueError, match="Upgrade riskcompare"):
        pickle.loads(payload)


def test_release_0_1_outcomes_and_tables_load():
    *outcomes, table = pickle.loads((PICKLE_DIRECTORY / "0.1.0-outcomes.pickle").read_bytes())
    for outcome, risks, auc in outcomes:
        assert rc.auc(outcome, risks, nan_policy="omit").estimate == pytest.approx(auc)
    assert r"95\% CI" in table.to_latex()


def test_frame_and_outcome_pickles_reference_only_stored_module():
    y, old, new = simulated.make_cohort(60)
    result = rc.compare_models(y, old, new)
    for frame in (result.table(), result.to_frame()):
        frame.attrs["source"] = "simulated"
        reloaded = pickle.loads(payload := pickle.dumps(frame))
        assert find_package_modules(payload) == {"riskcompare.stored"}
        assert type(reloaded) is type(frame) and reloaded.equals(frame) and reloaded.attrs == frame.attrs
    for outcome in (rc.Binary(y, prevalence=0.1), rc.Survival(2 - old, y, horizon=1.7)):
        assert find_package_modules(payload := pickle.dumps(outcome)) == {"riskcompare.stored"}
        assert rc.auc(pickle.loads(payload), new) == rc.auc(outcome, new)
    code = "import pickle, sys; print(pickle.loads(sys.stdin.buffer.read()).to_csv())"
    table = pickle.dumps(result.table())
    subprocess.run([sys.executable, "-c", code], input=table, capture_output=True, check=True)


def find_decimals(text):
    return set(re.findall(r"\d\.\d+", text))


def find_stored_objects(root):
    """Return every instance of a stored class that is reachable from root."""
    instances = []

    class Collector(pickle.Pickler):
        def reducer_override(self, value):
            if stored.get_storage_names(type(value)):
                instances.append(value)
            return NotImplemented

    Collector(io.BytesIO()).dump(root)
    return instances


def get_field_names(cls):
    """Return the declared fields of a stored class, or the attributes of a new instance."""
    if dataclasses.is_dataclass(cls):
        return {field.name for field in dataclasses.fields(cls)}
    if issubclass(cls, tuple):
        return set(cls._fields)
    if issubclass(cls, pd.DataFrame):  # its state belongs to pandas
        return set(cls._metadata) - set(pd.DataFrame._metadata)
    factories = {
        "Binary": lambda: cls([0, 1]),
        "Survival": lambda: cls([1, 2], [1, 0], horizon=1),
        "BlankOutliers": lambda: cls().fit(X[["a", "b"]]),
        "DropMissing": lambda: cls().fit(X[["a", "b"]]),
        "NoteText": lambda: cls("text"),
    }
    name = stored.get_storage_names(cls)[0]
    assert name in factories, f"Add a factory for {name!r} to get_field_names."
    return set(vars(factories[name]()))


@pytest.mark.parametrize("name", PAYLOADS_0_2)
def test_release_0_2_objects_keep_their_outputs(name):
    payload, expected = RELEASE_0_2["cases"][name]
    loaded = pickle.loads(payload)
    repickled = pickle.dumps(loaded)
    assert find_package_modules(repickled) == {"riskcompare.stored"}
    for value in (loaded, pickle.loads(repickled)):
        assert find_decimals(expected["text"]) <= find_decimals(str(value))
        for column, numbers in expected.get("numbers", {}).items():
            np.testing.assert_allclose(get_estimate_rows(value)[column].tolist(), numbers, rtol=1e-12)
        if "table" in expected:
            assert find_decimals(expected["table"]) <= find_decimals(value.table().to_csv())
            assert find_decimals(expected["methods"]) <= find_decimals(value.methods())
        if "risks" in expected:
            risks = [model.predict_risk(X[:8]) for model in (value.old, value.new)]
            np.testing.assert_allclose(risks, expected["risks"], rtol=1e-9)
        if "auc" in expected:
            auc = rc.auc(value, X.risk.to_numpy())
            assert [auc.estimate, auc.se] == pytest.approx(expected["auc"])
        if "probabilities" in expected:
            probabilities = value.predict_proba(X[["a", "b"]][:8])
            np.testing.assert_allclose(probabilities, expected["probabilities"])


def test_loaded_objects_have_every_field_and_immutable_mappings():
    roots = [pickle.loads(payload) for payload in (*PAYLOADS_0_1, *PAYLOADS_0_2.values())]
    field_names = {}
    for value in find_stored_objects(roots):
        cls = type(value)
        if isinstance(value, tuple | pd.DataFrame):
            continue
        if cls not in field_names:  # scikit-learn sets feature_names_in_ only for a DataFrame
            field_names[cls] = get_field_names(cls)
        assert set(vars(value)) ^ field_names[cls] <= {"feature_names_in_"}, cls
        if isinstance(value, rc.Comparison | rc.Study | rc.Reclassification):
            assert not any(isinstance(field, dict) for field in vars(value).values()), cls


@pytest.mark.parametrize("name", RELEASE_0_2["fields"])
def test_field_changes_have_a_migration_step(name):
    cls = stored.find_class(name)  # a KeyError means that a storage name changed: restore it
    released = dict.fromkeys(RELEASE_0_2["fields"][name])
    migrated = set(stored.migrate_fields(cls, RELEASE_0_2["format"], released))
    current = get_field_names(cls)
    assert migrated == current, (
        f"{cls.__name__} lost the fields {sorted(migrated - current)} and gained "
        f"{sorted(current - migrated)}. In stored.MIGRATIONS[{stored.FORMAT - 1}], add "
        f"renamed_fields={{{name!r}: {{'old_name': 'new_name'}}}} (None for a removed field) or "
        f"added_fields={{{name!r}: {{'new_name': value}}}}. For an inherited field, use the "
        "storage name of the base class."
    )


def test_renames_apply_simultaneously_and_only_to_older_formats(monkeypatch):
    outcome, interval = rc.Survival([1, 2], [1, 0], horizon=1), rc.Interval(1, 2)
    payload = pickle.dumps((outcome, interval))
    step = stored.Migration(
        renamed_fields={"Interval": {"low": "high", "high": "low"}, "Survival": {"horizon": "old_horizon"}},
        added_fields={"Survival": {"horizon": 7}},
    )
    monkeypatch.setitem(stored.MIGRATIONS, stored.FORMAT, step)
    monkeypatch.setattr(stored, "FORMAT", stored.FORMAT + 1)
    migrated = pickle.loads(payload)
    for loaded_outcome, loaded_interval in (migrated, pickle.loads(pickle.dumps(migrated))):
        assert (loaded_outcome.old_horizon, loaded_outcome.horizon) == (1, 7)
        assert loaded_interval == (2, 1)


class CustomBinary(rc.Binary):
    pass


class CustomBootstrap(rc.Bootstrap):
    pass


def test_user_subclasses_keep_their_type():
    for value in (CustomBinary([0, 1]), CustomBootstrap(100)):
        loaded = pickle.loads(pickle.dumps(value))
        assert type(loaded) is type(value) and repr(loaded) == repr(value)


def test_legacy_class_paths_resolve_to_the_stored_classes():
    for path, names in stored.MIGRATIONS[1].class_paths.items():
        for name in set(names) - {"Key", "_select"}:
            assert pickle.loads(f"c{path}\n{name}\n.".encode()) is stored.find_class(name), (
                f"Pickles of 0.1.0 need {path}.{name}; bind no other object to that name there."
            )


def test_legacy_class_paths_resolve_in_a_new_process():
    paths = stored.MIGRATIONS[1].class_paths
    payloads = [f"c{path}\n{name}\n.".encode() for path in paths for name in paths[path]]
    code = "import pickle, sys; print(len([*map(pickle.loads, pickle.load(sys.stdin.buffer))]))"
    process = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(payloads), capture_output=True, check=True
    )
    assert int(process.stdout) == len(payloads)
