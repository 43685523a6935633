"""The inputs of inference besides the data: the caller's options, and the provenance of the risks."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from ..arguments import (
    Alternative,
    BootstrapInterval,
    Method,
    as_generator,
    check_choice,
    check_count,
    check_flag,
    check_number,
    check_proportion,
    get_choices,
)
from ..docstrings import fill_docstring
from ..parallel import check_n_jobs
from ..results import HypothesisTest
from ..stored import stored

MAX_RESAMPLES = 10_000_000
_ALPHA_DECIMALS = 14  # further digits of a probability are rounding error


@fill_docstring
@stored("Bootstrap")
@dataclass(frozen=True)
class Bootstrap:
    """A value for ``method``: resample rows, or clusters, the same ones for both models.

    Parameters
    ----------
    n_resamples : int, default 2000
        The number of resamples, from 2 to 10 million.
    interval : {"percentile", "bca", "basic", "normal"}
        The p-value inverts this interval, so the two agree.
    stratify : bool
        Keep the number of events fixed. Always done when a prevalence is given.
    rng : int, numpy.random.Generator or None
        By default the ``rng`` of the call, or 0 if it has none, so that the call is repeatable on the same
        numpy. None draws a new seed.
    n_jobs : int, optional
        Threads; results do not depend on it. None uses the CPUs that the process may use, at most
        ``OMP_NUM_THREADS``.

    Raises
    ------
    ValueError
        If ``n_resamples``, ``interval``, ``rng`` or ``n_jobs`` has an invalid value.
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> y, old, new = [1, 0] * 20, [0.5, 0.4] * 20, [0.7, 0.3, 0.5, 0.4] * 10
    >>> rc.idi(y, old, new, method=rc.Bootstrap(1000, interval="bca")).method
    'BCa bootstrap, 1,000 resamples'
    """

    n_resamples: int = 2000
    _: KW_ONLY
    interval: BootstrapInterval = "percentile"
    stratify: bool = False
    rng: Any = field(default=..., hash=False)
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        check_count("n_resamples", self.n_resamples, 2, MAX_RESAMPLES)
        check_choice("interval", self.interval, get_choices(BootstrapInterval))
        check_flag("stratify", self.stratify)
        if self.rng is not ...:
            as_generator(self.rng)
        check_n_jobs(self.n_jobs)


class InferenceOptions(NamedTuple):
    """The caller's validated choices."""

    method: str  # "auto", "wald" or "bootstrap"
    confidence_level: float = 0.95
    alternative: str = "two-sided"
    bootstrap: Bootstrap = Bootstrap()
    seed: int = 0
    null: float | None = None  # overrides the measure's default null value

    @property
    def alpha(self) -> float:
        """The significance level, rounded so that 1 - 0.95 is exactly 0.05."""
        return round(1 - self.confidence_level, _ALPHA_DECIMALS)

    @property
    def tail_probability(self) -> float:
        """The probability beyond each limit of the interval."""
        return self.alpha / 2 if self.alternative == "two-sided" else self.alpha

    def combine_pvalues(self, pvalue_greater: float, pvalue_less: float) -> float:
        """Return the p-value for ``alternative`` from the two one-sided p-values."""
        if self.alternative == "two-sided":
            return min(2 * min(pvalue_greater, pvalue_less), 1.0)
        return pvalue_greater if self.alternative == "greater" else pvalue_less


type ProvenanceSource = Literal["held-out", "in-sample"]


class RiskProvenance(NamedTuple):
    """What is known about the two models that produced the risks."""

    source: ProvenanceSource = "held-out"  # the relation of the evaluated rows to the training rows
    nested_test: HypothesisTest | None = None  # for nested models, the test of the added terms
    fixed_models: tuple[str, ...] = ()  # those of "old" and "new" that ignore the training rows
    # In a study with several comparisons, the old model must have the same corrected values in each.
    shares_old_model: bool = False
    study_has_fixed_model: bool = False

    @property
    def needs_refit_variance(self) -> bool:
        """Whether a difference must also be significant under the refit-inclusive variance."""
        return self.nested_test is None and len(self.fixed_models) < 2


HELD_OUT, IN_SAMPLE = RiskProvenance("held-out"), RiskProvenance("in-sample")


def check_alternative(alternative: object) -> str:
    return check_choice("alternative", alternative, get_choices(Alternative))


def draw_seed(rng: Any) -> int:
    """Return ``rng`` if it is an integer seed, so it can be reported; otherwise draw a seed."""
    if isinstance(rng, int | np.integer) and rng >= 0:
        return int(rng)
    return int(as_generator(rng).integers(2**63))


def check_options(
    method: object, confidence_level: object, alternative: object = "two-sided", seed: int = 0, null: object = None
) -> InferenceOptions:
    level = check_proportion("confidence_level", confidence_level, ends=False)
    checked_alternative = check_alternative(alternative)
    null_value = None if null is None else check_number("null", null)
    if isinstance(method, Bootstrap):
        seed = seed if method.rng is ... else draw_seed(method.rng)
        return InferenceOptions("bootstrap", level, checked_alternative, method, seed, null=null_value)
    if not isinstance(method, str):
        raise TypeError(f"method must be 'auto', 'wald', 'bootstrap' or a Bootstrap(...); got {method!r}.")
    return InferenceOptions(
        check_choice("method", method, get_choices(Method)),
        level,
        checked_alternative,
        seed=seed,
        null=null_value,
    )
