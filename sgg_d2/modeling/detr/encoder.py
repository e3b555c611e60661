"""The frozen half of DETR, from pixels to the encoder's output."""

from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

# ImageNet's, which DETR was trained with.
_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class FrozenDetrEncoder(nn.Module):
    """The backbone and the encoder of a `DetrModel`. Their output depends on the pixels alone, so it can be cached."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any, input_format: str) -> None:
        super().__init__()
        self.backbone = _with_norms_folded(model.backbone.model).to(memory_format=torch.channels_last)
        self.projection = model.input_projection
        self.position_embedding = model.position_embedding
        self.transformer = model.encoder
        self._channel_order = [2, 1, 0] if input_format == "BGR" else [0, 1, 2]
        self.register_buffer("mean", torch.tensor(_MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(_STD).view(3, 1, 1), persistent=False)
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: list[Tensor]) -> dict[str, Tensor]:
        """(B, D, h, w) "memory" for (3, H, W) `images` of one size."""
        pixels = (torch.stack(images).to(self.mean.device)[:, self._channel_order] - self.mean) / self.std
        levels = self.backbone(pixels.contiguous(memory_format=torch.channels_last))
        maps = self.projection(getattr(levels, "feature_maps", levels)[-1])
        with torch.autocast("cpu", enabled=False):  # As in `decode`.
            tokens = self.transformer(
                inputs_embeds=maps.flatten(2).transpose(1, 2).float(), spatial_position_embeddings=self.positions(maps)
            )
        return {"memory": tokens.last_hidden_state.transpose(1, 2).reshape(maps.shape)}

    def positions(self, maps: Tensor) -> Tensor:
        """(B, h × w, D) the position code of each cell of (B, D, h, w) `maps`."""
        mask = torch.ones_like(maps[:, 0], dtype=torch.bool)
        return (
            self.position_embedding(shape=maps.shape, device=maps.device, dtype=torch.float32, mask=mask)
            .flatten(2)
            .transpose(1, 2)
        )


@torch.no_grad()
def _with_norms_folded(backbone: nn.Module) -> Any:
    """Each frozen normalisation of a ResNet goes into the convolution before it, which saves two passes over a map."""
    for parent in list(backbone.modules()):
        children: list[tuple[str, Any]] = list(parent.named_children())
        for (_, convolution), (name, norm) in pairwise(children):
            if isinstance(convolution, nn.Conv2d) and type(norm).__name__ == "DetrFrozenBatchNorm2d":
                convolution.weight, convolution.bias = fuse_conv_bn_weights(
                    convolution.weight,
                    convolution.bias,
                    norm.running_mean,
                    norm.running_var,
                    1e-5,
                    norm.weight,
                    norm.bias,
                )
                setattr(parent, name, nn.Identity())
    return backbone
