"""One image's scene graph in plain arrays: what files, metrics and pictures share."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .vocabulary import Scope


@dataclass(kw_only=True, slots=True)
class SceneGraph:
    """A true or predicted graph with N objects and R relations.

    Attributes:
        width, height: of the upright image; 0 while unknown.
        boxes: (N, 4) x0, y0, x1, y1 in original pixels.
        classes: (N,) indices into a `Vocabulary`; -1 for a box with no label.
        pairs: (R, 2) subject and object, as indices of boxes. A pair may repeat.
        predicates: (R,) indices into a `Vocabulary`.
        object_scores: (N,), in predictions.
        predicate_scores: (R,) the probability of each predicate, in predictions.
        probabilities: (R, P) every predicate's probability, in predictions that list each pair once.
        object_features, relation_features: (N, any) and (R, any), from a model that was asked for them.
        is_shown: (R,) true for the relations that `predict` showed, in a file that says so.
        timestamp, object_ids: a video frame's time in seconds, and (N,) lasting ids, with -1 for none.
        extras, object_extras: the keys of the image's record, and of each object's, that are not ours, such as masks.
        crowd: (N,) true for boxes that hold a group, which training leaves out.
        ignore_exif: the boxes refer to the pixels as stored, whatever rotation the file asks for.
        scope: in training, if its data set annotates only some of the classes.
    """

    image_id: int | str = 0
    file_name: str = ""
    width: int = 0
    height: int = 0
    boxes: np.ndarray
    classes: np.ndarray
    pairs: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    predicates: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    object_scores: np.ndarray | None = None
    predicate_scores: np.ndarray | None = None
    probabilities: np.ndarray | None = None
    object_features: np.ndarray | None = None
    relation_features: np.ndarray | None = None
    is_shown: np.ndarray | None = None
    timestamp: float | None = None
    object_ids: np.ndarray | None = None
    extras: dict[str, Any] | None = None
    object_extras: np.ndarray | None = None
    crowd: np.ndarray | None = None
    ignore_exif: bool = False
    scope: Scope | None = None

    def triples(self) -> np.ndarray:
        """(R, 3) the subject class, predicate and object class of each relation."""
        return np.column_stack([self.classes[self.pairs[:, 0]], self.predicates, self.classes[self.pairs[:, 1]]])

    def triplet_scores(self) -> np.ndarray:
        """(R,) the predicate's probability times both object scores: what relations are ranked by."""
        scores = np.ones(len(self.pairs)) if self.predicate_scores is None else self.predicate_scores
        if self.object_scores is None:
            return scores
        return scores * self.object_scores[self.pairs].prod(axis=1)

    def with_relations(
        self, pairs: np.ndarray, predicates: np.ndarray, scores: np.ndarray | None = None
    ) -> "SceneGraph":
        return replace(
            self,
            pairs=pairs,
            predicates=predicates,
            predicate_scores=scores,
            probabilities=None,
            relation_features=None,
            is_shown=None,
        )

    def select_relations(self, rows: np.ndarray | slice) -> "SceneGraph":
        return replace(
            self,
            pairs=self.pairs[rows],
            predicates=self.predicates[rows],
            predicate_scores=_select(self.predicate_scores, rows),
            probabilities=_select(self.probabilities, rows),
            relation_features=_select(self.relation_features, rows),
            is_shown=_select(self.is_shown, rows),
        )

    def select_objects(self, keep: np.ndarray) -> "SceneGraph":
        """The subgraph on the objects that `keep` chooses, by a mask or by distinct indices, renumbered."""
        new_index = np.full(len(self.boxes), -1)
        new_index[keep] = np.arange(len(self.boxes[keep]))
        graph = self.select_relations((new_index[self.pairs] >= 0).all(axis=1))
        return replace(
            graph,
            boxes=self.boxes[keep],
            classes=self.classes[keep],
            object_scores=_select(self.object_scores, keep),
            object_features=_select(self.object_features, keep),
            object_extras=_select(self.object_extras, keep),
            object_ids=_select(self.object_ids, keep),
            crowd=_select(self.crowd, keep),
            pairs=new_index[graph.pairs],
        )


def _select(values: np.ndarray | None, rows: np.ndarray | slice) -> np.ndarray | None:
    return None if values is None else values[rows]
