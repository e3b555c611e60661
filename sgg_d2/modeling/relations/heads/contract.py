"""The checks that any relation head must pass, for its author to run."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from detectron2.layers import ShapeSpec
from detectron2.utils.events import EventStorage
from torch import Tensor
from torch.nn import functional as F

from ..pairs import all_pairs
from .base import GraphBatch, HeadOutput, HeadSpec, RelationHead

_SPEC = HeadSpec(
    num_classes=5, num_predicates=3, feature_dim=12, feature_shapes={"map": ShapeSpec(channels=12, stride=10)}
)


def check_head(build: Callable[[HeadSpec], RelationHead], device: str = "cpu") -> None:
    """Raise an `AssertionError` that names the first rule that the head breaks.

    Args:
        build: the head's class, or any function from a `HeadSpec` to a new head.
    """
    with torch.random.fork_rng(), EventStorage():
        torch.manual_seed(0)
        head = build(_SPEC).to(device)
        head.name_classes([f"class {index}" for index in range(_SPEC.num_classes)], ())
        head.name_predicates([f"predicate {index}" for index in range(_SPEC.num_predicates)], ())
        for sizes in ([4, 1, 0, 3], [1], [0]):
            graph = _random_graph(sizes, device)
            _check_output(head.eval()(graph), graph, f"for images of {sizes} objects")
            _check_gradients(head.train(), graph, f"for images of {sizes} objects")
        graph = _random_graph([4, 3], device)
        _check_independence(head.eval(), graph)
        _check_state_dict(head, build(_SPEC).to(device).eval(), graph)
        with torch.autocast(torch.device(device).type):
            _check_gradients(head.train(), graph, "under autocast")


def _random_graph(sizes: Sequence[int], device: str) -> GraphBatch:
    # Only here is it the default device: in a model, a head must say where its new tensors belong.
    with torch.device(device):
        return _graph_on_default_device(sizes)


def _graph_on_default_device(sizes: Sequence[int]) -> GraphBatch:
    count, device = sum(sizes), torch.get_default_device()
    pairs = torch.cat([all_pairs(size, device) + sum(sizes[:image]) for image, size in enumerate(sizes)])
    corners = 50 * torch.rand(count, 2)
    return GraphBatch(
        object_features=torch.randn(count, _SPEC.feature_dim),
        union_features=torch.randn(len(pairs), _SPEC.feature_dim),
        union_index=torch.arange(len(pairs)),
        feature_maps={"map": torch.randn(len(sizes), 12, 10, 10)},
        pairs=pairs,
        boxes=torch.cat([corners, corners + 1 + 40 * torch.rand(count, 2)], dim=1),
        image_index=torch.repeat_interleave(torch.tensor(sizes)),
        image_sizes=torch.full((count, 2), 100),
        labels=torch.randint(-1, _SPEC.num_classes, (count,)),
    )


def _require(holds: bool | Tensor, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)


def _check_output(output: HeadOutput, graph: GraphBatch, case: str) -> None:
    _require(len(output.object_logits) == len(output.predicate_logits) > 0, "each step needs both kinds of logits")
    for kind, steps, shape in (
        ("object", output.object_logits, (len(graph.boxes), _SPEC.num_classes + 1)),
        ("predicate", output.predicate_logits, (len(graph.pairs), _SPEC.num_predicates + 1)),
    ):
        for logits in steps:
            _require(logits.shape == shape, f"{kind} logits have shape {tuple(logits.shape)}, not {shape}, {case}")
            _require(logits.isfinite().all(), f"{kind} logits are not finite {case}")


def _check_gradients(head: RelationHead, graph: GraphBatch, case: str) -> None:
    predicates = torch.randint(_SPEC.num_predicates + 1, (len(graph.pairs),), device=graph.pairs.device)
    targets = F.one_hot(predicates, _SPEC.num_predicates + 1).float()
    head.zero_grad()
    output = head(replace(graph, true_labels=graph.labels.clamp(min=0), true_predicates=targets))
    _check_output(output, graph, case)
    losses = output.losses | {"predicate_loss()": head.predicate_loss(output.predicate_logits[-1].float(), targets)}
    for name, loss in losses.items():
        _require(loss.ndim == 0 and loss.isfinite(), f"{name} is not one finite number {case}")
    squares = [logits.float().square().sum() for logits in output.object_logits + output.predicate_logits]
    torch.stack([*squares, *(loss.float() for loss in losses.values())]).sum().backward()
    for name, parameter in head.named_parameters():
        usable = not parameter.requires_grad or (parameter.grad is not None and parameter.grad.isfinite().all())
        _require(usable, f"{name} has no finite gradient {case}; training in several processes needs one")


def _check_independence(head: RelationHead, graph: GraphBatch) -> None:
    nodes, edges = graph.image_index == 0, graph.image_index[graph.pairs[:, 0]] == 0
    node_fields = ("object_features", "boxes", "image_index", "image_sizes", "labels")
    fields = {name: getattr(graph, name)[nodes] for name in node_fields}
    fields["feature_maps"] = {name: maps[:1] for name, maps in graph.feature_maps.items()}
    alone = head(replace(graph, pairs=graph.pairs[edges], union_index=graph.union_index[edges], **fields))
    together = head(graph)
    kept = HeadOutput([together.object_logits[-1][nodes]], [together.predicate_logits[-1][edges]])
    _require(_agree(alone, kept), "an image's logits depend on the other images in its batch")


def _check_state_dict(head: RelationHead, fresh: RelationHead, graph: GraphBatch) -> None:
    fresh.load_state_dict(head.state_dict())
    _require(_agree(head(graph), fresh(graph)), "a head loaded from this one's state dict gives other logits")


def _agree(first: HeadOutput, second: HeadOutput) -> bool:
    return torch.allclose(first.object_logits[-1], second.object_logits[-1], atol=1e-4) and torch.allclose(
        first.predicate_logits[-1], second.predicate_logits[-1], atol=1e-4
    )
