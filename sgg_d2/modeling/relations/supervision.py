"""What a training graph carries besides its nodes and pairs."""

from dataclasses import replace

import numpy as np
import torch
from detectron2.structures import Instances
from torch import Tensor

from .heads import GraphBatch
from .pairs import are_among


def with_shown_labels(graph: GraphBatch, nodes: list[Instances], rate: float, num_classes: int) -> GraphBatch:
    """`graph` with its images' folds, and with the true labels of a share `rate` of them."""
    classes = torch.cat([image.gt_classes for image in nodes])
    shown = (torch.rand(len(nodes), device=classes.device) < rate)[graph.image_index]
    folds = classes.new_tensor([image.gt_relations.fold for image in nodes])[graph.image_index]
    return replace(graph, labels=torch.where(shown & (classes < num_classes), classes, -1), folds=folds)


def with_scopes(graph: GraphBatch, nodes: list[Instances], num_classes: int, num_predicates: int) -> GraphBatch:
    """`graph` with the names that each image's data set has, if any lacks some."""
    scopes = [image.gt_relations.scope for image in nodes]
    if not any(scopes):
        return graph

    def of_each_node(kind: str, count: int) -> Tensor:
        masks = [np.ones(count, bool) if scope is None else getattr(scope, kind) for scope in scopes]
        return torch.from_numpy(np.stack(masks)).to(graph.pairs.device)[graph.image_index]

    return replace(
        graph,
        annotated_classes=of_each_node("objects", num_classes),
        annotated_predicates=of_each_node("predicates", num_predicates)[graph.pairs[:, 0]],
    )


def are_related(pairs: list[Tensor], nodes: list[Instances]) -> Tensor:
    """(E,) whether each image's `pairs` are annotated, whether or not they take part in the loss."""
    return torch.cat(
        [are_among(own, image.gt_relations.pairs, len(image)) for own, image in zip(pairs, nodes, strict=True)]
    )
