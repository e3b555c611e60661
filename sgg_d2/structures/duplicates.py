"""Which of a graph's boxes show the same object."""

from dataclasses import dataclass

import numpy as np

from .boxes import box_iou
from .graph import SceneGraph

# Two boxes show one object if they overlap this much and have one class, or that much whatever their classes.
_SAME_CLASS_IOU, _ANY_CLASS_IOU = 0.6, 0.9
# Two of one class that overlap this much may be two objects, but a relation between them is most likely false.
_SUSPECT_IOU = 0.5
# A detection that lies this far inside another of its class is most likely a part of the same object.
_INSIDE = 0.85


@dataclass(frozen=True)
class Duplicates:
    """A box with a score of 1, as a person's own has, can always be related.

    Attributes:
        overlaps: (N, N) IoU.
        firsts: (N,) for each box, the best one that shows the same object.
        is_kept: (N,) false for a detection that repeats a better one.
        is_whole: (N,) also false for a part of a better one, and for any box that is nearly a copy of one.
        is_suspect: (N, N) true for two boxes that may be one object's.
    """

    overlaps: np.ndarray
    firsts: np.ndarray
    is_kept: np.ndarray
    is_whole: np.ndarray
    is_suspect: np.ndarray

    @classmethod
    def of(cls, graph: SceneGraph) -> "Duplicates":
        count, overlaps = len(graph.boxes), box_iou(graph.boxes, graph.boxes)
        scores = np.ones(count) if graph.object_scores is None else graph.object_scores
        is_guess, is_alike = scores < 1, graph.classes[:, None] == graph.classes
        has_guess = is_guess[:, None] | is_guess
        is_same = (overlaps >= _SAME_CLASS_IOU) & is_alike | (overlaps >= _ANY_CLASS_IOU) & has_guess
        firsts, order = np.full(count, -1), np.argsort(-scores, kind="stable")
        is_alone = is_same.sum(axis=1) <= 1
        firsts[is_alone] = np.flatnonzero(is_alone)
        for box in order[~is_alone[order]].tolist():
            if firsts[box] < 0:
                firsts[is_same[box] & (firsts < 0)] = box

        areas = (graph.boxes[:, 2:] - graph.boxes[:, :2] + 1).prod(axis=1)
        shared = overlaps * (areas[:, None] + areas) / (1 + overlaps)
        is_part = (shared >= _INSIDE * np.minimum(areas[:, None], areas)) & is_alike & has_guess
        is_kept = (firsts == np.arange(count)) | ~is_guess
        is_copy = (firsts != np.arange(count)) & (overlaps[np.arange(count), firsts] >= _ANY_CLASS_IOU)
        is_whole = is_kept & ~is_copy & ~(is_part & (scores[:, None] < scores)).any(axis=1)
        is_suspect = is_part | is_alike & (overlaps >= _SUSPECT_IOU) | is_same | (firsts[:, None] == firsts)
        return cls(overlaps, firsts, is_kept, is_whole, is_suspect)

    def can_relate(self, pairs: np.ndarray) -> np.ndarray:
        """(R,) for (R, 2) `pairs`. A box may be related to itself, but not to a second box on its object."""
        subjects, ends = pairs.T
        return self.is_kept[subjects] & self.is_kept[ends] & ((subjects == ends) | ~self.is_suspect[subjects, ends])
