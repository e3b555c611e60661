"""detectron2's ROI heads with one more branch, beside masks and keypoints: relations."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from detectron2.modeling.roi_heads import CascadeROIHeads, FastRCNNOutputLayers
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import InputError
from ..pooler import build_pooler, with_poolable_strides
from ..relations import RelationBranch
from ..relations.branch import Features
from .base import RelationROIHeads, true_nodes, without_relations
from .given import GivenBoxROIHeads
from .nodes import choose_nodes, copy_from_nodes
from .proposals import ProposalROIHeads


class DetectionRelationsMixin(RelationROIHeads):
    """Adds relations to `StandardROIHeads` or a subclass, whose detections, masks and keypoints stay as they are.

    At test time, the detections gain `pred_relations`, and `is_node`, which marks those that were related.

    Args:
        train_on_detections: train the branch on the box head's detections and the true boxes, not on those alone.
        relabel_detections: let the relation head's labels replace the box head's.
        one_label_per_box: of the detections that come from one proposal, only the best is a node.
    """

    @configurable
    def __init__(
        self,
        *,
        train_on_detections: bool = False,
        relabel_detections: bool = False,
        one_label_per_box: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.train_on_detections = train_on_detections
        self.relabel_detections = relabel_detections
        self.one_label_per_box = one_label_per_box
        for layer in self.box_predictor.modules():
            if isinstance(layer, FastRCNNOutputLayers):
                layer.register_forward_hook(_in_full_precision)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        node, model = cfg.MODEL.SCENE_GRAPH, cfg.MODEL
        if node.DETECTOR != "rcnn" or node.NODES not in ("given", "detections"):
            raise InputError(f"{cls.__name__} needs SCENE_GRAPH.DETECTOR 'rcnn' and NODES 'given' or 'detections'")
        if not model.ROI_BOX_HEAD.NAME:
            raise InputError("relations need a MODEL.ROI_BOX_HEAD.NAME, which a C4 config lacks: use FPN or DC5")
        cfg = cls._with_class_count(cfg)
        parts = super().from_config(cfg, with_poolable_strides(input_shape))
        for name, head in (("box", "ROI_BOX_HEAD"), ("mask", "ROI_MASK_HEAD"), ("keypoint", "ROI_KEYPOINT_HEAD")):
            if parts.get(f"{name}_pooler") is not None:
                parts[f"{name}_pooler"] = build_pooler(cfg, input_shape, head)[0]
        shared = parts.get("box_heads", [parts.get("box_head")])[0] if node.SHARE_BOX_HEAD else None
        return {
            **parts,
            **cls._node_options(cfg),
            "relation_branch": RelationBranch(cfg, input_shape, box_head=shared),
            "train_on_detections": node.NODES == "detections",
            "relabel_detections": node.RELABEL_DETECTIONS,
            "one_label_per_box": node.ONE_LABEL_PER_BOX,
        }

    @property
    def trains_on_proposals(self) -> bool:
        return self.train_on_detections or not self.freeze_detector or self.relation_branch.rescorer is not None

    @property
    def reads_pixels_of_labelled_boxes(self) -> bool:
        return super().reads_pixels_of_labelled_boxes or self.mask_on or self.keypoint_on

    def forward(
        self, images: ImageList, features: Features, proposals: list[Instances], targets: list[Instances] | None = None
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        if not self.training:
            return super().forward(images, features, proposals)
        assert targets is not None
        self._begin_step(targets)
        sampled, losses = proposals, {}
        if not self.freeze_detector:
            sampled, losses = super().forward(images, features, proposals, without_relations(targets))
        rescorer, nodes = self.relation_branch.rescorer, true_nodes(targets)
        found = self._detect_in_training(features, proposals) if self.train_on_detections or rescorer else []
        if rescorer:
            losses |= rescorer.losses(found, targets)
        if self.train_on_detections:
            nodes = self._label_nodes([_as_proposals(image[self._node_rows(image)]) for image in found], targets)
        return sampled, losses | self.relation_branch.losses(features, nodes)

    def forward_with_given_boxes(self, features: Features, instances: list[Instances]) -> list[Instances]:
        """Add relations, masks and keypoints. Labels, scores, masks and keypoints that are given are kept."""
        if not instances[0].has("is_node"):
            self.relate(features, instances)
        else:
            rows = [image.is_node.nonzero()[:, 0] for image in instances]
            kept = ["pred_boxes"] if self.relabel_detections else ["pred_boxes", "pred_classes", "scores"]
            nodes = [
                Instances(image.image_size, **{name: image.get(name)[chosen] for name in kept})
                for image, chosen in zip(instances, rows, strict=True)
            ]
            self.relate(features, nodes, require_overlap=self.require_overlap)
            instances = list(map(copy_from_nodes, instances, nodes, rows))
        return self._add_shapes(features, instances)

    def _forward_box(self, features: Features, proposals: list[Instances], *targets: Any) -> Any:
        if self.training:
            return super()._forward_box(features, proposals, *targets)
        found = self._detect(features, proposals)
        if rescorer := self.relation_branch.rescorer:
            found = rescorer(found)
        for image in found:
            image.is_node = self._node_rows(image)
        return found

    def _detect(self, features: Features, proposals: list[Instances]) -> list[Instances]:
        """The detections, with `is_node` true for those that may become nodes."""
        if not self.one_label_per_box:
            found = super()._forward_box(features, proposals)
            for image in found:
                image.is_node = torch.ones_like(image.scores, dtype=torch.bool)
            return found
        found, origins = self._detect_with_origins(features, proposals)
        for image, origin in zip(found, origins, strict=True):
            # Detections come best first.
            order = origin.argsort(stable=True)
            image.is_node = (origin[order] != F.pad(origin[order], (1, 0), value=-1)[:-1])[order.argsort()]
        return found

    def _node_rows(self, image: Instances) -> Tensor:
        """(N,) true for the detections that become nodes."""
        rows = choose_nodes(image.pred_boxes, image.scores, self.node_nms_thresh, self.nodes_per_image, image.is_node)
        return torch.zeros_like(image.pred_classes).scatter(0, rows, torch.ones_like(rows)) > 0

    def _detect_with_origins(
        self, features: Features, proposals: list[Instances]
    ) -> tuple[list[Instances], list[Tensor]]:
        """The detections, and for each a number that it shares with the others from its proposal."""
        if isinstance(self.box_head, nn.ModuleList):
            # A cascade's boxes are the same for every class.
            found = super()._forward_box(features, proposals)
            return found, [image.pred_boxes.tensor.unique(dim=0, return_inverse=True)[1] for image in found]
        maps = [features[name] for name in self.box_in_features]
        pooled = self.box_pooler(maps, [image.proposal_boxes for image in proposals])
        return self.box_predictor.inference(self.box_predictor(self.box_head(pooled)), proposals)

    def _add_shapes(self, features: Features, instances: list[Instances]) -> list[Instances]:
        for name, forward in (("mask_head", self._forward_mask), ("keypoint_head", self._forward_keypoint)):
            # A head that the checkpoint had no weights for would only give noise.
            if not hasattr(self, name) or any(f".{name}." in key for key in self._unloaded or ()):
                continue
            # A label that the model never learnt takes the mask of the last class.
            copies = [
                Instances(
                    image.image_size,
                    pred_boxes=image.pred_boxes,
                    pred_classes=image.pred_classes.clamp(max=self.num_classes - 1),
                )
                for image in instances
            ]
            for image, result in zip(instances, forward(features, copies), strict=True):
                image.get_fields().update(result.get_fields() | image.get_fields())
        return instances

    @torch.no_grad()
    def _detect_in_training(self, features: Features, proposals: list[Instances]) -> list[Instances]:
        # detectron2's box branch gives detections only outside training.
        self.training = False
        try:
            return self._detect(features, proposals)
        finally:
            self.training = True

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *args)
        # From a detector's checkpoint, the branch's embedders start as copies of the (first) box head.
        source = f"{prefix}box_head.0." if isinstance(self.box_head, nn.ModuleList) else f"{prefix}box_head."
        regions = self.relation_branch.regions
        for path, embedder in regions.named_embedders() if regions and not self.relation_branch.has_own_weights else ():
            for name, value in embedder.state_dict().items():
                if (weights := state_dict.get(source + name)) is not None and weights.shape == value.shape:
                    state_dict.setdefault(f"{prefix}relation_branch.regions.{path}.{name}", weights)


@ROI_HEADS_REGISTRY.register()
class SceneGraphROIHeads(DetectionRelationsMixin, StandardROIHeads):
    """`StandardROIHeads` with relations.

    A config whose nodes don't come from a box head gets the class for its case instead: `ProposalROIHeads` or
    `GivenBoxROIHeads`.
    """

    def __new__(cls, cfg: Any = None, *args: Any, **kwargs: Any) -> Any:
        if cls is SceneGraphROIHeads and isinstance(cfg, CfgNode):
            node = cfg.MODEL.SCENE_GRAPH
            if node.DETECTOR == "rcnn" and node.NODES == "proposals":
                return ProposalROIHeads(cfg, *args, **kwargs)
            if node.DETECTOR != "rcnn" and node.NODES == "given":
                return GivenBoxROIHeads(cfg, *args, **kwargs)
        return super().__new__(cls)


@ROI_HEADS_REGISTRY.register()
class CascadeSceneGraphROIHeads(DetectionRelationsMixin, CascadeROIHeads):
    """`CascadeROIHeads` with relations."""


def _as_proposals(detections: Instances) -> Instances:
    return Instances(detections.image_size, proposal_boxes=detections.pred_boxes, objectness_logits=detections.scores)


def _in_full_precision(layer: nn.Module, inputs: Any, outputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """NMS on a CPU takes no half-precision scores."""
    return tuple(output.float() for output in outputs)
