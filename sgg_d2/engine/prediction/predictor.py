"""A trained model behind a call that takes pixels and returns names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances

from ...config import get_view
from ...data.dataset import some_of
from ...data.mapper import to_tensor
from ...errors import InputError
from ...structures import NamedGraph, SceneGraph, Vocabulary, graph_from_instances
from ...structures.vocabulary import distinct_names, match_names, name_key
from ..building import build_scene_graph_model, completed, take_trained_vocabulary, with_whole_weights
from ..configuration import STARTER_CONFIG, load_config, load_model_config
from ..configuration.user_modules import ConfigAdder
from ..origin import origin_of
from .base import BasePredictor
from .exported import ExportedPredictor

_MAX_PREDICATES = 2000
_GPU_BATCH = 8


class Predictor(BasePredictor):
    """Loads a training output folder, without running anything from it, and predicts with it.

    Args:
        model: the folder, or a checkpoint in it; None is the starter model, which needs no training. For a file that
            `sgg-d2 export` wrote, an `ExportedPredictor` is made instead.
        settings: KEY, VALUE, ... changes to the folder's config.
        predicates: predict only these, in place of TEST.PREDICATES. A model that reads names takes any.
        add_config: functions that add other plugins' config keys.
    """

    def __new__(cls, model: Any = None, settings: Any = (), *, predicates: Any = None, **_: Any) -> Any:
        if str(model).lower().endswith(".onnx") and not Path(model).is_dir():
            return ExportedPredictor(model, settings, predicates)
        return super().__new__(cls)

    def __init__(
        self,
        model: str | Path | None = None,
        settings: Sequence[Any] = (),
        *,
        predicates: Sequence[str] | None = None,
        add_config: Sequence[ConfigAdder] = (),
    ) -> None:
        super().__init__()
        load = load_config if model is None else load_model_config
        self.cfg = cfg = completed(load(STARTER_CONFIG if model is None else model, settings, add_config=add_config))
        if predicates is not None:
            cfg.TEST.PREDICATES = list(_checked_names(predicates))
        take_trained_vocabulary(cfg)
        self.model = with_whole_weights(build_scene_graph_model(cfg), cfg)
        self.vocabulary = self.model.vocabulary
        self.model.relation_branch.ask_for(cfg.TEST.PREDICATES)
        self.predicates = distinct_names(cfg.TEST.PREDICATES) or self.vocabulary.predicates
        self._columns = match_names(self.predicates, self.model.vocabulary.predicates)
        self.aliases, self.short_side = cfg.MODEL.SCENE_GRAPH.ALIASES, cfg.INPUT.MIN_SIZE_TEST
        self.view = get_view(cfg)
        self.needs_boxes = not self.model.box_source.needs_only_pixels
        self.batch_size = _GPU_BATCH if self.model.device.type == "cuda" else 1
        self._resize = T.ResizeShortestEdge([self.short_side] * 2, cfg.INPUT.MAX_SIZE_TEST)

    def origin(self) -> dict[str, Any]:
        return origin_of(self.cfg)

    def predict(self, inputs: list[dict[str, Any]]) -> list[NamedGraph]:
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
            results.append(NamedGraph(self._in_asked_predicates(graph), vocabulary, self.view))
        return results

    def prior(self, subject: str, object: str) -> dict[str, float]:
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

    def _model_input(self, pixels: np.ndarray, where: str) -> torch.Tensor:
        transform = self._resize.get_transform(pixels)
        if isinstance(transform, T.ResizeTransform) and min(transform.new_h, transform.new_w) < 1:
            raise InputError(f"{where} is too thin to resize: {pixels.shape[1]}×{pixels.shape[0]}")
        return to_tensor(transform.apply_image(pixels), self.cfg.INPUT.FORMAT)

    def _in_asked_predicates(self, graph: SceneGraph) -> SceneGraph:
        if not self.cfg.TEST.PREDICATES or graph.probabilities is None:
            return graph
        positions = match_names(self.model.vocabulary.predicates, self.predicates)
        return replace(
            graph, predicates=positions[graph.predicates], probabilities=graph.probabilities[:, self._columns]
        )

    def _detections(self, item: dict[str, Any], labels: Sequence[str]) -> Instances:
        graph: SceneGraph = item["given"].graph
        known = self.model.vocabulary.objects
        classes = torch.from_numpy(match_names(labels, known))
        self._report_unknown(known[index] for index in classes[classes >= self.model.relation_branch.readable_classes])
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
