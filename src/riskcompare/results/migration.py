"""Loading of pickles of release 0.1.0 (format 1).

Those pickles name each class by the module that defined it. This module resolves the paths
listed in `stored.MIGRATIONS`, and converts the fields to those of format 2.
"""

import math
import re
import sys
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from .. import results, stored
from .settings import ModelDescription

_CLASS_PATHS = stored.MIGRATIONS[1].class_paths
# Each measure's range, pooling scale and, where it had one, null value.
_PROPORTION_SPEC = (0.0, 1.0, "logit", None)
_MEASURE_SPECS = {
    "youden": (-1.0, 1.0, "identity", None),
    "youden_index": (-1.0, 1.0, "identity", None),
    "scaled_brier": (-math.inf, 1.0, "identity", None),
    "net_benefit": (-math.inf, 1.0, "identity", None),
    "calibration_intercept": (-math.inf, math.inf, "identity", 0.0),
    "calibration_slope": (-math.inf, math.inf, "identity", 1.0),
    "observed_expected": (0.0, math.inf, "log", 1.0),
    **dict.fromkeys(("category_nri", "diff_nri", "idi"), (-2.0, 2.0, "identity", 0.0)),
}
_RULE_BY_PHRASE = {
    "bootstrap": "bootstrap",
    "withheld": "withheld",
    "identical": "identical",
    "adjusted Wald": "adjusted",
    "Agresti-Coull": "proportion",
    "logit ": "logit",
    "log ": "log",
    "none": "none",
}


class _Key(NamedTuple):
    """Key of a result in the ``results`` dict of a format 1 comparison."""

    name: str
    cutoff: int | None = None
    model: str | None = None


def _parse_method(text: str) -> results.MethodRecord:
    """Parse a format 1 method description into a `MethodRecord`."""
    bootstrap_match = re.search(r"(\w+)( stratified)? bootstrap, ([\d,]+)", text)
    is_cross_validated = "corrected t on" in text
    rule: Any = next((rule for phrase, rule in _RULE_BY_PHRASE.items() if phrase in text), "wald")
    return results.MethodRecord(
        rule,
        scheme="cv" if is_cross_validated else "refit" if text.startswith("refit") else "fixed",
        delong="DeLong" in text and "[" not in text,
        uses_t_distribution=bool(re.search(r" t\b", text)),
        skew_adjusted="skew" in text,
        interval=bootstrap_match[1].lower() if bootstrap_match else "",
        n_resamples=int(bootstrap_match[3].replace(",", "")) if bootstrap_match else 0,
        stratified="stratified" in text,
        cutoff_corrected="cut-off corrected" in text,
        censoring="km" if "Kaplan-Meier" in text else "ipcw" if "IPCW" in text else "",
        weighted="weighted" in text,
        clustered="clustered" in text,
    )


def _convert_estimate(_: type, state: dict[str, Any]) -> dict[str, Any]:
    low, high, scale, null = _MEASURE_SPECS.get(state["measure"], _PROPORTION_SPEC)
    if "old" in state:
        low, high, scale, null = low - high, high - low, "identity", 0.0
    measure_fields = {"scale": scale, "null": null, "bounds": results.Interval(low, high)}
    return state | measure_fields | {"how": _parse_method(state["method"])}


def _parse_description(text: str) -> ModelDescription:
    columns = text.removeprefix("unpenalised logistic regression on ")
    return ModelDescription("estimator" if columns == text else "logistic", columns)


def _convert_validation(_: type, state: dict[str, Any]) -> dict[str, Any]:
    models = tuple(map(_parse_description, state["models"]))
    return state | {"models": models, "fold_variance": state["kind"] == "cv"}


def _convert_comparison(_: type, state: dict[str, Any]) -> dict[str, Any]:
    results_by_key, design, cutoffs = state.pop("results"), state["design"], state["cutoffs"]

    def get_pair(name: str, cutoff_index: int | None = None) -> results.Pair[Any]:
        return results.Pair(
            old=results_by_key[_Key(name, cutoff_index, "old")], new=results_by_key[_Key(name, cutoff_index, "new")]
        )

    state |= {key.name: result for key, result in results_by_key.items() if key == _Key(key.name)}
    if state["youden"].new.method_record.cutoff_corrected:
        resamples_rows = design.weighted or design.n_clusters or design.n_censored
        n_resamples = min(max(2_000_000 // design.n, 50), 500) if resamples_rows else 500
        vars(state["settings"]).update(cutoff_resamples=n_resamples, cutoff_shift=1.3)
    classifications = {
        cutoff: results.ClassificationDifference(**vars(get_pair("classification", cutoff_index)))
        for cutoff_index, cutoff in enumerate(cutoffs)
    }
    return state | {
        "net_benefit": {cutoffs[k.cutoff]: v for k, v in results_by_key.items() if k.name == "net_benefit"},
        "classification": results.ClassificationPair(**vars(classifications[cutoffs[0]]), by_cutoff=classifications),
        "calibration": get_pair("calibration"),
        "precision_recall": state["roc"],
    }


def _convert_outcome(cls: Any, state: dict[str, Any]) -> dict[str, Any]:
    if "_columns" not in state:  # a user's subclass, which format 2 stored without a version
        return state
    columns_by_name = {column.name: column for column in state["_columns"]}
    if "_horizon" not in state:
        return {
            "_held": columns_by_name,
            "_found": state["_labels"],
            "_prevalence": state["_prevalence"],
            "labels": state["_nonevent_and_event"],
            "event_is_larger_label": state["_event_is_larger_label"],
        }
    status = np.where(columns_by_name["status"].missing, np.nan, state["_kind"])
    settings = {"horizon": state["_horizon"], "estimator": state["_estimator"]}
    outcome = cls(state["_time"], status, event=0, competing=1, censored=2, **settings)
    columns_by_name |= {c.name: columns_by_name[c.name]._replace(values=c.values) for c in outcome.columns}
    return vars(outcome) | {"_held": columns_by_name}


def _find_global(path: str, name: str) -> Any:
    """Return the object that a format 1 pickle calls ``path.name``."""
    if name not in _CLASS_PATHS.get(path, ()):
        raise AttributeError(f"module {path!r} has no attribute {name!r}")
    return {"Key": _Key, "_select": stored.select_columns}.get(name) or stored.find_class(name)


class _RemovedModuleImporter:
    """Finder and loader of the format 1 module paths that no longer exist, and their parents."""

    def find_spec(self, fullname: str, *_: object) -> ModuleSpec | None:
        if any(f"{path}.".startswith(f"{fullname}.") for path in _CLASS_PATHS):
            return ModuleSpec(fullname, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_find_global, module.__name__)


def install() -> None:
    """Register the importer and converters that ``pickle.load`` needs for format 1."""
    importer = _RemovedModuleImporter()
    sys.meta_path.append(importer)
    for path in _CLASS_PATHS.keys() & sys.modules.keys():
        importer.exec_module(sys.modules[path])
    stored.FORMAT_1_CONVERTERS.update(
        Estimate=_convert_estimate,
        Comparison=_convert_comparison,
        Validation=_convert_validation,
        Settings=lambda _, state: state | {"numpy_version": None},
        Binary=_convert_outcome,
        Survival=_convert_outcome,
    )
