"""`transformers`' matching and loss, for annotations that may cover only some of the classes."""

from typing import Any

import torch
from detectron2.structures import Instances
from torch import Tensor
from torchvision.ops import box_convert

from ..tracing import size_tensor

#: (Q, C + 1) logits, and (Q, 4) centres and sizes as fractions of the image.
Guess = tuple[Tensor, Tensor]
#: The logit of a class that is ruled out.
NEVER = -1e4


class MatchedLoss:
    """The loss of a `DetrForObjectDetection`, for `num_classes` other classes."""

    def __init__(self, model: Any, num_classes: int) -> None:
        self._loss, self._config = model.loss_function, model.config
        self._config.num_labels = num_classes

    def __call__(self, guesses: list[Guess], targets: list[Instances], is_taught: Tensor, copies: int = 1) -> Tensor:
        """Each true box of a class that (C,) `is_taught` marks is matched to `copies` of its image's guesses."""
        logits = torch.stack([_in_scope(own, image) for (own, _), image in zip(guesses, targets, strict=True)])
        fractions, labels = torch.stack([boxes for _, boxes in guesses]), []
        for image in targets:
            rows = is_taught[image.gt_classes]
            boxes = box_convert(image.gt_boxes.tensor[rows] / frame(image.image_size, fractions), "xyxy", "cxcywh")
            labels.append({"class_labels": image.gt_classes[rows].repeat(copies), "boxes": boxes.repeat(copies, 1)})
        with torch.autocast(logits.device.type, enabled=False):
            return self._loss(logits, labels, logits.device, fractions, self._config)[0]


def frame(size: tuple[int, int], like: Tensor) -> Tensor:
    """Width, height, width, height."""
    return size_tensor(size).to(like).flip(0).repeat(2)


def _in_scope(logits: Tensor, target: Instances) -> Tensor:
    """To find a class that the image's data set doesn't annotate is as right as to find nothing."""
    if (scope := target.gt_relations.scope) is None:
        return logits
    is_annotated = torch.tensor([*scope.objects.tolist(), False], device=logits.device)
    nothing = logits.masked_fill(is_annotated, NEVER).logsumexp(dim=1, keepdim=True)
    return torch.cat([logits.masked_fill(~is_annotated, NEVER)[:, :-1], nothing], dim=1)
