"""Scoring a detector's boxes again, so that duplicates and false detections sink in the ranking of triplets."""

import torch
from detectron2.structures import Instances, pairwise_ioa, pairwise_iou
from torch import Tensor, nn
from torch.nn import functional as F

_MATCH_IOU = 0.5
_RIVALS = 100
_WIDTH = 32


class DetectionRescorer(nn.Module):
    """Learns the chance that a detection is the first to find a true object, from its score and its rivals'.

    It reads no class but whether two are the same, so a few hundred photographs are enough. It starts as the identity.
    """

    def __init__(self) -> None:
        super().__init__()
        self.from_rival = nn.Sequential(nn.Linear(10, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU())
        last = nn.Linear(2 * _WIDTH, 1)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.to_shift = nn.Sequential(nn.Linear(_WIDTH + 3, 2 * _WIDTH), nn.ReLU(), last)

    def forward(self, detections: list[Instances]) -> list[Instances]:
        """Each image's `pred_boxes`, `pred_classes` and `scores`, with the new scores and the best first."""
        for image in detections:
            scores = self._logits(image).sigmoid()
            if image.has("origin"):
                # Annotators pass over many true objects, so a detector that was kept as it is keeps half the say.
                scores = torch.where(image.origin < 0, (scores * image.scores).sqrt(), scores)
            image.scores = scores
        return [image[image.scores.argsort(descending=True, stable=True)] for image in detections]

    def losses(self, detections: list[Instances], targets: list[Instances]) -> dict[str, Tensor]:
        detections = list(map(_in_scope, detections, targets))
        ranked = [image[image.scores.argsort(descending=True, stable=True)[:_RIVALS]] for image in detections]
        logits = torch.cat(list(map(self._logits, ranked)))
        is_first = torch.cat(list(map(_first_to_find, ranked, targets)))
        loss = F.binary_cross_entropy_with_logits(logits, is_first.float(), reduction="sum")
        return {"loss_rescoring": loss / max(len(logits), 1)}

    def _logits(self, image: Instances) -> Tensor:
        boxes, classes, scores = image.pred_boxes, image.pred_classes, image.scores.float()
        rows = scores.argsort(descending=True, stable=True)[:_RIVALS]
        overlap, is_same = pairwise_iou(boxes, boxes[rows]), (classes[:, None] == classes[rows]).float()
        covered, covering = pairwise_ioa(boxes[rows], boxes).T, pairwise_ioa(boxes, boxes[rows])
        own, rival = torch.broadcast_tensors(scores[:, None], scores[rows])
        # A `TunedDetr` has several kinds of box, which earn different trust. Another detector's are like its -1.
        kind = image.origin if image.has("origin") else torch.full_like(scores, -1)
        kinds = torch.broadcast_tensors(kind[:, None], kind[rows])
        cues = torch.stack(
            [overlap, covered, covering, is_same, is_same * overlap, (rival > own).float(), rival, own, *kinds], dim=2
        )
        is_other = torch.arange(scores.shape[0], device=scores.device)[:, None] != rows
        # A row of zeros stands for no rival.
        strongest = F.pad(self.from_rival(cues) * is_other[..., None], (0, 0, 0, 1)).amax(dim=1)
        logits = scores.logit(1e-4)
        share = boxes.area().clamp(min=1) / (image.image_size[0] * image.image_size[1])
        return (
            logits
            + self.to_shift(torch.cat([strongest, torch.stack([logits / 3, share.log() / 4, kind], dim=1)], dim=1))[
                :, 0
            ].float()
        )


def _in_scope(image: Instances, target: Instances) -> Instances:
    """A detection can be judged only if its class is one that the image's data set annotates."""
    if (scope := target.gt_relations.scope) is None:
        return image
    return image[torch.from_numpy(scope.objects).to(image.pred_classes.device)[image.pred_classes]]


def _first_to_find(ranked: Instances, target: Instances) -> Tensor:
    """(N,) whether each detection, the best first, matches a true box that no better one does."""
    matches = pairwise_iou(ranked.pred_boxes, target.gt_boxes) >= _MATCH_IOU
    matches &= ranked.pred_classes[:, None] == target.gt_classes
    return (matches & (matches.cumsum(dim=0) == 1)).any(dim=1)
