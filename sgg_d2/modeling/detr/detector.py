"""A detector for the training classes, made of a pretrained DETR and the relation backbone's features."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, batched_nms
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_convert

from ...config import get_vocabulary
from ...errors import InputError
from ...structures.vocabulary import by_alias, match_names
from ..pooler import FastROIAlign
from .architecture import build_detr
from .cells import CellDetector
from .decoder import DetrQueries, silent_layer
from .encoder import FrozenDetrEncoder

logger = logging.getLogger(__name__)

# With one match for each true box, thousands of cells would learn too slowly.
_CELLS_PER_BOX = 3


class TunedDetr(nn.Module):
    """DETR's queries and, beside them, a box from each cell. Both train by `transformers`' matching and loss.

    Args:
        model: a `DetrForObjectDetection`, whose parts this takes over.
        sources: for each class, its number among the model's labels, or -1 if it is new.
        in_feature, feature_shape: the backbone's map.
        cell_width: of the `CellDetector`; 0 leaves it out.
        score_threshold, nms_threshold, limit: as for a box head. Queries and cells each get half of the limit.
    """

    @configurable
    def __init__(
        self,
        *,
        model: Any,
        sources: Sequence[int],
        in_feature: str,
        feature_shape: ShapeSpec,
        input_format: str,
        cell_width: int = 0,
        score_threshold: float = 0.05,
        nms_threshold: float = 0.5,
        limit: int = 100,
    ) -> None:
        super().__init__()
        channels, count = feature_shape.channels, len(sources)
        self.encoder = FrozenDetrEncoder(model.model, input_format)
        self.queries = DetrQueries(model, sources, channels)
        self.cells = CellDetector(channels, cell_width, count) if cell_width else None
        # A class's logit also reads the backbone's features under the box.
        self.to_classes = nn.ModuleList(
            silent_layer(channels, count + 1, dropout=0.2) for _ in range(1 + bool(cell_width))
        )
        self.pooler = FastROIAlign(1, 1 / feature_shape.stride, 3)
        self.in_feature, self._stride = in_feature, feature_shape.stride
        self.score_threshold, self.nms_threshold = score_threshold, nms_threshold
        self.limit = math.ceil(limit / len(self.to_classes)) if limit >= 0 else None
        self._loss, self._config = model.loss_function, model.config
        self._config.num_labels = count
        self.train()

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        if not input_shape:
            raise InputError("MODEL.DETR.TUNE needs a backbone")
        model, names = build_detr(cfg), get_vocabulary(cfg).objects
        sources = [-1] * len(names)
        if cfg.MODEL.DETR.PRETRAINED:
            known = [model.config.id2label[number] for number in range(model.config.num_labels)]
            sources = match_names(by_alias(names, known, cfg.MODEL.SCENE_GRAPH.ALIASES), known).tolist()
            logger.info(f"{sum(row >= 0 for row in sources)} of {len(names)} classes start from the detector's own")
        in_feature = cfg.MODEL.ROI_HEADS.IN_FEATURES[-1]
        return {
            "model": model,
            "sources": sources,
            "in_feature": in_feature,
            "feature_shape": input_shape[in_feature],
            "input_format": cfg.INPUT.FORMAT,
            "cell_width": cfg.MODEL.DETR.CELL_DIM,
            "score_threshold": cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST,
            "nms_threshold": cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST,
            "limit": cfg.TEST.DETECTIONS_PER_IMAGE,
        }

    def class_tensors(self) -> list[str]:
        """The names of those with a row for each class, and a last one for background."""
        return [name for name, _ in self.named_parameters() if ".classifier." in name or name.startswith("to_classes.")]

    def pretrained_parameters(self) -> list[nn.Parameter]:
        parts = (self.queries.transformer, self.queries.queries, self.queries.box_predictor)
        return [weights for part in parts for weights in part.parameters()]

    def forward(
        self,
        memories: list[Tensor],
        features: dict[str, Tensor],
        image_sizes: list[tuple[int, int]],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """Each image's `pred_boxes`, `pred_classes`, `scores` and `from_cell`; and with `targets`, the losses.

        Args:
            memories: each image's (1, D, h, w) output of `encoder`.
            features: the backbone's, for the padded batch.
        """
        maps = features[self.in_feature].permute(0, 2, 3, 1).float()
        cells = [
            F.layer_norm(image[: math.ceil(height / self._stride), : math.ceil(width / self._stride)], maps.shape[3:])
            for image, (height, width) in zip(maps, image_sizes, strict=True)
        ]
        logits, fractions = self.queries(memories, [self.encoder.positions(memory)[0] for memory in memories], cells)
        found, guesses = [], []
        for image, size in enumerate(image_sizes):
            own = [(logits[image], fractions[image])]
            if self.cells is not None:
                cell_logits, boxes = self.cells(cells[image])
                own.append((cell_logits, boxes * self._stride / _frame(size, boxes)))
            guesses.append(
                [
                    (scores + self._appearance(kind, cells[image], boxes, size), boxes)
                    for kind, (scores, boxes) in enumerate(own)
                ]
            )
            found.append(
                Instances.cat([self._detections(*guess, size, kind) for kind, guess in enumerate(guesses[-1])])
            )
        return found, {} if targets is None else self._losses(guesses, targets)

    def _appearance(self, kind: int, cells: Tensor, fractions: Tensor, size: tuple[int, int]) -> Tensor:
        pooled = self.pooler([cells.permute(2, 0, 1)[None]], [_in_pixels(fractions, size)]).flatten(1)
        return self.to_classes[kind](F.layer_norm(pooled, pooled.shape[1:])).float()

    @torch.no_grad()
    def _detections(self, logits: Tensor, fractions: Tensor, size: tuple[int, int], kind: int) -> Instances:
        scores, classes = logits.softmax(dim=1)[:, :-1].max(dim=1)
        found = Instances(size, pred_boxes=_in_pixels(fractions, size), pred_classes=classes, scores=scores)
        found.from_cell = torch.full_like(scores, kind, dtype=torch.bool)
        found = found[(scores > self.score_threshold) & found.pred_boxes.nonempty()]
        kept = batched_nms(found.pred_boxes.tensor, found.scores, found.pred_classes, self.nms_threshold)
        return found[kept[: self.limit]]

    def _losses(self, guesses: list[list[tuple[Tensor, Tensor]]], targets: list[Instances]) -> dict[str, Tensor]:
        if not torch.stack([values.sum() for image in guesses for guess in image for values in guess]).isfinite().all():
            raise FloatingPointError("The detector's boxes or scores are not finite")
        losses = {"loss_detr": self._matched_loss([image[0] for image in guesses], targets, 1)}
        if self.cells is not None:
            # Images differ in their number of cells.
            each = [
                self._matched_loss([own], [target], _CELLS_PER_BOX)
                for (_, own), target in zip(guesses, targets, strict=True)
            ]
            losses["loss_cells"] = torch.stack(each).mean()
        return losses

    def _matched_loss(self, guesses: list[tuple[Tensor, Tensor]], targets: list[Instances], copies: int) -> Tensor:
        logits, fractions = map(torch.stack, zip(*guesses, strict=True))
        labels = []
        for image in targets:
            boxes = box_convert(image.gt_boxes.tensor / _frame(image.image_size, fractions), "xyxy", "cxcywh")
            labels.append({"class_labels": image.gt_classes.repeat(copies), "boxes": boxes.repeat(copies, 1)})
        with torch.autocast(logits.device.type, enabled=False):
            return self._loss(logits, labels, logits.device, fractions, self._config)[0]


def _frame(size: tuple[int, int], like: Tensor) -> Tensor:
    return like.new_tensor(size[::-1] * 2)


def _in_pixels(fractions: Tensor, size: tuple[int, int]) -> Boxes:
    corners = box_convert(fractions.detach(), "cxcywh", "xyxy").nan_to_num().clamp(0, 1)
    return Boxes(corners * _frame(size, corners))
