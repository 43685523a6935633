"""Models on different scales: a score beside a model that gives risks. Each has cut-offs on its own scale."""

from collections.abc import Collection, Mapping
from typing import Any

from ..arguments import Scale, check_choice, get_choices
from ..cutoffs.selection import PairRule, Rule, parse_cutoffs, parse_entry_rule, parse_rule
from ..data.scores import ScorePair
from ..formatting import format_values

SIDES = ("old", "new")


def check_model_keys(name: str, values: Mapping[Any, Any], models: Collection[str]) -> dict[str, Any]:
    """Return ``values`` in the order of ``models``, which must be its keys."""
    if set(map(str, values)) != set(models):
        raise ValueError(
            f"A dict of {name} needs an entry for each model, {format_values(models)}; got "
            f"{format_values(values) or 'none'}."
        )
    by_model = {str(model): value for model, value in values.items()}
    return {model: by_model[model] for model in models}


def read_scales(
    scale: object, models: Collection[str], min_change: float, added_terms: object = None
) -> dict[str, str]:
    """Return the scale of each of ``models``, from one scale or a dict by model."""
    if isinstance(scale, Mapping):
        entries = check_model_keys("scale", scale, models).items()
        scales = {model: check_choice(f"scale[{model!r}]", value, get_choices(Scale)) for model, value in entries}
    else:
        scales = dict.fromkeys(models, check_choice("scale", scale, get_choices(Scale)))
    if min_change and "score" in scales.values():
        raise ValueError(f"min_change is a change in risk, so scale='score' cannot take it; got {min_change:g}.")
    if added_terms is not None and len(set(scales.values())) > 1:
        raise ValueError(f"added_terms={added_terms!r} requires nested models on one scale; got scale={scale!r}.")
    return scales


def get_scale_fields(old_scale: str, new_scale: str) -> dict[str, Any]:
    """Return the ``scale`` and the ``risk_model`` of a `ComparisonSpec`."""
    if old_scale == new_scale:
        return {"scale": old_scale}
    return {"scale": "score", "risk_model": "old" if old_scale == "risk" else "new"}


def _make_shared_cutoff_error(name: str, cutoffs: object, models: Collection[str]) -> ValueError:
    return ValueError(
        f"A score and a risk cannot share a cut-off, so {name} must be a rule such as 'youden', or a dict by "
        f"model, {format_values(models)}; got {cutoffs!r}."
    )


def parse_supplied_cutoffs(
    cutoffs: object, score_pair: ScorePair, scales: tuple[str, str], models: Collection[str] = SIDES
) -> Rule | PairRule:
    """Parse the cut-offs of the old and the new model. ``models`` are the keys that the caller's dict requires."""
    risk_model = get_scale_fields(*scales).get("risk_model")
    rule = parse_cutoffs(cutoffs, score_pair, require_probabilities="score" not in scales, risk_model=risk_model)
    if risk_model and not (isinstance(rule, PairRule) and rule.new is not None):
        raise _make_shared_cutoff_error("cutoffs", cutoffs, models)
    return rule


def parse_fitted_cutoffs(name: str, cutoffs: object, scales: Mapping[str, str]) -> dict[str, Rule]:
    """Parse the cut-offs of models that are not yet fitted, and return them with the keys of ``scales``."""
    if not isinstance(cutoffs, Mapping):
        rule = parse_rule(name, cutoffs, require_probabilities="score" not in scales.values())
        if isinstance(rule, tuple) and len(set(scales.values())) > 1:
            raise _make_shared_cutoff_error(name, cutoffs, scales)
        return dict.fromkeys(scales, rule)
    rules = {
        model: parse_entry_rule(name, model, value, None, scales[model] == "risk")
        for model, value in check_model_keys(name, cutoffs, scales).items()
    }
    if len({len(rule) if isinstance(rule, tuple) else 1 for rule in rules.values()}) > 1:
        raise ValueError(f"{name} must have equally many distinct cut-offs for each model; got {cutoffs!r}.")
    return rules
