"""scikit-learn scorers for the one-model measures of the registry."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import metrics
from sklearn.utils.metadata_routing import MetadataRequest

from ..arguments import check_choice, check_horizon, check_proportion
from ..arrays import ignore_float_errors
from ..cutoffs.selection import make_in_sample_selector
from ..data.outcomes import Binary, Outcome
from ..data.survival import Survival
from ..data.table import read_table
from ..data.validation import check_score_set
from ..docstrings import fill_docstring
from ..formatting import format_values
from ..measures.calibration_curve import DISTANCES, compute_distance_values
from ..models.estimator import is_survival_estimator, predict_absolute_risks
from ..results.measure_spec import MEASURES, MeasureSpec
from .registry import ComparisonSpec, PairContext

_DISTANCE_NAMES = [statistic.measure for statistic in DISTANCES]
# The loss of each statistic whose optimum is not an extreme. A ratio of 2 is as far from 1 as a ratio of 1/2.
_CALIBRATION_LOSSES: dict[str, Callable[[float], float]] = {
    "calibration_intercept": abs,
    "calibration_slope": lambda slope: abs(slope - 1),
    "observed_expected": lambda ratio: abs(np.log(ratio)),
    **dict.fromkeys(_DISTANCE_NAMES, abs),
}


def _get_scorable_specs() -> dict[str, MeasureSpec]:
    """Return the entry of each one-model statistic that has an optimum, with the ``source`` that computes it."""
    specs = {
        name: entry._replace(source=entry.source or name)
        for name, entry in MEASURES.items()
        if entry.greater_is_better is not None and (entry.build_single or entry.source)
    }
    return specs | dict.fromkeys(_CALIBRATION_LOSSES, MEASURES["calibration"]._replace(source="calibration"))


@ignore_float_errors
def _compute_score(outcome: Outcome, predictions: ArrayLike, name: str, cutoff: float | None) -> float:
    spec = _get_scorable_specs()[name]
    score_set = check_score_set(outcome, {"y_pred": predictions}, None, "raise", risks="risks" in spec.requirements)
    # Some statistics, such as net benefit, have only a paired builder. So the model is paired with itself.
    score_pair = score_set.make_pair("y_pred", "y_pred")
    if name in _DISTANCE_NAMES:
        value = compute_distance_values(score_pair.new)[_DISTANCE_NAMES.index(name)]
    else:
        comparison_spec = ComparisonSpec(("old", "new"), () if cutoff is None else (cutoff,))
        context = PairContext(score_pair, comparison_spec, make_in_sample_selector())
        value = next(
            measure.compute_estimate()[i]
            for _, measure in context.iter_paired_measures(MEASURES[spec.source])
            for i, statistic in enumerate(measure.quantities)
            if statistic.measure == name and not statistic.is_difference
        )
    if name in _CALIBRATION_LOSSES:
        return -float(_CALIBRATION_LOSSES[name](value))
    return float(value if spec.greater_is_better else -value)


# A pickled search names this class, so it must not be moved or renamed.
@dataclass
class Scorer:
    """The result of `make_scorer`.

    It is not one of scikit-learn's scorers for two reasons. Those cannot call ``predict_survival_function``, and
    when several are used together they share one column of ``predict_proba``, whatever their ``pos_label``.
    """

    name: str
    cutoff: float | None
    horizon: float | None
    pos_label: object
    weight_request: bool | str | None = True

    def __call__(self, estimator: Any, X: Any, y_true: Any, *, sample_weight: ArrayLike | None = None) -> float:
        # scikit-learn pairs rows by position, so the weights' index is dropped.
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if self.horizon is not None:
            return self._score_survival_estimator(estimator, X, np.asarray(y_true), self.horizon, weights)

        def score_predictions(labels: ArrayLike, predictions: ArrayLike, pos_label: object) -> float:
            outcome = Binary(labels, pos_label=pos_label, sample_weight=weights)
            return _compute_score(outcome, predictions, self.name, self.cutoff)

        is_rank_based = not _get_scorable_specs()[self.name].requirements
        methods = ("predict_proba", "decision_function") if is_rank_based else "predict_proba"
        scorer = metrics.make_scorer(score_predictions, response_method=methods, pos_label=self.pos_label)
        return float(scorer(estimator, X, y_true))

    def _score_survival_estimator(self, estimator: Any, X: Any, target: Any, horizon: float, weights: Any) -> float:
        field_names = list(target.dtype.names or ())
        if len(field_names) != 2 or target.dtype[0].kind != "b" or not is_survival_estimator(estimator):
            raise TypeError(
                f"horizon={horizon:g} requires an estimator with predict_survival_function, and y as a structured "
                f"array of a boolean event indicator and a time; got {type(estimator).__name__} and {target.dtype}."
            )
        status, time = (target[field_name] for field_name in field_names)
        # Censoring weights that depended on a candidate's risks would make the candidates' scores incomparable.
        outcome = Survival(time, status, horizon=horizon, censoring="independent", sample_weight=weights)
        risks = predict_absolute_risks([estimator], read_table("X", X), horizon)
        return _compute_score(outcome, risks, self.name, self.cutoff)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Set whether metadata routing passes ``sample_weight``, or its alias. By default it does."""
        self.weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=self)
        request.score.add_request(param="sample_weight", alias=self.weight_request)
        return request

    def _accept_sample_weight(self) -> bool:  # A search with several scorers calls this on each.
        return True


