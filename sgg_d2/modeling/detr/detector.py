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
from ..weight_files import read_part
from .architecture import build_detr, detr_labels, require_fitting_weights
from .cells import CellDetector
from .decoder import DetrQueries, silent_layer
from .encoder import FrozenDetrEncoder
from .known import KnownClasses, as_guess
from .losses import NEVER, Guess, MatchedLoss, frame

logger = logging.getLogger(__name__)

# With one match for each true box, thousands of cells would learn too slowly.
_CELLS_PER_BOX = 3
# A detection's `origin`.
_KNOWN, _QUERY, _CELL = -1, 0, 1


class TunedDetr(nn.Module):
    """DETR's queries and, beside them, a box from each cell. Both train by `transformers`' matching and loss.

    Args:
        model: a `DetrForObjectDetection`, whose parts this takes over.
        sources: for each class, its number among the model's labels, or -1 if it is new.
        known_classes: for each of the model's labels, our class or -1. With these, the pretrained decoder is kept as
            it is for the classes that have a source, and a copy of it learns only the others.
        layers: of the decoder that is tuned; 0 is all.
        weights: a safetensors file of `own_weights`.
        in_feature, feature_shape: the backbone's map.
        cell_width: of the `CellDetector`; 0 leaves it out.
        score_threshold, nms_threshold, limit: as for a box head. The kinds of box share the limit equally.
    """

    is_taught: Tensor
    known_classes: Tensor

    @configurable
    def __init__(
        self,
        *,
        model: Any,
        sources: Sequence[int],
        in_feature: str,
        feature_shape: ShapeSpec,
        input_format: str,
        known_classes: Sequence[int] | None = None,
        layers: int = 0,
        weights: str = "",
        cell_width: int = 0,
        score_threshold: float = 0.05,
        nms_threshold: float = 0.5,
        limit: int = 100,
    ) -> None:
        super().__init__()
        channels, count = feature_shape.channels, len(sources)
        self.encoder = FrozenDetrEncoder(model.model, input_format)
        self.queries = DetrQueries(model, sources, channels, layers)
        self.known = None if known_classes is None else KnownClasses(model)
        # Saved with the weights, which would not fit the division that other aliases give.
        is_taught = (torch.tensor([*sources]) < 0) | (self.known is None)
        self.register_buffer("is_taught", is_taught, persistent=self.known is not None)
        self.register_buffer("known_classes", None if known_classes is None else torch.tensor([*known_classes]))
        self.cells = CellDetector(channels, cell_width, count) if cell_width else None
        # A class's logit also reads the backbone's features under the box.
        self.to_classes = nn.ModuleList(
            silent_layer(channels, count + 1, dropout=0.2) for _ in range(1 + bool(cell_width))
        )
        self.pooler = FastROIAlign(1, 1 / feature_shape.stride, 3)
        self.in_feature, self._stride = in_feature, feature_shape.stride
        self._channels = channels
        self.score_threshold, self.nms_threshold = score_threshold, nms_threshold
        self.limit = math.ceil(limit / (len(self.to_classes) + bool(self.known))) if limit >= 0 else None
        self._loss = MatchedLoss(model, count)
        if weights:
            stored = read_part(weights)[0]
            if {key: value.shape for key, value in stored.items()} != {
                key: value.shape for key, value in self.own_weights().items()
            }:
                raise InputError(f"MODEL.DETR.WEIGHTS: {weights} is for other classes, or for other sizes of layers")
            self.load_state_dict(stored, strict=False)
        self.train()

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        if not input_shape:
            raise InputError("MODEL.DETR.TUNE needs a backbone")
        node, model, names = cfg.MODEL.DETR, build_detr(cfg), get_vocabulary(cfg).objects
        labels, aliases = detr_labels(model.config), cfg.MODEL.SCENE_GRAPH.ALIASES
        if model.config.decoder_layers < node.TUNED_LAYERS:
            raise InputError(f"MODEL.DETR.TUNED_LAYERS: the decoder has only {model.config.decoder_layers}")
        if node.WEIGHTS:
            require_fitting_weights(cfg, model)
        sources = [-1] * len(names)
        if node.PRETRAINED or node.KEEP_KNOWN:
            sources = match_names(by_alias(names, labels, aliases), labels).tolist()
            logger.info(f"{sum(row >= 0 for row in sources)} of {len(names)} classes start from the detector's own")
        known_classes = match_names(by_alias(labels, names, aliases), names).tolist()
        in_feature = cfg.MODEL.ROI_HEADS.IN_FEATURES[-1]
        return {
            "model": model,
            "sources": sources,
            "known_classes": known_classes if node.KEEP_KNOWN else None,
            "layers": node.TUNED_LAYERS,
            "weights": node.WEIGHTS,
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

    def own_weights(self) -> dict[str, Tensor]:
        """All that training changes, for MODEL.DETR.WEIGHTS."""
        return {key: value for key, value in self.state_dict().items() if not key.startswith(("encoder.", "known."))}

    def known_detections(self, memory: Tensor) -> Tensor:
        """What `forward` takes as `known`, for one image's `memory`. It too depends on the pixels alone."""
        assert self.known is not None
        return self.known(memory, self.encoder.positions(memory)[0])

    def forward(
        self,
        memories: list[Tensor],
        known: list[Tensor],
        features: dict[str, Tensor],
        image_sizes: list[tuple[int, int]],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """Each image's `pred_boxes`, `pred_classes`, `scores` and `origin`; and with `targets`, the losses.

        Args:
            memories: each image's (1, D, h, w) output of `encoder`.
            known: each image's `known_detections`, if the pretrained decoder is kept.
            features: the backbone's, for the padded batch.
        """
        maps = features[self.in_feature].permute(0, 2, 3, 1).float()
        cells = [
            F.layer_norm(image[: self._cells_in(size[0]), : self._cells_in(size[1])], [self._channels])
            for image, size in zip(maps, image_sizes, strict=True)
        ]
        logits, fractions = self.queries(memories, [self.encoder.positions(memory)[0] for memory in memories], cells)
        found, guesses = [], []
        for image, size in enumerate(image_sizes):
            own = [(logits[image], fractions[image])]
            if self.cells is not None:
                cell_logits, boxes = self.cells(cells[image])
                own.append((cell_logits, boxes * self._stride / frame(size, boxes)))
            guesses.append([self._with_appearance(guess, kind, cells[image], size) for kind, guess in enumerate(own)])
            parts = [self._detections(*guess, size, kind) for kind, guess in enumerate(guesses[-1])]
            if self.known is not None:
                guess = as_guess(known[image], self.known_classes, len(self.is_taught))
                parts.append(self._detections(*guess, size, _KNOWN))
            found.append(_joined(parts))
        return found, {} if targets is None else self._losses(guesses, targets)

    def _cells_in(self, pixels: int) -> int:
        return (pixels + self._stride - 1) // self._stride

    def _with_appearance(self, guess: Guess, kind: int, cells: Tensor, size: tuple[int, int]) -> Guess:
        logits, fractions = guess
        pooled = self.pooler([cells.permute(2, 0, 1)[None]], [_in_pixels(fractions, size)]).flatten(1)
        logits = logits + self.to_classes[kind](F.layer_norm(pooled, [self._channels])).float()
        return logits.masked_fill(~F.pad(self.is_taught, (0, 1), value=True), NEVER), fractions

    @torch.no_grad()
    def _detections(self, logits: Tensor, fractions: Tensor, size: tuple[int, int], kind: int) -> Instances:
        scores, classes = logits.softmax(dim=1)[:, :-1].max(dim=1)
        found = Instances(size, pred_boxes=_in_pixels(fractions, size), pred_classes=classes, scores=scores)
        found.origin = torch.full_like(scores, kind)
        found = found[(scores > self.score_threshold) & found.pred_boxes.nonempty()]
        kept = batched_nms(found.pred_boxes.tensor, found.scores, found.pred_classes, self.nms_threshold)
        return found[kept[: self.limit]]

    def _losses(self, guesses: list[list[Guess]], targets: list[Instances]) -> dict[str, Tensor]:
        if not torch.stack([values.sum() for image in guesses for guess in image for values in guess]).isfinite().all():
            raise FloatingPointError("The detector's boxes or scores are not finite")
        losses = {"loss_detr": self._loss([image[_QUERY] for image in guesses], targets, self.is_taught)}
        if self.cells is not None:
            # Images differ in their number of cells.
            each = [
                self._loss([image[_CELL]], [target], self.is_taught, _CELLS_PER_BOX)
                for image, target in zip(guesses, targets, strict=True)
            ]
            losses["loss_cells"] = torch.stack(each).mean()
        return losses


def _joined(parts: list[Instances]) -> Instances:
    """`Instances.cat`, which can't compare traced sizes."""
    fields = {name: torch.cat([part.get(name) for part in parts]) for name in ("pred_classes", "scores", "origin")}
    return Instances(parts[0].image_size, pred_boxes=Boxes.cat([part.pred_boxes for part in parts]), **fields)


def _in_pixels(fractions: Tensor, size: tuple[int, int]) -> Boxes:
    corners = box_convert(fractions.detach(), "cxcywh", "xyxy").nan_to_num().clamp(0, 1)
    return Boxes(corners * frame(size, corners))
