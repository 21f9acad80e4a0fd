"""The matplotlib style and the figure classes that all plots share."""

import base64
import functools
import html
import io
import textwrap
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_RC_PARAMS: Any = {
    "text.parse_math": False,  # a cell name may contain dollar signs
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


def _render_png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi="figure", bbox_inches="tight")
    return buffer.getvalue()


class NotebookFigure(Figure):
    """A figure that a notebook displays whether or not a matplotlib backend has been loaded.

    It is not registered with pyplot, which would select a backend and display it a second time.
    """

    def _repr_png_(self) -> bytes:
        return _render_png(self)


class FigureDict(dict[str, Figure]):
    """Figures by name, which a notebook displays as images with captions."""

    def _repr_html_(self) -> str:
        return "".join(
            f'<figure style="display: inline-block; margin: 0.5em; vertical-align: top">'
            f'<img alt="{html.escape(name)}" src="data:image/png;base64,'
            f'{base64.b64encode(_render_png(figure)).decode()}">'
            f"<figcaption>{html.escape(name)}</figcaption></figure>"
            for name, figure in self.items()
        )


def use_report_style[**P](draw_figure: Callable[P, Figure]) -> Callable[P, Figure]:
    """Decorate `draw_figure` to apply the report style without changing the user's `rcParams`."""

    @functools.wraps(draw_figure)
    def draw_with_style(*arguments: P.args, **options: P.kwargs) -> Figure:
        with matplotlib.rc_context(_RC_PARAMS):
            return draw_figure(*arguments, **options)

    return draw_with_style


def create_figure(title: str, *, height: float = 3.4, **axes_options: str) -> tuple[Figure, Axes]:
    """Create a figure with one subplot, 5 inches wide so that it is readable on a phone."""
    figure = NotebookFigure(figsize=(5, height), layout="constrained")
    figure.suptitle(textwrap.fill(title, 56), fontsize=11)
    return figure, figure.add_subplot(**axes_options)
