"""ROI heads as in the IMP paper: no box head, and a graph on raw proposals."""

from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, batched_nms
from detectron2.modeling import ROIHeads
from detectron2.structures import ImageList, Instances
from torch import Tensor

from ..relations import RelationBranch
from ..relations.box_refinement import BoxRefinement
from ..relations.branch import Features
from ..trained_switch import TrainedSwitch
from .base import RelationROIHeads
from .nodes import choose_nodes


class ProposalROIHeads(RelationROIHeads):
    """The relation head labels the proposals, refines their boxes and relates them.

    Args:
        test_score_thresh, test_nms_thresh, test_topk_per_image: as for a box head. They apply to the finished nodes.
    """

    @configurable
    def __init__(
        self,
        *,
        test_score_thresh: float = 0.0,
        test_nms_thresh: float = 1.0,
        test_topk_per_image: int = -1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.test_score_thresh = test_score_thresh
        self.test_nms_thresh = test_nms_thresh
        self.test_topk_per_image = test_topk_per_image if test_topk_per_image >= 0 else None
        self.filters_nodes = TrainedSwitch("Filtering the labelled proposals", True)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        cfg = cls._with_class_count(cfg)
        return {
            **ROIHeads.from_config(cfg),
            **cls._node_options(cfg),
            "relation_branch": RelationBranch(cfg, input_shape, box_refinement=BoxRefinement.from_config(cfg)),
            "test_score_thresh": cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST,
            "test_nms_thresh": cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST,
            "test_topk_per_image": cfg.TEST.DETECTIONS_PER_IMAGE,
        }

    def forward(
        self, images: ImageList, features: Features, proposals: list[Instances], targets: list[Instances] | None = None
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        if self.training:
            assert targets is not None
            self._begin_step(targets)
            nodes = self._label_nodes(proposals, targets)
            return nodes, self.relation_branch.losses(features, nodes)
        nodes = []
        for image in proposals:
            boxes = image.proposal_boxes
            rows = choose_nodes(boxes, image.objectness_logits, self.node_nms_thresh, self.nodes_per_image)
            nodes.append(Instances(image.image_size, pred_boxes=boxes[rows]))
        self.relate(features, nodes, refine_boxes=True, require_overlap=self.require_overlap)
        return [self._filter(image) for image in nodes] if self.filters_nodes else nodes, {}

    def _filter(self, nodes: Instances) -> Instances:
        rows = batched_nms(nodes.pred_boxes.tensor, nodes.scores, nodes.pred_classes, self.test_nms_thresh)
        return nodes[rows[nodes.scores[rows] > self.test_score_thresh][: self.test_topk_per_image]]

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        has_weights = any(".box_regressor." in key for key in state_dict) or f"{prefix}filters_nodes.on" in state_dict
        self.filters_nodes.follow(state_dict, f"{prefix}filters_nodes", has_weights=has_weights)
        super()._load_from_state_dict(state_dict, prefix, *args)
