"""The edge list that rides in `Instances` as `gt_relations` or `pred_relations`."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from detectron2.structures import Instances
from torch import Tensor

from .graph import SceneGraph
from .vocabulary import Scope, Vocabulary

FOLDS = 5
_PER_RELATION = ("pairs", "predicates", "scores", "probabilities", "features")


class Relations:
    """R relations among N instances.

    `len` is N and indexing selects *instances*, returning the renumbered subgraph. So whatever
    detectron2 does to an `Instances` (masks, crops, `.to()`, post-processing) keeps the graph right.

    Attributes:
        pairs: (R, 2) subject and object.
        predicates: (R,) predicate classes.
        scores: (R,) the predicate's probability in predictions; a weight in training targets.
        probabilities: (R, P) every predicate's probability, background left out. Predictions only.
        features: (R, D) each pair's final features, with MODEL.SCENE_GRAPH.OUTPUT_FEATURES.
        vocabulary: the names behind a prediction's class indices.
        source: the whole annotation that a training target was made from, before any crop or flip.
        fold: which of FOLDS parts of the training photographs it is in, for a model that validates as it trains.
    """

    def __init__(
        self,
        num_instances: int,
        pairs: Tensor,
        predicates: Tensor,
        scores: Tensor | None = None,
        probabilities: Tensor | None = None,
        features: Tensor | None = None,
        *,
        vocabulary: Vocabulary | None = None,
        source: SceneGraph | None = None,
        fold: int = 0,
    ) -> None:
        if pairs.shape != (len(predicates), 2):
            raise ValueError(f"pairs must have shape ({len(predicates)}, 2), not {tuple(pairs.shape)}")
        self.num_instances = num_instances
        self.pairs = pairs
        self.predicates = predicates
        self.scores = torch.ones(len(pairs), device=pairs.device) if scores is None else scores
        self.probabilities = probabilities
        self.features = features
        self.vocabulary = vocabulary
        self.source = source
        self.fold = fold

    @classmethod
    def empty(cls, num_instances: int, device: torch.device | None = None) -> "Relations":
        pairs = torch.zeros((0, 2), dtype=torch.int64, device=device)
        return cls(num_instances, pairs, pairs[:, 0])

    @property
    def scope(self) -> Scope | None:
        """The classes that a training target's data set annotates, unless those are all."""
        return self.source.scope if self.source else None

    def __len__(self) -> int:
        return self.num_instances

    def __getitem__(self, item: int | slice | Sequence[int] | Tensor) -> "Relations":
        """The subgraph on the chosen instances. An edge is copied to every copy of its two ends."""
        device = self.pairs.device
        chosen = torch.arange(self.num_instances, device=device)[item].reshape(-1)
        if torch.jit.is_tracing():
            return self._among_distinct(chosen)
        copies = torch.bincount(chosen, minlength=len(self))
        first_copy = copies.cumsum(0) - copies
        end_copies = copies[self.pairs]
        edge_copies = end_copies.prod(dim=1)
        rows = torch.repeat_interleave(edge_copies)
        # Number each edge's copies, then read that number as (which subject copy, which object copy).
        number = torch.arange(len(rows), device=device) - (edge_copies.cumsum(0) - edge_copies)[rows]
        object_copies = end_copies[rows, 1]
        which = torch.stack([number // object_copies, number % object_copies], dim=1)
        result = self.select(rows)
        result.num_instances = len(chosen)
        result.pairs = chosen.argsort(stable=True)[first_copy[result.pairs] + which]
        return result

    def select(self, rows: Tensor) -> "Relations":
        """The chosen *relations*, by a mask or by indices, among the same instances."""
        return self._map(lambda values: values[rows])

    def placed_at(self, rows: Tensor, num_instances: int) -> "Relations":
        """The same relations in a larger set of instances, of which these are the (N,) `rows`."""
        result = copy.copy(self)
        result.num_instances, result.pairs = num_instances, rows[self.pairs]
        return result

    def to(self, *args: Any, **kwargs: Any) -> "Relations":
        device = self.scores[:0].to(*args, **kwargs).device
        return self._map(lambda values: values.to(*args, **kwargs) if values.is_floating_point() else values.to(device))

    def annotation(self, classes: Tensor) -> SceneGraph:
        """`source`, or else these relations among instances of the (N,) `classes`."""
        return self.source or SceneGraph(
            boxes=np.zeros((len(self), 4)),
            classes=classes.numpy(force=True),
            pairs=self.pairs.numpy(force=True),
            predicates=self.predicates.numpy(force=True),
        )

    @classmethod
    def cat(cls, parts: Sequence["Relations"]) -> "Relations":
        """The disjoint union of graphs, as `Instances.cat` needs."""
        offsets = torch.tensor([0, *map(len, parts)]).cumsum(0).tolist()
        columns = {name: [getattr(part, name) for part in parts] for name in _PER_RELATION}
        columns["pairs"] = [part.pairs + offset for part, offset in zip(parts, offsets, strict=False)]
        joined = {name: torch.cat(column) for name, column in columns.items() if all(map(torch.is_tensor, column))}
        return cls(offsets[-1], **joined, vocabulary=parts[0].vocabulary, source=None, fold=0)

    def _among_distinct(self, chosen: Tensor) -> "Relations":
        """`self[chosen]` where no instance is chosen twice, by operators that ONNX has."""
        new_numbers = torch.arange(chosen.shape[0])
        numbers = torch.full_like(torch.arange(self.num_instances), -1).scatter(0, chosen, new_numbers)
        result = self.select((numbers[self.pairs[:, 0]] >= 0) & (numbers[self.pairs[:, 1]] >= 0))
        result.num_instances, result.pairs = chosen.shape[0], numbers[result.pairs]
        return result

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Relations":
        result = copy.copy(self)
        for name in _PER_RELATION:
            if (values := getattr(self, name)) is not None:
                setattr(result, name, change(values))
        return result

    def __repr__(self) -> str:
        return f"Relations(num_instances={len(self)}, num_relations={len(self.pairs)})"


@dataclass(frozen=True)
class StepResults:
    """The `Instances` of each of a head's refinement steps, as a field of the last step's."""

    steps: Sequence[Instances]

    def __len__(self) -> int:
        return len(self.steps[0])

    def __getitem__(self, item: Any) -> "StepResults":
        return StepResults([step[item] for step in self.steps])

    def to(self, *args: Any, **kwargs: Any) -> "StepResults":
        return StepResults([step.to(*args, **kwargs) for step in self.steps])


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
        probabilities=_array(relations.probabilities),
        object_features=_array(instances.get_fields().get("pred_features")),
        relation_features=_array(relations.features),
    )


def _array(values: Tensor | None) -> np.ndarray | None:
    return None if values is None else values.numpy(force=True)
