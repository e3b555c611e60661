"""A data set's annotated pairs as one table, for learning what its predicates have to do with each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..structures import SceneGraph


@dataclass(frozen=True)
class PairTable:
    """E distinct ordered pairs.

    Attributes:
        pairs: (E, 2) among the objects of all graphs.
        holds: a sparse (E, P) table of each one's predicates.
        boxes, classes: (E, 2, 4) and (E, 2).
        layout: (E, 4) the subject's offset and log size against the object's. Reversing a pair negates them.
        graphs: (E,) the position of each one's graph.
    """

    pairs: np.ndarray
    holds: Any
    boxes: np.ndarray
    classes: np.ndarray
    layout: np.ndarray
    graphs: np.ndarray

    @classmethod
    def of(cls, graphs: Sequence[SceneGraph], num_predicates: int, max_graphs: int = 5000) -> "PairTable | None":
        """From an even sample of `graphs`. None if that has no relation."""
        from scipy import sparse

        step = len(graphs) // max_graphs + 1
        graphs = graphs[::step]
        if not any(len(graph.pairs) for graph in graphs):
            return None
        starts = np.cumsum([0, *(len(graph.boxes) for graph in graphs)])
        ends = np.concatenate([graph.pairs + start for graph, start in zip(graphs, starts, strict=False)])
        keys, rows = np.unique(ends @ [starts[-1], 1], return_inverse=True)
        pairs = np.column_stack(np.divmod(keys, starts[-1]))
        predicates = np.concatenate([graph.predicates for graph in graphs])
        holds = sparse.csr_array((np.ones(len(rows), bool), (rows, predicates)), (len(pairs), num_predicates))
        boxes, classes = (
            np.concatenate([getattr(graph, name) for graph in graphs])[pairs] for name in ("boxes", "classes")
        )
        centres, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2] + 1
        offsets = np.arcsinh(2 * (centres[:, 0] - centres[:, 1]) / sizes.mean(axis=1))
        layout = np.column_stack([offsets, np.log(sizes[:, 0] / sizes[:, 1])])
        return cls(
            pairs, holds.astype(float), boxes, classes, layout, step * (starts.searchsorted(pairs[:, 0], "right") - 1)
        )

    def both_ways(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose reverse is annotated too, and the rows of those reverses."""
        base = self.pairs.max() + 1
        _, reverses, rows = np.intersect1d(*(self.pairs @ [[base, 1], [1, base]]).T, return_indices=True)
        # A relation of an object to itself is its own reverse, whatever the predicate.
        return rows[reverses != rows], reverses[reverses != rows]
