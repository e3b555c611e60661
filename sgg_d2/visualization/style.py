"""The colours and label chips that the overlay, the graph drawing and the pages share."""

import textwrap
from functools import lru_cache

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.font_manager import FontProperties

DPI = 100
_FONT = FontProperties(family="DejaVu Sans", size=10)
_PADDING = 4
_COLOURS = (
    "#ffd23f",
    "#4cc9f0",
    "#ff8fa3",
    "#80ed99",
    "#ffa552",
    "#c8a2ff",
    "#5eead4",
    "#f9a8f0",
    "#c5e063",
    "#9db4ff",
)


def object_colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _shorten(text: str) -> str:
    return textwrap.fill(text, width=26, max_lines=2, placeholder="…")


@lru_cache(maxsize=4096)
def chip_size(text: str) -> tuple[float, float]:
    """The width and height, in pixels, of what `draw_chip` draws."""
    renderer, lines = RendererAgg(1, 1, DPI), _shorten(text).split("\n")
    width = max(renderer.get_text_width_height_descent(line, _FONT, ismath=False)[0] for line in lines)
    return width + 2 * _PADDING, 15 * len(lines) + 2 * _PADDING


def draw_chip(axes: Axes, centre: tuple[float, float], text: str, *, fill: str, ink: str = "#111111") -> None:
    axes.text(
        *centre,
        _shorten(text),
        fontproperties=_FONT,
        color=ink,
        ha="center",
        va="center",
        parse_math=False,
        zorder=10,
        bbox={"boxstyle": "round,pad=0.25", "facecolor": fill, "edgecolor": "none", "alpha": 0.92},
    )
