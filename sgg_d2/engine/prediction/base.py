"""What a predictor does before its model runs, whether that is PyTorch's or an exported file."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...data.dataset import some_of
from ...data.frames import frame_problem
from ...data.images import read_reduced_image
from ...data.predictions import RecordParser
from ...errors import InputError
from ...structures import NamedGraph, Vocabulary
from ...structures.view import View
from ...structures.vocabulary import by_alias

logger = logging.getLogger(__name__)


class BasePredictor(ABC):
    """Takes pixels and returns names.

    Attributes:
        vocabulary: the classes that the model was trained on. A result's own may have more.
        predicates: those of every result.
        short_side: the size that images are resized to; 0 leaves them as they are.
        view: the model's own choices for `NamedGraph.confident`.
        needs_boxes: whether it has no detector.
    """

    vocabulary: Vocabulary
    predicates: tuple[str, ...]
    aliases: Sequence[Sequence[str]]
    short_side: int
    view: View
    needs_boxes: bool
    batch_size = 1

    def __init__(self) -> None:
        self._reported_labels: set[str] = set()

    def __call__(
        self,
        image: str | Path | np.ndarray,
        boxes: Any = None,
        labels: Sequence[str | None] | None = None,
        scores: Any = None,
    ) -> NamedGraph:
        """Each pair's best triplet, ranked. `.confident()` gives the few worth showing.

        Args:
            image: a file, or (H, W, 3) RGB pixels.
            boxes: (N, 4) x0, y0, x1, y1 in the image's pixels, to use in place of the model's detector.
            labels, scores: of those boxes. The model chooses the labels that are None.
        """
        pixels, size = (image, None) if isinstance(image, np.ndarray) else read_reduced_image(image, self.short_side)
        given = None if boxes is None else self._given_boxes(boxes, labels, scores)
        file_name = "" if isinstance(image, np.ndarray) else str(image)
        return self.predict([self.prepare(pixels, given, size=size, file_name=file_name)])[0]

    def prepare(
        self,
        pixels: np.ndarray,
        given: NamedGraph | None = None,
        *,
        size: tuple[int, int] | None = None,
        file_name: str = "",
        image_id: int | str = 0,
    ) -> dict[str, Any]:
        """The input for `predict`. It is safe to call from another thread.

        Args:
            size: the original width and height, if `pixels` have been reduced.
        """
        if pixels.ndim != 3 or pixels.shape[2] != 3 or pixels.dtype != np.uint8:
            raise InputError(f"an image must be (H, W, 3) RGB in uint8, not {pixels.shape} in {pixels.dtype}")
        width, height = size or pixels.shape[1::-1]
        if given is not None and given.graph.width and (given.graph.width, given.graph.height) != (width, height):
            raise InputError(
                f"{file_name} is {width}×{height} once its EXIF rotation is applied, but its boxes are for an "
                f"image of {given.graph.width}×{given.graph.height}"
            )
        if given is not None and (problem := frame_problem(given.graph.boxes, width, height)):
            raise InputError(f"{file_name or 'the image'}: {problem}")
        item = {"image": self._model_input(pixels, file_name or "the image"), "given": given}
        return item | {"height": height, "width": width, "file_name": file_name, "image_id": image_id}

    @abstractmethod
    def predict(self, inputs: list[dict[str, Any]]) -> list[NamedGraph]:
        """A graph for each prepared input. Either all of them have boxes or none has."""

    @abstractmethod
    def prior(self, subject: str, object: str) -> dict[str, float]:
        """P(predicate | subject, object) for two related objects, with no image, the most probable first."""

    @abstractmethod
    def origin(self) -> dict[str, Any]:
        """The record of which weights and settings it predicts with."""

    @abstractmethod
    def _model_input(self, pixels: np.ndarray, where: str) -> Any: ...

    def _given_boxes(self, boxes: Any, labels: Sequence[str | None] | None, scores: Any) -> NamedGraph:
        count = len(boxes)
        labels, scores = [None] * count if labels is None else labels, [1.0] * count if scores is None else scores
        if not count == len(labels) == len(scores):
            raise InputError(f"there are {count} boxes, {len(labels)} labels and {len(scores)} scores")
        objects = [
            {"box": list(box), "label": label, "score": float(score)}
            for box, label, score in zip(boxes, labels, scores, strict=True)
        ]
        parser = RecordParser(self.vocabulary)
        return NamedGraph(parser.parse("the given boxes", {"objects": objects}, boxes_only=True), parser.vocabulary)

    def _aliased(self, names: Sequence[str]) -> tuple[str, ...]:
        return by_alias(names, self.vocabulary.objects, self.aliases)

    def _labels(self, given: NamedGraph) -> tuple[str, ...]:
        """Each box's class name, or "" if it has none."""
        return self._aliased([given.vocabulary.objects[index] if index >= 0 else "" for index in given.graph.classes])

    def _report_unknown(self, names: Iterable[str]) -> None:
        if new := sorted(set(names) - self._reported_labels):
            logger.warning(f"The model has no class {some_of(new)}; it relates such boxes without reading their label")
            self._reported_labels.update(new)
