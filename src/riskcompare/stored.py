"""The stored format. Pickles name only this module, a storage name, a format number and fields.

Classes can therefore move or be renamed. A renamed, removed or added field needs an entry in
`MIGRATIONS`, under the format of the latest release.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, dataclass_transform

lazy from sklearn.utils import _safe_indexing

type Fields = dict[str, Any]


class Migration(NamedTuple):
    """The step from one format to the next. Keys are storage names, and apply to subclasses."""

    renamed_fields: Mapping[str, Mapping[str, str | None]] = frozendict()  # None removes a field
    added_fields: Mapping[str, Mapping[str, Any]] = frozendict()
    class_paths: Mapping[str, Sequence[str]] = frozendict()  # the globals that its pickles name
    renamed_note_kinds: Mapping[str, str] = frozendict()  # in the kind and topic of a NoteText


FORMAT = 3
MIGRATIONS = {
    # Release 0.1.0. `results.migration` serves these paths and converts the field values.
    1: Migration(
        class_paths={
            "riskcompare.estimators.explain_results": ("Explanation", "ImprovementExplanation", "Labels"),
            "riskcompare.estimators.pipelines": ("_select",),
            "riskcompare.estimators.preprocessing": ("BlankOutliers", "DropMissing"),
            "riskcompare.estimators.study": ("Study",),
            "riskcompare.inference.options": ("Bootstrap",),
            "riskcompare.measures.brier": ("BrierDifference",),
            "riskcompare.measures.calibration": ("Calibration",),
            "riskcompare.measures.calibration_curve": ("CalibrationCurve",),
            "riskcompare.measures.classification": ("Classification",),
            "riskcompare.measures.cutoff": ("CutoffSelection",),
            "riskcompare.measures.net_benefit": ("DecisionCurve",),
            "riskcompare.measures.reclassification": ("Reclassification",),
            "riskcompare.measures.roc": ("RocCurve",),
            "riskcompare.measures.scatter": ("RiskScatter",),
            "riskcompare.report.comparison": ("ClassificationPair", "Comparison", "Key", "Settings", "Validation"),
            "riskcompare.report.journal": ("TextFrame",),
            "riskcompare.results": ("Difference", "Estimate", "HypothesisTest", "Improvement", "Interval", "Pair"),
            "riskcompare.sample.columns": ("Column",),
            "riskcompare.sample.design": ("DesignSummary",),
            "riskcompare.sample.outcomes": ("Binary", "Survival"),
        }
    ),
    # Release 0.2.0.
    2: Migration(
        renamed_fields={
            "Baseline": {"steps": "increments"},
            "Binary": {"_found": "_observed_labels", "_held": "_columns_by_name"},
            "Coding": {
                "labelled": "column_types",
                "shares": "level_proportions",
                "declared": None,
            },
            "DesignSummary": {"n_weightless": "n_zero_weight"},
            "Equation": {
                "errors": "standard_errors",
                "at_centre": "predictor_at_centre",
                "intercept_error": "intercept_standard_error",
            },
            "Estimate": {
                "how": "method_record",
                "method_asked": "requested_method",
                "cutoffs_given": "has_fixed_cutoffs",
            },
            "Explanation": {"_numbers": "_feature_values"},
            "Factor": {"as_labels": "is_categorical"},
            "FittedEstimator": {"troubles": "fit_warnings", "training": "training_fit"},
            "FittedFixed": {
                "given": "spec",
                "own_horizon": "column_horizon",
                "troubles": "fit_warnings",
                "training": "training_fit",
            },
            "FittedRegression": {"troubles": "fit_warnings", "training": "training_fit"},
            "ImprovementExplanation": {"_shares": "_contributions"},
            "Method": {"gated": "requires_nested_test", "t": "uses_t_distribution"},
            "SampleSize": {"as_in_pilot": "uses_pilot_difference"},
            "Study": {"lone": "single_model_comparisons"},
            "Survival": {"_held": "_columns_by_name"},
        },
        added_fields={
            "Baseline": {"time_strata": None, "stratum_weights": None, "has_entry": False},
            "Classification": {"alert_rate": None, "operating_point": None},
            "Comparison": {
                "additional_measures": frozendict(),
                "cause_tests": frozendict(),
                "recalibration_gain": None,
            },
            "FittedRegression": {"hazard_tests": (), "strata": None, "offsets": None, "time_ranges": None},
            "Description": {
                "added": "",
                "efron": True,
                "n_markers": 0,
                "l1_ratio": 1.0,
                "scale": "risk",
                "strata": (),
                "offsets": (),
                "shares_strata": False,
                "imputers": (),
                "tuning": (),
                "fine_gray": False,
                "until_horizon": False,
            },
            "Fixed": {"add": None, "scale": "risk"},
            "FittedFixed": {
                "until_horizon": False,
                "added_encoding": None,
                "coefficient_model": None,
                "recalibration_test": None,
            },
            "HypothesisTest": {"f_statistic": None},
            "Method": {"has_sampling_strata": False},
            "DesignSummary": {"has_entry": False, "n_sampling_strata": None},
            "Estimate": {"second_test": "", "operating_point": None},
            "Study": {"subgroups": frozendict(), "dependent_variables": (), "sites": ()},
            "Settings": {"has_legacy_rules": True, "is_subgroup": False, "declared_held_out": False},
            "Improvement": {"old_cutoffs": None},
        },
        renamed_note_kinds={
            "weightless": "zero_weight",
            "seldom_followed": "low_follow_up_probability",
            "too_optimistic": "in_sample_interval",
            "gain_beyond_chance": "gain_significant",
            "gain_within_chance": "gain_not_significant",
            "stand_in": "surrogate_models",
            "stand_in_trouble": "surrogate_fit_warning",
            "certain_risks": "boundary_risks",
            "certain_and_wrong": "infinite_log_loss",
            "cutoff_favours": "shared_cutoff_bias",
            "nothing_added": "collinear_added_terms",
            "trouble_in_some": "resample_fit_warning",
            "trouble_in_all_rows": "full_fit_warning",
            "seen": "train_test_overlap",
            "cohort_without": "missing_class",
            "lone_in_sample": "single_model_in_sample",
            "imputations_like": "varying_imputations",
            "lacking_in_some": "missing_imputation_interval",
        },
    ),
}
# By storage name: converts the fields of format 1 to those of format 2.
FORMAT_1_CONVERTERS: dict[str, Callable[[Any, Fields], Fields]] = {}

_CLASSES: dict[str, type] = {}
_STORAGE_NAMES: dict[type, str] = {}
_FORMAT_ATTRIBUTE = "_stored_format"  # set by `blank`, and removed by ``__setstate__``


def get_storage_names(cls: type) -> list[str]:
    """Return the storage names of ``cls`` and its stored base classes, most derived first."""
    return [_STORAGE_NAMES[base] for base in cls.__mro__ if base in _STORAGE_NAMES]


def find_class(storage_name: str) -> Any:
    """Return the class with this storage name, importing lazily loaded modules if necessary."""
    for module_name in (".compare", ".results.frames"):  # these load neither scikit-learn nor shap
        if storage_name not in _CLASSES:
            import_module(module_name, __package__)
    if storage_name not in _CLASSES:
        package = import_module(__package__)
        for name in package.__all__:
            getattr(package, name)
    return _CLASSES[storage_name]


def _rename_note_kinds(fields: Fields, renames: Mapping[str, str]) -> Fields:
    """Rename the kind of a ``NoteText``, and the kinds among the "|"-separated parts of its topic."""
    topic = "|".join(renames.get(part, part) for part in fields["topic"].split("|"))
    return fields | {"kind": renames.get(fields["kind"], fields["kind"]), "topic": topic}


def migrate_fields(cls: type, version: int, fields: Fields) -> Fields:
    """Convert the fields of a ``cls`` instance from format ``version`` to `FORMAT`."""
    for step in range(version, FORMAT):
        migration = MIGRATIONS[step]
        for name in get_storage_names(cls):
            if step == 1 and name in FORMAT_1_CONVERTERS:
                fields = FORMAT_1_CONVERTERS[name](cls, fields)
            if name == "NoteText" and fields["topic"]:
                fields = _rename_note_kinds(fields, migration.renamed_note_kinds)
            renames = migration.renamed_fields.get(name, {})
            renamed = {new: v for old, v in fields.items() if (new := renames.get(old, old))}
            fields = {**migration.added_fields.get(name, {}), **renamed}
    return fields


def _resolve_class(reference: str | type, version: int) -> Any:
    if version > FORMAT:
        raise ValueError(
            f"This {reference} was stored in format {version}, by a later riskcompare; this one "
            f"reads formats up to {FORMAT}. Upgrade riskcompare."
        )
    return find_class(reference) if isinstance(reference, str) else reference


def _get_reference(instance: object) -> str | type:
    """Return the storage name of the instance's class or, for a user's subclass, the class."""
    return _STORAGE_NAMES.get(type(instance), type(instance))


# Pickles name `restore`, `blank` and `select_columns`, so these three names must not change.
def restore(reference: str | type, version: int, fields: Fields) -> Any:
    """Construct a stored instance from its fields."""
    cls = _resolve_class(reference, version)
    return cls(**migrate_fields(cls, version, fields))


def blank(reference: str | type, version: int) -> Any:
    """Allocate a stored instance, whose ``__setstate__`` is called next."""
    instance = object.__new__(_resolve_class(reference, version))
    vars(instance)[_FORMAT_ATTRIBUTE] = version
    return instance


def select_columns(X: Any, columns: list[Any]) -> Any:
    """Select ``columns`` of ``X``: the first step of a `with_columns` pipeline."""
    return X[columns] if hasattr(X, "columns") else _safe_indexing(X, columns, axis=1)


def _reduce_to_fields(self: Any) -> tuple[Any, ...]:
    fields = self._asdict() if hasattr(self, "_asdict") else dict(vars(self))
    return restore, (_get_reference(self), FORMAT, fields)


def _reduce_to_state(self: Any) -> tuple[Any, ...]:
    return blank, (_get_reference(self), FORMAT), self.__getstate__()


def stored[T](storage_name: str, *, by_state: bool = False) -> Callable[[type[T]], type[T]]:
    """Return a class decorator that registers the class under ``storage_name``.

    An instance is restored by passing its fields to the constructor or, with ``by_state``, by
    setting its attributes. Format 1 stored every instance as a state.
    """

    def register_class(cls: Any) -> Any:
        inherited_set_state = getattr(cls, "__setstate__", None)

        def set_state(self: Any, state: Fields) -> None:
            fields = migrate_fields(type(self), vars(self).pop(_FORMAT_ATTRIBUTE, 1), state)
            if not by_state:
                self.__init__(**fields)
            elif inherited_set_state:
                inherited_set_state(self, fields)
            else:
                vars(self).update(fields)

        if not get_storage_names(cls):  # a subclass of a stored class inherits both methods
            cls.__reduce__ = _reduce_to_state if by_state else _reduce_to_fields
            cls.__setstate__ = set_state
        _CLASSES[storage_name], _STORAGE_NAMES[cls] = cls, storage_name
        return cls

    return register_class


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False)
def frozen[T](storage_name: str) -> Callable[[type[T]], type[T]]:
    """Return the class decorator of a result: a stored, immutable, keyword-only dataclass."""
    make_dataclass = dataclass(frozen=True, kw_only=True, eq=False, repr=False)
    return lambda cls: stored(storage_name)(make_dataclass(cls))
