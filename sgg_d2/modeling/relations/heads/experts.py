"""Predicates that read pixels only if the training data show that it helps, and that don't exclude each other."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes
from torch import Tensor, nn
from torch.nn import functional as F

from ....errors import InputError
from ...pooler import FastROIAlign
from ..geometry import contact_boxes, pair_geometry
from .base import RELATION_HEAD_REGISTRY, GraphBatch, HeadOutput, HeadSpec
from .centring import Centring
from .labelling import LabellingHead
from .pair_expert import PairExpert, PairInputs
from .pixel_gate import PixelGate

_WANTED_STRIDE = 16
_FEATURE_SCALE = 0.6


@RELATION_HEAD_REGISTRY.register()
class ExpertsHead(LabellingHead):
    """A blind expert reads labels and layout. A sighted one also reads both objects, and where they meet.

    There are several of each. Member k never trains on fold k of the photographs, and its errors there teach a gate
    how much say the sighted experts deserve. The blind ones also learn from image-free data.

    Its last predicate logit is for "unrelated". Each other one is for its predicate holding, if the pair is related.

    Args:
        members: up to 5. A prediction is their mean.
        label_dropout, context_weight: as in `PairMLPHead`.
        sighted_label_dropout, feature_dropout: the sighted experts'.
        min_gain: pixels are read only if they cut the held-out loss by this share. 1 trains no sighted expert.
    """

    config_node = "EXPERTS"

    def __init__(
        self,
        spec: HeadSpec,
        *,
        width: int = 256,
        members: int = 3,
        dropout: float = 0.2,
        label_dropout: float = 0.05,
        context_weight: float = 0.7,
        sighted_label_dropout: float = 0.25,
        feature_dropout: float = 0.5,
        min_gain: float = 0.03,
    ) -> None:
        super().__init__(spec, width=width // 2, label_dropout=label_dropout, context_weight=context_weight)
        sizes, shapes = (spec.num_classes, spec.num_predicates), spec.feature_shapes
        self.blind = nn.ModuleList(PairExpert(*sizes, 0, width=width, dropout=dropout) for _ in range(members))
        self.sighted = nn.ModuleList()
        self.reads_feature_maps = bool(shapes) and min_gain < 1
        if self.reads_feature_maps:
            self._level = min(shapes, key=lambda name: abs(shapes[name].stride - _WANTED_STRIDE))
            channels, self._stride = shapes[self._level].channels, shapes[self._level].stride
            noise: dict[str, Any] = {
                "dropout": dropout,
                "label_dropout": sighted_label_dropout,
                "feature_dropout": feature_dropout,
            }
            self.sighted.extend(PairExpert(*sizes, channels, width=width, **noise) for _ in range(members))
            self.pooler = FastROIAlign(1, 1 / self._stride, 4)
            self.centring = Centring(channels)
            self.gate = PixelGate(min_gain)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        if cfg.MODEL.SCENE_GRAPH.FREQUENCY_BIAS:
            raise InputError("FREQUENCY_BIAS is for predicates that exclude each other, and ExpertsHead's don't")
        return super().from_config(cfg)

    @property
    def predicates_read_pixels(self) -> bool:  # type: ignore[override]
        return self.reads_feature_maps and self.gate.is_open

    def forward(self, graph: GraphBatch) -> HeadOutput:
        geometry = pair_geometry(graph.boxes, graph.image_sizes, graph.pairs) * graph.has_boxes
        object_logits, labels = self.label_objects(graph, geometry)
        inputs = PairInputs(labels, graph.pairs, geometry, graph.boxes[:, :0], geometry[:, :0])
        sees = bool(graph.feature_maps and self.sighted) and (self.training or self.predicates_read_pixels)
        if sees:
            inputs = self._with_appearance(inputs, graph)
        if graph.true_predicates is not None:
            # The experts' own losses replace the one on these logits.
            unused = torch.zeros_like(graph.true_predicates)
            return HeadOutput(object_logits, [unused] * 2, losses=self._losses(inputs, graph, sees))
        logits, states = _mean_of(self.blind, inputs)
        if sees:
            seen, states = _mean_of(self.sighted, inputs)
            logits = self.gate(logits, seen)
        return HeadOutput(object_logits, [logits] * 2, predicate_features=states)

    def predicate_loss(self, logits: Tensor, targets: Tensor, *, by_counts: bool = False) -> Tensor:
        """Annotated predicates all hold. Those from a table of triples hold `by_counts`, the commonest one fully."""
        holds = F.normalize(targets[:, :-1], p=torch.inf) if by_counts else (targets[:, :-1] > 0).float()
        weights = targets[:, :-1].sum(dim=1)
        each = F.binary_cross_entropy_with_logits(logits[:, :-1], holds, reduction="none").sum(dim=1)
        # Each true predicate should also beat the false ones, though not the other true ones.
        false_ones = logits[:, :-1].masked_fill(holds > 0, -1e4).logsumexp(dim=1, keepdim=True)
        each = each + (F.softplus(false_ones - logits[:, :-1]) * holds).sum(dim=1) / holds.sum(dim=1).clamp(min=1)
        related = F.softplus(logits[:, -1]) @ weights + F.softplus(-logits[:, -1]) @ targets[:, -1]
        return each @ weights / weights.sum().clamp(min=1) + related / targets.sum().clamp(min=1)

    def predicate_probabilities(self, logits: Tensor) -> Tensor:
        unrelated = logits[:, -1:].sigmoid()
        return torch.cat([logits[:, :-1].sigmoid() * (1 - unrelated), unrelated], dim=1)

    def _with_appearance(self, inputs: PairInputs, graph: GraphBatch) -> PairInputs:
        # With gradients, a backbone would carry what one member learns to the others, and spoil their held-out folds.
        maps, count = graph.feature_maps[self._level].detach(), len(graph.boxes)
        boxes = torch.cat([graph.boxes, contact_boxes(graph.boxes, graph.pairs, margin=self._stride / 2)])
        images, order = torch.cat([graph.image_index, graph.image_index[graph.pairs[:, 0]]]).sort(stable=True)
        by_image = boxes[order].split(images.bincount(minlength=len(maps)).tolist())
        pooled = self.centring(self.pooler([maps], list(map(Boxes, by_image))).flatten(1)[order.argsort()])
        pooled = F.layer_norm(pooled, pooled.shape[1:]) * _FEATURE_SCALE
        return inputs._replace(objects=pooled[:count], contacts=pooled[count:])

    def _losses(self, inputs: PairInputs, graph: GraphBatch, sees: bool) -> dict[str, Tensor]:
        assert graph.true_predicates is not None
        targets, members = graph.true_predicates, range(len(self.blind))
        has_loss = targets.any(dim=1)
        is_held = [
            graph.folds[graph.pairs[:, 0]] == member if sees and graph.folds is not None else has_loss & False
            for member in members
        ]

        def training_loss(experts: nn.ModuleList) -> Tensor:
            losses = []
            for expert, held in zip(experts, is_held, strict=True):
                rows = has_loss & ~held
                logits, _ = expert(inputs.of_pairs(rows), noisy=True)
                losses.append(self.predicate_loss(logits, targets[rows], by_counts=not graph.has_boxes))
            return torch.stack(losses).mean()

        if not sees:
            return {"loss_predicate": training_loss(self.blind)}
        with torch.no_grad():
            blind, sighted = (
                torch.cat([experts[k](inputs.of_pairs(has_loss & is_held[k]), noisy=False)[0] for k in members])
                for experts in (self.blind, self.sighted)
            )
        held_targets = torch.cat([targets[has_loss & held] for held in is_held])
        return {
            "loss_predicate": training_loss(self.blind),
            "loss_sighted": training_loss(self.sighted),
            "loss_gate": self.gate.loss(blind, sighted, lambda logits: self.predicate_loss(logits, held_targets)),
        }


def _mean_of(experts: nn.ModuleList, inputs: PairInputs) -> tuple[Tensor, Tensor]:
    """The members' mean logits, and the first one's states."""
    logits, states = zip(*(expert(inputs, noisy=False) for expert in experts), strict=True)
    return torch.stack(logits).mean(dim=0), states[0]
