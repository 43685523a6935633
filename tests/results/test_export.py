"""`to_dict` gives strict JSON with the documented attributes, for every result class."""

import dataclasses
import doctest
import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import riskcompare as rc
from riskcompare.results import Result
from riskcompare.results.export import get_public_names
from tests import simulated
from tests.results.test_stored import PAYLOADS_0_1, PAYLOADS_0_2, find_stored_objects
from tests.test_docstrings import RESULT_CLASSES, parse_entries, parse_sections

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
Y, OLD, NEW = simulated.make_cohort(80)


def iter_subclasses(cls):
    for subclass in cls.__subclasses__():
        yield subclass
        yield from iter_subclasses(subclass)


# Importing RESULT_CLASSES has loaded every lazily imported module.
CLASSES = {
    cls.__name__: cls
    for cls in iter_subclasses(Result)
    if dataclasses.is_dataclass(cls) and cls.__module__.startswith("riskcompare")
}


def assert_json_types(value):
    assert type(value) in (dict, list, str, int, float, bool, type(None))
    if isinstance(value, dict):
        assert {*map(type, value)} <= {str}
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        assert_json_types(item)


def run_docstring_example(cls):
    """Return the objects that the example of ``cls`` creates, and those of every call that it makes to the package."""
    results = []

    class RecordingPackage:
        def __getattr__(self, name):
            member = getattr(rc, name)
            if not callable(member):
                return member
            return lambda *args, **kwargs: results.append(member(*args, **kwargs)) or results[-1]

    namespace = {"rc": RecordingPackage()}
    for example in doctest.DocTestParser().get_examples(cls.__doc__):
        exec(example.source.replace("import riskcompare as rc", ""), namespace)
    return find_stored_objects(results)


@pytest.fixture(scope="module")
def stored_results():
    """Return one instance of each result class from the pickles of each release."""
    releases = ([*map(pickle.loads, payloads)] for payloads in (PAYLOADS_0_1, PAYLOADS_0_2.values()))
    return [result for release in releases for result in {type(r): r for r in find_stored_objects(release)}.values()]


@pytest.mark.parametrize("name", CLASSES)
def test_every_result_class_exports_strict_json(name, stored_results):
    cls = CLASSES[name]
    instances = [result for result in stored_results if type(result) is cls]
    instances = instances or [result for result in run_docstring_example(cls) if type(result) is cls]
    assert instances
    for instance in instances:
        exported = instance.to_dict()
        assert_json_types(exported)
        assert json.loads(json.dumps(exported, allow_nan=False)) == exported
        assert list(exported) == ["format", "type", *get_public_names(cls)]
        assert (exported["format"], exported["type"]) == (1, name)
        assert all(note.keys() == {"kind", "text"} for note in exported.get("notes", ()))


@pytest.mark.parametrize("name", sorted(CLASSES.keys() & RESULT_CLASSES.keys()))
def test_exported_names_are_the_documented_ones(name):
    entries = {}
    for base in CLASSES[name].__mro__:
        entries |= parse_entries(parse_sections(base).get("Attributes", ""))
    expected = {attribute for attribute, text in entries.items() if "\n    Internal" not in text}
    assert set(get_public_names(CLASSES[name])) == expected


def test_nan_is_null_and_infinity_is_text():
    assert rc.auc(Y, NEW).to_dict()["pvalue"] is None
    classification = rc.classification_metrics([1, 1, 0, 0], [0.9, 0.2, 0.3, 0.1], cutoff=0.5).to_dict()
    assert classification["positive_likelihood_ratio"]["estimate"] == "Infinity"
    assert classification["table"] == {
        "index": ["event", "non-event"],
        "columns": ["positive", "negative"],
        "data": [[1, 1], [0, 2]],
    }
    bounds = rc.calibration(Y, NEW).to_dict()["slope"]["bounds"]
    assert (float(bounds["low"]), float(bounds["high"])) == (-math.inf, math.inf)


def test_notes_have_kind_and_text():
    exported = rc.auc([1, 1, 0, 0, 1], [0.9, 0.2, 0.3, 0.1, np.nan], nan_policy="omit").to_dict()
    assert exported["notes"] == [{"kind": "omitted", "text": "1 row with missing values omitted."}]


def test_tuple_keys_are_nested_and_float_keys_are_text():
    study = rc.compare_many(Y, {"a": OLD, "b": NEW}, reference="a", by=[1, 2] * 40, cutoffs=[0.1, 0.25])
    exported = study.to_dict()
    auc = study.performance["b", "2", "outcome"]["auc"]
    assert exported["performance"]["b"]["2"]["outcome"]["auc"]["ci"] == {"low": auc.ci.low, "high": auc.ci.high}
    comparison = exported["comparisons"]["b"]["all"]["outcome"]
    assert list(comparison["net_benefit"]) == ["0.1", "0.25"]
    assert comparison["n"] == 80 and "scatter" not in comparison and "format" not in comparison


def test_regression_has_coefficients_and_estimator_has_only_its_type():
    X = pd.DataFrame({"a": OLD, "b": NEW})
    result = rc.compare_estimators(["a"], LogisticRegression(), X, Y, validation="apparent")
    models = result.to_dict()["models"]
    assert models["new"] == {"type": "FittedEstimator"}
    restored = pd.DataFrame(**models["old"]["coefficients"])
    assert restored["estimate"].to_dict() == result.models.old.coefficients["estimate"].to_dict()


def test_date_labels_are_text():
    X = pd.DataFrame({"a": OLD[:20], "b": NEW[:20]}, pd.date_range("2020-01-01", periods=20).insert(0, pd.NaT)[:20])
    exported = rc.explain(LogisticRegression().fit(X, [0, 1] * 10), X).to_dict()
    assert exported["values"]["index"][:2] == [None, "2020-01-01 00:00:00"]
