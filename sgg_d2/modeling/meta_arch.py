"""The whole model: one backbone pass, then each task on its features."""

from collections import defaultdict
from pathlib import Path
from typing import Any, Self

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import (
    META_ARCH_REGISTRY,
    GeneralizedRCNN,
    build_backbone,
    build_model,
    build_proposal_generator,
    build_roi_heads,
    detector_postprocess,
)
from detectron2.structures import ImageList, Instances
from torch import Tensor
from torch.nn import functional as F

from ..config import uses_hub_detector
from ..errors import InputError
from .backbone import is_trainable
from .feature_cache import FeatureCache
from .hub import HubDetector
from .precision import inference_precision
from .roi_heads import given_nodes

Input = dict[str, Any]
TASKS = ("predcls", "sgcls", "sgdet", "prior")


@META_ARCH_REGISTRY.register()
class SceneGraphRCNN(GeneralizedRCNN):
    """`GeneralizedRCNN` that also hands true boxes to its ROI heads at test time, and trains without images.

    An image's output has "instances", the graph found from pixels alone, which never holds a true box. If
    its input has "instances", the output also has a graph for each other task, under the task's name.
    A training input with no "image" is a graph with boxes ("instances") or a batch of "triples".
    """

    @configurable
    def __init__(
        self,
        *,
        tasks: tuple[str, ...] = TASKS[:3],
        each_step: bool = False,
        precision: str = "fp32",
        feature_cache: FeatureCache | None = None,
        hub_detector: HubDetector | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.hub_detector = hub_detector
        if unknown := set(tasks) - set(TASKS):
            raise InputError(f"TEST.TASKS: {', '.join(sorted(unknown))} is not one of {', '.join(TASKS)}")
        possible = {"sgcls": self.backbone is not None, "sgdet": self.has_detector}
        self.tasks = tuple(task for task in tasks if possible.get(task, True))
        self.each_step = each_step
        self.precision = precision
        self.feature_cache = feature_cache

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        node = cfg.MODEL.SCENE_GRAPH
        backbone = build_backbone(cfg) if cfg.MODEL.BACKBONE.NAME else None
        if node.DETECTOR == "rcnn" and backbone is None:
            raise InputError("SCENE_GRAPH.DETECTOR 'rcnn' needs a backbone")
        shapes = {} if backbone is None else backbone.output_shape()
        wanted = {*cfg.MODEL.ROI_HEADS.IN_FEATURES, *(cfg.MODEL.RPN.IN_FEATURES if node.DETECTOR == "rcnn" else ())}
        if shapes and (missing := wanted - set(shapes)):
            raise InputError(f"IN_FEATURES names {min(missing)}, but the backbone gives {', '.join(shapes)}")
        proposal_generator = build_proposal_generator(cfg, shapes) if node.DETECTOR == "rcnn" else None
        for part in (backbone, proposal_generator):
            if node.FREEZE_DETECTOR and part is not None:
                part.requires_grad_(False)
        return {
            "backbone": backbone,
            "proposal_generator": proposal_generator,
            "roi_heads": build_roi_heads(cfg, shapes),
            "input_format": cfg.INPUT.FORMAT,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "tasks": tuple(cfg.TEST.TASKS),
            "each_step": cfg.TEST.EACH_STEP,
            "precision": cfg.TEST.PRECISION,
            "feature_cache": _build_feature_cache(cfg),
            "hub_detector": HubDetector(
                node.DETECTOR, score_threshold=cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST, input_format=cfg.INPUT.FORMAT
            )
            if uses_hub_detector(cfg)
            else None,
        }

    @property
    def has_detector(self) -> bool:
        return self.proposal_generator is not None or self.hub_detector is not None

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in (self.backbone, self.proposal_generator):
            if part is not None and not is_trainable(part):
                part.eval()
        return self

    def forward(self, batched_inputs: list[Input]) -> Any:
        if not self.training:
            return self.inference(batched_inputs)
        photographs = [item for item in batched_inputs if "image" in item]
        image_free = [item for item in batched_inputs if "image" not in item]
        graphs = [item["instances"].to(self.device) for item in image_free if "instances" in item]
        losses = self.roi_heads.image_free_losses(
            graphs,
            [item["triples"].to(self.device) for item in image_free if "triples" in item],
            graph_weight=len(graphs) / len(photographs) if photographs else 1.0,
        )
        if photographs:
            targets = [item["instances"].to(self.device) for item in photographs]
            images, features = self._training_features(photographs)
            proposals = None
            # A frozen detector has nothing to do while the head trains on true boxes.
            if self.proposal_generator is not None and (
                self.proposal_generator.training or self.roi_heads.nodes != "given"
            ):
                proposals, proposal_losses = self.proposal_generator(images, features, targets)
                losses |= proposal_losses
            losses |= self.roi_heads(images, features, proposals, targets)[1]
        return losses

    @torch.no_grad()
    def inference(
        self,
        batched_inputs: list[Input],
        detected_instances: list[Instances] | None = None,
        do_postprocess: bool = True,
    ) -> list[Any]:
        """As `GeneralizedRCNN.inference`. `detected_instances` are in the pixels of the resized input."""
        assert not self.training
        # Padding would change the features, so only images of one size share a batch.
        groups = defaultdict(list)
        for index, item in enumerate(batched_inputs):
            groups["instances" in item, item["image"].shape if "image" in item else None].append(index)
        outputs: list[dict[str, Instances]] = [{} for _ in batched_inputs]
        for indices in groups.values():
            given = detected_instances and [detected_instances[index].to(self.device) for index in indices]
            with inference_precision(self.precision, self.device):
                tasks = self._run_tasks([batched_inputs[index] for index in indices], given)
            for task, results in tasks.items():
                found = task.startswith("sgdet")
                for index, result in zip(indices, results, strict=True):
                    name = "instances" if task in ("sgdet", "given") else task
                    item = batched_inputs[index]
                    outputs[index][name] = _to_original_size(result, item, clip=found) if do_postprocess else result
        return outputs if do_postprocess else [output["instances"] for output in outputs]

    def _run_tasks(self, inputs: list[Input], given: list[Instances] | None) -> dict[str, list[Instances]]:
        heads = self.roi_heads
        has_truth = "instances" in inputs[0]
        if not (given or has_truth) and not self.has_detector:
            raise InputError("this model has no detector, so it must be given boxes (`--boxes FILE`)")
        images = features = None
        if self.backbone is not None:
            # Evaluation meets the same images again; photographs to predict on would only fill the cache.
            if has_truth and len(inputs) == 1 and not is_trainable(self.backbone):
                images, features = self._frozen_features(inputs)
            else:
                images = self.preprocess_image(inputs)
                features = self.backbone(images.tensor)
        if given:
            return {"given": heads.forward_with_given_boxes(features, given)}

        results: dict[str, list[Instances]] = {}
        if has_truth:
            truths = [item["instances"].to(self.device) for item in inputs]
            labelled = [given_nodes(truth, truth.gt_boxes, truth.gt_classes) for truth in truths]
            nodes = {"predcls": labelled, "sgcls": [given_nodes(truth, truth.gt_boxes) for truth in truths]}
            if tasks := {task: nodes[task] for task in self.tasks if task in nodes}:
                results |= heads.predict(features, tasks, each_step=self.each_step)
            if "prior" in self.tasks:
                results["prior"] = [heads.relation_stage.predict_from_prior(image) for image in labelled]
        if "sgdet" in self.tasks or not has_truth:
            if self.hub_detector is None:
                found = heads.find_nodes(features, self.proposal_generator(images, features, None)[0])
            else:
                found = [heads.named_nodes(*self.hub_detector(item["image"], self.device)) for item in inputs]
            results |= heads.predict(features, {"sgdet": found}, each_step=self.each_step)
        return results

    def _training_features(self, inputs: list[Input]) -> tuple[ImageList, dict[str, Tensor]]:
        if not is_trainable(self.backbone):
            return self._frozen_features(inputs)
        images = self.preprocess_image(inputs)
        return images, self.backbone(images.tensor)

    @torch.no_grad()
    def _frozen_features(self, inputs: list[Input]) -> tuple[ImageList, dict[str, Tensor]]:
        """Each image's own features, whatever else is in its batch, padded to one size."""
        images, cache = [item["image"] for item in inputs], self.feature_cache
        per_image = (
            cache.fetch(self.backbone, images, self._features_of) if cache else list(map(self._features_of, images))
        )
        features = {}
        for name in per_image[0]:
            maps = [image[name].to(self.device) for image in per_image]
            height, width = (max(level.shape[axis] for level in maps) for axis in (2, 3))
            # Repeating the edge is what ROIAlign does at the border of an image that stands alone.
            features[name] = torch.cat(
                [
                    F.pad(level, (0, width - level.shape[3], 0, height - level.shape[2]), mode="replicate")
                    for level in maps
                ]
            )
        # The RPN and the ROI heads read only the sizes.
        sizes = [tuple(image.shape[1:]) for image in images]
        return ImageList(torch.empty(len(inputs), 0, device=self.device), sizes), features

    def _features_of(self, image: Tensor) -> dict[str, Tensor]:
        return self.backbone(self.preprocess_image([{"image": image}]).tensor)


def build_scene_graph_model(cfg: CfgNode) -> SceneGraphRCNN:
    """detectron2's `build_model`, for a config that must describe a scene graph model."""
    name = cfg.MODEL.META_ARCHITECTURE
    if name not in META_ARCH_REGISTRY or not issubclass(META_ARCH_REGISTRY.get(name), SceneGraphRCNN):
        raise InputError(f"the config builds a {name}, which makes no scene graphs; start from a shipped config")
    return build_model(cfg)


def _build_feature_cache(cfg: CfgNode) -> FeatureCache | None:
    model = cfg.MODEL
    if not model.FEATURE_CACHE.GIGABYTES:
        return None
    settings = [model.BACKBONE, model.TIMM.NAME, model.TIMM.STAGES, model.RESNETS, model.FPN]
    return FeatureCache(
        max_bytes=int(model.FEATURE_CACHE.GIGABYTES * 1e9),
        folder=Path(model.FEATURE_CACHE.DIR) if model.FEATURE_CACHE.DIR else None,
        settings=repr([*settings, model.PIXEL_MEAN, model.PIXEL_STD, cfg.INPUT.FORMAT]),
    )


def _to_original_size(result: Instances, item: Input, *, clip: bool) -> Instances:
    """Scale a result's boxes. Given boxes are neither clipped nor dropped, so their indices stay the caller's."""
    height, width = item.get("height", result.image_size[0]), item.get("width", result.image_size[1])
    # Tasks share their boxes, and scaling works in place.
    fields = result.get_fields() | {"pred_boxes": result.pred_boxes.clone()}
    if clip:
        return detector_postprocess(Instances(result.image_size, **fields), height, width)
    fields["pred_boxes"].scale(width / result.image_size[1], height / result.image_size[0])
    return Instances((height, width), **fields)
