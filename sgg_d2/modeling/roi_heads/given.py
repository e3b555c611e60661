"""ROI heads for a model whose boxes come from outside."""

from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROIHeads
from detectron2.structures import ImageList, Instances
from torch import Tensor

from ...config import tunes_detector
from ...errors import InputError
from ..relations import RelationBranch
from ..relations.branch import Features
from .base import RelationROIHeads, true_nodes
from .nodes import choose_nodes


class GivenBoxROIHeads(RelationROIHeads):
    """Has no box head. It trains on the true boxes, and its `proposals` are another detector's detections.

    Args:
        detector_is_tuned: that detector is a part of the model, and trains with it.
        detector_has_weights: it is built with trained ones, so that it can be frozen with no checkpoint.
    """

    @configurable
    def __init__(self, *, detector_is_tuned: bool = False, detector_has_weights: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.detector_is_tuned = detector_is_tuned
        self.detector_has_weights = detector_has_weights

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        if cfg.MODEL.META_ARCHITECTURE == "GeneralizedRCNN":
            raise InputError("a SCENE_GRAPH.DETECTOR other than 'rcnn' needs MODEL.META_ARCHITECTURE SceneGraphRCNN")
        cfg = cls._with_class_count(cfg)
        return {
            **ROIHeads.from_config(cfg),
            **cls._node_options(cfg),
            "relation_branch": RelationBranch(cfg, input_shape),
            "detector_is_tuned": tunes_detector(cfg),
            "detector_has_weights": bool(cfg.MODEL.DETR.WEIGHTS),
        }

    @property
    def trains_on_proposals(self) -> bool:
        return self.detector_is_tuned

    def forward(
        self,
        images: ImageList | None,
        features: Features,
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        rescorer = self.relation_branch.rescorer
        if not self.training:
            proposals = rescorer(proposals) if rescorer else proposals
            limits = self.node_nms_thresh, self.nodes_per_image
            nodes = [image[choose_nodes(image.pred_boxes, image.scores, *limits)] for image in proposals]
            self.relate(features, nodes, require_overlap=self.require_overlap)
            return nodes, {}
        assert targets is not None
        self._begin_step(targets)
        nodes = true_nodes(targets)
        losses = rescorer.losses(proposals, targets) if rescorer else {}
        return nodes, losses | self.relation_branch.losses(features, nodes)

    def _check_frozen_weights(self) -> None:
        # Otherwise there is only a backbone to freeze, which may have come with its own weights.
        if self.detector_is_tuned and not self.detector_has_weights:
            super()._check_frozen_weights()
