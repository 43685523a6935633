"""Every public function, class and method has a complete numpydoc docstring."""

import dataclasses
import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import Literal, TypeAliasType, get_origin

import pytest

import riskcompare as rc
from riskcompare import arguments
from riskcompare.docstrings import SHARED_TEXT

PUBLIC_OBJECTS = {
    name: value for module in (rc, rc.datasets) for name in module.__all__ if callable(value := getattr(module, name))
}
# The classes that users construct. Every other class is a result or a fitted model.
INPUT_CLASSES = (
    "Binary",
    "BlankOutliers",
    "Bootstrap",
    "CutoffsByGroup",
    "DropMissing",
    "FineGray",
    "PenalisedRegression",
    "Fixed",
    "OperatingPoint",
    "Survival",
)
RESULT_CLASSES = {
    name: value for name, value in PUBLIC_OBJECTS.items() if inspect.isclass(value) and name not in INPUT_CLASSES
}


def get_parameters(function):
    return {name: value for name, value in inspect.signature(function).parameters.items() if name != "self"}


PUBLIC_METHODS = {
    method.__qualname__: method
    for cls in (*RESULT_CLASSES.values(), rc.BlankOutliers, rc.DropMissing)
    for name, method in inspect.getmembers(cls, inspect.isfunction)
    if not name.startswith("_") and method.__module__.startswith("riskcompare") and get_parameters(method)
}
CALLABLES = {name: value for name, value in PUBLIC_OBJECTS.items() if name not in RESULT_CLASSES} | PUBLIC_METHODS


def parse_sections(definition):
    _, *parts = re.split(r"\n(\w+)\n-{4,}\n", definition.__doc__ or "")
    return dict(zip(parts[::2], parts[1::2], strict=True))


def parse_entries(section):
    """Return the text of each entry that has an indented description, by name."""
    return {
        name.strip(" *"): match[0]
        for match in re.finditer(r"^(\S[^:\n]*).*(\n    .+)+", section, re.MULTILINE)
        for name in match[1].split(",")
    }


@pytest.mark.parametrize("name", CALLABLES)
def test_parameters_match_signature(name):
    documented = parse_entries(parse_sections(CALLABLES[name]).get("Parameters", ""))
    assert list(documented) == list(get_parameters(CALLABLES[name]))


@pytest.mark.parametrize("name", CALLABLES)
def test_callable_has_required_sections(name):
    definition = CALLABLES[name]
    sections = parse_sections(definition)
    assert ">>> " in sections["Examples"]
    assert inspect.isclass(definition) or parse_entries(sections["Returns"])
    assert not get_parameters(definition) or parse_entries(sections["Raises"])


@pytest.mark.parametrize("name", RESULT_CLASSES)
def test_result_has_example_and_documents_every_field(name):
    cls = RESULT_CLASSES[name]
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else cls._fields
    documented = {field for base in cls.__mro__ for field in parse_entries(parse_sections(base).get("Attributes", ""))}
    assert {field for field in fields if not field.startswith("_")} <= documented
    assert {"Attributes", "Examples"} <= parse_sections(cls).keys()


@pytest.mark.parametrize("name", CALLABLES)
def test_literal_choices_are_documented(name):
    documented = parse_entries(parse_sections(CALLABLES[name]).get("Parameters", ""))
    for parameter in get_parameters(CALLABLES[name]).values():
        for member in getattr(parameter.annotation, "__args__", [parameter.annotation]):
            if isinstance(member, TypeAliasType) and get_origin(member.__value__) is Literal:
                for choice in arguments.get_choices(member):
                    assert f'"{choice}"' in documented[parameter.name]


def test_no_placeholder_remains():
    assert [name for name, value in (PUBLIC_OBJECTS | PUBLIC_METHODS).items() if "%(" in value.__doc__] == []


def test_every_shared_text_is_used():
    source = "".join(path.read_text(encoding="utf-8") for path in Path(rc.__file__).parent.rglob("*.py"))
    assert [key for key in SHARED_TEXT if f"%({key})s" not in source] == []


def test_import_succeeds_without_docstrings():
    program = "import riskcompare as rc; print(rc.idi.__doc__)"
    process = subprocess.run([sys.executable, "-OO", "-c", program], check=True, capture_output=True, text=True)
    assert process.stdout.strip() == "None"
