"""Joining images' nodes and pairs into the one graph that a head reads."""

from dataclasses import replace

import torch
from torch import Tensor

from .heads import GraphBatch


def join_graphs(boxes: list[Tensor], pairs: list[Tensor], image_sizes: list[tuple[int, int]], dim: int) -> GraphBatch:
    """The batch of each image's (N, 4) `boxes` and (E, 2) `pairs`, with no label and `dim` features of zero."""
    device = boxes[0].device
    counts = torch.tensor([len(image) for image in boxes])
    image_index = torch.repeat_interleave(counts).to(device)
    offsets = (counts.cumsum(0) - counts).tolist()
    return _blank_graph(
        torch.cat(boxes),
        torch.cat([image_pairs + offset for image_pairs, offset in zip(pairs, offsets, strict=True)]),
        image_index,
        torch.tensor(image_sizes, device=device)[image_index],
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
        object_features=boxes.new_zeros(len(boxes), dim),
        union_features=boxes.new_zeros(1, dim),
        union_index=pairs.new_zeros(len(pairs)),
        pairs=pairs,
        boxes=boxes,
        image_index=image_index,
        image_sizes=image_sizes,
        labels=torch.full_like(image_index, -1),
        has_pixels=False,
    )
