"""A Figure subclass that a notebook displays only once. `style.create_figure` creates it."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure


class NotebookFigure(Figure):
    """A figure that closes itself when the inline backend displays it.

    That backend displays a cell's value and then every open figure, so a returned figure would
    appear twice. Closing it only on display keeps ``fig = result.plot()`` and ``plt.show()``
    working.
    """

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        if plt.get_backend().endswith("inline"):
            plt.close(self)
        # An empty bundle makes the notebook fall back to its default image formatters.
        return {}
