"""Comparing an exported file's graphs with those of the model that it came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import cbook
from PIL import Image

from ...data.images import read_image
from ...structures import SceneGraph
from ...structures.boxes import box_iou
from ..prediction.exported import ExportedPredictor
from ..prediction.predictor import Predictor

_TRIPLETS = 20


class Tolerance(NamedTuple):
    """When two triplets are the same, and the share that must be: rounding can tip a box over a threshold."""

    box_iou: float
    score: float
    share: float


EXACT, ROUNDED = Tolerance(0.95, 0.01, 0.8), Tolerance(0.7, 0.1, 0.5)


@dataclass(frozen=True)
class Agreement:
    """Of each side's best triplets on some images, how many the other has too, with like boxes and scores."""

    images: int
    compared: int
    same: int
    tolerance: Tolerance

    @property
    def is_close(self) -> bool:
        return self.same >= self.tolerance.share * self.compared

    def __str__(self) -> str:
        if not self.compared:
            return f"neither it nor PyTorch finds a triplet in {self.images} images; name your own with --check"
        return f"{self.same} of {self.compared} best triplets in {self.images} images agree with PyTorch's"


def example_images(files: Sequence[Path]) -> list[np.ndarray]:
    """`files`, or else Matplotlib's sample photograph; then the first again in other shapes, and a blank."""
    images = [read_image(file) for file in files or [Path(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))]]
    reshaped = [np.array(Image.fromarray(images[0]).resize(size)) for size in ((733, 411), (190, 301))]
    return [*images, *reshaped, np.zeros((240, 320, 3), np.uint8)]


def example_boxes(predictor: Predictor, image: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Boxes, labels and scores. A model that reads pixels is left the first label to choose."""
    generator = np.random.default_rng(count)
    corners = generator.uniform(0, 0.6, (count, 2))
    boxes = np.hstack([corners, corners + generator.uniform(0.1, 0.4, (count, 2))]) * np.tile(image.shape[1::-1], 2)
    labels = generator.integers(len(predictor.vocabulary.objects), size=count)
    if predictor.model.backbone is not None:
        labels[:1] = -1
    return boxes.astype(np.float32), labels, generator.uniform(0.5, 1, count).astype(np.float32)


def compare(
    predictor: Predictor, exported: ExportedPredictor, images: list[np.ndarray], tolerance: Tolerance
) -> Agreement:
    compared = same = 0
    for number, image in enumerate(images):
        arguments: tuple = ()
        if exported.needs_boxes:
            boxes, labels, scores = example_boxes(predictor, image, (7, 20, 2, 1)[number % 4])
            arguments = (
                boxes,
                [predictor.vocabulary.objects[label] if label >= 0 else None for label in labels],
                scores,
            )
        ours, theirs = (side(image, *arguments).graph for side in (predictor, exported))
        for found in (_shared(ours, theirs, tolerance), _shared(theirs, ours, tolerance)):
            compared, same = compared + len(found), same + int(found.sum())
    return Agreement(len(images), compared, same, tolerance)


def _shared(graph: SceneGraph, other: SceneGraph, tolerance: Tolerance) -> np.ndarray:
    """For each of `graph`'s best triplets, whether `other` has it too."""
    graph = graph.select_relations(slice(_TRIPLETS))
    is_same = (box_iou(graph.boxes, other.boxes) >= tolerance.box_iou) & (graph.classes[:, None] == other.classes)
    matches = is_same[graph.pairs[:, 0]][:, other.pairs[:, 0]] & is_same[graph.pairs[:, 1]][:, other.pairs[:, 1]]
    matches &= graph.predicates[:, None] == other.predicates
    return (matches & (np.abs(graph.triplet_scores()[:, None] - other.triplet_scores()) < tolerance.score)).any(axis=1)
