"""The pretrained decoder, left as it is, for the classes that it already knows."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .decoder import decode


class KnownClasses(nn.Module):
    """A `DetrForObjectDetection`'s own detections. Nothing in it trains, so nothing can be forgotten."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.transformer = model.model.decoder
        self.queries = model.model.query_position_embeddings
        self.box_predictor = model.bbox_predictor
        self.label_predictor = model.class_labels_classifier
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, memory: Tensor, positions: Tensor) -> Tensor:
        """(Q, labels + 5) probabilities and then boxes, for one image's (1, D, h, w) memory and (h × w, D) codes."""
        states = decode(self.transformer, self.queries, [memory.flatten(2)[0].T], [positions])[0]
        with torch.autocast(states.device.type, enabled=False):
            return torch.cat([self.label_predictor(states).softmax(dim=1), self.box_predictor(states).sigmoid()], dim=1)


def as_guess(output: Tensor, classes: Tensor, num_classes: int) -> tuple[Tensor, Tensor]:
    """That output as (Q, C + 1) logits and (Q, 4) boxes. `classes` has each label's number among ours, or -1."""
    # A label that we lack counts as background.
    to_ours = F.one_hot(
        F.pad(classes.masked_fill(classes < 0, num_classes), (0, 1), value=num_classes), num_classes + 1
    )
    with torch.autocast(output.device.type, enabled=False):
        return (output[:, :-4] @ to_ours.float()).clamp(min=1e-12).log(), output[:, -4:]
