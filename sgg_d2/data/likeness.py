"""Telling how alike two photographs are, from thumbnails."""

from collections.abc import Sequence

import numpy as np

from ..structures import SceneGraph
from .images import in_threads, read_thumbnail

#: Likenesses that show a copy among any number of photographs, and the next frame of a video.
NEAR_COPY, NEXT_FRAME = 0.62, 0.5
_SIDE, _FREQUENCIES = 48, 12
_CHUNK, _NEIGHBOURS = 512, 4


def fingerprints(graphs: Sequence[SceneGraph]) -> np.ndarray:
    """(N, F) unit vectors, whose products are near 1 for the same view at any size, quality or brightness."""
    from scipy.fft import dctn

    # Unweighted, the coarsest waves would decide, and all photographs with a sky would be alike.
    weights = np.hypot(*np.indices((_FREQUENCIES, _FREQUENCIES))).ravel()
    prints = np.zeros((len(graphs), len(weights)), np.float32)

    def waves(graph: SceneGraph) -> np.ndarray:
        pixels = read_thumbnail(graph.file_name, _SIDE, ignore_exif=graph.ignore_exif)
        return dctn(pixels, norm="ortho")[:_FREQUENCIES, :_FREQUENCIES].ravel() * weights

    prints[:] = list(in_threads(waves, graphs, "Comparing images"))
    # The first weight is zero. In its place, this makes blank images alike.
    prints[:, 0] = 1
    return prints / np.linalg.norm(prints, axis=1, keepdims=True)


def near_copies(prints: np.ndarray) -> list[tuple[float, int, int]]:
    """The likeness and the positions of each photograph and its few closest earlier copies, mirrored ones too."""
    mirrored = prints * np.resize(np.array([1, -1], np.float32), prints.shape[1])
    links: list[tuple[float, int, int]] = []
    for start in range(0, len(prints), _CHUNK):
        rows, earlier = slice(start, start + _CHUNK), prints[: start + _CHUNK].T
        table = np.tril(np.maximum(prints[rows] @ earlier, mirrored[rows] @ earlier), start - 1)
        for row in np.flatnonzero(table.max(axis=1) >= NEAR_COPY).tolist():
            closest = np.argpartition(-table[row], min(_NEIGHBOURS, table.shape[1] - 1))[:_NEIGHBOURS].tolist()
            links += [(float(table[row, at]), start + row, at) for at in closest if table[row, at] >= NEAR_COPY]
    return links
