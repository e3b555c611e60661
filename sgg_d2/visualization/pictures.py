"""The picture files written for one graph."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ..structures import NamedGraph, SceneGraph
from .node_link import draw_node_link
from .overlay import SceneGraphVisualizer

PICTURE_SUFFIXES = (".overlay.jpg", ".graph.png", ".dot")
_LONG_SIDE = 900


def fit_for_drawing(pixels: np.ndarray) -> np.ndarray:
    """The image at the size at which labels are legible and leave it visible."""
    height, width = pixels.shape[:2]
    return np.asarray(Image.fromarray(pixels).resize(_drawing_size(width, height), reducing_gap=2))


def blank_picture(graph: SceneGraph) -> np.ndarray:
    """A stand-in for an absent image. A graph with no size is given that of its boxes."""
    if not graph.width:
        graph.width, graph.height = np.ceil(graph.boxes[:, 2:].max(axis=0, initial=1)).astype(int).tolist()
    width, height = _drawing_size(graph.width, graph.height)
    return np.full((height, width, 3), 120, np.uint8)


def render_overlay(graph: NamedGraph, picture: np.ndarray) -> Image.Image:
    return _drawn(lambda: SceneGraphVisualizer(picture).draw_graph(graph).fig)


def render_pictures(graph: NamedGraph, picture: np.ndarray) -> dict[str, bytes]:
    """The content of each file, by its suffix."""
    overlay, node_link = io.BytesIO(), io.BytesIO()
    render_overlay(graph, picture).save(overlay, "JPEG", quality=90)
    _drawn(lambda: draw_node_link(graph)).save(node_link, "PNG", compress_level=1)
    contents = (overlay.getvalue(), node_link.getvalue(), graph.to_dot().encode(errors="backslashreplace"))
    return dict(zip(PICTURE_SUFFIXES, contents, strict=True))


def _drawing_size(width: int, height: int) -> tuple[int, int]:
    scale = _LONG_SIDE / max(width, height)
    return max(round(width * scale), 1), max(round(height * scale), 1)


def _drawn(draw: Callable[[], Figure]) -> Image.Image:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        canvas: Any = draw().canvas
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
