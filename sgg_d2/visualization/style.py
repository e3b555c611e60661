"""The colours and label chips that the overlay, the graph drawing and the pages share."""

import colorsys
import textwrap
from functools import lru_cache

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_hex
from matplotlib.font_manager import FontProperties

DPI = 100
_FONT = FontProperties(family="DejaVu Sans", size=10)
_PADDING = 4
# Hues this far apart never come round again, and neighbours differ most.
_GOLDEN_TURN = 0.381966


def object_colour(index: int) -> str:
    """A light colour, on which black text can be read."""
    hue = (0.13 + index * _GOLDEN_TURN) % 1
    # Blue and violet are dark to the eye.
    lightness = (0.7, 0.78, 0.66)[index // 5 % 3] + 0.1 * (0.58 < hue < 0.82)
    return to_hex(colorsys.hls_to_rgb(hue, lightness, 0.95))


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
