"""What each object looks like, and the place where each pair's two objects meet."""

import torch
from detectron2.layers import ShapeSpec
from detectron2.structures import Boxes
from torch import Tensor, nn
from torch.nn import functional as F

from ...pooler import FastROIAlign
from ..geometry import contact_boxes
from .base import GraphBatch
from .centring import Centring

_WANTED_STRIDE = 16
_FEATURE_SCALE = 0.6


class PairAppearance(nn.Module):
    """The mean feature under a box, on one of the maps that `shapes` describes, centred and normalised."""

    def __init__(self, shapes: dict[str, ShapeSpec]) -> None:
        super().__init__()
        self._level = min(shapes, key=lambda name: abs(shapes[name].stride - _WANTED_STRIDE))
        self.channels, self._stride = shapes[self._level].channels, shapes[self._level].stride
        self.pooler = FastROIAlign(1, 1 / self._stride, 4)
        self.centring = Centring(self.channels)

    def forward(self, graph: GraphBatch) -> tuple[Tensor, Tensor]:
        """(N, channels) for the objects, and (E, channels) for the pairs."""
        # With gradients, a backbone would carry what one expert learns to the others, and spoil their held-out folds.
        maps, contacts = (
            graph.feature_maps[self._level].detach(),
            contact_boxes(graph.boxes, graph.pairs, margin=self._stride / 2),
        )
        boxes, count = torch.cat([graph.boxes, contacts]), graph.boxes.shape[0]
        if len(maps) == 1:
            pooled = self.pooler([maps], [Boxes(boxes)])
        else:
            images, order = torch.cat([graph.image_index, graph.image_index[graph.pairs[:, 0]]]).sort(stable=True)
            by_image = boxes[order].split(images.bincount(minlength=len(maps)).tolist())
            pooled = self.pooler([maps], list(map(Boxes, by_image)))[order.argsort()]
        pooled = F.layer_norm(self.centring(pooled[:, :, 0, 0]), [self.channels]) * _FEATURE_SCALE
        return pooled[:count], pooled[count:]
