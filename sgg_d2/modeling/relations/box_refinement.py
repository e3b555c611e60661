"""Moving raw proposals onto their objects, by a head's `box_deltas`."""

from dataclasses import dataclass

import torch
from detectron2.config import CfgNode
from detectron2.modeling.box_regression import Box2BoxTransform, _dense_box_regression_loss
from detectron2.structures import Boxes
from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class BoxRefinement:
    """The fields are those of detectron2's `FastRCNNOutputLayers`. `deltas` are (N, 4C) and `boxes` (N, 4)."""

    transform: Box2BoxTransform
    class_agnostic: bool = False
    loss_type: str = "smooth_l1"
    smooth_l1_beta: float = 0.0
    loss_weight: float = 1.0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "BoxRefinement":
        node = cfg.MODEL.ROI_BOX_HEAD
        return cls(
            transform=Box2BoxTransform(node.BBOX_REG_WEIGHTS),
            class_agnostic=node.CLS_AGNOSTIC_BBOX_REG,
            loss_type=node.BBOX_REG_LOSS_TYPE,
            smooth_l1_beta=node.SMOOTH_L1_BETA,
            loss_weight=node.BBOX_REG_LOSS_WEIGHT,
        )

    def loss(self, deltas: Tensor, boxes: Tensor, true_boxes: Tensor, classes: Tensor) -> Tensor:
        deltas = deltas.float().unflatten(1, (-1, 4))
        foreground = classes < deltas.shape[1]
        # Agnostic regression teaches every class's outputs the same.
        chosen = deltas[foreground] if self.class_agnostic else deltas[foreground, classes[foreground], None]
        boxes, true_boxes = (rows[foreground].repeat_interleave(chosen.shape[1], dim=0) for rows in (boxes, true_boxes))
        every_row = foreground.new_ones(1, len(boxes))
        total = _dense_box_regression_loss(
            [Boxes(boxes)],
            self.transform,
            [chosen.reshape(1, -1, 4)],
            [true_boxes],
            every_row,
            self.loss_type,
            self.smooth_l1_beta,
        )
        return self.loss_weight * total / (max(len(classes), 1) * chosen.shape[1])

    def apply(self, deltas: Tensor, boxes: Tensor, classes: Tensor) -> Tensor:
        rows = torch.arange(boxes.shape[0], device=boxes.device)
        return self.transform.apply_deltas(deltas.view(-1, deltas.shape[1] // 4, 4)[rows, classes], boxes)
