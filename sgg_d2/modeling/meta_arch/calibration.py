"""Turning triplets' scores into the chance that they are right, without changing their order."""

import copy
from collections.abc import Sequence

import torch
from detectron2.structures import Instances
from torch import Tensor
from torch.nn import functional as F

_TINY = 1e-30


def calibrate(result: Instances, curve: Sequence[float | Tensor], given_scores: Tensor | None = None) -> None:
    """Map each triplet's logit by `curve`, a slope and an intercept.

    A triplet's score stays its predicate's probability times both object scores. So the predicate's takes the change,
    and an object's score rises only where that would pass 1.

    Args:
        given_scores: (N,) those that the boxes came with. They are left out of the curve, and multiply its result.
    """
    slope, intercept = curve
    relations = result.pred_relations = copy.copy(result.pred_relations)
    outside = torch.ones_like(result.scores) if given_scores is None else given_scores
    own, (subjects, objects) = result.scores / outside.clamp(min=_TINY), relations.pairs.unbind(dim=1)
    ends = own[subjects] * own[objects]

    def chance(probabilities: Tensor) -> Tensor:
        scores = (probabilities * ends[:, None]).clamp(max=1 - 1e-6)
        return (slope * ((scores + _TINY).log() - (1 - scores).log()) + intercept).sigmoid() * (probabilities > 0)

    best = chance(relations.scores[:, None])[:, 0]
    nodes = torch.arange(own.shape[0], device=own.device)[:, None]
    needed = ((nodes == subjects) | (nodes == objects)) * (best.sqrt() * (best > ends))
    own = own.maximum(F.pad(needed, (0, 1)).amax(dim=1))
    raised = (own[subjects] * own[objects]).clamp(min=_TINY)
    relations.scores = (best / raised).clamp(max=1)
    if relations.probabilities is not None:
        relations.probabilities = (chance(relations.probabilities) / raised[:, None]).clamp(max=1)
    result.scores = own * outside
