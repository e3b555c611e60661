"""The loss of heads whose predicates don't exclude each other."""

from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from ....errors import InputError
from .base import RelationHead


class IndependentPredicates(RelationHead):
    """The last predicate logit is for "unrelated". Each other is for its predicate holding, if the pair is related."""

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        if cfg.MODEL.SCENE_GRAPH.FREQUENCY_BIAS:
            raise InputError(f"FREQUENCY_BIAS is for predicates that exclude each other, and {cls.__name__}'s don't")
        return super().from_config(cfg)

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
