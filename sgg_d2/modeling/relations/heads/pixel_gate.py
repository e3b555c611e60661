"""How much say the experts that read pixels deserve, learnt on photographs that they never trained on."""

from collections.abc import Callable

import torch
import torch.distributed as dist
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

# One weight must cross its whole range in fewer steps than the learning rate would allow.
_SPEED = 4
# The losses are averaged over about 200 steps.
_MOMENTUM = 0.995


class PixelGate(nn.Module):
    """Mixes blind and sighted logits. It is open only if mixing cuts the held-out loss by the share `min_gain`."""

    held_out_losses: Tensor

    def __init__(self, min_gain: float) -> None:
        super().__init__()
        self.min_gain = min_gain
        self.weight = nn.Parameter(torch.zeros(()))
        self.register_buffer("held_out_losses", torch.zeros(2))

    @property
    def gain(self) -> Tensor:
        blind, mixed = self.held_out_losses
        return (blind - mixed) / blind.clamp(min=1e-6)

    @property
    def is_open(self) -> bool:
        return bool(self.gain > self.min_gain)

    def forward(self, blind: Tensor, sighted: Tensor) -> Tensor:
        return blind.lerp(sighted, (_SPEED * self.weight).clamp(0, 1))

    def loss(self, blind: Tensor, sighted: Tensor, loss_of: Callable[[Tensor], Tensor]) -> Tensor:
        """For the logits of held-out pairs. Every rank calls it once a step."""
        # With no gradients, it is a validation loss or the like, whose labels must not leak.
        if torch.is_grad_enabled():
            losses = torch.stack([loss_of(blind), loss_of(self(blind, sighted))]).detach()
            if comm.get_world_size() > 1:
                dist.all_reduce(losses)
            self.held_out_losses.lerp_(losses, 1 - _MOMENTUM)
            get_event_storage().put_scalars(
                pixel_weight=_SPEED * self.weight.detach(), pixel_gain=self.gain, smoothing_hint=False
            )
        # Not clamped, so that a weight that has left its range can come back.
        return loss_of(blind.lerp(sighted, _SPEED * self.weight))
