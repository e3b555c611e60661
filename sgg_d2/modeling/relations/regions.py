"""From feature maps to one vector for each object and each distinct union box."""

import copy
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import build_box_head
from detectron2.structures import Boxes
from torch import Tensor, nn

from ..pooler import build_pooler

# Boxes pooled at once at test time: few enough to bound memory, many enough to repay reading fc6's weights.
_CHUNK = 1280
_RANKS = 2**15


def distinct_unions(boxes: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """The (U, 4) distinct union boxes of one image's (E, 2) pairs, and each pair's (E,) row in them.

    (i, j) and (j, i) share a union, and so do all pairs of a box with the boxes inside it.
    """
    # Each side of a union is a side of a box, so four ranks make an integer that names the union.
    sides, ranks = boxes.sort(dim=0).values, (boxes[:, None] > boxes).sum(dim=1)[pairs]
    ranks = torch.cat([ranks[..., :2].amin(dim=1), ranks[..., 2:].amax(dim=1)], dim=1)
    places = torch.tensor([_RANKS**side for side in range(4)], device=boxes.device)
    keys, index = (ranks * places).sum(dim=1).unique(return_inverse=True)
    return sides.gather(0, keys[:, None] // places % _RANKS), index


class RegionFeatures(nn.Module):
    """Pools boxes and embeds them. Objects and unions have separate embedders, as in IMP's release.

    Args:
        embedder: a box head, with an `output_shape`.
        shares_embedder: it is the detector's own box head, which is saved and moved with the detector.
    """

    object_embedder: nn.Module
    union_embedder: nn.Module | None

    @configurable
    def __init__(
        self, *, in_features: list[str], pooler: nn.Module, embedder: Any, shares_embedder: bool = False
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.pooler = pooler
        # Set in this way, a module doesn't become a child.
        (object.__setattr__ if shares_embedder else setattr)(self, "object_embedder", embedder)
        self.union_embedder = None
        self.dim: int = embedder.output_shape.channels

    @classmethod
    def from_config(
        cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec], box_head: nn.Module | None = None
    ) -> dict[str, Any]:
        pooler, pooled_shape = build_pooler(cfg, input_shape)
        return {
            "in_features": cfg.MODEL.ROI_HEADS.IN_FEATURES,
            "pooler": pooler,
            "embedder": build_box_head(cfg, pooled_shape) if box_head is None else box_head,
            "shares_embedder": box_head is not None,
        }

    def add_union_embedder(self) -> None:
        self.union_embedder = copy.deepcopy(self.object_embedder).requires_grad_()

    def named_embedders(self) -> list[tuple[str, nn.Module]]:
        """The embedders whose weights are this module's own."""
        return [(name, child) for name, child in self.named_children() if child is not self.pooler]

    def objects(self, features: dict[str, Tensor], boxes: list[Tensor]) -> Tensor:
        """(N, D) for the boxes of all images."""
        return self._embed(self.object_embedder, features, boxes)

    def unions(self, features: dict[str, Tensor], boxes: list[Tensor], pairs: list[Tensor]) -> tuple[Tensor, Tensor]:
        """(U, D) for the distinct unions of all images, and each pair's (E,) row in them."""
        assert self.union_embedder is not None
        unions: list[Tensor] = []
        indices = []
        for image_boxes, image_pairs in zip(boxes, pairs, strict=True):
            distinct, index = distinct_unions(image_boxes, image_pairs)
            indices.append(index + sum(map(len, unions)))
            unions.append(distinct)
        return self._embed(self.union_embedder, features, unions), torch.cat(indices)

    def _embed(self, embedder: nn.Module, features: dict[str, Tensor], boxes: list[Tensor]) -> Tensor:
        maps = [features[name] for name in self.in_features]
        if self.training or torch.jit.is_tracing():
            # Sampling bounds the boxes, and the backward pass would keep every chunk anyway. A trace can't loop.
            return embedder(self.pooler(maps, [Boxes(image_boxes) for image_boxes in boxes]))
        embedded = []
        for image, image_boxes in enumerate(boxes):
            image_maps = [level[image, None] for level in maps]
            for chunk in image_boxes.tensor_split(len(image_boxes) // _CHUNK + 1):
                embedded.append(embedder(self.pooler(image_maps, [Boxes(chunk)])))
        return torch.cat(embedded)
