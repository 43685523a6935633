"""Checks that the imputations' results come from the same analysis."""

from collections.abc import Sequence
from dataclasses import fields, replace
from statistics import mean, median_low, mode
from typing import Any

from ..results import DesignSummary, Estimate, Settings, Validation

# Fields that depend on the seed, the data or the installation. The mode is reported.
_VARIABLE_FIELDS = {
    Settings: ("seed", "version", "numpy_version", "cutoff_resamples", "cutoff_shift", "has_legacy_rules"),
    DesignSummary: (),
    Validation: ("notes", "seed"),
}
_OUTCOME_FIELDS = ("n_events", "n_censored", "n_competing")  # which may itself be imputed
_SUBGROUP_FIELDS = ("n", "n_clusters", "n_sampling_strata", "prevalence")  # where ``by`` is imputed
# (default, detected) values. The detected value is reported if any imputation has it.
_DETECTED_FIELDS = {
    "in_sample": (None, "detected"),
}
_FIELD_LABELS = {
    "n": "the number of rows",
    "n_omitted": "the number of omitted rows",
    "n_train": "the number of training rows",
    "requested_method": "method",
    "cutoff_origin": "cutoffs",
    "kind": "validation",
    "label": "the measure",
}


def require_same(name: str, values: Sequence[Any]) -> Any:
    """Return the common value, or raise ValueError if ``values`` differ."""
    for i, value in enumerate(values):
        if value != values[0]:
            raise ValueError(
                f"results[0] and results[{i}] differ in {_FIELD_LABELS.get(name, name)}: "
                f"{values[0]!r} and {value!r}. pool takes the same analysis of each imputed data "
                "set, with the same rows and arguments; only seeds may differ."
            )
    return values[0]


def collect_attribute(results: Sequence[Any], name: str) -> list[Any]:
    return [getattr(result, name) for result in results]


def merge_records[Record: (DesignSummary, Settings, Validation)](
    records: Sequence[Record], *, of_subgroup: bool = False
) -> Record:
    """Return the settings, design summary or validation record of the pooled result."""
    first, pooled_values = records[0], {}
    for name in (field.name for field in fields(first)):
        values = collect_attribute(records, name)
        if name in _VARIABLE_FIELDS[type(first)] or (name == "n_resamples" and _is_resample_count_adaptive(first)):
            pooled_values[name] = mode(values)
        elif of_subgroup and name in _SUBGROUP_FIELDS and None not in values:
            pooled_values[name] = median_low(values)
        elif name in _OUTCOME_FIELDS:
            pooled_values[name] = round(mean(values))
        elif name == "censoring" and set(values) == {"independent", "risks"}:
            pooled_values[name] = "mixed"
        elif name in _DETECTED_FIELDS and set(values) == set(_DETECTED_FIELDS[name]):
            pooled_values[name] = _DETECTED_FIELDS[name][1]
        else:
            require_same(name, values)
    return replace(first, **pooled_values)


def _is_resample_count_adaptive(settings: Any) -> bool:
    """Return whether ``n_resamples`` depends on the data, as it does for ``method="auto"``."""
    return bool(settings.method == "auto")


def require_same_analysis(estimates: Sequence[Estimate]) -> None:
    for name in ("label", "confidence_level", "alternative", "null", "bounds"):
        require_same(name, collect_attribute(estimates, name))
    require_same("requested_method", collect_attribute(estimates, "requested_method"))
    require_same("whether cutoffs were given", collect_attribute(estimates, "has_fixed_cutoffs"))
    if estimates[0].has_fixed_cutoffs:
        require_same("cutoffs", collect_attribute(estimates, "cutoffs"))
        require_same("the old model's cutoffs", [getattr(estimate, "old_cutoffs", None) for estimate in estimates])
    method_records = collect_attribute(estimates, "method_record")
    if estimates[0].requested_method == "bootstrap" and all(
        method_record.rule == "bootstrap" for method_record in method_records
    ):
        for name in ("n_resamples", "interval", "stratified"):
            require_same(name, collect_attribute(method_records, name))
    if {"cv", "optimism"} & set(schemes := collect_attribute(method_records, "scheme")):
        active_schemes = [
            method_record.scheme
            for method_record in method_records
            if method_record.rule not in ("none", "identical", "withheld")
        ]
        if len(active_schemes) == len(schemes):
            require_same("validation", schemes)
