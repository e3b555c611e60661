"""The pretrained decoder, left as it is, for the classes that it already knows."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .decoder import decode


class KnownClasses(nn.Module):
    """A `DetrForObjectDetection`'s own detections, under our class numbers. Nothing in it trains, or can be forgotten.

    Args:
        classes: for each of the model's labels, its number among our `num_classes`, or -1.
    """

    to_ours: Tensor

    def __init__(self, model: Any, classes: Sequence[int], num_classes: int) -> None:
        super().__init__()
        self.transformer = model.model.decoder
        self.queries = model.model.query_position_embeddings
        self.box_predictor = model.bbox_predictor
        self.label_predictor = model.class_labels_classifier
        # A label that we lack counts as background.
        columns = torch.tensor([*classes, -1]) % (num_classes + 1)
        self.register_buffer("to_ours", F.one_hot(columns, num_classes + 1).float(), persistent=False)
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, memory: Tensor, positions: Tensor) -> Tensor:
        """(Q, labels + 5) probabilities and then boxes, for one image's (1, D, h, w) memory and (h × w, D) codes."""
        states = decode(self.transformer, self.queries, [memory.flatten(2)[0].T], [positions])[0]
        with torch.autocast(states.device.type, enabled=False):
            return torch.cat([self.label_predictor(states).softmax(dim=1), self.box_predictor(states).sigmoid()], dim=1)

    def as_guess(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """(Q, C + 1) logits, and (Q, 4) centres and sizes as fractions of the image."""
        with torch.autocast(output.device.type, enabled=False):
            return (output[:, :-4] @ self.to_ours).clamp(min=1e-12).log(), output[:, -4:]
