"""Finding photographs that two data sets share."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence

from ..structures import SceneGraph


def shared_images(graphs: Sequence[SceneGraph], others: Sequence[SceneGraph]) -> list[str]:
    """The files of `graphs` that `others` have too, by path or as a copy. Only files of equal size are read."""
    paths = {os.path.abspath(graph.file_name) for graph in others}
    by_size = defaultdict(list)
    for path in paths:
        by_size[_size(path)].append(path)
    digests: dict[int, set[bytes]] = {}
    shared = []
    for path in (graph.file_name for graph in graphs):
        size = _size(path)
        if size is None or size not in by_size:
            continue
        if os.path.abspath(path) not in paths:
            if size not in digests:
                digests[size] = set(map(_digest, by_size[size]))
            if _digest(path) not in digests[size]:
                continue
        shared.append(path)
    return shared


def _size(path: str) -> int | None:
    return os.path.getsize(path) if os.path.isfile(path) else None


def _digest(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
