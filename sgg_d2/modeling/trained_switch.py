"""A setting that belongs to the weights."""

import logging
from typing import Any

import torch
from torch import Tensor, nn

logger = logging.getLogger(__name__)


class TrainedSwitch(nn.Module):
    """An on-off setting that is saved with its module's weights, which would be wrong under the other value.

    Weights that were saved without it were trained with it off.

    Args:
        name: what the log calls it.
    """

    def __init__(self, name: str, on: bool) -> None:
        super().__init__()
        self._name, self._on = name, on

    def __bool__(self) -> bool:
        return self._on

    def follow(self, state_dict: dict[str, Tensor], key: str, *, has_weights: bool) -> None:
        """Take the value of a state dict that is being loaded, if it `has_weights` that depend on it."""
        stored = state_dict.setdefault(f"{key}.on", torch.tensor(self._on and not has_weights))
        if has_weights and bool(stored) != self._on:
            self._on = bool(stored)
            logger.info(f"{self._name} is {'on' if self._on else 'off'}, as the loaded weights were trained")

    def _save_to_state_dict(self, destination: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        destination[f"{prefix}on"] = torch.tensor(self._on)

    def _load_from_state_dict(self, *_: Any) -> None:
        """Only the owner can tell whether its weights are there, so it calls `follow`."""
