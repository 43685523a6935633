"""Shared plot styling: the matplotlib import, the palette and literal text rendering."""

import textwrap
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.legend import Legend

lazy from .notebook import NotebookFigure

# Okabe and Ito's palette, with grey for its black, which is invisible on a dark background.
BLUE, VERMILION, GREEN, PURPLE = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
ORANGE, SKY, YELLOW, GREY = "#E69F00", "#56B4E9", "#F0E442", "#777777"

NAME_WIDTH = 42  # maximum characters per legend line
# Options for user-supplied text, so that "$x$" is not parsed as mathtext.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
# Options for a reference line, such as a diagonal.
REFERENCE_LINE: dict[str, Any] = {"color": GREY, "linewidth": 0.9, "linestyle": ":", "zorder": 1}


class ModelStyle(NamedTuple):
    """Colour, marker and line style of one model, so that colour is not the only distinction."""

    color: str
    marker: str
    linestyle: str


class PlottedModel(NamedTuple):
    """A model in a curve panel. ``gid`` is the prefix of its artists' ids."""

    gid: str
    name: str
    style: ModelStyle
    note: str = ""  # additional line of the legend label

    def get_line_options(self) -> dict[str, Any]:
        """Return line options. Dashed lines get a higher zorder, so coincident curves show."""
        color, _, linestyle = self.style
        zorder = 2.0 if linestyle == "-" else 2.1
        return {"color": color, "linestyle": linestyle, "zorder": zorder, "gid": self.gid}

    def format_legend_label(self, second_line: str = "", suffix: str = "") -> str:
        """Return the legend label: the name and ``suffix``, then ``second_line`` and the note."""
        return "\n".join(filter(None, [wrap_text(self.name, NAME_WIDTH) + suffix, second_line, self.note]))


type LegendEntries = list[tuple[Artist, str]]  # legend handles and labels

OLD_STYLE, NEW_STYLE = ModelStyle(VERMILION, "s", "--"), ModelStyle(BLUE, "o", "-")
_COLORS = (VERMILION, BLUE, GREEN, PURPLE, ORANGE, SKY, GREY, YELLOW)
_MARKERS = "so^DvPX*p"


def get_model_style(model_index: int) -> ModelStyle:
    """Return the style of the model at ``model_index``; indices 0 and 1 are `OLD` and `NEW`."""
    linestyles = ("--", "-", "-.", ":")
    return ModelStyle(*(cycle[model_index % len(cycle)] for cycle in (_COLORS, _MARKERS, linestyles)))


def import_pyplot() -> ModuleType:
    """Return ``matplotlib.pyplot``, or raise ImportError with installation instructions."""
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "Figures need matplotlib, which comes with riskcompare's 'plot' extra. Run "
            'pip install ".[plot]" in a clone of riskcompare, or pip install matplotlib.'
        ) from error
    return plt


def create_figure(size: tuple[float, float]) -> Figure:
    """Return a new pyplot figure of ``size`` inches that a notebook displays only once."""
    plt = import_pyplot()
    return plt.figure(figsize=size, layout="constrained", FigureClass=NotebookFigure)


def prepare_axes(ax: Axes | None, size: tuple[float, float] = (5.0, 4.6)) -> Axes:
    """Return ``ax``, or the axes of a new figure if it is None, without top and right spines."""
    plt = import_pyplot()
    if ax is None:
        ax = create_figure(size).add_subplot()
    elif not isinstance(ax, plt.Axes):
        raise TypeError(f"ax must be one matplotlib Axes, or None; got {type(ax).__name__}.")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def limit_x_ticks(ax: Axes) -> None:
    """Limit the number of x ticks, so that long labels such as 0.0025 do not overlap."""
    ax.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10])


def wrap_text(text: str, width: int = 34) -> str:
    """Return ``text`` wrapped to ``width`` characters, without truncation."""
    lines = text.split("\n")
    return "\n".join(
        textwrap.fill(line, width, break_on_hyphens=False) if len(line) > width else line for line in lines
    )


def set_title(ax: Axes, text: str, pad: float | None = None) -> None:
    options = {"fontsize": "medium", "fontweight": "bold", "gid": "title", **LITERAL_TEXT}
    ax.set_title(text, loc="left", pad=pad, **options)


def set_labels(ax: Axes, heading: str, xlabel: str, ylabel: str = "", *, pad: float | None = None) -> None:
    """Set the title and the axis labels as literal text."""
    set_title(ax, heading, pad)
    ax.set_xlabel(xlabel, **LITERAL_TEXT)
    ax.set_ylabel(ylabel, **LITERAL_TEXT)


def add_legend(ax: Axes, entries: Sequence[tuple[Artist, str]], **options: Any) -> Legend:
    """Add and return a legend of (artist, label) pairs, with literal labels."""
    options = {"loc": "best", "fontsize": "small", "edgecolor": "none", **options}
    legend_artist = ax.legend([artist for artist, _ in entries], [text for _, text in entries], **options)
    for text in legend_artist.get_texts():
        text.set(**LITERAL_TEXT)
    return legend_artist
