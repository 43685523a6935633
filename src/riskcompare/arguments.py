"""The types of the public options, and validation of scalar arguments and of ``rng``."""

import math
from collections.abc import Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, Literal, Protocol, TypeAliasType, get_args

import numpy as np

from .formatting import format_values

type Adjustment = Literal["fdr_bh", "fdr_by", "holm"]
type Alternative = Literal["two-sided", "greater", "less"]
type BenefitMeasure = Literal["net_benefit", "standardised", "interventions_avoided"]
type BootstrapInterval = Literal["percentile", "bca", "basic", "normal"]
type CensoringModel = Literal["auto", "independent", "risks"]
type ConcordanceEstimator = Literal["harrell", "uno"]
type CutoffRule = Literal["youden", "topleft", "f1"]
type ForestPart = Literal["value", "difference"]
type MarkerTransform = Literal["scale", "rank"]
type Method = Literal["auto", "wald", "bootstrap"]
type NanPolicy = Literal["raise", "omit"]
type OutcomeClass = Literal["events", "nonevents"]
type PlannedMeasure = Literal[
    "auc",
    "concordance",
    "average_precision",
    "youden",
    "category_nri",
    "net_benefit",
    "sensitivity",
    "specificity",
    "ppv",
    "npv",
    "diff_nri",
    "idi",
    "median_improvement",
    "brier",
    "scaled_brier",
]
type RecalibrationMode = Literal["intercept", "slope"]
type Scale = Literal["risk", "score"]
type SurvivalEstimator = Literal["ipcw", "km"]
type ValidationName = Literal["auto", "cv", "apparent", "optimism"]
# Unlike ArrayLike this excludes str, so that a type checker rejects a misspelt option in a union with it.
type TableLike = HasShape | Mapping[Any, Any] | list[Any] | tuple[Any, ...]


class HasShape(Protocol):
    """An array, Series or DataFrame of any library."""

    @property
    def shape(self) -> tuple[int, ...]: ...


class Splitter(Protocol):
    """A cross-validation splitter, as in scikit-learn."""

    def split(self, *args: Any, **kwargs: Any) -> Iterable[tuple[Any, Any]]: ...


def get_choices(option_type: TypeAliasType) -> tuple[str, ...]:
    """Return the values of a ``Literal`` alias, for `check_choice`."""
    return get_args(option_type.__value__)


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} must be one of {format_values(choices)}; got {value!r}.")


def check_number(name: str, value: object) -> float:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    # A float32 0.1 means 0.1, not 0.100000001.
    number = float(str(value)) if isinstance(value, np.float32 | np.float16) else float(value)
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite; got {number}.")
    return number


def check_horizon(value: object) -> float:
    horizon = check_number("horizon", value)
    if horizon < 0:
        raise ValueError(f"horizon cannot be negative; got {horizon:g}.")
    return horizon


def check_proportion(name: str, value: object, *, ends: bool = True) -> float:
    """Validate a number from 0 to 1. The endpoints are allowed only if ``ends`` is true."""
    number = check_number(name, value)
    if 0 < number < 1 or (ends and number in (0, 1)):
        return number
    allowed_range = "from 0 to 1" if ends else "strictly between 0 and 1"
    hint = f" For {number:g}%, pass {number / 100:g}." if 1 < number < 100 else ""
    raise ValueError(f"{name} must be {allowed_range}; got {number:g}.{hint}")


def check_count(name: str, value: object, minimum: int, maximum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number; got {value!r}.")
    if not minimum <= int(value) <= maximum:
        raise ValueError(f"{name} must be from {minimum} to {maximum:,}; got {int(value):,}.")
    return int(value)


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_names(names: object) -> tuple[str, str]:
    if not isinstance(names, tuple | list) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"names must be two strings, as in ('Old', 'New'); got {names!r}.")
    if len(names) != 2 or names[0] == names[1]:
        raise ValueError(f"names must be two different strings, old then new; got {names!r}.")
    return names[0], names[1]


def as_generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a non-negative integer, a numpy Generator or None; got {rng!r}.") from None


def reject_external_fit(name: str, value: object) -> None:
    """Raise TypeError if ``value`` is a model or fit of statsmodels or lifelines."""
    library = type(value).__module__.partition(".")[0]
    if library in ("statsmodels", "lifelines"):
        raise TypeError(
            f"{name} is a {type(value).__name__} from {library}, which this function does not accept. Pass two fitted "
            "logistic or Cox regressions to compare_fitted_models(old, new)."
        )
