"""Protocols that every type of model implements."""

from collections.abc import Sequence
from typing import Any, Protocol

from ..arrays import Floats
from ..data.columns import Column
from ..data.outcomes import Outcome
from ..data.table import Table
from ..messages import Note
from ..regression.fit import Refits
from ..results.settings import ModelDescription


class Refittable(Protocol):
    """A fit that supports batched refitting on resamples. Rows are in design order."""

    @property
    def risks(self) -> Floats:
        """Predicted risks of the training rows."""

    @property
    def fit_warnings(self) -> tuple[Note, ...]: ...

    @property
    def n_terms(self) -> int:
        """Number of estimated coefficients, excluding the intercept."""

    def refit(self, counts: Floats) -> Refits:
        """Return every row's risk under each resample's fit, and the count of each fit warning."""


class FittedModel(Protocol):
    """A stored dataclass. `fit_warnings` and `training_fit` are cleared in public results."""

    @property
    def fit_warnings(self) -> tuple[Note, ...]:
        """Warnings from the fit, such as separation or inestimable terms."""

    @property
    def training_fit(self) -> Refittable | None: ...

    def predict_risk(self, X: Any, horizon: float | None = None) -> Floats:
        """Return each row's risk. For a survival model, ``horizon`` defaults to the outcome's."""


class Model(Protocol):
    """An unfitted model specification. It is picklable, and `fit` does not modify it."""

    @property
    def name(self) -> str:
        """Name of the model in error messages."""

    @property
    def supports_batched_refit(self) -> bool:
        """Whether its fits have `training_fit` and take less time than starting a worker."""

    @property
    def supports_all_horizons(self) -> bool:
        """Whether one fit to a survival outcome predicts risks at any horizon."""

    def describe(self, outcome: Outcome) -> ModelDescription: ...

    def get_required_columns(self, X: Table) -> Sequence[Column]:
        """Return the columns that must have no missing values. Raise if ``X`` lacks one."""

    def check_inputs(self, tables: Sequence[Table], outcome: Outcome) -> tuple[Note, ...]:
        """Raise on target leakage, too many terms or mismatched columns, and return notes.

        Called before any fit, on complete rows. ``tables[0]`` and ``outcome`` are training data.
        """

    def fit(self, X: Table, outcome: Outcome) -> FittedModel:
        """Fit to complete rows, which are in the user's order and may repeat."""
