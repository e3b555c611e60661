"""Which ordered pairs make up a graph, and their training targets."""

from dataclasses import dataclass

import torch
from detectron2.config import CfgNode
from torch import Tensor

from ...structures import Relations


def all_pairs(count: int, device: torch.device, *, self_pairs: bool = False) -> Tensor:
    """(E, 2) every ordered pair of distinct nodes, and with `self_pairs` each node with itself."""
    nodes = torch.arange(count, device=device)
    is_distinct = nodes[:, None] != nodes
    return (torch.ones_like(is_distinct) if self_pairs else is_distinct).nonzero()


def overlapping(pairs: Tensor, boxes: Tensor) -> Tensor:
    """Those of (E, 2) `pairs` whose (N, 4) `boxes` overlap, or all if there are none."""
    ends = boxes[pairs]
    overlaps = (ends[..., 2:].amin(dim=1) > ends[..., :2].amax(dim=1)).all(dim=1)
    return pairs[overlaps | ~overlaps.any()]


def are_among(pairs: Tensor, others: Tensor, count: int) -> Tensor:
    """(E,) whether each of `pairs` is one of `others`. Both are among `count` nodes."""
    table = torch.zeros(count, count, dtype=torch.bool, device=pairs.device)
    table[others[:, 0], others[:, 1]] = True
    return table[pairs[:, 0], pairs[:, 1]]


def predicate_targets(relations: Relations, pairs: Tensor, num_predicates: int) -> Tensor:
    """(E, P + 1) a distribution for each pair: over its predicates by weight, or all on background.

    A pair whose weights add up to less than one keeps them, and so counts for less.
    """
    count, device = len(relations), pairs.device
    rows = torch.full((count, count), len(pairs), device=device)
    rows[pairs[:, 0], pairs[:, 1]] = torch.arange(len(pairs), device=device)
    # The extra row takes the relations whose pair was not chosen.
    targets = torch.zeros(len(pairs) + 1, num_predicates + 1, device=device)
    where = (rows[relations.pairs[:, 0], relations.pairs[:, 1]], relations.predicates)
    targets = targets.index_put_(where, relations.scores, accumulate=True)[:-1]
    targets[:, -1] = targets.sum(dim=1) == 0
    return targets / targets.sum(dim=1, keepdim=True).clamp(min=1)


@dataclass(frozen=True, kw_only=True)
class PairSampler:
    """Draws a training graph's edges. The fields are described at their keys in MODEL.SCENE_GRAPH.

    Attributes:
        foreground_only: only pairs of two real objects take part in the loss, as in IMP's release. Among raw
            proposals, nearly any other pair is told apart by its ends alone.
    """

    pairs_per_image: int = 256
    positive_fraction: float = 0.25
    context_pairs_per_image: int = 0
    self_relations: bool = False
    foreground_only: bool = False
    require_overlap: bool = False
    one_predicate_per_pair: bool = False

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "PairSampler":
        node = cfg.MODEL.SCENE_GRAPH
        return cls(
            pairs_per_image=node.PAIRS_PER_IMAGE,
            positive_fraction=node.POSITIVE_FRACTION,
            context_pairs_per_image=node.CONTEXT_PAIRS_PER_IMAGE,
            self_relations=node.SELF_RELATIONS,
            foreground_only=node.NODES == "proposals",
            require_overlap=node.REQUIRE_OVERLAP_TRAIN,
            one_predicate_per_pair=node.ONE_PREDICATE_PER_PAIR,
        )

    def __call__(
        self,
        relations: Relations,
        foreground: Tensor,
        num_predicates: int,
        proposed: Tensor | None = None,
        boxes: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """(E, 2) pairs and (E, P + 1) targets. A pair that is only context has a target of zeros.

        Args:
            foreground: (N,) true for the nodes that are real objects.
            proposed: (K, 2) pairs to take the context from, until the graph has as many edges as at test time.
            boxes: (N, 4), for `require_overlap`.
        """
        count, device = len(relations), relations.pairs.device
        pairs = all_pairs(count, device, self_pairs=self.self_relations)
        if self.require_overlap and boxes is not None:
            pairs = overlapping(pairs, boxes)
        pairs = pairs[torch.randperm(len(pairs), device=device)]
        is_positive = are_among(pairs, relations.pairs, count)
        is_negative = ~is_positive & foreground[pairs].all(dim=1) if self.foreground_only else ~is_positive

        scored = is_positive & (is_positive.cumsum(0) <= int(self.pairs_per_image * self.positive_fraction))
        scored |= is_negative & (is_negative.cumsum(0) <= self.pairs_per_image - scored.sum())
        num_scored, total, context = int(scored.sum()), self.context_pairs_per_image, pairs[~scored]
        if proposed is not None:
            total, context = len(proposed), context[are_among(context, proposed, count)]
        pairs = torch.cat([pairs[scored], context[: max(total - num_scored, 0)]])
        targets = predicate_targets(relations, pairs, num_predicates)
        if self.one_predicate_per_pair and len(targets):
            drawn = torch.zeros_like(targets).scatter(1, targets.multinomial(1), 1)
            targets = drawn * targets.sum(dim=1, keepdim=True)
        targets[num_scored:] = 0
        return pairs, targets
