"""The ROI heads: they choose the graph's nodes and hand them to the relation stage."""

from typing import Any, Self

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, nms
from detectron2.modeling import ROI_HEADS_REGISTRY, ROIHeads, build_box_head
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn

from ..errors import InputError
from ..structures import Relations
from .backbone import is_trainable
from .pooler import build_pooler
from .relation_stage import Features, RelationStage


@ROI_HEADS_REGISTRY.register()
class SceneGraphROIHeads(ROIHeads):
    """Builds a scene graph on RPN proposals, on its box head's detections, or on given boxes.

    The box head's parts have `StandardROIHeads`' names, so a Faster R-CNN checkpoint loads into them.
    The other arguments are described at their keys in MODEL.SCENE_GRAPH.
    """

    @configurable
    def __init__(
        self,
        *,
        relation_stage: RelationStage,
        nodes: str,
        node_nms_thresh: float,
        nodes_per_image: int,
        relabel_detections: bool,
        in_features: list[str],
        box_pooler: nn.Module | None = None,
        box_head: nn.Module | None = None,
        box_predictor: FastRCNNOutputLayers | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.relation_stage = relation_stage
        self.nodes = nodes
        self.node_nms_thresh = node_nms_thresh
        self.nodes_per_image = nodes_per_image
        self.relabel_detections = relabel_detections
        self.in_features = in_features
        self.box_pooler: Any = box_pooler
        self.box_head: Any = box_head
        self.box_predictor: Any = box_predictor
        self._unloaded_weights: list[str] = []

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        node = cfg.MODEL.SCENE_GRAPH
        if node.NODES not in ("proposals", "detections", "given"):
            raise InputError(f"SCENE_GRAPH.NODES must be 'proposals', 'detections' or 'given', not {node.NODES!r}")
        if node.NODES != "given" and node.DETECTOR != "rcnn":
            raise InputError(f"SCENE_GRAPH.NODES {node.NODES!r} needs SCENE_GRAPH.DETECTOR 'rcnn'")
        stage = RelationStage(cfg, input_shape)
        cfg = cfg.clone()
        cfg.defrost()
        cfg.MODEL.ROI_HEADS.NUM_CLASSES = stage.spec.num_classes
        parts = super().from_config(cfg) | {
            "relation_stage": stage,
            "nodes": node.NODES,
            "node_nms_thresh": node.NODE_NMS_THRESH,
            "nodes_per_image": node.NODES_PER_IMAGE,
            "relabel_detections": node.RELABEL_DETECTIONS,
            "in_features": cfg.MODEL.ROI_HEADS.IN_FEATURES,
        }
        if node.DETECTOR == "rcnn" and node.NODES != "proposals":
            parts["box_pooler"], pooled_shape = build_pooler(cfg, input_shape)
            parts["box_head"] = build_box_head(cfg, pooled_shape).requires_grad_(not node.FREEZE_DETECTOR)
            predictor = FastRCNNOutputLayers(cfg, parts["box_head"].output_shape)
            parts["box_predictor"] = predictor.requires_grad_(not node.FREEZE_DETECTOR)
        return parts

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.box_head is not None and not is_trainable(self.box_head):
            self.box_head.eval()
        return self

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        proposals: list[Instances] | None,
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        if not self.training:
            assert proposals is not None
            return self.predict(features, {"sgdet": self.find_nodes(features, proposals)})["sgdet"], {}

        assert targets is not None
        self._unloaded_weights = []
        losses = {}
        if proposals is not None and self.box_head is not None and is_trainable(self.box_head):
            sampled = self._label(proposals, targets)
            losses = self.box_predictor.losses(self._classify_boxes(features, sampled), sampled)
        nodes = self._training_nodes(features, proposals, targets)
        return nodes, losses | self.relation_stage.losses(features, nodes)

    def image_free_losses(
        self, graphs: list[Instances], triples: list[Instances], *, graph_weight: float
    ) -> dict[str, Tensor]:
        """Losses for graphs that have boxes but no image, and for bare triples."""
        self._unloaded_weights = []
        losses: dict[str, Tensor] = {}
        if graphs:
            found = self.relation_stage.losses(None, [_true_nodes(graph) for graph in graphs])
            losses |= {f"{name}_graphs": graph_weight * loss for name, loss in found.items()}
        if triples:
            found = self.relation_stage.triple_losses(Instances.cat(triples))
            losses |= {f"{name}_triples": loss for name, loss in found.items()}
        return losses

    def forward_with_given_boxes(self, features: Features, instances: list[Instances]) -> list[Instances]:
        """Relate `pred_boxes`. `pred_classes` and `scores` are kept if they are there, and predicted if not."""
        nodes = [
            given_nodes(image, image.pred_boxes, *map(image.get_fields().get, ("pred_classes", "scores")))
            for image in instances
        ]
        return self.predict(features, {"given": nodes})["given"]

    def predict(
        self, features: Features, tasks: dict[str, list[Instances]], *, each_step: bool = False
    ) -> dict[str, list[Instances]]:
        if self._unloaded_weights:
            raise InputError(
                f"the checkpoint has no fitting weights for {self._unloaded_weights[0]} and "
                f"{len(self._unloaded_weights) - 1} more: it is not a trained model of this config and vocabulary"
            )
        return self.relation_stage.predict(features, tasks, each_step=each_step)

    def find_nodes(self, features: dict[str, Tensor], proposals: list[Instances]) -> list[Instances]:
        """The test-time nodes of SGDet."""
        nodes = []
        if self.nodes == "proposals":
            for image in proposals:
                kept = self._suppress(image, image.proposal_boxes, image.objectness_logits)
                nodes.append(given_nodes(kept, kept.proposal_boxes))
                nodes[-1].objectness_logits = kept.objectness_logits
            return nodes
        for image in self._detect(features, proposals):
            labelling = () if self.relabel_detections else (image.pred_classes, image.scores)
            nodes.append(given_nodes(image, image.pred_boxes, *labelling))
        return nodes

    def named_nodes(self, detections: Instances, names: list[str]) -> Instances:
        """The nodes for an outside detector's boxes, whose classes are matched by name."""
        detections.pred_classes = self.relation_stage.class_indices(names).to(detections.scores.device)
        detections.pred_boxes.clip(detections.image_size)
        return self._suppress(detections, detections.pred_boxes, detections.scores)

    def _training_nodes(
        self, features: dict[str, Tensor], proposals: list[Instances] | None, targets: list[Instances]
    ) -> list[Instances]:
        if self.nodes == "given" or proposals is None:
            return [_true_nodes(target) for target in targets]
        if self.nodes == "detections":
            proposals = [
                Instances(image.image_size, proposal_boxes=image.pred_boxes, objectness_logits=image.scores)
                for image in self._detect(features, proposals)
            ]
        return self._label(proposals, targets)

    def _label(self, proposals: list[Instances], targets: list[Instances]) -> list[Instances]:
        """Sample and label proposals. Each takes the relations of the true box that it matches."""
        labelled = self.label_and_sample_proposals(proposals, targets)
        for image in labelled:
            if not image.has("gt_relations"):
                image.gt_boxes = image.proposal_boxes
                image.gt_relations = Relations.empty(len(image), image.gt_classes.device)
            # A background proposal has a nearest true box too, but none of its relations.
            relations = image.gt_relations
            real = (image.gt_classes < self.num_classes)[relations.pairs].all(dim=1)
            image.gt_relations = Relations(len(image), relations.pairs[real], relations.predicates[real])
        return labelled

    def _classify_boxes(self, features: dict[str, Tensor], proposals: list[Instances]) -> tuple[Tensor, Tensor]:
        maps = [features[name] for name in self.in_features]
        pooled = self.box_pooler(maps, [image.proposal_boxes for image in proposals])
        return self.box_predictor(self.box_head(pooled))

    @torch.no_grad()
    def _detect(self, features: dict[str, Tensor], proposals: list[Instances]) -> list[Instances]:
        logits, deltas = self._classify_boxes(features, proposals)
        detections, _ = self.box_predictor.inference((logits.float(), deltas.float()), proposals)
        detections = [image[image.pred_boxes.nonempty()] for image in detections]
        return [self._suppress(image, image.pred_boxes, image.scores) for image in detections]

    def _suppress(self, instances: Instances, boxes: Boxes, scores: Tensor) -> Instances:
        return instances[nms(boxes.tensor, scores.float(), self.node_nms_thresh)[: self.nodes_per_image]]

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        # detectron2 only warns of missing weights. Remember them, and refuse to predict until trained.
        self._unloaded_weights = [key for key in self.state_dict(prefix=prefix) if key not in state_dict]
        # From a detector's checkpoint, the relation stage's embedders start as copies of the box head.
        for key in self._unloaded_weights:
            _, is_embedder, part = key.partition("_embedder.")
            if is_embedder and f"{prefix}box_head.{part}" in state_dict:
                state_dict[key] = state_dict[f"{prefix}box_head.{part}"]
        super()._load_from_state_dict(state_dict, prefix, *args)


def given_nodes(
    image: Instances, boxes: Boxes, classes: Tensor | None = None, scores: Tensor | None = None
) -> Instances:
    """Test-time nodes for `image`. Without `classes`, the relation head labels them."""
    return Instances(
        image.image_size,
        pred_boxes=boxes,
        pred_classes=torch.full((len(boxes),), -1, device=boxes.device) if classes is None else classes,
        scores=torch.ones(len(boxes), device=boxes.device) if scores is None else scores,
    )


def _true_nodes(target: Instances) -> Instances:
    return Instances(target.image_size, proposal_boxes=target.gt_boxes, **target.get_fields())
