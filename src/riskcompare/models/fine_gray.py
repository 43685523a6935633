"""Fine and Gray's regression of the subdistribution hazard, as a variant of `Regression`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, override

from ..arguments import reject_external_fit
from ..arrays import Ints
from ..data.design import Design
from ..data.outcomes import Outcome
from ..data.table import Table
from ..messages import Note
from ..regression.predictor import Family, FineGrayFamily
from ..results.settings import ModelDescription
from ..stored import stored
from .regression import Regression


@stored("FineGray")
@dataclass(frozen=True)
class FineGray:
    """A Fine-Gray regression: a model of the cumulative incidence of the event under competing events.

    Coefficients, standard errors and risks equal those of R's ``cmprsk::crr``, with Breslow's method for ties.
    Without a competing event it is a Cox regression with sandwich errors, and a note says so. The fit is a
    `FittedRegression`, and nested models get a robust Wald test.

    Parameters
    ----------
    formula : str or list of column names
        The terms, as in `compare_estimators`. ``offset()`` is allowed. ``strata()``, a binary outcome and
        ``Survival(entry=)`` are refused when the model is fitted.

    Raises
    ------
    TypeError
        If ``formula`` is neither a formula nor a list.

    References
    ----------
    Fine and Gray (1999). A proportional hazards model for the subdistribution of a competing risk. JASA 94, 496-509.

    Examples
    --------
    >>> import riskcompare as rc
    >>> X = {"age": [3, 1, 2, 0, 2, 1, 0, 1]}
    >>> y = rc.Survival([1, 2, 3, 4, 5, 6, 7, 8], [1, 2, 0, 1, 1, 2, 1, 0], horizon=5, competing=2)
    >>> result = rc.compare_estimators(rc.FineGray([]), rc.FineGray("~ age"), X, y, validation="apparent")
    >>> "subdistribution_hazard_ratio" in result.models.new.coefficients
    True
    """

    formula: str | Sequence[Any]

    def __post_init__(self) -> None:
        reject_external_fit("formula", self.formula)
        if not isinstance(self.formula, str | list | tuple):
            raise TypeError(
                f"formula must be text such as '~ age + sex', or a list of column names; got {self.formula!r}."
            )


class FineGrayRegression(Regression):
    @override
    def _describe_design(self, design: Design) -> ModelDescription:
        return super()._describe_design(design)._replace(fine_gray=True)

    @override
    def _build_families(self, design: Design, strata: Ints | None) -> Sequence[Family]:
        return [FineGrayFamily(design)]

    @override
    def check_inputs(self, tables: Sequence[Table], outcome: Outcome) -> tuple[Note, ...]:
        if outcome.follow_up is None:
            raise ValueError(f"{self.name} is a FineGray model, which needs a Survival outcome; got a binary one.")
        if self.strata:
            raise ValueError(
                f"{self.name} has strata({self.strata[0].name}), which FineGray does not support. Write "
                f"C({self.strata[0].name}), or pass the formula itself for stratified cause-specific Cox models."
            )
        notes = [] if outcome.follow_up.has_competing_events else [Note("no_competing_event", model=self.name)]
        return (*super().check_inputs(tables, outcome), *notes)
