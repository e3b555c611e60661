"""Choosing from a predicted graph the facts that can stand together, and the few that are worth reading."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from .duplicates import Duplicates
from .graph import SceneGraph
from .vocabulary import match_names

NamePairs = tuple[tuple[str, str], ...]

#: An object with this score stays in the graph, related or not.
SURE_OBJECT = 0.5
_SAME_PLACE_IOU = 0.45
# A fourth "person wear shirt" adds nothing, and crowds out something that would.
_MAX_ALIKE = 3
# Each use of a predicate makes the next one less worth reading.
_REPEAT_DISCOUNT = 0.7
_CANDIDATES_FOR_EACH = 30


@dataclass(frozen=True)
class View:
    """What is shown of a prediction. Two objects get one fact, and further ones only by the two lists.

    Attributes:
        together: predicates that can both hold from one subject to one object, as "on" and "left of" can.
        together_reversed: the same where the second runs the other way. A predicate and its inverse are not listed.
    """

    top_k: int = 10
    threshold: float = 0.05
    together: NamePairs = ()
    together_reversed: NamePairs = ()

    def facts(self, graph: SceneGraph, predicates: Sequence[str], *, brief: bool = True) -> SceneGraph:
        """`graph` with the relations that reach the threshold and agree with all better ones, the best first.

        Args:
            brief: also leave out those that read like a better one, and look no further than `top_k` needs.
        """
        together = _tables(self.together, self.together_reversed, tuple(predicates))
        duplicates = Duplicates.of(graph)
        graph = self._candidates(graph, duplicates, together[0], self.top_k * _CANDIDATES_FOR_EACH if brief else None)
        firsts, is_repeat = duplicates.firsts.tolist(), _Repeats(graph, duplicates)
        stated: dict[tuple[int, int], list[int]] = defaultdict(list)
        rows = []
        for row, (pair, predicate) in enumerate(zip(graph.pairs.tolist(), graph.predicates.tolist(), strict=True)):
            subject, end = firsts[pair[0]], firsts[pair[1]]
            ways = zip(together, (stated[subject, end], stated[end, subject]), strict=True)
            fits = all((predicate, other) in table for table, others in ways for other in others)
            if fits and not (brief and is_repeat(pair[0], predicate, pair[1])):
                stated[subject, end].append(predicate)
                rows.append(row)
        return graph.select_relations(np.array(rows, dtype=np.int64))

    def joins_any(self, predicates: Sequence[str]) -> bool:
        """Whether it can show two of these predicates for one pair."""
        return bool(_tables(self.together, self.together_reversed, tuple(predicates))[0])

    def rows_worth_reading(self, facts: SceneGraph) -> np.ndarray:
        """At most `top_k` of `facts` that reach the threshold, the most informative first."""
        scores, uses = facts.triplet_scores().tolist(), Counter[int]()
        worth = []
        for score, predicate in zip(scores, facts.predicates.tolist(), strict=True):
            if score >= self.threshold:
                worth.append(score * _REPEAT_DISCOUNT ** uses[predicate])
                uses[predicate] += 1
        return np.argsort(np.negative(worth), kind="stable")[: self.top_k]

    def _candidates(
        self, graph: SceneGraph, duplicates: Duplicates, together: frozenset[tuple[int, int]], limit: int | None
    ) -> SceneGraph:
        """The usable relations by falling score, with those of a pair's other predicates that can join its best."""
        scores = graph.triplet_scores()
        rows = np.flatnonzero((scores >= self.threshold) & duplicates.can_relate(graph.pairs))
        graph = graph.select_relations(rows[np.argsort(-scores[rows], kind="stable")[:limit]])
        if not together or graph.probabilities is None:
            return graph
        is_offered = np.eye(graph.probabilities.shape[1], dtype=bool)
        is_offered[tuple(np.array([pair for pair in together if max(pair) < len(is_offered)] or [(0, 0)]).T)] = True
        rows, predicates = np.nonzero(is_offered[graph.predicates])
        offered = graph.probabilities[rows, predicates]
        graph = replace(
            graph.select_relations(rows), predicates=predicates, predicate_scores=offered, probabilities=None
        )
        return self._candidates(graph, duplicates, together, limit)


class _Repeats:
    """Tells whether a fact reads like one that it was given before."""

    def __init__(self, graph: SceneGraph, duplicates: Duplicates) -> None:
        self._classes, self._firsts = graph.classes.tolist(), duplicates.firsts.tolist()
        self._is_same_place = duplicates.overlaps >= _SAME_PLACE_IOU
        self._pairs: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def __call__(self, subject: int, predicate: int, end: int) -> bool:
        classes, firsts, alike = self._classes, self._firsts, 0
        for other_subject, other_end in self._pairs[predicate]:
            same_subject, same_kind = firsts[other_subject] == firsts[subject], classes[other_end] == classes[end]
            # That one clock is above three people is one fact. So is that a bus is on a road and on a street.
            if same_subject and (same_kind or self._is_same_place[other_end, end]):
                return True
            if firsts[other_end] == firsts[end] and self._is_same_place[other_subject, subject]:
                return True
            alike += same_kind and classes[other_subject] == classes[subject]
        if alike < _MAX_ALIKE:
            self._pairs[predicate].append((subject, end))
        return alike >= _MAX_ALIKE


def objects_worth_showing(graph: SceneGraph) -> np.ndarray:
    """The objects of `graph`'s relations, and the sure ones that are no duplicates."""
    is_shown = Duplicates.of(graph).is_whole
    if graph.object_scores is not None:
        is_shown &= graph.object_scores >= SURE_OBJECT
    is_shown[graph.pairs] = True
    return np.flatnonzero(is_shown)


@lru_cache(maxsize=16)
def _tables(same_way: NamePairs, other_way: NamePairs, names: tuple[str, ...]) -> list[frozenset[tuple[int, int]]]:
    numbered = ([match_names(pair, names).tolist() for pair in pairs] for pairs in (same_way, other_way))
    return [
        frozenset(pair for a, b in pairs if min(a, b) >= 0 and a != b for pair in ((a, b), (b, a)))
        for pairs in numbered
    ]
