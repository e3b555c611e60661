"""Scoring one task's predictions as they arrive."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..structures import SceneGraph, Vocabulary
from ..structures.boxes import box_iou
from ..structures.view import View
from .box_ap import box_ap, box_rows
from .matching import IOU_THRESHOLD, MATCH, best_triplets, match_triplets
from .precision import Shown, view_metrics
from .protocol import Protocol
from .recall import recall_metrics
from .support import is_support_vocabulary, support_counts
from .vrd_protocol import vrd_counts

_NOTHING = SceneGraph(boxes=np.zeros((0, 4)), classes=np.zeros(0, np.int64))
# Boxes this many pixels from the true ones are the true ones, rounded in a file or by resizing.
_SAME_BOX = 0.51
#: The K of the error report, and how many of the best and of the worst images it shows.
REPORT_K, _EXAMPLES, _EXAMPLE_TRIPLETS = 50, 4, 12


@dataclass(frozen=True)
class Example:
    """An image kept for the error report, with the first of its prediction's `num_triplets`.

    Attributes:
        found_as: (N,) for each true object, its own class if a box on it has that, else the best box's, or -1.
    """

    image: int
    merit: tuple[float, int, int]
    prediction: SceneGraph
    num_triplets: int
    found_as: np.ndarray


@dataclass(slots=True)
class ImageSummary:
    """All that is kept of one prediction. The last five are None where they don't apply."""

    matches: np.ndarray
    boxes: np.ndarray
    object_accuracy: float | None = None
    support: np.ndarray | None = None
    vrd: Counter[str] | None = None
    shown: Shown | None = None
    baseline_recall: float | None = None


