"""ROIAlign as two matrix products."""

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from torch import Tensor, nn
from torchvision.ops import roi_align


def build_pooler(cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> tuple[nn.Module, ShapeSpec]:
    """The pooler that MODEL.ROI_BOX_HEAD describes, and the shape of what it returns."""
    shapes, node = [input_shape[name] for name in cfg.MODEL.ROI_HEADS.IN_FEATURES], cfg.MODEL.ROI_BOX_HEAD
    size, scales = node.POOLER_RESOLUTION, tuple(1 / shape.stride for shape in shapes)
    if node.POOLER_TYPE == "ROIAlignV2" and len(scales) == 1:
        pooler = SeparableROIAlign(size, scales[0], node.POOLER_SAMPLING_RATIO)
    else:
        pooler = ROIPooler(size, scales, node.POOLER_SAMPLING_RATIO, node.POOLER_TYPE)
    return pooler, ShapeSpec(channels=shapes[0].channels, height=size, width=size)


class SeparableROIAlign(nn.Module):
    """What `ROIPooler` gives for ROIAlignV2 on one feature map, several times faster on a CPU, at any stride.

    Bilinear sampling on a grid weighs rows and columns independently, so a box's bins are
    `rows @ features @ columns.T`. A GPU uses torchvision's kernel.
    """

    def __init__(self, output_size: int, scale: float, sampling_ratio: int) -> None:
        super().__init__()
        self._bins, self._scale, self._sampling_ratio = output_size, scale, sampling_ratio

    def forward(self, x: list[Tensor], box_lists: list[Boxes]) -> Tensor:
        if x[0].device.type != "cpu":
            boxes = [image_boxes.tensor for image_boxes in box_lists]
            return roi_align(x[0].float(), boxes, self._bins, self._scale, self._sampling_ratio, aligned=True)
        pooled = [self._pool(image, boxes.tensor) for image, boxes in zip(x[0], box_lists, strict=True)]
        return pooled[0] if len(pooled) == 1 else torch.cat(pooled)

    def _pool(self, features: Tensor, boxes: Tensor) -> Tensor:
        """(C, H, W) features and (K, 4) boxes to (K, C, S, S)."""
        channels, height, width = features.shape
        count, bins = len(boxes), self._bins
        boxes = boxes * self._scale - 0.5
        rows = self._axis_weights(boxes[:, 1], boxes[:, 3], height).to(features.dtype)
        columns = self._axis_weights(boxes[:, 0], boxes[:, 2], width).to(features.dtype)
        strips = columns.view(count * bins, width) @ features.permute(2, 1, 0).reshape(width, -1)
        pooled = rows[:, None] @ strips.view(count, bins, height, channels)
        return pooled.permute(0, 3, 2, 1)

    def _axis_weights(self, start: Tensor, end: Tensor, size: int) -> Tensor:
        """(K, S, size) how much each cell along one axis contributes to each bin of each box."""
        bins = self._bins
        bin_size = ((end - start) / bins).view(-1, 1, 1)
        samples = torch.full_like(bin_size, self._sampling_ratio) if self._sampling_ratio else bin_size.ceil()
        samples = samples.clamp(min=1)
        sample = torch.arange(int(samples.max()) if len(samples) else 0)
        position = start.view(-1, 1, 1) + bin_size * (torch.arange(bins)[:, None] + (sample + 0.5) / samples)
        share = ((sample < samples) & (position >= -1) & (position <= size)) / samples
        if not self._sampling_ratio:
            share = share * (bin_size > 0)
        position = position.clamp(0, size - 1)
        below = position.long()
        fraction = position - below
        weights = position.new_zeros(len(start), bins, size)
        weights.scatter_add_(2, below, share * (1 - fraction))
        return weights.scatter_add_(2, (below + 1).clamp(max=size - 1), share * fraction)
