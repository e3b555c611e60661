"""Joining images' nodes and pairs into the one graph that a head reads."""

from dataclasses import replace
from itertools import accumulate

import torch
from detectron2.structures import Instances
from torch import Tensor

from ..tracing import size_tensor
from .heads import GraphBatch


def join_graphs(boxes: list[Tensor], pairs: list[Tensor], image_sizes: list[tuple[int, int]], dim: int) -> GraphBatch:
    """The batch of each image's (N, 4) `boxes` and (E, 2) `pairs`, with no label and `dim` features of zero."""
    device = boxes[0].device
    image_index = torch.cat([torch.full_like(own[:, 0], image, dtype=torch.int64) for image, own in enumerate(boxes)])
    offsets = accumulate((own.shape[0] for own in boxes[:-1]), initial=0)
    return _blank_graph(
        torch.cat(boxes),
        torch.cat([image_pairs + offset for image_pairs, offset in zip(pairs, offsets, strict=True)]),
        image_index,
        torch.stack(list(map(size_tensor, image_sizes))).to(device)[image_index],
        dim,
    )


def isolated_pairs(labels: Tensor, dim: int) -> GraphBatch:
    """A two-node graph with no boxes, and with its edge each way, for every two of `labels`."""
    nodes = torch.arange(len(labels), device=labels.device)
    boxes = torch.zeros(len(labels), 4, device=labels.device)
    graph = _blank_graph(boxes, torch.stack([nodes, nodes ^ 1], dim=1), nodes // 2, boxes[:, :2] + 1, dim)
    return replace(graph, labels=labels, has_boxes=False)


def _blank_graph(boxes: Tensor, pairs: Tensor, image_index: Tensor, image_sizes: Tensor, dim: int) -> GraphBatch:
    return GraphBatch(
        object_features=boxes.new_zeros(boxes.shape[0], dim),
        union_features=boxes.new_zeros(1, dim),
        union_index=pairs.new_zeros(pairs.shape[0]),
        pairs=pairs,
        boxes=boxes,
        image_index=image_index,
        image_sizes=image_sizes,
        labels=torch.full_like(image_index, -1),
        has_pixels=False,
    )


def field_of(nodes: Instances, name: str, default: float) -> Tensor:
    """The (N,) field `name`, or `default` for every node."""
    if nodes.has(name):
        return nodes.get(name)
    return torch.full_like(nodes.pred_boxes.tensor[:, 0], default, dtype=torch.tensor(default).dtype)