class Scorer:
    """Keeps a few numbers for each true triplet and each detected box, and never a pair's scores.

    An image that is never added counts as one in which nothing was found.

    Args:
        truths: the true graphs, in the same `vocabulary` as the predictions.
        seen_triples: (T, 3) the class triples of the training data, for zero-shot recall.
        vrd_protocol: also compute VRD's predicate, phrase and relationship detection.
        baseline: relates a prediction's objects in another way, for the report to compare with.
        view: also score the triplets that it shows.
        num_predicates: those that the truth lists, if `vocabulary` has more.
    """

    def __init__(
        self,
        truths: Sequence[SceneGraph],
        vocabulary: Vocabulary,
        seen_triples: np.ndarray | None = None,
        *,
        vrd_protocol: bool = False,
        protocol: Protocol | None = None,
        view: View | None = None,
        num_predicates: int = 0,
        baseline: Callable[[SceneGraph], SceneGraph] | None = None,
    ) -> None:
        self.baseline = baseline
        self.protocol, self.view = protocol or Protocol(), view
        self.num_predicates = num_predicates or len(vocabulary.predicates)
        self.truths = list(map(self.protocol.truth, truths))
        self.vocabulary = vocabulary
        #: `vocabulary`, followed by any names that only the predictions use.
        self.predicted_vocabulary = vocabulary
        self.seen_triples = seen_triples
        self.vrd_protocol = vrd_protocol
        self.summaries: dict[int, ImageSummary] = {}
        self.examples: list[Example] = []
        self._is_support = is_support_vocabulary(vocabulary)

    def add(self, image: int, prediction: SceneGraph) -> None:
        """Score `prediction` against `truths[image]`."""
        truth = self.truths[image]
        summary = self.summaries[image] = ImageSummary(match_triplets(truth, prediction), box_rows(prediction, image))
        summary.matches["image"] = image
        aligned = _in_true_order(prediction, truth)
        if aligned is not None:
            summary.object_accuracy = float((truth.classes == aligned.classes).mean())
        if self._is_support:
            summary.support = support_counts(truth, aligned or _NOTHING, self.vocabulary)
        if self.vrd_protocol:
            summary.vrd = vrd_counts(truth, prediction)
        if len(summary.matches):
            if self.baseline:
                ranks = match_triplets(truth, self.baseline(prediction))["rank"]
                summary.baseline_recall = float((ranks < REPORT_K).mean())
            if self.view:
                summary.shown = Shown.of(truth, prediction, self.view, self.vocabulary.predicates)
            self._consider_as_example(image, summary.matches, prediction)

    def extremes(self) -> tuple[list[Example], list[Example]]:
        """The images with the highest recall and those with the lowest, the most extreme first."""
        self._all_summaries()
        ordered = sorted(self.examples, key=lambda example: example.merit)
        count = min(_EXAMPLES, len(ordered) // 2)
        return ordered[count:][::-1][:_EXAMPLES], ordered[:count]

    def matches(self) -> np.ndarray:
        """The `MATCH` record of every true triplet, in the order of `truths`."""
        return np.concatenate([np.zeros(0, MATCH), *(summary.matches for summary in self._all_summaries())])

    def shown(self) -> list[Shown]:
        """For each image that has a true relation, if there is a `view`."""
        return [summary.shown for summary in self._all_summaries() if summary.shown]

    def baseline_recall(self) -> float | None:
        """The `baseline`'s R@REPORT_K, in percent."""
        recalls = [summary.baseline_recall for summary in self._all_summaries() if summary.baseline_recall is not None]
        return 100 * float(np.mean(recalls)) if recalls else None

    def recalls(self) -> dict[str, float]:
        divisor = self.num_predicates if self.protocol.mean_over_vocabulary else None
        return recall_metrics(self.matches(), self.vocabulary.predicates, self._unseen(), divisor)

    def metrics(self) -> dict[str, float]:
        """Every figure. Predictions on the true boxes get object accuracy, and all others box AP."""
        matches, summaries = self.matches(), self._all_summaries()
        metrics = self.recalls() | self.protocol.record()
        if self.view:
            metrics |= view_metrics(self.shown(), len(matches))
        accuracies = [summary.object_accuracy for summary in summaries if len(summary.boxes)]
        on_true_boxes = bool(accuracies) and None not in accuracies
        if on_true_boxes:
            images = sum(len(truth.boxes) > 0 for truth in self.truths)
            metrics["object_accuracy"] = 100 * sum(filter(None, accuracies)) / images
        else:
            metrics |= box_ap(self.truths, np.concatenate([summary.boxes for summary in summaries]))
        if on_true_boxes and self._is_support:
            regions, agnostic, aware = np.array([summary.support for summary in summaries]).sum(axis=0).tolist()
            metrics["support_type_agnostic"] = 100 * agnostic / max(regions, 1)
            metrics["support_type_aware"] = 100 * aware / max(regions, 1)
        for name in summaries[0].vrd or ():
            if on_true_boxes or not name.startswith("predicate"):
                hits = sum(summary.vrd[name] for summary in summaries if summary.vrd)
                metrics[name] = 100 * hits / max(len(matches), 1)
        return metrics

    def _consider_as_example(self, image: int, matches: np.ndarray, prediction: SceneGraph) -> None:
        found = int((matches["rank"] < REPORT_K).sum())
        # Among images of equal recall, those with more triplets are the more telling.
        merit, kept = (found / len(matches), 2 * found - len(matches), image), self.examples
        if len(kept) == 2 * _EXAMPLES and kept[_EXAMPLES - 1].merit < merit < kept[_EXAMPLES].merit:
            return
        first = best_triplets(prediction, _EXAMPLE_TRIPLETS)
        first, found_as = first.select_objects(np.unique(first.pairs)), _found_as(self.truths[image], prediction)
        kept.append(Example(image, merit, first, len(prediction.pairs), found_as))
        kept.sort(key=lambda example: example.merit)
        del kept[_EXAMPLES:-_EXAMPLES]

    def _all_summaries(self) -> list[ImageSummary]:
        for image in set(range(len(self.truths))) - set(self.summaries):
            self.add(image, _NOTHING)
        return [self.summaries[image] for image in range(len(self.truths))]

    def _unseen(self) -> np.ndarray | None:
        if self.seen_triples is None:
            return None
        shape = (len(self.vocabulary.objects), len(self.vocabulary.predicates), len(self.vocabulary.objects))
        triples = np.concatenate([truth.triples() for truth in self.truths])
        return ~np.isin(
            np.ravel_multi_index(tuple(triples.T), shape), np.ravel_multi_index(tuple(self.seen_triples.T), shape)
        )


def _found_as(truth: SceneGraph, prediction: SceneGraph) -> np.ndarray:
    overlaps = box_iou(truth.boxes, prediction.boxes)
    merits = (overlaps >= IOU_THRESHOLD) * (overlaps + (truth.classes[:, None] == prediction.classes))
    # The first column stands for no box.
    return np.append(-1, prediction.classes)[np.pad(merits, ((0, 0), (1, 0))).argmax(axis=1)]


def _in_true_order(prediction: SceneGraph, truth: SceneGraph) -> SceneGraph | None:
    """`prediction` with its objects numbered as in `truth`, or None unless its boxes are the true ones."""
    if len(prediction.boxes) != len(truth.boxes) or not len(truth.boxes):
        return None
    if np.abs(truth.boxes - prediction.boxes).max() < _SAME_BOX:
        return prediction
    from scipy.optimize import linear_sum_assignment  # Slow to import, and seldom needed.

    distances = np.abs(truth.boxes[:, None] - prediction.boxes).max(axis=2)
    # Labels decide only among boxes that coincide.
    rows, order = linear_sum_assignment(distances + 0.01 * (truth.classes[:, None] != prediction.classes))
    return prediction.select_objects(order) if distances[rows, order].max() < _SAME_BOX else None
