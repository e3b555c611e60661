"""A trained model behind a call that takes pixels and returns names."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances

from ..config import get_vocabulary, set_vocabulary
from ..data import read_image
from ..data.dataset import some_of
from ..data.mapper import to_tensor
from ..data.predictions import RecordParser
from ..errors import InputError
from ..modeling import RELATION_HEAD_REGISTRY
from ..modeling.meta_arch import build_scene_graph_model
from ..structures import NamedGraph, SceneGraph, Vocabulary, graph_from_instances
from .checkpoint import Checkpointer, checkpoint_vocabulary
from .configuration import STARTER_CONFIG, load_config, load_model_config

logger = logging.getLogger(__name__)


class Predictor:
    """Loads a training output folder, without running anything from it, and predicts with it.

    Args:
        model: the folder; None is the starter model, which needs no training.
        settings: KEY, VALUE, ... changes to the folder's config.
    """

    def __init__(self, model: str | Path | None = None, settings: Sequence[Any] = ()) -> None:
        self.cfg = cfg = load_config(STARTER_CONFIG, settings) if model is None else load_model_config(model, settings)
        set_vocabulary(cfg, checkpoint_vocabulary(cfg.MODEL.WEIGHTS) or get_vocabulary(cfg))
        node = cfg.MODEL.SCENE_GRAPH
        if node.HEAD_MODULE and node.HEAD not in RELATION_HEAD_REGISTRY:
            raise InputError(
                f"{model} needs the head {node.HEAD} from {node.HEAD_MODULE}. A model folder's word is not enough "
                "to run code: if you trust that module, name it with --head-module, or import it first"
            )
        self.model = build_scene_graph_model(cfg).eval()
        self._stage = self.model.roi_heads.relation_stage
        if cfg.MODEL.WEIGHTS:
            Checkpointer(self.model, vocabulary=self.vocabulary).load_whole(cfg.MODEL.WEIGHTS)
        self._resize = T.ResizeShortestEdge([cfg.INPUT.MIN_SIZE_TEST] * 2, cfg.INPUT.MAX_SIZE_TEST)
        self._reported_labels: set[str] = set()

    @property
    def vocabulary(self) -> Vocabulary:
        """The model's classes, followed by any other labels that it has been given."""
        return self._stage.vocabulary

    def __call__(
        self,
        image: str | Path | np.ndarray,
        boxes: Any = None,
        labels: Sequence[str | None] | None = None,
        scores: Any = None,
    ) -> NamedGraph:
        """Every pair's best triplet, ranked. `.confident(top_k, threshold)` gives the few worth showing.

        Args:
            image: a file, or (H, W, 3) RGB pixels.
            boxes: (N, 4) x0, y0, x1, y1 in the image's pixels, to use in place of the model's detector.
            labels, scores: of those boxes. The model chooses the labels that are None.
        """
        pixels = image if isinstance(image, np.ndarray) else read_image(image)
        given = None if boxes is None else self._given_boxes(boxes, labels, scores)
        file_name = "" if isinstance(image, np.ndarray) else str(image)
        return self.predict([self.prepare(pixels, given, file_name=file_name)])[0]

    def prepare(
        self, pixels: np.ndarray, given: NamedGraph | None = None, *, file_name: str = "", image_id: int | str = 0
    ) -> dict[str, Any]:
        """The input for `predict`. It is safe to call from another thread."""
        if pixels.ndim != 3 or pixels.shape[2] != 3 or pixels.dtype != np.uint8:
            raise InputError(f"an image must be (H, W, 3) RGB in uint8, not {pixels.shape} in {pixels.dtype}")
        height, width = pixels.shape[:2]
        if given is not None and given.graph.width and (given.graph.width, given.graph.height) != (width, height):
            raise InputError(
                f"{file_name} is {width}×{height} once its EXIF rotation is applied, but its boxes are for an "
                f"image of {given.graph.width}×{given.graph.height}"
            )
        transform = self._resize.get_transform(pixels)
        if isinstance(transform, T.ResizeTransform) and min(transform.new_h, transform.new_w) < 1:
            raise InputError(f"{file_name or 'the image'} is too thin to resize: {width}×{height}")
        item = {"image": to_tensor(transform.apply_image(pixels), self.cfg.INPUT.FORMAT), "given": given}
        return item | {"height": height, "width": width, "file_name": file_name, "image_id": image_id}

    def predict(self, inputs: list[dict[str, Any]]) -> list[NamedGraph]:
        """A graph for each prepared input. Either all of them have boxes or none has."""
        detections = [self._detections(item) for item in inputs if item["given"] is not None]
        outputs = self.model.inference(inputs, detections or None)
        results = []
        for item, output in zip(inputs, outputs, strict=True):
            graph = graph_from_instances(output["instances"], image_id=item["image_id"], file_name=item["file_name"])
            if item["given"] is not None:
                graph = replace(graph, boxes=item["given"].graph.boxes)
            results.append(NamedGraph(graph, self.vocabulary))
        return results

    def prior(self, subject: str, object: str) -> dict[str, float]:
        """P(predicate | subject, object) for two related objects, with no image, the most probable first."""
        stage = self._stage
        if not (stage.head.reads_labels or stage.frequency_bias):
            raise InputError(f"this {self.cfg.MODEL.SCENE_GRAPH.HEAD} reads no labels, so it holds no prior")
        classes = stage.class_indices((subject, object))
        if (unknown := classes >= stage.readable_classes).any():
            known = some_of(self.vocabulary.objects[: stage.readable_classes], 20)
            raise InputError(f"the model has no class {subject if unknown[0] else object!r}; it has {known}")
        with torch.no_grad():
            probabilities = stage.prior(classes[None].to(self.model.device))[0, :-1]
            probabilities = stage.logit_adjustment((probabilities / probabilities.sum())[None])[0]
        named = zip(self.vocabulary.predicates, probabilities.tolist(), strict=True)
        return dict(sorted(named, key=lambda entry: -entry[1]))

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

    def _detections(self, item: dict[str, Any]) -> Instances:
        graph: SceneGraph = item["given"].graph
        classes, labelled = torch.tensor(graph.classes), graph.classes >= 0
        classes[classes >= 0] = self._stage.class_indices(
            [item["given"].vocabulary.objects[index] for index in graph.classes[labelled]]
        )
        unknown = {self.vocabulary.objects[index] for index in classes[classes >= self._stage.readable_classes]}
        if new := sorted(unknown - self._reported_labels):
            logger.warning(f"The model has no class {some_of(new)}; it relates such boxes without reading their label")
            self._reported_labels |= unknown
        height, width = item["image"].shape[1:]
        boxes = Boxes(torch.tensor(graph.boxes, dtype=torch.float32))
        boxes.scale(width / item["width"], height / item["height"])
        return Instances(
            (height, width),
            pred_boxes=boxes,
            pred_classes=classes,
            scores=torch.tensor(graph.object_scores, dtype=torch.float32),
        )
