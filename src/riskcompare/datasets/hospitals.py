"""Simulated hospital admissions, shaped like a multi-cohort validation study."""

from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from ..arguments import as_generator
from ..arrays import Floats

_DAYS = (0, 3, 5, 7, 10, 14)  # Follow-up ends on the last day.
_CENSORED, _EVENT, _DISCHARGED = 0, 1, 2
_OUTLIER_FRACTION = 0.003


class _CohortSpec(NamedTuple):
    n: int
    death_incidence: tuple[float, ...]  # cumulative incidence on each of _DAYS
    critical_incidence: tuple[float, ...]  # the same, before deaths are added
    severity_shift: float  # shift in the mean latent severity, in standard deviations
    assay_shift: float  # laboratory calibration shift, in standard deviations
    missing_rate_factor: float  # multiplier of the missing rate


_COHORTS = {
    "development": _CohortSpec(1514, (0, 0.026, 0.055, 0.085, 0.121, 0.15), (0, 0.21, 0.26, 0.29, 0.31, 0.33), 0, 0, 1),
    "other hospitals": _CohortSpec(
        2201, (0, 0.061, 0.115, 0.165, 0.224, 0.27), (0, 0.17, 0.22, 0.25, 0.27, 0.3), 0.3, 0.2, 1.2
    ),
    "prospective": _CohortSpec(
        175, (0, 0.011, 0.025, 0.04, 0.054, 0.07), (0, 0.14, 0.16, 0.17, 0.18, 0.19), -0.4, 0, 0.8
    ),
    "prospective, other hospitals": _CohortSpec(
        208, (0, 0.014, 0.035, 0.055, 0.08, 0.1), (0, 0.16, 0.17, 0.18, 0.19, 0.2), -0.3, 0.2, 1
    ),
}


class _MeasurementSpec(NamedTuple):
    median: float
    log_sd: float  # standard deviation of the logarithm
    loading: float  # correlation with latent severity
    missing_rate: float
    decimals: int
    is_laboratory: bool = True


_MEASUREMENTS = {
    "respiratory_rate": _MeasurementSpec(20, 0.2, 0.4, 0.01, 0, is_laboratory=False),
    "heart_rate": _MeasurementSpec(88, 0.17, 0, 0.01, 0, is_laboratory=False),
    "systolic_pressure": _MeasurementSpec(128, 0.15, 0, 0.01, 0, is_laboratory=False),
    "bmi": _MeasurementSpec(28, 0.2, 0, 0.1, 1, is_laboratory=False),
    "crp": _MeasurementSpec(95, 0.8, 0.5, 0.18, 1),
    "ldh": _MeasurementSpec(400, 0.4, 0.5, 0.2, 0),
    "anion_gap": _MeasurementSpec(12, 0.22, 0.1, 0.04, 1),
    "glucose": _MeasurementSpec(125, 0.3, 0.1, 0.03, 0),
    "sodium": _MeasurementSpec(138, 0.03, 0, 0.03, 0),
    "potassium": _MeasurementSpec(4.2, 0.12, 0, 0.04, 1),
    "haemoglobin": _MeasurementSpec(13, 0.14, 0, 0.03, 1),
    "platelets": _MeasurementSpec(210, 0.38, 0, 0.03, 0),
    "ferritin": _MeasurementSpec(700, 0.9, 0.3, 0.36, 0),
    "d_dimer": _MeasurementSpec(1.4, 0.8, 0.3, 0.45, 2),
    "interleukin_6": _MeasurementSpec(65, 0.9, 0.3, 0.75, 1),
}


def _assign_event_times(score: Floats, incidence: tuple[float, ...]) -> Floats:
    """Return event times that follow `incidence`, highest `score` first; inf for non-events."""
    rank_fraction = (np.argsort(np.argsort(-score)) + 0.5) / len(score)
    return _round_up_to_tenths(np.interp(rank_fraction, incidence, _DAYS, right=np.inf))


def _round_up_to_tenths(days: Floats) -> Floats:
    return np.ceil(10 * days) / 10


