"""Choosing the few triplets of a predicted graph that are worth reading."""

from collections import Counter

import numpy as np

from .boxes import box_iou
from .graph import SceneGraph

# Two boxes show one object if they overlap this much and have one class, or that much whatever their classes.
_SAME_CLASS_IOU, _ANY_CLASS_IOU = 0.6, 0.9
_SAME_PLACE_IOU = 0.45
# A detection that lies this far inside another of its class is most likely a part of the same object.
_INSIDE = 0.85
# A fourth "person wear shirt" adds nothing, and crowds out something that would.
_MAX_ALIKE = 3
# Each use of a predicate makes the next one less worth reading.
_REPEAT_DISCOUNT = 0.7
_CANDIDATES_FOR_EACH = 20


def first_boxes(graph: SceneGraph) -> np.ndarray:
    """(N,) for each box, the first one that shows the same object."""
    if not len(graph.boxes):
        return graph.classes
    overlap, is_alike = box_iou(graph.boxes, graph.boxes), graph.classes[:, None] == graph.classes
    return ((overlap >= _SAME_CLASS_IOU) & is_alike | (overlap >= _ANY_CLASS_IOU) & _detected(graph)).argmax(axis=1)


def rows_worth_reading(graph: SceneGraph, top_k: int, threshold: float) -> np.ndarray:
    """At most `top_k` relations that reach `threshold`, one for each fact, the most informative first."""
    scores, predicates = graph.triplet_scores(), graph.predicates.tolist()
    waiting = _distinct_facts(graph, threshold, top_k * _CANDIDATES_FOR_EACH)
    chosen: list[int] = []
    uses = Counter[int]()
    while waiting and len(chosen) < top_k:
        chosen.append(row := max(waiting, key=lambda row: scores[row] * _REPEAT_DISCOUNT ** uses[predicates[row]]))
        uses[predicates[row]] += 1
        waiting.remove(row)
    return np.array(chosen, dtype=np.int64)


def _distinct_facts(graph: SceneGraph, threshold: float, limit: int) -> list[int]:
    """Rows by falling score, without those that repeat a better one or join an object to its own duplicate."""
    scores, objects, triples = graph.triplet_scores(), first_boxes(graph), graph.triples()
    is_usable = (scores >= threshold) & ~_joins_duplicates(graph, objects)
    is_same_place = box_iou(graph.boxes, graph.boxes) >= _SAME_PLACE_IOU
    rows: list[int] = []
    for row in np.flatnonzero(is_usable)[np.argsort(-scores[is_usable], kind="stable")].tolist():
        pair, others = graph.pairs[row], graph.pairs[rows]
        is_same_end, agrees = objects[others] == objects[pair], triples[rows] == triples[row]
        has_same_objects = is_same_end.all(axis=1) | (objects[others] == objects[pair[::-1]]).all(axis=1)
        # That one clock is above three people is one fact. So is that a bus is on a road and on a street.
        is_more_of_a_kind = is_same_end[:, 0] & agrees[:, 2]
        is_renamed = is_same_place[others, pair].all(axis=1) & is_same_end.any(axis=1)
        repeats = has_same_objects | agrees[:, 1] & (is_more_of_a_kind | is_renamed)
        if not repeats.any() and agrees.all(axis=1).sum() < _MAX_ALIKE:
            rows.append(row)
        if len(rows) == limit:
            break
    return rows


def _joins_duplicates(graph: SceneGraph, objects: np.ndarray) -> np.ndarray:
    subjects, ends = graph.pairs.T
    boxes = graph.boxes[graph.pairs]
    shared = (boxes[..., 2:].min(axis=1) - boxes[..., :2].max(axis=1)).clip(min=0).prod(axis=1)
    is_inside = shared >= _INSIDE * (boxes[..., 2:] - boxes[..., :2]).prod(axis=2).min(axis=1)
    is_part = is_inside & (graph.classes[subjects] == graph.classes[ends]) & _detected(graph)[subjects, ends]
    return (subjects != ends) & (is_part | (objects[subjects] == objects[ends]))


def _detected(graph: SceneGraph) -> np.ndarray:
    """(N, N) false for two boxes that are certain, as a person's own are."""
    is_guess = np.zeros(len(graph.boxes), bool) if graph.object_scores is None else graph.object_scores < 1
    return is_guess[:, None] | is_guess
