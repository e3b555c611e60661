"""Which ordered pairs make up a graph, and their training targets."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..structures import Relations


def all_pairs(count: int, device: torch.device, *, self_pairs: bool = False) -> Tensor:
    """(E, 2) every ordered pair of distinct nodes, and with `self_pairs` each node with itself."""
    subjects = torch.arange(count, device=device)[:, None]
    objects = torch.arange(count if self_pairs else max(count - 1, 0), device=device)
    if not self_pairs:
        objects = objects + (objects >= subjects)
    return torch.stack(torch.broadcast_tensors(subjects, objects), dim=2).view(-1, 2)


def predicate_targets(relations: Relations, pairs: Tensor, num_predicates: int) -> Tensor:
    """(E, P + 1) a distribution for each pair: over its predicates by weight, or all on background."""
    count, device = len(relations), pairs.device
    rows = torch.full((count, count), len(pairs), device=device)
    rows[pairs[:, 0], pairs[:, 1]] = torch.arange(len(pairs), device=device)
    # The extra row takes the relations whose pair was not chosen.
    targets = torch.zeros(len(pairs) + 1, num_predicates + 1, device=device)
    where = (rows[relations.pairs[:, 0], relations.pairs[:, 1]], relations.predicates)
    targets = targets.index_put_(where, relations.scores, accumulate=True)[:-1]
    targets[:, -1] = targets.sum(dim=1) == 0
    return targets / targets.sum(dim=1, keepdim=True)


@dataclass(frozen=True, kw_only=True)
class PairSampler:
    """Draws a training graph's edges. The fields are described at their keys in MODEL.SCENE_GRAPH."""

    pairs_per_image: int
    positive_fraction: float
    context_pairs_per_image: int
    self_relations: bool

    def __call__(self, relations: Relations, num_predicates: int) -> tuple[Tensor, Tensor]:
        """(E, 2) pairs and (E, P + 1) targets. A pair that is only context has a target of zeros."""
        count, device = len(relations), relations.pairs.device
        annotated = torch.zeros(count, count, dtype=torch.bool, device=device)
        annotated[relations.pairs[:, 0], relations.pairs[:, 1]] = True
        pairs = all_pairs(count, device, self_pairs=self.self_relations)
        pairs = pairs[torch.randperm(len(pairs), device=device)]
        is_positive = annotated[pairs[:, 0], pairs[:, 1]]
        positives, negatives = pairs[is_positive], pairs[~is_positive]

        num_positive = min(len(positives), int(self.pairs_per_image * self.positive_fraction))
        num_scored = min(self.pairs_per_image, num_positive + len(negatives))
        pairs = torch.cat([positives[:num_positive], negatives, positives[num_positive:]])
        pairs = pairs[: max(num_scored, self.context_pairs_per_image)]
        targets = predicate_targets(relations, pairs, num_predicates)
        targets[num_scored:] = 0
        return pairs, targets
