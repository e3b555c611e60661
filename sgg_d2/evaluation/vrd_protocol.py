"""VRD's own metrics (Lu et al., 2016): recall pooled over triplets, with one-to-one greedy matching."""

from collections import Counter

import numpy as np

from ..structures import SceneGraph
from ..structures.boxes import box_iou
from .matching import IOU_THRESHOLD, Candidates

_KS = (50, 100)


def vrd_counts(truth: SceneGraph, prediction: SceneGraph) -> Counter[str]:
    """The true triplets recalled under each metric, such as "phrase R@50". "ng" allows a pair every predicate."""
    counts: Counter[str] = Counter()
    candidates = Candidates.of(prediction)
    tasks = {
        "phrase": candidates,
        "relationship": candidates,
        "predicate": _on_true_pairs(truth, prediction, candidates),
    }
    for task, offered in tasks.items():
        for prefix, ranked in zip(("", "ng"), offered.ranked(max(_KS)), strict=True):
            triplets = prediction.with_relations(offered.pairs[ranked[:, 0]], ranked[:, 1])
            hits = _greedy_hits(_overlaps(truth, triplets, as_phrases=task == "phrase"))
            counts.update({f"{task} {prefix}R@{k}": int(hits[:k].sum()) for k in _KS})
    return counts


def _on_true_pairs(truth: SceneGraph, prediction: SceneGraph, candidates: Candidates) -> Candidates:
    """Predicate detection is given the annotated pairs, once for each row, and ranks by probability alone."""
    same = (box_iou(prediction.boxes, truth.boxes) > 0.99) & (prediction.classes[:, None] == truth.classes)
    rows = np.zeros((len(truth.boxes),) * 2, np.int64)
    np.add.at(rows, tuple(truth.pairs.T), 1)
    kept = np.repeat(np.arange(len(candidates.pairs)), (same @ rows @ same.T)[tuple(candidates.pairs.T)])
    return Candidates(candidates.pairs[kept], candidates.probabilities[kept], np.ones(len(kept)))


def _overlaps(truth: SceneGraph, prediction: SceneGraph, *, as_phrases: bool) -> np.ndarray:
    """(predicted, true) overlap of triplets with equal labels: of their unions, or of their worse end."""
    predicted, true = prediction.boxes[prediction.pairs], truth.boxes[truth.pairs]
    if as_phrases:
        overlaps = box_iou(
            *(np.hstack([ends[..., :2].min(axis=1), ends[..., 2:].max(axis=1)]) for ends in (predicted, true))
        )
    else:
        overlaps = np.minimum(box_iou(predicted[:, 0], true[:, 0]), box_iou(predicted[:, 1], true[:, 1]))
    return overlaps * (prediction.triples()[:, None] == truth.triples()).all(axis=2)


def _greedy_hits(overlaps: np.ndarray) -> np.ndarray:
    """Whether each prediction, in rank order, claims a true triplet that no earlier one has."""
    hits = np.zeros(len(overlaps), bool)
    for rank in np.flatnonzero((overlaps >= IOU_THRESHOLD).any(axis=1)):
        claimed = overlaps[rank].argmax()
        if overlaps[rank, claimed] >= IOU_THRESHOLD:
            hits[rank], overlaps[:, claimed] = True, 0
    return hits
