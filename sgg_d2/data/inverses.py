"""Which predicates imply another, or themselves, in the other direction. Names are not read: only the annotations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..structures import SceneGraph
from .pair_table import PairTable

_MIN_CASES = 5
# Annotators use several words for one fact, so no inverse is ever the whole of the evidence.
_MIN_SHARE = 0.6


@dataclass(frozen=True)
class Inverses:
    """(P,) `partners`: the predicate that holds the other way round, or -1. A symmetric predicate is its own."""

    partners: np.ndarray

    @classmethod
    def of(cls, graphs: Sequence[SceneGraph], num_predicates: int) -> "Inverses":
        """From pairs that are annotated both ways; for other predicates, from what their reverses look like."""
        table = PairTable.of(graphs, num_predicates)
        return cls.in_table(table) if table else cls(np.full(num_predicates, -1))

    @classmethod
    def in_table(cls, table: PairTable) -> "Inverses":
        rows, reverses = table.both_ways()
        annotated = _dominant(table.holds[rows].T @ table.holds[reverses], table.holds[rows].sum(axis=0))
        return cls(np.where(annotated >= 0, annotated, _by_layout(table)))

    def implied(self, graph: SceneGraph) -> tuple[np.ndarray, np.ndarray]:
        """The (K, 2) pairs that have no annotation but follow from their reverse's, and their (K,) predicates."""
        if not (self.partners >= 0).any():
            return graph.pairs[:0], graph.predicates[:0]
        keys = graph.pairs @ [[len(graph.boxes), 1], [1, len(graph.boxes)]]
        is_new = (self.partners[graph.predicates] >= 0) & ~np.isin(keys[:, 1], keys[:, 0])
        return graph.pairs[is_new][:, [1, 0]], self.partners[graph.predicates[is_new]]

    def describe(self, names: Sequence[str]) -> list[str]:
        return [
            f"{name} (symmetric)" if partner == index else f"{name} → {names[partner]}"
            for index, (name, partner) in enumerate(zip(names, self.partners, strict=True))
            if partner >= 0
        ]


def _by_layout(table: PairTable) -> np.ndarray:
    """Two predicates are inverse if each one's pairs, reversed, have the classes and the layout of the other's.

    Layout can't show symmetry: two dogs look the same whichever is chasing.
    """
    from scipy.spatial import KDTree

    layout, classes, holds = table.layout, table.classes, table.holds
    # Classes lie so far apart that only pairs of the same two are neighbours.
    tree = KDTree(np.column_stack([layout, 10 * classes]))
    distances, nearest = tree.query(np.column_stack([-layout, 10 * classes[:, ::-1]]), distance_upper_bound=2)
    rows = np.flatnonzero(np.isfinite(distances))
    # Pairs whose reverse looks like nothing count against an inverse by half, since small data have gaps.
    partners = _dominant(holds[rows].T @ holds[nearest[rows]], (holds[rows].sum(axis=0) + holds.sum(axis=0)) / 2)
    index = np.arange(len(partners))
    return np.where((partners >= 0) & (partners != index) & (partners[partners] == index), partners, -1)


def _dominant(table: Any, totals: np.ndarray) -> np.ndarray:
    """For each row of a sparse (P, P) `table`, the column with most of its `totals`, or -1."""
    is_clear = table.max(axis=1).toarray().ravel() >= np.maximum(_MIN_SHARE * totals, _MIN_CASES)
    return np.where(is_clear, table.argmax(axis=1).ravel(), -1)
