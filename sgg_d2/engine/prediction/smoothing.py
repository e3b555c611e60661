"""Steadying relations over time, and noting from when to when each one holds."""

from dataclasses import dataclass, replace

import numpy as np

from ...evaluation.matching import all_triplets
from ...structures import NamedGraph, SceneGraph

# A relation begins once it has been seen in this many frames and for this long, and ends once it is absent as much.
_BEGIN_FRAMES, _BEGIN_SECONDS, _END_FRAMES, _END_SECONDS = 2, 0.15, 3, 0.35
# One that holds already has its score raised by this, so that a synonym or its inverse doesn't take turns with it.
_STAYING_BONUS, _BEGINNING_BONUS = 1.5, 1.2

#: The subject's id, the predicate and the object's id.
Key = tuple[int, int, int]


@dataclass
class Run:
    """A stretch of frames in which a relation was seen. `probability` is its predicate's when last seen."""

    start: float
    end: float = 0.0
    probability: float = 0.0
    total_score: float = 0.0
    seen: int = 0
    missed: int = 0

    @property
    def has_begun(self) -> bool:
        return self.seen >= _BEGIN_FRAMES and self.end - self.start >= _BEGIN_SECONDS


class RelationSmoother:
    """Takes frames whose objects have ids. Nothing that it returns depends on a later frame."""

    def __init__(self) -> None:
        self._open: dict[Key, Run] = {}
        self._closed: list[tuple[Key, Run]] = []
        self._first_seconds: float | None = None

    def runs(self) -> list[tuple[Key, Run]]:
        """Those so far, by their start."""
        begun = [(key, run) for key, run in self._open.items() if run.has_begun]
        return sorted(self._closed + begun, key=lambda entry: (entry[1].start, entry[0]))

    def __call__(self, frame: NamedGraph, seconds: float) -> SceneGraph:
        """The frame's graph with the relations that hold, the best first."""
        self._first_seconds = seconds if self._first_seconds is None else self._first_seconds
        for run in self._open.values():
            run.missed += 1
        facts = self._facts(frame)
        for key, probability, score in zip(_keys(facts), *(row.tolist() for row in _scores(facts)), strict=True):
            run = self._open.setdefault(key, Run(seconds))
            run.end, run.probability, run.missed = seconds, probability, 0
            run.seen, run.total_score = run.seen + 1, run.total_score + score
        for key, run in list(self._open.items()):
            has_ended = run.missed >= _END_FRAMES and seconds - run.end > _END_SECONDS
            if has_ended or (run.missed > run.seen and not run.has_begun):
                self._close(key)
        return self._holding(frame)

    def _facts(self, frame: NamedGraph) -> SceneGraph:
        """The consistent relations of this frame alone, among tracked objects."""
        graph, view = all_triplets(frame.graph, frame.view.threshold / _STAYING_BONUS), frame.view
        assert graph.object_ids is not None
        graph = graph.select_relations((graph.object_ids[graph.pairs] > 0).all(axis=1))
        bonuses = {key: _STAYING_BONUS if run.has_begun else _BEGINNING_BONUS for key, run in self._open.items()}
        bonus = np.array([bonuses.get(key, 1.0) for key in _keys(graph)])
        probabilities = _scores(graph)[0]
        # The features carry each row's own probability through the choice.
        favoured = replace(graph, predicate_scores=probabilities * bonus, relation_features=probabilities)
        facts = view.facts(favoured, frame.vocabulary.predicates, brief=False)
        return facts.with_relations(facts.pairs, facts.predicates, facts.relation_features)

    def _holding(self, frame: NamedGraph) -> SceneGraph:
        """A relation that is briefly absent still holds, unless one that is present contradicts it."""
        assert frame.graph.object_ids is not None
        rows = {object_id: row for row, object_id in enumerate(frame.graph.object_ids.tolist())}
        # At the start of a video there is no past to wait for.
        runs = {
            key: run
            for key, run in self._open.items()
            if (run.has_begun or run.start == self._first_seconds) and key[0] in rows and key[2] in rows
        }
        table = np.array([(rows[subject], rows[end], predicate) for subject, predicate, end in runs], int).reshape(
            -1, 3
        )
        freshness = np.array([1e-6 ** bool(run.missed) for run in runs.values()])
        candidates = frame.graph.with_relations(table[:, :2], table[:, 2], freshness)
        kept = replace(frame.view, threshold=0.0).facts(candidates, frame.vocabulary.predicates, brief=False)
        for key in runs.keys() - set(_keys(kept)):
            if runs[key].missed:
                self._close(key)
        graph = kept.with_relations(
            kept.pairs, kept.predicates, np.array([runs[key].probability for key in _keys(kept)])
        )
        return graph.select_relations(np.argsort(-graph.triplet_scores(), kind="stable"))

    def _close(self, key: Key) -> None:
        if (run := self._open.pop(key)).has_begun:
            self._closed.append((key, run))


def _keys(graph: SceneGraph) -> list[Key]:
    assert graph.object_ids is not None
    subjects, ends = graph.object_ids[graph.pairs].T.tolist()
    return list(zip(subjects, graph.predicates.tolist(), ends, strict=True))


def _scores(graph: SceneGraph) -> tuple[np.ndarray, np.ndarray]:
    assert graph.predicate_scores is not None
    return graph.predicate_scores, graph.triplet_scores()
