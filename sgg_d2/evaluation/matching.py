"""Ranking one image's predicted triplets, and finding each true triplet among them.

Symbols: G true triplets, E distinct predicted pairs, P predicates.
"""

from dataclasses import dataclass

import numpy as np

from ..structures import SceneGraph
from ..structures.boxes import box_iou

IOU_THRESHOLD = 0.5
TOP_K = 100
#: The rank of a true triplet that the first TOP_K predictions don't hold.
NOT_FOUND = np.iinfo(np.int16).max


@dataclass(frozen=True)
class Candidates:
    """(E, 2) distinct `pairs`, their (E, P) `probabilities` (-1 where none is given) and (E,) `pair_scores`."""

    pairs: np.ndarray
    probabilities: np.ndarray
    pair_scores: np.ndarray

    @classmethod
    def of(cls, prediction: SceneGraph) -> "Candidates":
        pairs, probabilities = prediction.pairs, prediction.probabilities
        if probabilities is None:
            scores = np.ones(len(pairs)) if prediction.predicate_scores is None else prediction.predicate_scores
            count = max(len(prediction.boxes), 1)
            keys, rows = np.unique(pairs[:, 0] * count + pairs[:, 1], return_inverse=True)
            pairs = np.column_stack(np.divmod(keys, count))
            probabilities = np.full((len(pairs), prediction.predicates.max(initial=0) + 1), -1.0)
            np.maximum.at(probabilities, (rows, prediction.predicates), scores)
        if prediction.object_scores is None:
            return cls(pairs, probabilities, np.ones(len(pairs)))
        object_scores = prediction.object_scores.astype(np.float64)
        return cls(pairs, probabilities, object_scores[pairs[:, 0]] * object_scores[pairs[:, 1]])

    def ranked(self, count: int = TOP_K) -> tuple[np.ndarray, np.ndarray]:
        """The best `count` triplets with the graph constraint and without, as (row in `pairs`, predicate).

        Equal scores are ordered by subject, then object, then predicate.
        """
        best = self.probabilities.argmax(axis=1)
        rows = np.arange(len(best))
        constrained = self._best(rows, best, count)
        # Each of the best triplets belongs to a pair whose own best is at least as good.
        kept = constrained[:, 0]
        probabilities = self.probabilities[kept]
        scores = probabilities * self.pair_scores[kept, None]
        lowest = scores[-1].max() if len(kept) == count > 0 else 0
        rows, predicates = np.nonzero((probabilities >= 0) & (scores >= lowest))
        return constrained, self._best(kept[rows], predicates, count)

    def _best(self, rows: np.ndarray, predicates: np.ndarray, count: int) -> np.ndarray:
        scores = self.probabilities[rows, predicates] * self.pair_scores[rows]
        if len(scores) > count:
            kept = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
            rows, predicates, scores = rows[kept], predicates[kept], scores[kept]
        order = np.lexsort((predicates, self.pairs[rows, 1], self.pairs[rows, 0], -scores))[:count]
        return np.column_stack([rows[order], predicates[order]])


def best_triplets(prediction: SceneGraph, count: int, *, also_unconstrained: bool = False) -> SceneGraph:
    """`prediction` with only its `count` best triplets under the graph constraint, the best first."""
    candidates = Candidates.of(prediction)
    constrained, unconstrained = candidates.ranked(count)
    rows, predicates = (
        np.unique(np.vstack([constrained, unconstrained]), axis=0) if also_unconstrained else constrained
    ).T
    return _listed(prediction, candidates, rows, predicates)


def all_triplets(prediction: SceneGraph, threshold: float) -> SceneGraph:
    """`prediction` with every predicate of every pair whose triplet scores `threshold` or more, the best first."""
    candidates = Candidates.of(prediction)
    rows, predicates = np.nonzero(candidates.probabilities * candidates.pair_scores[:, None] >= threshold)
    return _listed(prediction, candidates, rows, predicates)


def _listed(prediction: SceneGraph, candidates: Candidates, rows: np.ndarray, predicates: np.ndarray) -> SceneGraph:
    graph = prediction.with_relations(candidates.pairs[rows], predicates, candidates.probabilities[rows, predicates])
    return graph.select_relations(np.argsort(-graph.triplet_scores(), kind="stable"))


#: What is kept of each true triplet: 19 bytes.
MATCH = np.dtype(
    [
        ("rank", np.int16),  # of its first match, with the graph constraint
        ("unconstrained_rank", np.int16),
        ("in_top5", bool),  # its predicate is among the five most probable of a matching pair
        ("located", bool),  # boxes overlap both of its ends
        ("labelled", bool),  # and such boxes have the right labels
        ("predicted", np.int32),  # the best predicate of a matching pair, its own if any has that; else -1
        ("predicate", np.int32),
        ("image", np.int32),
    ]
)


def match_triplets(truth: SceneGraph, prediction: SceneGraph) -> np.ndarray:
    """(G,) `MATCH` records. One prediction may recall several true triplets."""
    matches = np.zeros(len(truth.pairs), MATCH)
    matches["predicate"] = truth.predicates
    overlaps = box_iou(truth.boxes, prediction.boxes) >= IOU_THRESHOLD
    same = overlaps & (truth.classes[:, None] == prediction.classes)
    matches["located"] = overlaps[truth.pairs].any(axis=2).all(axis=1)
    matches["labelled"] = same[truth.pairs].any(axis=2).all(axis=1)

    candidates = Candidates.of(prediction)
    subjects, objects = same[truth.pairs[:, 0]], same[truth.pairs[:, 1]]
    for field, ranked in zip(("rank", "unconstrained_rank"), candidates.ranked(), strict=True):
        pairs = candidates.pairs[ranked[:, 0]]
        hits = subjects[:, pairs[:, 0]] & objects[:, pairs[:, 1]] & (truth.predicates[:, None] == ranked[:, 1])
        matches[field] = np.where(hits, np.arange(len(ranked)), NOT_FOUND).min(axis=1, initial=NOT_FOUND)

    relevant = np.flatnonzero(
        subjects.any(axis=0)[candidates.pairs[:, 0]] & objects.any(axis=0)[candidates.pairs[:, 1]]
    )
    pairs = candidates.pairs[relevant]
    triplets, columns = np.nonzero(subjects[:, pairs[:, 0]] & objects[:, pairs[:, 1]])
    rows, wanted = relevant[columns], truth.predicates[triplets]
    probabilities = candidates.probabilities[rows]
    top5 = np.argsort(-probabilities, axis=1, kind="stable")[:, :5]
    offered = np.take_along_axis(probabilities, top5, axis=1) >= 0
    matches["in_top5"][triplets[((top5 == wanted[:, None]) & offered).any(axis=1)]] = True
    # Assigned from worst to best, so that the last value written for a triplet is the one that stays.
    order = np.lexsort((probabilities.max(axis=1) * candidates.pair_scores[rows], top5[:, 0] == wanted))
    matches["predicted"] = -1
    matches["predicted"][triplets[order]] = top5[order, 0]
    return matches
