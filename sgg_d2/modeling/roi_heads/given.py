"""ROI heads for a model whose boxes come from outside."""

from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROIHeads
from detectron2.structures import ImageList, Instances
from torch import Tensor

from ...errors import InputError
from ..relations import RelationBranch
from ..relations.branch import Features
from .base import RelationROIHeads, true_nodes
from .nodes import choose_nodes


class GivenBoxROIHeads(RelationROIHeads):
    """Has no box head. It trains on the true boxes; at test time its `proposals` are another detector's detections."""

    @configurable
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        if cfg.MODEL.META_ARCHITECTURE == "GeneralizedRCNN":
            raise InputError("a SCENE_GRAPH.DETECTOR other than 'rcnn' needs MODEL.META_ARCHITECTURE SceneGraphRCNN")
        cfg = cls._with_class_count(cfg)
        return (
            ROIHeads.from_config(cfg) | cls._node_options(cfg) | {"relation_branch": RelationBranch(cfg, input_shape)}
        )

    @property
    def trains_on_proposals(self) -> bool:
        return False

    def forward(
        self,
        images: ImageList | None,
        features: Features,
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        if not self.training:
            limits = self.node_nms_thresh, self.nodes_per_image
            nodes = [image[choose_nodes(image.pred_boxes, image.scores, *limits)] for image in proposals]
            self.relate(features, nodes, require_overlap=self.require_overlap)
            return nodes, {}
        assert targets is not None
        self._begin_step(targets)
        nodes = true_nodes(targets)
        return nodes, self.relation_branch.losses(features, nodes)

    def _check_frozen_weights(self) -> None:
        """There is only a backbone to freeze, which may have come with its own weights."""
