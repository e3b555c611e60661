"""maskrcnn-benchmark's anchors and boxes, for a detector that was trained there.

Its boxes include their last pixel. With one added to the far corner they are detectron2's, and decoding, NMS and the
choice of pyramid level then agree. Only ROIAlign, and the boxes that go in and out, need that one taken off again.
"""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ANCHOR_GENERATOR_REGISTRY, PROPOSAL_GENERATOR_REGISTRY, ROI_HEADS_REGISTRY
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.proposal_generator import RPN
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from ...errors import InputError
from ..relations.branch import Features
from .detections import SceneGraphROIHeads


@ANCHOR_GENERATOR_REGISTRY.register()
class LegacyAnchorGenerator(DefaultAnchorGenerator):
    """Each shape is rounded to whole pixels at the size of one cell and then scaled. Use it with an OFFSET of 0.5."""

    def _calculate_anchors(self, sizes: list[list[float]], aspect_ratios: list[list[float]]) -> Any:
        anchors = super()._calculate_anchors(sizes, aspect_ratios)
        for cell, stride, level_sizes, ratios in zip(anchors, self.strides, sizes, aspect_ratios, strict=True):
            widths = (stride / torch.tensor(ratios).sqrt()).round()
            shapes = torch.stack([widths, (widths * torch.tensor(ratios)).round()], dim=1)
            halves = (shapes[:, None] * torch.tensor(level_sizes)[:, None] / (2 * stride)).flatten(0, 1)
            cell.copy_(torch.cat([-halves, halves], dim=1))
        return anchors


@PROPOSAL_GENERATOR_REGISTRY.register()
class LegacyRPN(RPN):
    """A proposal outside the image keeps its place among the best."""

    def predict_proposals(self, anchors: Any, logits: Any, deltas: Any, image_sizes: list[tuple[int, int]]) -> Any:
        self._image_sizes = image_sizes
        return super().predict_proposals(anchors, logits, deltas, image_sizes)

    def _decode_proposals(self, anchors: list[Boxes], deltas: list[Tensor]) -> list[Tensor]:
        levels = super()._decode_proposals(anchors, deltas)
        return [torch.stack(list(map(_touching, level, self._image_sizes))) for level in levels]


class _LegacyOutputLayers(FastRCNNOutputLayers):
    def predict_boxes(self, predictions: Any, proposals: list[Instances]) -> list[Tensor]:
        images = zip(super().predict_boxes(predictions, proposals), proposals, strict=True)
        return [_touching(boxes.unflatten(1, (-1, 4)), image.image_size).flatten(1) for boxes, image in images]


@ROI_HEADS_REGISTRY.register()
class LegacySceneGraphROIHeads(SceneGraphROIHeads):
    """Pools and returns boxes as maskrcnn-benchmark does."""

    @configurable
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        assert self.relation_branch.regions is not None
        pooler: Any = self.relation_branch.regions.pooler
        pooler.register_forward_pre_hook(_from_inclusive)
        for level in (*self.box_pooler.level_poolers, *pooler.level_poolers):
            level.register_forward_pre_hook(_to_inclusive)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        if cfg.MODEL.ROI_BOX_HEAD.POOLER_TYPE != "ROIAlign":
            raise InputError(f"{cls.__name__} needs MODEL.ROI_BOX_HEAD.POOLER_TYPE ROIAlign")
        parts = super().from_config(cfg, input_shape)
        return parts | {
            "box_predictor": _LegacyOutputLayers(cls._with_class_count(cfg), parts["box_head"].output_shape)
        }

    def _detect(self, features: Features, proposals: list[Instances]) -> list[Instances]:
        found = super()._detect(features, proposals)
        for image in found:
            corners = _grown(image.pred_boxes.tensor, -1)
            image.pred_boxes = Boxes(corners.maximum(corners[:, :2].repeat(1, 2)))
        return found


def _touching(boxes: Tensor, image_size: tuple[int, int]) -> Tensor:
    """(..., 4) `boxes` that will each keep a row or a column of pixels when they are clipped."""
    last = boxes.new_tensor(image_size).flip(0) - 1
    return torch.cat([boxes[..., :2].minimum(last), boxes[..., 2:].clamp(min=1)], dim=-1)


def _grown(rows: Tensor, by: int) -> Tensor:
    return torch.cat([rows[:, :-2], rows[:, -2:] + by], dim=1)


def _from_inclusive(_: nn.Module, inputs: Any) -> Any:
    return inputs[0], [Boxes(_grown(boxes.tensor, 1)) for boxes in inputs[1]]


def _to_inclusive(_: nn.Module, inputs: Any) -> Any:
    return inputs[0], _grown(inputs[1], -1)
