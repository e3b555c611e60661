"""The papers transcribed plainly, the way public implementations compute them.

The tests use these functions as their oracle and the benchmark as its baseline. They read the weights of
our modules and share no other code with them.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from torch import Tensor
from torch.nn import functional as F

from sgg_d2 import SceneGraph

KS = (20, 50, 100)


def ordered_pairs(count: int, device: torch.device | str = "cpu") -> Tensor:
    return (1 - torch.eye(count, device=device)).nonzero()


def pool(embedder: Any, features: Tensor, boxes: Tensor, *, size: int = 7, stride: int = 16, ratio: int = 2) -> Tensor:
    """Stock `ROIPooler` on one image's (1, C, H, W) features, then the fully connected layers."""
    return embedder(ROIPooler(size, (1 / stride,), ratio, "ROIAlignV2")([features], [Boxes(boxes)]))


def union_boxes(boxes: Tensor, pairs: Tensor) -> Tensor:
    subjects, objects = boxes[pairs[:, 0]], boxes[pairs[:, 1]]
    return torch.cat([torch.min(subjects[:, :2], objects[:, :2]), torch.max(subjects[:, 2:], objects[:, 2:])], dim=1)


def imp(head: Any, objects: Tensor, unions: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    """Object logits, predicate logits and box offsets by equations 3 and 4, from one union feature a pair."""
    if not head.iterations:
        return _imp_outputs(head, objects, unions)
    if head.normalize:
        objects, unions = objects - head.object_centring.mean, unions - head.union_centring.mean

    def scaled(vectors: Tensor) -> Tensor:
        return F.layer_norm(vectors, vectors.shape[1:]) if head.normalize else vectors

    nodes = head.node_gru(scaled(head.object_projection(objects)))
    edges = head.edge_gru(scaled(head.union_projection(unions).relu()))
    leaves, enters = (F.one_hot(ends, len(nodes)).T.to(nodes.dtype) for ends in pairs.T)
    if head.normalize:
        leaves, enters = (F.normalize(incidence, p=1) for incidence in (leaves, enters))
    for _ in range(head.iterations):
        subjects, targets = nodes[pairs[:, 0]], nodes[pairs[:, 1]]
        if head.pooling == "learnt":
            with_subject, with_object = torch.cat([subjects, edges], dim=1), torch.cat([targets, edges], dim=1)
            to_edges = head.w1(with_subject).sigmoid() * subjects + head.w2(with_object).sigmoid() * targets
            to_nodes = leaves @ (head.v1(with_subject).sigmoid() * edges)
            to_nodes = to_nodes + enters @ (head.v2(with_object).sigmoid() * edges)
        else:
            reduce = torch.mean if head.pooling == "average" else torch.amax
            to_edges = reduce(torch.stack([subjects, targets]), dim=0)
            zero = edges.new_zeros(1, edges.shape[1])
            to_nodes = torch.stack([reduce(torch.cat([edges[row > 0], zero]), dim=0) for row in leaves + enters])
        nodes, edges = head.node_gru(to_nodes, nodes), head.edge_gru(to_edges, edges)
    return _imp_outputs(head, scaled(nodes), scaled(edges))


def _imp_outputs(head: Any, nodes: Tensor, edges: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    deltas = None if head.box_regressor is None else head.box_regressor(nodes)
    return head.object_classifier(nodes), head.predicate_classifier(edges), deltas


def schemata(
    head: Any, objects: Tensor, boxes: Tensor, pairs: Tensor, labels: Tensor | None = None
) -> list[tuple[Tensor, Tensor]]:
    """Object and predicate logits for each test pass. `labels` are injected in place of the head's guesses."""
    sizes, centres = boxes[:, 2:] - boxes[:, :2] + 1, (boxes[:, 2:] + boxes[:, :2]) / 2
    offsets = [
        torch.cat([(centres[a] - centres[b]) / sizes[b], (sizes[a] / sizes[b]).log()], dim=1)
        for a, b in (pairs.T, pairs.flip(1).T)
    ]
    x_nodes = head.object_encoder(objects)
    x_edges = head.geometry_encoder(head.offset_scale * head.offset_encoder(torch.cat(offsets, dim=1)))
    passes: list[tuple[Tensor, Tensor]] = []
    for _ in range(head.test_passes):
        nodes, edges = x_nodes, x_edges
        if passes:
            on_objects, on_predicates = (logits.softmax(dim=1) for logits in passes[-1])
            if labels is not None:
                on_objects = F.one_hot(labels, on_objects.shape[1]).to(on_objects.dtype)
            nodes = _update(head.object_assimilation, x_nodes + (on_objects @ head.object_schemata.weight).detach())
            injected = (on_predicates @ head.predicate_schemata.weight).detach() if head.inject_predicates else 0
            edges = _update(head.predicate_assimilation, x_edges + injected)
        for layer in head.layers:
            nodes, edges = _transformer_layer(layer, nodes, edges, pairs)
        passes.append((head.object_schemata(nodes), head.predicate_schemata(edges)))
    return passes


def _phi(values: Tensor) -> Tensor:
    return F.leaky_relu(values, 0.2)


def _update(weights: Any, summed: Tensor) -> Tensor:
    normed = weights.norm1(summed)
    return weights.norm2(normed + _phi(weights.contract(_phi(weights.expand(normed)))))


def _transformer_layer(layer: Any, nodes: Tensor, edges: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
    u, v = layer.w1(nodes[pairs[:, 0]]), layer.w2(nodes[pairs[:, 1]])
    beta = _phi(torch.cat([layer.edge_attention(torch.cat([edges, end], dim=1)) for end in (u, v)], dim=1)).softmax(
        dim=1
    )
    to_edges = beta[:, :1] * u + beta[:, 1:] * v
    to_nodes = torch.zeros_like(nodes)
    for ends, values in ((pairs[:, 0], layer.w3(edges)), (pairs[:, 1], layer.w4(edges))):
        member = F.one_hot(ends, len(nodes)).T.to(nodes.dtype)
        weights = _phi(layer.node_attention(torch.cat([nodes[ends], values], dim=1))).exp()
        weights = (weights / (member @ weights)[ends]).mean(dim=1, keepdim=True)
        to_nodes = to_nodes + member @ (weights * values)
    return _update(layer.node_update, nodes + to_nodes), _update(layer.edge_update, edges + to_edges)


def recalls(
    truths: Sequence[SceneGraph], predictions: Sequence[SceneGraph], seen: set[tuple[int, ...]]
) -> dict[str, float]:
    """R, mR and zR with and without the graph constraint, for predictions that have all `probabilities`."""
    values = defaultdict(list)
    by_predicate: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for truth, prediction in zip(truths, predictions, strict=True):
        if not len(truth.pairs):
            continue
        assert prediction.probabilities is not None
        assert prediction.object_scores is not None
        unseen = [row for row, triple in enumerate(truth.triples().tolist()) if tuple(triple) not in seen]
        scores = prediction.probabilities * prediction.object_scores[prediction.pairs].prod(axis=1, keepdims=True)
        order = np.argsort(-scores.max(axis=1))
        constrained = (order, scores.argmax(axis=1)[order])
        unconstrained = np.unravel_index(np.argsort(-scores.ravel())[: max(KS)], scores.shape)
        for prefix, (rows, predicates) in (("", constrained), ("ng", unconstrained)):
            recalled_by = _match(truth, prediction, prediction.pairs[rows], predicates)
            for k in KS:
                recalled = set().union(*recalled_by[:k])
                values[f"{prefix}R@{k}"].append(len(recalled) / len(truth.pairs))
                if unseen:
                    values[f"{prefix}zR@{k}"].append(len(recalled.intersection(unseen)) / len(unseen))
                for predicate in set(truth.predicates.tolist()):
                    own = np.flatnonzero(truth.predicates == predicate).tolist()
                    by_predicate[f"{prefix}mR@{k}"][predicate].append(len(recalled.intersection(own)) / len(own))
    for name, predicates_recalls in by_predicate.items():
        values[name] = [float(np.mean(found)) for found in predicates_recalls.values()]
    return {name: 100 * float(np.mean(found)) for name, found in values.items()}


def _match(truth: SceneGraph, prediction: SceneGraph, pairs: np.ndarray, predicates: np.ndarray) -> list[list[int]]:
    """For each candidate, the true triplets that it recalls."""
    triples = np.column_stack([prediction.classes[pairs[:, 0]], predicates, prediction.classes[pairs[:, 1]]])
    recalled_by: list[list[int]] = [[] for _ in pairs]
    for row, (triple, ends) in enumerate(zip(truth.triples(), truth.pairs, strict=True)):
        for candidate in np.flatnonzero((triples == triple).all(axis=1)):
            overlaps = [_iou(truth.boxes[a], prediction.boxes[b]) for a, b in zip(ends, pairs[candidate], strict=True)]
            if min(overlaps) >= 0.5:
                recalled_by[candidate].append(row)
    return recalled_by


def _iou(a: np.ndarray, b: np.ndarray) -> float:
    overlap = max(min(a[2], b[2]) - max(a[0], b[0]) + 1, 0) * max(min(a[3], b[3]) - max(a[1], b[1]) + 1, 0)
    return overlap / ((a[2] - a[0] + 1) * (a[3] - a[1] + 1) + (b[2] - b[0] + 1) * (b[3] - b[1] + 1) - overlap)
