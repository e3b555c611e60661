"""The edge list that rides in `Instances` as `gt_relations` or `pred_relations`."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.structures import Instances
from torch import Tensor

from .graph import SceneGraph


class Relations:
    """R relations among N instances.

    `len` is N and indexing selects *instances*, returning the renumbered subgraph. So whatever
    detectron2 does to an `Instances` (masks, crops, `.to()`, post-processing) keeps the graph right.

    Attributes:
        pairs: (R, 2) subject and object.
        predicates: (R,) predicate classes.
        scores: (R,) the predicate's probability in predictions; a weight in training targets.
        probabilities: (R, P) every predicate's probability, background left out. Predictions only.
    """

    def __init__(
        self,
        num_instances: int,
        pairs: Tensor,
        predicates: Tensor,
        scores: Tensor | None = None,
        probabilities: Tensor | None = None,
    ) -> None:
        if pairs.shape != (len(predicates), 2):
            raise ValueError(f"pairs must have shape ({len(predicates)}, 2), not {tuple(pairs.shape)}")
        self.num_instances = num_instances
        self.pairs = pairs
        self.predicates = predicates
        self.scores = torch.ones(len(pairs), device=pairs.device) if scores is None else scores
        self.probabilities = probabilities

    @classmethod
    def empty(cls, num_instances: int, device: torch.device | None = None) -> "Relations":
        pairs = torch.zeros((0, 2), dtype=torch.int64, device=device)
        return cls(num_instances, pairs, pairs[:, 0])

    def __len__(self) -> int:
        return self.num_instances

    def __getitem__(self, item: int | slice | Sequence[int] | Tensor) -> "Relations":
        """The subgraph on the chosen instances. An edge is copied to every copy of its two ends."""
        device = self.pairs.device
        chosen = torch.arange(len(self), device=device)[item].reshape(-1)
        copies = torch.bincount(chosen, minlength=len(self))
        first_copy = copies.cumsum(0) - copies
        end_copies = copies[self.pairs]
        edge_copies = end_copies.prod(dim=1)
        rows = torch.repeat_interleave(edge_copies)
        # Number each edge's copies, then read that number as (which subject copy, which object copy).
        number = torch.arange(len(rows), device=device) - (edge_copies.cumsum(0) - edge_copies)[rows]
        object_copies = end_copies[rows, 1]
        which = torch.stack([number // object_copies, number % object_copies], dim=1)
        return Relations(
            len(chosen),
            chosen.argsort(stable=True)[first_copy[self.pairs[rows]] + which],
            self.predicates[rows],
            self.scores[rows],
            None if self.probabilities is None else self.probabilities[rows],
        )

    def to(self, *args: Any, **kwargs: Any) -> "Relations":
        scores = self.scores.to(*args, **kwargs)
        return Relations(
            len(self),
            self.pairs.to(scores.device),
            self.predicates.to(scores.device),
            scores,
            None if self.probabilities is None else self.probabilities.to(*args, **kwargs),
        )

    @classmethod
    def cat(cls, parts: Sequence["Relations"]) -> "Relations":
        """The disjoint union of graphs, as `Instances.cat` needs."""
        offsets = torch.tensor([0, *map(len, parts)]).cumsum(0).tolist()
        probabilities = [part.probabilities for part in parts if part.probabilities is not None]
        return cls(
            offsets[-1],
            torch.cat([part.pairs + offset for part, offset in zip(parts, offsets, strict=False)]),
            torch.cat([part.predicates for part in parts]),
            torch.cat([part.scores for part in parts]),
            torch.cat(probabilities) if len(probabilities) == len(parts) else None,
        )

    def __repr__(self) -> str:
        return f"Relations(num_instances={len(self)}, num_relations={len(self.pairs)})"


def graph_from_instances(instances: Instances, *, image_id: int | str = 0, file_name: str = "") -> SceneGraph:
    """A model's output, with `pred_boxes`, `pred_classes`, `scores` and `pred_relations`, as arrays."""
    instances = instances.to("cpu")
    relations = instances.pred_relations
    return SceneGraph(
        image_id=image_id,
        file_name=file_name,
        height=instances.image_size[0],
        width=instances.image_size[1],
        boxes=instances.pred_boxes.tensor.numpy(force=True),
        classes=instances.pred_classes.numpy(),
        object_scores=instances.scores.numpy(force=True),
        pairs=relations.pairs.numpy(),
        predicates=relations.predicates.numpy(),
        predicate_scores=relations.scores.numpy(force=True),
        probabilities=None if relations.probabilities is None else relations.probabilities.numpy(force=True),
    )
