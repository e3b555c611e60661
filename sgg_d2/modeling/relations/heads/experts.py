"""Predicates that read pixels only if the training data show that it helps, and that don't exclude each other."""

from typing import Any

import torch
from torch import Tensor, nn

from ..geometry import pair_geometry
from .appearance import PairAppearance
from .base import RELATION_HEAD_REGISTRY, GraphBatch, HeadOutput, HeadSpec
from .independent import IndependentPredicates
from .labelling import LabellingHead
from .pair_expert import PairExpert, PairInputs
from .pixel_gate import PixelGate


@RELATION_HEAD_REGISTRY.register()
class ExpertsHead(IndependentPredicates, LabellingHead):
    """A blind expert reads labels and layout. A sighted one also reads both objects, and where they meet.

    There are several of each. Member k never trains on fold k of the photographs, and its errors there teach a gate
    how much say the sighted experts deserve. The blind ones also learn from image-free data.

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
            self.appearance = PairAppearance(shapes)
            channels = self.appearance.channels
            noise: dict[str, Any] = {
                "dropout": dropout,
                "label_dropout": sighted_label_dropout,
                "feature_dropout": feature_dropout,
            }
            self.sighted.extend(PairExpert(*sizes, channels, width=width, **noise) for _ in range(members))
            self.gate = PixelGate(min_gain)

    @property
    def predicates_read_pixels(self) -> bool:  # type: ignore[override]
        return self.reads_feature_maps and self.gate.is_open

    def forward(self, graph: GraphBatch) -> HeadOutput:
        geometry = pair_geometry(graph.boxes, graph.image_sizes, graph.pairs) * graph.has_boxes
        object_logits, labels = self.label_objects(graph, geometry)
        inputs = PairInputs(labels, graph.pairs, geometry, graph.boxes[:, :0], geometry[:, :0])
        sees = bool(graph.feature_maps and self.sighted) and (self.training or self.predicates_read_pixels)
        if sees:
            objects, contacts = self.appearance(graph)
            inputs = inputs._replace(objects=objects, contacts=contacts)
        if graph.true_predicates is not None:
            # The experts' own losses replace the one on these logits.
            unused = torch.zeros_like(graph.true_predicates)
            return HeadOutput(object_logits, [unused] * 2, losses=self._losses(inputs, graph, sees))
        logits, states = _mean_of(self.blind, inputs)
        if sees:
            seen, states = _mean_of(self.sighted, inputs)
            logits = self.gate(logits, seen)
        return HeadOutput(object_logits, [logits] * 2, predicate_features=states)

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

        losses = {"loss_predicate": training_loss(self.blind)}
        if not sees:
            return losses
        # Before the pass with no gradients, whose casts of the weights autocast would use again.
        losses["loss_sighted"] = training_loss(self.sighted)
        with torch.no_grad():
            blind, sighted = (
                torch.cat([experts[k](inputs.of_pairs(has_loss & is_held[k]), noisy=False)[0] for k in members])
                for experts in (self.blind, self.sighted)
            )
        held_targets = torch.cat([targets[has_loss & held] for held in is_held])
        losses["loss_gate"] = self.gate.loss(blind, sighted, lambda logits: self.predicate_loss(logits, held_targets))
        return losses


def _mean_of(experts: nn.ModuleList, inputs: PairInputs) -> tuple[Tensor, Tensor]:
    """The members' mean logits, and the first one's states."""
    logits, states = zip(*(expert(inputs, noisy=False) for expert in experts), strict=True)
    return torch.stack(logits).mean(dim=0), states[0]
