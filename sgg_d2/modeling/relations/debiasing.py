"""Ways to favour rare predicates that work with any head."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .heads import GraphBatch
from .heads.centring import Centring


class Counterfactual(Centring):
    """The graph that the total direct effect (Tang et al., 2020) compares with: nothing particular about any object.

    Training keeps the mean of the objects' features. Weights that predate it use zeros, the paper's other choice.
    """

    def wiped(self, graph: GraphBatch) -> GraphBatch:
        """`graph` with its pairs and their unions, but with mean objects that have no label and no place."""
        objects, labels = self.mean.expand_as(graph.object_features), torch.full_like(graph.labels, -1)
        return replace(graph, object_features=objects, labels=labels, has_boxes=False)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        if f"{prefix}mean" not in state_dict or state_dict[f"{prefix}mean"].shape != self.mean.shape:
            state_dict.update(self.state_dict(prefix=prefix))
        super()._load_from_state_dict(state_dict, prefix, *args)


def reweighted(targets: Tensor, counts: Tensor, power: float) -> Tensor:
    """(E, P + 1) `targets` with each predicate divided by its (P,) count to this power.

    The mean weight of the training relations stays 1, so that background keeps its share of the loss.
    """
    if not power:
        return targets
    counts = counts.clamp(min=1)
    weights = counts**-power
    return targets * F.pad(weights * counts.sum() / (weights * counts).sum(), (0, 1), value=1)
