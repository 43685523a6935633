"""Text shared by the public docstrings, and the decorator that inserts it.

A docstring line that consists of ``%(key)s`` is replaced by ``SHARED_TEXT[key]``.
"""

import re
from typing import Any

_PLACEHOLDER = re.compile(r"^%\((\w+)\)s$", re.MULTILINE)

SHARED_TEXT = {
    "y_true": """y_true : array-like, Binary or Survival
    The outcome of each row. `Binary` adds weights, clusters or a prevalence; `Survival` adds censoring.""",
    "risks": """risk_old, risk_new : array-like
    Each model's predicted probability of the event, from 0 to 1.""",
    "scores": """risk_old, risk_new : array-like
    Each model's risks, or any finite scores. A higher value means a higher risk.""",
    "score": """score : array-like
    Risks, or any finite scores. A higher value means a higher risk; the direction is never reversed.""",
    "cutoffs": """cutoffs : float, sequence, dict, CutoffSelection, CutoffsByGroup, OperatingPoint, or str
    The category boundaries, preferably prespecified. A risk equal to a cut-off is in the upper category.
    ``"youden"``, ``"topleft"`` and ``"f1"`` select one cut-off on the new model; intervals then account for the
    selection, unless ``method="wald"``. ``"event_rate"`` is the observed event rate.
    ``{"old": [2, 4], "new": [3, 6]}`` gives each model its own, equally many. The models may then be any finite
    scores, or ordered categoricals with levels as their cut-offs.""",
    "min_change": """min_change : float, default 0
    The change in risk that a row must exceed to count as a move in the diff NRI. 0 gives the continuous NRI.""",
    "scale": """scale : {"risk", "score"}, default "risk"
    ``"score"`` accepts any finite scores and ordered categoricals, where a higher value means a higher risk.
    Only the measures that depend on ranks or categories are then available.""",
    "model_scales": """scale : {"risk", "score"} or dict, default "risk"
    ``"score"`` accepts any finite scores and ordered categoricals, where a higher value means a higher risk.
    Only the measures that depend on ranks or categories are then available. A dict has each model's scale, with the
    keys of a dict of ``cutoffs``. A model with risks keeps its own calibration, Brier score and net benefit.""",
    "in_sample": """in_sample : bool, optional
    Whether the models were fitted to these rows. If so, ``method="auto"`` gives differences no interval
    without ``added_terms``. None detects logistic and Cox fits and forests where possible, and otherwise
    assumes held-out risks. Only False gives an unconditional verdict.""",
    "folds": """folds : array-like, optional
    Declares that the risks are out-of-fold: the label of the test fold in which each row was predicted. With
    repeats, it and the risks have shape (n, repeats); a single column of risks is used in every repeat. The
    result is that of `compare_estimators` for these splits. It requires ``method="auto"``, and excludes
    ``in_sample`` and ``added_terms``.""",
    "added_terms": """added_terms : int, optional
    Declares that the risks come from nested regressions fitted to these rows, and that the new one has this many
    more parameters. Under ``method="auto"``, estimates, intervals and p-values are then corrected for optimism.
    The added terms are tested if the risks determine the likelihood ratio, as those of unpenalised logistic and
    Cox fits do. Otherwise no improvement is claimed without ``likelihood_ratio``.""",
    "likelihood_ratio": """likelihood_ratio : float, optional
    The fitted models' own chi-squared statistic for the added terms, on ``added_terms`` degrees of freedom: for
    Fine-Gray, stratified or other models whose risks do not determine it. Under weights or clusters it must be
    design-based, such as a robust Wald statistic.""",
    "names": """names : (str, str), default ("Old", "New")
    The names of the old and the new model in tables and figures.""",
    "specificity_range": """specificity : (float, float), optional
    Compute the partial area over this range of specificity. As in pROC it is not rescaled: for ``(0.8, 1)``
    it is 0.2 for a perfect score and 0.02 for an uninformative one.""",
    "concordance_estimator": """estimator : {"harrell", "uno"}, default "harrell"
    Harrell's C uses the whole follow-up, whatever the horizon, with the tie rules of R's
    ``survival::concordance``; it depends on the censoring distribution. Uno's C uses the events up to the
    horizon, and weights the pairs to remove that dependence.""",
    "concordance_strata": """strata : array-like, optional
    A label for each row, such as its centre or matched set. Only rows with equal labels are compared, and the
    pairs of all strata are pooled, as with ``strata()`` in R's ``survival::concordance``. For small strata, such
    as matched pairs, also pass the labels as the outcome's `groups`; otherwise the interval is too wide.""",
    "method": """method : {"auto", "wald", "bootstrap"} or Bootstrap, default "auto"
    How intervals and p-values are computed. ``"wald"`` is the large-sample normal approximation, as in R.
    ``"auto"`` adds small-sample corrections. ``"bootstrap"`` is ``Bootstrap()``.""",
    "confidence_level": """confidence_level : float, default 0.95
    The confidence level of the intervals, strictly between 0 and 1.""",
    "alternative": """alternative : {"two-sided", "greater", "less"}, default "two-sided"
    The alternative hypothesis. ``"greater"`` and ``"less"`` test that the true value is above or below
    ``null``, and give a one-sided interval.""",
    "null": """null : float, default 0
    The difference under the null hypothesis; for an NRI or IDI, the total. For non-inferiority with a margin
    of 0.05, where higher is better, pass ``null=-0.05, alternative="greater"``.""",
    "pos_label": """pos_label : object, optional
    The label of the event. Required unless the labels are 0/1 or bool.""",
    "nan_policy": """nan_policy : {"raise", "omit"}, default "raise"
    ``"omit"`` drops each row that has a missing value from all inputs, and reports the number dropped.""",
    "sample_weight": """sample_weight : array-like, optional
    Sampling weights, not frequencies: multiplying them by a constant changes no estimate or standard error.""",
    "groups": """groups : array-like, optional
    Cluster labels, such as the patient of each admission. Standard errors and the bootstrap then use clusters.""",
    "sampling_strata": """sampling_strata : array-like, optional
    Stratum labels of a stratified sample. ``groups``, or else the rows, are the sampling units, and their labels may
    repeat across strata. Variances are those of R's ``survey``, and the bootstrap is Rao and Wu's.""",
    "fitting_rng": """rng : int, numpy.random.Generator or None, default 0
    Seeds the splits, the estimators' unset random states and, unless a `Bootstrap` has its own seed, the
    resamples. None draws a new seed.""",
    "n_jobs": """n_jobs : int, optional
    The number of parallel jobs; results do not depend on it. Classifiers are fitted through joblib, where None
    is one job outside a ``joblib.parallel_config``. For regressions it is the number of threads, as in `Bootstrap`.""",
    "background": """background : DataFrame or array, optional
    The rows that supply the values of absent features, such as the training set. By default ``X``, if it has
    more than one row.""",
    "max_background": """max_background : int, default 100
    A longer background is subsampled to this many rows, evenly spaced by risk. It is also the minimum number
    of feature permutations sampled. A larger value reduces the variance, and takes proportionally longer.""",
    "permutation_rng": """rng : int, numpy.random.Generator or None, default 0
    Seeds the feature permutations. None draws a new seed.""",
    "prediction_X": """X : DataFrame or 2-D array
    The rows to predict. Named columns may be in any order, and other columns are ignored.""",
    "horizon": """horizon : float, optional
    For a survival model, the time by which the event occurs. By default the horizon of the training outcome.""",
    "ax": """ax : matplotlib.axes.Axes, optional
    The axes to draw on. By default, those of a new figure.""",
    "max_features": """max_features : int, default 20
    The maximum number of lines. The features with the smallest values are summed in the last one.""",
    "max_markers": """max_markers : int or None, default 20
    The number of markers to show for an outcome, starting from the smallest p-value. None shows all.""",
    "thresholds_range": """thresholds : (float, float), optional
    The range of thresholds to show. By default, the range in which a model has positive net benefit.""",
    "benefit_measure": """measure : {"net_benefit", "standardised", "interventions_avoided"}, default "net_benefit"
    The scale of the curves; see `DecisionCurve`.""",
    "cohort": """cohort : str, optional
    The name of a cohort or subgroup. By default the first.""",
    "outcome": """outcome : str, optional
    The name of an outcome. Required if the study has several.""",
    "digits": """digits : int, optional
    The number of decimal places. By default 3, or more where a value needs them.""",
    "time_unit": """time_unit : str, optional
    The unit of follow-up: ``"years"`` turns "time 5" into "5 years".""",
    "subjects": """subjects : str
    The plural noun for the rows, such as ``"patients"``.""",
    "notes": """notes : tuple of str
    Messages about the result, such as the number of omitted rows or the reason for a NaN.""",
    "returns_axes": """matplotlib.axes.Axes
    The axes that were drawn on.""",
    "returns_risks": """numpy.ndarray
    Each row's predicted probability of the event.""",
    "returns_difference": """Difference
    New minus old, with its interval and p-value. ``old`` and ``new`` hold each model's estimate.""",
    "returns_improvement": """Improvement
    The total, with its interval and p-value. ``events`` and ``nonevents`` hold its two components.""",
    "input_errors": """ValueError
    If an option has an invalid value, the inputs differ in length, a risk or score is out of range, a value is
    missing under ``nan_policy="raise"``, or the outcome lacks events or non-events.""",
    "type_error": """TypeError
    If an argument has the wrong type.""",
    "prediction_error": """ValueError
    If ``X`` lacks a column that the model requires, or ``horizon`` is invalid for the model.""",
    "text_errors": """TypeError, ValueError
    If ``time_unit`` or ``subjects`` is not a non-empty string.""",
    "import_error": """ImportError
    If matplotlib, from the ``plot`` extra, is not installed.""",
    "example_risks": """>>> import riskcompare as rc
>>> y = [1, 1, 1, 1, 0, 0, 0, 0]
>>> old = [0.6, 0.4, 0.3, 0.2, 0.5, 0.3, 0.2, 0.1]
>>> new = [0.8, 0.6, 0.5, 0.2, 0.4, 0.3, 0.1, 0.1]""",
    "example_data": """>>> import riskcompare as rc
>>> data = rc.datasets.load_leukemia()
>>> X, y = data[["wbc", "nodes", "consolidation"]], data["died"]""",
    "example_screen": """>>> import riskcompare as rc
>>> data = rc.datasets.load_leukemia()
>>> screen = rc.screen_markers(["wbc"], ["nodes", "consolidation"], data, data["died"])""",
    "example_axes": """>>> from matplotlib.figure import Figure
>>> ax = Figure().subplots()""",
}


def expand_placeholders(docstring: str) -> str:
    """Return the dedented ``docstring`` with each placeholder replaced by its shared text."""
    return _PLACEHOLDER.sub(lambda match: SHARED_TEXT[match[1]], docstring)


def fill_docstring[T: Any](definition: T) -> T:
    """Expand the placeholders in the docstring of a function or class. Under ``python -OO`` there is none."""
    if definition.__doc__:
        definition.__doc__ = expand_placeholders(definition.__doc__)
    return definition