@fill_docstring
def make_scorer(
    name: str, *, cutoff: float | None = None, horizon: float | None = None, pos_label: object = None
) -> Scorer:
    """Return a scikit-learn scorer for one model's value of a measure. Greater is always better.

    The scorer computes no interval. It takes ``sample_weight``, also through metadata routing.

    Parameters
    ----------
    name : str
        A name from the ``measure`` column of `Study.to_frame`, or ``"scaled_brier"`` or ``"net_benefit"``. A measure
        for which lower is better, such as ``"brier"`` or ``"ici"``, is negated. ``"calibration_intercept"`` scores
        ``-|intercept|``, ``"calibration_slope"`` scores ``-|slope - 1|``, and ``"observed_expected"`` scores
        ``-|log(ratio)|``.
    cutoff : float, optional
        The risk at or above which a row is positive. Required by the measures that depend on a cut-off, such as
        ``"net_benefit"`` and ``"sensitivity"``, and refused by the others.
    horizon : float, optional
        Scores a survival estimator by its risks at this time, from ``predict_survival_function``. ``y`` is then a
        structured array of event indicator and time, as in scikit-survival. Censoring weights are from each test
        fold's reverse Kaplan-Meier curve. Required by ``"concordance"``.
    %(pos_label)s

    Returns
    -------
    callable
        ``scorer(estimator, X, y)``, for the ``scoring`` parameter of scikit-learn. It can be pickled.

    Raises
    ------
    ValueError
        If ``name`` is unknown, or an option is missing, out of range or not applicable.
    %(type_error)s

    Examples
    --------
    %(example_data)s
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.model_selection import cross_val_score
    >>> scorer = rc.make_scorer("net_benefit", cutoff=0.5)
    >>> cross_val_score(LogisticRegression(), X, y, scoring=scorer).shape
    (5,)
    """
    specs = _get_scorable_specs()
    if isinstance(name, str) and name not in specs:  # `check_choice` would list only the first choices.
        raise ValueError(f"name must be one of {format_values(specs, len(specs))}; got {name!r}.")
    requirements = specs[check_choice("name", name, specs)].requirements
    if ("cutoffs" in requirements) != (cutoff is not None):
        problem = "requires a cutoff, a risk from 0 to 1" if cutoff is None else "takes no cutoff"
        raise ValueError(f"name={name!r} {problem}; got cutoff={cutoff!r}.")
    cutoff = None if cutoff is None else check_proportion("cutoff", cutoff)
    if horizon is not None and pos_label is not None:
        raise ValueError(f"pos_label={pos_label!r} applies to class labels, and horizon={horizon!r} to follow-up.")
    if horizon is None and "follow_up" in requirements:
        raise ValueError(f"name={name!r} requires a survival estimator and a horizon; got horizon=None.")
    return Scorer(name, cutoff, None if horizon is None else check_horizon(horizon), pos_label)
