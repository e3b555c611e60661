"""The whole model: one backbone pass, then each task on its features."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN, build_backbone, build_roi_heads
from detectron2.structures import ImageList, Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor

from ...errors import InputError
from ...structures import Vocabulary
from ..backbone import FeatureCache
from ..relations import RelationBranch
from ..relations.batching import field_of
from ..roi_heads import RelationROIHeads
from .box_sources import BoxSource, Input, build_box_source
from .calibration import calibrate
from .postprocessing import to_original_size
from .precision import inference_precision

TASKS = ("predcls", "sgcls", "sgdet", "prior")


@META_ARCH_REGISTRY.register()
class SceneGraphRCNN(GeneralizedRCNN):
    """`GeneralizedRCNN` that also runs the tasks on true boxes, and trains without images. Its weights are the same.

    An image's output has "instances", the graph found from pixels alone, which never holds a true box. If
    its input has "instances", the output also has a graph for each other task, under the task's name.
    A training input with no "image" is a graph with boxes ("instances") or a batch of "triples".

    Args:
        box_source: what the ROI heads get as proposals; by default, those of `proposal_generator`.
        tasks: those that the model has no part for are left out.
        keep_all_detections: also return those that are no nodes.
        feature_cache: used while the backbone is frozen.
        calibration: by task, as in TEST.CALIBRATION. Given boxes count as PredCls if all have labels, else as SGCls.
    """

    @configurable
    def __init__(
        self,
        *,
        box_source: BoxSource | None = None,
        tasks: Sequence[str] = TASKS[:3],
        keep_all_detections: bool = False,
        precision: str = "fp32",
        feature_cache: FeatureCache | None = None,
        calibration: Mapping[str, Sequence[float]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(self.roi_heads, RelationROIHeads):
            raise InputError(
                f"{type(self.roi_heads).__name__} makes no relations: set MODEL.ROI_HEADS.NAME to "
                "SceneGraphROIHeads or CascadeSceneGraphROIHeads"
            )
        if unknown := set(tasks) - set(TASKS):
            raise InputError(f"TEST.TASKS: {', '.join(sorted(unknown))} is not one of {', '.join(TASKS)}")
        self.box_source = box_source or BoxSource(self.proposal_generator)
        possible = {"sgcls": self.backbone is not None, "sgdet": self.box_source.serves_sgdet}
        self.tasks = tuple(task for task in tasks if possible.get(task, True))
        self.keep_all_detections = keep_all_detections
        self.precision = precision
        self.feature_cache = feature_cache or FeatureCache(max_bytes=0)
        self.calibration = calibration or {}

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        backbone = build_backbone(cfg) if cfg.MODEL.BACKBONE.NAME else None
        shapes = {} if backbone is None else backbone.output_shape()
        if shapes and (missing := set(cfg.MODEL.ROI_HEADS.IN_FEATURES) - set(shapes)):
            raise InputError(f"IN_FEATURES names {min(missing)}, but the backbone gives {', '.join(shapes)}")
        cache = FeatureCache.from_config(cfg)
        box_source = build_box_source(cfg, shapes, cache)
        return {
            "backbone": backbone,
            "proposal_generator": box_source.proposal_generator,
            "roi_heads": build_roi_heads(cfg, shapes),
            "input_format": cfg.INPUT.FORMAT,
            "vis_period": cfg.VIS_PERIOD,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "box_source": box_source,
            "tasks": tuple(cfg.TEST.TASKS),
            "keep_all_detections": cfg.MODEL.SCENE_GRAPH.KEEP_ALL_DETECTIONS,
            "precision": cfg.TEST.PRECISION,
            "feature_cache": cache,
            "calibration": {task.lower(): curve for task, curve in cfg.TEST.CALIBRATION.items() if curve},
        }

    @property
    def relation_branch(self) -> RelationBranch:
        return self.roi_heads.relation_branch

    @property
    def vocabulary(self) -> Vocabulary:
        """The trained classes, followed by those of `set_extra_classes` and of the branch's `ask_for`."""
        return self.relation_branch.vocabulary

    def set_extra_classes(self, names: Sequence[str], *, with_detector: bool) -> None:
        """Set the object names that the model can be given, and that its detector can find, beyond its own."""
        branch = self.relation_branch
        trained = Vocabulary(branch.vocabulary.objects[: branch.num_classes])
        detected = self.box_source.class_names() if with_detector else ()
        branch.set_extra_classes((Vocabulary((*names, *detected)) - trained).objects)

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
            images, features = self._features(photographs, keep=True)
            proposals: list[Instances] = []
            if self.roi_heads.trains_on_proposals or self.vis_period:
                proposals, proposal_losses = self.box_source.for_training(photographs, images, features, targets)
                losses |= proposal_losses
            losses |= self.roi_heads(images, features, proposals, targets)[1]
            if self.vis_period and get_event_storage().iter % self.vis_period == 0:
                self.visualize_training(photographs, proposals)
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
                for index, result in zip(indices, results, strict=True):
                    for name, graph in _with_steps(task, result).items():
                        item, found = batched_inputs[index], task == "sgdet"
                        outputs[index][name] = to_original_size(graph, item, clip=found) if do_postprocess else graph
        return outputs if do_postprocess else [output["instances"] for output in outputs]

    def _run_tasks(self, inputs: list[Input], given: list[Instances] | None) -> dict[str, list[Instances]]:
        has_truth = "instances" in inputs[0] and not given
        # Evaluation meets the same images again; photographs to predict on would only fill the cache.
        images, features = self._features(inputs, keep=has_truth) if self._needs_pixels(inputs, given) else (None, {})
        if given:
            return {"given": self._run_on_given_boxes(features, given)}
        results = self._run_on_true_boxes(inputs, features) if has_truth else {}
        if "sgdet" in self.tasks or not has_truth:
            proposals = self.box_source.for_testing(inputs, images, features, self.vocabulary, self.device)
            found = self.roi_heads(images, features, proposals, None)[0]
            only_nodes = found[0].has("is_node") and not self.keep_all_detections
            results["sgdet"] = [image[image.is_node] for image in found] if only_nodes else found
        for task in results.keys() & self.calibration.keys():
            for result in results[task]:
                calibrate(result, self.calibration[task])
        return results

    def _run_on_given_boxes(self, features: dict[str, Tensor], given: list[Instances]) -> list[Instances]:
        before = [(field_of(image, "scores", 1.0), (field_of(image, "pred_classes", -1) < 0).any()) for image in given]
        results = self.roi_heads.forward_with_given_boxes(features, given)
        curves = [self.calibration.get(task, (1.0, 0.0)) for task in ("sgcls", "predcls")]
        for result, (scores, lacks_labels) in zip(results, before, strict=True):
            if self.calibration.keys() - {"sgdet"}:
                # In tensors, so that an exported graph decides for each image.
                calibrate(
                    result,
                    scores.new_tensor(curves[0]).where(lacks_labels, scores.new_tensor(curves[1])).unbind(),
                    scores,
                )
        return results

    def _needs_pixels(self, inputs: list[Input], given: list[Instances] | None) -> bool:
        if given:
            labels = [image.get_fields().get("pred_classes") for image in given]
            reads_them = self.roi_heads.reads_pixels_of_labelled_boxes
        elif "instances" in inputs[0] and set(self.tasks) <= {"predcls", "prior"}:
            labels = [item["instances"].gt_classes for item in inputs]
            reads_them = self.relation_branch.reads_pixels_of_labelled_boxes
        else:
            return True
        # For a label that it can't read, a head goes by the object's appearance.
        limit = self.relation_branch.readable_classes
        return reads_them or any(image is None or ((image < 0) | (image >= limit)).any() for image in labels)

    def _run_on_true_boxes(self, inputs: list[Input], features: dict[str, Tensor]) -> dict[str, list[Instances]]:
        truths = [item["instances"].to(self.device) for item in inputs]
        results = {
            task: [Instances(truth.image_size, pred_boxes=truth.gt_boxes) for truth in truths]
            for task in self.tasks
            if task != "sgdet"
        }
        for task in results.keys() - {"sgcls"}:
            for nodes, truth in zip(results[task], truths, strict=True):
                nodes.pred_classes = truth.gt_classes
        if labellings := [nodes for task, nodes in results.items() if task != "prior"]:
            self.roi_heads.relate(features, *labellings)
        for nodes in results.get("prior", ()):
            self.relation_branch.relate_by_prior(nodes)
        return results

    def _features(self, inputs: list[Input], *, keep: bool) -> tuple[ImageList | None, dict[str, Tensor]]:
        if self.backbone is None:
            return None, {}
        if not keep or any(parameter.requires_grad for parameter in self.backbone.parameters()):
            images = self.preprocess_image(inputs)
            return images, self.backbone(images.tensor)
        pixels = [item["image"] for item in inputs]
        features = self.feature_cache.fetch(self.backbone, pixels, self._backbone_features)
        # The RPN and the ROI heads read only the sizes.
        sizes = [tuple(image.shape[1:]) for image in pixels]
        return ImageList(torch.empty(len(inputs), 0, device=self.device), sizes), features

    def _backbone_features(self, images: list[Tensor]) -> dict[str, Tensor]:
        return self.backbone(self.preprocess_image([{"image": image} for image in images]).tensor)


def _with_steps(task: str, result: Instances) -> dict[str, Instances]:
    """A task's result under its name in the output, and that of each refinement step."""
    steps = result.get_fields().pop("pred_steps").steps if result.has("pred_steps") else ()
    name = "instances" if task in ("sgdet", "given") else task
    return {name: result} | {f"{task}/step{number}": step for number, step in enumerate(steps, start=1)}