def _simulate_outcomes(
    z: dict[str, Floats], severity: Floats, cohort: _CohortSpec, rng: np.random.Generator
) -> dict[str, Any]:
    """Simulate follow-up columns from the true standardised feature values `z`."""
    # The absolute-value terms give U-shaped effects, which a linear model cannot fit.
    shared_score = 0.6 * z["crp"] + 0.7 * z["ldh"] + rng.logistic(size=cohort.n)
    death_score = shared_score + 1.1 * z["age"] + 1.7 * np.abs(z["anion_gap"])
    critical_score = shared_score + 1.5 * (z["respiratory_rate"] > 0.5) + 1.3 * np.abs(z["glucose"])
    death = _assign_event_times(death_score, cohort.death_incidence)
    critical = np.minimum(_assign_event_times(critical_score, cohort.critical_incidence), death)

    length_of_stay = rng.gamma(3, 2, cohort.n) * np.exp(0.2 * severity)
    discharge = _round_up_to_tenths(length_of_stay + np.where(np.isfinite(critical), critical, 0))
    discharge[np.isfinite(death)] = np.inf
    columns: dict[str, Any] = {}
    for name, event in (("death", death), ("critical", critical)):
        time = np.minimum(np.minimum(event, discharge), _DAYS[-1])
        columns[f"{name}_time"] = time
        columns[f"{name}_status"] = np.select([time == event, time == discharge], [_EVENT, _DISCHARGED], _CENSORED)
    return columns


def _simulate_measurement(
    z: Floats, measurement: _MeasurementSpec, cohort: _CohortSpec, rng: np.random.Generator
) -> Floats:
    """Return recorded values of `z`, with assay shift, outliers, missing values and rounding."""
    values = measurement.median * np.exp(measurement.log_sd * (z + cohort.assay_shift * measurement.is_laboratory))
    is_outlier = rng.random(cohort.n) < _OUTLIER_FRACTION
    values[is_outlier] *= rng.choice([0.1, 10, 100], is_outlier.sum())  # a misplaced decimal point
    values[rng.random(cohort.n) < measurement.missing_rate * cohort.missing_rate_factor] = np.nan
    return values.round(measurement.decimals)


def _simulate_admissions(cohort: _CohortSpec, rng: np.random.Generator) -> dict[str, Any]:
    severity = rng.normal(cohort.severity_shift, size=cohort.n)
    age = rng.normal(63 + 8 * cohort.severity_shift, 15, cohort.n).clip(18, 100).round()
    columns: dict[str, Any] = {
        "age": age,
        "male": rng.binomial(1, 0.57, cohort.n),
        "asthma": rng.binomial(1, 0.06, cohort.n),
    }
    z = {"age": (age - 63) / 15}
    for name, measurement in _MEASUREMENTS.items():
        residual = rng.normal(size=cohort.n)
        z[name] = measurement.loading * severity + np.sqrt(1 - measurement.loading**2) * residual
        columns[name] = _simulate_measurement(z[name], measurement, cohort, rng)
    return columns | _simulate_outcomes(z, severity, cohort, rng)


def make_hospital_cohorts(*, rng: Any = 0) -> dict[str, pd.DataFrame]:
    """Four cohorts of **simulated** hospital admissions. No row is a real patient.

    The cohort sizes, and roughly the event rates, are those of Vaid et al. (2020, doi:10.2196/24018).
    Everything else is invented, so no result on these data says anything about that study, or about any
    disease.

    The true predictors are

    - of death: ``age``, ``crp``, ``ldh`` and ``anion_gap`` (both high and low values);
    - of a critical event: ``crp``, ``ldh``, ``respiratory_rate`` (a step, near 22) and
      ``glucose`` (both high and low values). Death is a critical event too, so its predictors
      have a small effect.

    ``ferritin``, ``d_dimer`` and ``interleukin_6`` have no effect but are correlated with the predictors, and
    are typically over 30% missing. The other nine features are noise. About 3 measurements in 1,000 have a
    misplaced decimal point. The cohorts differ in age, illness, laboratory calibration, missing values and
    baseline risk.

    Parameters
    ----------
    rng : int, numpy.random.Generator or None, default 0
        Seeds the simulation. None draws a new seed.

    Returns
    -------
    dict of pandas.DataFrame
        ``"development"`` (1,514 rows), ``"other hospitals"`` (2,201), ``"prospective"`` (175)
        and ``"prospective, other hospitals"`` (208). Each has 18 numeric admission features,
        then ``death_time``, ``death_status``, ``critical_time`` and ``critical_status``. Times
        are in days. Status 1 is the event, 2 is discharge (a competing event), and 0 is still
        in hospital when follow-up ends, on day 14.

    Raises
    ------
    TypeError, ValueError
        If ``rng`` is not a non-negative integer, a Generator or None.

    Examples
    --------
    >>> import riskcompare as rc
    >>> development = rc.datasets.make_hospital_cohorts()["development"]
    >>> development.shape
    (1514, 22)
    >>> int(development.eval("death_status == 1 and death_time <= 10").sum())
    183
    """
    seed = as_generator(rng).integers(2**63)
    # Use a separate stream, so that user draws with the same seed are independent of the data.
    generator = np.random.default_rng(seed)
    return {name: pd.DataFrame(_simulate_admissions(cohort, generator)) for name, cohort in _COHORTS.items()}
