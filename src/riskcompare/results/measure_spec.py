"""The description of a measure, and its lookup by name. `comparison.registry` declares the entries."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:  # With this import, mypy would analyse most of the package as one import cycle.
    MEASURES: dict[str, MeasureSpec]
else:
    lazy from ..comparison.registry import MEASURES

type Requirement = Literal["risks", "follow_up", "cutoffs", "per_cutoff"]


class MeasureSpec(NamedTuple):
    """How one measure is computed and reported.

    Attributes
    ----------
    name : str
        The value in the ``measure`` column of a frame.
    label : str
        The noun phrase used inside a sentence, such as ``"the Brier score"``.
    build_single : callable, optional
        Returns one model's `Measure` from its `Scores` and, if it requires them, its `Cutoffs`.
    build_paired : callable, optional
        Returns the `Measure` of both models from a `PairContext`, or an iterator of (`ResultKey`,
        `Measure`) if there are several. By default, the `PairedDifference` of ``build_single``.
    source : str, optional
        For a measure without builders: the name of the entry whose builders also compute it.
    requirements : tuple of {"risks", "follow_up", "cutoffs", "per_cutoff"}
        It is omitted under ``scale="score"``; it is omitted for a binary outcome; it depends on
        the cut-offs; it has a separate result at each cut-off.
    greater_is_better : bool or None
        None if the optimum is not an extreme, as for a calibration slope.
    axis_group : str or None
        Measures of one group share an axis in the forest plot of differences. By default the
        measure has its own axis; None omits it.
    citation : str
        The full reference, for the methods paragraph.
    is_main : bool
        Whether ``print`` and the default ``table()`` include it.
    has_difference : bool
        Whether a comparison has a difference of this name.
    allows_one_class : bool
        Whether it is defined in a cohort without events, or without non-events.
    statistics : sequence of StatisticSpec
        Those of ``build_single``, if it has no class attribute ``quantities``.
    build_order : int
        Lower values are built first. Measures that need no ranking have 0, to reduce peak memory.
    cv_variance_factor : float or None
        Under cross-validation, the variance of a difference is this multiple of its variance with
        fixed risks. With a test of added terms, or two unfitted models, it only caps the general
        rule, which None selects.
    """

    name: str
    label: str
    build_single: Callable[..., Any] | None = None
    build_paired: Callable[[Any], Any] | None = None
    source: str = ""
    requirements: tuple[Requirement, ...] = ()
    greater_is_better: bool | None = True
    axis_group: str | None = ""
    citation: str = ""
    is_main: bool = False
    has_difference: bool = True
    allows_one_class: bool = False
    statistics: Sequence[Any] = ()
    build_order: int = 2
    cv_variance_factor: float | None = None

    def is_applicable(self, has_follow_up: bool, is_risk_scale: bool = True) -> bool:
        required = self.requirements
        return (has_follow_up or "follow_up" not in required) and (is_risk_scale or "risks" not in required)


def get_measure_spec(name: str) -> MeasureSpec:
    """Return the entry for ``name``, or the defaults for a statistic that has none."""
    return MEASURES.get(name) or MeasureSpec(name, name, axis_group=None)
