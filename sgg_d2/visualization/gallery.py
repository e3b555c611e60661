"""One self-contained page of many images, in which pointing at a triplet highlights its two boxes."""

from typing import Any

import numpy as np

from ..structures import NamedGraph
from .pages import scene, template

# About 50 MB. Browsers struggle with much more in one file.
MAX_IMAGES = 1000


class Gallery:
    """Collects graphs for the page."""

    def __init__(self) -> None:
        self._entries: list[tuple[str, dict[str, Any]]] = []
        self._total = 0

    def __len__(self) -> int:
        return self._total

    def render(self) -> str:
        return template("gallery.html").render(entries=self._entries, total=self._total)

    def add(self, graph: NamedGraph, picture: np.ndarray) -> None:
        self._total += 1
        if len(self._entries) < MAX_IMAGES:
            self._entries.append((graph.graph.file_name, scene(graph, picture)))
