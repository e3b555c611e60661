"""Pooling boxes from feature maps."""

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import roi_align


def with_poolable_strides(shapes: dict[str, ShapeSpec]) -> dict[str, ShapeSpec]:
    """Strides that `ROIPooler` accepts, which a ViT's 14 is not: for building heads whose poolers are then replaced."""
    return {
        name: ShapeSpec(channels=shape.channels, stride=2 ** (shape.stride - 1).bit_length())
        for name, shape in shapes.items()
    }


def build_pooler(
    cfg: CfgNode, input_shape: dict[str, ShapeSpec], head: str = "ROI_BOX_HEAD"
) -> tuple[nn.Module, ShapeSpec]:
    """The pooler that the node `head` of MODEL describes, and the shape of what it returns."""
    shapes, node = [input_shape[name] for name in cfg.MODEL.ROI_HEADS.IN_FEATURES], cfg.MODEL[head]
    size, scales = node.POOLER_RESOLUTION, tuple(1 / shape.stride for shape in shapes)
    if node.POOLER_TYPE == "ROIAlignV2" and len(scales) == 1:
        pooler = FastROIAlign(size, scales[0], node.POOLER_SAMPLING_RATIO)
    else:
        pooler = ROIPooler(size, scales, node.POOLER_SAMPLING_RATIO, node.POOLER_TYPE)
    return pooler, ShapeSpec(channels=shapes[0].channels, height=size, width=size)


class FastROIAlign(nn.Module):
    """What `ROIPooler` gives for ROIAlignV2 on one feature map, many times faster on a CPU, at any stride.

    A bin is a weighted sum of a few cells, which is what `embedding_bag` computes, vectorised over the
    channels. The result is channels-last. GPUs, exported files and adaptive sampling use torchvision's kernel.
    """

    def __init__(self, output_size: int, scale: float, sampling_ratio: int) -> None:
        super().__init__()
        self._bins, self._scale, self._ratio = output_size, scale, sampling_ratio

    def forward(self, x: list[Tensor], box_lists: list[Boxes]) -> Tensor:
        features, per_image = x[0].float(), [boxes.tensor for boxes in box_lists]
        if features.device.type != "cpu" or not self._ratio or torch.jit.is_tracing():
            return roi_align(features, per_image, self._bins, self._scale, self._ratio, aligned=True)
        _, channels, height, width = features.shape
        boxes = torch.cat(per_image) * self._scale - 0.5
        images = torch.repeat_interleave(torch.tensor([len(image) for image in per_image]))
        rows, row_weights = self._taps(boxes[:, 1], boxes[:, 3], height)
        columns, column_weights = self._taps(boxes[:, 0], boxes[:, 2], width)
        row_starts = (rows + images.view(-1, 1, 1) * height) * width
        cells = row_starts[:, :, None, :, None] + columns[:, None, :, None, :]
        weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
        pooled = F.embedding_bag(
            cells.flatten(3).flatten(0, 2),
            features.permute(0, 2, 3, 1).reshape(-1, channels).contiguous(),
            per_sample_weights=weights.flatten(3).flatten(0, 2),
            mode="sum",
        )
        return pooled.view(len(boxes), self._bins, self._bins, channels).permute(0, 3, 1, 2)

    def _taps(self, start: Tensor, end: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """(K, bins, 2 × ratio) along one axis, the two cells around each sample point, and their weights."""
        steps = (torch.arange(self._bins * self._ratio).view(self._bins, -1) + 0.5) / (self._bins * self._ratio)
        position = start.view(-1, 1, 1) + (end - start).view(-1, 1, 1) * steps
        share = ((position >= -1) & (position <= size)) / self._ratio
        position = position.clamp(0, size - 1)
        below = position.long()
        fraction = position - below
        cells = torch.cat([below, (below + 1).clamp(max=size - 1)], dim=2)
        return cells, torch.cat([share * (1 - fraction), share * fraction], dim=2)
