"""Records of the data, models and options behind a result: the inputs of the methods text."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ..stored import stored
from ..version import __version__


@stored("Description")
class ModelDescription(NamedTuple):
    """Description of a model for the methods text."""

    kind: Literal["logistic", "cox", "fixed", "estimator"]
    text: str  # its columns, its formula or the estimator's name
    refitted: bool = True
    recalibrated: str | None = None  # parameters fitted to a fixed model's risks
    imputers: tuple[str, ...] = ()  # class names of an estimator's refitted imputation steps
    tuning: tuple[str, ...] = ()  # one phrase for each refitted component that selects hyperparameters
    fine_gray: bool = False  # whether it models the subdistribution hazard
    until_horizon: bool = False  # whether it was fitted only to the follow-up until the horizon
    scale: str = "risk"  # or "score", for a fixed model
    strata: tuple[str, ...] = ()  # the arguments of strata()
    offsets: tuple[str, ...] = ()  # the argument of each offset()
    shares_strata: bool = False  # whether all the models have its strata, so that C is within them
    added: str = ""  # the formula of the terms added to a fixed model
    efron: bool = True  # whether a Cox regression has Efron's method for tied times, and not Breslow's
    n_markers: int = 0  # the number of penalised candidates
    l1_ratio: float = 1.0  # of their penalty

    @property
    def terms_text(self) -> str:
        """`text` without the tilde of a formula."""
        return self.text.removeprefix("~").strip()

    @property
    def penalty_name(self) -> str:
        names = {0.0: "a ridge penalty", 1.0: "a lasso penalty"}
        return names.get(self.l1_ratio, f"an elastic-net penalty (L1 ratio {self.l1_ratio:g})")

    @property
    def is_trainable(self) -> bool:
        """Whether its risks depend on the training rows."""
        return self.refitted or self.recalibrated is not None


@stored("DesignSummary")
@dataclass(frozen=True, kw_only=True)
class DesignSummary:
    """Row counts and sampling design of the data behind a result."""

    n: int
    n_events: int
    n_censored: int = 0  # before the horizon
    n_competing: int = 0
    n_omitted: int = 0
    n_zero_weight: int = 0
    n_clusters: int | None = None
    n_sampling_strata: int | None = None
    weighted: bool = False
    prevalence: float | None = None
    horizon: float | None = None
    estimator: str = "ipcw"
    censoring: str = "independent"  # the model used: or "risks", "covariates", or "mixed" over imputations
    has_entry: bool = False  # If True, the horizon starts at a delayed entry, whose scale is that of Cox models.


@stored("Settings")
@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of the call, and the constants that it used."""

    method: str
    confidence_level: float
    cutoff_origin: str  # "given", "event_rate", "yes_no" (a positive test), or a selection rule
    min_change: float
    in_sample: str | None  # "declared", "detected", "fitted", or "fixed_column" if detected in a `Fixed` model
    n_resamples: int
    interval: str
    stratified: bool
    seed: int
    scale: str = "risk"  # or "score": raw markers or points
    old_cutoff_origin: str | None = None  # set if the old model has separate cutoffs
    cutoff_chosen_on: str = "new"  # the model on which the shared cutoff was selected
    added_terms: int | None = None
    declared_held_out: bool = False  # the caller passed in_sample=False
    out_of_fold: bool = False  # the supplied risks are out-of-fold: declared by ``folds``, or detected by 0.2.0
    cutoff_resamples: int = 0  # resamples of the cutoff selection correction; 0 if not applied
    cutoff_shift: float = 0.0  # interval shift, as a multiple of the mean optimism
    is_subgroup: bool = False  # the rows are one level of ``by``; cutoffs were selected on all levels
    n_imputations: int = 0  # number of results combined by `pool`
    has_legacy_rules: bool = False  # stored by 0.1.0 or 0.2.0, whose second tests `methods` describes differently
    version: str = __version__
    numpy_version: str | None = np.__version__  # seeded resamples depend on the NumPy version


@stored("Validation")
@dataclass(frozen=True, kw_only=True)
class Validation:
    """The validation scheme of models that riskcompare fitted, or of risks supplied with ``folds``."""

    kind: str  # "cv", "apparent", "optimism" or "held-out"
    models: tuple[ModelDescription, ModelDescription]
    n_train: int
    n_splits: int = 0
    n_folds: int = 0  # rows divided by the size of a test set
    splitter: str = ""  # the user-supplied splitter, if any
    seed: int | None = None  # of the splits, and of estimators that had none
    fold_variance: bool = False  # standard errors use the between-fold variance, not the rows
    notes: tuple[str, ...] = ()
