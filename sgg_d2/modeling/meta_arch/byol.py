"""Bootstrap Your Own Latent (Grill et al., 2020): pre-training a backbone on unlabelled images."""

import copy
import math
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn
from torch.nn import functional as F


@META_ARCH_REGISTRY.register()
class BYOL(nn.Module):
    """An online network learns to predict, from one view of an image, a slow copy's code for another view.

    Each input has "views", a (2, 3, H, W) tensor. The online backbone is named `backbone`, so a
    checkpoint of this model is ordinary `MODEL.WEIGHTS` for a scene graph model.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        hidden_dim: int,
        projection_dim: int,
        momentum: float,
        max_iter: int,
        pixel_mean: list[float],
        pixel_std: list[float],
    ) -> None:
        super().__init__()
        self._feature, shape = list(backbone.output_shape().items())[-1]
        self.backbone = backbone
        self.projector = _mlp(shape.channels, hidden_dim, projection_dim)
        self.predictor = _mlp(projection_dim, hidden_dim, projection_dim)
        self.target = copy.deepcopy(nn.ModuleList([backbone, self.projector])).requires_grad_(False)
        self.momentum = momentum
        self.max_iter = max_iter
        self.register_buffer("pixel_mean", torch.tensor(pixel_mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("pixel_std", torch.tensor(pixel_std).view(-1, 1, 1), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "backbone": build_backbone(cfg),
            "hidden_dim": cfg.MODEL.BYOL.HIDDEN_DIM,
            "projection_dim": cfg.MODEL.BYOL.PROJECTION_DIM,
            "momentum": cfg.MODEL.BYOL.MOMENTUM,
            "max_iter": cfg.SOLVER.MAX_ITER,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
        }

    def forward(self, batched_inputs: list[dict[str, Any]]) -> dict[str, Tensor]:
        storage = get_event_storage()
        self._update_target(storage.iter)
        views = torch.stack([item["views"] for item in batched_inputs], dim=1).to(self.pixel_mean.device)
        views = (views.flatten(0, 1) - self.pixel_mean) / self.pixel_std
        predictions = self.predictor(self._encode(self.backbone, self.projector, views))
        with torch.no_grad():
            targets = F.normalize(self._encode(self.target[0], self.target[1], views).float(), dim=1)
            # Near 1 when codes spread over the sphere; near 0 when all images collapse to one code.
            storage.put_scalar("byol/spread", targets.std(dim=0).norm().item())
        other_view = targets.roll(len(batched_inputs), dims=0)
        return {"loss_byol": 2 - 2 * F.cosine_similarity(predictions.float(), other_view).mean()}

    def _encode(self, backbone: nn.Module, projector: nn.Module, views: Tensor) -> Tensor:
        return projector(backbone(views)[self._feature].mean(dim=(2, 3)))

    @torch.no_grad()
    def _update_target(self, step: int) -> None:
        # At the first step the target becomes a copy, which also takes in any weights loaded since.
        rate = (1 - self.momentum) * (1 + math.cos(math.pi * step / self.max_iter)) / 2 if step else 1.0
        online = [*self.backbone.parameters(), *self.projector.parameters()]
        for target, source in zip(self.target.parameters(), online, strict=True):
            target.lerp_(source, rate)


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, outputs))
