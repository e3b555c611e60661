"""Scoring one task's predictions as they arrive."""

from collections.abc import Sequence

import numpy as np

from ..structures import SceneGraph, Vocabulary
from .box_ap import box_ap, box_rows
from .matching import MATCH, match_triplets
from .recall import recall_metrics

_NOTHING = SceneGraph(boxes=np.zeros((0, 4)), classes=np.zeros(0, np.int64))


class Scorer:
    """Keeps a few numbers for each true triplet and each detected box, and never a pair's scores.

    An image that is never added counts as one in which nothing was found.

    Args:
        truths: the true graphs, in the same `vocabulary` as the predictions.
        seen_triples: (T, 3) the class triples of the training data, for zero-shot recall.
    """

    def __init__(
        self, truths: Sequence[SceneGraph], vocabulary: Vocabulary, seen_triples: np.ndarray | None = None
    ) -> None:
        self.truths = truths
        self.vocabulary = vocabulary
        self.seen_triples = seen_triples
        self.summaries: dict[int, tuple[np.ndarray, np.ndarray, float | None]] = {}

    def add(self, image: int, prediction: SceneGraph) -> None:
        """Score `prediction` against `truths[image]`."""
        truth = self.truths[image]
        matches = match_triplets(truth, prediction)
        matches["image"] = image
        accuracy = None
        if len(truth.boxes) == len(prediction.boxes) > 0 and np.abs(truth.boxes - prediction.boxes).max() < 0.1:
            accuracy = float((truth.classes == prediction.classes).mean())
        self.summaries[image] = (matches, box_rows(prediction, image), accuracy)

    def matches(self) -> np.ndarray:
        """The `MATCH` record of every true triplet, in the order of `truths`."""
        for image in set(range(len(self.truths))) - set(self.summaries):
            self.add(image, _NOTHING)
        return np.concatenate([np.zeros(0, MATCH), *(self.summaries[image][0] for image in range(len(self.truths)))])

    def metrics(self) -> dict[str, float]:
        """Every figure. Predictions on the true boxes get object accuracy, and all others box AP."""
        metrics = recall_metrics(self.matches(), self.vocabulary.predicates, self._unseen())
        summaries = [self.summaries[image] for image in range(len(self.truths))]
        accuracies = [accuracy for _, boxes, accuracy in summaries if len(boxes)]
        if accuracies and None not in accuracies:
            total = sum(accuracy or 0 for accuracy in accuracies)
            return metrics | {"object_accuracy": 100 * total / sum(len(truth.boxes) > 0 for truth in self.truths)}
        return metrics | box_ap(self.truths, np.concatenate([boxes for _, boxes, _ in summaries]))

    def _unseen(self) -> np.ndarray | None:
        if self.seen_triples is None:
            return None
        shape = (len(self.vocabulary.objects), len(self.vocabulary.predicates), len(self.vocabulary.objects))
        triples = np.concatenate([truth.triples() for truth in self.truths])
        return ~np.isin(np.ravel_multi_index(triples.T, shape), np.ravel_multi_index(self.seen_triples.T, shape))
