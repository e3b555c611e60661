"""timm's models as detectron2 backbones."""

import contextlib
from typing import Any, Self

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

from ...errors import InputError
from ..hub import announce_if_not_cached
from .winograd import use_winograd


def create_timm_model(name: str, **options: Any) -> Any:
    import timm  # Half a second that commands with no model need not pay.

    # A name with a source, such as "hf-hub:", would be fetched.
    if not timm.is_model(name) or ":" in name or ("." in name and name not in timm.list_models(include_tags=True)):
        raise InputError(f"MODEL.TIMM.NAME: timm has no model named {name!r}")
    return timm.create_model(name, **options)


@BACKBONE_REGISTRY.register()
class TimmBackbone(Backbone):
    """Chosen stages of a timm model, fed with the normalisation that it was trained with.

    Args:
        pixel_mean, pixel_std, input_format: what the meta-architecture applied, which is undone here.
        freeze_norm: fix batch normalisation, whose statistics a batch of a few images would spoil.
        winograd: run frozen 3×3 convolutions by Winograd's algorithm on a CPU.
        stride: resize the input so that the last stage has this stride; 0 leaves it as it is.
    """

    @configurable
    def __init__(
        self,
        *,
        name: str,
        stages: list[int],
        pretrained: bool,
        may_download: bool = True,
        frozen: bool,
        freeze_norm: bool,
        winograd: bool,
        pixel_mean: list[float],
        pixel_std: list[float],
        input_format: str,
        stride: int = 0,
    ) -> None:
        super().__init__()
        with torch.device("meta"):
            plan = create_timm_model(name)
        # Transformers are built for one input size unless told otherwise, and their families say so in two ways.
        size_option = (
            {"strict_img_size": False} if hasattr(getattr(plan, "patch_embed", None), "strict_img_size") else {}
        )
        options = {"dynamic_img_size": True} if hasattr(plan, "dynamic_img_size") else size_option
        levels = len(getattr(plan, "feature_info", ()))
        if levels and not (stages and all(-levels <= stage < levels for stage in stages)):
            raise InputError(f"MODEL.TIMM.STAGES must be among the stages of {name}, 0 to {levels - 1}, not {stages}")
        if pretrained:
            if not plan.pretrained_cfg.get("hf_hub_id"):
                raise InputError(f"timm has no weights for {name} on the hub; set MODEL.TIMM.PRETRAINED False")
            announce_if_not_cached(plan.pretrained_cfg["hf_hub_id"].rstrip("/"), may_download=may_download)
        model = create_timm_model(name, pretrained=pretrained, features_only=True, out_indices=stages, **options)
        self._is_transformer = bool(options)
        self._channels_last = getattr(model, "output_fmt", None) == "NHWC"
        inner: Any = getattr(model, "model", None)
        if hasattr(inner, "pos_embed") and self._is_transformer:
            # timm drops the last LayerNorm, without which a few channels dwarf the rest.
            inner.norm, model.norm = nn.LayerNorm(inner.embed_dim, elementwise_affine=False), True
        self._out_features = [f"stage{stage}" for stage in stages]
        self._out_feature_channels = dict(zip(self._out_features, model.feature_info.channels(), strict=True))
        reductions = model.feature_info.reduction()
        self._smallest_side = max(reductions)
        self._stride = stride or self._smallest_side
        if any(reduction * self._stride % self._smallest_side for reduction in reductions):
            raise InputError(f"MODEL.TIMM.STRIDE {stride} would give an earlier stage a stride that is no whole number")
        strides = [reduction * self._stride // self._smallest_side for reduction in reductions]
        self._out_feature_strides = dict(zip(self._out_features, strides, strict=True))
        self._size_divisibility = self._stride if self._is_transformer or stride else 0

        self._channel_order = [2, 1, 0] if input_format == "BGR" else [0, 1, 2]
        mean, std = (torch.tensor(values)[self._channel_order] for values in (pixel_mean, pixel_std))
        timm_mean, timm_std = (255 * torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
        self.register_buffer("scale", (std / timm_std).view(3, 1, 1), persistent=False)
        self.register_buffer("shift", ((mean - timm_mean) / timm_std).view(3, 1, 1), persistent=False)

        self._frozen = frozen
        if winograd:
            use_winograd(model)
        self.model = model.to(memory_format=torch.channels_last).requires_grad_(not frozen)
        # Not replaced by FrozenBatchNorm2d: many of timm's normalisation layers hold an activation too.
        self._fixed_norms = [layer for layer in model.modules() if freeze_norm and isinstance(layer, nn.BatchNorm2d)]
        for layer in self._fixed_norms:
            layer.requires_grad_(False)
        self.train()
        if plan.pretrained_cfg.get("fixed_input_size"):
            self._require_any_size(name)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        return {
            "name": cfg.MODEL.TIMM.NAME,
            "stages": list(cfg.MODEL.TIMM.STAGES),
            "pretrained": cfg.MODEL.TIMM.PRETRAINED,
            "may_download": cfg.MODEL.TIMM.DOWNLOAD,
            "frozen": cfg.MODEL.TIMM.FROZEN,
            "freeze_norm": cfg.MODEL.RESNETS.NORM == "FrozenBN",
            "winograd": cfg.MODEL.TIMM.WINOGRAD,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "input_format": cfg.INPUT.FORMAT,
            "stride": cfg.MODEL.TIMM.STRIDE,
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
        if self._stride != self._smallest_side:
            size = [side * self._smallest_side // self._stride for side in images.shape[-2:]]
            images = nn.functional.interpolate(images, size, mode="bilinear", antialias=True)
        images = images[:, self._channel_order] * self.scale + self.shift
        # A panorama can be resized to less than one feature cell across.
        lacking = [(side < self._smallest_side) * (self._smallest_side - side) for side in images.shape[-2:]]
        if any(lacking) or torch.jit.is_tracing():
            images = nn.functional.pad(images, (0, lacking[1], 0, lacking[0]))
        # Attention in bf16 is several times slower than in fp32 with OpenBLAS.
        in_fp32 = self._is_transformer and images.device.type == "cpu"
        with torch.autocast("cpu", enabled=False) if in_fp32 else contextlib.nullcontext():
            features = self.model(images.contiguous(memory_format=torch.channels_last))
        if self._channels_last:
            features = [maps.permute(0, 3, 1, 2) for maps in features]
        return dict(zip(self._out_features, features, strict=True))

    @torch.no_grad()
    def _require_any_size(self, name: str) -> None:
        self.eval()
        try:
            self(torch.zeros(1, 3, 2 * self._stride, 3 * self._stride))
        except (AssertionError, RuntimeError):
            raise InputError(f"MODEL.TIMM.NAME: timm's {name} takes images of one size only; choose another") from None
        self.train()
