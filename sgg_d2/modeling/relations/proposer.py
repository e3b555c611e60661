"""A small scorer that keeps the pairs worth relating, so that cost grows with the objects and not with their square."""

from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from .geometry import PAIR_GEOMETRY_DIM, pair_geometry
from .heads import GraphBatch, HeadSpec

_WIDTH = 64
_PAIRS_PER_OBJECT = 4
# Until it has trained this long, or if a checkpoint has no weights for it, every pair is kept.
_FIRST_USEFUL_STEP = 100


class PairProposer(nn.Module):
    """Learns whether a pair is related from its layout and its two labels, or the appearance of an end with no label.

    It trains beside any head, on the same pairs, and passes no gradient back to it.

    Args:
        pairs: how many to keep; in a crowded image, four for each object if that is more.
        above_objects: an image with no more objects than this keeps every pair.
    """

    steps: Tensor

    def __init__(self, spec: HeadSpec, *, pairs: int = 256, above_objects: int = 0) -> None:
        super().__init__()
        self.pairs, self.above_objects = pairs, above_objects
        # Having one must not change the rest of a seeded model.
        with torch.random.fork_rng(devices=[]):
            self.from_label = nn.Parameter(torch.zeros(spec.num_classes, 2 * _WIDTH))
            self.from_appearance = nn.Linear(spec.feature_dim, 2 * _WIDTH)
            self.from_geometry = nn.Linear(PAIR_GEOMETRY_DIM, _WIDTH)
            self.to_logit = nn.Sequential(
                nn.ReLU(), nn.Linear(_WIDTH, _WIDTH // 2), nn.ReLU(), nn.Linear(_WIDTH // 2, 1)
            )
        self.register_buffer("steps", torch.zeros(()))

    @classmethod
    def from_config(cls, cfg: CfgNode, spec: HeadSpec) -> "PairProposer | None":
        node = cfg.MODEL.SCENE_GRAPH.PAIR_PROPOSAL
        return cls(spec, pairs=node.PAIRS, above_objects=node.ABOVE_OBJECTS) if node.ENABLED else None

    @property
    def is_trained(self) -> bool:
        return bool(self.steps >= _FIRST_USEFUL_STEP)

    def applies_to(self, count: int) -> bool:
        """Whether it may leave out any pair of an image with `count` objects."""
        is_crowded = count > self.above_objects and count * (count - 1) > self.pairs
        return (is_crowded or torch.jit.is_tracing()) and self.is_trained

    def forward(self, graph: GraphBatch, scores: Tensor) -> Tensor:
        """The (K, 2) best of one image's `pairs`, in their order. `scores` are the (N,) objects'."""
        ranks = F.logsigmoid(self._logits(graph, graph.labels)) + scores.clamp(min=1e-12).log()[graph.pairs].sum(dim=1)
        # In tensors, so that an exported graph decides for each image.
        count = torch.ones_like(graph.labels).sum()
        limit = torch.where(
            count > self.above_objects, (_PAIRS_PER_OBJECT * count).clamp(min=self.pairs), count * count
        )
        order = ranks.argsort(descending=True, stable=True)
        return graph.pairs[order[torch.arange(order.shape[0], device=order.device) < limit].sort().values]

    def loss(self, graph: GraphBatch, classes: Tensor, is_related: Tensor) -> Tensor:
        """For (N,) true `classes`, and the (E,) pairs that are annotated."""
        self.steps += torch.is_grad_enabled()
        with_and_without = (classes, torch.full_like(classes, -1)) if graph.has_pixels else (classes,)
        logits = torch.stack([self._logits(graph, labels) for labels in with_and_without])
        total = F.binary_cross_entropy_with_logits(logits, is_related.expand_as(logits).float(), reduction="sum")
        return total / max(logits.numel(), 1)

    def _logits(self, graph: GraphBatch, labels: Tensor) -> Tensor:
        features = graph.object_features.detach().float()
        seen = self.from_appearance(F.layer_norm(features, [self.from_appearance.in_features]) / 4)
        is_known = (labels >= 0) & (labels < len(self.from_label))
        nodes = torch.where(is_known[:, None], self.from_label[labels * is_known], seen)
        geometry = self.from_geometry(pair_geometry(graph.boxes, graph.image_sizes, graph.pairs))
        states = nodes[:, :_WIDTH][graph.pairs[:, 0]] + nodes[:, _WIDTH:][graph.pairs[:, 1]] + geometry
        return self.to_logit(states)[:, 0].float()

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        if not any(key.startswith(prefix) for key in state_dict):
            state_dict.update(self.state_dict(prefix=prefix))
        super()._load_from_state_dict(state_dict, prefix, *args)
