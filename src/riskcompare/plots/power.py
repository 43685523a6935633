"""Plot of power against sample size."""

from dataclasses import replace

import numpy as np
lazy from matplotlib.axes import Axes

from .. import formatting as fmt
from ..report.sample_size import format_difference, format_measure_name
from ..results import SampleSize
from . import style


def plot_power(sample_size: SampleSize, ax: Axes | None) -> Axes:
    ax = style.prepare_axes(ax, (5.6, 4.0))
    max_n = max(replace(sample_size, power=0.99).n, 1.2 * sample_size.n)
    sizes, achieved_power = np.linspace(0, max_n, 200), sample_size.power_at(sample_size.n)
    ax.plot(sizes, sample_size.power_at(sizes), color=style.BLUE, gid="power")
    ax.plot([0, sample_size.n, sample_size.n], [achieved_power, achieved_power, 0], **style.REFERENCE_LINE)
    (point,) = ax.plot(sample_size.n, achieved_power, "o", color=style.BLUE, gid="plan")
    ax.set(xlim=(0, max_n), ylim=(0, 1.02))
    style.limit_x_ticks(ax)
    ax.xaxis.set_major_formatter(lambda value, _: fmt.format_count(value))
    ax.yaxis.set_major_formatter("{x:.0%}")
    title = f"Difference in {format_measure_name(sample_size)} of {format_difference(sample_size.difference)}"
    null_text = f", tested against {sample_size.null:g}" if sample_size.null else ""
    style.set_labels(ax, style.wrap_text(title + null_text, 50), "Participants", "Power")
    text = f"{sample_size.n:,} participants,\n{fmt.pluralize(sample_size.n_events, 'event')}"
    style.add_legend(ax, [(point, text)], loc="lower right")
    return ax
