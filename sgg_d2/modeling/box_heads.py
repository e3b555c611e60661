"""Box heads, which turn a pooled box into a vector: for detectors, objects and unions alike."""

from typing import Any, Self

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_BOX_HEAD_REGISTRY
from torch import Tensor, nn

from ..errors import InputError
from .backbone import create_timm_model


class _FlattenChannelsLast(nn.Module):
    """Flattens in the order in which `FastROIAlign` writes, which costs no copy."""

    def forward(self, pooled: Tensor) -> Tensor:
        return pooled.permute(0, 2, 3, 1).flatten(1)


@ROI_BOX_HEAD_REGISTRY.register()
class DropoutFCHead(nn.Sequential):
    """One normalised, heavily regularised layer: as much as a few hundred images can train."""

    @configurable
    def __init__(self, input_shape: ShapeSpec, *, dim: int, dropout: float) -> None:
        inputs = input_shape.channels * input_shape.height * input_shape.width
        super().__init__(
            _FlattenChannelsLast(),
            nn.LayerNorm(inputs, elementwise_affine=False),
            nn.Linear(inputs, dim),
            nn.GELU(),
            nn.Dropout(dropout),
        )
        self.output_shape = ShapeSpec(channels=dim)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        box_head = cfg.MODEL.ROI_BOX_HEAD
        return {"input_shape": input_shape, "dim": box_head.FC_DIM, "dropout": box_head.DROPOUT}


@ROI_BOX_HEAD_REGISTRY.register()
class TimmFCHead(nn.Sequential):
    """A timm VGG's fc6 and fc7, each with ReLU and dropout, on 7×7 pooled features."""

    @configurable
    def __init__(self, input_shape: ShapeSpec, *, name: str, pretrained: bool) -> None:
        if not name.startswith("vgg") or (input_shape.height, input_shape.width) != (7, 7):
            raise InputError("TimmFCHead needs a VGG in MODEL.TIMM.NAME and a POOLER_RESOLUTION of 7")
        with torch.device("meta"):
            vgg = create_timm_model(name)
        super().__init__(_FlattenChannelsLast())
        weights = _pretrained_weights(vgg) if pretrained else None
        for ours, theirs in (("fc6", "fc1"), ("fc7", "fc2")):
            convolution = getattr(vgg.pre_logits, theirs).weight
            layer = nn.utils.skip_init(nn.Linear, convolution[0].numel(), len(convolution))
            if weights is None:
                nn.init.kaiming_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
            else:
                weight, bias = (weights[f"pre_logits.{theirs}.{part}"] for part in ("weight", "bias"))
                layer.load_state_dict({"weight": weight.permute(0, 2, 3, 1).flatten(1), "bias": bias})
            self.add_module(ours, layer)
            self.add_module(f"{ours}_relu", nn.ReLU(inplace=True))
            self.add_module(f"{ours}_dropout", nn.Dropout(0.5))
        self.output_shape = ShapeSpec(channels=layer.out_features)

    @torch.inference_mode(False)
    def train(self, mode: bool = True) -> Self:
        # A CPU reads weights faster input by input, for a few hundred boxes. Fused optimizers want the usual order.
        for weight in (layer.weight for layer in self if isinstance(layer, nn.Linear)):
            is_usual = (mode and weight.requires_grad) or not weight.is_cpu
            weight.data = weight.data.contiguous() if is_usual else weight.data.T.contiguous().T
        return super().train(mode)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        return {
            "input_shape": input_shape,
            "name": cfg.MODEL.TIMM.NAME,
            "pretrained": cfg.MODEL.TIMM.PRETRAINED,
        }


def _pretrained_weights(model: Any) -> dict[str, Tensor]:
    from timm.models import load_state_dict_from_hf

    return load_state_dict_from_hf(model.pretrained_cfg["hf_hub_id"], weights_only=True)
