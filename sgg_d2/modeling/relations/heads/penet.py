"""The Prototype-based Embedding Network (Zheng, Lyu, Gao, Dai and Song, CVPR 2023)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .base import RELATION_HEAD_REGISTRY, GraphBatch, HeadOutput, HeadSpec
from .two_stage import TwoStageHead

# The paper's k1, and its margins for a relation and between prototypes.
_NEAREST_WRONG, _RELATION_MARGIN, _PROTOTYPE_MARGIN = 10, 1.0, 7.0


@RELATION_HEAD_REGISTRY.register()
class PENetHead(TwoStageHead):
    """An object is its class's prototype plus what is particular to it. A pair takes the nearest predicate's."""

    config_node = "PENET"

    def __init__(self, spec: HeadSpec, *, width: int = 2048, label_dim: int = 300, dropout: float = 0.2) -> None:
        super().__init__(spec, label_dim=label_dim)
        self.object_classifier = nn.Sequential(nn.Linear(self.input_dim, 512), nn.Linear(512, spec.num_classes + 1))
        self.to_ends = nn.Linear(spec.feature_dim, 2 * width)
        self.from_union = _mlp(spec.feature_dim, width, width)
        self.to_semantic = _mlp(width, 2 * width, width, dropout)
        self.predicate_embedding = nn.Parameter(torch.randn(spec.num_predicates + 1, label_dim))
        self.subject_prototype, self.object_prototype, self.predicate_prototype = (
            _mlp(label_dim, math.ceil(width / 2), width) for _ in range(3)
        )
        self.subject, self.object, self.relation = (_Adjustment(width, dropout) for _ in range(3))
        self.projection = nn.Sequential(nn.ReLU(), nn.Dropout(dropout), _mlp(width, width, 2 * width))
        self.log_scale = nn.Parameter(torch.tensor(-math.log(0.07)))

    def forward(self, graph: GraphBatch) -> HeadOutput:
        guess, losses = self.guess(graph)
        object_logits = self.object_classifier(self.object_inputs(graph, guess))
        labels = self.embedded_labels(graph, object_logits)

        as_subject, as_object = map(self.to_semantic, self.to_ends(graph.object_features).chunk(2, dim=1))
        subjects = self.subject(self.subject_prototype(labels), as_subject)[graph.pairs[:, 0]]
        objects = self.object(self.object_prototype(labels), as_object)[graph.pairs[:, 1]]
        fused = (subjects + objects).relu() - (subjects - objects).square()
        unions = self.to_semantic(self.from_union(self.unions(graph)))
        relations = self.projection(self.relation(fused, unions, sign=-1)).float()
        prototypes = self.projection(self.predicate_prototype(self.predicate_embedding)).float()

        logits = F.normalize(relations) @ F.normalize(prototypes).T * self.log_scale.exp()
        if graph.true_predicates is not None:
            with torch.autocast(logits.device.type, enabled=False):
                losses |= _prototype_losses(relations, prototypes, graph.true_predicates)
        return HeadOutput([object_logits], [logits], losses=losses, predicate_features=relations)


class _Adjustment(nn.Module):
    """Adds a gated share of what is seen to a base, or takes it away, and then refines the sum."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.gate = nn.Linear(2 * width, width)
        self.refinement = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout))
        self.norm = nn.LayerNorm(width)

    def forward(self, base: Tensor, seen: Tensor, sign: int = 1) -> Tensor:
        adjusted = base + sign * seen * self.gate(torch.cat([base, seen], dim=1)).sigmoid()
        return self.norm(adjusted + self.refinement(adjusted))


def _prototype_losses(relations: Tensor, prototypes: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """Draw each relation to its prototype, and push the prototypes apart by angle and by distance."""
    count, directions = len(prototypes), F.normalize(prototypes)
    distances = _squared_distances(relations, prototypes)
    own = (distances * F.normalize(targets, p=1)).sum(dim=1)
    nearest = distances.masked_fill(targets > 0, torch.inf).topk(min(_NEAREST_WRONG, count - 1), largest=False).values
    wrong = nearest.nan_to_num(posinf=0).sum(dim=1) / nearest.isfinite().sum(dim=1).clamp(min=1)
    weights = targets.sum(dim=1)
    # The nearest prototype to each is itself.
    gaps = _squared_distances(prototypes, prototypes.detach()).topk(2, largest=False).values[:, 1]
    return {
        "loss_prototype_distance": (own - wrong + _RELATION_MARGIN).relu() @ weights / weights.sum().clamp(min=1),
        "loss_prototype_angles": (directions @ directions.detach().T).norm(dim=1).sum() / count**2,
        "loss_prototype_gaps": (_PROTOTYPE_MARGIN - gaps).relu().mean(),
    }


def _squared_distances(first: Tensor, second: Tensor) -> Tensor:
    return first.square().sum(dim=1, keepdim=True) - 2 * first @ second.T + second.square().sum(dim=1)


def _mlp(inputs: int, hidden: int, outputs: int, dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, outputs))
