"""Text, methods paragraph and table of a `SampleSize`."""

from dataclasses import replace

lazy import pandas as pd

from .. import formatting as fmt
from ..results import DesignSummary, SampleSize
from ..results.measure_spec import get_measure_spec
from .labels import describe_time
from .references import ParagraphWriter
lazy from ..results.frames import TextFrame

_DEFAULT_POWERS = (0.7, 0.8, 0.9, 0.95)


def format_difference(value: float) -> str:
    return fmt.format_number(value, fmt.choose_decimals(value))


def format_measure_name(plan: SampleSize) -> str:
    """Return the name of the measure, capitalised for use inside a sentence."""
    label, is_capitalised = plan.label, get_measure_spec(plan.measure).label.removeprefix("the ")[0].isupper()
    name = label if is_capitalised else label[0].lower() + label[1:]
    return f"{name} at {', '.join(fmt.format_cutoffs(plan.cutoffs))}" if plan.cutoffs else name


def _describe_events(n: int, pilot: DesignSummary | None, time_unit: str | None) -> str:
    if pilot is None or pilot.horizon is None:
        return fmt.pluralize(n, "event")
    return f"{fmt.pluralize(n, 'event')} by {describe_time(pilot.horizon, time_unit)}"


def _describe_size(plan: SampleSize, subjects: str, time_unit: str | None = None) -> str:
    clusters = "" if plan.n_clusters is None else f" in {fmt.pluralize(plan.n_clusters, 'cluster')}"
    events = _describe_events(plan.n_events, plan.pilot, time_unit)
    return f"{plan.n:,} {subjects}{clusters}, with about {events},"


def _describe_power(plan: SampleSize) -> str:
    sides = "two-sided" if plan.alternative == "two-sided" else "one-sided"
    level = f"at the {sides} {fmt.format_percent(round(1 - plan.confidence_level, 12))} level"
    power, difference = (f"{fmt.format_percent(plan.power)} power", format_difference(plan.difference))
    if plan.null == 0:
        return f"{power} to detect a difference in {format_measure_name(plan)} of {difference}, {level}"
    side = "above" if plan.difference > plan.null else "below"
    return (
        f"{power} to show that the difference in {format_measure_name(plan)} is {side} "
        f"{plan.null:g}, {level}, if it is really {difference}"
    )


def _describe_assumptions(plan: SampleSize, subjects: str, time_unit: str | None = None) -> str:
    pilot = plan.pilot
    if pilot is None:
        assert plan.auc is not None
        return (
            f"This assumes AUCs of {plan.auc[0]:g} and {plan.auc[1]:g}, an event rate of "
            f"{fmt.format_percent(plan.event_rate)}, and scores that are normal, with the same "
            f"variances and a correlation of {plan.correlation:g} among both events and "
            "non-events."
        )
    features = {
        "event rate": pilot.prevalence is None,
        "ratio of cases to controls": pilot.prevalence is not None,
        "follow-up": pilot.horizon is not None or plan.measure == "concordance",
        "sampling weights": pilot.weighted,
        "cluster sizes": pilot.n_clusters is not None,
        "allocation to sampling strata": pilot.n_sampling_strata is not None,
    }
    shared_features = fmt.join_with_and(filter(features.get, features))
    events = _describe_events(pilot.n_events, pilot, time_unit)
    subject = "The difference and its variance are" if plan.uses_pilot_difference else "The variance is"
    return (
        f"{subject} from a pilot of {pilot.n:,} {subjects} with {events}, whose "
        f"{shared_features} the study is assumed to share."
    )


def build_blocks(plan: SampleSize) -> list[fmt.Block]:
    sentence = f"{_describe_size(plan, 'rows')} give {_describe_power(plan)}."
    return [f"{sentence} {_describe_assumptions(plan, 'rows')}", fmt.Bullets("Notes", plan.notes)]


def build_paragraph(plan: SampleSize, time_unit: str | None, subjects: str) -> str:
    writer = ParagraphWriter(time_unit, subjects)
    nouns = writer.subjects, writer.time_unit
    source = "DeLong's placement values" if plan.pilot is None else "influence values"
    return (
        f"A study of {_describe_size(plan, *nouns)} has {_describe_power(plan)}. Differences are "
        "the new model minus the old, with both fixed in advance and applied to the same "
        f"{writer.subjects}. {_describe_assumptions(plan, *nouns)} The size is from the normal "
        f"approximation, with the variance of the paired difference found from {source}."
    )


def build_table(plan: SampleSize) -> TextFrame:
    plans = [replace(plan, power=power) for power in sorted({plan.power, *_DEFAULT_POWERS})]
    sizes = {"Participants": "n", "Events": "n_events", "Clusters": "n_clusters"}
    columns = {
        heading: [getattr(alternative_plan, name) for alternative_plan in plans]
        for heading, name in sizes.items()
        if getattr(plan, name) is not None
    }
    return TextFrame(
        columns, pd.Index([fmt.format_percent(alternative_plan.power) for alternative_plan in plans], name="Power")
    )
