"""One self-contained page of many images, in which pointing at a triplet highlights its two boxes."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from ..files import write_text
from ..structures import NamedGraph
from .pages import scene, template

# About 50 MB. Browsers struggle with much more in one file.
MAX_IMAGES = 1000


class Gallery:
    """Collects graphs and writes the page on leaving the `with` block, also after an interruption."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries: list[tuple[str, dict[str, Any]]] = []
        self._total = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._entries:
            write_text(self._path, template("gallery.html").render(entries=self._entries, total=self._total))

    def add(self, graph: NamedGraph, picture: np.ndarray) -> None:
        self._total += 1
        if len(self._entries) < MAX_IMAGES:
            self._entries.append((graph.graph.file_name, scene(graph, picture)))
