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

from ...data.dataset import some_of
from ...data.frames import frame_problem
from ...data.images import read_reduced_image
from ...data.mapper import to_tensor
from ...data.predictions import RecordParser
from ...errors import InputError
from ...structures import NamedGraph, SceneGraph, Vocabulary, graph_from_instances
from ...structures.vocabulary import by_alias, distinct_names, match_names, name_key
from ..building import build_scene_graph_model, completed, take_trained_vocabulary, with_whole_weights
from ..configuration import STARTER_CONFIG, load_config, load_model_config
from ..configuration.user_modules import ConfigAdder

logger = logging.getLogger(__name__)

_MAX_PREDICATES = 2000


class Predictor:
    """Loads a training output folder, without running anything from it, and predicts with it.

    Args:
        model: the folder, or a checkpoint in it; None is the starter model, which needs no training.
        settings: KEY, VALUE, ... changes to the folder's config.
        predicates: predict only these, in place of TEST.PREDICATES. A model that reads names takes any.
        add_config: functions that add other plugins' config keys.

    Attributes:
        vocabulary: the classes that the model was trained on. A result's own may have more.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        settings: Sequence[Any] = (),
        *,
        predicates: Sequence[str] | None = None,
        add_config: Sequence[ConfigAdder] = (),
    ) -> None:
        load = load_config if model is None else load_model_config
        self.cfg = cfg = completed(load(STARTER_CONFIG if model is None else model, settings, add_config=add_config))
        if predicates is not None:
            cfg.TEST.PREDICATES = list(_checked_names(predicates))
        take_trained_vocabulary(cfg)
        self.model = with_whole_weights(build_scene_graph_model(cfg), cfg)
        self.vocabulary = self.model.vocabulary
        self.model.relation_branch.ask_for(cfg.TEST.PREDICATES)
        #: The predicates of every result.
        self.predicates = distinct_names(cfg.TEST.PREDICATES) or self.vocabulary.predicates
        self._columns = match_names(self.predicates, self.model.vocabulary.predicates)
        #: The size that images are resized to; 0 leaves them as they are.
        self.short_side: int = cfg.INPUT.MIN_SIZE_TEST
        self._resize = T.ResizeShortestEdge([self.short_side] * 2, cfg.INPUT.MAX_SIZE_TEST)
        self._reported_labels: set[str] = set()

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
        transform = self._resize.get_transform(pixels)
        if isinstance(transform, T.ResizeTransform) and min(transform.new_h, transform.new_w) < 1:
            raise InputError(f"{file_name or 'the image'} is too thin to resize: {width}×{height}")
        item = {"image": to_tensor(transform.apply_image(pixels), self.cfg.INPUT.FORMAT), "given": given}
        return item | {"height": height, "width": width, "file_name": file_name, "image_id": image_id}

    def predict(self, inputs: list[dict[str, Any]]) -> list[NamedGraph]:
        """A graph for each prepared input. Either all of them have boxes or none has."""
        given = [self._labels(item["given"]) for item in inputs if item["given"] is not None]
        self.model.set_extra_classes(
            [name for names in given for name in names if name], with_detector=len(given) < len(inputs)
        )
        detections = [self._detections(item, names) for item, names in zip(inputs, given, strict=False)]
        outputs = self.model.inference(inputs, detections or None)
        results = []
        for item, output in zip(inputs, outputs, strict=True):
            graph = graph_from_instances(output["instances"], image_id=item["image_id"], file_name=item["file_name"])
            if item["given"] is not None:
                graph = replace(graph, boxes=item["given"].graph.boxes)
            vocabulary = Vocabulary(self.model.vocabulary.objects, self.predicates)
            results.append(NamedGraph(self._in_asked_predicates(graph), vocabulary))
        return results

    def prior(self, subject: str, object: str) -> dict[str, float]:
        """P(predicate | subject, object) for two related objects, with no image, the most probable first."""
        branch, names = self.model.relation_branch, self._aliased((subject, object))
        if not (branch.head.reads_labels or branch.frequency_bias):
            raise InputError(f"this {self.cfg.MODEL.SCENE_GRAPH.HEAD} reads no labels, so it holds no prior")
        self.model.set_extra_classes(names, with_detector=False)
        classes = torch.from_numpy(match_names(names, self.model.vocabulary.objects))
        if (unknown := classes >= branch.readable_classes).any():
            known = some_of(self.vocabulary.objects, 20)
            raise InputError(f"the model has no class {subject if unknown[0] else object!r}; it has {known}")
        with torch.no_grad():
            probabilities = branch.adjusted(branch.prior(classes[None].to(self.model.device)))[0, self._columns]
        named = zip(self.predicates, (probabilities / probabilities.sum()).tolist(), strict=True)
        return dict(sorted(named, key=lambda entry: -entry[1]))

    def _in_asked_predicates(self, graph: SceneGraph) -> SceneGraph:
        if not self.cfg.TEST.PREDICATES or graph.probabilities is None:
            return graph
        positions = match_names(self.model.vocabulary.predicates, self.predicates)
        return replace(
            graph, predicates=positions[graph.predicates], probabilities=graph.probabilities[:, self._columns]
        )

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
        return by_alias(names, self.vocabulary.objects, self.cfg.MODEL.SCENE_GRAPH.ALIASES)

    def _labels(self, given: NamedGraph) -> tuple[str, ...]:
        """Each box's class name, or "" if it has none."""
        return self._aliased([given.vocabulary.objects[index] if index >= 0 else "" for index in given.graph.classes])

    def _detections(self, item: dict[str, Any], labels: Sequence[str]) -> Instances:
        graph: SceneGraph = item["given"].graph
        known = self.model.vocabulary.objects
        classes = torch.from_numpy(match_names(labels, known))
        unknown = {known[index] for index in classes[classes >= self.model.relation_branch.readable_classes]}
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


def _checked_names(predicates: Sequence[str]) -> tuple[str, ...]:
    if isinstance(predicates, str) or not all(isinstance(name, str) for name in predicates):
        raise InputError(f"the predicates must be a list of names, such as ['sit on', 'hold'], not {predicates!r:.80}")
    if not 0 < len(names := distinct_names(name.strip() for name in predicates if name_key(name))) <= _MAX_PREDICATES:
        raise InputError(f"ask for 1 to {_MAX_PREDICATES} predicates, not {len(names)}")
    return names
