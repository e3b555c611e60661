"""One self-contained page of many images, with filters."""

from collections import Counter
from typing import Any

import numpy as np

from ..structures import NamedGraph
from .pages import Picture, scene, template

# About 70 MB. Browsers struggle with much more in one file.
MAX_IMAGES = 1000
_SIDE = 800


class Gallery:
    """Collects graphs for the page."""

    def __init__(self) -> None:
        self._entries: list[tuple[str, dict[str, Any]]] = []
        self._labels, self._predicates = Counter[str](), Counter[str]()
        self._total, self._has_scores = 0, False

    def __len__(self) -> int:
        return self._total

    def render(self, total: int = 0) -> str:
        """`total` is the number of images that those added were chosen from."""
        names = {"labels": sorted(self._labels.items()), "predicates": sorted(self._predicates.items())}
        total = max(total, self._total)
        return template("gallery.html").render(entries=self._entries, total=total, has_scores=self._has_scores, **names)

    def add(self, graph: NamedGraph, picture: np.ndarray, num_triplets: int = 0) -> None:
        self._total += 1
        if len(self._entries) < MAX_IMAGES:
            embedded = Picture.of(self._total, picture, _SIDE)
            self._entries.append((graph.graph.file_name, scene(graph, embedded, total=num_triplets)))
            self._labels.update(graph.labels())
            self._predicates.update(graph.predicate_names())
            self._has_scores |= graph.graph.predicate_scores is not None
