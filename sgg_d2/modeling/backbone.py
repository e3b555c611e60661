"""timm's models as detectron2 backbones."""

import contextlib
from typing import Any, Self

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

from ..errors import InputError
from .winograd import use_winograd


def create_timm_model(name: str, **options: Any) -> Any:
    import timm  # Half a second that commands with no model need not pay.

    if not timm.is_model(name):
        raise InputError(f"MODEL.TIMM.NAME: timm has no model named {name!r}")
    return timm.create_model(name, **options)


@BACKBONE_REGISTRY.register()
class TimmBackbone(Backbone):
    """Chosen stages of a timm model, fed with the normalisation that it was trained with.

    Args:
        pixel_mean, pixel_std, input_format: what the meta-architecture applied, which is undone here.
        freeze_norm: fix batch normalisation, whose statistics a batch of a few images would spoil.
    """

    @configurable
    def __init__(
        self,
        *,
        name: str,
        stages: list[int],
        pretrained: bool,
        frozen: bool,
        freeze_norm: bool,
        pixel_mean: list[float],
        pixel_std: list[float],
        input_format: str,
    ) -> None:
        super().__init__()
        self._is_transformer = is_transformer = name.startswith("vit_")
        options = {"dynamic_img_size": True} if is_transformer else {}
        model = create_timm_model(name, pretrained=pretrained, features_only=True, out_indices=stages, **options)
        if is_transformer:
            # timm drops the last LayerNorm, without which a few channels dwarf the rest.
            model.model.norm, model.norm = nn.LayerNorm(model.model.embed_dim, elementwise_affine=False), True
        self._out_features = [f"stage{stage}" for stage in stages]
        self._out_feature_channels = dict(zip(self._out_features, model.feature_info.channels(), strict=True))
        self._out_feature_strides = dict(zip(self._out_features, model.feature_info.reduction(), strict=True))
        self._size_divisibility = model.feature_info.reduction()[0] if is_transformer else 0
        self._smallest_side = max(model.feature_info.reduction())

        self._channel_order = [2, 1, 0] if input_format == "BGR" else [0, 1, 2]
        mean, std = (torch.tensor(values)[self._channel_order] for values in (pixel_mean, pixel_std))
        timm_mean, timm_std = (255 * torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
        self.register_buffer("scale", (std / timm_std).view(3, 1, 1), persistent=False)
        self.register_buffer("shift", ((mean - timm_mean) / timm_std).view(3, 1, 1), persistent=False)

        self._frozen = frozen
        use_winograd(model)
        self.model = model.to(memory_format=torch.channels_last).requires_grad_(not frozen)
        # Not replaced by FrozenBatchNorm2d: many of timm's normalisation layers hold an activation too.
        self._fixed_norms = [layer for layer in model.modules() if freeze_norm and isinstance(layer, nn.BatchNorm2d)]
        for layer in self._fixed_norms:
            layer.requires_grad_(False)
        self.train()

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        return {
            "name": cfg.MODEL.TIMM.NAME,
            "stages": list(cfg.MODEL.TIMM.STAGES),
            "pretrained": cfg.MODEL.TIMM.PRETRAINED,
            "frozen": cfg.MODEL.TIMM.FROZEN,
            "freeze_norm": cfg.MODEL.RESNETS.NORM == "FrozenBN",
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "input_format": cfg.INPUT.FORMAT,
        }

    @property
    def size_divisibility(self) -> int:
        return self._size_divisibility

    def train(self, mode: bool = True) -> Self:
        super().train(mode and not self._frozen)
        for layer in self._fixed_norms:
            layer.eval()
        return self

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        images = images[:, self._channel_order] * self.scale + self.shift
        # A panorama can be resized to less than one feature cell across.
        lacking = [max(self._smallest_side - side, 0) for side in images.shape[-2:]]
        if any(lacking):
            images = nn.functional.pad(images, (0, lacking[1], 0, lacking[0]))
        # Attention in bf16 is several times slower than in fp32 with OpenBLAS.
        in_fp32 = self._is_transformer and images.device.type == "cpu"
        with torch.autocast("cpu", enabled=False) if in_fp32 else contextlib.nullcontext():
            features = self.model(images.contiguous(memory_format=torch.channels_last))
        return dict(zip(self._out_features, features, strict=True))


def is_trainable(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())
