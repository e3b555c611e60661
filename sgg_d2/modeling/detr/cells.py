"""A box from every cell of the backbone's map, for what DETR's hundred queries pass over."""

import torch
from torch import Tensor, nn

_MAX_LOG_SIZE = 4
# Nearly every cell is background, from the first step on.
_BACKGROUND_LOGIT = 8.0


class CellDetector(nn.Module):
    """DETR's queries have learnt where COCO's objects are. Small things and parts, such as hats, get none."""

    def __init__(self, channels: int, width: int, num_classes: int) -> None:
        super().__init__()
        self.projection = nn.Sequential(nn.Dropout(0.1), nn.Linear(channels, width))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.GroupNorm(1, width), nn.GELU(), nn.Conv2d(width, width, 3, padding=reach, dilation=reach))
            for reach in (1, 2)
        )
        self.norm = nn.Sequential(nn.LayerNorm(width), nn.GELU())
        self.classifier = nn.Linear(width, num_classes + 1)
        self.box_predictor = nn.Linear(width, 4)
        with torch.no_grad():
            self.classifier.bias[-1] = _BACKGROUND_LOGIT
            self.box_predictor.weight *= 0.1
            self.box_predictor.bias.zero_()

    def forward(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """For one image's (h, w, D) `cells`: (h × w, C + 1) logits, and (h × w, 4) centres and sizes, in cells."""
        maps = self.projection(cells).permute(2, 0, 1)[None]
        for block in self.blocks:
            maps = maps + block(maps)
        states = self.norm(maps[0].flatten(1).T)
        with torch.autocast(cells.device.type, enabled=False):
            shifts, log_sizes = self.box_predictor(states.float()).chunk(2, dim=1)
        places = torch.ones_like(cells[..., 0]).nonzero().flip(1)
        sizes = 2 * log_sizes.clamp(-_MAX_LOG_SIZE, _MAX_LOG_SIZE).exp()
        return self.classifier(states).float(), torch.cat([places + 0.5 + shifts * sizes / 2, sizes], dim=1)
