"""Removing what all boxes' features have in common."""

import torch
from torch import Tensor, nn


class Centring(nn.Module):
    """Subtracts the running mean of the training features.

    After a ReLU, most of a feature vector is common to all boxes. Learning then moves every box's state the same way.
    """

    mean: Tensor
    batches: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        if self.training and len(features):
            self.batches += 1
            self.mean.lerp_(features.detach().float().mean(dim=0), (1 / self.batches).clamp(min=0.01))
        return features - self.mean
