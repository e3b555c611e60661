"""Pictures and pages. Names from users' files are always drawn as text, never read as markup."""

from .gallery import Gallery
from .node_link import draw_node_link
from .overlay import SceneGraphVisualizer
from .pictures import PICTURE_SUFFIXES, blank_picture, fit_for_drawing, render_overlay, render_pictures

__all__ = [
    "PICTURE_SUFFIXES",
    "Gallery",
    "SceneGraphVisualizer",
    "blank_picture",
    "draw_node_link",
    "fit_for_drawing",
    "render_overlay",
    "render_pictures",
]
